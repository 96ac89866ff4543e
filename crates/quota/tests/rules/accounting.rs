//! How much quota a Workload uses.

use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};
use berth_quota_rules::Settings;

use crate::world::*;

fn pod(spec: Value) -> Value {
    json!({"template": {"spec": spec}})
}

fn asking(resources: Value) -> Value {
    pod(json!({"containers": [{"resources": resources}]}))
}

fn group(flavors: &[&str], quotas: &[(&str, &str)]) -> Value {
    let resources: Value = quotas.iter().map(|(name, quota)| json!({"name": name, "nominalQuota": quota})).collect();
    let flavors: Value = flavors.iter().map(|name| json!({"name": name, "resources": resources})).collect();
    json!({"coveredResources": quotas.iter().map(|(name, _)| *name).collect::<Value>(), "flavors": flavors})
}

fn reclaim(world: &mut World, name: &str, count: u32) {
    world.edit(WORKLOAD, name, json!({"status": {"reclaimablePods": [{"name": "main", "count": count}]}}));
}

#[test]
fn a_partial_admission_is_charged_its_own_size_until_fewer_pods_are_left() {
    let mut world = World::new("4", json!({}));
    world.add(sized("a", "1", json!({"count": 10, "minCount": 2})));
    assert_eq!(world.given("a")["count"], 4);
    for (reclaimable, charged) in [(0, "4"), (6, "4"), (7, "3"), (9, "1"), (10, "0"), (11, "0")] {
        reclaim(&mut world, "a", reclaimable);
        assert_eq!(world.reserved(), charged, "with {reclaimable} reclaimable");
    }
    assert_eq!(world.given("a")["resourceUsage"]["cpu"], "4");
}

#[test]
fn an_admission_made_elsewhere_is_scaled_without_loss_and_never_read_as_free() {
    for (usage, count, reclaimable, charged) in
        [("1000m", 3, 1, "667m"), ("0", 0, 0, "0"), ("3", 0, 3, "3"), ("-3", 3, 0, "3"), ("lots", 3, 1, "2")]
    {
        let mut world = World::new("4", json!({}));
        let assignment =
            json!({"name": "main", "count": count, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": usage}});
        let status = json!({
            "admission": {"clusterQueue": "main", "podSetAssignments": [assignment]},
            "conditions": [world.true_condition("QuotaReserved", "QuotaReserved")],
        });
        world.add(with(sized("a", "1", json!({"count": 3})), json!({"status": status})));
        reclaim(&mut world, "a", reclaimable);
        assert_eq!(world.reserved(), charged, "{usage} for {count}");
    }
}

#[test]
fn a_pod_set_of_no_pods_costs_nothing() {
    let mut world = World::new("0", json!({}));
    world.add(sized("a", "1", json!({"count": 0})));
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn huge_quantities_neither_wrap_nor_vanish() {
    let mut world = World::new("1E", json!({}));
    world.add(workload("small", "3"));
    world.add(workload("beyond-counting", "1e30"));
    assert_eq!(world.admitted(), ["small"]);
    assert_eq!(world.why("beyond-counting"), "Can never fit: pod set main needs more cpu than can be counted");

    let mut world = World::new("1", json!({"resourceGroups": [group(&["default"], &[("memory", "1Gi")])]}));
    world.add(sized("a", "1", with(asking(json!({"requests": {"memory": "4Ei"}})), json!({"count": 2}))));
    assert!(world.why("a").starts_with("Can never fit"));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_bad_quantity_stops_only_its_own_workload() {
    let mut world = World::new("4", json!({"queueingStrategy": "StrictFIFO"}));
    for (name, cpu) in [("negative", "-1"), ("garbled", "1GB"), ("good", "1")] {
        world.add(workload(name, cpu));
    }
    world.add(sized("shapeless", "1", pod(json!({"containers": "none"}))));
    assert_eq!(world.admitted(), ["good"]);
    assert_eq!(world.why("negative"), "Invalid: in pod set main, cpu: -1 is negative");
    for name in ["garbled", "shapeless"] {
        assert_eq!(world.state(name, "QuotaReserved"), "False/Inadmissible");
    }
}

#[test]
fn an_edited_pending_workload_is_scheduled_by_its_new_requests() {
    let mut world = World::new("2", json!({}));
    world.add(workload("a", "3"));
    assert_eq!(
        world.get(WORKLOAD, "a")["status"]["resourceRequests"],
        json!([{"name": "main", "resources": {"cpu": "3"}}])
    );
    world.edit(WORKLOAD, "a", json!({"spec": workload("a", "2")["spec"]}));
    assert_eq!(world.given("a")["resourceUsage"]["cpu"], "2");
    assert_eq!(world.get(WORKLOAD, "a")["status"]["resourceRequests"], Value::Null);
}

#[test]
fn limit_ranges_and_runtime_classes_apply_in_the_order_that_pods_get_them() {
    let mut world = World::new("2", json!({}));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}, "max": {"cpu": "8"}}]});
    world.put(with_spec("v1", "LimitRange", TEAM, "defaults", limits));
    world.put(with(
        objects::named("node.k8s.io/v1", "RuntimeClass", "", "kata"),
        json!({"overhead": {"podFixed": {"cpu": "250m"}}}),
    ));
    world.add(sized("limited", "1", asking(json!({"limits": {"cpu": 3}}))));
    world.add(sized("too-large", "1", asking(json!({"limits": {"cpu": 9}}))));
    world.add(sized("inverted", "1", asking(json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}}))));
    world.add(sized("bare", "1", pod(json!({"runtimeClassName": "kata", "containers": [{}]}))));
    assert_eq!(world.admitted(), ["bare"]);
    assert_eq!(world.given("bare")["resourceUsage"]["cpu"], "1250m");
    assert!(world.why("limited").contains("needs 3 cpu"));
    assert!(world.why("too-large").ends_with("above the LimitRange's maximum of 8"));
    assert!(world.why("inverted").ends_with("above its limit of 1"));
}

