//! Creates what a running Job lacks: first its auxiliary objects, then its PodGroup, then its pods.
//!
//! For a Job that has stopped, it deletes the PodGroup and the plugins' objects.

use std::collections::VecDeque;

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::volcano::POD_GROUP;
use berth_core::requests::parse_list;
use berth_core::write::{Change, merge_patch};
use berth_integrations::Grant;
use serde_json::json;

use super::action::{ProvisionStep, Request, RequestPurpose};
use super::catalog::Catalog;
use super::cooldown::DeferredCreations;
use super::job_entry::PodGroupRecord;
use super::job_store::Owners;
use super::quota::QuotaClient;
use super::sender::RequestSender;
use super::sync_state::SyncState;
use crate::job_pods::{JobPods, ReplicaId};
use crate::job_record::{Job, JobRecord};
use crate::pod_manifest::{self, PodOptions};
use crate::settings::Scheduler;
use crate::ssh_secret::{self, SshSecret};
use crate::stored_state::TargetPhase;
use crate::waiting::{WaitReason, Waiting};
use crate::{auxiliary, gang, names};

pub(super) struct Provisioner<'p, 's> {
    pub sender: &'p mut RequestSender<'s>,
    pub scheduler: Scheduler,
    pub catalog: &'p Catalog,
    pub quota: &'p mut QuotaClient,
    pub pod_owners: &'p Owners,
    pub record: &'p JobRecord,
    pub job: &'p Job,
    pub sync_state: &'p mut SyncState,
}

/// Why the remaining steps of provisioning cannot be taken yet.
enum Blocked {
    /// A cause that the status does not show, such as a write that is in flight.
    Silently,
    /// A cause to show in the status.
    By(Waiting),
}

fn blocked(reason: WaitReason, message: impl Into<String>) -> Blocked {
    Blocked::By(Waiting { reason, message: message.into() })
}

impl Provisioner<'_, '_> {
    /// Takes the steps that can be taken now, and returns why the Job does not get the pods that it lacks.
    ///
    /// `grant` is `None` while it is unknown whether the Job has quota.
    pub(super) fn provision(
        &mut self,
        job_pods: &JobPods,
        grant: Option<&Grant>,
        pod_group: Option<&mut PodGroupRecord>,
    ) -> Option<Waiting> {
        match self.job.stored_state.target_phase {
            TargetPhase::Run => {}
            TargetPhase::RestartPart => return None,
            target_phase => {
                self.sender.delete_pod_group(pod_group);
                if !target_phase.is_active() {
                    self.delete_plugin_objects();
                }
                return None;
            }
        }
        if self.job.spec.has_max_retry_zero {
            let message = "maxRetry is 0, which means the default of 3, as in Volcano. It counts runs, so set it to 1 to allow no restart";
            self.sender.warn_once(self.record, self.sync_state, "MaxRetryDefaulted", message);
        }
        if !self.job.plugins.warnings.is_empty() {
            let message = format!(
                "As in Volcano, the Job runs despite these arguments: {}",
                self.job.plugins.warnings.join("; ")
            );
            self.sender.warn_once(self.record, self.sync_state, "BadPluginArguments", &message);
        }
        let Err(Blocked::By(waiting)) = self.create_missing_objects(job_pods, grant, pod_group) else { return None };
        if waiting.reason.needs_warning() {
            self.sender.warn_once(self.record, self.sync_state, waiting.reason.as_str(), &waiting.message);
        }
        Some(waiting)
    }

    /// Creates more of the pods that a reconcile had no room for, unless one was refused or the quota has gone since.
    pub(super) fn create_deferred_pods(&mut self, creations: DeferredCreations) {
        let DeferredCreations { replicas, group_name, is_forwarded } = creations;
        let options = PodOptions { scheduler: self.scheduler, group_name: &group_name, is_forwarded };
        let grant = self.quota.grant(&self.record.revision);
        if self.sync_state.creation_error.is_none() && !matches!(grant, Grant::Denied(_)) {
            // An error is dropped here, because the next reconcile meets it again and reports it.
            let _ = self.create_pods(replicas, &options, &grant);
        }
    }

