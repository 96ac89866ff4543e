//! Derives policy events, such as `PodFailed`, from the current state of a Job's pods.
//!
//! Volcano raises them from watch events, and so misses what happens while it is down. Here none has to be seen as it
//! happens.

use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use crate::index_set::IndexSet;
use crate::job_pods::{Disposition, JobPods, disposition};
use crate::job_spec::Task;
use crate::names;
use crate::pod_record::{PodPhase, PodRecord};
use crate::policy::{PolicyAction, PolicyEvent};
use crate::stored_state::{StoredState, Timer};

/// A policy event whose action is due.
pub(crate) struct Trigger<'a> {
    pub at: Timestamp,
    pub event: PolicyEvent,
    pub action: PolicyAction,
    /// `None` for an event of the whole Job.
    pub task: Option<&'a Task>,
    /// The indexes of the task's pods that caused the event.
    pub pods: Vec<u32>,
    /// What happened, in words for the status and the Event.
    pub cause: String,
}

/// Finds the policy events of one Job, and marks them as handled in its next state.
///
/// The marks and the actions are stored in one write, so each event takes effect exactly once.
pub(crate) struct EventDetector<'a, 'm> {
    job_pods: &'m JobPods<'a>,
    state: &'m mut StoredState,
    now: Timestamp,
    triggers: Vec<Trigger<'a>>,
    wake_at: Option<Timestamp>,
}

impl<'a, 'm> EventDetector<'a, 'm> {
    /// Returns the triggers, earliest first, and when the next timeout runs out.
    pub(crate) fn detect(
        job_pods: &'m JobPods<'a>,
        state: &'m mut StoredState,
        is_pod_group_unknown: bool,
        now: Timestamp,
    ) -> (Vec<Trigger<'a>>, Option<Timestamp>) {
        let mut detector = Self { job_pods, state, now, triggers: Vec::new(), wake_at: None };
        for task in &job_pods.job.spec.tasks {
            let current: Vec<_> = job_pods
                .of_task(task)
                .filter(|pod| disposition(job_pods.job, detector.state, pod) == Disposition::Current)
                .collect();
            detector.check_vanished_pods(task);
            current.iter().for_each(|pod| detector.check_pod(task, pod));
            detector.check_task(task, &current);
        }
        if !std::mem::replace(&mut detector.state.unknown_handled, false) && is_pod_group_unknown {
            detector.raise(PolicyEvent::Unknown, None, &[], now);
        }
        detector.state.unknown_handled =
            is_pod_group_unknown && job_pods.job.spec.policy(None, PolicyEvent::Unknown, &[]).is_some();
        detector.fire_timers();
        detector.triggers.sort_by_key(|trigger| (trigger.at, trigger.event));
        (detector.triggers, detector.wake_at)
    }

    /// Handles the pods that the state knows of, and that no longer exist.
    fn check_vanished_pods(&mut self, task: &'a Task) {
        let task_state = self.state.task(&task.name);
        let gone = |set: &IndexSet| -> Vec<u32> {
            set.iter().copied().filter(|it| self.job_pods.get(task, *it).is_none()).collect()
        };
        let (vanished, failures) = (gone(&task_state.seen), gone(&task_state.failed));
        for index in vanished {
            self.state.task_mut(&task.name).seen.remove(&index);
            self.raise(PolicyEvent::PodEvicted, Some((task, index)), &[], self.now);
        }
        // If a failed pod is deleted while its timer runs, it is created again. The timer is cancelled if the new pod
        // runs.
        for index in failures {
            if self.state.has_timer(PolicyEvent::PodFailed, &task.name, index) {
                self.state.task_mut(&task.name).failed.remove(&index);
            }
        }
    }

    /// Records a pod's outcome and raises its event. A pod that has started cancels the timers of its predecessor.
    fn check_pod(&mut self, task: &'a Task, pod: &PodRecord) {
        let (replica, ended_at) = (Some((task, pod.index)), pod.finished_at.unwrap_or(self.now));
        let task_state = self.state.task_mut(&task.name);
        let was_seen = task_state.seen.remove(&pod.index);
        // A deleted pod that has no finalizer and is not in `seen` has been handled before.
        let is_unhandled = pod.has_finalizer() || was_seen || pod.deleted_at.is_none();
        match pod.phase {
            _ if pod.is_evicted && is_unhandled => {
                return self.raise(PolicyEvent::PodEvicted, replica, &[], pod.deleted_at.unwrap_or(ended_at));
            }
            _ if pod.is_evicted || !is_unhandled => return,
            PodPhase::Succeeded => drop(task_state.succeeded.insert(pod.index)),
            PodPhase::Failed => {
                task_state.failed.insert(pod.index);
                return self.raise(PolicyEvent::PodFailed, replica, &pod.exit_codes, ended_at);
            }
            _ => {
                let has_eviction_policy =
                    self.job_pods.job.spec.policy(Some(task), PolicyEvent::PodEvicted, &[]).is_some();
                // New pods are not added to `seen` while others are being created, since each would cost a write.
                if was_seen || (has_eviction_policy && self.job_pods.expected.is_empty()) {
                    task_state.seen.insert(pod.index);
                }
            }
        }
        if pod.phase == PodPhase::Pending {
            return self.raise(PolicyEvent::PodPending, replica, &[], pod.created_at);
        }
        let is_cancelled = |timer: &&mut Timer| {
            timer.task == task.name && matches!(timer.event, PolicyEvent::PodFailed | PolicyEvent::PodEvicted)
        };
        self.state.timers.iter_mut().filter(is_cancelled).for_each(|timer| _ = timer.pods.remove(&pod.index));
    }

