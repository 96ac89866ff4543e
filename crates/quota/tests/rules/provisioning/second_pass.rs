//! The room that is set aside for a Workload while its second pass waits for those that it has preempted.

use berth_api::batch::JOB;
use berth_core::action::ActionResult;
use berth_core::write::{Event, Outcome};

use super::cloud::*;
use crate::faults::intercept;
use crate::jobs::{job, workload_of};
use crate::topology::{gang, leaves, node};
use crate::world::*;

/// Two nodes, which the borrowers `one` and `two` of a queue without the check fill. `owner` is provisioned and needs both.
fn contested() -> Cloud {
    let mut cloud = Cloud::empty(json!({}));
    ["n1", "n2"].into_iter().for_each(|name| cloud.world.put(node(name, "r1", 4)));
    let reclaiming = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    cloud.queue("main", &[("racks", "100")], with(with_check(), reclaiming));
    cloud.queue("other", &[("racks", "0")], json!({"cohortName": "all"}));
    for name in ["one", "two"] {
        cloud.add(with(gang(name, 1, 0), json!({"spec": {"queueName": "other"}})));
    }
    cloud.add(gang("owner", 2, 0));
    assert_eq!(cloud.world.evicted(), [""; 0]);
    cloud
}

#[test]
fn a_victim_that_leaves_early_does_not_get_its_node_back_even_after_a_restart() {
    for restarts in [false, true] {
        let mut cloud = contested();
        cloud.answer("owner", "Provisioned");
        assert_eq!(cloud.world.evicted(), ["one", "two"]);
        cloud.world.give_up("one");
        if restarts {
            cloud.restart();
        }
        cloud.run();
        assert_eq!(
            (cloud.world.state("one", "QuotaReserved"), leaves(&cloud.world, "owner")),
            ("False/Pending".into(), String::new())
        );
        cloud.world.give_up("two");
        cloud.run();
        assert_eq!((cloud.world.admitted(), leaves(&cloud.world, "owner").as_str()), (vec!["owner"], "n1 n2"));
    }
}

#[test]
fn the_room_is_freed_when_its_workload_no_longer_waits_for_it() {
    let endings: [fn(&mut Cloud); 4] = [
        |cloud| cloud.answer("owner", "BookingExpired"),
        |cloud| cloud.world.finish("owner"),
        |cloud| cloud.delete(WORKLOAD, "owner"),
        |cloud| cloud.delete(NODE, "n2"),
    ];
    for end in endings {
        let mut cloud = contested();
        cloud.answer("owner", "Provisioned");
        cloud.world.give_up("one");
        cloud.run();
        end(&mut cloud);
        assert_eq!(leaves(&cloud.world, "one"), "n1");
    }
}

#[test]
fn a_pass_preempts_as_soon_as_it_may_and_never_in_vain() {
    let mut cloud = contested();
    let quota = |cpu| json!({"spec": objects::cluster_queue("other", &[("racks", cpu)])["spec"]});
    // With one of the two within its own quota, the other alone would not make room.
    cloud.edit(CLUSTER_QUEUE, "other", quota("4"));
    cloud.answer("owner", "Provisioned");
    assert_eq!(cloud.world.evicted(), [""; 0]);
    cloud.edit(CLUSTER_QUEUE, "other", quota("0"));
    assert_eq!(cloud.world.evicted(), ["one", "two"]);
}

#[test]
fn of_two_that_wait_for_a_node_the_higher_priority_gets_it() {
    let mut cloud = Cloud::empty(json!({}));
    cloud.queue("main", &[("racks", "100")], with_check());
    for (name, priority) in [("a", 0), ("b", 1)] {
        cloud.add(gang(name, 1, priority));
        cloud.answer(name, "Provisioned");
    }
    cloud.add(node("n1", "r1", 4));
    assert_eq!(cloud.world.admitted(), ["b"]);
}

#[test]
fn a_former_leaders_late_placement_is_evicted_only_if_its_node_has_been_given_away() {
    for (is_given_away, evicted) in [(true, &["late"][..]), (false, &[])] {
        let mut cloud = Cloud::empty(json!({}));
        cloud.queue("main", &[("racks", "100")], with_check());
        cloud.queue("other", &[("racks", "100")], json!({}));
        cloud.add(gang("late", 1, 0));
        cloud.answer("late", "Provisioned");
        let world = &mut cloud.world;
        world.put(node("n2", "r1", 4));
        let late = intercept(world, "place");
        world.put(node("n1", "r1", 4));
        world.restart();
        // The new leader chooses another node, and its write is overtaken.
        let own = intercept(world, "place");
        if is_given_away {
            world.add(with(gang("other", 1, 0), json!({"spec": {"queueName": "other"}})));
            assert_eq!(leaves(world, "other"), "n2");
        }
        assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Stored));
        assert_eq!(world.carry_out(own.request), ActionResult::Wrote(Outcome::Superseded));
        world.run();
        assert_eq!((world.evicted(), world.admitted().contains(&"late")), (evicted.to_vec(), !is_given_away));
    }
}

