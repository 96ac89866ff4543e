//! The `usage` lines of a UsageRecord: one total for each flavor, resource and period, which is a day or a month.
//!
//! A record's line is the whole total for its period, and replaces all that the archive has for that period. So a line
//! may be in both at once, and nothing counts twice while it is being moved.

use std::collections::BTreeMap;

use berth_api::ledger::{Decimal, Period, UsageLine};
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};
use jiff::civil::Date;

use crate::units::{DAY, date, midnight, rate};

/// How many days after its end a month's days are folded into one line.
const DAYS_KEPT: Second = 62;
/// The number of lines, about 250 kB, past which the oldest month is folded as early as 7 days after its end.
const MAX_LINES: usize = 2000;
/// The largest total that a stored [`Decimal`] can hold.
const MAX_TOTAL: i128 = 10_i128.pow(31) - 1;

/// How an interval of usage changes a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// Adds to `seconds`.
    Used,
    /// Subtracts from `seconds`, for usage that was counted before the end of its run was known.
    Reversed,
    /// Adds to `preemptedSeconds`.
    Preempted,
}

/// The `seconds` and `preemptedSeconds` of one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Totals {
    used: i128,
    preempted: i128,
}

impl Totals {
    fn plus(self, other: Self) -> Self {
        Self { used: self.used.saturating_add(other.used), preempted: self.preempted.saturating_add(other.preempted) }
    }
}

/// The lines of one record or archive.
#[derive(Clone, Debug, Default)]
pub(crate) struct UsageLines(BTreeMap<FlavorResource, BTreeMap<Period, Totals>>);

fn is_day(period: &Period) -> bool {
    period.first == period.last
}

impl UsageLines {
    pub(crate) fn read(lines: &[UsageLine]) -> Self {
        let mut all = Self::default();
        for UsageLine { period, flavor, resource, seconds, preempted_seconds } in lines {
            let flavor_resource = FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
            all.credit(&flavor_resource, *period, Totals { used: seconds.0, preempted: preempted_seconds.0 });
        }
        all
    }

    /// The lines in their stored form, sorted by period.
    pub(crate) fn into_stored(self) -> Vec<UsageLine> {
        let line = |(flavor_resource, period, totals): (&FlavorResource, Period, Totals)| UsageLine {
            period,
            flavor: flavor_resource.flavor.clone(),
            resource: flavor_resource.resource.clone(),
            seconds: Decimal(totals.used),
            preempted_seconds: Decimal(totals.preempted),
        };
        let mut lines: Vec<_> = self.iter().map(line).collect();
        lines.sort_by_key(|line| line.period);
        lines
    }

