//! One pass over the queues under one root. It admits as many Workloads as fit, each judged on the usage that the
//! earlier ones left.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Preemption, QueueingStrategy, ReclaimPolicy};
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{FlavorResource, UNLIMITED, Usage};
use foldhash::HashSet;

use super::cache::{Cache, PendingPreemption, PendingWorkload};
use super::cluster_queue::Queue;
use super::flavor_assignment::diagnosis::{UpTo, diagnose, is_plainly_short};
use super::flavor_assignment::{FlavorAssignment, Obstacle, place};
use super::pending_queue::OrderingKey;
use super::preemption::{Preemptor, Victim};
use super::tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::{order, takeover};
use crate::settings::AdmissionSettings;

/// The caller enters each in the ledger before it asks for the next.
pub(crate) enum Decision {
    Book(PendingWorkload, FlavorAssignment),
    /// A booking for which others were evicted.
    Redeem(PendingWorkload, FlavorAssignment),
    Preempt(PendingWorkload, Vec<Victim>),
}

impl Decision {
    pub(crate) fn pending(&self) -> &PendingWorkload {
        let (Self::Book(pending, _) | Self::Redeem(pending, _) | Self::Preempt(pending, _)) = self;
        pending
    }
}

/// The next applicant of one queue.
pub(super) struct Head {
    pub pending: PendingWorkload,
    pub placement: FlavorAssignment,
    /// It cannot be admitted, and blocks a StrictFIFO queue that is entitled to what it asks for.
    is_stuck: bool,
    /// The applicant whose claim it would take over. Its placement assumes that this claim is gone.
    displaces: Option<Key>,
    /// How many decisions had been made when it was placed. `None` if it is to be placed again in any case.
    judged_at: Option<usize>,
}

pub(crate) struct Cycle<'a> {
    settings: &'a AdmissionSettings,
    root: QuotaNodeId,
    /// The claims of earlier passes that are still to be judged, last first.
    inherited: Vec<PendingPreemption>,
    claims: Vec<PendingPreemption>,
    /// Their victims.
    taken: HashSet<Key>,
    /// `None` until the inherited claims are dealt with.
    heads: Option<BTreeMap<QuotaNodeId, Head>>,
    /// What stuck heads keep from those after them.
    withheld: Vec<(QuotaNodeId, Usage, Key)>,
    /// Applicants that have lost their claim.
    back_in_line: Vec<Key>,
    /// Applicants that have taken over a claim. Each may do so once, so that the pass ends.
    displacers: HashSet<Key>,
    decided: usize,
}

impl<'a> Cycle<'a> {
    pub(crate) fn begin(root: QuotaNodeId, cache: &mut Cache, settings: &'a AdmissionSettings) -> Self {
        let (inherited, claims, taken, heads, withheld, back_in_line, displacers) = Default::default();
        let mut pass =
            Self { settings, root, inherited, claims, taken, heads, withheld, back_in_line, displacers, decided: 0 };
        for node in cache.actual.queues_under(root).to_vec() {
            let claims = cache.claims.remove(cache.actual.name(node)).unwrap_or_default();
            for mut claim in claims.into_values() {
                claim.victims.retain_mut(|victim| {
                    let present = cache.queue_usage.current(&victim.holder).filter(|holder| holder.is_evicted);
                    present.map(|holder| victim.holder = holder.clone()).is_some()
                });
                pass.assume(&claim, cache);
                pass.inherited.push(claim);
            }
        }
        pass.inherited.sort_by(|one, other| other.pending.ordering_key.cmp(&one.pending.ordering_key));
        pass
    }

    pub(crate) fn next(&mut self, cache: &mut Cache) -> Option<Decision> {
        while let Some(claim) = self.inherited.pop() {
            if let Some(decision) = self.review(claim, cache) {
                return Some(decision);
            }
        }
        let mut heads = self.heads.take().unwrap_or_else(|| {
            let queues = cache.actual.queues_under(self.root).to_vec().into_iter();
            queues.filter_map(|node| Some((node, self.nominate(node, Bound::Unbounded, cache)?))).collect()
        });
        let decision = self.next_from_lines(&mut heads, cache);
        self.heads = Some(heads);
        decision
    }

