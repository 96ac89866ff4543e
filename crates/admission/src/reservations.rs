//! The reservations that are not yet known to be both stored and within quota, and the evictions that are not yet
//! stored.
//!
//! This is where "quota is never handed out twice" is kept. A reservation is assumed, and counts as held, from before its
//! write is sent. Once sent, it stays assumed until the Workload has a new version or the write is known to have failed.
//! A reservation that another term may have made is distrusted until it is seen to fit.

use std::sync::Arc;

use berth_api::kueue::Admission;
use berth_api::meta::Key;
use berth_core::shrink_if_sparse;
use berth_workload::conditions::StatusReadings;
use berth_workload::draft::Eviction;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use foldhash::HashMap;

use crate::placements::store_placements;
use crate::scheduler::flavor_assignment::assignment::PodSetAssignments;
use crate::scheduler::workload::{PendingWorkload, ReservingWorkload};
use crate::second_pass::{self, NewPlacements};
use crate::slices;

/// Quota that counts as held although the Workload does not show it yet. Kueue's scheduler assumes a Workload likewise.
pub(crate) struct AssumedReservation {
    pub pending: PendingWorkload,
    pub assignments: PodSetAssignments,
    pub reserving: Arc<ReservingWorkload>,
    /// Whether others were preempted for it. It is then stored even if it is preempted first, so that every link of a
    /// chain of preemptions is stored.
    pub follows_preemption: bool,
}

impl AssumedReservation {
    pub(crate) fn admission(&self) -> Admission {
        let mut admission = self.assignments.admission(&self.pending.queue, &self.reserving.placements);
        slices::add_held_pods(&mut admission, &self.pending.requests);
        admission
    }
}

/// How far the write of an assumed reservation has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// It can still be taken back.
    Unsent,
    /// It may have landed, or may yet.
    Sent,
}

/// Why a Workload's reservation may not have been counted by this leader's scheduler.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    /// The Workload is at the version that this term began with, so a former leader's reservation may still land on it.
    Inherited,
    /// A former leader's reservation may have landed late. Its job must not start until it is known to fit.
    Unverified,
    /// Like [`Self::Inherited`], for a Workload whose second pass a former leader may have run.
    InheritedSecondPass,
    /// Both [`Self::Unverified`] and [`Self::InheritedSecondPass`], as for a Workload with a delayed placement.
    UnverifiedBeforeSecondPass,
    /// The placements of a former leader's second pass may have landed late. Its quota is not in doubt.
    UnverifiedPlacements,
}

/// The only owner of assumed reservations, unwritten evictions and doubts. All but the doubts hold for one version
/// of a Workload.
#[derive(Default)]
pub struct Reservations {
    assumed: HashMap<Key, (Box<AssumedReservation>, Progress)>,
    /// The placements that a second pass has found. They count as held beside the stored ones.
    assumed_placements: HashMap<Key, NewPlacements>,
    evictions: HashMap<Key, Eviction>,
    doubts: HashMap<Key, Doubt>,
}

impl Reservations {
    pub fn is_assumed(&self, workload: &Key) -> bool {
        self.assumed.contains_key(workload)
    }

    /// Whether a Workload has an assumed reservation whose write has yet to be sent.
    pub fn is_unsent(&self, workload: &Key) -> bool {
        self.assumed.get(workload).is_some_and(|(_, progress)| *progress == Progress::Unsent)
    }

    pub(crate) fn assumed(&self, workload: &Key) -> Option<&AssumedReservation> {
        self.assumed.get(workload).map(|(assumed, _)| &**assumed)
    }

    pub(crate) fn assumed_placements(&self, workload: &Key) -> Option<&NewPlacements> {
        self.assumed_placements.get(workload)
    }

    pub(crate) fn assume_placements(&mut self, workload: &Key, placements: NewPlacements) {
        self.assumed_placements.insert(workload.clone(), placements);
    }

    /// The eviction that has been decided for a Workload, and is not stored yet.
    pub(crate) fn eviction(&self, workload: &Key) -> Option<&Eviction> {
        self.evictions.get(workload)
    }

    /// Every eviction that has been decided, and is not stored yet.
    pub fn evictions(&self) -> impl Iterator<Item = (&Key, &Eviction)> {
        self.evictions.iter()
    }

    pub(crate) fn is_unverified(&self, workload: &Key) -> bool {
        matches!(self.doubts.get(workload), Some(Doubt::Unverified | Doubt::UnverifiedBeforeSecondPass))
    }

    /// Whether the room that a Workload holds on nodes may have been given to others too.
    pub(crate) fn are_placements_unverified(&self, workload: &Key) -> bool {
        self.is_unverified(workload) || self.doubts.get(workload) == Some(&Doubt::UnverifiedPlacements)
    }

    /// Drops what an earlier term decided. Any of its reservations may still land on a Workload that has none.
    pub(crate) fn begin_term(&mut self, workloads: &WorkloadStore) {
        (self.assumed, self.assumed_placements, self.evictions) = Default::default();
        for workload in workloads.records().filter(|it| !it.is_reserved && it.finish.is_none()) {
            self.doubts.entry(workload.revision.key.clone()).or_insert(Doubt::Inherited);
        }
        for workload in workloads.records().filter(|it| it.is_reserved && second_pass::is_announced(&it.status())) {
            let doubt = self.doubts.entry(workload.revision.key.clone()).or_insert(Doubt::InheritedSecondPass);
            if *doubt == Doubt::Unverified {
                *doubt = Doubt::UnverifiedBeforeSecondPass;
            }
        }
    }

