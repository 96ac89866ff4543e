//! Parsing of durations in Go's syntax, such as `1h30m`.

use jiff::SignedDuration;

const SECOND: i128 = 1_000_000_000;
const UNITS: [(&str, i128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDuration {
    #[error("expected a duration such as 500ms, 15s or 1h30m")]
    Malformed,
    #[error("must not be negative")]
    Negative,
    #[error("must be less than 292 years")]
    TooLong,
}

pub fn parse(text: &str) -> Result<SignedDuration, InvalidDuration> {
    i64::try_from(total(text, &[])?).map(SignedDuration::from_nanos).map_err(|_| InvalidDuration::TooLong)
}

/// Parses a duration that may also have whole days (`d`) and weeks (`w`). One that overflows becomes the longest
/// possible duration.
pub fn parse_with_days(text: &str) -> Result<SignedDuration, InvalidDuration> {
    let nanoseconds = total(text, &[("d", 86_400 * SECOND), ("w", 7 * 86_400 * SECOND)])?;
    Ok(SignedDuration::try_from_nanos_i128(nanoseconds).unwrap_or(SignedDuration::MAX))
}

/// Parses a duration into nanoseconds. The extra `whole_units` take no fraction, because other clean-up tools read
/// `1.5d` as five days.
fn total(text: &str, whole_units: &[(&str, i128)]) -> Result<i128, InvalidDuration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    match rest {
        "0" => return Ok(0),
        _ if rest.starts_with('-') => return Err(InvalidDuration::Negative),
        _ => {}
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0_i128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let mut units = UNITS.iter().chain(whole_units.iter().filter(|_| !number.contains('.')));
        let (_, unit) = units.find(|(name, _)| *name == unit).ok_or(InvalidDuration::Malformed)?;
        total = total.saturating_add(nanoseconds(number, *unit).ok_or(InvalidDuration::Malformed)?);
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

fn nanoseconds(number: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let digit = |byte: u8| i128::from(byte - b'0');
    let whole = whole.bytes().fold(0_i128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_and_weeks() {
        assert_eq!(parse_with_days("1w2d1.5h"), Ok(SignedDuration::from_mins(9 * 24 * 60 + 90)));
        assert_eq!(parse_with_days(&format!("{}w", "9".repeat(99))), Ok(SignedDuration::MAX));
        for bad in ["1.5d", "1y6d", "1M", "1mo", "7D", "7 d", "forever"] {
            assert_eq!(parse_with_days(bad), Err(InvalidDuration::Malformed), "{bad}");
        }
    }

    #[test]
    fn durations() {
        for (text, millis) in [("1h30m", 5_400_000), ("1.5s", 1500), (".25m", 15_000), ("0", 0), ("+2000us", 2)] {
            assert_eq!(parse(text), Ok(SignedDuration::from_millis(millis)), "{text}");
        }
        for bad in ["", "+", "15", "s", ".s", "1.2.3s", "1d", "1e400h", "NaNs", "1h 2m", "1h0"] {
            assert_eq!(parse(bad), Err(InvalidDuration::Malformed), "{bad}");
        }
        assert_eq!(parse("-1s"), Err(InvalidDuration::Negative));
        assert_eq!(parse(&format!("{}h", "9".repeat(99))), Err(InvalidDuration::TooLong));
    }
}
