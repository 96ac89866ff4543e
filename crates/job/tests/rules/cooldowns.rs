//! A Job of 1,000 pods has a cooldown of 50 ms after each reconcile. These tests stop the clock to see what happens in
//! it.

use berth_api::frameworks::POD;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_api::volcano::VOLCANO_JOB;
use berth_core::write::Write;
use berth_job_rules::CreationError;
use berth_testbed::objects::{QUEUE_LABEL, flavor, true_condition, workload};
use jiff::SignedDuration;

use crate::*;

const PODS: u32 = 1000;
const COOLDOWN: SignedDuration = SignedDuration::from_millis(50);

fn large_job() -> Value {
    job(json!({"tasks": [task("w", PODS)], "policies": [{"event": "PodFailed", "action": "AbortJob"}]}))
}

fn seen_pod(index: u32, version: &str, phase: &str, finalizers: &[&str]) -> Input {
    let mut pod = made(json!({"tasks": [task("w", 1)]})).pods.remove(0);
    pod["metadata"]["annotations"]["volcano.sh/task-index"] = index.to_string().into();
    let name = format!("run-w-{index}");
    let metadata = json!({"name": name, "uid": name, "resourceVersion": version, "finalizers": finalizers});
    Input::Pod(Box::new(decoded::<Pod>(&with(pod, json!({"metadata": metadata, "status": {"phase": phase}}))).into()))
}

fn tracked_pod(index: u32, version: &str, phase: &str) -> Input {
    seen_pod(index, version, phase, &["berth.dev/job-tracking"])
}

