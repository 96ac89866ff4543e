//! Turns what Workloads show into spans of usage.

mod posting;
mod rebuild;
mod records;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::meta::Key;
use berth_workload::record::{Reservation, Second};
use berth_workload::resources::FlavorResource;
use jiff::civil::Date;

use self::posting::Schedule;
use self::waiting::Waiting;
use crate::account::{Account, Amendment, Span};
use crate::head::Head;
use crate::lines::Column;
use crate::settings::LedgerSettings;
use crate::units::{LONGEST_LOOK_BACK, Payer, date, digest};

/// A smaller step of the clock is lost in the rounding.
const CLOCK_JITTER: Second = 1;
/// How long a watch can be silent before that is noticed, and then some.
const LONGEST_STALL: Second = 60;
/// How long it takes to hear of, and act on, what happened before a term or while a watch was down.
const CATCHING_UP: Second = 10;

/// One version of a Workload, as far as usage goes.
pub struct WorkloadUsage<'a> {
    pub key: &'a Key,
    pub uid: &'a Arc<str>,
    /// For one that has no reservation, where it would get one.
    pub payer: Option<Payer>,
    pub reservation: Option<&'a Reservation>,
    /// When it finished, or last gave up its reservation.
    pub ended_at: Option<Second>,
    pub deleted_at: Option<Second>,
    /// Its job is gone, and only that could tell when it finished: the Workload's own finish is written later.
    pub has_lost_job: bool,
    /// It has no finalizer that keeps it until it is booked.
    pub is_exposed: bool,
    pub was_evicted: bool,
    pub is_preempted: bool,
}

impl WorkloadUsage<'_> {
    /// It has finished with a reservation.
    pub fn is_over(&self) -> bool {
        self.reservation.is_some() && self.ended_at.is_some()
    }
}

