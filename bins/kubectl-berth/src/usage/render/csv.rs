//! A usage report as CSV. The rows and the totals are never in one file, so that a column can be summed.

use berth_api::ledger::Decimal;
use berth_core::quantity::is_in_bytes;

use super::Hours;
use crate::usage::query::{Dimension, UsageQuery};
use crate::usage::report::Report;
use crate::usage::totals::Total;

const HOURS: Hours = Hours { decimals: 4 };

/// The rows. Programs rely on the columns' positions, so a new column goes at the end.
pub(in crate::usage) fn csv(report: &Report, query: &UsageQuery) -> String {
    use Dimension::{ClusterQueue, Day, Flavor, Label, LocalQueue, Namespace, Resource};
    let (names, label) = ([ClusterQueue, Namespace, LocalQueue, Flavor, Resource], query.label().cloned().map(Label));
    let currency = report.currency.as_ref();
    let mut headings: Vec<_> = names.iter().map(Dimension::column).collect();
    headings.extend(["resource_seconds", "preempted_seconds", "estimated", "day"]);
    headings.extend(currency.map(|_| "cost"));
    headings.extend(["hours", "preempted_hours", "unit"]);
    headings.extend(currency.map(|_| "currency"));
    headings.extend(label.as_ref().map(Dimension::column));
    let mut text = line(headings);
    for (key, row) in &report.rows {
        let mut cells: Vec<_> = names.iter().map(|it| key.get(it).to_string()).collect();
        cells.extend([row.used, row.preempted].map(|usage| Decimal(usage).to_string()));
        cells.extend([row.is_estimated.to_string(), key.get(&Day).to_string()]);
        cells.extend(currency.map(|currency| row.cost.map(|cost| currency.format(cost)).unwrap_or_default()));
        cells.extend([row.used, row.preempted].map(|usage| HOURS.of(&key.resource, usage)));
        cells.push(unit(&key.resource).into());
        cells.extend(currency.map(|currency| currency.code().unwrap_or_default().into()));
        cells.extend(label.as_ref().map(|label| key.get(label).to_string()));
        text += &line(cells);
    }
    text
}

/// The totals: a row for each team, and a last one for all. The resources come last, since they vary.
pub(in crate::usage) fn totals_csv(report: &Report, query: &UsageQuery) -> String {
    let overall = Total::overall(report);
    let (resources, currency) = (overall.resources(), report.currency.as_ref());
    let mut headings = vec![query.totalled_by().map_or("name", Dimension::column), "since", "until", "estimated"];
    headings.extend(currency.into_iter().flat_map(|_| ["cost", "currency", "unpriced_rows"]));
    let of_resources = resources.iter().map(|resource| format!("{resource} {}", unit(resource)));
    let row = |name: &str, total: &Total| {
        let mut cells = vec![name.into(), query.first.to_string(), query.last.to_string()];
        cells.push(total.is_estimated().to_string());
        if let Some(currency) = currency {
            cells.push(total.cost().map(|cost| currency.format(cost)).unwrap_or_default());
            cells.extend([currency.code().unwrap_or_default().into(), total.unpriced_rows().to_string()]);
        }
        cells.extend(resources.iter().map(|resource| HOURS.of_total(resource, total)));
        line(cells)
    };
    let mut text = line(headings.into_iter().map(String::from).chain(of_resources));
    let groups = query.totalled_by().into_iter().flat_map(|by| overall.split(by));
    text.extend(groups.map(|(name, total)| row(name, &total)));
    text + &row("(total)", &overall)
}

fn unit(resource: &str) -> &'static str {
    if is_in_bytes(resource) { "Gi-hours" } else { "hours" }
}

fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().map(|text| cell(text.as_ref())).collect::<Vec<_>>().join(",") + "\n"
}

/// Quotes a CSV cell. Text that starts like a formula gets an apostrophe, since a spreadsheet would run it.
fn cell(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let text = format!("{}{text}", if is_formula { "'" } else { "" });
    if text.contains([',', ';', '"', '\n', '\r', '\t']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