/// The watch events for a large Job whose Workload has been admitted.
fn queued_job() -> Vec<Input> {
    let job = with(large_job(), json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}));
    let owner = json!({"apiVersion": job["apiVersion"], "kind": "Job", "name": "run", "uid": "u1", "controller": true});
    let given = json!({"name": "w", "count": PODS, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": "1"}});
    let patch = json!({
        "metadata": {"uid": "u2", "resourceVersion": "1", "ownerReferences": [owner]},
        "spec": {"podSets": [{"name": "w", "count": PODS, "template": task("w", PODS)["template"]}]},
        "status": {
            "admission": {"clusterQueue": "all", "podSetAssignments": [given]},
            "conditions": (["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0))),
        },
    });
    let workload: Workload = decoded(&with(workload("team", "its", "1m"), patch));
    let flavor = decoded(&flavor("any", json!({"nodeLabels": {"pool": "any"}})));
    vec![
        Input::Quota(berth_integrations::Input::Flavor(Box::new(flavor))),
        Input::Quota(berth_integrations::Input::Workload(Box::new(workload.into()))),
        seen_job(&job),
    ]
}

/// An engine that has done its first reconcile, and the requests that it has made.
struct Driver {
    engine: Engine,
    under_way: Vec<Action>,
    made: Vec<Value>,
    writes: Vec<Write>,
}

impl Driver {
    fn of(inputs: impl IntoIterator<Item = Input>) -> Self {
        let mut engine = engine(Scheduler::Default);
        inputs.into_iter().for_each(|input| engine.receive(input));
        Self { under_way: engine.step(NOW), engine, made: Vec::new(), writes: Vec::new() }
    }

    fn complete(&mut self, outcome: Outcome, now: Timestamp) {
        for Action { request, handle, .. } in std::mem::take(&mut self.under_way) {
            match request {
                Request::Create { object, .. } => self.made.push(object),
                Request::Write(write) => self.writes.push(write),
                other => unreachable!("{other:?}"),
            }
            let creation_error = CreationError::of_creation(POD, "forbidden");
            self.engine.complete(handle, outcome, (outcome == Outcome::Refused).then_some(creation_error), now);
        }
    }

    /// Answers until nothing more is asked for.
    fn answer(&mut self, outcome: Outcome, now: Timestamp) {
        loop {
            self.complete(outcome, now);
            self.under_way = self.engine.step(now);
            if self.under_way.is_empty() {
                return;
            }
        }
    }

    fn names_made(&self) -> Vec<&str> {
        self.made.iter().filter_map(|pod| pod["metadata"]["name"].as_str()).collect()
    }

    fn has_aborted(&self) -> bool {
        self.writes.iter().any(|write| matches!(&write.change, Change::Merge(it) if it.to_string().contains("Abort")))
    }
}

fn names(indexes: std::ops::Range<u32>) -> Vec<String> {
    indexes.map(|index| format!("run-w-{index}")).collect()
}

#[test]
fn all_pods_are_made_in_a_cooldown_with_what_their_admission_gives_them() {
    let mut driver = Driver::of(queued_job());
    driver.answer(Outcome::Stored, NOW);
    assert_eq!(driver.names_made(), names(0..PODS));
    assert!(driver.made.iter().all(|pod| pod["spec"]["nodeSelector"]["pool"] == "any"));
}

#[test]
fn a_change_to_a_pod_waits_for_the_end_of_a_cooldown_or_for_a_clock_that_is_set_back() {
    for later in [NOW + COOLDOWN, NOW - COOLDOWN] {
        let mut driver = Driver::of([seen_job(&large_job())]);
        driver.engine.receive(tracked_pod(0, "1", "Failed"));
        driver.complete(Outcome::Stored, NOW);
        driver.under_way = driver.engine.step(NOW);
        assert_eq!((driver.under_way.len(), driver.engine.next_time()), (96, Some(NOW + COOLDOWN)));

        driver.answer(Outcome::Stored, later);
        assert!(driver.has_aborted());
        assert_eq!(driver.names_made(), names(0..192));
    }
}

#[test]
fn a_cooldown_ends_early_once_all_that_was_left_has_been_sent() {
    let mut driver = Driver::of([seen_job(&large_job())]);
    driver.engine.receive(tracked_pod(0, "1", "Failed"));
    driver.answer(Outcome::Stored, NOW);
    assert!(driver.has_aborted());
}

#[test]
fn any_other_change_stops_the_making_of_pods_at_once() {
    type Interruption = fn(&mut Engine);
    let all: [(&str, Interruption); 5] = [
        ("an edit", |engine| engine.receive(seen_job(&job(json!({"tasks": [task("w", 1)]}))))),
        ("a deletion", |engine| engine.receive(Input::Removed(VOLCANO_JOB, Key::new("team", "run")))),
        ("the loss of quota", |engine| engine.receive(Input::Removed(WORKLOAD, Key::new("team", "its")))),
        ("an outage", |engine| engine.set_quota_outage(Some("why"))),
        ("a Command", |engine| {
            let target = json!({"apiVersion": VOLCANO_JOB.api_version, "kind": "Job", "name": "run"});
            let metadata = json!({"namespace": "team", "name": "stop", "uid": "u3"});
            let command = json!({"metadata": metadata, "action": "AbortJob", "target": target});
            engine.receive(Input::Command(Box::new(decoded(&command))));
        }),
    ];
    for (what, tell) in all {
        let mut driver = Driver::of(queued_job());
        tell(&mut driver.engine);
        driver.answer(Outcome::Stored, NOW);
        assert_eq!(driver.names_made(), names(0..96), "{what}");
    }
}

#[test]
fn after_a_refusal_the_rest_is_not_asked_for() {
    // The Job's cooldown of 2.5 s outlasts the backoff that follows a refusal.
    let mut driver = Driver::of([seen_job(&job(json!({"tasks": [task("w", 50_000)]})))]);
    driver.complete(Outcome::Refused, NOW);
    driver.answer(Outcome::Refused, NOW + SignedDuration::from_secs(2));
    assert_eq!(driver.made.len(), 96);
    driver.answer(Outcome::Refused, NOW + SignedDuration::from_secs(3));
    assert_eq!(driver.names_made()[96..], ["run-w-0"]);
}

#[test]
fn a_pod_that_turns_up_in_a_cooldown_is_not_made_again() {
    let mut driver = Driver::of([seen_job(&large_job())]);
    driver.engine.receive(tracked_pod(PODS - 1, "1", "Pending"));
    driver.answer(Outcome::Stored, NOW);
    assert_eq!(driver.names_made(), names(0..PODS - 1));
}

#[test]
fn a_pod_that_ends_in_a_cooldown_is_not_deleted_for_having_run() {
    let over = with(large_job(), json!({"status": {"state": {"phase": "Completed"}}}));
    let mut driver = Driver::of((0..PODS).map(|index| seen_pod(index, "1", "Running", &[])).chain([seen_job(&over)]));
    driver.engine.receive(seen_pod(PODS - 1, "2", "Succeeded", &[]));
    driver.answer(Outcome::Stored, NOW);
    assert!(driver.writes.iter().all(|write| matches!(write.change, Change::Delete(_))));
    let mut deleted: Vec<_> = driver.writes.iter().map(|write| write.target.key.name.to_string()).collect();
    deleted.sort_by_key(|name| (name.len(), name.clone()));
    assert_eq!(deleted, names(0..PODS - 1));
}

#[test]
fn large_jobs_that_take_each_others_room_all_get_their_pods() {
    let named = |name| seen_job(&with(large_job(), json!({"metadata": {"name": name, "uid": name}})));
    let mut driver = Driver::of(["a", "b", "c"].map(named));
    driver.answer(Outcome::Stored, NOW);
    let distinct: std::collections::BTreeSet<_> = driver.names_made().into_iter().collect();
    assert_eq!([distinct.len(), driver.made.len()], [3 * PODS as usize; 2]);
}
