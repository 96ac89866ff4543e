//! Tests of Budgets. They limit cpu, which stands for any resource. Time starts at noon on a Thursday.

use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};

use crate::ledger::with_ledger;
use crate::world::*;

const HOUR: i64 = 3600;

/// The Budget `cap`: 10 cpu-hours in total for the ClusterQueue `main`, unless `spec` says otherwise.
pub(crate) fn budget(spec: Value) -> Value {
    let base = json!({"clusterQueue": "main", "resource": "cpu", "hours": 10, "period": "Total"});
    with_spec("berth.dev/v1alpha1", "Budget", "", "cap", with(base, spec))
}

fn with_budget(spec: Value) -> World {
    let mut world = with_ledger(World::new("100", json!({})));
    world.add(budget(spec));
    world
}

fn of_namespace(namespace: &str) -> Value {
    json!({"clusterQueue": null, "namespace": namespace})
}

/// A Workload with a maximum execution time.
fn declaring(name: &str, cpu: &str, hours: i64) -> Value {
    with(workload(name, cpu), json!({"spec": {"maximumExecutionTimeSeconds": hours * HOUR}}))
}

/// Adds a Workload, and marks its pods as ready so that it is not evicted during a long run.
fn start(world: &mut World, workload: Value) {
    let name = workload["metadata"]["name"].as_str().unwrap().to_owned();
    world.add(workload);
    world.mark(&name, world.true_condition("PodsReady", "Started"));
}

#[test]
fn with_8_of_10_hours_used_and_a_restart_the_longer_job_is_held_until_the_budget_is_raised() {
    let mut world = with_budget(json!({}));
    start(&mut world, workload("first", "4"));
    world.pass_time(2 * HOUR);
    world.delete(WORKLOAD, "first");
    world.pass_time(120);
    world.restart();
    world.put(declaring("long", "2", 2));
    world.add(declaring("short", "2", 1));
    assert_eq!(world.admitted(), ["short"]);
    assert_eq!(
        world.why("long"),
        "Over budget: Budget cap has fewer uncommitted hours left than the 4 that this Workload needs for its maximum \
         execution time"
    );
    let status = &world.get(BUDGET, "cap")["status"];
    assert_eq!([&status["usedHours"], &status["leftHours"]], ["8", "2"]);
    world.edit(BUDGET, "cap", json!({"spec": {"hours": 14}}));
    assert_eq!(world.admitted(), ["long", "short"]);
}

#[test]
fn declared_times_of_one_burst_count_against_each_other_and_an_early_finish_frees_them() {
    let mut world = with_budget(json!({}));
    ["a", "b", "c"].into_iter().for_each(|name| world.put(declaring(name, "2", 2)));
    world.pass_time(60);
    assert_eq!(world.admitted(), ["a", "b"]);
    assert!(world.why("c").starts_with("Over budget"));
    world.finish("a");
    assert_eq!(world.admitted(), ["b", "c"]);
}

#[test]
fn an_exhausted_budget_warns_holds_or_drains_and_a_new_period_releases() {
    for (action, admitted, evicted) in [("Warn", 2, 0), ("Hold", 1, 0), ("HoldAndDrain", 1, 1)] {
        let mut world = with_budget(json!({"period": "Day", "whenExhausted": action}));
        start(&mut world, workload("a", "10"));
        world.pass_time(100);
        assert_eq!(world.get(BUDGET, "cap")["status"]["runsOutAt"], world.time(HOUR - 100));
        world.pass_time(HOUR - 101);
        assert!(world.evicted().is_empty());
        world.pass_time(1);
        world.add(workload("b", "1"));
        assert_eq!((world.admitted().len(), world.evicted().len()), (admitted, evicted), "{action}");
        assert_eq!(world.events.iter().filter(|event| event.reason == "BudgetExhausted").count(), 1);
        if action == "HoldAndDrain" {
            world.give_up("a");
            world.pass_time(11 * HOUR - 1);
            assert!(world.admitted().is_empty());
            world.pass_time(1);
            assert_eq!(world.admitted(), ["a", "b"]);
        }
    }
}

#[test]
fn a_flavors_budget_sends_work_to_the_next_flavor() {
    let mut world = World::with_settings(berth_quota_rules::Settings::default());
    world.put(objects::flavor("cheap", json!({})));
    world.put(objects::cluster_queue("main", &[("default", "9"), ("cheap", "9")]));
    world.put(objects::local_queue(TEAM, "main", "main"));
    world.put(budget(json!({"flavor": "default", "hours": 3})));
    let mut world = with_ledger(world);
    world.put(declaring("a", "1", 2));
    world.add(declaring("b", "1", 2));
    assert_eq!(["a", "b"].map(|name| &world.given(name)["flavors"]["cpu"]), ["default", "cheap"]);
}

