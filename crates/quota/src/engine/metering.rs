//! Tells the meter what becomes of Workloads.

use std::collections::HashMap;

use berth_api::ledger::{USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Undecodable};
use jiff::Timestamp;

use super::family::Family;
use super::{Engine, Entry, Input};
use crate::action::Action;
use crate::jobs::State;
use crate::queues::Catalog;
use crate::settings::Settings;
use crate::usage::{Payer, Second, Sighting};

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
        self.meter.is_blind = false;
        if is_possible == self.meter.is_running {
            return;
        }
        self.budgets.is_stale = true;
        if !is_possible {
            return self.meter.stop();
        }
        let (family, catalog, settings) = (&self.family, &self.catalog, &self.settings);
        self.meter.start(self.workloads.values().map(|entry| sighting(entry, family, catalog, settings)));
        self.workloads.values_mut().for_each(|it| it.is_over = sighting(it, family, catalog, settings).is_over());
        if !self.settings.is_observer {
            self.look_for_vanished_holders();
        }
    }

    /// A Workload that got quota after the last write, and is gone, shows only in the former leader's count of holders.
    fn look_for_vanished_holders(&mut self) {
        let Some(booked) = self.meter.booked_through().filter(|time| *time > 0) else { return };
        let mut counts = HashMap::<Key, u32>::new();
        for entry in self.workloads.values() {
            let seen = sighting(entry, &self.family, &self.catalog, &self.settings);
            if (seen.tenure.is_some() || seen.was_evicted) && seen.ended_at.is_none_or(|end| end > booked - STATUS_LAG)
            {
                *counts.entry(entry.record.local_queue()).or_default() += 1;
            }
        }
        for (key, stored) in &self.catalog.local_queues {
            if let Some(queue) = self.catalog.route(key)
                && stored.header.status.reserving_workloads > counts.get(key).copied().unwrap_or(0)
            {
                self.meter.doubt_since(Payer { cluster_queue: queue.clone(), local_queue: key.clone() }, booked);
            }
        }
    }

    /// The view is no longer complete, so changes may be seen long after they happened.
    pub fn lose_sight(&mut self) {
        self.meter.is_blind = true;
    }

    pub fn end_term(&mut self) {
        self.meter.stop();
    }

    /// The writes that bring the ledger up to now before the program ends, and whether any is still to come or to land.
    pub fn wind_up(&mut self, now: Timestamp) -> (Vec<Action>, bool) {
        self.tick(now);
        self.meter.wind_up();
        (std::iter::from_fn(|| self.meter.next_posting()).collect(), self.meter.wind_up())
    }

    pub(super) fn meter_workload(&mut self, key: &Key) {
        self.budgets.is_stale = true;
        let Some(entry) = self.workloads.get_mut(key).filter(|_| self.meter.is_running) else { return };
        let seen = sighting(entry, &self.family, &self.catalog, &self.settings);
        // The job that told of its end may have been deleted since.
        if !(entry.is_over && entry.end.is_some()) {
            self.meter.see(&seen, entry.is_over);
            entry.is_over = seen.is_over();
        }
    }

    pub(super) fn store_record(&mut self, record: UsageRecord) {
        self.budgets.is_stale = true;
        if let Err(why) = self.meter.store(&record) {
            let object = Undecodable { metadata: Box::new(record.metadata), error: why.into() };
            self.receive(Input::Unreadable(USAGE_RECORD, object));
        }
    }

    pub(super) fn keep_books(&mut self, now: Timestamp) {
        self.tick(now);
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

fn sighting<'a>(
    Entry { record, .. }: &'a Entry,
    family: &Family,
    catalog: &Catalog,
    settings: &Settings,
) -> Sighting<'a> {
    let job = record.controller.as_deref().and_then(|controller| family.controlling(controller));
    let has_watched_job = record.controller.as_deref().and_then(|it| settings.integrated_kind(it)).is_some();
    let job_end = job.and_then(|job| if let State::Finished(.., time) = job.record.state { time } else { None });
    let tenure = record.tenure.as_deref();
    let queue = tenure.map(|it| &it.queue).or_else(|| catalog.route(&record.local_queue()));
    let ended_at = match (tenure, &record.finish) {
        (None, _) => {
            record.released_at.or(record.finish.as_ref().and_then(|finish| finish.time)).map(|it| it.as_second())
        }
        (Some(tenure), Some(finish)) => {
            Some(finish.time.into_iter().chain(job_end).min().map_or(tenure.reserved_at, |time| time.as_second()))
        }
        (Some(_), None) => job_end.map(|time| time.as_second()),
    };
    Sighting {
        key: &record.revision.key,
        uid: &record.revision.uid,
        payer: queue.map(|queue| Payer { cluster_queue: queue.clone(), local_queue: record.local_queue() }),
        tenure,
        ended_at,
        has_lost_job: has_watched_job && job.is_none(),
        was_evicted: record.was_evicted,
        is_preempted: record.is_preempted,
    }
}
