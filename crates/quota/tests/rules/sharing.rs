//! Cohorts and preemption, where the recorded cases do not reach: several pending Workloads, and time.

use berth_api::kueue::{COHORT, WORKLOAD};
use berth_quota_rules::Settings;

use crate::world::*;

fn in_cohort(preemption: Value) -> Value {
    json!({"cohortName": "all", "preemption": preemption})
}

fn count(names: &[&str], prefix: &str) -> usize {
    names.iter().filter(|name| name.starts_with(prefix)).count()
}

#[test]
fn a_cohorts_own_quota_is_lent_and_its_limits_bind_its_members() {
    let mut world = World::new("1", json!({"cohortName": "team"}));
    let quota = |quota: Value| json!([{"coveredResources": ["cpu"], "flavors": [{"name": "default", "resources": [with(quota, json!({"name": "cpu"}))]}]}]);
    world.put(with_spec(KUEUE, "Cohort", "", "org", json!({"resourceGroups": quota(json!({"nominalQuota": 100}))})));
    let team = json!({"parentName": "org", "resourceGroups": quota(json!({"nominalQuota": 2, "borrowingLimit": 3}))});
    world.put(with_spec(KUEUE, "Cohort", "", "team", team));
    (0..9).for_each(|index| world.add(workload(&format!("w{index}"), "1")));
    assert_eq!(world.admitted().len(), 1 + 2 + 3);
    world.edit(COHORT, "team", json!({"spec": {"resourceGroups": null}}));
    assert_eq!(world.admitted().len(), 9);
}

#[test]
fn a_queue_within_its_quota_goes_before_a_borrower_of_higher_priority() {
    let mut world = World::new("2", in_cohort(json!({})));
    world.queue("poor", "0", in_cohort(json!({})));
    world.put(ranked("borrower", "2", "poor", 100));
    world.add(workload("owner", "2"));
    assert_eq!(world.admitted(), ["owner"]);
}

#[test]
fn a_stopped_queue_lends_but_its_workloads_are_no_victims() {
    let mut world = World::new("2", in_cohort(json!({"reclaimWithinCohort": "Any"})));
    world.queue("other", "1", in_cohort(json!({})));
    world.queue("stopped", "1", with(in_cohort(json!({})), json!({"stopPolicy": "Hold"})));
    world.add(ranked("borrower", "4", "other", 0));
    world.edit(berth_api::kueue::CLUSTER_QUEUE, "other", json!({"spec": {"stopPolicy": "Hold"}}));
    world.add(workload("owner", "2"));
    assert_eq!((world.admitted(), world.evicted()), (vec!["borrower"], vec![]));
}

#[test]
fn a_workload_reclaims_though_the_one_ahead_is_at_the_end_of_a_chain() {
    for cpu_behind in ["1", "2"] {
        let mut world = World::new("2", in_cohort(json!({"reclaimWithinCohort": "Any"})));
        world.queue("poor", "0", in_cohort(json!({})));
        world.add(ranked("borrower", "2", "poor", 0));
        let last_link = json!({"message": "Preempted; link 8 of a chain of preemptions"});
        let preempted = with(world.true_condition("Preempted", "InCohortReclamation"), last_link);
        world.add(with(ranked("ahead", "2", "main", 10), json!({"status": {"conditions": [preempted]}})));
        assert!(world.evicted().is_empty());
        world.add(workload("behind", cpu_behind));
        assert_eq!(world.evicted(), ["borrower"]);
    }
}

#[test]
fn a_blocked_strict_head_keeps_its_own_quota_from_borrowers() {
    let mut world = World::new("4", with(in_cohort(json!({})), json!({"queueingStrategy": "StrictFIFO"})));
    world.queue("poor", "0", in_cohort(json!({})));
    world.add(ranked("early", "2", "poor", 0));
    world.add(workload("owner", "4"));
    world.add(ranked("late", "2", "poor", 0));
    assert!(world.why("late").ends_with("is kept for Workload team/owner"), "{}", world.why("late"));
    world.finish("early");
    assert_eq!(world.admitted(), ["owner"]);
}

#[test]
fn an_equal_priority_is_preempted_only_if_newer_and_allowed() {
    for (policy, evicted) in [("LowerOrNewerEqualPriority", vec!["newer"]), ("LowerPriority", vec![])] {
        let mut world = World::new("3", json!({"preemption": {"withinClusterQueue": policy}}));
        for (name, cpu) in [("older", "1"), ("brief", "1"), ("waiting", "2"), ("newer", "1")] {
            world.pass_time(1);
            world.add(workload(name, cpu));
        }
        assert!(world.evicted().is_empty());
        world.finish("brief");
        assert_eq!(world.evicted(), evicted);
    }
}

#[test]
fn what_victims_free_waits_for_their_preemptor_even_across_a_restart() {
    let mut world = World::new("4", in_cohort(json!({"withinClusterQueue": "LowerPriority"})));
    world.queue("neighbour", "0", in_cohort(json!({})));
    ["v1", "v2"].into_iter().for_each(|name| world.add(workload(name, "2")));
    world.add(ranked("big", "4", "main", 10));
    assert_eq!(world.evicted(), ["v1", "v2"]);
    assert!(world.why("big").starts_with("Waiting for preemption: 2 evicted"));

    world.put(ranked("snatcher", "1", "neighbour", 100));
    world.put(ranked("small", "1", "main", 0));
    world.give_up("v1");
    world.run();
    assert_eq!(world.admitted(), ["v2"]);
    world.restart();
    world.run();
    assert_eq!(world.admitted(), ["v2"]);
    world.give_up("v2");
    world.restart();
    world.run();
    assert_eq!(world.admitted(), ["big"]);
}

