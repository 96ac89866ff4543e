//! Makes what a running Job lacks, in order: its companions, its PodGroup and its pods. Removes them from one that has stopped.

use std::collections::VecDeque;

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::volcano::POD_GROUP;
use berth_core::requests::parse_list;
use berth_core::write::{Change, Propagation, merge_patch};
use berth_quota_rules::Grant;
use serde_json::{Value, json};

use super::lull::Order;
use super::pass::Pass;
use super::requests::Purpose;
use super::{Group, Request, Scheduler, Trouble, Work};
use crate::memory::Course;
use crate::plan::Task;
use crate::pod::{self, Setting};
use crate::record::{Job, JobRecord};
use crate::roster::{Roster, Slot};
use crate::status::{self, Hindrance};
use crate::{companion, gang, names};

/// Stops the supply, with a reason if it is one to show.
type Halt = Option<Hindrance>;

fn hindered(reason: &'static str, message: impl Into<String>) -> Halt {
    Some(Hindrance { reason, message: message.into() })
}

fn troubled(work: &Work) -> Halt {
    work.trouble.as_ref().and_then(|(Trouble { reason, message }, _)| hindered(reason, message))
}

fn pod_key(job: &Job, (task, index): &Slot) -> Key {
    Key::new(&job.metadata.namespace, &names::pod(&job.plan.name, task, *index))
}

