//! Reads and writes the records. A round books every account that owes anything up to one time, and then the head.

use std::collections::{BTreeSet, VecDeque};

use berth_api::ledger::{HEAD, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Revision};
use berth_core::write::{Change, Outcome, Write};
use serde_json::{Value, json};

use super::Meter;
use crate::action::{Action, News, Receipt, Request};
use crate::usage::account::Account;
use crate::usage::{Payer, Second, instant};

/// How far the books stay behind the clock, so that a change is seen before its time is booked.
const LAG: Second = 5;
/// What an account may gather while its record cannot be written.
const MOST_UNBOOKED: usize = 100_000;

#[derive(Default)]
pub(super) struct Round {
    pub target: Second,
    pub next_at: Second,
    owing: BTreeSet<Payer>,
    to_post: VecDeque<Payer>,
    /// The head has yet to follow.
    is_open: bool,
    is_last: bool,
}

impl Meter {
    /// The error says why the record is left alone.
    pub(crate) fn store(&mut self, UsageRecord { metadata, spec }: &UsageRecord) -> Result<(), &'static str> {
        let through = spec.booked_through.get().ok_or("bookedThrough is not a time")?.as_second();
        if &*metadata.name == HEAD {
            self.strange.remove(&metadata.key());
            self.head.store(metadata.revision(), spec, through);
            return Ok(());
        }
        let local_queue = Key::new(&spec.namespace, &spec.local_queue);
        let payer = Payer { cluster_queue: spec.cluster_queue.clone(), local_queue };
        if payer.record_name() != metadata.key() {
            return Err("its name is not the one that belongs to its queues");
        }
        self.strange.remove(&metadata.key());
        self.names.insert(metadata.key(), payer.clone());
        self.accounts.entry(payer.clone()).or_default().store(metadata.revision(), spec, through);
        if through >= self.round.target {
            self.round.owing.remove(&payer);
        } else if self.round.owing.contains(&payer) {
            self.round.to_post.push_back(payer.clone());
        }
        self.restated.insert(payer);
        Ok(())
    }

    pub(crate) fn shun(&mut self, key: Key) {
        self.strange.insert(key);
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.strange.remove(key);
        self.account_of(key).into_iter().for_each(Account::lose_record);
    }

    fn account_of(&mut self, key: &Key) -> Option<&mut Account> {
        if &*key.name == HEAD { Some(&mut self.head) } else { self.accounts.get_mut(self.names.get(key)?) }
    }

    /// Starts a round if one is due, and says so.
    pub(crate) fn keep_time(&mut self, interval: Second) -> bool {
        let is_due = self.is_running && !self.round.is_last && self.round.next_at <= self.now;
        if is_due {
            self.round.next_at = self.now + interval;
            // Cutting a long round short would starve the accounts at its end.
            if self.round.to_post.is_empty() {
                self.begin_round(self.now - LAG.min(interval));
            }
        }
        is_due
    }

    /// Starts the last round. Returns whether it has yet to end.
    pub(crate) fn wind_up(&mut self) -> bool {
        if self.is_running && !std::mem::replace(&mut self.round.is_last, true) {
            self.begin_round(self.now - 1);
        }
        self.round.is_open
    }

    fn begin_round(&mut self, target: Second) {
        let target = target.max(self.round.target);
        for account in self.accounts.values_mut().filter(|account| account.closed.len() > MOST_UNBOOKED) {
            let lost = account.closed.drain(..MOST_UNBOOKED / 2).map(|span| span.from).min();
            account.doubts.add(lost.unwrap_or(target).min(target), target);
            account.amendments.clear();
        }
        let owing = self.accounts.iter().filter(|(_, account)| account.owes(target)).map(|(payer, _)| payer.clone());
        let round = &mut self.round;
        round.owing = owing.collect();
        round.to_post = round.owing.iter().cloned().collect();
        round.is_open |= !round.owing.is_empty() || self.head.revision.is_none() || self.head.through < self.awaited;
        (round.target, self.horizon) = (target, self.horizon.max(target + 1));
    }

    /// `None` while there is nothing to book.
    pub(crate) fn next_time(&self) -> Option<Second> {
        let head = &self.head;
        let is_behind =
            self.round.is_open || head.revision.is_none() || head.through < self.awaited || !head.doubts.is_empty();
        let is_busy = is_behind || !self.runs.is_empty() || !self.accounts.values().all(Account::is_settled);
        (self.is_running && is_busy).then_some(self.round.next_at)
    }

    pub(crate) fn next_posting(&mut self) -> Option<Action> {
        let (target, now) = (self.round.target, instant(self.now));
        let can_post_head = !self.head.lock.is_held(now) && !self.strange.contains(&Key::new("", HEAD));
        // It cannot wait for the books to move on: by then a new leader would see no sign of the step.
        if self.is_running && can_post_head && self.head.revision.is_some() && self.head.has_unstored_doubts() {
            return Some(self.post_head(self.head.through));
        }
        while let Some(payer) = self.round.to_post.pop_front() {
            let (name, Some(account)) = (payer.record_name(), self.accounts.get_mut(&payer)) else { continue };
            if account.owes(target) && !account.lock.is_held(now) && !self.strange.contains(&name) {
                let spec = json!(account.next_version(&payer, target));
                self.names.insert(name.clone(), payer);
                return Some(post(account, name, spec));
            }
        }
        if !self.round.is_open || !self.round.owing.is_empty() || self.head.lock.is_held(now) {
            return None;
        }
        if !can_post_head || (self.head.revision.is_some() && self.head.through >= target) {
            self.round.is_open = false;
            return None;
        }
        Some(self.post_head(target))
    }

    fn post_head(&mut self, through: Second) -> Action {
        let spec =
            json!({"bookedThrough": berth_api::Time::from(instant(through)), "estimated": self.head.estimated()});
        post(&mut self.head, Key::new("", HEAD), spec)
    }

    /// A failed write is made again in the next round.
    pub(crate) fn settle(&mut self, target: &Revision, outcome: Outcome) {
        let now = instant(self.now);
        let is_current =
            |account: &&mut Account| account.revision.as_ref().map_or(target.uid.is_empty(), |it| it == target);
        if let Some(account) = self.account_of(&target.key).filter(is_current) {
            account.lock.settle(outcome, now);
        }
    }
}

fn post(account: &mut Account, key: Key, spec: Value) -> Action {
    account.lock.take();
    let (kind, stored) = (USAGE_RECORD, account.revision.clone());
    let target = stored.clone().unwrap_or(Revision { key, uid: "".into(), version: "".into() });
    let request = match stored {
        Some(target) => Request::Write(Write { kind, target, change: Change::Merge(json!({"spec": spec})) }),
        None => Request::Create(
            kind,
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": target.key.name}, "spec": spec}),
        ),
    };
    Action { request, receipt: Receipt { kind, target, is_creation: false }, news: News::default() }
}
