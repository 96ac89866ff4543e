//! Elastic Jobs, in the cases where berth promises more than Kueue does.

use berth_api::Verbatim;
use berth_api::kueue::{CLUSTER_QUEUE, HOSTNAME_LABEL, LOCAL_QUEUE, RESOURCE_FLAVOR};
use berth_api::meta::Key;
use berth_core::action::ActionResult;
use berth_core::write::Outcome;
use berth_quota_rules::Simulation;
use berth_workload::action::Action;
use berth_workload::slice::SLICE_NAME_ANNOTATION;

use super::*;
use crate::audit::{drifts, observe};
use crate::budgets::budget;
use crate::faults::intercept;
use crate::ledger::{total, with_ledger};
use crate::topology::{node, racks};

/// A queue of so many CPUs, in which the Job `a` runs so many pods.
fn running(cpu: &str, pods: u64) -> World {
    let mut world = World::new(cpu, json!({}));
    submit(&mut world, elastic_job(pods));
    world
}

/// A queue with the admission check `approval`, in which `a` runs 2 pods and has quota for 4 that awaits the check.
fn awaiting_check() -> World {
    let mut world = with_ledger(World::new("5", json!({})));
    let check = with_spec(KUEUE, "AdmissionCheck", "", "approval", json!({"controllerName": "example.com/approval"}));
    world.add(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Active")]}})));
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "approval"}]}});
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": checks}));
    submit(&mut world, elastic_job(2));
    answer(&mut world, 0, json!({"state": "Ready"}));
    resize(&mut world, "a", 4);
    world
}

fn answer(world: &mut World, slice: usize, answer: Value) {
    let check = with(json!({"name": "approval", "message": "", "lastTransitionTime": world.time(0)}), answer);
    world.change(WORKLOAD, &slice_name(world, "a", slice), json!({"status": {"admissionChecks": [check]}}));
    play(world);
}

fn carry_out(world: &mut World, Action { request, handle, .. }: Action) {
    let result = world.carry_out(request);
    world.engine.complete(handle, result, world.now);
}

#[test]
fn a_shrinking_job_keeps_the_quota_of_each_pod_until_it_has_gone_or_is_long_overdue() {
    let mut world = running("4", 4);
    ["a-main-2", "a-main-3"].into_iter().for_each(|pod| bind(&mut world, pod));
    resize(&mut world, "a", 1);
    assert_eq!(world.reserved(), "3");
    world.restart();
    end_pod(&mut world, "a-main-3");
    assert_eq!(world.reserved(), "2");
    world.pass_time(330);
    assert_eq!((history(&world, "a"), was_stopped(&world)), ("[1] Admitted".into(), false));
}

#[test]
fn a_pods_replacement_stays_gated_until_that_pod_has_ended() {
    let mut world = running("4", 1);
    bind(&mut world, "a-main-0");
    world.change(POD, "a-main-0", json!({"metadata": {"deletionTimestamp": world.time(30)}}));
    world.add(with(world.get(JOB, "a")["spec"]["template"].clone(), objects::named("v1", "Pod", TEAM, "spare")));
    assert_eq!(ungated(&world), ["a-main-0"]);
    world.edit(POD, "a-main-0", json!({"status": {"phase": "Failed"}}));
    assert_eq!(ungated(&world), ["a-main-0", "spare"]);
}

#[test]
fn a_crash_after_any_write_of_a_growth_lets_no_rival_have_the_same_quota() {
    for writes in 0.. {
        let mut world = running("5", 2);
        set_size(&mut world, "a", 4);
        act_as_controllers(&mut world);
        let mut is_done = false;
        for _ in 0..writes {
            world.deliver();
            match world.next_action() {
                Some(action) => carry_out(&mut world, action),
                None => is_done = true,
            }
        }
        world.restart();
        world.put(ranked("big", "2", "main", 9));
        world.put(ranked("small", "1", "main", 9));
        play(&mut world);
        // The rivals go first, unless the growth had its quota already.
        let pods = if world.admitted().contains(&"big") { 2 } else { 4 };
        assert!(world.admitted().contains(&"small") && !was_stopped(&world), "after {writes} writes");
        assert_eq!((ungated(&world).len(), world.reserved()), (pods, &json!("5")), "after {writes} writes");
        if is_done {
            return assert_eq!(pods, 4);
        }
    }
}

