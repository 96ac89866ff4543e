//! Why a Workload has no quota.

use berth_api::Name;
use jiff::Timestamp;

use crate::conditions::UnreservedReason;
use crate::features::{Feature, GATE_ANNOTATION};
use crate::hold::HOLD_ANNOTATION;
use crate::mention::Mention;

/// Why a Workload is pending, with the details. It is shown as the message of `QuotaReserved=False`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PendingReason {
    #[error("Short of quota: {0}")]
    Short(String),
    #[error("Short of quota: the free {what} that ClusterQueue {queue} could use is kept for {workload}")]
    KeptFor { what: &'static str, queue: Name, workload: Mention },
    #[error("Short of room on nodes: {0}")]
    NoRoom(String),
    #[error("Cannot be placed, even with no other Workload on the nodes: {0}")]
    Unplaceable(String),
    #[error("Nodes not visible: berth-quota cannot list Nodes and their pods, and places nothing until it can")]
    NodesUnlisted,
    #[error(
        "Waiting for pods to end: pods of finished Workloads are terminating, and their room is set aside for this one"
    )]
    TerminatingPods,
    #[error("Behind in the queue: ClusterQueue {queue} is StrictFIFO, and {head} comes first")]
    Behind { queue: Name, head: Mention },
    #[error(
        "Behind in the queue: ClusterQueue {queue} keeps quota for {head}, which comes first. Others go ahead only if they fit and cannot delay it"
    )]
    BehindEarmark { queue: Name, head: Mention },
    #[error("Waiting for preemption: {0} evicted {have} yet to stop, and the quota is set aside for this one", have = if *.0 == 1 { "Workload has" } else { "Workloads have" })]
    Preempting(usize),
    #[error("Waiting for pods: {0} admitted Workloads are not ready yet, and blockAdmission is on")]
    PodsNotReady(u32),
    #[error("Waiting for replacement pods: its pod group has no gated pod to start")]
    ReplacementPods,
    #[error("Over budget: {0}")]
    OverBudget(String),
    #[error("Can never fit: {0}")]
    NeverFits(String),
    #[error("Namespace not allowed: the namespaceSelector of ClusterQueue {0} does not select it")]
    NamespaceNotSelected(Name),
    #[error("Queue missing: {0}")]
    QueueMissing(String),
    #[error("Queue inactive: {0}")]
    QueueInactive(String),
    #[error("Invalid: {0}")]
    Invalid(String),
    #[error("Not supported: berth does not implement {0}")]
    Unsupported(Feature),
    #[error("Devices cannot be counted: {0}")]
    DevicesUncountable(String),
    #[error("Devices missing: {0}")]
    DevicesMissing(String),
    #[error("Devices not visible: berth cannot list {0}, and cannot count its devices until it can")]
    DevicesUnlisted(String),
    #[error("Admission gated: by {0}, until the annotation {annotation} is removed", annotation = GATE_ANNOTATION)]
    Gated(Name),
    #[error("Backing off: it returns to the queue at {0}")]
    BackingOff(Timestamp),
    #[error("Held: its Requeued condition is False, with the reason {0}")]
    Held(String),
    #[error("Held: {0}")]
    CheckRetry(String),
    #[error("Held: it is kept out of its queue until the annotation {annotation} is removed", annotation = HOLD_ANNOTATION)]
    HeldByOwner,
    #[error("Job not visible: berth-quota cannot list {0}, and admits none of them until it can")]
    JobKindUnlisted(String),
    #[error("Deactivated: set spec.active to true to queue it again")]
    Deactivated,
}

crate::stored_names! {
    /// A [`PendingReason`] without its details. The plugin's output shows these names.
    PendingKind {
        ShortOfQuota,
        ShortOfRoom,
        Unplaceable,
        NodesNotVisible,
        BehindInQueue,
        AwaitingPreemption,
        AwaitingOthersPods,
        AwaitingReplacementPods,
        OverBudget,
        NeverFits,
        NamespaceNotAllowed,
        QueueMissing,
        QueueInactive,
        Invalid,
        Unsupported,
        DevicesUncountable,
        DevicesMissing,
        DevicesNotVisible,
        AdmissionGated,
        BackingOff,
        Held,
        JobNotVisible,
        Deactivated,
    }
}

