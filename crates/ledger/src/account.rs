//! One account: its stored record, and the usage that has yet to be added to that.
//!
//! The next version of a record is always the stored one plus what lies after its `bookedThrough`. So a write may be
//! repeated, lost or overtaken, and nothing counts twice.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;

use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::{Key, Revision};
use berth_core::write::Outcome;
use berth_workload::action::Action;
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};
use serde_json::json;

use crate::account_key::AccountKey;
use crate::archive::Archive;
use crate::estimated_intervals::EstimatedIntervals;
use crate::line_totals::{MAX_LABEL_BYTES, UsageLabel};
use crate::record::Record;
use crate::summary_record::SummaryRecord;
use crate::units::{rate, to_timestamp};
use crate::usage_lines::EntryKind;

/// The least time between two requested early writes of one record, so that a busy queue makes few.
const EARLY_WRITE_SPACING: Second = 5;
/// The most ended spans that an account keeps in memory while its record cannot be written.
const MAX_UNBOOKED_SPANS: usize = 100_000;

/// An interval in which one Workload held the same amounts, under the same label.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub usage: Usage,
    pub label: Option<UsageLabel>,
    pub from: Second,
    /// The end, or `Second::MAX` while the span lasts.
    pub to: Second,
    /// The span's term in the record's `holders`, which is the sum over all spans that last at `bookedThrough`.
    pub checksum: u64,
}

/// A change to a time that may be booked already. The first write whose `bookedThrough` reaches `due` adds all of it,
/// and so the stored `bookedThrough` tells whether it has been added.
#[derive(Clone)]
struct Correction {
    span: Span,
    kind: EntryKind,
    due: Second,
}

/// The usage of one LocalQueue in one ClusterQueue.
#[derive(Clone, Default)]
pub(crate) struct Account {
    record: Record,
    /// The latest `bookedThrough` that has been seen. A record that is behind this has been restored.
    max_booked_through: Second,
    /// The first second that no write which this replica has sent for the record books.
    cutoff: Second,
    unbooked: Unbooked,
    /// The checksums of the spans that were unbooked when the last term ended. A rebuild must find them all again.
    forgotten_checksums: Vec<u64>,
}

/// What the leader knows of an account and has not stored yet.
#[derive(Clone, Default)]
struct Unbooked {
    /// The spans that still last, by Workload.
    open: BTreeMap<Key, Span>,
    closed: Vec<Span>,
    corrections: Vec<Correction>,
    estimated: EstimatedIntervals,
    /// The Workloads whose assumed reservation the watch has not shown yet, each with the time when it was assumed.
    expected: BTreeMap<Key, Second>,
    /// Until the record is booked through this time, an unprotected Workload could be deleted and leave no trace.
    unprotected_until: Second,
    /// Whether a write that clears the record's `incompleteSince` has been sent.
    is_clearing_incomplete_since: bool,
    /// The time that early writes have been requested to book through.
    requested_through: Second,
    /// The first request that is still unmet. It decides when to write, so that a stream of requests delays nothing.
    first_requested_through: Second,
    last_early_write: Second,
}

/// The stored record.
impl Account {
    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    pub(crate) fn booked_through(&self) -> Second {
        self.record.booked_through()
    }

    pub(crate) fn cutoff(&self) -> Second {
        self.cutoff
    }

    /// Takes in a version of the record, and drops from memory whatever that has booked.
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        if booked_through > self.booked_through() {
            self.forgotten_checksums = Vec::new();
        }
        self.record.store(revision, spec, booked_through);
        self.max_booked_through = self.max_booked_through.max(booked_through);
        let (booked_through, unbooked) = (self.booked_through(), &mut self.unbooked);
        unbooked.closed.retain(|span| span.to > booked_through);
        unbooked.corrections.retain(|correction| correction.due > booked_through);
        unbooked.is_clearing_incomplete_since = false;
        self.record.drop_stored(&mut unbooked.estimated);
    }

    pub(crate) fn store_archive(&mut self, archive: Archive) {
        self.record.store_archive(archive);
    }

    /// Notes that no record exists. A new one books nothing before `booked_through`.
    pub(crate) fn reset_record(&mut self, booked_through: Second) {
        self.record.reset(booked_through);
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.booked_through() < self.max_booked_through
    }

    /// Whether the record has `incompleteSince`, and keeps it. A new leader then knows that a Workload may have come
    /// and gone since the last write.
    pub(crate) fn is_stored_as_incomplete(&self) -> bool {
        self.record.incomplete_since.is_some() && !self.unbooked.is_clearing_incomplete_since
    }
}

