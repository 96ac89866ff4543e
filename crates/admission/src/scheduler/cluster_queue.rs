//! ClusterQueues and cohorts, as the scheduler sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Admission, ClusterQueueSpec, ResourceFlavorSpec};
use berth_workload::resources::FlavorResource;

use super::tree::QuotaNodeId;

#[derive(Default)]
pub(crate) struct Queues {
    pub by_name: foldhash::HashMap<Name, Queue>,
    /// Those that are only named too, but none on or under a cycle.
    pub cohorts: BTreeMap<Name, QuotaNodeId>,
    /// What is wrong with Cohort objects, which have no conditions to say so in.
    pub cohort_problems: BTreeMap<Name, String>,
}

impl Queues {
    pub(crate) fn is_active(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|queue| queue.problem.is_none())
    }
}

pub(crate) struct Queue {
    pub name: Name,
    pub node: QuotaNodeId,
    pub spec: Arc<ClusterQueueSpec>,
    pub groups: Vec<Group>,
    /// Why it admits nothing. It still lends, and its Workloads cannot be preempted.
    pub problem: Option<Problem>,
}

pub(crate) struct Group {
    pub resources: Vec<Name>,
    pub flavors: Vec<(Name, Arc<ResourceFlavorSpec>)>,
}

/// The reason and message of Active=False. The message goes on from the queue's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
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

impl Problem {
    pub(crate) fn new(reason: InactiveReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl Queue {
    /// Each flavor in the spec's order, with its pairs in order of name.
    pub(crate) fn pairs(&self) -> Vec<(&Name, BTreeSet<FlavorResource>)> {
        let mut listed: Vec<(&Name, BTreeSet<FlavorResource>)> = Vec::new();
        for flavor in self.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
            let pairs = flavor
                .resources
                .iter()
                .map(|it| FlavorResource { flavor: flavor.name.clone(), resource: it.name.clone() });
            match listed.iter_mut().find(|(name, _)| **name == flavor.name) {
                Some((_, earlier)) => earlier.extend(pairs),
                None => listed.push((&flavor.name, pairs.collect())),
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
            None => self.pairs().iter().all(|(flavor, _)| only.contains(flavor)),
        })
    }

    /// `applies` is asked about each check that is only for some flavors.
    pub(crate) fn checks_where(&self, applies: impl Fn(&[Name]) -> bool) -> BTreeSet<Name> {
        let rules = self.spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
        let applying = rules.filter(|rule| rule.on_flavors.is_empty() || applies(&rule.on_flavors));
        applying.map(|rule| rule.name.clone()).collect()
    }
}
