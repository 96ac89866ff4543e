//! The state machine: from what is stored and what the pods show, to what should be stored next.

use berth_api::Name;
use berth_api::volcano::Command;
use berth_core::truncated;
use berth_core::write::Severity;
use jiff::{SignedDuration, Timestamp};

use crate::gang;
use crate::incident::{Incident, Survey};
use crate::member::PodPhase;
use crate::memory::{Course, Memory};
use crate::policy::{self, Action, PolicyEvent};
use crate::roster::{Roster, Standing};

pub(crate) struct Circumstances<'a> {
    /// The oldest that has not been acted on.
    pub command: Option<&'a Command>,
    /// The phase of its PodGroup, if it has one.
    pub group_phase: Option<&'a str>,
    /// Why it has no quota, if it needs some.
    pub denial: Option<&'a str>,
    /// How long it may stay partly placed.
    pub gang_timeout: Option<SignedDuration>,
    /// Since when the API server has refused to make its pods.
    pub refused_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// What to count and tell once a decision is stored.
#[derive(Debug)]
pub(crate) struct Deed {
    pub decision: &'static str,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

pub(crate) struct Decision {
    pub memory: Memory,
    pub deeds: Vec<Deed>,
    pub wake_at: Option<Timestamp>,
}

pub(crate) fn decide(roster: &Roster, around: &Circumstances) -> Decision {
    let job = roster.job;
    let mut machine = Machine { roster, memory: job.memory.clone(), deeds: Vec::new() };
    machine.memory.assign_to(&job.metadata);
    let (mut incidents, mut wake_at) = (Vec::new(), None);
    if job.flaw.is_none() && job.memory.course.is_active() {
        machine.memory.tidy(&job.plan);
        let is_gang_broken = around.group_phase == Some("Unknown") && job.memory.course != Course::Restart;
        (incidents, wake_at) = Survey::of(roster, &mut machine.memory, is_gang_broken, around.now);
    }
    around.command.into_iter().for_each(|command| machine.obey(command));
    incidents.iter().for_each(|incident| machine.react(incident));
    if machine.memory.course == Course::Run && job.flaw.is_none() {
        machine.conclude();
    }
    if let Some(why) = around.denial.filter(|_| machine.has_pods()) {
        machine.stop_all(machine.memory.course, "Preempted", why.to_owned());
        machine.tell("preempt", Severity::Normal, "Preempted");
    }
    if let Some(timeout) = around.gang_timeout.filter(|_| machine.memory.course == Course::Run) {
        wake_at = wake_at.into_iter().chain(machine.mind_gang(timeout, around)).min();
    }
    machine.end_restart(around);
    machine.record_last_outcomes();
    if job.flaw.is_none() {
        machine.memory.tidy(&job.plan);
    }
    Decision { memory: machine.memory, deeds: machine.deeds, wake_at }
}

struct Machine<'a> {
    roster: &'a Roster<'a>,
    memory: Memory,
    deeds: Vec<Deed>,
}

