//! Which places of one pod set are taken, and which pod gets the next.
//!
//! Each pod is counted in and out by itself. So a change of one pod costs a few look-ups, however many the pod set has.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::leaves::{Leaf, Leaves};
use super::ranking::Ranking;
use super::tracked_pod::{Claim, TrackedPod};

/// Stands for the leaf of a pod that has no rank, and sorts after every real one.
const NO_LEAF: Leaf = Leaf::MAX;

/// The pods of one pod set, measured against its topology assignment.
pub(super) struct Allotment {
    pub leaves: Leaves,
    pub ranking: Option<Ranking>,
    /// How many pods have been ungated towards each leaf, or may have been.
    taken: Vec<u32>,
    /// The leaves that have a free place.
    open: BTreeSet<Leaf>,
    /// The open leaves in which a waiting pod has its rank.
    awaited: BTreeSet<Leaf>,
    /// The gated pods that have been given no place, by the leaf of their rank.
    waiting: BTreeSet<(Leaf, Arc<str>)>,
    /// How many pods have each rank.
    ranks: HashMap<u64, u32>,
    /// How many pods have no rank, repeat one, or are not where theirs says.
    out_of_order: u32,
    /// How many pods have [`Claim::Unknown`], and those of them that can be written to.
    doubted: u32,
    to_fence: BTreeSet<Arc<str>>,
    to_retry: BTreeSet<(Leaf, Arc<str>)>,
    to_fail: BTreeSet<Arc<str>>,
}

/// A write to one pod.
#[derive(Clone, Copy)]
pub(super) enum PodWrite {
    Ungate(Leaf),
    /// Gives a gated pod a new version, so that no earlier write can land on it.
    Fence,
    /// Fails a pod that waits for a node which it will not get.
    Fail,
}

impl Allotment {
    pub(super) fn new(leaves: Leaves, ranking: Option<Ranking>) -> Self {
        let (awaited, waiting, ranks, to_fence, to_retry, to_fail) = Default::default();
        Self {
            taken: vec![0; leaves.len()],
            open: (0..leaves.len()).filter(|leaf| leaves.capacity(*leaf) > 0).collect(),
            leaves,
            ranking,
            awaited,
            waiting,
            ranks,
            out_of_order: 0,
            doubted: 0,
            to_fence,
            to_retry,
            to_fail,
        }
    }

    /// The next write, and the name of its pod.
    pub(super) fn next_write(&self) -> Option<(&Arc<str>, PodWrite)> {
        if let Some(name) = self.to_fail.first() {
            return Some((name, PodWrite::Fail));
        }
        if let Some((leaf, name)) = self.to_retry.first() {
            return Some((name, PodWrite::Ungate(*leaf)));
        }
        let (name, leaf) = self.next_place()?;
        // A pod in doubt may take any free place, so none is given out until every such pod has a new version.
        if self.doubted > 0 {
            Some((self.to_fence.first()?, PodWrite::Fence))
        } else {
            Some((name, PodWrite::Ungate(leaf)))
        }
    }

    /// A waiting pod and a free place. A pod goes where its rank says if it can, and elsewhere only if the ranks cannot
    /// be relied on.
    fn next_place(&self) -> Option<(&Arc<str>, Leaf)> {
        match self.awaited.first() {
            Some(leaf) => Some((self.first_waiting_for(*leaf)?, *leaf)),
            None if self.out_of_order > 0 => Some((&self.waiting.first()?.1, *self.open.first()?)),
            None => None,
        }
    }

    /// A gated pod for which there is no place now, if there is one.
    pub(super) fn pod_without_place(&self) -> Option<&Arc<str>> {
        self.waiting.last().map(|(_, name)| name).filter(|_| self.next_place().is_none())
    }

    fn first_waiting_for(&self, leaf: Leaf) -> Option<&Arc<str>> {
        self.waiting.range((leaf, Arc::default())..).next().filter(|(own, _)| *own == leaf).map(|(_, name)| name)
    }

    pub(super) fn add(&mut self, name: &Arc<str>, pod: &TrackedPod) {
        self.count(name, pod, true);
    }

    /// Takes a pod out, which must be as it was added.
    pub(super) fn remove(&mut self, name: &Arc<str>, pod: &TrackedPod) {
        self.count(name, pod, false);
    }

    fn count(&mut self, name: &Arc<str>, tracked: &TrackedPod, is_in: bool) {
        let (pod, is_writable) = (&tracked.pod, !tracked.is_held());
        let rank = self.ranking.as_ref().and_then(|ranking| ranking.rank(pod));
        let home = rank.and_then(|rank| self.leaves.of_rank(rank));
        let (is_waiting, place) = match tracked.claim() {
            _ if !pod.is_gated() => (false, self.leaves.selected_by(pod)),
            Claim::To(leaf) => (false, Some(leaf)),
            Claim::Nowhere | Claim::Unknown => (true, None),
        };
        // A terminating pod keeps its place until it has ended, but its rank is already its replacement's.
        if !pod.is_terminating {
            let is_in_order = home.is_some() && (is_waiting || place == home);
            self.count_rank(rank.filter(|_| is_in_order), is_in);
        }
        if is_waiting {
            set_member(&mut self.waiting, (home.unwrap_or(NO_LEAF), name.clone()), is_in);
        }
        match tracked.claim() {
            Claim::Nowhere if is_writable && pod.unbound.is_some() && self.leaves.lost_node(pod).is_some() => {
                set_member(&mut self.to_fail, name.clone(), is_in);
            }
            Claim::To(leaf) if is_writable => set_member(&mut self.to_retry, (leaf, name.clone()), is_in),
            Claim::Unknown => {
                step(&mut self.doubted, is_in);
                set_member(&mut self.to_fence, name.clone(), is_in && is_writable);
            }
            Claim::Nowhere | Claim::To(_) => {}
        }
        if let Some(taken) = place.and_then(|leaf| self.taken.get_mut(leaf)) {
            step(taken, is_in);
        }
        place.into_iter().chain(home).for_each(|leaf| self.review(leaf));
    }

    /// Counts a pod that has a rank in or out, or with `None` one that is out of order.
    fn count_rank(&mut self, rank: Option<u64>, is_in: bool) {
        let Some(rank) = rank else { return step(&mut self.out_of_order, is_in) };
        let holders = self.ranks.entry(rank).or_default();
        let others = holders.saturating_sub(u32::from(!is_in));
        step(holders, is_in);
        if *holders == 0 {
            self.ranks.remove(&rank);
        }
        if others > 0 {
            step(&mut self.out_of_order, is_in);
        }
    }

    fn review(&mut self, leaf: Leaf) {
        let is_open = self.taken.get(leaf).is_some_and(|taken| *taken < self.leaves.capacity(leaf));
        let is_awaited = is_open && self.first_waiting_for(leaf).is_some();
        set_member(&mut self.open, leaf, is_open);
        set_member(&mut self.awaited, leaf, is_awaited);
    }
}

fn step(count: &mut u32, is_up: bool) {
    *count = if is_up { count.saturating_add(1) } else { count.saturating_sub(1) };
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    if is_member {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
