//! A log of jobs, whichever format it was read from.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::Workload;
use berth_core::quantity::Quantity;
use jiff::Timestamp;

#[derive(Default)]
pub(super) struct Log {
    pub jobs: Vec<Entry>,
    /// What was passed over in it.
    pub warnings: Vec<String>,
}

/// One job of a log.
pub(super) struct Entry {
    /// Where it was read, such as `jobs.csv, line 7`.
    pub origin: String,
    pub submitted_at: Timestamp,
    pub run_seconds: i32,
    pub request: Request,
}

pub(super) enum Request {
    Row(Row),
    /// A saved Workload, as it was before it was first admitted.
    Saved(Box<Workload>),
}

/// What a row of a table asks for.
#[derive(Default)]
pub(super) struct Row {
    /// A queue as `NAME` or `NAMESPACE/NAME`.
    pub queue: Option<String>,
    pub priority: i32,
    pub limit_seconds: Option<i32>,
    pub shape: Shape,
}

/// The pods of a job.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub pods: u32,
    /// What each requests. With none, each is one processor, which stands for the resource that the user chooses.
    pub requests: BTreeMap<Name, Quantity>,
}

/// A number, rounded up. It may have a fraction or an exponent, as spreadsheets write them.
#[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
pub(super) fn rounded_up(text: &str) -> Option<i64> {
    text.parse::<f64>().ok().filter(|number| number.abs() < 1e15).map(|number| number.ceil() as i64)
}
