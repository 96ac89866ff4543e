//! Pods that are queued as a group, by their gates. The tests play the webhook, the scheduler and the kubelet.

use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::*;
use berth_api::meta::Key;
use berth_core::action::{ActionResult, Basis, Prepared, Request};
use berth_core::write::{Outcome, merged};
use berth_quota_rules::Input;
use berth_testbed::objects::QUEUE_LABEL;

use crate::faults::intercept;
use crate::life::{answer, with_checks};
use crate::single_pods::{
    annotated, bind, end, gated_pod, has_finalizer, is_deleted, only_workload, preempt, started, warnings,
};
use crate::world::*;

/// How long the Workload of an evicted group waits for replacements.
const REPLACEMENT_PATIENCE: i64 = 600;

/// A pod of one CPU in the group `gang`.
pub(crate) fn member(name: &str, total: u32) -> Value {
    objects::in_group(gated_pod(name, "1"), "gang", total)
}

/// The group `gang` runs the pods `a` and `b` on all the quota of a queue that preempts.
fn running_gang() -> World {
    let mut world = World::new("2", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    ["a", "b"].into_iter().for_each(|name| world.add(member(name, 2)));
    assert_eq!(started(&world), ["a", "b"]);
    ["a", "b"].into_iter().for_each(|name| bind(&mut world, name));
    world
}

#[test]
fn no_member_is_deleted_while_the_server_has_an_admitted_workload_for_it() {
    // A new leader's watch of Workloads lags behind its watch of pods.
    let mut world = running_gang();
    world.restart();
    world.engine.receive(Input::Removed(WORKLOAD, Key::new(TEAM, "gang")));
    world.pass_time(60);
    assert_eq!(started(&world), ["a", "b"]);
    assert!(condition(world.get(POD, "a"), "TerminationTarget").is_null());
}

#[test]
fn a_gated_pod_can_move_to_another_queue_and_a_group_moves_once_all_of_it_has() {
    let mut world = World::new("0", json!({}));
    world.queue("other", "3", json!({}));
    [gated_pod("solo", "1"), member("a", 2), member("b", 2)].into_iter().for_each(|pod| world.add(pod));
    for (name, expected) in [("solo", &["solo"][..]), ("a", &["solo"]), ("b", &["a", "b", "solo"])] {
        world.edit(POD, name, json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
        assert_eq!(started(&world), expected);
    }
}

#[test]
fn a_malformed_pod_gets_a_reason_that_names_the_field_and_stops_nothing_else() {
    let without_role = merged(member("bad", 1), &json!({"metadata": {"annotations": {ROLE_HASH_ANNOTATION: null}}}));
    for (pod, named) in [
        (annotated(member("bad", 1), GROUP_TOTAL_ANNOTATION, "0"), GROUP_TOTAL_ANNOTATION),
        (annotated(member("bad", 1), GROUP_NAME_KEY, "../gang"), GROUP_NAME_KEY),
        (without_role, ROLE_HASH_ANNOTATION),
        (
            with(gated_pod("bad", "1"), json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "x"}}})),
            "max-exec",
        ),
    ] {
        let mut world = World::new("1", json!({}));
        world.add(pod);
        let why = world.why(&only_workload(&world)).to_owned();
        assert!(why.starts_with("Invalid") && why.contains(named), "{why}");
        world.add(gated_pod("good", "1"));
        assert_eq!(started(&world), ["good"]);
    }
}