#[test]
fn a_former_leaders_late_reservation_of_a_slice_ungates_nothing_and_stops_nothing() {
    let mut world = running("4", 2);
    set_size(&mut world, "a", 4);
    act_as_controllers(&mut world);
    let late = intercept(&mut world, "reserve");
    world.put(ranked("rival", "2", "main", 9));
    world.restart();
    let of_rival = intercept(&mut world, "reserve");
    carry_out(&mut world, of_rival);
    assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Stored));
    world.restart();
    play(&mut world);
    assert_eq!(history(&world, "a"), "[2] Admitted, [4] Pending");
    assert!(ungated(&world).len() == 2 && !was_stopped(&world));
}

#[test]
fn a_former_leaders_late_ungating_cannot_land_on_quota_that_was_given_back() {
    let mut world = World::new("4", json!({}));
    world.add(elastic_job(2));
    act_as_controllers(&mut world);
    world.deliver();
    let late: Vec<_> = std::iter::from_fn(|| world.next_action()).filter(|it| it.handle.kind == POD).collect();
    assert_eq!(late.len(), 2);
    set_size(&mut world, "a", 1);
    world.restart();
    world.run();
    late.into_iter().for_each(|action| drop(world.carry_out(action.request)));
    assert_eq!((history(&world, "a"), ungated(&world)), ("[1] Admitted".into(), vec!["a-main-0"]));
}

#[test]
fn a_restart_writes_nothing_while_a_job_waits_to_grow() {
    let mut world = running("2", 2);
    resize(&mut world, "a", 9);
    world.pass_time(5);
    let writes = world.writes.len();
    world.restart();
    world.pass_time(5);
    assert_eq!(world.writes.len(), writes);
}

#[test]
fn two_slices_with_quota_count_once_and_the_extra_pods_wait_for_the_checks() {
    let mut world = awaiting_check();
    assert_eq!((ungated(&world).len(), world.reserved()), (2, &json!("4")));
    answer(&mut world, 1, json!({"state": "Retry", "requeueAfterSeconds": 60}));
    assert_eq!((ungated(&world).len(), world.reserved()), (2, &json!("2")));
    world.pass_time(60);
    let update = json!({"name": "main", "annotations": {"example.com/ticket": "2"}, "nodeSelector": {"zone": "b"}});
    answer(&mut world, 1, json!({"state": "Ready", "podSetUpdates": [update]}));
    assert_eq!(history(&world, "a"), "[2] WorkloadSliceReplaced, [4] Admitted");
    let pod = world.get(POD, "a-main-3");
    assert!(pod["metadata"]["annotations"]["example.com/ticket"] == "2" && pod["spec"]["nodeSelector"]["zone"] == "b");
    assert!(ungated(&world).len() == 4 && !was_stopped(&world));
}

#[test]
fn usage_is_booked_once_across_slices_and_restarts() {
    for restarts in [false, true] {
        let mut world = awaiting_check();
        let pass_100_seconds = |world: &mut World| {
            world.pass_time(100);
            if restarts {
                world.restart();
                world.run();
            }
        };
        pass_100_seconds(&mut world);
        answer(&mut world, 1, json!({"state": "Ready"}));
        pass_100_seconds(&mut world);
        complete(&mut world, "a");
        world.pass_time(600);
        assert_eq!(total(&world, "seconds"), f64::from(2 * 100 + 4 * 100));
        assert!(slices(&world, "a").iter().all(|slice| items(&slice["metadata"]["finalizers"]).is_empty()));
    }
}

#[test]
fn a_budget_is_asked_only_for_the_added_pods_and_the_time_limit_spans_all_slices() {
    let mut world = with_ledger(World::new("9", json!({})));
    world.add(budget(json!({"hours": 4})));
    let limit = json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "3600"}}});
    submit(&mut world, with(elastic_job(2), limit));
    world.pass_time(600);
    resize(&mut world, "a", 5);
    assert!(world.why(&slice_name(&world, "a", 1)).starts_with("Over budget"));
    resize(&mut world, "a", 3);
    assert_eq!(history(&world, "a"), "[2] WorkloadSliceReplaced, [3] Admitted");
    world.edit(JOB, "a", json!({"status": {"ready": 3}}));
    world.pass_time(2999);
    assert!(!was_stopped(&world));
    world.pass_time(1);
    assert!(was_stopped(&world));
}

