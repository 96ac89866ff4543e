//! One reconcile of one Job, which does the work of Volcano's `syncJob` and `killJob`.
//!
//! A decision is stored on the Job before anything follows from it, so a crash changes nothing but timing.

use berth_core::after;
use berth_core::write::{Change, Event, merge_patch};
use berth_integrations::Grant;
use jiff::SignedDuration;
use serde_json::json;

use super::action::Action;
use super::catalog::Catalog;
use super::commands::CommandStore;
use super::cooldown::{Backlog, PodWrite};
use super::job_entry::{PodGroupRecord, PodsByName};
use super::job_store::Owners;
use super::provisioner::Provisioner;
use super::quota::QuotaClient;
use super::sender::RequestSender;
use super::sync_state::SyncState;
use crate::job_pods::{Disposition, JobPods, disposition};
use crate::job_record::{Job, JobDetails, JobRecord};
use crate::kueue_pods::KueueHandling;
use crate::names::{ADOPT_ANNOTATION, STATE_ANNOTATION};
use crate::next_status::next_status;
use crate::pod_record::{PodPhase, PodRecord};
use crate::settings::{Scheduler, Settings};
use crate::state_machine::{self, Decision, DecisionInputs};
use crate::status;
use crate::stored_state::TargetPhase;
use crate::waiting::Waiting;

/// How long changes to the counters in the status are batched before they are written.
const STATUS_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

pub(super) struct Reconciler<'a> {
    pub sender: RequestSender<'a>,
    pub settings: Settings,
    pub catalog: &'a Catalog,
    pub commands: &'a mut CommandStore,
    pub quota: &'a mut QuotaClient,
    pub pod_owners: &'a Owners,
}

impl<'a> Reconciler<'a> {
    /// Reconciles a Job with all its pods. `record` is `None` if the Job has gone, or has not been seen yet.
    pub(super) fn reconcile(
        &mut self,
        record: Option<&JobRecord>,
        pods: &PodsByName,
        pod_group: Option<&mut PodGroupRecord>,
        sync_state: &mut Option<Box<SyncState>>,
    ) {
        let pods: Vec<&PodRecord> = pods.values().map(Box::as_ref).collect();
        let Some(record) = record else { return self.remove_finalizers(&pods) };
        match &record.details {
            JobDetails::Unfinished(job) => {
                self.reconcile_unfinished(record, job, pods, pod_group, sync_state.get_or_insert_default());
            }
            JobDetails::Finished { has_succeeded } => {
                *sync_state = None;
                self.clean_up_finished(record, &pods, pod_group);
                self.quota.report_finished(&record.revision, *has_succeeded);
            }
            JobDetails::Unreadable(_) if record.is_deleting => self.remove_finalizers(&pods),
            JobDetails::Unreadable(why) => self.sender.emit(Event::undecodable(record.reference(), why)),
        }
    }

    /// Sends as much of an earlier reconcile's backlog as there is room for. The rest stays in the sender.
    pub(super) fn send_backlog(
        &mut self,
        backlog: Backlog,
        record: Option<&JobRecord>,
        pods: &PodsByName,
        sync_state: Option<&mut SyncState>,
    ) {
        self.sender.backlog = backlog;
        while !self.sender.backlog.writes.is_empty()
            && self.sender.has_room_or_wait()
            && let Some((revision, write)) = self.sender.backlog.writes.pop_front()
        {
            if let Some(pod) = pods.get(&revision.key.name).filter(|pod| pod.revision == revision) {
                self.sender.write_pod(pod, write);
            }
        }
        if let Some(creations) = self.sender.backlog.creations.take()
            && let Some(record @ JobRecord { details: JobDetails::Unfinished(job), .. }) = record
            && let Some(sync_state) = sync_state
        {
            self.provisioner(record, job, sync_state).create_deferred_pods(creations);
        }
    }

