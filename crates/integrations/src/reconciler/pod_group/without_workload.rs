//! A pod group that has no Workload: what runs of it is stopped, and it gets a Workload once it is complete.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::IN_USE_FINALIZER;
use berth_api::meta::Key;
use berth_core::after;
use berth_core::write::{Change, Event, merged};
use berth_workload::action::{Effects, Step};
use berth_workload::store::StoredWorkload;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::member_writes::{MemberWrites, StopReason};
use crate::pod_groups::composition::{Composition, marks, owner_reference};
use crate::pod_groups::group::{Member, PodGroup};
use crate::pod_groups::index::own_workload;
use crate::pod_groups::managed_pod::PodState;
use crate::pod_groups::writes::PodGroupWrite;
use crate::reconciler::view::JobView;
use crate::workload_object::WorkloadTemplate;

/// How long after its newest pod was created a group is warned that it cannot be queued. Pods come one by one, and each
/// would otherwise cause an Event.
const ARRIVAL_PATIENCE: SignedDuration = SignedDuration::from_secs(5);

/// Why a group with gated pods cannot get a Workload, as the reason and message of an Event.
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

/// How a group gets its Workload.
enum Plan<'a> {
    Create(Composition, WorkloadTemplate),
    Adopt(&'a StoredWorkload),
}

/// The next step for the group that a pod is in, if that group has no Workload.
pub(crate) fn step(view: JobView, pod: &Key, now: Timestamp) -> Step {
    let found = view.index.pod_groups.of_pod(pod).filter(|_| view.is_listed(POD));
    let Some((key, group)) = found.filter(|(key, _)| own_workload(key, view.workloads).is_none()) else {
        return Step::IDLE;
    };
    let mut writes = MemberWrites::new(now);
    let is_over = |member: &&Member| !member.is(PodState::Gated) && !member.is(PodState::Started);
    if let Some(step) = writes.let_go(group.members().iter().filter(is_over)) {
        return step;
    }
    // In a namespace that is not managed, the label is somebody else's.
    if !view.environment.is_managed(&key.workload.namespace, view.settings) {
        return writes.conclude(Step::IDLE);
    }
    let step = writes.stop_started(group, &StopReason::new("NoMatchingWorkload", "It has no Workload"));
    writes.conclude(step.or_else(|| queue(view, group, now)).unwrap_or(Step::IDLE))
}

/// Why the group of a gated pod cannot get a Workload. `None` if it has one, or is about to.
pub fn pod_obstacle(view: JobView, pod: &Key) -> Option<Obstacle> {
    let (key, group) = view.index.pod_groups.of_pod(pod)?;
    let first = group.in_state(PodState::Gated).next().filter(|_| own_workload(key, view.workloads).is_none())?;
    plan(view, group, first).err()
}

fn queue(view: JobView, group: &PodGroup, now: Timestamp) -> Option<Step> {
    let first = group.in_state(PodState::Gated).next()?;
    if let Some(member) = group.members().iter().find(|member| member.creation.blocks_writes(now)) {
        return Some(Step::Wait(member.creation.retry_at()));
    }
    Some(match plan(view, group, first) {
        Ok(Plan::Create(composition, template)) => {
            let event = Event::normal(first.pod.reference(), "CreatedWorkload", "A Workload was created to queue it");
            let write = PodGroupWrite::CreateWorkload { pod: first.pod.revision.clone(), composition, template };
            write.into_step(Effects::of_creation(event, POD, Some(first.pod.created_at), now))
        }
        Ok(Plan::Adopt(workload)) if workload.pending_write.blocks_writes(now) => {
            Step::Wait(workload.pending_write.retry_at().or(Some(after(now, ARRIVAL_PATIENCE))))
        }
        Ok(Plan::Adopt(workload)) => adopt(workload, first),
        Err(Obstacle { reason, message }) => {
            let newest = group.members().iter().map(|member| member.pod.created_at).max()?;
            match after(newest, ARRIVAL_PATIENCE) {
                due_at if now < due_at => Step::Wait(Some(due_at)),
                _ => Step::warn(Event::warning(first.pod.reference(), reason, format!("Not queued: {message}"))),
            }
        }
    })
}

fn plan<'a>(view: JobView<'a>, group: &PodGroup, Member { pod, .. }: &Member) -> Result<Plan<'a>, Obstacle> {
    let (namesake, name) = (view.workloads.get(&pod.group.workload), &pod.group.workload.name);
    if pod.is_prebuilt {
        let free = namesake.filter(|workload| !workload.record.has_owners && !workload.record.is_unreadable);
        return free.map(Plan::Adopt).ok_or_else(|| Obstacle {
            reason: "PrebuiltWorkloadNotFound",
            message: format!("the prebuilt Workload {name} does not exist, or has an owner"),
        });
    }
    if namesake.is_some() {
        let message = format!("its Workload must be named {name}, and another Workload has that name");
        return Err(Obstacle { reason: "WorkloadNameConflict", message });
    }
    let composition = Composition::of(group).map_err(|why| Obstacle {
        reason: "ErrWorkloadCompose",
        message: format!("pod group {name} cannot have a Workload, because {why}"),
    })?;
    let models = || composition.roles.iter().map(|role| &role.model);
    let own_class = models().find_map(|pod| pod.priority_class.as_ref());
    let pod_class = models().find_map(|pod| pod.pod_priority_class.as_ref());
    let priority = (view.environment.priority_classes.resolve(own_class, pod_class))
        .map_err(|message| Obstacle { reason: "PriorityClassNotFound", message })?;
    let (queue, copied_labels) = (pod.queue.clone(), view.settings.copied_labels.clone());
    Ok(Plan::Create(
        composition,
        WorkloadTemplate { queue, priority: Some(priority), copied_labels, predecessor: None },
    ))
}

/// Makes a pod the owner of the Workload that its user made for it.
fn adopt(workload: &StoredWorkload, Member { pod, .. }: &Member) -> Step {
    let others = workload.record.finalizers.iter().map(Name::as_str).filter(|name| *name != IN_USE_FINALIZER);
    let metadata = json!({
        "ownerReferences": [owner_reference(&pod.group, &pod.revision)],
        "finalizers": others.chain([IN_USE_FINALIZER]).collect::<Vec<_>>(),
    });
    workload.write(Change::Merge(merged(json!({"metadata": metadata}), &marks(&pod.group))))
}
