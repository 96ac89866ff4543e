//! Kubernetes resource quantities, exact to a billionth of a unit.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use berth_api::QuantityText;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// The decimal suffixes, from 10^-9 upwards in steps of 10^3.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The binary suffixes, from 1024^1 upwards.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount such as `100m` or `1.5Gi`. Two are equal if their values are, however they were written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    /// `12M`
    #[default]
    Decimal,
    /// `12Mi`
    Binary,
    /// `12e6`
    Exponent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m, 1.5Gi or 1e3")]
pub struct InvalidQuantity(String);

impl Quantity {
    pub fn from_units(units: i64, notation: Notation) -> Self {
        Self { nanos: i128::from(units) * NANOS_PER_UNIT, notation }
    }

    pub fn from_milli(milli: i64) -> Self {
        Self { nanos: i128::from(milli) * NANOS_PER_MILLI, notation: Notation::Decimal }
    }

    /// The amount in whole units, rounded away from zero and clamped to `i64`.
    pub fn units(self) -> i64 {
        self.in_steps_of(NANOS_PER_UNIT)
    }

    /// The amount in thousandths, rounded away from zero and clamped to `i64`.
    pub fn milli(self) -> i64 {
        self.in_steps_of(NANOS_PER_MILLI)
    }

    /// The amount in billionths, clamped to `i64`.
    pub fn nanos(self) -> i64 {
        self.in_steps_of(1)
    }

    /// The nearest quantity to a number of units. It saturates, and NaN gives 0.
    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
    pub fn from_float(units: f64) -> Self {
        Self { nanos: (units * NANOS_PER_UNIT as f64).round() as i128, notation: Notation::Decimal }
    }

    /// The amount in units, approximately.
    pub fn to_float(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANOS_PER_UNIT == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    #[must_use]
    pub fn saturating_add(self, other: Self) -> Self {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }

    #[must_use]
    pub fn saturating_mul(self, count: u32) -> Self {
        Self { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }

    /// The product of two quantities, rounded up to a billionth.
    #[must_use]
    pub fn times(self, factor: Self) -> Self {
        let (whole, fraction) = (self.nanos / NANOS_PER_UNIT, self.nanos % NANOS_PER_UNIT);
        // The factor is split too, so that only a product that is itself too large saturates.
        let smallest = fraction * (factor.nanos % NANOS_PER_UNIT);
        let rounded = smallest / NANOS_PER_UNIT + i128::from(smallest % NANOS_PER_UNIT > 0);
        let of_fraction = fraction * (factor.nanos / NANOS_PER_UNIT) + rounded;
        Self { nanos: whole.saturating_mul(factor.nanos).saturating_add(of_fraction).max(-i128::MAX), ..self }
    }

    fn in_steps_of(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        i64::try_from(steps).unwrap_or(if steps < 0 { i64::MIN } else { i64::MAX })
    }
}

/// Whether the resource is measured in bytes, and so is shown in Ki, Mi and Gi.
pub fn is_in_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).ok_or_else(|| InvalidQuantity(crate::truncated(text, 64).to_owned()))
    }
}

impl TryFrom<&QuantityText> for Quantity {
    type Error = InvalidQuantity;

    fn try_from(text: &QuantityText) -> Result<Self, InvalidQuantity> {
        text.as_str().parse()
    }
}

impl From<Quantity> for QuantityText {
    fn from(quantity: Quantity) -> Self {
        quantity.to_string().into()
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }

    // Keep every digit, least significant first, so that rounding happens only once, at the end.
    let mut digits: Vec<u32> = whole.bytes().chain(fraction.bytes()).rev().map(|byte| u32::from(byte - b'0')).collect();
    let (notation, power_of_ten) = if let Some(step) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        (Notation::Decimal, 3 * i64::try_from(step).ok()? - 9)
    } else if let Some(step) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        (0..=step).for_each(|_| multiply(&mut digits, 1024));
        (Notation::Binary, 0)
    } else {
        (Notation::Exponent, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };

    let mut nanos = scale_up(&digits, power_of_ten.saturating_add(9 - i64::try_from(fraction.len()).ok()?));
    if notation == Notation::Binary {
        nanos = nanos.min(i128::from(i64::MAX) * NANOS_PER_UNIT);
    }
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn multiply(digits: &mut Vec<u32>, factor: u32) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += *digit * factor;
        *digit = carry % 10;
        carry /= 10;
    }
    while carry > 0 {
        digits.push(carry % 10);
        carry /= 10;
    }
}

/// `digits` times `10^power`, rounded up and saturating.
fn scale_up(digits: &[u32], power: i64) -> i128 {
    let dropped = usize::try_from(power.min(0).unsigned_abs()).unwrap_or(usize::MAX).min(digits.len());
    let (below, kept) = digits.split_at(dropped);
    let value = kept.iter().rfold(0_i128, |value, digit| value.saturating_mul(10).saturating_add((*digit).into()));
    let factor = 10_i128.saturating_pow(u32::try_from(power.max(0)).unwrap_or(u32::MAX));
    value.saturating_mul(factor).saturating_add(below.iter().any(|digit| *digit != 0).into())
}

