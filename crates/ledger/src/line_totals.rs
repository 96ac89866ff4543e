//! The totals of one `usage` line, and how they divide among the values of a label.
//!
//! The division only describes the totals and never adds to them, so no change of a label can book anything twice.
//! Users choose the values, so both their number in a line and their size in an account are bounded.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::ledger::{Decimal, LabelUsage, OTHER_LABEL_VALUES, UsageLine};

/// The most label values that one line names.
const MAX_VALUES: usize = 100;
/// About the most bytes that label values take in an account. Preempted usage can double that, which with the lines
/// themselves still fits in one object.
pub(crate) const MAX_LABEL_BYTES: usize = 350_000;
/// About how many bytes a stored value takes, and how many a stored key, apart from their text.
const VALUE_OVERHEAD: usize = 20;
const KEY_OVERHEAD: usize = 50;
/// The largest total that a stored [`Decimal`] can hold.
const MAX_TOTAL: i128 = 10_i128.pow(31) - 1;

/// The label by which a Workload's usage is divided, with the Workload's value of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageLabel {
    pub key: Name,
    pub value: Name,
}

/// Usage, and the part of it that was preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub used: i128,
    pub preempted: i128,
}

impl Totals {
    fn add(&mut self, more: Self) {
        self.used = self.used.saturating_add(more.used);
        self.preempted = self.preempted.saturating_add(more.preempted);
    }

    /// The nearest totals that are not negative, that are within `limit`, and whose preempted part is within the whole.
    fn clamped(self, limit: Self) -> Self {
        let used = self.used.clamp(0, limit.used);
        Self { used, preempted: self.preempted.clamp(0, used.min(limit.preempted)) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LineTotals {
    pub all: Totals,
    /// The parts of `all` by label key and value. There are several keys if the label was changed in the line's period.
    by_label: BTreeMap<Name, BTreeMap<Name, Totals>>,
}

impl LineTotals {
    pub(crate) fn read(line: &UsageLine) -> Self {
        let parts = |usage: &LabelUsage| {
            usage
                .parts()
                .map(|(value, used, preempted)| (value.clone(), Totals { used: used.0, preempted: preempted.0 }))
                .collect()
        };
        Self {
            all: Totals { used: line.seconds.0, preempted: line.preempted_seconds.0 },
            by_label: line.labels.iter().map(|(key, usage)| (key.clone(), parts(usage))).collect(),
        }
    }

    /// The line's `labels`.
    pub(crate) fn stored_labels(&self) -> BTreeMap<Name, LabelUsage> {
        let stored = |parts: &BTreeMap<Name, Totals>| {
            let column = |amount: fn(&Totals) -> i128| {
                let nonzero = parts.iter().filter(|(_, part)| amount(part) > 0);
                nonzero.map(|(value, part)| (value.clone(), Decimal(amount(part)))).collect()
            };
            LabelUsage { seconds: column(|part| part.used), preempted_seconds: column(|part| part.preempted) }
        };
        self.by_label.iter().map(|(key, parts)| (key.clone(), stored(parts))).collect()
    }

    /// About how many bytes the line's `labels` take.
    pub(crate) fn label_bytes(&self) -> usize {
        let of_key = |(key, parts): (&Name, &BTreeMap<Name, Totals>)| {
            key.len() + KEY_OVERHEAD + parts.keys().map(|value| value.len() + VALUE_OVERHEAD).sum::<usize>()
        };
        self.by_label.iter().map(of_key).sum()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.all.add(other.all);
        for (key, parts) in &other.by_label {
            let own = self.by_label.entry(key.clone()).or_default();
            parts.iter().for_each(|(value, part)| own.entry(value.clone()).or_default().add(*part));
        }
    }

    /// Adds the usage of one Workload. A value that is new to the line is named only if `free_bytes` has room for it.
    pub(crate) fn add(&mut self, more: Totals, label: Option<&UsageLabel>, free_bytes: &mut usize) {
        self.all.add(more);
        let Some(UsageLabel { key, value }) = label else { return };
        let parts = self.by_label.entry(key.clone()).or_insert_with(|| {
            *free_bytes = free_bytes.saturating_sub(key.len() + KEY_OVERHEAD);
            BTreeMap::new()
        });
        if let Some(part) = parts.get_mut(value) {
            part.add(more);
        } else if let Some(left) = free_bytes.checked_sub(value.len() + VALUE_OVERHEAD).filter(|_| more.used > 0) {
            *free_bytes = left;
            parts.insert(value.clone(), more);
        } else {
            // A correction for a value that the line does not name belongs here too, since its usage went here.
            parts.entry(OTHER_LABEL_VALUES.into()).or_default().add(more);
        }
    }

    /// Makes the line fit to be stored: nothing is negative, only the largest values are named, and the parts are no
    /// more than the whole. They could be more after a correction that comes under another label than its usage did.
    pub(crate) fn settle(&mut self) {
        self.all = self.all.clamped(Totals { used: MAX_TOTAL, preempted: MAX_TOTAL });
        let mut left = self.all;
        self.by_label.retain(|_, parts| {
            join_smallest(parts);
            parts.retain(|_, part| {
                *part = part.clamped(left);
                left.add(Totals { used: -part.used, preempted: -part.preempted });
                part.used > 0
            });
            !parts.is_empty()
        });
    }
}

/// Joins all but the [`MAX_VALUES`] largest parts into one.
fn join_smallest(parts: &mut BTreeMap<Name, Totals>) {
    if parts.len() <= MAX_VALUES {
        return;
    }
    let mut others = parts.remove(OTHER_LABEL_VALUES).unwrap_or_default();
    let mut named: Vec<_> = std::mem::take(parts).into_iter().collect();
    named.sort_by_key(|(_, part)| Reverse(part.used));
    named.drain(MAX_VALUES..).for_each(|(_, part)| others.add(part));
    parts.extend(named);
    parts.insert(OTHER_LABEL_VALUES.into(), others);
}
