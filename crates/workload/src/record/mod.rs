//! What is kept of one Workload.

mod group_owners;
mod status_text;

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::kueue::{
    Admission, IN_USE_FINALIZER, JOB_UID_LABEL, PodSetTopologyRequest, PriorityClassRef, WORKLOAD,
    WORKLOAD_PRIORITY_CLASS, Workload, WorkloadStatus,
};
use berth_api::meta::{Key, Labels, Metadata, ObjectReference, OwnerReference, Revision};
use berth_api::{Name, Time, kueue};
use berth_core::conditions;
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::ControllerRef;
use berth_core::quantity::Quantity;
use jiff::Timestamp;

pub use self::group_owners::GroupOwners;
use self::status_text::StatusText;
use crate::conditions::{ConditionType, EvictionReason, StatusReadings};
use crate::features::{Feature, GATE_ANNOTATION, inherited_annotations};
use crate::hold::is_held;
use crate::pending_reason::{PendingKind, PendingReason};
use crate::pod_sets::{PodSet, PodShape};
use crate::requests::{RequestDefaults, on_node};
use crate::resources::{Amount, FlavorResource, Usage, amount};
use crate::set_link::SetLink;
use crate::slice::SliceLink;
use crate::stored_decisions::pending_kind;
use crate::topology::TopologyRequest;

/// The annotation that records which value of its WorkloadPriorityClass was last copied to a Workload.
pub const CLASS_VALUE_ANNOTATION: &str = "berth.dev/priority-class-value";
/// The annotation of a Workload that berth has made for a kind of job which Kueue can miscount.
pub const CORRECTED_ANNOTATION: &str = "berth.dev/corrected-pod-sets";
/// The annotation that identifies the pods which such a job had when berth found it running under Kueue's Workload.
pub const TAKEN_OVER_ANNOTATION: &str = "berth.dev/taken-over-pod-sets";

/// The parts of a Workload that decisions need. It is kept in place of the object, to save memory.
#[derive(Clone, Debug)]
pub struct WorkloadRecord {
    pub revision: Revision,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Box<[Name]>,
    pub controller: Option<Box<ControllerRef>>,
    /// Its owners, if it is marked as the Workload of a pod group.
    pub group_owners: Option<Box<GroupOwners>>,
    /// Its owners, if they are neither a controller alone nor those of a pod group.
    unusual_owners: Box<[OwnerReference]>,
    /// The StatefulSet or LeaderWorkerSet that it was made for.
    pub set_link: Option<Box<SetLink>>,
    /// Its place among the Workloads of an elastic job.
    pub slice: Option<Box<SliceLink>>,
    /// Whether its job was deleted without its dependents.
    pub is_orphan: bool,
    pub has_owners: bool,
    /// Whether a MultiKueue manager has made it, as the copy of one of its own.
    pub is_worker_copy: bool,
    /// Its labels, less the one with its job's UID, so that most Workloads keep none.
    labels: Box<[(Name, Name)]>,
    /// The name of its LocalQueue.
    pub queue: Name,
    pub priority: i32,
    pub priority_class: Option<Box<PriorityClassRef>>,
    /// The value of [`CLASS_VALUE_ANNOTATION`], if it has one.
    pub class_value: Option<i32>,
    /// The annotations of the sort that its job hands on to it.
    pub inherited_annotations: Option<Box<Labels>>,
    /// Whether it has [`CORRECTED_ANNOTATION`].
    pub is_corrected: bool,
    /// The value of [`TAKEN_OVER_ANNOTATION`], if it has one.
    pub taken_over: Option<Box<Name>>,
    pub is_active: bool,
    /// Whether it has the annotation of [a hold](crate::hold).
    pub is_held: bool,
    /// Its `spec.maximumExecutionTimeSeconds`.
    pub max_seconds: Option<i32>,
    /// Its pod sets. They are dropped once it has finished.
    pub pod_sets: Arc<[PodSet]>,
    /// The stored `topologyRequest` of each pod set that has a topology assignment. It names the labels that rank pods.
    pub placed_requests: Box<[(Name, PodSetTopologyRequest)]>,
    /// Why it cannot be admitted whatever the quota: an unsupported feature, an admission gate or a hold.
    pub inadmissible_reason: Option<Box<PendingReason>>,
    /// Whether it has a reservation and has not finished.
    pub is_reserved: bool,
    pub finish: Option<Box<Finish>>,
    /// Its reservation, or the one that it finished with.
    pub reservation: Option<Box<Reservation>>,
    /// When `QuotaReserved` last became False.
    pub released_at: Option<Timestamp>,
    /// Whether it has an `Evicted` condition, True or False.
    pub was_evicted: bool,
    pub is_preempted: bool,
    /// Its execution time under earlier admissions.
    spent_seconds: i32,
    /// The kind of pending reason that is stored on it, while it has no quota.
    pub pending_kind: Option<PendingKind>,
    /// Whether only its reservation could be read. It then keeps its quota, and nothing is written to it.
    pub is_unreadable: bool,
    /// Its status, which is dropped once it has finished.
    status: StatusText,
}

