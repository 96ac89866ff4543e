//! Explanations of when and why an object will be deleted, for the kubectl plugin.

use berth_api::Name;
use berth_api::meta::{Key, Kind};
use jiff::{SignedDuration, Timestamp};

use super::index::Evaluation;
use super::policy_changes::RecentPolicyChanges;
use super::{Engine, ObjectEntry};
use crate::decision::{CleanupState, Clock, Decision, Rule};
use crate::hold::Hold;
use crate::record::{TTL_ANNOTATION, Ttl};

/// When and why one object will be deleted, or why it is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub state: CleanupState,
    pub reason: &'static str,
    pub message: String,
    /// When the object is, or was, due for deletion.
    pub at: Option<Timestamp>,
    pub policy: Option<Name>,
}

impl Engine {
    /// Evaluates every object, so that it can be explained. Nothing is deleted.
    pub fn evaluate_all(&mut self, now: Timestamp) {
        self.policy_changes = RecentPolicyChanges::none();
        self.evaluate_changes(Clock { now, skew: Some(SignedDuration::ZERO) });
    }

    /// Explains one object, as of the last [`Self::evaluate_all`]. `None` if the engine keeps no record of it.
    pub fn explain(&self, kind: Kind, key: &Key, now: Timestamp) -> Option<Explanation> {
        let entry = self.entries.get(&self.id(kind, key)?)?;
        let message = "Kept: it has no TTL, and no CleanupPolicy selects it".into();
        let without_rule = Explanation { state: CleanupState::Kept, reason: "NoTTL", message, at: None, policy: None };
        Some(entry.evaluation.as_ref().map_or(without_rule, |evaluation| self.explain_under(entry, evaluation, now)))
    }

    /// Explains one object under the dry-run policy that would apply if its `dryRun` were off.
    pub fn explain_dry_run(&self, kind: Kind, key: &Key, now: Timestamp) -> Option<Explanation> {
        let entry = self.entries.get(&self.id(kind, key)?)?;
        Some(self.explain_under(entry, entry.dry_run_evaluation.as_deref()?, now))
    }

    /// The names of the policies that cover a kind and are not dry runs, whatever their selectors match.
    pub fn policies_for(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        let real = self.rules().filter(|rules| !rules.spec.dry_run);
        real.filter(move |rules| rules.covers(kind)).map(|rules| &rules.name)
    }

    fn explain_under(&self, entry: &ObjectEntry, evaluation: &Evaluation, now: Timestamp) -> Explanation {
        let (state, policy) = (evaluation.count_key.state, evaluation.count_key.policy.clone());
        let source = match (&policy, &entry.record.ttl) {
            (Some(name), _) => format!("CleanupPolicy {name}"),
            (None, Ttl::Field(_)) => "its own TTL field".into(),
            (None, _) => format!("its annotation {TTL_ANNOTATION}"),
        };
        let general = [Hold::AwaitingLedger, Hold::PolicyUnreadable, Hold::NotListed, Hold::PoliciesSettling];
        let decision = (general.into_iter().find(|hold| state == CleanupState::Held(hold.reason())))
            .map_or_else(|| self.decide(entry, evaluation, now), |hold| Decision::Hold(hold, None));
        let (reason, message, at) = match decision {
            Decision::Keep => ("Kept", format!("Kept: {source} sets no TTL or history limit for it"), None),
            Decision::Wait { until: Some(time) } => {
                ("AwaitingTTL", format!("Kept until {time:.0}, by {source}"), Some(time))
            }
            Decision::Wait { until: None } => {
                ("WithinHistoryLimit", format!("Kept until newer objects fill the history limit of {source}"), None)
            }
            Decision::Delete { rule: Rule::HistoryLimit, .. } => {
                ("OverHistoryLimit", format!("Due: newer objects fill the history limit of {source}"), None)
            }
            Decision::Delete { due_at, .. } => ("Due", format!("Due since {due_at:.0}, by {source}"), Some(due_at)),
            Decision::Deleting { .. } => ("Deleting", "It is being deleted".into(), None),
            Decision::Hold(hold, _) => (hold.reason(), hold.describe().1, None),
        };
        Explanation { state, reason, message, at, policy }
    }
}
