//! What follows from the verdicts on one binding's tasks: the patch, the timer and the Events.

use berth_api::Time;
use berth_api::karmada::{EvictionTask, RESOURCE_BINDING};
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_core::after;
use berth_core::write::{Change, Event};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::copy::is_purged_directly;
use crate::evictions::{Evictions, HOLD_ANNOTATION, Mode};
use crate::replacement::Lack;
use crate::verdict::{Cause, Verdict, Wait};

/// The verdicts at one reading of the clock.
pub struct Assessment<'a> {
    pub(crate) evictions: &'a Evictions,
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) now: Timestamp,
}

/// The write that stamps and removes tasks.
#[derive(Debug)]
pub struct Edit {
    pub change: Change,
    pub tasks: Vec<Edited>,
    /// To be sent once it is stored.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edited {
    pub cluster: String,
    /// `None` if it is stamped.
    pub release: Option<Cause>,
    pub age: Option<SignedDuration>,
}

impl<'a> Assessment<'a> {
    /// Each task with its verdict, in order.
    pub fn verdicts(&self) -> impl Iterator<Item = (&EvictionTask, Verdict)> {
        self.evictions.tasks.iter().zip(self.verdicts.iter().copied())
    }

    pub(crate) fn needs_edit(&self) -> bool {
        self.verdicts.iter().any(|verdict| !matches!(verdict, Verdict::Keep(_)))
    }

    /// `None` if the list stays as it is.
    pub fn edit(&self, kind: Kind, binding: &Revision) -> Option<Edit> {
        let (mut kept, mut tasks, mut events) = (Vec::new(), Vec::new(), Vec::new());
        for (task, verdict) in self.verdicts() {
            let age = stamp_of(task).map(|stamp| self.now.duration_since(stamp));
            let edited = |release| Edited { cluster: task.from_cluster.clone(), release, age };
            match verdict {
                Verdict::Keep(_) => kept.push(task.clone()),
                Verdict::Stamp => {
                    kept.push(EvictionTask { creation_timestamp: Some(Time::from(self.now)), ..task.clone() });
                    tasks.push(edited(None));
                }
                Verdict::Release(cause) => {
                    events.extend(self.release_notices(kind, binding, task, cause));
                    tasks.push(edited(Some(cause)));
                }
            }
        }
        let change = Change::Merge(json!({"spec": {"gracefulEvictionTasks": (!kept.is_empty()).then_some(kept)}}));
        (!tasks.is_empty()).then_some(Edit { change, tasks, events })
    }

