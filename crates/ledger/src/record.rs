//! What is stored for one payer, as the watch last showed it.

use berth_api::Time;
use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::Revision;
use berth_workload::record::Second;
use berth_workload::resources::FlavorResource;
use jiff::civil::Date;

use crate::archive::{Archive, Slot};
use crate::doubts::Doubts;
use crate::lines::{Lines, RunningSums};
use crate::units::{LONGEST_LOOK_BACK, Payer, date, instant, midnight};

/// Corrections of past days, as by the preemption of a long run, reach the archive no more often than this.
const ARCHIVE_INTERVAL: Second = 3600;

#[derive(Default)]
pub(crate) struct Record {
    pub slot: Slot,
    pub archive: Archive,
    /// The checksum of holders.
    pub mark: u64,
    pub incomplete_since: Option<Second>,
    /// Without a record, the time from which a new one is to start.
    booked_through: Second,
    archived_through: Option<Second>,
    lines: Lines,
    /// What the lines add to the archive.
    sums: RunningSums,
    doubts: Doubts,
}

impl Record {
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        let second = |time: &Option<Time>| Some(time.as_ref()?.get()?.as_second());
        *self = Self {
            slot: Slot::at(revision),
            archive: std::mem::take(&mut self.archive),
            mark: u64::from_str_radix(&spec.holders, 16).unwrap_or(0),
            incomplete_since: second(&spec.incomplete_since),
            booked_through,
            archived_through: second(&spec.archived_through),
            lines: Lines::read(&spec.usage),
            sums: RunningSums::default(),
            doubts: Doubts::read(&spec.estimated),
        };
        self.sums = self.current_lines().sums_over(&self.archive.lines);
    }

    pub(crate) fn store_archive(&mut self, archive: Archive) {
        self.archive = archive;
        self.sums = self.current_lines().sums_over(&self.archive.lines);
    }

    /// There is no record. What lies before `booked_through` is not booked again.
    pub(crate) fn start_anew(&mut self, booked_through: Second) {
        *self = Self { archive: std::mem::take(&mut self.archive), booked_through, ..Self::default() };
    }

    /// The record and its archive hold everything before this time, and nothing after it.
    pub(crate) fn through(&self) -> Second {
        self.booked_through.max(midnight(self.archive.through))
    }

    pub(crate) fn is_behind_archive(&self) -> bool {
        self.booked_through < self.archive.through
    }

    pub(crate) fn current_lines(&self) -> Lines {
        self.archive.current(&self.lines, self.booked_through)
    }

    /// Usage from a day on, in two parts for each pair.
    pub(crate) fn used_since(&self, first: Date) -> impl Iterator<Item = (&FlavorResource, i128)> {
        self.archive.sums.since(first).chain(self.sums.since(first))
    }

    pub(crate) fn drop_stored(&self, doubts: &mut Doubts) {
        doubts.drop_within(&self.doubts);
        doubts.drop_within(&self.archive.doubts);
    }

    /// The days that are missing because the archive has been deleted, or restored to an older state.
    pub(crate) fn lost_days(&self) -> Option<(Second, Second)> {
        let last = midnight(self.archived_through.filter(|expected| self.archive.through < *expected)?) - 1;
        Some((midnight(self.archive.through).clamp(last - LONGEST_LOOK_BACK, last), last))
    }

    /// The next version of the record, but for what it says of holders.
    pub(crate) fn next_version(
        &self,
        payer: &Payer,
        mut lines: Lines,
        doubts: &Doubts,
        until: Second,
    ) -> UsageRecordSpec {
        lines.fold_old_months(&self.archive.lines, until);
        let mut doubts = self.doubts.with(doubts);
        self.lost_days().into_iter().for_each(|(from, to)| doubts.add(from, to));
        doubts.drop_within(&self.archive.doubts);
        UsageRecordSpec {
            archived_through: self.archive.slot.revision.as_ref().map(|_| instant(self.archive.through).into()),
            ..spec(payer, until, lines.beyond(&self.archive.lines), doubts)
        }
    }

    /// `None` unless the record has past days that the archive should now take.
    pub(crate) fn next_archive(&self, payer: &Payer) -> Option<UsageRecordSpec> {
        let (archive, today) = (&self.archive, date(self.booked_through));
        if self.booked_through < archive.through + ARCHIVE_INTERVAL || self.lost_days().is_some() {
            return None;
        }
        let past = self.lines.filtered(|period| period.last < today).beyond(&archive.lines);
        let doubts = || archive.doubts.with(&self.doubts);
        (past.count() > 0).then(|| spec(payer, self.booked_through, past.over(&archive.lines), doubts()))
    }
}

fn spec(payer: &Payer, through: Second, lines: Lines, doubts: Doubts) -> UsageRecordSpec {
    UsageRecordSpec {
        cluster_queue: payer.cluster_queue.clone(),
        namespace: payer.local_queue.namespace.clone(),
        local_queue: (*payer.local_queue.name).into(),
        booked_through: instant(through).into(),
        holders: String::new(),
        usage: lines.into_stored(),
        estimated: doubts.into_intervals(),
        incomplete_since: None,
        archived_through: None,
        idle: None,
    }
}
