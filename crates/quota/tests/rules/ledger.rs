//! Tests of the usage history, ending with a simulation that checks it against a total kept second by second.

mod history;
mod labels;
mod restores;
mod waiting;

use std::collections::BTreeMap;

use berth_api::batch::JOB;
use berth_api::kueue::{IN_USE_FINALIZER, WORKLOAD};
use berth_api::ledger::UsageRecordSpec;
use berth_core::action::{ActionResult, Request};
use berth_core::write::Outcome;
use berth_ledger::join_archives;
use berth_quota_rules::Settings;
use berth_workload::action::Action;
use jiff::{SignedDuration, Timestamp};

use crate::jobs::job;
use crate::world::*;

/// Restarts a world's engine with UsageRecords served, and lets it do all that it will.
pub(crate) fn with_ledger(mut world: World) -> World {
    world.keeps_ledger = true;
    world.restart();
    world.run();
    world
}

/// Gives a Workload the finalizer that a job's Workload has.
fn with_finalizer(workload: Value) -> Value {
    with(workload, json!({"metadata": {"finalizers": [IN_USE_FINALIZER]}}))
}

/// The specs of the records, with their archives merged in as `kubectl berth usage` does.
fn joined(world: &World) -> Vec<Value> {
    let records = world.all(USAGE_RECORD).map(|record| serde_json::from_value(record.clone()).unwrap());
    join_archives(records.collect()).into_iter().map(|record| json!(record.spec)).collect()
}

fn summary(world: &World) -> UsageRecordSpec {
    serde_json::from_value(world.get(USAGE_RECORD, "ledger")["spec"].clone()).unwrap()
}

/// One field of the cpu lines, by LocalQueue and period.
fn booked(world: &World, field: &str) -> BTreeMap<(String, String), f64> {
    let mut sums = BTreeMap::new();
    for spec in joined(world) {
        for line in spec["usage"].as_array().into_iter().flatten().filter(|line| line["resource"] == "cpu") {
            let key = (spec["localQueue"].as_str().unwrap().into(), line["period"].as_str().unwrap().into());
            sums.insert(key, line[field].as_str().unwrap().parse().unwrap());
        }
    }
    sums
}

/// One field of the cpu lines, summed over all LocalQueues and periods.
pub(crate) fn total(world: &World, field: &str) -> f64 {
    booked(world, field).values().sum()
}

fn is_estimated(world: &World, queue: &str) -> bool {
    joined(world).iter().any(|spec| spec["localQueue"] == queue && spec["estimated"] != json!([]))
}

/// The estimated intervals of the summary record.
fn estimated_for_all_queues(world: &World) -> &Value {
    &world.get(USAGE_RECORD, "ledger")["spec"]["estimated"]
}

#[test]
fn usage_follows_reclaimed_pods_preemption_and_readmission_and_then_the_writes_stop() {
    let mut world = with_ledger(World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}})));
    world.add(sized("low", "1", json!({"count": 4})));
    world.pass_time(100);
    world.edit(WORKLOAD, "low", json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}));
    world.pass_time(100);
    world.add(ranked("high", "4", "main", 9));
    world.pass_time(10);
    world.give_up("low");
    world.pass_time(50);
    world.finish("high");
    world.pass_time(20);
    world.delete(WORKLOAD, "low");
    world.pass_time(200);
    assert_eq!(total(&world, "seconds"), f64::from(400 + 330 + 200 + 60));
    assert_eq!(total(&world, "preemptedSeconds"), 730.0);
    assert!(!is_estimated(&world, "main"));
    let writes = world.writes.len();
    world.pass_time(10_000);
    assert_eq!(world.writes.len(), writes);
}

