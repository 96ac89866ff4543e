//! A Job's spec, with its defaults filled in.

use std::ops::Range;

use berth_api::Name;
use berth_api::pod::RawTemplate;
use berth_api::volcano::{JobSpec, NetworkTopology, PartitionPolicy, TaskSpec, VolumeSpec};
use berth_core::requests::{PodResources, Resources};
use serde_json::Value;

use crate::plugins::{self, Plugins};
use crate::policy::{Policy, PolicyAction, PolicyEvent};
use crate::{names, validation};

const DEFAULT_MAX_RETRY: u32 = 3;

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
    pub plugins: Plugins,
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

fn or_default_retries(count: u32) -> u32 {
    if count == 0 { DEFAULT_MAX_RETRY } else { count }
}

impl ResolvedSpec {
    /// The error says what is wrong with the spec.
    pub(crate) fn read(name: &str, spec: JobSpec) -> Result<Self, String> {
        validation::size(&spec)?;
        let tasks = spec.tasks.into_iter().enumerate().map(|(position, task)| Task::read(position, task));
        let tasks = tasks.collect::<Result<Vec<_>, _>>()?;
        let of_tasks = tasks.iter().map(|task| task.min_available).sum();
        let job_spec = Self {
            name: name.to_owned(),
            min_available: if spec.min_available == 0 { of_tasks } else { spec.min_available },
            min_success: spec.min_success,
            max_retry: or_default_retries(spec.max_retry.unwrap_or(0)),
            has_max_retry_zero: spec.max_retry == Some(0),
            policies: Policy::read_all(&spec.policies)?,
            plugins: plugins::read(spec.plugins)?,
            queue: if spec.queue.is_empty() { "default".into() } else { spec.queue },
            scheduler_name: spec.scheduler_name,
            priority_class: Some(spec.priority_class_name).filter(|name| !name.is_empty()),
            volumes: spec.volumes,
            network_topology: spec.network_topology,
            tasks,
        };
        validation::job_spec(&job_spec)?;
        Ok(job_spec)
    }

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
    fn read(position: usize, spec: TaskSpec) -> Result<Self, String> {
        let name = if spec.name.is_empty() { format!("default{position}").as_str().into() } else { spec.name };
        let of_task = |why: String| format!("task {name}: {why}");
        let template = spec.template.ok_or_else(|| of_task("it has no template".into()))?;
        let unreadable = |error: serde_json::Error| of_task(format!("its template cannot be read: {error}"));
        let (typed, whole) = (template.parse().map_err(unreadable)?, template.to_value().map_err(unreadable)?);
        let resources = PodResources::parse(&typed.spec).map_err(|error| of_task(error.to_string()))?;
        validation::template(&whole["spec"], &resources, &spec.topology_policy).map_err(of_task)?;
        let text = |field: &Value| field.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let by_partitions = spec.partition_policy.as_ref().filter(|it| it.min_partitions > 0);
        let by_partitions = by_partitions.map(|it| it.min_partitions.saturating_mul(it.partition_size));
        let min_available = spec.min_available.or(by_partitions).unwrap_or(spec.replicas);
        if min_available > spec.replicas {
            return Err(of_task(format!(
                "its minAvailable {min_available} is more than its {} replicas",
                spec.replicas
            )));
        }
        let depends_on = spec.depends_on.unwrap_or_default();
        if !["", "all", "any"].contains(&depends_on.iteration.as_str()) {
            return Err(of_task(format!("iteration is {:?}, and must be all or any", depends_on.iteration)));
        }
        Ok(Self {
            replicas: spec.replicas,
            min_available,
            max_retry: or_default_retries(spec.max_retry),
            policies: Policy::read_all(&spec.policies).map_err(of_task)?,
            depends_on: depends_on.name,
            depends_on_any: depends_on.iteration == "any",
            topology_policy: spec.topology_policy,
            partitions: spec.partition_policy,
            hostname: text(&whole["spec"]["hostname"]),
            subdomain: text(&whole["spec"]["subdomain"]),
            priority_class: typed.spec.priority_class_name.filter(|name| !name.is_empty()),
            resources: Resources { requests: resources.requests(), ..resources.without_overhead() },
            template,
            name,
        })
    }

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