    /// Raises `TaskCompleted` and `TaskFailed`, each once for as long as it holds.
    fn check_task(&mut self, task: &'a Task, current: &[&PodRecord]) {
        let live = || current.iter().filter(|pod| pod.is_live());
        let has_failed = live().fold(0, |sum: u32, pod| sum.saturating_add(pod.restarts)) >= task.max_retry;
        let most_restarted =
            live().max_by_key(|pod| pod.restarts).filter(|_| has_failed).map(|pod| (pod.index, self.now));
        let is_complete = task.replicas > 0 && self.state.task(&task.name).succeeded.len() == task.replicas as usize;
        let last = self.job_pods.of_task(task).filter_map(|pod| Some((pod.finished_at?, pod.index))).max();
        let last = is_complete.then(|| last.map_or((0, self.now), |(at, index)| (index, at)));

        let handled = std::mem::take(&mut self.state.task_mut(&task.name).handled);
        for (event, occurrence) in [(PolicyEvent::TaskCompleted, last), (PolicyEvent::TaskFailed, most_restarted)] {
            let Some((index, at)) =
                occurrence.filter(|_| self.job_pods.job.spec.policy(Some(task), event, &[]).is_some())
            else {
                continue;
            };
            self.state.task_mut(&task.name).handled.push(event);
            if !handled.contains(&event) {
                self.raise(event, Some((task, index)), &[], at);
            }
        }
    }

    /// Looks up the policy for an event that happened at `at`, and adds a trigger or, until its timeout has passed, a
    /// timer.
    ///
    /// `PodPending` needs no stored timer, since its deadline follows from the pod's creation time.
    fn raise(&mut self, event: PolicyEvent, replica: Option<(&'a Task, u32)>, exit_codes: &[i32], at: Timestamp) {
        let (task, pods) = (replica.map(|(task, _)| task), Vec::from_iter(replica.map(|(_, index)| index)));
        let Some(policy) = self.job_pods.job.spec.policy(task, event, exit_codes) else { return };
        if replica.is_some_and(|(task, index)| self.state.has_timer(event, &task.name, index)) {
            return;
        }
        let due = after(at, policy.timeout.unwrap_or_default());
        if policy.timeout.is_none() || due <= self.now {
            let codes = exit_codes.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
            let detail = if codes.is_empty() { codes } else { format!(" with exit code {codes}") };
            let cause = self.describe(event, task, &pods) + &detail;
            self.triggers.push(Trigger { at: due, event, action: policy.action, task, pods, cause });
        } else if event == PolicyEvent::PodPending {
            self.wake_at = self.wake_at.into_iter().chain([due]).min();
        } else {
            // Stored times have whole seconds, and a timer must not fire early.
            let due = after(due, SignedDuration::from_nanos(999_999_999)).into();
            let task = task.map(|task| task.name.clone()).unwrap_or_default();
            let mut timer = Timer { event, action: policy.action, due, task, pods: IndexSet::default() };
            timer.pods.extend(pods);
            self.state.add_timer(timer);
        }
    }

    /// Turns the timers that are due into triggers.
    fn fire_timers(&mut self) {
        self.state.prune(&self.job_pods.job.spec);
        let now = self.now;
        for timer in self.state.timers.extract_if(.., |timer| timer.due_at() <= now).collect::<Vec<_>>() {
            let (task, pods) = (self.job_pods.job.spec.task(&timer.task), Vec::from_iter(timer.pods.iter().copied()));
            let cause = self.describe(timer.event, task, &pods) + ", and its timeout has passed";
            self.triggers.push(Trigger {
                at: timer.due_at(),
                event: timer.event,
                action: timer.action,
                task,
                pods,
                cause,
            });
        }
        self.wake_at = self.state.timers.iter().map(Timer::due_at).chain(self.wake_at).min();
    }

    fn describe(&self, event: PolicyEvent, task: Option<&Task>, pods: &[u32]) -> String {
        let task = task.map_or("", |task| &task.name);
        let pod = names::pod(&self.job_pods.job.spec.name, task, pods.first().copied().unwrap_or(0));
        match event {
            PolicyEvent::PodFailed => format!("Pod {pod} failed"),
            PolicyEvent::PodEvicted => format!("Pod {pod} was evicted"),
            PolicyEvent::PodPending => format!("Pod {pod} has been pending for too long"),
            PolicyEvent::TaskCompleted => format!("Task {task} has completed"),
            PolicyEvent::TaskFailed => format!("The containers of task {task} have restarted too often"),
            PolicyEvent::Unknown | PolicyEvent::JobUpdated | PolicyEvent::Any => {
                "The PodGroup is Unknown: some pods run, and the rest cannot be scheduled".into()
            }
        }
    }
}
