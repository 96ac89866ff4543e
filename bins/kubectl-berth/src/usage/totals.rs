//! The totals of a report, for each team and overall. They are sums of the rows as those are shown, rounding included.

use std::collections::BTreeMap;

use berth_api::Name;

use super::query::Dimension;
use super::report::{Report, RowKey, UsageRow};

/// Some rows of a report, to be summed.
#[derive(Default)]
pub(super) struct Total<'a>(Vec<(&'a RowKey, &'a UsageRow)>);

impl<'a> Total<'a> {
    pub(super) fn overall(report: &'a Report) -> Self {
        Self(report.rows.iter().collect())
    }

    /// The total for each value of a dimension.
    pub(super) fn split(&self, dimension: &Dimension) -> BTreeMap<&'a Name, Self> {
        let mut totals = BTreeMap::<_, Self>::new();
        self.0.iter().for_each(|&(key, row)| totals.entry(key.get(dimension)).or_default().0.push((key, row)));
        totals
    }

    /// The sum of a figure over the rows of one resource.
    pub(super) fn sum(&self, resource: &Name, figure: impl Fn(&UsageRow) -> i128) -> i128 {
        self.0.iter().filter(|(key, _)| key.resource == *resource).map(|(_, row)| figure(row)).sum()
    }

    pub(super) fn resources(&self) -> Vec<&'a Name> {
        self.split(&Dimension::Resource).into_keys().collect()
    }

    /// The sum of the rows that have a cost. There is none if all of them lack a price.
    pub(super) fn cost(&self) -> Option<i128> {
        let has_cost = self.0.is_empty() || self.unpriced_rows() < self.0.len();
        has_cost.then(|| self.0.iter().filter_map(|(_, row)| row.cost).sum())
    }

    pub(super) fn unpriced_rows(&self) -> usize {
        self.0.iter().filter(|(_, row)| row.cost.is_none()).count()
    }

    pub(super) fn is_estimated(&self) -> bool {
        self.0.iter().any(|(_, row)| row.is_estimated)
    }
}