/// A reservation that lasts.
struct Run {
    uid: Arc<str>,
    payer: Payer,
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
    pub restated: BTreeSet<Payer>,
    /// Rises whenever a record or a queue changes.
    pub edition: u64,
    /// How many stored lines and sums have been looked at.
    pub lines_visited: u64,
    /// The watches have failed, so changes may be seen late.
    blind_since: Option<Second>,
    /// When they last had, and when they were back.
    last_blindness: Option<(Second, Second)>,
    /// A time that an observer did not watch. It is marked with the next write, so that an idle restart makes none.
    unwatched: Option<(Second, Second)>,
    accounts: BTreeMap<Payer, Account>,
    /// Every account that has anything to book, so that the work does not grow with those that are past.
    busy: BTreeSet<Payer>,
    /// The accounts whose record has been restored during this term.
    to_rebuild: BTreeSet<Payer>,
    /// Those that are not named as their contents say, or cannot be read, are in `strange`.
    names: HashMap<Key, Payer>,
    strange: BTreeSet<Key>,
    head: Head,
    runs: HashMap<Key, Run>,
    /// The Workloads that have finished with a reservation, and whose end the meter has taken in.
    ended: HashMap<Key, ()>,
    rebuilt_at: Second,
    /// No round, of this leader or a former one, books as far as this.
    horizon: Second,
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
            self.head.doubt(now, self.now);
            self.schedule.next_round_at = now;
        }
        self.now = now;
    }

    pub fn lose_sight(&mut self) {
        self.blind_since.get_or_insert(self.now);
    }

    /// Notes that the watches are complete. If they had failed while the meter ran, returns since when.
    pub fn regain_sight(&mut self) -> Option<Second> {
        let since = self.blind_since.take().filter(|_| self.is_running)?;
        self.last_blindness = Some((since, self.now));
        Some(since)
    }

    /// Has the time from `since` until now marked as estimated, because Workloads may have come and gone unseen.
    pub fn note_unwatched(&mut self, since: Second) {
        let from = self.unwatched.map_or(Second::MAX, |(from, _)| from).min(since - LONGEST_STALL);
        self.unwatched = Some((from, self.now));
    }

    /// How far the last round of any term has booked. `None` before the first.
    pub fn last_round(&self) -> Option<Second> {
        self.head.exists().then_some(self.head.through)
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
    fn note_whether_ended(&mut self, seen: &WorkloadUsage) -> bool {
        if seen.is_over() { self.ended.insert(seen.key.clone(), ()) } else { self.ended.remove(seen.key) }.is_some()
    }

    /// A ClusterQueue or LocalQueue has come, changed or gone.
    pub fn restate(&mut self, queue: &Key) {
        let is_its =
            |it: &&Payer| it.local_queue == *queue || (queue.namespace.is_empty() && *it.cluster_queue == *queue.name);
        if self.is_running {
            self.restated.extend(self.accounts.keys().filter(is_its).cloned());
        }
        self.edition += 1;
    }

    /// How far every account is booked, if a ledger is in use.
    pub fn booked_through(&self) -> Option<Second> {
        self.is_running.then_some(self.head.through)
    }

    /// Clean-up waits for the books to pass a job's finish, which is at most `lag` after `time`.
    pub fn await_finish(&mut self, time: Second, lag: Second) {
        self.awaited = self.awaited.max(time.min(self.now + CLOCK_JITTER) + lag);
    }

    pub fn stop(&mut self) {
        self.accounts.values_mut().for_each(Account::forget_unbooked);
        self.head.forget_unstored();
        (self.runs, self.busy, self.to_rebuild, self.schedule, self.waiting) = Default::default();
        (self.unwatched, self.ended, self.is_running) = (None, HashMap::new(), false);
    }

    /// An account that is about to get something to book.
    fn busy_account(&mut self, payer: &Payer) -> &mut Account {
        self.busy.insert(payer.clone());
        self.accounts.entry(payer.clone()).or_default()
    }

    /// No write of a payer's record books as far as this.
    fn horizon_of(&self, payer: &Payer) -> Second {
        self.accounts.get(payer).map_or(0, |account| account.horizon).max(self.horizon)
    }

    fn span(&self, seen: &WorkloadUsage, reservation: &Reservation, from: Second) -> Span {
        let amounts: String =
            reservation.usage.iter().map(|(it, amount)| format!(" {}/{}={amount}", it.flavor, it.resource)).collect();
        Span {
            usage: reservation.usage.clone(),
            from: from.clamp(self.now - LONGEST_LOOK_BACK, self.now),
            to: Second::MAX,
            mark: digest(&format!("{} {}{amounts}", seen.uid, reservation.reserved_at)),
        }
    }

    /// Takes in a version of a Workload.
    pub fn see(&mut self, seen: &WorkloadUsage) {
        let was_over = self.note_whether_ended(seen);
        let (key, now) = (seen.key, self.now);
        if let Some(run) = self.runs.get_mut(key) {
            let (is_same, payer) = (run.uid == *seen.uid, run.payer.clone());
            run.is_preempted |= is_same && seen.is_preempted;
            if !is_same || seen.reservation.is_none_or(|reservation| reservation.reserved_at != run.reserved_at) {
                let mut end = seen.ended_at;
                if !is_same || seen.reservation.is_some() {
                    // Its end and the next beginning came as one change.
                    let time = seen.reservation.map_or(now, |reservation| reservation.reserved_at.min(now));
                    self.doubt_since(&payer, self.schedule.target.min(time));
                    end = Some(time);
                }
                self.end_run(key, end);
                // The Workload no longer tells what it held.
                self.hurry_for(key);
            }
        }
        let (Some(reservation), Some(payer)) = (seen.reservation, &seen.payer) else { return };
        match self.runs.get(key).and_then(|run| run.spans.last()) {
            None if was_over && seen.ended_at.is_some() => return,
            None => {
                let span = self.span(seen, reservation, reservation.reserved_at);
                self.open(payer, key, &span);
                if seen.is_exposed {
                    self.expose(payer, span.from.max(self.horizon_of(payer)));
                }
                self.runs.insert(key.clone(), Run::new(seen, payer.clone(), reservation, span));
                if reservation.has_shrunk {
                    self.doubt_if_blind(payer);
                }
            }
            Some(last) if last.usage != reservation.usage => {
                let span = self.span(seen, reservation, seen.ended_at.unwrap_or(now).max(last.from));
                self.close(key, span.from);
                self.open(payer, key, &span);
                self.runs.entry(key.clone()).and_modify(|run| run.spans.push(span));
                self.doubt_if_blind(payer);
            }
            Some(_) => {}
        }
        if seen.has_lost_job {
            self.doubt_if_blind(payer);
        }
        if seen.ended_at.is_some() {
            self.end_run(key, seen.ended_at);
        }
    }

    /// The Workload is gone. Without a time, its run ends now.
    pub fn end(&mut self, key: &Key, time: Option<Second>) {
        self.end_run(key, time);
        self.hurry_for(key);
        self.forget_workload(key);
    }

    fn end_run(&mut self, key: &Key, time: Option<Second>) {
        // If it is let go at once, its pods were gone before this term, and its deletion is the best guess at when.
        let is_at_once = self.now <= self.rebuilt_at + CATCHING_UP;
        let abandoned_at = self.runs.get(key).and_then(|run| run.abandoned_at).filter(|_| is_at_once);
        self.close(key, time.into_iter().chain(abandoned_at).fold(self.now, Second::min));
        let Some(Run { payer, spans, is_preempted, .. }) = self.runs.remove(key) else { return };
        berth_core::shrink_if_sparse(&mut self.runs);
        if let Some(time) = abandoned_at {
            self.doubt_since(&payer, time);
        } else if time.is_none() {
            self.doubt_if_blind(&payer);
        }
        let due = spans.last().map_or(0, |last| last.to).max(self.horizon_of(&payer));
        if is_preempted {
            let wasted = spans.into_iter().map(|span| Amendment { span, column: Column::Preempted, due });
            self.busy_account(&payer).unbooked.amendments.extend(wasted);
        }
        self.await_booking(key, &payer, due);
    }

    pub fn doubt_since(&mut self, payer: &Payer, time: Second) {
        let now = self.now;
        self.busy_account(payer).doubt(time.min(now), now);
    }

    fn doubt_if_blind(&mut self, payer: &Payer) {
        let recent = self.last_blindness.filter(|(_, until)| self.now <= until + CATCHING_UP);
        if let Some(since) = recent.map(|(since, _)| since).or(self.blind_since) {
            self.doubt_since(payer, since - LONGEST_STALL);
        }
    }

    fn open(&mut self, payer: &Payer, key: &Key, span: &Span) {
        let due = self.horizon_of(payer);
        let unbooked = &mut self.busy_account(payer).unbooked;
        unbooked.open.insert(key.clone(), Span { from: span.from.max(due), ..span.clone() });
        if span.from < due {
            unbooked.amendments.push(Amendment { span: Span { to: due, ..span.clone() }, column: Column::Used, due });
        }
    }

    fn close(&mut self, key: &Key, time: Second) {
        let Some(Run { payer, spans, .. }) = self.runs.get_mut(key) else { return };
        let (Some(last), Some(account)) = (spans.last_mut(), self.accounts.get_mut(payer)) else { return };
        let (due, unbooked) = (self.horizon.max(account.horizon), &mut account.unbooked);
        let Some(open) = unbooked.open.remove(key) else { return };
        last.to = time.max(last.from);
        if last.to < due {
            let span = Span { from: last.to, to: due, ..open.clone() };
            unbooked.amendments.push(Amendment { span, column: Column::Unused, due });
        }
        unbooked.closed.push(Span { to: last.to.max(due), ..open });
    }

    /// What the records hold from the midnight `start` on. It stays the same for as long as `edition` does.
    pub fn booked_since(
        &mut self,
        pays: impl Fn(&Payer) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        let (first, accounts) = (date(start), self.accounts.iter().filter(|(payer, _)| pays(payer)));
        let sums = accounts.flat_map(|(_, it)| it.record.used_since(first)).inspect(|_| self.lines_visited += 1);
        sums.filter(|(pair, _)| counts(pair)).map(|(_, used)| used).fold(0, i128::saturating_add)
    }

    /// What the records lack from the midnight `start` until now. A correction can make it negative.
    pub fn unbooked_since(
        &self,
        pays: impl Fn(&Payer) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        let accounts = self.busy.iter().filter(|payer| pays(payer)).filter_map(|payer| self.accounts.get(payer));
        accounts.map(|account| account.unbooked_since(&counts, start, self.now)).fold(0, i128::saturating_add)
    }

    /// All that a payer's record and archive hold.
    pub fn booked(&self, payer: &Payer) -> BTreeMap<FlavorResource, i128> {
        let mut sums = BTreeMap::<FlavorResource, i128>::new();
        for (pair, used) in self.accounts.get(payer).into_iter().flat_map(|it| it.record.used_since(Date::MIN)) {
            let sum = sums.entry(pair.clone()).or_default();
            *sum = sum.saturating_add(used);
        }
        sums
    }
}

impl Run {
    fn new(seen: &WorkloadUsage, payer: Payer, reservation: &Reservation, span: Span) -> Self {
        Self {
            uid: seen.uid.clone(),
            payer,
            reserved_at: reservation.reserved_at,
            spans: vec![span],
            is_preempted: seen.is_preempted,
            abandoned_at: None,
        }
    }
}
