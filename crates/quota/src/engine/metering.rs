//! Tells the meter what becomes of Workloads.

use std::collections::HashMap;

use berth_api::kueue::WORKLOAD;
use berth_api::ledger::{USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Undecodable};
use jiff::Timestamp;

use super::job_index::JobIndex;
use super::{Engine, Entry, Input};
use crate::action::Action;
use crate::jobs::State;
use crate::ledger::{Payer, Second, WorkloadUsage, instant};
use crate::queue_usage::ReservingWorkload;
use crate::queues::Catalog;
use crate::settings::Settings;
use crate::workload::WorkloadRecord;

/// How far a queue's status may have been behind the books.
const STATUS_LAG: Second = 60;

impl Engine {
    /// To be called before anything is received, as some changes carry no time of their own.
    pub fn tick(&mut self, now: Timestamp) {
        self.meter.tick(now.as_second());
    }

    /// Whether UsageRecords can be stored. To be called during a term, with a complete view.
    pub fn keep_ledger(&mut self, is_possible: bool, now: Timestamp) {
        self.tick(now);
        self.meter.is_observer = self.settings.is_observer;
        self.meter.regain_sight();
        if is_possible == self.meter.is_running {
            return;
        }
        self.budgets.is_stale = true;
        if !is_possible {
            return self.meter.stop();
        }
        let (job_index, catalog, settings) = (&self.job_index, &self.catalog, &self.settings);
        self.meter.start(self.workloads.values().map(|entry| workload_usage(entry, job_index, catalog, settings)));
        self.workloads
            .values_mut()
            .for_each(|it| it.is_over = workload_usage(it, job_index, catalog, settings).is_over());
        if !self.settings.is_observer {
            self.look_for_vanished_holders();
        }
    }

    fn rebuild_restored_records(&mut self) {
        if !self.meter.has_restored_records() {
            return;
        }
        let (job_index, catalog, settings) = (&self.job_index, &self.catalog, &self.settings);
        let payers = self
            .meter
            .rebuild_restored(self.workloads.values().map(|it| workload_usage(it, job_index, catalog, settings)));
        for entry in self.workloads.values_mut() {
            let seen = workload_usage(entry, job_index, catalog, settings);
            if seen.payer.as_ref().is_some_and(|payer| payers.contains(payer)) {
                entry.is_over = seen.is_over();
            }
        }
    }

    /// Whether a Workload's next write must wait for the ledger, and if so when to look again at the latest.
    ///
    /// For one with a booking, that write is its reservation. For any other, it is the removal of its finalizer.
    pub(super) fn awaits_ledger(&self, entry: &Entry) -> Option<Timestamp> {
        let key = &entry.record.revision.key;
        let until = if entry.booking.is_some() { self.meter.puts_off_until(key) } else { self.meter.keeps_until(key) };
        until.filter(|_| !self.settings.is_rehearsal).map(instant)
    }

    /// How many stored lines and sums the ledger has looked at, as a measure of its work.
    pub fn ledger_lines_visited(&self) -> u64 {
        self.meter.lines_visited
    }

    pub(super) fn meter_booking(&mut self, holder: &ReservingWorkload) {
        if let Some(entry) = self.workloads.get(&holder.ordering_key.key).filter(|_| self.meter.is_running) {
            let payer = Payer { cluster_queue: holder.queue.clone(), local_queue: holder.local_queue.clone() };
            self.meter.expect_run(&holder.ordering_key.key, payer, is_exposed(&entry.record, &self.settings));
        }
    }

    /// A Workload whose finalizer was taken off by hand may show only in the former leader's count of holders.
    fn look_for_vanished_holders(&mut self) {
        let Some(booked) = self.meter.booked_through().filter(|time| *time > 0) else { return };
        let mut counts = HashMap::<Key, u32>::new();
        for entry in self.workloads.values() {
            let seen = workload_usage(entry, &self.job_index, &self.catalog, &self.settings);
            if (seen.reservation.is_some() || seen.was_evicted)
                && seen.ended_at.is_none_or(|end| end > booked - STATUS_LAG)
            {
                *counts.entry(entry.record.local_queue()).or_default() += 1;
            }
        }
        for (key, stored) in &self.catalog.local_queues {
            if let Some(queue) = self.catalog.route(key)
                && stored.header.status.reserving_workloads > counts.get(key).copied().unwrap_or(0)
            {
                self.meter.doubt_since(&Payer { cluster_queue: queue.clone(), local_queue: key.clone() }, booked);
            }
        }
    }

