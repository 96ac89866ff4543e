//! When pending Workloads will start, found by running the scheduler ahead with every job taking all the time that it may.

use std::collections::BTreeMap;

use berth_api::meta::Key;
use berth_workload::mention::Mention;
use berth_workload::pending_reason::{PendingKind, PendingReason};
use berth_workload::record::{Second, WorkloadRecord};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster_view::ClusterView;
use crate::explanation::{QuotaHolder, explain_queued};
use crate::queue_states::{QueueState, QueueStates};
use crate::reconciler::AdmissionReconciler;
use crate::scheduler::workload::PendingWorkload;
use crate::virtual_run::{HappeningKind, VirtualJob, VirtualRun};

/// The effort after which looking ahead is given up. It is a few seconds of work.
const MOST_EFFORT: u64 = 30_000_000;

/// By when a pending Workload starts, or why that cannot be told.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartOutlook {
    pub starts_by: Option<berth_api::Time>,
    /// What must be true for it to start by then.
    pub start_assumes: Vec<String>,
    /// Why it has no start time.
    pub no_start_time: Option<String>,
    /// The Workloads in its way that may run for ever. Some may not have started yet.
    pub without_limit: Vec<QuotaHolder>,
    /// The Workload that comes first and cannot fit, if that is why it has no start time.
    #[serde(skip)]
    pub stuck_behind: Option<Key>,
}

/// The start time of each pending Workload that has one.
pub struct StartTimes {
    by_workload: HashMap<Key, Timestamp>,
    /// Whether looking ahead was given up, so that more Workloads may have one.
    pub is_cut_short: bool,
    assumptions: HashMap<Key, Vec<&'static str>>,
}

/// Which Workloads the start times are wanted of.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    Only(&'a Key),
}

impl StartTimes {
    /// Looks ahead from the last scheduling cycle. It leaves `admission` in the future, and so of no use but to
    /// [`Self::outlook`].
    pub fn of(wanted: Wanted, admission: &mut AdmissionReconciler, cluster: ClusterView) -> Self {
        let assumptions = firsts_assumptions(admission.states());
        let mut run = VirtualRun::new(admission.states_mut(), cluster);
        let (mut by_workload, mut waiting) = (HashMap::default(), HashSet::default());
        let mut returns = BTreeMap::<Second, Vec<(Key, VirtualJob)>>::new();
        for record in cluster.workloads.records() {
            let (key, now) = (&record.revision.key, cluster.now.as_second());
            let job = |queued| VirtualJob { queued, time_limit: record.declared_seconds(now), run_seconds: None };
            match run.states.get(key).cloned() {
                Some(QueueState::Reserving(workload)) => {
                    by_workload.extend(workload.is_assumed.then(|| (key.clone(), whole(now))));
                    let queued = may_be_queued_again(record, cluster).then(|| run.queued_afresh(record).ok()).flatten();
                    run.add_running(&workload, job(queued));
                }
                Some(queued @ QueueState::Queued { .. }) => {
                    waiting.insert(key);
                    run.add_pending(key, job(Some(queued)));
                }
                Some(QueueState::Inadmissible(it)) if let Some(PendingReason::BackingOff(time)) = it.reason => {
                    waiting.insert(key);
                    returns
                        .entry(time.as_second())
                        .or_default()
                        .push((key.clone(), job(run.queued_afresh(record).ok())));
                }
                _ => {}
            }
        }
        let (limit, mut is_cut_short) = (run.effort().saturating_add(MOST_EFFORT), false);
        loop {
            run.schedule(false);
            for started in run.take_happenings().filter(|it| it.kind == HappeningKind::Started) {
                let key = &started.workload.ordering_key.key;
                by_workload.extend(waiting.remove(key).then(|| (key.clone(), whole(started.at))));
            }
            if waiting.is_empty() || matches!(wanted, Wanted::Only(key) if !waiting.contains(key)) {
                break;
            }
            let Some(next) = run.next_end().into_iter().chain(returns.keys().next().copied()).min() else {
                run.explain_waits();
                break;
            };
            if run.effort() > limit {
                is_cut_short = true;
                break;
            }
            run.run_until(next);
            returns.remove(&next).into_iter().flatten().for_each(|(key, job)| run.add_pending(&key, job));
        }
        Self { by_workload, is_cut_short, assumptions }
    }

    pub fn get(&self, workload: &Key) -> Option<Timestamp> {
        self.by_workload.get(workload).copied()
    }

