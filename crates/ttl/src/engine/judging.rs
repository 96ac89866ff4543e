//! Brings the books up to date with each object that has changed, or whose timer has fired.

use std::sync::Arc;

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::NAMESPACE;
use berth_api::meta::{Kind, ObjectReference};
use berth_core::view::View;
use berth_core::write::Event;
use berth_core::{LEDGER_PATIENCE, after};
use jiff::Timestamp;

use super::books::{Books, Claim, Figure};
use super::history::Seat;
use super::lines::Line;
use super::{Action, Engine, Entry, Serial};
use crate::catalog;
use crate::hold::Hold;
use crate::policy::{self, Rules};
use crate::record::Ttl;
use crate::verdict::{self, Clock, Terms, Verdict};

/// Marks among the reasons in [`Entry::said`].
const CONFLICT: &str = "conflict";
pub(super) const WOULD_DELETE: [&str; 2] = ["would delete", "a dry-run policy would delete"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Gates {
    is_skewed: bool,
    /// Why nothing is deleted by policy.
    pub policies: Option<Closure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Closure {
    Unreadable(Arc<str>),
    NotListed(Kind, View),
}

impl Engine {
    pub(super) fn judge_changes(&mut self, clock: Clock) {
        self.policy_changes.advance(clock.now);
        let gates = Gates { is_skewed: !clock.is_trusted(), policies: self.closure() };
        if self.is_outdated || gates != self.gates {
            (self.books, self.gates, self.is_outdated) = (Books::default(), gates, false);
            for (serial, entry) in &mut self.entries {
                (entry.claim, entry.trial) = (None, None);
                self.books.agenda.schedule_now(*serial);
            }
            self.reporting.is_wanted = true;
        }
        while let Some(serial) = self.books.agenda.pop_due(clock.now) {
            self.judge(serial, clock);
        }
    }

    fn closure(&self) -> Option<Closure> {
        let real = || self.policies.iter().filter(|(_, entry)| !entry.policy.dry_run);
        let needs_labels = self.rules().any(|rules| !rules.spec.dry_run && rules.needs_namespace_labels());
        let unlisted = |kind| {
            let view = self.view(kind, "");
            (!matches!(view, View::Following | View::Absent)).then_some(Closure::NotListed(kind, view))
        };
        (real().find(|(_, entry)| entry.policy.rules.is_err()).map(|(name, _)| Closure::Unreadable(name.clone())))
            .or_else(|| unlisted(CLEANUP_POLICY))
            .or_else(|| unlisted(NAMESPACE).filter(|_| needs_labels))
    }

    pub(super) fn judge(&mut self, serial: Serial, clock: Clock) {
        let Some(mut entry) = self.entries.remove(&serial) else { return };
        self.books.agenda.cancel(&serial);
        self.reporting.is_wanted = true;
        let (kind, record) = (entry.kind, &entry.record);
        let is_real = self
            .catalog
            .values()
            .any(|it| matches!(it, catalog::Entry::Watched { watched, is_trial: false, .. } if watched.kind == kind));
        let real = self.rules().filter(|rules| is_real && !rules.spec.dry_run);
        let policy = policy::winner(real, kind, record, &self.namespaces).cloned();
        let contenders = self.rules().filter(|rules| is_real || rules.spec.dry_run);
        let trial = policy::winner(contenders, kind, record, &self.namespaces).filter(|it| it.spec.dry_run).cloned();
        let is_claimed = policy.is_some() || (is_real && !matches!(record.ttl, Ttl::Unset { .. }));

        let old = entry.claim.take();
        entry.claim = self.claim(serial, &mut entry, old, is_claimed.then_some(policy.as_deref()), clock);
        let old = entry.trial.take().map(|claim| *claim);
        entry.trial = self.claim(serial, &mut entry, old, trial.as_deref().map(Some), clock).map(Box::new);
        if is_real {
            let event = entry.record.conflict(kind);
            self.say_once(&mut entry, CONFLICT, event);
        }
        self.entries.insert(serial, entry);
    }

    /// `under` is `None` if nothing claims the object, and `Some(None)` if its own TTL does.
    fn claim(
        &mut self,
        serial: Serial,
        entry: &mut Entry,
        old: Option<Claim>,
        under: Option<Option<&Rules>>,
        clock: Clock,
    ) -> Option<Claim> {
        let old_seat = old.and_then(|claim| self.books.strike(serial, &entry.record.revision.key.namespace, claim));
        let seat = under.flatten().and_then(|policy| Seat::of(serial, entry.kind, &entry.record, policy, clock.now));
        let is_surplus = self.books.reseat(old_seat.as_deref(), seat.as_ref());
        let policy = under?;
        let is_trial = policy.is_some_and(|policy| policy.spec.dry_run);
        let terms = Terms { policy, is_surplus, stuck_after: self.settings.stuck_after };
        let (verdict, queued) = match verdict::judge(&entry.record, &terms, clock.now) {
            due @ Verdict::Delete { due_at, .. } => self.queue(serial, entry, due, due_at, policy, clock),
            other => (other, None),
        };
        if let Some(time) = verdict.review_at() {
            self.books.agenda.schedule(serial, time);
        }
        if let Verdict::Hold(hold, _) = &verdict
            && !is_trial
        {
            self.say_once(entry, hold.reason(), hold.event(ObjectReference::to(entry.kind, &entry.record.revision)));
        }
        let figure = Figure {
            policy: policy.map(|policy| policy.name.clone()),
            is_dry_run: is_trial || self.settings.dry_run,
            kind: entry.kind,
            standing: verdict.standing(),
        };
        let claim = Claim { figure, seat: seat.map(Box::new), queued };
        self.books.enter(serial, &entry.record.revision.key.namespace, &claim);
        Some(claim)
    }

    /// What comes of an object that is due, and its place in line if it gets one.
    fn queue(
        &mut self,
        serial: Serial,
        entry: &Entry,
        due: Verdict,
        due_at: Timestamp,
        policy: Option<&Rules>,
        clock: Clock,
    ) -> (Verdict, Option<(Line, Timestamp)>) {
        let revision = &entry.record.revision;
        let is_trial = policy.is_some_and(|policy| policy.spec.dry_run);
        let hold = match &self.gates.policies {
            _ if self.view(entry.kind, &revision.key.namespace) != View::Following => Some(Hold::NotListed),
            _ if is_trial => None,
            _ if entry.accepted.is_some() => return (Verdict::Deleting { stuck_at: None }, None),
            _ if self.gates.is_skewed => Some(Hold::ClockSkew(clock.skew)),
            Some(Closure::Unreadable(_)) if policy.is_some() => Some(Hold::PolicyUnreadable),
            Some(Closure::NotListed(..)) if policy.is_some() => Some(Hold::NotListed),
            _ => None,
        };
        if let Some(hold) = hold {
            return (Verdict::Hold(hold, None), None);
        }
        if is_trial || self.settings.dry_run {
            let is_told = entry.said.contains(&WOULD_DELETE[usize::from(is_trial)]);
            return (due, (!is_told).then_some((Line::DryRun, due_at)));
        }
        let is_unbooked = self.booked_through.is_some_and(|through| Some(through) < entry.record.finished_at());
        let deadline = after(due_at, LEDGER_PATIENCE);
        if entry.record.is_queued && is_unbooked && clock.now < deadline {
            self.awaiting_ledger.insert(serial);
            return (Verdict::Hold(Hold::AwaitingLedger, Some(deadline)), None);
        }
        if let Verdict::Delete { rule, .. } = due
            && let Some(until) = self.policy_changes.holds_until(entry.kind, &entry.record, rule, &self.namespaces)
        {
            return (Verdict::Hold(Hold::PoliciesSettling, Some(until)), None);
        }
        let refusal = entry.failure.as_ref().and_then(|failure| failure.refusal.clone());
        let verdict = refusal.map_or(due, |answer| Verdict::Hold(Hold::Refused(answer), None));
        // A retry goes to the back of the line, so that what cannot be deleted starves nothing.
        let turn = entry.failure.as_ref().map_or(due_at, |failure| failure.retry_at);
        if entry.failure.is_some() && turn > clock.now {
            self.books.agenda.schedule(serial, turn);
            return (verdict, None);
        }
        let line = if policy.is_some() { Line::ByPolicy } else { Line::OwnTtl };
        (verdict, (!self.in_flight.contains_key(&revision.uid)).then_some((line, turn)))
    }

    fn say_once(&mut self, entry: &mut Entry, mark: &'static str, event: Option<Event>) {
        if let Some(event) = event.filter(|_| !entry.said.contains(&mark)) {
            entry.said.push(mark);
            self.actions.push(Action::Announce(event));
        }
    }
}
