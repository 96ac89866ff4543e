//! Writes the records. A round books every account that owes anything up to one time, and then the head. An account
//! that something waits for is also written early, by itself.

use std::collections::{BTreeSet, VecDeque};

use berth_api::ledger::{HEAD, USAGE_RECORD};
use berth_api::meta::{Key, Revision};
use berth_core::action::{Request, WriteHandle};
use berth_core::delay_queue::DelayQueue;
use berth_core::write::{Change, Write};
use berth_workload::action::{Action, Effects};
use berth_workload::record::Second;
use serde_json::{Value, json};

use super::Meter;
use crate::archive::Slot;
use crate::units::{Payer, instant};

/// How far the books stay behind the clock, so that a change is seen before its time is booked.
const LAG: Second = 5;
/// What an account may gather while its record cannot be written.
const MOST_UNBOOKED: usize = 100_000;

#[derive(Default)]
pub(super) struct Schedule {
    /// How far the latest round books.
    pub target: Second,
    pub next_round_at: Second,
    owing: BTreeSet<Payer>,
    to_post: VecDeque<Payer>,
    /// The head has yet to follow.
    is_open: bool,
    is_last: bool,
    early_timers: DelayQueue<Payer>,
    to_post_early: VecDeque<Payer>,
    to_archive: BTreeSet<Payer>,
}

impl Meter {
    /// Starts a round if one is due, and says so.
    pub fn keep_time(&mut self) -> bool {
        let interval = self.settings.interval.as_secs().max(1);
        self.take_due_early_writes();
        let is_due = self.is_running && !self.schedule.is_last && self.schedule.next_round_at <= self.now;
        if is_due {
            self.schedule.next_round_at = self.now + interval;
            // Cutting a long round short would starve the accounts at its end.
            if self.schedule.to_post.is_empty() {
                self.begin_round(self.now - LAG.min(interval));
            }
        }
        is_due
    }

    /// Starts the last round. Returns whether it has yet to end.
    pub fn wind_up(&mut self) -> bool {
        if self.is_running && !std::mem::replace(&mut self.schedule.is_last, true) {
            self.begin_round(self.now - 1);
        }
        self.schedule.is_open
    }

    fn begin_round(&mut self, target: Second) {
        let (target, mut owing) = (target.max(self.schedule.target), BTreeSet::new());
        self.busy.retain(|payer| {
            let Some(account) = self.accounts.get_mut(payer) else { return false };
            if account.unbooked.closed.len() > MOST_UNBOOKED {
                let lost = account.unbooked.closed.drain(..MOST_UNBOOKED / 2).map(|span| span.from).min();
                account.doubt(lost.unwrap_or(target).min(target), target);
                account.unbooked.amendments.clear();
                account.unbooked.awaiting.retain(|key| self.waiting.is_unstored(key));
            }
            owing.extend(account.owes(target).then(|| payer.clone()));
            !account.is_settled()
        });
        self.schedule.is_open |= !owing.is_empty() || self.is_head_outdated();
        (self.schedule.to_post, self.schedule.owing) = (owing.iter().cloned().collect(), owing);
        (self.schedule.target, self.horizon) = (target, self.horizon.max(target + 1));
    }

    fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    fn is_head_outdated(&self) -> bool {
        self.head.is_idle != Some(self.is_idle()) || self.head.through < self.awaited
    }

    /// `None` while there is nothing to book.
    pub fn next_time(&self) -> Option<Second> {
        let is_behind = self.schedule.is_open || self.is_head_outdated() || self.head.has_unstored_doubts();
        let round = (is_behind || !self.is_idle()).then_some(self.schedule.next_round_at);
        let early = self.schedule.early_timers.next_time().map(|time| time.as_second());
        round.into_iter().chain(early).min().filter(|_| self.is_running)
    }

    /// A payer's record or archive has changed.
    pub(super) fn schedule_after_change(&mut self, payer: &Payer) {
        let (Some(account), schedule) = (self.accounts.get(payer), &mut self.schedule) else { return };
        if !account.owes(schedule.target) {
            schedule.owing.remove(payer);
        } else if schedule.owing.contains(payer) {
            schedule.to_post.push_back(payer.clone());
        }
        // A record that is not written again costs nothing, whatever its size.
        if !account.is_settled() {
            schedule.to_archive.insert(payer.clone());
        }
        self.schedule_early_write(payer);
    }

    /// `None` if there is to be none, or while it depends on how a write ends.
    fn early_write_at(&self, payer: &Payer) -> Option<Second> {
        let account = self.accounts.get(payer).filter(|_| self.is_running)?;
        let (time, pending_write) = (account.early_write_at()?.max(self.now), account.record.slot.pending_write);
        if pending_write.blocks_writes(instant(self.now)) {
            Some(time.max(pending_write.retry_at()?.as_second() + 1))
        } else {
            Some(time)
        }
    }

    pub(super) fn schedule_early_write(&mut self, payer: &Payer) {
        self.schedule.early_timers.cancel(payer);
        if let Some(time) = self.early_write_at(payer) {
            self.schedule.early_timers.schedule(payer.clone(), instant(time));
        }
    }

    fn take_due_early_writes(&mut self) {
        let (now, schedule) = (instant(self.now), &mut self.schedule);
        while let Some(payer) = schedule.early_timers.pop_due(now) {
            if !schedule.to_post_early.contains(&payer) {
                schedule.to_post_early.push_back(payer);
            }
        }
    }

