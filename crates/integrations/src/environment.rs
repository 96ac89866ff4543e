//! The other objects that creating a Workload and starting a job depend on.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::cluster::{NAMESPACE, PriorityClass};
use berth_api::kueue::{PodSetUpdate, RESOURCE_FLAVOR, ResourceFlavor, WorkloadPriorityClass};
use berth_api::meta::{Kind, Metadata};
use berth_workload::contract::StartClearance;
use berth_workload::pod_sets::PodSet;
use berth_workload::slice::SLICE_NAME_ANNOTATION;

use crate::additions::{CLUSTER_QUEUE_LABEL, LOCAL_QUEUE_LABEL, POD_SET_LABEL, PodSetInfo, WORKER_POD_LABEL};
use crate::priority::PriorityClasses;
use crate::settings::JobSettings;
use crate::training_runtimes::TrainingRuntimes;

/// Priority classes, what flavors add to pods, the runtimes of TrainJobs, and the labels of namespaces.
///
/// Each method that takes in a change returns whether it makes a difference to any job.
#[derive(Clone, Default)]
pub struct Environment {
    pub(crate) priority_classes: PriorityClasses,
    pub(crate) training_runtimes: TrainingRuntimes,
    flavors: BTreeMap<Name, PodSetUpdate>,
    /// The flavors that have a Topology.
    topology_flavors: BTreeSet<Name>,
    managed_namespaces: BTreeSet<Name>,
}

impl Environment {
    pub fn store_workload_priority_class(&mut self, class: &WorkloadPriorityClass) -> bool {
        self.priority_classes.store_workload_class(class)
    }

    pub fn store_priority_class(&mut self, class: &PriorityClass) -> bool {
        self.priority_classes.store_pod_class(class)
    }

    /// Whether a WorkloadPriorityClass or a PriorityClass exists.
    pub fn has_priority_class(&self, kind: Kind, name: &str) -> bool {
        self.priority_classes.contains(kind, name)
    }

    pub fn store_flavor(&mut self, ResourceFlavor { metadata, spec, .. }: &ResourceFlavor) -> bool {
        self.topology_flavors.remove(&*metadata.name);
        self.topology_flavors.extend(spec.topology_name.as_ref().map(|_| Name::from(&*metadata.name)));
        let (node_selector, tolerations) = (spec.node_labels.clone(), spec.tolerations.clone());
        let additions = PodSetUpdate { node_selector, tolerations, ..PodSetUpdate::default() };
        self.flavors.insert(Name::from(&*metadata.name), additions.clone()) != Some(additions)
    }

    /// Takes in the removal of an object of any kind.
    pub fn remove(&mut self, kind: Kind, name: &str) -> bool {
        match kind {
            RESOURCE_FLAVOR => {
                self.topology_flavors.remove(name);
                self.flavors.remove(name).is_some()
            }
            NAMESPACE => self.managed_namespaces.remove(name),
            _ => self.priority_classes.remove(kind, name),
        }
    }

    pub(crate) fn store_namespace(&mut self, namespace: &Metadata, settings: &JobSettings) {
        if settings.manages_namespace_with(&namespace.labels) {
            self.managed_namespaces.insert(Name::from(&*namespace.name));
        } else {
            self.managed_namespaces.remove(&*namespace.name);
        }
    }

    pub(crate) fn is_managed(&self, namespace: &Name, settings: &JobSettings) -> bool {
        settings.managed_namespaces.is_none() || self.managed_namespaces.contains(namespace)
    }

    /// What to add to each pod set of an admitted Workload. The error says why its job cannot start yet.
    pub(crate) fn pod_set_infos(&self, clearance: &StartClearance) -> Result<Vec<PodSetInfo>, String> {
        let (workload, admission) = (clearance.workload(), clearance.admission());
        let for_set = |set: &PodSet| {
            let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == set.name);
            let assignment = assignment.ok_or_else(|| format!("its admission lacks pod set {}", set.name))?;
            let mut additions = Vec::new();
            for name in assignment.flavors.values().collect::<BTreeSet<_>>() {
                let of_flavor = self.flavors.get(name).ok_or_else(|| format!("ResourceFlavor {name} is missing"))?;
                additions.push(of_flavor.clone());
            }
            let from_checks = clearance.admission_checks().iter().flat_map(|check| &check.pod_set_updates);
            additions.extend(from_checks.filter(|update| update.name == set.name).cloned());
            let names = [
                (POD_SET_LABEL, &set.name),
                (LOCAL_QUEUE_LABEL, &workload.queue),
                (CLUSTER_QUEUE_LABEL, &admission.cluster_queue),
            ];
            // A longer name is no valid label value.
            let labels = names
                .into_iter()
                .filter(|(_, name)| name.len() <= 63)
                .map(|(key, name)| (key.into(), name.to_string()))
                .chain(workload.is_worker_copy.then(|| (WORKER_POD_LABEL.into(), "true".into())));
            let chain = workload.slice.iter().map(|slice| (SLICE_NAME_ANNOTATION.into(), slice.chain.to_string()));
            let (labels, annotations) = (labels.collect(), chain.collect());
            additions.push(PodSetUpdate { labels, annotations, ..PodSetUpdate::default() });
            // An empty pod set has no places yet, but a later slice gives it some.
            let will_be_placed = workload.slice.is_some()
                && assignment.count == Some(0)
                && assignment.flavors.values().any(|flavor| self.topology_flavors.contains(flavor));
            let is_placed = assignment.topology_assignment.is_some() || will_be_placed;
            Ok(PodSetInfo { count: assignment.count.unwrap_or(set.count), additions, is_placed })
        };
        workload.pod_sets.iter().map(for_set).collect()
    }
}
