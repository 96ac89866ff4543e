//! Turns what Workloads show into spans of usage.

mod posting;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::meta::Key;

use self::posting::Round;
use super::account::{Account, Amendment, Span};
use super::totals::Column;
use super::{DAY, Payer, Second, Tenure, digest};
use crate::resources::Pair;

/// An older timestamp counts as this old.
const LONGEST_LOOK_BACK: Second = 400 * DAY;
/// A smaller step of the clock is lost in the rounding.
const CLOCK_JITTER: Second = 1;

/// One version of a Workload, as far as usage goes.
pub(crate) struct Sighting<'a> {
    pub key: &'a Key,
    pub uid: &'a Arc<str>,
    /// For one that has no reservation, where it would get one.
    pub payer: Option<Payer>,
    pub tenure: Option<&'a Tenure>,
    /// When it finished, or last gave up its reservation.
    pub ended_at: Option<Second>,
    /// Its job is gone, and only that could tell when it finished: the Workload's own finish is written later.
    pub has_lost_job: bool,
    pub was_evicted: bool,
    pub is_preempted: bool,
}

impl Sighting<'_> {
    /// It has finished with a reservation.
    pub(crate) fn is_over(&self) -> bool {
        self.tenure.is_some() && self.ended_at.is_some()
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
}

#[derive(Default)]
pub(crate) struct Meter {
    pub now: Second,
    /// From the rebuild at the start of a term until its end.
    pub is_running: bool,
    /// The watches have failed, so changes may be seen late.
    pub is_blind: bool,
    /// The payers whose record has changed.
    pub restated: BTreeSet<Payer>,
    accounts: BTreeMap<Payer, Account>,
    /// Those that are not named as their contents say, or cannot be read, are in `strange`.
    names: HashMap<Key, Payer>,
    strange: BTreeSet<Key>,
    /// Its doubts are times that the clock has gone through twice, which bear on every account.
    head: Account,
    runs: HashMap<Key, Run>,
    /// No write, of this leader or a former one, books as far as this.
    horizon: Second,
    /// The latest finish that clean-up may be waiting for.
    awaited: Second,
    round: Round,
}

impl Meter {
    pub(crate) fn tick(&mut self, now: Second) {
        if now < self.now - CLOCK_JITTER {
            self.head.doubts.add(now, self.now);
            self.round.next_at = now;
        }
        self.now = now;
    }

    /// A ClusterQueue or LocalQueue has come or gone.
    pub(crate) fn restate(&mut self, queue: &Key) {
        let is_its =
            |it: &&Payer| it.local_queue == *queue || (queue.namespace.is_empty() && *it.cluster_queue == *queue.name);
        if self.is_running {
            self.restated.extend(self.accounts.keys().filter(is_its).cloned());
        }
    }

    /// How far every account is booked, if a ledger is in use.
    pub(crate) fn booked_through(&self) -> Option<Second> {
        self.is_running.then_some(self.head.through)
    }

    /// Clean-up waits for the books to pass a job's finish, which is at most `lag` after `time`.
    pub(crate) fn await_finish(&mut self, time: Second, lag: Second) {
        self.awaited = self.awaited.max(time.min(self.now + CLOCK_JITTER) + lag);
    }

    pub(crate) fn stop(&mut self) {
        self.accounts.values_mut().chain([&mut self.head]).for_each(Account::forget_unbooked);
        (self.runs, self.round, self.is_running) = Default::default();
    }

