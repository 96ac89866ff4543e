//! One pass over the queues under one root. It admits as many Workloads as fit, each judged on the usage that the
//! earlier ones left.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Preemption, QueueingStrategy, ReclaimPolicy};
use berth_api::meta::Key;
use foldhash::HashSet;

use super::{Applicant, Claim, Ledger, order, takeover};
use crate::line::Ticket;
use crate::placement::{Obstacle, Placement, UpTo, diagnose, is_plainly_short, place};
use crate::preemption::{Contender, Link, Victim};
use crate::queues::Queue;
use crate::resources::{Charge, Pair, UNLIMITED};
use crate::settings::Settings;
use crate::tree::{NodeId, Tree};
use crate::wait::Wait;
use crate::workload::Demand;

/// The caller enters each in the ledger before it asks for the next.
pub(crate) enum Decision {
    Book(Applicant, Placement),
    /// A booking for which others were evicted.
    Redeem(Applicant, Placement),
    Preempt(Applicant, Vec<Victim>),
}

impl Decision {
    pub(crate) fn applicant(&self) -> &Applicant {
        let (Self::Book(applicant, _) | Self::Redeem(applicant, _) | Self::Preempt(applicant, _)) = self;
        applicant
    }
}

/// The next applicant of one queue.
pub(super) struct Nominee {
    pub applicant: Applicant,
    pub placement: Placement,
    /// It cannot be admitted, and blocks a StrictFIFO queue that is entitled to what it asks for.
    is_stuck: bool,
    /// The applicant whose claim it would take over. Its placement assumes that this claim is gone.
    displaces: Option<Key>,
    /// How many decisions had been made when it was placed. `None` if it is to be placed again in any case.
    judged_at: Option<usize>,
}

pub(crate) struct Pass<'a> {
    settings: &'a Settings,
    root: NodeId,
    /// The claims of earlier passes that are still to be judged, last first.
    inherited: Vec<Claim>,
    claims: Vec<Claim>,
    /// Their victims.
    taken: HashSet<Key>,
    /// `None` until the inherited claims are dealt with.
    nominees: Option<BTreeMap<NodeId, Nominee>>,
    /// What stuck heads keep from those after them.
    withheld: Vec<(NodeId, Charge, Key)>,
    /// Applicants that have lost their claim.
    back_in_line: Vec<Key>,
    /// Applicants that have taken over a claim. Each may do so once, so that the pass ends.
    displacers: HashSet<Key>,
    decided: usize,
}

impl<'a> Pass<'a> {
    pub(crate) fn begin(root: NodeId, ledger: &mut Ledger, settings: &'a Settings) -> Self {
        let (inherited, claims, taken, nominees, withheld, back_in_line, displacers) = Default::default();
        let mut pass =
            Self { settings, root, inherited, claims, taken, nominees, withheld, back_in_line, displacers, decided: 0 };
        for node in ledger.actual.queues_under(root).to_vec() {
            let claims = ledger.claims.remove(ledger.actual.name(node)).unwrap_or_default();
            for mut claim in claims.into_values() {
                claim.victims.retain_mut(|victim| {
                    let present = ledger.books.current(&victim.holder).filter(|holder| holder.is_evicted);
                    present.map(|holder| victim.holder = holder.clone()).is_some()
                });
                pass.assume(&claim, ledger);
                pass.inherited.push(claim);
            }
        }
        pass.inherited.sort_by(|one, other| other.applicant.ticket.cmp(&one.applicant.ticket));
        pass
    }

    pub(crate) fn next(&mut self, ledger: &mut Ledger) -> Option<Decision> {
        while let Some(claim) = self.inherited.pop() {
            if let Some(decision) = self.review(claim, ledger) {
                return Some(decision);
            }
        }
        let mut nominees = self.nominees.take().unwrap_or_else(|| {
            let queues = ledger.actual.queues_under(self.root).to_vec().into_iter();
            queues.filter_map(|node| Some((node, self.nominate(node, Bound::Unbounded, ledger)?))).collect()
        });
        let decision = self.next_from_lines(&mut nominees, ledger);
        self.nominees = Some(nominees);
        decision
    }

