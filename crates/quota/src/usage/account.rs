//! One record, and what has yet to be added to it.
//!
//! The next version is always the stored one plus what lies after its `bookedThrough`. So a write may be repeated, lost
//! or overtaken, and nothing counts twice.

use std::collections::BTreeMap;

use berth_api::ledger::{Interval, UsageRecordSpec};
use berth_api::meta::{Key, Revision};
use berth_core::lock::Lock;

use super::totals::{Column, Doubts, Totals};
use super::{Payer, Second, instant};
use crate::resources::{Charge, Pair};

/// A time for which one Workload held one charge.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub charge: Charge,
    pub from: Second,
    /// `Second::MAX` while it lasts.
    pub to: Second,
    /// Its part of the checksum of holders.
    pub mark: u64,
}

/// Something learnt about a time that may be booked already. It goes in whole with the first write to reach `due`.
pub(super) struct Amendment {
    pub span: Span,
    pub column: Column,
    pub due: Second,
}

#[derive(Default)]
pub(super) struct Account {
    pub revision: Option<Revision>,
    pub lock: Lock,
    pub through: Second,
    pub stored_mark: u64,
    totals: Totals,
    stored_doubts: Doubts,

    pub open: BTreeMap<Key, Span>,
    pub closed: Vec<Span>,
    pub amendments: Vec<Amendment>,
    pub doubts: Doubts,
}

impl Account {
    pub(super) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, through: Second) {
        (self.revision, self.lock) = (Some(revision), Lock::default());
        (self.totals, self.stored_doubts) = (Totals::read(&spec.usage), Doubts::read(&spec.estimated));
        self.stored_mark = u64::from_str_radix(&spec.holders, 16).unwrap_or(0);
        self.through = self.through.max(through);
        self.closed.retain(|span| span.to > self.through);
        self.amendments.retain(|amendment| amendment.due > self.through);
        self.doubts.drop_within(&self.stored_doubts);
    }

    /// What a deleted record held is not booked again.
    pub(super) fn lose_record(&mut self) {
        (self.revision, self.lock) = (None, Lock::default());
        (self.totals, self.stored_doubts, self.stored_mark) = Default::default();
    }

    pub(super) fn forget_unbooked(&mut self) {
        (self.open, self.closed, self.amendments, self.doubts, self.lock) = Default::default();
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.open.values().chain(&self.closed)
    }

    pub(super) fn owes(&self, until: Second) -> bool {
        self.through < until
            && (self.stored_mark != 0
                || !self.doubts.is_empty()
                || self.spans().any(|span| span.from <= until)
                || self.amendments.iter().any(|amendment| amendment.due <= until))
    }

    pub(super) fn is_settled(&self) -> bool {
        self.spans().next().is_none() && self.amendments.is_empty() && !self.owes(Second::MAX)
    }

    pub(super) fn mark_at(&self, time: Second) -> u64 {
        let held = self.spans().filter(|span| (span.from..span.to).contains(&time));
        held.fold(0, |sum, span| sum.wrapping_add(span.mark))
    }

    /// Used and unused pieces up to `until`, as if every amendment up to `due` were in.
    fn unbooked(&self, until: Second, due: Second) -> impl Iterator<Item = (Column, &Charge, Second, Second)> {
        let spans = self.spans().map(move |it| (Column::Used, &it.charge, it.from.max(self.through), it.to.min(until)));
        let amendments = self.amendments.iter().filter(move |it| it.due <= due);
        spans.chain(amendments.map(move |it| (it.column, &it.span.charge, it.span.from, it.span.to.min(until))))
    }

    pub(super) fn next_version(&self, payer: &Payer, until: Second) -> UsageRecordSpec {
        let mut totals = self.totals.clone();
        self.unbooked(until, until).for_each(|(column, charge, from, to)| totals.add(column, charge, from, to));
        UsageRecordSpec {
            cluster_queue: payer.cluster_queue.clone(),
            namespace: payer.local_queue.namespace.clone(),
            local_queue: (*payer.local_queue.name).into(),
            booked_through: instant(until).into(),
            holders: format!("{:x}", self.mark_at(until)),
            usage: totals.into_lines(until),
            estimated: self.estimated(),
        }
    }

    pub(super) fn estimated(&self) -> Vec<Interval> {
        self.stored_doubts.intervals_with(&self.doubts)
    }

    pub(super) fn has_unstored_doubts(&mut self) -> bool {
        self.doubts.drop_within(&self.stored_doubts);
        !self.doubts.is_empty()
    }

    pub(super) fn booked(&self) -> BTreeMap<Pair, i128> {
        let mut sums = BTreeMap::<Pair, i128>::new();
        self.totals.used().for_each(|(_, pair, used)| *sums.entry(pair.clone()).or_default() += used);
        sums
    }

    /// Booked or not. `start` is a midnight.
    pub(super) fn used(&self, counts: &impl Fn(&Pair) -> bool, start: Second, now: Second) -> i128 {
        let first = super::date(start);
        let booked = self.totals.used().filter(|(period, pair, _)| period.first >= first && counts(pair));
        let unbooked = self.unbooked(now, Second::MAX).map(|(column, charge, from, to)| {
            let rates =
                charge.iter().filter(|it| counts(it.0)).map(|(pair, amount)| super::rate(&pair.resource, amount));
            let cost = rates.sum::<i128>().saturating_mul(to.saturating_sub(from.max(start)).max(0).into());
            match column {
                Column::Used => cost,
                Column::Unused => -cost,
                Column::Preempted => 0,
            }
        });
        booked.map(|(.., used)| used).chain(unbooked).fold(0, i128::saturating_add).max(0)
    }
}
