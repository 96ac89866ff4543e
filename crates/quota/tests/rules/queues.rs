//! Queue order, and the state of queues and cohorts.

use berth_api::kueue::*;
use berth_core::write::Change;
use berth_quota_rules::Settings;

use crate::world::*;

fn active(world: &World, kind: berth_api::meta::Kind, name: &str) -> String {
    state(world.get(kind, name), "Active")
}

#[test]
fn the_order_is_priority_then_age_then_uid() {
    let mut world = World::new("1", json!({}));
    world.add(workload("running", "1"));
    ["old", "also-old"].into_iter().for_each(|name| world.add(workload(name, "1")));
    world.pass_time(1);
    world.add(workload("new", "1"));
    world.add(ranked("urgent", "1", "main", 5));
    for name in ["running", "urgent", "old", "also-old", "new"] {
        assert_eq!(world.admitted(), [name]);
        world.finish(name);
    }
}

#[test]
fn only_strict_fifo_is_blocked_by_its_head() {
    for (strategy, admitted) in [("StrictFIFO", vec!["a"]), ("BestEffortFIFO", vec!["a", "c"])] {
        let mut world = World::new("4", json!({"queueingStrategy": strategy}));
        [("a", "3"), ("b", "2"), ("c", "1")].into_iter().for_each(|(name, cpu)| world.add(workload(name, cpu)));
        assert_eq!(world.admitted(), admitted);
    }
}

#[test]
fn a_thousand_that_fit_are_all_decided_in_order_before_any_write_ends() {
    let mut world = World::new("1000", json!({}));
    let names: Vec<_> = (0..1001).rev().map(|index| format!("w{index}")).collect();
    names.iter().for_each(|name| world.put(workload(name, "1")));
    world.deliver();
    let actions = std::iter::from_fn(|| world.engine.next_action(Rank::Decision, world.now, ALWAYS_ROOM));
    assert_eq!(actions.map(|action| action.handle.target.key.name.to_string()).collect::<Vec<_>>(), names[..1000]);
}

#[test]
fn ten_thousand_stuck_workloads_neither_starve_one_that_fits_nor_are_rewritten() {
    let mut world = World::new("10", json!({}));
    world.add(workload("running", "6"));
    (0..10_000).for_each(|index| world.put(workload(&format!("stuck-{index}"), "8")));
    world.put(workload("small", "1"));
    world.writes.clear();
    world.run();
    assert_eq!(&*world.writes[0].target.key.name, "small");
    assert!(world.why("stuck-9999").starts_with("Short of quota"));

    world.writes.clear();
    world.finish("small");
    world.add(workload("next", "2"));
    let written = world.writes.iter().filter(|write| write.kind == WORKLOAD);
    assert_eq!(written.map(|write| &*write.target.key.name).collect::<Vec<_>>(), ["next"]);
}

#[test]
fn a_namespace_must_be_selected() {
    let mut world = World::new("4", json!({"namespaceSelector": null}));
    world.add(workload("a", "1"));
    assert!(world.why("a").starts_with("Namespace not allowed"));
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}}));
    assert!(world.admitted().is_empty());
    world.edit(berth_api::cluster::NAMESPACE, TEAM, json!({"metadata": {"labels": {"tier": "gold"}}}));
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn status_counts_and_sums() {
    let mut world = World::new("2", json!({"cohortName": "all"}));
    world.queue("lender", "2", json!({"cohortName": "all"}));
    [("a", "3"), ("b", "2")].into_iter().for_each(|(name, cpu)| world.add(workload(name, cpu)));
    let status = world.status("main").clone();
    let usage = json!([{"name": "default", "resources": [{"name": "cpu", "total": "3", "borrowed": "1"}]}]);
    assert_eq!([&status["flavorsReservation"], &status["flavorsUsage"]], [&usage, &usage]);
    let local = &world.get(LOCAL_QUEUE, "main")["status"];
    assert_eq!(local["flavorsUsage"][0]["resources"], json!([{"name": "cpu", "total": "3"}]));
    for status in [&status, local] {
        assert_eq!(
            ["pendingWorkloads", "reservingWorkloads", "admittedWorkloads"].map(|count| &status[count]),
            [1, 1, 1]
        );
    }
    assert_eq!(world.status("lender")["flavorsUsage"][0]["resources"][0]["total"], "0");
}

