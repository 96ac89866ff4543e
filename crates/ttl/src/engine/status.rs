//! The status of each CleanupPolicy, and the object counts for metrics.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::cleanup::{CLEANUP_POLICY, CleanupPolicyStatus, CustomLifecycle, HoldCount, KindStatus};
use berth_api::meta::{ObjectReference, Revision};
use berth_core::after;
use berth_core::conditions::Stamp;
use berth_core::view::View;
use berth_core::write::{Change, Event, Outcome, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::evaluation::PolicyHold;
use super::{Action, Engine, PolicyEntry};
use crate::catalog::CatalogEntry;
use crate::decision::CleanupState;
use crate::policy::Rules;

const INTERVAL: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub(super) struct ReportSchedule {
    pub is_dirty: bool,
    last_at: Option<Timestamp>,
}

/// The state of one of a policy's kinds, as `status.kinds` shows it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KindState {
    Watched,
    Missing,
    Ignored,
    Unknown,
    Conflicting,
    Forbidden,
    Failing,
}

impl KindState {
    fn as_str(self) -> &'static str {
        match self {
            Self::Watched => "Watched",
            Self::Missing => "Missing",
            Self::Ignored => "Ignored",
            Self::Unknown => "Unknown",
            Self::Conflicting => "Conflicting",
            Self::Forbidden => "Forbidden",
            Self::Failing => "Failing",
        }
    }
}

impl Engine {
    /// Publishes counts and writes changed statuses, at most once per [`INTERVAL`]. Returns when to be called again if
    /// that had to be put off.
    pub(super) fn report(&mut self, now: Timestamp) -> Option<Timestamp> {
        if !self.reporting.is_dirty {
            return None;
        }
        if let Some(last_at) = self.reporting.last_at.filter(|at| (*at..after(*at, INTERVAL)).contains(&now)) {
            return Some(after(last_at, INTERVAL));
        }
        self.reporting = ReportSchedule { is_dirty: false, last_at: Some(now) };
        self.actions.push(Action::PublishCounts(self.index.counts.clone()));
        // Wait for the lists to end: counts from half a list would cost a status write at every start.
        if !self.is_loaded() {
            return None;
        }
        let statuses: Vec<_> = self.policies.values().map(|entry| self.status(entry, now)).collect();
        for (entry, status) in self.policies.values_mut().zip(statuses).filter(|(entry, _)| !entry.is_reporting) {
            let target = entry.policy.revision.clone();
            let before = entry.reported.replace(status.clone());
            let has_changed = before.as_ref().is_none_or(|before| before.conditions != status.conditions);
            if let Some(error) = entry.policy.rules.as_ref().err().filter(|_| has_changed) {
                let about = ObjectReference::to(CLEANUP_POLICY, &target);
                let message = unreadable(error, entry.policy.dry_run);
                self.actions.push(Action::EmitEvent(Event::warning(about, "PolicyUnreadable", message)));
            }
            if before.as_ref() != Some(&status) && entry.policy.status != status && !self.settings.dry_run {
                entry.is_reporting = true;
                let change = Change::MergeStatus(json!(status));
                self.actions.push(Action::WriteStatus(Write { kind: CLEANUP_POLICY, target, change }));
            }
        }
        None
    }

    pub fn complete_status_write(&mut self, target: &Revision, outcome: Outcome) {
        if let Some(entry) = self.policies.get_mut(&target.key.name) {
            (entry.is_reporting, self.reporting.is_dirty) = (false, true);
            if !matches!(outcome, Outcome::Stored | Outcome::Unchanged) {
                entry.reported = None;
            }
        }
    }