    /// Takes back the latest decision, which must be a [`Decision::Preempt`].
    pub(crate) fn drop_claim(&mut self, cache: &mut Cache) {
        if let Some(claim) = self.claims.pop() {
            self.retract(&claim, cache);
        }
    }

    /// Returns the Workloads whose reason for waiting may have changed.
    pub(crate) fn end(mut self, cache: &mut Cache) -> Vec<Key> {
        let mut to_tell = std::mem::take(&mut self.back_in_line);
        to_tell.extend(self.claims.iter().map(|claim| claim.pending.ordering_key.key.clone()));
        for &node in cache.actual.queues_under(self.root) {
            let name = cache.actual.name(node);
            let (Some(queue), Some(line)) = (cache.queues.by_name.get(name), cache.lines.get(name)) else { continue };
            let first = line.heads(Bound::Unbounded).next().map(|(ordering_key, _)| ordering_key);
            let first = first.into_iter().chain(self.first_claim(name)).min();
            let blocker = first.filter(|_| is_strict(queue)).map(|ordering_key| ordering_key.key.clone());
            let why = |(ordering_key, requests): (&OrderingKey, &Arc<TotalRequests>)| {
                let lack =
                    diagnose(requests, queue, &cache.planned).or_else(|| diagnose(requests, queue, &cache.actual));
                (ordering_key.clone(), requests.clone(), lack.unwrap_or_else(|| self.blocker(queue, cache)))
            };
            // Putting a wait into words costs more than the rest of a pass.
            let may_have_changed = |(ordering_key, requests): &(&OrderingKey, &Arc<TotalRequests>)| match line
                .wait(ordering_key, requests)
            {
                Some(PendingReason::NeverFits(_)) => false,
                Some(PendingReason::Short(_))
                    if blocker.as_ref().is_some_and(|blocker| *blocker != ordering_key.key) =>
                {
                    false
                }
                Some(PendingReason::Short(_)) => !is_plainly_short(requests, queue, &cache.planned),
                _ => true,
            };
            let waits: Vec<_> = line.heads(Bound::Unbounded).filter(may_have_changed).map(why).collect();
            if let Some(line) = cache.lines.get_mut(name) {
                to_tell.extend(line.set_blocker(blocker));
                for (head, requests, wait) in waits {
                    to_tell.extend(line.set_wait(&head, &requests, wait).cloned());
                }
            }
        }
        let evicted = self.taken.len();
        for claim in std::mem::take(&mut self.claims) {
            self.retract(&claim, cache);
            cache.keep(PendingPreemption {
                awaited: if claim.victims.is_empty() { evicted } else { claim.victims.len() },
                ..claim
            });
        }
        to_tell
    }

    /// Why a Workload that fits still waits.
    fn blocker(&self, queue: &Queue, cache: &Cache) -> PendingReason {
        let name = &queue.name;
        match self.withheld.iter().find(|(node, ..)| *node != queue.node) {
            _ if self.awaits_pods(cache) => PendingReason::PodsNotReady(cache.queue_usage.awaiting_pods),
            Some((.., owner)) => {
                PendingReason::Short(format!("what is free to ClusterQueue {name} is kept for Workload {owner}"))
            }
            _ => PendingReason::Short(format!(
                "what is free to ClusterQueue {name} is kept for Workloads that have preempted"
            )),
        }
    }

    fn awaits_pods(&self, cache: &Cache) -> bool {
        self.settings.blocks_admission() && cache.queue_usage.awaiting_pods > 0
    }

    fn first_claim(&self, queue: &Name) -> Option<&OrderingKey> {
        self.claims.iter().filter(|claim| claim.pending.queue == *queue).map(|claim| &claim.pending.ordering_key).min()
    }

