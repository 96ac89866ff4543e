//! A take-over of what Kueue v0.19.2 and its webhooks stored on a real API server, with one of each sort of work running.

use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET, TF_JOB};
use berth_api::kueue::pods::ROLE_HASH_ANNOTATION;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_integrations::registry::GATED_KINDS;
use berth_quota_rules::{Input, Settings, UnsupportedUse, hand_back_warning, owner_at_risk, unsupported_gated_use};

use crate::webhook::Surroundings;
use crate::world::*;

/// The stored objects. The pod `waiter` waits for the quota that the pod `holder` has, and all else runs. Kueue has
/// not counted the role `worker` of the TFJob `lower`.
fn stored_by_kueue() -> Vec<Value> {
    include_str!("stored-by-kueue.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn stored(kind: Kind, name: &str) -> Value {
    stored_by_kueue().into_iter().find(|it| it["kind"] == kind.name && it["metadata"]["name"] == name).unwrap()
}

fn taken_over() -> World {
    let mut world = World::empty(Settings::default());
    world.put(objects::namespace(TEAM));
    for object in stored_by_kueue().into_iter().filter(|it| it["kind"] != DEPLOYMENT.name) {
        let mut kinds = Input::kinds().chain(GATED_KINDS.iter().map(|it| it.kind));
        let kind = kinds.find(|kind| object["kind"] == kind.name && object["apiVersion"] == kind.api_version).unwrap();
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        world.now = world.now.max(text("creationTimestamp").parse().unwrap());
        world.adopt(&(kind, Key::new(text("namespace"), text("name"))), &object);
    }
    world.restart();
    world.pass_time(600);
    world
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].as_array().is_some_and(|gates| !gates.is_empty())
}

/// What a take-over warns of under a list of frameworks, as the kinds of the objects and the entries that they lack.
fn lacking(frameworks: &[&str]) -> Vec<String> {
    let settings = configured(&format!("integrations: {{frameworks: {}}}", json!(frameworks)));
    let need = |object: &Value| {
        let text = object.to_string();
        let need = match GATED_KINDS.iter().find(|it| object["kind"] == it.kind.name) {
            Some(gated) => unsupported_gated_use(gated.kind, &serde_json::from_str(&text).unwrap(), &settings),
            None if object["kind"] == WORKLOAD.name => {
                serde_json::from_str::<Workload>(&text).unwrap().unsupported_use(&settings)
            }
            None => None,
        }?;
        let entry = need.trim_start_matches("the entry ").split(" under ").next().unwrap();
        Some(format!("{} {entry}", object["kind"].as_str().unwrap()))
    };
    let mut all: Vec<_> = stored_by_kueue().iter().filter_map(need).collect();
    all.sort();
    all.dedup();
    all
}

fn hand_back_warnings(world: &World) -> Vec<String> {
    let warning = |workload: &Value| {
        let workload: Workload = serde_json::from_str(&workload.to_string()).unwrap();
        let (kind, key) = owner_at_risk(&workload)?;
        hand_back_warning(&workload, kind, &serde_json::from_str(&world.get(kind, &key.name).to_string()).unwrap())
    };
    world.all(WORKLOAD).filter_map(warning).collect()
}

#[test]
fn a_take_over_is_refused_for_exactly_the_kinds_that_are_in_use_and_switched_off() {
    const LWS: &str = "leaderworkerset.x-k8s.io/leaderworkerset";
    let jobs = ["batch/job", "kubeflow.org/pytorchjob", "kubeflow.org/tfjob", "ray.io/rayjob"];
    let all = [jobs, ["pod", "deployment", "statefulset", LWS]].concat();
    let without = |off: &str| lacking(&all.iter().copied().filter(|it| *it != off).collect::<Vec<_>>());
    assert_eq!(lacking(&all), [""; 0]);
    for (off, kinds) in [
        ("kubeflow.org/pytorchjob", &["Workload"][..]),
        ("ray.io/rayjob", &["Workload"]),
        ("pod", &["Pod"]),
        ("deployment", &["Deployment", "Pod"]),
        ("statefulset", &["Pod", "StatefulSet", "Workload"]),
        (LWS, &["LeaderWorkerSet", "Pod", "Workload"]),
    ] {
        assert_eq!(without(off), kinds.iter().map(|kind| format!("{kind} {off}")).collect::<Vec<_>>());
    }
    assert!(lacking(&jobs).contains(&"Workload pod".into()));
}

