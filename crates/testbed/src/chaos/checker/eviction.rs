//! The check that an eviction task is removed only from a version of its binding that allows it, and is otherwise left
//! unchanged.

use berth_core::json::items;
use serde_json::Value;

use super::{Findings, Transition, name, second};
use crate::chaos::load::tasks;

pub(super) fn check(&Transition { before, after, seen_at, .. }: &Transition, findings: &mut Findings) {
    let status = &before["status"];
    let is_replaced = status["schedulerObservedGeneration"] == before["metadata"]["generation"]
        && status["aggregatedStatus"][0]["health"] == "Healthy";
    for task in tasks(before) {
        let (stamp, cluster) = (second(&task["creationTimestamp"]), &task["fromCluster"]);
        if let Some(kept) = tasks(after).iter().find(|it| it["fromCluster"] == *cluster) {
            let is_kept = |field: &str| task[field].is_null() || task[field] == kept[field];
            let is_whole = ["creationTimestamp", "gracePeriodSeconds", "producer", "reason"].into_iter().all(is_kept);
            findings.require(is_whole, || format!("Eviction task changed: {cluster} of {}", name(before)));
            continue;
        }
        findings.count("eviction tasks removed");
        let has_expired =
            stamp.zip(task["gracePeriodSeconds"].as_i64()).is_some_and(|(at, grace)| at + grace <= seen_at);
        let is_only_copy = items(&status["aggregatedStatus"]).iter().any(|it| it["clusterName"] == *cluster);
        let may_go = match task["suppressDeletion"] {
            Value::Bool(is_suppressed) => !is_suppressed,
            _ => is_replaced || (has_expired && !is_only_copy),
        };
        findings.require(stamp.is_some() && may_go, || format!("Eviction task lost: {cluster} of {}", name(before)));
    }
}
