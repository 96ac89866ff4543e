//! Tests of long histories: what they cost, and how they move to archives.

use berth_api::kueue::WORKLOAD;
use berth_core::action::ActionResult;
use berth_core::write::{Change, Outcome};
use berth_workload::action::Action;
use jiff::{SignedDuration, ToSpan};

use super::{booked, joined, total, with_finalizer, with_ledger};
use crate::budgets::budget;
use crate::world::*;

/// The name of the record of the LocalQueue `team/main` in the ClusterQueue `main`.
pub(super) const RECORD: &str = "team-ed5cae1505953e5a";
pub(super) const ARCHIVE: &str = "team-ed5cae1505953e5a-archive";

/// A world with a record as the first release stored it. Each of some past days has an hour of cpu, an hour of memory
/// and an estimated minute.
pub(super) fn with_history(days: i32) -> World {
    let mut world = World::new("100", json!({}));
    let dates = (1..=days).rev().map(|ago| jiff::civil::date(2026, 1, 1) - ago.days());
    let line = |day: &jiff::civil::Date, resource| json!({"period": day.to_string(), "flavor": "default", "resource": resource, "seconds": "3600", "preemptedSeconds": "1"});
    let usage: Vec<_> = dates.clone().flat_map(|day| ["cpu", "memory"].map(|it| line(&day, it))).collect();
    let intervals: Vec<_> =
        dates.map(|day| json!({"from": format!("{day}T08:00:00Z"), "to": format!("{day}T08:01:00Z")})).collect();
    let spec = json!({"clusterQueue": "main", "namespace": TEAM, "localQueue": "main", "holders": "0", "usage": usage});
    for (name, spec) in [(RECORD, with(spec, json!({"estimated": intervals}))), ("ledger", json!({"estimated": []}))] {
        let spec = with(spec, json!({"bookedThrough": world.time(-60)}));
        world.put(with_spec("berth.dev/v1alpha1", "UsageRecord", "", name, spec));
    }
    world
}

/// The lines before today and the estimated intervals, of the queue `main`.
fn past(world: &World) -> Value {
    let spec = joined(world).into_iter().find(|spec| spec["localQueue"] == "main").unwrap();
    let lines = spec["usage"].as_array().unwrap().iter().filter(|it| it["period"].as_str() < Some("2026"));
    json!([lines.collect::<Vec<_>>(), spec["estimated"]])
}

#[test]
fn a_round_and_an_admission_cost_the_same_after_one_day_as_after_89() {
    let costs = |days| {
        let mut world = with_ledger(with_history(days));
        for (index, period) in ["Day", "Week", "Month", "Total", "Total", "Total"].into_iter().enumerate() {
            let budget = budget(json!({"period": period, "hours": 1000}));
            world.put(with(budget, json!({"metadata": {"name": format!("cap-{index}")}})));
        }
        world.add(with_finalizer(workload("steady", "1")));
        world.mark("steady", world.true_condition("PodsReady", "Started"));
        world.pass_time(200);

        let (writes, lines) = (world.writes.len(), world.admitter().ledger_lines_visited());
        world.pass_time(60);
        let ledger_writes = world.writes[writes..].iter().filter(|write| write.kind == USAGE_RECORD);
        let size = |change: &Change| if let Change::Merge(patch) = change { patch.to_string().len() } else { 0 };
        let bytes: Vec<_> = ledger_writes.map(|write| size(&write.change)).collect();
        let stored_bytes = world.get(USAGE_RECORD, RECORD)["spec"].to_string().len();
        let after_round = world.admitter().ledger_lines_visited();
        (0..10).for_each(|index| world.add(with_finalizer(workload(&format!("w{index}"), "1"))));
        assert_eq!(world.admitted().len(), 11);
        assert_eq!(world.get(BUDGET, "cap-3")["status"]["usedHours"], format!("{days}.067"));
        (bytes, stored_bytes, after_round - lines, world.admitter().ledger_lines_visited() - after_round)
    };
    let (young, old) = (costs(1), costs(89));
    assert_eq!(young, old);
    let (bytes, _, _, lines_for_admissions) = old;
    assert!(bytes.len() == 2 && bytes.iter().sum::<usize>() < 500, "{bytes:?}");
    assert_eq!(lines_for_admissions, 0);
}

#[test]
fn an_old_record_reads_the_same_at_every_step_of_its_move_wherever_that_is_interrupted() {
    let expected = past(&with_history(89));
    for (interrupted_write, lands_late) in (0..8).flat_map(|write| [(write, false), (write, true)]) {
        let mut world = with_ledger(with_history(89));
        world.put(budget(json!({"hours": 1000})));
        world.put(with_finalizer(workload("a", "1")));
        let (mut count, mut late) = (0, None);
        for _ in 0..20 {
            loop {
                world.deliver();
                let Some(Action { request, handle, .. }) = world.next_action() else { break };
                count += usize::from(handle.kind == USAGE_RECORD);
                if handle.kind != USAGE_RECORD || count != interrupted_write + 1 {
                    let result = world.carry_out(request);
                    world.engine.complete(handle, result, world.now);
                } else if lands_late {
                    late = Some(request);
                    world.restart();
                } else {
                    assert_eq!(world.carry_out(request), ActionResult::Wrote(Outcome::Stored));
                    world.restart();
                }
                assert_eq!(past(&world), expected);
            }
            world.now += SignedDuration::from_secs(12);
            late.take().map(|request| world.carry_out(request));
        }
        assert!(count > interrupted_write);
        world.finish("a");
        world.pass_time(200);
        assert_eq!((past(&world), total(&world, "seconds")), (expected.clone(), 89.0 * 3600.0 + 240.0));
        assert_eq!(world.get(BUDGET, "cap")["status"]["usedHours"], "89.067");
        assert_eq!(world.get(USAGE_RECORD, RECORD)["spec"]["usage"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn archived_days_are_corrected_and_folded_and_count_once() {
    const DAY: i64 = 86_400;
    let settings = berth_quota_rules::Settings::default().with_ledger_interval(SignedDuration::from_hours(12));
    let mut world = World::with_settings(settings);
    world.queue("main", "1", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let mut world = with_ledger(world);
    world.put(budget(json!({"hours": 100_000})));
    world.add(with_finalizer(workload("long", "1")));
    world.mark("long", world.true_condition("PodsReady", "Started"));
    world.pass_time(100 * DAY);
    assert!(world.writes.len() < 1000, "a record, its head and a budget twice a day, and the archive once");
    let periods = |world: &World| booked(world, "seconds").into_keys().map(|it| it.1).take(2).collect::<Vec<_>>();
    assert_eq!(periods(&world), ["2026-01", "2026-02-01"]);
    assert!(world.get(USAGE_RECORD, RECORD)["spec"]["usage"].as_array().unwrap().len() <= 2);

    world.add(ranked("high", "1", "main", 9));
    world.give_up("long");
    world.delete(WORKLOAD, "high");
    world.delete(WORKLOAD, "long");
    world.pass_time(DAY);
    let held = (100 * DAY) as f64;
    assert_eq!([total(&world, "seconds"), total(&world, "preemptedSeconds")], [held, held]);
    assert_eq!(periods(&world), ["2026-01", "2026-02-01"]);
    assert_eq!(world.get(BUDGET, "cap")["status"]["usedHours"], "2400");
}
