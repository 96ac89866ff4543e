//! The search for the head of a backfilling ClusterQueue.

use std::ops::Bound;

use berth_api::kueue::Preemption;

use super::Nominator;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cycle::backfill::first::first_that_can_fit;
use crate::scheduler::cycle::backfill::state::{BackfillState, EarmarkInputs};
use crate::scheduler::cycle::head::Head;
use crate::scheduler::headroom::Headroom;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueue};
use crate::scheduler::queue_place::QueuePlace;
use crate::scheduler::workload::Deadline;

/// An equivalence class, with the place of its first Workload.
type Candidate<'a> = (&'a QueuePlace, &'a EquivalenceClass);

impl Nominator<'_> {
    /// Finds the head of a backfilling queue. That is its first Workload if possible, and otherwise the one of the highest
    /// priority, and then of the shortest time limit, that cannot delay the first.
    pub(super) fn nominate_with_backfill(&mut self, pending_queue: &PendingQueue) -> Option<Head> {
        let (first_place, first) = first_that_can_fit(pending_queue, self.queue, self.capacity)?;
        if let Some(head) = self.nominate_beside_earmarks(first_place, first) {
            return Some(head);
        }
        let mut others = self.backfill_candidates(pending_queue.classes(Bound::Excluded(first_place)));
        let order = |(place, class): &Candidate| {
            (place.usage, place.ordering_key.priority, Deadline::after(0, class.time_limit))
        };
        // The sort is stable, so those that tie stay in queue order.
        others.sort_by_key(order);
        for (place, class) in others {
            if self.capacity.effort() > self.effort_limit {
                return None;
            }
            if let Some(head) = self.nominate_beside_earmarks(place, class) {
                return Some(head);
            }
        }
        None
    }

    /// Those of some classes, which come in queue order, that no cheap test rules out.
    fn backfill_candidates<'q>(&mut self, classes: impl Iterator<Item = Candidate<'q>>) -> Vec<Candidate<'q>> {
        if !self.capacity.takes_shortcuts() {
            return classes.collect();
        }
        let generation = Some(self.capacity.generation(self.queue.node));
        let free = Headroom::of(self.queue, self.capacity.planned());
        let (mut headroom, mut usage_so_far, mut spare, mut candidates) = (None, None, None, Vec::new());
        for (place, class) in classes.filter(|(_, class)| class.failed_in.get() != generation) {
            self.capacity.spend_effort(1);
            if usage_so_far.replace(place.usage) != Some(place.usage) {
                headroom = None;
            }
            if !free.is_plainly_short_for(&class.requests) {
                let spare = spare.get_or_insert_with(|| {
                    let (backfill, inputs, capacity) = self.split();
                    backfill.earmarks(inputs, capacity).spare(inputs.queue, capacity)
                });
                // One that lacks room or another resource may preempt, and so make more spare.
                let may_preempt = self.queue.spec.preemption != Preemption::default();
                let is_excluded = spare.as_ref().is_some_and(|it| it.plainly_excludes(class, self.context.now));
                if is_excluded && !(may_preempt && self.lacks_anything(class)) {
                    continue;
                }
            } else if !self.may_take_over() && self.is_beyond(&mut headroom, &place.ordering_key, &class.requests) {
                self.note_failure(place, class);
                continue;
            }
            candidates.push((place, class));
        }
        candidates
    }

    /// Whether a class that is not plainly short of quota might still need to preempt.
    fn lacks_anything(&self, class: &EquivalenceClass) -> bool {
        let has_choices = self.queue.resource_groups.iter().any(|group| group.flavors.len() > 1);
        has_choices
            || !self.queue.topology_levels.is_empty()
            || class.requests.pod_sets.iter().any(|set| set.min_count < set.count)
            || class.requests.pod_sets.len() > 1
    }

    /// Nominates the first of a class, if it fits or can preempt and no earmark stands against that.
    fn nominate_beside_earmarks(&mut self, place: &QueuePlace, class: &EquivalenceClass) -> Option<Head> {
        let generation = Some(self.capacity.generation(self.queue.node));
        if (self.capacity.takes_shortcuts() && class.failed_in.get() == generation)
            || self.backfill.passed_over.contains(&place.ordering_key.key)
        {
            return None;
        }
        let Some(head) = self.nominate_for_takeover(place, class).or_else(|| self.nominate_in_own_right(place, class))
        else {
            self.note_failure(place, class);
            return None;
        };
        let (backfill, inputs, capacity) = self.split();
        (head.takes_over.is_some() || backfill.decide(&head, inputs, &[], capacity).is_some()).then_some(head)
    }

    fn split(&mut self) -> (&mut BackfillState, EarmarkInputs<'_>, &mut Capacity) {
        let Self { context, queue, pending_queues, .. } = *self;
        (self.backfill, EarmarkInputs { context, queue, pending_queues, preemptions: self.preemptions }, self.capacity)
    }
}
