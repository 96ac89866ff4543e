//! Admission fair sharing: the order by each LocalQueue's past usage, and how that usage is stored.

use berth_admission::ObjectMetrics;
use berth_api::kueue::*;
use berth_api::meta::Key;
use berth_core::json::items;
use berth_core::quantity::Quantity;
use berth_quota_rules::Settings;

use crate::world::*;

const HOURLY: &str = "admissionFairSharing: {usageHalfLifeTime: 1h, usageSamplingInterval: 1h}";
const HOUR: i64 = 3600;

fn by_usage() -> Value {
    json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}})
}

/// The ClusterQueue `main`, which orders by usage, with the LocalQueues `a` and `b`.
fn two_teams(settings: Settings, cpu: &str) -> World {
    let mut world = World::with_settings(settings);
    world.put(with(objects::cluster_queue("main", &[("default", cpu)]), json!({"spec": by_usage()})));
    ["a", "b"].into_iter().for_each(|name| world.add(objects::local_queue(TEAM, name, "main")));
    world
}

fn with_usage(local_queue: Value, consumed: &Value, time: &str) -> Value {
    let usage = json!({"consumedResources": consumed, "lastUpdate": time});
    with(local_queue, json!({"status": {"fairSharing": {"weightedShare": 0, "admissionFairSharingStatus": usage}}}))
}

fn stored<'a>(world: &'a World, local_queue: &str) -> &'a Value {
    &world.get(LOCAL_QUEUE, local_queue)["status"]["fairSharing"]["admissionFairSharingStatus"]
}

fn stored_cpu(world: &World, local_queue: &str) -> f64 {
    let text = stored(world, local_queue)["consumedResources"]["cpu"].as_str().unwrap_or("0");
    text.parse::<Quantity>().unwrap().to_float()
}

/// The usage by which a LocalQueue is ranked, once its metrics have caught up.
fn usage(world: &mut World, local_queue: &str) -> f64 {
    world.pass_time(2);
    let ObjectMetrics::LocalQueue(metrics) = &world.metrics[&(LOCAL_QUEUE, Key::new(TEAM, local_queue))] else {
        panic!()
    };
    metrics.fair_sharing_usage.unwrap()
}

/// Replays a case that was recorded from Kueue. The quota is raised in two steps if nothing runs at first, and otherwise
/// one Workload arrives that may preempt.
fn replay(case: &Value) -> Value {
    let mut world = World::with_settings(configured(
        "admissionFairSharing: {usageHalfLifeTime: 168h, usageSamplingInterval: 24h, \
         resourceWeights: {memory: 1.0e-9, example.com/gpu: 7.5}}",
    ));
    let groups = |times: i64| {
        let quotas = [
            ("cpu", json!(case["quota"].as_i64().unwrap() * times)),
            ("memory", json!("1Ti")),
            ("example.com/gpu", json!(100)),
        ];
        let resources = quotas.each_ref().map(|(name, quota)| json!({"name": name, "nominalQuota": quota}));
        json!([{"coveredResources": quotas.map(|it| it.0), "flavors": [{"name": "default", "resources": resources}]}])
    };
    let preempts = !items(&case["running"]).is_empty();
    let spec = json!({
        "resourceGroups": groups(preempts.into()),
        "queueingStrategy": case["strategy"],
        "preemption": {"withinClusterQueue": if preempts { "LowerPriority" } else { "Never" }},
    });
    let spec = if case["usageBased"] == true { with(spec, by_usage()) } else { spec };
    world.put(with(objects::cluster_queue("main", &[]), json!({"spec": spec})));
    let make = |name: &str, it: &Value| {
        let containers = json!([{"name": "main", "resources": {"requests": it["requests"]}}]);
        let sized = sized(name, "1", json!({"template": {"spec": {"containers": containers}}}));
        with(sized, json!({"spec": {"queueName": it["queue"], "priority": it["priority"]}}))
    };
    for (index, running) in (0..).zip(items(&case["running"])) {
        let requests = running["requests"].as_object().unwrap();
        let flavors: Value = requests.keys().map(|resource| (resource, "default")).collect();
        let assignment = json!({"name": "main", "count": 1, "flavors": flavors, "resourceUsage": requests});
        let since = json!({"lastTransitionTime": world.time(index - 100)});
        let conditions = ["QuotaReserved", "Admitted"].map(|it| with(world.true_condition(it, it), since.clone()));
        let status =
            json!({"admission": {"clusterQueue": "main", "podSetAssignments": [assignment]}, "conditions": conditions});
        world.put(with(make(&format!("r{index}"), running), json!({"status": status})));
    }
    for (name, queue) in case["localQueues"].as_object().unwrap() {
        let weighted = json!({"spec": {"fairSharing": {"weight": queue["weight"]}}});
        let local_queue = with(objects::local_queue(TEAM, name, "main"), weighted);
        world.put(with_usage(local_queue, &queue["consumed"], &world.time(0)));
    }
    for (index, pending) in items(&case["pending"]).iter().enumerate() {
        world.add(make(&format!("p{index}"), pending));
    }
    let steps = (1..=2).filter(|_| !preempts).map(|times| {
        world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"resourceGroups": groups(times)}}));
        json!(world.admitted())
    });
    let admitted: Vec<_> = steps.collect();
    json!({"admitted": admitted, "preempted": world.evicted()})
}

