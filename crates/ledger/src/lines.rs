//! The lines of one record.
//!
//! A record's lines lie over those of its archive. Each is the whole figure for its period, and stands in for all that
//! the archive has of that period. So a line may be in both at once, and nothing counts twice while it is moved.

use std::collections::BTreeMap;

use berth_api::ledger::{Decimal, Period, UsageLine};
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};
use jiff::civil::Date;

use crate::units::{DAY, date, midnight, rate};

/// A month keeps its days for this long after its end.
const DAYS_KEPT: Second = 62;
/// Past this many lines, about 250 kB, the oldest days fold early.
const MOST_LINES: usize = 2000;
/// The most that the stored form holds.
const LARGEST: i128 = 10_i128.pow(31) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Used,
    /// Takes back what was counted before its end was known.
    Unused,
    Preempted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Figures {
    used: i128,
    preempted: i128,
}

impl Figures {
    fn plus(self, other: Self) -> Self {
        Self { used: self.used.saturating_add(other.used), preempted: self.preempted.saturating_add(other.preempted) }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lines(BTreeMap<FlavorResource, BTreeMap<Period, Figures>>);

fn is_day(period: &Period) -> bool {
    period.first == period.last
}

impl Lines {
    pub(crate) fn read(lines: &[UsageLine]) -> Self {
        let mut all = Self::default();
        for UsageLine { period, flavor, resource, seconds, preempted_seconds } in lines {
            let pair = FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
            all.credit(&pair, *period, Figures { used: seconds.0, preempted: preempted_seconds.0 });
        }
        all
    }

    /// In the order of periods.
    pub(crate) fn into_stored(self) -> Vec<UsageLine> {
        let line = |(pair, period, figures): (&FlavorResource, Period, Figures)| UsageLine {
            period,
            flavor: pair.flavor.clone(),
            resource: pair.resource.clone(),
            seconds: Decimal(figures.used),
            preempted_seconds: Decimal(figures.preempted),
        };
        let mut lines: Vec<_> = self.iter().map(line).collect();
        lines.sort_by_key(|line| line.period);
        lines
    }

    fn iter(&self) -> impl Iterator<Item = (&FlavorResource, Period, Figures)> {
        self.0.iter().flat_map(|(pair, lines)| lines.iter().map(move |(period, figures)| (pair, *period, *figures)))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    fn has(&self, pair: &FlavorResource, period: Period) -> bool {
        self.0.get(pair).is_some_and(|lines| lines.contains_key(&period))
    }

    /// The lines that lie inside a period, but for those of zero.
    fn within(&self, pair: &FlavorResource, period: Period) -> impl Iterator<Item = (Period, Figures)> {
        let range = Period::day(period.first)..=Period::day(period.last).max(period);
        let lines = self.0.get(pair).into_iter().flat_map(move |lines| lines.range(range.clone()));
        lines.filter(|(_, figures)| figures.used > 0).map(|(period, figures)| (*period, *figures))
    }

    fn credit(&mut self, pair: &FlavorResource, period: Period, more: Figures) {
        let figures = self.0.entry(pair.clone()).or_default().entry(period).or_default();
        *figures = figures.plus(more);
    }

    fn clear(&mut self, pair: &FlavorResource, period: Period) {
        if let Some(lines) = self.0.get_mut(pair) {
            lines.retain(|own, _| own.first < period.first || period.last < own.last);
        }
    }

    pub(crate) fn filtered(&self, is_kept: impl Fn(Period) -> bool) -> Self {
        let mut kept = Self::default();
        self.iter().filter(|it| is_kept(it.1)).for_each(|(pair, period, figures)| kept.credit(pair, period, figures));
        kept
    }

    /// All that these lines and their archive hold together.
    pub(crate) fn over(&self, archived: &Self) -> Self {
        let mut all = archived.clone();
        self.iter().for_each(|(pair, period, _)| all.clear(pair, period));
        self.iter().filter(|it| it.2.used > 0).for_each(|(pair, period, figures)| all.credit(pair, period, figures));
        all
    }

    /// Makes a period one line of these, which holds all that they and the archive have of it.
    fn take_up(&mut self, archived: &Self, pair: &FlavorResource, period: Period) {
        if !self.has(pair, period) {
            let own = self.0.get(pair).into_iter().flatten().filter(|(own, _)| Period::month_of(own.first) == period);
            let others = archived.within(pair, period).filter(|(day, _)| !self.has(pair, *day));
            let sum = own.map(|it| *it.1).chain(others.map(|it| it.1)).fold(Figures::default(), Figures::plus);
            self.clear(pair, period);
            self.credit(pair, period, sum);
        }
    }

    pub(crate) fn add(&mut self, archived: &Self, column: Column, usage: &Usage, mut from: Second, to: Second) {
        while from < to {
            let end = to.min(midnight(from) + DAY);
            for (pair, amount) in usage.iter() {
                let cost = rate(&pair.resource, amount).saturating_mul((end - from).into());
                let figures = match column {
                    Column::Used => Figures { used: cost, preempted: 0 },
                    Column::Unused => Figures { used: -cost, preempted: 0 },
                    Column::Preempted => Figures { used: 0, preempted: cost },
                };
                let month = Period::month_of(date(from));
                let is_folded = self.has(pair, month) || archived.has(pair, month);
                let period = if is_folded { month } else { Period::day(date(from)) };
                self.take_up(archived, pair, period);
                self.credit(pair, period, figures);
            }
            from = end;
        }
    }

    /// Turns the days of old months into one line each. An archive follows when those lines reach it.
    pub(crate) fn fold_old_months(&mut self, archived: &Self, now: Second) {
        let is_crowded = self.count().max(archived.count()) > MOST_LINES;
        let oldest_day = |lines: &Self| lines.0.values().filter_map(|it| it.keys().copied().find(is_day)).min();
        let Some(oldest) = oldest_day(self).into_iter().chain(oldest_day(archived)).min() else { return };
        let mut kept_from = date(now - DAYS_KEPT * DAY).first_of_month();
        if is_crowded && let Ok(next_month) = oldest.first.last_of_month().tomorrow() {
            kept_from = kept_from.max(next_month.min(date(now - 7 * DAY).first_of_month()));
        }
        if kept_from <= oldest.first {
            return;
        }
        let days = self.iter().chain(archived.iter()).filter(|(_, it, _)| is_day(it) && it.first < kept_from);
        for (pair, day) in days.map(|(pair, day, _)| (pair.clone(), day)).collect::<Vec<_>>() {
            let month = Period::month_of(day.first);
            self.take_up(archived, &pair, month);
            if let Some(figures) = self.0.get_mut(&pair).and_then(|lines| lines.remove(&day)) {
                self.credit(&pair, month, figures);
            }
        }
    }

    /// What a record has to store: the lines that its archive does not have as they are.
    pub(crate) fn beyond(mut self, archived: &Self) -> Self {
        for figures in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            figures.used = figures.used.clamp(0, LARGEST);
            figures.preempted = figures.preempted.clamp(0, figures.used);
        }
        let mut kept = Self::default();
        for (pair, period, figures) in self.iter() {
            let month = Period::month_of(period.first);
            let scope = if self.has(pair, month) { month } else { period };
            if !self.within(pair, scope).eq(archived.within(pair, scope)) {
                kept.credit(pair, period, figures);
            }
        }
        kept
    }

    /// What these lines add to their archive.
    pub(crate) fn sums_over(&self, archived: &Self) -> RunningSums {
        let mut sums = RunningSums::default();
        for (pair, lines) in &self.0 {
            let (mut sum, own) = (0_i128, sums.0.entry(pair.clone()).or_default());
            for (period, figures) in lines.iter().rev() {
                let is_in_own_month = is_day(period) && self.has(pair, Period::month_of(period.first));
                let replaced = archived.within(pair, *period).filter(|_| !is_in_own_month);
                sum = replaced.fold(sum.saturating_add(figures.used), |sum, it| sum.saturating_sub(it.1.used));
                own.insert(period.first, sum);
            }
        }
        sums
    }
}

/// For each pair and day, the usage from that day on, so that a sum over any length of time is one look-up.
#[derive(Default)]
pub(crate) struct RunningSums(BTreeMap<FlavorResource, BTreeMap<Date, i128>>);

impl RunningSums {
    pub(crate) fn since(&self, first: Date) -> impl Iterator<Item = (&FlavorResource, i128)> {
        self.0.iter().map(move |(pair, sums)| (pair, sums.range(first..).next().map_or(0, |(_, sum)| *sum)))
    }
}