/// Lets Workloads come, be provisioned, fail, leave and finish in any order, in queues with and without the check.
#[test]
fn at_random_no_node_is_promised_twice_and_no_room_stays_set_aside() {
    const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
    let mut preemptions = 0;
    for seed in 0..8 {
        let (mut rng, mut cloud) = (fastrand::Rng::with_seed(seed), Cloud::empty(json!({})));
        NODES.into_iter().for_each(|name| cloud.world.put(node(name, "r1", 4)));
        let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
        let spec = json!({"cohortName": "all", "preemption": preemption});
        cloud.queue("main", &[("racks", "100")], with(with_check(), spec.clone()));
        cloud.queue("other", &[("racks", "4")], spec);
        for step in 0..60 {
            let mut pick = |names: Vec<&str>| rng.choice(names).map(str::to_owned);
            let requests = cloud.world.all(PROVISIONING_REQUEST).filter(|it| it["status"].is_null());
            let unanswered =
                pick(requests.filter_map(|it| it["metadata"]["ownerReferences"][0]["name"].as_str()).collect());
            let reserved = cloud.world.with_condition("QuotaReserved");
            let leaving = pick(cloud.world.evicted().into_iter().filter(|name| reserved.contains(name)).collect());
            let holder = pick(reserved);
            match (rng.u8(..12), unanswered, leaving, holder) {
                (0..4, Some(name), ..) => cloud.answer(&name, if rng.u8(..6) == 0 { "Failed" } else { "Provisioned" }),
                (4..7, _, Some(name), _) => cloud.world.give_up(&name),
                (7..9, .., Some(name)) => cloud.world.finish(&name),
                (9, ..) => cloud.restart(),
                _ => {
                    let queue = json!({"spec": {"queueName": if rng.bool() { "main" } else { "other" }}});
                    cloud.add(with(gang(&format!("w{step}"), rng.u32(1..4), rng.i32(0..4)), queue));
                }
            }
            cloud.pass_time(1);
            let placed: Vec<_> =
                cloud.world.with_condition("QuotaReserved").iter().map(|it| leaves(&cloud.world, it)).collect();
            let is_promised_twice = |node| placed.iter().filter(|leaves| leaves.contains(node)).count() > 1;
            assert!(!NODES.into_iter().any(is_promised_twice), "seed {seed}, step {step}: {placed:?}");
            assert!(cloud.world.admitted().iter().all(|it| !leaves(&cloud.world, it).is_empty()), "seed {seed}");
        }
        let is_by_second_pass =
            |event: &&Event| event.reason == "Preempted" && event.message.contains("ClusterQueue main,");
        preemptions += cloud.world.events.iter().filter(is_by_second_pass).count();
        let names: Vec<_> = cloud.names(WORKLOAD).into_iter().map(str::to_owned).collect();
        names.iter().for_each(|name| cloud.world.finish(name));
        cloud.add(with(gang("whole", 4, 0), json!({"spec": {"queueName": "other"}})));
        assert_eq!((cloud.world.admitted(), cloud.names(PROVISIONING_REQUEST)), (vec!["whole"], vec![]), "seed {seed}");
    }
    assert!(preemptions > 8, "{preemptions}");
}

#[test]
fn an_elastic_job_that_grows_keeps_its_node_and_only_its_new_pod_is_placed() {
    let mut cloud = Cloud::empty(json!({}));
    cloud.queue("main", &[("racks", "100")], with_check());
    let elastic = json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}});
    cloud.add(with(job("a", "4"), elastic));
    let first = workload_of(&cloud.world, "a");
    cloud.add(node("n2", "r1", 4));
    cloud.answer(&first, "Provisioned");

    cloud.edit(JOB, "a", json!({"spec": {"parallelism": 2}}));
    let next = cloud.names(WORKLOAD).into_iter().find(|name| *name != first).unwrap().to_owned();
    cloud.add(node("n1", "r1", 4));
    cloud.answer(&next, "Provisioned");
    assert_eq!((cloud.world.admitted(), leaves(&cloud.world, &next).as_str()), (vec![&*next], "n2 n1"));
}
