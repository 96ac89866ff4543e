//! Which pod goes to which leaf of a topology assignment. The tests store admissions as Kueue would, and make the pods.

use std::collections::BTreeMap;

use berth_api::kueue::pods::TOPOLOGY_GATE;
use berth_api::kueue::{CLUSTER_QUEUE, HOSTNAME_LABEL, WORKLOAD};
use berth_core::action::ActionResult;
use berth_core::json::items;
use berth_core::write::Outcome;
use berth_workload::action::{Action, Transition};

use crate::world::*;

const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
const OFFSET: &str = "kueue.x-k8s.io/pod-index-offset";

/// A world whose queue `main` admits nothing by itself.
pub(crate) fn held_world() -> World {
    World::new("10000", json!({"stopPolicy": "Hold"}))
}

/// A topology assignment of so many pods to each of these nodes.
pub(crate) fn on_nodes(nodes: &[(&str, u32)]) -> Value {
    let (roots, counts): (Vec<_>, Vec<_>) = nodes.iter().copied().unzip();
    let slice = json!({
        "domainCount": nodes.len(),
        "valuesPerLevel": [{"individual": {"roots": roots}}],
        "podCounts": {"individual": counts},
    });
    json!({"levels": [HOSTNAME_LABEL], "slices": [slice]})
}

/// Admits a Workload with one topology assignment, or null, for each of its pod sets. The engine does not run.
pub(crate) fn place(world: &mut World, workload: &str, placements: &[Value]) {
    let assignment = |(set, placement): (&Value, &Value)| {
        let count = set["count"].as_u64().unwrap_or(1);
        let usage = json!({"flavors": {"cpu": "default"}, "resourceUsage": {"cpu": count.to_string()}});
        with(usage, json!({"name": set["name"], "count": count, "topologyAssignment": placement}))
    };
    let pod_sets = items(&world.get(WORKLOAD, workload)["spec"]["podSets"]);
    let assignments: Vec<_> = pod_sets.iter().zip(placements).map(assignment).collect();
    let conditions = ["QuotaReserved", "Admitted"].map(|r#type| world.true_condition(r#type, r#type));
    let admission = json!({"clusterQueue": "main", "podSetAssignments": assignments});
    world.change(WORKLOAD, workload, json!({"status": {"admission": admission, "conditions": conditions}}));
}

/// The admitted Workload `gang`, whose job another program manages. Its pods are numbered by the label `index`.
fn gang_with(request: Value, nodes: &[(&str, u32)]) -> World {
    let (mut world, count) = (held_world(), nodes.iter().map(|(_, count)| count).sum::<u32>());
    let request = with(json!({"podIndexLabel": "index"}), request);
    world.add(sized("gang", "1", json!({"name": "main", "count": count, "topologyRequest": request})));
    place(&mut world, "gang", &[on_nodes(nodes)]);
    world.run();
    world
}

fn gang(nodes: &[(&str, u32)]) -> World {
    gang_with(json!({}), nodes)
}

fn unnumbered(name: &str) -> Value {
    let metadata = json!({
        "labels": {"kueue.x-k8s.io/podset": "main"},
        "annotations": {"kueue.x-k8s.io/workload": "gang", UNCONSTRAINED: "true"},
    });
    let spec = json!({"schedulingGates": [{"name": TOPOLOGY_GATE}]});
    with(objects::named("v1", "Pod", TEAM, name), json!({"metadata": metadata, "spec": spec}))
}

fn numbered(name: &str, index: u32) -> Value {
    with(unnumbered(name), json!({"metadata": {"labels": {"index": index.to_string()}}}))
}

fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == TOPOLOGY_GATE)
}

fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Failed"
}

/// Each pod that has not ended, as `name:node`, or `name:gated`.
pub(crate) fn destinations(world: &World) -> String {
    let destination = |pod: &Value| {
        let node = pod["spec"]["nodeSelector"][HOSTNAME_LABEL].as_str().unwrap_or("anywhere");
        format!("{}:{}", pod["metadata"]["name"].as_str().unwrap(), if is_gated(pod) { "gated" } else { node })
    };
    world.all(POD).filter(|pod| !has_ended(pod)).map(destination).collect::<Vec<_>>().join(" ")
}