#[test]
fn a_faulty_queue_says_why_and_stops_nothing_else() {
    let groups =
        |flavor, cpu| json!({"resourceGroups": objects::cluster_queue("", &[(flavor, cpu)])["spec"]["resourceGroups"]});
    let check = |name| json!({"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}});
    for (spec, reason, named) in [
        (groups("missing", "1"), "FlavorNotFound", "ResourceFlavor missing"),
        (groups("default", "-1"), "InvalidSpec", "nominalQuota for cpu of flavor default: -1 is negative"),
        (groups("default", "many"), "InvalidSpec", "\"many\" is not a quantity"),
        (json!({"fairSharing": {"weight": "-1"}}), "InvalidSpec", "fairSharing.weight"),
        (json!({"queueingStrategy": "Random"}), "InvalidSpec", "Random"),
        (json!({"stopPolicy": "Hold"}), "Stopped", "is stopped"),
        (check("missing"), "AdmissionCheckNotFound", "AdmissionCheck missing"),
        (check("idle"), "AdmissionCheckInactive", "AdmissionCheck idle"),
        (check("remote"), "UnsupportedFeature", "MultiKueue"),
        (check("nodes"), "AdmissionCheckInactive", "AdmissionCheck nodes"),
        (groups("racks", "1"), "TopologyNotFound", "Topology racks does not exist"),
        (json!({"concurrentAdmissionPolicy": {}}), "UnsupportedFeature", "concurrent admission"),
    ] {
        let mut world = World::new("1", json!({"cohortName": "all"}));
        world.put(objects::flavor("racks", json!({"topologyName": "racks"})));
        for (name, controller) in [
            ("idle", "x.io/y"),
            ("remote", "kueue.x-k8s.io/multikueue"),
            ("nodes", "kueue.x-k8s.io/provisioning-request"),
        ] {
            world.put(with_spec(KUEUE, "AdmissionCheck", "", name, json!({"controllerName": controller})));
        }
        world.queue("faulty", "1", with(spec, json!({"cohortName": "all"})));
        world.add(ranked("held", "1", "faulty", 0));
        world.add(workload("good", "1"));
        assert_eq!(world.admitted(), ["good"]);
        assert_eq!(active(&world, CLUSTER_QUEUE, "faulty"), format!("False/{reason}"));
        assert_eq!(active(&world, LOCAL_QUEUE, "faulty"), "False/ClusterQueueIsInactive");
        assert!(world.why("held").contains(named), "{}", world.why("held"));
    }
}

#[test]
fn a_cycle_stops_only_the_queues_under_it() {
    let mut world = World::new("1", json!({"cohortName": "sound"}));
    for (name, parent) in [("leaf", "a"), ("a", "b"), ("b", "a")] {
        world.put(with_spec(KUEUE, "Cohort", "", name, json!({"parentName": parent})));
    }
    world.queue("looped", "1", json!({"cohortName": "leaf"}));
    world.add(ranked("held", "1", "looped", 0));
    world.add(workload("good", "1"));
    assert_eq!(world.admitted(), ["good"]);
    assert_eq!(active(&world, CLUSTER_QUEUE, "looped"), "False/InvalidCohort");
    assert!(
        world.events.iter().any(|event| event.about.kind == "Cohort" && event.message.contains("its own ancestor"))
    );
    world.delete(COHORT, "b");
    assert_eq!(world.admitted(), ["good", "held"]);
}

#[test]
fn a_deleted_queue_admits_nothing_and_lingers_while_it_is_used() {
    let mut world = World::new("2", json!({}));
    world.add(workload("a", "1"));
    world.delete(RESOURCE_FLAVOR, "default");
    world.delete(CLUSTER_QUEUE, "main");
    world.add(workload("b", "1"));
    assert_eq!((world.admitted(), active(&world, CLUSTER_QUEUE, "main")), (vec!["a"], "False/Terminating".into()));
    assert!(world.get(RESOURCE_FLAVOR, "default").is_object());

    world.finish("a");
    world.pass_time(2);
    assert!(world.get(CLUSTER_QUEUE, "main").is_null() && world.get(RESOURCE_FLAVOR, "default").is_null());
    assert_eq!(active(&world, LOCAL_QUEUE, "main"), "False/ClusterQueueDoesNotExist");
    assert!(world.why("b").starts_with("Queue missing"));
}

#[test]
fn a_finalizer_is_added_beside_those_of_others() {
    let mut world = World::new("2", json!({}));
    world.add(with(objects::flavor("spot", json!({})), json!({"metadata": {"finalizers": ["x.io/own"]}})));
    world.delete(RESOURCE_FLAVOR, "spot");
    let patches: Vec<_> =
        world.writes.iter().filter(|write| &*write.target.key.name == "spot").map(|write| &write.change).collect();
    let set = |finalizers: Value| Change::Merge(json!({"metadata": {"finalizers": finalizers}}));
    assert_eq!(patches, [&set(json!(["x.io/own", IN_USE_FINALIZER])), &set(json!(["x.io/own"]))]);
}

#[test]
fn a_priority_class_pushes_its_new_value() {
    let mut world = World::new("1", json!({}));
    world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", "gold"), json!({"value": 0})));
    ["running", "plain"].into_iter().for_each(|name| world.add(workload(name, "1")));
    let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "gold"});
    world.add(with(workload("gold", "1"), json!({"spec": {"priority": 0, "priorityClassRef": class}})));
    world.edit(WORKLOAD_PRIORITY_CLASS, "gold", json!({"value": 9}));
    world.finish("running");
    assert_eq!(world.admitted(), ["gold"]);
}