#[test]
fn a_group_that_cannot_be_composed_says_why() {
    let other_queue = with(member("b", 2), json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
    let role = |number: u32| annotated(member(&format!("p{number}"), 19), ROLE_HASH_ANNOTATION, &format!("r{number}"));
    for (objects, reason, said) in [
        (vec![member("a", 3), member("b", 3)], "ErrWorkloadCompose", "it has 2 of its 3 pods"),
        (vec![member("a", 3), member("b", 2)], "ErrWorkloadCompose", GROUP_TOTAL_ANNOTATION),
        (vec![member("a", 2), other_queue], "ErrWorkloadCompose", QUEUE_LABEL),
        ((0..19).map(role).collect(), "ErrWorkloadCompose", "19 roles"),
        (vec![workload("gang", "1"), member("a", 1)], "WorkloadNameConflict", "must be named gang"),
    ] {
        let mut world = World::new("99", json!({}));
        objects.into_iter().for_each(|object| world.add(object));
        assert!(warnings(&world, reason).is_empty(), "it warns while pods still arrive");
        world.pass_time(6);
        assert!(warnings(&world, reason).iter().any(|it| it.contains(said)), "{said}: {:?}", world.events);
        assert!(started(&world).is_empty());
    }
}

#[test]
fn fast_admission_queues_a_group_on_its_first_pod() {
    let mut world = World::new("3", json!({}));
    let fast = |name| annotated(member(name, 3), GROUP_FAST_ADMISSION_ANNOTATION, "true");
    world.add(fast("a"));
    assert_eq!((started(&world), &world.given("gang")["count"]), (vec!["a"], &json!(3)));
    ["b", "c"].into_iter().for_each(|name| world.add(fast(name)));
    assert_eq!(started(&world), ["a", "b", "c"]);
    assert_eq!(world.get(WORKLOAD, "gang")["metadata"]["ownerReferences"].as_array().unwrap().len(), 3);
}

#[test]
fn a_pod_larger_than_its_pod_set_is_never_ungated() {
    let large = |name| objects::in_group(gated_pod(name, "8"), "gang", 2);
    let mut world = World::new("16", json!({}));
    [member("a", 2), large("b")].into_iter().for_each(|pod| world.add(pod));
    assert_eq!((started(&world), &world.given("gang")["resourceUsage"]["cpu"]), (vec!["a", "b"], &json!("16")));

    let mut world = running_gang();
    end(&mut world, "b", "Failed");
    world.add(large("c"));
    assert_eq!(started(&world), ["a"]);
    assert!(warnings(&world, "CannotStart")[0].contains("it requests 8 cpu, which is more than pod set"));
    // Nor does it take the place of a replacement that fits.
    world.add(member("d", 2));
    assert_eq!(started(&world), ["a", "d"]);
}

#[test]
fn a_pod_may_have_the_defaults_that_its_pod_set_was_charged_for() {
    let mut world = World::new("2", json!({}));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]});
    world.put(with_spec("v1", "LimitRange", TEAM, "defaults", limits));
    let pod_set = json!({"name": "role", "count": 2, "template": {"spec": {"containers": [{"name": "main"}]}}});
    world.add(with(workload("gang", "1"), json!({"spec": {"podSets": [pod_set]}})));
    let prebuilt = |pod| annotated(pod, "kueue.x-k8s.io/prebuilt-workload-name", "gang");
    world.add(prebuilt(member("a", 2)));
    world.add(prebuilt(objects::in_group(gated_pod("b", "1001m"), "gang", 2)));
    assert_eq!(started(&world), ["a"]);
}

#[test]
fn a_succeeded_member_counts_as_ready_and_gives_its_quota_back() {
    let mut world = running_gang();
    world.add(gated_pod("next", "1"));
    end(&mut world, "a", "Succeeded");
    bind(&mut world, "next");
    world.pass_time(3600);
    assert_eq!((started(&world), world.state("gang", "PodsReady")), (vec!["b", "next"], "True/Started".into()));
    assert!(has_finalizer(&world, "a"));
    end(&mut world, "b", "Succeeded");
    assert_eq!(world.state("gang", "Finished"), "True/Succeeded");
    assert!(!has_finalizer(&world, "a") && !has_finalizer(&world, "b"));

    end(&mut world, "next", "Succeeded");

    // The same group runs again, while the pods of its first run are still there.
    ["c", "d"].into_iter().for_each(|name| world.add(member(name, 2)));
    assert_eq!(started(&world), ["c", "d"]);
    assert!(!is_deleted(&world, "a"));
}

#[test]
fn a_serving_group_keeps_its_quota_and_never_finishes() {
    let mut world = World::new("1", json!({}));
    let serving = |name| annotated(member(name, 1), GROUP_SERVING_ANNOTATION, "true");
    world.add(serving("a"));
    world.add(gated_pod("next", "1"));
    end(&mut world, "a", "Succeeded");
    world.add(serving("b"));
    assert_eq!((started(&world), world.admitted()), (vec!["b"], vec!["gang"]));
}

#[test]
fn a_failed_member_keeps_its_finalizer_until_it_is_replaced() {
    let mut world = running_gang();
    world.add(gated_pod("next", "1"));
    end(&mut world, "a", "Failed");
    assert_eq!(world.state("gang", "WaitingForReplacementPods"), "True/PodsFailed");
    assert!(has_finalizer(&world, "a") && started(&world) == ["b"]);
    world.add(member("c", 2));
    assert_eq!(world.state("gang", "WaitingForReplacementPods"), "False/PodsReady");
    assert!(!has_finalizer(&world, "a") && started(&world) == ["b", "c"]);
}

