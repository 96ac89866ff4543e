//! The units of the ledger: seconds, UTC days, and the rate at which a reservation adds to usage.

use berth_workload::record::Second;
use berth_workload::resources::Amount;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

pub(crate) const DAY: Second = 86_400;
/// How far back usage is ever booked. An older timestamp is treated as if it were this old.
pub(crate) const MAX_LOOK_BACK: Second = 400 * DAY;
/// The largest step of the clock that is ignored, because rounding to whole seconds can cause it.
pub(crate) const CLOCK_JITTER: Second = 1;

/// The usage that holding an amount adds each second. Only amounts of cpu are in thousandths already.
pub(crate) fn rate(resource: &str, amount: Amount) -> i128 {
    if resource == "cpu" { amount } else { amount.saturating_mul(1000) }
}

/// The timestamp of a second since the epoch, or the nearest one that can be represented.
pub fn to_timestamp(second: Second) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The UTC day that a second lies in.
pub(crate) fn date(second: Second) -> Date {
    Offset::UTC.to_datetime(to_timestamp(second)).date()
}

/// The start of the UTC day that a second lies in.
pub(crate) fn midnight(second: Second) -> Second {
    second.div_euclid(DAY) * DAY
}
