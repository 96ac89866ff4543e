//! What is kept of one pod that is queued by scheduling gate.

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::kueue::pods::{
    ADMISSION_GATE, GROUP_FAST_ADMISSION_ANNOTATION, GROUP_NAME_KEY, GROUP_SERVING_ANNOTATION, GROUP_TOTAL_ANNOTATION,
    MANAGED_FINALIZER, MANAGED_LABEL, RETRIABLE_IN_GROUP_ANNOTATION, ROLE_HASH_ANNOTATION,
};
use berth_api::kueue::{DEFAULT_QUEUE, PodSetTopologyRequest};
use berth_api::meta::{Key, Labels, ObjectReference, Revision};
use berth_api::pod::{PodSpec, PodStatus, PodTemplate, SchedulingGate};
use berth_api::{Document, Name, Time};
use berth_core::conditions;
use berth_core::lifecycle::{FinishOutcome, Phase, pod_phase};
use berth_core::selector::is_subdomain;
use berth_workload::features::inherited_annotations;
use berth_workload::hold::is_held;
use berth_workload::pending_reason::PendingReason;
use berth_workload::pod_sets::{PodSet, PodShape};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;

use crate::queueing_keys::{PREBUILT_KEY, QueueingKeys};
use crate::topology_annotations;
use crate::workload_object::workload_name;

/// The condition that tells a pod's owner that the pod is deleted for the sake of quota.
pub(crate) const TERMINATION_TARGET: &str = "TerminationTarget";

/// The parts of a pod with the label `managed` that decisions need.
#[derive(Clone, Debug)]
pub struct ManagedPod {
    pub revision: Revision,
    pub group: GroupKey,
    pub state: PodState,
    pub(crate) created_at: Timestamp,
    /// When its grace period ends, if it is being deleted.
    pub(crate) deleted_at: Option<Timestamp>,
    /// When its last container ended, if it has ended and says when.
    pub ended_at: Option<Timestamp>,
    pub(crate) finalizers: Box<[Name]>,
    pub(crate) is_ready: bool,
    pub(crate) is_termination_target: bool,
    /// Its role and its shape, as a single pod set of one pod. In this form, pods that are alike share it.
    pub(crate) pod_sets: Arc<[PodSet]>,
    /// What its annotations ask of a Topology, for all pods of its role.
    pub(crate) topology_request: Option<Box<PodSetTopologyRequest>>,
    pub(crate) queue: Name,
    pub(crate) priority_class: Option<Name>,
    pub(crate) pod_priority_class: Option<Name>,
    pub(crate) max_seconds: Option<i32>,
    /// Whether somebody else makes its Workload.
    pub(crate) is_prebuilt: bool,
    pub(crate) is_held: bool,
    pub(crate) inadmissible_reason: Option<Box<PendingReason>>,
    /// The annotations that it hands on to its Workload.
    pub(crate) inherited_annotations: Option<Box<Labels>>,
    pub(crate) group_settings: GroupSettings,
}

/// What identifies a pod group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    /// The name that its Workload has, or is to have.
    pub workload: Key,
    /// The UID of the pod, for one that is in no group. Such a pod shares its Workload with no other.
    pub(crate) single_pod: Option<Arc<str>>,
}

/// Where a queued pod is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodState {
    Gated,
    /// Its gate is gone, and it has neither ended nor been deleted.
    Started,
    /// It has been deleted, and may still run on its node.
    Terminating,
    Succeeded,
    /// It has failed or been stopped, or was deleted before it got a node. It uses nothing, and its work is not done.
    Lost,
}

/// What a pod's annotations say about its group as a whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupSettings {
    pub total: u32,
    pub is_serving: bool,
    pub has_fast_admission: bool,
    pub is_retriable: bool,
}

impl GroupKey {
    /// Whether a Workload of the group's name is the group's own, and not a namesake.
    pub fn owns(&self, workload: &WorkloadRecord) -> bool {
        match (&self.single_pod, workload.controller.as_deref()) {
            (Some(uid), Some(controller)) => controller.is_a(POD) && controller.uid() == uid,
            (Some(_), None) => false,
            (None, _) => workload.group_owners.is_some(),
        }
    }
}

impl ManagedPod {
    pub const LABEL_SELECTOR: &str = "kueue.x-k8s.io/managed=true";

