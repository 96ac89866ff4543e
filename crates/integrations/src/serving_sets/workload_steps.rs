//! The writes that keep the Workload of a group in line with its set.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, ReclaimablePods, WorkloadStatus};
use berth_api::meta::Key;
use berth_core::action::Basis;
use berth_core::after;
use berth_core::write::{Change, Event, Propagation};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::StatusReadings;
use berth_workload::draft::Draft;
use berth_workload::features::GATE_ANNOTATION;
use berth_workload::pending_reason::PendingReason;
use berth_workload::store::StoredWorkload;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::deferred_write::{SetOperation, WorkloadRequest, defer};
use super::index::Group;
use super::view::{Census, GroupView, capacity, charged_pods};
use crate::priority::Priority;
use crate::workload_object::inherit_annotations;

/// How long a finished Workload stays before it is replaced. Whatever finished it may finish the next one too.
const REPLACEMENT_DELAY: SignedDuration = SignedDuration::from_mins(1);

/// The next step for the Workload of a group. `None` if it is as it should be, so that pods can be placed.
pub(super) fn step(view: &GroupView, census: &[Census]) -> Option<Step> {
    let Some(workload) = view.workload else { return creation_step(view, census) };
    let record = &workload.record;
    // Its next version, or the end of the write, has the group reconciled again.
    if workload.pending_write.blocks_writes(view.now) || record.is_unreadable || record.deleted_at.is_some() {
        return Some(Step::IDLE);
    }
    if !view.is_wanted() {
        return Some(deletion_step(view, workload, "its group is no longer needed"));
    }
    if let Some(finish) = &record.finish {
        let due = after(finish.time.unwrap_or_default(), REPLACEMENT_DELAY);
        return Some(if view.now < due {
            Step::Wait(Some(due))
        } else {
            deletion_step(view, workload, "it has finished")
        });
    }
    if record.is_reserved && record.queue != view.queue {
        return Some(deletion_step(view, workload, "it has quota in another queue"));
    }
    let needed: Vec<_> = census.iter().map(|pods| pods.needed).collect();
    let resizing = match record.is_reserved || needed.iter().all(|count| *count == 0) {
        true => release_step(workload, &view.status, &needed, view.now),
        false => request_step(view, workload, census),
    };
    resizing
        .or_else(|| gate_step(view, workload))
        .or_else(|| parameters_step(view, workload))
        .or_else(|| priority_step(view, workload))
}

/// The step for a Workload that no queued set owns any longer. It gives back the quota of each pod that ends, which a
/// later set of the same name needs for that pod's replacement.
pub(super) fn former_workload_step(group: &Group, workload: &StoredWorkload, now: Timestamp) -> Option<Step> {
    let record = &workload.record;
    if !record.is_reserved || record.is_unreadable || workload.pending_write.blocks_writes(now) {
        return None;
    }
    let needed: Vec<_> = record.pod_sets.iter().map(|pod_set| charged_pods(group, workload, pod_set, now)).collect();
    // One that is deleted or orphaned is wound down once its last pod has ended.
    let is_orphaned = record.set_link.as_ref().is_some_and(|link| link.owner_uid.is_none());
    let is_wound_down = record.deleted_at.is_some() || (is_orphaned && needed.iter().all(|count| *count == 0));
    (!is_wound_down).then(|| release_step(workload, &record.status(), &needed, now))?
}

