//! The pods that run outside quota, for `kubectl berth quota` and `doctor`.

use std::collections::BTreeMap;

use berth_api::cluster::NAMESPACE;
use berth_api::devices::DEVICE_CLASS;
use berth_api::frameworks::POD;
use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD, Workload};
use berth_api::meta::{Key, Labels};
use berth_api::{Name, Verbatim};
use berth_devices::DeviceRecord;
use berth_integrations::JobSettings;
use berth_quota_rules::outside::{
    CountedResources, Coverage, CurrentSlices, OutsidePod, OutsideReason, PodUse, RequestingPod, survey, totals,
};
use berth_runtime::Source;
use berth_workload::resources::quantity;
use berth_workload::salvage::salvaged_record;
use berth_workload::slice::is_elastic;
use jiff::Timestamp;
use serde::Serialize;

use crate::admission::{AdmissionFlags, installed_resource_rules};
use crate::reader::{ClusterReader, within};
use crate::screen::{Line, Page, Style, headings};
use crate::snapshot::Snapshot;
use crate::{devices, installed};

/// How many pods a row of the table names, unless it is wide.
const MOST_NAMED: usize = 2;

#[derive(Serialize)]
pub(crate) struct OutsideQuota {
    /// What could not be seen, and why. `None` if the entries are those of the whole cluster.
    pub unseen: Option<String>,
    /// `None` if no pod could be judged.
    pub entries: Option<Vec<Entry>>,
}

/// What one namespace's pods request of one resource outside quota.
#[derive(Serialize)]
pub(crate) struct Entry {
    pub namespace: Name,
    pub resource: Name,
    pub requested: String,
    pods: Vec<NamedPod>,
}

#[derive(Serialize)]
struct NamedPod {
    name: String,
    reason: OutsideReason,
}

/// Lists the pods and judges them. The snapshot must have the Workloads, ClusterQueues, Namespaces and installed
/// controllers already, so that a pod which starts meanwhile is too young to be reported. If the pods of the whole
/// cluster cannot be listed, those of `own_namespace` are.
pub(crate) async fn find(reader: &mut ClusterReader, own_namespace: &Name) -> OutsideQuota {
    if let Some(failed) = [CLUSTER_QUEUE, WORKLOAD].into_iter().find_map(|kind| reader.snapshot.failed_list(kind)) {
        let unseen = format!("cannot list {} across the cluster: {}", failed.kind.definition_name(), failed.cause);
        return OutsideQuota { unseen: Some(unseen), entries: None };
    }
    if installed_resource_rules(&reader.snapshot).maps_devices() {
        if let Err(error) = reader.discover([DEVICE_CLASS.group().into()].into()).await {
            return OutsideQuota { unseen: Some(format!("{error:#}")), entries: None };
        }
        reader.load([Source::all(DEVICE_CLASS)]).await;
    }
    let counted = counted_resources(&reader.snapshot);
    if counted.is_empty() {
        return OutsideQuota { unseen: None, entries: Some(Vec::new()) };
    }
    let running = |namespace| Source { field_selector: Some(PodUse::FIELD_SELECTOR.into()), ..within(POD, namespace) };
    let (pods, unseen) = match reader.list::<RequestingPod>(&running(&Name::default())).await {
        Ok(pods) => (pods, None),
        Err(cause) => {
            let unseen = format!("cannot list pods across the cluster: {cause}");
            let Ok(pods) = reader.list(&running(own_namespace)).await else {
                return OutsideQuota { unseen: Some(unseen), entries: None };
            };
            (pods, Some(format!("{unseen}. Only namespace {own_namespace} was checked")))
        }
    };
    let pods: Vec<_> = pods.into_iter().filter_map(|pod| PodUse::of(&pod, &counted)).collect();
    let settings = AdmissionFlags::default().settings(&mut reader.snapshot).unwrap_or_default();
    OutsideQuota { unseen, entries: Some(entries(&pods, &reader.snapshot, settings.jobs(), Timestamp::now())) }
}

/// The resources that the ClusterQueues cover, narrowed as berth-quota's own report is.
fn counted_resources(snapshot: &Snapshot) -> CountedResources {
    let controller = installed::running(snapshot, "berth-quota").next();
    let only = controller.iter().flat_map(|it| it.values("outside-quota-resources")).map(str::trim);
    covered_resources(snapshot, only.filter(|name| !name.is_empty()).map(Name::from))
}

