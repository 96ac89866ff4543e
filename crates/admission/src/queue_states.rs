//! How each Workload counts in its queues, and the scheduler's cache, which is the sum of that.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE};
use berth_api::meta::Key;
use berth_core::shrink_if_sparse;
use berth_workload::action::Subject;
use berth_workload::interner::Interner;
use berth_workload::pending_reason::{PendingKind, PendingReason};
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::admission_fair_sharing::LocalQueueUsages;
use crate::catalog::Catalog;
use crate::layout;
use crate::pending_demand::{Demand, PendingDemand};
use crate::scheduler::cache::Cache;
use crate::scheduler::queue_usage::{CountChange, CountedAs, QueueUsage};
use crate::scheduler::workload::{PendingWorkload, ReservingWorkload};
use crate::settings::AdmissionSettings;

/// How one Workload counts in its queues. A Workload that counts in none has no state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueueState {
    /// It has quota, stored or assumed.
    Reserving(Arc<ReservingWorkload>),
    /// It is in its ClusterQueue's pending queue, and is admitted as soon as there is quota.
    Queued {
        pending: Box<PendingWorkload>,
        local_queue: Name,
        is_strict: bool,
        waiting_since: Second,
    },
    /// It is pending, and is not to be admitted.
    Inadmissible(Box<InadmissibleWorkload>),
    Finished(QueueNames),
}

impl QueueState {
    pub(crate) fn pending(&self) -> Option<&PendingWorkload> {
        if let Self::Queued { pending, .. } = self { Some(pending) } else { None }
    }

    /// The LocalQueue of a Workload in this state, if it is pending.
    pub(crate) fn local_queue(&self, workload: &Key) -> Option<Key> {
        self.demand(workload).map(|demand| demand.local_queue)
    }

    /// What a Workload in this state waits for, if it is pending.
    fn demand(&self, workload: &Key) -> Option<Demand<'_>> {
        let (local_queue, cluster_queue, requests, waiting_since) = match self {
            Self::Queued { pending, local_queue, waiting_since, .. } => {
                (local_queue, Some(&pending.queue), Some(&*pending.requests), Some(*waiting_since))
            }
            Self::Inadmissible(inadmissible) => {
                let InadmissibleWorkload { queue_names, requests, waiting_since, reason } = &**inadmissible;
                let since = (*reason != Some(PendingReason::HeldByOwner)).then_some(*waiting_since);
                (&queue_names.local_queue, queue_names.cluster_queue.as_ref(), requests.as_deref(), since)
            }
            Self::Reserving(_) | Self::Finished(_) => return None,
        };
        Some(Demand { local_queue: local_queue_key(workload, local_queue), cluster_queue, requests, waiting_since })
    }

    fn requests_mut(&mut self) -> Option<&mut Arc<TotalRequests>> {
        match self {
            Self::Queued { pending, .. } => Some(&mut pending.requests),
            Self::Inadmissible(inadmissible) => inadmissible.requests.as_mut(),
            Self::Reserving(_) | Self::Finished(_) => None,
        }
    }
}

fn local_queue_key(workload: &Key, local_queue: &Name) -> Key {
    Key { namespace: workload.namespace.clone(), name: local_queue.clone().into() }
}

/// A pending Workload that waits for something other than quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InadmissibleWorkload {
    pub(crate) queue_names: QueueNames,
    /// Why it waits. It has no reason while it awaits a write that will change its state.
    pub(crate) reason: Option<PendingReason>,
    /// Its requests, or `None` if they are invalid.
    pub(crate) requests: Option<Arc<TotalRequests>>,
    pub(crate) waiting_since: Second,
}

/// The queues that a Workload without quota is counted in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueNames {
    pub(crate) local_queue: Name,
    /// Its ClusterQueue, or `None` if its LocalQueue does not exist.
    pub(crate) cluster_queue: Option<Name>,
}

/// The state of every Workload. Each change of one is applied to the cache at once.
pub struct QueueStates {
    settings: Arc<AdmissionSettings>,
    by_workload: HashMap<Key, QueueState>,
    pub(crate) cache: Cache,
    /// `None` without admission fair sharing.
    pub(crate) local_queue_usages: Option<Box<LocalQueueUsages>>,
    pending_demand: PendingDemand,
    total_requests: Interner<TotalRequests>,
    /// The queues and cohorts whose counts or usage have changed.
    changed_queues: HashSet<Subject>,
    has_usage_changed: bool,
}

impl QueueStates {
    pub fn new(settings: Arc<AdmissionSettings>) -> Self {
        let (by_workload, cache, pending_demand, total_requests, changed_queues) = Default::default();
        let local_queue_usages = settings.admission_fair_sharing.clone().map(LocalQueueUsages::new).map(Box::new);
        Self {
            settings,
            by_workload,
            cache,
            local_queue_usages,
            pending_demand,
            total_requests,
            changed_queues,
            has_usage_changed: false,
        }
    }

    pub fn settings(&self) -> &Arc<AdmissionSettings> {
        &self.settings
    }