fn pods_on_nodes(world: &World) -> BTreeMap<&str, u32> {
    let mut counts = BTreeMap::new();
    for pod in world.all(POD).filter(|pod| !is_gated(pod) && !has_ended(pod)) {
        *counts.entry(pod["spec"]["nodeSelector"][HOSTNAME_LABEL].as_str().unwrap()).or_default() += 1;
    }
    counts
}

fn fail(world: &mut World, pod: &str) {
    world.edit(POD, pod, json!({"status": {"phase": "Failed"}}));
}

/// Binds a pod to the node that it selects. A finalizer stands for the kubelet, which keeps it until it has ended.
fn bind(world: &mut World, pod: &str) {
    let node = world.get(POD, pod)["spec"]["nodeSelector"][HOSTNAME_LABEL].clone();
    world.edit(POD, pod, json!({"metadata": {"finalizers": ["kubelet"]}, "spec": {"nodeName": node}}));
}

/// Takes all the writes to pods that the engine has now, and sends none of them.
fn unsent(world: &mut World) -> Vec<Action> {
    world.deliver();
    let mut to_pods = Vec::new();
    while let Some(action) = world.next_action() {
        if action.handle.kind == POD {
            to_pods.push(action);
        } else {
            let result = world.carry_out(action.request);
            world.engine.complete(action.handle, result, world.now);
        }
    }
    to_pods
}

fn pod_writes(world: &World) -> usize {
    world.writes.iter().filter(|write| write.kind == POD).count()
}

#[test]
fn each_pod_goes_where_its_rank_says_in_one_write_whatever_the_order_of_arrival() {
    let mut world = gang(&[("n2", 2), ("n10", 1), ("n1", 1)]);
    let gates = json!([{"name": "a.example/own"}, {"name": TOPOLOGY_GATE}]);
    world.add(with(numbered("a", 3), json!({"spec": {"schedulingGates": gates, "nodeSelector": {"pool": "gpu"}}})));
    [("b", 1), ("c", 2), ("d", 0)].into_iter().for_each(|(name, index)| world.add(numbered(name, index)));
    assert_eq!(destinations(&world), "a:n1 b:n2 c:n10 d:n2");
    let spec = json!({"schedulingGates": [gates[0]], "nodeSelector": {"pool": "gpu", HOSTNAME_LABEL: "n1"}});
    assert_eq!(world.get(POD, "a")["spec"], spec);
    world.restart();
    world.pass_time(600);
    assert_eq!(pod_writes(&world), 4);
}

#[test]
fn a_pod_selects_every_level_of_an_assignment_that_names_no_nodes() {
    let mut world = gang(&[("n1", 2)]);
    let domains = json!([{"values": ["b1", "r1"], "count": 1}, {"values": ["b2", "r1"], "count": 1}]);
    place(&mut world, "gang", &[json!({"levels": ["block", "rack"], "domains": domains})]);
    ["a", "b", "c"].into_iter().for_each(|name| world.add(unnumbered(name)));
    let selectors = ["a", "b", "c"].map(|name| world.get(POD, name)["spec"]["nodeSelector"].clone());
    assert_eq!(json!(selectors), json!([{"block": "b1", "rack": "r1"}, {"block": "b2", "rack": "r1"}, null]));
}

#[test]
fn subgroups_and_offsets_count_towards_a_rank() {
    let nodes = [("n0", 1), ("n1", 1), ("n2", 1), ("n3", 1)];
    let mut world = gang_with(json!({"subGroupIndexLabel": "job", "subGroupCount": 2}), &nodes);
    for (name, job, index) in [("a", "1", 1), ("b", "1", 0), ("c", "0", 1), ("d", "0", 0)] {
        world.add(with(numbered(name, index), json!({"metadata": {"labels": {"job": job}}})));
    }
    assert_eq!(destinations(&world), "a:n3 b:n2 c:n1 d:n0");

    let mut world = gang(&nodes);
    for (name, index) in [("a", 4), ("b", 2)] {
        world.add(with(numbered(name, index), json!({"metadata": {"annotations": {OFFSET: "1"}}})));
    }
    assert_eq!(destinations(&world), "a:n3 b:n1");
}

