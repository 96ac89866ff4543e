//! Sends the requests of one Job, within the limits on requests in flight.
//!
//! Whenever a request cannot be sent yet, the sender arranges for the Job to be processed again once it can.

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::meta::{Key, Kind, Revision};
use berth_api::volcano::{POD_GROUP, VOLCANO_JOB};
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Event, Propagation, Write};
use jiff::Timestamp;

use super::action::{Action, Request, RequestHandle, RequestPurpose};
use super::cooldown::{Backlog, PodWrite};
use super::in_flight::MAX_IN_FLIGHT_PER_JOB;
use super::job_entry::{JobRequests, PodGroupRecord};
use super::job_id::JobId;
use super::outbox::Outbox;
use super::reconcile_queue::ReconcileQueue;
use super::sync_state::SyncState;
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

pub(super) struct RequestSender<'a> {
    pub id: &'a JobId,
    pub now: Timestamp,
    pub requests: &'a mut JobRequests,
    pub backlog: Backlog,
    outbox: &'a mut Outbox,
    queue: &'a mut ReconcileQueue,
    written_pods: Vec<Arc<str>>,
    wake_at: Option<Timestamp>,
}

/// What the engine has to record once a Job has been processed.
pub(super) struct Sent {
    /// The names of the pods that now have a write in flight. Their records were borrowed when it was sent.
    pub written_pods: Vec<Arc<str>>,
    /// When to process the Job again, even if nothing changes.
    pub wake_at: Option<Timestamp>,
    pub backlog: Backlog,
}

impl<'a> RequestSender<'a> {
    pub(super) fn new(
        id: &'a JobId,
        now: Timestamp,
        requests: &'a mut JobRequests,
        outbox: &'a mut Outbox,
        queue: &'a mut ReconcileQueue,
    ) -> Self {
        Self { id, now, requests, backlog: Backlog::default(), outbox, queue, written_pods: Vec::new(), wake_at: None }
    }

    pub(super) fn finish(self) -> Sent {
        Sent { written_pods: self.written_pods, wake_at: self.wake_at, backlog: self.backlog }
    }

    /// Sends a request. The caller has checked that there is room.
    pub(super) fn send(&mut self, request: Request, purpose: RequestPurpose) {
        self.send_action(self.action(request, purpose));
    }

    /// Sends a write on one version of an object. The caller has checked that there is room.
    pub(super) fn write(
        &mut self,
        kind: Kind,
        target: &Revision,
        change: Change,
        purpose: fn(Revision) -> RequestPurpose,
    ) {
        self.send(Request::Write(Write { kind, target: target.clone(), change }), purpose(target.clone()));
    }

    /// Sends a write on the Job if it can, and returns whether it has.
    pub(super) fn try_write_job(&mut self, job: &JobRecord, change: Change) -> bool {
        self.try_write_job_with(job, change, |action| action)
    }

    /// Like [`Self::try_write_job`], with a function that adds to the action before it is sent.
    pub(super) fn try_write_job_with(
        &mut self,
        job: &JobRecord,
        change: Change,
        add: impl FnOnce(Action) -> Action,
    ) -> bool {
        // The limit for each Job does not apply, so that a Job's own pods cannot hold its decisions back.
        if !self.is_free_or_wait(self.requests.job_write) || !self.outbox_has_room_or_wait() {
            return false;
        }
        self.requests.job_write.mark_sent();
        let request = Request::Write(Write { kind: VOLCANO_JOB, target: job.revision.clone(), change });
        self.send_action(add(self.action(request, RequestPurpose::Job(job.revision.clone()))));
        true
    }

    /// Sends a write on a pod, or adds it to the backlog if there is no room.
    pub(super) fn write_pod(&mut self, pod: &PodRecord, write: PodWrite) {
        if !self.is_free_or_wait(pod.pending_write) {
            return;
        }
        if !self.has_room_or_wait() {
            return self.backlog.writes.push_back((pod.revision.clone(), write));
        }
        let change = match write {
            PodWrite::RemoveFinalizer => Some(pod.finalizer_removal()),
            PodWrite::RemoveKueueGates => pod.kueue_handling.gate_removal(),
            PodWrite::Delete => Some(Change::Delete(Propagation::Background)),
        };
        let Some(change) = change else { return };
        self.write(POD, &pod.revision, change, RequestPurpose::Pod);
        self.written_pods.push(pod.revision.key.name.clone());
    }

    pub(super) fn delete_pod_group(&mut self, pod_group: Option<&mut PodGroupRecord>) {
        if let Some(pod_group) = pod_group.filter(|pod_group| !pod_group.is_deleting)
            && self.try_begin(&mut pod_group.pending_write)
        {
            let change = Change::Delete(Propagation::Background);
            self.write(POD_GROUP, &pod_group.revision, change, RequestPurpose::PodGroup);
        }
    }

    /// Marks a write as in flight if it may be sent now, and returns whether it may.
    pub(super) fn try_begin(&mut self, pending_write: &mut PendingWrite) -> bool {
        let may_send = self.is_free_or_wait(*pending_write) && self.has_room_or_wait();
        if may_send {
            pending_write.mark_sent();
        }
        may_send
    }

    /// Whether the Job may send another request. If not, it is processed again once it may.
    pub(super) fn has_room_or_wait(&mut self) -> bool {
        let has_room = self.outbox_has_room_or_wait() && self.requests.in_flight < MAX_IN_FLIGHT_PER_JOB;
        self.backlog.was_cut_short |= !has_room;
        has_room
    }

    /// Whether no earlier write holds the next one back. If one does, the Job is processed again once it no longer
    /// does.
    pub(super) fn is_free_or_wait(&mut self, pending_write: PendingWrite) -> bool {
        self.wake_when_free(pending_write);
        !pending_write.blocks_writes(self.now)
    }

    /// Has the Job processed again when a write's backoff, or its wait for the watch, is over.
    pub(super) fn wake_when_free(&mut self, pending_write: PendingWrite) {
        self.wake_at(pending_write.retry_at().filter(|_| pending_write.blocks_writes(self.now)));
    }

    /// Has the Job processed again no later than this.
    pub(super) fn wake_at(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    /// Has the Job processed again when another Job's pod has gone.
    pub(super) fn wait_for_pod_name(&mut self, pod: Key) {
        self.queue.wait_for_pod_name(self.id, pod);
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.outbox.add_event(event);
    }

    /// Emits a Warning Event, unless the Job has had one with this reason in this term.
    pub(super) fn warn_once(
        &mut self,
        job: &JobRecord,
        sync_state: &mut SyncState,
        reason: &'static str,
        message: &str,
    ) {
        if !sync_state.warned.contains(&reason) {
            sync_state.warned.push(reason);
            self.emit(Event::warning(job.reference(), reason, message));
        }
    }

    fn outbox_has_room_or_wait(&mut self) -> bool {
        let has_room = self.outbox.has_room(&self.id.namespace);
        if !has_room {
            self.queue.wait_for_room(self.id.clone());
            self.backlog.was_cut_short = true;
        }
        has_room
    }

    fn action(&self, request: Request, purpose: RequestPurpose) -> Action {
        Action::new(self.id.namespace.clone(), request, RequestHandle(Some((self.id.clone(), purpose))))
    }

    fn send_action(&mut self, action: Action) {
        self.requests.in_flight += 1;
        self.outbox.begin_request(action);
    }
}
