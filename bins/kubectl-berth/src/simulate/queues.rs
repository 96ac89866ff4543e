//! One set of queue files, and the Workloads that a log's jobs would be in it.

use std::collections::{BTreeSet, HashMap, hash_map};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_api::cluster::{LIMIT_RANGE, NAMESPACE, RUNTIME_CLASS};
use berth_api::devices::DEVICE_KINDS;
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, ClusterQueue, LOCAL_QUEUE, LocalQueue, RESOURCE_FLAVOR, TOPOLOGY,
};
use berth_api::ledger::BUDGET;
use berth_api::meta::{Key, Kind};
use berth_api::node::NODE;
use berth_api::{Name, QuantityText};
use berth_core::write::merged;
use berth_quota_rules::LoggedJob;
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::log::{Entry, Request, Row, Shape};
use crate::admission;
use crate::files::Manifest;
use crate::plan::{Base, Overlay};
use crate::snapshot::Snapshot;

/// The kinds that decide who is admitted. Any other in the files, such as a saved job, plays no part.
const READ_KINDS: [Kind; 10] = [
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    COHORT,
    RESOURCE_FLAVOR,
    TOPOLOGY,
    ADMISSION_CHECK,
    NODE,
    NAMESPACE,
    LIMIT_RANGE,
    RUNTIME_CLASS,
];

/// The queues of one set of files, with nothing in them.
pub(super) struct Queues {
    pub snapshot: Snapshot,
    /// The namespace of the objects that name none.
    namespace: Name,
}

impl Queues {
    pub(super) fn of(mut manifests: Vec<Manifest>, namespace: &Name) -> Result<Self> {
        let mut snapshot = Snapshot::default();
        if manifests.iter().any(|manifest| manifest.kind == BUDGET) {
            snapshot.extra_warnings.insert("Budgets are not simulated, and hold nothing back".into());
        }
        manifests.retain(|manifest| READ_KINDS.contains(&manifest.kind) || DEVICE_KINDS.contains(&manifest.kind));
        for Manifest { kind, object, .. } in manifests.iter_mut().filter(|manifest| manifest.kind != NODE) {
            // A saved status is of another time, and a check has no controller here.
            let status =
                (*kind == ADMISSION_CHECK).then(|| json!({"conditions": [{"type": "Active", "status": "True"}]}));
            *object = merged(object.take(), &json!({"status": status}));
        }
        Overlay::apply(&mut snapshot, manifests, Base::Files, namespace, Timestamp::UNIX_EPOCH)?;
        ensure!(snapshot.of(CLUSTER_QUEUE).next().is_some(), "the files hold no ClusterQueue");
        let mut queues = Self { snapshot, namespace: namespace.clone() };
        queues.add_missing_local_queues()?;
        Ok(queues)
    }

    /// Gives each ClusterQueue that has no LocalQueue one of its own name, so that a log can name it.
    fn add_missing_local_queues(&mut self) -> Result<()> {
        let fed: BTreeSet<_> = self.local_queues().map(|(_, queue)| queue).collect();
        let unfed =
            self.snapshot.of(CLUSTER_QUEUE).map(|it| it.metadata.name.clone()).filter(|it| !fed.contains(&**it));
        for name in unfed.collect::<Vec<_>>() {
            if self.snapshot.get(LOCAL_QUEUE, &Key::new(&self.namespace, &name)).is_none() {
                let metadata = json!({"namespace": self.namespace, "name": name});
                let queue = json!({"metadata": metadata, "spec": {"clusterQueue": name}});
                self.snapshot.insert(LOCAL_QUEUE, berth_api::Verbatim::new(&queue.to_string())?);
            }
        }
        admission::assume_namespaces(&mut self.snapshot, std::iter::empty());
        Ok(())
    }

    /// Each LocalQueue with its ClusterQueue.
    fn local_queues(&self) -> impl Iterator<Item = (Key, Name)> {
        let all = self.snapshot.of(LOCAL_QUEUE).filter_map(|queue| queue.read::<LocalQueue>().ok());
        all.map(|queue| (queue.metadata.key(), queue.spec.cluster_queue))
    }

