//! The values of `--since` and `--until`.

use anyhow::{Context, Result};
use berth_api::ledger::Period;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// One end of a report's days.
#[derive(Clone, Copy, Debug)]
pub(super) enum DateOption {
    Fixed(Period),
    /// The day that it was this long ago.
    Ago(SignedDuration),
    LastMonth,
}

impl DateOption {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        match (text, Period::try_from(text.to_owned()), berth_core::duration::parse_with_days(text)) {
            ("last-month", ..) => Ok(Self::LastMonth),
            (_, Ok(period), _) => Ok(Self::Fixed(period)),
            // Whoever types 3m means months, and must not be given today's usage for them.
            (_, _, Ok(_)) if !text.contains(['h', 'd', 'w']) => {
                Err("usage is kept by the day, so give hours, days or weeks, such as 24h, 7d or 4w; m is minutes")
            }
            (_, _, Ok(duration)) => Ok(Self::Ago(duration)),
            _ => Err("expected a day such as 2026-01-31, a month such as 2026-01, last-month, or an age such as 7d"),
        }
    }

    pub(super) fn period(self, now: Timestamp) -> Result<Period> {
        let day = |time| Offset::UTC.to_datetime(time).date();
        Ok(match self {
            Self::Fixed(period) => period,
            Self::Ago(age) => {
                let then = now.checked_sub(age).ok().filter(|time| *time >= Timestamp::UNIX_EPOCH);
                Period::day(day(then.context("that is before 1970")?))
            }
            Self::LastMonth => Period::month_of(day(now).first_of_month().yesterday()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_the_day_that_it_reaches_back_to() {
        let period = |text| {
            let period = DateOption::parse(text)?.period("2026-01-03T06:00:00Z".parse().unwrap());
            period.map(String::from).map_err(|_| "too old")
        };
        for (text, expected) in [
            ("7d", "2025-12-27"),
            ("1w", "2025-12-27"),
            ("6h", "2026-01-03"),
            ("6h1m", "2026-01-02"),
            ("0d", "2026-01-03"),
            ("last-month", "2025-12"),
            ("2024-02", "2024-02"),
            ("2024-02-29", "2024-02-29"),
        ] {
            assert_eq!(period(text).as_deref(), Ok(expected), "{text}");
        }
        for (text, words) in [("3m", "m is minutes"), ("7", "such as 7d"), ("-7d", "such as 7d"), ("99999999w", "old")]
        {
            assert!(period(text).unwrap_err().contains(words), "{text}");
        }
    }
}