/// In the cases with `onPurpose`, Kueue had chosen its next Workload before it counted the last entry penalty.
#[test]
fn every_case_of_admission_fair_sharing_ends_as_in_kueue() {
    let lines = include_str!("../../../testbed/data/admission-fair-sharing.jsonl").lines();
    let cases: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 45);
    for case in &cases {
        assert_eq!(replay(case), *case.get("onPurpose").unwrap_or(&case["expect"]), "{}", case["name"]);
    }
}

#[test]
fn a_burst_alternates_between_local_queues_whatever_its_priorities() {
    let mut world = two_teams(configured(HOURLY), "6");
    (0..6).for_each(|index| world.put(ranked(&format!("a{index}"), "1", "a", 9)));
    (0..6).for_each(|index| world.put(ranked(&format!("b{index}"), "1", "b", 0)));
    world.run();
    assert_eq!(world.admitted(), ["a0", "a1", "a2", "b0", "b1", "b2"]);
    world.edit(LOCAL_QUEUE, "b", json!({"spec": {"fairSharing": {"weight": "2"}}}));
    ["a0", "b0"].into_iter().for_each(|name| world.finish(name));
    assert_eq!(world.admitted(), ["a1", "a2", "b1", "b2", "b3", "b4"]);
}

#[test]
fn without_the_configuration_the_scope_has_no_effect_and_the_queue_says_so() {
    let mut world = two_teams(Settings::default(), "2");
    world.add(with_usage(objects::local_queue(TEAM, "c", "main"), &json!({"cpu": "9"}), &world.time(-5)));
    ["c", "c", "a"]
        .iter()
        .enumerate()
        .for_each(|(index, queue)| world.put(ranked(&format!("w{index}"), "1", queue, 0)));
    world.pass_time(2 * HOUR);
    assert_eq!((world.admitted(), stored_cpu(&world, "c")), (vec!["w0", "w1"], 9.0));
    let active = condition(world.get(CLUSTER_QUEUE, "main"), "Active");
    assert!(active["status"] == "True" && active["message"].as_str().unwrap().contains("has no effect"), "{active}");
}