    fn assume(&mut self, claim: &PendingPreemption, cache: &mut Cache) {
        if let Some(queue) = cache.queues.by_name.get(&claim.pending.queue) {
            cache.planned.add_usage(queue.node, &claim.usage);
        }
        for victim in &claim.victims {
            cache.planned.remove_usage(victim.node, &victim.holder.usage);
            self.taken.insert(victim.holder.ordering_key.key.clone());
        }
    }

    fn retract(&mut self, claim: &PendingPreemption, cache: &mut Cache) {
        if let Some(queue) = cache.queues.by_name.get(&claim.pending.queue) {
            cache.planned.remove_usage(queue.node, &claim.usage);
        }
        for victim in &claim.victims {
            cache.planned.add_usage(victim.node, &victim.holder.usage);
            self.taken.remove(&victim.holder.ordering_key.key);
        }
    }

    /// A claim stands while its victims are leaving and will be enough. Otherwise its applicant is judged again.
    fn review(&mut self, claim: PendingPreemption, cache: &mut Cache) -> Option<Decision> {
        let node = cache.queues.by_name.get(&claim.pending.queue)?.node;
        cache.planned.remove_usage(node, &claim.usage);
        let will_fit = cache.planned.fits(node, &claim.usage);
        claim.victims.iter().for_each(|victim| cache.planned.add_usage(victim.node, &victim.holder.usage));
        // What is free now may have been freed for another claim.
        let fits_now = cache.actual.fits(node, &claim.usage) && cache.planned.fits(node, &claim.usage);
        claim.victims.iter().for_each(|victim| cache.planned.remove_usage(victim.node, &victim.holder.usage));
        cache.planned.add_usage(node, &claim.usage);
        if !claim.victims.is_empty() && will_fit && !fits_now {
            self.claims.push(claim);
            return None;
        }
        self.retract(&claim, cache);
        let pending = self.return_to_line(claim.pending, cache);
        let placement = self.judge(&pending, cache)?.ok()?;
        match self.decide(&pending, &placement, cache)? {
            Decision::Book(pending, placement) => Some(Decision::Redeem(pending, placement)),
            other => Some(other),
        }
    }

    fn return_to_line(&mut self, pending: PendingWorkload, cache: &mut Cache) -> PendingWorkload {
        cache.lines.entry(pending.queue.clone()).or_default().insert(pending.ordering_key.clone(), &pending.requests);
        self.back_in_line.push(pending.ordering_key.key.clone());
        pending
    }

    fn next_from_lines(&mut self, heads: &mut BTreeMap<QuotaNodeId, Head>, cache: &mut Cache) -> Option<Decision> {
        loop {
            let node = match self.settings.shares_fairly() {
                true => order::by_share(self.root, heads, &mut cache.planned),
                false => order::by_priority(heads),
            }?;
            let head = heads.remove(&node)?;
            let ordering_key = head.pending.ordering_key.clone();
            if head.judged_at != Some(self.decided) {
                heads.extend(self.nominate(node, Bound::Included(&ordering_key), cache).map(|fresh| (node, fresh)));
            } else if head.is_stuck {
                self.withheld.push((node, entitlement(node, &head.placement, &cache.planned), ordering_key.key));
            } else if let Some(decision) = self.decide_for(&head, heads, cache) {
                // It is stale now, and stands for whoever comes next in its line.
                heads.insert(node, head);
                return Some(decision);
            } else if !cache.queues.by_name.get(&head.pending.queue).is_some_and(is_strict) {
                heads.extend(self.nominate(node, Bound::Excluded(&ordering_key), cache).map(|next| (node, next)));
            }
        }
    }

