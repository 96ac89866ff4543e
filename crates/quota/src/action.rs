//! What the engine asks for, and how it hears back.

use berth_api::Name;
use berth_api::kueue::IN_USE_FINALIZER;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::write::{Change, Event, Outcome, Write};
use jiff::SignedDuration;
use serde_json::json;

use crate::jobs::DeferredJobWrite;

#[derive(Debug)]
pub struct Action {
    pub request: Request,
    /// To be handed back with the [`ActionResult`].
    pub handle: WriteHandle,
    /// To be told once the write is stored.
    pub effects: Effects,
}

#[derive(Debug)]
pub enum Request {
    Write(Write),
    /// A write that stops, deletes or frees something because of what other objects show. No precondition covers those,
    /// so it is sent only once their watches have proved to be current.
    ConfirmedWrite(Write, Basis),
    /// Of a cluster-scoped object.
    Create(Kind, serde_json::Value),
    /// A write that can only be made from whole objects, which are not kept.
    Prepare(Box<DeferredJobWrite>),
}

/// The watches that a decision rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    All,
    Only(Kind),
}

#[derive(Clone, Debug)]
pub struct WriteHandle {
    pub kind: Kind,
    pub target: Revision,
    /// Nothing is written to the target: its Workload is made.
    pub(crate) is_creation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ActionResult {
    Wrote(Outcome),
    /// No Workload was made, because another job's has its name.
    NameTaken,
    /// Nothing was written, because what was read shows that this Workload is over.
    Doomed {
        workload: Revision,
        reason: &'static str,
        message: String,
    },
}

#[derive(Debug, Default)]
pub struct Effects {
    /// What was decided, in one word each. Empty for a report.
    pub decisions: Vec<&'static str>,
    pub events: Vec<Event>,
    pub samples: Vec<Sample>,
}

/// Something that happened to a Workload, for counters and histograms.
#[derive(Debug)]
pub struct Sample {
    pub cluster_queue: Name,
    pub local_queue: Key,
    /// Empty if there is none.
    pub priority_class: Name,
    pub milestone: Milestone,
}

/// `waited` counts from when the Workload was last queued.
#[derive(Debug, PartialEq, Eq)]
pub enum Milestone {
    Reserved { waited: SignedDuration },
    Admitted { waited: SignedDuration, for_checks: Option<SignedDuration> },
    Ready { waited: SignedDuration },
    Evicted { reason: &'static str, cause: String, is_first: bool },
    Preempted { by_queue: Name, reason: &'static str },
    Finished,
}

pub(crate) fn with_finalizer(finalizers: &[Name]) -> Change {
    let all: Vec<&str> = finalizers.iter().map(Name::as_str).chain([IN_USE_FINALIZER]).collect();
    Change::Merge(json!({"metadata": {"finalizers": all}}))
}

pub(crate) fn without_finalizer(finalizers: &[Name]) -> Change {
    let others: Vec<&Name> = finalizers.iter().filter(|name| **name != IN_USE_FINALIZER).collect();
    Change::Merge(json!({"metadata": {"finalizers": others}}))
}
