//! The visibility API. Each line of the testbed's `data/visibility.jsonl` has steps that were taken seconds apart under
//! Kueue v0.19.2, and what it then answered. An answer is a status code, or for each item its LocalQueue, name, priority,
//! two positions and owners.

use berth_api::kueue::visibility::PendingWorkload;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::Key;
use berth_core::json::items;
use berth_quota_rules::{Admitter, Configuration, Engine, Input, NoQueue, PendingQuery, Settings, VisibilityServer};
use jiff::Timestamp;

use crate::world::*;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The key that `NAMESPACE/NAME` stands for. Anything else stands for the case's ClusterQueue.
fn key(value: &Value) -> Key {
    text(value).split_once('/').map_or(Key::new("", "main"), |(namespace, name)| Key::new(namespace, name))
}

fn take(world: &mut World, step: &Value) {
    let patch = step.get("patch").cloned().unwrap_or(json!({}));
    if let Some(cpu) = step["clusterQueue"].as_str() {
        world.add(with(objects::cluster_queue("main", &[("default", cpu)]), patch));
    } else if step["localQueue"].is_string() {
        let queue = key(&step["localQueue"]);
        world.add(with(objects::local_queue(&queue.namespace, &queue.name, "main"), patch));
    } else if let Some(name) = step["workload"].as_str() {
        let queue = key(&step["in"]);
        let spec = json!({"spec": {"queueName": queue.name, "priority": step["priority"]}});
        world.add(with(with(objects::workload(&queue.namespace, name, text(&step["cpu"])), spec), patch));
    } else {
        let kind = [CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD].into_iter().find(|it| step["edit"] == it.name).unwrap();
        world.edit(kind, &key(&step["name"]).name, patch);
    }
    world.pass_time(4);
}

fn answer(admitter: &Admitter, now: Timestamp, queue: Key, query: &str) -> Value {
    let line = |it: PendingWorkload| {
        let owners: String = it.metadata.owner_references.iter().map(|owner| format!(" {}", owner.name)).collect();
        let place = format!("{} {} {}", it.priority, it.position_in_cluster_queue, it.position_in_local_queue);
        format!("{}/{} {} {place}{owners}", it.metadata.namespace, it.local_queue_name, it.metadata.name)
    };
    match PendingQuery::parse(queue, query).map(|query| query.answer(admitter, now)) {
        Ok(Ok(all)) => all.into_iter().map(line).collect(),
        Ok(Err(NoQueue::NotFound | NoQueue::Stopped)) => json!(404),
        Err(_) => json!(400),
    }
}

/// An engine that has received every object, and has never led.
fn standby(world: &World, settings: Settings) -> Admitter {
    let mut standby = Admitter::new(settings);
    for ((kind, _), object) in &world.objects {
        standby.receive(Input::read(kind, &berth_api::Verbatim::new(&object.to_string()).unwrap()).unwrap());
    }
    standby
}

#[test]
fn a_leader_and_a_standby_answer_every_case_as_kueue_did() {
    let path = berth_testbed::workspace().join("crates/testbed/data/visibility.jsonl");
    let (mut count, mut differences) = (0, Vec::new());
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut world = World::with_settings(Settings::default());
        ["a", "b"].into_iter().for_each(|name| world.put(objects::namespace(name)));
        items(&case["steps"]).iter().for_each(|step| take(&mut world, step));
        let (standby, now) = (standby(&world, Settings::default()), world.now);
        for recorded in items(&case["answers"]) {
            count += 1;
            for admitter in [&*world.admitter(), &standby] {
                let found = answer(admitter, now, key(&recorded["of"]), text(&recorded["query"]));
                differences
                    .extend((found != recorded["kueue"]).then(|| format!("{} {recorded}: {found}", case["name"])));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(count, 129);
}

#[test]
fn workloads_are_admitted_in_the_order_that_is_shown() {
    let mut world = World::new("1", json!({"stopPolicy": "Hold"}));
    world.put(objects::local_queue(TEAM, "other", "main"));
    for index in 0..12 {
        world.add(ranked(&format!("w{}", index * 5 % 12), "1", ["main", "other"][index % 2], [0, 3, -1][index % 3]));
        world.pass_time(i64::from(index % 4 == 0));
    }
    let now = world.now;
    let shown = PendingQuery::parse(Key::new("", "main"), "").unwrap().answer(world.admitter(), now).unwrap();
    assert_eq!(shown.len(), 12);
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "None"}}));
    for pending in shown {
        assert_eq!(world.admitted(), [&*pending.metadata.name]);
        world.finish(&pending.metadata.name);
    }
}

