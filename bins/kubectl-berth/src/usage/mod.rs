//! `kubectl berth usage`.

mod prices;
mod records;
mod render;
mod report;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use berth_api::kueue::{CLUSTER_QUEUE, ClusterQueue};
use berth_api::ledger::{Period, UsageRecord};
use berth_api::{Name, Verbatim};
use berth_runtime::Client;
use jiff::Timestamp;
use jiff::tz::Offset;

use self::prices::Prices;
pub(crate) use self::records::fetch_records;
use self::report::Report;
pub(crate) use self::report::{Dimension, UsageQuery};
use crate::options::NamespaceOptions;
use crate::screen;

#[derive(clap::Args)]
pub(crate) struct UsageOptions {
    /// The first UTC day or month to report, such as 2026-01-15 or 2026-01 [default: the start of the month of --until]
    #[arg(long, value_name = "DATE", value_parser = parse_period)]
    since: Option<Period>,

    /// The last UTC day or month to report, inclusive [default: today]
    #[arg(long, value_name = "DATE", value_parser = parse_period)]
    until: Option<Period>,

    /// Columns to group by; rows are always grouped by resource
    #[arg(long, value_delimiter = ',', default_value = "cluster-queue,namespace,local-queue,flavor")]
    by: Vec<Dimension>,

    /// Add a cost column, from a YAML list of prices with the keys resource, perHour, and optionally flavor and unit
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,

    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: UsageFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum UsageFormat {
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
    Csv,
}

fn parse_period(text: &str) -> Result<Period, String> {
    text.to_owned().try_into()
}

/// The pairs of resource and flavor that have recorded usage, or that a ClusterQueue offers, if ClusterQueues can be
/// read.
async fn known_resources(client: &Client, records: &[UsageRecord]) -> BTreeSet<(Name, Name)> {
    let lines = records.iter().flat_map(|record| &record.spec.usage);
    let mut known: BTreeSet<_> = lines.map(|line| (line.resource.clone(), line.flavor.clone())).collect();
    let queues: Vec<Verbatim> = client.list(CLUSTER_QUEUE, "").await.unwrap_or_default();
    let queues: Vec<ClusterQueue> = queues.iter().map(Verbatim::read).collect::<Result<_, _>>().unwrap_or_default();
    for group in queues.iter().flat_map(|queue| &queue.spec.resource_groups) {
        for flavor in &group.flavors {
            known.extend(group.covered_resources.iter().map(|resource| (resource.clone(), flavor.name.clone())));
        }
    }
    known
}

/// What `usage -o json` prints for `records`, which are joined with their archives.
pub(crate) fn json_report(
    records: &[UsageRecord],
    query: &UsageQuery,
    prices: Option<&Prices>,
) -> anyhow::Result<serde_json::Value> {
    Ok(render::json(&Report::new(records, query, prices)?, query))
}

pub(crate) async fn run(client: &Client, scope: &NamespaceOptions, options: &UsageOptions) -> anyhow::Result<()> {
    let read = |path: &PathBuf| Prices::read(path).with_context(|| format!("cannot use {}", path.display()));
    let prices = options.prices.as_ref().map(read).transpose()?;
    let last = options.until.map_or_else(|| Offset::UTC.to_datetime(Timestamp::now()).date(), |until| until.last);
    let first = options.since.map_or(last.first_of_month(), |since| since.first);
    ensure!(first <= last, "--since ({first}) is after --until ({last})");
    let namespace = scope.namespace_or_all(client.default_namespace());
    let query = UsageQuery { first, last, namespace: Some(&*namespace).filter(|it| !it.is_empty()), by: &options.by };

    let records = fetch_records(client, query.namespace).await?;
    let report = Report::new(&records, &query, prices.as_ref())?;
    if let Some((prices, path)) = prices.as_ref().zip(options.prices.as_ref()) {
        let known = known_resources(client, &records).await;
        prices.check_names(&known, &report.priced).with_context(|| format!("cannot use {}", path.display()))?;
    }
    report.unpriced.iter().for_each(|what| screen::eprint_line(&format!("warning: there is no price for {what}")));
    match options.output {
        UsageFormat::Table => render::table(&report, &query).show(),
        UsageFormat::Json => screen::print(&format!("{:#}\n", json_report(&records, &query, prices.as_ref())?)),
        UsageFormat::Yaml => screen::print(&serde_saphyr::to_string(&json_report(&records, &query, prices.as_ref())?)?),
        UsageFormat::Csv => screen::print(&render::csv(&report)),
    }
}
