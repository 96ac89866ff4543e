//! Sums UsageRecords into the rows of a report.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_api::Name;
use berth_api::ledger::{Period, SUMMARY_RECORD, UsageLine, UsageRecord, UsageRecordSpec};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::money::{Currency, ExactAmount};
use super::prices::{Price, Prices};
use super::query::{Dimension, UsageQuery};

/// What stands for the label's value in usage that has none. No label can have this value.
const NO_LABEL: &str = "(none)";

/// What sets a row apart. A dimension that is not grouped by is empty.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey {
    cluster_queue: Name,
    namespace: Name,
    local_queue: Name,
    label: Name,
    flavor: Name,
    pub resource: Name,
    day: Name,
}

impl RowKey {
    fn new(spec: &UsageRecordSpec, line: &UsageLine, label: Name, query: &UsageQuery) -> Self {
        let kept = |dimension, name: &Name| if query.groups_by(&dimension) { name.clone() } else { Name::default() };
        Self {
            cluster_queue: kept(Dimension::ClusterQueue, &spec.cluster_queue),
            namespace: kept(Dimension::Namespace, &spec.namespace),
            local_queue: kept(Dimension::LocalQueue, &spec.local_queue),
            label,
            flavor: kept(Dimension::Flavor, &line.flavor),
            resource: line.resource.clone(),
            day: kept(Dimension::Day, &String::from(line.period).as_str().into()),
        }
    }

    pub(super) fn get(&self, dimension: &Dimension) -> &Name {
        match dimension {
            Dimension::ClusterQueue => &self.cluster_queue,
            Dimension::Namespace => &self.namespace,
            Dimension::LocalQueue => &self.local_queue,
            Dimension::Label(_) => &self.label,
            Dimension::Flavor => &self.flavor,
            Dimension::Resource => &self.resource,
            Dimension::Day => &self.day,
        }
    }
}

/// The figures of one row. Usage is in thousandths of a resource-second.
#[derive(Default)]
pub(super) struct UsageRow {
    pub used: i128,
    pub preempted: i128,
    pub periods: BTreeMap<Period, i128>,
    /// The cost in the currency's smallest unit, if all of the usage has a price.
    pub cost: Option<i128>,
    pub is_estimated: bool,
    /// The usage at each price, and that without one.
    by_price: BTreeMap<Option<Price>, i128>,
}

#[derive(Default)]
pub(super) struct Report {
    pub rows: BTreeMap<RowKey, UsageRow>,
    /// The intervals whose usage is estimated, each with its ClusterQueue, namespace and LocalQueue. Those are empty
    /// for an interval that applies to all queues when no queue has a record.
    pub estimated: BTreeSet<([Name; 3], Timestamp, Timestamp)>,
    pub booked_through: Option<Timestamp>,
    /// The currency of the costs, if there are prices.
    pub currency: Option<Currency>,
    /// The resources and flavors of the lines that have a cost.
    pub priced: BTreeSet<(Name, Name)>,
    /// The resources and flavors that lack a price, each with the first and last day on which it does.
    unpriced: BTreeMap<(Name, Name), Period>,
    /// The months that are stored as one total, and in which a price changes.
    spread_months: BTreeSet<Period>,
}

impl Report {
    pub(super) fn new(records: &[UsageRecord], query: &UsageQuery, prices: Option<&Prices>) -> Result<Self> {
        let mut report = Self { currency: prices.map(|prices| prices.currency.clone()), ..Self::default() };
        let is_asked_for = |(from, to): &(Timestamp, Timestamp)| day(*from) <= query.last && query.first <= day(*to);
        let (summaries, others): (Vec<_>, Vec<_>) = records.iter().partition(|it| &*it.metadata.name == SUMMARY_RECORD);
        report.booked_through = summaries.first().and_then(|summary| summary.spec.booked_through.get());
        let for_all = summaries.iter().flat_map(|summary| &summary.spec.estimated);
        let specs =
            others.iter().map(|it| &it.spec).filter(|it| query.namespace.is_none_or(|own| *own == *it.namespace));
        for spec in specs.clone() {
            let owner = [&spec.cluster_queue, &spec.namespace, &spec.local_queue].map(Name::clone);
            let estimates =
                spec.estimated.iter().chain(for_all.clone()).filter_map(|it| it.from.get().zip(it.to.get()));
            let estimates: Vec<_> = estimates.filter(is_asked_for).collect();
            report.estimated.extend(estimates.iter().map(|(from, to)| (owner.clone(), *from, *to)));
            for line in spec.usage.iter().filter(|it| it.period.first <= query.last && query.first <= it.period.last) {
                let (period, is_by_day) = (line.period, query.groups_by(&Dimension::Day));
                ensure!(
                    query.first <= period.first && period.last <= query.last,
                    "the days of {} are stored as one total, so give --since and --until as whole months",
                    String::from(period)
                );
                let is_estimated = (estimates.iter())
                    .any(|(from, to)| !is_by_day || (day(*from) <= period.last && period.first <= day(*to)));
                let daily_prices = prices.map(|prices| report.daily_prices(line, prices)).unwrap_or_default();
                for (label, used, preempted) in parts(line, query.label()) {
                    let row = report.rows.entry(RowKey::new(spec, line, label, query)).or_default();
                    row.add(period, used, preempted, &daily_prices);
                    row.is_estimated |= is_estimated;
                }
            }
        }
        if specs.count() == 0 {
            let estimates = for_all.filter_map(|it| it.from.get().zip(it.to.get())).filter(is_asked_for);
            report.estimated.extend(estimates.map(|(from, to)| (Default::default(), from, to)));
        }
        if let Some(currency) = &report.currency {
            for (key, row) in &mut report.rows {
                row.cost = row.rounded_cost(currency).with_context(|| format!("cannot price {}", key.resource))?;
            }
        }
        Ok(report)
    }

