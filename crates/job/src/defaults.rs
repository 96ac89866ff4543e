//! Reads a Job's spec and fills in its defaults, as Volcano's mutating webhook does.

use berth_api::volcano::{JobSpec, TaskSpec};
use berth_core::requests::{PodResources, Resources};
use serde_json::Value;

use crate::job_spec::{ResolvedSpec, Task};
use crate::plugins::Plugins;
use crate::policy::Policy;
use crate::validation;

const DEFAULT_MAX_RETRY: u32 = 3;

/// Fills in the defaults of the Job with this name, and validates it. The error says what is wrong with the spec.
pub(crate) fn resolve(name: &str, spec: JobSpec) -> Result<(ResolvedSpec, Plugins), String> {
    validation::size(&spec)?;
    let tasks = spec.tasks.into_iter().enumerate().map(|(position, task)| resolve_task(position, task));
    let tasks = tasks.collect::<Result<Vec<_>, _>>()?;
    let of_tasks = tasks.iter().map(|task| task.min_available).sum();
    let job_spec = ResolvedSpec {
        name: name.to_owned(),
        min_available: if spec.min_available == 0 { of_tasks } else { spec.min_available },
        min_success: spec.min_success,
        max_retry: or_default_retries(spec.max_retry.unwrap_or(0)),
        has_max_retry_zero: spec.max_retry == Some(0),
        policies: Policy::read_all(&spec.policies)?,
        queue: if spec.queue.is_empty() { "default".into() } else { spec.queue },
        scheduler_name: spec.scheduler_name,
        priority_class: Some(spec.priority_class_name).filter(|name| !name.is_empty()),
        volumes: spec.volumes,
        network_topology: spec.network_topology,
        tasks,
    };
    let plugins = Plugins::read(spec.plugins)?;
    validation::job_spec(&job_spec)?;
    plugins.validate(&job_spec)?;
    Ok((job_spec, plugins))
}

fn resolve_task(position: usize, spec: TaskSpec) -> Result<Task, String> {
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
        return Err(of_task(format!("its minAvailable {min_available} is more than its {} replicas", spec.replicas)));
    }
    let depends_on = spec.depends_on.unwrap_or_default();
    if !["", "all", "any"].contains(&depends_on.iteration.as_str()) {
        return Err(of_task(format!(
            "dependsOn.iteration is {:?}, and must be \"all\" or \"any\"",
            depends_on.iteration
        )));
    }
    Ok(Task {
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

fn or_default_retries(count: u32) -> u32 {
    if count == 0 { DEFAULT_MAX_RETRY } else { count }
}
