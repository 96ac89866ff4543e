//! How much work an event costs in a full cluster, counted and not timed.

use berth_api::meta::Key;
use serde_json::{Value, json};

use super::scene::{Scene, on_one_rack, pending, pod_set, resource_groups};
use crate::scheduler::cache::Cache;
use crate::settings::AdmissionSettings;

fn gpus(count: u32) -> Value {
    resource_groups([[json!({"nominalQuota": count}), json!({"nominalQuota": 1_000_000_000})]])
}

fn queue(cohort: &str, own_gpus: u32) -> Value {
    let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
    json!({"cohortName": cohort, "resourceGroups": gpus(own_gpus), "preemption": preemption})
}

/// A fair-sharing cohort whose queues each borrow for five Workloads, and have five more waiting. One further queue
/// stands alone.
fn full_cohort(cache: Cache, queues: u32) -> Scene {
    let mut specs = vec![queue("all", 0); queues as usize];
    specs.push(queue("", 1));
    let cohort = ("all", json!({"resourceGroups": gpus(5 * queues)}));
    let mut scene = Scene::new(cache, AdmissionSettings::default().with_fair_sharing(), &[cohort], &specs, &[]);
    for number in 0..10 * queues {
        scene.arrive(&pending(number, (number % queues) as usize, -1, vec![pod_set(1, 1, 1 + number)]));
    }
    scene
}

/// One queue that is full of Workloads of low priority, with as many waiting that preempting all of those would not fit.
fn full_queue(running: u32) -> Scene {
    let mut scene = Scene::new(Cache::default(), AdmissionSettings::default(), &[], &[queue("", 3 * running)], &[]);
    scene.arrive(&pending(0, 0, 9, vec![pod_set(2 * running, 1, 1)]));
    (1..=running).for_each(|number| scene.arrive(&pending(number, 0, -1, vec![pod_set(1, 1, 1)])));
    scene.settle();
    (1..=running).for_each(|extra| scene.arrive(&pending(running + extra, 0, 5, vec![pod_set(running + extra, 1, 1)])));
    scene
}

/// The effort and the number of decisions that follow from an event in a scene at rest.
fn cost(scene: &mut Scene, event: impl FnOnce(&mut Scene)) -> (u64, usize) {
    scene.settle();
    let before = scene.cache.effort();
    event(scene);
    let decisions = scene.settle().len();
    (scene.cache.effort() - before, decisions)
}

#[test]
fn an_arrival_that_must_wait_costs_the_same_in_a_cluster_ten_times_the_size() {
    let arrival =
        |mut scene: Scene, gpus| cost(&mut scene, |it| it.arrive(&pending(999_999, 0, -1, vec![pod_set(gpus, 1, 7)])));
    let in_cohort = [10, 100].map(|queues| arrival(full_cohort(Cache::default(), queues), 2));
    let in_queue = [100, 1000].map(|running| arrival(full_queue(running), 5));
    for [small, large] in [in_cohort, in_queue] {
        assert_eq!(small, large);
        assert!(small.0 < 100 && small.1 == 0, "{small:?}");
    }
}

#[test]
fn a_finish_costs_at_most_in_proportion_to_the_cluster() {
    let finish = |mut scene: Scene| cost(&mut scene, |it| drop(it.remove(&Key::new("team", "w000001"))));
    let [small, large] = [10, 100].map(|queues| finish(full_cohort(Cache::default(), queues)));
    assert!(large.0 <= 11 * small.0 && (small.1, large.1) == (1, 1), "{small:?} and {large:?}");
    assert_eq!(finish(full_queue(100)), finish(full_queue(1000)));
}

#[test]
fn gangs_that_no_eviction_makes_room_for_cost_one_search_between_them() {
    let finish = |waiting: u32| {
        // One rack, in which a Workload of high priority keeps one GPU, and many of low priority have the rest.
        let mut scene =
            Scene::new(Cache::default(), AdmissionSettings::default(), &[], &[queue("", 1000)], &[(0, 1); 50]);
        (0..50).for_each(|number| {
            scene.arrive(&pending(number, 0, if number == 0 { 9 } else { -1 }, vec![pod_set(1, 1, 1)]));
        });
        scene.settle();
        (100..100 + waiting)
            .for_each(|number| scene.arrive(&pending(number, 0, 5, vec![on_one_rack(pod_set(50, 1, number))])));
        cost(&mut scene, |it| drop(it.remove(&Key::new("team", "w000001"))))
    };
    assert_eq!(finish(2), finish(40));
}

#[test]
fn a_long_pass_lets_another_cohort_go_first_and_still_ends_with_even_shares() {
    let mut scene = full_cohort(Cache::default(), 40);
    scene.arrive(&pending(999_999, 40, 0, vec![pod_set(1, 1, 1)]));
    let cycles: Vec<_> = std::iter::from_fn(|| scene.run_cycle(300)).collect();
    let lone = cycles.iter().position(|decisions| decisions.iter().any(|it| it.contains("w999999"))).unwrap();
    assert!(lone <= 1 && cycles.len() > 10, "it was decided in cycle {lone} of {}", cycles.len());
    for queue in 0..40 {
        let held = scene.reserving.values().filter(|it| *it.queue == format!("q{queue}") && !it.is_evicted);
        assert_eq!(held.count(), 5, "q{queue}");
    }
}

#[test]
fn a_tree_that_changes_during_every_pause_still_comes_to_a_decision() {
    let mut scene = full_cohort(Cache::default(), 40);
    scene.settle();
    scene.arrive(&pending(999_999, 39, 9, vec![pod_set(1, 1, 1)]));
    // Counting a reservation again starts a new generation, so no failure is remembered.
    let holder = scene.reserving.values().next().unwrap().clone();
    let decided_in = (0..20).position(|_| {
        use crate::scheduler::queue_usage::CountChange::{Add, Remove};
        [Remove, Add].into_iter().for_each(|change| scene.cache.count_reserving(&holder, change));
        scene.run_cycle(50).unwrap().iter().any(|it| it.contains("w999999 preempts"))
    });
    assert!(decided_in.is_some_and(|cycle| cycle > 2), "{decided_in:?}");
}
