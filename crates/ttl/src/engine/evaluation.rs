//! Evaluation of each object that has changed or whose timer has fired, which keeps the [`Index`] up to date.

use std::sync::Arc;

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::NAMESPACE;
use berth_api::meta::{Kind, ObjectReference};
use berth_core::view::View;
use berth_core::write::Event;
use berth_core::{LEDGER_WAIT_LIMIT, after};
use jiff::Timestamp;

use super::due_queues::DueQueueKind;
use super::history::HistoryPosition;
use super::index::{CountKey, Evaluation, Index};
use super::{Action, Engine, ObjectEntry, ObjectId};
use crate::catalog;
use crate::decision::{self, Clock, Decision, DecisionInputs};
use crate::hold::Hold;
use crate::policy::{self, Rules};
use crate::record::Ttl;

/// The entries of [`ObjectEntry::reported`] that are not Event reasons.
const CONFLICT: &str = "conflict";
pub(super) const WOULD_DELETE: [&str; 2] = ["would delete", "a dry-run policy would delete"];

/// The conditions that hold the deletion of many objects at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct GlobalHolds {
    is_skewed: bool,
    /// Why no policy may delete anything at present, if that is so.
    pub policies: Option<PolicyHold>,
}

/// A reason why no policy may delete anything: one that is unknown might be the one that protects an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PolicyHold {
    Unreadable(Arc<str>),
    NotListed(Kind, View),
}

impl Engine {
    pub(super) fn evaluate_changes(&mut self, clock: Clock) {
        self.policy_changes.advance(clock.now);
        let global_holds = GlobalHolds { is_skewed: !clock.is_trusted(), policies: self.policy_hold() };
        if self.is_outdated || global_holds != self.global_holds {
            (self.index, self.global_holds, self.is_outdated) = (Index::default(), global_holds, false);
            for (id, entry) in &mut self.entries {
                (entry.evaluation, entry.dry_run_evaluation) = (None, None);
                self.index.delay_queue.schedule_now(*id);
            }
            self.reporting.is_dirty = true;
        }
        while let Some(id) = self.index.delay_queue.pop_due(clock.now) {
            self.evaluate(id, clock);
        }
    }

    fn policy_hold(&self) -> Option<PolicyHold> {
        let real = || self.policies.iter().filter(|(_, entry)| !entry.policy.dry_run);
        let needs_labels = self.rules().any(|rules| !rules.spec.dry_run && rules.needs_namespace_labels());
        let unlisted = |kind| {
            let view = self.view(kind, "");
            (!matches!(view, View::Following | View::Absent)).then_some(PolicyHold::NotListed(kind, view))
        };
        (real().find(|(_, entry)| entry.policy.rules.is_err()).map(|(name, _)| PolicyHold::Unreadable(name.clone())))
            .or_else(|| unlisted(CLEANUP_POLICY))
            .or_else(|| unlisted(NAMESPACE).filter(|_| needs_labels))
    }

    /// Evaluates one object under its real rule and under any dry-run policy, and updates the index.
    pub(super) fn evaluate(&mut self, id: ObjectId, clock: Clock) {
        let Some(mut entry) = self.entries.remove(&id) else { return };
        self.index.delay_queue.cancel(&id);
        self.reporting.is_dirty = true;
        let (kind, record) = (entry.kind, &entry.record);
        let is_real = self
            .catalog
            .values()
            .any(|it| matches!(it, catalog::CatalogEntry::Watched { watched, is_dry_run_only: false, .. } if watched.kind == kind));
        let real = self.rules().filter(|rules| is_real && !rules.spec.dry_run);
        let policy = policy::winner(real, kind, record, &self.namespaces).cloned();
        let candidates = self.rules().filter(|rules| is_real || rules.spec.dry_run);
        let dry_run_policy =
            policy::winner(candidates, kind, record, &self.namespaces).filter(|it| it.spec.dry_run).cloned();
        let has_rule = policy.is_some() || (is_real && !matches!(record.ttl, Ttl::Unset { .. }));

        let old = entry.evaluation.take();
        entry.evaluation = self.evaluate_under(id, &mut entry, old, has_rule.then_some(policy.as_deref()), clock);
        let old = entry.dry_run_evaluation.take().map(|evaluation| *evaluation);
        entry.dry_run_evaluation =
            self.evaluate_under(id, &mut entry, old, dry_run_policy.as_deref().map(Some), clock).map(Box::new);
        if is_real {
            let event = entry.record.conflict(kind);
            self.emit_once(&mut entry, CONFLICT, event);
        }
        self.entries.insert(id, entry);
    }

