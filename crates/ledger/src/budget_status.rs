//! The status of a Budget: its figures, its conditions and its Event.

use berth_api::ledger::{BUDGET, BudgetStatus};
use berth_api::meta::{ObjectReference, Revision};
use berth_core::conditions::{Stamp, is_true};
use berth_core::write::Event;

use crate::budget_rule::{Balance, BudgetRule, Shortfall, hours};
use crate::units::to_timestamp;

/// The type of the condition that says whether the Budget counts usage.
const READY: &str = "Ready";
/// The type of the condition that says whether the Budget has no hours left.
const EXHAUSTED: &str = "Exhausted";

/// A queue, resource or flavor that a Budget names and that does not exist, so that it would never count anything.
#[derive(Clone, PartialEq, Eq)]
pub struct MissingTarget {
    /// The reason of `Ready=False`.
    pub reason: &'static str,
    pub message: String,
}

/// What a Budget's `Ready` condition reports.
#[derive(Clone, Copy)]
pub(crate) enum Readiness<'a> {
    /// The spec is invalid, for the reason given.
    InvalidSpec(&'a str),
    NoLedger,
    MissingTarget(&'a MissingTarget),
    Enforcing,
    WarningOnly,
}

/// Sets the `Ready` condition.
pub(crate) fn set_ready(status: &mut BudgetStatus, readiness: Readiness, stamp: Stamp) {
    let (is_ready, reason, message) = match readiness {
        Readiness::InvalidSpec(why) => (false, "InvalidSpec", why),
        Readiness::NoLedger => {
            (false, "NoLedger", "Usage is not counted, because the UsageRecord CRD is not installed")
        }
        Readiness::MissingTarget(target) => (false, target.reason, target.message.as_str()),
        Readiness::Enforcing => (true, "Enforcing", "Workloads that would exceed this budget wait"),
        Readiness::WarningOnly => (true, "WarningOnly", "Usage is counted, and no Workload waits for this budget"),
    };
    stamp.set(&mut status.conditions, READY, is_ready.into(), reason, message);
}

/// Sets the figures and the `Exhausted` condition.
pub(crate) fn set_balance(status: &mut BudgetStatus, rule: &BudgetRule, balance: &Balance, stamp: Stamp) {
    let (now, is_exhausted) = (stamp.now.as_second(), balance.left() == 0);
    let (reason, message) = if is_exhausted {
        ("Exhausted", "All hours of this period have been used")
    } else {
        ("Available", "Hours are left in this period")
    };
    stamp.set(&mut status.conditions, EXHAUSTED, is_exhausted.into(), reason, message);
    let (_, renews_at) = rule.period(now);
    let runs_out_at = balance.runs_out_at(now).filter(|time| renews_at.is_none_or(|next| *time < next));
    status.used_hours = hours(balance.used);
    status.left_hours = hours(balance.left());
    status.committed_hours = hours(balance.committed);
    status.runs_out_at = runs_out_at.map(|time| to_timestamp(time).into());
    status.renews_at = renews_at.map(|time| to_timestamp(time).into());
}

/// The Event for a new status, if that is the first to say that the Budget is exhausted.
pub(crate) fn exhaustion_event(budget: &Revision, stored: &BudgetStatus, new: &BudgetStatus) -> Option<Event> {
    (is_true(&new.conditions, EXHAUSTED) && !is_true(&stored.conditions, EXHAUSTED)).then(|| {
        let message = Shortfall::Exhausted.message(&budget.key.name);
        Event::warning(ObjectReference::to(BUDGET, budget), "BudgetExhausted", message)
    })
}