    pub fn next_posting(&mut self) -> Option<Action> {
        if !self.is_running {
            return None;
        }
        (self.next_mark_for_all())
            .or_else(|| self.next_early_write())
            .or_else(|| self.next_record_of_round())
            .or_else(|| self.end_of_round())
            .or_else(|| self.next_archive())
    }

    /// It cannot wait for the books to move on: by then a new leader would see no sign of what it marks.
    fn next_mark_for_all(&mut self) -> Option<Action> {
        if (self.head.is_idle != Some(true) || self.is_head_outdated())
            && let Some((from, to)) = self.unwatched.take()
        {
            self.head.doubt(from, to);
        }
        (self.head.exists() && self.head.has_unstored_doubts() && self.can_post_head())
            .then(|| self.post_head(self.head.through))
    }

    fn next_early_write(&mut self) -> Option<Action> {
        self.take_due_early_writes();
        while let Some(payer) = self.schedule.to_post_early.pop_front() {
            if self.early_write_at(&payer) != Some(self.now) {
                self.schedule_early_write(&payer);
                continue;
            }
            let Some(account) = self.accounts.get_mut(&payer) else { continue };
            let mut until = self.schedule.target.max(self.head.through);
            if account.wanted_at().is_some_and(|time| time <= self.now) {
                (until, account.unbooked.last_early_write) = (until.max(self.now - 1), self.now);
            }
            if let Some(action) = self.post_record(payer, until) {
                return Some(action);
            }
        }
        None
    }

    fn next_record_of_round(&mut self) -> Option<Action> {
        while let Some(payer) = self.schedule.to_post.pop_front() {
            if !self.accounts.get(&payer).is_some_and(|account| account.owes(self.schedule.target)) {
                self.schedule.owing.remove(&payer);
            } else if let Some(action) = self.post_record(payer, self.schedule.target) {
                return Some(action);
            }
        }
        None
    }

    fn end_of_round(&mut self) -> Option<Action> {
        // Clean-up does not wait while the head says that it is idle, so that is put right at once.
        let has_woken = self.head.is_idle == Some(true) && !self.is_idle();
        let (schedule, is_locked) = (&self.schedule, self.head.slot.pending_write.blocks_writes(instant(self.now)));
        if is_locked || !(schedule.is_open || has_woken) {
            return None;
        }
        if !schedule.owing.is_empty() {
            return (has_woken && self.can_post_head()).then(|| self.post_head(self.head.through));
        }
        let is_current = self.head.through >= schedule.target && self.head.is_idle == Some(self.is_idle());
        if is_current || !self.can_post_head() {
            self.schedule.is_open = false;
            return None;
        }
        Some(self.post_head(schedule.target.max(self.head.through)))
    }

    fn next_archive(&mut self) -> Option<Action> {
        while let Some(payer) = self.schedule.to_archive.pop_first() {
            let is_allowed = self.is_writable(&payer) && !self.schedule.is_last;
            if let Some(record) = self.accounts.get_mut(&payer).map(|it| &mut it.record).filter(|_| is_allowed)
                && !record.archive.slot.pending_write.blocks_writes(instant(self.now))
                && let Some(spec) = record.next_archive(&payer)
            {
                let name = payer.archive_name();
                self.names.insert(name.clone(), payer);
                return Some(post(&mut record.archive.slot, name, json!(spec)));
            }
        }
        None
    }

    /// A record's lines depend on those of its archive, so both must have been read.
    fn is_writable(&self, payer: &Payer) -> bool {
        let is_strange = |name: Key| self.strange.contains(&name);
        !self.to_rebuild.contains(payer)
            && (self.strange.is_empty() || !(is_strange(payer.record_name()) || is_strange(payer.archive_name())))
    }

    fn post_record(&mut self, payer: Payer, until: Second) -> Option<Action> {
        let is_writable = self.is_writable(&payer);
        let account = self.accounts.get_mut(&payer)?;
        if !is_writable || account.record.slot.pending_write.blocks_writes(instant(self.now)) {
            return None;
        }
        let until = until.max(account.through());
        let (name, spec) = (payer.record_name(), account.next_version(&payer, until));
        account.horizon = account.horizon.max(until + 1);
        account.unbooked.is_completing |= spec.incomplete_since.is_none();
        self.names.insert(name.clone(), payer);
        Some(post(&mut account.record.slot, name, json!(spec)))
    }

    fn can_post_head(&self) -> bool {
        !self.head.slot.pending_write.blocks_writes(instant(self.now)) && !self.strange.contains(&Key::new("", HEAD))
    }

    fn post_head(&mut self, through: Second) -> Action {
        let spec = self.head.next_version(through, self.is_idle());
        post(&mut self.head.slot, Key::new("", HEAD), spec)
    }
}

fn post(slot: &mut Slot, key: Key, spec: Value) -> Action {
    slot.pending_write.mark_sent();
    let (kind, stored) = (USAGE_RECORD, slot.revision.clone());
    let target = stored.clone().unwrap_or(Revision { key, uid: "".into(), version: "".into() });
    let request = match stored {
        Some(target) => Request::Write(Write { kind, target, change: Change::Merge(json!({"spec": spec})) }),
        None => Request::Create(
            kind,
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": target.key.name}, "spec": spec}),
        ),
    };
    Action { request, handle: WriteHandle { kind, target, is_creation: false }, effects: Effects::default() }
}