#[test]
fn many_preemptors_evict_at_once_and_no_more_than_they_need() {
    let mut world = World::new("12", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    (0..4).for_each(|index| world.add(workload(&format!("low-{index}"), "3")));
    (0..5).for_each(|index| world.put(ranked(&format!("high-{index}"), "1", "main", 10)));
    world.run();
    let victims: Vec<String> = world.evicted().into_iter().map(String::from).collect();
    assert_eq!(victims.len(), 2);
    for victim in &victims {
        world.give_up(victim);
        world.run();
    }
    assert_eq!((count(&world.admitted(), "high"), count(&world.admitted(), "low")), (5, 2));
    assert_eq!(world.state(&victims[0], "Preempted"), "True/InClusterQueue");

    (0..5).for_each(|index| world.finish(&format!("high-{index}")));
    assert_eq!(["Evicted", "Preempted"].map(|name| world.state(&victims[0], name)), ["False/QuotaReserved"; 2]);
    let counts = &world.get(WORKLOAD, &victims[0])["status"]["schedulingStats"]["evictions"];
    assert_eq!(*counts, json!([{"reason": "Preempted", "underlyingCause": "", "count": 1}]));
}

#[test]
fn a_burst_is_shared_by_weight() {
    let mut world = World::with_settings(Settings::default().with_fair_sharing());
    world.queue("main", "8", in_cohort(json!({})));
    for (name, weight) in [("heavy", "3"), ("light", "1"), ("zero", "0")] {
        world.queue(name, "0", with(in_cohort(json!({})), json!({"fairSharing": {"weight": weight}})));
    }
    for queue in ["zero", "light", "heavy"] {
        (0..8).for_each(|index| world.put(ranked(&format!("{queue}-{index}"), "1", queue, 0)));
    }
    world.run();
    assert_eq!(["heavy", "light", "zero"].map(|queue| count(&world.admitted(), queue)), [6, 2, 0]);
    assert_eq!(
        ["heavy", "light", "main"].map(|queue| world.status(queue)["fairSharing"]["weightedShare"].clone()),
        [250, 250, 0]
    );

    (0..8).for_each(|index| ["heavy", "light"].into_iter().for_each(|queue| world.finish(&format!("{queue}-{index}"))));
    assert_eq!(world.status("zero")["fairSharing"]["weightedShare"], i64::MAX);
}

#[test]
fn a_cohort_reports_its_share() {
    let mut world = World::with_settings(configured("fairSharing: {}"));
    world.put(with_spec(KUEUE, "Cohort", "", "team", json!({"parentName": "all", "fairSharing": {"weight": 2}})));
    world.queue("lender", "3", in_cohort(json!({})));
    world.queue("main", "0", json!({"cohortName": "team"}));
    world.add(workload("a", "1"));
    world.pass_time(2);
    assert_eq!(world.get(COHORT, "team")["status"]["fairSharing"]["weightedShare"], 167);
}

#[test]
fn preemptors_that_arrive_before_any_victim_stops_end_up_with_their_shares() {
    for (seed, has_own_cohorts) in (0..10).map(|seed| (seed, seed % 2 == 0)) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::with_settings(Settings::default().with_fair_sharing());
        let cohort = |name: &str, parent, weight| {
            with_spec(KUEUE, "Cohort", "", name, json!({"parentName": parent, "fairSharing": {"weight": weight}}))
        };
        world.queue("lender", "12", in_cohort(json!({})));
        world.put(cohort("research", "all", "1"));
        for (name, parent, weight) in
            [("x", "all", "0.5"), ("a", "research", "1"), ("b", "research", "1"), ("c", "research", "2")]
        {
            let preemption = json!({"reclaimWithinCohort": if name == "x" { "Never" } else { "LowerPriority" }});
            let own = format!("{name}-cohort");
            world.put(cohort(&own, parent, weight));
            let place = match has_own_cohorts {
                true => json!({"cohortName": own}),
                false => json!({"cohortName": parent, "fairSharing": {"weight": weight}}),
            };
            world.queue(name, "0", with(place, json!({"preemption": preemption})));
        }
        for index in 0..6 {
            ["x", "b"].into_iter().for_each(|queue| world.add(ranked(&format!("{queue}-low{index}"), "1", queue, -1)));
        }
        for round in 0..6 {
            for queue in ["a", "b", "c", "x"] {
                world.put(ranked(&format!("{queue}-high{round}"), "1", queue, 100));
                // They are seen one by one, or several at once.
                if seed < 2 || rng.bool() {
                    world.run();
                }
            }
        }
        world.run();
        let mut evictions = 0;
        while let Some(victim) =
            rng.choice(world.evicted().into_iter().filter(|it| world.given(it).is_object()).collect::<Vec<_>>())
        {
            world.give_up(&String::from(victim));
            evictions += 1;
            if seed >= 6 && rng.bool() {
                world.restart();
            }
            world.run();
        }
        let shares = ["x", "a", "b", "c"].map(|queue| count(&world.admitted(), queue));
        assert_eq!((evictions, shares), (6, [4, 2, 2, 4]), "seed {seed}");
    }
}