#[test]
fn the_workers_of_a_group_are_numbered_after_their_leader_unless_an_offset_undoes_that() {
    for (offset, first_index) in [("0", 1), ("-1", 0)] {
        let mut world = held_world();
        let request = json!({"required": "rack", "podSetGroupName": "g", "podIndexLabel": "index"});
        let mut workload = sized("gang", "1", json!({"name": "main", "count": 3, "topologyRequest": request}));
        let workers = workload["spec"]["podSets"][0].take();
        workload["spec"]["podSets"] = json!([workers, with(workers.clone(), json!({"name": "leader", "count": 1}))]);
        world.add(workload);
        place(&mut world, "gang", &[on_nodes(&[("n0", 1), ("n1", 1), ("n2", 1)]), on_nodes(&[("n9", 1)])]);
        for (name, rank) in [("a", 2), ("b", 1), ("c", 0)] {
            world.add(with(numbered(name, first_index + rank), json!({"metadata": {"annotations": {OFFSET: offset}}})));
        }
        world.add(with(numbered("l", 0), json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "leader"}}})));
        assert_eq!(destinations(&world), "a:n2 b:n1 c:n0 l:n9");
    }
}

#[test]
fn pods_whose_ranks_cannot_be_used_fill_the_leaves_in_turn_and_a_surplus_pod_waits() {
    let unreadable = |name: &str| with(numbered(name, 2), json!({"metadata": {"annotations": {OFFSET: "x"}}}));
    let makers: [&dyn Fn(&str) -> Value; 4] = [&unnumbered, &|it| numbered(it, 0), &|it| numbered(it, 3), &unreadable];
    for make in makers {
        let mut world = gang(&[("n1", 2), ("n2", 1)]);
        ["a", "b", "c", "d"].into_iter().for_each(|name| world.add(make(name)));
        assert_eq!(destinations(&world), "a:n1 b:n1 c:n2 d:gated");
        assert!(world.events.iter().any(|event| event.reason == "WaitingForPlace" && *event.about.name == *"d"));
        world.restart();
        world.pass_time(600);
        assert_eq!(pod_writes(&world), 3, "a restart writes nothing to a pod that has no place");
        fail(&mut world, "b");
        assert_eq!(destinations(&world), "a:n1 c:n2 d:n1");
    }
}

#[test]
fn a_replacement_waits_for_the_place_of_its_terminating_predecessor() {
    let mut world = gang(&[("n0", 1), ("n1", 1), ("n2", 1)]);
    world.add(numbered("old", 1));
    bind(&mut world, "old");
    world.delete(POD, "old");
    world.add(numbered("new", 1));
    assert_eq!(destinations(&world), "new:gated old:n1");
    fail(&mut world, "old");
    assert_eq!(destinations(&world), "new:n1");
}

#[test]
fn a_pod_with_the_gate_alone_still_counts_once_it_is_ungated() {
    let mut world = gang(&[("n1", 1)]);
    for name in ["a", "b"] {
        let mut pod = unnumbered(name);
        pod["metadata"]["annotations"].as_object_mut().unwrap().remove(UNCONSTRAINED);
        world.add(pod);
    }
    assert_eq!(destinations(&world), "a:n1 b:gated");
}