    /// Takes back the latest decision, which must be a [`Decision::Preempt`].
    pub(crate) fn drop_claim(&mut self, ledger: &mut Ledger) {
        if let Some(claim) = self.claims.pop() {
            self.retract(&claim, ledger);
        }
    }

    /// Returns the Workloads whose reason for waiting may have changed.
    pub(crate) fn end(mut self, ledger: &mut Ledger) -> Vec<Key> {
        let mut to_tell = std::mem::take(&mut self.back_in_line);
        to_tell.extend(self.claims.iter().map(|claim| claim.applicant.ticket.key.clone()));
        for &node in ledger.actual.queues_under(self.root) {
            let name = ledger.actual.name(node);
            let (Some(queue), Some(line)) = (ledger.queues.by_name.get(name), ledger.lines.get(name)) else { continue };
            let first = line.heads(Bound::Unbounded).next().map(|(ticket, _)| ticket);
            let first = first.into_iter().chain(self.first_claim(name)).min();
            let blocker = first.filter(|_| is_strict(queue)).map(|ticket| ticket.key.clone());
            let why = |(ticket, demand): (&Ticket, &Arc<Demand>)| {
                let lack = diagnose(demand, queue, &ledger.planned).or_else(|| diagnose(demand, queue, &ledger.actual));
                (ticket.clone(), demand.clone(), lack.unwrap_or_else(|| self.hindrance(queue, ledger)))
            };
            // Putting a wait into words costs more than the rest of a pass.
            let may_have_changed = |(ticket, demand): &(&Ticket, &Arc<Demand>)| match line.wait(ticket, demand) {
                Some(Wait::NeverFits(_)) => false,
                Some(Wait::Short(_)) if blocker.as_ref().is_some_and(|blocker| *blocker != ticket.key) => false,
                Some(Wait::Short(_)) => !is_plainly_short(demand, queue, &ledger.planned),
                _ => true,
            };
            let waits: Vec<_> = line.heads(Bound::Unbounded).filter(may_have_changed).map(why).collect();
            if let Some(line) = ledger.lines.get_mut(name) {
                to_tell.extend(line.set_blocker(blocker));
                for (head, demand, wait) in waits {
                    to_tell.extend(line.set_wait(&head, &demand, wait).cloned());
                }
            }
        }
        let evicted = self.taken.len();
        for claim in std::mem::take(&mut self.claims) {
            self.retract(&claim, ledger);
            ledger
                .keep(Claim { awaited: if claim.victims.is_empty() { evicted } else { claim.victims.len() }, ..claim });
        }
        to_tell
    }

    /// Why a Workload that fits still waits.
    fn hindrance(&self, queue: &Queue, ledger: &Ledger) -> Wait {
        let name = &queue.name;
        match self.withheld.iter().find(|(node, ..)| *node != queue.node) {
            _ if self.awaits_pods(ledger) => Wait::PodsNotReady(ledger.books.awaiting_pods),
            Some((.., owner)) => {
                Wait::Short(format!("what is free to ClusterQueue {name} is kept for Workload {owner}"))
            }
            _ => Wait::Short(format!("what is free to ClusterQueue {name} is kept for Workloads that have preempted")),
        }
    }

    fn awaits_pods(&self, ledger: &Ledger) -> bool {
        self.settings.blocks_admission() && ledger.books.awaiting_pods > 0
    }

    fn first_claim(&self, queue: &Name) -> Option<&Ticket> {
        self.claims.iter().filter(|claim| claim.applicant.queue == *queue).map(|claim| &claim.applicant.ticket).min()
    }

