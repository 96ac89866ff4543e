//! Takes in what the watches see.

use std::sync::Arc;

use berth_api::Name;
use berth_api::cluster::{PRIORITY_CLASS, PriorityClass};
use berth_api::frameworks::POD;
use berth_api::meta::{Key, Kind};
use berth_api::volcano::{COMMAND, Command, POD_GROUP, PodGroup, QUEUE, Queue, VOLCANO_JOB};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;
use berth_quota_rules as quota;

use super::{Engine, JobEntry, JobId, PodGroupRecord};
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

/// One stored state of one object, or its end.
#[derive(Debug)]
pub enum Input {
    Job(Box<JobRecord>),
    Pod(Box<PodRecord>),
    Command(Box<Command>),
    PodGroup(Box<PodGroup>),
    Queue(Box<Queue>),
    PriorityClass(Box<PriorityClass>),
    /// A Workload, flavor or WorkloadPriorityClass.
    Quota(quota::Input),
    Removed(Kind, Key),
}

fn job_id(namespace: &Name, uid: &Arc<str>) -> JobId {
    Key { namespace: namespace.clone(), name: uid.clone() }
}

impl Engine {
    pub fn receive(&mut self, input: Input) {
        match input {
            Input::Job(record) => self.store_job(*record),
            Input::Pod(pod) => self.store_pod(pod),
            Input::Command(command) => self.store_command(*command),
            Input::PodGroup(group) => self.store_group(*group),
            Input::Queue(queue) => {
                let relevant_fields = |queue: &Queue| {
                    (queue.status.state.clone(), queue.spec.parent.clone(), queue.spec.extend_clusters.len())
                };
                let now = relevant_fields(&queue);
                if self
                    .queues
                    .insert((*queue.metadata.name).into(), *queue)
                    .is_none_or(|before| relevant_fields(&before) != now)
                {
                    self.mark_all_urgent();
                }
            }
            Input::PriorityClass(class) => {
                self.priorities.insert((*class.metadata.name).into(), class.value);
                self.pass_to_quota(quota::Input::PriorityClass(class));
            }
            Input::Quota(input) => self.pass_to_quota(input),
            Input::Removed(VOLCANO_JOB, key) => self.remove_job(&key),
            Input::Removed(POD, key) => self.remove_pod(&key, None),
            Input::Removed(COMMAND, key) => self.remove_command(&key),
            Input::Removed(POD_GROUP, key) => self.remove_group(&key),
            Input::Removed(QUEUE, key) => {
                self.queues.remove(&*key.name);
                self.mark_all_urgent();
            }
            Input::Removed(kind, key) => {
                self.priorities.retain(|name, _| kind != PRIORITY_CLASS || **name != *key.name);
                self.pass_to_quota(quota::Input::Removed(kind, key));
            }
        }
    }

    fn pass_to_quota(&mut self, input: quota::Input) {
        let is_flavor = matches!(input, quota::Input::Flavor(_));
        match self.integrator.receive(input) {
            Some(job) => self.mark_job_urgent(&job),
            None if is_flavor => self.mark_all_urgent(),
            None => {}
        }
    }

    fn mark_job_urgent(&mut self, key: &Key) {
        self.jobs.get(key).cloned().into_iter().for_each(|id| self.mark_urgent(id));
    }

    fn edit<T>(&mut self, id: &JobId, edit: impl FnOnce(&mut JobEntry) -> T) -> T {
        self.edit_keeping_cooldown(id, |entry| {
            entry.cooldown = None;
            edit(entry)
        })
    }

    /// Changes a home, which goes once it is empty.
    fn edit_keeping_cooldown<T>(&mut self, id: &JobId, edit: impl FnOnce(&mut JobEntry) -> T) -> T {
        let entry = self.entries.entry(id.clone()).or_default();
        let result = edit(entry);
        if entry.job.is_none() && entry.pods.is_empty() && entry.group.is_none() {
            self.entries.remove(id);
            shrink_if_sparse(&mut self.entries);
            self.dirty.remove(id);
            self.timers.cancel(id);
        } else {
            self.dirty.push(id.clone());
        }
        result
    }

    fn count_phase(&mut self, job: Option<&JobRecord>, change: i32) {
        if let Some(job) = job {
            let count = self.phases.entry(job.phase.clone()).or_default();
            *count = count.saturating_add_signed(change);
        }
    }

    fn store_job(&mut self, record: JobRecord) {
        let (key, id) = (record.revision.key.clone(), job_id(&record.revision.key.namespace, &record.revision.uid));
        if self.jobs.get(&key).is_some_and(|earlier| *earlier != id) {
            self.remove_job(&key);
        }
        self.jobs.insert(key, id.clone());
        self.count_phase(Some(&record), 1);
        let earlier = self.edit(&id, |entry| {
            (entry.pending_write, entry.is_deciding) = Default::default();
            entry.job.replace(record)
        });
        self.count_phase(earlier.as_ref(), -1);
    }

