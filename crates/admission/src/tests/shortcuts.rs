//! The bounds, the remembered failures and the kept order of heads, held against a scheduler that has none of them.

use berth_api::meta::Key;
use berth_workload::requests::PodSetRequests;
use fastrand::Rng;
use serde_json::{Value, json};

use super::scene::{Scene, on_one_rack, pending, pod_set, resource_groups};
use crate::scheduler::cache::Cache;
use crate::scheduler::queue_place::UsageRank;
use crate::settings::{AdmissionSettings, FairStrategy};

const SEEDS: u64 = 120;
const SEEDS_WITH_BACKFILL: u64 = 60;
const EVENTS: u32 = 150;

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// How much a run's queues and Workloads differ. Alike ones tie in their shares, where the bounds are tightest.
#[derive(Clone, Copy, PartialEq)]
enum Variety {
    Alike,
    Mixed,
}

fn quotas(rng: &mut Rng, variety: Variety, most: u32) -> Value {
    if variety == Variety::Alike {
        return resource_groups([[json!({"nominalQuota": most / 3}), json!({"nominalQuota": 100})]]);
    }
    let flavors = rng.usize(1..=2);
    let mut quota = || {
        let mut quota = json!({"nominalQuota": rng.u32(..=most)});
        for limit in ["borrowingLimit", "lendingLimit"] {
            if rng.u8(..6) == 0 {
                quota[limit] = json!(rng.u32(..5));
            }
        }
        quota
    };
    resource_groups((0..flavors).map(|_| [quota(), quota()]))
}

fn queue_spec(rng: &mut Rng, variety: Variety, cohorts: &[&str]) -> Value {
    let reclaim = pick(rng, &["Never", "LowerPriority", "Any", "Any"]);
    let search = ["MayStopSearch", "TryNextFlavor"];
    json!({
        "cohortName": pick(rng, cohorts),
        "resourceGroups": quotas(rng, variety, 6),
        "queueingStrategy": pick(rng, &["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "admissionScope": (rng.u8(..3) == 0).then(|| json!({"admissionMode": "UsageBasedAdmissionFairSharing"})),
        "fairSharing": {"weight": if variety == Variety::Alike { 1 } else { rng.u32(..4) }},
        "flavorFungibility": {"whenCanBorrow": pick(rng, &search), "whenCanPreempt": pick(rng, &search)},
        "preemption": {
            "withinClusterQueue": pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {"policy": if reclaim != "Never" && rng.bool() { "LowerPriority" } else { "Never" }},
        },
    })
}

fn pod_sets(rng: &mut Rng, variety: Variety) -> Vec<PodSetRequests> {
    if variety == Variety::Alike {
        return vec![pod_set(1, pick(rng, &[0, 1, 1, 1, 1, 2]), rng.u32(1..3))];
    }
    let first = pod_set(rng.u32(1..4), rng.u32(..3), rng.u32(..3));
    match rng.u8(..6) {
        0 => vec![PodSetRequests { min_count: 1, ..first }],
        1 => vec![first, PodSetRequests { name: "second".into(), ..pod_set(1, 1, 1) }],
        _ => vec![first],
    }
}

/// Runs the same random events on both schedulers, and returns the decisions.
fn compare(seed: u64) -> Vec<String> {
    use FairStrategy::{LessThanInitialShare as Initial, LessThanOrEqualToFinalShare as Final};
    let rng = &mut Rng::with_seed(seed);
    let variety = pick(rng, &[Variety::Alike, Variety::Mixed]);
    let fair_strategies =
        pick(rng, &[&[][..], &[], &[Final, Initial], &[Final, Initial], &[Final], &[Initial]]).to_vec();
    let settings = AdmissionSettings { fair_strategies, ..AdmissionSettings::default() };
    let cohorts = [
        ("root", json!({"resourceGroups": quotas(rng, variety, 30)})),
        ("left", json!({"parentName": "root"})),
        ("right", json!({"parentName": "root"})),
        ("inner", json!({"parentName": "left", "resourceGroups": quotas(rng, variety, 3)})),
    ];
    let parents = pick(rng, &[&["root"][..], &["left", "right"], &["", "root", "left", "right", "inner", "inner"]]);
    let mut queues: Vec<_> = (0..rng.usize(2..9)).map(|_| queue_spec(rng, variety, parents)).collect();
    let has_backfill = seed >= SEEDS;
    queues.iter_mut().filter(|_| has_backfill).for_each(|queue| queue["backfills"] = json!(rng.u8(..3) > 0));
    let nodes: Vec<_> = (0..pick(rng, &[0, 0, 6])).map(|_| (rng.u32(..2), rng.u32(1..5))).collect();
    let mut scenes =
        [Cache::default(), Cache::plain()].map(|cache| Scene::new(cache, settings.clone(), &cohorts, &queues, &nodes));
    let mut all = Vec::new();
    for number in 0..EVENTS {
        let evicted: Vec<_> =
            scenes[0].reserving.iter().filter(|(_, it)| it.is_evicted).map(|it| it.0.clone()).collect();
        let present: Vec<_> = scenes[0].workloads.keys().cloned().collect();
        scenes.iter_mut().for_each(|scene| scene.now = number.into());
        match rng.u8(..10) {
            0..3 if !evicted.is_empty() => {
                let key = pick(rng, &evicted);
                scenes.iter_mut().for_each(|scene| scene.requeue(&key));
            }
            3..6 if present.len() > 20 => {
                let key = pick(rng, &present);
                scenes.iter_mut().for_each(|scene| drop(scene.remove(&key)));
            }
            // The first queue starts alone, so that it borrows what the others will want back.
            _ => {
                let queue = if number < 12 { 0 } else { rng.usize(..queues.len()) };
                let asks = !nodes.is_empty() && rng.bool();
                let pod_sets = pod_sets(rng, variety).into_iter().map(|set| if asks { on_one_rack(set) } else { set });
                let mut workload = pending(number, queue, rng.i32(0..3), pod_sets.collect());
                if has_backfill {
                    workload.time_limit = pick(rng, &[None, Some(5), Some(20), Some(60), Some(200)]);
                }
                if !queues[queue]["admissionScope"].is_null() {
                    let (local_queue, usage) = (Key::new("team", &format!("{queue}-{}", rng.u8(..3))), rng.u8(..3));
                    for scene in &mut scenes {
                        let rank = Some(UsageRank::of(usage.into()));
                        scene.cache.set_local_queue_rank(&local_queue, Some(&workload.queue), rank);
                    }
                    workload.ranked_by = Some(Box::new(local_queue));
                }
                scenes.iter_mut().for_each(|scene| scene.arrive(&workload));
            }
        }
        if rng.u8(..4) > 0 {
            let [fast, plain] = scenes.each_mut().map(Scene::settle);
            assert_eq!(fast, plain, "seed {seed}, event {number}");
            all.extend(fast);
        }
    }
    all
}

#[test]
fn shortcuts_change_no_decision() {
    let decisions: Vec<_> = (0..SEEDS + SEEDS_WITH_BACKFILL).flat_map(compare).collect();
    for kind in [
        "reserves",
        "PlacedPodSet",
        "InClusterQueue",
        "InCohortReclamation",
        "InCohortReclaimWhileBorrowing",
        "InCohortFairSharing",
    ] {
        let count = decisions.iter().filter(|decision| decision.contains(kind)).count();
        assert!(count >= 100, "only {count} decisions say {kind}");
    }
}
