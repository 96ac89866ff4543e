//! Events, derived from the state of pods, so that none depends on having been seen as it happened.

use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use crate::index_set::IndexSet;
use crate::member::{Member, PodPhase};
use crate::memory::{Memory, Timer};
use crate::names;
use crate::plan::Task;
use crate::policy::{Action, PolicyEvent};
use crate::roster::{Roster, Standing, standing};

/// An event whose policy calls for its action now.
pub(crate) struct Incident<'a> {
    pub at: Timestamp,
    pub event: PolicyEvent,
    pub action: Action,
    pub task: Option<&'a Task>,
    pub pods: Vec<u32>,
    /// What happened, for people.
    pub account: String,
}

/// Records in `memory` what is new, and collects what that calls for. Both are stored in one write.
pub(crate) struct Survey<'a, 'm> {
    roster: &'m Roster<'a>,
    memory: &'m mut Memory,
    now: Timestamp,
    incidents: Vec<Incident<'a>>,
    wake_at: Option<Timestamp>,
}

impl<'a, 'm> Survey<'a, 'm> {
    /// Returns the incidents, earliest first, and when time alone will bring another.
    pub(crate) fn of(
        roster: &'m Roster<'a>,
        memory: &'m mut Memory,
        is_gang_broken: bool,
        now: Timestamp,
    ) -> (Vec<Incident<'a>>, Option<Timestamp>) {
        let mut survey = Self { roster, memory, now, incidents: Vec::new(), wake_at: None };
        for task in &roster.job.plan.tasks {
            let current: Vec<_> =
                roster.of(task).filter(|pod| standing(roster.job, survey.memory, pod) == Standing::Current).collect();
            survey.vanished(task);
            current.iter().for_each(|pod| survey.pod(task, pod));
            survey.task(task, &current);
        }
        if !std::mem::replace(&mut survey.memory.unknown_handled, false) && is_gang_broken {
            survey.raise(PolicyEvent::Unknown, None, &[], now);
        }
        survey.memory.unknown_handled =
            is_gang_broken && roster.job.plan.policy(None, PolicyEvent::Unknown, &[]).is_some();
        survey.timers();
        survey.incidents.sort_by_key(|incident| (incident.at, incident.event));
        (survey.incidents, survey.wake_at)
    }

    fn vanished(&mut self, task: &'a Task) {
        let known = self.memory.task(&task.name);
        let gone = |set: &IndexSet| -> Vec<u32> {
            set.iter().copied().filter(|it| self.roster.at(task, *it).is_none()).collect()
        };
        let (unseen, failures) = (gone(&known.seen), gone(&known.failed));
        for index in unseen {
            self.memory.task_mut(&task.name).seen.remove(&index);
            self.raise(PolicyEvent::PodEvicted, Some((task, index)), &[], self.now);
        }
        // Deleting a failed pod while its timer runs asks for a new one, which can stop the timer.
        for index in failures {
            if self.memory.has_timer(PolicyEvent::PodFailed, &task.name, index) {
                self.memory.task_mut(&task.name).failed.remove(&index);
            }
        }
    }

    fn pod(&mut self, task: &'a Task, pod: &Member) {
        let (slot, ended_at) = (Some((task, pod.index)), pod.finished_at.unwrap_or(self.now));
        let known = self.memory.task_mut(&task.name);
        let was_seen = known.seen.remove(&pod.index);
        // Without either mark, its end has been dealt with before.
        let is_news = pod.has_finalizer() || was_seen || pod.deleted_at.is_none();
        match pod.phase {
            _ if pod.is_evicted && is_news => {
                return self.raise(PolicyEvent::PodEvicted, slot, &[], pod.deleted_at.unwrap_or(ended_at));
            }
            _ if pod.is_evicted || !is_news => return,
            PodPhase::Succeeded => drop(known.succeeded.insert(pod.index)),
            PodPhase::Failed => {
                known.failed.insert(pod.index);
                return self.raise(PolicyEvent::PodFailed, slot, &pod.exit_codes, ended_at);
            }
            _ => {
                let is_minded = self.roster.job.plan.policy(Some(task), PolicyEvent::PodEvicted, &[]).is_some();
                // Not while pods are being made, or each would cost a write.
                if was_seen || (is_minded && self.roster.expected.is_empty()) {
                    known.seen.insert(pod.index);
                }
            }
        }
        if pod.phase == PodPhase::Pending {
            return self.raise(PolicyEvent::PodPending, slot, &[], pod.created_at);
        }
        let is_cancelled = |timer: &&mut Timer| {
            timer.task == task.name && matches!(timer.event, PolicyEvent::PodFailed | PolicyEvent::PodEvicted)
        };
        self.memory.timers.iter_mut().filter(is_cancelled).for_each(|timer| _ = timer.pods.remove(&pod.index));
    }

