//! Turns what Workloads show into spans of usage.

mod rebuild;
mod records;
mod waiting;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::meta::Key;
use berth_workload::record::{Reservation, Second};
use berth_workload::resources::FlavorResource;
use jiff::civil::Date;

use self::waiting::Waiting;
use self::writes::Schedule;
use crate::account::{Account, Correction, Span};
use crate::settings::LedgerSettings;
use crate::summary_record::SummaryRecord;
use crate::units::{AccountKey, MAX_LOOK_BACK, date, digest};
use crate::usage_lines::EntryKind;

/// A smaller step of the clock is lost in the rounding.
const CLOCK_JITTER: Second = 1;
/// How long a watch can be silent before that is noticed, and then some.
const MAX_WATCH_STALL: Second = 60;
/// How long it takes to hear of, and act on, what happened before a term or while a watch was down.
const CATCH_UP_TIME: Second = 10;

/// One version of a Workload, as far as usage goes.
pub struct WorkloadUsage<'a> {
    pub key: &'a Key,
    pub uid: &'a Arc<str>,
    /// For one that has no reservation, where it would get one.
    pub account_key: Option<AccountKey>,
    pub reservation: Option<&'a Reservation>,
    /// When it finished, or last gave up its reservation.
    pub ended_at: Option<Second>,
    pub deleted_at: Option<Second>,
    /// Its job is gone, and only that could tell when it finished: the Workload's own finish is written later.
    pub has_lost_job: bool,
    /// It has no finalizer that keeps it until it is booked.
    pub is_unprotected: bool,
    pub was_evicted: bool,
    pub is_preempted: bool,
}

impl WorkloadUsage<'_> {
    /// It has finished with a reservation.
    pub fn has_finished(&self) -> bool {
        self.reservation.is_some() && self.ended_at.is_some()
    }
}

/// A reservation that lasts.
struct Run {
    uid: Arc<str>,
    account_key: AccountKey,
    reserved_at: Second,
    /// By the times at which they were really held. The last is open.
    spans: Vec<Span>,
    is_preempted: bool,
    /// When it was deleted along with its job, if no leader saw that.
    abandoned_at: Option<Second>,
}

#[derive(Default)]
pub struct Meter {
    settings: LedgerSettings,
    pub now: Second,
    /// From the rebuild at the start of a term until its end.
    pub is_running: bool,
    /// The payers whose record has changed.
    pub changed_accounts: BTreeSet<AccountKey>,
    /// Rises whenever a record or a queue changes.
    pub records_version: u64,
    /// How many stored lines and sums have been looked at.
    pub lines_visited: u64,
    /// The watches have failed, so changes may be seen late.
    outage_since: Option<Second>,
    /// When they last had, and when they were back.
    last_outage: Option<(Second, Second)>,
    /// A time that an observer did not watch. It is marked with the next write, so that an idle restart makes none.
    unwatched: Option<(Second, Second)>,
    accounts: BTreeMap<AccountKey, Account>,
    /// Every account that has anything to book, so that the work does not grow with those that are past.
    active: BTreeSet<AccountKey>,
    /// The accounts whose record has been restored during this term.
    to_rebuild: BTreeSet<AccountKey>,
    /// Those that are not named as their contents say, or cannot be read, are in `unreadable`.
    names: HashMap<Key, AccountKey>,
    unreadable: BTreeSet<Key>,
    summary: SummaryRecord,
    runs: HashMap<Key, Run>,
    /// The Workloads that have finished with a reservation, and whose end the meter has taken in.
    ended: HashMap<Key, ()>,
    rebuilt_at: Second,
    /// No round, of this leader or a former one, books as far as this.
    cutoff: Second,
    /// The latest finish that clean-up may be waiting for.
    awaited: Second,
    schedule: Schedule,
    waiting: Waiting,
}