    fn remove_job(&mut self, key: &Key) {
        let Some(id) = self.jobs.remove(key) else { return };
        shrink_if_sparse(&mut self.jobs);
        let job = self.edit(&id, |entry| {
            entry.sync_state = None;
            entry.job.take()
        });
        self.count_phase(job.as_ref(), -1);
        self.integrator.forget(key.clone());
    }

    fn store_pod(&mut self, mut pod: Box<PodRecord>) {
        let (key, id) = (pod.revision.key.clone(), job_id(&pod.revision.key.namespace, &pod.owner));
        if self.pods.get(&key).is_some_and(|earlier| *earlier != id) {
            self.remove_pod(&key, Some(&pod));
        }
        self.pods.insert(key.clone(), id.clone());
        let charged = pod.charged.take().map(|record| quota::Input::Pod(*record));
        self.integrator.receive(charged.unwrap_or_else(|| quota::Input::Removed(POD, key.clone())));
        self.edit_keeping_cooldown(&id, |entry| {
            if let Some(earlier) = entry.pods.get(&key.name) {
                pod.carry_over_from(earlier);
            }
            entry
                .sync_state
                .iter_mut()
                .for_each(|sync_state| _ = sync_state.expected.remove(&(pod.task.clone(), pod.index)));
            entry.pods.insert(key.name, pod);
        });
    }

    fn remove_pod(&mut self, key: &Key, successor: Option<&PodRecord>) {
        let Some(id) = self.pods.remove(key) else { return };
        shrink_if_sparse(&mut self.pods);
        self.integrator.receive(quota::Input::Removed(POD, key.clone()));
        let pod = self.edit_keeping_cooldown(&id, |entry| entry.pods.remove(&key.name));
        // It may only have lost its label. A standby leaves that to the leader.
        if pod.is_some_and(|pod| pod.has_finalizer() && pod.deleted_at.is_none())
            && successor.is_none()
            && self.unwatched_pods.len() < 1024
        {
            self.unwatched_pods.push(key.clone());
        }
        self.awaiting_name.remove(key).into_iter().flatten().for_each(|id| self.dirty.push(id));
    }

    fn store_command(&mut self, command: Command) {
        self.remove_command(&command.metadata.key());
        if (&*command.target.api_version, &*command.target.kind) == (VOLCANO_JOB.api_version, VOLCANO_JOB.name) {
            let job = Key::new(&command.metadata.namespace, &command.target.name);
            self.mark_job_urgent(&job);
            let all = self.commands.entry(job).or_default();
            all.push((command, PendingWrite::default()));
            // Two are often made within one second.
            let order = |it: &Command| {
                (
                    it.metadata.creation_timestamp.as_ref().and_then(|time| time.get()),
                    it.metadata.resource_version.parse::<u128>().ok(),
                )
            };
            all.sort_by_key(|(command, _)| order(command));
        }
    }

    fn remove_command(&mut self, key: &Key) {
        let holds_it = |all: &[(Command, PendingWrite)]| all.iter().any(|(command, _)| command.metadata.key() == *key);
        let Some((job, all)) =
            self.commands.iter_mut().find(|(job, all)| job.namespace == key.namespace && holds_it(all))
        else {
            return;
        };
        all.retain(|(command, _)| command.metadata.name != key.name);
        let job = job.clone();
        if all.is_empty() {
            self.commands.remove(&job);
        }
        self.mark_job_urgent(&job);
    }

    fn store_group(&mut self, PodGroup { metadata, spec, status }: PodGroup) {
        let owner = ControllerRef::of(&metadata).filter(|controller| controller.is_a(VOLCANO_JOB));
        let id = owner.map(|owner| job_id(&metadata.namespace, owner.uid()));
        if self.groups.get(&metadata.key()) != id.as_ref() {
            self.remove_group(&metadata.key());
        }
        let Some(id) = id else { return };
        self.groups.insert(metadata.key(), id.clone());
        let is_deleting = metadata.is_deleting();
        let group = PodGroupRecord {
            revision: metadata.revision(),
            phase: status.phase,
            spec,
            is_deleting,
            pending_write: PendingWrite::default(),
        };
        self.edit(&id, |entry| {
            entry.sync_state.iter_mut().for_each(|sync_state| sync_state.group_creation = PendingWrite::default());
            entry.group = Some(Box::new(group));
        });
    }

    fn remove_group(&mut self, key: &Key) {
        if let Some(id) = self.groups.remove(key) {
            shrink_if_sparse(&mut self.groups);
            self.edit(&id, |entry| entry.group.take_if(|group| group.revision.key == *key));
        }
    }
}
