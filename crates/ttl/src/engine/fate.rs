//! What is to become of one object, for a person who asks.

use berth_api::Name;
use berth_api::meta::{Key, Kind};
use jiff::{SignedDuration, Timestamp};

use super::books::Claim;
use super::settling::RecentPolicyChanges;
use super::{Engine, Entry};
use crate::hold::Hold;
use crate::record::{TTL_ANNOTATION, Ttl};
use crate::verdict::{Clock, Rule, Standing, Verdict};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fate {
    pub standing: Standing,
    pub reason: &'static str,
    pub message: String,
    /// When it is, or was, due.
    pub at: Option<Timestamp>,
    pub policy: Option<Name>,
}

impl Engine {
    /// Judges every object, and deletes none.
    pub fn survey(&mut self, now: Timestamp) {
        self.policy_changes = RecentPolicyChanges::none();
        self.judge_changes(Clock { now, skew: Some(SignedDuration::ZERO) });
    }

    /// As of the last survey. `None` for an object of which no record is kept.
    pub fn fate(&self, kind: Kind, key: &Key, now: Timestamp) -> Option<Fate> {
        let entry = self.entries.get(&self.serial(kind, key)?)?;
        let message = "Kept: it has no TTL, and no CleanupPolicy selects it".into();
        let unclaimed = Fate { standing: Standing::Kept, reason: "NoTTL", message, at: None, policy: None };
        Some(entry.claim.as_ref().map_or(unclaimed, |claim| self.fate_under(entry, claim, now)))
    }

    /// Under the dry-run policy that would win if it were real.
    pub fn fate_on_trial(&self, kind: Kind, key: &Key, now: Timestamp) -> Option<Fate> {
        let entry = self.entries.get(&self.serial(kind, key)?)?;
        Some(self.fate_under(entry, entry.trial.as_deref()?, now))
    }

    /// The real policies that cover a kind, whatever they select.
    pub fn policies_for(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        let real = self.rules().filter(|rules| !rules.spec.dry_run);
        real.filter(move |rules| rules.covers(kind)).map(|rules| &rules.name)
    }

    fn fate_under(&self, entry: &Entry, claim: &Claim, now: Timestamp) -> Fate {
        let (standing, policy) = (claim.figure.standing, claim.figure.policy.clone());
        let source = match (&policy, &entry.record.ttl) {
            (Some(name), _) => format!("CleanupPolicy {name}"),
            (None, Ttl::Field(_)) => "its own TTL field".into(),
            (None, _) => format!("its annotation {TTL_ANNOTATION}"),
        };
        let general = [Hold::AwaitingLedger, Hold::PolicyUnreadable, Hold::NotListed, Hold::PoliciesSettling];
        let verdict = (general.into_iter().find(|hold| standing == Standing::Held(hold.reason())))
            .map_or_else(|| self.verdict(entry, claim, now), |hold| Verdict::Hold(hold, None));
        let (reason, message, at) = match verdict {
            Verdict::Keep => ("Kept", format!("Kept, as {source} sets it no limit"), None),
            Verdict::Wait { until: Some(time) } => {
                ("AwaitingTTL", format!("Kept until {time:.0}, by {source}"), Some(time))
            }
            Verdict::Wait { until: None } => {
                ("WithinHistoryLimit", format!("Kept until newer ones fill the history limit of {source}"), None)
            }
            Verdict::Delete { rule: Rule::HistoryLimit, .. } => {
                ("OverHistoryLimit", format!("Due: newer ones fill the history limit of {source}"), None)
            }
            Verdict::Delete { due_at, .. } => ("Due", format!("Due since {due_at:.0}, by {source}"), Some(due_at)),
            Verdict::Deleting { .. } => ("Deleting", "It is being deleted".into(), None),
            Verdict::Hold(hold, _) => (hold.reason(), hold.describe().1, None),
        };
        Fate { standing, reason, message, at, policy }
    }
}
