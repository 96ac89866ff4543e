//! The state machine: from what is stored and what the pods show, to what should be stored next.

use berth_api::Name;
use berth_api::meta::ObjectReference;
use berth_api::volcano::{Command, VOLCANO_JOB};
use berth_core::truncated;
use berth_core::write::{Event, Severity};
use jiff::{SignedDuration, Timestamp};

use crate::gang;
use crate::job_pods::{Disposition, JobPods};
use crate::pod_record::PodPhase;
use crate::policy::{self, PolicyAction, PolicyEvent};
use crate::stored_state::{StoredState, TargetPhase};
use crate::trigger::{EventDetector, Trigger};

pub(crate) struct DecisionInputs<'a> {
    /// The oldest that has not been acted on.
    pub command: Option<&'a Command>,
    /// The phase of its PodGroup, if it has one.
    pub group_phase: Option<&'a str>,
    /// Why it has no quota, if it needs some.
    pub quota_denial: Option<&'a str>,
    /// How long it may stay partly placed.
    pub gang_timeout: Option<SignedDuration>,
    /// Since when the API server has refused to make its pods.
    pub refused_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// What to count and tell once a decision is stored.
#[derive(Debug)]
pub(crate) struct Effect {
    pub decision: &'static str,
    pub event: Option<Event>,
}

pub(crate) struct Decision {
    pub state: StoredState,
    pub effects: Vec<Effect>,
    pub wake_at: Option<Timestamp>,
}

pub(crate) fn decide(job_pods: &JobPods, inputs: &DecisionInputs) -> Decision {
    let job = job_pods.job;
    let mut machine = StateMachine { job_pods, state: job.stored_state.clone(), effects: Vec::new() };
    machine.state.assign_to(&job.metadata);
    let (mut triggers, mut wake_at) = (Vec::new(), None);
    if job.spec_error.is_none() && job.stored_state.target_phase.is_active() {
        machine.state.prune(&job.spec);
        let is_pod_group_unknown =
            inputs.group_phase == Some("Unknown") && job.stored_state.target_phase != TargetPhase::Restart;
        (triggers, wake_at) = EventDetector::detect(job_pods, &mut machine.state, is_pod_group_unknown, inputs.now);
    }
    if let Some(command) = inputs.command {
        machine.apply_command(command);
    }
    triggers.iter().for_each(|trigger| machine.apply_trigger(trigger));
    if machine.state.target_phase == TargetPhase::Run && job.spec_error.is_none() {
        machine.apply_completion_rules();
    }
    if let Some(why) = inputs.quota_denial.filter(|_| machine.has_live_pods()) {
        machine.stop_all(machine.state.target_phase, "Preempted", why.to_owned());
        machine.add_effect("preempt", Severity::Normal, "Preempted");
    }
    if let Some(timeout) = inputs.gang_timeout.filter(|_| machine.state.target_phase == TargetPhase::Run) {
        wake_at = wake_at.into_iter().chain(machine.check_gang_timeout(timeout, inputs)).min();
    }
    machine.finish_restart(inputs);
    machine.record_last_outcomes();
    if job.spec_error.is_none() {
        machine.state.prune(&job.spec);
    }
    Decision { state: machine.state, effects: machine.effects, wake_at }
}

struct StateMachine<'a> {
    job_pods: &'a JobPods<'a>,
    state: StoredState,
    effects: Vec<Effect>,
}

