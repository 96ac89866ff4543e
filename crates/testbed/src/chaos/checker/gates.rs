//! The check that a pod loses its gate only under an admitted Workload, and is not stopped while that stays so.

use serde_json::Value;

use super::quota::holds_quota;
use super::{Findings, Transition, is_deleted, kind, name};
use crate::chaos::load::CANCELLED;
use crate::client::text;
use crate::objects::{group_of, is_true};
use crate::racks::HOSTNAME;

pub(in crate::chaos) fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].is_array()
}

pub(in crate::chaos) fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

/// The namespace and name of the Workload under which a pod was started.
pub(super) fn workload_name(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    format!("{}/{}", text(&metadata["namespace"]), text(&metadata["annotations"]["kueue.x-k8s.io/workload"]))
}

impl Transition<'_> {
    pub(super) fn is_ungating(&self) -> bool {
        is_gated(self.before) && !self.after.is_null() && !is_gated(self.after)
    }

    /// The Workload under which the changed pod was started, if it holds quota.
    pub(super) fn holder_of_pod(&self) -> Option<&Value> {
        let wanted = workload_name(self.object());
        self.objects.values().map(|it| &**it).find(|it| holds_quota(it) && name(it) == wanted)
    }
}

pub(super) fn check(transition: &Transition, findings: &mut Findings) {
    let (before, after) = (transition.before, transition.after);
    if kind(before) != "Pod" {
        return;
    }
    if transition.is_ungating() {
        findings.count(match group_of(after) {
            Some(_) => "pods of groups started",
            None if after["spec"]["nodeSelector"][HOSTNAME].is_string() => "placed pods started",
            None => "single pods started",
        });
        let is_admitted = transition.holder_of_pod().is_some_and(|workload| is_true(workload, "Admitted"));
        findings.require(is_admitted, || format!("Running without quota: {}", name(after)));
    }
    let is_marked = is_true(after, "TerminationTarget") && !is_true(before, "TerminationTarget");
    // A Deployment deletes pods by itself, but only the load and berth delete those of a group.
    let is_cancelled = before["metadata"]["annotations"][CANCELLED].is_string();
    let is_removed = group_of(before).is_some() && is_deleted(after) && !is_deleted(before) && !is_cancelled;
    if (is_marked || is_removed) && !is_gated(before) && !has_ended(before) {
        findings.add("pods stopped", usize::from(is_marked));
        let may_run = transition.holder_of_pod().is_some_and(|it| !is_true(it, "Evicted") && !is_deleted(it));
        findings.require(!may_run, || format!("Admitted pod stopped: {}", name(before)));
    }
}