    /// When the first wait will have ended. Always later than now.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.waits().filter_map(|(_, wait)| Some(after(wait.end()?, SignedDuration::from_nanos(1)))).min()
    }

    pub(crate) fn waits(&self) -> impl Iterator<Item = (&EvictionTask, Wait)> {
        self.verdicts()
            .filter_map(|(task, verdict)| if let Verdict::Keep(wait) = verdict { Some((task, wait)) } else { None })
    }

    pub(crate) fn reason(&self, wait: Wait) -> &'static str {
        match wait {
            Wait::Replacement { .. } | Wait::Scheduler { .. } => self.evictions.lack.as_ref().map_or("", Lack::reason),
            Wait::Hold { .. } => "HeldWithoutReplacement",
            Wait::OnlyCopy => "OnlyCopyKept",
            Wait::Confirmation => "AwaitingConfirmation",
            Wait::Untimed => "InvalidEvictionTask",
        }
    }

    /// Each task's cluster, with the reason and the words of its verdict.
    pub fn accounts(&self) -> Vec<(&'a str, &'static str, String)> {
        let account = |task: &EvictionTask, verdict| {
            let due = |why| format!("The task for cluster {} is due to go: {why}", task.from_cluster);
            match verdict {
                Verdict::Keep(wait) => (self.reason(wait), self.why_kept(task, wait)),
                Verdict::Stamp => {
                    ("NotAssessed", format!("The task for cluster {} has not been stamped yet", task.from_cluster))
                }
                Verdict::Release(Cause::Replaced) => ("Replaced", due("its replacement serves")),
                Verdict::Release(Cause::Confirmed) => ("Confirmed", due("a person has confirmed")),
                Verdict::Release(Cause::Expired) => ("Expired", self.loss(task)),
            }
        };
        let named = |(task, verdict): (&'a EvictionTask, _)| {
            let (reason, message) = account(task, verdict);
            (&*task.from_cluster, reason, message)
        };
        self.evictions.tasks.iter().zip(self.verdicts.iter().copied()).map(named).collect()
    }

    fn why_kept(&self, task: &EvictionTask, wait: Wait) -> String {
        let lack = self.lack();
        let why = match wait {
            Wait::Replacement { deadline } => format!("{lack}. The deadline is {deadline:.0}"),
            Wait::Scheduler { until } => {
                format!("{lack}, and might pick that cluster again. Its deadline has passed; it waits until {until:.0}")
            }
            Wait::Hold { until } => format!("{lack}. Its deadline has passed; it is held until {until:.0}"),
            Wait::OnlyCopy => format!(
                "{lack}. Its deadline has passed, but no other copy serves. It stays until one does, or a person sets \
                 its suppressDeletion to false"
            ),
            Wait::Confirmation => "a person must confirm, by setting its suppressDeletion to false".into(),
            Wait::Untimed => format!("{lack}. It cannot expire, since its creationTimestamp is no usable time"),
        };
        format!("The task for cluster {} is kept: {why}", task.from_cluster)
    }

    /// Why each kept task is kept. The words change only when the verdict does.
    pub fn explanations(&self, about: &ObjectReference) -> Vec<Event> {
        let explain = |(task, wait): (&EvictionTask, Wait)| {
            let message = self.why_kept(task, wait);
            match wait {
                Wait::Hold { .. } | Wait::OnlyCopy | Wait::Untimed => {
                    Event::warning(about.clone(), self.reason(wait), message)
                }
                _ => Event::normal(about.clone(), self.reason(wait), message),
            }
        };
        let bad_hold = self.evictions.bad_hold.iter().map(|text| {
            let message = format!("{HOLD_ANNOTATION} is {text:?}, and must be true, false or a duration such as 2h or 3d. It counts as true");
            Event::warning(about.clone(), "InvalidHold", message)
        });
        self.waits().map(explain).chain(bad_hold).collect()
    }

    fn lack(&self) -> String {
        self.evictions.lack.as_ref().map(Lack::to_string).unwrap_or_default()
    }

    /// Karmada's Events, on the binding and on its resource, and a Warning on each if nothing has replaced the copy.
    fn release_notices(&self, kind: Kind, binding: &Revision, task: &EvictionTask, cause: Cause) -> Vec<Event> {
        let source = if kind == RESOURCE_BINDING {
            "resource-binding-graceful-eviction-controller"
        } else {
            "cluster-resource-binding-graceful-eviction-controller"
        };
        let mut events = Vec::new();
        for about in [ObjectReference::to(kind, binding)].into_iter().chain(self.evictions.resource.clone()) {
            if cause == Cause::Expired && self.evictions.mode == Mode::Safe {
                events.push(Event::warning(about.clone(), "EvictedWithoutReplacement", self.loss(task)));
            }
            let message = format!("Evict from cluster {} succeed.", task.from_cluster);
            events.push(Event {
                source: Some(source),
                ..Event::normal(about, "EvictWorkloadFromClusterSucceed", message)
            });
        }
        events
    }

    fn loss(&self, task: &EvictionTask) -> String {
        let state = task.unknown.get("preservedLabelState").and_then(|state| state.as_object());
        let effect = match (is_purged_directly(task), state.is_some_and(|it| !it.is_empty())) {
            (false, _) => "The copy there is deleted",
            (true, false) => "The copy there may still run when a new one starts",
            (true, true) => "A new copy will start without the preserved labels, while the one there may still run",
        };
        format!(
            "The task for cluster {} has expired with no working replacement: {}. {effect}",
            task.from_cluster,
            self.lack()
        )
    }
}

pub(crate) fn stamp_of(task: &EvictionTask) -> Option<Timestamp> {
    task.creation_timestamp.as_ref()?.get()
}
