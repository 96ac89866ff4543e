//! `kubectl berth usage`.

mod dates;
mod money;
mod prices;
mod query;
mod records;
mod render;
mod report;
mod totals;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_api::kueue::{CLUSTER_QUEUE, ClusterQueue};
use berth_api::ledger::{UsageLine, UsageRecord};
use berth_api::{Name, Verbatim};
use berth_runtime::Client;
use clap_complete::engine::{ArgValueCandidates, CompletionCandidate};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use self::dates::DateOption;
use self::prices::{KnownResources, Prices};
pub(crate) use self::query::{Dimension, UsageQuery};
pub(crate) use self::records::fetch_records;
use self::report::Report;
use crate::jsonpath::Template;
use crate::options::NamespaceOptions;
use crate::screen;

const EXAMPLES: &str = "\
Examples:
  # This month's usage in your namespace
  kubectl berth usage

  # The last week, for every team
  kubectl berth usage -A --since 7d --by namespace

  # What each team owes for last month, for a spreadsheet
  kubectl berth usage -A --since last-month --until last-month --prices prices.yaml --totals -o csv

  # A quarter by project, if the chart's quota.ledgerLabel is project
  kubectl berth usage -A --since 2026-01 --until 2026-03 --by project,namespace

A price file:
  currency: EUR
  prices:
    - {resource: nvidia.com/gpu, perHour: 2.49}
    - {resource: nvidia.com/gpu, perHour: 1.99, from: 2026-03-01}
    - {resource: memory, unit: 1Gi, perHour: 0.004}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct UsageOptions {
    /// The first UTC day or month to report: 2026-01-15, 2026-01, last-month, or an age such as 7d [default: the start of the month of --until]
    #[arg(long, value_name = "DATE", value_parser = DateOption::parse)]
    since: Option<DateOption>,

    /// The last UTC day or month to report, inclusive, written as for --since [default: today]
    #[arg(long, value_name = "DATE", value_parser = DateOption::parse)]
    until: Option<DateOption>,

    /// Columns to group by, besides the resource: namespace, cluster-queue, local-queue, flavor, day, or the key of the ledger's label. The first gets totals
    #[arg(
        long,
        value_name = "COLUMNS",
        value_delimiter = ',',
        value_parser = Dimension::parse,
        default_value = "namespace,cluster-queue,local-queue,flavor",
        add = ArgValueCandidates::new(|| Dimension::WORDS.map(CompletionCandidate::new).into())
    )]
    by: Vec<Dimension>,

    /// Add costs, from a YAML file of prices with the keys resource, perHour, and optionally flavor, unit, from and until
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,

    /// Show only the totals, for each value of the first column of --by and overall
    #[arg(long)]
    totals: bool,

    /// The output format: table, csv, json, yaml or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT", default_value = "table", value_parser = UsageFormat::parse)]
    #[arg(add = ArgValueCandidates::new(|| UsageFormat::WORDS.map(CompletionCandidate::new).into()))]
    output: UsageFormat,

    /// Print a table or CSV with nothing but its rows
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone)]
enum UsageFormat {
    Table,
    Csv,
    Json,
    Yaml,
    JsonPath(Template),
}

impl UsageFormat {
    const WORDS: [&str; 5] = ["table", "csv", "json", "yaml", "jsonpath="];

    fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('=').unwrap_or((text, "")) {
            ("table" | "wide", "") => Self::Table,
            ("csv", "") => Self::Csv,
            ("json", "") => Self::Json,
            ("yaml", "") => Self::Yaml,
            ("jsonpath", template) if !template.is_empty() => Self::JsonPath(template.parse()?),
            _ => return Err(format!("expected one of {}TEMPLATE", Self::WORDS.join(", "))),
        })
    }
}

/// What `usage -o json` prints for `records`, which are joined with their archives.
pub(crate) fn json_report(
    records: &[UsageRecord],
    query: &UsageQuery,
    prices: Option<&Prices>,
) -> Result<serde_json::Value> {
    Ok(render::json(&Report::new(records, query, prices)?, query))
}