#[test]
fn a_stored_record_of_the_first_format_opens_whole_and_old_days_fold() {
    let sample: Value = serde_json::from_str(include_str!("usage-record-v1alpha1.json")).unwrap();
    let mut world = World::new("4", json!({}));
    world.put(sample.clone());
    let mut world = with_ledger(world);
    world.add(workload("a", "1"));
    world.pass_time(10);
    world.finish("a");
    world.pass_time(200);
    let spec = joined(&world).into_iter().find(|spec| spec["localQueue"] == "main").unwrap();
    let line = |period, seconds, preempted| json!({"period": period, "flavor": "default", "resource": "cpu", "seconds": seconds, "preemptedSeconds": preempted});
    let old = &sample["spec"]["usage"];
    assert_eq!(spec["usage"], json!([old[0], line("2025-09", "100.25", "7"), old[3], line("2026-01-01", "10", "0")]));
    assert_eq!(spec["estimated"], sample["spec"]["estimated"]);
}

#[test]
fn a_record_that_cannot_be_read_is_not_overwritten() {
    let sample: Value = serde_json::from_str(include_str!("usage-record-v1alpha1.json")).unwrap();
    let mut world = World::new("4", json!({}));
    world.put(with(sample, json!({"spec": {"fromALaterRelease": true}})));
    let mut world = with_ledger(world);
    world.add(workload("a", "1"));
    world.pass_time(200);
    assert!(world.writes.iter().all(|write| write.kind != USAGE_RECORD || &*write.target.key.name == "ledger"));
    assert_eq!(
        summary(&world).booked_through.get(),
        "2026-01-01T11:59:55Z".parse().ok(),
        "the summary record waits for it"
    );
    assert!(world.events.iter().any(|event| event.reason == "Undecodable"));
}

#[test]
fn what_timestamps_cannot_tell_of_a_gap_is_marked_as_estimated() {
    let after = |event: fn(&mut World)| {
        let mut world = with_ledger(World::new("4", json!({})));
        world.add(sized("a", "1", json!({"count": 4})));
        world.pass_time(100);
        world.now += SignedDuration::from_secs(500);
        event(&mut world);
        world.now += SignedDuration::from_secs(500);
        let mut world = with_ledger(world);
        world.pass_time(100);
        (is_estimated(&world, "main"), total(&world, "seconds"))
    };
    assert_eq!(after(|world| world.mark("a", world.true_condition("Finished", "Succeeded"))), (false, 2400.0));
    assert!(!after(|_| {}).0);
    assert!(
        after(|world| world.change(
            WORKLOAD,
            "a",
            json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}})
        ))
        .0
    );
    assert!(after(|world| world.change(WORKLOAD, "a", json!({"metadata": {"deletionTimestamp": world.time(0)}}))).0);
    assert!(
        after(|world| {
            world.mark("a", world.true_condition("Evicted", "Preempted"));
            world.give_up("a");
        })
        .0
    );
}

#[test]
fn a_workload_that_was_never_booked_and_vanishes_in_a_gap_marks_it_too() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.add(workload("a", "1"));
    world.pass_time(5);
    assert_eq!(total(&world, "seconds"), 0.0);
    // Clear the LocalQueue's count of reserving Workloads, which would also reveal the loss.
    world.change(berth_api::kueue::LOCAL_QUEUE, "main", json!({"status": {"reservingWorkloads": 0}}));
    world.change(WORKLOAD, "a", json!({"metadata": {"deletionTimestamp": world.time(0)}}));
    let mut world = with_ledger(world);
    world.pass_time(100);
    assert!(is_estimated(&world, "main"));
}