#[test]
fn a_group_that_is_not_retriable_finishes_once_all_its_pods_have_ended() {
    let mut world = running_gang();
    world.edit(POD, "a", json!({"metadata": {"annotations": {RETRIABLE_IN_GROUP_ANNOTATION: "false"}}}));
    end(&mut world, "a", "Failed");
    assert_eq!(world.admitted(), ["gang"]);
    end(&mut world, "b", "Succeeded");
    assert_eq!(condition(world.get(WORKLOAD, "gang"), "Finished")["message"], "1 of its 2 pods have succeeded");
}

#[test]
fn a_replacement_waits_for_the_pod_before_it_and_an_extra_pod_is_deleted() {
    let mut world = running_gang();
    world.delete(POD, "a");
    world.add(member("c", 2));
    world.pass_time(1);
    world.add(member("extra", 2));
    assert!(world.get(POD, "extra").is_null() && started(&world) == ["b"] && !is_deleted(&world, "c"));
    assert_eq!(warnings(&world, "ExcessPodDeleted").len(), 1);
    end(&mut world, "a", "Failed");
    assert!(world.get(POD, "a").is_null() && started(&world) == ["b", "c"]);
}

#[test]
fn a_member_of_an_unknown_role_stays_gated_and_one_that_takes_such_a_role_is_deleted() {
    let mut world = running_gang();
    world.add(annotated(member("stranger", 2), ROLE_HASH_ANNOTATION, "other"));
    assert_eq!(warnings(&world, "CannotStart"), ["Its Workload is admitted, but it has no pod set other"]);
    assert!(started(&world) == ["a", "b"] && !is_deleted(&world, "stranger"));
    world.edit(POD, "a", json!({"metadata": {"annotations": {ROLE_HASH_ANNOTATION: "other"}}}));
    assert!(is_deleted(&world, "a"));
}

#[test]
fn an_evicted_group_keeps_its_workload_for_its_replacements_and_holds_no_quota_meanwhile() {
    let mut world = running_gang();
    let uid = world.get(WORKLOAD, "gang")["metadata"]["uid"].clone();
    preempt(&mut world);
    end(&mut world, "a", "Succeeded");
    assert!(is_deleted(&world, "b") && !world.admitted().contains(&"urgent"));
    end(&mut world, "b", "Failed");
    assert_eq!(world.state("gang", "WaitingForReplacementPods"), "True/Preempted");
    world.finish("urgent");
    world.restart();
    world.pass_time(REPLACEMENT_PATIENCE - 1);
    assert!(world.admitted().is_empty() && world.why("gang").starts_with("Waiting for replacement pods"));
    ["c", "d"].into_iter().for_each(|name| world.add(member(name, 2)));
    assert_eq!((started(&world), &world.get(WORKLOAD, "gang")["metadata"]["uid"]), (vec!["c", "d"], &uid));
    assert_eq!(world.all(POD).count(), 2);
}

#[test]
fn a_group_that_is_admitted_again_after_a_success_starts_all_that_is_left() {
    let mut world = running_gang();
    end(&mut world, "a", "Succeeded");
    preempt(&mut world);
    end(&mut world, "b", "Failed");
    world.finish("urgent");
    world.add(member("c", 2));
    assert_eq!((started(&world), &world.given("gang")["count"]), (vec!["c"], &json!(1)));
}

#[test]
fn pods_whose_group_is_gone_are_not_left_with_a_finalizer() {
    type Cause = fn(&mut World);
    let delete_pods: Cause = |world| ["a", "b"].into_iter().for_each(|name| world.delete(POD, name));
    let causes: [(Cause, i64); 4] = [
        (delete_pods, 0),
        (|world| world.delete(WORKLOAD, "gang"), 0),
        (
            |world| {
                world.edit(
                    WORKLOAD,
                    "gang",
                    json!({"metadata": {"deletionTimestamp": world.time(0), "finalizers": null}}),
                );
            },
            0,
        ),
        (preempt, REPLACEMENT_PATIENCE),
    ];
    for (cause, wait) in causes {
        let mut world = running_gang();
        cause(&mut world);
        ["a", "b"].into_iter().for_each(|name| end(&mut world, name, "Failed"));
        world.pass_time(wait);
        assert_eq!(world.all(POD).count(), 0);
        let workload = world.get(WORKLOAD, "gang");
        assert!(workload.is_null() || is_true(workload, "Finished") && workload["metadata"]["finalizers"] == json!([]));
    }
    // Pods that never started, of a complete group and of one that is not.
    for total in [2, 3] {
        let mut world = World::new("0", json!({}));
        ["a", "b"].into_iter().for_each(|name| world.add(member(name, total)));
        delete_pods(&mut world);
        assert_eq!(world.all(POD).count(), 0);
    }
}

