//! Tests in which one record, or all of etcd, is restored to an older state.

use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_quota_rules::Input;
use jiff::SignedDuration;

use super::history::{ARCHIVE, RECORD, with_history};
use super::{is_estimated, joined, summary, total, with_finalizer, with_ledger};
use crate::world::*;

/// Adds a Workload of 1 cpu, and marks its pods as ready so that it is not evicted.
fn start(world: &mut World, name: &str) {
    world.add(with_finalizer(workload(name, "1")));
    world.mark(name, world.true_condition("PodsReady", "Started"));
}

fn remove(world: &mut World, name: &str) {
    world.change(USAGE_RECORD, name, json!({"metadata": {"deletionTimestamp": world.time(0)}}));
}

/// How one record is restored from a backup.
#[derive(Clone, Copy, Debug)]
enum RestoreMethod {
    Replaced,
    DeletedAndCreated,
    WhileNobodyRuns,
}

const RESTORE_METHODS: [RestoreMethod; 3] =
    [RestoreMethod::Replaced, RestoreMethod::DeletedAndCreated, RestoreMethod::WhileNobodyRuns];

fn restore(world: &mut World, backup: &Value, method: RestoreMethod) {
    let name = backup["metadata"]["name"].as_str().unwrap();
    if let RestoreMethod::DeletedAndCreated = method {
        remove(world, name);
        world.put(backup.clone());
    } else {
        let patch = berth_core::write::merge_patch(&world.get(USAGE_RECORD, name)["spec"], &backup["spec"]);
        world.change(USAGE_RECORD, name, json!({"spec": patch}));
    }
    if let RestoreMethod::WhileNobodyRuns = method {
        world.restart();
    }
}

/// The latest estimated interval of the queue `main`.
fn last_estimated(world: &World) -> Value {
    let spec = joined(world).into_iter().find(|spec| spec["localQueue"] == "main").unwrap();
    json!(spec["estimated"].as_array().unwrap().last())
}

#[test]
fn a_restored_record_is_rebuilt_from_timestamps_and_marked_and_no_other_is() {
    for method in RESTORE_METHODS {
        let mut world = World::new("4", json!({}));
        world.queue("other", "4", json!({}));
        let mut world = with_ledger(world);
        start(&mut world, "long");
        world.add(with_finalizer(ranked("beside", "1", "other", 0)));
        world.mark("beside", world.true_condition("PodsReady", "Started"));
        world.pass_time(500);
        let backup = world.get(USAGE_RECORD, RECORD).clone();
        start(&mut world, "short");
        world.pass_time(100);
        world.finish("short");
        world.pass_time(400);
        restore(&mut world, &backup, method);
        let restored_at = world.time(0);
        world.pass_time(100);
        ["long", "beside"].into_iter().for_each(|name| world.finish(name));
        world.pass_time(200);
        assert_eq!(total(&world, "seconds"), 1100.0 + 100.0 + 1100.0, "{method:?}");
        assert_eq!(
            last_estimated(&world),
            json!({"from": backup["spec"]["bookedThrough"], "to": restored_at}),
            "{method:?}"
        );
        assert!(!is_estimated(&world, "other") && summary(&world).estimated.is_empty(), "{method:?}");
    }
}

#[test]
fn a_record_that_is_restored_to_an_idle_state_is_marked_though_its_workloads_are_gone() {
    for method in RESTORE_METHODS {
        let mut world = with_ledger(World::new("4", json!({})));
        let mut backups = Vec::new();
        for name in ["first", "second"] {
            start(&mut world, name);
            world.pass_time(100);
            world.finish(name);
            world.delete(WORKLOAD, name);
            world.pass_time(200);
            backups.push(world.get(USAGE_RECORD, RECORD).clone());
        }
        assert!(!is_estimated(&world, "main"));
        restore(&mut world, &backups[0], method);
        world.pass_time(200);
        assert_eq!((total(&world, "seconds"), is_estimated(&world, "main")), (100.0, true), "{method:?}");
    }
}

#[test]
fn a_record_that_is_older_than_its_archive_counts_no_day_twice() {
    for method in RESTORE_METHODS {
        let mut world = with_ledger(with_history(3));
        world.now += SignedDuration::from_mins(11 * 60 + 50);
        start(&mut world, "a");
        world.pass_time(300);
        let backup = world.get(USAGE_RECORD, RECORD).clone();
        world.pass_time(4000);
        let before = total(&world, "seconds");
        restore(&mut world, &backup, method);
        assert!(before > total(&world, "seconds") && total(&world, "seconds") == 3.0 * 3600.0 + 600.0);
        world.finish("a");
        world.pass_time(200);
        assert_eq!(total(&world, "seconds"), 3.0 * 3600.0 + 4300.0, "{method:?}");
        assert_eq!(last_estimated(&world)["from"], "2026-01-02T00:00:00Z", "{method:?}");
    }
}

#[test]
fn the_days_that_a_restored_archive_lacks_are_marked() {
    for method in RESTORE_METHODS {
        let mut world = with_ledger(with_history(3));
        world.now += SignedDuration::from_mins(11 * 60 + 50);
        start(&mut world, "a");
        world.pass_time(300);
        let backup = world.get(USAGE_RECORD, ARCHIVE).clone();
        world.pass_time(4000);
        world.finish("a");
        world.pass_time(200);
        restore(&mut world, &backup, method);
        world.pass_time(200);
        assert_eq!(total(&world, "seconds"), 3.0 * 3600.0 + 3700.0, "{method:?}");
        assert_eq!(last_estimated(&world), json!({"from": "2026-01-01T00:00:00Z", "to": "2026-01-01T23:59:59Z"}));
    }
}

/// Restores every object from a backup. The same process sees that happen, and begins a new term.
fn restore_everything(world: &mut World, backup: &std::collections::BTreeMap<(berth_api::meta::Kind, Key), Value>) {
    world.engine.end_term();
    let gone = std::mem::take(&mut world.objects).into_keys().filter(|subject| !backup.contains_key(subject));
    backup.iter().for_each(|(subject, object)| world.adopt(subject, object));
    world.unseen.extend(gone.map(|(kind, key)| Input::Removed(kind, key)));
    world.deliver();
    world.engine.begin_term();
    world.engine.note_view_complete(true, world.now);
}

#[test]
fn after_etcd_is_restored_what_exists_is_booked_once_and_what_is_gone_is_marked() {
    // The second backup is so recent that no record has changed since, so the summary record shows no restore.
    for (age, is_marked_for_all) in [(500, true), (20, false)] {
        let mut world = with_ledger(World::new("4", json!({})));
        start(&mut world, "long");
        world.pass_time(490);
        let backup = world.objects.clone();
        start(&mut world, "lost");
        world.pass_time(age);
        restore_everything(&mut world, &backup);
        let restored_at = world.time(0);
        world.pass_time(100);
        world.finish("long");
        world.pass_time(200);
        assert_eq!(total(&world, "seconds"), (590 + age) as f64);
        assert_eq!(last_estimated(&world), json!({"from": "2026-01-01T12:07:55Z", "to": restored_at}));
        assert_eq!(!summary(&world).estimated.is_empty(), is_marked_for_all);
    }
}

#[test]
fn a_new_process_marks_a_gap_that_is_longer_than_anything_is_kept_for_the_ledger() {
    let mut world = with_ledger(World::new("4", json!({})));
    start(&mut world, "a");
    world.pass_time(100);
    world.now += SignedDuration::from_mins(20);
    let world = with_ledger(world);
    assert_eq!(json!(summary(&world).estimated), json!([{"from": "2026-01-01T12:00:55Z", "to": world.time(0)}]));
}