impl StateMachine<'_> {
    fn apply_command(&mut self, command: &Command) {
        self.state.command = command.metadata.uid.clone();
        let name = &command.metadata.name;
        let details = [&*command.reason, &command.message].into_iter().filter(|text| !text.is_empty());
        let cause = details.fold(format!("Command {name} was issued"), |cause, text| format!("{cause}: {text}"));
        let action = policy::parse::<PolicyAction>(&command.action).filter(|action| !action.is_targeted());
        let (severity, message) = match action {
            Some(action) if self.apply_job_action(action, "CommandIssued", &cause) => (Severity::Normal, cause),
            Some(action) => (Severity::Normal, format!("{cause}, and {action:?} has no effect in this phase")),
            None => (Severity::Warning, format!("{cause}, but {:?} is no action on a whole Job", command.action)),
        };
        self.effects.push(Effect { decision: "command", event: Some(self.event(severity, "CommandIssued", message)) });
    }

    fn apply_trigger(&mut self, trigger: &Trigger) {
        let Trigger { event, action, task, pods, cause, .. } = trigger;
        if self.state.version != self.job_pods.job.stored_state.version {
            // All pods have just been stopped.
            if let Some(task) = task {
                self.mark_unhandled(*event, &task.name, pods.iter().copied());
            }
            return;
        }
        let reason = format!("{event:?}");
        let Some(task) = task.filter(|_| action.is_targeted()) else {
            self.apply_job_action(*action, &reason, cause);
            return;
        };
        let targets: Vec<u32> = match action {
            PolicyAction::RestartTask => task.targets(*action, 0).collect(),
            _ => pods.iter().flat_map(|index| task.targets(*action, *index)).collect(),
        };
        let is_new = self.state.target_phase == TargetPhase::Run;
        if targets.is_empty() || (is_new && !self.charge_retry(cause)) {
            return;
        }
        let task_state = self.state.task_mut(&task.name);
        task_state.handled.clear();
        for index in &targets {
            [&mut task_state.succeeded, &mut task_state.failed, &mut task_state.seen]
                .into_iter()
                .for_each(|set| _ = set.remove(index));
            task_state.restarting.insert(*index);
        }
        for timer in self.state.timers.iter_mut().filter(|timer| timer.task == task.name) {
            targets.iter().for_each(|index| _ = timer.pods.remove(index));
        }
        if is_new {
            self.set_target_phase(TargetPhase::RestartPart, &reason, format!("{cause}, so {action:?}"));
            self.add_effect("restart", Severity::Normal, "ExecuteAction");
        }
    }

    /// For an action on the whole Job. Returns whether it had an effect.
    fn apply_job_action(&mut self, action: PolicyAction, reason: &str, cause: &str) -> bool {
        let (target_phase, decision) = match (action, self.state.target_phase) {
            (PolicyAction::ResumeJob, TargetPhase::Abort) => (TargetPhase::Restart, "resume"),
            (_, target_phase) if !target_phase.is_active() => return false,
            (PolicyAction::AbortJob, _) => (TargetPhase::Abort, "abort"),
            (PolicyAction::TerminateJob, _) => (TargetPhase::Terminate, "terminate"),
            (PolicyAction::CompleteJob, _) => (TargetPhase::Complete, "complete"),
            (PolicyAction::RestartJob, target_phase) => {
                // A restart that is under way has been paid for.
                if target_phase == TargetPhase::Run && !self.charge_retry(cause) {
                    return true;
                }
                self.state.tasks.clear();
                (TargetPhase::Restart, "restart")
            }
            _ => return false,
        };
        self.stop_all(target_phase, reason, format!("{cause}, so {action:?}"));
        self.add_effect(decision, Severity::Normal, "ExecuteAction");
        true
    }

    /// Returns false if the Job has failed instead.
    fn charge_retry(&mut self, cause: &str) -> bool {
        let job_spec = &self.job_pods.job.spec;
        self.state.retries = self.state.retries.saturating_add(1);
        if self.state.retries < job_spec.max_retry || self.job_pods.job.spec_error.is_some() {
            return true;
        }
        let message = format!("{cause}, and it has had the {} runs that maxRetry allows", job_spec.max_retry);
        self.stop_all(TargetPhase::Fail, "MaxRetryReached", message);
        self.add_effect("fail", Severity::Warning, "MaxRetryReached");
        false
    }

    /// Dooms every pod whose outcome is not recorded.
    fn stop_all(&mut self, target_phase: TargetPhase, reason: &str, message: String) {
        for task_state in self.state.tasks.values_mut() {
            task_state.seen.clear();
            task_state.restarting.clear();
        }
        self.state.version = self.state.version.saturating_add(1);
        self.state.backoff_until = None;
        self.set_target_phase(
            if target_phase == TargetPhase::RestartPart { TargetPhase::Restart } else { target_phase },
            reason,
            message,
        );
        for timer in std::mem::take(&mut self.state.timers) {
            self.mark_unhandled(timer.event, &timer.task, timer.pods.iter().copied());
        }
    }

    /// An event whose action never came must not count as dealt with, should the Job run again.
    fn mark_unhandled(&mut self, event: PolicyEvent, task: &Name, pods: impl Iterator<Item = u32>) {
        if !self.state.target_phase.is_final() {
            let task_state = self.state.task_mut(task);
            task_state.handled.retain(|handled| *handled != event);
            pods.filter(|_| event == PolicyEvent::PodFailed).for_each(|index| _ = task_state.failed.remove(&index));
        }
    }

    fn set_target_phase(&mut self, target_phase: TargetPhase, reason: &str, message: String) {
        (self.state.target_phase, self.state.reason) = (target_phase, reason.into());
        self.state.message = truncated(&message, 512).to_owned();
    }

    fn add_effect(&mut self, decision: &'static str, severity: Severity, reason: &'static str) {
        self.effects.push(Effect { decision, event: Some(self.event(severity, reason, self.state.message.clone())) });
    }

    fn event(&self, severity: Severity, reason: &'static str, message: String) -> Event {
        let job = ObjectReference::to(VOLCANO_JOB, &self.job_pods.job.metadata.revision());
        Event { severity, ..Event::normal(job, reason, message) }
    }

    fn has_live_pods(&self) -> bool {
        self.job_pods.live(&self.state).next().is_some()
    }

    /// The completion rules.
    fn apply_completion_rules(&mut self) {
        let (job_spec, counts) = (&self.job_pods.job.spec, self.job_pods.count(&self.state));
        let (total, succeeded, failed) =
            (job_spec.total(), counts.in_phase(PodPhase::Succeeded), counts.in_phase(PodPhase::Failed));
        let has_started =
            self.job_pods.job.status.state.phase == "Running" || counts.started() >= job_spec.min_available;
        let has_enough = job_spec.min_success.is_some_and(|least| succeeded >= least);
        // A policy that has been put off must still get its turn.
        let is_over = succeeded + failed == total && self.state.timers.is_empty();
        if total == 0 || !has_started || !(has_enough || is_over) {
            return;
        }
        let task_minimums_apply = job_spec.min_available >= job_spec.tasks.iter().map(|task| task.min_available).sum();
        let short_task = job_spec
            .tasks
            .iter()
            .find(|task| self.state.task(&task.name).succeeded.len() < task.min_available as usize);
        let shortfall = match (short_task.filter(|_| task_minimums_apply), job_spec.min_success) {
            _ if has_enough => None,
            (Some(task), _) => Some(format!("task {} needs {}", task.name, task.min_available)),
            (None, Some(least)) => Some(format!("minSuccess is {least}")),
            (None, None) => {
                (succeeded < job_spec.min_available).then(|| format!("minAvailable is {}", job_spec.min_available))
            }
        };
        let summary = format!("{succeeded} of {total} pods have succeeded");
        if let Some(shortfall) = shortfall {
            self.stop_all(
                TargetPhase::Fail,
                "PodsFailed",
                format!("{summary} and {failed} have failed, but {shortfall}"),
            );
            self.add_effect("fail", Severity::Warning, "PodsFailed");
        } else {
            self.stop_all(TargetPhase::Succeed, "PodsSucceeded", summary);
            self.effects.push(Effect { decision: "complete", event: None });
        }
    }

    /// Returns when a gang that is partly placed will have been so for too long.
    fn check_gang_timeout(&mut self, timeout: SignedDuration, inputs: &DecisionInputs) -> Option<Timestamp> {
        let (since, placed) = gang::partly_placed_since(self.job_pods, &self.state, inputs.refused_since)?;
        let deadline = berth_core::after(since, timeout);
        if inputs.now < deadline {
            return Some(deadline);
        }
        let job = self.job_pods.job;
        let until = berth_core::after(inputs.now, gang::backoff(timeout, self.state.releases, &job.metadata.uid));
        let message = format!(
            "Only {placed} of the {} pods that it needs were placed within {} s. It has let go of them, and tries again at {until:.0}",
            job.spec.min_available,
            timeout.as_secs(),
        );
        self.stop_all(TargetPhase::Run, "PartlyPlaced", message);
        (self.state.releases, self.state.backoff_until) = (self.state.releases.saturating_add(1), Some(until.into()));
        self.add_effect("release", Severity::Warning, "PartlyPlaced");
        None
    }

    /// Once the status has shown the restart, and all that it hit is gone.
    fn finish_restart(&mut self, inputs: &DecisionInputs) {
        let (job, state) = (self.job_pods.job, &mut self.state);
        let is_shown = job.status.state.phase == "Restarting"
            && (job.status.version, job.status.retry_count) == (state.version, state.retries);
        let is_clear = match state.target_phase {
            TargetPhase::Restart => inputs.group_phase.is_none() && !self.job_pods.has_pods_of_earlier_version(state),
            TargetPhase::RestartPart => {
                !self.job_pods.all.iter().any(|pod| state.task(&pod.task).restarting.contains(&pod.index))
            }
            _ => false,
        };
        if is_shown && is_clear && self.job_pods.expected.is_empty() && *state == job.stored_state {
            state.tasks.values_mut().for_each(|task_state| task_state.restarting.clear());
            state.target_phase = TargetPhase::Run;
        }
    }

    /// A pod that ended by itself just as the Job did is kept and counted.
    fn record_last_outcomes(&mut self) {
        if !self.state.target_phase.is_final() || self.job_pods.job.spec_error.is_some() {
            return;
        }
        let is_of_last_run = |version: u32| version.saturating_add(1) >= self.state.version;
        let obsolete = self.job_pods.with_disposition(&self.state, Disposition::Obsolete);
        let ended: Vec<_> = obsolete
            .filter(|pod| pod.has_ended() && pod.deleted_at.is_none() && !pod.is_evicted && is_of_last_run(pod.version))
            .collect();
        for pod in ended {
            let task_state = self.state.task_mut(&pod.task);
            if pod.phase == PodPhase::Succeeded { &mut task_state.succeeded } else { &mut task_state.failed }
                .insert(pod.index);
        }
    }
}