#[test]
fn an_eviction_with_two_slices_holds_the_quota_for_the_pods_and_leaves_one_workload() {
    let mut world = awaiting_check();
    bind(&mut world, "a-main-0");
    world.change(WORKLOAD, &slice_name(&world, "a", 0), json!({"spec": {"active": false}}));
    play(&mut world);
    assert_eq!(world.reserved(), "2");
    end_pod(&mut world, "a-main-0");
    assert_eq!(world.reserved(), "0");
    assert_eq!(history(&world, "a"), "[4] Pending, [4] OutOfSync");
    assert!(is_suspended(world.get(JOB, "a")));
}

#[test]
fn a_job_that_is_deleted_with_two_slices_leaves_nothing_behind() {
    let mut world = awaiting_check();
    bind(&mut world, "a-main-0");
    let workloads = [0, 1].map(|position| slice_name(&world, "a", position));
    world.delete(JOB, "a");
    workloads.iter().for_each(|workload| world.delete(WORKLOAD, workload));
    make_pods(&mut world, "a", &[]);
    world.pass_time(10);
    assert_eq!(world.reserved(), "2");
    end_pod(&mut world, "a-main-0");
    world.pass_time(120);
    assert!(world.all(WORKLOAD).next().is_none() && world.reserved() == "0");
}

#[test]
fn a_job_whose_current_slice_is_deleted_starts_a_new_chain() {
    let mut world = running("9", 2);
    resize(&mut world, "a", 3);
    world.delete(WORKLOAD, &slice_name(&world, "a", 1));
    play(&mut world);
    assert_eq!(history(&world, "a"), "[2] WorkloadSliceReplaced, [3] Admitted");
    assert!(was_stopped(&world) && replaces(slices(&world, "a")[1]).is_none() && ungated(&world).len() == 3);
}

/// A job whose slice for 3 pods is admitted, and whose slice for 2 has been deleted before it could be finished.
fn deleted_while_being_replaced() -> World {
    let mut world = running("9", 2);
    set_size(&mut world, "a", 3);
    act_as_controllers(&mut world);
    let admission = intercept(&mut world, "admit");
    carry_out(&mut world, admission);
    world.change(WORKLOAD, &slice_name(&world, "a", 0), json!({"metadata": {"deletionTimestamp": world.time(0)}}));
    world
}

#[test]
fn a_job_runs_on_if_its_slice_is_deleted_once_the_next_is_admitted() {
    let mut world = deleted_while_being_replaced();
    play(&mut world);
    assert_eq!((history(&world, "a"), was_stopped(&world)), ("[3] Admitted".into(), false));
    assert_eq!((ungated(&world).len(), world.reserved()), (3, &json!("3")));
}

#[test]
fn a_job_is_stopped_if_its_slice_is_deleted_and_the_next_is_taken_back() {
    let mut world = deleted_while_being_replaced();
    world.change(WORKLOAD, &slice_name(&world, "a", 1), json!({"spec": {"active": false}}));
    play(&mut world);
    assert!(was_stopped(&world));
}

#[test]
fn a_job_is_stopped_if_its_slice_is_deleted_while_the_next_awaits_a_check() {
    let mut world = awaiting_check();
    world.delete(WORKLOAD, &slice_name(&world, "a", 0));
    assert!(was_stopped(&world));
}

#[test]
fn a_waiting_slice_that_is_deleted_is_made_again() {
    let mut world = running("2", 2);
    resize(&mut world, "a", 3);
    world.delete(WORKLOAD, &slice_name(&world, "a", 1));
    play(&mut world);
    assert_eq!((history(&world, "a"), was_stopped(&world)), ("[2] Admitted, [3] Pending".into(), false));
}

#[test]
fn naming_the_slice_of_another_job_gains_nothing_and_finishes_nothing() {
    let mut world = running("4", 3);
    resize(&mut world, "a", 9);
    let slice = slice_name(&world, "a", 0);
    let claim = json!({"metadata": {"annotations": {
        ELASTIC_ANNOTATION: "true", SLICE_NAME_ANNOTATION: slice, REPLACEMENT_ANNOTATION: format!("{TEAM}/{slice}"),
    }}});
    world.add(with(sized("large", "1", json!({"count": 4})), claim.clone()));
    submit(&mut world, sized_job(JOB, "b", 4, true));
    world.change(WORKLOAD, &slice_name(&world, "b", 0), claim.clone());
    world.add(with(sized("many", "10m", json!({"count": 50})), claim));
    play(&mut world);
    assert_eq!(world.admitted(), [&slice, "many"]);
    assert_eq!((history(&world, "b"), ungated(&world).len()), ("[4] Pending".into(), 3));
}

