//! The units of the ledger: who pays, time, and what holding a resource costs.

use berth_api::Name;
use berth_api::ledger::ARCHIVE_SUFFIX;
use berth_api::meta::Key;
use berth_workload::record::Second;
use berth_workload::resources::Amount;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use sha1::{Digest, Sha1};

pub(crate) const DAY: Second = 86_400;
/// An older timestamp counts as this old.
pub(crate) const MAX_LOOK_BACK: Second = 400 * DAY;

/// Whose usage one record holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    pub cluster_queue: Name,
    pub local_queue: Key,
}

impl AccountKey {
    pub(crate) fn record_name(&self) -> Key {
        let Self { cluster_queue, local_queue } = self;
        let namespace = berth_core::truncated(&local_queue.namespace, 63);
        Key::new("", &format!("{namespace}-{:016x}", digest(&format!("{cluster_queue}/{local_queue}"))))
    }

    pub(crate) fn archive_name(&self) -> Key {
        Key::new("", &format!("{}{ARCHIVE_SUFFIX}", self.record_name().name))
    }
}

/// The same in every release, since it is stored.
pub(crate) fn digest(text: &str) -> u64 {
    Sha1::digest(text).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// What holding an amount costs each second.
pub(crate) fn rate(resource: &str, amount: Amount) -> i128 {
    if resource == "cpu" { amount } else { amount.saturating_mul(1000) }
}

pub fn to_timestamp(second: Second) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub(crate) fn date(second: Second) -> Date {
    Offset::UTC.to_datetime(to_timestamp(second)).date()
}

/// The start of the UTC day.
pub(crate) fn midnight(second: Second) -> Second {
    second.div_euclid(DAY) * DAY
}
