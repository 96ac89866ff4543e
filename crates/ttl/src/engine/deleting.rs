//! Takes what is due from the lines, at the pace, and books how each delete ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::Name;
use berth_core::after;
use berth_core::delay_queue::backoff;
use berth_core::write::Outcome;
use jiff::{SignedDuration, Timestamp};

use super::books::Claim;
use super::judging::WOULD_DELETE;
use super::lines::Line;
use super::{Action, Deletion, Engine, Entry, Serial};
use crate::verdict::{self, Clock, Terms, Verdict};

/// How long it counts that the server was found to have the same policies. No precondition can check that.
const CONFIRMED_FOR: SignedDuration = SignedDuration::from_secs(1);
const RECONFIRM_AFTER: SignedDuration = SignedDuration::from_millis(500);

pub(super) struct Failure {
    count: u32,
    pub retry_at: Timestamp,
    pub refusal: Option<String>,
}

#[derive(Default)]
pub(super) struct Confirmation {
    /// When the last answer came, and whether it agreed.
    answer: Option<(Timestamp, bool)>,
    is_under_way: bool,
}

impl Confirmation {
    pub(super) fn void(&mut self) {
        self.answer = None;
    }

    fn is_within(&self, span: SignedDuration, now: Timestamp) -> Option<bool> {
        self.answer.filter(|(at, _)| (*at..after(*at, span)).contains(&now)).map(|(_, agreed)| agreed)
    }
}

impl Engine {
    /// Returns when to go on.
    pub(super) fn delete_due(&mut self, clock: Clock, can_start: &dyn Fn(&Name) -> bool) -> Option<Timestamp> {
        while let Some(serial) = self.books.lines.first(&[Line::DryRun], &|_| true) {
            self.rehearse(serial, clock);
        }
        let by_policy = self.books.lines.first(&[Line::ByPolicy], can_start);
        let confirm_at = by_policy.and_then(|_| self.keep_confirmed(clock.now));
        let is_confirmed = self.confirmation.is_within(CONFIRMED_FOR, clock.now) == Some(true);
        let lines: &[Line] = if is_confirmed { &[Line::OwnTtl, Line::ByPolicy] } else { &[Line::OwnTtl] };
        while let Some(serial) = self.books.lines.first(lines, can_start) {
            if let Err(turn) = self.pace.take(clock.now) {
                return confirm_at.into_iter().chain([turn]).min();
            }
            let entry = self.entries.get(&serial);
            let Some(deletion) = entry.and_then(|it| self.deletion(it, it.claim.as_ref()?, clock.now)) else {
                self.judge(serial, clock);
                continue;
            };
            self.books.lines.end_turn_of(&deletion.target.key.namespace);
            self.in_flight.insert(deletion.target.uid.clone(), deletion.clone());
            self.actions.push(Action::Delete(deletion));
            self.judge(serial, clock);
            break;
        }
        confirm_at
    }

    fn rehearse(&mut self, serial: Serial, clock: Clock) {
        let mut marks = Vec::new();
        if let Some(entry) = self.entries.get(&serial) {
            for (claim, mark) in [entry.claim.as_ref(), entry.trial.as_deref()].into_iter().zip(WOULD_DELETE) {
                let claim = claim.filter(|claim| matches!(claim.queued, Some((Line::DryRun, _))));
                if let Some(deletion) = claim.and_then(|claim| self.deletion(entry, claim, clock.now)) {
                    self.actions.push(Action::WouldDelete(deletion));
                    marks.push(mark);
                }
            }
        }
        self.entries.entry(serial).and_modify(|entry| entry.said.extend(marks));
        self.judge(serial, clock);
    }

    /// Judges once more, since the clock may have been set back while the object stood in line.
    fn deletion(&self, entry: &Entry, claim: &Claim, now: Timestamp) -> Option<Deletion> {
        let Verdict::Delete { due_at, rule } = self.verdict(entry, claim, now) else { return None };
        let (target, outcome) = (entry.record.revision.clone(), entry.record.outcome());
        Some(Deletion { kind: entry.kind, target, outcome, rule, policy: claim.figure.policy.clone(), due_at })
    }

    /// Without what holds many objects at once.
    pub(super) fn verdict(&self, entry: &Entry, claim: &Claim, now: Timestamp) -> Verdict {
        let name = claim.figure.policy.as_ref();
        let policy = name.and_then(|name| self.policies.get(&**name)?.policy.rules.as_deref().ok());
        let is_surplus = claim.seat.as_ref().is_some_and(|seat| self.books.is_surplus(seat));
        verdict::judge(&entry.record, &Terms { policy, is_surplus, stuck_after: self.settings.stuck_after }, now)
    }

    fn keep_confirmed(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.confirmation.is_within(RECONFIRM_AFTER, now).is_some() {
            return self.confirmation.answer.map(|(at, _)| after(at, RECONFIRM_AFTER));
        }
        if !std::mem::replace(&mut self.confirmation.is_under_way, true) {
            self.actions.push(Action::ConfirmPolicies);
        }
        None
    }

    /// The UID and generation of each policy on the server, or `None` if they could not be listed.
    pub fn confirm_policies(&mut self, listed: Option<BTreeSet<(Arc<str>, i64)>>, now: Timestamp) {
        let known = self.policies.values().map(|entry| (entry.policy.revision.uid.clone(), entry.policy.generation));
        self.confirmation = Confirmation { answer: Some((now, listed == Some(known.collect()))), is_under_way: false };
    }

    /// `answer` is what the server said, if it did not accept.
    pub fn settle_delete(&mut self, uid: &str, outcome: Outcome, answer: String, now: Timestamp) {
        let Some(deletion) = self.in_flight.remove(uid) else { return };
        let serial = self.serial(deletion.kind, &deletion.target.key);
        let entry = serial.and_then(|serial| self.entries.get_mut(&serial));
        match entry.filter(|entry| *entry.record.revision.uid == *uid) {
            None if outcome == Outcome::Stored => self.count_gone(deletion),
            Some(entry) if outcome == Outcome::Stored => {
                (entry.accepted, entry.failure) = (Some(deletion.into()), None);
            }
            // A conflict is retried too, in case it came from a webhook; otherwise the newer version gets here first.
            Some(entry) if entry.record.revision == deletion.target => {
                let count = entry.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
                let refusal = (outcome == Outcome::Refused).then_some(answer);
                // A refusal may hold for a whole backlog, and for long.
                let delay = backoff(count) * if refusal.is_some() { 1 << count.saturating_sub(8).min(5) } else { 1 };
                entry.failure = Some(Box::new(Failure { count, retry_at: after(now, delay), refusal }));
            }
            _ => {}
        }
        serial.into_iter().for_each(|serial| self.books.agenda.schedule_now(serial));
    }

    pub(super) fn count_gone(&mut self, deletion: Deletion) {
        if let Some(entry) = deletion.policy.as_ref().and_then(|name| self.policies.get_mut(&**name)) {
            entry.deleted = entry.deleted.saturating_add(1);
            self.reporting.is_wanted = true;
        }
        self.actions.push(Action::Gone(deletion));
    }
}