    fn assume(&mut self, claim: &Claim, ledger: &mut Ledger) {
        if let Some(queue) = ledger.queues.by_name.get(&claim.applicant.queue) {
            ledger.planned.charge(queue.node, &claim.charge);
        }
        for victim in &claim.victims {
            ledger.planned.refund(victim.node, &victim.holder.charge);
            self.taken.insert(victim.holder.ticket.key.clone());
        }
    }

    fn retract(&mut self, claim: &Claim, ledger: &mut Ledger) {
        if let Some(queue) = ledger.queues.by_name.get(&claim.applicant.queue) {
            ledger.planned.refund(queue.node, &claim.charge);
        }
        for victim in &claim.victims {
            ledger.planned.charge(victim.node, &victim.holder.charge);
            self.taken.remove(&victim.holder.ticket.key);
        }
    }

    /// A claim stands while its victims are leaving and will be enough. Otherwise its applicant is judged again.
    fn review(&mut self, claim: Claim, ledger: &mut Ledger) -> Option<Decision> {
        let node = ledger.queues.by_name.get(&claim.applicant.queue)?.node;
        ledger.planned.refund(node, &claim.charge);
        let will_fit = ledger.planned.fits(node, &claim.charge);
        claim.victims.iter().for_each(|victim| ledger.planned.charge(victim.node, &victim.holder.charge));
        // What is free now may have been freed for another claim.
        let fits_now = ledger.actual.fits(node, &claim.charge) && ledger.planned.fits(node, &claim.charge);
        claim.victims.iter().for_each(|victim| ledger.planned.refund(victim.node, &victim.holder.charge));
        ledger.planned.charge(node, &claim.charge);
        if !claim.victims.is_empty() && will_fit && !fits_now {
            self.claims.push(claim);
            return None;
        }
        self.retract(&claim, ledger);
        let applicant = self.return_to_line(claim.applicant, ledger);
        let placement = self.judge(&applicant, ledger)?.ok()?;
        match self.decide(&applicant, &placement, ledger)? {
            Decision::Book(applicant, placement) => Some(Decision::Redeem(applicant, placement)),
            other => Some(other),
        }
    }

    fn return_to_line(&mut self, applicant: Applicant, ledger: &mut Ledger) -> Applicant {
        ledger.lines.entry(applicant.queue.clone()).or_default().insert(applicant.ticket.clone(), &applicant.demand);
        self.back_in_line.push(applicant.ticket.key.clone());
        applicant
    }

    fn next_from_lines(&mut self, nominees: &mut BTreeMap<NodeId, Nominee>, ledger: &mut Ledger) -> Option<Decision> {
        loop {
            let node = match self.settings.shares_fairly() {
                true => order::by_share(self.root, nominees, &mut ledger.planned),
                false => order::by_priority(nominees),
            }?;
            let nominee = nominees.remove(&node)?;
            let ticket = nominee.applicant.ticket.clone();
            if nominee.judged_at != Some(self.decided) {
                nominees.extend(self.nominate(node, Bound::Included(&ticket), ledger).map(|fresh| (node, fresh)));
            } else if nominee.is_stuck {
                self.withheld.push((node, entitlement(node, &nominee.placement, &ledger.planned), ticket.key));
            } else if let Some(decision) = self.decide_for(&nominee, nominees, ledger) {
                // It is stale now, and stands for whoever comes next in its line.
                nominees.insert(node, nominee);
                return Some(decision);
            } else if !ledger.queues.by_name.get(&nominee.applicant.queue).is_some_and(is_strict) {
                nominees.extend(self.nominate(node, Bound::Excluded(&ticket), ledger).map(|next| (node, next)));
            }
        }
    }

