//! The job controller's decisions: watch events and results come in, and requests go out.
//!
//! [`Engine`] only wires the parts together. Each of them owns its state:
//!
//! - `job_store`, `commands`, `catalog` and `quota` hold what the watches have shown.
//! - `reconcile_queue` says which Job is next.
//! - `reconciler` decides about one Job, and has `provisioner` create what the Job lacks.
//! - `sender` limits one Job's requests, and `outbox` collects those of all Jobs.

mod action;
mod catalog;
mod commands;
mod cooldown;
mod in_flight;
mod input;
mod job_entry;
mod job_id;
mod job_store;
mod outbox;
mod provisioner;
mod quota;
mod reconcile_queue;
mod reconciler;
mod sender;
mod sync_state;

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::POD;
use berth_api::meta::{Key, Kind};
use berth_api::volcano::{COMMAND, Command, POD_GROUP, QUEUE, VOLCANO_JOB};
use berth_core::write::{Event, Outcome};
use berth_workload::action::HasRoom;
use jiff::Timestamp;

use self::action::RequestPurpose;
pub use self::action::{Action, Request, RequestHandle};
use self::catalog::Catalog;
use self::commands::CommandStore;
use self::cooldown::Cooldown;
pub use self::input::Input;
use self::job_entry::JobEntry;
use self::job_id::JobId;
use self::job_store::JobStore;
use self::outbox::Outbox;
use self::quota::QuotaClient;
use self::reconcile_queue::ReconcileQueue;
use self::reconciler::Reconciler;
use self::sender::{RequestSender, Sent};
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;
use crate::settings::Settings;
use crate::waiting::CreationError;

/// A changed Job is not processed while it has more requests in flight than this, which is enough to keep the writer
/// busy.
const REFILL_AT: usize = 24;