    /// Evaluates an object under one rule, and updates the index. `under` is `None` if no rule applies, and
    /// `Some(None)` if the object's own TTL does.
    fn evaluate_under(
        &mut self,
        id: ObjectId,
        entry: &mut ObjectEntry,
        old: Option<Evaluation>,
        under: Option<Option<&Rules>>,
        clock: Clock,
    ) -> Option<Evaluation> {
        let old_position =
            old.and_then(|evaluation| self.index.remove(id, &entry.record.revision.key.namespace, evaluation));
        let position =
            under.flatten().and_then(|policy| HistoryPosition::of(id, entry.kind, &entry.record, policy, clock.now));
        let is_surplus = self.index.move_in_history(old_position.as_deref(), position.as_ref());
        let policy = under?;
        let is_dry_run_only = policy.is_some_and(|policy| policy.spec.dry_run);
        let inputs = DecisionInputs { policy, is_surplus, stuck_after: self.settings.stuck_after };
        let (decision, queued) = match decision::decide(&entry.record, &inputs, clock.now) {
            due @ Decision::Delete { due_at, .. } => self.enqueue(id, entry, due, due_at, policy, clock),
            other => (other, None),
        };
        if let Some(time) = decision.review_at() {
            self.index.delay_queue.schedule(id, time);
        }
        if let Decision::Hold(hold, _) = &decision
            && !is_dry_run_only
        {
            self.emit_once(entry, hold.reason(), hold.event(ObjectReference::to(entry.kind, &entry.record.revision)));
        }
        let count_key = CountKey {
            policy: policy.map(|policy| policy.name.clone()),
            is_dry_run: is_dry_run_only || self.settings.dry_run,
            kind: entry.kind,
            state: decision.state(),
        };
        let evaluation = Evaluation { count_key, position: position.map(Box::new), queued };
        self.index.insert(id, &entry.record.revision.key.namespace, &evaluation);
        Some(evaluation)
    }

    /// Checks a due object against the holds. Returns the final decision and, if it may be deleted, its place in a
    /// queue.
    fn enqueue(
        &mut self,
        id: ObjectId,
        entry: &ObjectEntry,
        due: Decision,
        due_at: Timestamp,
        policy: Option<&Rules>,
        clock: Clock,
    ) -> (Decision, Option<(DueQueueKind, Timestamp)>) {
        let revision = &entry.record.revision;
        let is_dry_run_only = policy.is_some_and(|policy| policy.spec.dry_run);
        let hold = match &self.global_holds.policies {
            _ if self.view(entry.kind, &revision.key.namespace) != View::Following => Some(Hold::NotListed),
            _ if is_dry_run_only => None,
            _ if entry.accepted.is_some() => return (Decision::Deleting { stuck_at: None }, None),
            _ if self.global_holds.is_skewed => Some(Hold::ClockSkew(clock.skew)),
            Some(PolicyHold::Unreadable(_)) if policy.is_some() => Some(Hold::PolicyUnreadable),
            Some(PolicyHold::NotListed(..)) if policy.is_some() => Some(Hold::NotListed),
            _ => None,
        };
        if let Some(hold) = hold {
            return (Decision::Hold(hold, None), None);
        }
        if is_dry_run_only || self.settings.dry_run {
            let is_reported = entry.reported.contains(&WOULD_DELETE[usize::from(is_dry_run_only)]);
            return (due, (!is_reported).then_some((DueQueueKind::DryRun, due_at)));
        }
        let is_unbooked = self.booked_through.is_some_and(|through| Some(through) < entry.record.finished_at());
        let deadline = after(due_at, LEDGER_WAIT_LIMIT);
        if entry.record.is_queued && is_unbooked && clock.now < deadline {
            self.awaiting_ledger.insert(id);
            return (Decision::Hold(Hold::AwaitingLedger, Some(deadline)), None);
        }
        if let Decision::Delete { rule, .. } = due
            && let Some(until) = self.policy_changes.holds_until(entry.kind, &entry.record, rule, &self.namespaces)
        {
            return (Decision::Hold(Hold::PoliciesSettling, Some(until)), None);
        }
        let refusal = entry.failure.as_ref().and_then(|failure| failure.refusal.clone());
        let decision = refusal.map_or(due, |answer| Decision::Hold(Hold::Refused(answer), None));
        // A retry goes to the back of the queue, so that an object that cannot be deleted does not starve the others.
        let turn = entry.failure.as_ref().map_or(due_at, |failure| failure.retry_at);
        if entry.failure.is_some() && turn > clock.now {
            self.index.delay_queue.schedule(id, turn);
            return (decision, None);
        }
        let queue_kind = if policy.is_some() { DueQueueKind::ByPolicy } else { DueQueueKind::OwnTtl };
        (decision, (!self.in_flight.contains_key(&revision.uid)).then_some((queue_kind, turn)))
    }

    fn emit_once(&mut self, entry: &mut ObjectEntry, mark: &'static str, event: Option<Event>) {
        if let Some(event) = event.filter(|_| !entry.reported.contains(&mark)) {
            entry.reported.push(mark);
            self.actions.push(Action::EmitEvent(event));
        }
    }
}
