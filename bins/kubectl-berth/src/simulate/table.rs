//! Reads a log in CSV.

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_api::Name;
use berth_core::duration;
use berth_core::quantity::{Quantity, is_in_bytes};
use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::log::{Entry, Log, Request, Row, Shape, rounded_up};

/// The separators that spreadsheets and Slurm's `sacct` write.
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the row of headings is looked for.
const MOST_ROWS_ABOVE: usize = 20;

#[derive(PartialEq)]
enum Column {
    Submit,
    Run,
    Limit,
    Queue,
    Priority,
    Pods,
    Resource(Name),
    Unread,
}

impl Column {
    fn of(heading: &str) -> Self {
        match &*heading.to_lowercase() {
            "submit" => Self::Submit,
            "run" => Self::Run,
            "limit" => Self::Limit,
            "queue" => Self::Queue,
            "priority" => Self::Priority,
            "pods" => Self::Pods,
            name @ ("cpu" | "memory" | "ephemeral-storage") => Self::Resource(name.into()),
            _ if is_in_bytes(heading) => Self::Resource(heading.into()),
            name if name.split_once('/').is_some_and(|(domain, _)| domain.contains('.')) => Self::Resource(name.into()),
            _ => Self::Unread,
        }
    }
}

pub(super) fn parse(name: &str, text: &str) -> Result<Log> {
    let (mut reader, headings) = (SEPARATORS.into_iter().find_map(|separator| up_to_headings(text, separator)))
        .with_context(|| format!("{name} has no row of headings with the columns submit and run"))?;
    let columns: Vec<_> = headings.iter().map(Column::of).collect();
    for (index, column) in columns.iter().enumerate().filter(|(_, column)| **column != Column::Unread) {
        ensure!(!columns[..index].contains(column), "{name} has the column {:?} twice", &headings[index]);
    }
    ensure!(
        columns.iter().any(|column| matches!(column, Column::Resource(_))),
        "{name} has no column that is a resource, such as cpu, memory or nvidia.com/gpu"
    );
    let (mut jobs, mut counts_seconds) = (Vec::new(), None);
    let submit = columns.iter().position(|column| *column == Column::Submit).unwrap_or_default();
    for record in reader.records() {
        let record = record.with_context(|| name.to_owned())?;
        if record.iter().any(|cell| !cell.is_empty()) && record != headings {
            let origin = format!("{name}, line {}", line_of(&record, text));
            jobs.push(entry(&record, &headings, &columns, &origin).with_context(|| origin.clone())?);
            let is_number = record.get(submit).and_then(rounded_up).is_some();
            ensure!(
                *counts_seconds.get_or_insert(is_number) == is_number,
                "{origin}: submit must be a number in every row, or a date in every row"
            );
        }
    }
    let unread = headings.iter().zip(&columns).filter(|(name, column)| **column == Column::Unread && !name.is_empty());
    Ok(Log {
        jobs,
        warnings: unread.map(|(heading, _)| format!("{name}: the column {heading:?} is not read")).collect(),
    })
}

/// A reader that has passed the row of headings, and that row, if the text has one with this separator.
fn up_to_headings(text: &str, separator: u8) -> Option<(Reader<&[u8]>, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    let mut reader =
        builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes());
    let has = |record: &StringRecord, column| record.iter().any(|heading| Column::of(heading) == column);
    let mut above = reader.records().take(MOST_ROWS_ABOVE).flatten();
    let headings = above.find(|record| has(record, Column::Submit) && has(record, Column::Run))?;
    Some((reader, headings))
}

/// The line on which a record starts. The reader's position is before any empty lines that it has skipped.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else { return 0 };
    let rest = usize::try_from(position.byte()).ok().and_then(|start| text.as_bytes().get(start..)).unwrap_or_default();
    let skipped = rest.iter().take_while(|byte| b"\r\n".contains(byte)).filter(|byte| **byte == b'\n');
    position.line() + skipped.count() as u64
}

