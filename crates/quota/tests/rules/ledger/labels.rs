//! Tests of the division of usage by a label.

use super::*;

fn settings(label: Option<&str>) -> Settings {
    Settings::default().with_ledger_label(label.map(Into::into))
}

fn dividing_by(label: Option<&str>) -> World {
    let mut world = World::with_settings(settings(label));
    world.queue("main", "1000", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    with_ledger(world)
}

fn labelled(object: Value, labels: Value) -> Value {
    with(object, json!({"metadata": {"labels": labels}}))
}

fn lines(world: &World) -> Vec<Value> {
    joined(world).iter().flat_map(|spec| spec["usage"].as_array().unwrap().clone()).collect()
}

/// One field of the lines' `labels`, summed by `key=value`.
fn parts(world: &World, field: &str) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for line in lines(world) {
        for (key, usage) in line["labels"].as_object().into_iter().flatten() {
            for (value, seconds) in usage[field].as_object().into_iter().flatten() {
                let seconds: f64 = seconds.as_str().unwrap().parse().unwrap();
                *sums.entry(format!("{key}={value}")).or_default() += seconds;
            }
        }
    }
    sums
}

#[test]
fn a_jobs_label_reaches_the_ledger_and_no_other_label_does() {
    let mut world = dividing_by(Some("project"));
    world.add(labelled(job("a", "3"), json!({"project": "llm", "owner": "kim"})));
    world.add(labelled(job("blank", "2"), json!({"project": ""})));
    world.add(job("without", "1"));
    world.pass_time(50);
    world.edit(JOB, "a", json!({"metadata": {"labels": {"project": "somebody-elses"}}}));
    world.pass_time(50);
    for name in ["a", "blank", "without"] {
        world.change(JOB, name, json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    }
    world.pass_time(200);
    assert_eq!(total(&world, "seconds"), 600.0);
    assert_eq!(lines(&world)[0]["labels"], json!({"project": {"seconds": {"llm": "300"}}}));
}

#[test]
fn a_relabelled_workload_counts_under_each_value_for_its_time_also_when_preempted() {
    let mut world = dividing_by(Some("project"));
    world.add(labelled(workload("low", "2"), json!({"project": "old"})));
    world.pass_time(100);
    world.edit(WORKLOAD, "low", json!({"metadata": {"labels": {"project": "new"}}}));
    world.pass_time(30);
    world.add(ranked("high", "1000", "main", 9));
    world.give_up("low");
    world.pass_time(200);
    let expected = BTreeMap::from([("project=new".into(), 60.0), ("project=old".into(), 200.0)]);
    assert_eq!([parts(&world, "seconds"), parts(&world, "preemptedSeconds")], [expected.clone(), expected]);
    assert_eq!(total(&world, "preemptedSeconds"), 260.0);
}

#[test]
fn adding_changing_and_removing_the_label_books_each_second_once() {
    let mut world = dividing_by(None);
    world.add(labelled(workload("a", "1"), json!({"project": "llm", "owner": "kim"})));
    let mut booked = Vec::new();
    for label in [Some("project"), Some("owner"), None] {
        world.pass_time(100);
        booked.push(total(&world, "seconds"));
        world.restart_with(settings(label));
    }
    world.finish("a");
    world.pass_time(200);
    assert_eq!((total(&world, "seconds"), is_estimated(&world, "main")), (300.0, false));
    let expected = [("project=llm".into(), booked[1] - booked[0]), ("owner=kim".into(), booked[2] - booked[1])];
    assert_eq!(parts(&world, "seconds"), BTreeMap::from(expected));
}

#[test]
fn many_values_neither_swell_a_record_nor_lose_usage_and_the_largest_stays_named() {
    const DAYS: i64 = 45;
    let mut world =
        World::with_settings(settings(Some("project")).with_ledger_interval(SignedDuration::from_hours(24)));
    world.queue("main", "1000", json!({}));
    let mut world = with_ledger(world);
    let names: Vec<_> = (0..120).map(|number| format!("{number:x<63}")).chain(["zoo".into()]).collect();
    for name in &names {
        world.put(labelled(workload(name, if name == "zoo" { "5" } else { "1" }), json!({"project": name})));
    }
    world.run();
    names.iter().for_each(|name| world.mark(name, world.true_condition("PodsReady", "Started")));
    world.pass_time(DAYS * 86_400);
    names.iter().for_each(|name| world.mark(name, world.true_condition("Finished", "Succeeded")));
    world.pass_time(2 * 86_400);

    let (parts, seconds) = (parts(&world, "seconds"), (DAYS * 86_400) as f64);
    assert_eq!([total(&world, "seconds"), parts.values().sum()], [125.0 * seconds; 2]);
    assert_eq!(parts["project=zoo"], 5.0 * seconds);
    assert!(lines(&world).iter().all(|line| line["labels"]["project"]["seconds"].as_object().unwrap().len() <= 101));
    assert_eq!(lines(&world)[0]["period"], "2026-01", "a crowded month is folded early");
    assert!(world.all(USAGE_RECORD).all(|record| record.to_string().len() < 350_000));
}

#[test]
fn once_the_values_fill_their_room_new_ones_are_joined() {
    let sample: Value = serde_json::from_str(include_str!("../usage-record-v1alpha1.json")).unwrap();
    let values: BTreeMap<_, _> = (0..100).map(|number| (format!("{number:x<63}"), "1")).collect();
    let line = |year| json!({"period": format!("{year}-01"), "flavor": "default", "resource": "memory", "seconds": "100", "labels": {"project": {"seconds": values}}});
    let mut world = World::with_settings(settings(Some("project")));
    world.queue("main", "4", json!({}));
    world.put(with(sample, json!({"spec": {"usage": (1980..2025).map(line).collect::<Vec<_>>()}})));
    let mut world = with_ledger(world);
    world.add(labelled(workload("a", "1"), json!({"project": "llm"})));
    world.pass_time(10);
    world.finish("a");
    world.pass_time(200);
    let parts = parts(&world, "seconds");
    assert_eq!((parts.get("project=llm"), parts["project=(other)"], parts.values().sum()), (None, 10.0, 4510.0));
}
