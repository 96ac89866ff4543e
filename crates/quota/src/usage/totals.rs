//! The sums that one record holds, kept small.

use std::collections::BTreeMap;

use berth_api::ledger::{Decimal, Interval, Period, UsageLine};

use super::{DAY, Second, date, instant, rate};
use crate::resources::{Charge, Pair};

/// A month keeps its days for this long after its end.
const DAYS_KEPT: Second = 62;
/// Past this many lines, about 250 kB, the oldest days fold early.
const MOST_LINES: usize = 2000;
const MOST_INTERVALS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Used,
    /// Takes back what was counted before its end was known.
    Unused,
    Preempted,
}

/// Used and preempted.
#[derive(Clone, Debug, Default)]
pub(super) struct Totals(BTreeMap<(Period, Pair), (i128, i128)>);

impl Totals {
    pub(super) fn read(lines: &[UsageLine]) -> Self {
        let mut totals = Self::default();
        for UsageLine { period, flavor, resource, seconds, preempted_seconds } in lines {
            let pair = Pair { flavor: flavor.clone(), resource: resource.clone() };
            totals.credit((*period, pair), (seconds.0, preempted_seconds.0));
        }
        totals
    }

    fn credit(&mut self, line: (Period, Pair), (used, preempted): (i128, i128)) {
        let sums = self.0.entry(line).or_default();
        *sums = (sums.0.saturating_add(used), sums.1.saturating_add(preempted));
    }

    pub(super) fn add(&mut self, column: Column, charge: &Charge, mut from: Second, to: Second) {
        while from < to {
            let end = to.min((from.div_euclid(DAY) + 1) * DAY);
            for (pair, amount) in charge.iter() {
                let cost = rate(&pair.resource, amount).saturating_mul((end - from).into());
                let sums = match column {
                    Column::Used => (cost, 0),
                    Column::Unused => (-cost, 0),
                    Column::Preempted => (0, cost),
                };
                self.credit((Period::day(date(from)), pair.clone()), sums);
            }
            from = end;
        }
    }

    pub(super) fn used(&self) -> impl Iterator<Item = (Period, &Pair, i128)> {
        self.0.iter().map(|((period, pair), (used, _))| (*period, pair, *used))
    }

    pub(super) fn into_lines(mut self, now: Second) -> Vec<UsageLine> {
        let is_day = |period: &Period| period.first == period.last;
        while let Some(month) = self.0.keys().find(|it| is_day(&it.0)).map(|it| Period::month_of(it.0.first))
            && (month.last < date(now - DAYS_KEPT * DAY)
                || (self.0.len() > MOST_LINES && month.last < date(now - 7 * DAY)))
        {
            let days: Vec<_> = self.0.extract_if(.., |(day, _), _| is_day(day) && day.last <= month.last).collect();
            days.into_iter().for_each(|((_, pair), sums)| self.credit((month, pair), sums));
        }
        let line = |((period, Pair { flavor, resource }), (used, preempted)): (_, (i128, i128))| UsageLine {
            period,
            flavor,
            resource,
            seconds: Decimal(used.min(LARGEST)),
            preempted_seconds: Decimal(preempted.clamp(0, used.min(LARGEST))),
        };
        self.0.into_iter().filter(|(_, (used, _))| *used > 0).map(line).collect()
    }
}

/// The most that the stored form holds.
const LARGEST: i128 = 10_i128.pow(31) - 1;

/// Times for which usage is estimated: in order, and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Doubts(Vec<(Second, Second)>);

impl Doubts {
    pub(super) fn read(intervals: &[Interval]) -> Self {
        let mut doubts = Self::default();
        for (from, to) in intervals.iter().filter_map(|it| it.from.get().zip(it.to.get())) {
            doubts.add(from.as_second(), to.as_second());
        }
        doubts
    }

    pub(super) fn add(&mut self, mut from: Second, mut to: Second) {
        for (start, end) in self.0.extract_if(.., |(start, end)| *start <= to && from <= *end).collect::<Vec<_>>() {
            (from, to) = (from.min(start), to.max(end));
        }
        self.0.insert(self.0.partition_point(|(start, _)| *start < from), (from, to));
        if self.0.len() > MOST_INTERVALS {
            self.0[0].1 = self.0.remove(1).1;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn drop_within(&mut self, other: &Self) {
        self.0.retain(|(from, to)| !other.0.iter().any(|(start, end)| start <= from && to <= end));
    }

    pub(super) fn intervals_with(&self, other: &Self) -> Vec<Interval> {
        let mut all = self.clone();
        other.0.iter().for_each(|(from, to)| all.add(*from, *to));
        all.0.into_iter().map(|(from, to)| Interval { from: instant(from).into(), to: instant(to).into() }).collect()
    }
}