    /// Decides for a nominee, in place of the claim that it displaces if there is one.
    fn decide_for(
        &mut self,
        head: &Head,
        heads: &mut BTreeMap<QuotaNodeId, Head>,
        cache: &mut Cache,
    ) -> Option<Decision> {
        let is_displaced = |claim: &PendingPreemption| Some(&claim.pending.ordering_key.key) == head.displaces.as_ref();
        let Some(index) = self.claims.iter().position(is_displaced) else {
            return self.decide(&head.pending, &head.placement, cache);
        };
        let claim = self.claims.remove(index);
        self.retract(&claim, cache);
        let decision = self.decide(&head.pending, &head.placement, cache);
        if decision.is_none() {
            self.assume(&claim, cache);
            self.claims.insert(index, claim);
            return None;
        }
        self.displacers.insert(head.pending.ordering_key.key.clone());
        let displaced = self.return_to_line(claim.pending, cache);
        if let Some(node) = cache.queues.by_name.get(&displaced.queue).map(|queue| queue.node) {
            let next = self.nominate(node, Bound::Unbounded, cache);
            heads.extend(next.map(|next| (node, Head { judged_at: None, ..next })));
        }
        decision
    }

    /// A claim that an applicant may take over under fair sharing, and its placement then. See [`takeover`].
    fn find_takeover(&mut self, pending: &PendingWorkload, cache: &mut Cache) -> Option<(Key, FlavorAssignment)> {
        let key = &pending.ordering_key.key;
        if !self.settings.shares_fairly() || self.claims.is_empty() || self.displacers.contains(key) {
            return None;
        }
        for index in takeover::rivals(pending, &self.claims, cache) {
            let claim = self.claims.remove(index);
            self.retract(&claim, cache);
            let placement = self.judge(pending, cache).and_then(Result::ok);
            let placement = placement.filter(|placement| takeover::is_fair(pending, placement, &claim, cache));
            self.assume(&claim, cache);
            let displaced = claim.pending.ordering_key.key.clone();
            self.claims.insert(index, claim);
            if let Some(placement) = placement {
                return Some((displaced, placement));
            }
        }
        None
    }

    /// The first applicant of a queue, at or after `from`, that could be given quota.
    fn nominate(&mut self, node: QuotaNodeId, from: Bound<&OrderingKey>, cache: &mut Cache) -> Option<Head> {
        let name = cache.actual.name(node).clone();
        let queue = cache.queues.by_name.get(&name)?;
        let (is_strict, can_take_back) =
            (is_strict(queue), queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Any);
        let (mut from, mut powerless) = (from.cloned(), None);
        loop {
            let (ordering_key, requests) = cache.lines.get(&name)?.heads(from.as_ref()).next()?;
            if is_strict && self.first_claim(&name).is_some_and(|first| first < ordering_key) {
                return None;
            }
            let pending =
                PendingWorkload { ordering_key: ordering_key.clone(), queue: name.clone(), requests: requests.clone() };
            let judged_at = Some(self.decided);
            if let Some((displaced, placement)) = self.find_takeover(&pending, cache) {
                return Some(Head { pending, placement, is_stuck: false, displaces: Some(displaced), judged_at });
            }
            if !is_strict && self.is_hopeless(&pending, &mut powerless, cache) {
                from = Bound::Excluded(pending.ordering_key);
                continue;
            }
            let (placement, is_stuck) = match self.judge(&pending, cache)? {
                Ok(placement) => (placement, false),
                Err(Obstacle::Occupied(placement)) if is_strict && !can_take_back => (placement, true),
                Err(_) if is_strict => return None,
                Err(_) => {
                    from = Bound::Excluded(pending.ordering_key);
                    continue;
                }
            };
            return Some(Head { pending, placement, is_stuck, displaces: None, judged_at });
        }
    }

    /// As most are in a busy cohort. This is far cheaper than judging it.
    ///
    /// `powerless` is the link of one ahead that had nobody to evict. Further back in a line, that link gives no more rights.
    fn is_hopeless(&self, pending: &PendingWorkload, powerless: &mut Option<ChainDepth>, cache: &mut Cache) -> bool {
        let link = Some(pending.ordering_key.link);
        let is_hopeless = self.preemptor(pending, cache).is_some_and(|it| {
            is_plainly_short(&pending.requests, it.queue, it.tree) && (*powerless == link || it.has_nobody_to_evict())
        });
        if is_hopeless {
            *powerless = link;
        }
        is_hopeless
    }

