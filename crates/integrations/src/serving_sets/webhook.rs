//! The webhook's rule for a Deployment, StatefulSet or LeaderWorkerSet: the stamp that gets its pods gated, and the
//! changes that are denied.

use std::collections::BTreeMap;

use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::kueue::pods::{GROUP_SERVING_ANNOTATION, MANAGED_LABEL, SUSPENDING_PARENT_ANNOTATION};
use berth_api::meta::{Kind, Labels};
use berth_api::pod::ResourceList;
use berth_core::json::{items, object};
use berth_core::requests::{Quantities, parse_list};
use berth_workload::pending_reason::PendingReason;
use berth_workload::resources::amount;
use serde::Deserialize;
use serde_json::{Value, json};

use super::layout::{MOST_GROUPS, Role, framework};
use super::record::{Scale, SetSpec};
use crate::queueing_keys::PRIORITY_CLASS_LABEL;
use crate::review::{Edits, Review, Version};
use crate::topology_annotations::{self, POD_INDEX_OFFSET_ANNOTATION, POD_SET_GROUP_ANNOTATION};

/// The fields of a pod's spec that make up its role, apart from its containers and its resources.
const ROLE_FIELDS: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "overhead",
    "priority",
    "resourceClaims",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
];

/// The rule for a queued set that no ancestor covers.
pub(crate) fn review(review: &Review, edits: &mut Edits) -> Result<(), String> {
    if !review.is_standing_down {
        review.old.map_or(Ok(()), |old| check_update(review, old))?;
        match review.kind {
            DEPLOYMENT => check_deployment(review)?,
            _ => check_spec(review, &mut edits.warnings)?,
        }
    }
    stamp(review, &mut edits.object);
    Ok(())
}

/// The framework other than its own for which a StatefulSet's pods are gated, as those of a LeaderWorkerSet's are.
pub(crate) fn other_framework<'a>(review: &Review<'a>) -> Option<&'a str> {
    let stamp = template(review.new, STATEFUL_SET, Role::Main)["metadata"]["annotations"][SUSPENDING_PARENT_ANNOTATION]
        .as_str();
    // A template that was copied from a Deployment has its stamp, and nothing would place such pods.
    stamp.filter(|stamp| review.kind == STATEFUL_SET && ![STATEFUL_SET, DEPLOYMENT].map(framework).contains(stamp))
}

/// Whether a set can be given its first queue label: that restarts no ready pod, and its stamp reaches every later pod. A
/// paused Deployment goes on making pods from its old template.
pub(crate) fn can_gain_queue(old: &Version, new: &Version) -> bool {
    !has_ready_pods(old) && new.object["spec"]["paused"] != true
}

fn has_ready_pods(set: &Version) -> bool {
    set.object["status"]["readyReplicas"].as_i64().is_some_and(|ready| ready > 0)
}

/// Stamps each pod template exactly as Kueue does. Any difference would replace every pod after a hand-over.
fn stamp(review: &Review, edited: &mut Value) {
    let kind = review.kind;
    let has_leader = kind == LEADER_WORKER_SET && template(review.new, kind, Role::Leader).is_object();
    for role in roles(kind) {
        let Some(template) = edited.pointer_mut(&role.pointer(kind)).filter(|it| it.is_object()) else { continue };
        let annotations = object(template, &["metadata", "annotations"]);
        annotations.insert(SUSPENDING_PARENT_ANNOTATION.into(), json!(framework(kind)));
        if kind == LEADER_WORKER_SET {
            annotations.insert(GROUP_SERVING_ANNOTATION.into(), json!("true"));
        }
        if has_leader && *role == Role::Worker && !annotations.contains_key(POD_SET_GROUP_ANNOTATION) {
            annotations.insert(POD_INDEX_OFFSET_ANNOTATION.into(), json!("1"));
        }
        let inherited = [QUEUE_NAME_LABEL, PRIORITY_CLASS_LABEL].map(|key| Some((key, review.new.label(key)?)));
        let managed = (kind == DEPLOYMENT).then_some((MANAGED_LABEL, "true"));
        for (key, value) in inherited.into_iter().chain([managed]).flatten().filter(|_| kind != STATEFUL_SET) {
            object(template, &["metadata", "labels"]).insert(key.into(), json!(value));
        }
    }
}

/// Denies a Deployment whose pods would be denied for their topology annotations, unless the stored one's would be too.
fn check_deployment(review: &Review) -> Result<(), String> {
    let fault = |deployment: &Version| {
        let annotations = &template(deployment, DEPLOYMENT, Role::Main)["metadata"]["annotations"];
        topology_annotations::read(&Labels::deserialize(annotations).ok()?).err()
    };
    match fault(review.new).filter(|why| review.old.and_then(fault).as_ref() != Some(why)) {
        Some(why) => Err(format!("in .spec.template.metadata.annotations, {why}")),
        None => Ok(()),
    }
}

