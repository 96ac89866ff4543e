//! The rules for pods. A queued pod is created with scheduling gates, which only berth may remove.

use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::kueue::pods::{
    ADMISSION_GATE, GROUP_INDEX_LABEL, GROUP_INDEX_LABEL_ANNOTATION, GROUP_NAME_KEY, GROUP_TOTAL_ANNOTATION,
    MANAGED_FINALIZER, MANAGED_LABEL, RETRIABLE_IN_GROUP_ANNOTATION, ROLE_HASH_ANNOTATION,
    SUSPENDING_PARENT_ANNOTATION, TOPOLOGY_GATE,
};
use berth_core::json::{append, items, object};
use berth_core::ownership::ControllerRef;
use berth_core::selector::is_subdomain;
use serde_json::{Value, json};

use super::ancestors::known_kind;
use super::context::{Halt, WebhookContext};
use super::metadata::{self, newly_set};
use super::role_hash::role_hash;
use crate::additions::{CLUSTER_QUEUE_LABEL, LOCAL_QUEUE_LABEL, POD_SET_LABEL, WORKLOAD_ANNOTATION};
use crate::queueing_keys::PREBUILT_KEY;
use crate::registry::GATED_KINDS;
use crate::review::{Edits, Review, Version};
use crate::topology_annotations;

/// What berth-job names as the parent of its pods, so that Kueue's webhook does not queue them. This webhook sees that
/// from their owner, and need not gate them.
pub(super) const BERTH_JOB: &str = "berth-job";

/// The framework of the parent for which a pod is to be gated, if it names one.
pub(super) fn suspending_parent(pod: &Version) -> Option<&str> {
    let parent = pod.metadata().annotations.get(SUSPENDING_PARENT_ANNOTATION)?;
    Some(parent.as_str()).filter(|parent| *parent != BERTH_JOB)
}

/// The rule for a new pod that no ancestor covers.
pub(super) fn review_creation(review: &Review, edits: &mut Edits) -> Result<(), String> {
    let pod = review.new;
    let stands_alone = suspending_parent(pod).is_none();
    if stands_alone && !review.is_queued() {
        return review_unqueued(review, edits);
    }
    if pod.object["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty()) {
        return Err(
            "it is queued, so it cannot have spec.nodeName, with which it would start at once. Select the node \
                    with a nodeSelector on kubernetes.io/hostname"
                .into(),
        );
    }
    if !review.is_standing_down {
        check(review)?;
    }
    if review.is_final {
        let is_seen = !stands_alone || is_managed(pod);
        return (is_gated(pod) && is_seen).then_some(()).ok_or_else(|| {
            format!(
                "it is queued, but lacks the scheduling gate {ADMISSION_GATE} or the label {MANAGED_LABEL}, so it \
                 would run outside quota. If a webhook adds the label {QUEUE_NAME_LABEL}, it must be called before \
                 berth's"
            )
        });
    }
    if stands_alone {
        object(&mut edits.object, &["metadata", "labels"]).insert(MANAGED_LABEL.into(), json!("true"));
        if !pod.metadata().finalizers.iter().any(|name| *name == MANAGED_FINALIZER) {
            append(&mut edits.object["metadata"], "finalizers", [json!(MANAGED_FINALIZER)]);
        }
    }
    gate(pod, &mut edits.object);
    Ok(())
}

/// The rule for a new pod that gets no Workload of its own. If it is a copy of one that had, it loses the marks of that,
/// or berth-quota would find it running without quota and delete it.
pub(super) fn review_unqueued(review: &Review, edits: &mut Edits) -> Result<(), String> {
    if !review.is_standing_down {
        check_managed_label(review)?;
    }
    if is_managed(review.new) && !is_gated(review.new) {
        object(&mut edits.object, &["metadata", "labels"]).remove(MANAGED_LABEL);
        if let Some(finalizers) = edits.object.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
            finalizers.retain(|name| name != MANAGED_FINALIZER);
        }
        edits.warnings.push(format!("The label {MANAGED_LABEL} was removed, because this pod is not queued by itself"));
    }
    Ok(())
}

fn gate(pod: &Version, edited: &mut Value) {
    let missing = [ADMISSION_GATE, TOPOLOGY_GATE].into_iter().filter(|name| !has_gate(pod, name));
    let spec = object(edited, &[]).entry("spec").or_insert(Value::Null);
    append(spec, "schedulingGates", missing.map(|name| json!({"name": name})));

    // These say under which Workload a pod was started. A copy of a started pod has them, and would hold that quota.
    if let Some(labels) = edited.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.retain(|key, _| ![POD_SET_LABEL, LOCAL_QUEUE_LABEL, CLUSTER_QUEUE_LABEL].contains(&key.as_str()));
    }
    let annotations = object(edited, &["metadata", "annotations"]);
    annotations.remove(WORKLOAD_ANNOTATION);
    annotations.entry(ROLE_HASH_ANNOTATION).or_insert_with(|| json!(role_hash(&pod.object["spec"])));
    if let Some(source) = pod.metadata().annotations.get(GROUP_INDEX_LABEL_ANNOTATION) {
        let index = pod.label(source).unwrap_or_default();
        object(edited, &["metadata", "labels"]).insert(GROUP_INDEX_LABEL.into(), json!(index));
    }
}

