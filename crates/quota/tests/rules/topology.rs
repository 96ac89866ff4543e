//! Admission and preemption where flavors have a Topology, beyond what the recorded cases cover.

use berth_api::kueue::{CLUSTER_QUEUE, HOSTNAME_LABEL, RESOURCE_FLAVOR, TOPOLOGY, WORKLOAD};
use berth_workload::topology::Placement;

use crate::world::*;

/// A ready node of the pool that its name starts with.
pub(crate) fn node(name: &str, rack: &str, cpu: u32) -> Value {
    let labels = json!({"pool": name[..1], "rack": rack, HOSTNAME_LABEL: name});
    let status = json!({"allocatable": {"cpu": cpu, "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    with(objects::named("v1", "Node", "", name), json!({"metadata": {"labels": labels}, "status": status}))
}

pub(crate) fn topology(levels: &[&str]) -> Value {
    let levels: Value = levels.iter().map(|level| json!({"nodeLabel": level})).collect();
    with_spec(KUEUE, "Topology", "", "racks", json!({"levels": levels}))
}

/// A world with the flavors `a` and `b`, whose Topology has these levels, and nodes of 4 CPUs on these racks.
fn with_levels(levels: &[&str], nodes: &[(&str, &str)]) -> World {
    let mut world = World::with_settings(configured("featureGates: {DisableWaitForPodsReady: true}"));
    world.put(topology(levels));
    for flavor in ["a", "b"] {
        world.put(objects::flavor(flavor, json!({"nodeLabels": {"pool": flavor}, "topologyName": "racks"})));
    }
    nodes.iter().for_each(|(name, rack)| world.put(node(name, rack, 4)));
    world
}

pub(crate) fn add_queue(world: &mut World, name: &str, quotas: &[(&str, &str)], spec: Value) {
    let spec = with(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}), spec);
    world.put(with(objects::cluster_queue(name, quotas), json!({"spec": spec})));
    world.add(objects::local_queue(TEAM, name, name));
}

/// A world whose queue `main` has ample quota in flavor `a`.
pub(crate) fn racks(nodes: &[(&str, &str)]) -> World {
    let mut world = with_levels(&["rack", HOSTNAME_LABEL], nodes);
    add_queue(&mut world, "main", &[("a", "100")], json!({}));
    world
}

/// A Workload whose pods each fill a node, and must share a rack.
pub(crate) fn gang(name: &str, pods: u32, priority: i32) -> Value {
    let workload = sized(name, "4", json!({"count": pods, "topologyRequest": {"required": "rack"}}));
    with(workload, json!({"spec": {"priority": priority}}))
}

fn in_queue(workload: Value, queue: &str) -> Value {
    with(workload, json!({"spec": {"queueName": queue}}))
}

/// The leaves of a Workload's first pod set, in order.
pub(crate) fn leaves(world: &World, name: &str) -> String {
    let Some(stored) = world.given(name)["topologyAssignment"].as_object() else { return String::new() };
    let placement = Placement::decode(&stored.clone().into()).unwrap();
    placement.leaves().map(|(values, _)| values[0].as_str()).collect::<Vec<_>>().join(" ")
}

/// A running pod that fills a node. It is a Workload's if one is named.
pub(crate) fn bound_pod(name: &str, node: &str, workload: Option<&str>) -> Value {
    let mut pod = with(objects::named("v1", "Pod", TEAM, name), objects::pod_template("4", "ready"));
    if let Some(workload) = workload {
        pod["metadata"]["annotations"] =
            json!({"kueue.x-k8s.io/workload": workload, "kueue.x-k8s.io/podset-required-topology": "rack"});
    }
    with(
        pod,
        json!({"metadata": {"finalizers": ["kubelet"]}, "spec": {"nodeName": node}, "status": {"phase": "Running"}}),
    )
}

pub(crate) fn end_pod(world: &mut World, name: &str) {
    world.edit(POD, name, json!({"status": {"phase": "Failed"}}));
}

#[test]
fn a_gang_waits_for_room_with_the_figures_and_starts_when_a_pod_ends_or_a_node_comes() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1"), ("a3", "r2")]);
    world.add(gang("first", 2, 0));
    world.add(gang("second", 2, 0));
    assert_eq!(leaves(&world, "first"), "a1 a2");
    assert!(world.why("second").starts_with(
        "Short of room on nodes: in ClusterQueue main, pod set main does not fit in flavor a: topology \"racks\" allows to fit only 1 out of 2 pod(s)"
    ), "{}", world.why("second"));
    world.put(bound_pod("stranger", "a4", None));
    world.add(node("a4", "r2", 4));
    assert_eq!(world.admitted(), ["first"]);
    end_pod(&mut world, "stranger");
    assert_eq!(leaves(&world, "second"), "a3 a4");
}

