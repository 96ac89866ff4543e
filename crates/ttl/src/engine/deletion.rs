//! Deletion of due objects at the configured rate, and the handling of each delete's result.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::Name;
use berth_core::after;
use berth_core::delay_queue::backoff;
use berth_core::write::Outcome;
use jiff::{SignedDuration, Timestamp};

use super::due_queues::DueQueueKind;
use super::evaluation::WOULD_DELETE;
use super::index::Evaluation;
use super::{Action, Deletion, Engine, ObjectEntry, ObjectId};
use crate::decision::{self, Clock, Decision, DecisionInputs};

/// How long a check that the API server has the same policies as the cache stays valid. The check is needed because a
/// delete's preconditions cannot cover the policies.
const CONFIRMED_FOR: SignedDuration = SignedDuration::from_secs(1);
const RECONFIRM_AFTER: SignedDuration = SignedDuration::from_millis(500);

/// The backoff of an object whose deletes have failed.
pub(super) struct DeleteFailure {
    count: u32,
    pub retry_at: Timestamp,
    pub refusal: Option<String>,
}

/// The state of the check that the API server has the same policies as the cache.
#[derive(Default)]
pub(super) struct PolicyConfirmation {
    /// When the last list of policies arrived, and whether it matched the cache.
    answer: Option<(Timestamp, bool)>,
    is_under_way: bool,
}

impl PolicyConfirmation {
    pub(super) fn invalidate(&mut self) {
        self.answer = None;
    }

    fn is_within(&self, span: SignedDuration, now: Timestamp) -> Option<bool> {
        self.answer.filter(|(at, _)| (*at..after(*at, span)).contains(&now)).map(|(_, agreed)| agreed)
    }
}

impl Engine {
    /// Reports what a dry run would delete, and starts at most one real delete. Returns when to be called again.
    pub(super) fn delete_due(&mut self, clock: Clock, can_start: &dyn Fn(&Name) -> bool) -> Option<Timestamp> {
        while let Some(id) = self.index.due_queues.first(&[DueQueueKind::DryRun], &|_| true) {
            self.report_dry_run(id, clock);
        }
        let by_policy = self.index.due_queues.first(&[DueQueueKind::ByPolicy], can_start);
        let confirm_at = by_policy.and_then(|_| self.keep_confirmed(clock.now));
        let is_confirmed = self.confirmation.is_within(CONFIRMED_FOR, clock.now) == Some(true);
        let queue_kinds: &[DueQueueKind] =
            if is_confirmed { &[DueQueueKind::OwnTtl, DueQueueKind::ByPolicy] } else { &[DueQueueKind::OwnTtl] };
        while let Some(id) = self.index.due_queues.first(queue_kinds, can_start) {
            if let Err(turn) = self.rate_limiter.take(clock.now) {
                return confirm_at.into_iter().chain([turn]).min();
            }
            let entry = self.entries.get(&id);
            let Some(deletion) = entry.and_then(|it| self.deletion(it, it.evaluation.as_ref()?, clock.now)) else {
                self.evaluate(id, clock);
                continue;
            };
            self.index.due_queues.end_turn_of(&deletion.target.key.namespace);
            self.in_flight.insert(deletion.target.uid.clone(), deletion.clone());
            self.actions.push(Action::Delete(deletion));
            self.evaluate(id, clock);
            break;
        }
        confirm_at
    }

    fn report_dry_run(&mut self, id: ObjectId, clock: Clock) {
        let mut marks = Vec::new();
        if let Some(entry) = self.entries.get(&id) {
            for (evaluation, mark) in
                [entry.evaluation.as_ref(), entry.dry_run_evaluation.as_deref()].into_iter().zip(WOULD_DELETE)
            {
                let evaluation =
                    evaluation.filter(|evaluation| matches!(evaluation.queued, Some((DueQueueKind::DryRun, _))));
                if let Some(deletion) = evaluation.and_then(|evaluation| self.deletion(entry, evaluation, clock.now)) {
                    self.actions.push(Action::WouldDelete(deletion));
                    marks.push(mark);
                }
            }
        }
        self.entries.entry(id).and_modify(|entry| entry.reported.extend(marks));
        self.evaluate(id, clock);
    }