impl PendingKind {
    /// The reason of `QuotaReserved=False`, among those that Kueue uses.
    pub(crate) fn unreserved_reason(self) -> UnreservedReason {
        match self {
            Self::QueueMissing | Self::QueueInactive | Self::Invalid | Self::Unsupported => {
                UnreservedReason::Inadmissible
            }
            Self::DevicesUncountable | Self::DevicesMissing => UnreservedReason::Inadmissible,
            Self::AwaitingOthersPods => UnreservedReason::Waiting,
            Self::AdmissionGated => UnreservedReason::AdmissionGated,
            _ => UnreservedReason::Pending,
        }
    }

    /// Whether the details of this kind of reason change as other Workloads come and go. Such a change is not worth a
    /// write.
    pub(crate) fn has_volatile_details(self) -> bool {
        matches!(
            self,
            Self::ShortOfQuota
                | Self::ShortOfRoom
                | Self::Unplaceable
                | Self::BehindInQueue
                | Self::AwaitingPreemption
                | Self::AwaitingOthersPods
        )
    }
}

impl PendingReason {
    pub fn kind(&self) -> PendingKind {
        match self {
            Self::Short(_) | Self::KeptFor { .. } => PendingKind::ShortOfQuota,
            Self::NoRoom(_) => PendingKind::ShortOfRoom,
            Self::Unplaceable(_) => PendingKind::Unplaceable,
            Self::NodesUnlisted => PendingKind::NodesNotVisible,
            Self::Behind { .. } | Self::BehindEarmark { .. } => PendingKind::BehindInQueue,
            Self::Preempting(_) | Self::TerminatingPods => PendingKind::AwaitingPreemption,
            Self::PodsNotReady(_) => PendingKind::AwaitingOthersPods,
            Self::ReplacementPods => PendingKind::AwaitingReplacementPods,
            Self::OverBudget(_) => PendingKind::OverBudget,
            Self::NeverFits(_) => PendingKind::NeverFits,
            Self::NamespaceNotSelected(_) => PendingKind::NamespaceNotAllowed,
            Self::QueueMissing(_) => PendingKind::QueueMissing,
            Self::QueueInactive(_) => PendingKind::QueueInactive,
            Self::Invalid(_) => PendingKind::Invalid,
            Self::Unsupported(_) => PendingKind::Unsupported,
            Self::DevicesUncountable(_) => PendingKind::DevicesUncountable,
            Self::DevicesMissing(_) => PendingKind::DevicesMissing,
            Self::DevicesUnlisted(_) => PendingKind::DevicesNotVisible,
            Self::Gated(_) => PendingKind::AdmissionGated,
            Self::BackingOff(_) => PendingKind::BackingOff,
            Self::Held(_) | Self::CheckRetry(_) | Self::HeldByOwner => PendingKind::Held,
            Self::JobKindUnlisted(_) => PendingKind::JobNotVisible,
            Self::Deactivated => PendingKind::Deactivated,
        }
    }

    /// The same reason, for a reader who may see only this namespace.
    #[must_use]
    pub fn seen_from(self, namespace: &str) -> Self {
        match self {
            Self::Behind { queue, head } => Self::Behind { queue, head: head.seen_from(namespace) },
            Self::BehindEarmark { queue, head } => Self::BehindEarmark { queue, head: head.seen_from(namespace) },
            Self::KeptFor { what, queue, workload } => {
                Self::KeptFor { what, queue, workload: workload.seen_from(namespace) }
            }
            other => other,
        }
    }

    /// Whether the reason differs from an earlier one by more than details that change with other Workloads.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        if self.kind().has_volatile_details() { self.kind() != earlier.kind() } else { self != earlier }
    }
}
