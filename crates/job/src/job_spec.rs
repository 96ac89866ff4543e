//! A Job's spec, with its defaults filled in.

use std::ops::Range;

use berth_api::Name;
use berth_api::pod::RawTemplate;
use berth_api::volcano::{NetworkTopology, PartitionPolicy, VolumeSpec};
use berth_core::requests::Resources;

use crate::names;
use crate::policy::{Policy, PolicyAction, PolicyEvent};

#[derive(Debug, Default)]
pub(crate) struct ResolvedSpec {
    pub name: String,
    pub tasks: Vec<Task>,
    pub min_available: u32,
    pub min_success: Option<u32>,
    pub max_retry: u32,
    /// It says 0, which means the default.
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
    /// One of those is enough.
    pub depends_on_any: bool,
    pub topology_policy: String,
    pub partitions: Option<PartitionPolicy>,
    pub template: RawTemplate,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    pub priority_class: Option<Name>,
    pub resources: Resources,
}

impl ResolvedSpec {
    pub(crate) fn total(&self) -> u32 {
        self.tasks.iter().map(|task| task.replicas).sum()
    }

    pub(crate) fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// The task's policies come first, and each list is taken in order.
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

    pub(crate) fn host(&self, task: &Task, index: u32) -> String {
        let hostname = task.hostname.clone().unwrap_or_else(|| names::pod(&self.name, &task.name, index));
        format!("{hostname}.{}", task.subdomain.as_ref().unwrap_or(&self.name))
    }

    /// A fixed hostname makes one host of all replicas.
    pub(crate) fn hosts(&self, task: &Task) -> Vec<String> {
        let count = if task.hostname.is_some() { task.replicas.min(1) } else { task.replicas };
        (0..count).map(|index| self.host(task, index)).collect()
    }
}

impl Task {
    pub(crate) fn partition_of(&self, index: u32) -> Option<u32> {
        index.checked_div(self.partitions.as_ref()?.partition_size)
    }

    /// The pods that a targeted action hits on account of one of them.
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
