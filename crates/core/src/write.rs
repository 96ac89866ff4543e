//! Writes and Events as plain data, which decision crates return and the runtime sends.

use berth_api::meta::{Kind, ObjectReference, Revision};
use serde_json::Value;

/// A change to a stored object. It carries the revision that the decision was based on, and fails on any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub kind: Kind,
    pub target: Revision,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A JSON merge patch of the object.
    Merge(Value),
    /// A JSON merge patch of the object's status.
    MergeStatus(Value),
    /// A forced server-side apply of the object's status. Fields that `manager` owned and now leaves out are cleared.
    ApplyStatus {
        manager: &'static str,
        status: Value,
    },
    Delete(Propagation),
}

/// The JSON merge patch that turns `before` into `after`.
pub fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    Value::Object(changed.map(|(key, value)| (key.clone(), merge_patch(&before[key], value))).chain(removed).collect())
}

/// `base` with a JSON merge patch (RFC 7386) applied.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// The propagation policy of a delete. Orphaning is not offered, because a Job's pods would outlive it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Foreground,
    Background,
}

/// What a write is for. The writer gives each rank slots of its own, so that no rank can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// It changes what runs or what exists.
    Decision,
    /// It accounts for quota: a UsageRecord in berth-quota, and a Job's Workload in berth-job.
    Ledger,
    /// It is the status of a queue, a budget or a policy.
    Report,
    /// It says why something waits.
    Explanation,
}

/// What is known of a write once its request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// The write was accepted but changed nothing, so no watch will report it.
    Unchanged,
    /// The write was not stored, because the object has changed or been deleted.
    Superseded,
    /// The write was not stored, and the object may still be at the same version.
    Refused,
    /// The write may have been stored, or may yet be, as after a timeout.
    Unknown,
}

/// How many decision writes a controller has in flight at once. With more, it crowds out the jobs' own status updates
/// on a busy API server. Their finishes then arrive late, and work that is already done gets preempted.
pub const DECISIONS_AT_ONCE: usize = 8;

/// A Kubernetes Event to emit on an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub about: ObjectReference,
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    /// The component to name as the source instead of this program, for Events that users filter by an upstream
    /// controller's name.
    pub source: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    Normal,
    Warning,
}

impl Event {
    pub fn normal(about: ObjectReference, reason: &str, message: impl Into<String>) -> Self {
        Self { about, severity: Severity::Normal, reason: reason.to_owned(), message: message.into(), source: None }
    }

    pub fn warning(about: ObjectReference, reason: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(about, reason, message) }
    }

    pub fn undecodable(about: ObjectReference, error: &str) -> Self {
        Self::warning(about, "Undecodable", format!("berth ignores this object, because it cannot be read: {error}"))
    }
}
