//! The arithmetic of one Budget: what it covers, its periods, and what is left of it.

use berth_api::Name;
use berth_api::ledger::{BudgetPeriod, BudgetSpec, Decimal, WhenExhausted};
use berth_api::meta::Key;
use berth_core::quantity::Quantity;
use berth_workload::record::Second;
use berth_workload::resources::{FlavorResource, Usage};

use crate::units::{DAY, date, midnight, rate, to_timestamp};

const HOUR: i128 = 3600;

/// A Budget's spec that has been validated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BudgetRule {
    pub spec: BudgetSpec,
    /// The spec's `hours`, in thousandths of a resource-second.
    limit: i128,
}

/// A Budget's limit and its use in the present period, in thousandths of a resource-second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub limit: i128,
    pub used: i128,
    /// What running Workloads may still use before they reach their maximum execution times.
    pub(crate) committed: i128,
    /// What running Workloads add to `used` each second.
    pub(crate) rate: i128,
}

/// Why a budget makes a Workload wait. It holds no figure that changes with time, so its message is written only once.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Shortfall {
    /// The Workload's maximum execution time, at its full size, needs these hours, and fewer are uncommitted.
    TooFewHours {
        needed: Decimal,
    },
    Exhausted,
}

impl Shortfall {
    /// The message for a Workload that waits for, or is evicted by, the Budget of this name.
    pub(crate) fn message(&self, budget: &str) -> String {
        match self {
            Self::TooFewHours { needed } => format!(
                "Budget {budget} has fewer uncommitted hours left than the {needed} that this Workload needs for its \
                 maximum execution time"
            ),
            Self::Exhausted => format!("Budget {budget} has no hours left"),
        }
    }
}

impl BudgetRule {
    /// Validates a spec. The error is the message of `Ready=False`.
    pub(crate) fn read(spec: BudgetSpec) -> Result<Self, String> {
        let targets = [spec.cluster_queue.is_some(), spec.local_queue.is_some(), spec.namespace.is_some()];
        if targets.into_iter().filter(|is_set| *is_set).count() != 1 {
            return Err("set either clusterQueue, localQueue or namespace".into());
        }
        let hours =
            Quantity::try_from(&spec.hours).map_err(|error| format!("hours is not a valid quantity: {error}"))?;
        // `milli` saturates for large quantities, such as those of memory.
        let milli = if hours.milli() == i64::MAX { i128::from(hours.units()) * 1000 } else { hours.milli().into() };
        if hours.is_negative() {
            Err("hours cannot be negative".into())
        } else {
            Ok(Self { spec, limit: milli * HOUR })
        }
    }

    /// Whether the usage of a LocalQueue in a ClusterQueue draws on this budget.
    pub(crate) fn covers(&self, cluster_queue: &Name, local_queue: &Key) -> bool {
        match (&self.spec.local_queue, &self.spec.namespace) {
            (Some(own), _) => own.namespace == local_queue.namespace && *own.name == *local_queue.name,
            (None, Some(namespace)) => *namespace == local_queue.namespace,
            (None, None) => self.spec.cluster_queue.as_ref() == Some(cluster_queue),
        }
    }

    /// Whether a flavor-resource draws on this budget.
    pub(crate) fn counts(&self, flavor_resource: &FlavorResource) -> bool {
        flavor_resource.resource == self.spec.resource
            && self.spec.flavor.as_ref().is_none_or(|flavor| *flavor == flavor_resource.flavor)
    }

    /// What a reservation draws from this budget each second.
    pub(crate) fn rate_of(&self, usage: &Usage) -> i128 {
        usage
            .iter()
            .filter(|(flavor_resource, _)| self.counts(flavor_resource))
            .map(|(flavor_resource, amount)| rate(&flavor_resource.resource, amount))
            .sum()
    }

    /// Whether Workloads wait for this budget, as opposed to it only warning.
    pub(crate) fn is_enforced(&self) -> bool {
        self.spec.when_exhausted != WhenExhausted::Warn
    }

    /// The start of the present period, and the start of the next if the budget renews.
    pub(crate) fn period(&self, now: Second) -> (Second, Option<Second>) {
        let today = date(now);
        let (past, length) = match self.spec.period {
            BudgetPeriod::Day => (0, 1),
            BudgetPeriod::Week => (today.weekday().to_monday_zero_offset(), 7),
            BudgetPeriod::Month => (today.day() - 1, today.days_in_month()),
            BudgetPeriod::Total => return (0, None),
        };
        let start = midnight(now) - Second::from(past) * DAY;
        (start, Some(start + Second::from(length) * DAY))
    }

    /// A balance with this much used, and no reservations counted yet.
    pub(crate) fn balance(&self, used: i128) -> Balance {
        Balance { limit: self.limit, used, ..Balance::default() }
    }
}

impl Balance {
    pub(crate) fn left(&self) -> i128 {
        (self.limit - self.used).max(0)
    }

    /// What is left once running Workloads have used up their maximum execution times.
    pub(crate) fn uncommitted(&self) -> i128 {
        (self.left() - self.committed).max(0)
    }

    /// Counts a reservation. `seconds` is what remains of its Workload's maximum execution time, if that has one.
    pub(crate) fn add_reservation(&mut self, rate: i128, seconds: Option<Second>) {
        self.rate = self.rate.saturating_add(rate);
        self.committed = self.committed.saturating_add(rate.saturating_mul(seconds.unwrap_or(0).into()));
    }

    /// Why a Workload must wait, if it must. It would draw `rate` each second, for at most `seconds` if it declares
    /// that.
    pub(crate) fn shortfall(&self, rate: i128, seconds: Option<Second>) -> Option<Shortfall> {
        if rate == 0 {
            return None;
        }
        match seconds.map(|seconds| rate.saturating_mul(seconds.into())) {
            Some(needed) if needed > self.uncommitted() => Some(Shortfall::TooFewHours { needed: hours(needed) }),
            _ => (self.left() == 0).then_some(Shortfall::Exhausted),
        }
    }

    /// When nothing will be left if the present reservations continue, ignoring renewals.
    pub(crate) fn runs_out_at(&self, now: Second) -> Option<Second> {
        let seconds = (self.left() > 0 && self.rate > 0).then(|| (self.left() - 1) / self.rate + 1)?;
        // A time after the year 9999 cannot be stored.
        now.checked_add(seconds.try_into().ok()?).filter(|time| to_timestamp(*time) < jiff::Timestamp::MAX)
    }
}

/// Usage in resource-hours, rounded to three decimals.
pub(crate) fn hours(usage: i128) -> Decimal {
    Decimal(usage.saturating_add(HOUR / 2) / HOUR)
}