/// A time in whole seconds since the epoch, which is the precision of timestamps in Kubernetes objects.
pub type Second = i64;

/// A Workload's latest reservation, as its status shows it.
#[derive(Clone, Debug)]
pub struct Reservation {
    pub queue: Name,
    pub usage: Usage,
    pub reserved_at: Second,
    pub admitted_at: Option<Second>,
    /// Whether reclaimable pods, or a smaller count, have lowered its usage. Nothing records when that happened.
    pub has_shrunk: bool,
    /// Whether it is that of a slice which replaces another.
    pub is_replacement: bool,
}

impl Reservation {
    /// From when its usage is booked. The pods of a replacement are booked under the old slice until it is admitted.
    pub fn booked_from(&self) -> Second {
        self.admitted_at.filter(|_| self.is_replacement).unwrap_or(self.reserved_at)
    }
}

/// When a Workload finished, and in which ClusterQueue it had quota then.
#[derive(Clone, Debug)]
pub struct Finish {
    pub time: Option<Timestamp>,
    pub queue: Option<Name>,
}

impl From<Workload> for WorkloadRecord {
    fn from(workload: Workload) -> Self {
        let finish = match workload.lifecycle().phase {
            Phase::Finished(finish) => Some(finish.time.ok()),
            _ => None,
        };
        let unsupported = Feature::in_workload(&workload);
        let Workload { metadata, spec, status } = workload;
        let mut record = Self {
            slice: SliceLink::of(&metadata, &status).map(Box::new),
            queue: spec.queue_name.clone(),
            priority: spec.priority.unwrap_or(0),
            priority_class: spec.priority_class_ref.clone().map(Box::new),
            is_active: spec.active != Some(false),
            max_seconds: spec.maximum_execution_time_seconds,
            released_at: status.false_condition(ConditionType::QuotaReserved).and_then(conditions::since),
            was_evicted: status.condition(ConditionType::Evicted).is_some(),
            is_preempted: status.is_evicted_for(EvictionReason::Preempted),
            spent_seconds: status.accumulated_past_execution_time_seconds.unwrap_or(0),
            ..Self::blank(&metadata)
        };
        let read = |set: &kueue::PodSet| PodSet {
            name: set.name.clone(),
            count: set.count.unwrap_or(1),
            min_count: set.min_count,
            shape: PodShape::read(set.template.as_ref()).map(|(_, shape)| shape),
            topology: (set.topology_request.as_ref())
                .map_or(Ok(None), |stored| TopologyRequest::of(stored, set.count.unwrap_or(1)))
                .map(|request| request.map(Arc::new)),
        };
        let gate = metadata.annotations.get(GATE_ANNOTATION).filter(|by| !by.is_empty());
        record.pod_sets = spec.pod_sets.iter().map(read).collect();
        record.reservation = record.read_reservation(&status).map(Box::new);
        if let Some(time) = finish {
            record.finish =
                Some(Box::new(Finish { time, queue: status.admission.map(|admission| admission.cluster_queue) }));
            record.pod_sets = Arc::default();
            return record;
        }
        record.inadmissible_reason = unsupported
            .map(PendingReason::Unsupported)
            .or(gate.map(|by| PendingReason::Gated(by.as_str().into())))
            .or(record.is_held.then_some(PendingReason::HeldByOwner))
            .map(Box::new);
        let assignments = || status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
        let is_placed = |name: &Name| assignments().any(|it| it.name == *name && it.topology_assignment.is_some());
        let placed = spec.pod_sets.into_iter().filter(|set| is_placed(&set.name));
        record.placed_requests = placed.map(|set| (set.name, set.topology_request.unwrap_or_default())).collect();
        record.is_reserved = status.reservation().is_some();
        record.pending_kind = pending_kind(&status);
        record.status = StatusText::new(status);
        record
    }
}