    /// The price of a line's usage on each of its days. Notes what has a price and what has none.
    fn daily_prices(&mut self, line: &UsageLine, prices: &Prices) -> Vec<Option<Price>> {
        let subject = || (line.resource.clone(), line.flavor.clone());
        let days = line.period.first.series(jiff::Span::new().days(1)).take_while(|day| *day <= line.period.last);
        let price_on = |day: Date| {
            let price = prices.on(day, &line.resource, &line.flavor);
            if price.is_some() {
                self.priced.insert(subject());
            } else {
                let days = self.unpriced.entry(subject()).or_insert(Period::day(day));
                *days = Period { first: days.first.min(day), last: days.last.max(day) };
            }
            price
        };
        let daily: Vec<_> = days.map(price_on).collect();
        if has_changes(&daily) {
            self.spread_months.insert(line.period);
        }
        daily
    }

    /// What the reader of the costs must know.
    pub(super) fn warnings(&self) -> Vec<String> {
        let unpriced = self.unpriced.iter().map(|(subject @ (resource, flavor), days)| {
            let when = match (self.priced.contains(subject), days.first == days.last) {
                (false, _) => String::new(),
                (true, true) => format!(" on {}", days.first),
                (true, false) => format!(" on days from {} to {}", days.first, days.last),
            };
            format!("there is no price for {resource} of flavor {flavor}{when}")
        });
        let spread = self.spread_months.iter().map(|month| {
            format!(
                "a price changes within {}, whose days are stored as one total; the cost is estimated as if every day \
                 had the same usage",
                String::from(*month)
            )
        });
        unpriced.chain(spread).collect()
    }
}

impl UsageRow {
    /// Adds usage, which is spread evenly over the days of its period. `daily_prices` is empty if there are no prices.
    fn add(&mut self, period: Period, used: i128, preempted: i128, daily_prices: &[Option<Price>]) {
        self.used += used;
        self.preempted += preempted;
        *self.periods.entry(period).or_default() += used;
        self.is_estimated |= has_changes(daily_prices);
        let days = daily_prices.len() as i128;
        for (past, price) in (0..).zip(daily_prices) {
            *self.by_price.entry(*price).or_default() += used * (past + 1) / days - used * past / days;
        }
    }

    fn rounded_cost(&self, currency: &Currency) -> Result<Option<i128>> {
        let mut sum = ExactAmount::ZERO;
        for (price, used) in &self.by_price {
            let Some(price) = price else { return Ok(None) };
            sum = sum.plus(*used, price.per_hour, price.unit * 3600).context("the cost is too large")?;
        }
        Ok(Some(currency.round(sum)))
    }
}

fn day(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

fn has_changes(daily_prices: &[Option<Price>]) -> bool {
    daily_prices.iter().any(|price| Some(price) != daily_prices.first())
}

/// A line's usage and preempted usage for each value of a label, or undivided without one. The parts add up to the line.
fn parts(line: &UsageLine, label: Option<&Name>) -> Vec<(Name, i128, i128)> {
    let (mut used_left, mut preempted_left) = (line.seconds.0, line.preempted_seconds.0);
    let Some(key) = label else { return vec![(Name::default(), used_left, preempted_left)] };
    let mut parts = Vec::new();
    for (value, used, preempted) in line.labels.get(key).into_iter().flat_map(|usage| usage.parts()) {
        let (used, preempted) = (used.0.min(used_left), preempted.0.min(preempted_left));
        (used_left, preempted_left) = (used_left - used, preempted_left - preempted);
        parts.push((value.clone(), used, preempted));
    }
    parts.extend((used_left > 0 || preempted_left > 0).then(|| (NO_LABEL.into(), used_left, preempted_left)));
    parts
}