/// A world with a Job of 3 cpu that finished after 100 s. It is three seconds later, and the engine has not seen that.
fn with_unseen_finish() -> World {
    let mut world = with_ledger(World::new("4", json!({})));
    world.add(job("a", "3"));
    world.pass_time(100);
    world.change(JOB, "a", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    world.now += SignedDuration::from_secs(3);
    world
}

#[test]
fn a_job_that_takes_its_finish_time_with_it_in_a_gap_marks_it() {
    let after = |is_workload_finished: bool, is_deleted: bool| {
        let mut world = with_unseen_finish();
        if is_workload_finished {
            world.run();
        }
        if is_deleted {
            world.change(JOB, "a", json!({"metadata": {"deletionTimestamp": world.time(0)}}));
        }
        let mut world = with_ledger(world);
        world.pass_time(100);
        (is_estimated(&world, "main"), total(&world, "seconds"))
    };
    // An unfinished Workload keeps its 3 cpu for 3 s after its job is found gone.
    for (is_workload_finished, estimate) in [(true, 309.0), (false, 318.0)] {
        assert_eq!(after(is_workload_finished, false), (false, 300.0));
        assert_eq!(after(is_workload_finished, true), (true, estimate));
    }
}

#[test]
fn a_job_that_a_new_list_lacks_marks_the_time_unless_its_finish_was_seen() {
    let after = |is_finish_seen: bool| {
        let mut world = with_unseen_finish();
        if !is_finish_seen {
            world.unseen.clear();
        }
        world.engine.note_view_incomplete();
        world.change(JOB, "a", json!({"metadata": {"deletionTimestamp": world.time(0)}}));
        world.deliver();
        world.engine.note_view_complete(true, world.now);
        world.pass_time(100);
        (is_estimated(&world, "main"), total(&world, "seconds"))
    };
    assert_eq!([after(true), after(false)], [(false, 300.0), (true, 318.0)]);
}

#[test]
fn an_idle_ledger_passes_the_finish_of_a_job_that_ends_after_its_workload() {
    let mut world = with_ledger(World::new("4", json!({})));
    let job =
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
    world.add(with(workload("a", "1"), json!({"metadata": {"ownerReferences": [job]}})));
    world.pass_time(10);
    world.finish("a");
    let job_finish = world.time(30);
    world.pass_time(300);
    assert!(world.get(USAGE_RECORD, "ledger")["spec"]["bookedThrough"].as_str() >= Some(&job_finish));
    let writes = world.writes.len();
    world.pass_time(10_000);
    assert_eq!((world.writes.len(), total(&world, "seconds")), (writes, 10.0));
}

#[test]
fn an_idle_ledger_holds_up_no_clean_up_and_says_at_once_when_it_has_work() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.pass_time(10_000);
    assert_eq!(summary(&world).clears_clean_up_through(), Some(Timestamp::MAX));
    world.add(with_finalizer(workload("a", "1")));
    assert_eq!(summary(&world).clears_clean_up_through(), Some(world.now - SignedDuration::from_secs(5)));
    world.pass_time(10);
    world.finish("a");
    assert!(summary(&world).clears_clean_up_through() < Some(world.now));
    world.pass_time(60);
    assert_eq!((summary(&world).clears_clean_up_through(), total(&world, "seconds")), (Some(Timestamp::MAX), 10.0));
    let writes = world.writes.len();
    world.now += SignedDuration::from_hours(100);
    assert_eq!(with_ledger(world).writes.len(), writes, "a restart");
}

