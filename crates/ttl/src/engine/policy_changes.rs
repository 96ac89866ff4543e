//! Recent changes to policies, which hold deletion by policy until the policies have stopped changing.
//!
//! Policies that belong together are created, edited and removed one request at a time. In between, one of them might
//! delete what another is meant to protect.

use std::collections::HashMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Kind, Labels};
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use crate::decision::Rule;
use crate::policy::{Policy, Rules};
use crate::record::Record;

const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(10);
/// The most changes that are tracked one by one. More count as one change that affects everything, or a standby would
/// collect them for ever.
const MAX_CHANGES: usize = 64;

/// One version of a policy that was recently added or removed.
struct PolicyChange {
    /// The policy's rules. `None` if they are unknown, so that it may have selected any object.
    rules: Option<Arc<Rules>>,
    /// When the change stops holding deletion. `None` until the next [`RecentPolicyChanges::advance`].
    settles_at: Option<Timestamp>,
}

pub(super) struct RecentPolicyChanges(Vec<PolicyChange>);

impl RecentPolicyChanges {
    /// A change that may affect any object. A term starts with this, since a policy that was removed just before it
    /// leaves no trace.
    pub(super) fn unknown() -> Self {
        Self(vec![PolicyChange { rules: None, settles_at: None }])
    }

    pub(super) fn none() -> Self {
        Self(Vec::new())
    }

    /// Records one version of a changed policy. Call it with the version before the change and with the one after.
    pub(super) fn note(&mut self, policy: &Policy) {
        if policy.dry_run {
            return;
        }
        self.0.push(PolicyChange { rules: policy.rules.clone().ok(), settles_at: None });
        if self.0.len() > MAX_CHANGES {
            *self = Self::unknown();
        }
    }

    /// Starts the settling time of new changes, and forgets those that have settled.
    pub(super) fn advance(&mut self, now: Timestamp) {
        let latest = after(now, SETTLING_TIME);
        for change in &mut self.0 {
            // The upper bound keeps a clock that was set back from prolonging the hold.
            change.settles_at = Some(change.settles_at.map_or(latest, |time| time.min(latest)));
        }
        self.0.retain(|change| change.settles_at > Some(now));
    }

    /// The time until which recent changes hold an object that is due under `rule`, if any do.
    pub(super) fn holds_until(
        &self,
        kind: Kind,
        record: &Record,
        rule: Rule,
        namespaces: &HashMap<Name, Labels>,
    ) -> Option<Timestamp> {
        let is_relevant = |rules: &Arc<Rules>| match rule {
            Rule::Annotation | Rule::Field => false,
            Rule::PolicyTtl => rules.selects(kind, record, namespaces) != Some(false),
            // A policy that selects only other objects still decides whether those count towards the history limit.
            Rule::HistoryLimit => rules.covers(kind),
        };
        let is_by_policy = matches!(rule, Rule::PolicyTtl | Rule::HistoryLimit);
        let relevant = self.0.iter().filter(|change| change.rules.as_ref().map_or(is_by_policy, is_relevant));
        relevant.filter_map(|change| change.settles_at).max()
    }
}
