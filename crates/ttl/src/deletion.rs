//! One delete, and how it is reported.

use berth_api::Name;
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_core::lifecycle::FinishOutcome;
use berth_core::write::Event;
use jiff::{SignedDuration, Timestamp};

use crate::decision::Rule;
use crate::record::TTL_ANNOTATION;

/// One delete, with the rule that made it due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    pub kind: Kind,
    pub target: Revision,
    pub outcome: FinishOutcome,
    pub finished_at: Option<Timestamp>,
    /// The seconds from the object's last start to its finish, if it says when it started.
    pub run_seconds: Option<u32>,
    pub rule: Rule,
    pub policy: Option<Name>,
    /// When the TTL ended or, under a history limit, when the object finished.
    pub due_at: Timestamp,
}

impl Deletion {
    /// The Event for a delete that was accepted. It tells how the work went, since the object no longer can.
    pub fn event(&self) -> Event {
        let ending = match self.outcome {
            FinishOutcome::Succeeded => "Succeeded",
            FinishOutcome::Failed => "Failed",
            FinishOutcome::Undetermined => "Ended with no known outcome",
        };
        let when = self.finished_at.map(|time| format!(" at {time}")).unwrap_or_default();
        let run_time = match self.run_seconds {
            Some(seconds) => format!(" after running for {:#}", SignedDuration::from_secs(seconds.into())),
            None => ", and its run time is unknown".into(),
        };
        let policy = self.policy.as_deref().unwrap_or_default();
        let cause = match self.rule {
            Rule::Annotation => format!("its annotation {TTL_ANNOTATION}"),
            Rule::Field => "its TTL field".into(),
            Rule::PolicyTtl => format!("the TTL of CleanupPolicy {policy}"),
            Rule::HistoryLimit => format!("the history limit of CleanupPolicy {policy}"),
        };
        let message = format!("{ending}{when}{run_time}. Deleted because of {cause}");
        Event::normal(ObjectReference::to(self.kind, &self.target), "CleanedUp", message)
    }
}