    /// Decides for a nominee, in place of the claim that it displaces if there is one.
    fn decide_for(
        &mut self,
        nominee: &Nominee,
        nominees: &mut BTreeMap<NodeId, Nominee>,
        ledger: &mut Ledger,
    ) -> Option<Decision> {
        let is_displaced = |claim: &Claim| Some(&claim.applicant.ticket.key) == nominee.displaces.as_ref();
        let Some(index) = self.claims.iter().position(is_displaced) else {
            return self.decide(&nominee.applicant, &nominee.placement, ledger);
        };
        let claim = self.claims.remove(index);
        self.retract(&claim, ledger);
        let decision = self.decide(&nominee.applicant, &nominee.placement, ledger);
        if decision.is_none() {
            self.assume(&claim, ledger);
            self.claims.insert(index, claim);
            return None;
        }
        self.displacers.insert(nominee.applicant.ticket.key.clone());
        let displaced = self.return_to_line(claim.applicant, ledger);
        if let Some(node) = ledger.queues.by_name.get(&displaced.queue).map(|queue| queue.node) {
            let next = self.nominate(node, Bound::Unbounded, ledger);
            nominees.extend(next.map(|next| (node, Nominee { judged_at: None, ..next })));
        }
        decision
    }

    /// A claim that an applicant may take over under fair sharing, and its placement then. See [`takeover`].
    fn find_takeover(&mut self, applicant: &Applicant, ledger: &mut Ledger) -> Option<(Key, Placement)> {
        let key = &applicant.ticket.key;
        if !self.settings.shares_fairly() || self.claims.is_empty() || self.displacers.contains(key) {
            return None;
        }
        for index in takeover::rivals(applicant, &self.claims, ledger) {
            let claim = self.claims.remove(index);
            self.retract(&claim, ledger);
            let placement = self.judge(applicant, ledger).and_then(Result::ok);
            let placement = placement.filter(|placement| takeover::is_fair(applicant, placement, &claim, ledger));
            self.assume(&claim, ledger);
            let displaced = claim.applicant.ticket.key.clone();
            self.claims.insert(index, claim);
            if let Some(placement) = placement {
                return Some((displaced, placement));
            }
        }
        None
    }

    /// The first applicant of a queue, at or after `from`, that could be given quota.
    fn nominate(&mut self, node: NodeId, from: Bound<&Ticket>, ledger: &mut Ledger) -> Option<Nominee> {
        let name = ledger.actual.name(node).clone();
        let queue = ledger.queues.by_name.get(&name)?;
        let (is_strict, can_take_back) =
            (is_strict(queue), queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Any);
        let (mut from, mut powerless) = (from.cloned(), None);
        loop {
            let (ticket, demand) = ledger.lines.get(&name)?.heads(from.as_ref()).next()?;
            if is_strict && self.first_claim(&name).is_some_and(|first| first < ticket) {
                return None;
            }
            let applicant = Applicant { ticket: ticket.clone(), queue: name.clone(), demand: demand.clone() };
            let judged_at = Some(self.decided);
            if let Some((displaced, placement)) = self.find_takeover(&applicant, ledger) {
                return Some(Nominee { applicant, placement, is_stuck: false, displaces: Some(displaced), judged_at });
            }
            if !is_strict && self.is_hopeless(&applicant, &mut powerless, ledger) {
                from = Bound::Excluded(applicant.ticket);
                continue;
            }
            let (placement, is_stuck) = match self.judge(&applicant, ledger)? {
                Ok(placement) => (placement, false),
                Err(Obstacle::Occupied(placement)) if is_strict && !can_take_back => (placement, true),
                Err(_) if is_strict => return None,
                Err(_) => {
                    from = Bound::Excluded(applicant.ticket);
                    continue;
                }
            };
            return Some(Nominee { applicant, placement, is_stuck, displaces: None, judged_at });
        }
    }