    fn reconcile_unfinished(
        &mut self,
        record: &JobRecord,
        job: &Job,
        pods: Vec<&PodRecord>,
        pod_group: Option<&mut PodGroupRecord>,
        sync_state: &mut SyncState,
    ) {
        let now = self.sender.now;
        // 1. Gather the pods. One that was requested long ago and has never appeared is no longer expected.
        sync_state.expected.retain(|_, expectation| !self.sender.is_free_or_wait(*expectation));
        let job_pods = JobPods::new(job, pods, sync_state.expected.keys().cloned().collect());

        // 2. Leave the Job alone if another controller runs it.
        let is_adopted = job.metadata.annotations.get(ADOPT_ANNOTATION).is_some_and(|value| value == "true");
        sync_state.has_other_controller =
            !is_adopted && (sync_state.has_other_controller || job_pods.all.iter().any(|pod| !pod.is_made_by_berth));
        if sync_state.has_other_controller {
            let message = format!(
                "berth-job leaves this Job alone, because another controller has created pods for it. If that controller has been turned off, annotate the Job with {ADOPT_ANNOTATION}=true"
            );
            self.sender.warn_once(record, sync_state, "AnotherController", &message);
            return self.remove_finalizers(&job_pods.all);
        }

        // 3. Report to the job integration, even if the Job is being deleted, and ask whether it may have pods.
        let uses_quota = job.is_queued() || sync_state.reported.is_some() || self.quota.has_workload(&record.revision);
        if uses_quota {
            self.sender.wake_at(self.quota.report(&mut sync_state.reported, &job_pods, now));
        }
        if record.is_deleting {
            return self.remove_finalizers(&job_pods.all);
        }
        // During an outage a queued Job's grant is unknown, and it keeps the pods that it has.
        let grant = (!job.is_queued() || self.quota.outage().is_none()).then(|| self.quota.grant(&record.revision));

        // 4. Decide, and store the decision. If it overrides the stored state, wait until the watch shows it.
        self.warn_of_doubtful_success(record, &job_pods, sync_state);
        self.commands.delete(&record.revision, |it| it.metadata.uid == job.stored_state.command, &mut self.sender);
        let inputs = DecisionInputs {
            command: self.commands.next(&record.revision, &job.stored_state.command),
            group_phase: pod_group.as_ref().map(|pod_group| pod_group.phase.as_str()),
            quota_denial: if let Some(Grant::Denied(why)) = &grant { Some(why) } else { None },
            gang_timeout: self.settings.gang_timeout.filter(|_| self.settings.scheduler == Scheduler::Default),
            refused_since: sync_state.pods_refused_since(),
            now,
        };
        let decision = state_machine::decide(&job_pods, &inputs);
        self.sender.wake_at(decision.wake_at);
        let is_unchanged = decision.state == job.stored_state;
        let overrides_stored_state = !job.stored_state.is_extended_by(&decision.state);
        if !is_unchanged && self.try_store(record, decision) {
            self.sender.requests.is_decision_pending |= overrides_stored_state;
        }
        if overrides_stored_state || self.sender.requests.is_decision_pending {
            return self.sender.wake_when_free(self.sender.requests.job_write);
        }

        // 5. Delete the pods that the stored state has no place for.
        for pod in &job_pods.all {
            match disposition(job, &job.stored_state, pod) {
                Disposition::Recorded => self.remove_finalizer(pod),
                Disposition::Obsolete => self.delete_pod(pod),
                // Without a valid spec, the policy for an eviction is unknown, so the pod is kept as evidence.
                Disposition::Current if pod.is_evicted && job.spec_error.is_none() => self.delete_pod(pod),
                Disposition::Current => {}
            }
        }

        // 6. Let the pods that Kueue has gated be scheduled, and create what is missing.
        if matches!(grant, Some(Grant::Admitted { .. } | Grant::NotQueued)) {
            self.remove_kueue_gates(record, &job_pods, sync_state);
        }
        let expected_before = sync_state.expected.len();
        let waiting = self.provisioner(record, job, sync_state).provision(&job_pods, grant.as_ref(), pod_group);
        if uses_quota && (sync_state.expected.len() > expected_before || self.sender.backlog.creations.is_some()) {
            self.quota.report_new_pods(&mut sync_state.reported, &job_pods, now);
        }

        // 7. Show the stored state in the status.
        if is_unchanged {
            self.update_status(record, &job_pods, waiting.as_ref(), sync_state);
        }
    }

    /// Deletes what a finished Job has left. A pod can still appear, from a request that was in flight.
    fn clean_up_finished(&mut self, record: &JobRecord, pods: &[&PodRecord], pod_group: Option<&mut PodGroupRecord>) {
        for pod in pods.iter().filter(|pod| pod.is_made_by_berth) {
            if pod.is_live() && !record.is_deleting { self.delete_pod(pod) } else { self.remove_finalizer(pod) }
        }
        self.sender.delete_pod_group(pod_group);
        self.commands.delete(&record.revision, |_| true, &mut self.sender);
    }

