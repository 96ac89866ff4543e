//! What is known about the end of a Workload that its own status does not show.

use berth_api::meta::Key;
use berth_core::shrink_if_sparse;
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::record::{Reservation, WorkloadRecord};
use foldhash::HashMap;
use jiff::Timestamp;

use crate::pods::PodSummary;

/// The reason and message with which a Workload is to finish.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub reason: FinishReason,
    pub message: String,
}

/// A reservation that somebody removed from a Workload while its pods ran. It is remembered because the pods still use
/// quota.
#[derive(Clone)]
pub(crate) struct ClearedReservation {
    pub reservation: Reservation,
    pub cleared_at: Timestamp,
}

/// By Workload: why it is to finish, when its job went, and any cleared reservation. These outlast the Workload's
/// versions, and most Workloads have none.
#[derive(Clone, Default)]
pub(crate) struct Endings {
    endings: HashMap<Key, Ending>,
    /// When the job of each Workload was first found to have gone unfinished.
    job_gone_at: HashMap<Key, Timestamp>,
    cleared: HashMap<Key, ClearedReservation>,
}

impl Endings {
    pub(crate) fn ending(&self, workload: &Key) -> Option<&Ending> {
        self.endings.get(workload)
    }

    pub(crate) fn job_gone_at(&self, workload: &Key) -> Option<Timestamp> {
        self.job_gone_at.get(workload).copied()
    }

    pub(crate) fn cleared(&self, workload: &Key) -> Option<&ClearedReservation> {
        self.cleared.get(workload)
    }

    pub(crate) fn set_ending(&mut self, workload: &Key, reason: FinishReason, message: String) {
        self.endings.insert(workload.clone(), Ending { reason, message });
    }

    /// Notes the time if a Workload's job has been deleted before it finished, with or without its dependents.
    pub(crate) fn note_if_job_is_gone(&mut self, workload: &WorkloadRecord, now: Timestamp) {
        let key = &workload.revision.key;
        if workload.is_orphan || self.ending(key).is_some_and(|ending| ending.reason == FinishReason::OwnerNotFound) {
            self.job_gone_at.entry(key.clone()).or_insert(now);
        }
    }

    /// Compares two versions of a Workload, and remembers a reservation that was cleared while it had pods.
    pub(crate) fn note_if_cleared(
        &mut self,
        (earlier, later): (&WorkloadRecord, &WorkloadRecord),
        pods: PodSummary,
        now: Timestamp,
    ) {
        let key = &later.revision.key;
        if later.reservation.is_some() {
            self.cleared.remove(key);
        } else if let Some(reservation) = earlier.reservation.as_deref() {
            // After an eviction the job has been stopped, so a pod that is not terminating is not the job's.
            let running_until = if earlier.status().eviction().is_some() { Timestamp::MIN } else { Timestamp::MAX };
            if pods.charged_until(running_until, now).is_some() {
                let cleared = ClearedReservation { reservation: reservation.clone(), cleared_at: now };
                self.cleared.insert(key.clone(), cleared);
            }
        }
    }

    pub(crate) fn forget(&mut self, workload: &Key) {
        self.endings.remove(workload);
        self.job_gone_at.remove(workload);
        self.cleared.remove(workload);
        shrink_if_sparse(&mut self.endings);
        shrink_if_sparse(&mut self.job_gone_at);
        shrink_if_sparse(&mut self.cleared);
    }

    /// Forgets what was learnt about jobs, because a restore of etcd may have brought them back.
    pub(crate) fn begin_term(&mut self) {
        (self.endings, self.job_gone_at) = Default::default();
    }
}
