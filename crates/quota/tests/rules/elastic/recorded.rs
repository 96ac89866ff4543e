//! Cases recorded from Kueue v0.19.2 on a real API server, with a script in the place of the jobs' controllers. Each line
//! of the testbed's `data/elastic.jsonl` has one queue and a sequence of steps, with what had come of each. A step in which
//! berth differs on purpose says why, and what berth does.

use berth_api::kueue::WORKLOAD;
use berth_workload::slice::SLICE_NAME_ANNOTATION;
use serde_json::Map;

use super::*;

const FLAVORS: [&str; 2] = ["default", "spare"];
const KINDS: [Kind; 4] = [JOB, RAY_CLUSTER, RAY_JOB, RAY_SERVICE];

fn world_of(case: &Value) -> World {
    let mut world = World::with_settings(Default::default());
    world.put(objects::flavor("spare", json!({})));
    for (value, class) in ["low", "middle", "high"].into_iter().enumerate() {
        world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", class), json!({"value": value})));
    }
    let quotas: Vec<_> = items(&case["quotas"]).iter().map(Value::to_string).collect();
    let quotas: Vec<_> = FLAVORS.into_iter().zip(quotas.iter().map(String::as_str)).collect();
    world.put(with(objects::cluster_queue("main", &quotas), json!({"spec": case["queue"]})));
    world.add(objects::local_queue(TEAM, "main", "main"));
    world
}

fn take(world: &mut World, step: &Value) {
    let pods = step["pods"].as_u64().unwrap_or(0);
    if let Some(job) = step["create"].as_str() {
        let kind = KINDS.into_iter().find(|kind| step["kind"] == kind.name).unwrap();
        world.put(sized_job(kind, job, pods, step["elastic"] == true));
        // The names of its Workloads follow from its UID.
        let labels = json!({"kueue.x-k8s.io/priority-class": step["priority"]});
        world.change(kind, job, json!({"metadata": {"uid": step["uid"], "labels": labels}}));
        play(world);
    } else if let Some(job) = step["resize"].as_str() {
        resize(world, job, pods);
    } else {
        complete(world, step["finish"].as_str().unwrap());
    }
}

fn describe(workload: &Value) -> Value {
    let given = &workload["status"]["admission"]["podSetAssignments"];
    let mut described = json!({
        "counts": counts(&workload["spec"]["podSets"]),
        "state": standing(workload),
        "admitted": given.is_array().then(|| counts(given)),
        "flavor": given[0]["flavors"]["cpu"],
        "chain": workload["metadata"]["annotations"][SLICE_NAME_ANNOTATION],
        "replaces": replaces(workload),
    });
    described.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    described
}

fn outcome(world: &mut World) -> Value {
    let total = |flavor: &Value| flavor["resources"][0]["total"].as_str().unwrap().parse::<u32>().unwrap();
    let reserved: Vec<_> = items(&world.status("main")["flavorsReservation"]).iter().map(total).collect();
    let workloads: Map<_, _> = world.all(WORKLOAD).map(|it| (name(it).to_owned(), describe(it))).collect();
    let suspended = KINDS.into_iter().flat_map(|kind| world.all(kind)).filter(|job| is_suspended(job));
    let suspended: Vec<_> = suspended.map(name).collect();
    let mut outcome =
        json!({"workloads": workloads, "ungated": ungated(world), "suspended": suspended, "reserved": reserved});
    for parent in world.all(RAY_JOB).chain(world.all(RAY_SERVICE)) {
        let note = |key: &str| &parent["metadata"]["annotations"][format!("kueue.x-k8s.io/raycluster-{key}")];
        let sizes: Value = serde_json::from_str(note("podset-replica-sizes").as_str().unwrap()).unwrap();
        outcome["noted"] = json!([note("generation"), sizes]);
    }
    outcome
}

#[test]
fn every_step_ends_as_it_did_under_kueue_with_or_without_a_restart() {
    let lines = include_str!("../../../../testbed/data/elastic.jsonl");
    for (line, restarts) in lines.lines().flat_map(|line| [(line, false), (line, true)]) {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut world = world_of(&case);
        for (position, step) in items(&case["steps"]).iter().enumerate() {
            if restarts {
                world.restart();
            }
            take(&mut world, step);
            let expected = step.get("berth").unwrap_or(&step["then"]);
            assert_eq!(outcome(&mut world), *expected, "step {position} of {}", case["name"]);
        }
    }
}