    /// Takes in a new version of a Workload. What it shows takes the place of what was decided on the earlier one.
    pub(crate) fn observe(&mut self, earlier: &WorkloadRecord, later: &WorkloadRecord) {
        let key = &later.revision.key;
        let is_own = || self.assumed(key).is_some_and(|it| later.status().reservation() == Some(&it.admission()));
        let doubt = match self.doubts.get(key).filter(|_| earlier.is_same_object(later)) {
            Some(Doubt::Inherited) => (later.is_reserved && !is_own()).then_some(Doubt::Unverified),
            Some(Doubt::InheritedSecondPass) => {
                let (mut expected, stored) = (earlier.status().admission, later.status().admission);
                let is_unchanged = expected == stored;
                if let Some((admission, new)) = expected.as_mut().zip(self.assumed_placements(key)) {
                    store_placements(admission, &new.placements);
                }
                (later.is_reserved && !is_unchanged && expected != stored).then_some(Doubt::UnverifiedPlacements)
            }
            Some(Doubt::UnverifiedBeforeSecondPass) => Some(Doubt::Unverified),
            unverified => unverified.copied(),
        };
        self.forget(key);
        self.doubts.extend(doubt.map(|doubt| (key.clone(), doubt)));
    }

    pub(crate) fn forget(&mut self, workload: &Key) {
        self.assumed.remove(workload);
        self.assumed_placements.remove(workload);
        self.evictions.remove(workload);
        self.doubts.remove(workload);
        shrink_if_sparse(&mut self.assumed);
        shrink_if_sparse(&mut self.evictions);
        shrink_if_sparse(&mut self.doubts);
    }

    pub(crate) fn assume(&mut self, reservation: AssumedReservation) {
        let key = reservation.pending.ordering_key.key.clone();
        self.assumed.insert(key, (Box::new(reservation), Progress::Unsent));
    }

    pub(crate) fn mark_sent(&mut self, workload: &Key) {
        if let Some((_, progress)) = self.assumed.get_mut(workload) {
            *progress = Progress::Sent;
        }
    }

    /// Takes back a sent reservation. The caller knows that no write to this version of the Workload can still land.
    pub(crate) fn take_back_failed(&mut self, workload: &Key) {
        if !self.is_unsent(workload) {
            self.assumed.remove(workload);
        }
        self.assumed_placements.remove(workload);
    }

    /// Takes back every unsent reservation, because the queues that they were decided on have changed.
    pub(crate) fn take_back_unsent(&mut self) {
        self.assumed.retain(|_, (_, progress)| *progress == Progress::Sent);
    }

    /// Takes back a Workload's unsent reservation if it has been preempted, or no longer asks for the same. `wanted` is
    /// what it asks for now. Returns how an assumed reservation that stands counts in its queue.
    pub(crate) fn revalidate(
        &mut self,
        workload: &WorkloadRecord,
        wanted: Option<&PendingWorkload>,
    ) -> Option<ReservingWorkload> {
        let key = &workload.revision.key;
        let is_evicted = self.evictions.contains_key(key);
        match self.assumed.get(key) {
            Some((assumed, Progress::Unsent))
                if (is_evicted && !assumed.follows_preemption) || wanted != Some(&assumed.pending) => {}
            Some((assumed, _)) => {
                return Some(ReservingWorkload { is_evicted, ..ReservingWorkload::clone(&assumed.reserving) });
            }
            None if workload.is_reserved => return None,
            None => {}
        }
        self.assumed.remove(key);
        self.evictions.remove(key);
        None
    }

    pub(crate) fn evict(&mut self, workload: &Key, eviction: Eviction) {
        self.evictions.insert(workload.clone(), eviction);
    }

    /// Takes back an eviction for failed nodes that is not stored yet, and returns whether there was one. It is decided
    /// again from the latest view, in which the nodes may be back.
    pub(crate) fn take_back_node_failures(&mut self, workload: &Key) -> bool {
        matches!(self.eviction(workload), Some(Eviction::NodeFailures(_))) && self.evictions.remove(workload).is_some()
    }

    /// Notes that a stored reservation must be checked against the quota before its job starts.
    pub(crate) fn distrust(&mut self, workload: &Key) {
        let doubt = match self.doubts.get(workload) {
            Some(Doubt::InheritedSecondPass | Doubt::UnverifiedBeforeSecondPass) => Doubt::UnverifiedBeforeSecondPass,
            _ => Doubt::Unverified,
        };
        self.doubts.insert(workload.clone(), doubt);
    }

    /// Notes that a stored reservation has been seen to fit.
    pub(crate) fn trust(&mut self, workload: &Key) {
        if let Some(Doubt::InheritedSecondPass | Doubt::UnverifiedBeforeSecondPass) = self.doubts.remove(workload) {
            self.doubts.insert(workload.clone(), Doubt::InheritedSecondPass);
        }
    }
}
