//! The places in which usage is counted.

use std::sync::Arc;

use berth_api::Name;
use berth_workload::topology::PlacedPodSet;

/// What a placement names. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Site {
    /// The node with this hostname label, in whichever flavor.
    Host(Name),
    Pool(Arc<Pool>),
}

/// A leaf of a flavor whose Topology lacks the hostname level. kube-scheduler chooses among its nodes.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pool {
    pub flavor: Name,
    pub path: Vec<Name>,
}

impl Site {
    pub(crate) fn pool(flavor: &Name, path: Vec<Name>) -> Self {
        Self::Pool(Arc::new(Pool { flavor: flavor.clone(), path }))
    }

    /// The sites of a pod set, each with its number of pods.
    pub(crate) fn all_of(set: &PlacedPodSet) -> impl Iterator<Item = (Self, u32)> {
        let is_by_hostname = set.placement.is_by_hostname();
        set.placement.leaves().map(move |(values, count)| match values.last() {
            Some(hostname) if is_by_hostname => (Self::Host(hostname.clone()), count),
            _ => (Self::pool(&set.flavor, values.to_vec()), count),
        })
    }
}

/// A sum of usage that can change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Account {
    /// The pods on the node of this name that no placement covers.
    Node(Name),
    Site(Site),
}