/// Denies a StatefulSet or LeaderWorkerSet that could never be admitted, unless the stored one has that fault already.
fn check_spec(review: &Review, warnings: &mut Vec<String>) -> Result<(), String> {
    let kind = review.kind;
    let spec = match read_valid(kind, review.new) {
        Ok(spec) => spec,
        Err(fault) if review.old.is_some_and(|old| read_valid(kind, old).is_err_and(|it| it == fault)) => return Ok(()),
        Err(fault) => return Err(fault),
    };
    let in_pods = || spec.pod_sets.iter().find_map(|pod_set| pod_set.shape.as_ref().ok()?.unsupported);
    if let Some(feature) = spec.unsupported.or_else(in_pods).filter(|_| !review.is_final) {
        warnings.push(format!("It will not start. {}", PendingReason::Unsupported(feature)));
    }
    Ok(())
}

fn read_valid(kind: Kind, set: &Version) -> Result<SetSpec, String> {
    let spec = SetSpec::read(kind, &set.document)?;
    if matches!(spec.scale, Scale::Groups { replicas, .. } if replicas > MOST_GROUPS) {
        return Err(format!(".spec.replicas is above {MOST_GROUPS}, and each replica needs a Workload"));
    }
    let is_managed = |role: &&Role| !template(set, kind, **role)["metadata"]["labels"][MANAGED_LABEL].is_null();
    match roles(kind).iter().find(is_managed) {
        Some(role) => {
            Err(format!("{} has the label {MANAGED_LABEL}, so its pods would be charged twice", role.path(kind)))
        }
        None => Ok(spec),
    }
}

fn check_update(review: &Review, old: &Version) -> Result<(), String> {
    let (kind, new) = (review.kind, review.new);
    if old.queue().is_some() && new.queue().is_none() {
        return Err(format!("{QUEUE_NAME_LABEL} cannot be removed from a {}", kind.name));
    }
    if has_ready_pods(old) && old.queue() != new.queue() {
        return Err(format!("{QUEUE_NAME_LABEL} cannot be added or changed while it has ready pods"));
    }
    if old.queue().is_none() && new.queue().is_some() && !can_gain_queue(old, new) {
        return Err(format!(
            "{QUEUE_NAME_LABEL} cannot be added while spec.paused is true, or its pods would not be gated"
        ));
    }
    if has_ready_pods(old) && old.label(PRIORITY_CLASS_LABEL).is_none() && new.label(PRIORITY_CLASS_LABEL).is_some() {
        return Err(format!("{PRIORITY_CLASS_LABEL} cannot be added while it has ready pods"));
    }
    let was_queued = old.queue().is_some() || review.settings.manages_unlabelled_jobs;
    if kind == DEPLOYMENT || !was_queued {
        return Ok(());
    }
    let (before, after) = (frozen_fields(kind, old), frozen_fields(kind, new));
    match before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path)) {
        Some(path) => Err(format!("{path} cannot be changed on a queued {}", kind.name)),
        None => Ok(()),
    }
}

/// The fields that decide what a set's pods are charged and where they may run, by path. Empty ones are left out.
fn frozen_fields(kind: Kind, set: &Version) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    if kind == LEADER_WORKER_SET {
        let size = set.object["spec"]["leaderWorkerTemplate"]["size"].as_i64().unwrap_or(1);
        fields.insert(".spec.leaderWorkerTemplate.size".into(), json!(size));
    }
    for role in roles(kind) {
        let (path, template) = (role.path(kind), template(set, kind, *role));
        let spec = &template["spec"];
        fields.insert(path.into(), json!(template.is_object()));
        fields.extend(ROLE_FIELDS.map(|field| (format!("{path}.spec.{field}"), spec[field].clone())));
        fields.insert(format!("{path}.spec.resources.requests"), requests(spec));
        for list in ["initContainers", "containers"] {
            fields.insert(format!("{path}.spec.{list}"), json!(items(&spec[list]).len()));
            for (index, container) in items(&spec[list]).iter().enumerate() {
                fields.insert(format!("{path}.spec.{list}[{index}].ports"), container["ports"].clone());
                fields.insert(format!("{path}.spec.{list}[{index}].resources.requests"), requests(container));
            }
        }
    }
    fields.retain(|_, value| ![Value::Null, json!({}), json!([])].contains(value));
    fields
}

/// The requests of a pod or a container, in a form in which equal quantities are equal.
fn requests(holder: &Value) -> Value {
    let written = &holder["resources"]["requests"];
    let parsed = ResourceList::deserialize(written).ok().and_then(|list| parse_list(&list).ok());
    let amounts = |parsed: Quantities| {
        parsed.iter().map(|(name, quantity)| (name.to_string(), json!(amount(name, *quantity).to_string()))).collect()
    };
    parsed.map_or_else(|| written.clone(), |parsed| Value::Object(amounts(parsed)))
}

/// The roles for which a kind may have a pod template.
fn roles(kind: Kind) -> &'static [Role] {
    if kind == LEADER_WORKER_SET { &[Role::Leader, Role::Worker] } else { &[Role::Main] }
}

fn template(set: &Version, kind: Kind, role: Role) -> &Value {
    set.object.pointer(&role.pointer(kind)).unwrap_or(&Value::Null)
}
