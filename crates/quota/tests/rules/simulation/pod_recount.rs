//! The invariants of pods that are queued by their gates, recounted from the stored objects alone.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{GROUP_FAST_ADMISSION_ANNOTATION, GROUP_TOTAL_ANNOTATION, SUSPENDING_PARENT_ANNOTATION};

use super::stored::*;
use crate::world::*;

fn pod_set<'a>(list: &'a Value, pod: &Value) -> Option<&'a Value> {
    let wanted = if group(pod).is_some() { role(pod) } else { "main" };
    items(list).iter().find(|it| it["name"] == wanted)
}

fn total(pod: &Value) -> i64 {
    number(&pod["metadata"]["annotations"][GROUP_TOTAL_ANNOTATION])
}

fn is_of_stateful_set(pod: &Value) -> bool {
    pod["metadata"]["annotations"][SUSPENDING_PARENT_ANNOTATION] == "statefulset"
}

/// Checks that each pod that may run has a place of its size in an admitted Workload, and returns the UIDs of those.
pub(super) fn check_ungated_pods_are_admitted(world: &World) -> Vec<&str> {
    let mut taken = BTreeMap::<_, i64>::new();
    for pod in world.all(POD).filter(|pod| is_queued_by_gate(pod) && may_run(pod)) {
        let workload = workload_of(world, pod).filter(|it| holds_quota(it) && is_true(it, "Admitted"));
        let workload = workload.unwrap_or_else(|| panic!("{} is ungated without an admitted Workload", name(pod)));
        let given = pod_set(&workload["status"]["admission"]["podSetAssignments"], pod).unwrap();
        let (places, reserved) = (number(&given["count"]), number(&given["resourceUsage"]["cpu"]));
        let taken = taken.entry((uid(workload), given["name"].as_str())).or_default();
        *taken += 1;
        assert!(*taken <= places && cpus(pod) * places <= reserved, "{} has no place in {given}", name(pod));
    }
    taken.into_keys().map(|(workload, _)| workload).collect()
}

/// The gated pods that have at some time been fit to delete. The engine may act on any earlier state.
#[derive(Default)]
pub(super) struct Expendable {
    /// By UID, the most pods of its role that have been ahead of a gated pod.
    most_ahead: BTreeMap<String, usize>,
    uids: BTreeSet<String>,
}

impl Expendable {
    pub(super) fn observe(&mut self, world: &World) {
        for pod in world.all(POD).filter(|pod| is_gated(pod) && !is_deleted(pod)) {
            let peers = group(pod).into_iter().flat_map(|group| members(world, group));
            let ahead = peers.filter(|it| role(it) == role(pod) && has_place(it));
            let ahead = ahead.filter(|it| !is_gated(it) || name(it) < name(pod)).count();
            let most = self.most_ahead.entry(uid(pod).into()).or_default();
            *most = ahead.max(*most);
            let is_full = |set: &Value| usize::try_from(number(&set["count"])).unwrap() <= *most;
            let has_no_place = |it: &Value| is_deleted(it) || pod_set(&it["spec"]["podSets"], pod).is_some_and(is_full);
            if workload_of(world, pod).is_some_and(has_no_place) {
                self.uids.insert(uid(pod).into());
            }
        }
    }

    /// Checks that the engine had reason to delete a pod, or to mark it for that. `pod` is as it was before.
    pub(super) fn check_stop(&self, world: &World, pod: &Value) {
        let lets_run = |it: &Value| holds_quota(it) && !is_true(it, "Evicted") && !is_deleted(it);
        let has_reason = match is_gated(pod) {
            // A StatefulSet makes a gated pod again if it wants it.
            true => self.uids.contains(uid(pod)) || is_of_stateful_set(pod),
            // Its place in a topology has failed before it was bound there.
            false if pod["spec"]["nodeName"].is_null() && chosen_node(pod).is_some() => true,
            false => !workload_of(world, pod).is_some_and(lets_run),
        };
        assert!(has_reason, "{pod} was stopped without a reason");
    }
}

/// Whether a gated pod is one of those that a Workload was made for.
fn fits(pod: &Value, workload: &Value) -> bool {
    let pod_sets = &workload["spec"]["podSets"];
    let count: i64 = items(pod_sets).iter().map(|set| number(&set["count"])).sum();
    let has_its_total = group(pod).is_none() || is_of_stateful_set(pod) || total(pod) == count;
    has_its_total && pod_set(pod_sets, pod).is_some_and(|set| cpus(pod) <= cpus(&set["template"]))
}

/// Checks what must hold once nothing is left to do.
pub(super) fn check_at_rest(world: &World) {
    let pods = || world.all(POD).filter(|pod| is_queued_by_gate(pod));
    let own_pods = |workload: &Value| -> Vec<&Value> {
        pods().filter(|pod| workload_of(world, pod).is_some_and(|it| uid(it) == uid(workload))).collect()
    };
    let waits_for = |pod: &Value, workload: &Value| is_gated(pod) && !is_deleted(pod) && fits(pod, workload);
    for pod in pods() {
        let workload = workload_of(world, pod);
        match workload {
            _ if is_deleted(pod) || !has_not_ended(pod) => {
                let awaits_group = group(pod).is_some() && workload.is_some();
                assert!(!has_finalizer(pod) || awaits_group, "{} is left with its finalizer", name(pod));
            }
            _ if !is_gated(pod) => {}
            Some(workload) if fits(pod, workload) => {
                assert!(is_for_quota(world.why(name(workload))), "{} stays gated under {workload}", name(pod));
            }
            Some(_) => {}
            None => assert!(is_incomplete(world, pod), "{} has no Workload", name(pod)),
        }
    }
    for workload in world.all(WORKLOAD).filter(|it| is_for_pods(it) && !is_true(it, "Finished")) {
        let is_leaving = is_deleted(workload) || (holds_quota(workload) && is_true(workload, "Evicted"));
        assert!(!is_leaving, "{workload} stays");
        let own = own_pods(workload);
        if let Some(set) = world.all(STATEFUL_SET).find(|set| owner_uid(workload) == Some(uid(set))) {
            assert!(!holds_quota(workload) || set["spec"]["replicas"] != 0, "{} keeps its quota", name(set));
            continue;
        }
        let is_left = |pod: &&Value| !is_deleted(pod) && (!is_gated(pod) || fits(pod, workload));
        assert!(own.iter().any(is_left), "{} outlives its pods", name(workload));
        let is_queued = is_for_quota(world.why(name(workload)));
        assert!(!is_queued || own.iter().any(|pod| waits_for(pod, workload)), "{} queues for no pod", name(workload));
    }
}

/// Whether the gated pods of a pod's group are too few for a Workload, or disagree on how many they are to be.
fn is_incomplete(world: &World, pod: &Value) -> bool {
    let Some(group) = group(pod).filter(|_| !is_of_stateful_set(pod)) else { return false };
    let gated: Vec<_> = members(world, group).filter(|it| is_gated(it) && !is_deleted(it)).collect();
    let needed = if pod["metadata"]["annotations"][GROUP_FAST_ADMISSION_ANNOTATION] == "true" { 1 } else { total(pod) };
    i64::try_from(gated.len()).unwrap() < needed || gated.iter().any(|other| total(other) != total(pod))
}
