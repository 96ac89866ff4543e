//! The intervals for which usage is estimated, as a UsageRecord stores them in `estimated`.

use berth_api::ledger::Interval;
use berth_workload::record::Second;

use crate::units::to_timestamp;

/// The most intervals that are kept. Past this, the oldest two are joined, which only widens what is estimated.
const MAX_INTERVALS: usize = 100;

/// A sorted list of intervals that neither overlap nor touch. Both ends of each are included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EstimatedIntervals(Vec<(Second, Second)>);

impl EstimatedIntervals {
    /// Reads stored intervals, leaving out any whose times are invalid.
    pub(crate) fn read(intervals: &[Interval]) -> Self {
        let mut estimated = Self::default();
        for (from, to) in intervals.iter().filter_map(|it| it.from.get().zip(it.to.get())) {
            estimated.add(from.as_second(), to.as_second());
        }
        estimated
    }

    /// Adds an interval, and joins it with those that it overlaps or touches.
    pub(crate) fn add(&mut self, mut from: Second, mut to: Second) {
        for (start, end) in self.0.extract_if(.., |(start, end)| *start <= to && from <= *end).collect::<Vec<_>>() {
            (from, to) = (from.min(start), to.max(end));
        }
        self.0.insert(self.0.partition_point(|(start, _)| *start < from), (from, to));
        if self.0.len() > MAX_INTERVALS {
            self.0[0].1 = self.0.remove(1).1;
        }
    }

    /// The union of two lists.
    pub(crate) fn with(&self, other: &Self) -> Self {
        let mut all = self.clone();
        other.0.iter().for_each(|(from, to)| all.add(*from, *to));
        all
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops each interval that lies wholly inside one of `other`.
    pub(crate) fn drop_within(&mut self, other: &Self) {
        self.0.retain(|(from, to)| !other.0.iter().any(|(start, end)| start <= from && to <= end));
    }

    pub(crate) fn into_intervals(self) -> Vec<Interval> {
        self.0
            .into_iter()
            .map(|(from, to)| Interval { from: to_timestamp(from).into(), to: to_timestamp(to).into() })
            .collect()
    }
}
