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
use super::cluster_queue::ClusterQueue;
use super::flavor_assignment::diagnosis::{WithinLimit, diagnose, is_plainly_short};
use super::flavor_assignment::{AssignmentFailure, FlavorAssignment, assign_flavors};
use super::pending_queue::OrderingKey;
use super::preemption::{PreemptionTarget, Preemptor};
use super::quota_tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::{order, takeover};
use crate::settings::AdmissionSettings;

/// The caller enters each in the ledger before it asks for the next.
pub(crate) enum Decision {
    Reserve(PendingWorkload, FlavorAssignment),
    /// A booking for which others were evicted.
    ReserveAfterPreemption(PendingWorkload, FlavorAssignment),
    Preempt(PendingWorkload, Vec<PreemptionTarget>),
}

impl Decision {
    pub(crate) fn pending(&self) -> &PendingWorkload {
        let (Self::Reserve(pending, _) | Self::ReserveAfterPreemption(pending, _) | Self::Preempt(pending, _)) = self;
        pending
    }
}

/// The next applicant of one queue.
pub(super) struct Head {
    pub pending: PendingWorkload,
    pub assignment: FlavorAssignment,
    /// It cannot be admitted, and blocks a StrictFIFO queue that is entitled to what it asks for.
    is_blocked: bool,
    /// The applicant whose claim it would take over. Its placement assumes that this claim is gone.
    takes_over: Option<Key>,
    /// How many decisions had been made when it was placed. `None` if it is to be placed again in any case.
    nominated_at: Option<usize>,
}

pub(crate) struct Cycle<'a> {
    settings: &'a AdmissionSettings,
    root: QuotaNodeId,
    /// The claims of earlier passes that are still to be judged, last first.
    inherited: Vec<PendingPreemption>,
    preemptions: Vec<PendingPreemption>,
    /// Their victims.
    targeted: HashSet<Key>,
    /// `None` until the inherited claims are dealt with.
    heads: Option<BTreeMap<QuotaNodeId, Head>>,
    /// What stuck heads keep from those after them.
    blocked_quota: Vec<(QuotaNodeId, Usage, Key)>,
    /// Applicants that have lost their claim.
    requeued: Vec<Key>,
    /// Applicants that have taken over a claim. Each may do so once, so that the pass ends.
    have_taken_over: HashSet<Key>,
    decided: usize,
}

impl<'a> Cycle<'a> {
    pub(crate) fn begin(root: QuotaNodeId, cache: &mut Cache, settings: &'a AdmissionSettings) -> Self {
        let (inherited, preemptions, targeted, heads, blocked_quota, requeued, have_taken_over) = Default::default();
        let mut cycle = Self {
            settings,
            root,
            inherited,
            preemptions,
            targeted,
            heads,
            blocked_quota,
            requeued,
            have_taken_over,
            decided: 0,
        };
        for node in cache.actual.queues_under(root).to_vec() {
            let preemptions = cache.preemptions.remove(cache.actual.name(node)).unwrap_or_default();
            for mut preemption in preemptions.into_values() {
                preemption.targets.retain_mut(|target| {
                    let present = cache.queue_usage.current(&target.workload).filter(|workload| workload.is_evicted);
                    present.map(|workload| target.workload = workload.clone()).is_some()
                });
                cycle.assume(&preemption, cache);
                cycle.inherited.push(preemption);
            }
        }
        cycle.inherited.sort_by(|one, other| other.pending.ordering_key.cmp(&one.pending.ordering_key));
        cycle
    }

    pub(crate) fn next(&mut self, cache: &mut Cache) -> Option<Decision> {
        while let Some(preemption) = self.inherited.pop() {
            if let Some(decision) = self.review(preemption, cache) {
                return Some(decision);
            }
        }
        let mut heads = self.heads.take().unwrap_or_else(|| {
            let queues = cache.actual.queues_under(self.root).to_vec().into_iter();
            queues.filter_map(|node| Some((node, self.nominate(node, Bound::Unbounded, cache)?))).collect()
        });
        let decision = self.next_from_heads(&mut heads, cache);
        self.heads = Some(heads);
        decision
    }

    /// Takes back the latest decision, which must be a [`Decision::Preempt`].
    pub(crate) fn cancel_preemption(&mut self, cache: &mut Cache) {
        if let Some(preemption) = self.preemptions.pop() {
            self.forget(&preemption, cache);
        }
    }

