//! Which resources count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::ClusterQueue;
use berth_api::meta::Key;
use berth_devices::ClassRecord;
use berth_workload::resource_rules::ResourceRules;
use berth_workload::resources::PODS;

/// The resources whose use outside quota is reported.
pub type CountedResources = BTreeSet<Name>;

/// The resources that each ClusterQueue covers, and those that are charged as one of them.
#[derive(Default)]
pub struct Coverage {
    /// The resources that the report is narrowed to, or none if it is not.
    only: BTreeSet<Name>,
    rules: Arc<ResourceRules>,
    by_queue: BTreeMap<Key, Vec<Name>>,
    /// The `extendedResourceName` of each DeviceClass that has one.
    extended_resources: BTreeMap<Key, Name>,
    /// How many queues cover each counted resource.
    queue_counts: BTreeMap<Name, usize>,
}

impl Coverage {
    /// With `only` empty, every resource that a queue covers counts.
    pub fn new(only: impl IntoIterator<Item = Name>, rules: Arc<ResourceRules>) -> Self {
        Self { only: only.into_iter().collect(), rules, ..Self::default() }
    }

    pub fn store(&mut self, queue: &ClusterQueue) {
        let key = queue.metadata.key();
        self.remove(&key);
        let covered = queue.spec.resource_groups.iter().flat_map(|group| &group.covered_resources);
        // No pod requests the resource `pods`, and counting it would make every pod in the cluster count.
        let counted = covered.filter(|it| **it != PODS).flat_map(|covered| {
            let (only, is_wanted) = (&self.only, self.only.is_empty() || self.only.contains(covered));
            self.rules.sources_of(covered).chain([covered.clone()]).filter(move |it| is_wanted || only.contains(it))
        });
        let counted: Vec<_> = counted.collect();
        counted.iter().for_each(|resource| *self.queue_counts.entry(resource.clone()).or_default() += 1);
        self.by_queue.insert(key, counted);
    }

    pub fn remove(&mut self, queue: &Key) {
        for resource in self.by_queue.remove(queue).unwrap_or_default() {
            if let Some(count) = self.queue_counts.remove(&resource).filter(|count| *count > 1) {
                self.queue_counts.insert(resource, count - 1);
            }
        }
    }

    /// Takes in a DeviceClass, or with `None` its removal.
    pub fn store_device_class(&mut self, key: &Key, class: Option<&ClassRecord>) {
        match class.and_then(|class| class.spec.extended_resource_name.clone()) {
            Some(resource) => self.extended_resources.insert(key.clone(), resource),
            None => self.extended_resources.remove(key),
        };
    }

    /// The counted resources, in order of name.
    pub fn counted(&self) -> impl Iterator<Item = &Name> {
        let is_counted =
            |class: &Key| self.rules.mappings_of(&class.name).any(|it| self.queue_counts.contains_key(&it.resource));
        let mapped = self.extended_resources.iter().filter(|(class, _)| is_counted(class)).map(|(_, it)| it);
        self.queue_counts.keys().chain(mapped).collect::<BTreeSet<_>>().into_iter()
    }
}

/// Whether a resource is an extended one, such as a GPU. The others are those that every node has.
pub(super) fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}
