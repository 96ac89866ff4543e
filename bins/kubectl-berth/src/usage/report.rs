//! Sums UsageRecords into the rows of a report.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use berth_api::Name;
use berth_api::ledger::{Period, SUMMARY_RECORD, UsageRecord};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::prices::Prices;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Dimension {
    #[value(alias = "cluster_queue", alias = "clusterqueue")]
    ClusterQueue,
    Namespace,
    #[value(alias = "local_queue", alias = "localqueue")]
    LocalQueue,
    Flavor,
    Resource,
    Day,
}

/// All dimensions, in the order that they have in a row's key.
pub(super) const DIMENSIONS: [Dimension; 6] = {
    use Dimension::*;
    [ClusterQueue, Namespace, LocalQueue, Flavor, Resource, Day]
};

pub(crate) struct UsageQuery<'a> {
    pub first: Date,
    pub last: Date,
    pub namespace: Option<&'a str>,
    pub by: &'a [Dimension],
}

impl UsageQuery<'_> {
    pub(super) fn groups_by(&self, dimension: Dimension) -> bool {
        dimension == Dimension::Resource || self.by.contains(&dimension)
    }
}

/// The totals of one row. Usage is in thousandths of a resource-second.
#[derive(Default)]
pub(super) struct UsageRow {
    pub used: i128,
    pub preempted: i128,
    pub periods: BTreeMap<Period, i128>,
    /// The cost, in billionths of the currency.
    pub cost: i128,
    pub lacks_price: bool,
    pub is_estimated: bool,
}

#[derive(Default)]
pub(super) struct Report {
    /// The rows by their values of [`DIMENSIONS`]. A dimension that is not grouped by is empty.
    pub rows: BTreeMap<[Name; 6], UsageRow>,
    /// The intervals whose usage is estimated, each with its ClusterQueue, namespace and LocalQueue. Those are empty
    /// for an interval that applies to all queues when no queue has a record.
    pub estimated: BTreeSet<([Name; 3], Timestamp, Timestamp)>,
    pub booked_through: Option<Timestamp>,
    pub has_prices: bool,
    /// The resources and flavors of the lines that have a cost.
    pub priced: BTreeSet<(Name, Name)>,
    pub unpriced: BTreeSet<String>,
}

impl Report {
    pub(super) fn new(records: &[UsageRecord], query: &UsageQuery, prices: Option<&Prices>) -> Result<Self> {
        let mut report = Self { has_prices: prices.is_some(), ..Self::default() };
        let day = |time| Offset::UTC.to_datetime(time).date();
        let is_asked_for = |(from, to): &(Timestamp, Timestamp)| day(*from) <= query.last && query.first <= day(*to);
        let (summaries, others): (Vec<_>, Vec<_>) = records.iter().partition(|it| &*it.metadata.name == SUMMARY_RECORD);
        report.booked_through = summaries.first().and_then(|summary| summary.spec.booked_through.get());
        let for_all = summaries.iter().flat_map(|summary| &summary.spec.estimated);
        for spec in
            others.iter().map(|it| &it.spec).filter(|it| query.namespace.is_none_or(|own| *own == *it.namespace))
        {
            let owner = [&spec.cluster_queue, &spec.namespace, &spec.local_queue].map(Name::clone);
            let estimates =
                spec.estimated.iter().chain(for_all.clone()).filter_map(|it| it.from.get().zip(it.to.get()));
            let estimates: Vec<_> = estimates.filter(is_asked_for).collect();
            report.estimated.extend(estimates.iter().map(|(from, to)| (owner.clone(), *from, *to)));
            for line in spec.usage.iter().filter(|it| it.period.first <= query.last && query.first <= it.period.last) {
                let (period, name) = (line.period, String::from(line.period));
                ensure!(
                    query.first <= period.first && period.last <= query.last,
                    "the days of {name} are stored as one total, so give --since and --until as whole months"
                );
                let mut key = [&owner[0], &owner[1], &owner[2], &line.flavor, &line.resource, &name.as_str().into()]
                    .map(Name::clone);
                key.iter_mut()
                    .zip(DIMENSIONS)
                    .filter(|(_, it)| !query.groups_by(*it))
                    .for_each(|(part, _)| *part = Name::default());
                let row = report.rows.entry(key).or_default();
                row.used += line.seconds.0;
                row.preempted += line.preempted_seconds.0;
                *row.periods.entry(period).or_default() += line.seconds.0;
                let is_by_day = query.groups_by(Dimension::Day);
                row.is_estimated |= estimates
                    .iter()
                    .any(|(from, to)| !is_by_day || (day(*from) <= period.last && period.first <= day(*to)));
                match prices.map(|prices| prices.cost(&line.resource, &line.flavor, line.seconds.0)) {
                    Some(Some(cost)) => {
                        row.cost = row.cost.saturating_add(cost);
                        report.priced.insert((line.resource.clone(), line.flavor.clone()));
                    }
                    Some(None) => {
                        row.lacks_price = true;
                        report.unpriced.insert(format!("{} of flavor {}", line.resource, line.flavor));
                    }
                    None => {}
                }
            }
        }
        if !others.iter().any(|it| query.namespace.is_none_or(|own| *own == *it.spec.namespace)) {
            let estimates = for_all.filter_map(|it| it.from.get().zip(it.to.get())).filter(is_asked_for);
            report.estimated.extend(estimates.map(|(from, to)| (Default::default(), from, to)));
        }
        Ok(report)
    }
}
