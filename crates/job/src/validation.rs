//! Validation of a Job's spec: what Volcano's webhook refuses, and what would otherwise fail later without a message.

use std::collections::BTreeSet;

use berth_api::volcano::{JobSpec, NetworkTopology};
use berth_core::json::items;
use berth_core::requests::PodResources;
use serde_json::Value;

use crate::job_spec::{ResolvedSpec, Task};
use crate::limits::{MAX_PODS, MAX_TASKS};
use crate::names::{self, is_dns_label};

type Checked = Result<(), String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn repeated<T: Ord + Copy>(mut all: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    all.find(|item| !seen.insert(*item))
}

/// Checks the number of tasks and pods. It runs first, so that no later sum can overflow.
pub(crate) fn size(spec: &JobSpec) -> Checked {
    let (tasks, pods) = (spec.tasks.len(), spec.tasks.iter().map(|task| u64::from(task.replicas)).sum::<u64>());
    require(tasks > 0, || "it has no tasks".into())?;
    require(tasks <= MAX_TASKS, || format!("it has {tasks} tasks, and the limit is {MAX_TASKS}"))?;
    require(pods <= MAX_PODS.into(), || format!("it has {pods} pods, and the limit is {MAX_PODS}"))
}

/// Checks a pod template for the most common mistakes. The API server finds the rest when the pod is created.
pub(crate) fn template(spec: &Value, resources: &PodResources, topology_policy: &str) -> Checked {
    require(!items(&spec["containers"]).is_empty(), || "its template has no containers".into())?;
    for container in items(&spec["containers"]).iter().chain(items(&spec["initContainers"])) {
        for field in ["name", "image"] {
            require(container[field].as_str().is_some_and(|it| !it.is_empty()), || {
                format!("a container has no {field}")
            })?;
        }
    }
    // These fields become parts of host names, and of the shell commands that plugins build.
    for field in ["hostname", "subdomain"] {
        let is_usable = spec[field].as_str().is_none_or(|text| text.is_empty() || is_dns_label(text));
        require(is_usable, || format!("its {field} {} is not a DNS label", spec[field]))?;
    }
    let has_whole_cpus = resources
        .containers()
        .all(|container| container.requests.get("cpu").is_some_and(|cpu| cpu.milli() > 0 && cpu.milli() % 1000 == 0));
    match topology_policy {
        "" | "none" => Ok(()),
        "best-effort" | "restricted" | "single-numa-node" => {
            require(has_whole_cpus, || format!("topologyPolicy {topology_policy} needs whole CPUs in every container"))
        }
        other => Err(format!("{other:?} is not a valid topologyPolicy")),
    }
}

pub(crate) fn job_spec(job_spec: &ResolvedSpec) -> Checked {
    if let Some(name) = repeated(job_spec.tasks.iter().map(|task| &task.name)) {
        return Err(format!("two tasks are named {name}"));
    }
    let (least, total) = (job_spec.min_available, job_spec.total());
    require(least <= total, || format!("minAvailable {least} is more than its {total} replicas"))?;
    for it in &job_spec.tasks {
        task(job_spec, it).map_err(|why| format!("task {}: {why}", it.name))?;
    }
    dependency_order(job_spec)?;
    topology(job_spec.network_topology.as_ref())?;
    if let Some(path) = repeated(job_spec.volumes.iter().map(|volume| &volume.mount_path)) {
        return Err(format!("two volumes are mounted at {path}"));
    }
    for volume in &job_spec.volumes {
        let (path, claim) = (&volume.mount_path, &volume.volume_claim_name);
        require(!path.is_empty() && !path.contains(':'), || format!("{path:?} is not a valid mountPath"))?;
        // Volcano refuses a new Job that has both, but a stored Job has both once its claim has been named.
        let is_given = !claim.is_empty() || volume.volume_claim.is_some();
        require(is_given, || format!("the volume at {path} needs a volumeClaimName or a volumeClaim"))?;
        let is_name = claim.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
            && !claim.starts_with('.');
        require(is_name, || format!("{claim:?} is not a valid volumeClaimName"))?;
    }
    Ok(())
}

fn task(job_spec: &ResolvedSpec, task: &Task) -> Checked {
    require(is_dns_label(&task.name), || "its name is not a DNS label".into())?;
    let longest = names::pod(&job_spec.name, &task.name, task.replicas.saturating_sub(1));
    require(longest.len() <= 63, || format!("the pod name {longest} is longer than 63 characters"))?;
    if let Some(missing) = task.depends_on.iter().find(|name| job_spec.task(name).is_none()) {
        return Err(format!("it depends on {missing}, which is not a task of this Job"));
    }
    let Some(partitions) = &task.partitions else { return Ok(()) };
    let pods_in = |count: u32| count.checked_mul(partitions.partition_size);
    require(partitions.partition_size > 0 && pods_in(partitions.total_partitions) == Some(task.replicas), || {
        "its replicas must be totalPartitions times partitionSize".into()
    })?;
    require(partitions.min_partitions == 0 || pods_in(partitions.min_partitions) == Some(task.min_available), || {
        "its minAvailable must be minPartitions times partitionSize".into()
    })?;
    topology(partitions.network_topology.as_ref())
}

fn topology(topology: Option<&NetworkTopology>) -> Checked {
    let has_both = topology.is_some_and(|it| it.highest_tier_allowed.is_some() && !it.highest_tier_name.is_empty());
    require(!has_both, || "networkTopology takes highestTierAllowed or highestTierName, not both".into())
}

/// Checks that `dependsOn` has no cycle.
fn dependency_order(job_spec: &ResolvedSpec) -> Checked {
    let mut left: Vec<&Task> = job_spec.tasks.iter().collect();
    while let Some(first) = left.first() {
        let names: BTreeSet<_> = left.iter().map(|task| &task.name).collect();
        let name = &first.name;
        left.retain(|task| task.depends_on.iter().any(|name| names.contains(name)));
        require(left.len() < names.len(), || format!("task {name} would never start, because dependsOn has a cycle"))?;
    }
    Ok(())
}
