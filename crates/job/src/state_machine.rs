//! The Job's state machine, which computes the next stored state from the current one, the pods and a Command.
//!
//! Volcano's counterpart is the package `job/state`.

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

/// What a decision depends on, apart from the Job and its pods.
pub(crate) struct DecisionInputs<'a> {
    /// The oldest Command that has not been executed.
    pub command: Option<&'a Command>,
    /// The phase of the Job's PodGroup, if it has one.
    pub group_phase: Option<&'a str>,
    /// Why the Job may have no pods, if it needs quota and has none.
    pub quota_denial: Option<&'a str>,
    /// How long the Job may have some pods scheduled, but fewer than `minAvailable`.
    pub gang_timeout: Option<SignedDuration>,
    /// Since when the API server has refused to create the Job's pods.
    pub refused_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// What to report once a decision is stored.
#[derive(Debug)]
pub(crate) struct Effect {
    /// The label of `berth_decisions_total` to count.
    pub decision: &'static str,
    pub event: Option<Event>,
}

pub(crate) struct Decision {
    pub state: StoredState,
    pub effects: Vec<Effect>,
    /// When a timeout will call for another decision, even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

/// Decides a Job's next stored state.
///
/// The steps are in order of precedence: the Command, the policies, the completion rules, the loss of quota, and the
/// gang timeout.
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

/// A decision that is being made: the next state, and its effects so far.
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
            Some(action) => {
                (Severity::Normal, format!("{cause}, but {action:?} has no effect in the Job's current phase"))
            }
            None => (
                Severity::Warning,
                format!("{cause}, but {:?} is not an action that applies to a whole Job", command.action),
            ),
        };
        self.effects.push(Effect { decision: "command", event: Some(self.event(severity, "CommandIssued", message)) });
    }

    /// Executes the action of a policy.
    fn apply_trigger(&mut self, trigger: &Trigger) {
        let Trigger { event, action, task, pods, cause, .. } = trigger;
        if self.state.version != self.job_pods.job.stored_state.version {
            // An earlier step of this decision has stopped all pods, so the action is not executed.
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
        // A restart that joins one in progress costs no further retry.
        let is_new_restart = self.state.target_phase == TargetPhase::Run;
        if targets.is_empty() || (is_new_restart && !self.charge_retry(cause)) {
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
        if is_new_restart {
            self.set_target_phase(
                TargetPhase::RestartPart,
                &reason,
                format!("{cause}, so the action {action:?} is taken"),
            );
            self.add_effect("restart", Severity::Normal, "ExecuteAction");
        }
    }

    /// Executes an action on the whole Job, and returns whether it had an effect.
    fn apply_job_action(&mut self, action: PolicyAction, reason: &str, cause: &str) -> bool {
        let (target_phase, decision) = match (action, self.state.target_phase) {
            (PolicyAction::ResumeJob, TargetPhase::Abort) => (TargetPhase::Restart, "resume"),
            (_, target_phase) if !target_phase.is_active() => return false,
            (PolicyAction::AbortJob, _) => (TargetPhase::Abort, "abort"),
            (PolicyAction::TerminateJob, _) => (TargetPhase::Terminate, "terminate"),
            (PolicyAction::CompleteJob, _) => (TargetPhase::Complete, "complete"),
            (PolicyAction::RestartJob, target_phase) => {
                // A restart that is in progress has already cost a retry.
                if target_phase == TargetPhase::Run && !self.charge_retry(cause) {
                    return true;
                }
                self.state.tasks.clear();
                (TargetPhase::Restart, "restart")
            }
            _ => return false,
        };
        self.stop_all(target_phase, reason, format!("{cause}, so the action {action:?} is taken"));
        self.add_effect(decision, Severity::Normal, "ExecuteAction");
        true
    }

    /// Counts a retry, and returns whether the Job may restart. If it has reached `maxRetry`, it is failed instead.
    fn charge_retry(&mut self, cause: &str) -> bool {
        let job_spec = &self.job_pods.job.spec;
        self.state.retries = self.state.retries.saturating_add(1);
        if self.state.retries < job_spec.max_retry || self.job_pods.job.spec_error.is_some() {
            return true;
        }
        let message = format!("{cause}, and the Job has used all {} runs that maxRetry allows", job_spec.max_retry);
        self.stop_all(TargetPhase::Fail, "MaxRetryReached", message);
        self.add_effect("fail", Severity::Warning, "MaxRetryReached");
        false
    }

    /// Sets the target phase and raises the version, so that every pod whose outcome is not recorded is deleted.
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

    /// Marks an event as unhandled because its action was not executed, so that it is raised again if the Job runs
    /// again.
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

    /// Adds an effect whose Event has the message of the current state.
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

    /// Completes or fails the Job if its pods' outcomes call for that, by Volcano's rules for `minSuccess` and
    /// `minAvailable`.
    fn apply_completion_rules(&mut self) {
        let (job_spec, counts) = (&self.job_pods.job.spec, self.job_pods.count(&self.state));
        let (total, succeeded, failed) =
            (job_spec.total(), counts.in_phase(PodPhase::Succeeded), counts.in_phase(PodPhase::Failed));
        let has_started =
            self.job_pods.job.status.state.phase == "Running" || counts.started() >= job_spec.min_available;
        let has_enough = job_spec.min_success.is_some_and(|least| succeeded >= least);
        // The Job does not end while a policy's timeout is running, since its action may restart pods.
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
            (Some(task), _) => Some(format!("task {} needs {} to succeed", task.name, task.min_available)),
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

    /// Releases the pods of a gang that has been partly scheduled for too long. If there is time left, returns the
    /// deadline.
    fn check_gang_timeout(&mut self, timeout: SignedDuration, inputs: &DecisionInputs) -> Option<Timestamp> {
        let (since, placed) = gang::partly_placed_since(self.job_pods, &self.state, inputs.refused_since)?;
        let deadline = berth_core::after(since, timeout);
        if inputs.now < deadline {
            return Some(deadline);
        }
        let job = self.job_pods.job;
        let until = berth_core::after(inputs.now, gang::backoff(timeout, self.state.releases, &job.metadata.uid));
        let message = format!(
            "Only {placed} of the {} pods that it needs were scheduled within {} s. Its pods are deleted to free their nodes, and are created again at {until:.0}",
            job.spec.min_available,
            timeout.as_secs(),
        );
        self.stop_all(TargetPhase::Run, "PartlyPlaced", message);
        (self.state.releases, self.state.backoff_until) = (self.state.releases.saturating_add(1), Some(until.into()));
        self.add_effect("release", Severity::Warning, "PartlyPlaced");
        None
    }

    /// Ends a restart once the status has shown it, and the pods and the PodGroup that it replaces have gone.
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

    /// Records the outcomes of pods that ended by themselves just as the Job did, so that they are kept and counted.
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