#[test]
fn an_observer_marks_each_time_that_it_did_not_watch_but_writes_nothing_while_idle() {
    let mut world = with_ledger(World::observing());
    let reserve = |world: &mut World, name| {
        let given = json!({"name": "main", "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "1"}});
        let admission = json!({"clusterQueue": "main", "podSetAssignments": [given]});
        let status = json!({"admission": admission, "conditions": [world.true_condition("QuotaReserved", "Yes")]});
        world.add(with(workload(name, "1"), json!({"status": status})));
    };
    let last_estimated = |world: &World| json!(summary(world).estimated.last());
    reserve(&mut world, "seen");
    world.pass_time(10);
    world.finish("seen");
    world.delete(WORKLOAD, "seen");
    world.restart();
    world.run();
    assert_eq!(last_estimated(&world), json!({"from": "2026-01-01T11:58:55Z", "to": world.time(0)}));

    world.pass_time(1000);
    let (writes, restarted_at) = (world.writes.len(), world.time(0));
    world.restart();
    world.pass_time(1000);
    assert_eq!(world.writes.len(), writes);
    reserve(&mut world, "next");
    assert_eq!(last_estimated(&world)["to"], restarted_at);

    world.pass_time(1000);
    world.deliver();
    world.engine.note_view_incomplete();
    world.now += SignedDuration::from_secs(30);
    world.engine.note_view_complete(true, world.now);
    world.run();
    assert_eq!(last_estimated(&world), json!({"from": world.time(-90), "to": world.time(0)}));
}

#[test]
fn a_run_that_a_stalled_watch_hides_until_its_leader_ends_is_marked() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.put(with_finalizer(workload("a", "1")));
    for second in 0..100 {
        world.deliver();
        while let Some(Action { request, handle, .. }) = world.next_action() {
            let result = world.carry_out(request);
            world.engine.complete(handle, result, world.now);
        }
        if second == 10 {
            world.mark("a", world.true_condition("Finished", "Succeeded"));
        }
        world.unseen.retain(|input| !matches!(input, berth_quota_rules::Input::Workload(_)));
        world.now += SignedDuration::from_secs(1);
    }
    assert_eq!(summary(&world).booked_through.get(), "2026-01-01T12:00:55Z".parse().ok());
    let mut world = with_ledger(world);
    world.pass_time(100);
    let intervals: Vec<_> = joined(&world).iter().map(|spec| spec["estimated"][0]["from"].clone()).collect();
    assert_eq!(intervals, [Value::Null, json!("2026-01-01T12:00:00Z")]);
}

#[test]
fn retention_waits_for_the_books() {
    let mut world = World::with_settings(configured("objectRetentionPolicies: {workloads: {afterFinished: 0s}}"));
    world.queue("main", "4", json!({}));
    let mut world = with_ledger(world);
    world.add(workload("a", "2"));
    world.pass_time(10);
    world.finish("a");
    world.pass_time(30);
    assert!(world.get(WORKLOAD, "a").is_object() && total(&world, "seconds") == 0.0);
    world.pass_time(100);
    assert!(world.get(WORKLOAD, "a").is_null() && total(&world, "seconds") == 20.0);
}

/// Runs the engine until it has nothing left to do, and returns false if it crashes first. A crash can come before or
/// after any write, and some writes of UsageRecords are put in `late` to land afterwards.
fn run_with_faults(world: &mut World, random: &mut fastrand::Rng, late: &mut Vec<Request>) -> bool {
    loop {
        world.deliver();
        let Some(Action { request, handle, .. }) = world.next_action() else { return true };
        let fault = random.u32(..if handle.kind == USAGE_RECORD { 12 } else { 60 });
        let result = match fault {
            0 | 1 if handle.kind == USAGE_RECORD => {
                late.push(request);
                ActionResult::Wrote(Outcome::Unknown)
            }
            _ => world.carry_out(request),
        };
        if fault == 0 || fault == 2 {
            return false;
        }
        world.engine.complete(
            handle,
            if fault == 3 { ActionResult::Wrote(Outcome::Unknown) } else { result },
            world.now,
        );
    }
}

/// Runs random Workloads through crashes, and compares the booked usage with the truth. Returns how many pairs of a
/// queue and a day were not estimated, and so were compared exactly.
fn simulate(seed: u64, clock_steps_back: bool) -> usize {
    const QUEUES: [&str; 3] = ["timed", "mixed", "wild"];
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut world = World::with_settings(
        Settings::default()
            .with_ledger_interval(SignedDuration::from_secs(7))
            .with_ledger_label(Some("project".into())),
    );
    world.now = "2026-01-31T23:58:00Z".parse::<Timestamp>().unwrap();
    for queue in QUEUES {
        world.queue(queue, "6", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    }
    let mut world = with_ledger(world);
    let (mut truth, mut late, mut down_for) = (BTreeMap::new(), Vec::new(), None::<u32>);
    let (mut step_at, mut repeated) = (clock_steps_back.then(|| random.i32(20..200)), None);
    let mut has_outlived_step = false;
    for second in 0..240 {
        if step_at.take_if(|at| *at <= second && down_for.is_none()).is_some() {
            let from = world.now - SignedDuration::from_secs(random.i64(20..90));
            world.engine.tick(world.now);
            repeated = Some([from, std::mem::replace(&mut world.now, from)].map(|time| time.to_string()));
        }
        let queue = random.usize(..3);
        let in_queue = |name: &&str| name.starts_with(QUEUES[queue]);
        let running =
            random.choice(world.admitted().into_iter().filter(in_queue).collect::<Vec<_>>()).map(String::from);
        // Some changes leave no timestamp. "timed" never has them, "mixed" has them only under a leader, and "wild" has
        // them at any time.
        let is_untimed_allowed = queue == 2 || (queue == 1 && down_for.is_none());
        match (random.u32(..12), running) {
            (0 | 1, _) => {
                let spec = json!({"queueName": QUEUES[queue], "priority": if queue == 0 { 0 } else { random.i32(..3).max(0) }});
                let name = format!("{}-{second}", QUEUES[queue]);
                let workload = with(sized(&name, "1", json!({"count": random.u32(2..5)})), json!({"spec": spec}));
                let workload = with(workload, json!({"metadata": {"labels": {"project": format!("p{}", second % 3)}}}));
                world.put(if queue == 0 || random.bool() { with_finalizer(workload) } else { workload });
            }
            (2 | 3, Some(name)) => world.mark(&name, world.true_condition("Finished", "Succeeded")),
            (4, Some(name)) if is_untimed_allowed => {
                world.change(WORKLOAD, &name, json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}));
            }
            (5, Some(name)) if is_untimed_allowed => {
                world.change(WORKLOAD, &name, json!({"metadata": {"deletionTimestamp": world.time(0)}}));
            }
            (6..9, Some(name)) if is_true(world.get(WORKLOAD, &name), "Evicted") => world.give_up(&name),
            _ => {}
        }
        if random.u32(..8) == 0
            && let Some(request) = late.pop()
        {
            world.carry_out(request);
        }
        if down_for == Some(0) {
            world.restart();
        }
        down_for = down_for.and_then(|left| left.checked_sub(1));
        if down_for.is_none() && !run_with_faults(&mut world, random, &mut late) {
            down_for = Some(random.u32(..15));
        }
        has_outlived_step |= repeated.as_ref().is_some_and(|[from, to]| {
            estimated_for_all_queues(&world)[0]["from"].as_str() <= Some(from)
                && estimated_for_all_queues(&world)[0]["to"].as_str() >= Some(to)
        });
        for it in world.all(WORKLOAD).filter(|it| is_true(it, "QuotaReserved") && !is_true(it, "Finished")) {
            let count = |value: &Value| value.as_f64().unwrap_or(0.0);
            let left = count(&it["spec"]["podSets"][0]["count"]) - count(&it["status"]["reclaimablePods"][0]["count"]);
            let key = (it["spec"]["queueName"].as_str().unwrap().to_owned(), world.time(0)[..10].to_owned());
            *truth.entry(key).or_insert(0.0) += left;
        }
        world.now += SignedDuration::from_secs(1);
    }
    let names: Vec<_> =
        world.all(WORKLOAD).filter(|it| !is_true(it, "Finished")).map(|it| it["metadata"]["name"].clone()).collect();
    names.iter().for_each(|name| world.mark(name.as_str().unwrap(), world.true_condition("Finished", "Succeeded")));
    world.restart();
    world.pass_time(160);
    assert!(
        clock_steps_back || (!is_estimated(&world, "timed") && *estimated_for_all_queues(&world) == json!([])),
        "seed {seed}"
    );
    let mut found = booked(&world, "seconds");
    let [booked_in_all, true_in_all] =
        [&found, &truth].map(|sums| sums.iter().filter(|((queue, _), _)| queue == "timed").map(|it| it.1).sum::<f64>());
    assert!(booked_in_all <= true_in_all, "seed {seed}: something was booked twice");
    if repeated.is_some() && !has_outlived_step {
        return 0;
    }
    let is_repeated = |day: &str| repeated.iter().flatten().any(|time| time.starts_with(day));
    let records = joined(&world);
    let is_marked = |queue: &str, day: &str| {
        let intervals = records.iter().filter(|it| it["localQueue"] == queue).flat_map(|it| it["estimated"].as_array());
        intervals.flatten().any(|mark| ["from", "to"].iter().any(|end| mark[end].as_str().unwrap().starts_with(day)))
    };
    for sums in [&mut found, &mut truth] {
        sums.retain(|(queue, day), _| !is_marked(queue, day) && !is_repeated(day));
    }
    assert_eq!(found, truth, "seed {seed}");
    for line in records.iter().flat_map(|it| it["usage"].as_array()).flatten() {
        let number = |text: &Value| text.as_str().unwrap().parse::<f64>().unwrap();
        let parts = line["labels"]["project"]["seconds"].as_object().unwrap().values();
        assert_eq!(parts.map(number).sum::<f64>(), number(&line["seconds"]), "seed {seed}");
    }
    found.len()
}

