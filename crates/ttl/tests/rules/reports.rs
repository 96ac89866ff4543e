//! Tests of what the Event of a deletion says.

use berth_api::batch::JOB;
use berth_api::frameworks::{SPARK_APPLICATION, VOLCANO_JOB, WORKFLOW};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Kind;
use berth_ttl_rules::Deletion;
use serde_json::{Value, json};

use crate::world::*;

fn deletion_of(kind: Kind, object: Value) -> Deletion {
    let mut world = World::under(json!({"afterSucceeded": "1m", "afterFailed": "1m"}));
    world.put(kind, "it", with(object, json!({"metadata": {"creationTimestamp": time(-9000)}})));
    world.run_until(LONG_AFTER).deletes.pop().unwrap_or_else(|| panic!("no {} was deleted", kind.name)).1
}

fn job(ending: &str, start: Value) -> Value {
    with(ended(ending, 0), json!({"status": {"startTime": start}}))
}

#[test]
fn the_event_says_how_the_job_ended_how_long_it_ran_and_why_it_went() {
    for (object, message) in [
        (
            job("Complete", json!(time(-3725))),
            "Succeeded at 2027-01-15T08:00:00Z after running for 1h 2m 5s. Deleted because of the TTL of CleanupPolicy main",
        ),
        (
            annotated(job("Failed", json!(time(0))), "1h"),
            "Failed at 2027-01-15T08:00:00Z after running for 0s. Deleted because of its annotation berth.dev/ttl",
        ),
        (
            with(ended("Failed", 0), json!({"spec": {"ttlSecondsAfterFinished": 5}})),
            "Failed at 2027-01-15T08:00:00Z, and its run time is unknown. Deleted because of its TTL field",
        ),
    ] {
        let event = deletion_of(JOB, object).event();
        assert_eq!((&*event.about.name, &*event.reason, &*event.message), ("it", "CleanedUp", message));
    }
}

#[test]
fn the_run_time_leaves_out_the_wait_in_a_queue_and_is_never_made_up() {
    let conditions = |all: &[Value]| json!({"status": {"conditions": all}});
    let resumed = with(condition("Suspended", -70), json!({"status": "False"}));
    let finished = with(condition("Finished", 0), json!({"reason": "Succeeded"}));
    let phase = |name, second| json!({"status": name, "lastTransitionTime": time(second)});
    let volcano = with(
        conditions(&[phase("Running", -500), phase("Restarting", -80), phase("Running", -70), phase("Completed", 0)]),
        json!({"status": {"state": {"phase": "Completed", "lastTransitionTime": time(0)}}}),
    );
    let spark = json!({"applicationState": {"state": "COMPLETED"}, "lastSubmissionAttemptTime": time(-70), "terminationTime": time(0)});
    let workflow = labelled(
        json!({"status": {"phase": "Succeeded", "startedAt": time(-70), "finishedAt": time(0)}}),
        json!({"workflows.argoproj.io/completed": "true"}),
    );
    for (kind, object, seconds) in [
        (JOB, job("Complete", json!(time(-70))), Some(70)),
        (JOB, job("Complete", json!(time(5))), None),
        (JOB_SET, conditions(&[resumed, condition("Completed", 0)]), Some(70)),
        (JOB_SET, ended("Completed", 0), Some(9000)),
        (JOB_SET, conditions(&[condition("Suspended", -70), condition("Failed", 0)]), None),
        (WORKLOAD, conditions(&[condition("Admitted", -70), finished.clone()]), Some(70)),
        (WORKLOAD, conditions(&[finished]), None),
        (VOLCANO_JOB, volcano, Some(70)),
        (SPARK_APPLICATION, json!({"status": spark}), Some(70)),
        (WORKFLOW, workflow, Some(70)),
    ] {
        assert_eq!(deletion_of(kind, object.clone()).run_seconds, seconds, "{} {object}", kind.name);
    }
}
