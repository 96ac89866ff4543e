//! Makes what a running Job lacks, in order: its companions, its PodGroup and its pods. Removes them from one that has stopped.

use std::collections::VecDeque;

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::volcano::POD_GROUP;
use berth_core::requests::parse_list;
use berth_core::write::{Change, Propagation, merge_patch};
use berth_quota_rules::Grant;
use serde_json::{Value, json};

use super::cooldown::DeferredCreations;
use super::reconciler::Reconciler;
use super::requests::RequestPurpose;
use super::{CreationError, PodGroupRecord, Request, Scheduler, SyncState};
use crate::job_pods::{JobPods, ReplicaId};
use crate::job_record::{Job, JobRecord};
use crate::job_spec::Task;
use crate::pod_manifest::{self, PodOptions};
use crate::status::{self, Waiting};
use crate::stored_state::TargetPhase;
use crate::{auxiliary, gang, names};

/// Stops the supply, with a reason if it is one to show.
type Blocked = Option<Waiting>;

fn waiting_for(reason: &'static str, message: impl Into<String>) -> Blocked {
    Some(Waiting { reason, message: message.into() })
}

fn waiting_for_retry(sync_state: &SyncState) -> Blocked {
    sync_state.creation_error.as_ref().and_then(|(CreationError { reason, message }, _)| waiting_for(reason, message))
}

fn pod_key(job: &Job, (task, index): &ReplicaId) -> Key {
    Key::new(&job.metadata.namespace, &names::pod(&job.spec.name, task, *index))
}

