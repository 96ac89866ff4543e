use std::collections::BTreeMap;

use berth_api::kueue::WORKLOAD;
use berth_quota_rules::Settings;
use berth_testbed::conformance::{Case, cases};

use crate::world::*;

fn replay(case: &Case, settings: &Settings) -> Value {
    let mut world = World::empty(settings.clone());
    let running = case.running(|seconds| world.time(seconds));
    case.setting()
        .into_iter()
        .chain(case.nodes())
        .chain(case.pods())
        .chain(running)
        .for_each(|object| world.put(object));
    world.add(case.newcomer());
    let mut preempted = BTreeMap::new();
    while let Some(victim) = world.evicted().first().map(ToString::to_string) {
        preempted.insert(victim.clone(), condition(world.get(WORKLOAD, &victim), "Preempted")["reason"].clone());
        world.delete(WORKLOAD, &victim);
    }
    case.outcome(world.get(WORKLOAD, "newcomer"), &preempted).unwrap()
}

fn agrees(set: &str, count: usize, settings: &Settings) {
    let cases = cases(set).unwrap();
    assert_eq!(cases.len(), count);
    let compare = |case: &Case| {
        let (found, expected) = (replay(case, settings), case.expected().unwrap());
        (found != expected).then(|| format!("{}:\n  berth {found}\n  Kueue {expected}", case.name))
    };
    let differences: Vec<_> = cases.iter().filter_map(compare).collect();
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}

#[test]
fn every_admission_case_ends_as_in_kueue() {
    agrees("admission", 454, &Settings::default());
}

#[test]
fn every_fair_sharing_case_ends_as_in_kueue() {
    agrees("fair-sharing", 162, &Settings::default().with_fair_sharing());
}

#[test]
fn every_topology_case_ends_as_in_kueue() {
    agrees("topology", 320, &Settings::default());
}
