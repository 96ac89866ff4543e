//! The construction of a quota tree.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::resources::{FlavorResource, UNLIMITED};

use super::entries::{Quota, QuotaEntries, QuotaEntry};
use super::{QuotaNode, QuotaNodeId, QuotaTree};

/// What a ClusterQueue or cohort declares for its node.
pub(crate) struct QuotaNodeSpec {
    pub name: Name,
    pub is_queue: bool,
    /// The weight for fair sharing.
    pub weight: f64,
    pub quotas: BTreeMap<FlavorResource, Quota>,
}

/// A quota tree under construction. A node can only be added below an earlier one, so none can be its own ancestor.
#[derive(Default)]
pub(crate) struct QuotaTreeBuilder(QuotaTree);

impl QuotaTreeBuilder {
    pub(crate) fn add(&mut self, spec: QuotaNodeSpec, parent: Option<QuotaNodeId>) -> QuotaNodeId {
        let id = QuotaNodeId(self.0.nodes.len());
        let mut entries = QuotaEntries::default();
        for (flavor_resource, quota) in spec.quotas {
            let (_, entry) = entries.get_or_insert(&flavor_resource);
            *entry = QuotaEntry { quota: Some(quota), subtree: Some(quota.nominal), ..QuotaEntry::default() };
        }
        self.0.nodes.push(QuotaNode {
            name: spec.name,
            is_queue: spec.is_queue,
            parent,
            children: Vec::new(),
            height: 0,
            weight: spec.weight,
            queues: if spec.is_queue { vec![id] } else { Vec::new() },
            entries,
            lendable: BTreeMap::new(),
        });
        if let Some(parent) = parent {
            self.0.nodes[parent.0].children.push(id);
        }
        id
    }

    /// Sums the quotas up the tree, and returns it with no usage.
    pub(crate) fn finish(self) -> QuotaTree {
        let mut tree = self.0;
        // Children come after their parents, so going backwards completes each node before it is added to its parent.
        for index in (0..tree.nodes.len()).rev() {
            let (earlier, rest) = tree.nodes.split_at_mut(index);
            if let Some(parent) = rest[0].parent {
                add_to_parent(&mut rest[0], &mut earlier[parent.0]);
            }
        }
        for node in (0..tree.nodes.len()).map(QuotaNodeId) {
            if !tree.is_queue(node) {
                tree.nodes[node.0].lendable = lendable(&tree, node);
            }
        }
        tree
    }
}

/// Sets a node's local quota, and adds the rest of its quota, and its queues, to its parent.
fn add_to_parent(node: &mut QuotaNode, parent: &mut QuotaNode) {
    parent.height = parent.height.max(node.height + 1);
    parent.queues.splice(..0, node.queues.iter().copied());
    for entry in node.entries.values_mut() {
        let lending_limit = entry.quota.and_then(|quota| quota.lending_limit).filter(|limit| *limit < UNLIMITED);
        entry.local_quota = lending_limit.map_or(0, |limit| (entry.subtree_quota() - limit).max(0));
    }
    for (flavor_resource, entry) in node.entries.iter() {
        let (_, in_parent) = parent.entries.get_or_insert(flavor_resource);
        in_parent.subtree = Some(in_parent.subtree_quota() + entry.subtree_quota() - entry.local_quota);
    }
}

/// The most that a cohort's members could get of each resource, summed over all flavors.
fn lendable(tree: &QuotaTree, cohort: QuotaNodeId) -> BTreeMap<Name, f64> {
    let mut lendable = BTreeMap::new();
    for flavor_resource in tree.flavor_resources(tree.root(cohort)) {
        let amount = tree.potential_available(cohort, flavor_resource);
        *lendable.entry(flavor_resource.resource.clone()).or_default() += amount as f64;
    }
    lendable
}