impl Pass<'_> {
    /// Returns why the Job does not get the pods that it lacks.
    pub(super) fn supply(
        &mut self,
        record: &JobRecord,
        roster: &Roster,
        grant: Option<&Grant>,
        group: &mut Option<Box<Group>>,
        work: &mut Work,
    ) -> Option<Hindrance> {
        let job = roster.job;
        match job.memory.course {
            Course::Run => {}
            Course::RestartPart => return None,
            course => {
                self.remove_group(group);
                if !course.is_active() {
                    self.withdraw(job, work);
                }
                return None;
            }
        }
        if job.plan.asks_for_no_retry {
            self.warn(
                record,
                work,
                "MaxRetryDefaulted",
                "maxRetry 0 means 3, as in Volcano. It counts runs, so 1 allows no restart",
            );
        }
        let hindrance = self.start(record, roster, grant, group, work).err().flatten()?;
        if !["WaitingForQuota", "PodGroupPending", "PartlyPlaced"].contains(&hindrance.reason) {
            self.warn(record, work, hindrance.reason, &hindrance.message);
        }
        Some(hindrance)
    }

    fn start(
        &mut self,
        record: &JobRecord,
        roster: &Roster,
        grant: Option<&Grant>,
        group: &mut Option<Box<Group>>,
        work: &mut Work,
    ) -> Result<(), Halt> {
        let (job, memory) = (roster.job, &roster.job.memory);
        if let Some(flaw) = &job.flaw {
            return Err(hindered("InvalidSpec", format!("Its spec is invalid: {flaw}")));
        }
        match grant {
            None if roster.live(memory).next().is_some() => return Err(None),
            None => return Err(self.engine.quota_outage.and_then(|why| hindered("QuotaUnavailable", why))),
            Some(Grant::Denied(why)) => {
                self.remove_group(group);
                return Err(hindered("WaitingForQuota", why));
            }
            Some(Grant::NotQueued | Grant::Admitted { .. }) => {}
        }
        if let Some(until) = memory.backoff_until.as_ref().and_then(|time| time.get()).filter(|until| self.now < *until)
        {
            self.wake(Some(until));
            return Err(hindered("PartlyPlaced", &memory.message));
        }
        let is_forwarded = self.check_queue(record, job, group.is_none() && roster.pods.is_empty())?;
        if let Some(volumes) = companion::named_volumes(job) {
            self.write_job(record, Change::Merge(json!({"spec": {"volumes": volumes}})));
            return Err(None);
        }
        let group_name =
            group.as_ref().map_or_else(|| gang::group_name(job), |group| group.revision.key.name.to_string());
        let setting = Setting { scheduler: self.engine.settings.scheduler, group_name: &group_name, is_forwarded };
        self.provide(roster, &setting, work)?;
        if setting.scheduler == Scheduler::Volcano {
            self.keep_group(roster, group, work)?;
        }
        if roster.has_leftovers(memory) {
            return Err(None);
        }
        self.make_pods(roster, &setting, grant, work)
    }

    /// Returns whether the Job is forwarded to other clusters.
    fn check_queue(&mut self, record: &JobRecord, job: &Job, has_nothing: bool) -> Result<bool, Halt> {
        if self.engine.settings.scheduler == Scheduler::Default {
            return Ok(false);
        }
        let (name, queues) = (&job.plan.queue, &self.engine.queues);
        let queue =
            queues.get(name).ok_or_else(|| hindered("QueueNotFound", format!("The Queue {name} does not exist")))?;
        // A Queue that closes takes no new Jobs, and lets the others go on.
        if has_nothing && job.memory.version == 0 {
            if queue.status.state != "Open" {
                return Err(hindered("QueueNotOpen", format!("The Queue {name} is not open")));
            }
            if *name == "root" || queues.values().any(|other| other.spec.parent == *name) {
                return Err(hindered("QueueNotLeaf", format!("The Queue {name} is for other Queues, not for Jobs")));
            }
        }
        let is_forwarded = !queue.spec.extend_clusters.is_empty();
        if is_forwarded && job.metadata.annotations.get(names::FORWARDING).is_none_or(|value| value != "true") {
            self.write_job(record, Change::Merge(json!({"metadata": {"annotations": {names::FORWARDING: "true"}}})));
            return Err(None);
        }
        Ok(is_forwarded)
    }

    fn provide(&mut self, roster: &Roster, setting: &Setting, work: &mut Work) -> Result<(), Halt> {
        let job = roster.job;
        if work.provided == Some(job.metadata.generation) {
            return Ok(());
        }
        if !self.is_free(work.companions) || !self.has_room() {
            return Err(troubled(work));
        }
        // Or one task's pods would run while another's can never be made.
        let is_untried = job.plan.tasks.len() > 1 && roster.pods.is_empty() && job.memory.version == 0;
        let tried = job.plan.tasks.iter().filter(|task| is_untried && task.replicas > 0);
        let trial_pods: Vec<_> = tried.map(|task| pod::build(job, task, 0, setting)).collect();
        let companions: Vec<_> = companion::claims(job).chain(companion::of_plugins(job)).collect();
        work.is_withdrawn = false;
        if trial_pods.is_empty() && companions.is_empty() {
            work.provided = Some(job.metadata.generation);
            return Ok(());
        }
        work.companions.take();
        self.send(Request::Provide { trial_pods, companions }, Purpose::Provide(job.metadata.generation));
        Err(troubled(work))
    }

    pub(super) fn may_hold_companions(&self, job: &Job, work: &Work) -> bool {
        match job.memory.course.is_active() {
            true => work.provided.is_some() || status::names_plugins(&job.status),
            false => !work.is_withdrawn && !status::is_at_rest(&job.status),
        }
    }

    fn withdraw(&mut self, job: &Job, work: &mut Work) {
        work.provided = None;
        if !self.may_hold_companions(job, work) || !self.is_free(work.companions) {
            return;
        }
        let companions = companion::of_plugins(job);
        if companions.is_empty() {
            work.is_withdrawn = true;
        } else if self.has_room() {
            work.companions.take();
            self.send(Request::Withdraw(companions), Purpose::Withdraw);
        }
    }

    fn keep_group(&mut self, roster: &Roster, group: &mut Option<Box<Group>>, work: &mut Work) -> Result<(), Halt> {
        let job = roster.job;
        let wanted = gang::group_spec(roster, &job.memory, &self.engine.priorities);
        let pending = || hindered("PodGroupPending", "The Volcano scheduler has not let its PodGroup in yet");
        let Some(group) = group else {
            if self.is_free(work.group_creation) && self.has_room() {
                work.group_creation.take();
                let (namespace, object) = (job.metadata.namespace.clone(), gang::group(job, &wanted));
                self.send(Request::Create { kind: POD_GROUP, namespace, object }, Purpose::CreateGroup);
            }
            return Err(troubled(work).or_else(pending));
        };
        // Whoever else writes it may spell a quantity differently.
        let mut stored = group.spec.clone();
        if parse_list(&stored.min_resources) == parse_list(&wanted.min_resources) {
            stored.min_resources.clone_from(&wanted.min_resources);
        }
        if stored != wanted && self.is_free(group.pending_write) && self.has_room() {
            let whole = |spec| json!({"spec": gang::with_sub_groups(&job.plan, spec)});
            group.pending_write.take();
            self.write(
                POD_GROUP,
                &group.revision,
                Change::Merge(merge_patch(&whole(&stored), &whole(&wanted))),
                Purpose::Group,
            );
        }
        match group.phase.as_str() {
            "" | "Pending" if roster.vacancies(&job.memory).next().is_some() => Err(pending()),
            // The scheduler must know of a larger gang before it sees any of the new pods.
            _ if stored != wanted || group.is_deleting => Err(None),
            _ => Ok(()),
        }
    }

    pub(super) fn remove_group(&mut self, group: &mut Option<Box<Group>>) {
        if let Some(group) = group.as_mut().filter(|group| !group.is_deleting)
            && self.is_free(group.pending_write)
            && self.has_room()
        {
            group.pending_write.take();
            self.write(POD_GROUP, &group.revision, Change::Delete(Propagation::Background), Purpose::Group);
        }
    }

    fn make_pods(
        &mut self,
        roster: &Roster,
        setting: &Setting,
        grant: Option<&Grant>,
        work: &mut Work,
    ) -> Result<(), Halt> {
        let job = roster.job;
        let mut vacancies: VecDeque<Slot> =
            roster.vacancies(&job.memory).map(|(task, index)| (task.name.clone(), index)).collect();
        if vacancies.is_empty() && work.expected.is_empty() {
            (work.creation, work.trouble) = Default::default();
        }
        // Looked for only before the first pod, since it costs a look at each name.
        let is_first = work.expected.is_empty();
        if let Some(taken) = vacancies
            .iter()
            .take_while(|_| is_first)
            .map(|slot| pod_key(job, slot))
            .find(|key| self.engine.pods.contains_key(key))
        {
            let message = format!("The pod {} belongs to another Job, or to an earlier one of this name", taken.name);
            let waiting = self.engine.awaiting_name.entry(taken).or_default();
            waiting.extend((!waiting.contains(self.id)).then(|| self.id.clone()));
            return Err(hindered("NameClash", message));
        }
        // After a refusal, one at a time.
        if work.trouble.is_some() {
            vacancies.truncate(usize::from(is_first));
        }
        self.fill(vacancies, job, setting, grant, work)?;
        troubled(work).map_or(Ok(()), |hindrance| Err(Some(hindrance)))
    }

    /// Goes on with what a look had no room for, unless something has come up that takes another look.
    pub(super) fn resume(&mut self, order: Order, record: &JobRecord, job: &Job, work: &mut Work) {
        let Order { vacancies, group_name, is_forwarded } = order;
        let setting = Setting { scheduler: self.engine.settings.scheduler, group_name: &group_name, is_forwarded };
        let grant = self.engine.integrator.grant(&record.revision);
        if work.trouble.is_none() && !matches!(grant, Grant::Denied(_)) {
            // The next look meets the same hindrance, and reports it.
            let _ = self.fill(vacancies, job, &setting, Some(&grant), work);
        }
    }

    /// Asks for as many pods as there is room for, and leaves the rest as an order.
    fn fill(
        &mut self,
        mut vacancies: VecDeque<Slot>,
        job: &Job,
        setting: &Setting,
        grant: Option<&Grant>,
        work: &mut Work,
    ) -> Result<(), Halt> {
        while !vacancies.is_empty() && self.is_free(work.creation) {
            if !self.has_room() {
                let (group_name, is_forwarded) = (setting.group_name.to_owned(), setting.is_forwarded);
                self.remainder.order = Some(Order { vacancies, group_name, is_forwarded });
                break;
            }
            // A pod that an earlier leader asked for may have turned up since the look.
            let slot = vacancies.pop_front().filter(|slot| self.engine.pods.get(&pod_key(job, slot)) != Some(self.id));
            let Some((task, slot)) = slot.and_then(|slot| Some((job.plan.task(&slot.0)?, slot))) else { continue };
            let object = self.admitted(pod::build(job, task, slot.1, setting), job, task, grant)?;
            work.expected.entry(slot.clone()).or_default().take();
            let request = Request::Create { kind: POD, namespace: job.metadata.namespace.clone(), object };
            self.send(request, Purpose::CreatePod(slot));
        }
        Ok(())
    }

    /// Adds what its admission gives a pod, such as its flavor's node labels.
    fn admitted(&mut self, mut pod: Value, job: &Job, task: &Task, grant: Option<&Grant>) -> Result<Value, Halt> {
        let Some(Grant::Admitted { workload, pod_set_infos }) = grant else { return Ok(pod) };
        let pod_set_infos =
            pod_set_infos.as_ref().map_err(|why| hindered("CannotStart", format!("It is admitted, but {why}")))?;
        for (_, pod_set_info) in job.plan.tasks.iter().zip(pod_set_infos).filter(|(other, _)| other.name == task.name) {
            if let Err(why) = pod_set_info.apply(&mut pod, &workload.key) {
                self.engine.integrator.give_up(&workload.key, why.clone());
                return Err(hindered("CannotStart", why));
            }
        }
        Ok(pod)
    }
}
