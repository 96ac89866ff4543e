//! The text output of `simulate`. A figure that was compared is shown as `first → second`.

use berth_quota_rules::{QuotaUse, Waits};
use jiff::SignedDuration;

use super::{Outcome, Run};
use crate::options::View;
use crate::screen::{Line, Page, Style, format_duration, headings};

/// A length of time in its two largest units, such as `4d2h`, since waits that differ by a tenth must look different.
fn length(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        _ if minutes == 0 => format!("{seconds}s"),
        _ if hours == 0 => format!("{minutes}m{:02}s", seconds % 60),
        _ if days == 0 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

fn rounded_length(seconds: f64) -> String {
    length(SignedDuration::try_from_secs_f64(seconds.round()).map_or(i64::MAX, |it| it.as_secs()))
}

/// An amount of a resource, in GiB if it is counted in bytes.
fn amount(resource: &str, units: f64) -> String {
    match berth_core::quantity::is_in_bytes(resource) {
        true => format!("{:.1}Gi", units / f64::from(1 << 30)),
        false => format!("{units:.1}"),
    }
}

/// A column's heading, and how a figure is put in it.
type Column<T> = (&'static str, fn(&T) -> String);

/// A table with a row for each key that any run has. `lead` gives the key as its first cells.
fn table<T>(runs: &[&[T]], names: &[&str], lead: fn(&T) -> Vec<String>, columns: &[Column<T>]) -> Vec<Vec<Line>> {
    let mut keys = Vec::new();
    for key in runs.iter().copied().flatten().map(lead) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let head = headings(names).into_iter().chain(columns.iter().map(|(name, _)| Line::right_aligned(name)));
    let row = |key: &Vec<String>| {
        let found: Vec<_> = runs.iter().map(|rows| rows.iter().find(|row| lead(row) == *key)).collect();
        let cell = |(_, figure): &Column<T>| {
            let mut figures: Vec<_> = found.iter().map(|row| row.map_or("-".into(), figure)).collect();
            figures.dedup();
            Line::right_aligned(figures.join(" → "))
        };
        key.iter().map(Line::from).chain(columns.iter().map(cell)).collect()
    };
    [head.collect()].into_iter().chain(keys.iter().map(row)).collect()
}

const WAIT_COLUMNS: [Column<Waits>; 9] = [
    ("JOBS", |it| it.jobs.to_string()),
    ("MEAN WAIT", |it| rounded_length(it.mean_wait_seconds)),
    ("95% WITHIN", |it| length(it.p95_wait_seconds)),
    ("LONGEST", |it| length(it.longest_wait_seconds)),
    ("SLOWDOWN", |it| format!("{:.1}", it.mean_bounded_slowdown)),
    ("PREEMPTED", |it| it.preemptions.to_string()),
    ("MEDIAN", |it| length(it.median_wait_seconds)),
    ("LOST", |it| length(it.lost_seconds)),
    ("TIMED OUT", |it| it.timed_out.to_string()),
];
/// How many of [`WAIT_COLUMNS`] a table has unless it is wide.
const USUAL_WAIT_COLUMNS: usize = 6;

const QUOTA_COLUMNS: [Column<QuotaUse>; 3] = [
    ("NOMINAL", |it| it.nominal.map_or("unlimited".into(), |nominal| amount(&it.resource, nominal))),
    ("MEAN USE", |it| amount(&it.resource, it.mean_used)),
    ("SHARE", |it| {
        it.nominal.filter(|all| *all > 0.0).map_or("-".into(), |all| format!("{:.1}%", 100.0 * it.mean_used / all))
    }),
];

impl View for Outcome {
    fn page(&self, is_wide: bool) -> Page {
        let mut page = Page::default();
        let each = |text: fn(&Run) -> String| {
            let mut texts: Vec<_> = self.runs.iter().map(text).collect();
            texts.dedup();
            texts.join(" → ")
        };
        let span = each(|run| format_duration(SignedDuration::from_secs(run.report.span_seconds)));
        page.push(format!(
            "{} job{} in {span}, on {}",
            self.jobs,
            if self.jobs == 1 { "" } else { "s" },
            each(|run| run.files.join(", "))
        ));
        page.push("");

        let waits: Vec<_> = self.runs.iter().map(|run| &run.report.waits[..]).collect();
        let lead = |it: &Waits| {
            [it.local_queue.as_deref().or(it.cluster_queue.as_deref()), it.size.as_deref()]
                .map(|it| it.unwrap_or("all").into())
                .into()
        };
        let columns = &WAIT_COLUMNS[..if is_wide { WAIT_COLUMNS.len() } else { USUAL_WAIT_COLUMNS }];
        page.table(table(&waits, &["QUEUE", &format!("SIZE ({})", self.size_resource)], lead, columns));
        page.push("");

        let quota: Vec<_> = self.runs.iter().map(|run| &run.report.quota[..]).collect();
        let lead = |it: &QuotaUse| [&it.cluster_queue, &it.flavor, &it.resource].map(ToString::to_string).into();
        page.table(table(&quota, &["QUEUE", "FLAVOR", "RESOURCE"], lead, &QUOTA_COLUMNS));

        for Run { files, report } in self.runs.iter().filter(|run| !run.report.never_finished.is_empty()) {
            page.push("");
            page.push(
                Style::Warning
                    .of(format!("On {}, these jobs never finish, and are not counted above:", files.join(", "))),
            );
            let line = |it: &berth_quota_rules::LeftOver| format!("  {} {}. {}", it.jobs, it.reason, it.message);
            report.never_finished.iter().for_each(|left| page.push(line(left)));
        }
        page
    }
}
