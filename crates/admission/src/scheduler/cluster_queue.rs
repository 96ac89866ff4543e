//! ClusterQueues and cohorts, as the scheduler sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Admission, ClusterQueueSpec, ResourceFlavorSpec};
use berth_workload::resources::FlavorResource;

use super::quota_tree::QuotaNodeId;

#[derive(Default)]
pub(crate) struct ClusterQueues {
    pub by_name: foldhash::HashMap<Name, ClusterQueue>,
    /// Those that are only named too, but none on or under a cycle.
    pub cohorts: BTreeMap<Name, QuotaNodeId>,
    /// What is wrong with Cohort objects, which have no conditions to say so in.
    pub cohort_problems: BTreeMap<Name, String>,
}

impl ClusterQueues {
    pub(crate) fn is_active(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|queue| queue.inactivity.is_none())
    }
}

pub(crate) struct ClusterQueue {
    pub name: Name,
    pub node: QuotaNodeId,
    pub spec: Arc<ClusterQueueSpec>,
    pub resource_groups: Vec<ResolvedResourceGroup>,
    /// Why it admits nothing. It still lends, and its Workloads cannot be preempted.
    pub inactivity: Option<Inactivity>,
}

pub(crate) struct ResolvedResourceGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<(Name, Arc<ResourceFlavorSpec>)>,
}

/// The reason and message of Active=False. The message goes on from the queue's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inactivity {
    pub reason: InactiveReason,
    pub message: String,
}

berth_workload::stored_names! {
    /// The reason of a queue's `Active=False`.
    InactiveReason {
        Terminating,
        Stopped,
        InvalidSpec,
        InvalidCohort,
        UnsupportedFeature,
        FlavorNotFound,
        AdmissionCheckNotFound,
        AdmissionCheckInactive,
        /// The LocalQueue itself does not exist, so only its Workloads show this.
        NotFound,
        ClusterQueueDoesNotExist,
        ClusterQueueIsInactive,
    }
}

impl Inactivity {
    pub(crate) fn new(reason: InactiveReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl ClusterQueue {
    /// Each flavor in the spec's order, with its pairs in order of name.
    pub(crate) fn flavor_resources(&self) -> Vec<(&Name, BTreeSet<FlavorResource>)> {
        let mut listed: Vec<(&Name, BTreeSet<FlavorResource>)> = Vec::new();
        for flavor in self.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
            let flavor_resources = flavor
                .resources
                .iter()
                .map(|it| FlavorResource { flavor: flavor.name.clone(), resource: it.name.clone() });
            match listed.iter_mut().find(|(name, _)| **name == flavor.name) {
                Some((_, earlier)) => earlier.extend(flavor_resources),
                None => listed.push((&flavor.name, flavor_resources.collect())),
            }
        }
        listed
    }

    /// The checks that apply to an admission, or without one, those that will apply whichever flavor is chosen.
    pub(crate) fn checks(&self, admission: Option<&Admission>) -> BTreeSet<Name> {
        self.checks_where(|only| match admission {
            Some(given) => {
                given.pod_set_assignments.iter().flat_map(|it| it.flavors.values()).any(|it| only.contains(it))
            }
            None => self.flavor_resources().iter().all(|(flavor, _)| only.contains(flavor)),
        })
    }

    /// `applies` is asked about each check that is only for some flavors.
    pub(crate) fn checks_where(&self, applies: impl Fn(&[Name]) -> bool) -> BTreeSet<Name> {
        let rules = self.spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
        let applying = rules.filter(|rule| rule.on_flavors.is_empty() || applies(&rule.on_flavors));
        applying.map(|rule| rule.name.clone()).collect()
    }
}
