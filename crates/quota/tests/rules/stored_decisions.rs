//! What the scheduler leaves on Workloads for the next leader: as conditions, and as berth 0.1.0 left it in messages.

use berth_api::kueue::WORKLOAD;

use crate::world::*;

/// Rewrites the conditions of a Workload, without running the engine.
type Rewrite = fn(&mut Vec<Value>);

const AS_OF_0_1_0: Rewrite =
    |conditions| conditions.retain(|it| !it["type"].as_str().unwrap().starts_with("berth.dev/"));
const IN_OTHER_WORDS: Rewrite = |conditions| conditions.iter_mut().for_each(|it| it["message"] = json!("Other words"));

fn rewrite(world: &mut World, name: &str, rewrites: &[Rewrite]) {
    let mut conditions = world.get(WORKLOAD, name)["status"]["conditions"].as_array().unwrap().clone();
    rewrites.iter().for_each(|rewrite| rewrite(&mut conditions));
    world.change(WORKLOAD, name, json!({"status": {"conditions": conditions}}));
}

#[test]
fn a_preemptor_keeps_its_turn_by_its_condition_or_by_an_older_message() {
    for (rewrites, admitted) in
        [(&[IN_OTHER_WORDS][..], "preemptor"), (&[AS_OF_0_1_0], "preemptor"), (&[IN_OTHER_WORDS, AS_OF_0_1_0], "later")]
    {
        let mut world = World::new(
            "1",
            json!({"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}}),
        );
        world.queue("neighbour", "1", json!({"cohortName": "all"}));
        world.add(workload("victim", "2"));
        world.add(ranked("preemptor", "2", "main", 1));
        assert_eq!(world.state("preemptor", "berth.dev/PendingReason"), "True/AwaitingPreemption");
        rewrite(&mut world, "preemptor", rewrites);
        // Between two leaders the victim leaves, and a Workload of higher priority arrives that may not preempt.
        world.give_up("victim");
        world.put(ranked("later", "2", "neighbour", 9));
        world.restart();
        world.run();
        assert_eq!(world.admitted(), [admitted]);
        assert_eq!(world.state(admitted, "berth.dev/PendingReason"), "/");
    }
}

#[test]
fn an_upgrade_rewrites_no_waiting_workload() {
    let mut world = World::new("1", json!({}));
    let waiting = [workload("short", "1"), workload("huge", "9"), ranked("lost", "1", "nowhere", 0)];
    [workload("running", "1")].into_iter().chain(waiting).for_each(|it| world.add(it));
    world.pass_time(5);
    for (name, kind) in [("short", "ShortOfQuota"), ("huge", "NeverFits"), ("lost", "QueueMissing")] {
        assert_eq!(world.state(name, "berth.dev/PendingReason"), format!("True/{kind}"));
        rewrite(&mut world, name, &[AS_OF_0_1_0]);
    }
    world.writes.clear();
    world.restart();
    world.pass_time(60);
    assert_eq!(world.writes, []);
}

#[test]
fn the_depth_of_a_chain_is_passed_on_by_its_condition_or_by_an_older_message() {
    let link = |world: &World| world.true_condition("berth.dev/PreemptionChain", "Link3");
    for (message, has_condition, expected) in [
        ("Other words", true, "True/Link4"),
        ("Preempted by Workload team/x; link 3 of a chain of preemptions", false, "True/Link4"),
        ("Preempted by Workload team/x", false, "True/Link2"),
    ] {
        let mut world = World::new("2", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        world.add(workload("victim", "2"));
        let mut conditions =
            vec![with(world.true_condition("Preempted", "InClusterQueue"), json!({"message": message}))];
        conditions.extend(has_condition.then(|| link(&world)));
        world.add(with(ranked("preemptor", "2", "main", 1), json!({"status": {"conditions": conditions}})));
        assert_eq!(world.state("victim", "berth.dev/PreemptionChain"), expected);
        world.give_up("victim");
        world.run();
        assert_eq!(
            (world.admitted(), world.state("preemptor", "berth.dev/PreemptionChain")),
            (vec!["preemptor"], "/".into())
        );
    }
}
