//! The arithmetic of one budget.

use berth_api::Name;
use berth_api::ledger::{BudgetPeriod, BudgetSpec, BudgetStatus, Decimal, WhenExhausted};
use berth_api::meta::Key;
use berth_core::conditions::Stamp;
use berth_core::quantity::Quantity;
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};

use crate::units::{DAY, date, rate, to_timestamp};

const HOUR: i128 = 3600;

/// A spec that makes sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BudgetRule {
    pub spec: BudgetSpec,
    limit: i128,
}

/// Where a budget stands, in thousandths of a resource-second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub limit: i128,
    pub used: i128,
    pub(crate) committed: i128,
    /// For each second.
    pub(crate) rate: i128,
}

/// What a budget says to a Workload.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BudgetDecision {
    Granted,
    Refused(String),
}

impl BudgetRule {
    pub(crate) fn read(spec: BudgetSpec) -> Result<Self, String> {
        if spec.cluster_queue.is_some() == spec.local_queue.is_some() {
            return Err("set either clusterQueue or localQueue".into());
        }
        let hours = Quantity::try_from(&spec.hours).map_err(|error| format!("hours: {error}"))?;
        let milli = if hours.milli() == i64::MAX { i128::from(hours.units()) * 1000 } else { hours.milli().into() };
        if hours.is_negative() {
            Err("hours cannot be negative".into())
        } else {
            Ok(Self { spec, limit: milli * HOUR })
        }
    }

    pub(crate) fn covers(&self, cluster_queue: &Name, local_queue: &Key) -> bool {
        match &self.spec.local_queue {
            Some(own) => own.namespace == local_queue.namespace && *own.name == *local_queue.name,
            None => self.spec.cluster_queue.as_ref() == Some(cluster_queue),
        }
    }

    pub(crate) fn counts(&self, flavor_resource: &FlavorResource) -> bool {
        flavor_resource.resource == self.spec.resource
            && self.spec.flavor.as_ref().is_none_or(|flavor| *flavor == flavor_resource.flavor)
    }

    pub(crate) fn rate_of(&self, usage: &Usage) -> i128 {
        usage
            .iter()
            .filter(|(flavor_resource, _)| self.counts(flavor_resource))
            .map(|(flavor_resource, amount)| rate(&flavor_resource.resource, amount))
            .sum()
    }

    pub(crate) fn is_enforced(&self) -> bool {
        self.spec.when_exhausted != WhenExhausted::Warn
    }

    /// The start of the present period, and of the next.
    pub(crate) fn period(&self, now: Second) -> (Second, Option<Second>) {
        let (today, midnight) = (date(now), now.div_euclid(DAY) * DAY);
        let (past, length) = match self.spec.period {
            BudgetPeriod::Day => (0, 1),
            BudgetPeriod::Week => (today.weekday().to_monday_zero_offset(), 7),
            BudgetPeriod::Month => (today.day() - 1, today.days_in_month()),
            BudgetPeriod::Total => return (0, None),
        };
        let start = midnight - Second::from(past) * DAY;
        (start, Some(start + Second::from(length) * DAY))
    }

    pub(crate) fn balance(&self, used: i128) -> Balance {
        Balance { limit: self.limit, used, ..Balance::default() }
    }
}

impl Balance {
    pub(crate) fn left(&self) -> i128 {
        (self.limit - self.used).max(0)
    }

    pub(crate) fn uncommitted(&self) -> i128 {
        (self.left() - self.committed).max(0)
    }

    /// `seconds` is what a Workload still declares.
    pub(crate) fn add_reservation(&mut self, rate: i128, seconds: Option<Second>) {
        self.rate = self.rate.saturating_add(rate);
        self.committed = self.committed.saturating_add(rate.saturating_mul(seconds.unwrap_or(0).into()));
    }

    /// The words hold no figure that moves, so that they are written once.
    pub(crate) fn decide(&self, rate: i128, seconds: Option<Second>) -> BudgetDecision {
        match seconds.map(|seconds| rate.saturating_mul(seconds.into())) {
            _ if rate == 0 => BudgetDecision::Granted,
            Some(cost) if cost > self.uncommitted() => {
                BudgetDecision::Refused(format!("has less left than the {} hours that it declares", hours(cost)))
            }
            _ if self.left() == 0 => BudgetDecision::Refused("has nothing left".into()),
            _ => BudgetDecision::Granted,
        }
    }

    pub(crate) fn runs_out_at(&self, now: Second) -> Option<Second> {
        let seconds = (self.left() > 0 && self.rate > 0).then(|| (self.left() - 1) / self.rate + 1)?;
        // No date past the year 9999 can be stored.
        now.checked_add(seconds.try_into().ok()?).filter(|time| to_timestamp(*time) < jiff::Timestamp::MAX)
    }

    pub(crate) fn status(&self, rule: &BudgetRule, earlier: &BudgetStatus, stamp: Stamp) -> BudgetStatus {
        let (now, mut conditions) = (stamp.now.as_second(), earlier.conditions.clone());
        let renews_at = rule.period(now).1;
        let (reason, message) = match self.left() {
            0 => ("Exhausted", "Nothing is left in this period"),
            _ => ("Available", "Hours are left in this period"),
        };
        stamp.set(&mut conditions, "Exhausted", (self.left() == 0).into(), reason, message);
        let runs_out_at = self.runs_out_at(now).filter(|time| renews_at.is_none_or(|next| *time < next));
        BudgetStatus {
            conditions,
            used_hours: hours(self.used),
            left_hours: hours(self.left()),
            committed_hours: hours(self.committed),
            runs_out_at: runs_out_at.map(|time| to_timestamp(time).into()),
            renews_at: renews_at.map(|time| to_timestamp(time).into()),
        }
    }
}

pub(crate) fn hours(usage: i128) -> Decimal {
    Decimal(usage.saturating_add(HOUR / 2) / HOUR)
}
