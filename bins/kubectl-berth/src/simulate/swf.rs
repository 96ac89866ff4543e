//! Reads a log in the Standard Workload Format of the Parallel Workloads Archive.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::log::{Entry, Log, Request, Row, Shape, rounded_up};

const FIELDS: usize = 18;

pub(super) fn parse(name: &str, text: &str) -> Result<Log> {
    let (mut jobs, mut left_out) = (Vec::new(), 0);
    for (number, line) in (1..).zip(text.lines()) {
        let fields: Vec<_> = line.split(';').next().unwrap_or_default().split_whitespace().collect();
        let origin = format!("{name}, line {number}");
        match entry(&origin, &fields).context(origin) {
            _ if fields.is_empty() => {}
            Ok(Some(job)) => jobs.push(job),
            Ok(None) => left_out += 1,
            Err(error) => return Err(error),
        }
    }
    let warning =
        (left_out > 0).then(|| format!("{name}: jobs left out, as they have no run time or no processors: {left_out}"));
    Ok(Log { jobs, warnings: warning.into_iter().collect() })
}

/// The job of a line, or `None` for one that never ran. The format writes -1 for what is not known.
fn entry(origin: &str, fields: &[&str]) -> Result<Option<Entry>> {
    ensure!(fields.len() == FIELDS, "it has {} fields, and the format has {FIELDS}", fields.len());
    let number = |position: usize, name: &str| {
        let text = fields[position - 1];
        rounded_up(text).with_context(|| format!("field {position}, the {name}, is {text:?}, which is not a number"))
    };
    let positive = |position: usize, name: &str| -> Result<Option<i32>> {
        let known = Some(number(position, name)?).filter(|value| *value > 0).map(i32::try_from).transpose();
        known.ok().with_context(|| format!("field {position}, the {name}, is too large"))
    };
    let submitted_at = Some(number(2, "submit time")?).filter(|time| *time >= 0).map(Timestamp::from_second);
    let submitted_at =
        submitted_at.and_then(Result::ok).context("field 2, the submit time, is negative or too large")?;
    let processors = positive(8, "number of processors asked for")?.or(positive(5, "number of processors")?);
    let limit_seconds = positive(9, "time limit")?;
    Ok(positive(4, "run time")?.zip(processors).map(|(run_seconds, processors)| {
        let shape = Shape { pods: processors.unsigned_abs(), ..Shape::default() };
        let request = Request::Row(Row { limit_seconds, shape, ..Row::default() });
        Entry { origin: origin.into(), submitted_at, run_seconds, request }
    }))
}
