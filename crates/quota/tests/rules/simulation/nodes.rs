//! Nodes that come, go and fail, and the recount of their room.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::kueue::{HOSTNAME_LABEL, RESOURCE_FLAVOR, WORKLOAD};
use berth_workload::topology::Placement;
use fastrand::Rng;

use super::cluster;
use super::random::{FLAVORS, pick};
use super::stored::*;
use crate::topology::{node, topology};
use crate::world::*;

const CPUS: u32 = 4;
/// The number of names from which nodes take theirs. A name is used again, as it is when a machine is reinstalled.
const NAMES: usize = 10;

fn numbered_node(number: usize) -> Value {
    let node = node(&format!("n{number}"), &format!("r{}", number / 2 % 2), CPUS);
    with(node, json!({"metadata": {"labels": {"pool": FLAVORS[number % 2]}}}))
}

/// Gives both flavors a Topology, and fewer nodes than the queues have quota for.
pub(super) fn install(world: &mut World) {
    world.put(topology(&["rack", HOSTNAME_LABEL]));
    FLAVORS.into_iter().for_each(|it| world.change(RESOURCE_FLAVOR, it, json!({"spec": {"topologyName": "racks"}})));
    (0..NAMES - 2).for_each(|number| world.put(numbered_node(number)));
}

/// Changes one node, as an administrator, a fault or the node controller would.
pub(super) fn act(world: &mut World, rng: &mut Rng) -> &'static str {
    let new = numbered_node(rng.usize(..NAMES));
    let (name, ready) =
        (name(&new).to_owned(), |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
    let node = world.get(NODE, &name);
    let (patch, what) = match rng.u8(..4) {
        _ if node.is_null() => {
            world.put(new);
            return "node added";
        }
        _ if !is_true(node, "Ready") => (ready("True"), "node recovered"),
        0 => (json!({"metadata": {"deletionTimestamp": world.time(0)}}), "node deleted"),
        _ => (ready(pick(rng, &["False", "Unknown"])), "node failed"),
    };
    world.change(NODE, &name, patch);
    if what == "node deleted" || (what == "node failed" && rng.bool()) {
        let pods =
            world.all(POD).filter(|pod| pod["spec"]["nodeName"] == *name && has_not_ended(pod) && !is_deleted(pod));
        let pods: Vec<_> = pods.map(|pod| super::stored::name(pod).to_owned()).collect();
        pods.iter().for_each(|pod| cluster::delete(world, POD, pod));
    }
    what
}

/// The CPUs that a Workload has been promised on each node. A pod set whose pods have all finished has none.
fn promised(workload: &Value) -> impl Iterator<Item = (String, i64)> {
    items(&workload["status"]["admission"]["podSetAssignments"]).iter().flat_map(move |given| {
        let count_in = |list| items(list).iter().find(|it| it["name"] == given["name"]).map(|it| number(&it["count"]));
        let is_needed = count_in(&workload["status"]["reclaimablePods"]).unwrap_or(0)
            < count_in(&workload["spec"]["podSets"]).unwrap();
        let stored = given["topologyAssignment"].as_object().filter(|_| is_needed);
        let placement = stored.map(|stored| Placement::decode(&stored.clone().into()).unwrap());
        let each = number(&given["resourceUsage"]["cpu"]) / number(&given["count"]).max(1);
        let leaves = placement.iter().flat_map(Placement::leaves);
        leaves.map(|(values, pods)| (values[0].to_string(), each * i64::from(pods))).collect::<Vec<_>>()
    })
}

/// Whether a pod is terminating on a failed node that another has replaced. Its successor does not wait for it, since
/// that node may never answer.
pub(super) fn is_left_on_replaced_node(world: &World, pod: &Value) -> bool {
    let workload = pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"].as_str().map(|it| world.get(WORKLOAD, it));
    let has_left =
        |(node, workload): (&str, &Value)| holds_quota(workload) && promised(workload).all(|(own, _)| own != node);
    is_deleted(pod) && chosen_node(pod).zip(workload).is_some_and(has_left)
}

/// Checks that no node is promised beyond its CPUs, by the Workloads other than those with these UIDs, and that no more
/// pods are sent to it than it holds.
pub(super) fn check_room(world: &World, left_out: &BTreeSet<String>) {
    let workloads = world.all(WORKLOAD).filter(|it| holds_quota(it) && !left_out.contains(uid(it)));
    let beyond_old_slice = |workload| {
        let shared: BTreeMap<_, _> = replaced_slice(world, workload).into_iter().flat_map(promised).collect();
        promised(workload).map(move |(node, cpus)| (node.clone(), (cpus - shared.get(&node).unwrap_or(&0)).max(0)))
    };
    let is_counted = |pod: &&Value| {
        let workload =
            pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"].as_str().map(|it| world.get(WORKLOAD, it));
        may_run(pod) && workload.is_none_or(|it| it.is_null() || !left_out.contains(uid(it)))
    };
    let bound = world
        .all(POD)
        .filter(is_counted)
        .filter_map(|pod| Some((pod["spec"]["nodeName"].as_str()?.to_owned(), cpus(pod))));
    for (what, taken) in
        [("promised", workloads.flat_map(beyond_old_slice).collect::<Vec<_>>()), ("bound", bound.collect())]
    {
        let mut by_node = BTreeMap::<_, i64>::new();
        taken.into_iter().for_each(|(node, cpus)| *by_node.entry(node).or_default() += cpus);
        assert!(by_node.values().all(|cpus| *cpus <= CPUS.into()), "too much is {what}: {by_node:?}");
    }
}

/// Checks that every reservation has its nodes, and that those which have failed have been dealt with.
pub(super) fn check_at_rest(world: &World) {
    for workload in world.all(WORKLOAD).filter(|it| holds_quota(it) && !is_true(it, "Evicted")) {
        let status = &workload["status"];
        let is_placed = |given: &Value| given["count"] == 0 || given["topologyAssignment"].is_object();
        assert!(items(&status["admission"]["podSetAssignments"]).iter().all(is_placed), "{workload}");
        let is_single_pod = workload["metadata"]["ownerReferences"][0]["controller"] == true
            && workload["metadata"]["ownerReferences"][0]["kind"] == "Pod";
        for (node, _) in promised(workload).filter(|_| !is_single_pod) {
            let has_pod = || world.all(POD).any(|pod| pod["spec"]["nodeName"] == *node && has_not_ended(pod));
            assert!(is_true(world.get(NODE, &node), "Ready") || has_pod(), "{} is left on {node}", name(workload));
        }
        assert!(status["unhealthyNodes"].is_null(), "{workload}");
    }
}