    /// Fills the gap since each record's last write from the timestamps of all Workloads.
    pub(crate) fn start<'a>(&mut self, workloads: impl Iterator<Item = Sighting<'a>>) {
        self.stop();
        let (now, head) = (self.now, self.head.revision.as_ref().map(|_| self.head.through));
        let floor = |account: &Account| account.through.max(head.unwrap_or(0));
        for seen in workloads {
            let Some(payer) = seen.payer.clone() else { continue };
            let from = self.accounts.get(&payer).map_or(head.unwrap_or(0), floor);
            let end = seen.ended_at.map_or(Second::MAX, |time| time.min(now));
            if end <= from {
                continue;
            }
            let Some(tenure) = seen.tenure else {
                if seen.was_evicted && seen.ended_at.is_some() && from > 0 {
                    self.accounts.entry(payer).or_default().doubts.add(from, now.max(from));
                }
                continue;
            };
            let span = self.span(&seen, tenure, tenure.reserved_at);
            let account = self.accounts.entry(payer.clone()).or_default();
            // Before the first record, nothing tells of the Workloads that are gone.
            if span.from > from && (tenure.has_shrunk || seen.was_evicted || from == 0) {
                account.doubts.add(if from == 0 { span.from } else { from }, now);
            }
            if seen.has_lost_job {
                account.doubts.add(span.from.max(from).min(now), now);
            }
            let unbooked = Span { from: span.from.max(from), to: end, ..span.clone() };
            if seen.ended_at.is_some() {
                account.closed.push(unbooked);
            } else {
                account.open.insert(seen.key.clone(), unbooked);
                self.runs.insert(seen.key.clone(), Run::new(&seen, payer, tenure, span));
            }
        }
        self.horizon = now.max(self.head.through) + 1;
        for account in self.accounts.values_mut() {
            let from = floor(account);
            if account.mark_at(from) != account.stored_mark {
                account.doubts.add(from.min(now), from.max(now));
            }
            self.horizon = self.horizon.max(from + 1);
        }
        if self.horizon - 1 > now + CLOCK_JITTER {
            self.head.doubts.add(now, self.horizon - 1);
        }
        self.restated = self.accounts.keys().cloned().collect();
        self.is_running = true;
    }

    fn span(&self, seen: &Sighting, tenure: &Tenure, from: Second) -> Span {
        let amounts: String =
            tenure.charge.iter().map(|(it, amount)| format!(" {}/{}={amount}", it.flavor, it.resource)).collect();
        Span {
            charge: tenure.charge.clone(),
            from: from.clamp(self.now - LONGEST_LOOK_BACK, self.now),
            to: Second::MAX,
            mark: digest(&format!("{} {}{amounts}", seen.uid, tenure.reserved_at)),
        }
    }

    /// `was_over`: an earlier sighting has told of the same end.
    pub(crate) fn see(&mut self, seen: &Sighting, was_over: bool) {
        let (key, now) = (seen.key, self.now);
        if let Some(run) = self.runs.get_mut(key) {
            let is_same = run.uid == *seen.uid;
            run.is_preempted |= is_same && seen.is_preempted;
            match seen.tenure {
                None if is_same => return self.end(key, seen.ended_at),
                Some(tenure) if is_same && tenure.reserved_at == run.reserved_at => {}
                // Its end and the next beginning came as one change.
                _ => {
                    let (payer, since) = (run.payer.clone(), self.round.target);
                    let end = seen.tenure.map_or(now, |tenure| tenure.reserved_at.min(now));
                    self.accounts.entry(payer).or_default().doubts.add(since.min(end), now);
                    self.end(key, Some(end));
                }
            }
        }
        let (Some(tenure), Some(payer)) = (seen.tenure, &seen.payer) else { return };
        match self.runs.get(key).and_then(|run| run.spans.last()) {
            None if was_over && seen.ended_at.is_some() => return,
            None => {
                let span = self.span(seen, tenure, tenure.reserved_at);
                self.open(payer, key, &span);
                self.runs.insert(key.clone(), Run::new(seen, payer.clone(), tenure, span));
                if tenure.has_shrunk {
                    self.doubt_if_blind(payer);
                }
            }
            Some(last) if last.charge != tenure.charge => {
                let span = self.span(seen, tenure, seen.ended_at.unwrap_or(now).max(last.from));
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
            self.end(key, seen.ended_at);
        }
    }

    /// Without a time, it ends now.
    pub(crate) fn end(&mut self, key: &Key, time: Option<Second>) {
        self.close(key, time.unwrap_or(self.now).min(self.now));
        let Some(run) = self.runs.remove(key) else { return };
        berth_core::deflate(&mut self.runs);
        if time.is_none() {
            self.doubt_if_blind(&run.payer);
        }
        if let Some(due) = run.spans.last().filter(|_| run.is_preempted).map(|last| last.to.max(self.horizon)) {
            let wasted = run.spans.into_iter().map(|span| Amendment { span, column: Column::Preempted, due });
            self.accounts.entry(run.payer).or_default().amendments.extend(wasted);
        }
    }

    pub(crate) fn doubt_since(&mut self, payer: Payer, time: Second) {
        self.accounts.entry(payer).or_default().doubts.add(time.min(self.now), self.now);
    }

    fn doubt_if_blind(&mut self, payer: &Payer) {
        if let Some(account) = self.accounts.get_mut(payer).filter(|_| self.is_blind) {
            account.doubts.add(self.round.target.min(self.now), self.now);
        }
    }

    fn open(&mut self, payer: &Payer, key: &Key, span: &Span) {
        let (account, due) = (self.accounts.entry(payer.clone()).or_default(), self.horizon);
        account.open.insert(key.clone(), Span { from: span.from.max(due), ..span.clone() });
        if span.from < due {
            account.amendments.push(Amendment { span: Span { to: due, ..span.clone() }, column: Column::Used, due });
        }
    }

    fn close(&mut self, key: &Key, time: Second) {
        let Some(Run { payer, spans, .. }) = self.runs.get_mut(key) else { return };
        let (Some(last), Some(account)) = (spans.last_mut(), self.accounts.get_mut(payer)) else { return };
        let Some(open) = account.open.remove(key) else { return };
        last.to = time.max(last.from);
        let due = self.horizon;
        if last.to < due {
            let span = Span { from: last.to, to: due, ..open.clone() };
            account.amendments.push(Amendment { span, column: Column::Unused, due });
        }
        account.closed.push(Span { to: last.to.max(due), ..open });
    }

    /// From the midnight `start` until now.
    pub(crate) fn used(&self, pays: impl Fn(&Payer) -> bool, counts: impl Fn(&Pair) -> bool, start: Second) -> i128 {
        let accounts = self.accounts.iter().filter(|(payer, _)| pays(payer));
        accounts.map(|(_, account)| account.used(&counts, start, self.now)).fold(0, i128::saturating_add)
    }

    /// All that a payer's record holds.
    pub(crate) fn booked(&self, payer: &Payer) -> BTreeMap<Pair, i128> {
        self.accounts.get(payer).map(Account::booked).unwrap_or_default()
    }
}

impl Run {
    fn new(seen: &Sighting, payer: Payer, tenure: &Tenure, span: Span) -> Self {
        let (uid, is_preempted) = (seen.uid.clone(), seen.is_preempted);
        Self { uid, payer, reserved_at: tenure.reserved_at, spans: vec![span], is_preempted }
    }
}
