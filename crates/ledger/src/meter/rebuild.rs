//! Fills the gap since a record's last write from the timestamps of Workloads, and marks what those cannot tell.

use std::mem::take;

use berth_api::meta::Revision;
use berth_workload::record::Second;

use super::{CLOCK_JITTER, Meter, Run, WorkloadUsage};
use crate::account::Span;
use crate::settings::FINALIZER_PATIENCE;
use crate::units::Payer;

impl Meter {
    /// Begins a term. `workloads` are all that there are.
    pub fn start<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        self.stop();
        let (now, head) = (self.now, &mut self.head);
        // Nothing is kept for the ledger for so long, so work may have gone unbooked.
        if head.is_idle == Some(false) && head.through + FINALIZER_PATIENCE < now {
            head.doubt(head.through, now);
        }
        self.is_running = true;
        self.rebuild(workloads, |_| true);
        let furthest = self.accounts.values().map(|account| account.through()).fold(self.head.through, Second::max);
        self.horizon = now.max(furthest) + 1;
        if furthest > now + CLOCK_JITTER {
            self.head.doubt(now, furthest);
        }
        self.restated = self.accounts.keys().cloned().collect();
    }

    pub fn has_restored_records(&self) -> bool {
        self.is_running && (!self.to_rebuild.is_empty() || self.head.through < self.head.furthest)
    }

    /// Treats the records that have gone back to an older state as a new leader would.
    pub fn rebuild_restored<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        let payers = take(&mut self.to_rebuild);
        self.runs.retain(|_, run| !payers.contains(&run.payer));
        for (_, account) in self.accounts.iter_mut().filter(|(payer, _)| payers.contains(payer)) {
            let kept = (take(&mut account.unbooked.expected), take(&mut account.unbooked.awaiting));
            account.forget_unbooked();
            (account.unbooked.expected, account.unbooked.awaiting) = kept;
        }
        self.rebuild(workloads, |payer| payers.contains(payer));
        self.schedule.next_round_at = self.now;
    }

    fn rebuild<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>, is_chosen: impl Fn(&Payer) -> bool) {
        let (now, head_through) = (self.now, if self.head.exists() { self.head.through } else { 0 });
        if self.head.through < std::mem::replace(&mut self.head.furthest, self.head.through) {
            self.head.doubt(self.head.through, now);
        }
        for (payer, account) in &mut self.accounts {
            if is_chosen(payer) && account.record.slot.revision.is_none() {
                account.record.start_anew(head_through);
            }
        }
        for seen in workloads {
            if let Some(payer) = seen.payer.as_ref().filter(|payer| is_chosen(payer)) {
                let from = self.accounts.get(payer).map_or(head_through, |account| account.through());
                self.rebuild_run(&seen, payer, from);
                self.note_whether_ended(&seen);
            }
        }
        for (payer, account) in self.accounts.iter_mut().filter(|(payer, _)| is_chosen(payer)) {
            let (from, record) = (account.through(), &account.record);
            // The head passes a time only after every record that has anything to book for it.
            let is_left_behind = from < head_through
                && (record.mark != 0 || is_later(record.slot.revision.as_ref(), self.head.slot.revision.as_ref()));
            let is_restored = is_left_behind || account.has_gone_back() || record.is_behind_archive();
            let (incomplete_since, has_other_holders) = (record.incomplete_since, account.mark_at(from) != record.mark);
            if account.has_lost_spans() || is_restored || has_other_holders || incomplete_since.is_some() {
                account.doubt(incomplete_since.map_or(from, |since| since.min(from)), now);
            }
            account.furthest = from;
            if !account.is_settled() {
                self.busy.insert(payer.clone());
            }
        }
        (self.rebuilt_at, self.edition) = (now, self.edition + 1);
    }

    /// `from` is how far its payer is booked, or 0 before the first record.
    fn rebuild_run(&mut self, seen: &WorkloadUsage, payer: &Payer, from: Second) {
        let (now, key) = (self.now, seen.key);
        let end = seen.ended_at.map_or(Second::MAX, |time| time.min(now));
        if end <= from || (seen.reservation.is_none() && !(seen.was_evicted && seen.ended_at.is_some() && from > 0)) {
            return;
        }
        if !self.accounts.contains_key(payer) {
            self.busy_account(payer).record.start_anew(from);
        }
        let Some(reservation) = seen.reservation else {
            self.busy_account(payer).doubt(from, now.max(from));
            return self.await_booking(key, payer, end);
        };
        let span = self.span(seen, reservation, reservation.reserved_at);
        let account = self.busy_account(payer);
        // Before the first record, nothing tells of the Workloads that are gone.
        if span.from > from && (reservation.has_shrunk || seen.was_evicted || from == 0) {
            account.doubt(if from == 0 { span.from } else { from }, now);
        }
        if seen.has_lost_job {
            account.doubt(span.from.max(from).min(now), now);
        }
        let unbooked = Span { from: span.from.max(from), to: end, ..span.clone() };
        let begins_at = unbooked.from;
        if seen.ended_at.is_some() {
            account.unbooked.closed.push(unbooked);
            self.await_booking(key, payer, end);
        } else {
            account.unbooked.open.insert(key.clone(), unbooked);
            let abandoned_at = seen.deleted_at.filter(|_| seen.has_lost_job).map(|time| time.max(from));
            self.runs.insert(key.clone(), Run { abandoned_at, ..Run::new(seen, payer.clone(), reservation, span) });
        }
        if seen.is_exposed {
            self.expose(payer, begins_at);
        }
        if seen.deleted_at.is_some() {
            self.hurry_for(key);
        }
    }
}

/// Whether one object was written after another of its kind, as far as their versions tell.
fn is_later(one: Option<&Revision>, other: Option<&Revision>) -> bool {
    let version = |revision: Option<&Revision>| revision?.version.parse::<u64>().ok();
    version(one).zip(version(other)).is_some_and(|(one, other)| one > other)
}
