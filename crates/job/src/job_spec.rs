//! A Job's spec, with its defaults filled in.

use std::ops::Range;

use berth_api::Name;
use berth_api::pod::RawTemplate;
use berth_api::volcano::{NetworkTopology, PartitionPolicy, VolumeSpec};
use berth_core::requests::Resources;

use crate::names;
use crate::policy::{Policy, PolicyAction, PolicyEvent};

/// The valid spec of a Job, apart from its plugins.
#[derive(Debug, Default)]
pub(crate) struct ResolvedSpec {
    /// The Job's name.
    pub name: String,
    pub tasks: Vec<Task>,
    pub min_available: u32,
    pub min_success: Option<u32>,
    pub max_retry: u32,
    /// Whether the spec says `maxRetry: 0`, which means the default and deserves a Warning.
    pub has_max_retry_zero: bool,
    pub policies: Vec<Policy>,
    pub queue: Name,
    pub scheduler_name: String,
    pub priority_class: Option<Name>,
    pub volumes: Vec<VolumeSpec>,
    pub network_topology: Option<NetworkTopology>,
}

#[derive(Debug)]
pub(crate) struct Task {
    pub name: Name,
    pub replicas: u32,
    pub min_available: u32,
    pub max_retry: u32,
    pub policies: Vec<Policy>,
    pub depends_on: Vec<Name>,
    /// Whether one of the tasks in `depends_on` is enough, as with `iteration: any`.
    pub depends_on_any: bool,
    pub topology_policy: String,
    pub partitions: Option<PartitionPolicy>,
    pub template: RawTemplate,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    pub priority_class: Option<Name>,
    /// The requests and limits of one pod.
    pub resources: Resources,
}

impl ResolvedSpec {
    /// The replicas of all tasks together.
    pub(crate) fn total(&self) -> u32 {
        self.tasks.iter().map(|task| task.replicas).sum()
    }

    pub(crate) fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// The first policy that matches an event. The task's policies come before the Job's, and each list is taken in
    /// order.
    pub(crate) fn policy<'a>(
        &'a self,
        task: Option<&'a Task>,
        event: PolicyEvent,
        exit_codes: &[i32],
    ) -> Option<&'a Policy> {
        let own = task.into_iter().flat_map(|task| &task.policies);
        own.chain(&self.policies).find(|policy| policy.matches(event, exit_codes))
    }

    /// Whether a policy could make a pod of this task run again after it has succeeded.
    pub(crate) fn may_rerun(&self, task: &Task) -> bool {
        let mut everywhere = self.tasks.iter().flat_map(|task| &task.policies).chain(&self.policies);
        everywhere.any(|policy| policy.action == PolicyAction::RestartJob)
            || task.policies.iter().chain(&self.policies).any(|policy| policy.action.is_targeted())
    }

    /// The DNS name of a pod, relative to its namespace.
    pub(crate) fn host(&self, task: &Task, index: u32) -> String {
        let hostname = task.hostname.clone().unwrap_or_else(|| names::pod(&self.name, &task.name, index));
        format!("{hostname}.{}", task.subdomain.as_ref().unwrap_or(&self.name))
    }

    /// The DNS names of a task's pods. If the template sets a hostname, all replicas share one name.
    pub(crate) fn hosts(&self, task: &Task) -> Vec<String> {
        let count = if task.hostname.is_some() { task.replicas.min(1) } else { task.replicas };
        (0..count).map(|index| self.host(task, index)).collect()
    }
}

impl Task {
    pub(crate) fn partition_of(&self, index: u32) -> Option<u32> {
        index.checked_div(self.partitions.as_ref()?.partition_size)
    }

    /// The indexes of the pods that a targeted action restarts when the pod at `index` has triggered it.
    pub(crate) fn targets(&self, action: PolicyAction, index: u32) -> Range<u32> {
        match (action, self.partition_of(index).zip(self.partitions.as_ref())) {
            (PolicyAction::RestartTask, _) => 0..self.replicas,
            (PolicyAction::RestartPod, _) => index..index + 1,
            (PolicyAction::RestartPartition, Some((number, it))) => {
                number * it.partition_size..(number + 1) * it.partition_size
            }
            _ => 0..0,
        }
    }
}
