//! One record, and what has yet to be added to it.
//!
//! The next version is always the stored one plus what lies after its `bookedThrough`. So a write may be repeated, lost
//! or overtaken, and nothing counts twice.

use std::collections::{BTreeMap, HashSet};

use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::{Key, Revision};
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};

use crate::estimated_intervals::EstimatedIntervals;
use crate::record::Record;
use crate::units::{AccountKey, rate, to_timestamp};
use crate::usage_lines::EntryKind;

/// Writes that come before their round are at least this far apart, so that a busy queue's are few.
const EARLY_WRITE_SPACING: Second = 5;

/// A time for which one Workload held one charge.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub usage: Usage,
    pub from: Second,
    /// `Second::MAX` while it lasts.
    pub to: Second,
    /// Its part of the checksum of holders.
    pub checksum: u64,
}

/// Something learnt about a time that may be booked already. It goes in whole with the first write to reach `due`.
pub(crate) struct Correction {
    pub span: Span,
    pub kind: EntryKind,
    pub due: Second,
}

#[derive(Default)]
pub(crate) struct Account {
    pub record: Record,
    /// The furthest that the record has been seen to reach. If it is short of that, it has been restored.
    pub max_booked_through: Second,
    /// No early write books as far as this.
    pub cutoff: Second,
    pub unbooked: Unbooked,
    /// The marks of the spans that the last term left unbooked, which the next must find again.
    left_unbooked: Vec<u64>,
}

/// What only the leader knows.
#[derive(Default)]
pub(crate) struct Unbooked {
    pub open: BTreeMap<Key, Span>,
    pub closed: Vec<Span>,
    pub corrections: Vec<Correction>,
    pub estimated: EstimatedIntervals,
    /// The Workloads whose ended runs are among these.
    pub awaiting: Vec<Key>,
    /// When quota was booked for each Workload whose reservation has yet to be seen.
    pub expected: BTreeMap<Key, Second>,
    /// Until the books reach this, a Workload without berth's finalizer could go and leave no trace.
    pub unprotected_until: Second,
    /// The record's `incompleteSince` is being cleared.
    pub is_clearing_incomplete_since: bool,
    /// The books should reach this without waiting for a round.
    wanted_through: Second,
    /// The earliest such wish, which decides when. A steady stream of them would otherwise put the write off.
    first_wanted: Second,
    pub last_early_write: Second,
}

