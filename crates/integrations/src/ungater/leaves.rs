//! The topology assignment of one pod set, in the form in which leaves are looked up.

use berth_api::Name;
use berth_api::kueue::UnhealthyNode;
use berth_workload::topology::Placement;

use super::pod::TopologyPod;

/// The position of a leaf in its assignment.
pub(super) type Leaf = usize;

/// The leaves that a pod set has been given, and which of them are failed nodes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Leaves {
    placement: Placement,
    /// For each leaf, the rank after its last.
    rank_ends: Vec<u64>,
    /// The leaves in the order of their label values.
    by_values: Vec<Leaf>,
    unhealthy: Vec<Name>,
}

impl Leaves {
    pub(super) fn new(placement: Placement, unhealthy_nodes: &[UnhealthyNode]) -> Self {
        let running_sum = |sum: &mut u64, (_, count)| {
            *sum += u64::from(count);
            Some(*sum)
        };
        let rank_ends: Vec<_> = placement.leaves().scan(0, running_sum).collect();
        let unhealthy = unhealthy_nodes.iter().map(|node| node.name.clone()).filter(|_| placement.is_by_hostname());
        let mut leaves = Self { unhealthy: unhealthy.collect(), rank_ends, by_values: Vec::new(), placement };
        let mut by_values: Vec<_> = (0..leaves.len()).collect();
        by_values.sort_by_key(|leaf| leaves.values(*leaf));
        leaves.by_values = by_values;
        leaves
    }

    pub(super) fn len(&self) -> usize {
        self.rank_ends.len()
    }

    fn values(&self, leaf: Leaf) -> &[Name] {
        self.placement.leaf(leaf).map_or(&[], |(values, _)| values)
    }

    /// The node labels that select a leaf.
    pub(super) fn labels(&self, leaf: Leaf) -> impl Iterator<Item = (&Name, &Name)> {
        self.placement.levels().iter().zip(self.values(leaf))
    }

    /// How many pods may be ungated towards a leaf, which is none if it is a failed node.
    pub(super) fn capacity(&self, leaf: Leaf) -> u32 {
        let is_healthy = |values: &[Name]| values.last().is_none_or(|node| !self.unhealthy.contains(node));
        self.placement.leaf(leaf).filter(|(values, _)| is_healthy(values)).map_or(0, |(_, count)| count)
    }

    /// The leaf that holds the place of a rank. `None` for a rank beyond the last place.
    pub(super) fn of_rank(&self, rank: u64) -> Option<Leaf> {
        Some(self.rank_ends.partition_point(|end| *end <= rank)).filter(|leaf| *leaf < self.len())
    }

    /// The leaf that an ungated pod selects, if it selects one of these.
    pub(super) fn selected_by(&self, pod: &TopologyPod) -> Option<Leaf> {
        let selected = self.placement.levels().iter().map(|level| pod.selected(level).cloned());
        let selected: Vec<Name> = selected.collect::<Option<_>>()?;
        let position = self.by_values.binary_search_by(|leaf| self.values(*leaf).cmp(&selected)).ok()?;
        self.by_values.get(position).copied()
    }

    /// The node that an ungated pod selects, if that has failed or is not one of these leaves.
    pub(super) fn lost_node<'a>(&self, pod: &'a TopologyPod) -> Option<&'a Name> {
        let node = pod.selected(self.placement.levels().last().filter(|_| self.placement.is_by_hostname())?)?;
        self.selected_by(pod).is_none_or(|leaf| self.capacity(leaf) == 0).then_some(node)
    }
}