    /// As most are in a busy cohort. This is far cheaper than judging it.
    ///
    /// `powerless` is the link of one ahead that had nobody to evict. Further back in a line, that link gives no more rights.
    fn is_hopeless(&self, applicant: &Applicant, powerless: &mut Option<Link>, ledger: &mut Ledger) -> bool {
        let link = Some(applicant.ticket.link);
        let is_hopeless = self.contender(applicant, ledger).is_some_and(|it| {
            is_plainly_short(&applicant.demand, it.queue, it.tree) && (*powerless == link || it.has_nobody_to_evict())
        });
        if is_hopeless {
            *powerless = link;
        }
        is_hopeless
    }

    fn judge(&self, applicant: &Applicant, ledger: &mut Ledger) -> Option<Result<Placement, Obstacle>> {
        let mut contender = self.contender(applicant, ledger)?;
        Some(place(&applicant.demand, contender.queue, &mut contender))
    }

    fn contender<'c>(&'c self, applicant: &'c Applicant, ledger: &'c mut Ledger) -> Option<Contender<'c>> {
        Some(Contender {
            ticket: &applicant.ticket,
            queue: ledger.queues.by_name.get(&applicant.queue)?,
            tree: &mut ledger.planned,
            queues: &ledger.queues,
            books: &ledger.books,
            taken: &self.taken,
            fair_strategies: &self.settings.fair_strategies,
        })
    }

    /// `None` if the applicant stays in its line after all.
    fn decide(&mut self, applicant: &Applicant, placement: &Placement, ledger: &mut Ledger) -> Option<Decision> {
        let awaits_pods = self.awaits_pods(ledger);
        let queue = ledger.queues.by_name.get(&applicant.queue)?;
        let (actual, planned) = (&ledger.actual, &mut ledger.planned);

        self.withheld.iter().for_each(|(node, charge, _)| planned.charge(*node, charge));
        let at_once = match placement.victims.is_empty() && !awaits_pods {
            false => None,
            true if planned.fits(queue.node, &placement.charge) && actual.fits(queue.node, &placement.charge) => {
                Some(placement.clone())
            }
            true => {
                let free = |pair: &Pair| planned.free(queue.node, pair).min(actual.free(queue.node, pair));
                place(&applicant.demand, queue, &mut UpTo(free)).ok()
            }
        };
        placement.victims.iter().for_each(|victim| planned.refund(victim.node, &victim.holder.charge));
        let will_fit = planned.fits(queue.node, &placement.charge);
        placement.victims.iter().for_each(|victim| planned.charge(victim.node, &victim.holder.charge));
        self.withheld.iter().for_each(|(node, charge, _)| planned.refund(*node, charge));

        if let Some(placement) = at_once {
            self.decided += 1;
            return Some(Decision::Book(applicant.clone(), placement));
        }
        // One that might preempt takes what others' victims leave over, so that the next does not count on it too.
        let is_waiting_for_room = !placement.victims.is_empty() || !actual.fits(queue.node, &placement.charge);
        if !will_fit || !is_waiting_for_room || queue.spec.preemption == Preemption::default() {
            return None;
        }
        self.decided += 1;
        ledger.leave_line(applicant);
        let claim = Claim {
            applicant: applicant.clone(),
            charge: placement.charge.clone(),
            victims: placement.victims.clone(),
            awaited: 0,
        };
        self.assume(&claim, ledger);
        self.claims.push(claim);
        Some(Decision::Preempt(applicant.clone(), placement.victims.clone()))
    }
}

fn is_strict(queue: &Queue) -> bool {
    queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO
}

/// The part of a placement that its queue's own quota, or its borrowing limit, still has room for.
fn entitlement(queue: NodeId, placement: &Placement, tree: &Tree) -> Charge {
    let room = |pair| {
        let quota = tree.quota(queue, pair);
        let extra = if placement.borrowing_level > 0 { quota.borrowing_limit.unwrap_or(UNLIMITED) } else { 0 };
        (quota.nominal + extra - tree.used(queue, pair)).max(0)
    };
    placement.charge.iter().map(|(pair, amount)| (pair, amount.min(room(pair)))).collect()
}