#[test]
fn a_deleted_workload_keeps_its_quota_until_its_pods_have_ended_and_spares_the_next_group() {
    let mut world = running_gang();
    world.add(gated_pod("next", "1"));
    world.delete(WORKLOAD, "gang");
    assert_eq!(state(world.get(POD, "a"), "TerminationTarget"), "True/WorkloadDeleted");
    end(&mut world, "a", "Failed");
    world.add(member("late", 1));
    assert!(started(&world).is_empty());
    end(&mut world, "b", "Failed");
    assert_eq!(started(&world), ["late", "next"]);
}

#[test]
fn the_pods_of_a_group_are_started_at_the_same_time_and_one_that_is_refused_holds_up_no_other() {
    let mut world = World::new("3", json!({}));
    ["a", "b", "c"].into_iter().for_each(|name| world.put(member(name, 3)));
    let starts = [(); 3].map(|()| intercept(&mut world, "start"));
    for (start, is_refused) in starts.into_iter().zip([true, false, false]) {
        let result = if is_refused { ActionResult::Wrote(Outcome::Refused) } else { world.carry_out(start.request) };
        world.engine.complete(start.handle, result, world.now);
    }
    world.run();
    assert_eq!(started(&world), ["b", "c"]);
    world.pass_time(1);
    assert_eq!(started(&world), ["a", "b", "c"]);
}

#[test]
fn while_pods_cannot_be_listed_their_workloads_are_left_as_they_are() {
    let mut world = running_gang();
    world.admitter().set_unlisted_kinds(vec![POD]);
    preempt(&mut world);
    assert!(world.evicted().is_empty() && started(&world) == ["a", "b"]);
    world.admitter().set_unlisted_kinds(Vec::new());
    world.run();
    assert_eq!(world.evicted(), ["gang"]);
}

/// Takes every action that the engine has now before any is carried out, as the writer does, until it has none.
fn run_concurrently(world: &mut World) {
    loop {
        world.deliver();
        let actions: Vec<_> = std::iter::from_fn(|| world.next_action()).collect();
        if actions.is_empty() {
            return;
        }
        for action in actions {
            let result = world.carry_out(action.request);
            world.engine.complete(action.handle, result, world.now);
        }
    }
}

#[test]
fn a_write_to_an_extra_pod_does_not_give_it_the_place_of_an_older_one() {
    let mut world = World::new("0", json!({}));
    ["a", "b"].into_iter().for_each(|name| world.add(member(name, 2)));
    world.put(member("extra", 2));
    run_concurrently(&mut world);
    assert!(world.get(POD, "extra").is_null());
    assert!(["a", "b"].iter().all(|pod| !is_deleted(&world, pod) && has_finalizer(&world, pod)));
}

#[test]
fn a_pod_does_not_start_while_a_late_start_may_give_its_place_to_another() {
    let mut world = running_gang();
    world.delete(POD, "a");
    end(&mut world, "b", "Failed");
    world.put(member("d", 2));
    let start = intercept(&mut world, "start");
    let Prepared::Write(late) = world.prepare(start.request) else { panic!("the start is no write") };
    // It has the same age as `d`, and sorts before it.
    world.put(member("c", 2));
    world.restart();
    world.run();
    world.carry_out(Request::Write(late));
    assert_eq!(started(&world), ["c"]);
}

#[test]
fn the_next_run_of_a_group_is_not_taken_for_extra_pods_of_the_last() {
    let mut world = running_gang();
    ["a", "b"].into_iter().for_each(|name| world.change(POD, name, json!({"status": {"phase": "Succeeded"}})));
    ["c", "d"].into_iter().for_each(|name| world.put(member(name, 2)));
    world.restart();
    world.run();
    assert_eq!(started(&world), ["c", "d"]);
}

