//! One visit to one Job: a look at it or, in a lull, more of what the last look left.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_api::volcano::VOLCANO_JOB;
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Event, Propagation, Write};
use jiff::Timestamp;

use super::lull::{Lull, PodWrite, Remainder};
use super::requests::Purpose;
use super::{Action, Engine, Home, HomeId, MOST_IN_FLIGHT_FOR_ONE_JOB, Request, Ticket, Work};
use crate::member::Member;
use crate::record::{JobRecord, State};

pub(super) struct Pass<'a> {
    pub engine: &'a mut Engine,
    pub id: &'a HomeId,
    pub now: Timestamp,
    in_flight: &'a mut usize,
    pub job_write: &'a mut PendingWrite,
    pub is_deciding: &'a mut bool,
    /// The pods that are being written to, whose locks are taken afterwards.
    written: Vec<Arc<str>>,
    wake_at: Option<Timestamp>,
    pub remainder: Remainder,
}

impl Engine {
    pub(super) fn visit(&mut self, id: &HomeId, now: Timestamp) {
        let Some(mut home) = self.homes.remove(id) else { return };
        let Home { job, pods, group, pending_write: job_write, is_deciding, in_flight, lull, work } = &mut *home;
        let (written, remainder) = Default::default();
        let mut pass =
            Pass { engine: self, id, now, in_flight, job_write, is_deciding, written, wake_at: None, remainder };
        let lasting = lull.take().filter(|lull| lull.lasts(now)).map(|lull| *lull);
        *lull = if let Some(Lull { during, remainder }) = lasting {
            pass.remainder = remainder;
            pass.carry_on(job.as_ref(), pods, work.as_deref_mut());
            pass.wake(Some(during.end));
            Some(Box::new(Lull { during, remainder: pass.remainder }))
        } else {
            pass.look(job.as_ref(), pods.values().map(Box::as_ref).collect(), group, work);
            Lull::after_look(pods.len() + work.as_ref().map_or(0, |work| work.expected.len()), pass.remainder, now)
        };
        let Pass { written, wake_at, .. } = pass;
        for name in written {
            pods.entry(name).and_modify(|pod| pod.pending_write.take());
        }
        self.timers.cancel(id);
        wake_at.into_iter().for_each(|time| self.timers.schedule(id.clone(), time));
        self.homes.insert(id.clone(), home);
    }
}

impl Pass<'_> {
    fn carry_on(&mut self, job: Option<&JobRecord>, pods: &BTreeMap<Arc<str>, Box<Member>>, work: Option<&mut Work>) {
        while !self.remainder.writes.is_empty()
            && self.has_room()
            && let Some((seen, write)) = self.remainder.writes.pop_front()
        {
            pods.get(&seen.key.name)
                .filter(|pod| pod.revision == seen)
                .into_iter()
                .for_each(|pod| self.write_pod(pod, write));
        }
        if let (Some(order), Some(record @ JobRecord { state: State::Open(job), .. }), Some(work)) =
            (self.remainder.order.take(), job, work)
        {
            self.resume(order, record, job, work);
        }
    }

    pub(super) fn write_pod(&mut self, pod: &Member, write: PodWrite) {
        if !self.is_free(pod.pending_write) {
            return;
        }
        if !self.has_room() {
            return self.remainder.writes.push_back((pod.revision.clone(), write));
        }
        let change = match write {
            PodWrite::Release => pod.release(),
            PodWrite::Delete => Change::Delete(Propagation::Background),
        };
        self.write(POD, &pod.revision, change, Purpose::Pod);
        self.written.push(pod.revision.key.name.clone());
    }

    pub(super) fn write_job(&mut self, record: &JobRecord, change: Change) -> Option<&mut Action> {
        // A Job's own pods do not hold its decisions back.
        if !self.is_free(*self.job_write) || !self.engine_has_room() {
            return None;
        }
        self.job_write.take();
        self.write(VOLCANO_JOB, &record.revision, change, Purpose::Job);
        self.engine.actions.last_mut()
    }

    pub(super) fn write(&mut self, kind: Kind, target: &Revision, change: Change, purpose: fn(Revision) -> Purpose) {
        self.send(Request::Write(Write { kind, target: target.clone(), change }), purpose(target.clone()));
    }

    pub(super) fn send(&mut self, request: Request, purpose: Purpose) {
        *self.in_flight += 1;
        self.engine.in_flight.begin(&self.id.namespace);
        let ticket = Ticket(Some((self.id.clone(), purpose)));
        self.engine.actions.push(Action::new(self.id.namespace.clone(), request, ticket));
    }

    /// If not, the Job is looked at again when there is.
    pub(super) fn has_room(&mut self) -> bool {
        let has_room = self.engine_has_room() && *self.in_flight < MOST_IN_FLIGHT_FOR_ONE_JOB;
        self.remainder.was_cut_short |= !has_room;
        has_room
    }

    fn engine_has_room(&mut self) -> bool {
        let is_full = !self.engine.in_flight.has_room(&self.id.namespace);
        if is_full {
            self.engine.starved.push(self.id.clone());
            self.remainder.was_cut_short = true;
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

    pub(super) fn warn(&mut self, record: &JobRecord, work: &mut Work, reason: &'static str, message: &str) {
        if !work.warned.contains(&reason) {
            work.warned.push(reason);
            self.engine.events.push(Event::warning(
                ObjectReference::to(VOLCANO_JOB, &record.revision),
                reason,
                message,
            ));
        }
    }
}
