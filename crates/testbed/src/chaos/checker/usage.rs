//! The check that usage is booked exactly once: the records must agree with the Workloads' own timestamps, except where
//! they are marked as estimated.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_core::json::items;
use serde_json::Value;

use super::gates::workload_name;
use super::quota::{cpus, queue};
use super::{Findings, Transition, finished_at, holds_quota, kind, name, owner, second, uid};
use crate::chaos::load::{BORROWED_CPUS, COHORT_TEAMS, NOMINAL_CPUS, STEADY_CPUS, STEADY_TEAM};
use crate::client::text;
use crate::objects::condition;

/// The most seconds for which a fault can keep a change from reaching a leader.
const STALENESS: i64 = 30;
const ARCHIVE_SUFFIX: &str = "-archive";

/// One period in which a Workload held quota.
#[derive(Clone)]
struct UsageSpan {
    workload: String,
    queue: String,
    cpus: i64,
    from: i64,
    to: Option<i64>,
    /// Whether the Workload shrank or was ended by a deletion, neither of which leaves a timestamp.
    is_untimed: bool,
    /// For a Workload of gated pods, the seconds from the end of its last pod to its own. Its run may be booked until
    /// either, since a pod that has lost its finalizer can be gone before the ledger is written.
    after_pods: i64,
}

#[derive(Clone, Default)]
pub(super) struct UsageChecker {
    all: Vec<UsageSpan>,
    /// The index in `all` of each span that has not ended, by the Workload's UID.
    open: HashMap<String, usize>,
    /// When each job finished, by its UID.
    finishes: HashMap<String, i64>,
    /// When the last pod ended, by the namespace and name of the Workload under which it was started.
    pod_ends: HashMap<String, i64>,
    /// The most seconds that the steady queue's record has ever declared as possibly incomplete.
    steady_max_missing: i64,
}

/// A queue's record and its archive, in that order.
fn records_of<'a>(objects: &'a BTreeMap<String, Arc<Value>>, queue: &str) -> Vec<&'a Value> {
    let is_its = |it: &&Value| kind(it) == "UsageRecord" && text(&it["spec"]["clusterQueue"]) == queue;
    let mut records: Vec<_> = objects.values().map(|it| &**it).filter(is_its).collect();
    records.sort_by_key(|record| name(record).ends_with(ARCHIVE_SUFFIX));
    records
}

/// The total CPU-seconds in a record and its archive. For a day that is in both, the record counts.
fn booked(records: &[&Value]) -> i64 {
    let lines = records.iter().rev().flat_map(|record| items(&record["spec"]["usage"]));
    let seconds = |line: &Value| text(&line["seconds"]).parse().unwrap_or(i64::from(i32::MIN));
    lines.map(|line| (text(&line["period"]), seconds(line))).collect::<HashMap<_, _>>().values().sum()
}

/// The intervals that some records mark as estimated, merged. Each is extended backwards by the time for which a leader
/// may have been behind.
fn marks(records: &[&Value]) -> Vec<(i64, i64)> {
    let stored = records.iter().flat_map(|record| items(&record["spec"]["estimated"]));
    let mut marks: Vec<_> =
        stored.filter_map(|it| Some((second(&it["from"])? - STALENESS, second(&it["to"])?))).collect();
    marks.sort_unstable();
    marks.dedup_by(|next, earlier| {
        let is_joined = next.0 <= earlier.1;
        earlier.1 = if is_joined { earlier.1.max(next.1) } else { earlier.1 };
        is_joined
    });
    marks
}

fn through(record: &Value) -> i64 {
    second(&record["spec"]["bookedThrough"]).unwrap_or(0)
}

