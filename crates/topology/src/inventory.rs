//! The nodes, and the flavors that divide them into domains.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_core::shrink_if_sparse;
use foldhash::HashMap;

use crate::flavor::TopologyFlavor;
use crate::node::NodeRecord;
use crate::site::Site;

#[derive(Default)]
pub(crate) struct Inventory {
    pub flavors: BTreeMap<Name, TopologyFlavor>,
    nodes: HashMap<Name, Arc<NodeRecord>>,
    /// Nothing keeps two nodes from having the same hostname label.
    by_hostname: HashMap<Name, Vec<Arc<NodeRecord>>>,
}

impl Inventory {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<NodeRecord>> {
        self.nodes.get(name)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<NodeRecord>> {
        self.nodes.values()
    }

    pub(crate) fn with_hostname(&self, hostname: &Name) -> &[Arc<NodeRecord>] {
        self.by_hostname.get(hostname).map_or(&[], Vec::as_slice)
    }

    /// The pools that a node is part of.
    pub(crate) fn pools_of(&self, node: &NodeRecord) -> impl Iterator<Item = Site> {
        let pooled = self.flavors.iter().filter(|(_, flavor)| !flavor.is_by_hostname());
        pooled.filter_map(move |(name, flavor)| Some(Site::pool(name, flavor.path_of(node)?)))
    }

    /// Stores or removes the node of a name.
    pub(crate) fn replace_node(&mut self, name: &Name, node: Option<Arc<NodeRecord>>) {
        if let Some(hostname) = self.nodes.remove(name).and_then(|old| old.hostname.clone())
            && let Some(namesakes) = self.by_hostname.get_mut(&hostname)
        {
            namesakes.retain(|it| it.name != *name);
            if namesakes.is_empty() {
                self.by_hostname.remove(&hostname);
            }
        }
        if let Some(node) = node {
            if let Some(hostname) = &node.hostname {
                self.by_hostname.entry(hostname.clone()).or_default().push(node.clone());
            }
            self.nodes.insert(name.clone(), node);
        }
        shrink_if_sparse(&mut self.nodes);
        shrink_if_sparse(&mut self.by_hostname);
    }
}