#[test]
fn a_slice_never_preempts_the_one_that_it_replaces() {
    let mut world = World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    submit(&mut world, elastic_job(3));
    resize(&mut world, "a", 5);
    world.change(WORKLOAD, &slice_name(&world, "a", 1), json!({"spec": {"priority": 9}}));
    play(&mut world);
    assert_eq!((history(&world, "a"), was_stopped(&world)), ("[3] Admitted, [5] Pending".into(), false));
}

#[test]
fn pods_that_have_become_dearer_are_paid_for_in_full() {
    let mut world = World::new("6", json!({}));
    let mut job = elastic_job(2);
    job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    let defaults = |cpu| json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]});
    world.add(with_spec("v1", "LimitRange", TEAM, "defaults", defaults("1")));
    submit(&mut world, job);
    world.edit(berth_api::cluster::LIMIT_RANGE, "defaults", json!({"spec": defaults("2")}));
    resize(&mut world, "a", 4);
    assert_eq!(history(&world, "a"), "[2] Admitted, [4] Pending");
    resize(&mut world, "a", 3);
    assert_eq!((ungated(&world).len(), world.reserved()), (3, &json!("6")));
}

#[test]
fn a_job_with_reclaimed_pods_shrinks_and_grows_without_taking_quota_unasked() {
    let mut world = World::new("6", json!({}));
    world.add(with(elastic_job(6), json!({"spec": {"completions": 8}})));
    world.edit(JOB, "a", json!({"status": {"succeeded": 4}}));
    assert_eq!(world.reserved(), "4");
    world.edit(JOB, "a", json!({"spec": {"parallelism": 3}}));
    assert_eq!(world.reserved(), "3");
    world.add(workload("rival", "3"));
    world.edit(JOB, "a", json!({"spec": {"parallelism": 6}}));
    assert_eq!((history(&world, "a"), world.reserved()), ("[6] Admitted, [6] Pending".into(), &json!("6")));
    world.finish("rival");
    assert!(world.reserved() == "4" && !was_stopped(&world));
}

#[test]
fn pods_that_wait_for_the_next_slice_do_not_make_the_job_time_out() {
    for (ready, is_stopped) in [(2, false), (1, true)] {
        let mut world = running("2", 2);
        resize(&mut world, "a", 5);
        world.edit(JOB, "a", json!({"status": {"ready": ready}}));
        world.pass_time(3600);
        assert_eq!(was_stopped(&world), is_stopped);
    }
}

#[test]
fn a_job_that_was_stored_without_the_gate_gets_it_as_it_starts() {
    let mut world = World::new("2", json!({}));
    let mut job = elastic_job(2);
    job["spec"]["template"]["spec"]["schedulingGates"] = json!([]);
    submit(&mut world, job);
    resize(&mut world, "a", 3);
    assert!(ungated(&world).len() == 2 && !was_stopped(&world));
}

#[test]
fn a_prebuilt_slice_takes_over_once_the_job_names_it() {
    let mut world = World::new("9", json!({}));
    let template = elastic_job(0)["spec"]["template"].take();
    let prebuilt = |name: &str, count: u32, annotations: Value| {
        let annotations = with(annotations, json!({ELASTIC_ANNOTATION: "true", SLICE_NAME_ANNOTATION: "first"}));
        let slice = sized(name, "1", json!({"name": "main", "count": count, "template": template}));
        with(slice, json!({"metadata": {"annotations": annotations}}))
    };
    let naming = |name: &str| json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": name}}});
    world.add(prebuilt("first", 2, json!({})));
    submit(&mut world, with(elastic_job(2), naming("first")));
    world.add(prebuilt("second", 3, json!({REPLACEMENT_ANNOTATION: "team/first"})));
    world.change(JOB, "a", naming("second"));
    resize(&mut world, "a", 3);
    assert_eq!(history(&world, "a"), "[2] WorkloadSliceReplaced, [3] Admitted");
    assert!(ungated(&world).len() == 3 && !was_stopped(&world));
}