    pub fn get(&self, workload: &Key) -> Option<&QueueState> {
        self.by_workload.get(workload)
    }

    /// How a Workload counts, if it has quota.
    pub fn reserving(&self, workload: &Key) -> Option<&Arc<ReservingWorkload>> {
        let QueueState::Reserving(reserving) = self.get(workload)? else { return None };
        Some(reserving)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &QueueState> {
        self.by_workload.values()
    }

    pub fn queue_usage(&self) -> &QueueUsage {
        self.cache.queue_usage()
    }

    /// The nominal quota of each ClusterQueue, for each flavor and resource.
    pub fn nominal_quotas(&self) -> impl Iterator<Item = ((Name, FlavorResource), Amount)> {
        let tree = self.cache.quota_tree();
        self.cache.cluster_queues().by_name.values().flat_map(move |queue| {
            let quota =
                move |it: &FlavorResource| ((queue.name.clone(), it.clone()), tree.quota(queue.node, it).nominal);
            tree.flavor_resources(queue.node).map(quota)
        })
    }

    pub(crate) fn pending_demand(&self) -> &PendingDemand {
        &self.pending_demand
    }

    /// When the longest wait began of the Workloads whose LocalQueue does not exist.
    pub fn waiting_without_queue_since(&self) -> Option<Second> {
        self.pending_demand.waiting_since(None)
    }

    /// What is wrong with each Cohort that has a problem. Cohorts have no conditions to say so in.
    pub fn cohort_problems(&self) -> &BTreeMap<Name, String> {
        &self.cache.cluster_queues().cohort_problems
    }

    /// Rebuilds the tree of queues and cohorts. Returns every object whose status may be affected. The caller must then
    /// set the state of every Workload again.
    pub fn rebuild(&mut self, catalog: &Catalog) -> Vec<Subject> {
        let (queues, tree) = layout::rebuild(catalog);
        let cohorts = self.cache.cluster_queues().cohorts.keys().chain(queues.cohorts.keys());
        let affected = cohorts.map(|name| (COHORT, Key::clusterwide(name))).chain(catalog.subjects()).collect();
        self.pending_demand = PendingDemand::default();
        for demand in self.by_workload.iter().filter_map(|(workload, state)| state.demand(workload)) {
            self.pending_demand.count(&demand, CountChange::Add, &queues);
        }
        self.cache.replace_queues(queues, tree);
        catalog.local_queues.keys().for_each(|key| self.note_local_queue_change(key));
        affected
    }

    /// Notes that a LocalQueue has come, changed or gone, for the next [`Self::sample_local_queues`].
    pub fn note_local_queue_change(&mut self, local_queue: &Key) {
        self.local_queue_usages.iter_mut().for_each(|usages| usages.note_change(local_queue));
    }

    /// Brings what LocalQueues have used up to date, under admission fair sharing. Every state must be up to date.
    pub fn sample_local_queues(&mut self, catalog: &Catalog, now: Timestamp) {
        if let Some(usages) = &mut self.local_queue_usages {
            let changed = usages.refresh(catalog, &mut self.cache, now);
            self.changed_queues.extend(changed.into_iter().map(|key| (LOCAL_QUEUE, key)));
        }
    }

    pub fn next_sample_at(&self) -> Option<Timestamp> {
        self.local_queue_usages.as_ref()?.next_time()
    }

    /// Sets a Workload's state, and moves its counts and usage in the cache to match.
    pub fn set(&mut self, workload: &WorkloadRecord, state: Option<QueueState>, catalog: &Catalog) {
        self.set_by_key(&workload.revision.key, workload.pending_kind, state, catalog);
    }

    /// As [`Self::set`]. `pending_kind` is the kind of pending reason that is stored on the Workload.
    pub(crate) fn set_by_key(
        &mut self,
        key: &Key,
        pending_kind: Option<PendingKind>,
        mut state: Option<QueueState>,
        catalog: &Catalog,
    ) {
        if let Some(QueueState::Queued { waiting_since, .. }) = state {
            self.set_waiting_since(key, waiting_since, catalog);
        }
        if self.get(key) == state.as_ref() {
            return;
        }
        if let (Some(usages), Some(QueueState::Reserving(earlier)), Some(QueueState::Reserving(later))) =
            (&mut self.local_queue_usages, self.by_workload.get(key), &state)
            && !earlier.is_stored_as_admitted()
            && later.is_stored_as_admitted()
        {
            usages.note_admission(later, &self.cache);
        }
        if let (Some(earlier), Some(QueueState::Reserving(later))) = (self.reserving(key).cloned(), &state)
            && earlier.is_scheduled_like(later)
            && (earlier.awaits_pods == later.awaits_pods || !self.settings.blocks_admission())
        {
            self.cache.recount_reserving(&earlier, later);
            self.note_usage_change(later, catalog);
            self.by_workload.insert(key.clone(), QueueState::Reserving(later.clone()));
            return;
        }
        if let Some(requests) = state.as_mut().and_then(QueueState::requests_mut) {
            self.total_requests.share(requests);
        }
        self.leave(key, catalog);
        let Some(state) = state else { return };
        self.count(key, &state, CountChange::Add, catalog);
        match &state {
            // The stored kind of pending reason is how a preemptor keeps its turn across a restart.
            QueueState::Queued { pending, .. } if pending_kind == Some(PendingKind::AwaitingPreemption) => {
                self.cache.add_preemptor(pending);
            }
            QueueState::Queued { pending, .. } => self.cache.add_pending(pending),
            _ => {}
        }
        self.by_workload.insert(key.clone(), state);
    }

    /// Changes when a queued Workload began to wait. It stays in its pending queue, since leaving that would cancel its
    /// pending preemption.
    fn set_waiting_since(&mut self, workload: &Key, time: Second, catalog: &Catalog) {
        let Some(earlier @ QueueState::Queued { waiting_since, .. }) = self.get(workload) else { return };
        if *waiting_since == time {
            return;
        }
        let mut state = earlier.clone();
        self.count(workload, &state, CountChange::Remove, catalog);
        if let QueueState::Queued { waiting_since, .. } = &mut state {
            *waiting_since = time;
        }
        self.count(workload, &state, CountChange::Add, catalog);
        self.by_workload.insert(workload.clone(), state);
    }

    /// Takes a Workload that has gone out of its queues.
    pub fn remove(&mut self, workload: &Key, catalog: &Catalog) {
        self.leave(workload, catalog);
        shrink_if_sparse(&mut self.by_workload);
        self.total_requests.note_change();
    }

    /// Removes a Workload's state, and takes it out of the cache.
    fn leave(&mut self, workload: &Key, catalog: &Catalog) {
        let Some(state) = self.by_workload.remove(workload) else { return };
        self.count(workload, &state, CountChange::Remove, catalog);
        match &state {
            QueueState::Queued { pending, .. } => self.cache.remove_pending(pending),
            QueueState::Reserving(reserving) if reserving.awaits_pods && self.settings.blocks_admission() => {
                self.cache.mark_all_dirty();
            }
            _ => {}
        }
    }

    /// Adds a Workload to the counts and usage of its queues, or subtracts it.
    fn count(&mut self, workload: &Key, state: &QueueState, change: CountChange, catalog: &Catalog) {
        if let Some(demand) = state.demand(workload) {
            self.pending_demand.count(&demand, change, self.cache.cluster_queues());
        }
        let (queue, local_queue, counted_as) = match state {
            QueueState::Reserving(reserving) => {
                self.cache.count_reserving(reserving, change);
                return self.note_usage_change(reserving, catalog);
            }
            QueueState::Finished(queue_names) => {
                (queue_names.cluster_queue.as_ref(), &queue_names.local_queue, CountedAs::Finished)
            }
            QueueState::Inadmissible(inadmissible) => {
                let QueueNames { local_queue, cluster_queue } = &inadmissible.queue_names;
                (cluster_queue.as_ref(), local_queue, CountedAs::Pending)
            }
            QueueState::Queued { pending, local_queue, is_strict, .. } => (
                Some(&pending.queue),
                local_queue,
                if *is_strict { CountedAs::PendingInStrictFifo } else { CountedAs::Pending },
            ),
        };
        let local_queue = local_queue_key(workload, local_queue);
        self.cache.count_without_quota(queue, &local_queue, counted_as, change);
        self.note_change(queue, local_queue, catalog);
    }

    fn note_usage_change(&mut self, reserving: &ReservingWorkload, catalog: &Catalog) {
        self.has_usage_changed = true;
        if let Some(usages) = &self.local_queue_usages {
            usages.rank(&reserving.local_queue, catalog, &mut self.cache);
        }
        self.note_change(Some(&reserving.queue), reserving.local_queue.clone(), catalog);
    }

    /// Notes that the status of these queues, and of the cohorts above them, may be out of date.
    fn note_change(&mut self, queue: Option<&Name>, local_queue: Key, catalog: &Catalog) {
        let subject = (LOCAL_QUEUE, local_queue);
        if !self.changed_queues.contains(&subject) && catalog.local_queues.contains_key(&subject.1) {
            self.changed_queues.insert(subject);
        }
        if let Some(queue) = queue.and_then(|name| self.cache.cluster_queues().by_name.get(name)) {
            let tree = self.cache.quota_tree();
            let shown = tree.path(queue.node);
            let kind_of = |node| if node == queue.node { CLUSTER_QUEUE } else { COHORT };
            self.changed_queues.extend(shown.map(|node| (kind_of(node), Key::clusterwide(tree.name(node)))));
        }
    }

    /// The queues and cohorts whose counts or usage have changed since the last call.
    pub fn take_changed_queues(&mut self) -> impl Iterator<Item = Subject> + use<> {
        std::mem::take(&mut self.changed_queues).into_iter()
    }

    /// Whether any Workload's quota has come, changed or gone since the last call.
    pub fn take_has_usage_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_usage_changed)
    }
}
