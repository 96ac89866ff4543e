//! A topology assignment, spelled out.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::HOSTNAME_LABEL;

use crate::resources::Amount;

/// The leaves of a Topology that a pod set has been given, with the number of pods for each. Their order is that of the
/// pods' ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    levels: Vec<Name>,
    /// One value for each level of each leaf. One list takes far less memory than a list for each leaf.
    values: Vec<Name>,
    counts: Vec<u32>,
}

impl Placement {
    /// A placement with no leaves. `levels` is the hostname label alone if the Topology ends in it, and otherwise all of
    /// its levels.
    pub fn new(levels: Vec<Name>) -> Self {
        Self { levels, values: Vec::new(), counts: Vec::new() }
    }

    /// Adds a leaf at the end, unless `count` is 0. It takes one of `values` for each level.
    pub fn push(&mut self, values: impl IntoIterator<Item = Name>, count: u32) {
        if count > 0 {
            self.values.extend(values.into_iter().chain(std::iter::repeat_with(Name::default)).take(self.levels.len()));
            self.counts.push(count);
        }
    }

    pub fn levels(&self) -> &[Name] {
        &self.levels
    }

    /// Whether each leaf is one node, named by its hostname label.
    pub fn is_by_hostname(&self) -> bool {
        self.levels.last().is_some_and(|level| *level == HOSTNAME_LABEL)
    }

    /// The label values and the number of pods of each leaf.
    pub fn leaves(&self) -> impl ExactSizeIterator<Item = (&[Name], u32)> + Clone {
        self.values.chunks(self.levels.len().max(1)).zip(self.counts.iter().copied())
    }

    /// The one of [`Self::leaves`] at a position.
    pub fn leaf(&self, position: usize) -> Option<(&[Name], u32)> {
        Some((self.values.chunks(self.levels.len().max(1)).nth(position)?, *self.counts.get(position)?))
    }

    /// These places and those of `more`, which must have the same levels. New leaves go at the end.
    #[must_use]
    pub fn joined(&self, more: &Self) -> Self {
        let (mut joined, mut added) = (Self::new(self.levels.clone()), more.leaves().collect::<BTreeMap<_, _>>());
        for (values, count) in self.leaves() {
            joined.push(values.iter().cloned(), count.saturating_add(added.remove(values).unwrap_or(0)));
        }
        for (values, count) in more.leaves().filter(|(values, _)| added.contains_key(values)) {
            joined.push(values.iter().cloned(), count);
        }
        joined
    }

    /// The places that it has beyond those of `other`, leaf by leaf.
    #[must_use]
    pub fn beyond(&self, other: &Self) -> Self {
        let (mut rest, others) = (Self::new(self.levels.clone()), other.leaves().collect::<BTreeMap<_, _>>());
        for (values, count) in self.leaves() {
            rest.push(values.iter().cloned(), count.saturating_sub(others.get(values).copied().unwrap_or(0)));
        }
        rest
    }

    pub fn pod_count(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }
}

/// The room on nodes that a Workload has been given. It is empty for one that is not placed in a Topology.
pub type Placements = Arc<[PlacedPodSet]>;

/// The room on nodes that one pod set has been given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedPodSet {
    pub name: Name,
    /// The flavor whose Topology it was placed in.
    pub flavor: Name,
    /// What one pod requests of a node, by name, whatever quota ignores. The 1 of `pods` that it takes is not listed.
    pub per_pod: Vec<(Name, Amount)>,
    pub placement: Placement,
}