#[test]
fn usage_is_sampled_and_fades_alike_with_and_without_restarts() {
    for restarts in [false, true] {
        let mut world = two_teams(configured(HOURLY), "8");
        let pass_hour = |world: &mut World| {
            for _ in 0..4 {
                if restarts {
                    world.restart();
                }
                world.pass_time(HOUR / 4);
            }
        };
        world.pass_time(10);
        world.add(ranked("first", "4", "a", 0));
        // The entry penalty is what one interval adds, which is a half here.
        pass_hour(&mut world);
        assert_eq!(stored_cpu(&world, "a"), 2.0 + 2.0);
        world.add(ranked("second", "2", "a", 0));
        assert_eq!(usage(&mut world, "a"), 4.0 + 1.0);
        pass_hour(&mut world);
        assert_eq!(stored_cpu(&world, "a"), 2.0 + 3.0 + 1.0);
        ["first", "second"].into_iter().for_each(|name| world.finish(name));
        pass_hour(&mut world);
        assert_eq!((stored_cpu(&world, "a"), stored_cpu(&world, "b")), (3.0, 0.0));
        assert_eq!(stored(&world, "a")["lastUpdate"], "2026-01-01T15:00:00Z");

        world.pass_time(30 * HOUR);
        assert_eq!(stored(&world, "a")["consumedResources"], json!({"cpu": "0"}));
        world.writes.clear();
        pass_hour(&mut world);
        assert!(world.writes.is_empty(), "{:?}", world.writes);
    }
}

#[test]
fn slow_fading_is_stored_rarely_and_is_worked_out_after_a_restart() {
    let mut world = two_teams(configured("admissionFairSharing: {usageHalfLifeTime: 168h}"), "8");
    world.add(with_usage(objects::local_queue(TEAM, "c", "main"), &json!({"cpu": "64"}), &world.time(-168 * HOUR)));
    assert_eq!(stored_cpu(&world, "c"), 32.0);
    world.writes.clear();
    world.pass_time(2 * HOUR);
    let before = usage(&mut world, "c");
    world.restart();
    assert!(before < 31.8 && (usage(&mut world, "c") - before).abs() < 1e-3 && world.writes.is_empty());
    world.pass_time(HOUR);
    assert_eq!(world.writes.len(), 1);

    // A Workload that starts long after the stored sample is not charged for the time before it.
    world.pass_time(HOUR);
    world.add(ranked("late", "8", "b", 0));
    world.restart();
    assert!(usage(&mut world, "b") < 0.01);
}

#[test]
fn the_penalty_of_a_workload_that_is_never_admitted_goes_with_it_and_that_of_a_short_one_stays() {
    let mut world = two_teams(configured(HOURLY), "8");
    world.add(ranked("short", "2", "b", 0));
    world.finish("short");
    let check = with_spec(KUEUE, "AdmissionCheck", "", "check", json!({"controllerName": "x.io/y"}));
    world.put(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Active")]}})));
    let checks = json!({"admissionChecks": [{"name": "check"}]});
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"admissionChecksStrategy": checks}}));
    world.add(ranked("checked", "4", "a", 0));
    assert_eq!(["a", "b"].map(|name| usage(&mut world, name)), [2.0, 1.0]);
    world.delete(WORKLOAD, "checked");
    assert_eq!(["a", "b"].map(|name| usage(&mut world, name)), [0.0, 1.0]);

    world.delete(LOCAL_QUEUE, "b");
    world.add(objects::local_queue(TEAM, "b", "main"));
    assert_eq!(usage(&mut world, "b"), 0.0);
}

#[test]
fn a_status_or_a_weight_that_makes_no_sense_harms_only_its_own_queue() {
    let mut world = two_teams(configured(HOURLY), "8");
    let odd = json!({"cpu": "-3", "memory": "lots", "pods": "2"});
    world.add(with_usage(objects::local_queue(TEAM, "odd", "main"), &odd, "9999-01-01T00:00:00Z"));
    world.pass_time(HOUR);
    assert_eq!(usage(&mut world, "odd"), 1.0);
    world.edit(LOCAL_QUEUE, "b", json!({"spec": {"fairSharing": {"weight": "-1"}}}));
    ["a", "b"].into_iter().for_each(|name| world.add(ranked(name, "1", name, 0)));
    assert_eq!(world.admitted(), ["a"]);
    assert!(world.why("b").contains("fairSharing.weight: -1 is negative"), "{}", world.why("b"));
}
