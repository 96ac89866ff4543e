//! The reasons for which a Job does not get the pods that it lacks.

use berth_api::frameworks::POD;
use berth_api::meta::Kind;

/// The reason and message that a Job's status shows while it waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Waiting {
    pub reason: WaitReason,
    pub message: String,
}

/// A value of `status.state.reason`. docs/volcano.md says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitReason {
    InvalidSpec,
    WaitingForQuota,
    QuotaUnavailable,
    CannotStart,
    PartlyPlaced,
    QueueNotFound,
    QueueNotOpen,
    QueueNotLeaf,
    PodGroupPending,
    PodGroupError,
    PvcError,
    PluginError,
    FailedCreate,
    NameClash,
}

/// Why a pod, a PodGroup or an auxiliary object could not be created. The Job's status shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreationError(pub(crate) Waiting);

impl WaitReason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::InvalidSpec => "InvalidSpec",
            Self::WaitingForQuota => "WaitingForQuota",
            Self::QuotaUnavailable => "QuotaUnavailable",
            Self::CannotStart => "CannotStart",
            Self::PartlyPlaced => "PartlyPlaced",
            Self::QueueNotFound => "QueueNotFound",
            Self::QueueNotOpen => "QueueNotOpen",
            Self::QueueNotLeaf => "QueueNotLeaf",
            Self::PodGroupPending => "PodGroupPending",
            Self::PodGroupError => "PodGroupError",
            Self::PvcError => "PVCError",
            Self::PluginError => "PluginError",
            Self::FailedCreate => "FailedCreate",
            Self::NameClash => "NameClash",
        }
    }

    /// Whether the wait gets a Warning Event. Waiting for admission is normal, and `PartlyPlaced` has had its Warning
    /// when the pods were released.
    pub(crate) fn needs_warning(self) -> bool {
        !matches!(self, Self::WaitingForQuota | Self::PodGroupPending | Self::PartlyPlaced)
    }
}

impl CreationError {
    /// The error for a pod or a PodGroup, from the API server's response.
    pub fn of_creation(kind: Kind, response: &str) -> Self {
        let reason = if kind == POD { WaitReason::FailedCreate } else { WaitReason::PodGroupError };
        Self(Waiting { reason, message: format!("A {} cannot be created: {response}", kind.name) })
    }
}