/// The rule for a change to a pod. What ties a pod to its quota is fixed until the pod has ended.
pub(super) fn review_update(review: &Review, old: &Version, context: &WebhookContext) -> Result<(), Halt> {
    let new = review.new;
    let has_ended = matches!(old.object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if review.is_from_berth || review.is_standing_down || has_ended {
        return Ok(());
    }
    if old.label(MANAGED_LABEL) != new.label(MANAGED_LABEL) {
        return Err(format!("{MANAGED_LABEL} cannot be added, changed or removed until the pod has ended").into());
    }
    if !is_managed(old) && newly_set(review, Version::queue).is_some() {
        let why = format!("{QUEUE_NAME_LABEL} must be set when a pod is created, or it would run outside quota");
        return Err(why.into());
    }
    if !is_managed(old) && suspending_parent(old).is_none() {
        return Ok(());
    }
    if is_gated(old) && !is_gated(new) && !is_from_own_framework(review, old, context)? {
        let why = format!("it is queued, and berth removes the gate {ADMISSION_GATE} once it is admitted");
        return Err(format!("{why}. Its Workload says why it waits").into());
    }
    let changes = [
        (SUSPENDING_PARENT_ANNOTATION, suspending_parent(old) != suspending_parent(new)),
        (POD_SET_LABEL, old.label(POD_SET_LABEL) != new.label(POD_SET_LABEL)),
        (WORKLOAD_ANNOTATION, old.annotation(WORKLOAD_ANNOTATION) != new.annotation(WORKLOAD_ANNOTATION)),
    ];
    if let Some((key, _)) = changes.into_iter().find(|(_, has_changed)| *has_changed) {
        return Err(format!("{key} cannot be added, changed or removed until the pod has ended").into());
    }
    // A started pod that joined a group would count as a member that the group's Workload has room for.
    if group(old) != group(new) && (group(old).is_some() || !is_gated(old)) {
        return Err(format!("{GROUP_NAME_KEY} cannot be changed").into());
    }
    let is_last_try = |pod: &Version| pod.annotation(RETRIABLE_IN_GROUP_ANNOTATION) == Some("false");
    if group(new).is_some() && is_last_try(old) && !is_last_try(new) {
        return Err(format!("{RETRIABLE_IN_GROUP_ANNOTATION} cannot be changed once it is false").into());
    }
    Ok(check(review)?)
}

/// Whether a pod is gated for a parent that another program queues, and the request comes from that program.
fn is_from_own_framework(review: &Review, pod: &Version, context: &WebhookContext) -> Result<bool, Halt> {
    let is_foreign = |parent: &str| GATED_KINDS.iter().all(|it| it.framework != parent);
    if !is_managed(pod)
        && suspending_parent(pod).is_some_and(is_foreign)
        && let Some(controller) = ControllerRef::of(pod.metadata())
        && let Some(kind) = known_kind(&controller, review.settings)
    {
        return context.is_from_controller_of(kind, controller.key());
    }
    Ok(false)
}

/// The checks of a queued pod's labels and annotations.
fn check(review: &Review) -> Result<(), String> {
    check_managed_label(review)?;
    metadata::check(review)?;
    metadata::check_workload_keys(review, is_gated)?;
    [group_fault, topology_fault].into_iter().try_for_each(|fault| {
        let stored_fault = review.old.and_then(fault);
        fault(review.new).filter(|fault| stored_fault.as_ref() != Some(fault)).map_or(Ok(()), Err)
    })
}

fn topology_fault(pod: &Version) -> Option<String> {
    topology_annotations::read(&pod.metadata().annotations).err().map(|why| format!("in metadata.annotations, {why}"))
}

fn check_managed_label(review: &Review) -> Result<(), String> {
    match review.new.metadata().labels.get(MANAGED_LABEL).filter(|value| *value != "true" && review.old.is_none()) {
        Some(value) => Err(format!("{MANAGED_LABEL} is {value:?}, and can only be true")),
        None => Ok(()),
    }
}

/// What is wrong with the way that a pod names its group, if anything.
fn group_fault(pod: &Version) -> Option<String> {
    let prebuilt = pod.annotation_or_label(PREBUILT_KEY);
    Some(match (group(pod), pod.metadata().annotations.get(GROUP_TOTAL_ANNOTATION)) {
        (None, None) => return None,
        (None, Some(_)) => format!("{GROUP_TOTAL_ANNOTATION} is set, but {GROUP_NAME_KEY} is not"),
        (Some(_), None) => format!("{GROUP_NAME_KEY} is set, but the annotation {GROUP_TOTAL_ANNOTATION} is not"),
        (Some(name), _) if !is_subdomain(name) => {
            format!("{GROUP_NAME_KEY} is {name:?}, which no Workload can be named")
        }
        (_, Some(total)) if !total.parse::<i32>().is_ok_and(|total| total > 0) => {
            format!("{GROUP_TOTAL_ANNOTATION} is {total:?}, not a positive number")
        }
        (Some(name), _) if prebuilt.is_some_and(|it| it != name) => {
            format!("{PREBUILT_KEY} must equal {GROUP_NAME_KEY}")
        }
        _ => return None,
    })
}

fn group(pod: &Version) -> Option<&str> {
    pod.annotation_or_label(GROUP_NAME_KEY)
}

fn is_managed(pod: &Version) -> bool {
    pod.label(MANAGED_LABEL) == Some("true")
}

fn is_gated(pod: &Version) -> bool {
    has_gate(pod, ADMISSION_GATE)
}

fn has_gate(pod: &Version, name: &str) -> bool {
    items(&pod.object["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == name)
}
