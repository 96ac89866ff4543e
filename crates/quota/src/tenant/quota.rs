//! A namespace's queues, their headroom and their Budgets.

use std::collections::{BTreeSet, HashMap};

use berth_admission::{Headroom, QuotaNodeOverview, headroom};
use berth_api::Name;
use berth_api::kueue::CLUSTER_QUEUE;
use serde::{Deserialize, Serialize};

use crate::simulation::{Overview, Simulation};

/// The ClusterQueues that a namespace's LocalQueues feed, under their cohorts. Other queues count only in the cohorts' sums.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuotaReport {
    #[serde(flatten)]
    pub overview: Overview,
    pub headroom: Vec<Headroom>,
}

/// The figures of all queues. They are taken before the scheduler runs on a copy, so they show what is stored.
pub(super) struct StoredQuota {
    overview: Overview,
    by_namespace: HashMap<Name, (BTreeSet<Name>, Vec<Headroom>)>,
}

impl StoredQuota {
    pub(super) fn of(simulation: &mut Simulation) -> Self {
        let overview = simulation.overview();
        let (catalog, states) = (&simulation.admitter.cluster.catalog, simulation.admitter.admission.states());
        let mut by_namespace = HashMap::<_, (BTreeSet<_>, Vec<_>)>::new();
        for local_queue in catalog.local_queues.keys() {
            let (cluster_queues, rows) = by_namespace.entry(local_queue.namespace.clone()).or_default();
            cluster_queues.extend(catalog.cluster_queue_of(local_queue).cloned());
            rows.extend(headroom(local_queue, states, catalog));
        }
        Self { overview, by_namespace }
    }

    pub(super) fn report(&self, namespace: &Name) -> QuotaReport {
        let (queues, headroom) = self.by_namespace.get(namespace).cloned().unwrap_or_default();
        let budgets = self.overview.budgets.iter().filter(|it| it.applies_to(namespace, &queues)).cloned().collect();
        QuotaReport { overview: Overview { roots: leading_to(&queues, &self.overview.roots), budgets }, headroom }
    }
}

/// Those nodes that are one of these ClusterQueues, or have one below them.
fn leading_to(queues: &BTreeSet<Name>, nodes: &[QuotaNodeOverview]) -> Vec<QuotaNodeOverview> {
    let pruned = |node: &QuotaNodeOverview| {
        let members = leading_to(queues, &node.members);
        let is_kept = !members.is_empty() || (node.kind == CLUSTER_QUEUE.name && queues.contains(&node.name));
        is_kept.then(|| QuotaNodeOverview { members, ..node.clone() })
    };
    nodes.iter().filter_map(pruned).collect()
}
