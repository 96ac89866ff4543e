//! The totals that stand for the work of other namespaces.

use std::collections::BTreeMap;
use std::fmt;

use berth_admission::{QuotaHolder, RoomHolder};
use berth_api::Name;
use berth_workload::resources::{Amount, amount, quantity};
use serde::{Deserialize, Serialize};

/// Some Workloads or pods of other namespaces, and what they hold together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Total {
    pub count: usize,
    pub resources: BTreeMap<Name, String>,
}

/// What has been taken out of each list of an explanation.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OtherNamespaces {
    pub holders: Option<Total>,
    pub victims: Option<Total>,
    pub without_limit: Option<Total>,
    /// One for each of the closest domains.
    pub in_the_way: Vec<Option<Total>>,
}

impl Total {
    /// The sum of some holdings. `None` if there are none.
    pub(super) fn of(holdings: impl Iterator<Item = BTreeMap<Name, String>>) -> Option<Self> {
        let (mut count, mut sums) = (0, BTreeMap::<Name, Amount>::new());
        for resources in holdings {
            count += 1;
            for (resource, text) in resources {
                let held = text.parse().map_or(0, |it| amount(&resource, it));
                *sums.entry(resource).or_default() += held;
            }
        }
        let in_text = |(resource, sum): (Name, Amount)| (resource.clone(), quantity(&resource, sum).to_string());
        (count > 0).then(|| Self { count, resources: sums.into_iter().map(in_text).collect() })
    }

    /// Takes the Workloads of other namespaces out of a list.
    pub(super) fn take_from(holders: &mut Vec<QuotaHolder>, namespace: &Name) -> Option<Self> {
        Self::of(holders.extract_if(.., |it| it.namespace != *namespace).map(|it| it.resources))
    }

    /// Takes the Workloads and pods of other namespaces out of a list.
    pub(super) fn take_from_room(holders: &mut Vec<RoomHolder>, namespace: &Name) -> Option<Self> {
        Self::of(holders.extract_if(.., |it| it.namespace != *namespace).map(|it| it.resources))
    }
}

/// Such as `3 in other namespaces: 12 cpu`.
impl fmt::Display for Total {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held: Vec<_> = self.resources.iter().map(|(resource, amount)| format!("{amount} {resource}")).collect();
        let place = if self.count == 1 { "another namespace" } else { "other namespaces" };
        write!(formatter, "{} in {place}: {}", self.count, held.join(", "))
    }
}