    fn create_missing_objects(
        &mut self,
        job_pods: &JobPods,
        grant: Option<&Grant>,
        pod_group: Option<&mut PodGroupRecord>,
    ) -> Result<(), Blocked> {
        let (job, state) = (self.job, &self.job.stored_state);
        if let Some(spec_error) = &job.spec_error {
            return Err(blocked(WaitReason::InvalidSpec, format!("Its spec is invalid: {spec_error}")));
        }
        let grant = match grant {
            None => {
                let outage = self.quota.outage().filter(|_| job_pods.live(state).next().is_none());
                return Err(outage.map_or(Blocked::Silently, |why| blocked(WaitReason::QuotaUnavailable, why)));
            }
            Some(Grant::Denied(why)) => {
                self.sender.delete_pod_group(pod_group);
                return Err(blocked(WaitReason::WaitingForQuota, why));
            }
            Some(grant @ (Grant::NotQueued | Grant::Admitted { .. })) => grant,
        };
        let backoff_until = state.backoff_until.as_ref().and_then(|time| time.get());
        if backoff_until.is_some_and(|until| self.sender.now < until) {
            self.sender.wake_at(backoff_until);
            return Err(blocked(WaitReason::PartlyPlaced, &state.message));
        }
        let is_new = pod_group.is_none() && job_pods.all.is_empty() && state.version == 0;
        let is_forwarded = self.scheduler == Scheduler::Volcano && self.check_queue(is_new)?;
        if is_forwarded && job.metadata.annotations.get(names::FORWARDING).is_none_or(|value| value != "true") {
            let patch = json!({"metadata": {"annotations": {names::FORWARDING: "true"}}});
            self.sender.try_write_job(self.record, Change::Merge(patch));
            return Err(Blocked::Silently);
        }
        if let Some(volumes) = auxiliary::named_volumes(job) {
            self.sender.try_write_job(self.record, Change::Merge(json!({"spec": {"volumes": volumes}})));
            return Err(Blocked::Silently);
        }
        let group_name =
            pod_group.as_ref().map_or_else(|| gang::group_name(job), |record| record.revision.key.name.to_string());
        let options = PodOptions { scheduler: self.scheduler, group_name: &group_name, is_forwarded };
        self.ensure_auxiliary_objects(job_pods, &options)?;
        if self.scheduler == Scheduler::Volcano {
            self.sync_pod_group(job_pods, pod_group)?;
        }
        if job_pods.has_pods_of_earlier_version(state) {
            return Err(Blocked::Silently);
        }
        self.create_missing_pods(job_pods, &options, grant)
    }

    /// Checks that the Job's Volcano Queue takes it, and returns whether the Queue forwards it to other clusters.
    ///
    /// Only a new Job needs an open leaf Queue. A Queue that closes lets the Jobs that have started go on.
    fn check_queue(&self, is_new: bool) -> Result<bool, Blocked> {
        let name = &self.job.spec.queue;
        let Some(queue) = self.catalog.queue(name) else {
            return Err(blocked(WaitReason::QueueNotFound, format!("The Queue {name} does not exist")));
        };
        if is_new && !queue.is_open() {
            return Err(blocked(WaitReason::QueueNotOpen, format!("The Queue {name} is not open")));
        }
        if is_new && !self.catalog.is_leaf_queue(name) {
            return Err(blocked(
                WaitReason::QueueNotLeaf,
                format!("The Queue {name} is the root or has child Queues, and only a leaf Queue takes Jobs"),
            ));
        }
        Ok(queue.forwards_jobs())
    }