pub(crate) async fn run(client: &Client, scope: &NamespaceOptions, options: &UsageOptions) -> Result<()> {
    let read = |path: &PathBuf| Prices::read(path).with_context(|| format!("cannot use {}", path.display()));
    let prices = options.prices.as_ref().map(read).transpose()?;
    let (first, last) = options.days(Timestamp::now())?;
    let namespace = scope.namespace_or_all(client.default_namespace());
    let namespace = Some(&*namespace).filter(|it| !it.is_empty());
    let mut query = UsageQuery { first, last, namespace, by: &options.by };

    let records = fetch_records(client, namespace).await?;
    if let Some(DateOption::Ago(_)) = options.since {
        query.first = start_of_stored_period(&records, first);
    }
    // A label or a price is no typing mistake if only other namespaces use it. A tenant cannot see those.
    let has_names_to_check = query.label().is_some() || prices.is_some();
    let elsewhere = match namespace.filter(|_| has_names_to_check) {
        Some(_) => fetch_records(client, None).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let known_lines = || lines(&records).chain(lines(&elsewhere));
    check_label(&query, known_lines())?;
    let report = Report::new(&records, &query, prices.as_ref())?;
    let mut warnings = report.warnings();
    if let Some((prices, path)) = prices.as_ref().zip(options.prices.as_ref()) {
        let checked = prices.check_names(&known_resources(client, known_lines()).await, &report.priced);
        warnings.extend(checked.with_context(|| format!("cannot use {}", path.display()))?);
    }
    if query.first != first {
        warnings.push(format!("the report starts on {}, since that month is stored as one total", query.first));
    }
    warnings.iter().for_each(|warning| screen::eprint_line(&format!("warning: {warning}")));

    let data = || {
        let mut data = json_report(&records, &query, prices.as_ref())?;
        data["warnings"] = warnings.clone().into();
        if let Some(fields) = data.as_object_mut().filter(|_| options.totals) {
            fields.remove("rows");
        }
        anyhow::Ok(data)
    };
    match &options.output {
        UsageFormat::Table if options.no_headers => render::bare_table(&report, &query, !options.totals).show(),
        UsageFormat::Table => render::table(&report, &query, !options.totals).show(),
        UsageFormat::Csv => {
            let csv = if options.totals { render::totals_csv(&report, &query) } else { render::csv(&report, &query) };
            screen::print(&csv.split_inclusive('\n').skip(options.no_headers.into()).collect::<String>())
        }
        UsageFormat::Json => screen::print(&format!("{:#}\n", data()?)),
        UsageFormat::Yaml => screen::print(&serde_saphyr::to_string(&data()?)?),
        UsageFormat::JsonPath(template) => screen::print(&template.render(data()?)),
    }
}

impl UsageOptions {
    /// The first and the last day to report.
    fn days(&self, now: Timestamp) -> Result<(Date, Date)> {
        let until = self.until.map(|until| until.period(now)).transpose().context("cannot use --until")?;
        let since = self.since.map(|since| since.period(now)).transpose().context("cannot use --since")?;
        let last = until.map_or_else(|| Offset::UTC.to_datetime(now).date(), |until| until.last);
        let first = since.map_or(last.first_of_month(), |since| since.first);
        ensure!(first <= last, "--since ({first}) is after --until ({last})");
        Ok((first, last))
    }
}

fn lines(records: &[UsageRecord]) -> impl Iterator<Item = &UsageLine> {
    records.iter().flat_map(|record| &record.spec.usage)
}

/// The day itself, or the first of its month if that is stored as one total and so cannot be reported in part.
fn start_of_stored_period(records: &[UsageRecord], day: Date) -> Date {
    let around = lines(records).map(|line| line.period).filter(|period| (period.first..=period.last).contains(&day));
    around.map(|period| period.first).min().unwrap_or(day)
}

/// Refuses a `--by` with a label that nothing is booked by, which is more likely a mistyped column than a wish for rows
/// that all say `(none)`.
fn check_label<'a>(query: &UsageQuery, lines: impl Iterator<Item = &'a UsageLine>) -> Result<()> {
    let known: BTreeSet<_> = lines.flat_map(|line| line.labels.keys()).map(Name::as_str).collect();
    for dimension in query.by {
        let Dimension::Label(key) = dimension else { continue };
        if !known.contains(key.as_str()) {
            let choices: Vec<_> = Dimension::WORDS.into_iter().chain(known).collect();
            bail!(
                "--by {key}: there is no such column, and no usage that you can see is booked by such a label. Choose \
                 from {}, or set the chart's quota.ledgerLabel to book usage by a label from now on",
                choices.join(", ")
            );
        }
        ensure!(query.label() == Some(key), "--by takes one label, since usage is booked by one at a time");
    }
    Ok(())
}

/// The pairs of resource and flavor that have recorded usage, or that a ClusterQueue offers, if ClusterQueues can be
/// read.
async fn known_resources<'a>(client: &Client, lines: impl Iterator<Item = &'a UsageLine>) -> KnownResources {
    let mut pairs: BTreeSet<_> = lines.map(|line| (line.resource.clone(), line.flavor.clone())).collect();
    let queues: Option<Vec<Verbatim>> = client.list(CLUSTER_QUEUE, "").await.ok();
    let readable = queues.iter().flatten().filter_map(|queue| queue.read::<ClusterQueue>().ok());
    for group in readable.flat_map(|queue| queue.spec.resource_groups) {
        for flavor in &group.flavors {
            pairs.extend(group.covered_resources.iter().map(|resource| (resource.clone(), flavor.name.clone())));
        }
    }
    KnownResources { pairs, has_offered: queues.is_some() }
}

#[cfg(test)]
mod tests;
