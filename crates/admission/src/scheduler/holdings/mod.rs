//! Who holds quota that a preemptor might take, kept up to date with the planned usage.

pub(super) mod borrowers;
pub(super) mod evictable;

use berth_api::kueue::WithinQueuePolicy;

use self::borrowers::Borrowers;
use self::evictable::{Evictable, Standing};
use crate::scheduler::cluster_queue::ClusterQueues;
use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::workload::ReservingWorkload;

/// The preemptible Workloads that are no preemptor's targets yet, as sums.
#[derive(Default)]
pub(in crate::scheduler) struct Holdings {
    /// What each ClusterQueue holds, and what each root cohort's whole tree does.
    by_node: Vec<Evictable>,
    /// Whether each node is a queue whose Workloads may preempt newer ones of equal priority.
    counts_age: Vec<bool>,
    pub borrowers: Borrowers,
}

impl Holdings {
    pub(in crate::scheduler) fn new(cluster_queues: &ClusterQueues, tree: &QuotaTree) -> Self {
        let counts_age = |node| {
            let queue = cluster_queues.by_name.get(tree.name(node)).filter(|queue| queue.node == node);
            queue.is_some_and(|it| {
                it.spec.preemption.within_cluster_queue == WithinQueuePolicy::LowerOrNewerEqualPriority
            })
        };
        Self {
            by_node: tree.nodes().map(|_| Evictable::default()).collect(),
            counts_age: tree.nodes().map(counts_age).collect(),
            borrowers: Borrowers::default(),
        }
    }

    pub(in crate::scheduler) fn count(
        &mut self,
        workload: &ReservingWorkload,
        queue: QuotaNodeId,
        change: CountChange,
        tree: &QuotaTree,
    ) {
        self.borrowers.note_change(queue);
        if !workload.is_preemptible {
            return;
        }
        let (by_priority, root) = (Standing::by_priority(&workload.ordering_key), tree.root(queue));
        let by_age = self.counts_age[queue.index()].then(|| Standing::by_priority_and_age(&workload.ordering_key));
        self.by_node[queue.index()].count(by_age.unwrap_or(by_priority), &workload.usage, change);
        if root != queue {
            self.by_node[root.index()].count(by_priority, &workload.usage, change);
        }
    }

    /// What a ClusterQueue or a root holds.
    pub(in crate::scheduler) fn of(&self, node: QuotaNodeId) -> &Evictable {
        &self.by_node[node.index()]
    }
}
