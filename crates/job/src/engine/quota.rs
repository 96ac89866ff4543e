//! The link to the job integration, which keeps a Workload for each Job in a LocalQueue.
//!
//! A Volcano Job has no `suspend` field. So the engine reports each Job to the integration, and asks for a grant before
//! it creates pods.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::{POD, VOLCANO_JOB};
use berth_api::meta::{Key, Metadata, Revision};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::write::Event;
use berth_integrations::{Grant, GrantedJob, Input, Integrator, Intent, PodsStatus};
use berth_workload::action::{Action, HasRoom};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::job_pods::JobPods;
use crate::job_record::Job;
use crate::job_spec::Task;
use crate::kueue_pods;
use crate::pod_record::PodRecord;
use crate::stored_state::TargetPhase;

/// How long terminating pods keep a finished Job's quota. Pods on a lost node never confirm that they have stopped.
const TERMINATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct QuotaClient {
    integrator: Integrator,
    /// Why Workloads cannot be read, for as long as that is so.
    outage: Option<&'static str>,
}

/// Everything that a report on a Job depends on. It is kept so that an unchanged Job is not reported again.
#[derive(PartialEq, Eq)]
pub(super) struct ReportedJob {
    resource_version: Arc<str>,
    intent: Intent,
    pods: PodsStatus,
}

impl QuotaClient {
    pub(super) fn new(ledger_label: Option<Name>) -> Self {
        Self { integrator: Integrator::with_ledger_label(VOLCANO_JOB, ledger_label), outage: None }
    }

    pub(super) fn outage(&self) -> Option<&'static str> {
        self.outage
    }

    pub(super) fn set_outage(&mut self, outage: Option<&'static str>) {
        self.outage = outage;
    }

    /// Passes on a watch event, and returns the Job whose grant it may have changed.
    pub(super) fn receive(&mut self, input: Input) -> Option<Key> {
        self.integrator.receive(input)
    }

    /// Moves the part of a pod's record that keeps a Workload charged to the integration.
    pub(super) fn store_pod(&mut self, pod: &mut PodRecord) {
        match pod.charged.take() {
            Some(record) => drop(self.integrator.receive(Input::Pod(*record))),
            None => self.forget_pod(&pod.revision.key),
        }
    }

    pub(super) fn forget_pod(&mut self, pod: &Key) {
        self.integrator.receive(Input::Removed(POD, pod.clone()));
    }

    pub(super) fn forget_job(&mut self, job: &Key) {
        self.integrator.forget(job.clone());
    }

    pub(super) fn has_workload(&self, job: &Revision) -> bool {
        self.integrator.has_workload(job)
    }

    /// Whether the Job, as it was last reported, may have pods.
    pub(super) fn grant(&self, job: &Revision) -> Grant {
        self.integrator.grant(job)
    }

    /// Reports what a Job needs and which pods it has. Returns when time alone will change the report.
    pub(super) fn report(
        &mut self,
        last: &mut Option<ReportedJob>,
        job_pods: &JobPods,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.report_with(last, job_pods.job, pods_status(job_pods), now)
    }

    /// Reports a Job whose pods have been requested since `job_pods` was built, so that its quota is not given back.
    pub(super) fn report_new_pods(&mut self, last: &mut Option<ReportedJob>, job_pods: &JobPods, now: Timestamp) {
        self.report_with(last, job_pods.job, PodsStatus { any_active: true, ..pods_status(job_pods) }, now);
    }

    /// Reports a finished Job if it still has a Workload, which may not be marked as finished yet.
    pub(super) fn report_finished(&mut self, job: &Revision, has_succeeded: bool) {
        if !self.has_workload(job) {
            return self.forget_job(&job.key);
        }
        let Revision { key, uid, version } = job.clone();
        let metadata = Metadata {
            namespace: key.namespace,
            name: key.name,
            uid,
            resource_version: version,
            ..Metadata::default()
        };
        self.integrator.describe(GrantedJob {
            metadata: &metadata,
            pod_sets: Vec::new(),
            priority_class: None,
            intent: Intent::Finish { has_succeeded },
            pods: PodsStatus::default(),
        });
    }

    /// Adds to a new pod what the Job's admission gives it, such as its flavor's node labels.
    ///
    /// If the admission contradicts the pod, the Workload is finished. The error is the message for the Job's status.
    pub(super) fn apply_admission(
        &mut self,
        grant: &Grant,
        job: &Job,
        task: &Task,
        pod: &mut Value,
    ) -> Result<(), String> {
        let Grant::Admitted { workload, pod_set_infos } = grant else { return Ok(()) };
        let pod_set_infos = pod_set_infos.as_ref().map_err(|why| format!("It is admitted, but {why}"))?;
        kueue_pods::mark_as_admitted(pod);
        match job.spec.tasks.iter().zip(pod_set_infos).find(|(other, _)| other.name == task.name) {
            Some((_, pod_set_info)) => {
                if pod_set_info.is_placed {
                    kueue_pods::mark_as_placed(pod, task.replicas);
                }
                pod_set_info
                    .apply(pod, &workload.key)
                    .inspect_err(|why| self.integrator.give_up(&workload.key, why.clone()))
            }
            None => Ok(()),
        }
    }

    pub(super) fn begin_term(&mut self) {
        self.integrator.begin_term();
    }

    pub(super) fn next_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        if self.outage.is_some() { None } else { self.integrator.next_action(now, has_room) }
    }

    pub(super) fn complete(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        self.integrator.complete(handle, result, now);
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.integrator.next_time().filter(|_| self.outage.is_none())
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        self.integrator.take_events()
    }

    fn report_with(
        &mut self,
        last: &mut Option<ReportedJob>,
        job: &Job,
        pods: PodsStatus,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let termination_deadline =
            pods.stopped_at.map(|time| berth_core::after(time, TERMINATION_TIMEOUT)).filter(|time| now < *time);
        let intent = match job.stored_state.target_phase {
            phase if phase.is_final() && !pods.any_active && termination_deadline.is_none() => {
                Intent::Finish { has_succeeded: matches!(phase, TargetPhase::Complete | TargetPhase::Succeed) }
            }
            phase if phase.is_final() => Intent::Linger,
            TargetPhase::Abort => Intent::Withdraw,
            _ if job.spec_error.is_some() => Intent::Withdraw,
            _ => Intent::Run,
        };
        let report = ReportedJob { resource_version: job.metadata.resource_version.clone(), intent, pods };
        if last.as_ref() != Some(&report) {
            *last = Some(report);
            self.integrator.describe(job.as_granted_job(intent, pods));
        }
        termination_deadline.filter(|_| intent == Intent::Linger)
    }
}

fn pods_status(job_pods: &JobPods) -> PodsStatus {
    let (spec, state) = (&job_pods.job.spec, &job_pods.job.stored_state);
    let not_ended = || job_pods.all.iter().filter(|pod| !pod.has_ended());
    let ready_or_ended: usize =
        spec.tasks.iter().map(|task| job_pods.ready_in(state, task) + state.task(&task.name).failed.len()).sum();
    PodsStatus {
        are_ready: ready_or_ended >= spec.min_available as usize,
        any_active: !job_pods.expected.is_empty() || not_ended().any(|pod| pod.is_live()),
        any_terminating: not_ended().any(|pod| !pod.is_live()),
        stopped_at: not_ended().filter_map(|pod| pod.deleted_at).max(),
    }
}
