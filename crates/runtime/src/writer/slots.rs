//! The concurrency limits for writes, as pure logic that takes the time as an argument.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use berth_api::Name;

/// How long a write may hold a slot. After that it is overdue: it keeps running, but counts only against its own
/// namespace.
pub(super) const OVERDUE_AFTER: Duration = Duration::from_millis(500);
/// The number of consecutive failures after which a namespace counts as failing, until one of its writes succeeds.
const FAILURES_TOLERATED: u32 = 3;
/// How long a namespace's failures are remembered. It is longer than the gaps between any controller's first retries.
const FAILURES_KEPT_FOR: Duration = Duration::from_secs(300);
/// How many writes a restricted namespace may have in flight. With only one, a single object whose writes hang would
/// block the rest of its namespace.
const RESTRICTED_WRITES: usize = 2;
/// The total of overdue writes at which every namespace that has any is restricted, since each of them occupies a seat
/// in the API server's flow control.
const MANY_OVERDUE: usize = 32;

/// The writes of one rank that are in flight.
pub(super) struct Slots {
    /// The most writes in flight for a namespace that is not restricted.
    max_per_namespace: usize,
    /// The writes that hold a slot, oldest first.
    held: VecDeque<HeldSlot>,
    overdue: usize,
    namespaces: HashMap<Name, NamespaceCounts>,
    last_number: u64,
    swept_at: Instant,
}

struct HeldSlot {
    handle: WriteHandle,
    overdue_at: Instant,
    is_of_failing_namespace: bool,
}

/// The identity of one write in flight.
#[derive(Clone)]
pub(super) struct WriteHandle {
    number: u64,
    namespace: Name,
}

#[derive(Clone, Copy, Default)]
struct NamespaceCounts {
    under_way: usize,
    overdue: usize,
    failures_in_a_row: u32,
    failed_at: Option<Instant>,
}

impl NamespaceCounts {
    fn is_failing(self) -> bool {
        self.failures_in_a_row >= FAILURES_TOLERATED
    }
}