    /// Creates or updates the claims and the plugins' objects, once for each generation of the Job, and again if a
    /// pod may be waiting for its SSH keys.
    fn ensure_auxiliary_objects(&mut self, job_pods: &JobPods, options: &PodOptions) -> Result<(), Blocked> {
        let (job, generation) = (self.job, self.job.metadata.generation);
        if self.sync_state.ensured_generation == Some(generation) {
            let next_check = ssh_secret::next_check(job_pods, self.sync_state.ensured_at);
            if next_check.is_none_or(|time| self.sender.now < time) {
                self.sender.wake_at(next_check);
                return Ok(());
            }
        }
        if !self.sender.is_free_or_wait(self.sync_state.auxiliary_request) || !self.sender.has_room_or_wait() {
            return Err(self.creation_error().unwrap_or(Blocked::Silently));
        }
        // Without a dry run for each task, one task's pods could run while another's can never be created.
        let needs_dry_run = job.spec.tasks.len() > 1 && job_pods.all.is_empty() && job.stored_state.version == 0;
        let tasks = job.spec.tasks.iter().filter(|task| needs_dry_run && task.replicas > 0);
        let dry_run_pods: Vec<_> = tasks.map(|task| pod_manifest::build(job, task, 0, options)).collect();
        let auxiliary_objects: Vec<_> = auxiliary::claims(job).chain(auxiliary::of_plugins(job)).collect();
        let ssh_secret = SshSecret::of(job_pods).map(Box::new);
        self.sync_state.are_plugin_objects_deleted = false;
        if dry_run_pods.is_empty() && auxiliary_objects.is_empty() && ssh_secret.is_none() {
            self.sync_state.ensured_generation = Some(generation);
            return Ok(());
        }
        self.sync_state.auxiliary_request.mark_sent();
        let request = Request::EnsureAuxiliaryObjects { dry_run_pods, auxiliary_objects, ssh_secret };
        self.send(request, ProvisionStep::EnsureAuxiliaryObjects { generation });
        Err(self.creation_error().unwrap_or(Blocked::Silently))
    }

    /// Deletes the plugins' objects of a Job that has stopped. Its claims are kept, as in Volcano, and so are its
    /// SSH keys.
    fn delete_plugin_objects(&mut self) {
        self.sync_state.ensured_generation = None;
        if !self.sync_state.may_have_plugin_objects(self.job)
            || !self.sender.is_free_or_wait(self.sync_state.auxiliary_request)
        {
            return;
        }
        let objects = auxiliary::of_plugins(self.job);
        if objects.is_empty() {
            self.sync_state.are_plugin_objects_deleted = true;
        } else if self.sender.has_room_or_wait() {
            self.sync_state.auxiliary_request.mark_sent();
            self.send(Request::DeleteAuxiliaryObjects(objects), ProvisionStep::DeleteAuxiliaryObjects);
        }
    }

    /// Creates or updates the PodGroup, and succeeds once Volcano's scheduler is ready for the pods.
    fn sync_pod_group(&mut self, job_pods: &JobPods, pod_group: Option<&mut PodGroupRecord>) -> Result<(), Blocked> {
        let job = self.job;
        let wanted = gang::group_spec(job_pods, &job.stored_state, self.catalog.priorities());
        let pending =
            || blocked(WaitReason::PodGroupPending, "Volcano's scheduler has not enqueued the Job's PodGroup yet");
        let Some(pod_group) = pod_group else {
            if self.sender.try_begin(&mut self.sync_state.pod_group_creation) {
                let (namespace, object) = (job.metadata.namespace.clone(), gang::group(job, &wanted));
                self.send(Request::Create { kind: POD_GROUP, namespace, object }, ProvisionStep::CreatePodGroup);
            }
            return Err(self.creation_error().unwrap_or_else(pending));
        };
        // Another writer may spell a quantity differently, which is no reason for an update.
        let mut stored = pod_group.spec.clone();
        if parse_list(&stored.min_resources) == parse_list(&wanted.min_resources) {
            stored.min_resources.clone_from(&wanted.min_resources);
        }
        if stored != wanted && self.sender.try_begin(&mut pod_group.pending_write) {
            let as_json = |spec| json!({"spec": gang::with_sub_groups(&job.spec, spec)});
            let change = Change::Merge(merge_patch(&as_json(&stored), &as_json(&wanted)));
            self.sender.write(POD_GROUP, &pod_group.revision, change, RequestPurpose::PodGroup);
        }
        match pod_group.phase.as_str() {
            "" | "Pending" if job_pods.missing_replicas(&job.stored_state).next().is_some() => Err(pending()),
            // The scheduler must know of a larger gang before it sees any of the new pods.
            _ if stored != wanted || pod_group.is_deleting => Err(Blocked::Silently),
            _ => Ok(()),
        }
    }

