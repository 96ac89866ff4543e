//! A Workload follows its priority class, and otherwise keeps the priority that somebody gives it.

use berth_api::batch::JOB;
use berth_api::kueue::{WORKLOAD, WORKLOAD_PRIORITY_CLASS};

use crate::jobs::{job, workload_of};
use crate::world::*;

/// With the class `gold`, of value 30, and no quota. Returns the name of a Workload of that class.
fn with_gold(is_of_job: bool) -> (World, String) {
    let mut world = World::new("0", json!({}));
    for (name, value) in [("gold", 30), ("silver", 20)] {
        world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", name), json!({"value": value})));
    }
    let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "gold"});
    world.add(match is_of_job {
        true => with(job("a", "1"), json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "gold"}}})),
        false => with(workload("a", "1"), json!({"spec": {"priority": 30, "priorityClassRef": class}})),
    });
    let name = if is_of_job { workload_of(&world, "a") } else { "a".into() };
    (world, name)
}

#[test]
fn an_edited_priority_stays_until_the_class_changes_also_while_berth_is_down() {
    for is_of_job in [true, false] {
        let (mut world, name) = with_gold(is_of_job);
        for value in [40, 50] {
            world.edit(WORKLOAD, &name, json!({"spec": {"priority": 999}}));
            world.restart();
            world.pass_time(60);
            assert_eq!(world.get(WORKLOAD, &name)["spec"]["priority"], 999);
            world.change(WORKLOAD_PRIORITY_CLASS, "gold", json!({"value": value}));
            world.restart();
            world.run();
            assert_eq!(world.get(WORKLOAD, &name)["spec"]["priority"], value);
        }
    }
}

#[test]
fn an_edited_priority_outlasts_a_change_of_size_and_not_one_of_class() {
    let (mut world, name) = with_gold(true);
    world.edit(WORKLOAD, &name, json!({"spec": {"priority": 999}}));
    world.edit(JOB, "a", json!({"spec": {"parallelism": 3}}));
    let spec = &world.get(WORKLOAD, &name)["spec"];
    assert_eq!([&spec["priority"], &spec["podSets"][0]["count"]], [999, 3]);
    world.edit(JOB, "a", json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "silver"}}}));
    assert_eq!(world.get(WORKLOAD, &name)["spec"]["priority"], 20);
}

fn relabel(world: &mut World, class: Value) {
    world.edit(JOB, "a", json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": class}}}));
}

fn last_event(world: &World) -> String {
    world.events.last().map(|event| format!("{}: {}", event.reason, event.message)).unwrap_or_default()
}

#[test]
fn a_mistyped_class_is_reported_and_counts_once_it_exists() {
    let (mut world, name) = with_gold(true);
    relabel(&mut world, json!("glod"));
    let expected = "PriorityClassNotFound: It keeps its priority: WorkloadPriorityClass glod does not exist";
    assert_eq!(last_event(&world), expected);
    assert_eq!(world.get(WORKLOAD, &name)["spec"]["priority"], 30);
    world.add(with(objects::named(KUEUE, "WorkloadPriorityClass", "", "glod"), json!({"value": 7})));
    assert_eq!(world.get(WORKLOAD, &name)["spec"]["priority"], 7);
}

#[test]
fn a_class_that_a_running_job_gains_is_reported_and_its_time_limit_still_holds() {
    let mut world = World::new("1", json!({}));
    world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", "gold"), json!({"value": 30})));
    world.add(with(job("a", "1"), json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "100"}}})));
    relabel(&mut world, json!("gold"));
    assert!(last_event(&world).starts_with("PriorityClassDeferred: It keeps its priority"), "{}", last_event(&world));
    assert_eq!(world.get(JOB, "a")["spec"]["suspend"], false);
    world.pass_time(101);
    assert_eq!(world.get(JOB, "a")["spec"]["suspend"], true);
}