impl Slots {
    pub(super) fn new(max_per_namespace: usize, now: Instant) -> Self {
        let (held, namespaces) = Default::default();
        Self { max_per_namespace, held, overdue: 0, namespaces, last_number: 0, swept_at: now }
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    pub(super) fn under_way(&self) -> usize {
        self.held.len() + self.overdue
    }

    /// How many more writes a namespace may have in flight, if slots are free.
    pub(super) fn allowance(&self, namespace: &Name) -> usize {
        let counts = self.counts(namespace);
        let is_restricted = counts.is_failing() || (counts.overdue > 0 && self.overdue >= MANY_OVERDUE);
        if is_restricted { RESTRICTED_WRITES } else { self.max_per_namespace }.saturating_sub(counts.under_way)
    }

    /// Whether a namespace may start a write now. Failing namespaces together get only a quarter of the `slots`.
    pub(super) fn may_start(&self, namespace: &Name, slots: usize) -> bool {
        let held_by_failing = || self.held.iter().filter(|held| held.is_of_failing_namespace).count();
        self.held.len() < slots
            && self.allowance(namespace) > 0
            && (!self.counts(namespace).is_failing() || held_by_failing() < slots.div_ceil(4))
    }

    pub(super) fn start(&mut self, namespace: Name, overdue_at: Instant) -> WriteHandle {
        self.last_number += 1;
        let counts = self.namespaces.entry(namespace.clone()).or_default();
        counts.under_way += 1;
        let handle = WriteHandle { number: self.last_number, namespace };
        self.held.push_back(HeldSlot {
            handle: handle.clone(),
            overdue_at,
            is_of_failing_namespace: counts.is_failing(),
        });
        handle
    }

    pub(super) fn end(&mut self, WriteHandle { number, namespace }: WriteHandle, has_failed: bool, now: Instant) {
        let Some(counts) = self.namespaces.get_mut(&namespace) else { return };
        counts.under_way -= 1;
        match self.held.iter().position(|held| held.handle.number == number) {
            Some(place) => drop(self.held.remove(place)),
            None => (self.overdue, counts.overdue) = (self.overdue - 1, counts.overdue - 1),
        }
        counts.failures_in_a_row = if has_failed { counts.failures_in_a_row.saturating_add(1) } else { 0 };
        counts.failed_at = has_failed.then_some(now);
        if counts.under_way == 0 && !has_failed {
            self.namespaces.remove(&namespace);
        }
    }

    /// Frees the slots of overdue writes, and forgets old failures.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some(held) = self.held.pop_front_if(|held| held.overdue_at <= now) {
            self.overdue += 1;
            self.namespaces.entry(held.handle.namespace).or_default().overdue += 1;
        }
        if now >= self.swept_at + FAILURES_KEPT_FOR {
            self.swept_at = now;
            let is_recent = |failed_at| now < failed_at + FAILURES_KEPT_FOR;
            self.namespaces.retain(|_, counts| counts.under_way > 0 || counts.failed_at.is_some_and(is_recent));
        }
    }

    pub(super) fn next_overdue_at(&self) -> Option<Instant> {
        self.held.front().map(|held| held.overdue_at)
    }

    fn counts(&self, namespace: &Name) -> NamespaceCounts {
        self.namespaces.get(namespace).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(slots: &mut Slots, namespace: &str, now: Instant) -> Vec<WriteHandle> {
        let namespace = Name::from(namespace);
        let start = || slots.may_start(&namespace, 8).then(|| slots.start(namespace.clone(), now + OVERDUE_AFTER));
        std::iter::from_fn(start).collect()
    }

    fn fail(slots: &mut Slots, namespace: &str, now: Instant) {
        fill(slots, namespace, now).into_iter().for_each(|handle| slots.end(handle, true, now));
    }

    #[test]
    fn writes_that_hang_give_up_their_slots_and_their_namespace_gets_no_more() {
        let now = Instant::now();
        let mut slots = Slots::new(8, now);
        let hanging = fill(&mut slots, "hanging", now);
        assert_eq!((hanging.len(), fill(&mut slots, "other", now).len()), (8, 0));

        let later = slots.next_overdue_at().unwrap();
        slots.advance(later);
        assert_eq!(["hanging", "other"].map(|namespace| fill(&mut slots, namespace, later).len()), [0, 8]);
        assert_eq!((slots.held(), slots.under_way()), (8, 16));
    }

    #[test]
    fn a_namespace_that_is_only_slow_keeps_every_slot() {
        let mut now = Instant::now();
        let mut slots = Slots::new(8, now);
        for _ in 0..5 {
            let handles = fill(&mut slots, "slow", now);
            assert_eq!(handles.len(), 8);
            now += 4 * OVERDUE_AFTER;
            slots.advance(now);
            handles.into_iter().for_each(|handle| slots.end(handle, false, now));
        }
        assert!(slots.namespaces.is_empty());
    }

    #[test]
    fn failing_namespaces_share_a_quarter_of_the_slots_until_a_write_succeeds() {
        let now = Instant::now();
        let mut slots = Slots::new(8, now);
        ["a", "b", "c"].into_iter().for_each(|namespace| fail(&mut slots, namespace, now));
        let started = ["a", "b", "c", "healthy"].map(|namespace| fill(&mut slots, namespace, now));
        assert_eq!(started.each_ref().map(Vec::len), [2, 0, 0, 6]);

        started.into_iter().flatten().for_each(|handle| slots.end(handle, false, now));
        assert_eq!(["a", "b"].map(|namespace| slots.allowance(&namespace.into())), [8, RESTRICTED_WRITES]);
        slots.advance(now + FAILURES_KEPT_FOR);
        assert!(slots.namespaces.is_empty());
    }

    #[test]
    fn once_many_writes_are_overdue_their_namespaces_add_no_more() {
        let mut now = Instant::now();
        let mut slots = Slots::new(8, now);
        for number in 0..MANY_OVERDUE / RESTRICTED_WRITES {
            (0..RESTRICTED_WRITES)
                .for_each(|_| drop(slots.start(number.to_string().as_str().into(), now + OVERDUE_AFTER)));
            now += OVERDUE_AFTER;
            slots.advance(now);
        }
        assert_eq!(["0", "healthy"].map(|namespace| fill(&mut slots, namespace, now).len()), [0, 8]);
    }
}
