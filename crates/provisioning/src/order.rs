//! What one check has to ask the autoscaler for, on behalf of one reservation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{
    CheckStatus, PROVISIONING_PARAMETER_PREFIX, ProvisioningRequestConfigSpec, ResourceFlavorSpec, WorkloadStatus,
};
use berth_api::meta::{Key, Labels, Revision};
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;
use serde_json::json;

use crate::inventory::WorkloadView;
use crate::names::{digest, request_name, template_name};
use crate::records::RequestRecord;

/// All that a request is made from, apart from the pod templates, which no record holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    /// The Workload, with an empty resourceVersion, since a new status does not make a new order.
    pub workload: Revision,
    pub generation: i64,
    /// The name of the request for the present attempt.
    pub request: Key,
    /// A text that differs for each reservation of the Workload.
    pub reservation: String,
    pub config: Arc<ProvisioningRequestConfigSpec>,
    /// The config's parameters, with the Workload's own laid over them.
    pub parameters: Labels,
    /// The pod sets that need nodes. No request is made if there are none.
    pub pod_sets: Vec<OrderedPodSet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OrderedPodSet {
    pub name: Name,
    pub count: u32,
    /// Each of its flavors, with the spec if it exists.
    pub flavors: BTreeMap<Name, Option<Arc<ResourceFlavorSpec>>>,
}

/// The number of the attempt that a check is at. It starts at 1.
pub(crate) fn present_attempt(check: &CheckStatus) -> u32 {
    check.retry_count.unwrap_or(0).saturating_add(1)
}

impl Order {
    pub(crate) fn new(
        (record, status): (&WorkloadRecord, &WorkloadStatus),
        check: &CheckStatus,
        config: &Arc<ProvisioningRequestConfigSpec>,
        view: WorkloadView,
    ) -> Self {
        let ordered = |set: &PodSet| {
            let assignment = status.reservation()?.pod_set_assignments.iter().find(|it| it.name == set.name)?;
            let count = assignment.count.unwrap_or(set.count);
            let flavors = assignment.flavors.values().map(|name| (name.clone(), (view.flavor)(name))).collect();
            (count > 0).then(|| OrderedPodSet { name: set.name.clone(), count, flavors })
        };
        let own = record.inherited_annotations.iter().flat_map(|annotations| annotations.iter());
        let own = own.filter_map(|(key, value)| {
            Some((key.strip_prefix(PROVISIONING_PARAMETER_PREFIX)?.to_owned(), value.clone()))
        });
        let key = &record.revision.key;
        Self {
            workload: Revision { version: Arc::default(), ..record.revision.clone() },
            generation: record.generation,
            request: Key::new(&key.namespace, &request_name(&key.name, &check.name, present_attempt(check))),
            reservation: reservation_digest(status),
            config: config.clone(),
            parameters: config.parameters.clone().into_iter().chain(own).collect(),
            pod_sets: record.pod_sets.iter().filter(|set| needs_nodes(set, config)).filter_map(ordered).collect(),
        }
    }

    /// The names of the templates that a request can have. Merged pod sets use only that of the first.
    pub(crate) fn template_names(&self, request: &Key) -> BTreeSet<String> {
        self.pod_sets.iter().map(|set| template_name(&request.name, &set.name)).collect()
    }

    /// Whether a request asks for this. Its pod sets may be merged in any way, as under an earlier merge policy.
    pub(crate) fn is_placed_with(&self, request: &RequestRecord) -> bool {
        let (spec, templates) = (&request.spec, self.template_names(request.key()));
        let requested = spec.pod_sets.iter().fold(0, |sum: u64, pods| sum.saturating_add(pods.count));
        request.reservation.as_ref().is_none_or(|made_for| *made_for == self.reservation)
            && spec.provisioning_class_name == self.config.provisioning_class_name
            && self.config.parameters.keys().all(|name| spec.parameters.get(name) == self.parameters.get(name))
            && spec.pod_sets.iter().all(|pods| templates.contains(&pods.pod_template_ref.name))
            && requested == self.pod_sets.iter().map(|set| u64::from(set.count)).sum::<u64>()
    }
}

/// Whether a pod set has pods, and a container that uses a managed resource. An unreadable template might.
fn needs_nodes(set: &PodSet, config: &ProvisioningRequestConfigSpec) -> bool {
    let managed = &config.managed_resources;
    let uses_one = set.shape.as_ref().ok().is_none_or(|shape| {
        shape.resources.containers().any(|container| managed.iter().any(|name| container.requests.contains_key(name)))
    });
    set.count > 0 && (managed.is_empty() || uses_one)
}

/// Tells a reservation from the Workload's earlier ones. Its time alone would not, being in whole seconds.
fn reservation_digest(status: &WorkloadStatus) -> String {
    let assignments = status.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
    let flavors: BTreeMap<_, _> = assignments.map(|it| (it.name.as_str(), &it.flavors)).collect();
    let evictions = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let evictions: u64 = evictions.map(|it| u64::from(it.count)).sum();
    let time = status.since(ConditionType::QuotaReserved).map(|time| time.as_second());
    digest(&json!([time, evictions, flavors]).to_string(), 16)
}