#[test]
fn a_group_that_is_submitted_again_in_another_shape_gets_a_workload_of_that_shape() {
    let shapes: [fn(&str) -> Value; 3] = [
        |name| annotated(member(name, 2), ROLE_HASH_ANNOTATION, "other"),
        |name| objects::in_group(gated_pod(name, "2"), "gang", 2),
        |name| member(name, 3),
    ];
    for (shape, names) in shapes.into_iter().zip([&["c", "d"][..], &["c", "d"], &["c", "d", "e"]]) {
        let mut world = World::new("4", json!({}));
        ["a", "b"].into_iter().for_each(|name| world.add(member(name, 2)));
        let deletion = json!({"metadata": {"deletionTimestamp": world.time(0)}});
        ["a", "b"].into_iter().for_each(|name| world.change(POD, name, deletion.clone()));
        names.iter().for_each(|name| world.put(shape(name)));
        world.run();
        assert_eq!((started(&world), world.all(POD).count()), (names.to_vec(), names.len()));
    }
}

#[test]
fn a_pod_that_fits_no_pod_set_gets_no_quota_for_its_group_and_does_not_keep_it_from_finishing() {
    let stranger = || annotated(member("stranger", 2), ROLE_HASH_ANNOTATION, "other");
    let mut world = running_gang();
    preempt(&mut world);
    ["a", "b"].into_iter().for_each(|name| end(&mut world, name, "Failed"));
    world.add(stranger());
    world.finish("urgent");
    assert!(world.admitted().is_empty() && world.why("gang").starts_with("Waiting for replacement pods"));

    let mut world = running_gang();
    world.add(stranger());
    ["a", "b"].into_iter().for_each(|name| end(&mut world, name, "Succeeded"));
    assert!(!has_finalizer(&world, "a") && !has_finalizer(&world, "b") && !is_deleted(&world, "stranger"));
}

#[test]
fn a_member_that_cannot_take_the_admission_stays_gated_and_the_others_go_on() {
    let mut world = with_checks(json!([{"name": "nodes"}]));
    ["a", "b"].into_iter().for_each(|name| world.add(member(name, 2)));
    let update = json!({"name": "role", "labels": {"zone": "east"}});
    answer(&mut world, "gang", 0, json!({"state": "Ready", "podSetUpdates": [update]}));
    end(&mut world, "a", "Failed");
    world.add(with(member("c", 2), json!({"metadata": {"labels": {"zone": "west"}}})));
    assert!(warnings(&world, "CannotStart").iter().any(|it| it.contains(r#"zone="west""#)), "{:?}", world.events);
    assert_eq!((started(&world), world.admitted()), (vec!["b"], vec!["gang"]));
    world.edit(POD, "c", json!({"metadata": {"labels": {"zone": null}}}));
    assert_eq!(started(&world), ["b", "c"]);
}

#[test]
fn a_group_goes_on_if_its_first_owner_was_found_gone_while_the_watch_of_pods_lagged() {
    let mut world = running_gang();
    world.delete(POD, "a");
    world.add(member("c", 2));
    end(&mut world, "a", "Failed");
    world.restart();
    ["b", "c"].into_iter().for_each(|pod| world.engine.receive(Input::ManagedPodRemoved(Key::new(TEAM, pod))));
    world.run();
    ["b", "c"].into_iter().for_each(|pod| world.edit(POD, pod, json!({"metadata": {"labels": {"seen": "true"}}})));
    preempt(&mut world);
    assert!(is_deleted(&world, "b") && is_deleted(&world, "c"));
}

#[test]
fn a_late_reservation_beyond_quota_starts_no_replacement_although_a_member_has_succeeded() {
    let mut world = running_gang();
    end(&mut world, "a", "Succeeded");
    preempt(&mut world);
    end(&mut world, "b", "Failed");
    world.finish("urgent");
    world.put(member("c", 2));
    let late = intercept(&mut world, "reserve");
    world.put(ranked("rival", "2", "main", 9));
    world.restart();
    let reserve = intercept(&mut world, "reserve");
    for request in [reserve.request, late.request] {
        assert_eq!(world.carry_out(request), ActionResult::Wrote(Outcome::Stored));
    }
    world.restart();
    world.run();
    assert_eq!((started(&world), world.admitted()), (vec![], vec!["rival"]));
}

#[test]
fn the_pods_of_an_evicted_group_are_stopped_on_a_confirmed_view_without_a_read_of_the_workload_for_each() {
    let mut world = running_gang();
    world.put(ranked("urgent", "2", "main", 9));
    let stop = intercept(&mut world, "stop").request;
    assert!(matches!(stop, Request::ConfirmedWrite(_, Basis::Only(WORKLOAD))), "{stop:?}");
}
