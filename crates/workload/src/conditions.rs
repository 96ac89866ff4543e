//! The conditions of a Workload and their reasons, as types.

use berth_api::Name;
use berth_api::kueue::{Admission, CheckState, DelayedTopologyRequest, WorkloadStatus};
use berth_api::meta::Condition;
use berth_core::conditions;
use jiff::Timestamp;

/// Declares an enum whose variants are stored under their own names, or under the name after `=`.
#[macro_export]
macro_rules! stored_names {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $(= $text:literal)?,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $name {
            /// The name under which it is stored.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => [$($text,)? stringify!($variant)][0],)+
                }
            }

            /// The value that is stored under a name. Other programs store names that berth does not know.
            pub fn parse(name: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|value| value.name() == name)
            }
        }
    };
}

stored_names! {
    /// The conditions that berth writes. It leaves all others to their own managers.
    ConditionType {
        QuotaReserved,
        Admitted,
        Evicted,
        Preempted,
        Requeued,
        PodsReady,
        DeactivationTarget,
        Finished,
        /// A condition that Kueue lacks. Its reason is the [`PendingKind`](crate::pending_reason::PendingKind) that the
        /// message of `QuotaReserved=False` describes.
        PendingReason = "berth.dev/PendingReason",
        /// A condition that Kueue lacks. Its reason is the Workload's depth in a chain of preemptions.
        PreemptionChain = "berth.dev/PreemptionChain",
        /// A condition that Kueue lacks. Its message is a digest of the ResourceClaimTemplates that were charged.
        ClaimTemplates = "berth.dev/ClaimTemplates",
    }
}

stored_names! {
    /// The reason of `Evicted=True`. `Requeued` repeats it once the quota is released.
    EvictionReason {
        Preempted,
        PodsReadyTimeout,
        AdmissionCheck,
        ClusterQueueStopped,
        LocalQueueStopped,
        NodeFailures,
        /// Stored with its cause, if it has one, as `DeactivatedDueTo<cause>`.
        Deactivated,
        /// A reason that Kueue lacks: the Workload's reservation, added to those of others, exceeds the quota.
        QuotaExceeded,
        /// A reason that Kueue lacks: a Budget that is set to drain has no hours left.
        BudgetExhausted,
        /// A reason that Kueue lacks: the job's owner has put it [on hold](crate::hold).
        Held,
    }
}

impl EvictionReason {
    /// The reason that an `Evicted` or `Requeued` condition gives.
    pub fn of(condition: &Condition) -> Option<Self> {
        let is_deactivation = condition.reason.starts_with(Self::Deactivated.name());
        Self::parse(&condition.reason).or(is_deactivation.then_some(Self::Deactivated))
    }

    /// The reason as it is stored in the condition, which for a deactivation includes its cause.
    pub(crate) fn with_cause(self, cause: &str) -> String {
        match self {
            Self::Deactivated if !cause.is_empty() => format!("{}DueTo{cause}", self.name()),
            _ => self.name().into(),
        }
    }
}

stored_names! {
    /// The reason of `DeactivationTarget=True`.
    DeactivationCause {
        AdmissionCheck,
        MaximumExecutionTimeExceeded,
        RequeuingLimitExceeded,
    }
}

impl DeactivationCause {
    /// The cause that an `Evicted` condition gives. `None` for any other eviction, and for a deactivation by a user.
    pub fn of(eviction: &Condition) -> Option<Self> {
        Self::parse(eviction.reason.strip_prefix(EvictionReason::Deactivated.name())?.strip_prefix("DueTo")?)
    }
}

stored_names! {
    /// The reason of `PodsReady`.
    PodsReadyReason {
        WaitForStart,
        Started,
        WaitForRecovery,
        Recovered,
    }
}

stored_names! {
    /// The reason of `QuotaReserved=False`.
    UnreservedReason {
        Pending,
        Inadmissible,
        Waiting,
        AdmissionGated,
        /// Set by a job's own controller, which will write to the Workload again.
        OnHold,
    }
}

