//! Usage is booked once: the records agree with the Workloads' own timestamps, but for what they mark as estimated.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_core::json::items;
use serde_json::Value;

use super::quota::{cpus, queue};
use super::{Findings, Step, finished_at, holds_quota, kind, name, owner, second, uid};
use crate::chaos::load::{BORROWED_CPUS, NOMINAL_CPUS, RIVALS, STEADY};
use crate::client::text;
use crate::objects::condition;

/// How long a fault can keep a change from a leader.
const STALENESS: i64 = 30;

struct Run {
    workload: String,
    queue: String,
    cpus: i64,
    from: i64,
    to: Option<i64>,
    /// It shrank, or ended by a deletion. Neither leaves a timestamp.
    is_untimed: bool,
}

#[derive(Default)]
pub(super) struct Runs {
    all: Vec<Run>,
    /// Positions in `all`, by the UID of the Workload.
    open: HashMap<String, usize>,
    /// When each job finished, by its UID.
    finishes: HashMap<String, i64>,
}

fn booked(record: &Value) -> i64 {
    items(&record["spec"]["usage"])
        .iter()
        .map(|line| text(&line["seconds"]).parse().unwrap_or(i64::from(i32::MIN)))
        .sum()
}

fn through(record: &Value) -> i64 {
    second(&record["spec"]["bookedThrough"]).unwrap_or(0)
}

impl Runs {
    pub(super) fn check(&mut self, step: &Step, findings: &mut Findings) {
        let (before, after) = (step.before, step.after);
        let changed_at = second(&condition(after, "QuotaReserved")["lastTransitionTime"]);
        match kind(step.object()) {
            "Job" | "JobSet" => self.finishes.extend(finished_at(after).map(|time| (uid(after).into(), time))),
            "Workload" if holds_quota(after) && !holds_quota(before) => {
                self.open.insert(uid(after).into(), self.all.len());
                let (queue, cpus) = (queue(after).into(), cpus(after).cast_signed());
                let (workload, from) = (name(after), changed_at.unwrap_or(0));
                self.all.push(Run { workload, queue, cpus, from, to: None, is_untimed: false });
            }
            "Workload"
                if !holds_quota(after)
                    && let Some(index) = self.open.remove(uid(before)) =>
            {
                let own_end = finished_at(after).or(changed_at);
                let end = own_end.into_iter().chain(self.finishes.get(owner(before)).copied()).min();
                let run = &mut self.all[index];
                (run.to, run.is_untimed) = (
                    Some(end.unwrap_or(step.seen_at).max(run.from)),
                    own_end.is_none() || cpus(before).cast_signed() != run.cpus,
                );
            }
            "UsageRecord" => {
                findings.count("usage writes");
                findings
                    .require(through(before) <= through(after), || format!("Usage unbooked: {}", name(step.object())));
                if after["spec"]["clusterQueue"] == STEADY && self.runs_of(STEADY).all(|run| run.to.is_none()) {
                    let held = self.held(STEADY, through(after));
                    findings.require(booked(after) == held, || format!("Usage misbooked: {STEADY} has held {held}"));
                }
            }
            _ => {}
        }
    }

    pub(super) fn check_at_rest(&self, objects: &BTreeMap<String, Arc<Value>>, findings: &mut Findings) {
        for team in RIVALS.into_iter().chain([STEADY]) {
            let is_its = |it: &&Arc<Value>| kind(it) == "UsageRecord" && it["spec"]["clusterQueue"] == team;
            let record = objects.values().find(is_its).cloned().unwrap_or_default();
            let length = |mark: &Value| second(&mark["to"]).unwrap_or(0) - second(&mark["from"]).unwrap_or(0);
            let marked: i64 = items(&record["spec"]["estimated"]).iter().map(|mark| length(mark) + STALENESS).sum();
            let untimed: i64 = self.runs_of(team).filter(|run| run.is_untimed).map(|run| run.cpus * STALENESS).sum();
            let leeway =
                if team == STEADY { 0 } else { marked * (NOMINAL_CPUS + BORROWED_CPUS).cast_signed() + untimed };
            let (held, booked) = (self.held(team, i64::MAX), booked(&record));
            findings.add("CPU-seconds held", usize::try_from(held).unwrap_or(0));
            findings.add("CPU-seconds by which the books differ", usize::try_from(held.abs_diff(booked)).unwrap_or(0));
            findings.require((held - booked).abs() <= leeway, || {
                let line =
                    |run: &Run| format!("\n{}: {} CPUs from {} to {:?}", run.workload, run.cpus, run.from, run.to);
                format!(
                    "Usage misbooked: {team} held {held}: {record}{}",
                    self.runs_of(team).map(line).collect::<String>()
                )
            });
        }
    }

    fn runs_of(&self, queue: &str) -> impl Iterator<Item = &Run> {
        self.all.iter().filter(move |run| run.queue == queue)
    }

    fn held(&self, queue: &str, until: i64) -> i64 {
        self.runs_of(queue).map(|run| run.cpus * (run.to.unwrap_or(until).min(until) - run.from).max(0)).sum()
    }
}
