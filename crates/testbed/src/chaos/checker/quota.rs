//! The check that quota is never handed out twice, and that nothing runs without it. A job uses what it has reserved,
//! or what its pods request if that is more.
//!
//! There is one documented exception: a former leader's late reservation may exceed the quota, but its Job, JobSet
//! or gated pods must not start.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use berth_core::json::items;
use serde_json::Value;

use super::pods::LivePods;
use super::{Findings, Transition, finished_at, is_deleted, kind, name, owner, uid};
use crate::chaos::load::{
    BORROWED_CPUS, COHORT_TEAMS, MAX_TRAP_CPUS, NOMINAL_CPUS, STEADY_CPUS, STEADY_TEAM, TRAP_TEAM,
};
use crate::client::text;
use crate::objects::{QUEUE_LABEL, condition, is_true};

const LIMITS: [(&[&str], u64); 5] = [
    (&COHORT_TEAMS, 2 * NOMINAL_CPUS),
    (&[COHORT_TEAMS[0]], NOMINAL_CPUS + BORROWED_CPUS),
    (&[COHORT_TEAMS[1]], NOMINAL_CPUS + BORROWED_CPUS),
    (&[STEADY_TEAM], STEADY_CPUS),
    (&[TRAP_TEAM], MAX_TRAP_CPUS),
];

pub(in crate::chaos) fn holds_quota(workload: &Value) -> bool {
    is_true(workload, "QuotaReserved") && !is_true(workload, "Finished")
}

pub(super) fn queue(workload: &Value) -> &str {
    text(&workload["status"]["admission"]["clusterQueue"])
}

/// The CPUs that a Workload holds. The load's Workloads have one pod set, which requests whole CPUs.
pub(super) fn cpus(workload: &Value) -> u64 {
    let (status, declared) = (&workload["status"], workload["spec"]["podSets"][0]["count"].as_u64().unwrap_or(1));
    let given = &status["admission"]["podSetAssignments"][0];
    let admitted = given["count"].as_u64().unwrap_or(declared);
    let left = declared.saturating_sub(status["reclaimablePods"][0]["count"].as_u64().unwrap_or(0)).min(admitted);
    let total = text(&given["resourceUsage"]["cpu"]).parse().unwrap_or(u64::from(u32::MAX));
    (total * left).checked_div(admitted).unwrap_or(0)
}

pub(super) fn is_running(job: &Value) -> bool {
    let is_queued = ["Job", "JobSet"].contains(&kind(job)) && job["metadata"]["labels"][QUEUE_LABEL].is_string();
    is_queued && job["spec"]["suspend"] == false && finished_at(job).is_none() && !is_deleted(job)
}

#[derive(Clone, Default)]
pub(super) struct QuotaChecker {
    /// The UIDs of the Workloads whose reservation landed late, and whose job has not started.
    late: HashSet<String>,
    pods: LivePods,
}

impl QuotaChecker {
    pub(super) fn check(&mut self, transition: &Transition, findings: &mut Findings) {
        let (before, after) = (transition.before, transition.after);
        let holder_for = |job: &str| transition.objects.values().find(|it| owner(it) == job && holds_quota(it));
        if self.pods.follow(transition) {
            match transition.holder_of_pod().filter(|_| transition.is_ungating()) {
                Some(workload) => {
                    self.late.remove(uid(workload));
                    let used: u64 = self.pods.all().filter(|pod| pod.job == uid(workload)).map(|pod| pod.cpus).sum();
                    findings.require(used <= cpus(workload), || format!("Ungated without room: {}", name(after)));
                }
                None => findings.count("pods of queued jobs"),
            }
            self.check_limits(transition, findings);
        }
        if holds_quota(after) && !holds_quota(before) {
            findings.count("reservations");
            if transition.is_late {
                findings.count("reservations that landed late");
                self.late.insert(uid(after).into());
            }
            self.check_limits(transition, findings);
        }
        if holds_quota(before) && !holds_quota(after) {
            self.late.remove(uid(before));
            let is_stopped =
                holder_for(owner(before)).is_some() || !transition.find(owner(before)).is_some_and(is_running);
            findings.require(is_stopped, || format!("Running without quota: the job of {}", name(before)));
            let runs_on = |pod| transition.find(pod).is_some_and(|pod| !is_deleted(pod));
            findings.require(!self.pods.uids_under(uid(before)).any(runs_on), || {
                format!("Running without quota: the pods of {}", name(before))
            });
        }
        if is_true(after, "Evicted") && !is_true(before, "Evicted") {
            findings.count(&format!("evictions as {}", text(&condition(after, "Evicted")["reason"])));
        }
        let is_new_pod = before.is_null() && kind(after) == "Pod" && !transition.is_late;
        if is_new_pod && transition.find(owner(after)).is_some_and(|job| kind(job) == "gang" && !is_deleted(job)) {
            findings.require(holder_for(owner(after)).is_some(), || format!("Running without quota: {}", name(after)));
        }
        if is_running(after) && !is_running(before) {
            findings.count("jobs started");
            let Some(workload) = holder_for(uid(after)) else {
                return findings.violations.push(format!("Running without quota: {}", name(after)));
            };
            if self.late.remove(uid(workload)) {
                self.check_limits(transition, findings);
            }
        }
    }

    fn check_limits(&self, transition: &Transition, findings: &mut Findings) {
        for (queues, limit) in LIMITS {
            let holders = transition.objects.values().filter(|it| holds_quota(it) && queues.contains(&queue(it)));
            let mut running = BTreeMap::<&str, u64>::new();
            for pod in self.pods.all().filter(|pod| queues.contains(&&*pod.queue)) {
                *running.entry(&pod.job).or_default() += pod.cpus;
            }
            let used = |it: &Arc<Value>| {
                let of_pods = running.remove(owner(it)).or_else(|| running.remove(uid(it)));
                (name(it), cpus(it).max(of_pods.unwrap_or(0)))
            };
            let mut counted: Vec<_> = holders.filter(|it| !self.late.contains(uid(it))).map(used).collect();
            counted.extend(running.into_iter().map(|(job, cpus)| (format!("the pods of {job}"), cpus)));
            let total: u64 = counted.iter().map(|(_, cpus)| cpus).sum();
            findings.require(total <= limit, || format!("Over-admission: {total} of {limit} CPUs go to {counted:?}"));
        }
    }
}

/// Checks that no queue reports any reservation once all work has ended.
pub(super) fn check_at_rest(objects: &BTreeMap<String, Arc<Value>>, findings: &mut Findings) {
    for queue in objects.values().filter(|it| ["ClusterQueue", "LocalQueue"].contains(&kind(it))) {
        let status = &queue["status"];
        let is_empty = items(&status["flavorsReservation"]).iter().all(|it| it["resources"][0]["total"] == "0");
        findings.require(is_empty && status["reservingWorkloads"] == 0, || format!("Quota is still held: {queue}"));
    }
}