/// Puts each pod that has been sent to a node on it, and returns the nodes in the order of the pods.
fn bind_to_chosen_nodes(world: &mut World) -> Vec<String> {
    let chosen =
        |pod: &Value| Some((name(pod).to_owned(), pod["spec"]["nodeSelector"][HOSTNAME_LABEL].as_str()?.to_owned()));
    let sent: Vec<_> = world.all(POD).filter_map(chosen).collect();
    sent.iter().for_each(|(pod, node)| world.edit(POD, pod, json!({"spec": {"nodeName": node}})));
    sent.into_iter().map(|(_, node)| node).collect()
}

#[test]
fn in_a_topology_the_pods_keep_their_nodes_and_only_the_new_ones_need_room() {
    for first in [0, 3] {
        let mut world = racks(&[("a1", "r1")]);
        submit(&mut world, elastic_job(first));
        bind_to_chosen_nodes(&mut world);
        resize(&mut world, "a", 4);
        assert_eq!(bind_to_chosen_nodes(&mut world), ["a1"; 4]);
        resize(&mut world, "a", 6);
        assert!(world.why(&slice_name(&world, "a", 2)).starts_with("Short of room"));
        submit(&mut world, node("a0", "r1", 4));
        assert_eq!(bind_to_chosen_nodes(&mut world), ["a1", "a1", "a1", "a1", "a0", "a0"]);

        // Its pods are counted once, and a job that has shrunk grows back into the places that it has.
        world.add(workload("rest", "2"));
        assert!(world.admitted().contains(&"rest"));
        resize(&mut world, "a", 5);
        resize(&mut world, "a", 6);
        assert!(bind_to_chosen_nodes(&mut world).len() == 6 && !was_stopped(&world));
    }
}

#[test]
fn a_job_that_is_stopped_after_growing_loses_what_its_flavor_added() {
    let mut world = World::new("4", json!({}));
    world.edit(RESOURCE_FLAVOR, "default", json!({"spec": {"nodeLabels": {"pool": "spot"}}}));
    submit(&mut world, elastic_job(2));
    resize(&mut world, "a", 3);
    world.change(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    play(&mut world);
    assert_eq!(world.get(JOB, "a")["spec"], elastic_job(3)["spec"]);
    assert!(slices(&world, "a")[1]["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"].is_null());
}

#[test]
fn the_audit_and_the_plugin_understand_a_job_that_has_shrunk_and_waits_to_grow() {
    let mut world = running("5", 4);
    resize(&mut world, "a", 2);
    world.add(workload("rival", "2"));
    resize(&mut world, "a", 5);

    let objects: Vec<_> =
        world.objects.iter().map(|((kind, _), it)| (*kind, Verbatim::new(&it.to_string()).unwrap())).collect();
    let mut simulation = Simulation::new(Default::default(), objects.iter().map(|(kind, it)| (*kind, it)), world.now);
    let waiting = simulation.workloads_of(JOB, &Verbatim::new(&world.get(JOB, "a").to_string()).unwrap());
    assert_eq!(waiting, [Key::new(TEAM, &slice_name(&world, "a", 1))]);
    let shortfall = simulation.explain(WORKLOAD, &waiting[0]).unwrap().shortfalls.remove(0);
    assert_eq!([shortfall.needs, shortfall.missing], ["3", "2"]);
    simulation.run().unwrap();
    assert!(simulation.forecasts().is_empty());

    let mut world = observe(world);
    world.pass_time(120);
    assert_eq!(drifts(&world), []);
}

#[test]
fn an_ended_index_frees_no_quota_once_the_job_has_shrunk_below_it() {
    for ended in [json!({"failedIndexes": "4"}), json!({"completedIndexes": "4", "succeeded": 1})] {
        let mut world = World::new("5", json!({}));
        world.add(with(elastic_job(5), json!({"spec": {"completionMode": "Indexed", "completions": 5}})));
        world.edit(JOB, "a", json!({"status": ended}));
        world.pass_time(2);
        assert_eq!(world.reserved(), "4");
        world.edit(JOB, "a", json!({"spec": {"parallelism": 3, "completions": 3}}));
        world.pass_time(2);
        assert_eq!(world.reserved(), "3");
    }
}