    /// Returns the Workloads whose reason for waiting may have changed.
    pub(crate) fn end(mut self, cache: &mut Cache) -> Vec<Key> {
        let mut to_tell = std::mem::take(&mut self.requeued);
        to_tell.extend(self.preemptions.iter().map(|preemption| preemption.pending.ordering_key.key.clone()));
        for &node in cache.actual.queues_under(self.root) {
            let name = cache.actual.name(node);
            let (Some(queue), Some(pending_queue)) = (cache.queues.by_name.get(name), cache.pending_queues.get(name))
            else {
                continue;
            };
            let first = pending_queue.heads(Bound::Unbounded).next().map(|(ordering_key, _)| ordering_key);
            let first = first.into_iter().chain(self.first_preemptor(name)).min();
            let blocker = first.filter(|_| is_strict(queue)).map(|ordering_key| ordering_key.key.clone());
            let why = |(ordering_key, requests): (&OrderingKey, &Arc<TotalRequests>)| {
                let lack =
                    diagnose(requests, queue, &cache.planned).or_else(|| diagnose(requests, queue, &cache.actual));
                (ordering_key.clone(), requests.clone(), lack.unwrap_or_else(|| self.blocker(queue, cache)))
            };
            // Putting a wait into words costs more than the rest of a pass.
            let may_have_changed = |(ordering_key, requests): &(&OrderingKey, &Arc<TotalRequests>)| match pending_queue
                .pending_reason(ordering_key, requests)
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
            let pending_reasons: Vec<_> =
                pending_queue.heads(Bound::Unbounded).filter(may_have_changed).map(why).collect();
            if let Some(pending_queue) = cache.pending_queues.get_mut(name) {
                to_tell.extend(pending_queue.set_blocker(blocker));
                for (head, requests, pending_reason) in pending_reasons {
                    to_tell.extend(pending_queue.set_pending_reason(&head, &requests, pending_reason).cloned());
                }
            }
        }
        let evicted = self.targeted.len();
        for preemption in std::mem::take(&mut self.preemptions) {
            self.forget(&preemption, cache);
            cache.insert_preemption(PendingPreemption {
                awaited: if preemption.targets.is_empty() { evicted } else { preemption.targets.len() },
                ..preemption
            });
        }
        to_tell
    }

