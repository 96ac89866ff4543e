//! A Workload's priority: when it follows its WorkloadPriorityClass, and when a person's edit stays.
//!
//! The class's value is recorded on the Workload whenever it is given. A difference from that record means that the
//! class has changed. A difference from `spec.priority` alone means that somebody has edited the Workload.

use berth_api::kueue::{PriorityClassRef, WorkloadPriorityClass};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::workload::WorkloadRecord;

pub(crate) const CLASS_VALUE_ANNOTATION: &str = "berth.dev/priority-class-value";

/// All that is kept of a WorkloadPriorityClass.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ClassRecord {
    pub value: i32,
    /// Since when it has had this value. `None` if it has been edited, since the time of an edit is not stored.
    unchanged_since: Option<Timestamp>,
}

impl From<&WorkloadPriorityClass> for ClassRecord {
    fn from(WorkloadPriorityClass { metadata, value, .. }: &WorkloadPriorityClass) -> Self {
        let created_at = metadata.creation_timestamp.as_ref().and_then(|time| time.get());
        Self { value: *value, unchanged_since: created_at.filter(|_| metadata.generation <= 1) }
    }
}

impl ClassRecord {
    /// Whether a Workload of this class is to be given its value. One that has no record of the value, because another
    /// program made it, is left alone if the class has not changed since then.
    pub(crate) fn is_due_to(&self, workload: &WorkloadRecord) -> bool {
        match workload.class_value {
            Some(given) => given != self.value,
            None => self.unchanged_since.is_none_or(|since| since > workload.created_at),
        }
    }
}

/// A priority, and the class that it comes from.
#[derive(Debug)]
pub(crate) struct Priority {
    pub value: i32,
    pub class: Option<PriorityClassRef>,
}

impl Priority {
    /// The merge patch that gives it to a Workload.
    pub(crate) fn patch(&self) -> Value {
        let mut patch = json!({"spec": {"priority": self.value, "priorityClassRef": self.class}});
        if self.class.as_ref().is_some_and(|class| class.kind == "WorkloadPriorityClass") {
            patch["metadata"] = json!({"annotations": {CLASS_VALUE_ANNOTATION: self.value.to_string()}});
        }
        patch
    }
}