/// The usage that is not booked yet.
impl Account {
    /// Starts a Workload's span. Any part before the cutoff becomes a correction.
    pub(crate) fn open_span(&mut self, workload: &Key, span: &Span, cutoff: Second) {
        self.unbooked.open.insert(workload.clone(), Span { from: span.from.max(cutoff), ..span.clone() });
        if span.from < cutoff {
            let span = Span { to: cutoff, ..span.clone() };
            self.unbooked.corrections.push(Correction { span, kind: EntryKind::Used, due: cutoff });
        }
    }

    /// Ends a Workload's span, and returns whether it had one. An end before the cutoff is booked as an end at the
    /// cutoff, with a correction that takes the excess back.
    pub(crate) fn close_span(&mut self, workload: &Key, end: Second, cutoff: Second) -> bool {
        let Some(open) = self.unbooked.open.remove(workload) else { return false };
        if end < cutoff {
            let span = Span { from: end, to: cutoff, ..open.clone() };
            self.unbooked.corrections.push(Correction { span, kind: EntryKind::Reversed, due: cutoff });
        }
        self.unbooked.closed.push(Span { to: end.max(cutoff), ..open });
        true
    }

    /// Adds a span that a rebuild has found, and that starts no earlier than `bookedThrough`.
    pub(crate) fn add_rebuilt_span(&mut self, workload: &Key, span: Span) {
        if span.to == Second::MAX {
            self.unbooked.open.insert(workload.clone(), span);
        } else {
            self.unbooked.closed.push(span);
        }
    }

    /// Has a run's spans also booked as preempted, by the first write that reaches `due`.
    pub(crate) fn add_preempted(&mut self, spans: Vec<Span>, due: Second) {
        let corrections = spans.into_iter().map(|span| Correction { span, kind: EntryKind::Preempted, due });
        self.unbooked.corrections.extend(corrections);
    }

    /// Marks the interval between two times, given in either order, as estimated.
    pub(crate) fn mark_estimated(&mut self, from: Second, to: Second) {
        self.unbooked.estimated.add(from.min(to), from.max(to));
    }

    /// Notes that a reservation has been assumed, which the watch has yet to show.
    pub(crate) fn expect_run(&mut self, workload: &Key, now: Second) {
        self.unbooked.expected.insert(workload.clone(), now);
    }

    pub(crate) fn stop_expecting(&mut self, workload: &Key) {
        self.unbooked.expected.remove(workload);
    }

    /// Notes an unprotected run that `holders` includes only from `until` on. Earlier versions get `incompleteSince`.
    pub(crate) fn note_unprotected(&mut self, until: Second) {
        self.unbooked.unprotected_until = self.unbooked.unprotected_until.max(until);
    }

    /// Bounds the memory of an account whose record cannot be written, and returns whether it had to. The oldest ended
    /// spans and all corrections are dropped, and the time from those spans to `until` is marked as estimated.
    pub(crate) fn drop_excess_spans(&mut self, until: Second) -> bool {
        let has_excess = self.unbooked.closed.len() > MAX_UNBOOKED_SPANS;
        if has_excess {
            let dropped_from = self.unbooked.closed.drain(..MAX_UNBOOKED_SPANS / 2).map(|span| span.from).min();
            self.mark_estimated(dropped_from.unwrap_or(until).min(until), until);
            self.unbooked.corrections.clear();
        }
        has_excess
    }

    /// Whether the record needs a write to be complete through a time.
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

    /// Whether the record needs no further write until another Workload reserves quota.
    pub(crate) fn is_fully_booked(&self) -> bool {
        self.unbooked.expected.is_empty() && !self.has_entries_through(Second::MAX)
    }

