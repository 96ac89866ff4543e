use berth_api::batch::JOB;
use berth_core::write::Outcome;
use berth_ttl_rules::Settings;
use serde_json::json;

use crate::world::*;

/// A backlog in which Job `n` finished `n` seconds before second 0, by when the policy has settled. Every second Job
/// has a TTL of its own.
fn backlog(deletes_per_second: u32, jobs: i64) -> World {
    let mut world = World::with(Settings { deletes_per_second, ..settings() }, [JOB]);
    world.now = at(-10);
    world.policy("main", json!({"afterSucceeded": "0"}));
    world.run_until(0);
    for number in 0..jobs {
        let job = ended("Complete", -number);
        world.put(JOB, &number.to_string(), if number % 2 == 0 { job } else { annotated(job, "0") });
    }
    world
}

#[test]
fn a_backlog_goes_at_the_rate_limit_and_the_longest_overdue_first() {
    let mut world = backlog(200, 10_000);
    let deleted = world.run_until(60).deleted();
    assert_eq!(deleted.len(), 10_000);
    for second in 0..49 {
        assert!((200..=206).contains(&deleted.iter().filter(|(_, at)| *at == second).count()), "{second}");
    }
    // The first few are out of order, because deletes by policy wait for the policies to be confirmed.
    assert!(deleted[10..].is_sorted_by_key(|(name, _)| -name.parse::<i64>().unwrap()));
    assert_eq!(world.status("main")["deleted"], 5000);
    assert!(world.status_writes <= 30, "{}", world.status_writes);
}

#[test]
fn no_limit_takes_no_time() {
    assert_eq!(backlog(0, 1000).run_until(0).deletes.len(), 1000);
}

#[test]
fn what_cannot_be_deleted_starves_nothing() {
    let mut world = backlog(1, 10);
    world.answers.extend([("9", Outcome::Refused), ("8", Outcome::Unknown), ("7", Outcome::Superseded)]);
    assert_eq!(world.run_until(10).gone.len(), 7);
}

#[test]
fn a_namespace_with_a_backlog_or_with_no_room_does_not_stall_another() {
    let mut world = backlog(1, 100);
    world.put(JOB, "hanging/stuck", annotated(ended("Complete", -999), "0"));
    world.put(JOB, "quiet/late", ended("Complete", 5));
    world.full_namespace = Some("hanging");
    let others = |world: &World| {
        let deleted = world.deleted().into_iter().filter(|(name, _)| name.parse::<u32>().is_err());
        deleted.map(|(name, second)| (name.to_owned(), second)).collect::<Vec<_>>()
    };
    assert_eq!(others(world.run_until(20)), [("late".into(), 5)]);
    world.full_namespace = None;
    assert_eq!(others(world.run_until(30))[1], ("stuck".into(), 20));
}

#[test]
fn what_is_queued_for_deletion_waits_if_the_ledger_falls_behind() {
    let mut world = World::new();
    let queued = labelled(annotated(ended("Complete", 0), "0"), json!({"kueue.x-k8s.io/queue-name": "main"}));
    world.put(JOB, "it", queued);
    world.full_namespace = Some("team");
    world.run_until(5).engine.set_ledger(Some(at(-1)));
    world.full_namespace = None;
    world.run_until(50).engine.set_ledger(Some(at(0)));
    assert_eq!(world.run_until(60).deleted(), [("it", 50)]);
}
