//! The decisions on one binding's tasks, and the patch, timer and Events that follow from them.

use berth_api::Time;
use berth_api::karmada::{EvictionTask, RESOURCE_BINDING};
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_core::after;
use berth_core::write::{Change, Event};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::copy::is_purged_directly;
use crate::decision::{KeepReason, ReleaseCause, TaskDecision};
use crate::evictions::{Evictions, HOLD_ANNOTATION, Mode};
use crate::replacement::ReplacementProblem;

/// The decision on each task of one binding, at one instant.
pub struct Assessment<'a> {
    pub(crate) evictions: &'a Evictions,
    pub(crate) decisions: Vec<TaskDecision>,
    pub(crate) now: Timestamp,
}

/// The patch that timestamps new tasks and removes released ones.
#[derive(Debug)]
pub struct Edit {
    pub change: Change,
    pub tasks: Vec<EditedTask>,
    /// The Events to emit once the patch is stored.
    pub events: Vec<Event>,
}

/// One task that a patch timestamps or removes, for logs and metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditedTask {
    pub cluster: String,
    /// Why the task is removed. `None` if the patch only timestamps it.
    pub release: Option<ReleaseCause>,
    pub age: Option<SignedDuration>,
}

impl<'a> Assessment<'a> {
    /// Each task with its decision, in the binding's order.
    pub fn decisions(&self) -> impl Iterator<Item = (&EvictionTask, TaskDecision)> {
        self.evictions.tasks.iter().zip(self.decisions.iter().copied())
    }

    pub(crate) fn needs_edit(&self) -> bool {
        self.decisions.iter().any(|decision| !matches!(decision, TaskDecision::Keep(_)))
    }

    /// The patch that applies the decisions, or `None` if the list of tasks stays as it is.
    pub fn edit(&self, kind: Kind, binding: &Revision) -> Option<Edit> {
        let (mut kept, mut tasks, mut events) = (Vec::new(), Vec::new(), Vec::new());
        for (task, decision) in self.decisions() {
            let age = stamp_of(task).map(|stamp| self.now.duration_since(stamp));
            let edited = |release| EditedTask { cluster: task.from_cluster.clone(), release, age };
            match decision {
                TaskDecision::Keep(_) => kept.push(task.clone()),
                TaskDecision::Stamp => {
                    kept.push(EvictionTask { creation_timestamp: Some(Time::from(self.now)), ..task.clone() });
                    tasks.push(edited(None));
                }
                TaskDecision::Release(cause) => {
                    events.extend(self.release_events(kind, binding, task, cause));
                    tasks.push(edited(Some(cause)));
                }
            }
        }
        let change = Change::Merge(json!({"spec": {"gracefulEvictionTasks": (!kept.is_empty()).then_some(kept)}}));
        (!tasks.is_empty()).then_some(Edit { change, tasks, events })
    }

