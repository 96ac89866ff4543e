//! The queue of the writer's tasks of one rank, in which namespaces take turns.

use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use berth_api::Name;
use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinSet};

use super::slots::{Slots, WriteHandle};

/// How many tasks may wait in all. Beyond this, only a namespace with nothing waiting has room, so that each can always
/// get a turn.
const MAX_WAITING: usize = 128;

pub(super) struct TaskResult<M> {
    pub message: M,
    pub has_failed: bool,
}

pub(super) type Task<M> = BoxFuture<'static, TaskResult<M>>;

/// The waiting and running tasks of one rank.
pub(super) struct WriteQueue<M> {
    waiting: HashMap<Name, VecDeque<Task<M>>>,
    waiting_count: usize,
    /// The keys of `waiting`, each once, in the order of their turns.
    turns: VecDeque<Name>,
    running: JoinSet<(WriteHandle, TaskResult<M>)>,
    pub slots: Slots,
}

impl<M> WriteQueue<M> {
    pub(super) fn depth(&self) -> usize {
        self.waiting_count + self.slots.under_way()
    }
}

impl<M: Send + 'static> WriteQueue<M> {
    pub(super) fn new(max_per_namespace: usize) -> Self {
        let (waiting, turns, running) = Default::default();
        Self { waiting, waiting_count: 0, turns, running, slots: Slots::new(max_per_namespace, Instant::now()) }
    }

    pub(super) fn waiting_in(&self, namespace: &Name) -> usize {
        self.waiting.get(namespace).map_or(0, VecDeque::len)
    }

    pub(super) fn has_room(&self, namespace: &Name) -> bool {
        let waiting = self.waiting_in(namespace);
        (waiting == 0 || self.waiting_count < MAX_WAITING) && waiting < self.slots.allowance(namespace)
    }

    pub(super) fn push(&mut self, namespace: &Name, task: Task<M>) {
        let tasks = self.waiting.entry(namespace.clone()).or_default();
        if tasks.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        tasks.push_back(task);
        self.waiting_count += 1;
    }

    pub(super) fn start_waiting(&mut self, slots: usize, overdue_at: Instant) {
        while self.slots.held() < slots
            && let Some(place) = self.turns.iter().position(|namespace| self.slots.may_start(namespace, slots))
            && let Some(namespace) = self.turns.remove(place)
            && let Some(tasks) = self.waiting.get_mut(&namespace)
            && let Some(task) = tasks.pop_front()
        {
            if tasks.is_empty() {
                self.waiting.remove(&namespace);
            } else {
                self.turns.push_back(namespace.clone());
            }
            self.waiting_count -= 1;
            let handle = self.slots.start(namespace, overdue_at);
            self.running.spawn(async move { (handle, task.await) });
        }
    }

    pub(super) fn discard_waiting(&mut self) {
        (self.waiting, self.waiting_count, self.turns) = Default::default();
    }

    /// Polls for a finished task, and stays pending while none runs. An error means that a task panicked.
    pub(super) fn poll_finished(&mut self, context: &mut Context<'_>) -> Poll<Result<M, JoinError>> {
        let Some(ended) = ready!(self.running.poll_join_next(context)) else { return Poll::Pending };
        let (handle, TaskResult { message, has_failed }) = ended?;
        self.slots.end(handle, has_failed, Instant::now());
        Poll::Ready(Ok(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(message: &'static str) -> Task<&'static str> {
        Box::pin(async move { TaskResult { message, has_failed: false } })
    }

    #[tokio::test]
    async fn a_backlog_delays_another_namespace_by_one_turn() {
        let mut queue = WriteQueue::new(8);
        (0..1000).for_each(|_| queue.push(&"busy".into(), task("busy")));
        assert_eq!(["busy", "quiet"].map(|namespace| queue.has_room(&namespace.into())), [false, true]);
        queue.push(&"quiet".into(), task("quiet"));

        let mut order = Vec::new();
        for _ in 0..3 {
            queue.start_waiting(1, Instant::now());
            order.push(std::future::poll_fn(|context| queue.poll_finished(context)).await.unwrap());
        }
        assert_eq!(order, ["busy", "quiet", "busy"]);
    }

    #[test]
    fn what_waits_is_bounded_by_one_task_for_each_namespace() {
        let mut queue = WriteQueue::new(8);
        for namespace in (0..500).map(|number| Name::from(number.to_string().as_str())) {
            while queue.has_room(&namespace) {
                queue.push(&namespace, task(""));
            }
        }
        assert_eq!(queue.depth(), MAX_WAITING + (500 - MAX_WAITING / 8));
    }
}
