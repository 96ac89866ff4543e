//! The second pass, and placements under failed nodes, incomplete watches and changes of leader.

use berth_api::kueue::WORKLOAD;
use berth_core::action::{ActionResult, Basis, Request};
use berth_core::write::Outcome;

use crate::faults::intercept;
use crate::jobs::{job, workload_of};
use crate::topology::{bound_pod, end_pod, gang, leaves, node, racks};
use crate::world::*;

const ONE_RACK: [(&str, &str); 4] = [("a1", "r1"), ("a2", "r1"), ("a3", "r1"), ("a4", "r1")];

fn set_ready(world: &mut World, node: &str, status: &str) {
    world.change(NODE, node, json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
}

pub(crate) fn remove_node(world: &mut World, node: &str) {
    world.change(NODE, node, json!({"metadata": {"deletionTimestamp": world.time(0)}}));
}

fn unhealthy<'a>(world: &'a World, name: &str) -> &'a Value {
    &world.get(WORKLOAD, name)["status"]["unhealthyNodes"]
}

#[test]
fn two_nodes_that_fail_together_are_both_replaced_before_a_waiting_workload_takes_the_spares() {
    let mut world = racks(&ONE_RACK[..3]);
    world.add(gang("running", 3, 0));
    world.add(gang("waiting", 1, 0));
    ["a1", "a3"].into_iter().for_each(|name| remove_node(&mut world, name));
    ["a4", "a5"].into_iter().for_each(|name| world.put(node(name, "r1", 4)));
    let repair = intercept(&mut world, "place");
    assert_eq!(unhealthy(&world, "running"), &json!([{"name": "a1"}, {"name": "a3"}]));
    world.carry_out(repair.request);
    world.run();
    assert_eq!((leaves(&world, "running").as_str(), unhealthy(&world, "running")), ("a2 a4 a5", &Value::Null));
    assert_eq!((world.admitted(), world.evicted().len()), (vec!["running"], 0));
}

#[test]
fn a_workload_whose_rack_has_no_spare_is_evicted_and_placed_anew() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1"), ("a3", "r2"), ("a4", "r2")]);
    let annotations = json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}});
    world.add(with(job("train", "4"), json!({"spec": {"parallelism": 2, "template": {"metadata": annotations}}})));
    let name = workload_of(&world, "train");
    assert_eq!(leaves(&world, &name), "a1 a2");
    remove_node(&mut world, "a1");
    world.run();
    let eviction = world.events.iter().find(|event| event.reason == "EvictedDueToNodeFailures").unwrap();
    assert!(eviction.message.starts_with("Its failed nodes (a1) cannot be replaced"), "{}", eviction.message);
    world.edit(
        berth_api::batch::JOB,
        "train",
        json!({"status": {"conditions": [world.true_condition("Suspended", "")]}}),
    );
    assert_eq!((leaves(&world, &name).as_str(), unhealthy(&world, &name)), ("a3 a4", &Value::Null));
}

#[test]
fn an_unready_or_tainted_node_has_failed_only_once_the_workloads_pod_has_left_it() {
    let taint = json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}});
    for trouble in [json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}), taint] {
        let mut world = racks(&ONE_RACK);
        world.add(gang("running", 1, 0));
        world.add(bound_pod("worker", "a1", Some("running")));
        world.edit(NODE, "a1", trouble);
        world.restart();
        world.run();
        assert_eq!(leaves(&world, "running"), "a1");
        end_pod(&mut world, "worker");
        assert_eq!(leaves(&world, "running"), "a2");
    }
}

#[test]
fn a_node_that_recovers_before_the_second_pass_stays() {
    let mut world = racks(&ONE_RACK);
    world.add(gang("running", 1, 0));
    world.change(WORKLOAD, "running", json!({"status": {"unhealthyNodes": [{"name": "a1"}]}}));
    world.restart();
    world.run();
    assert_eq!((leaves(&world, "running").as_str(), unhealthy(&world, "running")), ("a1", &Value::Null));
}

#[test]
fn an_eviction_that_rested_on_a_stale_view_is_dropped_once_the_node_is_seen_to_be_back() {
    let mut world = racks(&ONE_RACK[..1]);
    world.add(gang("running", 1, 0));
    set_ready(&mut world, "a1", "False");
    let eviction = intercept(&mut world, "evict");
    assert!(matches!(eviction.request, Request::ConfirmedWrite(_, Basis::All)));
    world.engine.complete(eviction.handle, ActionResult::Wrote(Outcome::Refused), world.now);
    world.next_action();
    set_ready(&mut world, "a1", "True");
    world.pass_time(60);
    assert_eq!((world.admitted(), world.evicted().len()), (vec!["running"], 0));
}