impl Reconciler<'_> {
    /// Returns why the Job does not get the pods that it lacks.
    pub(super) fn provision(
        &mut self,
        record: &JobRecord,
        job_pods: &JobPods,
        grant: Option<&Grant>,
        group: &mut Option<Box<PodGroupRecord>>,
        sync_state: &mut SyncState,
    ) -> Option<Waiting> {
        let job = job_pods.job;
        match job.stored_state.target_phase {
            TargetPhase::Run => {}
            TargetPhase::RestartPart => return None,
            target_phase => {
                self.remove_group(group);
                if !target_phase.is_active() {
                    self.delete_auxiliary_objects(job, sync_state);
                }
                return None;
            }
        }
        if job.spec.has_max_retry_zero {
            self.warn(
                record,
                sync_state,
                "MaxRetryDefaulted",
                "maxRetry 0 means 3, as in Volcano. It counts runs, so 1 allows no restart",
            );
        }
        let waiting = self.start(record, job_pods, grant, group, sync_state).err().flatten()?;
        if !["WaitingForQuota", "PodGroupPending", "PartlyPlaced"].contains(&waiting.reason) {
            self.warn(record, sync_state, waiting.reason, &waiting.message);
        }
        Some(waiting)
    }

    fn start(
        &mut self,
        record: &JobRecord,
        job_pods: &JobPods,
        grant: Option<&Grant>,
        group: &mut Option<Box<PodGroupRecord>>,
        sync_state: &mut SyncState,
    ) -> Result<(), Blocked> {
        let (job, state) = (job_pods.job, &job_pods.job.stored_state);
        if let Some(spec_error) = &job.spec_error {
            return Err(waiting_for("InvalidSpec", format!("Its spec is invalid: {spec_error}")));
        }
        match grant {
            None if job_pods.live(state).next().is_some() => return Err(None),
            None => return Err(self.engine.quota_outage.and_then(|why| waiting_for("QuotaUnavailable", why))),
            Some(Grant::Denied(why)) => {
                self.remove_group(group);
                return Err(waiting_for("WaitingForQuota", why));
            }
            Some(Grant::NotQueued | Grant::Admitted { .. }) => {}
        }
        if let Some(until) = state.backoff_until.as_ref().and_then(|time| time.get()).filter(|until| self.now < *until)
        {
            self.wake(Some(until));
            return Err(waiting_for("PartlyPlaced", &state.message));
        }
        let is_forwarded = self.check_queue(record, job, group.is_none() && job_pods.all.is_empty())?;
        if let Some(volumes) = auxiliary::named_volumes(job) {
            self.write_job(record, Change::Merge(json!({"spec": {"volumes": volumes}})));
            return Err(None);
        }
        let group_name =
            group.as_ref().map_or_else(|| gang::group_name(job), |group| group.revision.key.name.to_string());
        let options = PodOptions { scheduler: self.engine.settings.scheduler, group_name: &group_name, is_forwarded };
        self.ensure_auxiliary_objects(job_pods, &options, sync_state)?;
        if options.scheduler == Scheduler::Volcano {
            self.sync_pod_group(job_pods, group, sync_state)?;
        }
        if job_pods.has_pods_of_earlier_version(state) {
            return Err(None);
        }
        self.create_missing_pods(job_pods, &options, grant, sync_state)
    }

    /// Returns whether the Job is forwarded to other clusters.
    fn check_queue(&mut self, record: &JobRecord, job: &Job, has_nothing: bool) -> Result<bool, Blocked> {
        if self.engine.settings.scheduler == Scheduler::Default {
            return Ok(false);
        }
        let (name, queues) = (&job.spec.queue, &self.engine.queues);
        let queue =
            queues.get(name).ok_or_else(|| waiting_for("QueueNotFound", format!("The Queue {name} does not exist")))?;
        // A Queue that closes takes no new Jobs, and lets the others go on.
        if has_nothing && job.stored_state.version == 0 {
            if queue.status.state != "Open" {
                return Err(waiting_for("QueueNotOpen", format!("The Queue {name} is not open")));
            }
            if *name == "root" || queues.values().any(|other| other.spec.parent == *name) {
                return Err(waiting_for("QueueNotLeaf", format!("The Queue {name} is for other Queues, not for Jobs")));
            }
        }
        let is_forwarded = !queue.spec.extend_clusters.is_empty();
        if is_forwarded && job.metadata.annotations.get(names::FORWARDING).is_none_or(|value| value != "true") {
            self.write_job(record, Change::Merge(json!({"metadata": {"annotations": {names::FORWARDING: "true"}}})));
            return Err(None);
        }
        Ok(is_forwarded)
    }

    fn ensure_auxiliary_objects(
        &mut self,
        job_pods: &JobPods,
        options: &PodOptions,
        sync_state: &mut SyncState,
    ) -> Result<(), Blocked> {
        let job = job_pods.job;
        if sync_state.ensured_generation == Some(job.metadata.generation) {
            return Ok(());
        }
        if !self.is_free(sync_state.auxiliary_objects) || !self.has_room() {
            return Err(waiting_for_retry(sync_state));
        }
        // Or one task's pods would run while another's can never be made.
        let is_untried = job.spec.tasks.len() > 1 && job_pods.all.is_empty() && job.stored_state.version == 0;
        let tried = job.spec.tasks.iter().filter(|task| is_untried && task.replicas > 0);
        let dry_run_pods: Vec<_> = tried.map(|task| pod_manifest::build(job, task, 0, options)).collect();
        let auxiliary_objects: Vec<_> = auxiliary::claims(job).chain(auxiliary::of_plugins(job)).collect();
        sync_state.are_auxiliary_objects_deleted = false;
        if dry_run_pods.is_empty() && auxiliary_objects.is_empty() {
            sync_state.ensured_generation = Some(job.metadata.generation);
            return Ok(());
        }
        sync_state.auxiliary_objects.take();
        self.send(
            Request::EnsureAuxiliaryObjects { dry_run_pods, auxiliary_objects },
            RequestPurpose::EnsureAuxiliaryObjects(job.metadata.generation),
        );
        Err(waiting_for_retry(sync_state))
    }

    pub(super) fn may_have_plugin_objects(&self, job: &Job, sync_state: &SyncState) -> bool {
        match job.stored_state.target_phase.is_active() {
            true => sync_state.ensured_generation.is_some() || status::lists_plugins(&job.status),
            false => !sync_state.are_auxiliary_objects_deleted && !status::is_cleaned_up(&job.status),
        }
    }

    fn delete_auxiliary_objects(&mut self, job: &Job, sync_state: &mut SyncState) {
        sync_state.ensured_generation = None;
        if !self.may_have_plugin_objects(job, sync_state) || !self.is_free(sync_state.auxiliary_objects) {
            return;
        }
        let auxiliary_objects = auxiliary::of_plugins(job);
        if auxiliary_objects.is_empty() {
            sync_state.are_auxiliary_objects_deleted = true;
        } else if self.has_room() {
            sync_state.auxiliary_objects.take();
            self.send(Request::DeleteAuxiliaryObjects(auxiliary_objects), RequestPurpose::DeleteAuxiliaryObjects);
        }
    }

    fn sync_pod_group(
        &mut self,
        job_pods: &JobPods,
        group: &mut Option<Box<PodGroupRecord>>,
        sync_state: &mut SyncState,
    ) -> Result<(), Blocked> {
        let job = job_pods.job;
        let wanted = gang::group_spec(job_pods, &job.stored_state, &self.engine.priorities);
        let pending = || waiting_for("PodGroupPending", "The Volcano scheduler has not let its PodGroup in yet");
        let Some(group) = group else {
            if self.is_free(sync_state.group_creation) && self.has_room() {
                sync_state.group_creation.take();
                let (namespace, object) = (job.metadata.namespace.clone(), gang::group(job, &wanted));
                self.send(Request::Create { kind: POD_GROUP, namespace, object }, RequestPurpose::CreatePodGroup);
            }
            return Err(waiting_for_retry(sync_state).or_else(pending));
        };
        // Whoever else writes it may spell a quantity differently.
        let mut stored = group.spec.clone();
        if parse_list(&stored.min_resources) == parse_list(&wanted.min_resources) {
            stored.min_resources.clone_from(&wanted.min_resources);
        }
        if stored != wanted && self.is_free(group.pending_write) && self.has_room() {
            let whole = |spec| json!({"spec": gang::with_sub_groups(&job.spec, spec)});
            group.pending_write.take();
            self.write(
                POD_GROUP,
                &group.revision,
                Change::Merge(merge_patch(&whole(&stored), &whole(&wanted))),
                RequestPurpose::PodGroup,
            );
        }
        match group.phase.as_str() {
            "" | "Pending" if job_pods.missing_replicas(&job.stored_state).next().is_some() => Err(pending()),
            // The scheduler must know of a larger gang before it sees any of the new pods.
            _ if stored != wanted || group.is_deleting => Err(None),
            _ => Ok(()),
        }
    }

    pub(super) fn remove_group(&mut self, group: &mut Option<Box<PodGroupRecord>>) {
        if let Some(group) = group.as_mut().filter(|group| !group.is_deleting)
            && self.is_free(group.pending_write)
            && self.has_room()
        {
            group.pending_write.take();
            self.write(POD_GROUP, &group.revision, Change::Delete(Propagation::Background), RequestPurpose::PodGroup);
        }
    }

    fn create_missing_pods(
        &mut self,
        job_pods: &JobPods,
        options: &PodOptions,
        grant: Option<&Grant>,
        sync_state: &mut SyncState,
    ) -> Result<(), Blocked> {
        let job = job_pods.job;
        let mut missing_replicas: VecDeque<ReplicaId> =
            job_pods.missing_replicas(&job.stored_state).map(|(task, index)| (task.name.clone(), index)).collect();
        if missing_replicas.is_empty() && sync_state.expected.is_empty() {
            (sync_state.creation, sync_state.creation_error) = Default::default();
        }
        // Looked for only before the first pod, since it costs a look at each name.
        let is_first = sync_state.expected.is_empty();
        if let Some(taken) = missing_replicas
            .iter()
            .take_while(|_| is_first)
            .map(|replica| pod_key(job, replica))
            .find(|key| self.engine.pods.contains_key(key))
        {
            let message = format!("The pod {} belongs to another Job, or to an earlier one of this name", taken.name);
            let waiting = self.engine.awaiting_name.entry(taken).or_default();
            waiting.extend((!waiting.contains(self.id)).then(|| self.id.clone()));
            return Err(waiting_for("NameClash", message));
        }
        // After a refusal, one at a time.
        if sync_state.creation_error.is_some() {
            missing_replicas.truncate(usize::from(is_first));
        }
        self.create_pods(missing_replicas, job, options, grant, sync_state)?;
        waiting_for_retry(sync_state).map_or(Ok(()), |waiting| Err(Some(waiting)))
    }

    /// Goes on with what a look had no room for, unless something has come up that takes another look.
    pub(super) fn resume(
        &mut self,
        deferred_creations: DeferredCreations,
        record: &JobRecord,
        job: &Job,
        sync_state: &mut SyncState,
    ) {
        let DeferredCreations { missing_replicas, group_name, is_forwarded } = deferred_creations;
        let options = PodOptions { scheduler: self.engine.settings.scheduler, group_name: &group_name, is_forwarded };
        let grant = self.engine.integrator.grant(&record.revision);
        if sync_state.creation_error.is_none() && !matches!(grant, Grant::Denied(_)) {
            // The next look meets the same hindrance, and reports it.
            let _ = self.create_pods(missing_replicas, job, &options, Some(&grant), sync_state);
        }
    }

    /// Asks for as many pods as there is room for, and leaves the rest as an order.
    fn create_pods(
        &mut self,
        mut missing_replicas: VecDeque<ReplicaId>,
        job: &Job,
        options: &PodOptions,
        grant: Option<&Grant>,
        sync_state: &mut SyncState,
    ) -> Result<(), Blocked> {
        while !missing_replicas.is_empty() && self.is_free(sync_state.creation) {
            if !self.has_room() {
                let (group_name, is_forwarded) = (options.group_name.to_owned(), options.is_forwarded);
                self.backlog.deferred_creations =
                    Some(DeferredCreations { missing_replicas, group_name, is_forwarded });
                break;
            }
            // A pod that an earlier leader asked for may have turned up since the look.
            let replica = missing_replicas
                .pop_front()
                .filter(|replica| self.engine.pods.get(&pod_key(job, replica)) != Some(self.id));
            let Some((task, replica)) = replica.and_then(|replica| Some((job.spec.task(&replica.0)?, replica))) else {
                continue;
            };
            let object = self.admitted(pod_manifest::build(job, task, replica.1, options), job, task, grant)?;
            sync_state.expected.entry(replica.clone()).or_default().take();
            let request = Request::Create { kind: POD, namespace: job.metadata.namespace.clone(), object };
            self.send(request, RequestPurpose::CreatePod(replica));
        }
        Ok(())
    }

    /// Adds what its admission gives a pod, such as its flavor's node labels.
    fn admitted(&mut self, mut pod: Value, job: &Job, task: &Task, grant: Option<&Grant>) -> Result<Value, Blocked> {
        let Some(Grant::Admitted { workload, pod_set_infos }) = grant else { return Ok(pod) };
        let pod_set_infos =
            pod_set_infos.as_ref().map_err(|why| waiting_for("CannotStart", format!("It is admitted, but {why}")))?;
        for (_, pod_set_info) in job.spec.tasks.iter().zip(pod_set_infos).filter(|(other, _)| other.name == task.name) {
            if let Err(why) = pod_set_info.apply(&mut pod, &workload.key) {
                self.engine.integrator.give_up(&workload.key, why.clone());
                return Err(waiting_for("CannotStart", why));
            }
        }
        Ok(pod)
    }
}