    fn task(&mut self, task: &'a Task, current: &[&Member]) {
        let live = || current.iter().filter(|pod| pod.is_live());
        let has_failed = live().fold(0, |sum: u32, pod| sum.saturating_add(pod.restarts)) >= task.max_retry;
        let worst = live().max_by_key(|pod| pod.restarts).filter(|_| has_failed).map(|pod| (pod.index, self.now));
        let is_complete = task.replicas > 0 && self.memory.task(&task.name).succeeded.len() == task.replicas as usize;
        let last = self.roster.of(task).filter_map(|pod| Some((pod.finished_at?, pod.index))).max();
        let last = is_complete.then(|| last.map_or((0, self.now), |(at, index)| (index, at)));

        let handled = std::mem::take(&mut self.memory.task_mut(&task.name).handled);
        for (event, cause) in [(PolicyEvent::TaskCompleted, last), (PolicyEvent::TaskFailed, worst)] {
            let Some((index, at)) = cause.filter(|_| self.roster.job.plan.policy(Some(task), event, &[]).is_some())
            else {
                continue;
            };
            self.memory.task_mut(&task.name).handled.push(event);
            if !handled.contains(&event) {
                self.raise(event, Some((task, index)), &[], at);
            }
        }
    }

    fn raise(&mut self, event: PolicyEvent, slot: Option<(&'a Task, u32)>, exit_codes: &[i32], at: Timestamp) {
        let (task, pods) = (slot.map(|(task, _)| task), Vec::from_iter(slot.map(|(_, index)| index)));
        let Some(policy) = self.roster.job.plan.policy(task, event, exit_codes) else { return };
        if slot.is_some_and(|(task, index)| self.memory.has_timer(event, &task.name, index)) {
            return;
        }
        let due = after(at, policy.timeout.unwrap_or_default());
        if policy.timeout.is_none() || due <= self.now {
            let codes = exit_codes.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
            let detail = if codes.is_empty() { codes } else { format!(" with exit code {codes}") };
            let account = self.account(event, task, &pods) + &detail;
            self.incidents.push(Incident { at: due, event, action: policy.action, task, pods, account });
        } else if event == PolicyEvent::PodPending {
            self.wake_at = self.wake_at.into_iter().chain([due]).min();
        } else {
            // Stored times have whole seconds, and a timer must not fire early.
            let due = after(due, SignedDuration::from_nanos(999_999_999)).into();
            let task = task.map(|task| task.name.clone()).unwrap_or_default();
            let mut timer = Timer { event, action: policy.action, due, task, pods: IndexSet::default() };
            timer.pods.extend(pods);
            self.memory.add_timer(timer);
        }
    }

    fn timers(&mut self) {
        self.memory.tidy(&self.roster.job.plan);
        let now = self.now;
        for timer in self.memory.timers.extract_if(.., |timer| timer.due_at() <= now).collect::<Vec<_>>() {
            let (task, pods) = (self.roster.job.plan.task(&timer.task), Vec::from_iter(timer.pods.iter().copied()));
            let account = self.account(timer.event, task, &pods) + ", and its timeout has passed";
            self.incidents.push(Incident {
                at: timer.due_at(),
                event: timer.event,
                action: timer.action,
                task,
                pods,
                account,
            });
        }
        self.wake_at = self.memory.timers.iter().map(Timer::due_at).chain(self.wake_at).min();
    }

    fn account(&self, event: PolicyEvent, task: Option<&Task>, pods: &[u32]) -> String {
        let task = task.map_or("", |task| &task.name);
        let pod = names::pod(&self.roster.job.plan.name, task, pods.first().copied().unwrap_or(0));
        match event {
            PolicyEvent::PodFailed => format!("Pod {pod} failed"),
            PolicyEvent::PodEvicted => format!("Pod {pod} was evicted"),
            PolicyEvent::PodPending => format!("Pod {pod} has been pending for too long"),
            PolicyEvent::TaskCompleted => format!("Task {task} has completed"),
            PolicyEvent::TaskFailed => format!("The containers of task {task} have restarted too often"),
            PolicyEvent::Unknown | PolicyEvent::JobUpdated | PolicyEvent::Any => {
                "Some pods run, and the rest cannot be scheduled".into()
            }
        }
    }
}