#[test]
fn under_admission_fair_sharing_every_replica_shows_first_what_is_admitted_next() {
    let settings = configured("admissionFairSharing: {usageHalfLifeTime: 1h, usageSamplingInterval: 5m}");
    let mut world = World::with_settings(settings.clone());
    let by_usage = json!({"spec": {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}});
    world.put(with(objects::cluster_queue("main", &[("default", "1")]), by_usage));
    for (name, weight) in [("a", "1"), ("b", "1.7"), ("c", "3.1")] {
        world.add(with(objects::local_queue(TEAM, name, "main"), json!({"spec": {"fairSharing": {"weight": weight}}})));
    }
    world.pass_time(7);
    for (queue, priority) in [("a", 9), ("b", 5), ("c", 0)] {
        (0..8).for_each(|index| world.add(ranked(&format!("{queue}{index}"), "1", queue, priority)));
    }
    let mut started = String::new();
    // Some Workloads come and go between two samples, and others run through one.
    for seconds in [13, 170, 41].into_iter().cycle().take(15) {
        world.pass_time(seconds);
        let (standby, now) = (standby(&world, settings.clone()), world.now);
        let shown = answer(world.admitter(), now, Key::new("", "main"), "");
        assert_eq!(answer(&standby, now, Key::new("", "main"), ""), shown, "after {started}");
        let running = world.admitted()[0].to_owned();
        world.finish(&running);
        assert_eq!(text(&shown[0]).split(' ').nth(1), Some(world.admitted()[0]), "after {started}");
        started.push_str(&world.admitted()[0][..1]);
    }
    assert!(started.starts_with("bc"), "{started}");
}

#[test]
fn a_page_has_a_thousand_items_unless_more_are_asked_for() {
    let mut world = World::new("0", json!({}));
    (0..1001).for_each(|index| world.put(workload(&format!("w{index}"), "1")));
    let standby = standby(&world, Settings::default());
    let length = |query| items(&answer(&standby, world.now, Key::new(TEAM, "main"), query)).len();
    assert_eq!(["", "limit=0", "limit=2000", "offset=1000"].map(length), [1000, 1000, 1001, 1]);
}

#[test]
fn the_configuration_says_where_the_api_is_served_and_whether() {
    let read = |body: &str| {
        let file = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{body}");
        Configuration::parse(&file).map(|it| it.visibility).map_err(|error| error.to_string())
    };
    for (body, expected) in [
        ("featureGates: {VisibilityOnDemand: true}", VisibilityServer::Unset),
        ("visibilityServer: {}", VisibilityServer::At(None, 8082)),
        ("visibilityServer: {bindAddress: '::1', bindPort: 9}", VisibilityServer::At("::1".parse().ok(), 9)),
        ("visibilityServer: {}\nfeatureGates: {VisibilityOnDemand: false}", VisibilityServer::Off),
    ] {
        assert_eq!(read(body), Ok(expected), "{body}");
    }
    for (field, value) in [("bindAddress", "localhost"), ("bindPort", "0"), ("bindPort", "65536")] {
        let said = read(&format!("visibilityServer: {{{field}: {value}}}")).unwrap_err();
        assert!(said.starts_with(&format!("visibilityServer.{field}: ")), "{said}");
    }
}