#[test]
fn what_can_never_be_placed_says_so_at_once() {
    let asking = |request: Value, count: u32| sized("a", "1", json!({"count": count, "topologyRequest": request}));
    let slices = |size| json!({"podSetSliceRequiredTopology": "rack", "podSetSliceSize": size});
    let mut without_requests = asking(json!({"required": "rack"}), 1);
    without_requests["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"] = json!({});
    for (workload, words) in [
        (asking(json!({"required": "rack"}), 5), "Cannot be placed, even with no other Workload on the nodes"),
        (asking(json!({"required": "block"}), 1), "asks for the level block, which the flavor's Topology lacks"),
        (asking(slices(4), 10), "Invalid: in pod set main, 10 pods cannot be divided into slices of 4"),
        (asking(slices(2), 1), "Invalid: in pod set main, 1 pods cannot be divided into slices of 2"),
        (asking(json!({"required": "rack", "preferred": "rack"}), 1), "Invalid: in pod set main, only one of"),
        (
            asking(with(slices(1), json!({"required": HOSTNAME_LABEL})), 1),
            "Can never fit: in ClusterQueue main, pod set main cannot use flavor a, because it asks for slices of the level rack within",
        ),
        (without_requests, "requests nothing of a flavor that has one"),
    ] {
        let mut world = racks(&[("a1", "r1"), ("a2", "r2")]);
        world.add(workload);
        assert!(world.why("a").contains(words), "{}", world.why("a"));
    }
}

#[test]
fn the_reason_follows_the_nodes_and_the_pods_that_no_workload_has() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1")]);
    world.add(gang("running", 1, 0));
    world.add(gang("waiting", 2, 0));
    let kind = |world: &World| world.state("waiting", "berth.dev/PendingReason");
    assert_eq!(kind(&world), "True/ShortOfRoom");
    world.add(bound_pod("stranger", "a2", None));
    assert_eq!(kind(&world), "True/Unplaceable");
    end_pod(&mut world, "stranger");
    assert_eq!(kind(&world), "True/ShortOfRoom");
    world.delete(NODE, "a2");
    assert_eq!(kind(&world), "True/Unplaceable");
}

#[test]
fn only_those_who_ask_get_a_topology_where_the_queue_has_a_plain_flavor_too() {
    let mut world = with_levels(&["rack", HOSTNAME_LABEL], &[("a1", "r1")]);
    add_queue(&mut world, "main", &[("a", "100"), ("default", "100")], json!({}));
    world.add(sized("indifferent", "1", json!({"topologyRequest": {"unconstrained": false}})));
    world.add(gang("asking", 1, 0));
    world.add(gang("late", 1, 0));
    assert_eq!(
        (&world.given("indifferent")["flavors"]["cpu"], leaves(&world, "indifferent")),
        (&json!("default"), "".into())
    );
    assert_eq!(world.admitted(), ["asking", "indifferent"]);
}

