//! How far the tasks for one Workload or check have got. Losing it, as in a restart, only makes some of them repeat.

use std::collections::BTreeSet;

use berth_api::meta::Key;
use berth_core::after;
use berth_core::delay_queue::backoff;
use berth_core::write::Outcome;
use berth_workload::action::Subject;
use jiff::{SignedDuration, Timestamp};

use crate::blueprint::Blueprint;
use crate::order::Order;
use crate::task::TaskResult;

/// How long to wait for a stored write to arrive through a watch, before going on without it.
const WATCH_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// The preparation of one request.
pub(crate) struct Preparation {
    pub order: Order,
    /// Its objects, or why they cannot be made.
    pub blueprint: Result<Blueprint, String>,
    /// The templates that have been created from this blueprint. Any other of their names could hold anything.
    pub created: BTreeSet<Key>,
    /// Why the last creation was refused.
    pub refusal: Option<String>,
}

/// What a task is for, as far as its result needs that.
pub(crate) enum Purpose {
    Reading(Box<Order>),
    Creating(Subject),
    Writing,
}

/// The one task that is under way for an object, or the wait that follows it.
#[derive(Default)]
pub(crate) struct Progress {
    pub preparation: Option<Box<Preparation>>,
    /// The object whose next version ends the wait.
    pub awaited: Option<Subject>,
    in_flight: Option<Purpose>,
    not_before: Option<Timestamp>,
    failures: u32,
}

impl Progress {
    pub(crate) fn is_waiting(&self, now: Timestamp) -> bool {
        self.in_flight.is_some() || self.not_before.is_some_and(|time| now < time)
    }

    pub(crate) fn begin(&mut self, purpose: Purpose) {
        if let (Purpose::Creating((_, key)), Some(preparation)) = (&purpose, &mut self.preparation) {
            preparation.created.remove(key);
        }
        self.in_flight = Some(purpose);
    }

    pub(crate) fn note_awaited_change(&mut self) {
        (self.awaited, self.not_before) = (None, None);
    }

    /// Takes in the result of the task. Returns when to go on at the latest, and a refusal that is news.
    pub(crate) fn complete(&mut self, result: TaskResult, now: Timestamp) -> (Timestamp, Option<&str>) {
        let mut is_new_refusal = false;
        let outcome = match (self.in_flight.take(), result, &mut self.preparation) {
            (Some(Purpose::Reading(order)), TaskResult::Read(workload), preparation)
                if workload.metadata.uid == order.workload.uid && workload.metadata.generation == order.generation =>
            {
                let blueprint = Blueprint::new(&order, &workload.spec);
                *preparation =
                    Some(Box::new(Preparation { order: *order, blueprint, created: BTreeSet::new(), refusal: None }));
                return (now, None);
            }
            (Some(Purpose::Creating((_, key))), TaskResult::Ended(Outcome::Stored), Some(preparation)) => {
                preparation.created.insert(key);
                preparation.refusal = None;
                Outcome::Stored
            }
            (Some(Purpose::Creating((kind, key))), TaskResult::CreationRefused(why), Some(preparation)) => {
                let refusal = format!("{} {} cannot be created: {why}", kind.name, key.name);
                is_new_refusal = preparation.refusal.replace(refusal).is_none();
                Outcome::Refused
            }
            (_, TaskResult::Ended(outcome), _) => outcome,
            _ => Outcome::Superseded,
        };
        self.failures = self.failures.saturating_add((outcome != Outcome::Stored).into());
        let delay = match outcome {
            // The watch has been quicker than the answer.
            Outcome::Stored | Outcome::Superseded if self.awaited.is_none() => SignedDuration::ZERO,
            Outcome::Stored => WATCH_TIMEOUT,
            _ => backoff(self.failures),
        };
        let refusal = self.preparation.as_ref().and_then(|it| it.refusal.as_deref()).filter(|_| is_new_refusal);
        (*self.not_before.insert(after(now, delay)), refusal)
    }
}
