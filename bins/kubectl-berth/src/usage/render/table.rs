//! A usage report as text: a table of its rows, and one of its totals.

use berth_core::quantity::is_in_bytes;
use jiff::civil::Date;

use super::Hours;
use crate::screen::{Line, Page};
use crate::usage::money::Currency;
use crate::usage::query::{Dimension, UsageQuery};
use crate::usage::report::{Report, UsageRow};
use crate::usage::totals::Total;

const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: i64 = 31;
const HOURS: Hours = Hours { decimals: 2 };

pub(in crate::usage) fn table(report: &Report, query: &UsageQuery, has_rows: bool) -> Page {
    let booked = report.booked_through.map(|time| format!(", booked through {time}")).unwrap_or_default();
    let mut page = Page::default();
    page.push(format!("Usage from {} to {} (UTC){booked}", query.first, query.last));
    page.push("");
    if report.rows.is_empty() {
        page.push(
            query
                .namespace
                .map_or("Nothing is booked.".into(), |it| format!("Nothing is booked in namespace {it}. Try -A.")),
        );
    } else {
        if has_rows {
            page.table(rows(report, query));
            page.push("");
        }
        let overall = Total::overall(report);
        page.push("Total hours");
        page.table(totals(&overall, report, query));
        if report.currency.is_some() && overall.cost().is_some() && overall.unpriced_rows() > 0 {
            page.push("* Without the rows that have no price");
        }
    }
    for ([queue, namespace, local], from, to) in &report.estimated {
        let whose = if queue.is_empty() { "all queues".into() } else { format!("{namespace}/{local} in {queue}") };
        page.push(format!("~ Estimated from {from} to {to}: {whose}"));
    }
    page
}

/// The rows, or else the totals, with no heading and no note.
pub(in crate::usage) fn bare_table(report: &Report, query: &UsageQuery, has_rows: bool) -> Page {
    let lines = if has_rows { rows(report, query) } else { totals(&Total::overall(report), report, query) };
    let mut page = Page::default();
    page.table(lines.into_iter().skip(1).collect());
    page
}

fn rows(report: &Report, query: &UsageQuery) -> Vec<Vec<Line>> {
    let (columns, currency) = (query.columns(), report.currency.as_ref());
    let mut headings: Vec<Line> = columns.iter().map(|column| column.heading().into()).collect();
    headings.extend(["HOURS", "PREEMPTED"].map(Line::right_aligned));
    headings.extend(currency.map(cost_heading));
    headings.push("BY DAY".into());
    let mut lines = vec![headings];
    for (key, row) in &report.rows {
        let name = |column: &Dimension| match column {
            Dimension::Resource => with_unit(&key.resource),
            _ => key.get(column).as_str().into(),
        };
        let mut cells: Vec<_> = columns.iter().map(name).collect();
        cells.push(marked("~", row.is_estimated, &HOURS.of(&key.resource, row.used)));
        cells.push(Line::right_aligned(HOURS.of(&key.resource, row.preempted)));
        cells.extend(currency.map(|it| Line::right_aligned(row.cost.map_or("-".into(), |cost| it.format(cost)))));
        cells.push(chart(row, query).into());
        lines.push(cells);
    }
    lines
}

fn totals(overall: &Total, report: &Report, query: &UsageQuery) -> Vec<Vec<Line>> {
    let (resources, currency) = (overall.resources(), report.currency.as_ref());
    let mut headings = vec![query.totalled_by().map(Dimension::heading).unwrap_or_default().into()];
    headings.extend(resources.iter().map(|resource| Line::right_aligned("").and(with_unit(resource))));
    headings.extend(currency.map(cost_heading));
    let line = |name: &str, total: &Total| {
        let mut cells = vec![name.into()];
        cells.extend(resources.iter().map(|it| marked("~", total.is_estimated(), &HOURS.of_total(it, total))));
        cells.extend(currency.map(|currency| match total.cost() {
            Some(cost) => marked("*", total.unpriced_rows() > 0, &currency.format(cost)),
            None => Line::right_aligned("-"),
        }));
        cells
    };
    let groups = query.totalled_by().into_iter().flat_map(|by| overall.split(by));
    let groups = groups.map(|(name, total)| line(name, &total));
    [headings].into_iter().chain(groups).chain([line("TOTAL", overall)]).collect()
}

fn with_unit(resource: &str) -> Line {
    Line::from(resource).and(if is_in_bytes(resource) { " (Gi)" } else { "" })
}

fn marked(mark: &str, is_marked: bool, figure: &str) -> Line {
    Line::right_aligned(if is_marked { mark } else { "" }).and(figure)
}

fn cost_heading(currency: &Currency) -> Line {
    Line::right_aligned(currency.code().map_or("COST".into(), |code| format!("COST ({code})")))
}

/// The BY DAY column: one bar for each day, or for several days if there are more than [`MAX_BARS`].
fn chart(row: &UsageRow, query: &UsageQuery) -> String {
    let offset = |day: Date| day.duration_since(query.first).as_hours() / 24;
    let days = offset(query.last) + 1;
    let width = (days - 1) / MAX_BARS + 1;
    let bar = |index: i64| {
        let share = |(period, used): (&berth_api::ledger::Period, &i128)| {
            let (from, to) = (offset(period.first), offset(period.last) + 1);
            used * i128::from((to.min((index + 1) * width) - from.max(index * width)).max(0)) / i128::from(to - from)
        };
        row.periods.iter().map(share).sum::<i128>()
    };
    let sums: Vec<_> = (0..=(days - 1) / width).map(bar).collect();
    let highest = sums.iter().copied().max().unwrap_or(0).max(1);
    sums.into_iter().map(|sum| BARS[usize::try_from((sum * 8 + highest - 1) / highest).unwrap_or(0)]).collect()
}