    /// The record of a pod. `None` for one that is not managed, and for one that has ended and lost its finalizer, since
    /// nothing is left to do about it.
    pub fn of(pod: &Document) -> Option<Self> {
        let (metadata, keys) = (&pod.metadata, QueueingKeys(&pod.metadata));
        keys.label(MANAGED_LABEL).filter(|value| *value == "true")?;
        let (revision, status) = (metadata.revision(), pod.or_default::<PodStatus>(".status").unwrap_or_default());
        let (membership, spec_error) = match Membership::read(keys) {
            Ok(membership) => (membership, None),
            Err(spec_error) => (Membership::single(None), Some(spec_error)),
        };
        let Membership { workload, is_prebuilt, role, settings } = membership;
        let is_termination_target = conditions::is_true(&status.conditions, TERMINATION_TARGET);
        let phase = pod_phase(&status);
        let state = match &phase {
            // A pod that exits cleanly when it is told to stop has not done its work, and a server's is never done.
            Phase::Finished(finish) if finish.outcome == FinishOutcome::Succeeded => {
                if is_termination_target || settings.is_serving { PodState::Lost } else { PodState::Succeeded }
            }
            Phase::Finished(_) => PodState::Lost,
            _ => unended_state(pod),
        };
        let has_finalizer = metadata.finalizers.iter().any(|name| *name == MANAGED_FINALIZER);
        if matches!(state, PodState::Succeeded | PodState::Lost) && !has_finalizer {
            return None;
        }
        let template = pod.or_default::<PodSpec>(".spec").map(|spec| PodTemplate { spec, ..PodTemplate::default() });
        let shape = template.as_ref().map_err(String::clone).and_then(PodShape::of);
        let request = topology_annotations::read(&metadata.annotations);
        let topology_error = request.as_ref().err().map(|why| format!("in metadata.annotations, {why}"));
        let topology_request =
            request.ok().filter(|request| *request != PodSetTopologyRequest::default()).map(Box::new);
        let topology = topology_annotations::checked(topology_request.as_deref(), 1);
        let name = workload.unwrap_or_else(|| workload_name(POD, &revision, None, 0).into());
        let time = |time: &Time| time.get().unwrap_or_default();
        Some(Self {
            group: GroupKey {
                workload: Key { namespace: metadata.namespace.clone(), name },
                single_pod: role.is_none().then(|| metadata.uid.clone()),
            },
            revision,
            state,
            created_at: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(time),
            ended_at: if let Phase::Finished(finish) = phase { finish.time.ok() } else { None },
            finalizers: metadata.finalizers.as_slice().into(),
            is_ready: conditions::is_true(&status.conditions, "Ready"),
            is_termination_target,
            pod_sets: [PodSet {
                name: role.unwrap_or_else(|| "main".into()),
                count: 1,
                min_count: None,
                shape,
                topology,
            }]
            .into(),
            topology_request,
            queue: keys.queue().unwrap_or_else(|| DEFAULT_QUEUE.into()),
            priority_class: keys.priority_class(),
            pod_priority_class: template.ok().and_then(|it| it.spec.priority_class_name).filter(|it| !it.is_empty()),
            max_seconds: keys.max_seconds().unwrap_or_default(),
            is_prebuilt,
            is_held: is_held(metadata),
            inadmissible_reason: keys.inadmissible_reason(None, spec_error.or(topology_error)),
            inherited_annotations: inherited_annotations(metadata),
            group_settings: settings,
        })
    }

    /// Its role and its shape.
    pub fn pod_set(&self) -> &PodSet {
        &self.pod_sets[0]
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| *name == MANAGED_FINALIZER)
    }

    /// The order of creation. Pods of one second are ordered by name.
    pub(crate) fn age_order(&self) -> (Timestamp, &str) {
        (self.created_at, &self.revision.key.name)
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(POD, &self.revision)
    }
}

fn unended_state(pod: &Document) -> PodState {
    if pod.metadata.is_deleting() {
        let has_node = pod.or_default::<String>(".spec.nodeName").is_ok_and(|node| !node.is_empty());
        return if has_node { PodState::Terminating } else { PodState::Lost };
    }
    let gates: Vec<SchedulingGate> = pod.or_default(".spec.schedulingGates").unwrap_or_default();
    if gates.iter().any(|gate| gate.name == ADMISSION_GATE) { PodState::Gated } else { PodState::Started }
}

/// Which Workload a pod's metadata puts it under, and in which role.
struct Membership {
    /// The name of the Workload, unless that follows from the pod's own name.
    workload: Option<Arc<str>>,
    is_prebuilt: bool,
    /// `None` for a pod that is in no group.
    role: Option<Name>,
    settings: GroupSettings,
}

impl Membership {
    fn single(prebuilt: Option<Arc<str>>) -> Self {
        let settings = GroupSettings { total: 1, is_serving: false, has_fast_admission: false, is_retriable: false };
        Self { is_prebuilt: prebuilt.is_some(), workload: prebuilt, role: None, settings }
    }

    /// The error names the label or annotation that is wrong.
    fn read(keys: QueueingKeys) -> Result<Self, String> {
        let [group, prebuilt] = [GROUP_NAME_KEY, PREBUILT_KEY].map(|key| match keys.annotation_or_label(key) {
            Some(name) if !is_subdomain(name) => Err(format!("{key} is {name:?}, which no Workload can be named")),
            name => Ok(name.map(Arc::<str>::from)),
        });
        let prebuilt = prebuilt?;
        let Some(group) = group? else { return Ok(Self::single(prebuilt)) };
        let required = |key| keys.annotation(key).ok_or_else(|| format!("it is in a pod group, but lacks {key}"));
        let text = required(GROUP_TOTAL_ANNOTATION)?;
        let total = text.parse().ok().filter(|total| *total > 0);
        let settings = GroupSettings {
            total: total.ok_or_else(|| format!("{GROUP_TOTAL_ANNOTATION} is {text:?}, not a positive number"))?,
            is_serving: keys.annotation(GROUP_SERVING_ANNOTATION) == Some("true"),
            has_fast_admission: keys.annotation(GROUP_FAST_ADMISSION_ANNOTATION) == Some("true"),
            is_retriable: keys.annotation(RETRIABLE_IN_GROUP_ANNOTATION) != Some("false"),
        };
        let role = required(ROLE_HASH_ANNOTATION)?.to_lowercase().as_str().into();
        Ok(Self { is_prebuilt: prebuilt.is_some(), workload: prebuilt.or(Some(group)), role: Some(role), settings })
    }
}
