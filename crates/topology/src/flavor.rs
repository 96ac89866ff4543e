//! A flavor that has a Topology, and which nodes are its own.

use berth_api::Name;
use berth_api::kueue::HOSTNAME_LABEL;
use berth_api::meta::Labels;
use berth_api::pod::Toleration;

use crate::node::NodeRecord;

/// A ResourceFlavor, together with the Topology that it names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopologyFlavor {
    pub topology: Name,
    /// The node label of each level, the widest first.
    pub levels: Vec<Name>,
    pub node_labels: Labels,
    pub tolerations: Vec<Toleration>,
}

impl TopologyFlavor {
    /// Whether each leaf is one node.
    pub fn is_by_hostname(&self) -> bool {
        self.levels.last().is_some_and(|level| *level == HOSTNAME_LABEL)
    }

    /// The part of a leaf's path, or of the levels, that a placement lists.
    pub(crate) fn listed<'a>(&self, path: &'a [Name]) -> &'a [Name] {
        if self.is_by_hostname() { &path[path.len().saturating_sub(1)..] } else { path }
    }

    /// The path of a node that has this flavor's labels, whether or not it takes new pods.
    pub(crate) fn path_by_labels(&self, node: &NodeRecord) -> Option<Vec<Name>> {
        let is_own = !self.levels.is_empty() && self.node_labels.iter().all(|(key, value)| node.has_label(key, value));
        is_own.then(|| self.levels.iter().map(|level| node.label(level).cloned()).collect())?
    }

    /// The path of the leaf that a node is part of. `None` if this flavor's pods cannot be placed on it.
    pub(crate) fn path_of(&self, node: &NodeRecord) -> Option<Vec<Name>> {
        node.is_schedulable().then(|| self.path_by_labels(node))?
    }
}
