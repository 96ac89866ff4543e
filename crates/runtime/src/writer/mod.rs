//! The writer, through which a controller sends all writes. It bounds their concurrency, and lets no namespace or rank
//! starve another.

mod queue;
mod slots;

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use berth_api::Name;
use berth_core::work_queue::InNamespace;
use berth_core::write::{DECISIONS_AT_ONCE, Event, Rank};
use tokio::task::JoinError;

use self::queue::{Task, TaskResult, WriteQueue};
use self::slots::OVERDUE_AFTER;
use crate::api::{Api, Connection};
use crate::events::{self, Repeat};

const REPORTS_AT_ONCE: usize = 4;
const EVENTS_AT_ONCE: usize = 2;

const RANKS: [Rank; 4] = [Rank::Decision, Rank::Ledger, Rank::Report, Rank::Explanation];

fn most_slots(rank: Rank) -> usize {
    if rank == Rank::Decision { DECISIONS_AT_ONCE } else { REPORTS_AT_ONCE }
}

/// The queues of write tasks for one term of leadership. Dropping it cancels all of them.
pub struct Writer<M> {
    connection: Arc<Connection>,
    term: u64,
    /// A queue for each rank, in the order of [`RANKS`].
    queues: [WriteQueue<M>; RANKS.len()],
    events: WriteQueue<()>,
}

impl<M: Send + 'static> Writer<M> {
    pub(crate) fn new(connection: Arc<Connection>, term: u64) -> Self {
        let queues = RANKS.map(|rank| WriteQueue::new(most_slots(rank)));
        Self { connection, term, queues, events: WriteQueue::new(EVENTS_AT_ONCE) }
    }

    /// Whether another task for this namespace may be submitted now. The controller keeps further work as keys in a
    /// work queue instead of as requests, so that changes coalesce and no request goes stale.
    pub fn has_room(&self, rank: Rank, namespace: &Name) -> bool {
        self.queues[rank as usize].has_room(namespace)
    }

    /// Whether a task for this namespace would start without waiting.
    pub fn can_start(&self, rank: Rank, namespace: &Name) -> bool {
        self.queues[rank as usize].slots.may_start(namespace, self.slots_of(rank))
    }

    /// Runs `task` when it is the turn of `namespace`, which is empty for a cluster-scoped object. Its result is sent
    /// to the controller.
    pub fn submit_for<F>(&mut self, rank: Rank, namespace: &Name, task: impl FnOnce(Api) -> F)
    where
        F: Future<Output = M> + Send + 'static,
    {
        let (task, slots, overdue_at) = (self.task(namespace, task), self.slots_of(rank), self.overdue_at());
        self.queues[rank as usize].push(namespace, task);
        self.queues[rank as usize].start_waiting(slots, overdue_at);
    }

    /// See [`Api::emit_event_once`].
    pub fn emit_event_once(&self, event: Event) {
        self.emit_event(event, Repeat::Never);
    }

    pub fn emit_event(&self, event: Event, repeat: Repeat) {
        self.connection.events.push(event, repeat);
    }

    /// Whether an Event in this namespace would be sent soon. An Event that a later change may outdate is best created
    /// only then.
    pub fn has_room_for_events_in(&self, namespace: &Name) -> bool {
        self.connection.events.len_in(namespace) < 2 * EVENTS_AT_ONCE
    }

    pub(crate) fn term(&self) -> u64 {
        self.term
    }

    fn task<T, F>(&self, namespace: &Name, task: impl FnOnce(Api) -> F) -> Task<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let api = Api::for_task(self.connection.clone(), self.term, namespace.clone());
        let work = task(api.clone());
        Box::pin(async move { TaskResult { message: work.await, has_failed: api.has_failed() } })
    }

    /// How many slots a rank has now. It keeps only one while a higher rank is writing, since on a busy API server each
    /// request slows all the others.
    fn slots_of(&self, rank: Rank) -> usize {
        if self.queues[..rank as usize].iter().any(|queue| queue.slots.held() > 0) { 1 } else { most_slots(rank) }
    }

    /// When a task that starts now becomes overdue. Time spent waiting for `--kube-api-qps` does not count.
    fn overdue_at(&self) -> Instant {
        let now = Instant::now();
        now + self.connection.rate_limiter.backlog(now) + OVERDUE_AFTER
    }

    /// Frees the slots of overdue tasks, and starts waiting tasks in the free slots.
    pub(crate) fn advance(&mut self) {
        let (now, overdue_at) = (Instant::now(), self.overdue_at());
        for rank in RANKS {
            let slots = self.slots_of(rank);
            self.queues[rank as usize].slots.advance(now);
            self.queues[rank as usize].start_waiting(slots, overdue_at);
        }
        self.events.slots.advance(now);
    }

    /// Starts waiting tasks and Events, and updates the queue metrics. Returns when to be called again, unless a task
    /// ends first.
    pub(crate) fn dispatch(&mut self) -> Option<Instant> {
        self.advance();
        let slots = if self.queues.iter().any(|queue| queue.slots.held() > 0) { 1 } else { EVENTS_AT_ONCE };
        while self.events.slots.held() < slots
            && let Some(event) = self.connection.events.pop(|namespace| self.events.slots.may_start(namespace, slots))
        {
            let namespace = event.namespace().clone();
            self.events.push(&namespace, self.task(&namespace, |api| events::send(api, event)));
            self.events.start_waiting(slots, self.overdue_at());
        }
        let [decisions, others @ ..] = self.queues.each_ref().map(WriteQueue::depth);
        self.publish_depths([decisions, others.iter().sum(), self.connection.events.len() + self.events.depth()]);
        let all_slots = self.queues.iter().map(|queue| &queue.slots).chain([&self.events.slots]);
        all_slots.filter_map(slots::Slots::next_overdue_at).min()
    }

    /// Waits for a task or an Event to finish. An error means that a task panicked.
    pub(crate) async fn finished(&mut self) -> Result<Option<M>, JoinError> {
        std::future::poll_fn(|context| {
            // Poll the lowest ranks first. They have the fewest slots, so they cannot starve the results of the others.
            if let Poll::Ready(sent) = self.events.poll_finished(context) {
                return Poll::Ready(sent.map(|()| None));
            }
            let mut polls = self.queues.iter_mut().rev().map(|queue| queue.poll_finished(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending).map_ok(Some)
        })
        .await
    }

    pub(crate) fn discard_waiting(&mut self) {
        self.queues.iter_mut().for_each(WriteQueue::discard_waiting);
    }

    pub(crate) fn has_writes_under_way(&self) -> bool {
        self.queues.iter().any(|queue| queue.slots.under_way() > 0)
    }

    pub(crate) fn has_events_under_way(&self) -> bool {
        self.events.slots.under_way() > 0
    }
}

impl<M> Writer<M> {
    fn publish_depths(&self, depths: [usize; 3]) {
        for (priority, depth) in ["decision", "report", "event"].into_iter().zip(depths) {
            let gauge = self.connection.metrics.queue_depth.with_label_values(&[priority]);
            gauge.set(i64::try_from(depth).unwrap_or(i64::MAX));
        }
    }
}

impl<M> Drop for Writer<M> {
    fn drop(&mut self) {
        self.publish_depths([0; 3]);
    }
}
