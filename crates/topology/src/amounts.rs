//! Amounts of a node's resources.

use std::sync::LazyLock;

use berth_api::Name;
use berth_workload::resources::{Amount, PODS};

/// The resource of which every pod takes 1.
pub(crate) static POD_SLOT: LazyLock<Name> = LazyLock::new(|| PODS.into());

/// Amounts by resource, sorted and without zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(Vec<(Name, Amount)>);

impl Amounts {
    pub fn get(&self, resource: &Name) -> Amount {
        self.0.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, resource: &Name, amount: Amount) {
        match self.0.iter().position(|(name, _)| name == resource) {
            Some(index) if self.0[index].1 == -amount => drop(self.0.remove(index)),
            Some(index) => self.0[index].1 += amount,
            None if amount == 0 => {}
            None => self.0.insert(self.0.partition_point(|(name, _)| name < resource), (resource.clone(), amount)),
        }
    }

    /// Adds `other` a number of times, which may be negative.
    pub(crate) fn add_times(&mut self, other: &Self, times: Amount) {
        other.iter().for_each(|(resource, amount)| self.add(resource, amount * times));
    }

    /// For each resource, the lesser of the two amounts.
    pub(crate) fn least(&self, other: &Self) -> Self {
        self.iter().map(|(resource, amount)| (resource, amount.min(other.get(resource)))).collect()
    }

    /// What one pod with these requests takes of a node.
    pub(crate) fn of_pod(requests: &[(Name, Amount)]) -> Self {
        let requested = requests.iter().map(|(resource, amount)| (resource, *amount));
        requested.filter(|(_, amount)| *amount > 0).chain([(&*POD_SLOT, 1)]).collect()
    }

    /// How many times a pod fits into these amounts.
    pub(crate) fn room_for(&self, pod: &Self) -> Amount {
        pod.iter().map(|(resource, amount)| self.get(resource) / amount).min().unwrap_or(0).max(0)
    }
}

impl<'a> FromIterator<(&'a Name, Amount)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (&'a Name, Amount)>>(entries: I) -> Self {
        let mut amounts = Self::default();
        entries.into_iter().for_each(|(resource, amount)| amounts.add(resource, amount));
        amounts
    }
}
