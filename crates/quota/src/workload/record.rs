use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::kueue::{
    self, Admission, CheckState, IN_USE_FINALIZER, JOB_UID_LABEL, PriorityClassRef, WORKLOAD, Workload, WorkloadStatus,
};
use berth_api::meta::{Condition, Key, Metadata, ObjectReference, Revision};
use berth_api::{Name, Time};
use berth_core::conditions::{self, find_true, is_true};
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::ControllerRef;
use berth_core::quantity::Quantity;
use jiff::Timestamp;

use super::limits::Limits;
use super::requests::{PodSet, PodShape, RequestDefaults};
use crate::features::{Feature, GATE_ANNOTATION};
use crate::ledger::{Reservation, Second};
use crate::pending_queue::OrderingKey;
use crate::pending_reason::PendingReason;
use crate::preemption::ChainDepth;
use crate::priority::CLASS_VALUE_ANNOTATION;
use crate::resources::{Amount, FlavorResource, Usage, amount};
use crate::settings::{RequeueTimestamp, Settings};

/// All that is kept of a Workload.
#[derive(Clone, Debug)]
pub struct WorkloadRecord {
    pub(crate) revision: Revision,
    pub(crate) generation: i64,
    pub(crate) created_at: Timestamp,
    pub(crate) deleted_at: Option<Timestamp>,
    pub(crate) finalizers: Box<[Name]>,
    pub(crate) controller: Option<Box<ControllerRef>>,
    /// Its job was deleted without its dependents.
    pub(crate) is_orphan: bool,
    pub(crate) has_owners: bool,
    pub(crate) queue: Name,
    pub(crate) priority: i32,
    pub(crate) priority_class: Option<Box<PriorityClassRef>>,
    /// The value of its WorkloadPriorityClass that was last given to it, if that is on record.
    pub(crate) class_value: Option<i32>,
    pub(crate) is_active: bool,
    pub(crate) max_seconds: Option<i32>,
    /// Empty once it has finished.
    pub(crate) sets: Arc<[PodSet]>,
    /// What keeps it from being admitted, whatever the quota.
    pub(crate) blocker: Option<Box<PendingReason>>,
    pub(crate) is_reserved: bool,
    pub(crate) finish: Option<Box<Finish>>,
    /// Its reservation, or the one that it finished with.
    pub(crate) reservation: Option<Box<Reservation>>,
    /// Since when it has had no reservation.
    pub(crate) released_at: Option<Timestamp>,
    pub(crate) was_evicted: bool,
    pub(crate) is_preempted: bool,
    /// In earlier runs.
    spent_seconds: i32,
    /// As JSON, which is a fraction of the size. Empty once it has finished.
    pub(crate) status_text: Arc<str>,
    /// That of the first condition. Without it, Workloads that wait alike can share one text.
    status_time: Option<Time>,
}

#[derive(Clone, Debug)]
pub(crate) struct Finish {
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
        let Workload { metadata, spec, mut status } = workload;
        let mut record = Self {
            queue: spec.queue_name.clone(),
            priority: spec.priority.unwrap_or(0),
            priority_class: spec.priority_class_ref.clone().map(Box::new),
            is_active: spec.active != Some(false),
            max_seconds: spec.maximum_execution_time_seconds,
            released_at: conditions::find_false(&status.conditions, "QuotaReserved").and_then(conditions::since),
            was_evicted: conditions::find(&status.conditions, "Evicted").is_some(),
            is_preempted: status.eviction().is_some_and(|eviction| eviction.reason == "Preempted"),
            spent_seconds: status.accumulated_past_execution_time_seconds.unwrap_or(0),
            ..Self::blank(&metadata)
        };
        let read = |set: &kueue::PodSet| PodSet {
            name: set.name.clone(),
            count: set.count.unwrap_or(1),
            min_count: set.min_count,
            shape: PodShape::read(set.template.as_ref()).map(|(_, shape)| shape),
        };
        let gate = metadata.annotations.get(GATE_ANNOTATION).filter(|by| !by.is_empty());
        record.sets = spec.pod_sets.iter().map(read).collect();
        record.reservation = record.read_reservation(&status).map(Box::new);
        if let Some(time) = finish {
            record.finish = Some(Box::new(Finish { time, queue: status.admission.map(|given| given.cluster_queue) }));
            record.sets = Arc::default();
            return record;
        }
        record.blocker = unsupported
            .map(PendingReason::Unsupported)
            .or(gate.map(|by| PendingReason::Gated(by.as_str().into())))
            .map(Box::new);
        record.is_reserved = status.reservation().is_some();
        record.status_time = status.conditions.first_mut().and_then(|first| first.last_transition_time.take());
        record.status_text = serde_json::to_string(&status).unwrap_or_default().into();
        record
    }
}

impl WorkloadRecord {
    /// A Workload of which only the metadata is known.
    fn blank(metadata: &Metadata) -> Self {
        let time = |time: &Time| time.get().unwrap_or(Timestamp::UNIX_EPOCH);
        Self {
            revision: metadata.revision(),
            generation: metadata.generation,
            created_at: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(time),
            finalizers: metadata.finalizers.as_slice().into(),
            controller: ControllerRef::of(metadata).map(Box::new),
            is_orphan: metadata.owner_references.is_empty() && metadata.labels.contains_key(JOB_UID_LABEL),
            has_owners: !metadata.owner_references.is_empty(),
            queue: Name::default(),
            priority: 0,
            priority_class: None,
            class_value: metadata.annotations.get(CLASS_VALUE_ANNOTATION).and_then(|text| text.parse().ok()),
            is_active: true,
            max_seconds: None,
            sets: Arc::default(),
            blocker: None,
            is_reserved: false,
            finish: None,
            reservation: None,
            released_at: None,
            was_evicted: false,
            is_preempted: false,
            spent_seconds: 0,
            status_text: Arc::default(),
            status_time: None,
        }
    }

