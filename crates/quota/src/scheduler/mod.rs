//! Who holds quota and who waits for it, and the pass that moves Workloads from the one to the other.

mod order;
mod pass;
mod takeover;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use foldhash::HashMap;

pub(crate) use self::pass::{Decision, Pass};
use crate::books::{Books, Direction, Holder};
use crate::line::{Line, Ticket};
use crate::placement::diagnose;
use crate::preemption::Victim;
use crate::queues::Queues;
use crate::resources::Charge;
use crate::tree::{NodeId, Tree};
use crate::wait::Wait;
use crate::workload::Demand;

/// A Workload that can be admitted as soon as there is quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Applicant {
    pub ticket: Ticket,
    pub queue: Name,
    pub demand: Arc<Demand>,
}

/// Quota that is set aside for an applicant until evicted Workloads have left. The applicant is out of its line.
struct Claim {
    applicant: Applicant,
    charge: Charge,
    /// Empty if it counts on what the victims of other claims leave over.
    victims: Vec<Victim>,
    awaited: usize,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub queues: Queues,
    pub books: Books,
    /// Usage as it is.
    pub actual: Tree,
    /// The same, except during a pass: then victims have left, and claims are met.
    planned: Tree,
    lines: HashMap<Name, Line>,
    /// By queue, then Workload.
    claims: HashMap<Name, BTreeMap<Key, Claim>>,
    /// The roots under which something has changed since their last pass.
    unsettled: BTreeSet<NodeId>,
}

impl Ledger {
    /// Takes a new layout. Claims are judged afresh, and keep their turn.
    pub(crate) fn rearrange(&mut self, queues: Queues, mut tree: Tree) {
        for queue in queues.by_name.values() {
            if let Some(totals) = self.books.queues.get(&queue.name) {
                tree.charge(queue.node, &totals.reserved);
            }
        }
        for claim in self.claims.values_mut().flat_map(BTreeMap::values_mut) {
            let queue_of = |victim: &Victim| queues.by_name.get(&victim.holder.queue);
            claim.victims.retain_mut(|victim| queue_of(victim).map(|queue| victim.node = queue.node).is_some());
        }
        (self.queues, self.planned, self.actual) = (queues, tree.clone(), tree);
        self.lines.values_mut().for_each(Line::forget_waits);
        self.unsettled.clear();
        self.unsettle_all();
    }

    pub(crate) fn hold(&mut self, holder: &Arc<Holder>, direction: Direction) {
        self.books.hold(holder, direction);
        if let Some(queue) = self.queues.by_name.get(&holder.queue) {
            for tree in [&mut self.actual, &mut self.planned] {
                match direction {
                    Direction::In => tree.charge(queue.node, &holder.charge),
                    Direction::Out => tree.refund(queue.node, &holder.charge),
                }
            }
        }
        self.unsettle(&holder.queue);
    }

    /// Whether a holder has more than its queue could give it now.
    pub(crate) fn is_overdrawn(&mut self, holder: &Holder) -> bool {
        let Some(queue) = self.queues.by_name.get(&holder.queue) else { return false };
        self.actual.refund(queue.node, &holder.charge);
        let fits = self.actual.fits(queue.node, &holder.charge);
        self.actual.charge(queue.node, &holder.charge);
        !fits
    }

    pub(crate) fn line_up(&mut self, applicant: &Applicant) {
        self.lines.entry(applicant.queue.clone()).or_default().insert(applicant.ticket.clone(), &applicant.demand);
        self.unsettle(&applicant.queue);
    }

    /// Lets an applicant go first in the next pass, as it has had others evicted.
    pub(crate) fn pin(&mut self, applicant: &Applicant) {
        self.keep(Claim { applicant: applicant.clone(), charge: Charge::default(), victims: Vec::new(), awaited: 0 });
        self.unsettle(&applicant.queue);
    }

    pub(crate) fn withdraw(&mut self, applicant: &Applicant) {
        self.leave_line(applicant);
        if let Some(claims) = self.claims.get_mut(&applicant.queue) {
            claims.remove(&applicant.ticket.key);
        }
        self.unsettle(&applicant.queue);
    }

    fn leave_line(&mut self, applicant: &Applicant) {
        if let Some(line) = self.lines.get_mut(&applicant.queue) {
            line.remove(&applicant.ticket, &applicant.demand);
            if line.is_empty() {
                self.lines.remove(&applicant.queue);
            }
        }
    }

    fn keep(&mut self, claim: Claim) {
        self.claims.entry(claim.applicant.queue.clone()).or_default().insert(claim.applicant.ticket.key.clone(), claim);
    }

    /// As of the last pass, but with the present figures.
    pub(crate) fn wait(&self, applicant: &Applicant) -> Option<Wait> {
        match self.claims.get(&applicant.queue).and_then(|claims| claims.get(&applicant.ticket.key)) {
            Some(claim) => Some(Wait::Preempting(claim.awaited)),
            None => {
                let (queue, demand) = (self.queues.by_name.get(&applicant.queue)?, &applicant.demand);
                let line = self.lines.get(&applicant.queue)?;
                let wait = line.wait(&applicant.ticket, demand)?;
                // Whether it would fit changes with every finish, and makes no difference while another comes first.
                if let Some(head) = line.blocker().filter(|head| **head != applicant.ticket.key)
                    && matches!(wait, Wait::Short(_) | Wait::PodsNotReady(_))
                {
                    return Some(Wait::Behind { queue: queue.name.clone(), head: head.clone() });
                }
                matches!(wait, Wait::Short(_))
                    .then(|| diagnose(demand, queue, &self.actual))
                    .flatten()
                    .or_else(|| Some(wait.clone()))
            }
        }
    }

    /// Whom an applicant has set out to evict.
    pub(crate) fn victims(&self, applicant: &Applicant) -> &[Victim] {
        let claim = self.claims.get(&applicant.queue).and_then(|claims| claims.get(&applicant.ticket.key));
        claim.map_or(&[], |claim| &claim.victims)
    }

    fn unsettle(&mut self, queue: &Name) {
        self.unsettled.extend(self.queues.by_name.get(queue).map(|queue| self.actual.root(queue.node)));
    }

    pub(crate) fn unsettle_all(&mut self) {
        self.unsettled.extend(self.queues.by_name.values().map(|queue| self.actual.root(queue.node)));
    }

    pub(crate) fn pop_unsettled(&mut self) -> Option<NodeId> {
        self.unsettled.pop_first()
    }
}