impl Meter {
    pub fn new(settings: LedgerSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn settings(&self) -> LedgerSettings {
        self.settings
    }

    pub fn tick(&mut self, now: Second) {
        if now < self.now - CLOCK_JITTER {
            self.summary.mark_estimated(now, self.now);
            self.schedule.next_round_at = now;
        }
        self.now = now;
    }

    pub fn note_watches_incomplete(&mut self) {
        self.outage_since.get_or_insert(self.now);
    }

    /// Notes that the watches are complete. If they had failed while the meter ran, returns since when.
    pub fn note_watches_complete(&mut self) -> Option<Second> {
        let since = self.outage_since.take().filter(|_| self.is_running)?;
        self.last_outage = Some((since, self.now));
        Some(since)
    }

    /// Has the time from `since` until now marked as estimated, because Workloads may have come and gone unseen.
    pub fn note_unwatched(&mut self, since: Second) {
        let from = self.unwatched.map_or(Second::MAX, |(from, _)| from).min(since - MAX_WATCH_STALL);
        self.unwatched = Some((from, self.now));
    }

    /// How far the last round of any term has booked. `None` before the first.
    pub fn last_round_booked_through(&self) -> Option<Second> {
        self.summary.exists().then_some(self.summary.booked_through)
    }

    /// Whether the end of a Workload's last run has been taken in.
    pub fn has_ended(&self, workload: &Key) -> bool {
        self.ended.contains_key(workload)
    }

    /// Forgets that a Workload's run has ended, because the Workload is gone or another has its name.
    pub fn forget_end(&mut self, workload: &Key) {
        self.ended.remove(workload);
        berth_core::shrink_if_sparse(&mut self.ended);
    }

    /// Returns whether the Workload was known to have ended already.
    fn note_whether_ended(&mut self, workload: &WorkloadUsage) -> bool {
        if workload.has_finished() {
            self.ended.insert(workload.key.clone(), ())
        } else {
            self.ended.remove(workload.key)
        }
        .is_some()
    }

    /// A ClusterQueue or LocalQueue has come, changed or gone.
    pub fn note_queue_changed(&mut self, queue: &Key) {
        let is_its = |it: &&AccountKey| {
            it.local_queue == *queue || (queue.namespace.is_empty() && *it.cluster_queue == *queue.name)
        };
        if self.is_running {
            self.changed_accounts.extend(self.accounts.keys().filter(is_its).cloned());
        }
        self.records_version += 1;
    }

    /// How far every account is booked, if a ledger is in use.
    pub fn booked_through(&self) -> Option<Second> {
        self.is_running.then_some(self.summary.booked_through)
    }

    /// Clean-up waits for the books to pass a job's finish, which is at most `lag` after `time`.
    pub fn await_finish(&mut self, time: Second, lag: Second) {
        self.awaited = self.awaited.max(time.min(self.now + CLOCK_JITTER) + lag);
    }

    pub fn stop(&mut self) {
        self.accounts.values_mut().for_each(Account::forget_unbooked);
        self.summary.forget_unstored();
        (self.runs, self.active, self.to_rebuild, self.schedule, self.waiting) = Default::default();
        (self.unwatched, self.ended, self.is_running) = (None, HashMap::new(), false);
    }

    /// An account that is about to get something to book.
    fn activate(&mut self, account_key: &AccountKey) -> &mut Account {
        self.active.insert(account_key.clone());
        self.accounts.entry(account_key.clone()).or_default()
    }

    /// No write of a payer's record books as far as this.
    fn cutoff_of(&self, account_key: &AccountKey) -> Second {
        self.accounts.get(account_key).map_or(0, |account| account.cutoff).max(self.cutoff)
    }

    fn span(&self, workload: &WorkloadUsage, reservation: &Reservation, from: Second) -> Span {
        let amounts: String =
            reservation.usage.iter().map(|(it, amount)| format!(" {}/{}={amount}", it.flavor, it.resource)).collect();
        Span {
            usage: reservation.usage.clone(),
            from: from.clamp(self.now - MAX_LOOK_BACK, self.now),
            to: Second::MAX,
            checksum: digest(&format!("{} {}{amounts}", workload.uid, reservation.reserved_at)),
        }
    }

    /// Takes in a version of a Workload.
    pub fn observe_workload(&mut self, workload: &WorkloadUsage) {
        let was_over = self.note_whether_ended(workload);
        let (key, now) = (workload.key, self.now);
        if let Some(run) = self.runs.get_mut(key) {
            let (is_same, account_key) = (run.uid == *workload.uid, run.account_key.clone());
            run.is_preempted |= is_same && workload.is_preempted;
            if !is_same || workload.reservation.is_none_or(|reservation| reservation.reserved_at != run.reserved_at) {
                let mut end = workload.ended_at;
                if !is_same || workload.reservation.is_some() {
                    // Its end and the next beginning came as one change.
                    let time = workload.reservation.map_or(now, |reservation| reservation.reserved_at.min(now));
                    self.mark_estimated_since(&account_key, self.schedule.round_through.min(time));
                    end = Some(time);
                }
                self.end_run(key, end);
                // The Workload no longer tells what it held.
                self.request_early_write(key);
            }
        }
        let (Some(reservation), Some(account_key)) = (workload.reservation, &workload.account_key) else { return };
        match self.runs.get(key).and_then(|run| run.spans.last()) {
            None if was_over && workload.ended_at.is_some() => return,
            None => {
                let span = self.span(workload, reservation, reservation.reserved_at);
                self.open(account_key, key, &span);
                if workload.is_unprotected {
                    self.note_unprotected(account_key, span.from.max(self.cutoff_of(account_key)));
                }
                self.runs.insert(key.clone(), Run::new(workload, account_key.clone(), reservation, span));
                if reservation.has_shrunk {
                    self.mark_estimated_after_outage(account_key);
                }
            }
            Some(last) if last.usage != reservation.usage => {
                let span = self.span(workload, reservation, workload.ended_at.unwrap_or(now).max(last.from));
                self.close(key, span.from);
                self.open(account_key, key, &span);
                self.runs.entry(key.clone()).and_modify(|run| run.spans.push(span));
                self.mark_estimated_after_outage(account_key);
            }
            Some(_) => {}
        }
        if workload.has_lost_job {
            self.mark_estimated_after_outage(account_key);
        }
        if workload.ended_at.is_some() {
            self.end_run(key, workload.ended_at);
        }
    }

    /// The Workload is gone. Without a time, its run ends now.
    pub fn remove_workload(&mut self, key: &Key, time: Option<Second>) {
        self.end_run(key, time);
        self.request_early_write(key);
        self.forget_workload(key);
    }

    fn end_run(&mut self, key: &Key, time: Option<Second>) {
        // If it is let go at once, its pods were gone before this term, and its deletion is the best guess at when.
        let is_at_once = self.now <= self.rebuilt_at + CATCH_UP_TIME;
        let abandoned_at = self.runs.get(key).and_then(|run| run.abandoned_at).filter(|_| is_at_once);
        self.close(key, time.into_iter().chain(abandoned_at).fold(self.now, Second::min));
        let Some(Run { account_key, spans, is_preempted, .. }) = self.runs.remove(key) else { return };
        berth_core::shrink_if_sparse(&mut self.runs);
        if let Some(time) = abandoned_at {
            self.mark_estimated_since(&account_key, time);
        } else if time.is_none() {
            self.mark_estimated_after_outage(&account_key);
        }
        let due = spans.last().map_or(0, |last| last.to).max(self.cutoff_of(&account_key));
        if is_preempted {
            let wasted = spans.into_iter().map(|span| Correction { span, kind: EntryKind::Preempted, due });
            self.activate(&account_key).unbooked.corrections.extend(wasted);
        }
        self.await_booking(key, &account_key, due);
    }

    pub fn mark_estimated_since(&mut self, account_key: &AccountKey, time: Second) {
        let now = self.now;
        self.activate(account_key).mark_estimated(time.min(now), now);
    }

    fn mark_estimated_after_outage(&mut self, account_key: &AccountKey) {
        let recent = self.last_outage.filter(|(_, until)| self.now <= until + CATCH_UP_TIME);
        if let Some(since) = recent.map(|(since, _)| since).or(self.outage_since) {
            self.mark_estimated_since(account_key, since - MAX_WATCH_STALL);
        }
    }

    fn open(&mut self, account_key: &AccountKey, key: &Key, span: &Span) {
        let due = self.cutoff_of(account_key);
        let unbooked = &mut self.activate(account_key).unbooked;
        unbooked.open.insert(key.clone(), Span { from: span.from.max(due), ..span.clone() });
        if span.from < due {
            unbooked.corrections.push(Correction {
                span: Span { to: due, ..span.clone() },
                kind: EntryKind::Used,
                due,
            });
        }
    }

    fn close(&mut self, key: &Key, time: Second) {
        let Some(Run { account_key, spans, .. }) = self.runs.get_mut(key) else { return };
        let (Some(last), Some(account)) = (spans.last_mut(), self.accounts.get_mut(account_key)) else { return };
        let (due, unbooked) = (self.cutoff.max(account.cutoff), &mut account.unbooked);
        let Some(open) = unbooked.open.remove(key) else { return };
        last.to = time.max(last.from);
        if last.to < due {
            let span = Span { from: last.to, to: due, ..open.clone() };
            unbooked.corrections.push(Correction { span, kind: EntryKind::Reversed, due });
        }
        unbooked.closed.push(Span { to: last.to.max(due), ..open });
    }

    /// What the records hold from the midnight `start` on. It stays the same for as long as `records_version` does.
    pub fn booked_since(
        &mut self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        let (first, accounts) = (date(start), self.accounts.iter().filter(|(account_key, _)| covers(account_key)));
        let sums = accounts.flat_map(|(_, it)| it.record.used_since(first)).inspect(|_| self.lines_visited += 1);
        sums.filter(|(flavor_resource, _)| counts(flavor_resource)).map(|(_, used)| used).fold(0, i128::saturating_add)
    }

    /// What the records lack from the midnight `start` until now. A correction can make it negative.
    pub fn unbooked_since(
        &self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        let accounts = self
            .active
            .iter()
            .filter(|account_key| covers(account_key))
            .filter_map(|account_key| self.accounts.get(account_key));
        accounts.map(|account| account.unbooked_since(&counts, start, self.now)).fold(0, i128::saturating_add)
    }

    /// All that a payer's record and archive hold.
    pub fn booked(&self, account_key: &AccountKey) -> BTreeMap<FlavorResource, i128> {
        let mut sums = BTreeMap::<FlavorResource, i128>::new();
        for (flavor_resource, used) in
            self.accounts.get(account_key).into_iter().flat_map(|it| it.record.used_since(Date::MIN))
        {
            let sum = sums.entry(flavor_resource.clone()).or_default();
            *sum = sum.saturating_add(used);
        }
        sums
    }
}

impl Run {
    fn new(workload: &WorkloadUsage, account_key: AccountKey, reservation: &Reservation, span: Span) -> Self {
        Self {
            uid: workload.uid.clone(),
            account_key,
            reserved_at: reservation.reserved_at,
            spans: vec![span],
            is_preempted: workload.is_preempted,
            abandoned_at: None,
        }
    }
}
