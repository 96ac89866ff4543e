//! The search of a pending queue for its head. Kueue's counterparts are `Heads` and `Scheduler.nominate`.

mod with_backfill;

use std::ops::Bound;

use berth_api::kueue::ReclaimPolicy;
use berth_api::meta::Key;
use berth_workload::requests::TotalRequests;
use foldhash::HashSet;

use super::assumed_preemptions::AssumedPreemptions;
use super::backfill::state::BackfillState;
use super::context::Context;
use super::head::Head;
use super::takeover;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::flavor_assignment::assignment::{AssignmentFailure, FlavorAssignment};
use crate::scheduler::headroom::Headroom;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueue, PendingQueues};
use crate::scheduler::preemption::bound;
use crate::scheduler::preemption::room_bound::RoomBound;
use crate::scheduler::queue_place::QueuePlace;
use crate::scheduler::workload::{OrderingKey, PendingWorkload};

/// The effort that a queue spends on failures before it works out a [`RoomBound`], which costs about as much as one
/// search for targets.
const EFFORT_BEFORE_BOUNDING_ROOM: u64 = 300;

/// The search for one ClusterQueue's head. It leaves the preemptions and the capacity as it found them.
pub(super) struct Nominator<'a> {
    pub context: Context<'a>,
    pub queue: &'a ClusterQueue,
    pub preemptions: &'a mut AssumedPreemptions,
    pub capacity: &'a mut Capacity,
    pub pending_queues: &'a PendingQueues,
    pub backfill: &'a mut BackfillState,
    pub have_taken_over: &'a HashSet<Key>,
    pub decision_count: usize,
    /// The effort at which the search is given up, because the cycle is to be cut short.
    pub effort_limit: u64,
}