impl fmt::Display for Quantity {
    /// The canonical form: no fraction, and the largest suffix that loses nothing.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return formatter.write_str("0");
        }
        let units = self.nanos / NANOS_PER_UNIT;
        if self.notation == Notation::Binary && self.nanos % NANOS_PER_UNIT == 0 && units.abs() >= 1024 {
            let (mantissa, steps) = factor_out(units, 1024, BINARY_SUFFIXES.len());
            return write!(formatter, "{mantissa}{}", steps.checked_sub(1).map_or("", |step| BINARY_SUFFIXES[step]));
        }
        if self.notation == Notation::Exponent {
            return match factor_out(self.nanos, 1000, usize::MAX) {
                (mantissa, 3) => write!(formatter, "{mantissa}"),
                (mantissa, steps @ ..3) => write!(formatter, "{mantissa}e-{}", 9 - 3 * steps),
                (mantissa, steps) => write!(formatter, "{mantissa}e{}", 3 * steps - 9),
            };
        }
        let (mantissa, steps) = factor_out(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
        write!(formatter, "{mantissa}{}", DECIMAL_SUFFIXES[steps])
    }
}

fn factor_out(mut value: i128, base: i128, most_steps: usize) -> (i128, usize) {
    let mut steps = 0;
    while steps < most_steps && value % base == 0 {
        value /= base;
        steps += 1;
    }
    (value, steps)
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn agrees_with_every_result_recorded_from_kubernetes() {
        let saturated = |recorded: &serde_json::Value| {
            let exact: i128 = recorded.as_str().unwrap().parse().unwrap();
            i64::try_from(exact.clamp(i64::MIN.into(), i64::MAX.into())).unwrap()
        };
        let lines = include_str!("../tests/data/quantities.jsonl").lines();
        assert_eq!(lines.clone().count(), 300);
        for line in lines {
            let case: serde_json::Value = serde_json::from_str(line).unwrap();
            let parsed = case["text"].as_str().unwrap().parse::<Quantity>().ok();
            let expected = (case["valid"] == true).then(|| (saturated(&case["units"]), saturated(&case["milli"])));
            assert_eq!(parsed.map(|parsed| (parsed.units(), parsed.milli())), expected, "{line}");
        }
    }

    #[test]
    fn prints_canonically() {
        for (text, canonical) in [
            ("0Gi", "0"),
            ("-0", "0"),
            ("1.5", "1500m"),
            ("1000", "1k"),
            ("1024", "1024"),
            ("-0.25", "-250m"),
            ("1.5Gi", "1536Mi"),
            ("2048Ki", "2Mi"),
            ("0.5Ki", "512"),
            ("0.9765625Ki", "1k"),
            ("1.001Ki", "1025024m"),
            ("9Ei", "9223372036854775807"),
            ("1e3", "1e3"),
            ("1E4", "10e3"),
            ("10e-1", "1"),
            ("12e-2", "120e-3"),
            ("0.1n", "1n"),
            ("1000E", "1000E"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn extreme_texts_saturate_or_round_up() {
        let nines = "9".repeat(100_000);
        assert_eq!(quantity(&nines).units(), i64::MAX);
        assert_eq!(quantity(&format!("-{nines}")).milli(), i64::MIN);
        assert_eq!(quantity(&format!("0.{nines}Ki")).milli(), 1_024_000);
        assert_eq!(quantity("1e9223372036854775807").units(), i64::MAX);
        assert_eq!(quantity("0e9223372036854775807").units(), 0);
        assert_eq!(quantity("1.5e-9223372036854775808").nanos(), 1);
        assert!(format!("{nines}x").parse::<Quantity>().unwrap_err().to_string().len() < 200);
    }

    #[test]
    fn random_quantities_are_exact_and_survive_printing() {
        let mut random = fastrand::Rng::with_seed(1);
        let scales =
            [("m", 1_000_000), ("", NANOS_PER_UNIT), ("e2", 100 * NANOS_PER_UNIT), ("Mi", NANOS_PER_UNIT << 20)];
        for _ in 0..20_000 {
            let (suffix, scale) = scales[random.usize(..scales.len())];
            let (whole, thousandths) = (random.i128(0..1_000_000_000), random.i128(0..1000));
            let sign = if random.bool() { 1 } else { -1 };
            let text = format!("{}{whole}.{thousandths:03}{suffix}", if sign < 0 { "-" } else { "" });
            let parsed = quantity(&text);
            assert_eq!(parsed.nanos, sign * (whole * 1000 + thousandths) * scale / 1000, "{text}");
            assert_eq!(quantity(&parsed.to_string()), parsed, "{text}");
            let excess = sign * (i128::from(parsed.units()) * NANOS_PER_UNIT - parsed.nanos);
            assert!((0..NANOS_PER_UNIT).contains(&excess), "{text}");
        }
    }

    #[test]
    fn random_text_that_parses_survives_printing() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet: Vec<char> = "00119.+-eEimKMn é".chars().collect();
        let texts =
            (0..200_000).map(|_| (0..random.usize(..9)).map(|_| alphabet[random.usize(..alphabet.len())]).collect());
        let valid: Vec<Quantity> = texts.filter_map(|text: String| text.parse().ok()).collect();
        assert!(valid.len() > 10_000);
        for parsed in valid {
            assert_eq!(quantity(&parsed.to_string()), parsed);
        }
    }
}