impl WorkloadRecord {
    /// The record of a Workload of which only the metadata is known.
    fn blank(metadata: &Metadata) -> Self {
        let time = |time: &Time| time.get().unwrap_or(Timestamp::UNIX_EPOCH);
        let (owners, group_owners) = (&metadata.owner_references, GroupOwners::of(metadata).map(Box::new));
        let are_usual = group_owners.is_some() || matches!(&owners[..], [only] if only.controller);
        Self {
            revision: metadata.revision(),
            generation: metadata.generation,
            created_at: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(time),
            finalizers: metadata.finalizers.as_slice().into(),
            controller: ControllerRef::of(metadata).map(Box::new),
            group_owners,
            unusual_owners: if are_usual { Box::default() } else { owners.as_slice().into() },
            set_link: SetLink::of(metadata).map(Box::new),
            slice: None,
            is_orphan: is_orphan(metadata),
            has_owners: !metadata.owner_references.is_empty(),
            is_worker_copy: metadata.labels.contains_key(kueue::MULTIKUEUE_ORIGIN_LABEL),
            labels: (metadata.labels.iter().filter(|(key, _)| *key != JOB_UID_LABEL))
                .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
                .collect(),
            queue: Name::default(),
            priority: 0,
            priority_class: None,
            class_value: metadata.annotations.get(CLASS_VALUE_ANNOTATION).and_then(|text| text.parse().ok()),
            inherited_annotations: inherited_annotations(metadata),
            is_corrected: metadata.annotations.contains_key(CORRECTED_ANNOTATION),
            taken_over: metadata.annotations.get(TAKEN_OVER_ANNOTATION).map(|text| Box::new(text.as_str().into())),
            is_active: true,
            is_held: is_held(metadata),
            max_seconds: None,
            pod_sets: Arc::default(),
            placed_requests: Box::default(),
            inadmissible_reason: None,
            is_reserved: false,
            finish: None,
            reservation: None,
            released_at: None,
            was_evicted: false,
            is_preempted: false,
            spent_seconds: 0,
            pending_kind: None,
            is_unreadable: false,
            status: StatusText::default(),
        }
    }

    /// The same Workload as it would be had it never had quota, for working out what follows its eviction.
    #[must_use]
    pub fn without_reservation(&self) -> Self {
        let (placed_requests, status) = Default::default();
        Self { is_reserved: false, reservation: None, was_evicted: false, placed_requests, status, ..self.clone() }
    }

    pub fn owner_references(&self) -> &[OwnerReference] {
        match (&self.group_owners, &self.controller) {
            (Some(group_owners), _) => group_owners.references(),
            (None, Some(controller)) if self.unusual_owners.is_empty() => std::slice::from_ref(controller.reference()),
            (None, _) => &self.unusual_owners,
        }
    }

    fn read_reservation(&self, status: &WorkloadStatus) -> Option<Reservation> {
        let admission = status.reservation()?;
        let bare = RequestDefaults::bare();
        let usage = self.usage(admission, |set| status.reclaimable(&set.name), bare);
        let is_lowered = |set: &PodSet| admitted_count(admission, set) > set.count;
        Some(Reservation {
            is_replacement: self.slice.as_ref().is_some_and(|slice| slice.replaces.is_some()),
            queue: admission.cluster_queue.clone(),
            has_shrunk: (self.slice.is_some() && self.pod_sets.iter().any(is_lowered))
                || (!status.reclaimable_pods.is_empty() && usage != self.usage(admission, |_| 0, bare)),
            usage,
            reserved_at: status.since(ConditionType::QuotaReserved).unwrap_or(self.created_at).as_second(),
            admitted_at: status.since(ConditionType::Admitted).map(|time| time.as_second()),
        })
    }

    /// The seconds that are left of its maximum execution time, if it has one.
    pub fn declared_seconds(&self, now: Second) -> Option<Second> {
        let running = self.reservation.as_ref().and_then(|it| it.admitted_at).map_or(0, |since| (now - since).max(0));
        Some((self.seconds_left_when_admitted()? - running).max(0))
    }

    /// What its earlier admissions have left of its maximum execution time, if it has one.
    pub fn seconds_left_when_admitted(&self) -> Option<Second> {
        Some((Second::from(self.max_seconds?) - Second::from(self.spent_seconds)).max(0))
    }

    pub(crate) fn into_unreadable(self) -> Self {
        Self { is_unreadable: true, ..self }
    }

    /// Parses its status. That of a finished Workload is not kept, and reads as empty.
    pub fn status(&self) -> WorkloadStatus {
        self.status.parse()
    }

