//! The writes that give each gated pod of a set a Workload: that of its group if there is room, or else its own.

use berth_api::frameworks::{POD, STATEFUL_SET};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::kueue::pods::{
    GROUP_FAST_ADMISSION_ANNOTATION, GROUP_INDEX_LABEL_ANNOTATION, GROUP_NAME_KEY, GROUP_SERVING_ANNOTATION,
    GROUP_TOTAL_ANNOTATION, MANAGED_LABEL, ROLE_HASH_ANNOTATION,
};
use berth_core::write::{Change, Event, merged};
use berth_workload::action::{Effects, Step};
use berth_workload::pod_sets::PodSet;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::deferred_write::{SetOperation, defer};
use super::index::{Group, StoredPod};
use super::layout::POD_INDEX_LABEL;
use super::pod::{Placement, SetPod};
use super::record::Scale;
use super::view::{Census, GroupView, capacity, pod_set_of};
use crate::queueing_keys::{PREBUILT_KEY, PRIORITY_CLASS_LABEL};

/// The gated pods of a group that are not being deleted.
pub(super) fn gated_pods(group: &Group) -> impl Iterator<Item = &StoredPod> {
    group.pods().filter(|pod| pod.record.gated.is_some() && !pod.record.is_terminating())
}

/// Deletes a gated pod that its StatefulSet has outgrown. The set's controller would first wait for pods to be ready,
/// which a gated pod never is.
pub(super) fn deletion_step(view: &GroupView) -> Option<Step> {
    let Scale::Pods { rollout, .. } = &view.spec.scale else { return None };
    let is_outdated = |pod: &SetPod| {
        let revisions = rollout.as_ref().zip(pod.gated.as_ref().and_then(|gated| gated.template_revision.as_ref()));
        revisions.is_some_and(|(rollout, own)| pod.ordinal >= rollout.first_ordinal && *own != rollout.revision)
    };
    writable(gated_pods(view.group), view.now).filter(|pod| view.controls(pod)).find_map(|pod| {
        let why = match view.wants(pod) {
            true => is_outdated(pod).then_some("its template is out of date")?,
            false => "the set has been scaled down",
        };
        let message = format!("The gated pod {} was deleted, because {why}", pod.revision.key.name);
        let effects = Effects::of("replace", Event::normal(view.set.reference(), "DeletedGatedPod", message));
        Some(defer(view, SetOperation::DeletePod(pod.revision.clone()), effects))
    })
}

/// The next patch of a gated pod. The group's Workload must be as it should be.
pub(super) fn placement_step(view: &GroupView, census: &[Census]) -> Option<Step> {
    let declared = view.workload.map_or(&[][..], |workload| &workload.record.pod_sets);
    let total = declared.iter().map(|pod_set| pod_set.count).fold(0, u32::saturating_add);
    for pods in census {
        let pod_set = declared.iter().find(|pod_set| pod_set.name == pods.pod_set.name);
        let room = pod_set.map_or(0, |pod_set| capacity(pod_set, &view.status)).saturating_sub(pods.members);
        let (joining, extra) = pods.candidates.split_at(pods.candidates.len().min(room as usize));
        if let Some(pod) = writable(joining.iter().copied(), view.now).next() {
            return Some(patch(pod, membership(view, pods.pod_set, total), Effects::default()));
        }
        // A Workload without quota grows to fit the set, so no pod needs to go round it.
        let extra = extra.iter().filter(|_| view.reserved_workload().is_some());
        let leaving = writable(extra.copied(), view.now)
            .map(|pod| (pod, "its set's Workload was admitted for fewer pods"))
            .chain(
                writable(pods.too_large.iter().copied(), view.now)
                    .map(|pod| (pod, "it requests more than its set's Workload has for one pod")),
            );
        let may_leave = view.spec.admission_gate.is_none() && !view.spec.keeps_pods_together();
        if let Some((pod, why)) = leaving.into_iter().next().filter(|_| may_leave) {
            return Some(separate(pod, labels(view), why));
        }
    }
    writable(gated_pods(view.group), view.now).filter(|pod| view.controls(pod)).find_map(|pod| {
        let has_moved = pod.queue.as_ref() != Some(&view.queue);
        let is_resized = pod.gated.as_ref().is_some_and(|gated| gated.group_total != Some(total));
        let update = match pod_set_of(pod, declared).filter(|_| pod.is_in(&view.workload_name)) {
            Some(pod_set) if has_moved || is_resized => membership(view, pod_set, total),
            None if has_moved && pod.placement == Placement::Alone => json!({"labels": labels(view)}),
            _ => return None,
        };
        Some(patch(pod, update, Effects::default()))
    })
}

/// Queues a gated pod by itself, if its set was deleted without it.
pub(super) fn orphan_step(group: &Group, now: Timestamp) -> Option<Step> {
    let is_stranded =
        |pod: &&SetPod| pod.controller.is_none() && pod.queue.is_some() && pod.placement != Placement::Alone;
    let pod = writable(gated_pods(group), now).find(is_stranded)?;
    Some(separate(pod, json!({MANAGED_LABEL: "true"}), "it belongs to no set"))
}

fn writable<'a>(pods: impl Iterator<Item = &'a StoredPod>, now: Timestamp) -> impl Iterator<Item = &'a SetPod> {
    pods.filter(move |pod| !pod.pending_write.blocks_writes(now)).map(|pod| &pod.record)
}

fn patch(pod: &SetPod, metadata: Value, effects: Effects) -> Step {
    Step::write(POD, &pod.revision, Change::Merge(json!({"metadata": metadata})), effects)
}

/// The labels that queue a pod as its set is queued.
fn labels(view: &GroupView) -> Value {
    let mut labels = json!({MANAGED_LABEL: "true", QUEUE_NAME_LABEL: view.queue});
    if let Some(class) = &view.spec.priority_class {
        labels[PRIORITY_CLASS_LABEL] = json!(class);
    }
    labels
}

/// The metadata that makes a pod a member of its group, which is the same as Kueue's.
fn membership(view: &GroupView, pod_set: &PodSet, total: u32) -> Value {
    let mut annotations = json!({
        GROUP_NAME_KEY: view.workload_name,
        PREBUILT_KEY: view.workload_name,
        GROUP_TOTAL_ANNOTATION: total.to_string(),
        ROLE_HASH_ANNOTATION: pod_set.name,
    });
    if view.id.kind == STATEFUL_SET {
        let more = json!({
            GROUP_SERVING_ANNOTATION: "true",
            GROUP_FAST_ADMISSION_ANNOTATION: "true",
            GROUP_INDEX_LABEL_ANNOTATION: POD_INDEX_LABEL,
        });
        annotations = merged(annotations, &more);
    }
    json!({"labels": labels(view), "annotations": annotations})
}

/// Makes a pod a plain queued pod, which gets a Workload of its own.
fn separate(pod: &SetPod, mut labels: Value, why: &str) -> Step {
    let mut annotations = json!({GROUP_SERVING_ANNOTATION: null, GROUP_FAST_ADMISSION_ANNOTATION: null});
    for key in [GROUP_NAME_KEY, PREBUILT_KEY, GROUP_TOTAL_ANNOTATION] {
        (labels[key], annotations[key]) = (Value::Null, Value::Null);
    }
    let event = Event::normal(pod.reference(), "QueuedAlone", format!("It gets a Workload of its own, because {why}"));
    patch(
        pod,
        json!({"labels": labels, "annotations": annotations}),
        Effects { events: vec![event], ..Effects::default() },
    )
}