#[test]
fn booked_usage_is_the_true_integral_through_crashes_late_writes_a_month_end_and_a_clock_step() {
    let seeds = std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap());
    let exact = |steps_back| {
        (0..seeds / if steps_back { 2 } else { 1 }).map(|seed| simulate(seed, steps_back) as u64).sum::<u64>()
    };
    assert!(exact(false) > 2 * seeds, "only the queue without untimed changes was ever exact");
    assert!(exact(true) > seeds / 8, "hardly a day was checked beside a step of the clock");
}

#[test]
fn a_clock_that_steps_back_books_nothing_twice_and_marks_the_time() {
    for restarts in [false, true] {
        let mut world = with_ledger(World::new("4", json!({})));
        world.add(workload("a", "1"));
        world.pass_time(300);
        world.now -= SignedDuration::from_secs(200);
        if restarts {
            world.restart();
        }
        world.pass_time(400);
        world.finish("a");
        world.pass_time(200);
        let repeated = json!([{"from": "2026-01-01T12:01:40Z", "to": if restarts { "2026-01-01T12:04:55Z" } else { "2026-01-01T12:05:00Z" }}]);
        assert_eq!((total(&world, "seconds"), estimated_for_all_queues(&world)), (500.0, &repeated));
    }
}

#[test]
fn pods_that_a_finished_job_leaves_running_are_booked_until_they_end() {
    for ends_in_gap in [false, true] {
        let mut world = with_ledger(World::new("3", json!({})));
        world.add(with(objects::queued_pytorch_job(TEAM, "train"), json!({"spec": {"runPolicy": {"suspend": true}}})));
        world.add(crate::pods::pod("worker", &crate::jobs::workload_of(&world, "train")));
        world.pass_time(100);
        let failed = json!({"conditions": [world.true_condition("Failed", "Why")], "completionTime": world.time(0)});
        world.edit(berth_api::frameworks::PYTORCH_JOB, "train", json!({"status": failed}));
        world.pass_time(250);
        world.restart();
        world.pass_time(250);
        world.change(POD, "worker", json!({"status": {"phase": "Failed"}}));
        if ends_in_gap {
            world.restart();
        }
        world.pass_time(600);
        assert_eq!((total(&world, "seconds"), is_estimated(&world, "main")), (1800.0, ends_in_gap));
    }
}