    fn status(
        &self,
        PolicyEntry { policy, deleted, reported, .. }: &PolicyEntry,
        now: Timestamp,
    ) -> CleanupPolicyStatus {
        let conditions = reported.as_ref().unwrap_or(&policy.status).conditions.clone();
        let mut status = CleanupPolicyStatus { conditions, deleted: *deleted, ..Default::default() };
        let mut holds = BTreeMap::<&str, u32>::new();
        let name = Some(&*policy.revision.key.name);
        for (count_key, count) in self.index.counts.iter().filter(|(count_key, _)| count_key.policy.as_deref() == name)
        {
            status.matched += count;
            match count_key.state {
                CleanupState::Kept => {}
                CleanupState::Waiting => status.waiting += count,
                CleanupState::Due => status.due += count,
                CleanupState::Deleting => status.deleting += count,
                CleanupState::Held(reason) => *holds.entry(reason).or_default() += count,
            }
        }
        status.held = holds.values().sum();
        status.holds = holds.into_iter().map(|(reason, count)| HoldCount { reason: reason.into(), count }).collect();

        let (is_ready, reason, message) = match (&policy.rules, &self.global_holds.policies) {
            (Err(error), _) => (false, "PolicyUnreadable", unreadable(error, policy.dry_run)),
            (Ok(_), Some(PolicyHold::Unreadable(other))) if !policy.dry_run => {
                (false, "Held", format!("Nothing is deleted by policy, because the policy {other} cannot be read"))
            }
            (Ok(_), Some(PolicyHold::NotListed(kind, view))) if !policy.dry_run => {
                let why = if *view == View::Forbidden { "berth-ttl may not list" } else { "berth-ttl cannot list" };
                (false, "Held", format!("Nothing is deleted by policy, because {why} {}", kind.plural))
            }
            (Ok(rules), _) => (true, if policy.dry_run { "DryRun" } else { "Active" }, self.notes(rules)),
        };
        Stamp { now, generation: policy.generation }.set(
            &mut status.conditions,
            "Ready",
            is_ready.into(),
            reason,
            &message,
        );
        let kinds = policy.rules.iter().flat_map(|rules| self.kind_states(rules));
        status.kinds =
            kinds.map(|((group, kind), state)| KindStatus { group, kind, state: state.as_str().into() }).collect();
        status
    }

    /// The message of a usable policy's Ready condition. It names kinds that are not treated as the policy's author may
    /// expect.
    fn notes(&self, rules: &Rules) -> String {
        let name = |group: &str, kind: &str| format!("{kind}.{group}").trim_end_matches('.').to_owned();
        let is_usual = |state| {
            state == KindState::Watched
                || (rules.spec.kinds.is_none() && matches!(state, KindState::Missing | KindState::Ignored))
        };
        let unusual = self.kind_states(rules).into_iter().filter(|(_, state)| !is_usual(*state));
        let unusual = unusual
            .map(|((group, kind), state)| format!("{} is {}", name(&group, &kind), state.as_str().to_lowercase()));
        let overruled = rules.kinds().filter(|(group, kind, lifecycle)| {
            let entry = self.catalog.get(&(Name::from(*group), Name::from(*kind)));
            lifecycle.is_some() && matches!(entry, Some(CatalogEntry::Watched { custom: None, .. }))
        });
        let overruled = overruled.map(|(group, kind, _)| {
            format!("berth has built-in rules for {}, so this policy's lifecycle for it is ignored", name(group, kind))
        });
        unusual.chain(overruled).collect::<Vec<_>>().join("; ")
    }

    fn kind_states(&self, rules: &Rules) -> BTreeMap<(Name, Name), KindState> {
        let state = |(group, kind, lifecycle): (&str, &str, _)| {
            let key = (group.into(), kind.into());
            let state =
                self.catalog.get(&key).map_or(KindState::Missing, |entry| self.kind_state(entry, rules, lifecycle));
            (key, state)
        };
        rules.kinds().map(state).collect()
    }

    fn kind_state(&self, entry: &CatalogEntry, rules: &Rules, lifecycle: Option<&CustomLifecycle>) -> KindState {
        let kind = match entry {
            CatalogEntry::Pending | CatalogEntry::Missing => return KindState::Missing,
            CatalogEntry::Ignored => return KindState::Ignored,
            CatalogEntry::Unknown => return KindState::Unknown,
            CatalogEntry::Conflicting => return KindState::Conflicting,
            CatalogEntry::Watched { is_dry_run_only: true, .. } if !rules.spec.dry_run => return KindState::Unknown,
            CatalogEntry::Watched { custom: Some(used), .. } if lifecycle.is_some_and(|own| own != used) => {
                return KindState::Conflicting;
            }
            CatalogEntry::Watched { watched, .. } => watched.kind,
        };
        let is_seen = |view| self.views.get(kind).is_some_and(|views| views.values().any(|it| *it == view));
        let problems = [
            (View::Forbidden, KindState::Forbidden),
            (View::Failing, KindState::Failing),
            (View::Absent, KindState::Missing),
        ];
        problems.into_iter().find(|(view, _)| is_seen(*view)).map_or(KindState::Watched, |(_, state)| state)
    }
}

fn unreadable(error: &str, is_dry_run: bool) -> String {
    let effect = if is_dry_run { "" } else { ", so nothing is deleted by any policy" };
    format!("This policy cannot be read{effect}: {error}")
}