#[test]
fn a_flavor_with_room_goes_before_preempting_or_shrinking_in_an_earlier_one() {
    for (when_can_preempt, expected) in [("TryNextFlavor", ("b1 b2", 0)), ("MayStopSearch", ("", 1))] {
        let mut world =
            with_levels(&["rack", HOSTNAME_LABEL], &[("a1", "r1"), ("a2", "r1"), ("b1", "r2"), ("b2", "r2")]);
        let spec = json!({"flavorFungibility": {"whenCanPreempt": when_can_preempt}});
        add_queue(&mut world, "main", &[("a", "100"), ("b", "100")], spec);
        world.add(gang("low", 1, 0));
        let mut shrinkable = gang("high", 2, 9);
        shrinkable["spec"]["podSets"][0]["minCount"] = json!(1);
        world.add(shrinkable);
        assert_eq!((leaves(&world, "high").as_str(), world.evicted().len()), expected);
    }
}

#[test]
fn a_flavor_with_quota_and_no_nodes_does_not_hide_one_with_victims() {
    let mut world = with_levels(&["rack", HOSTNAME_LABEL], &[("a1", "r1")]);
    add_queue(&mut world, "main", &[("a", "4"), ("b", "100")], json!({}));
    world.add(gang("low", 1, 0));
    world.add(gang("high", 1, 9));
    assert_eq!(world.evicted(), ["low"]);
    world.give_up("low");
    world.run();
    assert_eq!(leaves(&world, "high"), "a1");
}

#[test]
fn nor_does_it_hide_one_with_room_for_a_part_of_the_pods() {
    let mut world = with_levels(&["rack", HOSTNAME_LABEL], &[("b1", "r1")]);
    add_queue(&mut world, "main", &[("a", "8"), ("b", "8")], json!({}));
    world.add(sized("shrinkable", "4", json!({"count": 3, "minCount": 1})));
    assert_eq!(leaves(&world, "shrinkable"), "b1");
}

#[test]
fn room_that_is_freed_for_a_preemptor_is_kept_from_other_cohorts_until_it_leaves() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1")]);
    add_queue(&mut world, "apart", &[("a", "100")], json!({}));
    ["low1", "low2"].into_iter().for_each(|name| world.add(gang(name, 1, 0)));
    world.add(in_queue(gang("outsider", 1, 99), "apart"));
    world.add(gang("high", 2, 9));
    assert_eq!(world.evicted(), ["low1", "low2"]);
    world.delete(WORKLOAD, "low1");
    assert_eq!(world.admitted(), ["low2"]);
    world.delete(WORKLOAD, "high");
    assert_eq!(leaves(&world, "outsider"), "a1");
}

#[test]
fn the_head_of_a_strict_queue_keeps_its_cohort_off_the_rack_that_it_waits_for() {
    let mut world = with_levels(&["rack", HOSTNAME_LABEL], &[("a1", "r1"), ("a2", "r1")]);
    add_queue(&mut world, "main", &[("a", "100")], json!({"cohortName": "all", "queueingStrategy": "StrictFIFO"}));
    add_queue(&mut world, "other", &[("a", "100")], json!({"cohortName": "all"}));
    world.add(in_queue(gang("running", 1, 0), "other"));
    world.add(gang("head", 2, 9));
    world.add(in_queue(gang("small", 1, 0), "other"));
    assert!(world.why("small").ends_with("is kept for Workload team/head"), "{}", world.why("small"));
    world.finish("running");
    assert_eq!(world.admitted(), ["head"]);
}

#[test]
fn terminating_pods_keep_their_room_and_nobody_else_is_preempted_for_it() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r2")]);
    ["done", "low"].into_iter().for_each(|name| world.add(gang(name, 1, 0)));
    world.put(bound_pod("last", "a1", Some("done")));
    world.delete(POD, "last");
    world.finish("done");
    world.add(gang("high", 1, 9));
    assert!(world.why("high").starts_with("Waiting for pods to end"), "{}", world.why("high"));
    assert_eq!((world.admitted(), world.evicted().len()), (vec!["low"], 0));
    end_pod(&mut world, "last");
    assert_eq!(leaves(&world, "high"), "a1");
}