    /// The view is no longer complete, so changes may be seen long after they happened.
    pub fn lose_sight(&mut self) {
        self.meter.lose_sight();
    }

    pub fn end_term(&mut self) {
        self.meter.stop();
    }

    /// The writes that bring the ledger up to now before the program ends, and whether any is still to come or to land.
    pub fn wind_up(&mut self, now: Timestamp) -> (Vec<Action>, bool) {
        self.tick(now);
        self.rebuild_restored_records();
        self.meter.wind_up();
        (std::iter::from_fn(|| self.meter.next_posting()).collect(), self.meter.wind_up())
    }

    pub(super) fn meter_workload(&mut self, key: &Key) {
        self.budgets.is_stale = true;
        let Some(entry) = self.workloads.get_mut(key).filter(|_| self.meter.is_running) else { return };
        let seen = workload_usage(entry, &self.job_index, &self.catalog, &self.settings);
        // The job that told of its end may have been deleted since.
        if !(entry.is_over && entry.end.is_some()) {
            self.meter.see(&seen, entry.is_over);
            entry.is_over = seen.is_over();
        }
        if entry.booking.is_none() {
            self.meter.stop_expecting(key);
        }
        if entry.record.deleted_at.is_some() {
            self.meter.hurry_for(key);
        }
    }

    pub(super) fn store_record(&mut self, record: UsageRecord) {
        self.budgets.is_stale = true;
        if let Err(why) = self.meter.store(&record) {
            let object =
                Undecodable { metadata: Box::new(record.metadata), error: why.into(), text: Default::default() };
            self.receive(Input::Unreadable(USAGE_RECORD, object));
        }
    }

    pub(super) fn keep_books(&mut self, now: Timestamp) {
        self.tick(now);
        self.rebuild_restored_records();
        self.meter.prune_expected(|key| self.workloads.get(key).is_some_and(|entry| entry.booking.is_some()));
        for key in self.meter.take_released() {
            if self.workloads.get(&key).is_some_and(|it| it.booking.is_some() || it.record.has_finalizer()) {
                self.touched.insert((WORKLOAD, key));
            }
        }
        if self.meter.keep_time(self.settings.ledger_interval.as_secs().max(1)) {
            self.budgets.want_reports();
        }
        for payer in std::mem::take(&mut self.meter.restated) {
            let sums = self.meter.booked(&payer).into_iter();
            let exists = self.catalog.local_queues.contains_key(&payer.local_queue)
                && self.catalog.cluster_queues.contains_key(&Key::new("", &payer.cluster_queue));
            let lines = sums.map(|(pair, used)| (payer.clone(), pair.flavor, pair.resource, exists.then_some(used)));
            self.observations.usage.extend(lines);
        }
    }
}

/// Whether a Workload can go before it is booked. The controller of another kind of job removes the finalizer itself.
fn is_exposed(record: &WorkloadRecord, settings: &Settings) -> bool {
    !record.has_finalizer() || record.controller.as_deref().is_some_and(|job| settings.integrated_kind(job).is_none())
}

fn workload_usage<'a>(
    Entry { record, .. }: &'a Entry,
    job_index: &JobIndex,
    catalog: &Catalog,
    settings: &Settings,
) -> WorkloadUsage<'a> {
    let job = record.controller.as_deref().and_then(|controller| job_index.controlling(controller));
    let has_watched_job = record.controller.as_deref().and_then(|it| settings.integrated_kind(it)).is_some();
    let job_end = job.and_then(|job| if let State::Finished(.., time) = job.record.state { time } else { None });
    let reservation = record.reservation.as_deref();
    let queue = reservation.map(|it| &it.queue).or_else(|| catalog.route(&record.local_queue()));
    let ended_at = match (reservation, &record.finish) {
        (None, _) => {
            record.released_at.or(record.finish.as_ref().and_then(|finish| finish.time)).map(|it| it.as_second())
        }
        (Some(reservation), Some(finish)) => {
            Some(finish.time.into_iter().chain(job_end).min().map_or(reservation.reserved_at, |time| time.as_second()))
        }
        (Some(_), None) => job_end.map(|time| time.as_second()),
    };
    WorkloadUsage {
        key: &record.revision.key,
        uid: &record.revision.uid,
        payer: queue.map(|queue| Payer { cluster_queue: queue.clone(), local_queue: record.local_queue() }),
        reservation,
        ended_at,
        deleted_at: record.deleted_at.map(|time| time.as_second()),
        has_lost_job: has_watched_job && job.is_none(),
        is_exposed: is_exposed(record, settings),
        was_evicted: record.was_evicted,
        is_preempted: record.is_preempted,
    }
}