    fn judge(&self, pending: &PendingWorkload, cache: &mut Cache) -> Option<Result<FlavorAssignment, Obstacle>> {
        let mut preemptor = self.preemptor(pending, cache)?;
        Some(place(&pending.requests, preemptor.queue, &mut preemptor))
    }

    fn preemptor<'c>(&'c self, pending: &'c PendingWorkload, cache: &'c mut Cache) -> Option<Preemptor<'c>> {
        Some(Preemptor {
            ordering_key: &pending.ordering_key,
            queue: cache.queues.by_name.get(&pending.queue)?,
            tree: &mut cache.planned,
            queues: &cache.queues,
            queue_usage: &cache.queue_usage,
            taken: &self.taken,
            fair_strategies: &self.settings.fair_strategies,
        })
    }

    /// `None` if the applicant stays in its line after all.
    fn decide(
        &mut self,
        pending: &PendingWorkload,
        placement: &FlavorAssignment,
        cache: &mut Cache,
    ) -> Option<Decision> {
        let awaits_pods = self.awaits_pods(cache);
        let queue = cache.queues.by_name.get(&pending.queue)?;
        let (actual, planned) = (&cache.actual, &mut cache.planned);

        self.withheld.iter().for_each(|(node, usage, _)| planned.add_usage(*node, usage));
        let at_once = match placement.victims.is_empty() && !awaits_pods {
            false => None,
            true if planned.fits(queue.node, &placement.usage) && actual.fits(queue.node, &placement.usage) => {
                Some(placement.clone())
            }
            true => {
                let free = |pair: &FlavorResource| planned.free(queue.node, pair).min(actual.free(queue.node, pair));
                place(&pending.requests, queue, &mut UpTo(free)).ok()
            }
        };
        placement.victims.iter().for_each(|victim| planned.remove_usage(victim.node, &victim.holder.usage));
        let will_fit = planned.fits(queue.node, &placement.usage);
        placement.victims.iter().for_each(|victim| planned.add_usage(victim.node, &victim.holder.usage));
        self.withheld.iter().for_each(|(node, usage, _)| planned.remove_usage(*node, usage));

        if let Some(placement) = at_once {
            self.decided += 1;
            return Some(Decision::Book(pending.clone(), placement));
        }
        // One that might preempt takes what others' victims leave over, so that the next does not count on it too.
        let is_waiting_for_room = !placement.victims.is_empty() || !actual.fits(queue.node, &placement.usage);
        if !will_fit || !is_waiting_for_room || queue.spec.preemption == Preemption::default() {
            return None;
        }
        self.decided += 1;
        cache.leave_line(pending);
        let claim = PendingPreemption {
            pending: pending.clone(),
            usage: placement.usage.clone(),
            victims: placement.victims.clone(),
            awaited: 0,
        };
        self.assume(&claim, cache);
        self.claims.push(claim);
        Some(Decision::Preempt(pending.clone(), placement.victims.clone()))
    }
}

fn is_strict(queue: &Queue) -> bool {
    queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO
}

/// The part of a placement that its queue's own quota, or its borrowing limit, still has room for.
fn entitlement(queue: QuotaNodeId, placement: &FlavorAssignment, tree: &QuotaTree) -> Usage {
    let room = |pair| {
        let quota = tree.quota(queue, pair);
        let extra = if placement.borrowing_level > 0 { quota.borrowing_limit.unwrap_or(UNLIMITED) } else { 0 };
        (quota.nominal + extra - tree.used(queue, pair)).max(0)
    };
    placement.usage.iter().map(|(pair, amount)| (pair, amount.min(room(pair)))).collect()
}