stored_names! {
    /// The reason of `Admitted`.
    AdmittedReason {
        Admitted,
        UnsatisfiedChecks,
        PendingDelayedTopologyRequests,
        NoReservation,
        NoReservationUnsatisfiedChecks,
    }
}

stored_names! {
    /// The reason of a `Requeued=True` that ends a `Requeued=False`.
    RequeueReason {
        Reactivated,
        BackoffFinished,
        ClusterQueueRestarted,
        LocalQueueRestarted,
    }
}

stored_names! {
    /// The reason of `Finished=True`.
    FinishReason {
        Succeeded,
        Failed,
        /// Its job was deleted before it finished.
        OwnerNotFound,
        /// Its admission contradicts its job's pod templates.
        FailedToStart,
        /// It is prebuilt, and its job has other pod sets. Or it is a slice for which its job has no use.
        OutOfSync,
        /// It is a slice, and its job has grown into the next.
        WorkloadSliceReplaced,
        Deleted,
    }
}

/// Typed accessors for a Workload's status.
pub trait StatusReadings {
    fn condition(&self, r#type: ConditionType) -> Option<&Condition>;
    fn true_condition(&self, r#type: ConditionType) -> Option<&Condition>;
    fn false_condition(&self, r#type: ConditionType) -> Option<&Condition>;
    /// The admission, while `QuotaReserved` is True.
    fn reservation(&self) -> Option<&Admission>;
    fn are_checks_ready(&self) -> bool;
    /// The count that `status.reclaimablePods` has for a pod set: how many of its pods no longer need quota.
    fn reclaimable(&self, pod_set: &Name) -> u32;
    fn requeue_at(&self) -> Option<Timestamp>;

    fn is_true(&self, r#type: ConditionType) -> bool {
        self.true_condition(r#type).is_some()
    }

    /// When a condition became True.
    fn since(&self, r#type: ConditionType) -> Option<Timestamp> {
        self.true_condition(r#type).and_then(conditions::since)
    }

    fn is_admitted(&self) -> bool {
        self.reservation().is_some() && self.is_true(ConditionType::Admitted)
    }

    /// Whether a pod set of its reservation is to be placed once its admission checks have passed.
    fn has_delayed_placement(&self) -> bool {
        let mut assignments = self.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
        assignments.any(|it| it.delayed_topology_request == Some(DelayedTopologyRequest::Pending))
    }

    fn is_on_hold(&self) -> bool {
        self.false_condition(ConditionType::QuotaReserved)
            .is_some_and(|it| it.reason == UnreservedReason::OnHold.name())
    }

    /// The `Evicted` condition, if it is True.
    fn eviction(&self) -> Option<&Condition> {
        self.true_condition(ConditionType::Evicted)
    }

    fn is_evicted_for(&self, reason: EvictionReason) -> bool {
        self.eviction().and_then(EvictionReason::of) == Some(reason)
    }
}

impl StatusReadings for WorkloadStatus {
    fn condition(&self, r#type: ConditionType) -> Option<&Condition> {
        conditions::find(&self.conditions, r#type.name())
    }

    fn true_condition(&self, r#type: ConditionType) -> Option<&Condition> {
        conditions::find_true(&self.conditions, r#type.name())
    }

    fn false_condition(&self, r#type: ConditionType) -> Option<&Condition> {
        conditions::find_false(&self.conditions, r#type.name())
    }

    fn reservation(&self) -> Option<&Admission> {
        self.admission.as_ref().filter(|_| self.is_true(ConditionType::QuotaReserved))
    }

    fn are_checks_ready(&self) -> bool {
        self.admission_checks.iter().all(|check| check.state == CheckState::Ready)
    }

    fn reclaimable(&self, pod_set: &Name) -> u32 {
        self.reclaimable_pods.iter().find(|pods| pods.name == *pod_set).map_or(0, |pods| pods.count)
    }

    fn requeue_at(&self) -> Option<Timestamp> {
        self.requeue_state.as_ref()?.requeue_at.as_ref()?.get()
    }
}