#[test]
fn a_replacement_node_stays_taken_while_its_write_is_in_doubt() {
    let mut world = racks(&ONE_RACK[..2]);
    world.add(gang("running", 1, 9));
    set_ready(&mut world, "a1", "False");
    let repair = intercept(&mut world, "place");
    world.engine.complete(repair.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
    world.add(gang("other", 1, 0));
    assert_eq!(world.admitted(), ["running"]);
    world.pass_time(60);
    assert_eq!((leaves(&world, "running").as_str(), world.admitted()), ("a2", vec!["running"]));
}

#[test]
fn a_node_that_recovers_is_not_given_away_while_the_stored_assignment_still_has_it() {
    let mut world = racks(&ONE_RACK[..2]);
    world.add(gang("running", 1, 9));
    set_ready(&mut world, "a1", "False");
    let repair = intercept(&mut world, "place");
    set_ready(&mut world, "a1", "True");
    world.add(gang("other", 1, 0));
    assert_eq!(world.admitted(), ["running"]);
    world.carry_out(repair.request);
    world.run();
    assert_eq!([leaves(&world, "running"), leaves(&world, "other")], ["a2", "a1"]);
}

#[test]
fn nothing_is_placed_and_no_node_has_failed_while_nodes_cannot_be_seen() {
    let mut world = racks(&ONE_RACK);
    world.add(gang("running", 1, 0));
    world.admitter().forget_nodes();
    world.add(gang("waiting", 1, 0));
    assert!(world.why("waiting").starts_with("Nodes not visible"), "{}", world.why("waiting"));
    ONE_RACK.into_iter().for_each(|(name, _)| set_ready(&mut world, name, "True"));
    world.deliver();
    world.admitter().set_nodes_listed(true);
    world.run();
    assert_eq!([leaves(&world, "running"), leaves(&world, "waiting")], ["a1", "a2"]);
}

#[test]
fn a_former_leaders_late_reservation_does_not_start_on_a_node_that_has_been_given_away() {
    let mut world = racks(&ONE_RACK[..1]);
    world.put(job("late", "4"));
    let late = intercept(&mut world, "reserve");
    world.put(gang("urgent", 1, 9));
    world.restart();
    let urgent = intercept(&mut world, "reserve");
    world.carry_out(urgent.request);
    assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Stored));
    world.run();
    assert!(world.writes.iter().all(|write| write.kind != berth_api::batch::JOB));
    assert_eq!(world.evicted(), [workload_of(&world, "late")]);
}

#[test]
fn a_former_leaders_late_replacement_is_evicted_only_if_its_node_has_been_given_away() {
    for (is_given_away, evicted) in [(true, &["running"][..]), (false, &[])] {
        let mut world = racks(&ONE_RACK[..2]);
        world.add(gang("running", 1, 9));
        set_ready(&mut world, "a1", "False");
        let late = intercept(&mut world, "place");
        world.put(node("a0", "r1", 4));
        world.restart();
        // The new leader chooses another node, and its write is overtaken.
        let own = intercept(&mut world, "place");
        if is_given_away {
            world.add(gang("other", 1, 0));
            assert_eq!(leaves(&world, "other"), "a2");
        }
        assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Stored));
        assert_eq!(world.carry_out(own.request), ActionResult::Wrote(Outcome::Superseded));
        world.run();
        assert_eq!(world.evicted(), evicted);
    }
}

#[test]
fn a_delayed_request_is_placed_once_its_checks_pass_and_there_is_room_where_they_say() {
    let mut world = racks(&[("a1", "r1")]);
    let check = with_spec(KUEUE, "AdmissionCheck", "", "nodes", json!({"controllerName": "example.com/nodes"}));
    world.put(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Active")]}})));
    let strategy = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}});
    world.edit(berth_api::kueue::CLUSTER_QUEUE, "main", json!({"spec": strategy}));
    let assignment = json!({"name": "main", "count": 1, "flavors": {"cpu": "a"}, "resourceUsage": {"cpu": "4"}, "delayedTopologyRequest": "Pending"});
    let admission = json!({"clusterQueue": "main", "podSetAssignments": [assignment]});
    let status =
        json!({"admission": admission, "conditions": [world.true_condition("QuotaReserved", "QuotaReserved")]});
    let pending = json!({"name": "nodes", "state": "Pending", "message": "", "lastTransitionTime": world.time(0)});
    world.add(with(gang("delayed", 1, 0), json!({"status": with(status, json!({"admissionChecks": [pending]}))})));
    assert_eq!(leaves(&world, "delayed"), "");

    let updates = json!([{"name": "main", "nodeSelector": {"rack": "r2"}}]);
    let ready = with(pending, json!({"state": "Ready", "podSetUpdates": updates}));
    world.edit(WORKLOAD, "delayed", json!({"status": {"admissionChecks": [ready]}}));
    assert_eq!(world.state("delayed", "Admitted"), "False/PendingDelayedTopologyRequests");
    assert!(world.events.iter().any(|event| event.reason == "SecondPassFailed"));
    world.add(node("a2", "r2", 4));
    assert_eq!((leaves(&world, "delayed").as_str(), world.admitted()), ("a2", vec!["delayed"]));
    assert_eq!(world.given("delayed")["delayedTopologyRequest"], "Ready");
}