    fn provisioner<'p>(
        &'p mut self,
        record: &'p JobRecord,
        job: &'p Job,
        sync_state: &'p mut SyncState,
    ) -> Provisioner<'p, 'a> {
        let Self { sender, settings, catalog, quota, pod_owners, .. } = self;
        Provisioner { sender, scheduler: settings.scheduler, catalog, quota, pod_owners, record, job, sync_state }
    }

    /// Removes the gates that Kueue leaves to berth-job, and warns of a pod that Kueue queues although its Job is queued.
    fn remove_kueue_gates(&mut self, record: &JobRecord, job_pods: &JobPods, sync_state: &mut SyncState) {
        let job = job_pods.job;
        let mut queued_again = None;
        for pod in job_pods.live(&job.stored_state) {
            match pod.kueue_handling {
                KueueHandling::Gated(_) => self.sender.write_pod(pod, PodWrite::RemoveKueueGates),
                KueueHandling::Queued if job.is_queued() => queued_again = Some(&pod.revision.key.name),
                KueueHandling::Queued | KueueHandling::Untouched | KueueHandling::Ungated => {}
            }
        }
        if let Some(name) = queued_again {
            let message = format!(
                "Kueue queues the pod {name} by itself, although the Job's Workload covers it, so it is charged twice. Delete the pod. If its replacement is queued too, add Job.v1alpha1.batch.volcano.sh to Kueue's integrations.externalFrameworks, and let Kueue get, list and watch these Jobs"
            );
            self.sender.warn_once(record, sync_state, "PodQueuedAgain", &message);
        }
    }

    /// Explains why a pod that exited with 0 is not counted, which the Job's owner would otherwise take for a bug.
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
            self.sender.warn_once(record, sync_state, "SuccessInDoubt", &message);
        }
    }

    /// Writes a decision to the Job's state annotation if it can, and returns whether the write was sent.
    fn try_store(&mut self, record: &JobRecord, Decision { state, effects, .. }: Decision) -> bool {
        let change = Change::Merge(json!({"metadata": {"annotations": {STATE_ANNOTATION: json!(state).to_string()}}}));
        self.sender.try_write_job_with(record, change, |action| Action {
            // A success is a fact, however late the watch has shown it.
            needs_live_view: !effects.is_empty() && state.target_phase != TargetPhase::Succeed,
            decisions: effects.iter().map(|effect| effect.decision).collect(),
            events: effects.into_iter().filter_map(|effect| effect.event).collect(),
            ..action
        })
    }

    /// Writes the status if it is out of date.
    ///
    /// A new phase or reason, and a stopped Job's last status, are written at once unless objects are being created.
    /// Any other change is batched.
    fn update_status(
        &mut self,
        record: &JobRecord,
        job_pods: &JobPods,
        waiting: Option<&Waiting>,
        sync_state: &mut SyncState,
    ) {
        let (before, now) = (&job_pods.job.status, self.sender.now);
        let status = next_status(job_pods, waiting, &sync_state.plugins_to_list(job_pods.job), now);
        if status == *before {
            sync_state.status_dirty_since = None;
            return;
        }
        let auxiliary_request = sync_state.auxiliary_request;
        let is_creating = !sync_state.expected.is_empty()
            || (auxiliary_request.retry_at().is_none() && auxiliary_request.blocks_writes(now));
        let is_transition =
            (&status.state, status.version, status.retry_count) != (&before.state, before.version, before.retry_count);
        let is_urgent = !is_creating && (is_transition || status::is_cleaned_up(&status));
        let due_at = after(*sync_state.status_dirty_since.get_or_insert(now), STATUS_INTERVAL);
        if now < due_at && !is_urgent {
            return self.sender.wake_at(Some(due_at));
        }
        if self.sender.try_write_job(record, Change::MergeStatus(merge_patch(&json!(before), &json!(status)))) {
            sync_state.status_dirty_since = None;
        }
    }

    fn remove_finalizers(&mut self, pods: &[&PodRecord]) {
        pods.iter().for_each(|pod| self.remove_finalizer(pod));
    }

    fn remove_finalizer(&mut self, pod: &PodRecord) {
        if pod.has_finalizer() {
            self.sender.write_pod(pod, PodWrite::RemoveFinalizer);
        }
    }

    /// Takes the next step in deleting a pod. The finalizer goes first, so that the deletion is not taken for an
    /// eviction.
    fn delete_pod(&mut self, pod: &PodRecord) {
        if pod.has_finalizer() {
            self.sender.write_pod(pod, PodWrite::RemoveFinalizer);
        } else if pod.deleted_at.is_none() {
            self.sender.write_pod(pod, PodWrite::Delete);
        }
    }
}
