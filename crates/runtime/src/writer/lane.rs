//! The jobs of one rank, among which namespaces take turns.

use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use berth_api::Name;
use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinSet};

use super::slots::{Slots, Ticket};

/// Beyond this, only a namespace that has nothing waiting has room, so that each can always claim its turn.
const MOST_WAITING: usize = 128;

pub(super) struct Ended<M> {
    pub message: M,
    pub has_failed: bool,
}

pub(super) type Job<M> = BoxFuture<'static, Ended<M>>;

pub(super) struct Lane<M> {
    waiting: HashMap<Name, VecDeque<Job<M>>>,
    waiting_count: usize,
    /// Each key of `waiting`, once.
    turns: VecDeque<Name>,
    running: JoinSet<(Ticket, Ended<M>)>,
    pub slots: Slots,
}

impl<M> Lane<M> {
    pub(super) fn depth(&self) -> usize {
        self.waiting_count + self.slots.under_way()
    }
}

impl<M: Send + 'static> Lane<M> {
    pub(super) fn new(most_for_each: usize) -> Self {
        let (waiting, turns, running) = Default::default();
        Self { waiting, waiting_count: 0, turns, running, slots: Slots::new(most_for_each, Instant::now()) }
    }

    pub(super) fn waiting_in(&self, namespace: &Name) -> usize {
        self.waiting.get(namespace).map_or(0, VecDeque::len)
    }

    pub(super) fn has_room(&self, namespace: &Name) -> bool {
        let waiting = self.waiting_in(namespace);
        (waiting == 0 || self.waiting_count < MOST_WAITING) && waiting < self.slots.allowance(namespace)
    }

    pub(super) fn push(&mut self, namespace: &Name, job: Job<M>) {
        let jobs = self.waiting.entry(namespace.clone()).or_default();
        if jobs.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        jobs.push_back(job);
        self.waiting_count += 1;
    }

    pub(super) fn start_waiting(&mut self, slots: usize, overdue_at: Instant) {
        while self.slots.held() < slots
            && let Some(place) = self.turns.iter().position(|namespace| self.slots.may_start(namespace, slots))
            && let Some(namespace) = self.turns.remove(place)
            && let Some(jobs) = self.waiting.get_mut(&namespace)
            && let Some(job) = jobs.pop_front()
        {
            if jobs.is_empty() {
                self.waiting.remove(&namespace);
            } else {
                self.turns.push_back(namespace.clone());
            }
            self.waiting_count -= 1;
            let ticket = self.slots.start(namespace, overdue_at);
            self.running.spawn(async move { (ticket, job.await) });
        }
    }

    pub(super) fn discard_waiting(&mut self) {
        (self.waiting, self.waiting_count, self.turns) = Default::default();
    }

    /// Stays pending while nothing runs. An error is a job that panicked.
    pub(super) fn poll_finished(&mut self, context: &mut Context<'_>) -> Poll<Result<M, JoinError>> {
        let Some(ended) = ready!(self.running.poll_join_next(context)) else { return Poll::Pending };
        let (ticket, Ended { message, has_failed }) = ended?;
        self.slots.end(ticket, has_failed, Instant::now());
        Poll::Ready(Ok(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(message: &'static str) -> Job<&'static str> {
        Box::pin(async move { Ended { message, has_failed: false } })
    }

    #[tokio::test]
    async fn a_backlog_delays_another_namespace_by_one_turn() {
        let mut lane = Lane::new(8);
        (0..1000).for_each(|_| lane.push(&"busy".into(), job("busy")));
        assert_eq!(["busy", "quiet"].map(|namespace| lane.has_room(&namespace.into())), [false, true]);
        lane.push(&"quiet".into(), job("quiet"));

        let mut order = Vec::new();
        for _ in 0..3 {
            lane.start_waiting(1, Instant::now());
            order.push(std::future::poll_fn(|context| lane.poll_finished(context)).await.unwrap());
        }
        assert_eq!(order, ["busy", "quiet", "busy"]);
    }

    #[test]
    fn what_waits_is_bounded_by_one_job_for_each_namespace() {
        let mut lane = Lane::new(8);
        for namespace in (0..500).map(|number| Name::from(number.to_string().as_str())) {
            while lane.has_room(&namespace) {
                lane.push(&namespace, job(""));
            }
        }
        assert_eq!(lane.depth(), MOST_WAITING + (500 - MOST_WAITING / 8));
    }
}
