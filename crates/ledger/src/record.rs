//! What is stored for one account: its UsageRecord and that record's archive.

use berth_api::Time;
use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::Revision;
use berth_workload::record::Second;
use berth_workload::resources::FlavorResource;
use jiff::civil::Date;

use crate::account_key::AccountKey;
use crate::archive::Archive;
use crate::estimated_intervals::EstimatedIntervals;
use crate::units::{MAX_LOOK_BACK, date, midnight, to_timestamp};
use crate::usage_lines::{RunningSums, UsageLines};
use crate::write_target::WriteTarget;

/// The least time between two writes of an archive. Past days can change often, as when long runs are preempted.
const ARCHIVE_INTERVAL: Second = 3600;

/// An account's UsageRecord and archive, as the watch last showed them. Neither has to exist.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub write_target: WriteTarget,
    pub archive: Archive,
    /// The stored `holders`: the sum of the checksums of the spans that lasted at `bookedThrough`.
    pub holders_checksum: u64,
    pub incomplete_since: Option<Second>,
    /// The record's own `bookedThrough` or, if there is no record, the time from which a new one starts.
    own_booked_through: Second,
    /// The archive's `bookedThrough` when the record was written, by which a lost archive is noticed.
    archived_through: Option<Second>,
    lines: UsageLines,
    /// The running sums of what `lines` add to the archive.
    sums: RunningSums,
    estimated: EstimatedIntervals,
}

impl Record {
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        let second = |time: &Option<Time>| Some(time.as_ref()?.get()?.as_second());
        *self = Self {
            write_target: WriteTarget::at(revision),
            archive: std::mem::take(&mut self.archive),
            holders_checksum: u64::from_str_radix(&spec.holders, 16).unwrap_or(0),
            incomplete_since: second(&spec.incomplete_since),
            own_booked_through: booked_through,
            archived_through: second(&spec.archived_through),
            lines: UsageLines::read(&spec.usage),
            sums: RunningSums::default(),
            estimated: EstimatedIntervals::read(&spec.estimated),
        };
        self.sums = self.current_lines().sums_added_to(&self.archive.lines);
    }

    pub(crate) fn store_archive(&mut self, archive: Archive) {
        self.archive = archive;
        self.sums = self.current_lines().sums_added_to(&self.archive.lines);
    }

    /// Notes that no record exists. A new one books nothing before `booked_through`.
    pub(crate) fn reset(&mut self, booked_through: Second) {
        *self =
            Self { archive: std::mem::take(&mut self.archive), own_booked_through: booked_through, ..Self::default() };
    }

    /// The time that the account is booked through. The record and its archive hold all usage before it, and none after
    /// it.
    pub(crate) fn booked_through(&self) -> Second {
        self.own_booked_through.max(midnight(self.archive.booked_through))
    }

    /// Whether the record is older than its archive, which shows that it has been restored or deleted.
    pub(crate) fn is_behind_archive(&self) -> bool {
        self.own_booked_through < self.archive.booked_through
    }

    /// The record's lines, less those that a newer archive has made out of date.
    pub(crate) fn current_lines(&self) -> UsageLines {
        self.archive.current(&self.lines, self.own_booked_through)
    }

    /// The usage from a day on. A flavor-resource can appear twice, for the archive and for the record.
    pub(crate) fn used_since(&self, first: Date) -> impl Iterator<Item = (&FlavorResource, i128)> {
        self.archive.sums.since(first).chain(self.sums.since(first))
    }

    /// Drops from `estimated` the intervals that the record or its archive already has.
    pub(crate) fn drop_stored(&self, estimated: &mut EstimatedIntervals) {
        estimated.drop_within(&self.estimated);
        estimated.drop_within(&self.archive.estimated);
    }

    /// The interval of the days that are missing because the archive has been deleted, or restored to an older state.
    pub(crate) fn missing_days(&self) -> Option<(Second, Second)> {
        let last = midnight(self.archived_through.filter(|expected| self.archive.booked_through < *expected)?) - 1;
        Some((midnight(self.archive.booked_through).clamp(last - MAX_LOOK_BACK, last), last))
    }

    /// The record's spec with new lines and further estimated intervals, less what the archive has. The caller fills in
    /// `holders` and `incompleteSince`.
    pub(crate) fn next_version(
        &self,
        account_key: &AccountKey,
        mut lines: UsageLines,
        estimated: &EstimatedIntervals,
        until: Second,
    ) -> UsageRecordSpec {
        lines.fold_old_months(&self.archive.lines, self.archive.label_bytes, until);
        let mut estimated = self.estimated.with(estimated);
        self.missing_days().into_iter().for_each(|(from, to)| estimated.add(from, to));
        estimated.drop_within(&self.archive.estimated);
        let archived_through = self.archive.write_target.exists().then_some(self.archive.booked_through);
        UsageRecordSpec {
            archived_through: archived_through.map(|time| to_timestamp(time).into()),
            ..spec(account_key, until, lines.without_archived(&self.archive.lines), estimated)
        }
    }

    /// The archive's next spec, if the record has past days that are due to be copied.
    pub(crate) fn next_archive(&self, account_key: &AccountKey) -> Option<UsageRecordSpec> {
        let (archive, today) = (&self.archive, date(self.own_booked_through));
        if self.own_booked_through < archive.booked_through + ARCHIVE_INTERVAL || self.missing_days().is_some() {
            return None;
        }
        let past = self.lines.filtered(|period| period.last < today).without_archived(&archive.lines);
        let estimated = || archive.estimated.with(&self.estimated);
        (past.count() > 0)
            .then(|| spec(account_key, self.own_booked_through, past.merged_over(&archive.lines), estimated()))
    }
}

/// A spec with the fields that records and archives have in common.
fn spec(
    account_key: &AccountKey,
    booked_through: Second,
    lines: UsageLines,
    estimated: EstimatedIntervals,
) -> UsageRecordSpec {
    UsageRecordSpec {
        cluster_queue: account_key.cluster_queue.clone(),
        namespace: account_key.local_queue.namespace.clone(),
        local_queue: (*account_key.local_queue.name).into(),
        booked_through: to_timestamp(booked_through).into(),
        holders: String::new(),
        usage: lines.into_stored(),
        estimated: estimated.into_intervals(),
        incomplete_since: None,
        archived_through: None,
        idle: None,
    }
}