    fn iter(&self) -> impl Iterator<Item = (&FlavorResource, Period, Totals)> {
        self.0.iter().flat_map(|(flavor_resource, lines)| {
            lines.iter().map(move |(period, totals)| (flavor_resource, *period, *totals))
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    fn has(&self, flavor_resource: &FlavorResource, period: Period) -> bool {
        self.0.get(flavor_resource).is_some_and(|lines| lines.contains_key(&period))
    }

    /// The lines that lie inside a period and are not zero.
    fn within(&self, flavor_resource: &FlavorResource, period: Period) -> impl Iterator<Item = (Period, Totals)> {
        let range = Period::day(period.first)..=Period::day(period.last).max(period);
        let lines = self.0.get(flavor_resource).into_iter().flat_map(move |lines| lines.range(range.clone()));
        lines.filter(|(_, totals)| totals.used > 0).map(|(period, totals)| (*period, *totals))
    }

    /// Adds to a line, which is created if need be.
    fn credit(&mut self, flavor_resource: &FlavorResource, period: Period, more: Totals) {
        let totals = self.0.entry(flavor_resource.clone()).or_default().entry(period).or_default();
        *totals = totals.plus(more);
    }

    /// Removes the lines that lie inside a period.
    fn clear(&mut self, flavor_resource: &FlavorResource, period: Period) {
        if let Some(lines) = self.0.get_mut(flavor_resource) {
            lines.retain(|own, _| own.first < period.first || period.last < own.last);
        }
    }

    /// A copy of the lines whose period is accepted.
    pub(crate) fn filtered(&self, is_kept: impl Fn(Period) -> bool) -> Self {
        let mut kept = Self::default();
        self.iter()
            .filter(|it| is_kept(it.1))
            .for_each(|(flavor_resource, period, totals)| kept.credit(flavor_resource, period, totals));
        kept
    }

    /// The lines of a record and its archive together, where the record's replace the archive's.
    pub(crate) fn merged_over(&self, archived: &Self) -> Self {
        let mut all = archived.clone();
        self.iter().for_each(|(flavor_resource, period, _)| all.clear(flavor_resource, period));
        self.iter()
            .filter(|it| it.2.used > 0)
            .for_each(|(flavor_resource, period, totals)| all.credit(flavor_resource, period, totals));
        all
    }

    /// Makes sure that the record has one line for a period. A new one starts with all that the record and the archive
    /// have for that period, since it replaces that.
    fn consolidate(&mut self, archived: &Self, flavor_resource: &FlavorResource, period: Period) {
        if !self.has(flavor_resource, period) {
            let own = self
                .0
                .get(flavor_resource)
                .into_iter()
                .flatten()
                .filter(|(own, _)| Period::month_of(own.first) == period);
            let others = archived.within(flavor_resource, period).filter(|(day, _)| !self.has(flavor_resource, *day));
            let sum = own.map(|it| *it.1).chain(others.map(|it| it.1)).fold(Totals::default(), Totals::plus);
            self.clear(flavor_resource, period);
            self.credit(flavor_resource, period, sum);
        }
    }

    /// Books the holding of `usage` for an interval, to the line of each day or of its month if that has been folded.
    pub(crate) fn add(&mut self, archived: &Self, kind: EntryKind, usage: &Usage, mut from: Second, to: Second) {
        while from < to {
            let end = to.min(midnight(from) + DAY);
            for (flavor_resource, amount) in usage.iter() {
                let cost = rate(&flavor_resource.resource, amount).saturating_mul((end - from).into());
                let totals = match kind {
                    EntryKind::Used => Totals { used: cost, preempted: 0 },
                    EntryKind::Reversed => Totals { used: -cost, preempted: 0 },
                    EntryKind::Preempted => Totals { used: 0, preempted: cost },
                };
                let month = Period::month_of(date(from));
                let is_folded = self.has(flavor_resource, month) || archived.has(flavor_resource, month);
                let period = if is_folded { month } else { Period::day(date(from)) };
                self.consolidate(archived, flavor_resource, period);
                self.credit(flavor_resource, period, totals);
            }
            from = end;
        }
    }

    /// Folds the days of each old month into one line. The archive's days go when that line is copied to it.
    pub(crate) fn fold_old_months(&mut self, archived: &Self, now: Second) {
        let is_crowded = self.count().max(archived.count()) > MAX_LINES;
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
        for (flavor_resource, day) in
            days.map(|(flavor_resource, day, _)| (flavor_resource.clone(), day)).collect::<Vec<_>>()
        {
            let month = Period::month_of(day.first);
            self.consolidate(archived, &flavor_resource, month);
            if let Some(totals) = self.0.get_mut(&flavor_resource).and_then(|lines| lines.remove(&day)) {
                self.credit(&flavor_resource, month, totals);
            }
        }
    }

    /// The lines that a record has to store, which are those that differ from its archive's. Totals are first clamped
    /// to what can be stored.
    pub(crate) fn without_archived(mut self, archived: &Self) -> Self {
        for totals in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            totals.used = totals.used.clamp(0, MAX_TOTAL);
            totals.preempted = totals.preempted.clamp(0, totals.used);
        }
        let mut kept = Self::default();
        for (flavor_resource, period, totals) in self.iter() {
            let month = Period::month_of(period.first);
            let scope = if self.has(flavor_resource, month) { month } else { period };
            if !self.within(flavor_resource, scope).eq(archived.within(flavor_resource, scope)) {
                kept.credit(flavor_resource, period, totals);
            }
        }
        kept
    }

    /// The running sums of what these lines add to their archive: their own totals, less those that they replace.
    pub(crate) fn sums_added_to(&self, archived: &Self) -> RunningSums {
        let mut sums = RunningSums::default();
        for (flavor_resource, lines) in &self.0 {
            let (mut sum, own) = (0_i128, sums.0.entry(flavor_resource.clone()).or_default());
            for (period, totals) in lines.iter().rev() {
                let is_in_own_month = is_day(period) && self.has(flavor_resource, Period::month_of(period.first));
                let replaced = archived.within(flavor_resource, *period).filter(|_| !is_in_own_month);
                sum = replaced.fold(sum.saturating_add(totals.used), |sum, it| sum.saturating_sub(it.1.used));
                own.insert(period.first, sum);
            }
        }
        sums
    }
}

/// For each flavor-resource and day, the usage from that day on. It makes the sum over any period one look-up.
#[derive(Default)]
pub(crate) struct RunningSums(BTreeMap<FlavorResource, BTreeMap<Date, i128>>);

impl RunningSums {
    /// The usage of each flavor-resource from a day on.
    pub(crate) fn since(&self, first: Date) -> impl Iterator<Item = (&FlavorResource, i128)> {
        self.0.iter().map(move |(flavor_resource, sums)| {
            (flavor_resource, sums.range(first..).next().map_or(0, |(_, sum)| *sum))
        })
    }
}
