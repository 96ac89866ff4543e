//! A contest between the ClusterQueues of a cohort tree, in which the winner under each cohort goes on to its parent.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::capacity::Simulation;
use super::quota_tree::QuotaNodeId;

/// The standings of a contest in which the lowest `Rank` wins. A change to one queue is worked out along that queue's
/// path only, so a round does not cost more in a cohort of a thousand queues than in one of ten.
pub(super) struct Tournament<Rank> {
    /// The rank of each child of a cohort, with the queue that has won under that child.
    entrants: HashMap<QuotaNodeId, BTreeSet<(Rank, QuotaNodeId)>>,
    /// What each child has entered in its cohort.
    entered: HashMap<QuotaNodeId, (Rank, QuotaNodeId)>,
    winner: Option<QuotaNodeId>,
}

impl<Rank> Default for Tournament<Rank> {
    fn default() -> Self {
        Self { entrants: HashMap::default(), entered: HashMap::default(), winner: None }
    }
}

impl<Rank: Ord + Clone> Tournament<Rank> {
    pub(super) fn winner(&self) -> Option<QuotaNodeId> {
        self.winner
    }

    /// Ranks a queue and the cohorts above it anew. `rank` is given a node and the queue that has won under it, and
    /// gives `None` to keep that node out.
    pub(super) fn update(
        &mut self,
        queue: QuotaNodeId,
        takes_part: bool,
        simulation: &mut Simulation,
        mut rank: impl FnMut(QuotaNodeId, QuotaNodeId, &mut Simulation) -> Option<Rank>,
    ) {
        let (mut node, mut winner) = (queue, takes_part.then_some(queue));
        while let Some(cohort) = simulation.planned().parent(node) {
            let entrants = self.entrants.entry(cohort).or_default();
            if let Some(former) = self.entered.remove(&node) {
                entrants.remove(&former);
            }
            if let Some(entrant) = winner.and_then(|queue| Some((rank(node, queue, simulation)?, queue))) {
                entrants.insert(entrant.clone());
                self.entered.insert(node, entrant);
            }
            (node, winner) = (cohort, entrants.first().map(|(_, queue)| *queue));
        }
        self.winner = winner;
    }
}