    pub(super) fn covered_resources(&self) -> BTreeSet<Name> {
        let queues = self.snapshot.of(CLUSTER_QUEUE).filter_map(|queue| queue.read::<ClusterQueue>().ok());
        queues.flat_map(|queue| queue.spec.resource_groups).flat_map(|group| group.covered_resources).collect()
    }

    /// The LocalQueue that a log means by `NAMESPACE/NAME`, by the name of a LocalQueue, or by that of a ClusterQueue.
    fn local_queue(&self, named: Option<&str>) -> Result<Key> {
        let all: Vec<_> = self.local_queues().collect();
        let listed = |keys: &[&Key]| keys.iter().take(10).map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let is_meant = |key: &&Key| named.is_none_or(|name| *key.name == *name || key.to_string() == name);
        let meant: Vec<_> = all.iter().map(|(key, _)| key).filter(is_meant).collect();
        let feeding = all.iter().find(|(_, queue)| Some(&**queue) == named);
        match (&meant[..], feeding, named) {
            ([only], ..) => Ok((*only).clone()),
            ([], Some((key, _)), _) => Ok(key.clone()),
            ([], None, Some(name)) => {
                bail!(
                    "the files have no queue {name:?}, only {}",
                    listed(&all.iter().map(|(key, _)| key).collect::<Vec<_>>())
                )
            }
            (_, _, Some(name)) => bail!("queue {name:?} may be any of {}; write NAMESPACE/NAME", listed(&meant)),
            (_, _, None) => bail!("it names no queue; give --queue, with one of {}", listed(&meant)),
        }
    }

    /// The jobs of a log as Workloads. `default_queue` is for those that name none, and a processor is one `resource`.
    pub(super) fn jobs(&self, log: &[Entry], default_queue: Option<&str>, resource: &Name) -> Result<Vec<LoggedJob>> {
        let (mut queues, mut shapes) = (HashMap::<_, Key>::new(), HashMap::<&Shape, WorkloadRecord>::new());
        let mut jobs = Vec::with_capacity(log.len());
        for (place, Entry { origin, submitted_at, run_seconds, request }) in log.iter().enumerate() {
            let mut workload = match request {
                Request::Saved(workload) => WorkloadRecord::from((**workload).clone()),
                Request::Row(Row { queue, priority, limit_seconds, shape }) => {
                    let named = queue.as_deref().or(default_queue);
                    if let hash_map::Entry::Vacant(unknown) = queues.entry(named) {
                        unknown.insert(self.local_queue(named).with_context(|| origin.clone())?);
                    }
                    if !shapes.contains_key(shape) {
                        shapes.insert(shape, record_of(shape, resource).with_context(|| origin.clone())?);
                    }
                    let (mut workload, Key { namespace, name }) = (shapes[shape].clone(), &queues[&named]);
                    (workload.revision.key.namespace, workload.queue) = (namespace.clone(), Name::from(&**name));
                    (workload.priority, workload.max_seconds) = (*priority, *limit_seconds);
                    workload
                }
            };
            // Workloads of one second are queued in the order of their UIDs.
            let name: std::sync::Arc<str> = format!("job-{place:09}").into();
            (workload.revision.key.name, workload.revision.uid, workload.created_at) =
                (name.clone(), name, *submitted_at);
            jobs.push(LoggedJob { workload, run_seconds: (*run_seconds).into() });
        }
        Ok(jobs)
    }
}

fn record_of(Shape { pods, requests }: &Shape, processor: &Name) -> Result<WorkloadRecord> {
    let requests: Value = match requests.is_empty() {
        true => json!({&**processor: 1}),
        false => requests.iter().map(|(name, amount)| (name.to_string(), json!(QuantityText::from(*amount)))).collect(),
    };
    let template = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": requests}}]}});
    let workload = json!({"spec": {"podSets": [{"count": pods, "template": template}]}});
    let workload: berth_api::kueue::Workload = serde_json::from_str(&workload.to_string()).map_err(|it| anyhow!(it))?;
    Ok(workload.into())
}