    /// The usage from the midnight `start` until now that is not in the record yet.
    pub(crate) fn unbooked_since(&self, counts: &impl Fn(&FlavorResource) -> bool, start: Second, now: Second) -> i128 {
        let amounts = self.entries(now, Second::MAX).map(|(kind, span, from, to)| {
            let rates = span.usage.iter().filter(|it| counts(it.0)).map(|(it, amount)| rate(&it.resource, amount));
            let used = rates.sum::<i128>().saturating_mul(to.saturating_sub(from.max(start)).max(0).into());
            match kind {
                EntryKind::Used => used,
                EntryKind::Reversed => -used,
                EntryKind::Preempted => 0,
            }
        });
        amounts.fold(0, i128::saturating_add)
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.unbooked.open.values().chain(&self.unbooked.closed)
    }

    /// The unbooked spans and the corrections that are due by `due`, as intervals that end no later than `until`.
    fn entries(&self, until: Second, due: Second) -> impl Iterator<Item = (EntryKind, &Span, Second, Second)> {
        let start = self.booked_through();
        let spans = self.spans().map(move |it| (EntryKind::Used, it, it.from.max(start), it.to.min(until)));
        let corrections = self.unbooked.corrections.iter().filter(move |it| it.due <= due);
        spans.chain(corrections.map(move |it| (it.kind, &it.span, it.span.from, it.span.to.min(until))))
    }

    /// The earliest time from which a write through `until` may lack usage, because a reservation has not been seen
    /// yet or was seen too late for that write.
    fn left_out_since(&self, until: Second) -> Option<Second> {
        let unseen = self.unbooked.expected.values().copied().filter(|assumed_at| *assumed_at <= until);
        let late = self.unbooked.corrections.iter().filter(|it| it.kind == EntryKind::Used && until < it.due);
        unseen.chain(late.map(|it| it.span.from).filter(|from| *from < until)).min()
    }

    /// The value of `holders` for a record that is booked through `time`.
    fn holders_checksum_at(&self, time: Second) -> u64 {
        let held = self.spans().filter(|span| (span.from..span.to).contains(&time));
        held.fold(0, |sum, span| sum.wrapping_add(span.checksum))
    }
}

/// Rebuilding, at the start of a term or after a restore.
impl Account {
    /// Forgets all that is not stored, and the writes that were sent. Only the checksums of the spans are kept.
    pub(crate) fn forget_unbooked(&mut self) {
        let Unbooked { open, closed, .. } = take(&mut self.unbooked);
        self.forgotten_checksums.extend(open.values().chain(&closed).map(|span| span.checksum));
        self.record.write_target.forget_pending_write();
        self.record.archive.write_target.forget_pending_write();
    }

    /// As [`Self::forget_unbooked`], within a term. Assumed reservations stay expected, since no rebuild can find them.
    pub(crate) fn forget_unbooked_but_expected(&mut self) {
        let expected = take(&mut self.unbooked.expected);
        self.forget_unbooked();
        self.unbooked.expected = expected;
    }

    /// Ends a rebuild. The time since `bookedThrough` is marked as estimated if anything shows that the Workloads which
    /// still exist do not tell all that happened in it.
    pub(crate) fn finish_rebuild(&mut self, summary: &SummaryRecord, now: Second) {
        let (from, forgotten) = (self.booked_through(), take(&mut self.forgotten_checksums));
        let (record, found) = (&self.record, self.spans().map(|span| span.checksum).collect::<HashSet<_>>());
        // The summary record passes a time only after every record that has anything to book for that time.
        let is_behind_summary = from < summary.stored_booked_through().unwrap_or(0)
            && (record.holders_checksum != 0 || record.write_target.is_later_than(summary.write_target()));
        let is_restored = is_behind_summary || self.is_restored() || record.is_behind_archive();
        let has_lost_spans = forgotten.iter().any(|checksum| !found.contains(checksum));
        let has_other_holders = self.holders_checksum_at(from) != record.holders_checksum;
        if has_lost_spans || is_restored || has_other_holders || record.incomplete_since.is_some() {
            self.mark_estimated(record.incomplete_since.map_or(from, |since| since.min(from)), now);
        }
        self.max_booked_through = from;
    }
}

