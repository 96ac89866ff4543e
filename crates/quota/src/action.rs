//! What the engine asks for, and how it hears back.

use berth_api::Name;
use berth_api::kueue::IN_USE_FINALIZER;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::after;
use berth_core::agenda::backoff;
use berth_core::write::{Change, Notice, Outcome, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::jobs::Task;

/// How long a stored write is left to show in the watch before its object is looked at anyway.
const WATCH_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug)]
pub struct Action {
    pub request: Request,
    /// To be handed back with the [`Ending`].
    pub receipt: Receipt,
    /// To be told once the write is stored.
    pub news: News,
}

#[derive(Debug)]
pub enum Request {
    Write(Write),
    /// A write that can only be made from whole objects, which are not kept.
    Prepare(Box<Task>),
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub kind: Kind,
    pub target: Revision,
    /// Nothing is written to the target: its Workload is made.
    pub(crate) is_creation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Wrote(Outcome),
    /// Nothing was written, because what was read shows that this Workload is over.
    Doomed {
        workload: Revision,
        reason: &'static str,
        message: String,
    },
}

#[derive(Debug, Default)]
pub struct News {
    /// What was decided, in one word each. Empty for a report.
    pub decisions: Vec<&'static str>,
    pub notices: Vec<Notice>,
    pub tallies: Vec<Tally>,
}

/// Something that happened to a Workload, for counters and histograms.
#[derive(Debug)]
pub struct Tally {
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

/// Allows one write on one version of an object at a time. A new version gets a new lock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lock {
    until: Option<Timestamp>,
    failures: u32,
    /// A write on this version may still land.
    pub is_in_doubt: bool,
    /// A write on this version changed nothing.
    pub had_no_effect: bool,
}

impl Lock {
    pub(crate) fn is_held(self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// `None` while the write has not ended.
    pub(crate) fn retry_at(self) -> Option<Timestamp> {
        self.until.filter(|until| *until < Timestamp::MAX)
    }

    /// The last write is known to have failed, and it is too soon for the next.
    pub(crate) fn is_backing_off(self, now: Timestamp) -> bool {
        !self.is_in_doubt && self.retry_at().is_some_and(|time| now < time)
    }

    pub(crate) fn take(&mut self) {
        self.until = Some(Timestamp::MAX);
    }

    /// Nothing was sent.
    pub(crate) fn release(&mut self) {
        self.until = None;
    }

    /// Returns when to look again, should no new version come first.
    pub(crate) fn settle(&mut self, outcome: Outcome, now: Timestamp) -> Timestamp {
        self.is_in_doubt |= outcome != Outcome::Refused && outcome != Outcome::Unchanged;
        self.had_no_effect |= outcome == Outcome::Unchanged;
        self.failures = self.failures.saturating_add(1);
        *self.until.insert(after(now, if outcome == Outcome::Stored { WATCH_PATIENCE } else { backoff(self.failures) }))
    }
}

pub(crate) fn with_finalizer(finalizers: &[Name]) -> Change {
    let all: Vec<&str> = finalizers.iter().map(Name::as_str).chain([IN_USE_FINALIZER]).collect();
    Change::Merge(json!({"metadata": {"finalizers": all}}))
}

pub(crate) fn without_finalizer(finalizers: &[Name]) -> Change {
    let others: Vec<&Name> = finalizers.iter().filter(|name| **name != IN_USE_FINALIZER).collect();
    Change::Merge(json!({"metadata": {"finalizers": others}}))
}
