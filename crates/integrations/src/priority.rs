//! A Workload's priority: when it follows its WorkloadPriorityClass, and when a person's edit stays.
//!
//! The class's value is recorded in an annotation whenever it is copied to the Workload. If the class differs from that
//! record, the class has changed. If only `spec.priority` differs, somebody has edited the Workload.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::cluster::{PRIORITY_CLASS, PriorityClass};
use berth_api::kueue::{PriorityClassRef, WORKLOAD_PRIORITY_CLASS, WorkloadPriorityClass};
use berth_api::meta::Kind;
use berth_workload::record::{CLASS_VALUE_ANNOTATION, WorkloadRecord};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Both kinds of priority class, by name.
#[derive(Clone, Default)]
pub(crate) struct PriorityClasses {
    of_workloads: BTreeMap<Name, WorkloadClass>,
    of_pods: BTreeMap<Name, PodClass>,
}

/// All that is kept of a WorkloadPriorityClass.
#[derive(Clone, Copy, PartialEq, Eq)]
struct WorkloadClass {
    value: i32,
    /// Since when it has had this value. `None` if it has been edited, since the time of an edit is not stored.
    unchanged_since: Option<Timestamp>,
}

/// All that is kept of a PriorityClass.
#[derive(Clone, Copy, PartialEq, Eq)]
struct PodClass {
    value: i32,
    is_global_default: bool,
}

impl PriorityClasses {
    /// Stores a WorkloadPriorityClass. Returns whether it is new or has changed.
    pub(crate) fn store_workload_class(
        &mut self,
        WorkloadPriorityClass { metadata, value, .. }: &WorkloadPriorityClass,
    ) -> bool {
        let created_at = metadata.creation_timestamp.as_ref().and_then(|time| time.get());
        let class = WorkloadClass { value: *value, unchanged_since: created_at.filter(|_| metadata.generation <= 1) };
        self.of_workloads.insert(Name::from(&*metadata.name), class) != Some(class)
    }

    /// Stores a PriorityClass. Returns whether it is new or has changed.
    pub(crate) fn store_pod_class(&mut self, stored: &PriorityClass) -> bool {
        let class = PodClass { value: stored.value, is_global_default: stored.global_default };
        self.of_pods.insert(Name::from(&*stored.metadata.name), class) != Some(class)
    }

    pub(crate) fn contains(&self, kind: Kind, name: &str) -> bool {
        if kind == PRIORITY_CLASS { self.of_pods.contains_key(name) } else { self.of_workloads.contains_key(name) }
    }

    /// Removes a class of either kind. Returns whether it was there.
    pub(crate) fn remove(&mut self, kind: Kind, name: &str) -> bool {
        match kind {
            WORKLOAD_PRIORITY_CLASS => self.of_workloads.remove(name).is_some(),
            PRIORITY_CLASS => self.of_pods.remove(name).is_some(),
            _ => false,
        }
    }

    /// A job's priority: by its WorkloadPriorityClass, else by its pods' class, else by the global default.
    pub(crate) fn resolve(&self, own: Option<&Name>, of_pods: Option<&Name>) -> Result<Priority, String> {
        let defaults = self.of_pods.iter().filter(|(_, class)| class.is_global_default);
        let of_pods = of_pods.or_else(|| defaults.min_by_key(|(_, class)| class.value).map(|(name, _)| name));
        let (kind, name, value) = match (own, of_pods) {
            (Some(name), _) => (WORKLOAD_PRIORITY_CLASS, name, self.of_workloads.get(name).map(|it| it.value)),
            (None, Some(name)) => (PRIORITY_CLASS, name, self.of_pods.get(name).map(|it| it.value)),
            (None, None) => return Ok(Priority { value: 0, class: None }),
        };
        let value = value.ok_or_else(|| format!("{} {name} does not exist", kind.name))?;
        let class = PriorityClassRef { group: kind.group().into(), kind: kind.name.into(), name: name.clone() };
        Ok(Priority { value, class: Some(class) })
    }

    /// Whether a WorkloadPriorityClass has changed since a Workload got its value. A Workload that another program made
    /// has no record of the value, and counts as up to date if the class has not changed since it was made.
    pub(crate) fn has_changed_for(&self, name: &Name, workload: &WorkloadRecord) -> bool {
        self.of_workloads.get(name).is_some_and(|class| match workload.class_value {
            Some(applied_value) => applied_value != class.value,
            None => class.unchanged_since.is_none_or(|since| since > workload.created_at),
        })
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
        if self.class.as_ref().is_some_and(|class| class.kind == WORKLOAD_PRIORITY_CLASS.name) {
            patch["metadata"] = json!({"annotations": {CLASS_VALUE_ANNOTATION: self.value.to_string()}});
        }
        patch
    }
}
