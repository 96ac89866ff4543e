//! Writes that need the whole set, or must not rest on an outdated one. The set is read just before each.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::{POD, STATEFUL_SET};
use berth_api::kueue::pods::GROUP_WORKLOAD_ANNOTATION;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, PROVISIONING_PARAMETER_PREFIX, WORKLOAD};
use berth_api::meta::{Key, Kind, Labels, Revision};
use berth_core::action::{ActionResult, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::write::{Change, Outcome, Propagation, Write, merged};
use berth_workload::action::{Action, Effects, Step};
use berth_workload::features::GATE_ANNOTATION;
use berth_workload::set_link::{GROUP_INDEX_ANNOTATION, OWNER_KIND_ANNOTATION, OWNER_NAME_ANNOTATION, kind_text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::layout::{GroupId, Role};
use super::view::{Census, GroupView};
use crate::priority::Priority;
use crate::workload_object::for_workload;

/// What to do once a set has been read, and found to be as it was.
#[derive(Debug)]
pub(super) enum SetOperation {
    CreateWorkload { request: WorkloadRequest, priority: Priority, copied_labels: Vec<String> },
    UpdateWorkload(WorkloadRequest, Revision),
    DeletePod(Revision),
}

/// What the Workload of a group is to ask for.
#[derive(Debug)]
pub(super) struct WorkloadRequest {
    name: Arc<str>,
    queue: Name,
    max_seconds: Option<i32>,
    counts: Vec<(Role, u32)>,
}

impl WorkloadRequest {
    pub(super) fn of(view: &GroupView, census: &[Census]) -> Self {
        let counts = census.iter().filter_map(|pods| Some((Role::parse(&pods.pod_set.name)?, pods.needed)));
        Self {
            name: view.workload_name.clone(),
            queue: view.queue.clone(),
            max_seconds: view.spec.max_seconds,
            counts: counts.collect(),
        }
    }

    /// The merge patch that gives it to a Workload.
    fn patch(&self, kind: Kind, set: &Value) -> Value {
        let pod_set = |(role, count): &(Role, u32)| {
            let template = for_workload(set.pointer(&role.pointer(kind)).cloned().unwrap_or_else(|| json!({})));
            let annotations = Labels::deserialize(&template["metadata"]["annotations"]).unwrap_or_default();
            let mut pod_set = json!({"name": role.name(), "count": count, "template": template});
            if let Some(request) = role.topology_request(kind, &annotations) {
                pod_set["topologyRequest"] = json!(request);
            }
            pod_set
        };
        let pod_sets: Vec<_> = self.counts.iter().map(pod_set).collect();
        json!({"spec": {"queueName": self.queue, "podSets": pod_sets, "maximumExecutionTimeSeconds": self.max_seconds}})
    }
}

/// The step that reads a group's set and then carries out `operation`.
pub(super) fn defer(view: &GroupView, operation: SetOperation, effects: Effects) -> Step {
    let (group, uid) = (view.id.clone(), view.set.revision.uid.clone());
    let (kind, target) = match &operation {
        // A creation has no version to rest on. That field tells the groups of one set apart instead.
        SetOperation::CreateWorkload { .. } => {
            (group.kind, Revision { version: group.index.to_string().into(), ..view.set.revision.clone() })
        }
        SetOperation::UpdateWorkload(_, workload) => (WORKLOAD, workload.clone()),
        SetOperation::DeletePod(pod) => (POD, pod.clone()),
    };
    let handle = WriteHandle { kind, target, is_creation: kind == group.kind };
    let write = DeferredSetWrite { group, uid, generation: view.spec.generation, operation };
    Step::Act(Box::new(Action { request: Request::Deferred(Box::new(write)), handle, effects }))
}

/// The group whose Workload a write creates, if it is such a write.
pub(super) fn group_of_creation(WriteHandle { kind, target, is_creation }: &WriteHandle) -> Option<GroupId> {
    Some(GroupId { kind, set: target.key.clone(), index: target.version.parse().ok().filter(|_| *is_creation)? })
}

/// An operation, and the set that it was decided on.
#[derive(Debug)]
struct DeferredSetWrite {
    group: GroupId,
    uid: Arc<str>,
    generation: i64,
    operation: SetOperation,
}

impl DeferredWrite for DeferredSetWrite {
    fn reads(&self) -> Vec<(Kind, Key)> {
        vec![(self.group.kind, self.group.set.clone())]
    }

    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared {
        let is_unchanged = |set: &&Value| {
            let metadata = &set["metadata"];
            metadata["uid"] == *self.uid
                && metadata["generation"].as_i64().unwrap_or(0) == self.generation
                && metadata["deletionTimestamp"].is_null()
        };
        let Some(set) = objects.first().and_then(Option::as_ref).filter(is_unchanged) else {
            return Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded));
        };
        let kind = self.group.kind;
        match self.operation {
            SetOperation::CreateWorkload { request, priority, copied_labels } => {
                let metadata = workload_metadata(&request.name, &self.group, &set["metadata"], &copied_labels);
                let empty = json!({"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name, "metadata": metadata});
                Prepared::Create(WORKLOAD, merged(merged(empty, &request.patch(kind, set)), &priority.patch()))
            }
            SetOperation::UpdateWorkload(request, target) => {
                Prepared::Write(Write { kind: WORKLOAD, target, change: Change::Merge(request.patch(kind, set)) })
            }
            SetOperation::DeletePod(target) => {
                Prepared::Write(Write { kind: POD, target, change: Change::Delete(Propagation::Background) })
            }
        }
    }
}

/// The metadata of a group's Workload, from that of its set. The set owns it but is not its controller, as in Kueue.
fn workload_metadata(name: &str, group: &GroupId, set: &Value, copied_labels: &[String]) -> Value {
    let kind = group.kind;
    let copied = copied_labels.iter().filter_map(|key| Some((key.clone(), set["labels"].get(key)?.clone())));
    let labels: Map<_, _> = copied.chain([(JOB_UID_LABEL.into(), set["uid"].clone())]).collect();
    let annotations = json!({
        GROUP_WORKLOAD_ANNOTATION: "true",
        OWNER_KIND_ANNOTATION: kind_text(kind),
        OWNER_NAME_ANNOTATION: group.set.name,
    });
    let mut where_present = json!({
        GROUP_INDEX_ANNOTATION: (kind != STATEFUL_SET).then(|| group.index.to_string()),
        GATE_ANNOTATION: set["annotations"][GATE_ANNOTATION],
    });
    let own = set["annotations"].as_object().into_iter().flatten();
    for (key, value) in own.filter(|(key, _)| key.starts_with(PROVISIONING_PARAMETER_PREFIX)) {
        where_present[key] = value.clone();
    }
    json!({
        "name": name,
        "namespace": group.set.namespace,
        "labels": labels,
        "annotations": merged(annotations, &where_present),
        "finalizers": [IN_USE_FINALIZER],
        "ownerReferences": [{"apiVersion": kind.api_version, "kind": kind.name, "name": set["name"], "uid": set["uid"]}],
    })
}
