//! The `usage` lines of a UsageRecord: one total for each flavor, resource and period, which is a day or a month.
//!
//! A record's line is the whole total for its period, and replaces all that the archive has for that period. So a line
//! may be in both at once, and nothing counts twice while it is being moved.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_api::ledger::{Decimal, Period, UsageLine};
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};
use jiff::civil::Date;

use crate::line_totals::{LineTotals, MAX_LABEL_BYTES, Totals, UsageLabel};
use crate::units::{DAY, date, midnight, rate};

/// How many days after its end a month's days are folded into one line.
const DAYS_KEPT: Second = 62;
/// The number of lines, about 250 kB, past which the oldest month is folded as early as 7 days after its end.
const MAX_LINES: usize = 2000;
/// The size of the label values past which the oldest month is folded as early, so that new values still find room.
const CROWDED_LABEL_BYTES: usize = MAX_LABEL_BYTES / 4 * 3;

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

/// The lines of one record or archive.
#[derive(Clone, Debug, Default)]
pub(crate) struct UsageLines(BTreeMap<FlavorResource, BTreeMap<Period, LineTotals>>);

fn is_day(period: &Period) -> bool {
    period.first == period.last
}

impl UsageLines {
    pub(crate) fn read(lines: &[UsageLine]) -> Self {
        let mut all = Self::default();
        for line in lines {
            let flavor_resource = FlavorResource { flavor: line.flavor.clone(), resource: line.resource.clone() };
            all.credit(&flavor_resource, line.period, &LineTotals::read(line));
        }
        all
    }

    /// The lines in their stored form, sorted by period.
    pub(crate) fn into_stored(self) -> Vec<UsageLine> {
        let line = |(flavor_resource, period, totals): (&FlavorResource, Period, &LineTotals)| UsageLine {
            period,
            flavor: flavor_resource.flavor.clone(),
            resource: flavor_resource.resource.clone(),
            seconds: Decimal(totals.all.used),
            preempted_seconds: Decimal(totals.all.preempted),
            labels: totals.stored_labels(),
        };
        let mut lines: Vec<_> = self.iter().map(line).collect();
        lines.sort_by_key(|line| line.period);
        lines
    }

    fn iter(&self) -> impl Iterator<Item = (&FlavorResource, Period, &LineTotals)> {
        self.0.iter().flat_map(|(flavor_resource, lines)| {
            lines.iter().map(move |(period, totals)| (flavor_resource, *period, totals))
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// About how many bytes the lines' label values take.
    pub(crate) fn label_bytes(&self) -> usize {
        self.iter().map(|(_, _, totals)| totals.label_bytes()).sum()
    }

    fn has(&self, flavor_resource: &FlavorResource, period: Period) -> bool {
        self.0.get(flavor_resource).is_some_and(|lines| lines.contains_key(&period))
    }

    /// The lines that lie inside a period and are not zero.
    fn within(&self, flavor_resource: &FlavorResource, period: Period) -> impl Iterator<Item = (Period, &LineTotals)> {
        let range = Period::day(period.first)..=Period::day(period.last).max(period);
        let lines = self.0.get(flavor_resource).into_iter().flat_map(move |lines| lines.range(range.clone()));
        lines.filter(|(_, totals)| totals.all.used > 0).map(|(period, totals)| (*period, totals))
    }

    /// A line, which is created if need be.
    fn line(&mut self, flavor_resource: &FlavorResource, period: Period) -> &mut LineTotals {
        self.0.entry(flavor_resource.clone()).or_default().entry(period).or_default()
    }

    fn credit(&mut self, flavor_resource: &FlavorResource, period: Period, more: &LineTotals) {
        self.line(flavor_resource, period).merge(more);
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
            .filter(|it| it.2.all.used > 0)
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
            let mut sum = LineTotals::default();
            own.map(|it| it.1).chain(others.map(|it| it.1)).for_each(|totals| sum.merge(totals));
            self.clear(flavor_resource, period);
            self.credit(flavor_resource, period, &sum);
        }
    }

    /// Books the holding of `usage` for an interval, to the line of each day or of its month if that has been folded.
    /// `free_bytes` is the room that is left for label values.
    pub(crate) fn add(
        &mut self,
        archived: &Self,
        kind: EntryKind,
        (usage, label): (&Usage, Option<&UsageLabel>),
        Range { start: mut from, end: to }: Range<Second>,
        free_bytes: &mut usize,
    ) {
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
                self.line(flavor_resource, period).add(totals, label, free_bytes);
            }
            from = end;
        }
    }

    /// Folds the days of each old month into one line. The archive's days go when that line is copied to it.
    pub(crate) fn fold_old_months(&mut self, archived: &Self, archived_label_bytes: usize, now: Second) {
        let is_crowded = self.count().max(archived.count()) > MAX_LINES
            || self.label_bytes().max(archived_label_bytes) > CROWDED_LABEL_BYTES;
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
                self.credit(&flavor_resource, month, &totals);
            }
        }
    }

    /// The lines that a record has to store, which are those that differ from its archive's. Totals are first clamped
    /// to what can be stored.
    pub(crate) fn without_archived(mut self, archived: &Self) -> Self {
        self.0.values_mut().flat_map(BTreeMap::values_mut).for_each(LineTotals::settle);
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
                sum = replaced.fold(sum.saturating_add(totals.all.used), |sum, it| sum.saturating_sub(it.1.all.used));
                own.insert(period.first, sum);
            }
        }
        sums
    }
}

/// For each flavor-resource and day, the usage from that day on. It makes the sum over any period one look-up.
#[derive(Clone, Default)]
pub(crate) struct RunningSums(BTreeMap<FlavorResource, BTreeMap<Date, i128>>);

impl RunningSums {
    /// The usage of each flavor-resource from a day on.
    pub(crate) fn since(&self, first: Date) -> impl Iterator<Item = (&FlavorResource, i128)> {
        self.0.iter().map(move |(flavor_resource, sums)| {
            (flavor_resource, sums.range(first..).next().map_or(0, |(_, sum)| *sum))
        })
    }
}
