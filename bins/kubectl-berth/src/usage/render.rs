//! Formats a usage report as a table, JSON or CSV.

use berth_api::Name;
use berth_api::ledger::Decimal;
use jiff::Timestamp;
use jiff::civil::Date;
use serde_json::{Value, json};

use super::report::{DIMENSIONS, Report, UsageQuery, UsageRow};
use crate::screen::{Line, Page};

const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: i64 = 31;

/// `value / divisor`, to two decimals.
fn rounded(value: i128, divisor: i128) -> String {
    let hundredths = value.saturating_add(divisor / 200) / (divisor / 100);
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}

fn cost(row: &UsageRow) -> Option<String> {
    (!row.lacks_price).then(|| rounded(row.cost, 1_000_000_000))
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

pub(super) fn table(report: &Report, query: &UsageQuery) -> Page {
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
    }
    let line = |names: [String; 6], figures: [String; 3], chart: String| {
        let names =
            names.into_iter().zip(DIMENSIONS).filter(|(_, it)| query.groups_by(*it)).map(|(name, _)| name.into());
        let figures = figures.into_iter().take(2 + usize::from(report.has_prices)).map(Line::right_aligned);
        names.chain(figures).chain([chart.into()]).collect::<Vec<_>>()
    };
    let headings = ["CLUSTERQUEUE", "NAMESPACE", "LOCALQUEUE", "FLAVOR", "RESOURCE", "DAY"].map(String::from);
    let mut lines = vec![line(headings, ["HOURS", "PREEMPTED", "COST"].map(String::from), "BY DAY".into())];
    for (key, row) in &report.rows {
        let mut names = key.each_ref().map(|name| name.to_string());
        let is_bytes = berth_core::quantity::is_in_bytes(&key[4]);
        let hour = 3_600_000 << if is_bytes { 30 } else { 0 };
        names[4] += if is_bytes { " (Gi)" } else { "" };
        let hours = format!("{}{}", if row.is_estimated { "~" } else { "" }, rounded(row.used, hour));
        lines.push(line(
            names,
            [hours, rounded(row.preempted, hour), cost(row).unwrap_or("-".into())],
            chart(row, query),
        ));
    }
    if !report.rows.is_empty() {
        page.table(lines);
    }
    for ([queue, namespace, local], from, to) in &report.estimated {
        let whose = if queue.is_empty() { "all queues".into() } else { format!("{namespace}/{local} in {queue}") };
        page.push(format!("~ Estimated from {from} to {to}: {whose}"));
    }
    page
}

pub(super) fn json(report: &Report, query: &UsageQuery) -> Value {
    let row = |(key, row): (&[Name; 6], &UsageRow)| {
        let periods =
            row.periods.iter().map(|(period, used)| json!({"period": period, "resourceSeconds": Decimal(*used)}));
        let mut fields = json!({
            "resourceSeconds": Decimal(row.used),
            "preemptedSeconds": Decimal(row.preempted),
            "estimated": row.is_estimated,
            "periods": periods.collect::<Vec<_>>(),
        });
        let names = ["clusterQueue", "namespace", "localQueue", "flavor", "resource", "day"].into_iter().zip(key);
        names.filter(|(_, name)| !name.is_empty()).for_each(|(field, name)| fields[field] = json!(name));
        if report.has_prices {
            fields["cost"] = json!(cost(row));
        }
        fields
    };
    let estimate = |([queue, namespace, local], from, to): &([Name; 3], Timestamp, Timestamp)| json!({"clusterQueue": queue, "namespace": namespace, "localQueue": local, "from": from.to_string(), "to": to.to_string()});
    json!({
        "since": query.first.to_string(),
        "until": query.last.to_string(),
        "bookedThrough": report.booked_through.map(|time| time.to_string()),
        "rows": report.rows.iter().map(row).collect::<Vec<_>>(),
        "estimated": report.estimated.iter().map(estimate).collect::<Vec<_>>(),
    })
}

pub(super) fn csv(report: &Report) -> String {
    let mut text =
        "cluster_queue,namespace,local_queue,flavor,resource,resource_seconds,preempted_seconds,estimated,day"
            .to_owned();
    text += if report.has_prices { ",cost\n" } else { "\n" };
    for (key, row) in &report.rows {
        let [names @ .., day] = key.each_ref().map(|name| cell(name));
        let figures =
            [Decimal(row.used).to_string(), Decimal(row.preempted).to_string(), row.is_estimated.to_string(), day];
        let cost = report.has_prices.then(|| cost(row).unwrap_or_default());
        text += &names.into_iter().chain(figures).chain(cost).collect::<Vec<_>>().join(",");
        text.push('\n');
    }
    text
}

/// Quotes a CSV cell. Text that starts like a formula gets an apostrophe, since a spreadsheet would run it.
fn cell(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let text = format!("{}{text}", if is_formula { "'" } else { "" });
    if text.contains([',', ';', '"', '\n', '\r', '\t']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
