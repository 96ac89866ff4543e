//! The order in which the heads of a cohort tree are decided.

use std::collections::BTreeMap;

use super::head::Head;
use crate::scheduler::capacity::{Simulation, WorkloadUsage};
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::quota_tree::share::DominantResourceShare;
use crate::scheduler::tournament::Tournament;
use crate::scheduler::workload::OrderingKey;

/// What ranks a head before its place in queue order does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// Without fair sharing. Kueue's counterpart is the `classicalIterator`.
    BorrowingLevel(u32),
    /// How one child of a cohort would stand with its winning head admitted: whether it would borrow a resource that
    /// the head asks for, and its share. Kueue's counterpart is the `fairSharingIterator`.
    Share { borrows: bool, share: DominantResourceShare },
}

/// The head of each ClusterQueue that has one, in order.
#[derive(Default)]
pub(super) struct Heads {
    by_queue: BTreeMap<QuotaNodeId, Head>,
    order: Tournament<(Precedence, OrderingKey)>,
    /// The queues whose head or usage has changed since they were ranked.
    changed: Vec<QuotaNodeId>,
}

impl Heads {
    pub(super) fn insert(&mut self, queue: QuotaNodeId, head: Head) {
        self.by_queue.insert(queue, head);
        self.note_change(queue);
    }

    /// Notes that a queue's planned usage has changed, or will have by the next [`Self::pop`].
    pub(super) fn note_change(&mut self, queue: QuotaNodeId) {
        if self.changed.last() != Some(&queue) {
            self.changed.push(queue);
        }
    }

    /// Takes out the head that goes first.
    pub(super) fn pop(&mut self, shares_fairly: bool, mut simulation: Simulation) -> Option<(QuotaNodeId, Head)> {
        if !simulation.takes_shortcuts() {
            self.order = Tournament::default();
            self.changed = self.by_queue.keys().copied().collect();
        }
        for queue in self.changed.drain(..) {
            self.order.update(
                queue,
                self.by_queue.contains_key(&queue),
                &mut simulation,
                |node, winner, simulation| {
                    let head = self.by_queue.get(&winner)?;
                    let precedence = match shares_fairly {
                        true => share_if_admitted(node, winner, head, simulation),
                        false => Precedence::BorrowingLevel(head.assignment.borrowing_level),
                    };
                    Some((precedence, head.pending.ordering_key.clone()))
                },
            );
        }
        let queue = self.order.winner()?;
        self.note_change(queue);
        self.by_queue.remove_entry(&queue)
    }
}

fn share_if_admitted(node: QuotaNodeId, queue: QuotaNodeId, head: &Head, simulation: &mut Simulation) -> Precedence {
    let admitted = simulation.with(WorkloadUsage::of_quota(queue, &head.assignment.usage));
    let tree = admitted.planned();
    let borrows = head.assignment.usage.iter().any(|(flavor_resource, _)| tree.borrows(node, flavor_resource, 0));
    Precedence::Share { borrows, share: tree.dominant_resource_share(node) }
}
