//! One visit to one Job: a look at it or, in a lull, more of what the last look left.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_api::volcano::VOLCANO_JOB;
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Event, Propagation, Write};
use jiff::Timestamp;

use super::cooldown::{Backlog, Cooldown, PodWrite};
use super::requests::RequestPurpose;
use super::{Action, Engine, JobEntry, JobId, MAX_IN_FLIGHT_PER_JOB, Request, RequestHandle, SyncState};
use crate::job_record::{JobDetails, JobRecord};
use crate::pod_record::PodRecord;

pub(super) struct Reconciler<'a> {
    pub engine: &'a mut Engine,
    pub id: &'a JobId,
    pub now: Timestamp,
    in_flight: &'a mut usize,
    pub job_write: &'a mut PendingWrite,
    pub is_deciding: &'a mut bool,
    /// The pods that are being written to, whose locks are taken afterwards.
    written: Vec<Arc<str>>,
    wake_at: Option<Timestamp>,
    pub backlog: Backlog,
}

impl Engine {
    pub(super) fn process(&mut self, id: &JobId, now: Timestamp) {
        let Some(mut entry) = self.entries.remove(id) else { return };
        let JobEntry { job, pods, group, pending_write: job_write, is_deciding, in_flight, cooldown, sync_state } =
            &mut *entry;
        let (written, backlog) = Default::default();
        let mut reconciler =
            Reconciler { engine: self, id, now, in_flight, job_write, is_deciding, written, wake_at: None, backlog };
        let lasting = cooldown.take().filter(|cooldown| cooldown.lasts(now)).map(|cooldown| *cooldown);
        *cooldown = if let Some(Cooldown { during, backlog }) = lasting {
            reconciler.backlog = backlog;
            reconciler.send_backlog(job.as_ref(), pods, sync_state.as_deref_mut());
            reconciler.wake(Some(during.end));
            Some(Box::new(Cooldown { during, backlog: reconciler.backlog }))
        } else {
            reconciler.reconcile(job.as_ref(), pods.values().map(Box::as_ref).collect(), group, sync_state);
            Cooldown::after_reconcile(
                pods.len() + sync_state.as_ref().map_or(0, |sync_state| sync_state.expected.len()),
                reconciler.backlog,
                now,
            )
        };
        let Reconciler { written, wake_at, .. } = reconciler;
        for name in written {
            pods.entry(name).and_modify(|pod| pod.pending_write.take());
        }
        self.timers.cancel(id);
        wake_at.into_iter().for_each(|time| self.timers.schedule(id.clone(), time));
        self.entries.insert(id.clone(), entry);
    }
}

impl Reconciler<'_> {
    fn send_backlog(
        &mut self,
        job: Option<&JobRecord>,
        pods: &BTreeMap<Arc<str>, Box<PodRecord>>,
        sync_state: Option<&mut SyncState>,
    ) {
        while !self.backlog.writes.is_empty()
            && self.has_room()
            && let Some((seen, write)) = self.backlog.writes.pop_front()
        {
            pods.get(&seen.key.name)
                .filter(|pod| pod.revision == seen)
                .into_iter()
                .for_each(|pod| self.write_pod(pod, write));
        }
        if let (
            Some(deferred_creations),
            Some(record @ JobRecord { details: JobDetails::Unfinished(job), .. }),
            Some(sync_state),
        ) = (self.backlog.deferred_creations.take(), job, sync_state)
        {
            self.resume(deferred_creations, record, job, sync_state);
        }
    }

    pub(super) fn write_pod(&mut self, pod: &PodRecord, write: PodWrite) {
        if !self.is_free(pod.pending_write) {
            return;
        }
        if !self.has_room() {
            return self.backlog.writes.push_back((pod.revision.clone(), write));
        }
        let change = match write {
            PodWrite::Release => pod.finalizer_removal(),
            PodWrite::Delete => Change::Delete(Propagation::Background),
        };
        self.write(POD, &pod.revision, change, RequestPurpose::Pod);
        self.written.push(pod.revision.key.name.clone());
    }

    pub(super) fn write_job(&mut self, record: &JobRecord, change: Change) -> Option<&mut Action> {
        // A Job's own pods do not hold its decisions back.
        if !self.is_free(*self.job_write) || !self.engine_has_room() {
            return None;
        }
        self.job_write.take();
        self.write(VOLCANO_JOB, &record.revision, change, RequestPurpose::Job);
        self.engine.actions.last_mut()
    }

    pub(super) fn write(
        &mut self,
        kind: Kind,
        target: &Revision,
        change: Change,
        purpose: fn(Revision) -> RequestPurpose,
    ) {
        self.send(Request::Write(Write { kind, target: target.clone(), change }), purpose(target.clone()));
    }

    pub(super) fn send(&mut self, request: Request, purpose: RequestPurpose) {
        *self.in_flight += 1;
        self.engine.in_flight.begin(&self.id.namespace);
        let handle = RequestHandle(Some((self.id.clone(), purpose)));
        self.engine.actions.push(Action::new(self.id.namespace.clone(), request, handle));
    }

    /// If not, the Job is looked at again when there is.
    pub(super) fn has_room(&mut self) -> bool {
        let has_room = self.engine_has_room() && *self.in_flight < MAX_IN_FLIGHT_PER_JOB;
        self.backlog.was_cut_short |= !has_room;
        has_room
    }

    fn engine_has_room(&mut self) -> bool {
        let is_full = !self.engine.in_flight.has_room(&self.id.namespace);
        if is_full {
            self.engine.waiting_for_room.push(self.id.clone());
            self.backlog.was_cut_short = true;
        }
        !is_full
    }

    /// If not, the Job is looked at again when it is.
    pub(super) fn is_free(&mut self, pending_write: PendingWrite) -> bool {
        let is_held = pending_write.is_held(self.now);
        self.wake(pending_write.retry_at().filter(|_| is_held));
        !is_held
    }

    pub(super) fn wake(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    pub(super) fn warn(&mut self, record: &JobRecord, sync_state: &mut SyncState, reason: &'static str, message: &str) {
        if !sync_state.warned.contains(&reason) {
            sync_state.warned.push(reason);
            self.engine.events.push(Event::warning(
                ObjectReference::to(VOLCANO_JOB, &record.revision),
                reason,
                message,
            ));
        }
    }
}
