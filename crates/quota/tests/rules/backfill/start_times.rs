//! Start times, and the promise that they make to a queue's first Workload.

use berth_admission::{StartOutlook, Wanted};
use berth_api::Verbatim;
use berth_api::meta::Key;
use berth_quota_rules::{Settings, Simulation};
use fastrand::Rng;
use jiff::Timestamp;

use super::{draining_rack, limited, turn_on, with_earmark};
use crate::topology::{add_queue, bound_pod, racks};
use crate::world::*;

fn outlook(world: &World, name: &str) -> StartOutlook {
    let objects: Vec<_> =
        world.objects.iter().map(|((kind, _), it)| (*kind, Verbatim::new(&it.to_string()).unwrap())).collect();
    let mut simulation = Simulation::new(Settings::default(), objects.iter().map(|(kind, it)| (*kind, it)), world.now);
    simulation.complete_nodes(std::iter::empty());
    let key = Key::new(TEAM, name);
    simulation.look_ahead(Wanted::Only(&key)).outlook(&key)
}

fn seconds_until_start(world: &World, name: &str) -> Option<i64> {
    Some(outlook(world, name).starts_by?.get()?.duration_since(world.now).as_secs())
}

#[test]
fn every_workload_of_any_queue_gets_the_time_that_follows_from_the_limits() {
    for (strategy, small) in [("StrictFIFO", 370), ("BestEffortFIFO", 70)] {
        let mut world = World::new("10", json!({"queueingStrategy": strategy}));
        world.add(limited(workload("long", "5"), 200));
        world.add(limited(workload("short", "5"), 100));
        world.pass_time(30);
        world.add(limited(workload("large", "10"), 200));
        world.add(limited(workload("small", "5"), 50));
        assert_eq!(["large", "small"].map(|name| seconds_until_start(&world, name)), [Some(170), Some(small)]);
        let is_exposed = |name| outlook(&world, name).start_assumes.len() > 2;
        assert_eq!(["large", "small"].map(is_exposed), [strategy == "BestEffortFIFO", true]);
    }
}

#[test]
fn without_a_time_the_workload_that_lacks_a_limit_is_named() {
    let mut world = with_earmark(json!({}));
    world.add(workload("behind", "3"));
    world.add(workload("vast", "11"));
    let behind = outlook(&world, "behind");
    assert_eq!(behind.no_start_time.unwrap(), "Workload team/large is in its way, and has no maximum execution time");
    assert_eq!((behind.starts_by, &*behind.without_limit[0].workload), (None, "large"));
    assert_eq!(json!(outlook(&world, "vast")), json!(StartOutlook::default()));
}

#[test]
fn a_gang_starts_when_its_rack_has_drained_although_pods_are_bound_there() {
    let mut world = draining_rack();
    world.add(bound_pod("pod", "a1", Some("soon")));
    assert_eq!(seconds_until_start(&world, "large"), Some(100));
}

/// A backfilling queue: of one flavor, of two, on racks, or borrowing all that it has.
fn random_queue(rng: &mut Rng) -> (World, bool) {
    let kind = rng.u8(..4);
    let strategy = json!({"queueingStrategy": if rng.bool() { "StrictFIFO" } else { "BestEffortFIFO" }});
    let mut world = match kind {
        0 => racks(&[("a1", "r1"), ("a2", "r1"), ("a3", "r2"), ("a4", "r2")]),
        _ => World::with_settings(Settings::default()),
    };
    world.put(objects::flavor("spot", json!({})));
    match kind {
        0 => {}
        1 => add_queue(&mut world, "main", &[("default", "12")], strategy),
        2 => add_queue(&mut world, "main", &[("default", "8"), ("spot", "6")], strategy),
        _ => {
            world.queue("lender", "12", json!({"cohortName": "all"}));
            world.queue("main", "0", with(strategy, json!({"cohortName": "all"})));
        }
    }
    turn_on(&mut world, "main");
    (world, kind == 0)
}

/// Runs random arrivals and early ends. Returns how many first Workloads were told a time, and how many were overtaken.
fn check_promises(seed: u64) -> (usize, usize) {
    let rng = &mut Rng::with_seed(seed);
    let (mut world, has_racks) = random_queue(rng);
    // Each Workload that waits or runs, with how long it takes, when it ends, and the start that it was first told.
    let mut jobs = Vec::<(String, i64, Option<Timestamp>, Option<Timestamp>)>::new();
    let (mut told, mut overtaken) = (0, 0);
    for number in 0..40 {
        let (name, limit) = (format!("w{number:02}"), rng.i64(2..40));
        let request = if has_racks { json!({"required": "rack"}) } else { Value::Null };
        let pods = if rng.u8(..4) == 0 { rng.u32(5..=8) } else { rng.u32(1..=3) };
        let arrival = sized(&name, "1", json!({"count": pods, "topologyRequest": request}));
        world.put(if rng.u8(..8) == 0 { arrival } else { limited(arrival, limit) });
        jobs.push((name, if rng.bool() { limit } else { rng.i64(1..limit) }, None, None));
        for _ in 0..rng.u8(1..6) {
            for (name, ..) in jobs.extract_if(.., |(_, _, end, _)| *end == Some(world.now)).collect::<Vec<_>>() {
                world.mark(&name, world.true_condition("Finished", "Succeeded"));
            }
            world.run();
            let mut has_first = false;
            for (name, seconds, end, promise) in jobs.iter_mut().filter(|(_, _, end, _)| end.is_none()) {
                if world.state(name, "Admitted").starts_with("True") {
                    *end = Some(world.now + jiff::SignedDuration::from_secs(*seconds));
                    overtaken += usize::from(has_first);
                    continue;
                }
                if !std::mem::replace(&mut has_first, true) && promise.is_none() {
                    *promise = outlook(&world, name).starts_by.and_then(|time| time.get());
                    told += usize::from(promise.is_some());
                }
                assert!(promise.is_none_or(|time| world.now < time), "seed {seed}: {name} still waits at {promise:?}");
            }
            world.now += jiff::SignedDuration::from_secs(1);
        }
    }
    (told, overtaken)
}

#[test]
fn the_first_workload_starts_no_later_than_it_was_first_told() {
    let (told, overtaken) = (0..24).map(check_promises).fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    assert!(told >= 80 && overtaken >= 80, "only {told} were told a time, and {overtaken} overtook");
}