    pub(crate) fn status_text_mut(&mut self) -> &mut Arc<str> {
        &mut self.status.text
    }

    /// Whether both are versions of one object, and not two objects of one name.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.revision.uid == other.revision.uid
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference::to(WORKLOAD, &self.revision)
    }

    /// The value of a label, if it has one that is not empty.
    pub fn label(&self, key: &Name) -> Option<&Name> {
        self.labels.iter().find(|(own, value)| own == key && !value.is_empty()).map(|(_, value)| value)
    }

    pub fn local_queue(&self) -> Key {
        Key { namespace: self.revision.key.namespace.clone(), name: self.queue.clone().into() }
    }

    /// Whether it is the Workload of a single pod or of a pod group.
    pub fn is_for_pods(&self) -> bool {
        self.group_owners.is_some() || self.controller.as_deref().is_some_and(|controller| controller.is_a(POD))
    }

    /// Whether it is the Workload of a pod group that something else makes and ends, such as a StatefulSet.
    pub fn has_parent(&self) -> bool {
        self.group_owners.as_deref().is_some_and(GroupOwners::has_parent)
    }

    /// The name under which its pods are found. Those of a slice go by its chain, since they outlast it.
    pub fn pods_key(&self) -> Key {
        let key = &self.revision.key;
        Key { namespace: key.namespace.clone(), name: self.slice.as_ref().map_or(&key.name, |it| &it.chain).clone() }
    }

    /// Whether it is a slice that has finished only because another stands for its job.
    pub fn is_superseded(&self) -> bool {
        self.slice.as_ref().is_some_and(|slice| slice.is_superseded)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| *name == IN_USE_FINALIZER)
    }

    /// The name of its WorkloadPriorityClass.
    pub fn own_priority_class(&self) -> Option<&Name> {
        self.priority_class.as_ref().filter(|class| class.kind == WORKLOAD_PRIORITY_CLASS.name).map(|class| &class.name)
    }

    /// The quota that an admission uses. It is the stored `resourceUsage`, scaled down once fewer pods are needed than
    /// were admitted.
    pub fn usage(
        &self,
        admission: &Admission,
        reclaimable: impl Fn(&PodSet) -> u32,
        defaults: &RequestDefaults,
    ) -> Usage {
        let mut usage = Usage::default();
        for assignment in &admission.pod_set_assignments {
            let set = self.pod_sets.iter().find(|set| set.name == assignment.name);
            let admitted = assignment.count.or(set.map(|set| set.count)).unwrap_or(1);
            let left = set.map_or(admitted, |set| set.count.saturating_sub(reclaimable(set)));
            for (resource, flavor) in &assignment.flavors {
                let stated = assignment.resource_usage.get(resource).and_then(|text| Quantity::try_from(text).ok());
                let total = stated.filter(|it| !it.is_negative()).map(|it| amount(resource, it)).unwrap_or_else(|| {
                    // An invalid quantity must not let pods run for free, so their requests are used in its place.
                    let shape = set.and_then(|set| set.shape.as_ref().ok());
                    let pod = shape.map(|shape| defaults.complete(shape));
                    let per_pod =
                        pod.map(|pod| defaults.per_pod(&pod).unwrap_or_else(|_| on_node(&pod))).unwrap_or_default();
                    per_pod
                        .iter()
                        .find(|(name, _)| name == resource)
                        .map_or(0, |(_, each)| each * Amount::from(admitted))
                });
                let owed = match left < admitted {
                    true => (total * Amount::from(left) + Amount::from(admitted - 1)) / Amount::from(admitted),
                    false => total,
                };
                usage.add(&FlavorResource { flavor: flavor.clone(), resource: resource.clone() }, owed);
            }
        }
        usage
    }
}

/// For how many pods of a pod set a Workload has quota now.
pub fn held_count(status: &WorkloadStatus, set: &PodSet) -> u32 {
    let admitted = status.reservation().map_or(0, |admission| admitted_count(admission, set));
    admitted.min(set.count.saturating_sub(status.reclaimable(&set.name)))
}

fn admitted_count(admission: &Admission, set: &PodSet) -> u32 {
    let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == set.name);
    assignment.map_or(0, |assignment| assignment.count.unwrap_or(set.count))
}

/// Whether a Workload's job was deleted without its dependents, so that only a label still names the job.
pub fn is_orphan(workload: &Metadata) -> bool {
    workload.owner_references.is_empty() && workload.labels.contains_key(JOB_UID_LABEL)
}
