//! Currencies, and amounts of money that are exact until they are rounded, once, to be shown.

use anyhow::{Result, ensure};

/// The currencies whose smallest unit is not a hundredth.
const WITHOUT_DECIMALS: [&str; 16] =
    ["BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "VND", "VUV", "XAF", "XOF", "XPF"];
const WITH_THREE_DECIMALS: [&str; 7] = ["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"];

/// The currency of a price list. The default is for a list that names none.
#[derive(Clone, Debug, Default)]
pub(super) struct Currency(Option<String>);

impl Currency {
    pub(super) fn new(code: String) -> Result<Self> {
        let is_code = code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_uppercase());
        ensure!(is_code, "its currency is {code:?}; give a code of three capital letters, such as USD or EUR");
        Ok(Self(Some(code)))
    }

    pub(super) fn code(&self) -> Option<&str> {
        self.0.as_deref()
    }

    fn decimals(&self) -> u32 {
        match self.code() {
            Some(code) if WITHOUT_DECIMALS.contains(&code) => 0,
            Some(code) if WITH_THREE_DECIMALS.contains(&code) => 3,
            _ => 2,
        }
    }

    /// An amount in the currency's smallest unit, such as cents. A half is rounded up.
    pub(super) fn round(&self, amount: ExactAmount) -> i128 {
        let unit = 10_i128.pow(9 - self.decimals());
        amount.billionths / unit + i128::from(amount.billionths % unit >= unit / 2)
    }

    pub(super) fn format(&self, smallest_units: i128) -> String {
        with_decimals(smallest_units, self.decimals())
    }
}

/// A count of tenths, hundredths or the like as a decimal number.
pub(super) fn with_decimals(count: i128, decimals: u32) -> String {
    let (one, width) = (10_i128.pow(decimals), decimals as usize);
    if decimals == 0 { count.to_string() } else { format!("{}.{:0width$}", count / one, count % one) }
}

/// Whole billionths of a currency, and a fraction of one more. Without the fraction, parts that add up to exactly half
/// a cent would be rounded down.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExactAmount {
    billionths: i128,
    numerator: i128,
    denominator: i128,
}

impl ExactAmount {
    pub(super) const ZERO: Self = Self { billionths: 0, numerator: 0, denominator: 1 };

    /// This plus the cost of `usage`, of which `per` costs `billionths`. `None` if that is too large to work out.
    pub(super) fn plus(self, usage: i128, billionths: i128, per: i128) -> Option<Self> {
        let rest = (usage % per).checked_mul(billionths)?;
        let denominator = (self.denominator / greatest_common_divisor(self.denominator, per)).checked_mul(per)?;
        let numerator =
            (self.numerator * (denominator / self.denominator)).checked_add(rest % per * (denominator / per))?;
        let whole = (usage / per).checked_mul(billionths)?.checked_add(rest / per + numerator / denominator)?;
        Some(Self { billionths: self.billionths.checked_add(whole)?, numerator: numerator % denominator, denominator })
    }
}

fn greatest_common_divisor(one: i128, other: i128) -> i128 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}