#[test]
fn a_take_over_leaves_what_runs_as_kueue_stored_it() {
    let world = taken_over();
    let kept = |it: &Value| {
        json!([it["metadata"]["uid"], it["metadata"]["deletionTimestamp"], it["spec"], it["status"]["admission"]])
    };
    let before = stored_by_kueue();
    for object in before.iter().filter(|it| it["kind"] != DEPLOYMENT.name) {
        let now = world.objects.values().find(|it| it["metadata"]["uid"] == object["metadata"]["uid"]);
        assert_eq!(now.map(kept), Some(kept(object)), "{} {}", object["kind"], object["metadata"]["name"]);
    }
    let workloads = before.iter().filter(|it| it["kind"] == WORKLOAD.name).count();
    assert_eq!((world.all(WORKLOAD).count(), world.admitted().len()), (workloads, workloads - 1));
    assert_eq!(world.evicted(), [""; 0]);
}

#[test]
fn after_a_take_over_a_failed_member_is_replaced_and_a_waiting_pod_starts() {
    let mut world = taken_over();
    let failed = stored(POD, "worker-0");
    let metadata = json!({
        "labels": {"kueue.x-k8s.io/queue-name": "main", "kueue.x-k8s.io/pod-group-name": "group"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"},
    });
    // This is the spec as it was before the flavor and the scheduler added to it.
    let mut spec = failed["spec"].clone();
    spec.as_object_mut().unwrap().retain(|field, _| !["nodeName", "nodeSelector"].contains(&field.as_str()));
    spec["tolerations"].as_array_mut().unwrap().retain(|it| it["key"] != "example.com/spot");
    let submitted = with(objects::named("v1", "Pod", TEAM, "new"), json!({"metadata": metadata, "spec": spec}));
    let replacement = Surroundings::default().create(&submitted).unwrap();
    let role = |pod: &Value| pod["metadata"]["annotations"][ROLE_HASH_ANNOTATION].clone();
    assert_eq!(role(&replacement), role(&failed));

    world.edit(POD, "worker-0", json!({"status": {"phase": "Failed"}}));
    world.add(replacement);
    assert!(!is_gated(world.get(POD, "new")) && is_gated(world.get(POD, "waiter")));
    world.edit(POD, "holder", json!({"status": {"phase": "Succeeded"}}));
    assert!(!is_gated(world.get(POD, "waiter")));
}

#[test]
fn a_role_that_kueue_did_not_see_is_counted_once_its_job_has_stopped() {
    let mut world = taken_over();
    let workload = |world: &World| {
        world.all(WORKLOAD).find(|it| it["metadata"]["ownerReferences"][0]["name"] == "lower").unwrap().clone()
    };
    let kueues = workload(&world);
    assert_eq!(kueues["spec"]["podSets"].as_array().unwrap().len(), 1);
    let name = kueues["metadata"]["name"].as_str().unwrap();
    world.edit(WORKLOAD, name, json!({"spec": {"active": false}}));
    assert_eq!(world.get(TF_JOB, "lower")["spec"]["runPolicy"]["suspend"], true);
    world.edit(TF_JOB, "lower", json!({"status": null}));
    world.pass_time(600);
    assert_eq!(workload(&world)["spec"]["podSets"][1]["name"], "worker");

    let name = workload(&world)["metadata"]["name"].as_str().unwrap().to_owned();
    world.edit(WORKLOAD, &name, json!({"spec": {"active": true}}));
    assert_eq!(
        hand_back_warnings(&world),
        ["Kueue would restart TFJob team/lower, because it counts its pods otherwise"]
    );
}

#[test]
fn a_hand_back_warns_of_a_stateful_set_that_was_resized_while_it_ran() {
    let mut world = taken_over();
    for (replicas, warnings) in [(2, 0), (3, 1), (2, 0), (1, 1), (0, 0)] {
        world.edit(STATEFUL_SET, "store", json!({"spec": {"replicas": replicas}}));
        assert_eq!(hand_back_warnings(&world).len(), warnings, "at {replicas}");
    }
}

#[test]
fn the_webhook_adds_nothing_to_what_kueues_has_marked() {
    for is_standing_down in [true, false] {
        let around = Surroundings { is_standing_down, ..Surroundings::default() };
        let pod = stored(POD, "waiter");
        assert_eq!(around.create(&pod), Ok(pod));
        for (kind, name) in [(DEPLOYMENT, "serve"), (STATEFUL_SET, "store"), (LEADER_WORKER_SET, "lws")] {
            let set = stored(kind, name);
            let labelled = with(set.clone(), json!({"metadata": {"labels": {"example.com/owner": "a"}}}));
            assert_eq!(around.admit(&set, &labelled), Ok(labelled));
            assert_eq!(around.create(&set), Ok(set));
        }
    }
}