impl Machine<'_> {
    fn obey(&mut self, command: &Command) {
        self.memory.command = command.metadata.uid.clone();
        let name = &command.metadata.name;
        let said = [&*command.reason, &command.message].into_iter().filter(|text| !text.is_empty());
        let account = said.fold(format!("Command {name} was issued"), |account, text| format!("{account}: {text}"));
        let action = policy::parse::<Action>(&command.action).filter(|action| !action.is_targeted());
        let (severity, message) = match action {
            Some(action) if self.apply(action, "CommandIssued", &account) => (Severity::Normal, account),
            Some(action) => (Severity::Normal, format!("{account}, and {action:?} has no effect in this phase")),
            None => (Severity::Warning, format!("{account}, but {:?} is no action on a whole Job", command.action)),
        };
        self.deeds.push(Deed { decision: "command", severity, reason: "CommandIssued", message });
    }

    fn react(&mut self, incident: &Incident) {
        let Incident { event, action, task, pods, account, .. } = incident;
        if self.memory.version != self.roster.job.memory.version {
            // All pods have just been stopped.
            return task.iter().for_each(|task| self.reopen(*event, &task.name, pods.iter().copied()));
        }
        let reason = format!("{event:?}");
        let Some(task) = task.filter(|_| action.is_targeted()) else {
            self.apply(*action, &reason, account);
            return;
        };
        let targets: Vec<u32> = match action {
            Action::RestartTask => task.targets(*action, 0).collect(),
            _ => pods.iter().flat_map(|index| task.targets(*action, *index)).collect(),
        };
        let is_new = self.memory.course == Course::Run;
        if targets.is_empty() || (is_new && !self.charge_retry(account)) {
            return;
        }
        let known = self.memory.task_mut(&task.name);
        known.handled.clear();
        for index in &targets {
            [&mut known.succeeded, &mut known.failed, &mut known.seen]
                .into_iter()
                .for_each(|set| _ = set.remove(index));
            known.restarting.insert(*index);
        }
        for timer in self.memory.timers.iter_mut().filter(|timer| timer.task == task.name) {
            targets.iter().for_each(|index| _ = timer.pods.remove(index));
        }
        if is_new {
            self.take(Course::RestartPart, &reason, format!("{account}, so {action:?}"));
            self.tell("restart", Severity::Normal, "ExecuteAction");
        }
    }

    /// For an action on the whole Job. Returns whether it had an effect.
    fn apply(&mut self, action: Action, reason: &str, account: &str) -> bool {
        let (course, decision) = match (action, self.memory.course) {
            (Action::ResumeJob, Course::Abort) => (Course::Restart, "resume"),
            (_, course) if !course.is_active() => return false,
            (Action::AbortJob, _) => (Course::Abort, "abort"),
            (Action::TerminateJob, _) => (Course::Terminate, "terminate"),
            (Action::CompleteJob, _) => (Course::Complete, "complete"),
            (Action::RestartJob, course) => {
                // A restart that is under way has been paid for.
                if course == Course::Run && !self.charge_retry(account) {
                    return true;
                }
                self.memory.tasks.clear();
                (Course::Restart, "restart")
            }
            _ => return false,
        };
        self.stop_all(course, reason, format!("{account}, so {action:?}"));
        self.tell(decision, Severity::Normal, "ExecuteAction");
        true
    }

    /// Returns false if the Job has failed instead.
    fn charge_retry(&mut self, account: &str) -> bool {
        let plan = &self.roster.job.plan;
        self.memory.retries = self.memory.retries.saturating_add(1);
        if self.memory.retries < plan.max_retry || self.roster.job.flaw.is_some() {
            return true;
        }
        let message = format!("{account}, and it has had the {} runs that maxRetry allows", plan.max_retry);
        self.stop_all(Course::Fail, "MaxRetryReached", message);
        self.tell("fail", Severity::Warning, "MaxRetryReached");
        false
    }

    /// Dooms every pod whose outcome is not recorded.
    fn stop_all(&mut self, course: Course, reason: &str, message: String) {
        for known in self.memory.tasks.values_mut() {
            known.seen.clear();
            known.restarting.clear();
        }
        self.memory.version = self.memory.version.saturating_add(1);
        self.memory.backoff_until = None;
        self.take(if course == Course::RestartPart { Course::Restart } else { course }, reason, message);
        for timer in std::mem::take(&mut self.memory.timers) {
            self.reopen(timer.event, &timer.task, timer.pods.iter().copied());
        }
    }

    /// An event whose action never came must not count as dealt with, should the Job run again.
    fn reopen(&mut self, event: PolicyEvent, task: &Name, pods: impl Iterator<Item = u32>) {
        if !self.memory.course.is_final() {
            let known = self.memory.task_mut(task);
            known.handled.retain(|handled| *handled != event);
            pods.filter(|_| event == PolicyEvent::PodFailed).for_each(|index| _ = known.failed.remove(&index));
        }
    }

    fn take(&mut self, course: Course, reason: &str, message: String) {
        (self.memory.course, self.memory.reason) = (course, reason.into());
        self.memory.message = truncated(&message, 512).to_owned();
    }

    fn tell(&mut self, decision: &'static str, severity: Severity, reason: &'static str) {
        self.deeds.push(Deed { decision, severity, reason, message: self.memory.message.clone() });
    }

    fn has_pods(&self) -> bool {
        self.roster.live(&self.memory).next().is_some()
    }

    /// The completion rules.
    fn conclude(&mut self) {
        let (plan, counts) = (&self.roster.job.plan, self.roster.count(&self.memory));
        let (total, succeeded, failed) = (plan.total(), counts.of(PodPhase::Succeeded), counts.of(PodPhase::Failed));
        let has_started = self.roster.job.status.state.phase == "Running" || counts.started() >= plan.min_available;
        let has_enough = plan.min_success.is_some_and(|least| succeeded >= least);
        // A policy that has been put off must still get its turn.
        let is_over = succeeded + failed == total && self.memory.timers.is_empty();
        if total == 0 || !has_started || !(has_enough || is_over) {
            return;
        }
        let binds_tasks = plan.min_available >= plan.tasks.iter().map(|task| task.min_available).sum();
        let short =
            plan.tasks.iter().find(|task| self.memory.task(&task.name).succeeded.len() < task.min_available as usize);
        let lack = match (short.filter(|_| binds_tasks), plan.min_success) {
            _ if has_enough => None,
            (Some(task), _) => Some(format!("task {} needs {}", task.name, task.min_available)),
            (None, Some(least)) => Some(format!("minSuccess is {least}")),
            (None, None) => (succeeded < plan.min_available).then(|| format!("minAvailable is {}", plan.min_available)),
        };
        let tally = format!("{succeeded} of {total} pods have succeeded");
        if let Some(lack) = lack {
            self.stop_all(Course::Fail, "PodsFailed", format!("{tally} and {failed} have failed, but {lack}"));
            self.tell("fail", Severity::Warning, "PodsFailed");
        } else {
            self.stop_all(Course::Succeed, "PodsSucceeded", tally);
            self.deeds.push(Deed {
                decision: "complete",
                severity: Severity::Normal,
                reason: "",
                message: String::new(),
            });
        }
    }

    /// Returns when a gang that is partly placed will have been so for too long.
    fn mind_gang(&mut self, timeout: SignedDuration, around: &Circumstances) -> Option<Timestamp> {
        let (since, placed) = gang::partly_placed_since(self.roster, &self.memory, around.refused_since)?;
        let deadline = berth_core::after(since, timeout);
        if around.now < deadline {
            return Some(deadline);
        }
        let job = self.roster.job;
        let until = berth_core::after(around.now, gang::backoff(timeout, self.memory.releases, &job.metadata.uid));
        let message = format!(
            "Only {placed} of the {} pods that it needs were placed within {} s. It has let go of them, and tries again at {until:.0}",
            job.plan.min_available,
            timeout.as_secs(),
        );
        self.stop_all(Course::Run, "PartlyPlaced", message);
        (self.memory.releases, self.memory.backoff_until) =
            (self.memory.releases.saturating_add(1), Some(until.into()));
        self.tell("release", Severity::Warning, "PartlyPlaced");
        None
    }

    /// Once the status has shown the restart, and all that it hit is gone.
    fn end_restart(&mut self, around: &Circumstances) {
        let (job, memory) = (self.roster.job, &mut self.memory);
        let is_shown = job.status.state.phase == "Restarting"
            && (job.status.version, job.status.retry_count) == (memory.version, memory.retries);
        let is_clear = match memory.course {
            Course::Restart => around.group_phase.is_none() && !self.roster.has_leftovers(memory),
            Course::RestartPart => {
                !self.roster.pods.iter().any(|pod| memory.task(&pod.task).restarting.contains(&pod.index))
            }
            _ => false,
        };
        if is_shown && is_clear && self.roster.expected.is_empty() && *memory == job.memory {
            memory.tasks.values_mut().for_each(|known| known.restarting.clear());
            memory.course = Course::Run;
        }
    }

    /// A pod that ended by itself just as the Job did is kept and counted.
    fn record_last_outcomes(&mut self) {
        if !self.memory.course.is_final() || self.roster.job.flaw.is_some() {
            return;
        }
        let is_of_last_run = |version: u32| version.saturating_add(1) >= self.memory.version;
        let doomed = self.roster.with(&self.memory, Standing::Doomed);
        let ended: Vec<_> = doomed
            .filter(|pod| pod.has_ended() && pod.deleted_at.is_none() && !pod.is_evicted && is_of_last_run(pod.version))
            .collect();
        for pod in ended {
            let known = self.memory.task_mut(&pod.task);
            if pod.phase == PodPhase::Succeeded { &mut known.succeeded } else { &mut known.failed }.insert(pod.index);
        }
    }
}
