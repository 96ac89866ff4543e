//! All that passes between job integrations and admission, besides the Workload itself.
//!
//! Admission learns of a job through [`JobFacts`]. A job starts only on a [`StartClearance`].

use berth_api::Name;
use berth_api::kueue::{Admission, CheckStatus, WorkloadStatus};
use berth_api::meta::Kind;
use jiff::Timestamp;

use crate::conditions::StatusReadings;
use crate::draft::Draft;
use crate::pending_reason::PendingReason;
use crate::pod_sets::PodSet;
use crate::record::{Reservation, WorkloadRecord};

/// What admission may know of the job behind one Workload. The default describes a Workload with no job in sight.
#[derive(Clone, Debug, Default)]
pub struct JobFacts<'a> {
    /// Whether the job's state lets its Workload be queued. It is worked out only for a Workload without quota.
    pub queueing: Queueing<'a>,
    /// The job, if it is unfinished and this program starts and stops it.
    pub managed: Option<ManagedJob<'a>>,
    /// Whether an unfinished job would be queued again if its finished Workload were deleted.
    pub needs_workload: bool,
    /// Whether an eviction would leave the pods running, so that a preemptor would wait in vain.
    pub ignores_eviction: bool,
    /// Whether the job has ended, and the quota comes back once its last pods have gone.
    pub is_ending: bool,
    /// Whether any program of berth watches the job's pods. If none does, deactivation frees the quota at once, as in
    /// Kueue.
    pub are_pods_tracked: bool,
    pub lingering_pods: Option<LingeringPods<'a>>,
}

/// Whether the state of a job lets its Workload be queued.
#[derive(Clone, Debug, Default)]
pub enum Queueing<'a> {
    #[default]
    Ready,
    /// The job and its Workload do not match yet, and a write to one of them is to come.
    Unsettled,
    /// Something about the job keeps it waiting, whatever the quota.
    Blocked(&'a PendingReason),
    /// Jobs of this kind cannot be listed, so nothing is known of this one.
    KindUnlisted(Kind),
}

/// An unfinished job that this program starts and stops.
#[derive(Clone, Copy, Debug)]
pub struct ManagedJob<'a> {
    pub is_suspended: bool,
    /// Whether every pod is ready or has succeeded. `None` while `PodsReady` is not to follow the pods.
    pub are_pods_ready: Option<bool>,
    pub needed_pods: &'a NeededPods,
}

/// The most pods that a job can still have at one time, by pod set.
#[derive(Clone, Debug)]
pub enum NeededPods {
    AtMost(Box<[(Name, u32)]>),
    /// All of each pod set, apart from this many. A pod group knows how many have succeeded, but not how many it lacks.
    AllBut(Vec<(Name, u32)>),
    /// None beyond those that the Workload's status leaves. The further pods of a set, or of an elastic job, get
    /// Workloads of their own.
    AsStored,
}

impl NeededPods {
    /// How many pods of a Workload's pod set are needed. `None` if the job does not have that pod set.
    pub fn of(&self, set: &PodSet) -> Option<u32> {
        let find = |counts: &[(Name, u32)]| counts.iter().find(|(name, _)| *name == set.name).map(|(_, count)| *count);
        match self {
            Self::AsStored => Some(0),
            Self::AtMost(counts) => find(counts),
            Self::AllBut(counts) => Some(set.count.saturating_sub(find(counts).unwrap_or(0))),
        }
    }

    /// How many pods of a Workload's pod set the job no longer needs. It is counted from the pod set's full size, even
    /// if the job was admitted with fewer pods.
    pub fn reclaimable(&self, set: &PodSet) -> u32 {
        self.of(set).map_or(0, |needed| set.count.saturating_sub(needed))
    }
}

/// Pods that outlive their Workload's reservation, because another program finished it or cleared its admission.
#[derive(Clone, Copy, Debug)]
pub struct LingeringPods<'a> {
    pub reservation: &'a Reservation,
    /// When they stop counting against quota, unless they end first.
    pub charged_until: Timestamp,
}

/// Where admission gets [`JobFacts`] from.
pub trait JobFactsSource {
    /// The facts about a Workload's job. `status` is the Workload's own, which the caller has parsed already.
    fn facts<'a>(&'a self, workload: &'a WorkloadRecord, status: &WorkloadStatus, now: Timestamp) -> JobFacts<'a>;

    /// Only [`JobFacts::managed`]. It needs no status, and does not compare the job with its Workload.
    fn managed_job<'a>(&'a self, workload: &'a WorkloadRecord) -> Option<ManagedJob<'a>>;

    /// The slice of the same job that a Workload is to replace, while that has quota.
    fn replaced_slice<'a>(&'a self, workload: &WorkloadRecord) -> Option<&'a WorkloadRecord>;
}

/// Proof that a Workload's job may start: the Workload is stored as admitted, and nothing is about to change that.
pub struct StartClearance<'a> {
    workload: &'a WorkloadRecord,
    status: &'a WorkloadStatus,
    admission: &'a Admission,
}

impl<'a> StartClearance<'a> {
    /// The clearance for a Workload, from its draft after admission's step. A draft with unwritten changes gives none.
    pub fn of(draft: &'a Draft) -> Option<Self> {
        let (workload, status) = (draft.record, &draft.status);
        let is_leaving = status.eviction().is_some() || workload.deleted_at.is_some();
        let admission = status.reservation().filter(|_| status.is_admitted() && !is_leaving && !draft.is_changed())?;
        Some(Self { workload, status, admission })
    }

    pub fn workload(&self) -> &'a WorkloadRecord {
        self.workload
    }

    pub fn status(&self) -> &'a WorkloadStatus {
        self.status
    }

    pub fn admission(&self) -> &'a Admission {
        self.admission
    }

    pub fn admission_checks(&self) -> &'a [CheckStatus] {
        &self.status.admission_checks
    }
}