    /// A Workload's start time with what it assumes, or why it has none. It says nothing of a Workload that waits for
    /// something other than its turn.
    pub fn outlook(
        &self,
        workload: &WorkloadRecord,
        admission: &AdmissionReconciler,
        cluster: ClusterView,
    ) -> StartOutlook {
        let key = &workload.revision.key;
        if let Some(time) = self.get(key) {
            let mut start_assumes = vec!["no Workload of higher priority arrives", "jobs stop on time"];
            let for_others = ["nothing that is submitted later, or that fits when a job ends early, goes ahead of it"];
            start_assumes.extend(self.assumptions.get(key).map_or(&for_others[..], Vec::as_slice));
            let queue = cluster.catalog.cluster_queue_of(&workload.local_queue());
            let queue = queue.and_then(|name| admission.states().cache.cluster_queues().by_name.get(name));
            let has_checks = queue.is_some_and(|queue| !queue.checks_where(|_| true).is_empty());
            start_assumes.extend(has_checks.then_some("admission checks pass at once"));
            let start_assumes = start_assumes.into_iter().map(String::from).collect();
            return StartOutlook { starts_by: Some(time.into()), start_assumes, ..StartOutlook::default() };
        }
        let Some(pending) = admission.states().get(key).and_then(QueueState::pending) else {
            return StartOutlook::default();
        };
        match self.is_cut_short {
            true => StartOutlook::without_time("too many Workloads go before it to work one out".into()),
            false => lasting_obstacle(pending, admission),
        }
    }
}

impl StartOutlook {
    fn without_time(cause: String) -> Self {
        Self { no_start_time: Some(cause), ..Self::default() }
    }

    /// The outlook of a Workload that waits behind one which can never start.
    pub fn behind(first: &Mention) -> Self {
        Self::without_time(format!("{first} comes first, and cannot fit"))
    }
}

fn whole(second: Second) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

/// Whether a Workload that has quota would wait for more if it lost that.
fn may_be_queued_again(record: &WorkloadRecord, cluster: ClusterView) -> bool {
    let job = cluster.jobs.facts(record, &record.status(), cluster.now);
    let is_over = record.finish.is_some() || record.deleted_at.is_some() || job.is_ending;
    record.is_active && !is_over && job.lingering_pods.is_none()
}

/// What is assumed for each Workload that no later one of its queue can delay, besides what is for all.
fn firsts_assumptions(states: &QueueStates) -> HashMap<Key, Vec<&'static str>> {
    let (cache, queues) = (&states.cache, states.cache.cluster_queues());
    let on_nodes = queues.by_name.values().filter(|queue| !queue.topology_levels.is_empty()).count();
    let of_first = queues.by_name.values().filter_map(|queue| {
        let is_shared =
            cache.quota_tree().parent(queue.node).is_some() || (!queue.topology_levels.is_empty() && on_nodes > 1);
        let assumptions = [
            is_shared.then_some("no further Workload of another ClusterQueue goes ahead of it"),
            states.settings().orders_by_usage(&queue.spec).then_some("its LocalQueue stays first by usage"),
        ];
        Some((cache.blocking_head(&queue.name)?.clone(), assumptions.into_iter().flatten().collect()))
    });
    of_first.collect()
}

/// Why a Workload still waits once all that has a time limit has ended, and the Workloads that are then in its way.
fn lasting_obstacle(pending: &PendingWorkload, admission: &AdmissionReconciler) -> StartOutlook {
    let (states, cache) = (admission.states(), &admission.states().cache);
    let never_fits = |pending: &PendingWorkload| {
        let kind = cache.pending_reason(pending).map(|reason| reason.kind());
        matches!(kind, Some(PendingKind::NeverFits | PendingKind::Unplaceable | PendingKind::OverBudget))
    };
    if never_fits(pending) {
        return StartOutlook::default();
    }
    let first = cache.blocking_head(&pending.queue).and_then(|key| states.get(key)?.pending());
    if let Some(first) = first.filter(|first| never_fits(first)) {
        let first = &first.ordering_key.key;
        return StartOutlook {
            stuck_behind: Some(first.clone()),
            ..StartOutlook::behind(&Mention::Named(first.clone()))
        };
    }
    let in_the_way = |pending: &PendingWorkload| {
        let explanation = explain_queued(pending, admission)?;
        let on_nodes = explanation.closest.iter().flat_map(|closest| &closest.in_the_way);
        let on_nodes = on_nodes.filter_map(|it| states.reserving(&Key::new(&it.namespace, &it.name)));
        let mut holders: Vec<_> = on_nodes.map(|holder| QuotaHolder::from(&**holder)).collect();
        holders.extend(explanation.holders);
        Some(holders).filter(|holders| !holders.is_empty())
    };
    // If it lacks nothing itself, the quota is kept for a Workload that does.
    let holders = in_the_way(pending).or_else(|| in_the_way(first?)).or_else(|| {
        let queues = cache.cluster_queues();
        let neighbours = queues.neighbours(queues.by_name.get(&pending.queue)?, cache.quota_tree()).into_iter();
        neighbours.filter_map(|queue| states.get(cache.blocking_head(&queue.name)?)?.pending()).find_map(in_the_way)
    });
    let holders = holders.unwrap_or_default();
    let cause = match &holders[..] {
        [] => "what it needs is taken by pods that belong to no Workload".into(),
        [holder, rest @ ..] => {
            let name = format!("Workload {}/{}", holder.namespace, holder.workload);
            match (holder.cannot_be_preempted, rest.len()) {
                (true, _) => format!("{name} is in its way, and its pods cannot be stopped"),
                (false, 0) => format!("{name} is in its way, and has no maximum execution time"),
                (false, more) => format!("{name} and {more} more are in its way, and have no maximum execution time"),
            }
        }
    };
    StartOutlook { without_limit: holders, ..StartOutlook::without_time(cause) }
}