#[test]
fn a_pod_set_frees_its_nodes_once_all_of_its_pods_have_finished() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1")]);
    world.add(gang("first", 2, 0));
    world.add(gang("next", 1, 0));
    for (reclaimable, admitted) in [(1, &["first"][..]), (2, &["first", "next"])] {
        world.edit(WORKLOAD, "first", json!({"status": {"reclaimablePods": [{"name": "main", "count": reclaimable}]}}));
        assert_eq!(world.admitted(), admitted);
    }
}

#[test]
fn a_partial_admission_keeps_its_slices_whole_and_a_leader_without_requests_follows_its_workers() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r2")]);
    let slices = json!({"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 3});
    world.add(sized("sliced", "1", json!({"count": 9, "minCount": 2, "topologyRequest": slices})));
    assert_eq!(world.given("sliced")["count"], 6);

    let mut group = sized("group", "1", json!({"topologyRequest": {"required": "rack", "podSetGroupName": "g"}}));
    let mut leader = with(group["spec"]["podSets"][0].clone(), json!({"name": "leader"}));
    leader["template"]["spec"]["containers"][0]["resources"] = json!({});
    group["spec"]["podSets"].as_array_mut().unwrap().insert(0, leader);
    world.add(group);
    let given = world.given("group");
    assert_eq!((&given["flavors"], &given["resourceUsage"]), (&json!({"cpu": "a"}), &Value::Null));
    assert_eq!(leaves(&world, "group"), "a1");
}

#[test]
fn resources_that_quota_ignores_still_take_room() {
    let mut world = racks(&[("a1", "r1")]);
    world.restart_with(configured("resources: {excludeResourcePrefixes: [example.com]}"));
    let mut workload = gang("a", 1, 0);
    workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"example.com/nic": 1});
    world.add(workload);
    assert!(world.why("a").contains("resource \"example.com/nic\": 1"), "{}", world.why("a"));
}

#[test]
fn without_the_hostname_level_pods_that_cannot_bind_get_a_warning() {
    let mut world = with_levels(&["rack"], &[("a1", "r1"), ("a2", "r1")]);
    add_queue(&mut world, "main", &[("a", "100")], json!({}));
    world.add(sized("wide", "6", json!({})));
    assert_eq!(leaves(&world, "wide"), "r1");
    let warning = world.events.iter().find(|event| event.reason == "PodsCannotBind").unwrap();
    assert!(warning.message.contains("has 1 pod(s) placed in r1, whose nodes can run 0"), "{}", warning.message);
}

#[test]
fn a_topology_stays_while_a_flavor_names_it_and_its_queue_is_inactive_without_it() {
    let mut world = racks(&[]);
    world.delete(TOPOLOGY, "racks");
    assert!(is_true(world.get(CLUSTER_QUEUE, "main"), "Active"));
    world.edit(TOPOLOGY, "racks", json!({"metadata": {"finalizers": null}}));
    assert_eq!(state(world.get(CLUSTER_QUEUE, "main"), "Active"), "False/TopologyNotFound");
    world.add(topology(&["rack"]));
    world.delete(TOPOLOGY, "racks");
    world.delete(CLUSTER_QUEUE, "main");
    world.delete(RESOURCE_FLAVOR, "a");
    assert!(!world.get(TOPOLOGY, "racks").is_null());
    world.delete(RESOURCE_FLAVOR, "b");
    assert!(world.get(TOPOLOGY, "racks").is_null());
}

#[test]
fn a_heartbeat_or_a_pod_that_changes_no_room_causes_no_cycle() {
    let mut world = racks(&[("a1", "r1")]);
    ["running", "waiting"].into_iter().for_each(|name| world.add(gang(name, 1, 0)));
    let cycles = |world: &mut World| {
        world.deliver();
        world.engine.refresh(world.now);
        world.engine.take_observations().scheduling_cycles
    };
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": world.time(10)});
    world.change(NODE, "a1", json!({"status": {"conditions": [ready]}}));
    world.put(bound_pod("own", "a1", Some("running")));
    world.put(bound_pod("elsewhere", "z1", None));
    assert_eq!(cycles(&mut world), 0);
    world.put(node("a2", "r1", 1));
    assert_eq!(cycles(&mut world), 1);
}