impl Nominator<'_> {
    /// Finds the first Workload, starting at `from`, that fits or can preempt. A StrictFIFO queue tries only one.
    pub(super) fn nominate(&mut self, from: Bound<&QueuePlace>) -> Option<Head> {
        let pending_queue = self.pending_queues.get(&self.queue.name)?;
        if self.queue.backfills {
            return self.nominate_with_backfill(pending_queue);
        }
        let (generation, takes_shortcuts) =
            (self.capacity.generation(self.queue.node), self.capacity.takes_shortcuts());
        let most = if self.queue.is_strict_fifo() { 1 } else { usize::MAX };
        let (mut headroom, mut bounded_at) = (None, (self.capacity.effort(), None));
        let mut usage_so_far = None;
        for (place, class) in pending_queue.classes(from).take(most) {
            if (takes_shortcuts && class.failed_in.get() == Some(generation)) || self.is_behind_preemptor(place) {
                continue;
            }
            if self.capacity.effort() > self.effort_limit {
                return None;
            }
            // A bound holds for the Workloads that have no more right to preempt, and those of a later rank may have more.
            if usage_so_far.replace(place.usage) != Some(place.usage) {
                (headroom, bounded_at.1) = (None, None);
            }
            let ordering_key = &place.ordering_key;
            let head = self.nominate_for_takeover(place, class).or_else(|| {
                let is_hopeless = takes_shortcuts && self.is_beyond(&mut headroom, ordering_key, &class.requests);
                if is_hopeless { None } else { self.nominate_in_own_right(place, class) }
            });
            if head.is_some() {
                return head;
            }
            self.note_failure(place, class);
            let is_costly = self.capacity.effort() > bounded_at.0 + EFFORT_BEFORE_BOUNDING_ROOM;
            if takes_shortcuts && is_costly && bounded_at.1 != Some(ordering_key.priority) {
                self.rule_out_for_room(pending_queue, place);
                bounded_at = (self.capacity.effort(), Some(ordering_key.priority));
            }
        }
        None
    }

    /// Remembers that a class can neither fit nor preempt. One that has taken over may do so again in the next cycle.
    fn note_failure(&self, place: &QueuePlace, class: &EquivalenceClass) {
        if !self.have_taken_over.contains(&place.ordering_key.key) {
            class.failed_in.set(Some(self.capacity.generation(self.queue.node)));
        }
    }

    /// Marks as failed the classes behind a Workload for which even all of its candidates could not make room.
    fn rule_out_for_room(&mut self, pending_queue: &PendingQueue, after: &QueuePlace) {
        let generation = Some(self.capacity.generation(self.queue.node));
        let behind = pending_queue.classes(Bound::Excluded(after)).take_while(|(place, _)| place.usage == after.usage);
        let mut untried = behind.map(|(_, class)| class).filter(|class| class.failed_in.get() != generation).peekable();
        if self.queue.topology_levels.is_empty()
            || !self.queue.delayed_flavors.is_empty()
            || self.queue.is_strict_fifo()
            || self.may_take_over()
            || untried.peek().is_none()
        {
            return;
        }
        let preemptor = self.context.preemptor(&after.ordering_key, self.queue, self.preemptions);
        let bound = RoomBound::new(&preemptor, self.capacity);
        untried.filter(|class| bound.rules_out(&class.requests)).for_each(|class| class.failed_in.set(generation));
    }

    /// Whether there is a preemption that a Workload of this queue might take over.
    fn may_take_over(&self) -> bool {
        self.context.settings.shares_fairly()
            && self.preemptions.standing().iter().any(|it| it.queue != self.queue.node)
    }

    /// Whether a waiting preemptor blocks a Workload in a StrictFIFO queue, although it is out of the pending queue.
    fn is_behind_preemptor(&self, place: &QueuePlace) -> bool {
        let first_preemptor = || self.preemptions.first_preemptor(self.queue.node, self.context.local_queue_ranks);
        self.queue.is_strict_fifo() && first_preemptor().is_some_and(|first| first < *place)
    }

    fn nominate_in_own_right(&mut self, place: &QueuePlace, class: &EquivalenceClass) -> Option<Head> {
        let pending = class.first(place, &self.queue.name);
        match self.context.assign_flavors(&pending, self.queue, self.preemptions, self.capacity) {
            Ok(assignment) => Some(self.head(place, pending, assignment)),
            Err(AssignmentFailure::NoTargets(assignment)) if self.withholds_quota() => {
                Some(Head { is_blocked: true, ..self.head(place, pending, assignment) })
            }
            Err(_) => None,
        }
    }

    /// Whether a head that cannot preempt keeps others from its quota. A queue that can reclaim from any borrower has no
    /// need to.
    fn withholds_quota(&self) -> bool {
        self.queue.is_strict_fifo() && self.queue.spec.preemption.reclaim_within_cohort != ReclaimPolicy::Any
    }

    /// Nominates a Workload in place of another queue's preemptor, if fair sharing calls for that. See [`takeover`].
    fn nominate_for_takeover(&mut self, place: &QueuePlace, class: &EquivalenceClass) -> Option<Head> {
        if !self.may_take_over() || self.have_taken_over.contains(&place.ordering_key.key) {
            return None;
        }
        let pending = class.first(place, &self.queue.name);
        let (preemptor, assignment) =
            takeover::find(self.context, &pending, self.queue, self.preemptions, self.capacity)?;
        Some(Head { takes_over: Some(preemptor), ..self.head(place, pending, assignment) })
    }

    /// Whether a Workload needs more than it could get by preempting all that it may. That is true of most Workloads in
    /// a full queue, and far cheaper to find out than assigning flavors. `headroom` is that of a Workload further ahead.
    fn is_beyond(
        &mut self,
        headroom: &mut Option<Headroom>,
        ordering_key: &OrderingKey,
        requests: &TotalRequests,
    ) -> bool {
        let is_beyond =
            |headroom: &Option<Headroom>| headroom.as_ref().is_some_and(|it| it.is_plainly_short_for(requests));
        // The only head of a StrictFIFO queue needs its flavors even if it fails.
        !self.queue.is_strict_fifo()
            && (is_beyond(headroom) || {
                let preemptor = self.context.preemptor(ordering_key, self.queue, self.preemptions);
                *headroom = bound::headroom(&preemptor, self.capacity);
                is_beyond(headroom)
            })
    }

    fn head(&self, place: &QueuePlace, pending: PendingWorkload, assignment: FlavorAssignment) -> Head {
        let nominated_at = Some(self.decision_count);
        Head { pending, place: place.clone(), assignment, is_blocked: false, takes_over: None, nominated_at }
    }
}