    fn read_reservation(&self, status: &WorkloadStatus) -> Option<Reservation> {
        let admission = status.reservation()?;
        let bare = RequestDefaults {
            limits: &Limits::default(),
            runtime_classes: &Default::default(),
            excluded_prefixes: &[],
        };
        let usage = self.usage(admission, |set| status.reclaimable(&set.name), &bare);
        Some(Reservation {
            queue: admission.cluster_queue.clone(),
            has_shrunk: !status.reclaimable_pods.is_empty() && usage != self.usage(admission, |_| 0, &bare),
            usage,
            reserved_at: status.since("QuotaReserved").unwrap_or(self.created_at).as_second(),
            admitted_at: status.since("Admitted").map(|time| time.as_second()),
        })
    }

    /// What is left of its maximum execution time.
    pub(crate) fn declared_seconds(&self, now: Second) -> Option<Second> {
        let running = self.reservation.as_ref().and_then(|it| it.admitted_at).map_or(0, |since| (now - since).max(0));
        Some((Second::from(self.max_seconds?) - Second::from(self.spent_seconds) - running).max(0))
    }

    pub(crate) fn status(&self) -> WorkloadStatus {
        let mut status: WorkloadStatus = serde_json::from_str(&self.status_text).unwrap_or_default();
        status.conditions.iter_mut().take(1).for_each(|first| first.last_transition_time.clone_from(&self.status_time));
        status
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(WORKLOAD, &self.revision)
    }

    pub(crate) fn local_queue(&self) -> Key {
        Key { namespace: self.revision.key.namespace.clone(), name: self.queue.clone().into() }
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| *name == IN_USE_FINALIZER)
    }

    /// The name of its WorkloadPriorityClass.
    pub(crate) fn own_priority_class(&self) -> Option<&Name> {
        self.priority_class.as_ref().filter(|class| class.kind == "WorkloadPriorityClass").map(|class| &class.name)
    }

    pub(crate) fn ordering_key(&self, status: &WorkloadStatus, settings: &Settings) -> OrderingKey {
        let by_eviction = settings.pods_ready.is_some_and(|rules| rules.requeues_by == RequeueTimestamp::Eviction);
        let sent_back = status
            .eviction()
            .filter(|it| it.reason == "AdmissionCheck" || (by_eviction && it.reason == "PodsReadyTimeout"));
        OrderingKey {
            priority: Reverse(self.priority),
            time: sent_back.and_then(conditions::since).unwrap_or(self.created_at),
            uid: self.revision.uid.clone(),
            key: self.revision.key.clone(),
            link: ChainDepth::of(&status.conditions),
        }
    }

    /// What an admission costs: all of it, until fewer pods are left than were admitted.
    pub(crate) fn usage(
        &self,
        admission: &Admission,
        reclaimable: impl Fn(&PodSet) -> u32,
        around: &RequestDefaults,
    ) -> Usage {
        let mut usage = Usage::default();
        for given in &admission.pod_set_assignments {
            let set = self.sets.iter().find(|set| set.name == given.name);
            let admitted = given.count.or(set.map(|set| set.count)).unwrap_or(1);
            let left = set.map_or(admitted, |set| set.count.saturating_sub(reclaimable(set)));
            for (resource, flavor) in &given.flavors {
                let stated = given.resource_usage.get(resource).and_then(|text| Quantity::try_from(text).ok());
                let total = stated.filter(|it| !it.is_negative()).map(|it| amount(resource, it)).unwrap_or_else(|| {
                    // A garbled figure must not make running pods free.
                    let shape = set.and_then(|set| set.shape.as_ref().ok());
                    let per_pod = shape.map(|shape| around.per_pod(&around.complete(shape))).unwrap_or_default();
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

/// Readings of a Workload's status.
pub(crate) trait Status {
    fn reservation(&self) -> Option<&Admission>;
    fn is_admitted(&self) -> bool;
    fn are_checks_ready(&self) -> bool;
    fn eviction(&self) -> Option<&Condition>;
    fn is_deactivated(&self) -> bool;
    fn reclaimable(&self, pod_set: &Name) -> u32;
    fn requeue_at(&self) -> Option<Timestamp>;
    /// When a condition became True.
    fn since(&self, r#type: &str) -> Option<Timestamp>;
}

impl Status for WorkloadStatus {
    fn reservation(&self) -> Option<&Admission> {
        self.admission.as_ref().filter(|_| is_true(&self.conditions, "QuotaReserved"))
    }

    fn is_admitted(&self) -> bool {
        self.reservation().is_some() && is_true(&self.conditions, "Admitted")
    }

    fn are_checks_ready(&self) -> bool {
        self.admission_checks.iter().all(|check| check.state == CheckState::Ready)
    }

    fn eviction(&self) -> Option<&Condition> {
        find_true(&self.conditions, "Evicted")
    }

    fn is_deactivated(&self) -> bool {
        self.eviction().is_some_and(|eviction| eviction.reason.starts_with("Deactivated"))
    }

    fn reclaimable(&self, pod_set: &Name) -> u32 {
        self.reclaimable_pods.iter().find(|pods| pods.name == *pod_set).map_or(0, |pods| pods.count)
    }

    fn requeue_at(&self) -> Option<Timestamp> {
        self.requeue_state.as_ref()?.requeue_at.as_ref()?.get()
    }

    fn since(&self, r#type: &str) -> Option<Timestamp> {
        find_true(&self.conditions, r#type).and_then(conditions::since)
    }
}