/// Makes the set that a MultiKueue manager has sent the owner of the Workload that it has sent for this group.
pub(super) fn adoption_step<'a>(
    view: &GroupView,
    mut of_group: impl Iterator<Item = &'a StoredWorkload>,
) -> Option<Step> {
    if !view.spec.is_worker_copy || view.workload.is_some() {
        return None;
    }
    let workload = of_group.find(|StoredWorkload { record, .. }| {
        record.is_worker_copy && !record.has_owners && !record.is_unreadable && record.deleted_at.is_none()
    })?;
    if workload.pending_write.blocks_writes(view.now) {
        return Some(Step::Wait(workload.pending_write.retry_at()));
    }
    let (kind, set) = (view.id.kind, &view.set.revision);
    let others = workload.record.finalizers.iter().map(Name::as_str).filter(|name| *name != IN_USE_FINALIZER);
    let metadata = json!({
        "ownerReferences": [{"apiVersion": kind.api_version, "kind": kind.name, "name": set.key.name, "uid": set.uid}],
        "labels": {JOB_UID_LABEL: set.uid},
        "finalizers": others.chain([IN_USE_FINALIZER]).collect::<Vec<_>>(),
    });
    Some(workload.write(Change::Merge(json!({"metadata": metadata}))))
}

fn creation_step(view: &GroupView, census: &[Census]) -> Option<Step> {
    if view.spec.is_worker_copy || !view.is_wanted() || census.iter().all(|pods| pods.needed == 0) {
        return None;
    }
    if view.group.creation.blocks_writes(view.now) {
        return Some(Step::Wait(view.group.creation.retry_at()));
    }
    let (name, about) = (&view.workload_name, view.set.reference());
    if view.jobs.workloads.get(&Key::new(&view.id.set.namespace, name)).is_some() {
        let message = format!("Not queued: the Workload {name} exists, and is not this set's");
        return Some(Step::Warn(
            Event::warning(about, "WorkloadNameConflict", message),
            Some(after(view.now, REPLACEMENT_DELAY)),
        ));
    }
    Some(match priority(view) {
        Ok(priority) => {
            let event = Event::normal(about, "CreatedWorkload", format!("The Workload {name} was created"));
            let copied_labels = view.jobs.settings.copied_labels.clone();
            let operation =
                SetOperation::CreateWorkload { request: WorkloadRequest::of(view, census), priority, copied_labels };
            let created_at = view.spec.created_at.filter(|_| view.spec.generation <= 1);
            defer(view, operation, Effects::of_creation(event, view.set.kind, created_at, view.now))
        }
        Err(why) => Step::warn(Event::warning(about, "PriorityClassNotFound", format!("Not queued: {why}"))),
    })
}

fn deletion_step(view: &GroupView, workload: &StoredWorkload, why: &str) -> Step {
    let message = format!("The Workload {} was deleted, because {why}", view.workload_name);
    let effects = Effects::of("replace", Event::normal(view.set.reference(), "DeletedWorkload", message));
    workload.write_with(Change::Delete(Propagation::Background), effects).after_confirming(Basis::Only(view.id.kind))
}

/// Gives back the quota that a Workload no longer needs, and puts it on hold if it needs none. `needed` has a count for
/// each of its pod sets.
fn release_step(workload: &StoredWorkload, status: &WorkloadStatus, needed: &[u32], now: Timestamp) -> Option<Step> {
    let record = &workload.record;
    // An eviction gives all of it back.
    if record.is_reserved && status.eviction().is_some() {
        return None;
    }
    if needed.iter().all(|count| *count == 0) {
        let mut draft = Draft::new(record, status, now);
        draft.hold("Its set has no pod that needs it");
        return draft.is_changed().then(|| workload.write_status(draft).after_confirming(Basis::Only(POD)));
    }
    let pod_sets = || record.pod_sets.iter().zip(needed);
    if pod_sets().all(|(pod_set, needed)| capacity(pod_set, status) <= *needed) {
        return None;
    }
    // Quota that has been given back cannot be taken again without a new admission, so the counts never fall.
    let reclaimable = pod_sets().map(|(pod_set, needed)| ReclaimablePods {
        name: pod_set.name.clone(),
        count: pod_set.count - capacity(pod_set, status).min(*needed),
    });
    let reclaimable: Vec<_> = reclaimable.filter(|pods| pods.count > 0).collect();
    let change = Change::MergeStatus(json!({"reclaimablePods": reclaimable}));
    Some(workload.write(change).after_confirming(Basis::Only(POD)))
}