    /// Why a Workload that fits still waits.
    fn blocker(&self, queue: &ClusterQueue, cache: &Cache) -> PendingReason {
        let name = &queue.name;
        match self.blocked_quota.iter().find(|(node, ..)| *node != queue.node) {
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

    fn first_preemptor(&self, queue: &Name) -> Option<&OrderingKey> {
        self.preemptions
            .iter()
            .filter(|preemption| preemption.pending.queue == *queue)
            .map(|preemption| &preemption.pending.ordering_key)
            .min()
    }

    fn assume(&mut self, preemption: &PendingPreemption, cache: &mut Cache) {
        if let Some(queue) = cache.queues.by_name.get(&preemption.pending.queue) {
            cache.planned.add_usage(queue.node, &preemption.usage);
        }
        for target in &preemption.targets {
            cache.planned.remove_usage(target.node, &target.workload.usage);
            self.targeted.insert(target.workload.ordering_key.key.clone());
        }
    }

    fn forget(&mut self, preemption: &PendingPreemption, cache: &mut Cache) {
        if let Some(queue) = cache.queues.by_name.get(&preemption.pending.queue) {
            cache.planned.remove_usage(queue.node, &preemption.usage);
        }
        for target in &preemption.targets {
            cache.planned.add_usage(target.node, &target.workload.usage);
            self.targeted.remove(&target.workload.ordering_key.key);
        }
    }

    /// A claim stands while its victims are leaving and will be enough. Otherwise its applicant is judged again.
    fn review(&mut self, preemption: PendingPreemption, cache: &mut Cache) -> Option<Decision> {
        let node = cache.queues.by_name.get(&preemption.pending.queue)?.node;
        cache.planned.remove_usage(node, &preemption.usage);
        let will_fit = cache.planned.fits(node, &preemption.usage);
        preemption.targets.iter().for_each(|target| cache.planned.add_usage(target.node, &target.workload.usage));
        // What is free now may have been freed for another claim.
        let fits_now = cache.actual.fits(node, &preemption.usage) && cache.planned.fits(node, &preemption.usage);
        preemption.targets.iter().for_each(|target| cache.planned.remove_usage(target.node, &target.workload.usage));
        cache.planned.add_usage(node, &preemption.usage);
        if !preemption.targets.is_empty() && will_fit && !fits_now {
            self.preemptions.push(preemption);
            return None;
        }
        self.forget(&preemption, cache);
        let pending = self.requeue(preemption.pending, cache);
        let assignment = self.assign(&pending, cache)?.ok()?;
        match self.decide(&pending, &assignment, cache)? {
            Decision::Reserve(pending, assignment) => Some(Decision::ReserveAfterPreemption(pending, assignment)),
            other => Some(other),
        }
    }

    fn requeue(&mut self, pending: PendingWorkload, cache: &mut Cache) -> PendingWorkload {
        cache
            .pending_queues
            .entry(pending.queue.clone())
            .or_default()
            .insert(pending.ordering_key.clone(), &pending.requests);
        self.requeued.push(pending.ordering_key.key.clone());
        pending
    }

    fn next_from_heads(&mut self, heads: &mut BTreeMap<QuotaNodeId, Head>, cache: &mut Cache) -> Option<Decision> {
        loop {
            let node = match self.settings.shares_fairly() {
                true => order::by_share(self.root, heads, &mut cache.planned),
                false => order::by_priority(heads),
            }?;
            let head = heads.remove(&node)?;
            let ordering_key = head.pending.ordering_key.clone();
            if head.nominated_at != Some(self.decided) {
                heads.extend(self.nominate(node, Bound::Included(&ordering_key), cache).map(|fresh| (node, fresh)));
            } else if head.is_blocked {
                self.blocked_quota.push((node, entitlement(node, &head.assignment, &cache.planned), ordering_key.key));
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
        let is_displaced =
            |preemption: &PendingPreemption| Some(&preemption.pending.ordering_key.key) == head.takes_over.as_ref();
        let Some(index) = self.preemptions.iter().position(is_displaced) else {
            return self.decide(&head.pending, &head.assignment, cache);
        };
        let preemption = self.preemptions.remove(index);
        self.forget(&preemption, cache);
        let decision = self.decide(&head.pending, &head.assignment, cache);
        if decision.is_none() {
            self.assume(&preemption, cache);
            self.preemptions.insert(index, preemption);
            return None;
        }
        self.have_taken_over.insert(head.pending.ordering_key.key.clone());
        let displaced = self.requeue(preemption.pending, cache);
        if let Some(node) = cache.queues.by_name.get(&displaced.queue).map(|queue| queue.node) {
            let next = self.nominate(node, Bound::Unbounded, cache);
            heads.extend(next.map(|next| (node, Head { nominated_at: None, ..next })));
        }
        decision
    }

    /// A claim that an applicant may take over under fair sharing, and its placement then. See [`takeover`].
    fn find_takeover(&mut self, pending: &PendingWorkload, cache: &mut Cache) -> Option<(Key, FlavorAssignment)> {
        let key = &pending.ordering_key.key;
        if !self.settings.shares_fairly() || self.preemptions.is_empty() || self.have_taken_over.contains(key) {
            return None;
        }
        for index in takeover::candidates(pending, &self.preemptions, cache) {
            let preemption = self.preemptions.remove(index);
            self.forget(&preemption, cache);
            let assignment = self.assign(pending, cache).and_then(Result::ok);
            let assignment = assignment.filter(|assignment| takeover::is_fair(pending, assignment, &preemption, cache));
            self.assume(&preemption, cache);
            let displaced = preemption.pending.ordering_key.key.clone();
            self.preemptions.insert(index, preemption);
            if let Some(assignment) = assignment {
                return Some((displaced, assignment));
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
        let (mut from, mut depth_without_candidates) = (from.cloned(), None);
        loop {
            let (ordering_key, requests) = cache.pending_queues.get(&name)?.heads(from.as_ref()).next()?;
            if is_strict && self.first_preemptor(&name).is_some_and(|first| first < ordering_key) {
                return None;
            }
            let pending =
                PendingWorkload { ordering_key: ordering_key.clone(), queue: name.clone(), requests: requests.clone() };
            let nominated_at = Some(self.decided);
            if let Some((displaced, assignment)) = self.find_takeover(&pending, cache) {
                return Some(Head {
                    pending,
                    assignment,
                    is_blocked: false,
                    takes_over: Some(displaced),
                    nominated_at,
                });
            }
            if !is_strict && self.cannot_fit_or_preempt(&pending, &mut depth_without_candidates, cache) {
                from = Bound::Excluded(pending.ordering_key);
                continue;
            }
            let (assignment, is_blocked) = match self.assign(&pending, cache)? {
                Ok(assignment) => (assignment, false),
                Err(AssignmentFailure::NoTargets(assignment)) if is_strict && !can_take_back => (assignment, true),
                Err(_) if is_strict => return None,
                Err(_) => {
                    from = Bound::Excluded(pending.ordering_key);
                    continue;
                }
            };
            return Some(Head { pending, assignment, is_blocked, takes_over: None, nominated_at });
        }
    }

    /// As most are in a busy cohort. This is far cheaper than judging it.
    ///
    /// `depth_without_candidates` is the link of one ahead that had nobody to evict. Further back in a line, that link gives no more rights.
    fn cannot_fit_or_preempt(
        &self,
        pending: &PendingWorkload,
        depth_without_candidates: &mut Option<ChainDepth>,
        cache: &mut Cache,
    ) -> bool {
        let chain_depth = Some(pending.ordering_key.chain_depth);
        let cannot_fit_or_preempt = self.preemptor(pending, cache).is_some_and(|it| {
            is_plainly_short(&pending.requests, it.queue, it.tree)
                && (*depth_without_candidates == chain_depth || it.has_no_candidates())
        });
        if cannot_fit_or_preempt {
            *depth_without_candidates = chain_depth;
        }
        cannot_fit_or_preempt
    }

    fn assign(
        &self,
        pending: &PendingWorkload,
        cache: &mut Cache,
    ) -> Option<Result<FlavorAssignment, AssignmentFailure>> {
        let mut preemptor = self.preemptor(pending, cache)?;
        Some(assign_flavors(&pending.requests, preemptor.queue, &mut preemptor))
    }

    fn preemptor<'c>(&'c self, pending: &'c PendingWorkload, cache: &'c mut Cache) -> Option<Preemptor<'c>> {
        Some(Preemptor {
            ordering_key: &pending.ordering_key,
            queue: cache.queues.by_name.get(&pending.queue)?,
            tree: &mut cache.planned,
            queues: &cache.queues,
            queue_usage: &cache.queue_usage,
            targeted: &self.targeted,
            fair_strategies: &self.settings.fair_strategies,
        })
    }

    /// `None` if the applicant stays in its line after all.
    fn decide(
        &mut self,
        pending: &PendingWorkload,
        assignment: &FlavorAssignment,
        cache: &mut Cache,
    ) -> Option<Decision> {
        let awaits_pods = self.awaits_pods(cache);
        let queue = cache.queues.by_name.get(&pending.queue)?;
        let (actual, planned) = (&cache.actual, &mut cache.planned);

        self.blocked_quota.iter().for_each(|(node, usage, _)| planned.add_usage(*node, usage));
        let at_once = match assignment.targets.is_empty() && !awaits_pods {
            false => None,
            true if planned.fits(queue.node, &assignment.usage) && actual.fits(queue.node, &assignment.usage) => {
                Some(assignment.clone())
            }
            true => {
                let available = |flavor_resource: &FlavorResource| {
                    planned.available(queue.node, flavor_resource).min(actual.available(queue.node, flavor_resource))
                };
                assign_flavors(&pending.requests, queue, &mut WithinLimit(available)).ok()
            }
        };
        assignment.targets.iter().for_each(|target| planned.remove_usage(target.node, &target.workload.usage));
        let will_fit = planned.fits(queue.node, &assignment.usage);
        assignment.targets.iter().for_each(|target| planned.add_usage(target.node, &target.workload.usage));
        self.blocked_quota.iter().for_each(|(node, usage, _)| planned.remove_usage(*node, usage));

        if let Some(assignment) = at_once {
            self.decided += 1;
            return Some(Decision::Reserve(pending.clone(), assignment));
        }
        // One that might preempt takes what others' victims leave over, so that the next does not count on it too.
        let is_waiting_for_room = !assignment.targets.is_empty() || !actual.fits(queue.node, &assignment.usage);
        if !will_fit || !is_waiting_for_room || queue.spec.preemption == Preemption::default() {
            return None;
        }
        self.decided += 1;
        cache.dequeue(pending);
        let preemption = PendingPreemption {
            pending: pending.clone(),
            usage: assignment.usage.clone(),
            targets: assignment.targets.clone(),
            awaited: 0,
        };
        self.assume(&preemption, cache);
        self.preemptions.push(preemption);
        Some(Decision::Preempt(pending.clone(), assignment.targets.clone()))
    }
}

fn is_strict(queue: &ClusterQueue) -> bool {
    queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO
}

/// The part of a placement that its queue's own quota, or its borrowing limit, still has room for.
fn entitlement(queue: QuotaNodeId, assignment: &FlavorAssignment, tree: &QuotaTree) -> Usage {
    let room = |flavor_resource| {
        let quota = tree.quota(queue, flavor_resource);
        let extra = if assignment.borrowing_level > 0 { quota.borrowing_limit.unwrap_or(UNLIMITED) } else { 0 };
        (quota.nominal + extra - tree.usage(queue, flavor_resource)).max(0)
    };
    assignment
        .usage
        .iter()
        .map(|(flavor_resource, amount)| (flavor_resource, amount.min(room(flavor_resource))))
        .collect()
}
