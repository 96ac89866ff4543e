//! A log of jobs, replayed with the scheduler on a virtual clock.

use std::collections::{BTreeMap, HashMap};

use berth_admission::{ClusterView, Happening, HappeningKind, QueueStates, VirtualRun};
use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::resources::{Amount, FlavorResource};

use serde::Serialize;

/// One job of a log. It is submitted at the creation time of its Workload.
pub struct LoggedJob {
    pub workload: WorkloadRecord,
    /// How long its work takes.
    pub run_seconds: Second,
}

/// What has become of one job.
#[derive(Default)]
pub(super) struct Fate {
    /// Its ClusterQueue and its LocalQueue. It is `None` for a job that was never queued.
    pub(super) queue: Option<(Name, Key)>,
    /// What it requests of the resource by which jobs are told apart as small and large.
    pub(super) size: Amount,
    /// All its time in the queue, before its first start and after each preemption.
    pub(super) waited: Second,
    /// When its present wait or run began.
    since: Second,
    /// The length of the run with which it ended, if it has.
    pub(super) last_run: Option<Second>,
    pub(super) preemptions: u32,
    /// The time for which it ran before it was preempted.
    pub(super) lost: Second,
    pub(super) has_timed_out: bool,
}

/// The jobs that never ended for one kind of reason.
#[derive(Clone, Serialize)]
pub struct LeftOver {
    pub reason: &'static str,
    pub jobs: usize,
    /// The place in the log of the first of them.
    #[serde(skip)]
    pub first: usize,
    /// Why that one waits.
    pub message: String,
}

/// What a replay has found.
#[derive(Default)]
pub struct Replay {
    pub(super) fates: Vec<Fate>,
    /// How many jobs have ended.
    ended: usize,
    /// The amount times the seconds that each ClusterQueue has used.
    pub(super) used: BTreeMap<(Name, FlavorResource), Amount>,
    /// The nominal quota of each ClusterQueue.
    pub(super) nominal: BTreeMap<(Name, FlavorResource), Amount>,
    /// The time from the first submission to the last event.
    pub(super) span: (Second, Second),
    /// The jobs that never ended, by the kind of reason.
    pub(super) left_over: BTreeMap<&'static str, LeftOver>,
}

impl Replay {
    /// `log` must be in order of submission, and its Workloads must have different names.
    pub(crate) fn of(
        log: &[LoggedJob],
        size_resource: &Name,
        states: &mut QueueStates,
        cluster: ClusterView,
        mut report_progress: impl FnMut(usize),
    ) -> Self {
        let start = cluster.now.as_second();
        let mut replay = Self { nominal: states.nominal_quotas().collect(), span: (start, start), ..Self::default() };
        let index: HashMap<&Key, usize> = log.iter().map(|job| &job.workload.revision.key).zip(0..).collect();
        let mut run = VirtualRun::new(states, cluster);
        for simultaneous in log.chunk_by(|one, other| one.workload.created_at == other.workload.created_at) {
            let now = simultaneous[0].workload.created_at.as_second();
            run.run_until(now);
            run.take_happenings().for_each(|happening| replay.note(&happening, &index));
            for LoggedJob { workload, run_seconds } in simultaneous {
                let queued = run.submit(workload, *run_seconds);
                queued.as_ref().err().iter().for_each(|why| replay.note_left_over(replay.fates.len(), why));
                let (queue, requests) =
                    queued.ok().map(|(queue, requests)| ((queue, workload.local_queue()), requests)).unzip();
                let size = requests.iter().flat_map(|it| &it.pod_sets).map(|set| set.total(size_resource)).sum();
                replay.fates.push(Fate { queue, size, since: now, ..Fate::default() });
            }
            replay.span.1 = now;
            report_progress(replay.ended);
        }
        let mut is_running = true;
        while is_running {
            is_running = run.run_to_next_end();
            run.take_happenings().for_each(|happening| replay.note(&happening, &index));
            report_progress(replay.ended);
        }
        run.explain_waits();
        for (place, job) in log.iter().enumerate() {
            run.pending_reason(&job.workload.revision.key).iter().for_each(|why| replay.note_left_over(place, why));
        }
        replay
    }

    fn note(&mut self, Happening { at, kind, workload }: &Happening, index: &HashMap<&Key, usize>) {
        let Some(fate) = index.get(&workload.ordering_key.key).and_then(|place| self.fates.get_mut(*place)) else {
            return;
        };
        let elapsed = at - std::mem::replace(&mut fate.since, *at);
        self.span.1 = *at;
        match kind {
            HappeningKind::Started => return fate.waited += elapsed,
            HappeningKind::Preempted => (fate.preemptions, fate.lost) = (fate.preemptions + 1, fate.lost + elapsed),
            HappeningKind::Finished => fate.last_run = Some(elapsed),
            HappeningKind::TimedOut => (fate.last_run, fate.has_timed_out) = (Some(elapsed), true),
        }
        self.ended += usize::from(fate.last_run.is_some());
        for (flavor_resource, amount) in workload.usage.iter() {
            let used = self.used.entry((workload.queue.clone(), flavor_resource.clone())).or_default();
            *used = used.saturating_add(amount.saturating_mul(elapsed.into()));
        }
    }

    fn note_left_over(&mut self, place: usize, why: &PendingReason) {
        let reason = why.kind().name();
        let first = || LeftOver { reason, jobs: 0, first: place, message: why.to_string() };
        self.left_over.entry(reason).or_insert_with(first).jobs += 1;
    }
}
