//! Holds deletion by policy until the policies have stopped changing.
//!
//! Policies that belong together are made, edited and removed one request at a time. In between, one of them may delete
//! what another is meant to protect.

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
/// Past this many, they count as one change to everything. A standby would otherwise collect them for ever.
const MAX_CHANGES: usize = 64;

/// One version of a policy that has come or gone.
struct PolicyChange {
    /// `None` if it could have selected anything.
    rules: Option<Arc<Rules>>,
    /// `None` until the clock has been read.
    settles_at: Option<Timestamp>,
}

pub(super) struct RecentPolicyChanges(Vec<PolicyChange>);

impl RecentPolicyChanges {
    /// For the start of a term, since a policy may have been removed just before it, which leaves no trace.
    pub(super) fn unknown() -> Self {
        Self(vec![PolicyChange { rules: None, settles_at: None }])
    }

    pub(super) fn none() -> Self {
        Self(Vec::new())
    }

    /// To be called with the version before a change, and with the one after it.
    pub(super) fn note(&mut self, policy: &Policy) {
        if policy.dry_run {
            return;
        }
        self.0.push(PolicyChange { rules: policy.rules.clone().ok(), settles_at: None });
        if self.0.len() > MAX_CHANGES {
            *self = Self::unknown();
        }
    }

    /// Starts the time of new changes, and forgets those that have settled.
    pub(super) fn advance(&mut self, now: Timestamp) {
        let latest = after(now, SETTLING_TIME);
        for change in &mut self.0 {
            // The upper bound is for a clock that has been set back.
            change.settles_at = Some(change.settles_at.map_or(latest, |time| time.min(latest)));
        }
        self.0.retain(|change| change.settles_at > Some(now));
    }

    /// Until when an object that is due under `rule` must wait.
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
            // A policy that selects only others still decides whether those fill the history.
            Rule::HistoryLimit => rules.covers(kind),
        };
        let is_by_policy = matches!(rule, Rule::PolicyTtl | Rule::HistoryLimit);
        let relevant = self.0.iter().filter(|change| change.rules.as_ref().map_or(is_by_policy, is_relevant));
        relevant.filter_map(|change| change.settles_at).max()
    }
}
