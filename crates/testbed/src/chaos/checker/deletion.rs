//! The check that nothing is cleaned up before it has finished and its TTL has passed.

use serde_json::Value;

use super::{Findings, Transition, is_deleted, kind, name, owner, second};
use crate::chaos::load::{CANCELLED, TTL};
use crate::client::text;
use crate::objects::{condition, is_true};

pub(in crate::chaos) fn finished_at(object: &Value) -> Option<i64> {
    let state = &object["status"]["state"];
    if ["Completed", "Failed", "Terminated"].contains(&text(&state["phase"])) {
        return second(&state["lastTransitionTime"]);
    }
    let end = ["Complete", "Completed", "Failed", "Finished"].into_iter().find(|end| is_true(object, end))?;
    // Use the condition, because a Job's `completionTime` can be earlier, from when its pods were still stopping.
    second(&condition(object, end)["lastTransitionTime"])
}

pub(super) fn check(&Transition { before, after, seen_at, .. }: &Transition, findings: &mut Findings) {
    let annotations = &before["metadata"]["annotations"];
    let is_work = ["Job", "JobSet", "gang", "Workload"].contains(&kind(before)) && owner(before).is_empty();
    if !is_work || is_deleted(before) || !is_deleted(after) || annotations[CANCELLED].is_string() {
        return;
    }
    findings.count("clean-ups");
    let Some(finish) = finished_at(before) else {
        return findings.violations.push(format!("Unfinished work deleted: {}", name(before)));
    };
    let ttl = text(&annotations[TTL]).trim_end_matches('s').parse::<i64>();
    let deleted_at = second(&after["metadata"]["deletionTimestamp"]).unwrap_or(seen_at);
    findings.require(ttl.is_ok_and(|ttl| finish + ttl <= deleted_at), || format!("Deleted too soon: {}", name(before)));
}
