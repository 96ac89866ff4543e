//! The result of reconciling one object: a write, an Event, or a wait.

use berth_api::Name;
use berth_api::kueue::IN_USE_FINALIZER;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::action::{Basis, Request, WriteHandle};
use berth_core::write::{Change, Event, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::conditions::EvictionReason;

/// The kind and name of an object to reconcile.
pub type Subject = (Kind, Key);

/// A callback that says whether the writer can take another write in a namespace. Work in a namespace without room
/// stays queued, and keeps its place.
pub type HasRoom<'a> = &'a dyn Fn(&Name) -> bool;

/// The [`HasRoom`] of a caller that carries out each write at once.
pub const ALWAYS_ROOM: HasRoom = &|_| true;

/// A request for the controller to send.
#[derive(Debug)]
pub struct Action {
    pub request: Request,
    /// What identifies the write. It is handed back with the result.
    pub handle: WriteHandle,
    pub effects: Effects,
}

/// The log labels, Events and metric samples that are reported once a write is stored. No decision depends on them.
#[derive(Debug, Default)]
pub struct Effects {
    /// The labels under which the write is logged and counted.
    pub decisions: Vec<&'static str>,
    pub events: Vec<Event>,
    pub samples: Vec<Sample>,
}

impl Effects {
    /// The effects of a write that has one decision label and one Event.
    pub fn of(decision: &'static str, event: Event) -> Self {
        Self { decisions: vec![decision], events: vec![event], samples: Vec::new() }
    }

    /// The effects of creating a job's Workload. `job_created_at` is `None` if the job's spec has changed since, as the
    /// time between the two then says nothing of the controller.
    pub fn of_creation(event: Event, job_kind: Kind, job_created_at: Option<Timestamp>, now: Timestamp) -> Self {
        let sample = job_created_at.map(|time| Sample {
            cluster_queue: Name::default(),
            local_queue: Key::new("", ""),
            priority_class: Name::default(),
            transition: Transition::Created { job_kind, waited: now.duration_since(time).max(SignedDuration::ZERO) },
        });
        Self { samples: sample.into_iter().collect(), ..Self::of("create", event) }
    }
}

/// Something that happened to a Workload, for counters and histograms.
#[derive(Debug)]
pub struct Sample {
    pub cluster_queue: Name,
    pub local_queue: Key,
    /// The name of the Workload's priority class, or empty if it has none.
    pub priority_class: Name,
    pub transition: Transition,
}

/// A change in a Workload's state that Kueue has metrics for. `waited` counts from when it was last queued.
#[derive(Debug, PartialEq, Eq)]
pub enum Transition {
    /// It has been created. Here `waited` counts from the creation of its job.
    Created {
        job_kind: Kind,
        waited: SignedDuration,
    },
    Reserved {
        waited: SignedDuration,
    },
    Admitted {
        waited: SignedDuration,
        for_checks: Option<SignedDuration>,
    },
    Ready {
        waited: SignedDuration,
        since_admitted: SignedDuration,
    },
    Evicted {
        reason: EvictionReason,
        cause: String,
        is_first: bool,
        /// For how long its pods had been ready, if they were.
        since_ready: Option<SignedDuration>,
    },
    /// It has given up its quota after an eviction. `reason` is that of the condition `Evicted`.
    Released {
        reason: String,
        since_evicted: SignedDuration,
    },
    Preempted {
        by_queue: Name,
        reason: &'static str,
    },
    /// One of its pods has lost a scheduling gate. Here `waited` counts from the admission.
    GateRemoved {
        gate: &'static str,
        is_group: bool,
        waited: SignedDuration,
    },
    Finished,
    /// It is a slice, and the next has taken its place.
    SliceReplaced,
}

/// The next thing to do about one object.
pub enum Step {
    /// Nothing, until the object changes or this time comes.
    Wait(Option<Timestamp>),
    Act(Box<Action>),
    /// Nothing can be written, and an Event says why. The time is as for [`Self::Wait`].
    Warn(Event, Option<Timestamp>),
}

impl Step {
    /// Nothing is to be done until the object changes.
    pub const IDLE: Self = Self::Wait(None);

    /// A wait that ends at `time`, where `Timestamp::MAX` stands for no end.
    pub fn wait_until(time: Timestamp) -> Self {
        Self::Wait((time < Timestamp::MAX).then_some(time))
    }

    /// A warning, and then a wait until the object changes.
    pub fn warn(event: Event) -> Self {
        Self::Warn(event, None)
    }

    pub fn write(kind: Kind, target: &Revision, change: Change, effects: Effects) -> Self {
        Self::Act(Box::new(Action::write(kind, target, change, effects)))
    }

    /// Makes a write wait until the watches in `basis` are confirmed to be current, so that it is not sent on a stale
    /// view.
    #[must_use]
    pub fn after_confirming(self, basis: Basis) -> Self {
        let Self::Act(mut action) = self else { return self };
        if let Request::Write(write) = action.request {
            action.request = Request::ConfirmedWrite(write, basis);
        }
        Self::Act(action)
    }
}

impl Action {
    pub fn write(kind: Kind, target: &Revision, change: Change, effects: Effects) -> Self {
        let handle = WriteHandle { kind, target: target.clone(), is_creation: false };
        Self { request: Request::Write(Write { kind, target: target.clone(), change }), handle, effects }
    }
}

/// The patch that adds Kueue's finalizer to an object's present `finalizers`.
pub fn with_finalizer(finalizers: &[Name]) -> Change {
    let all: Vec<&str> = finalizers.iter().map(Name::as_str).chain([IN_USE_FINALIZER]).collect();
    Change::Merge(json!({"metadata": {"finalizers": all}}))
}

/// The patch that removes Kueue's finalizer from an object's present `finalizers`.
pub fn without_finalizer(finalizers: &[Name]) -> Change {
    let others: Vec<&Name> = finalizers.iter().filter(|name| **name != IN_USE_FINALIZER).collect();
    Change::Merge(json!({"metadata": {"finalizers": others}}))
}