#[test]
fn an_inactive_queue_names_all_that_it_lacks() {
    let mut world = World::with_settings(Settings::default());
    let inactive = with(world.true_condition("Active", "Away"), json!({"status": "False", "message": "It is away"}));
    let check = with_spec(KUEUE, "AdmissionCheck", "", "idle", json!({"controllerName": "x.io/y"}));
    world.put(with(check, json!({"status": {"conditions": [inactive]}})));
    let checks = json!({"admissionChecks": [{"name": "gone"}, {"name": "idle"}]});
    let queue = objects::cluster_queue("main", &[("one", "1"), ("default", "1"), ("two", "1")]);
    world.add(with(queue, json!({"spec": {"stopPolicy": "Hold", "admissionChecksStrategy": checks}})));
    assert_eq!(active(&world, CLUSTER_QUEUE, "main"), "False/Stopped");
    assert_eq!(
        condition(world.get(CLUSTER_QUEUE, "main"), "Active")["message"],
        "The queue is stopped; it names ResourceFlavor one, which does not exist; it names ResourceFlavor two, which \
         does not exist; it names AdmissionCheck gone, which does not exist; it names AdmissionCheck idle, which is not \
         Active (It is away)"
    );
}

#[test]
fn a_local_queue_without_a_cluster_queue_has_no_lists_of_flavors() {
    let mut world = World::new("4", json!({}));
    let lists = |world: &mut World| {
        world.pass_time(2);
        ["flavorsReservation", "flavorsUsage"].map(|it| world.get(LOCAL_QUEUE, "main")["status"][it].is_array())
    };
    assert_eq!(lists(&mut world), [true, true]);
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"clusterQueue": "absent"}}));
    assert_eq!(lists(&mut world), [false, false]);
}