/// Writes.
impl Account {
    /// Asks for the record to be booked through a time without waiting for a round.
    pub(crate) fn request_early_write(&mut self, booked_through: Second) {
        if self.unbooked.requested_through <= self.booked_through() {
            self.unbooked.first_requested_through = booked_through;
        }
        self.unbooked.requested_through = self.unbooked.requested_through.max(booked_through);
    }

    /// The first second from `now` on in which an early write is both needed and allowed. There is none while a write
    /// is in flight. An unprotected run needs one at once, to store `incompleteSince`.
    pub(crate) fn early_write_at(&self, now: Second) -> Option<Second> {
        let needs_incomplete_since =
            self.booked_through() < self.unbooked.unprotected_until && self.record.incomplete_since.is_none();
        let needed_at = if needs_incomplete_since { now } else { self.requested_write_at()?.max(now) };
        Some(needed_at.max(self.record.write_target.writable_at(now)?))
    }

    /// Whether the requested early write is due. If so it counts as made now, and the next must keep its distance.
    pub(crate) fn take_due_request(&mut self, now: Second) -> bool {
        let is_due = self.requested_write_at().is_some_and(|time| time <= now);
        if is_due {
            self.unbooked.last_early_write = now;
        }
        is_due
    }

    /// When a write can meet the first open request for an early write. A second is booked only once it is over.
    fn requested_write_at(&self) -> Option<Second> {
        let (booked_through, unbooked) = (self.booked_through(), &self.unbooked);
        let possible_at = unbooked.first_requested_through.max(booked_through + 1) + 1;
        let allowed_at = unbooked.last_early_write + EARLY_WRITE_SPACING;
        (booked_through < unbooked.requested_through).then_some(allowed_at.max(possible_at))
    }

    /// Begins the write that books the record through `until`, unless an earlier write still blocks it.
    pub(crate) fn begin_write(&mut self, key: &AccountKey, until: Second, now: Second) -> Option<Action> {
        if self.record.write_target.is_blocked(now) {
            return None;
        }
        let until = until.max(self.booked_through());
        let spec = self.next_version(key, until);
        self.cutoff = self.cutoff.max(until + 1);
        self.unbooked.is_clearing_incomplete_since |= spec.incomplete_since.is_none();
        Some(self.record.write_target.begin_write(key.record_name(), json!(spec)))
    }

    /// Begins the write that copies past days to the archive, if one is due and no earlier write blocks it.
    pub(crate) fn begin_archive_write(&mut self, key: &AccountKey, now: Second) -> Option<Action> {
        if self.record.archive.write_target.is_blocked(now) {
            return None;
        }
        let spec = self.record.next_archive(key)?;
        Some(self.record.archive.write_target.begin_write(key.archive_name(), json!(spec)))
    }

    /// Takes in the outcome of a write of the record or of its archive.
    pub(crate) fn complete_write(&mut self, key: &AccountKey, target: &Revision, outcome: Outcome, now: Second) {
        let Record { write_target, archive, .. } = &mut self.record;
        let written = if target.key == key.archive_name() { &mut archive.write_target } else { write_target };
        written.complete_write(target, outcome, now);
    }

    /// The spec of the record once it is booked through `until`.
    fn next_version(&self, key: &AccountKey, until: Second) -> UsageRecordSpec {
        let (mut lines, archive) = (self.record.current_lines(), &self.record.archive);
        let mut free_bytes = MAX_LABEL_BYTES.saturating_sub(archive.label_bytes + lines.label_bytes());
        for (kind, span, from, to) in self.entries(until, until) {
            lines.add(&archive.lines, kind, (&span.usage, span.label.as_ref()), from..to, &mut free_bytes);
        }
        let incomplete_since =
            self.left_out_since(until).or((until < self.unbooked.unprotected_until).then_some(until));
        UsageRecordSpec {
            holders: format!("{:x}", self.holders_checksum_at(until)),
            incomplete_since: incomplete_since.map(|time| to_timestamp(time).into()),
            ..self.record.next_version(key, lines, &self.unbooked.estimated, until)
        }
    }
}
