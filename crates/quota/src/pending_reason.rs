//! Why a Workload has no quota.

use berth_api::Name;
use berth_api::meta::Key;

use crate::features::Feature;

/// Shown as the message of QuotaReserved=False. The words before the first colon name the kind of wait.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PendingReason {
    #[error("Short of quota: {0}")]
    Short(String),
    #[error("Behind in the queue: ClusterQueue {queue} is StrictFIFO, and Workload {head} comes first")]
    Behind { queue: Name, head: Key },
    #[error("{PREEMPTING}: {0} evicted Workloads have yet to give up the quota that is set aside for it")]
    Preempting(usize),
    #[error("Waiting for pods: {0} admitted Workloads are not ready yet, and blockAdmission is on")]
    PodsNotReady(u32),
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
    #[error("Admission gated: by {0}, until the annotation {annotation} is removed", annotation = crate::features::GATE_ANNOTATION)]
    Gated(Name),
    #[error("Backing off: it returns to the queue at {0}")]
    BackingOff(jiff::Timestamp),
    #[error("Held: its Requeued condition is False, with the reason {0}")]
    Held(String),
    #[error("Held: {0}")]
    CheckRetry(String),
    #[error("Job not visible: berth-quota cannot list {0}, and admits none of them until it can")]
    JobKindUnseen(String),
    #[error("Deactivated: set spec.active to true to queue it again")]
    Deactivated,
}

pub(crate) const PREEMPTING: &str = "Waiting for preemption";

/// The stable name of the wait that berth tells with this message.
pub fn kind_of_wait(message: &str) -> Option<&'static str> {
    Some(match message.split_once(':')?.0 {
        "Short of quota" => "ShortOfQuota",
        "Behind in the queue" => "BehindInQueue",
        PREEMPTING => "AwaitingPreemption",
        "Waiting for pods" => "AwaitingOthersPods",
        "Over budget" => "OverBudget",
        "Can never fit" => "NeverFits",
        "Namespace not allowed" => "NamespaceNotAllowed",
        "Queue missing" => "QueueMissing",
        "Queue inactive" => "QueueInactive",
        "Invalid" => "Invalid",
        "Not supported" => "Unsupported",
        "Admission gated" => "AdmissionGated",
        "Backing off" => "BackingOff",
        "Held" => "Held",
        "Job not visible" => "JobNotVisible",
        "Deactivated" => "Deactivated",
        _ => return None,
    })
}

impl PendingReason {
    /// The condition's reason, among those that Kueue uses.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::QueueMissing(_) | Self::QueueInactive(_) | Self::Invalid(_) | Self::Unsupported(_) => "Inadmissible",
            Self::PodsNotReady(_) => "Waiting",
            Self::Gated(_) => "AdmissionGated",
            _ => "Pending",
        }
    }

    /// Whether `message` says this already. Figures that move with other Workloads are not worth a write.
    pub(crate) fn is_told_by(&self, message: &str) -> bool {
        let own = self.to_string();
        match self {
            Self::Short(_) | Self::Behind { .. } | Self::Preempting(_) | Self::PodsNotReady(_) => {
                own.split(':').next() == message.split(':').next()
            }
            _ => berth_core::truncated(&own, berth_core::conditions::MESSAGE_BYTES) == message,
        }
    }
}