    /// The deletion of a queued object, if it is still due. It is decided once more, since the clock may have been set
    /// back while the object was queued.
    fn deletion(&self, entry: &ObjectEntry, evaluation: &Evaluation, now: Timestamp) -> Option<Deletion> {
        let Decision::Delete { due_at, rule } = self.decide(entry, evaluation, now) else { return None };
        let record = &entry.record;
        Some(Deletion {
            kind: entry.kind,
            target: record.revision.clone(),
            outcome: record.outcome(),
            finished_at: record.finished_at(),
            run_seconds: record.run_seconds,
            rule,
            policy: evaluation.count_key.policy.clone(),
            due_at,
        })
    }

    /// The decision on one object, ignoring the holds that apply to many objects at once, such as clock skew.
    pub(super) fn decide(&self, entry: &ObjectEntry, evaluation: &Evaluation, now: Timestamp) -> Decision {
        let name = evaluation.count_key.policy.as_ref();
        let policy = name.and_then(|name| self.policies.get(&**name)?.policy.rules.as_deref().ok());
        let is_surplus = evaluation.position.as_ref().is_some_and(|position| self.index.is_surplus(position));
        decision::decide(
            &entry.record,
            &DecisionInputs { policy, is_surplus, stuck_after: self.settings.stuck_after },
            now,
        )
    }

    /// Asks for the policies to be listed again if the last check is getting old. Returns when the next check is due.
    fn keep_confirmed(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.confirmation.is_within(RECONFIRM_AFTER, now).is_some() {
            return self.confirmation.answer.map(|(at, _)| after(at, RECONFIRM_AFTER));
        }
        if !std::mem::replace(&mut self.confirmation.is_under_way, true) {
            self.actions.push(Action::ConfirmPolicies);
        }
        None
    }

    /// Takes the result of [`Action::ConfirmPolicies`]: the UID and generation of each policy on the API server, or
    /// `None` if the list failed.
    pub fn confirm_policies(&mut self, listed: Option<BTreeSet<(Arc<str>, i64)>>, now: Timestamp) {
        let known = self.policies.values().map(|entry| (entry.policy.revision.uid.clone(), entry.policy.generation));
        self.confirmation =
            PolicyConfirmation { answer: Some((now, listed == Some(known.collect()))), is_under_way: false };
    }

    /// Takes the result of [`Action::Delete`]. `answer` is the API server's error message, if there was one.
    pub fn complete_delete(&mut self, uid: &str, outcome: Outcome, answer: String, now: Timestamp) {
        let Some(deletion) = self.in_flight.remove(uid) else { return };
        let id = self.id(deletion.kind, &deletion.target.key);
        let entry = id.and_then(|id| self.entries.get_mut(&id));
        match entry.filter(|entry| *entry.record.revision.uid == *uid) {
            None if outcome == Outcome::Stored => self.count_gone(deletion),
            Some(entry) if outcome == Outcome::Stored => {
                (entry.accepted, entry.failure) = (Some(deletion.into()), None);
            }
            // A conflict is retried too, in case a webhook returned it. After a real conflict, the newer version
            // arrives before the retry.
            Some(entry) if entry.record.revision == deletion.target => {
                let count = entry.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
                let refusal = (outcome == Outcome::Refused).then_some(answer);
                // Back off further after a refusal, which may affect a whole backlog for a long time.
                let delay = backoff(count) * if refusal.is_some() { 1 << count.saturating_sub(8).min(5) } else { 1 };
                entry.failure = Some(Box::new(DeleteFailure { count, retry_at: after(now, delay), refusal }));
            }
            _ => {}
        }
        if let Some(id) = id {
            self.index.delay_queue.schedule_now(id);
        }
    }

    pub(super) fn count_gone(&mut self, deletion: Deletion) {
        if let Some(entry) = deletion.policy.as_ref().and_then(|name| self.policies.get_mut(&**name)) {
            entry.deleted = entry.deleted.saturating_add(1);
            self.reporting.is_dirty = true;
        }
        self.actions.push(Action::Gone(deletion));
    }
}
