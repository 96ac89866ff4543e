//! When finished work began to run.

use berth_api::frameworks::{SPARK_APPLICATION, TRAIN_JOB, VOLCANO_JOB, WORKFLOW, WORKLOAD_V1BETA1};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Condition, Kind};
use berth_api::volcano::JobCondition;
use berth_api::{Document, Time};
use jiff::Timestamp;

use crate::conditions;

/// When a finished object last started, if it says so. Time spent in a queue or suspended lies before that.
pub fn started_at(kind: Kind, object: &Document) -> Option<Timestamp> {
    let time_at = |path| object.get::<Time>(path).ok()??.get();
    let all_conditions = || object.or_default::<Vec<Condition>>(".status.conditions").ok();
    match kind {
        WORKLOAD | WORKLOAD_V1BETA1 => conditions::since(conditions::find_true(&all_conditions()?, "Admitted")?),
        JOB_SET | TRAIN_JOB => match conditions::find(&all_conditions()?, "Suspended") {
            Some(suspended) => conditions::since(suspended).filter(|_| suspended.status == "False"),
            // One that was never suspended starts as soon as it exists.
            None => object.metadata.creation_timestamp.as_ref()?.get(),
        },
        VOLCANO_JOB => {
            let phases: Vec<JobCondition> = object.or_default(".status.conditions").ok()?;
            phases.iter().rfind(|phase| phase.status == "Running")?.last_transition_time.as_ref()?.get()
        }
        SPARK_APPLICATION => time_at(".status.lastSubmissionAttemptTime"),
        WORKFLOW => time_at(".status.startedAt"),
        _ => time_at(".status.startTime"),
    }
}
