//! What is kept of a pod of a queued StatefulSet or LeaderWorkerSet.

use std::sync::Arc;

use berth_api::frameworks::{LEADER_WORKER_SET, POD, STATEFUL_SET};
use berth_api::kueue::pods::{
    ADMISSION_GATE, GROUP_NAME_KEY, GROUP_TOTAL_ANNOTATION, MANAGED_LABEL, SUSPENDING_PARENT_ANNOTATION,
};
use berth_api::meta::{Key, ObjectReference, Revision};
use berth_api::pod::{PodSpec, SchedulingGate};
use berth_api::{Document, Name, Time};
use berth_core::after;
use berth_core::ownership::ControllerRef;
use berth_core::requests::PodResources;
use berth_workload::resources::{Amount, amount};
use jiff::Timestamp;

use super::layout::{GroupId, framework};
use crate::pods::TERMINATION_PATIENCE;
use crate::queueing_keys::QueueingKeys;

const SET_NAME_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
/// The annotation by which a worker names its leader.
const LEADER_NAME_ANNOTATION: &str = "leaderworkerset.sigs.k8s.io/leader-name";
const REVISION_LABEL: &str = "controller-revision-hash";

/// The parts of a set's pod that decide which Workload it runs under.
#[derive(Clone, Debug)]
pub struct SetPod {
    pub(super) revision: Revision,
    pub(super) group: GroupId,
    pub(super) placement: Placement,
    /// The UID of its controller.
    pub(super) controller: Option<Arc<str>>,
    /// The number that ends its name.
    pub(super) ordinal: u32,
    pub(super) is_worker: bool,
    pub(super) queue: Option<Name>,
    pub(super) created_at: Timestamp,
    /// When it stops counting against quota, if it is being deleted.
    pub(super) given_up_at: Option<Timestamp>,
    /// What is kept of it only while it is gated.
    pub(super) gated: Option<Box<GatedPod>>,
}

/// Which Workload a pod has been given to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// None yet: it is not labelled as managed.
    Unplaced,
    /// That of the pod group of this name.
    Group(Name),
    /// One of its own.
    Alone,
}

#[derive(Clone, Debug)]
pub(super) struct GatedPod {
    pub requests: Box<[(Name, Amount)]>,
    /// The revision of its StatefulSet from which it was made.
    pub template_revision: Option<Arc<str>>,
    /// The size that it gives for its pod group.
    pub group_total: Option<u32>,
}

impl SetPod {
    /// Selects the pods that have yet to be placed. Those that are placed arrive with the other managed pods.
    pub const UNPLACED_LABEL_SELECTOR: &str = "kueue.x-k8s.io/managed!=true";
    /// Selects the pods without a node, as every gated pod is.
    pub const UNPLACED_FIELD_SELECTOR: &str = "spec.nodeName=";

    /// The record of a pod. `None` for one that has ended, is no set's, or is neither gated nor managed.
    pub fn read(pod: &Document) -> Option<Self> {
        let metadata = &pod.metadata;
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let placement = match QueueingKeys(metadata).annotation_or_label(GROUP_NAME_KEY) {
            _ if labels.get(MANAGED_LABEL).is_none_or(|value| value != "true") => Placement::Unplaced,
            Some(group) => Placement::Group(group.into()),
            None => Placement::Alone,
        };
        let controller = ControllerRef::of(metadata);
        let kind = match annotations.get(SUSPENDING_PARENT_ANNOTATION) {
            Some(stamp) => [STATEFUL_SET, LEADER_WORKER_SET].into_iter().find(|kind| framework(kind) == stamp)?,
            // A pod that was queued by itself before its set was must not be charged again, nor hold up the rollout.
            None => controller
                .as_ref()
                .filter(|it| it.is_a(STATEFUL_SET) && placement == Placement::Alone)
                .and(Some(STATEFUL_SET))?,
        };
        // A StatefulSet adopts pods by their names, so the name also tells the set of a pod that has been orphaned.
        let numbered = metadata.name.rsplit_once('-').and_then(|(set, number)| Some((set, number.parse().ok()?)));
        let (prefix, ordinal) = numbered.unwrap_or((&metadata.name, 0));
        let index = labels.get(GROUP_INDEX_LABEL).and_then(|index| index.parse().ok());
        let (set, index) = match (kind, labels.get(SET_NAME_LABEL), index) {
            (STATEFUL_SET, ..) => (prefix, 0),
            (_, Some(set), Some(index)) => (set.as_str(), index),
            // No set has the empty name, so the pod is told that it belongs to none.
            _ => ("", 0),
        };
        let gates: Vec<SchedulingGate> = pod.or_default(".spec.schedulingGates").ok()?;
        let gated = gates.iter().any(|gate| gate.name == ADMISSION_GATE).then(|| Box::new(GatedPod::read(pod)));
        let has_ended = matches!(pod.or_default::<String>(".status.phase").as_deref(), Ok("Succeeded" | "Failed"));
        let time = |time: &Time| time.get().unwrap_or_default();
        (!has_ended && (gated.is_some() || placement != Placement::Unplaced)).then(|| Self {
            revision: metadata.revision(),
            group: GroupId { kind, set: Key::new(&metadata.namespace, set), index },
            placement,
            controller: controller.map(|controller| controller.uid().clone()),
            ordinal,
            is_worker: annotations.contains_key(LEADER_NAME_ANNOTATION),
            queue: QueueingKeys(metadata).queue(),
            created_at: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            given_up_at: metadata.deletion_timestamp.as_ref().map(|end| after(time(end), TERMINATION_PATIENCE)),
            gated,
        })
    }

    pub fn is_unplaced(&self) -> bool {
        self.placement == Placement::Unplaced
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.given_up_at.is_some()
    }

    pub(super) fn is_in(&self, workload: &str) -> bool {
        matches!(&self.placement, Placement::Group(group) if *group == workload)
    }

    pub(super) fn reference(&self) -> ObjectReference {
        ObjectReference::to(POD, &self.revision)
    }
}

impl GatedPod {
    fn read(pod: &Document) -> Self {
        let resources = pod.or_default::<PodSpec>(".spec").ok().and_then(|spec| PodResources::parse(&spec).ok());
        let requests = resources.iter().flat_map(PodResources::requests_and_claims);
        Self {
            requests: requests.map(|(resource, quantity)| (resource.clone(), amount(&resource, quantity))).collect(),
            template_revision: pod.metadata.labels.get(REVISION_LABEL).map(|hash| hash.as_str().into()),
            group_total: pod.metadata.annotations.get(GROUP_TOTAL_ANNOTATION).and_then(|total| total.parse().ok()),
        }
    }
}