/// Makes a Workload without quota ask for what its group needs now, and ends its hold.
fn request_step(view: &GroupView, workload: &StoredWorkload, census: &[Census]) -> Option<Step> {
    let (record, is_on_hold) = (&workload.record, view.status.is_on_hold());
    // While the set's pods all have other Workloads, the replacement of one is likely to need its own again.
    let is_awaited = census.iter().any(|pods| pods.members > 0 || !pods.candidates.is_empty());
    if is_on_hold && !is_awaited && census.iter().any(|pods| pods.elsewhere > 0) {
        return None;
    }
    if !view.status.reclaimable_pods.is_empty() {
        // Its size is wrong between this write and that of its spec, and the hold keeps it from being admitted so.
        let mut draft = Draft::new(record, &view.status, view.now);
        draft.hold("It is being resized to match its set");
        let clear = || workload.write(Change::MergeStatus(json!({"reclaimablePods": null})));
        return Some(if is_on_hold { clear() } else { workload.write_status(draft) });
    }
    let wanted = census.iter().map(|pods| view.spec.resized(pods.pod_set, pods.needed));
    if record.queue != view.queue
        || record.max_seconds != view.spec.max_seconds
        || !wanted.eq(record.pod_sets.iter().cloned())
    {
        let message = format!("The Workload {} was updated to match the set", view.workload_name);
        let effects = Effects::of("update", Event::normal(view.set.reference(), "UpdatedWorkload", message));
        return Some(defer(
            view,
            SetOperation::UpdateWorkload(WorkloadRequest::of(view, census), record.revision.clone()),
            effects,
        ));
    }
    is_on_hold.then(|| {
        let mut draft = Draft::new(record, &view.status, view.now);
        draft.end_hold("Its set needs it again");
        workload.write_status(draft)
    })
}

/// Takes the admission gates that the set has lost off its Workload.
fn gate_step(view: &GroupView, workload: &StoredWorkload) -> Option<Step> {
    let Some(PendingReason::Gated(present)) = workload.record.inadmissible_reason.as_deref() else { return None };
    let wanted = view.spec.admission_gate.as_ref();
    (wanted != Some(present))
        .then(|| workload.write(Change::Merge(json!({"metadata": {"annotations": {GATE_ANNOTATION: wanted}}}))))
}

/// Gives a Workload without quota the parameters that its set has come to have for ProvisioningRequests.
fn parameters_step(view: &GroupView, workload: &StoredWorkload) -> Option<Step> {
    let record = Some(&workload.record).filter(|record| !record.is_reserved)?;
    let mut wanted = view.spec.inherited_annotations.as_deref().cloned().unwrap_or_default();
    wanted.remove(GATE_ANNOTATION);
    let gate = record.inherited_annotations.as_ref().and_then(|present| present.get(GATE_ANNOTATION));
    wanted.extend(gate.map(|gate| (GATE_ANNOTATION.to_owned(), gate.clone())));
    Some(workload.write(inherit_annotations(record, Some(&wanted).filter(|wanted| !wanted.is_empty()))?))
}

/// Gives the Workload the WorkloadPriorityClass that its set has come to name.
fn priority_step(view: &GroupView, workload: &StoredWorkload) -> Option<Step> {
    let (wanted, present) = (view.spec.priority_class.as_ref(), workload.record.own_priority_class());
    // The kind of class is fixed while the Workload has quota.
    let may_change = !workload.record.is_reserved || wanted.is_some() == present.is_some();
    let priority = (wanted != present && may_change).then(|| priority(view).ok())??;
    Some(workload.write(Change::Merge(priority.patch())))
}

/// The priority of a set. The error names a class that does not exist.
pub(super) fn priority(view: &GroupView) -> Result<Priority, String> {
    let classes = &view.jobs.environment.priority_classes;
    classes.resolve(view.spec.priority_class.as_ref(), view.spec.pod_priority_class.as_ref())
}
