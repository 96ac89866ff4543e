//! A log of jobs, whichever format it was read from.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::Workload;
use berth_core::quantity::Quantity;
use jiff::Timestamp;

pub(super) struct Log {
    pub jobs: Vec<Entry>,
    /// What was passed over in it.
    pub warnings: Vec<String>,
}

/// One job of a log.
pub(super) struct Entry {
    /// Where it is in the file, such as `line 7`.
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

/// A number of seconds, which may have a fraction. Parts of a second count as a whole one.
pub(super) fn seconds(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_fraction = fraction.bytes().all(|digit| digit.is_ascii_digit());
    let part = i64::from(fraction.bytes().any(|digit| digit != b'0') && !whole.starts_with('-'));
    whole.parse::<i64>().ok().filter(|_| is_fraction)?.checked_add(part)
}