impl UsageChecker {
    pub(super) fn check(&mut self, transition: &Transition, findings: &mut Findings) {
        let (before, after) = (transition.before, transition.after);
        let changed_at = second(&condition(after, "QuotaReserved")["lastTransitionTime"]);
        match kind(transition.object()) {
            "Job" | "JobSet" => self.finishes.extend(finished_at(after).map(|time| (uid(after).into(), time))),
            "Pod" => {
                let end = second(&after["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]);
                if let Some(end) = end {
                    let last = self.pod_ends.entry(workload_name(after)).or_default();
                    *last = end.max(*last);
                }
            }
            "Workload" if holds_quota(after) && !holds_quota(before) => {
                self.open.insert(uid(after).into(), self.all.len());
                let (queue, cpus) = (queue(after).into(), cpus(after).cast_signed());
                let (workload, from) = (name(after), changed_at.unwrap_or(0));
                self.all.push(UsageSpan { workload, queue, cpus, from, to: None, is_untimed: false, after_pods: 0 });
            }
            "Workload"
                if !holds_quota(after)
                    && let Some(index) = self.open.remove(uid(before)) =>
            {
                let own_end = finished_at(after).or(changed_at);
                let end = own_end.into_iter().chain(self.finishes.get(owner(before)).copied()).min();
                let span = &mut self.all[index];
                (span.to, span.is_untimed) = (
                    Some(end.unwrap_or(transition.seen_at).max(span.from)),
                    own_end.is_none() || cpus(before).cast_signed() != span.cpus,
                );
                if before["metadata"]["ownerReferences"][0]["kind"] == "Pod" && finished_at(after).is_some() {
                    let last_pod = self.pod_ends.get(&span.workload).copied();
                    span.after_pods = span.to.zip(last_pod).map_or(0, |(to, last)| (to - last.max(span.from)).max(0));
                }
            }
            "UsageRecord" => {
                findings.count("usage writes");
                findings.require(through(before) <= through(after), || {
                    format!("Usage unbooked: {}", name(transition.object()))
                });
                if after["spec"]["clusterQueue"] == STEADY_TEAM && !name(after).ends_with(ARCHIVE_SUFFIX) {
                    self.check_steady(transition, findings);
                }
            }
            _ => {}
        }
    }

    fn check_steady(&mut self, transition: &Transition, findings: &mut Findings) {
        let through = through(transition.after);
        let incomplete_since = second(&transition.after["spec"]["incompleteSince"]).unwrap_or(through);
        self.steady_max_missing = self.steady_max_missing.max(through - incomplete_since);
        if self.spans_of(STEADY_TEAM).all(|span| span.to.is_none()) {
            let held = self.held(STEADY_TEAM, through);
            let lacks = held - booked(&records_of(transition.objects, STEADY_TEAM));
            findings.require((0..=self.steady_max_missing * STEADY_CPUS.cast_signed()).contains(&lacks), || {
                format!("Usage misbooked: {STEADY_TEAM} has held {held}")
            });
        }
    }

    /// The largest error that the estimated intervals excuse. Each covers only the spans that it overlaps, and no more
    /// than the queue could hold in that time.
    fn estimate_bound(&self, queue: &str, marks: &[(i64, i64)]) -> i64 {
        let bound = |&(from, to): &(i64, i64)| {
            let touched = self.spans_of(queue).filter(|span| span.from <= to && span.to.is_none_or(|end| from <= end));
            let of_spans: i64 = touched.map(|span| span.cpus * (to - from.max(span.from))).sum();
            of_spans.min((to - from) * (NOMINAL_CPUS + BORROWED_CPUS).cast_signed())
        };
        marks.iter().map(bound).sum()
    }

    pub(super) fn check_at_rest(&self, objects: &BTreeMap<String, Arc<Value>>, findings: &mut Findings) {
        let head = records_of(objects, "");
        for team in COHORT_TEAMS.into_iter().chain([STEADY_TEAM]) {
            let records = records_of(objects, team);
            let doubt = |span: &UsageSpan| span.cpus * if span.is_untimed { STALENESS } else { span.after_pods };
            let untimed: i64 = self.spans_of(team).map(doubt).sum();
            let leeway = match team {
                STEADY_TEAM => self.steady_max_missing * STEADY_CPUS.cast_signed(),
                _ => self.estimate_bound(team, &marks(&[&records[..], &head].concat())) + untimed,
            };
            let (held, booked) = (self.held(team, i64::MAX), booked(&records));
            findings.add("CPU-seconds held", usize::try_from(held).unwrap_or(0));
            findings
                .add("CPU-seconds by which the ledger differs", usize::try_from(held.abs_diff(booked)).unwrap_or(0));
            findings.require((held - booked).abs() <= leeway, || {
                let line = |span: &UsageSpan| {
                    format!("\n{}: {} CPUs from {} to {:?}", span.workload, span.cpus, span.from, span.to)
                };
                format!(
                    "Usage misbooked: {team} held {held}: {}{}",
                    serde_json::json!([records, head]),
                    self.spans_of(team).map(line).collect::<String>()
                )
            });
        }
    }

    fn spans_of(&self, queue: &str) -> impl Iterator<Item = &UsageSpan> {
        self.all.iter().filter(move |span| span.queue == queue)
    }

    fn held(&self, queue: &str, until: i64) -> i64 {
        self.spans_of(queue).map(|span| span.cpus * (span.to.unwrap_or(until).min(until) - span.from).max(0)).sum()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::with_spec;

    const TEAM: &str = COHORT_TEAMS[0];

    /// Whether these records pass the check, for a span of 2 CPUs from second 1000 to 1100. Each record has one day,
    /// and perhaps an estimated interval.
    fn passes(records: &[(&str, &str, i64, Option<[i64; 2]>)]) -> bool {
        let span = UsageSpan {
            workload: "a".into(),
            queue: TEAM.into(),
            cpus: 2,
            from: 1000,
            to: Some(1100),
            is_untimed: false,
            after_pods: 0,
        };
        let time = |second| jiff::Timestamp::from_second(second).unwrap().to_string();
        let record = |&(name, day, seconds, mark): &(&str, &str, i64, Option<[i64; 2]>)| {
            let estimated: Vec<_> =
                mark.iter().map(|[from, to]| json!({"from": time(*from), "to": time(*to)})).collect();
            let usage = [json!({"period": day, "seconds": seconds.to_string()})];
            let spec = json!({"clusterQueue": if name == "ledger" { "" } else { TEAM }, "usage": usage, "estimated": estimated});
            (name.to_owned(), Arc::new(with_spec("berth.dev/v1alpha1", "UsageRecord", "", name, spec)))
        };
        let mut findings = Findings::default();
        UsageChecker { all: vec![span], ..UsageChecker::default() }
            .check_at_rest(&records.iter().map(record).collect(), &mut findings);
        findings.violations.is_empty()
    }

    #[test]
    fn an_estimate_is_allowed_only_for_the_runs_and_the_time_that_a_mark_touches() {
        assert!(passes(&[("a", "monday", 200, None)]));
        assert!(!passes(&[("a", "monday", 199, None)]));
        assert!(!passes(&[("a", "monday", 199, Some([2000, 3000]))]));
        assert!(passes(&[("a", "monday", 120, Some([1090, 1100]))]));
        assert!(!passes(&[("a", "monday", 119, Some([1090, 1100]))]));
        assert!(passes(&[("a", "monday", 120, None), ("ledger", "", 0, Some([1090, 1100]))]));
    }

    #[test]
    fn an_archive_adds_only_the_days_that_its_record_lacks() {
        assert!(passes(&[("a", "tuesday", 50, None), ("a-archive", "monday", 150, None)]));
        assert!(passes(&[("a", "monday", 200, None), ("a-archive", "monday", 150, None)]));
    }
}