impl Account {
    pub(crate) fn booked_through(&self) -> Second {
        self.record.booked_through()
    }

    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        if booked_through > self.booked_through() {
            self.left_unbooked = Vec::new();
        }
        self.record.store(revision, spec, booked_through);
        self.max_booked_through = self.max_booked_through.max(booked_through);
        let (booked_through, unbooked) = (self.booked_through(), &mut self.unbooked);
        unbooked.closed.retain(|span| span.to > booked_through);
        unbooked.corrections.retain(|correction| correction.due > booked_through);
        unbooked.is_clearing_incomplete_since = false;
        self.record.drop_stored(&mut unbooked.estimated);
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.booked_through() < self.max_booked_through
    }

    pub(crate) fn forget_unbooked(&mut self) {
        let Unbooked { open, closed, .. } = std::mem::take(&mut self.unbooked);
        self.left_unbooked.extend(open.values().chain(&closed).map(|span| span.checksum));
        (self.record.write_target.pending_write, self.record.archive.write_target.pending_write) = Default::default();
    }

    /// After a rebuild: whether a span that the last term knew of has not been found again.
    pub(crate) fn has_lost_spans(&mut self) -> bool {
        let earlier = std::mem::take(&mut self.left_unbooked);
        let found: HashSet<_> = self.spans().map(|span| span.checksum).collect();
        earlier.iter().any(|checksum| !found.contains(checksum))
    }

    pub(crate) fn mark_estimated(&mut self, from: Second, to: Second) {
        self.unbooked.estimated.add(from.min(to), from.max(to));
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.unbooked.open.values().chain(&self.unbooked.closed)
    }

    pub(crate) fn has_entries_through(&self, until: Second) -> bool {
        let (record, unbooked) = (&self.record, &self.unbooked);
        self.booked_through() < until
            && (record.holders_checksum != 0
                || record.incomplete_since.is_some()
                || record.missing_days().is_some()
                || !unbooked.estimated.is_empty()
                || self.spans().any(|span| span.from <= until)
                || unbooked.corrections.iter().any(|correction| correction.due <= until)
                || self.left_out_since(until).is_some())
    }

    /// The earliest time before `until` that a write up to then may lack: a reservation has yet to be seen, or was seen
    /// too late for that write.
    fn left_out_since(&self, until: Second) -> Option<Second> {
        let unseen = self.unbooked.expected.values().copied().filter(|booked_at| *booked_at <= until);
        let late = self.unbooked.corrections.iter().filter(|it| it.kind == EntryKind::Used && until < it.due);
        unseen.chain(late.map(|it| it.span.from).filter(|from| *from < until)).min()
    }

    pub(crate) fn is_fully_booked(&self) -> bool {
        self.unbooked.expected.is_empty() && !self.has_entries_through(Second::MAX)
    }

    /// Whether a new leader would know that a Workload may have come and gone since the last write.
    pub(crate) fn is_stored_as_incomplete(&self) -> bool {
        self.record.incomplete_since.is_some() && !self.unbooked.is_clearing_incomplete_since
    }

    /// When to write without waiting for a round.
    pub(crate) fn early_write_at(&self) -> Option<Second> {
        let is_unprotected =
            self.booked_through() < self.unbooked.unprotected_until && self.record.incomplete_since.is_none();
        if is_unprotected { Some(Second::MIN) } else { self.wanted_at() }
    }

    pub(crate) fn want_through(&mut self, time: Second) {
        if self.unbooked.wanted_through <= self.booked_through() {
            self.unbooked.first_wanted = time;
        }
        self.unbooked.wanted_through = self.unbooked.wanted_through.max(time);
    }

    /// When a write can bring the books to what is wanted. A second is booked only once it is over.
    pub(crate) fn wanted_at(&self) -> Option<Second> {
        let (booked_through, unbooked) = (self.booked_through(), &self.unbooked);
        let spaced = unbooked.last_early_write + EARLY_WRITE_SPACING;
        (booked_through < unbooked.wanted_through)
            .then_some(spaced.max(unbooked.first_wanted.max(booked_through + 1) + 1))
    }

    pub(crate) fn holders_checksum_at(&self, time: Second) -> u64 {
        let held = self.spans().filter(|span| (span.from..span.to).contains(&time));
        held.fold(0, |sum, span| sum.wrapping_add(span.checksum))
    }

    /// Used and unused pieces up to `until`, as if every amendment up to `due` were in.
    fn entries(&self, until: Second, due: Second) -> impl Iterator<Item = (EntryKind, &Usage, Second, Second)> {
        let booked_through = self.booked_through();
        let spans =
            self.spans().map(move |it| (EntryKind::Used, &it.usage, it.from.max(booked_through), it.to.min(until)));
        let corrections = self.unbooked.corrections.iter().filter(move |it| it.due <= due);
        spans.chain(corrections.map(move |it| (it.kind, &it.span.usage, it.span.from, it.span.to.min(until))))
    }

    pub(crate) fn next_version(&self, account_key: &AccountKey, until: Second) -> UsageRecordSpec {
        let (mut lines, archived) = (self.record.current_lines(), &self.record.archive.lines);
        self.entries(until, until).for_each(|(kind, usage, from, to)| lines.add(archived, kind, usage, from, to));
        let incomplete_since =
            self.left_out_since(until).or((until < self.unbooked.unprotected_until).then_some(until));
        UsageRecordSpec {
            holders: format!("{:x}", self.holders_checksum_at(until)),
            incomplete_since: incomplete_since.map(|time| to_timestamp(time).into()),
            ..self.record.next_version(account_key, lines, &self.unbooked.estimated, until)
        }
    }

    /// What is not in the record yet, from the midnight `start` until now.
    pub(crate) fn unbooked_since(&self, counts: &impl Fn(&FlavorResource) -> bool, start: Second, now: Second) -> i128 {
        let costs = self.entries(now, Second::MAX).map(|(kind, usage, from, to)| {
            let rates = usage
                .iter()
                .filter(|it| counts(it.0))
                .map(|(flavor_resource, amount)| rate(&flavor_resource.resource, amount));
            let cost = rates.sum::<i128>().saturating_mul(to.saturating_sub(from.max(start)).max(0).into());
            match kind {
                EntryKind::Used => cost,
                EntryKind::Reversed => -cost,
                EntryKind::Preempted => 0,
            }
        });
        costs.fold(0, i128::saturating_add)
    }
}