fn entry(record: &StringRecord, headings: &StringRecord, columns: &[Column], origin: &str) -> Result<Entry> {
    let has_surplus = record.iter().skip(columns.len()).any(|cell| !cell.is_empty());
    let is_cut = columns.iter().skip(record.len()).any(|column| *column != Column::Unread);
    ensure!(!has_surplus && !is_cut, "it has {} cells, and there are {} headings", record.len(), columns.len());
    let (mut submitted_at, mut run_seconds) = (None, None);
    let mut row = Row { shape: Shape { pods: 1, ..Shape::default() }, ..Row::default() };
    for ((cell, heading), column) in record.iter().zip(headings).zip(columns).filter(|((cell, _), _)| !cell.is_empty())
    {
        let bad = |expected: &str| anyhow!("{heading} is {cell:?}, which is not {expected}");
        let length = || length_of_time(cell).ok_or_else(|| bad("a length of time such as 5400, 1h30m or 01:30:00"));
        let whole = || i32::try_from(rounded_up(cell)?).ok().filter(|whole| cell.parse() == Ok(f64::from(*whole)));
        match column {
            Column::Submit => {
                submitted_at =
                    Some(time(cell).ok_or_else(|| bad("a number of seconds, or a time such as 2026-01-31T09:00:00Z"))?);
            }
            Column::Run => run_seconds = Some(length()?),
            Column::Limit if cell.eq_ignore_ascii_case("unlimited") => {}
            Column::Limit => {
                row.limit_seconds = Some(
                    Some(length()?).filter(|it| *it > 0).ok_or_else(|| bad("above 0; leave it empty for no limit"))?,
                );
            }
            Column::Queue => row.queue = Some(cell.into()),
            Column::Priority => row.priority = whole().ok_or_else(|| bad("a whole number"))?,
            Column::Pods => {
                row.shape.pods =
                    whole().filter(|it| *it > 0).ok_or_else(|| bad("a whole number above 0"))?.unsigned_abs();
            }
            Column::Resource(name) => {
                let amount = cell.parse::<Quantity>().ok().filter(|it| !it.is_negative());
                if name.contains('/') && amount.is_some_and(|amount| !amount.is_whole()) {
                    return Err(bad("a whole number, as Kubernetes requires of a device"));
                }
                row.shape
                    .requests
                    .insert(name.clone(), amount.ok_or_else(|| bad("a quantity such as 8, 500m or 64Gi"))?);
            }
            Column::Unread => {}
        }
    }
    if row.shape.requests.is_empty() {
        bail!("it requests no resource");
    }
    Ok(Entry {
        origin: origin.into(),
        submitted_at: submitted_at.context("submit is empty")?,
        run_seconds: run_seconds.context("run is empty")?,
        request: Request::Row(row),
    })
}

/// A number of seconds from any start, or a date and time. One without a zone is in UTC.
fn time(text: &str) -> Option<Timestamp> {
    let second = rounded_up(text).or_else(|| {
        let without_zone = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        Some(text.parse::<Timestamp>().ok().or_else(without_zone)?.as_second())
    });
    Timestamp::from_second(second?).ok()
}

/// A number of seconds, a duration with units, or Slurm's `[DAYS-]HH:MM:SS`.
fn length_of_time(text: &str) -> Option<i32> {
    let on_a_clock = || {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let [hours, minutes, seconds] = clock.split(':').collect::<Vec<_>>()[..] else { return None };
        let parts = [(days, 86_400), (hours, 3600), (minutes, 60), (seconds, 1)];
        parts.into_iter().map(|(count, each)| Some(i64::from(count.parse::<u32>().ok()?) * each)).sum()
    };
    let length = rounded_up(text).or_else(on_a_clock).or_else(|| Some(duration::parse_with_days(text).ok()?.as_secs()));
    i32::try_from(length?).ok().filter(|length| *length >= 0)
}