#[test]
fn sidecars_add_up_and_each_pod_is_rounded_once() {
    let mut world = World::new("10", json!({}));
    let cpu = |amount| json!({"resources": {"requests": {"cpu": amount}}});
    let sidecar = with(cpu("1"), json!({"restartPolicy": "Always"}));
    world.add(sized("a", "1", pod(json!({"initContainers": [sidecar], "containers": [cpu("2")]}))));
    world.add(sized("b", "1", with(pod(json!({"containers": [cpu("300u"), cpu("300u")]})), json!({"count": 3}))));
    assert_eq!([&world.given("a")["resourceUsage"]["cpu"], &world.given("b")["resourceUsage"]["cpu"]], ["3", "3m"]);
}

#[test]
fn each_resource_group_gets_its_own_flavor_and_pods_are_counted() {
    let mut world = World::with_settings(configured("resources: {excludeResourcePrefixes: [ignored.io]}"));
    ["a100", "h100"].into_iter().for_each(|name| world.put(objects::flavor(name, json!({}))));
    let groups =
        [group(&["default"], &[("memory", "8Gi"), ("pods", "3")]), group(&["a100", "h100"], &[("x.io/gpu", "2")])];
    world.queue("main", "0", json!({"resourceGroups": groups}));
    let requests = json!({"memory": "1Gi", "x.io/gpu": 2, "ignored.io/port": 1, "x.io/none": 0});
    ["a", "b", "c"].into_iter().for_each(|name| world.add(sized(name, "1", asking(json!({"requests": requests})))));
    world.add(sized("crowd", "1", with(asking(json!({})), json!({"count": 2}))));
    world.add(workload("uncovered", "1"));

    assert_eq!(world.admitted(), ["a", "b"]);
    assert_eq!(world.given("b")["flavors"], json!({"memory": "default", "pods": "default", "x.io/gpu": "h100"}));
    assert_eq!(world.given("b")["resourceUsage"], json!({"memory": "1Gi", "pods": "1", "x.io/gpu": "2"}));
    assert!(world.why("crowd").ends_with("needs 2 pods of flavor default, 1 more than is free"));
    assert!(world.why("uncovered").ends_with("needs cpu, for which there is no quota"));
}

#[test]
fn flavors_follow_taints_selectors_and_affinity() {
    let requires = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let term = |key, value| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    for (spec, flavor) in [
        (json!({}), json!("soft")),
        (json!({"tolerations": [{"key": "spot", "operator": "Exists"}]}), json!("spot")),
        (json!({"tolerations": [{"key": "spot", "value": "false"}]}), json!("soft")),
        (json!({"nodeSelector": {"pool": "own", "zone": "a"}}), json!("own")),
        (json!({"nodeSelector": {"pool": "spot"}}), Value::Null),
        (requires(json!([term("pool", "own")])), json!("own")),
        (requires(json!([term("pool", "own"), term("zone", "a")])), json!("soft")),
    ] {
        let mut world = World::with_settings(Settings::default());
        for (name, effect, tolerations) in [
            ("spot", "NoSchedule", json!([])),
            ("soft", "PreferNoSchedule", json!([])),
            ("own", "NoExecute", json!([{"operator": "Exists"}])),
        ] {
            let taints = [json!({"key": "spot", "value": "true", "effect": effect})];
            world.put(objects::flavor(
                name,
                json!({"nodeLabels": {"pool": name}, "nodeTaints": taints, "tolerations": tolerations}),
            ));
        }
        world.queue("main", "0", json!({"resourceGroups": [group(&["spot", "soft", "own"], &[("cpu", "1")])]}));
        world.add(sized("a", "1", pod(spec.clone())));
        assert_eq!(world.given("a")["flavors"]["cpu"], flavor, "{spec}");
    }
}

#[test]
fn finished_work_is_not_charged_again_after_a_restart() {
    let mut world = World::new("2", json!({}));
    for name in ["a", "b"] {
        world.add(workload(name, "1"));
        world.finish(name);
    }
    world.restart();
    assert_eq!(world.reserved(), "0");
    world.add(workload("c", "2"));
    assert_eq!(world.admitted(), ["c"]);
}

#[test]
fn lowering_quota_evicts_nobody() {
    let mut world = World::new("4", json!({}));
    world.add(workload("a", "4"));
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": objects::cluster_queue("main", &[("default", "1")])["spec"]}));
    world.restart();
    world.add(workload("b", "1"));
    assert_eq!((world.admitted(), world.evicted()), (vec!["a"], vec![]));
}

#[test]
fn an_unreadable_workload_keeps_its_quota_across_a_restart_until_it_finishes() {
    let mut world = World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.add(workload("a", "4"));
    world.edit(WORKLOAD, "a", json!({"spec": {"priority": "high"}}));
    world.add(ranked("b", "1", "main", 9));
    assert_eq!(world.admitted(), ["a"]);
    assert!(world.events.iter().any(|event| event.reason == "Undecodable"));
    world.restart();
    world.run();
    assert_eq!(world.admitted(), ["a"]);
    assert!(world.why("b").starts_with("Short of quota"), "{}", world.why("b"));
    world.finish("a");
    assert_eq!(world.admitted(), ["b"]);
}