#[test]
fn no_pod_is_ungated_unless_its_workload_is_admitted_and_staying() {
    type Change = fn(&mut World);
    let changes: [Change; 5] = [
        |world| world.mark("gang", with(world.true_condition("Admitted", "Checks"), json!({"status": "False"}))),
        |world| world.mark("gang", world.true_condition("Evicted", "Preempted")),
        |world| world.mark("gang", world.true_condition("Finished", "Succeeded")),
        |world| world.change(WORKLOAD, "gang", json!({"spec": {"active": false}})),
        |world| world.admitter().set_unlisted_kinds(vec![POD]),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut world = gang(&[("n1", 1)]);
        if number == 0 {
            let check = with_spec(KUEUE, "AdmissionCheck", "", "slow", json!({"controllerName": "a.example/slow"}));
            world.put(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Active")]}})));
            let strategy = json!({"admissionChecks": [{"name": "slow"}]});
            world.change(
                CLUSTER_QUEUE,
                "main",
                json!({"spec": {"admissionChecksStrategy": strategy, "stopPolicy": "None"}}),
            );
        }
        change(&mut world);
        world.add(numbered("a", 0));
        assert_eq!(destinations(&world), "a:gated", "change {number}");
    }
}

#[test]
fn an_unreadable_assignment_is_named_on_its_workload() {
    let mut world = gang(&[("n1", 1)]);
    place(&mut world, "gang", &[json!({"levels": [HOSTNAME_LABEL], "slices": [{"domainCount": 1}]})]);
    world.add(numbered("a", 0));
    assert_eq!(destinations(&world), "a:gated");
    assert!(world.events.iter().any(|it| it.reason == "CannotUngate" && it.message.contains("of pod set main")));
}

#[test]
fn a_large_gang_is_written_to_all_at_once_and_each_removal_is_timed_from_the_admission() {
    let names: Vec<_> = (0..500).map(|number| format!("n{number}")).collect();
    let mut world = gang(&names.iter().map(|name| (name.as_str(), 4)).collect::<Vec<_>>());
    world.pass_time(7);
    (0..2000).rev().for_each(|index| world.put(numbered(&format!("p{index}"), index)));
    let actions = unsent(&mut world);
    assert_eq!(actions.len(), 2000);
    let waited = jiff::SignedDuration::from_secs(7);
    let sample = &actions[0].effects.samples[0];
    assert_eq!(sample.transition, Transition::GateRemoved { gate: TOPOLOGY_GATE, is_group: false, waited });
    actions.into_iter().for_each(|action| drop(world.carry_out(action.request)));
    for pod in world.all(POD) {
        let index: usize = pod["metadata"]["labels"]["index"].as_str().unwrap().parse().unwrap();
        assert_eq!(pod["spec"]["nodeSelector"][HOSTNAME_LABEL], names[index / 4]);
    }
}

#[test]
fn a_place_stays_taken_while_a_write_is_in_doubt_and_a_refused_pod_holds_up_no_other() {
    for outcome in [Outcome::Unknown, Outcome::Refused, Outcome::Stored] {
        let mut world = gang(&[("n1", 1), ("n2", 1)]);
        world.put(unnumbered("c"));
        let lost = unsent(&mut world).remove(0);
        world.engine.complete(lost.handle, ActionResult::Wrote(outcome), world.now);
        ["a", "b"].into_iter().for_each(|name| world.add(unnumbered(name)));
        assert_eq!(destinations(&world), "a:n2 b:gated c:gated");
        world.pass_time(60);
        assert_eq!(destinations(&world), "a:n2 b:gated c:n1");
    }
}

#[test]
fn a_former_leaders_late_write_cannot_overfill_a_leaf() {
    let mut world = gang(&[("n1", 1)]);
    world.put(unnumbered("b"));
    let late = unsent(&mut world).remove(0);
    world.put(unnumbered("a"));
    world.restart();
    world.run();
    assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Superseded));
    assert_eq!(destinations(&world), "a:n1 b:gated");
}

