//! The one way out for writes: bounded, concurrent and ranked.

use std::collections::VecDeque;

use berth_core::write::{DECISIONS_AT_ONCE, Notice};
use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinSet};

use crate::api::Api;
use crate::events::{self, Repeat};

const DECISIONS_WAITING: usize = 128;
const REPORTS_AT_ONCE: usize = 4;
const EVENTS_AT_ONCE: usize = 2;

/// The Lease outranks both, by never passing through the writer, and Events come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// Changes what runs or what exists.
    Decision,
    /// Explanations and status.
    Report,
}

struct Lane<M> {
    waiting: VecDeque<BoxFuture<'static, M>>,
    running: JoinSet<M>,
}

impl<M: Send + 'static> Lane<M> {
    fn new() -> Self {
        Self { waiting: VecDeque::new(), running: JoinSet::new() }
    }

    fn depth(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    fn start_up_to(&mut self, at_once: usize) {
        while self.running.len() < at_once
            && let Some(job) = self.waiting.pop_front()
        {
            self.running.spawn(job);
        }
    }
}

/// Lives for one term. Dropping it cancels all that it holds.
pub struct Writer<M> {
    api: Api,
    decisions: Lane<M>,
    reports: Lane<M>,
    events: JoinSet<()>,
}

impl<M: Send + 'static> Writer<M> {
    pub(crate) fn new(api: Api) -> Self {
        Self { api, decisions: Lane::new(), reports: Lane::new(), events: JoinSet::new() }
    }

    /// How many more jobs are welcome now. The controller keeps the rest as things to look at, not as requests, so
    /// they coalesce and are never stale.
    pub fn room(&self, rank: Rank) -> usize {
        match rank {
            Rank::Decision => DECISIONS_WAITING.saturating_sub(self.decisions.depth()),
            Rank::Report => self.report_slots().saturating_sub(self.reports.depth()),
        }
    }

    /// On a busy server, each request under way slows all the others.
    fn report_slots(&self) -> usize {
        match self.decisions.depth() {
            0 => REPORTS_AT_ONCE,
            1..=DECISIONS_AT_ONCE => 1,
            _ => 0,
        }
    }

    /// Runs `job` in its turn. What it returns goes to the controller.
    pub fn submit<F: Future<Output = M> + Send + 'static>(&mut self, rank: Rank, job: impl FnOnce(Api) -> F) {
        let lane = if rank == Rank::Decision { &mut self.decisions } else { &mut self.reports };
        lane.waiting.push_back(Box::pin(job(self.api.clone())));
    }

    /// See [`Api::announce_once`].
    pub fn announce_once(&self, notice: Notice) {
        self.api.announce_once(notice);
    }

    pub fn announce(&self, notice: Notice, repeat: Repeat) {
        self.api.connection.events.push(notice, repeat);
    }

    /// Whether an Event would soon be sent. One that may be outdated by the next is best made only then.
    pub fn has_room_for_events(&self) -> bool {
        self.api.connection.events.len() < 2 * EVENTS_AT_ONCE
    }

    pub(crate) fn term(&self) -> u64 {
        self.api.term
    }

    /// Starts what may start. Each rank has slots of its own, and uses them only while no higher one is waiting.
    pub(crate) fn dispatch(&mut self) {
        self.decisions.start_up_to(DECISIONS_AT_ONCE);
        self.reports.start_up_to(self.report_slots());
        let connection = &self.api.connection;
        while self.room(Rank::Report) > 0
            && self.events.len() < EVENTS_AT_ONCE
            && let Some(event) = connection.events.pop()
        {
            self.events.spawn(events::send(self.api.clone(), event));
        }
        self.publish_depths([
            self.decisions.depth(),
            self.reports.depth(),
            connection.events.len() + self.events.len(),
        ]);
    }

    /// Waits for a job or an Event to end. An error is a job that panicked.
    pub(crate) async fn finished(&mut self) -> Result<Option<M>, JoinError> {
        tokio::select! {
            Some(message) = self.decisions.running.join_next() => message.map(Some),
            Some(message) = self.reports.running.join_next() => message.map(Some),
            Some(sent) = self.events.join_next() => sent.map(|()| None),
            else => std::future::pending().await,
        }
    }

    pub(crate) fn discard_waiting(&mut self) {
        self.decisions.waiting.clear();
        self.reports.waiting.clear();
    }

    pub(crate) fn has_writes_under_way(&self) -> bool {
        !self.decisions.running.is_empty() || !self.reports.running.is_empty()
    }

    pub(crate) fn has_events_under_way(&self) -> bool {
        !self.events.is_empty()
    }
}

impl<M> Writer<M> {
    fn publish_depths(&self, depths: [usize; 3]) {
        for (priority, depth) in ["decision", "report", "event"].into_iter().zip(depths) {
            let gauge = self.api.connection.metrics.queue_depth.with_label_values(&[priority]);
            gauge.set(i64::try_from(depth).unwrap_or(i64::MAX));
        }
    }
}

impl<M> Drop for Writer<M> {
    fn drop(&mut self) {
        self.publish_depths([0; 3]);
    }
}
