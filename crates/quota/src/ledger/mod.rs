//! The ledger of usage over time, and the budgets that draw on it.
//!
//! Time is in whole seconds since the epoch, as objects tell it. Usage is in thousandths of a resource-second.

mod account;
mod archive;
mod budget;
mod doubts;
mod head;
mod lines;
mod meter;
mod record;

use berth_api::Name;
use berth_api::ledger::ARCHIVE_SUFFIX;
use berth_api::meta::Key;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use sha1::{Digest, Sha1};

pub use self::archive::join_archives;
pub use self::budget::Balance;
pub(crate) use self::budget::{Allowance, Terms, hours};
pub(crate) use self::meter::{Meter, WorkloadUsage};
use crate::resources::{Amount, Usage};

pub(crate) type Second = i64;

const DAY: Second = 86_400;
/// An older timestamp counts as this old.
const LONGEST_LOOK_BACK: Second = 400 * DAY;

/// Whose usage one record holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payer {
    pub cluster_queue: Name,
    pub local_queue: Key,
}

impl Payer {
    fn record_name(&self) -> Key {
        let Self { cluster_queue, local_queue } = self;
        let namespace = berth_core::truncated(&local_queue.namespace, 63);
        Key::new("", &format!("{namespace}-{:016x}", digest(&format!("{cluster_queue}/{local_queue}"))))
    }

    fn archive_name(&self) -> Key {
        Key::new("", &format!("{}{ARCHIVE_SUFFIX}", self.record_name().name))
    }
}

/// What a Workload's own status tells of its latest reservation.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub queue: Name,
    pub usage: Usage,
    pub reserved_at: Second,
    pub admitted_at: Option<Second>,
    /// Pods have been reclaimed, at times that nothing records.
    pub has_shrunk: bool,
}

/// The same in every release, since it is stored.
fn digest(text: &str) -> u64 {
    Sha1::digest(text).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// What holding an amount costs each second.
pub(crate) fn rate(resource: &str, amount: Amount) -> i128 {
    if resource == "cpu" { amount } else { amount.saturating_mul(1000) }
}

pub(crate) fn instant(second: Second) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

fn date(second: Second) -> Date {
    Offset::UTC.to_datetime(instant(second)).date()
}

/// The start of the UTC day.
fn midnight(second: Second) -> Second {
    second.div_euclid(DAY) * DAY
}
