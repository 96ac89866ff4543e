//! A pod that is told to stop may exit with 0, and is then Succeeded with its work undone.

use berth_api::pod::Pod;

use crate::*;

/// What the engine does for a Job of one pod, once it has seen that pod in each of these states.
fn after_seeing(policies: &Value, states: &[Value]) -> Made {
    let spec = json!({"tasks": [task("w", 1)], "policies": policies});
    let pod = with(made(spec.clone()).pods.remove(0), json!({"metadata": {"uid": "p1"}}));
    let mut engine = engine(Scheduler::Default);
    for state in states {
        engine.receive(Input::Pod(Box::new(decoded::<Pod>(&with(pod.clone(), state.clone())).into())));
    }
    made_by(engine, &job(spec))
}

fn in_phase(phase: &str) -> Value {
    let end = json!({"state": {"terminated": {"exitCode": 0, "finishedAt": "2027-01-15T07:00:00Z"}}});
    json!({"status": {"phase": phase, "containerStatuses": Vec::from_iter((phase == "Succeeded").then_some(end))}})
}

fn deleted(phase: &str, time: &str, grace: u32) -> Value {
    with(in_phase(phase), json!({"metadata": {"deletionTimestamp": time, "deletionGracePeriodSeconds": grace}}))
}

/// A pod that exited with 0 after its deletion, before and after its kubelet deletes it again. Newer servers then move
/// the deletion's time.
fn stopped() -> [Value; 3] {
    [("2027-01-15T07:00:25Z", 30), ("2027-01-15T06:59:55Z", 0), ("2027-01-15T07:00:02Z", 0)]
        .map(|(time, grace)| deleted("Succeeded", time, grace))
}

#[test]
fn a_pod_that_is_first_seen_succeeded_and_deleted_is_evicted() {
    for state in stopped() {
        for states in [vec![state.clone()], vec![in_phase("Running"), state.clone()]] {
            let plain = after_seeing(&json!([]), &states);
            assert!(
                plain.stored_state.is_null() && plain.status["succeeded"].is_null(),
                "{state}: {}",
                plain.stored_state
            );
            assert!(plain.warnings[0].contains("run-w-0 exited with 0, but"));

            let strict = after_seeing(&json!([{"event": "PodEvicted", "action": "RestartJob"}]), &states);
            assert_eq!([&strict.stored_state["course"], &strict.stored_state["reason"]], ["Restart", "PodEvicted"]);
        }
    }
}

#[test]
fn a_pod_that_was_seen_to_succeed_before_its_deletion_has_succeeded() {
    let disrupted = json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    let [.., collected] = stopped();
    for later in [collected.clone(), with(collected, disrupted)] {
        let made = after_seeing(&json!([]), &[in_phase("Succeeded"), later]);
        assert_eq!((&made.stored_state["course"], made.warnings.len()), (&json!("Succeed"), 0));
    }
}