    /// The next time at which a decision changes by itself. It is always later than now.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.waits().filter_map(|(_, wait)| Some(after(wait.end()?, SignedDuration::from_nanos(1)))).min()
    }

    pub(crate) fn waits(&self) -> impl Iterator<Item = (&EvictionTask, KeepReason)> {
        self.decisions().filter_map(
            |(task, decision)| if let TaskDecision::Keep(wait) = decision { Some((task, wait)) } else { None },
        )
    }

    pub(crate) fn reason(&self, wait: KeepReason) -> &'static str {
        match wait {
            KeepReason::Replacement { .. } | KeepReason::Scheduler { .. } => {
                self.evictions.problem.as_ref().map_or("", ReplacementProblem::reason)
            }
            KeepReason::Hold { .. } => "HeldWithoutReplacement",
            KeepReason::OnlyCopy => "OnlyCopyKept",
            KeepReason::Confirmation => "AwaitingConfirmation",
            KeepReason::InvalidTimestamp => "InvalidEvictionTask",
        }
    }

    /// Each task's cluster, with a reason and a message for its decision, for `kubectl berth why`.
    pub fn describe_tasks(&self) -> Vec<(&'a str, &'static str, String)> {
        let describe = |task: &EvictionTask, decision| {
            let due = |why| format!("The task for cluster {} is due to be removed: {why}", task.from_cluster);
            match decision {
                TaskDecision::Keep(wait) => (self.reason(wait), self.why_kept(task, wait)),
                TaskDecision::Stamp => {
                    ("NotAssessed", format!("The task for cluster {} has not been assessed yet", task.from_cluster))
                }
                TaskDecision::Release(ReleaseCause::Replaced) => ("Replaced", due("its replacement is serving")),
                TaskDecision::Release(ReleaseCause::Confirmed) => ("Confirmed", due("its suppressDeletion is false")),
                TaskDecision::Release(ReleaseCause::Expired) => ("Expired", self.expiry_message(task)),
            }
        };
        let named = |(task, decision): (&'a EvictionTask, _)| {
            let (reason, message) = describe(task, decision);
            (&*task.from_cluster, reason, message)
        };
        self.evictions.tasks.iter().zip(self.decisions.iter().copied()).map(named).collect()
    }

    fn why_kept(&self, task: &EvictionTask, wait: KeepReason) -> String {
        let problem = self.problem();
        let why = match wait {
            KeepReason::Replacement { deadline } => format!("{problem}. The deadline is {deadline:.0}"),
            KeepReason::Scheduler { until } => {
                format!(
                    "{problem}, and might pick that cluster again without the task. Its deadline has passed; it waits until {until:.0}"
                )
            }
            KeepReason::Hold { until } => format!("{problem}. Its deadline has passed; it is held until {until:.0}"),
            KeepReason::OnlyCopy => format!(
                "{problem}. Its deadline has passed, but no other copy is serving. It stays until one is, or a person sets \
                 its suppressDeletion to false"
            ),
            KeepReason::Confirmation => "a person must confirm, by setting its suppressDeletion to false".into(),
            KeepReason::InvalidTimestamp => {
                format!("{problem}. It cannot expire, since its creationTimestamp is not a valid time")
            }
        };
        format!("The task for cluster {} is kept: {why}", task.from_cluster)
    }

    /// An Event for each kept task, saying why it is kept. A message changes only when the decision does, so that
    /// Events can be deduplicated.
    pub fn explanations(&self, about: &ObjectReference) -> Vec<Event> {
        let explain = |(task, wait): (&EvictionTask, KeepReason)| {
            let message = self.why_kept(task, wait);
            match wait {
                KeepReason::Hold { .. } | KeepReason::OnlyCopy | KeepReason::InvalidTimestamp => {
                    Event::warning(about.clone(), self.reason(wait), message)
                }
                _ => Event::normal(about.clone(), self.reason(wait), message),
            }
        };
        let bad_hold = self.evictions.bad_hold.iter().map(|text| {
            let message = format!("{HOLD_ANNOTATION} is {text:?}, and must be true, false or a duration such as 2h or 3d. It is treated as true");
            Event::warning(about.clone(), "InvalidHold", message)
        });
        self.waits().map(explain).chain(bad_hold).collect()
    }

    fn problem(&self) -> String {
        self.evictions.problem.as_ref().map(ReplacementProblem::to_string).unwrap_or_default()
    }

    /// The Events for a removed task: Karmada's own, on the binding and on its resource, and a Warning on each if
    /// nothing has replaced the copy.
    fn release_events(&self, kind: Kind, binding: &Revision, task: &EvictionTask, cause: ReleaseCause) -> Vec<Event> {
        let source = if kind == RESOURCE_BINDING {
            "resource-binding-graceful-eviction-controller"
        } else {
            "cluster-resource-binding-graceful-eviction-controller"
        };
        let mut events = Vec::new();
        for about in [ObjectReference::to(kind, binding)].into_iter().chain(self.evictions.resource.clone()) {
            if cause == ReleaseCause::Expired && self.evictions.mode == Mode::Safe {
                events.push(Event::warning(about.clone(), "EvictedWithoutReplacement", self.expiry_message(task)));
            }
            let message = format!("Evict from cluster {} succeed.", task.from_cluster);
            events.push(Event {
                source: Some(source),
                ..Event::normal(about, "EvictWorkloadFromClusterSucceed", message)
            });
        }
        events
    }

    fn expiry_message(&self, task: &EvictionTask) -> String {
        let state = task.unknown.get("preservedLabelState").and_then(|state| state.as_object());
        let effect = match (is_purged_directly(task), state.is_some_and(|it| !it.is_empty())) {
            (false, _) => "The copy there is deleted",
            (true, false) => "The copy there may still run when a new one starts",
            (true, true) => "A new copy will start without the preserved labels, while the one there may still run",
        };
        format!(
            "The task for cluster {} has expired with no working replacement: {}. {effect}",
            task.from_cluster,
            self.problem()
        )
    }
}

/// A task's `creationTimestamp`, if it has a valid one.
pub(crate) fn stamp_of(task: &EvictionTask) -> Option<Timestamp> {
    task.creation_timestamp.as_ref()?.get()
}
