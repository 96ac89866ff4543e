//! The archive: an account's second UsageRecord, which takes its past days so that a round's write does not grow with
//! history.
//!
//! An archive only ever copies lines that the record has stored. The record drops a line once the watch has shown the
//! copy.

use std::collections::BTreeMap;

use berth_api::ledger::{ARCHIVE_SUFFIX, UsageRecord, UsageRecordSpec};
use berth_api::meta::Revision;
use berth_workload::record::Second;

use crate::estimated_intervals::EstimatedIntervals;
use crate::units::date;
use crate::usage_lines::{RunningSums, UsageLines};
use crate::write_target::WriteTarget;

/// An account's archive, as the watch last showed it. The default stands for one that does not exist.
#[derive(Clone, Default)]
pub(crate) struct Archive {
    pub write_target: WriteTarget,
    /// The record's `bookedThrough` when it was copied. The archive holds every day before the one that this lies in.
    pub booked_through: Second,
    pub lines: UsageLines,
    pub sums: RunningSums,
    /// The size of the label values in `lines`, kept so that a write of the record need not read them.
    pub label_bytes: usize,
    pub estimated: EstimatedIntervals,
}

impl Archive {
    pub(crate) fn read(revision: Revision, spec: &UsageRecordSpec) -> Self {
        let lines = UsageLines::read(&spec.usage);
        Self {
            write_target: WriteTarget::at(revision),
            booked_through: read_booked_through(spec),
            sums: lines.sums_added_to(&UsageLines::default()),
            label_bytes: lines.label_bytes(),
            lines,
            estimated: EstimatedIntervals::read(&spec.estimated),
        }
    }

    /// The lines of a record that still count. A record that is older than its archive has been restored, so its lines
    /// for archived days are out of date.
    pub(crate) fn current(&self, lines: &UsageLines, booked_through: Second) -> UsageLines {
        let first_unarchived = date(self.booked_through);
        lines.filtered(|period| self.booked_through <= booked_through || first_unarchived <= period.last)
    }
}

fn read_booked_through(spec: &UsageRecordSpec) -> Second {
    spec.booked_through.get().map_or(0, |time| time.as_second())
}

/// Merges each archive into the record that it belongs to, for reports. An archive that has no record is kept as it is.
pub fn join_archives(records: Vec<UsageRecord>) -> Vec<UsageRecord> {
    let (archives, others): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|it| it.metadata.name.ends_with(ARCHIVE_SUFFIX));
    let mut archives: BTreeMap<_, _> = archives.into_iter().map(|it| (it.metadata.name.to_string(), it)).collect();
    let join = |mut record: UsageRecord| {
        if let Some(stored) = archives.remove(&format!("{}{ARCHIVE_SUFFIX}", record.metadata.name)) {
            let (archive, spec) = (Archive::read(stored.metadata.revision(), &stored.spec), &mut record.spec);
            let lines = archive.current(&UsageLines::read(&spec.usage), read_booked_through(spec));
            spec.usage = lines.merged_over(&archive.lines).into_stored();
            spec.estimated = archive.estimated.with(&EstimatedIntervals::read(&spec.estimated)).into_intervals();
        }
        record
    };
    let joined: Vec<_> = others.into_iter().map(join).collect();
    joined.into_iter().chain(archives.into_values()).collect()
}
