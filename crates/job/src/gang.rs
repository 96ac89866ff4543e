//! Gang scheduling: the PodGroup for Volcano's scheduler, and the gang timeout for the default scheduler, which knows
//! no gangs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::volcano::{POD_GROUP, PodGroupSpec, VOLCANO_JOB};
use berth_core::json::object;
use berth_core::ownership::controller_reference;
use berth_core::requests::Quantities;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::job_pods::JobPods;
use crate::job_record::Job;
use crate::job_spec::{ResolvedSpec, Task};
use crate::names;
use crate::stored_state::StoredState;

/// Since when a Job has had some pods scheduled but fewer than `minAvailable`, and how many are scheduled.
pub(crate) fn partly_placed_since(
    job_pods: &JobPods,
    state: &StoredState,
    refused_since: Option<Timestamp>,
) -> Option<(Timestamp, usize)> {
    let placed: Vec<_> = job_pods.live(state).filter_map(|pod| pod.scheduled_at).collect();
    let unplaced = job_pods.live(state).filter(|pod| pod.scheduled_at.is_none()).map(|pod| pod.created_at);
    let since = unplaced.chain(refused_since).min()?.max(*placed.iter().min()?);
    let ended: usize =
        state.tasks.values().map(|task_state| task_state.succeeded.len() + task_state.failed.len()).sum();
    (placed.len() + ended < job_pods.job.spec.min_available as usize).then_some((since, placed.len()))
}

/// How long a Job waits after its pods were released. The time doubles with each release, and differs between Jobs, so
/// that two Jobs do not come back together.
pub(crate) fn backoff(timeout: SignedDuration, releases: u32, uid: &str) -> SignedDuration {
    let spread = i32::from(names::digest(&[uid, &releases.to_string()])[0]);
    (timeout / 1024).saturating_mul((128 + spread) << releases.min(4)).max(SignedDuration::from_secs(1))
}

/// The spec that a Job's PodGroup should have now. `minMember` counts only the pods that can exist now, while
/// `minResources` covers all that the Job will need.
pub(crate) fn group_spec(job_pods: &JobPods, state: &StoredState, priorities: &BTreeMap<Name, i32>) -> PodGroupSpec {
    let job_spec = &job_pods.job.spec;
    // Pods that have ended and been deleted are left out, since the scheduler would wait for them for ever.
    let absent = |task: &Task| {
        let task_state = state.task(&task.name);
        let gone = task_state
            .succeeded
            .iter()
            .chain(task_state.failed.iter())
            .filter(|index| job_pods.get(task, **index).is_none());
        u32::try_from(gone.count()).unwrap_or(0)
    };
    let has_begun = |task: &&Task| job_pods.may_start(state, task) || job_pods.of_task(task).next().is_some();
    let begun: Vec<&Task> = job_spec.tasks.iter().filter(has_begun).collect();
    let needed = match begun.len() == job_spec.tasks.len() {
        true => job_spec.min_available,
        false => job_spec.min_available.min(begun.iter().map(|task| task.min_available).sum()),
    };
    PodGroupSpec {
        min_member: needed.saturating_sub(begun.iter().copied().map(absent).sum()),
        min_task_member: begun
            .iter()
            .map(|task| (task.name.clone(), task.min_available.saturating_sub(absent(task))))
            .collect(),
        min_resources: min_resources(job_spec, priorities)
            .into_iter()
            .map(|(name, total)| (name, total.into()))
            .collect(),
        priority_class_name: job_spec.priority_class.as_deref().unwrap_or_default().to_owned(),
    }
}

/// The resources of `minAvailable` pods, taken from the tasks in order of priority, as Volcano's `calcPGMinResources`
/// does.
fn min_resources(job_spec: &ResolvedSpec, priorities: &BTreeMap<Name, i32>) -> Quantities {
    let mut tasks: Vec<&Task> = job_spec.tasks.iter().collect();
    tasks.sort_by_key(|task| {
        Reverse(task.priority_class.as_ref().and_then(|name| priorities.get(name)).copied().unwrap_or(0))
    });
    let task_minimums_apply = job_spec.min_available >= tasks.iter().map(|task| task.min_available).sum();
    let first = |task: &Task| if task_minimums_apply { task.min_available } else { task.replicas };
    let shares = tasks
        .iter()
        .map(|task| (task, first(task)))
        .chain(tasks.iter().map(|task| (task, task.replicas - first(task))));
    let (mut total, mut left) = (Quantities::new(), job_spec.min_available);
    for (task, share) in shares {
        let pods = share.min(left);
        left -= pods;
        for (name, each) in quota_usage(task).into_iter().filter(|_| pods > 0) {
            let sum = total.entry(name).or_default();
            *sum = sum.saturating_add(each.saturating_mul(pods));
        }
    }
    total
}

/// The resources of one pod of a task, under the names that a ResourceQuota uses.
fn quota_usage(task: &Task) -> Quantities {
    let one = berth_core::quantity::Quantity::from_milli(1000);
    let mut usage = Quantities::from([("pods".into(), one), ("count/pods".into(), one)]);
    for (name, amount) in &task.resources.requests {
        usage.extend([(name.clone(), *amount), (format!("requests.{name}").as_str().into(), *amount)]);
    }
    let limits = task
        .resources
        .limits
        .iter()
        .filter(|(name, _)| ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str()));
    usage.extend(limits.map(|(name, amount)| (format!("limits.{name}").as_str().into(), *amount)));
    usage
}

/// A PodGroup's spec as JSON, with a `subGroupPolicy` for each partitioned task that is in the gang.
pub(crate) fn with_sub_groups(job_spec: &ResolvedSpec, spec: &PodGroupSpec) -> Value {
    let policy = |task: &Task| {
        let partitions = task.partitions.as_ref().filter(|_| spec.min_task_member.contains_key(&task.name))?;
        let mut policy = json!({
            "name": task.name,
            "subGroupSize": partitions.partition_size,
            "minSubGroups": partitions.min_partitions,
            "labelSelector": {"matchLabels": {names::TASK: task.name}},
            "matchLabelKeys": [names::PARTITION],
        });
        if let Some(topology) = &partitions.network_topology {
            object(&mut policy, &[]).insert("networkTopology".into(), json!(topology));
        }
        Some(policy)
    };
    let policies: Vec<Value> = job_spec.tasks.iter().filter_map(policy).collect();
    let mut whole = json!(spec);
    if !policies.is_empty() {
        object(&mut whole, &[]).insert("subGroupPolicy".into(), policies.into());
    }
    whole
}

pub(crate) fn group_name(job: &Job) -> String {
    format!("{}-{}", job.metadata.name, job.metadata.uid)
}

/// The manifest of a Job's new PodGroup.
pub(crate) fn group(job: &Job, spec: &PodGroupSpec) -> Value {
    let mut whole = with_sub_groups(&job.spec, spec);
    let rest = [("queue", json!(job.spec.queue)), ("networkTopology", json!(job.spec.network_topology))];
    object(&mut whole, &[])
        .extend(rest.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
    let metadata = json!({
        "name": group_name(job),
        "namespace": job.metadata.namespace,
        "labels": job.metadata.labels,
        "annotations": job.metadata.annotations,
        "ownerReferences": [controller_reference(VOLCANO_JOB, &job.metadata.revision())],
    });
    json!({"apiVersion": POD_GROUP.api_version, "kind": POD_GROUP.name, "metadata": metadata, "spec": whole})
}
