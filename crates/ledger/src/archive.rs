//! The second record of a payer, which takes its past days, so that a round's write is the same size at any age.
//!
//! An archive is only ever a copy of lines that the record has stored. The record drops a line once it has seen the copy.

use std::collections::BTreeMap;

use berth_api::ledger::{ARCHIVE_SUFFIX, UsageRecord, UsageRecordSpec};
use berth_api::meta::Revision;
use berth_core::pending_write::PendingWrite;
use berth_workload::record::Second;

use crate::doubts::Doubts;
use crate::lines::{Lines, RunningSums};
use crate::units::date;

/// A stored object, and the write on it that is under way.
#[derive(Default)]
pub(crate) struct Slot {
    pub revision: Option<Revision>,
    pub pending_write: PendingWrite,
}

impl Slot {
    pub(crate) fn at(revision: Revision) -> Self {
        Self { revision: Some(revision), pending_write: PendingWrite::default() }
    }
}

#[derive(Default)]
pub(crate) struct Archive {
    pub slot: Slot,
    /// How far the record was booked when it was copied. The archive holds all of the days before that one.
    pub through: Second,
    pub lines: Lines,
    pub sums: RunningSums,
    pub doubts: Doubts,
}

impl Archive {
    pub(crate) fn read(revision: Revision, spec: &UsageRecordSpec) -> Self {
        let lines = Lines::read(&spec.usage);
        Self {
            slot: Slot::at(revision),
            through: booked_through(spec),
            sums: lines.sums_over(&Lines::default()),
            lines,
            doubts: Doubts::read(&spec.estimated),
        }
    }

    /// The lines of a record that count. One that is older than its archive has been restored, and yields to it.
    pub(crate) fn current(&self, lines: &Lines, booked_through: Second) -> Lines {
        let first_unarchived = date(self.through);
        lines.filtered(|period| self.through <= booked_through || first_unarchived <= period.last)
    }
}

fn booked_through(spec: &UsageRecordSpec) -> Second {
    spec.booked_through.get().map_or(0, |time| time.as_second())
}

/// The same records, with each archive taken into the record that it belongs to.
pub fn join_archives(records: Vec<UsageRecord>) -> Vec<UsageRecord> {
    let (archives, others): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|it| it.metadata.name.ends_with(ARCHIVE_SUFFIX));
    let mut archives: BTreeMap<_, _> = archives.into_iter().map(|it| (it.metadata.name.to_string(), it)).collect();
    let join = |mut record: UsageRecord| {
        if let Some(stored) = archives.remove(&format!("{}{ARCHIVE_SUFFIX}", record.metadata.name)) {
            let (archive, spec) = (Archive::read(stored.metadata.revision(), &stored.spec), &mut record.spec);
            let lines = archive.current(&Lines::read(&spec.usage), booked_through(spec));
            spec.usage = lines.over(&archive.lines).into_stored();
            spec.estimated = archive.doubts.with(&Doubts::read(&spec.estimated)).into_intervals();
        }
        record
    };
    let joined: Vec<_> = others.into_iter().map(join).collect();
    joined.into_iter().chain(archives.into_values()).collect()
}
