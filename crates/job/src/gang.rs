//! Starting together: a PodGroup for Volcano's scheduler, and letting go again under one that knows no gangs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::volcano::{POD_GROUP, PodGroupSpec, VOLCANO_JOB};
use berth_core::json::object;
use berth_core::ownership::controller_reference;
use berth_core::requests::Quantities;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::memory::Memory;
use crate::names;
use crate::plan::{Plan, Task};
use crate::record::Job;
use crate::roster::Roster;

/// Since when some of its pods have held nodes while too few could get one, and how many those are.
pub(crate) fn partly_placed_since(
    roster: &Roster,
    memory: &Memory,
    refused_since: Option<Timestamp>,
) -> Option<(Timestamp, usize)> {
    let placed: Vec<_> = roster.live(memory).filter_map(|pod| pod.placed_at).collect();
    let unplaced = roster.live(memory).filter(|pod| pod.placed_at.is_none()).map(|pod| pod.created_at);
    let since = unplaced.chain(refused_since).min()?.max(*placed.iter().min()?);
    let ended: usize = memory.tasks.values().map(|known| known.succeeded.len() + known.failed.len()).sum();
    (placed.len() + ended < roster.job.plan.min_available as usize).then_some((since, placed.len()))
}

/// It doubles, and differs between Jobs, so that two do not come back together.
pub(crate) fn backoff(timeout: SignedDuration, releases: u32, uid: &str) -> SignedDuration {
    let spread = i32::from(names::digest(&[uid, &releases.to_string()])[0]);
    (timeout / 1024).saturating_mul((128 + spread) << releases.min(4)).max(SignedDuration::from_secs(1))
}

/// The gang holds only the pods that can exist, and its resources are for all that it will need.
pub(crate) fn group_spec(roster: &Roster, memory: &Memory, priorities: &BTreeMap<Name, i32>) -> PodGroupSpec {
    let plan = &roster.job.plan;
    // The scheduler would wait for these in vain.
    let absent = |task: &Task| {
        let known = memory.task(&task.name);
        let gone = known.succeeded.iter().chain(known.failed.iter()).filter(|index| roster.at(task, **index).is_none());
        u32::try_from(gone.count()).unwrap_or(0)
    };
    let has_begun = |task: &&Task| roster.may_start(memory, task) || roster.of(task).next().is_some();
    let begun: Vec<&Task> = plan.tasks.iter().filter(has_begun).collect();
    let needed = match begun.len() == plan.tasks.len() {
        true => plan.min_available,
        false => plan.min_available.min(begun.iter().map(|task| task.min_available).sum()),
    };
    PodGroupSpec {
        min_member: needed.saturating_sub(begun.iter().copied().map(absent).sum()),
        min_task_member: begun
            .iter()
            .map(|task| (task.name.clone(), task.min_available.saturating_sub(absent(task))))
            .collect(),
        min_resources: min_resources(plan, priorities).into_iter().map(|(name, total)| (name, total.into())).collect(),
        priority_class_name: plan.priority_class.as_deref().unwrap_or_default().to_owned(),
    }
}

fn min_resources(plan: &Plan, priorities: &BTreeMap<Name, i32>) -> Quantities {
    let mut tasks: Vec<&Task> = plan.tasks.iter().collect();
    tasks.sort_by_key(|task| {
        Reverse(task.priority_class.as_ref().and_then(|name| priorities.get(name)).copied().unwrap_or(0))
    });
    let binds_tasks = plan.min_available >= tasks.iter().map(|task| task.min_available).sum();
    let first = |task: &Task| if binds_tasks { task.min_available } else { task.replicas };
    let shares = tasks
        .iter()
        .map(|task| (task, first(task)))
        .chain(tasks.iter().map(|task| (task, task.replicas - first(task))));
    let (mut total, mut left) = (Quantities::new(), plan.min_available);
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

/// Of one pod, under the names that a ResourceQuota has for it.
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

/// With a policy for each partitioned task that is in the gang.
pub(crate) fn with_sub_groups(plan: &Plan, spec: &PodGroupSpec) -> Value {
    let policy = |task: &Task| {
        let partitions = task.partitions.as_ref().filter(|_| spec.min_task_member.contains_key(&task.name))?;
        let mut policy = json!({
            "name": task.name,
            "subGroupSize": partitions.partition_size,
            "minSubGroups": partitions.min_partitions,
            "labelSelector": {"matchLabels": {names::TASK: task.name}},
            "matchLabelKeys": [names::PARTITION],
        });
        object(&mut policy, &[])
            .extend(partitions.network_topology.iter().map(|it| ("networkTopology".into(), json!(it))));
        Some(policy)
    };
    let policies: Vec<Value> = plan.tasks.iter().filter_map(policy).collect();
    let mut whole = json!(spec);
    object(&mut whole, &[]).extend((!policies.is_empty()).then(|| ("subGroupPolicy".into(), policies.into())));
    whole
}

pub(crate) fn group_name(job: &Job) -> String {
    format!("{}-{}", job.metadata.name, job.metadata.uid)
}

pub(crate) fn group(job: &Job, spec: &PodGroupSpec) -> Value {
    let mut whole = with_sub_groups(&job.plan, spec);
    let rest = [("queue", json!(job.plan.queue)), ("networkTopology", json!(job.plan.network_topology))];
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