#[test]
fn nobody_is_preempted_for_work_that_its_budget_holds() {
    let mut world = with_ledger(World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}})));
    world.add(budget(json!({"hours": 5})));
    world.add(workload("low", "2"));
    let urgent = |name| with(declaring(name, "2", 2), json!({"spec": {"priority": 9}}));
    world.put(urgent("a"));
    world.add(urgent("b"));
    assert_eq!((world.admitted(), world.evicted()), (vec!["a", "low"], vec![]));
}

#[test]
fn periods_renew_at_utc_midnights() {
    for (period, next) in [("Day", "2026-01-02"), ("Week", "2026-01-05"), ("Month", "2026-02-01")] {
        assert_eq!(
            with_budget(json!({"period": period})).get(BUDGET, "cap")["status"]["renewsAt"],
            format!("{next}T00:00:00Z")
        );
    }
}

#[test]
fn a_budget_that_names_what_does_not_exist_is_not_ready_and_says_what() {
    let local = |name| json!({"clusterQueue": null, "localQueue": {"namespace": TEAM, "name": name}});
    let cases = [
        (json!({"clusterQueue": "mian"}), "False/QueueNotFound", "ClusterQueue mian does not exist"),
        (local("mian"), "False/QueueNotFound", "LocalQueue team/mian does not exist"),
        (of_namespace("taem"), "False/QueueNotFound", "Namespace taem has no LocalQueue"),
        (of_namespace(TEAM), "True/Enforcing", "Workloads that would exceed this budget wait"),
        (
            with(of_namespace(TEAM), json!({"resource": "CPU"})),
            "False/QueueNotFound",
            r#"ClusterQueue gone does not exist; ClusterQueue main has no resource "CPU". It has: cpu"#,
        ),
        (json!({"namespace": TEAM}), "False/InvalidSpec", "set either clusterQueue, localQueue or namespace"),
        (local("astray"), "False/QueueNotFound", "ClusterQueue gone does not exist"),
        (
            json!({"resource": "CPU"}),
            "False/ResourceNotFound",
            r#"ClusterQueue main has no resource "CPU". It has: cpu"#,
        ),
        (
            json!({"flavor": "spot", "whenExhausted": "Warn"}),
            "False/FlavorNotFound",
            r#"ClusterQueue main has no flavor "spot" for cpu. It has: default"#,
        ),
        (
            json!({"clusterQueue": "other", "flavor": "unmade"}),
            "False/FlavorNotFound",
            "ResourceFlavor unmade does not exist",
        ),
        (
            with(local("main"), json!({"flavor": "default"})),
            "True/Enforcing",
            "Workloads that would exceed this budget wait",
        ),
    ];
    for (spec, expected, message) in cases {
        let mut world = with_ledger(World::new("100", json!({})));
        world.put(objects::local_queue(TEAM, "astray", "gone"));
        world.put(objects::cluster_queue("other", &[("unmade", "1")]));
        world.add(budget(spec));
        let budget = world.get(BUDGET, "cap");
        assert_eq!((&*state(budget, "Ready"), &condition(budget, "Ready")["message"]), (expected, &json!(message)));
    }
}

#[test]
fn a_budget_is_ready_for_as_long_as_its_queue_exists() {
    let mut world = with_budget(json!({"clusterQueue": "later"}));
    world.queue("later", "1", json!({}));
    assert_eq!(state(world.get(BUDGET, "cap"), "Ready"), "True/Enforcing");
    world.delete(CLUSTER_QUEUE, "later");
    assert_eq!(state(world.get(BUDGET, "cap"), "Ready"), "False/QueueNotFound");
}

#[test]
fn a_namespaces_budget_counts_and_drains_all_its_queues_even_a_deleted_one_and_no_other_namespace() {
    let mut world = with_budget(with(of_namespace(TEAM), json!({"whenExhausted": "HoldAndDrain"})));
    world.queue("second", "100", json!({}));
    world.put(objects::namespace("neighbour"));
    world.put(objects::local_queue("neighbour", "main", "main"));
    let in_second = |workload| with(workload, json!({"spec": {"queueName": "second"}}));
    let of_neighbour = |workload| with(workload, json!({"metadata": {"namespace": "neighbour"}}));
    start(&mut world, workload("a", "2"));
    start(&mut world, in_second(workload("b", "3")));
    world.add(of_neighbour(workload("theirs", "50")));
    world.pass_time(HOUR);
    world.add(in_second(declaring("long", "3", 2)));
    assert!(world.why("long").starts_with("Over budget: Budget cap has fewer uncommitted hours"));
    world.delete(LOCAL_QUEUE, "second");
    let own = |names: Vec<&str>| names.into_iter().filter(|name| ["a", "b"].contains(name)).count();
    world.pass_time(HOUR - 1);
    assert_eq!(own(world.evicted()), 0);
    world.pass_time(1);
    assert_eq!(own(world.evicted()), 2);
    world.add(of_neighbour(workload("later", "1")));
    assert!(world.admitted().contains(&"later"));
}