#[test]
fn no_leaf_is_overfilled_whatever_is_late_lost_or_restarted() {
    let nodes = [("n1", 2), ("n2", 1), ("n3", 2)];
    for seed in 0..60_u64 {
        let mut state = seed;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            usize::try_from(state >> 33).unwrap() % bound.max(1)
        };
        let (mut world, mut in_flight, mut late) = (gang(&nodes), Vec::<Action>::new(), Vec::new());
        for step in 0..150 {
            match below(12) {
                0 | 1 => world.put(numbered(&format!("{}-{step}", below(100)), u32::try_from(below(6)).unwrap())),
                2 => {
                    let names: Vec<_> = world.all(POD).map(|pod| pod["metadata"]["name"].clone()).collect();
                    if let Some(name) = names.get(below(names.len())) {
                        world.change(POD, name.as_str().unwrap(), json!({"status": {"phase": "Failed"}}));
                    }
                }
                3..=5 => {
                    let seen: Vec<_> = world.unseen.drain(..below(world.unseen.len() + 1)).collect();
                    seen.into_iter().for_each(|input| world.engine.receive(input));
                    in_flight.extend(std::iter::from_fn(|| world.next_action()));
                }
                6 | 7 if !in_flight.is_empty() => {
                    let action = in_flight.swap_remove(below(in_flight.len()));
                    let result = world.carry_out(action.request);
                    world.engine.complete(action.handle, result, world.now);
                }
                8 if !in_flight.is_empty() => {
                    let action = in_flight.swap_remove(below(in_flight.len()));
                    world.engine.complete(action.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
                    late.push(action.request);
                }
                9 if !late.is_empty() => drop(world.carry_out(late.swap_remove(below(late.len())))),
                10 if below(3) == 0 => {
                    late.extend(in_flight.drain(..).map(|action| action.request));
                    world.restart();
                }
                _ => world.now += jiff::SignedDuration::from_secs(10),
            }
            let counts = pods_on_nodes(&world);
            let is_within = |(node, most): &(&str, u32)| counts.get(node).is_none_or(|count| count <= most);
            assert!(nodes.iter().all(is_within), "seed {seed}, step {step}: {}", destinations(&world));
        }
        for action in in_flight {
            world.engine.complete(action.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
        }
        world.pass_time(600);
        let unended = world.all(POD).filter(|pod| !has_ended(pod)).count();
        let ungated = pods_on_nodes(&world).values().sum::<u32>() as usize;
        assert_eq!(ungated, unended.min(5), "seed {seed}: {}", destinations(&world));
    }
}

#[test]
fn pods_wait_for_a_failed_nodes_replacement_and_then_go_there_although_the_ranks_have_shifted() {
    let mut world = gang(&[("n1", 2), ("n2", 1), ("n3", 1)]);
    [("a", 0), ("b", 1), ("c", 2), ("d", 3)].into_iter().for_each(|(name, index)| world.add(numbered(name, index)));
    ["a", "c"].into_iter().for_each(|name| bind(&mut world, name));
    world.edit(WORKLOAD, "gang", json!({"status": {"unhealthyNodes": [{"name": "n1"}]}}));
    assert_eq!(destinations(&world), "a:n1 c:n2 d:n3", "only the pod that has no node yet is failed");
    assert_eq!(state(world.get(POD, "b"), "TerminatedByKueue"), "True/UnschedulableOnAssignedNode");
    assert!(world.events.iter().any(|event| event.reason == "PodTerminatedByKueue" && *event.about.name == *"b"));

    fail(&mut world, "a");
    [("e", 0), ("f", 1)].into_iter().for_each(|(name, index)| world.add(numbered(name, index)));
    assert_eq!(destinations(&world), "c:n2 d:n3 e:gated f:gated");
    world.change(WORKLOAD, "gang", json!({"status": {"unhealthyNodes": null}}));
    place(&mut world, "gang", &[on_nodes(&[("n2", 1), ("n3", 1), ("n4", 2)])]);
    world.run();
    assert_eq!(destinations(&world), "c:n2 d:n3 e:n4 f:n4");
}

#[test]
fn a_pod_that_a_late_write_sends_to_a_node_which_has_left_the_assignment_is_failed() {
    for lands in [true, false] {
        let mut world = gang(&[("n1", 1)]);
        world.put(numbered("a", 0));
        let late = unsent(&mut world).remove(0);
        place(&mut world, "gang", &[on_nodes(&[("n2", 1)])]);
        world.engine.complete(late.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
        world.run();
        if lands {
            world.carry_out(late.request);
        }
        world.pass_time(60);
        assert_eq!(destinations(&world), if lands { "" } else { "a:n2" });
    }
}