/// The controller of Volcano Jobs, without its I/O.
///
/// The caller passes every watch event to [`Self::receive`]. As the leader, it calls [`Self::begin_term`] once, and
/// then [`Self::step`] and [`Self::next_quota_action`] after each event, after each result, and at [`Self::next_time`].
pub struct Engine {
    settings: Settings,
    jobs: JobStore,
    commands: CommandStore,
    catalog: Catalog,
    quota: QuotaClient,
    queue: ReconcileQueue,
    outbox: Outbox,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self::with_ledger_label(settings, None)
    }

    /// An engine whose Workloads get the label by which the ledger divides usage from their Jobs.
    pub fn with_ledger_label(settings: Settings, label: Option<Name>) -> Self {
        Self {
            settings,
            jobs: JobStore::default(),
            commands: CommandStore::default(),
            catalog: Catalog::default(),
            quota: QuotaClient::new(label),
            queue: ReconcileQueue::default(),
            outbox: Outbox::default(),
        }
    }

    /// Records a watch event, and queues the Jobs that it affects.
    pub fn receive(&mut self, input: Input) {
        match input {
            Input::Job(record) => self.store_job(*record),
            Input::Pod(pod) => self.store_pod(pod),
            Input::Command(command) => self.store_command(*command),
            Input::PodGroup(pod_group) => self.jobs.insert_pod_group(*pod_group, &mut self.queue),
            Input::Queue(queue) => {
                if self.catalog.insert_queue(&queue) {
                    self.jobs.mark_all_urgent(&mut self.queue);
                }
            }
            Input::PriorityClass(class) => {
                self.catalog.insert_priority_class(&class);
                self.pass_to_quota(berth_integrations::Input::PriorityClass(class));
            }
            Input::Quota(input) => self.pass_to_quota(input),
            Input::Removed(kind, key) => self.remove(kind, key),
        }
    }

    /// Forgets the requests of earlier terms of leadership, and queues every Job.
    ///
    /// Call it before a term's first step, once the watches have delivered all that was stored when the term began.
    pub fn begin_term(&mut self) {
        self.jobs.forget_requests();
        self.commands.forget_requests();
        self.outbox.forget_requests();
        self.quota.begin_term();
        self.jobs.mark_all_urgent(&mut self.queue);
    }

    /// Sets why Workloads cannot be read, or `None` if they can.
    ///
    /// During an outage, Jobs in a LocalQueue get no new pods and keep those that they have.
    pub fn set_quota_outage(&mut self, outage: Option<&'static str>) {
        if self.quota.outage() != outage {
            self.quota.set_outage(outage);
            self.jobs.mark_all_urgent(&mut self.queue);
        }
    }

    /// Reconciles the Jobs that are due, and returns the requests to send.
    ///
    /// The result of each must be passed to [`Self::complete`], unless the term has ended.
    pub fn step(&mut self, now: Timestamp) -> Vec<Action> {
        self.queue.mark_due_dirty(now);
        // Jobs that have waited for room get it before any other.
        self.process_waiting_for_room(now);
        while let Some(id) = self.queue.pop_dirty() {
            // A Job that is skipped is not lost: the result of each of its requests marks it dirty again.
            if self.jobs.get_mut(&id).is_some_and(|entry| entry.requests.in_flight <= REFILL_AT) {
                self.process(&id, now);
            }
        }
        self.process_waiting_for_room(now);
        self.outbox.take_actions()
    }

    /// Records the result of a request that [`Self::step`] returned.
    pub fn complete(&mut self, handle: RequestHandle, outcome: Outcome, error: Option<CreationError>, now: Timestamp) {
        let RequestHandle(Some((id, purpose))) = handle else { return };
        self.outbox.end_request(&id.namespace);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.requests.in_flight = entry.requests.in_flight.saturating_sub(1);
        self.queue.mark_dirty(id);
        match purpose {
            RequestPurpose::Job(target) => entry.complete_job_write(&target, outcome, now),
            RequestPurpose::Pod(target) => entry.complete_pod_write(&target, outcome, now),
            RequestPurpose::PodGroup(target) => entry.complete_pod_group_write(&target, outcome, now),
            RequestPurpose::Command(target) => {
                if let Some(job) = &entry.job {
                    self.commands.complete_deletion(&job.revision.key, &target, outcome, now);
                }
            }
            RequestPurpose::Provision(step) => {
                if let Some(sync_state) = &mut entry.sync_state {
                    sync_state.complete(&step, outcome, error, now);
                }
            }
        }
    }

    /// Returns the next write on a Workload. Call it after [`Self::step`], which reports the pods that each Job has.
    pub fn next_quota_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<berth_workload::action::Action> {
        self.quota.next_action(now, has_room)
    }

    /// Records the result of a write that [`Self::next_quota_action`] returned.
    pub fn complete_quota_action(
        &mut self,
        handle: berth_core::action::WriteHandle,
        result: berth_core::action::ActionResult,
        now: Timestamp,
    ) {
        self.quota.complete(handle, result, now);
    }

    /// When to step again, if nothing is received before then.
    pub fn next_time(&self) -> Option<Timestamp> {
        self.queue.next_time().into_iter().chain(self.quota.next_time()).min()
    }

    /// Takes the Events that describe a lasting state and belong to no write. The same Event may be returned again.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.outbox.take_events().into_iter().chain(self.quota.take_events()).collect()
    }

    /// How many Jobs have each phase in their status.
    pub fn phases(&self) -> &BTreeMap<Name, u32> {
        self.jobs.phase_counts()
    }

    fn process_waiting_for_room(&mut self, now: Timestamp) {
        while let Some(id) = self.queue.pop_waiting_for_room(|namespace| self.outbox.has_room(namespace)) {
            self.process(&id, now);
        }
    }

    /// Reconciles one Job or, during its cooldown, sends more of the backlog that its last reconcile left.
    fn process(&mut self, id: &JobId, now: Timestamp) {
        let Some((entry, pod_owners)) = self.jobs.get_mut_with_pod_owners(id) else { return };
        let JobEntry { job, pods, pod_group, requests, cooldown, sync_state } = entry;
        let mut reconciler = Reconciler {
            sender: RequestSender::new(id, now, requests, &mut self.outbox, &mut self.queue),
            settings: self.settings,
            catalog: &self.catalog,
            commands: &mut self.commands,
            quota: &mut self.quota,
            pod_owners,
        };
        let ongoing_period = if let Some(cooldown) = cooldown.take().filter(|cooldown| cooldown.lasts(now)) {
            reconciler.send_backlog(cooldown.backlog, job.as_ref(), pods, sync_state.as_deref_mut());
            reconciler.sender.wake_at(Some(cooldown.period.end));
            Some(cooldown.period)
        } else {
            reconciler.reconcile(job.as_ref(), pods, pod_group.as_deref_mut(), sync_state);
            None
        };
        let Sent { written_pods, wake_at, backlog } = reconciler.sender.finish();
        let pod_count = pods.len() + sync_state.as_ref().map_or(0, |sync_state| sync_state.expected.len());
        *cooldown = match ongoing_period {
            Some(period) => Some(Box::new(Cooldown { period, backlog })),
            None => Cooldown::after_reconcile(pod_count, backlog, now),
        };
        for name in written_pods {
            pods.entry(name).and_modify(|pod| pod.pending_write.mark_sent());
        }
        self.queue.set_timer(id, wake_at);
    }

    fn remove(&mut self, kind: Kind, key: Key) {
        match kind {
            VOLCANO_JOB => self.remove_job(&key),
            POD => {
                // A pod that leaves the watch with berth's finalizer may only have lost its label.
                if self.remove_pod(&key).is_some_and(|pod| pod.has_finalizer() && pod.deleted_at.is_none()) {
                    self.outbox.release_unwatched_pod(key);
                }
            }
            COMMAND => self.remove_command(&key),
            POD_GROUP => self.jobs.remove_pod_group(&key, &mut self.queue),
            QUEUE => {
                self.catalog.remove_queue(&key.name);
                self.jobs.mark_all_urgent(&mut self.queue);
            }
            PRIORITY_CLASS => {
                self.catalog.remove_priority_class(&key.name);
                self.pass_to_quota(berth_integrations::Input::Removed(kind, key));
            }
            _ => self.pass_to_quota(berth_integrations::Input::Removed(kind, key)),
        }
    }

    fn store_job(&mut self, record: JobRecord) {
        if self.jobs.has_other_job_named_like(&record) {
            self.remove_job(&record.revision.key);
        }
        self.jobs.insert_job(record, &mut self.queue);
    }

    fn remove_job(&mut self, key: &Key) {
        if self.jobs.remove_job(key, &mut self.queue).is_some() {
            self.quota.forget_job(key);
        }
    }

    fn store_pod(&mut self, mut pod: Box<PodRecord>) {
        if self.jobs.has_other_owner_for(&pod) {
            self.remove_pod(&pod.revision.key);
        }
        self.quota.store_pod(&mut pod);
        self.jobs.insert_pod(pod, &mut self.queue);
    }

    fn remove_pod(&mut self, key: &Key) -> Option<Box<PodRecord>> {
        let pod = self.jobs.remove_pod(key, &mut self.queue)?;
        self.quota.forget_pod(key);
        self.queue.pod_name_freed(key);
        Some(pod)
    }

    fn store_command(&mut self, command: Command) {
        self.remove_command(&command.metadata.key());
        if let Some(job) = self.commands.insert(command) {
            self.jobs.mark_urgent(&job, &mut self.queue);
        }
    }

    fn remove_command(&mut self, key: &Key) {
        if let Some(job) = self.commands.remove(key) {
            self.jobs.mark_urgent(&job, &mut self.queue);
        }
    }

    fn pass_to_quota(&mut self, input: berth_integrations::Input) {
        let is_flavor = matches!(input, berth_integrations::Input::Flavor(_));
        match self.quota.receive(input) {
            Some(job) => self.jobs.mark_urgent(&job, &mut self.queue),
            None if is_flavor => self.jobs.mark_all_urgent(&mut self.queue),
            None => {}
        }
    }
}
