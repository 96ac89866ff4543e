//! What can still be read of a Workload that does not fit its wire type.

use berth_api::kueue::{Admission, Workload, WorkloadSpec, WorkloadStatus};
use berth_api::meta::{Condition, Undecodable};
use berth_core::json::items;
use serde::Deserialize;
use serde_json::Value;

use crate::record::WorkloadRecord;

/// A record with only the queue, the admission and the conditions, so that the Workload's quota stays counted. Nothing
/// is to be written from it.
pub fn salvaged_record(Undecodable { metadata, text, .. }: Undecodable) -> WorkloadRecord {
    let object: Value = serde_json::from_str(&text).unwrap_or_default();
    let conditions = items(&object["status"]["conditions"]).iter();
    let status = WorkloadStatus {
        conditions: conditions.filter_map(|condition| Condition::deserialize(condition).ok()).collect(),
        admission: salvage_admission(object["status"]["admission"].clone()),
        ..WorkloadStatus::default()
    };
    let queue_name = object["spec"]["queueName"].as_str().unwrap_or_default().into();
    WorkloadRecord::from(Workload {
        metadata: *metadata,
        spec: WorkloadSpec { queue_name, ..WorkloadSpec::default() },
        status,
    })
    .into_unreadable()
}

/// Reads an admission without its counts of pods, which may be what is unreadable. Usage follows from `resourceUsage`
/// alone.
fn salvage_admission(mut admission: Value) -> Option<Admission> {
    for assignment in admission.get_mut("podSetAssignments")?.as_array_mut()? {
        assignment.as_object_mut()?.remove("count");
    }
    serde_json::from_str(&admission.to_string()).ok()
}