    fn create_missing_pods(&mut self, job_pods: &JobPods, options: &PodOptions, grant: &Grant) -> Result<(), Blocked> {
        let missing = job_pods.missing_replicas(&self.job.stored_state);
        let mut replicas: VecDeque<ReplicaId> = missing.map(|(task, index)| (task.name.clone(), index)).collect();
        let expects_no_pods = self.sync_state.expected.is_empty();
        if replicas.is_empty() && expects_no_pods {
            (self.sync_state.pod_creation_backoff, self.sync_state.creation_error) = Default::default();
        }
        // The check costs a lookup for each name, so it is not repeated while pods are being created.
        if expects_no_pods {
            self.check_pod_names(&replicas)?;
        }
        // After a refusal, pods are requested one at a time.
        if self.sync_state.creation_error.is_some() {
            replicas.truncate(usize::from(expects_no_pods));
        }
        self.create_pods(replicas, options, grant)?;
        self.creation_error().map_or(Ok(()), Err)
    }

    /// Checks that no existing pod has the name of one of these.
    fn check_pod_names(&mut self, replicas: &VecDeque<ReplicaId>) -> Result<(), Blocked> {
        let mut keys = replicas.iter().map(|replica| self.pod_key(replica));
        let Some(taken) = keys.find(|key| self.pod_owners.contains_key(key)) else { return Ok(()) };
        let message = format!(
            "The pod {} cannot be created, because another Job, or an earlier Job of this name, has a pod of that name",
            taken.name
        );
        self.sender.wait_for_pod_name(taken);
        Err(blocked(WaitReason::NameClash, message))
    }

    /// Requests as many of these pods as there is room for, and leaves the rest in the backlog.
    fn create_pods(
        &mut self,
        mut replicas: VecDeque<ReplicaId>,
        options: &PodOptions,
        grant: &Grant,
    ) -> Result<(), Blocked> {
        let job = self.job;
        while !replicas.is_empty() && self.sender.is_free_or_wait(self.sync_state.pod_creation_backoff) {
            if !self.sender.has_room_or_wait() {
                let (group_name, is_forwarded) = (options.group_name.to_owned(), options.is_forwarded);
                self.sender.backlog.creations = Some(DeferredCreations { replicas, group_name, is_forwarded });
                break;
            }
            let Some(replica) = replicas.pop_front() else { break };
            // A pod that an earlier leader requested may have appeared since the reconcile.
            let exists = self.pod_owners.get(&self.pod_key(&replica)) == Some(self.sender.id);
            let Some(task) = job.spec.task(&replica.0).filter(|_| !exists) else { continue };
            let mut object = pod_manifest::build(job, task, replica.1, options);
            self.quota
                .apply_admission(grant, job, task, &mut object)
                .map_err(|why| blocked(WaitReason::CannotStart, why))?;
            self.sync_state.expected.entry(replica.clone()).or_default().mark_sent();
            let request = Request::Create { kind: POD, namespace: job.metadata.namespace.clone(), object };
            self.send(request, ProvisionStep::CreatePod(replica));
        }
        Ok(())
    }

    fn send(&mut self, request: Request, step: ProvisionStep) {
        self.sender.send(request, RequestPurpose::Provision(step));
    }

    /// The error of the last creation, if that failed.
    fn creation_error(&self) -> Option<Blocked> {
        self.sync_state.creation_error.as_ref().map(|(waiting, _)| Blocked::By(waiting.clone()))
    }

    fn pod_key(&self, (task, index): &ReplicaId) -> Key {
        Key::new(&self.job.metadata.namespace, &names::pod(&self.job.spec.name, task, *index))
    }
}