/// The resources that the ClusterQueues cover or charge for, among `only` unless that is empty.
pub(crate) fn covered_resources(snapshot: &Snapshot, only: impl IntoIterator<Item = Name>) -> CountedResources {
    let mut coverage = Coverage::new(only, installed_resource_rules(snapshot));
    snapshot.of(CLUSTER_QUEUE).filter_map(|queue| queue.read().ok()).for_each(|queue| coverage.store(&queue));
    for record in devices::records(snapshot, DEVICE_CLASS) {
        if let DeviceRecord::Class(key, class) = record {
            coverage.store_device_class(&key, Some(&class));
        }
    }
    coverage.counted().cloned().collect()
}

/// What some pods of one namespace request outside quota, such as `2 cpu, 1 nvidia.com/gpu`. `None` if nothing.
pub(crate) fn requested_by(
    pods: &[&Verbatim],
    snapshot: &Snapshot,
    settings: &JobSettings,
    now: Timestamp,
) -> Option<String> {
    let counted = counted_resources(snapshot);
    let pods: Vec<_> = pods.iter().filter_map(|pod| PodUse::of(&pod.read().ok()?, &counted)).collect();
    let entries = entries(&pods, snapshot, settings, now);
    let amounts: Vec<_> = entries.iter().map(|it| format!("{} {}", it.requested, it.resource)).collect();
    (!amounts.is_empty()).then(|| amounts.join(", "))
}

fn entries(pods: &[PodUse], snapshot: &Snapshot, settings: &JobSettings, now: Timestamp) -> Vec<Entry> {
    let workload =
        |key: &Key| Some(snapshot.get(WORKLOAD, key)?.read::<Workload>().map_or_else(salvaged_record, Into::into));
    let is_managed = |namespace: &Name| match snapshot.get(NAMESPACE, &Key::clusterwide(namespace)) {
        Some(namespace) => settings.manages_namespace_with(&namespace.metadata.labels),
        None => settings
            .manages_namespace_with(&Labels::from([("kubernetes.io/metadata.name".into(), namespace.to_string())])),
    };
    let slices = snapshot.of(WORKLOAD).filter(|it| is_elastic(&it.metadata));
    let slices: Vec<_> = slices.filter_map(|it| workload(&it.metadata.key())).collect();
    let outside = survey(pods, workload, &CurrentSlices::among(slices.iter()), is_managed, &settings.resources, now);
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for OutsidePod { key, reason, excess } in &outside {
        for (resource, _) in excess {
            let pod = NamedPod { name: key.name.to_string(), reason: *reason };
            named.entry((key.namespace.clone(), resource.clone())).or_default().push(pod);
        }
    }
    let entries = totals(&outside).into_iter().map(|(place, excess)| {
        let (pods, (namespace, resource)) = (named.remove(&place).unwrap_or_default(), place);
        Entry { requested: quantity(&resource, excess.amount).to_string(), namespace, resource, pods }
    });
    entries.collect()
}

impl OutsideQuota {
    /// Adds the table to a page. It adds nothing if the whole cluster is known to have no such pod.
    pub(crate) fn add_to(&self, page: &mut Page, is_wide: bool) {
        let row = |Entry { namespace, resource, requested, pods }: &Entry| {
            let shown = if is_wide { pods.len() } else { MOST_NAMED };
            let names = pods.iter().take(shown).map(|NamedPod { name, reason }| format!("{name} ({reason:?})"));
            let more = (pods.len() > shown).then(|| format!("and {} more", pods.len() - shown));
            vec![
                namespace.as_str().into(),
                resource.as_str().into(),
                Line::right_aligned(requested),
                Line::right_aligned(pods.len().to_string()),
                names.chain(more).collect::<Vec<_>>().join(", ").into(),
            ]
        };
        if let Some(entries) = self.entries.as_ref().filter(|entries| !entries.is_empty()) {
            page.push("");
            let head = headings(&["OUTSIDE QUOTA IN", "RESOURCE", "REQUESTED", "PODS", "NAMES"]);
            page.table([head].into_iter().chain(entries.iter().map(row)).collect());
        }
        if let Some(unseen) = &self.unseen {
            page.push("");
            page.push(Style::Warning.of(format!("Pods may run outside quota unseen: {unseen}")));
        }
    }
}
