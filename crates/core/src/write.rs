//! Writes and Events, as data.

use berth_api::meta::{Kind, ObjectReference, Revision};
use serde_json::Value;

/// A change to a stored object. It names the revision that was decided on, and fails on any other.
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
    /// A JSON merge patch of its status.
    MergeStatus(Value),
    /// A forced server-side apply of its status: what `manager` owned and now leaves out is cleared.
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

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// There is no orphaning: a Job's pods would outlive it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Foreground,
    Background,
}

/// What is known of a write once its request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// Accepted, and the object is as it was, so no watch will report it.
    Unchanged,
    /// Not stored, because the object has changed or gone.
    Superseded,
    /// Not stored, and the object may be as it was.
    Refused,
    /// It may have been stored, or may be yet.
    Unknown,
}

/// How many of a controller's decisions are being written at any time. With more, it takes a busy API server from the
/// jobs, whose finishes then come late, and it preempts work that is done already.
pub const DECISIONS_AT_ONCE: usize = 8;

/// Something to tell people, as an Event on an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub about: ObjectReference,
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    /// The component to name in place of this program, where people filter on an upstream one.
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
        Self::warning(about, "Undecodable", format!("Left alone, because it cannot be read: {error}"))
    }
}
