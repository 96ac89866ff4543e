//! A look at a Job and all its pods: decides, stores the decision, and acts on what is stored.

use berth_api::volcano::{COMMAND, Command};
use berth_core::after;
use berth_core::write::{Change, Event, Propagation, merge_patch};
use berth_quota_rules::Grant;
use jiff::SignedDuration;
use serde_json::json;

use super::cooldown::PodWrite;
use super::reconciler::Reconciler;
use super::requests::RequestPurpose;
use super::{PodGroupRecord, Scheduler, SyncState, quota};
use crate::job_pods::{Disposition, JobPods, disposition};
use crate::job_record::{Job, JobDetails, JobRecord};
use crate::names::{ADOPT_ANNOTATION, STATE_ANNOTATION};
use crate::pod_record::{PodPhase, PodRecord};
use crate::state_machine::{self, Decision, DecisionInputs};
use crate::status::{self, Waiting};
use crate::stored_state::TargetPhase;

/// How long changes to the counters are gathered before they are written.
const STATUS_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

impl Reconciler<'_> {
    pub(super) fn reconcile(
        &mut self,
        job: Option<&JobRecord>,
        pods: Vec<&PodRecord>,
        group: &mut Option<Box<PodGroupRecord>>,
        sync_state: &mut Option<Box<SyncState>>,
    ) {
        match job.map(|record| (record, &record.details)) {
            None => pods.iter().for_each(|pod| self.release(pod)),
            Some((record, JobDetails::Unfinished(job))) => {
                self.reconcile_unfinished(record, job, pods, group, sync_state.get_or_insert_default())
            }
            Some((record, JobDetails::Finished { has_succeeded })) => {
                *sync_state = None;
                self.reconcile_finished(record, *has_succeeded, &pods, group);
            }
            Some((record, JobDetails::Unreadable(_))) if record.is_deleting => {
                pods.iter().for_each(|pod| self.release(pod));
            }
            Some((record, JobDetails::Unreadable(why))) => {
                self.engine.events.push(Event::undecodable(record.reference(), why));
            }
        }
    }

    fn reconcile_unfinished(
        &mut self,
        record: &JobRecord,
        job: &Job,
        pods: Vec<&PodRecord>,
        group: &mut Option<Box<PodGroupRecord>>,
        sync_state: &mut SyncState,
    ) {
        sync_state.expected.retain(|_, pending_write| !self.is_free(*pending_write));
        let job_pods = JobPods::new(job, pods, sync_state.expected.keys().cloned().collect());
        let is_adopted = job.metadata.annotations.get(ADOPT_ANNOTATION).is_some_and(|value| value == "true");
        sync_state.is_foreign =
            !is_adopted && (sync_state.is_foreign || job_pods.all.iter().any(|pod| !pod.is_made_by_berth));
        if sync_state.is_foreign {
            let message = format!(
                "Left alone, because another controller has made pods for it. If that has been turned off, annotate the Job with {ADOPT_ANNOTATION}=true"
            );
            self.warn(record, sync_state, "AnotherController", &message);
            return job_pods.all.iter().for_each(|pod| self.release(pod));
        }
        let is_queued =
            job.is_queued() || sync_state.reported.is_some() || self.engine.integrator.has_workload(&record.revision);
        if is_queued {
            let wake_at =
                quota::describe(&mut self.engine.integrator, &mut sync_state.reported, &job_pods, false, self.now);
            self.wake(wake_at);
        }
        if record.is_deleting {
            return job_pods.all.iter().for_each(|pod| self.release(pod));
        }
        // While it is not known, a Job keeps the pods that it has.
        let grant = (!job.is_queued() || self.engine.quota_outage.is_none())
            .then(|| self.engine.integrator.grant(&record.revision));

        self.warn_of_doubtful_success(record, &job_pods, sync_state);
        let command = self.next_command(record, Some(&job.stored_state.command));
        let gang_timeout =
            self.engine.settings.gang_timeout.filter(|_| self.engine.settings.scheduler == Scheduler::Default);
        let inputs = DecisionInputs {
            command: command.as_ref(),
            group_phase: group.as_ref().map(|group| group.phase.as_str()),
            quota_denial: if let Some(Grant::Denied(why)) = &grant { Some(why) } else { None },
            gang_timeout,
            refused_since: sync_state
                .creation_error
                .as_ref()
                .filter(|(it, _)| it.reason == "FailedCreate")
                .map(|(_, since)| *since),
            now: self.now,
        };
        let decision = state_machine::decide(&job_pods, &inputs);
        self.wake(decision.wake_at);
        let (is_settled, is_extension) =
            (decision.state == job.stored_state, job.stored_state.is_extended_by(&decision.state));
        if !is_settled {
            self.store(record, decision, is_extension);
        }
        if !is_extension || *self.is_deciding {
            self.is_free(*self.job_write);
            return;
        }

        for pod in &job_pods.all {
            match disposition(job, &job.stored_state, pod) {
                Disposition::Recorded => self.release(pod),
                Disposition::Obsolete => self.remove(pod),
                // Without a valid spec, it cannot be told what its eviction calls for.
                Disposition::Current if pod.is_evicted && job.spec_error.is_none() => self.remove(pod),
                Disposition::Current => {}
            }
        }
        let expected_before = sync_state.expected.len();
        let waiting = self.provision(record, &job_pods, grant.as_ref(), group, sync_state);
        if is_queued && (sync_state.expected.len() > expected_before || self.backlog.deferred_creations.is_some()) {
            quota::describe(&mut self.engine.integrator, &mut sync_state.reported, &job_pods, true, self.now);
        }
        if is_settled {
            self.update_status(record, &job_pods, waiting.as_ref(), sync_state);
        }
    }

    /// Explains why a pod that exited with 0 is not counted, which its owner would otherwise take for a fault.
    fn warn_of_doubtful_success(&mut self, record: &JobRecord, job_pods: &JobPods, sync_state: &mut SyncState) {
        let is_doubtful = |pod: &&PodRecord| {
            pod.is_evicted
                && pod.phase == PodPhase::Succeeded
                && disposition(job_pods.job, &job_pods.job.stored_state, pod) == Disposition::Current
        };
        if let Some(pod) = job_pods.all.iter().copied().find(is_doubtful) {
            let message = format!(
                "Pod {} exited with 0, but it may have been told to stop before its work was done, so it counts as evicted",
                pod.revision.key.name
            );
            self.warn(record, sync_state, "SuccessInDoubt", &message);
        }
    }

    /// For a Job that is over. A pod can still turn up, from a request that was under way.
    fn reconcile_finished(
        &mut self,
        record: &JobRecord,
        has_succeeded: bool,
        pods: &[&PodRecord],
        group: &mut Option<Box<PodGroupRecord>>,
    ) {
        for pod in pods.iter().filter(|pod| pod.is_made_by_berth) {
            if pod.is_live() && !record.is_deleting { self.remove(pod) } else { self.release(pod) }
        }
        self.remove_group(group);
        self.next_command(record, None);
        if self.engine.integrator.has_workload(&record.revision) {
            quota::describe_end(&mut self.engine.integrator, record, has_succeeded);
        } else {
            self.engine.integrator.forget(record.revision.key.clone());
        }
    }

    /// Deletes the Command that has been acted on, or all if none can be. The next is taken only once that has gone.
    fn next_command(&mut self, job: &JobRecord, done: Option<&str>) -> Option<Command> {
        let mut all = self.engine.commands.remove(&job.revision.key)?;
        let is_meant = |command: &Command| command.target.uid.is_empty() || *command.target.uid == *job.revision.uid;
        let mut is_clear = true;
        for (command, pending_write) in
            all.iter_mut().filter(|(it, _)| is_meant(it) && done.is_none_or(|done| *it.metadata.uid == *done))
        {
            // One that another's finalizer keeps must not be taken up again, so it holds the rest back.
            is_clear = false;
            if !command.metadata.is_deleting() && self.is_free(*pending_write) && self.has_room() {
                let target = command.metadata.revision();
                self.write(COMMAND, &target, Change::Delete(Propagation::Background), RequestPurpose::Command);
                pending_write.take();
            }
        }
        let next = all.iter().find(|(command, _)| is_clear && is_meant(command)).map(|(command, _)| command.clone());
        self.engine.commands.insert(job.revision.key.clone(), all);
        next
    }

    fn store(&mut self, record: &JobRecord, Decision { state, effects, .. }: Decision, is_extension: bool) {
        let change = Change::Merge(json!({"metadata": {"annotations": {STATE_ANNOTATION: json!(state).to_string()}}}));
        let Some(action) = self.write_job(record, change) else { return };
        // Successes are facts, however late the watch has brought them.
        action.needs_live_view = !effects.is_empty() && state.target_phase != TargetPhase::Succeed;
        action.decisions = effects.iter().map(|effect| effect.decision).collect();
        let told = effects.into_iter().filter(|effect| !effect.reason.is_empty());
        action.events = told
            .map(|effect| Event {
                severity: effect.severity,
                ..Event::normal(record.reference(), effect.reason, effect.message)
            })
            .collect();
        *self.is_deciding |= !is_extension;
    }

    fn update_status(
        &mut self,
        record: &JobRecord,
        job_pods: &JobPods,
        waiting: Option<&Waiting>,
        sync_state: &mut SyncState,
    ) {
        let before = &job_pods.job.status;
        let status = status::next(job_pods, waiting, self.may_have_plugin_objects(job_pods.job, sync_state), self.now);
        if status == *before {
            sync_state.status_dirty_since = None;
            return;
        }
        let is_making = !sync_state.expected.is_empty()
            || sync_state.auxiliary_objects.retry_at().is_none() && sync_state.auxiliary_objects.is_held(self.now);
        let has_turned =
            (&status.state, status.version, status.retry_count) != (&before.state, before.version, before.retry_count);
        let due_at = after(*sync_state.status_dirty_since.get_or_insert(self.now), STATUS_INTERVAL);
        if self.now < due_at && (is_making || !(has_turned || status::is_cleaned_up(&status))) {
            return self.wake(Some(due_at));
        }
        if self.write_job(record, Change::MergeStatus(merge_patch(&json!(before), &json!(status)))).is_some() {
            sync_state.status_dirty_since = None;
        }
    }

    fn release(&mut self, pod: &PodRecord) {
        if pod.has_finalizer() {
            self.write_pod(pod, PodWrite::Release);
        }
    }

    /// The finalizer goes first, so that the deletion cannot be taken for an eviction.
    fn remove(&mut self, pod: &PodRecord) {
        match (pod.has_finalizer(), pod.deleted_at) {
            (true, _) => self.release(pod),
            (false, None) => self.write_pod(pod, PodWrite::Delete),
            (false, Some(_)) => {}
        }
    }
}
