//! A Job's pods, indexed by task and index, and compared with its stored state.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;

use crate::job_record::Job;
use crate::job_spec::Task;
use crate::pod_record::{PodPhase, PodRecord};
use crate::stored_state::StoredState;

/// The task and the index that identify a pod within its Job.
pub(crate) type ReplicaId = (Name, u32);

/// What the stored state means for one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// The pod belongs to the current run, and its changes raise policy events.
    Current,
    /// The pod has ended and its outcome is stored. It is kept for its logs.
    Recorded,
    /// The pod is to be deleted, and its changes raise no policy events.
    Obsolete,
}

pub(crate) fn disposition(job: &Job, state: &StoredState, pod: &PodRecord) -> Disposition {
    let task_state = state.task(&pod.task);
    let is_surplus = job.spec_error.is_none() && job.spec.task(&pod.task).is_none_or(|task| pod.index >= task.replicas);
    if task_state.has_outcome(pod.index) && pod.has_ended() && !is_surplus {
        Disposition::Recorded
    } else if is_surplus
        || pod.version < state.version
        || !state.target_phase.is_active()
        || task_state.has_outcome(pod.index)
        || task_state.restarting.contains(&pod.index)
    {
        Disposition::Obsolete
    } else {
        Disposition::Current
    }
}

/// The pods of one Job, for the length of one reconcile.
pub(crate) struct JobPods<'a> {
    pub job: &'a Job,
    pub all: Vec<&'a PodRecord>,
    /// The pods whose creation has been requested, and which the watch has not shown yet.
    pub expected: BTreeSet<ReplicaId>,
    by_task: BTreeMap<&'a Name, BTreeMap<u32, &'a PodRecord>>,
}

impl<'a> JobPods<'a> {
    pub(crate) fn new(job: &'a Job, pods: Vec<&'a PodRecord>, expected: BTreeSet<ReplicaId>) -> Self {
        let mut by_task = BTreeMap::<_, BTreeMap<_, _>>::new();
        for pod in &pods {
            by_task.entry(&pod.task).or_default().insert(pod.index, *pod);
        }
        Self { job, all: pods, expected, by_task }
    }

    pub(crate) fn get(&self, task: &Task, index: u32) -> Option<&'a PodRecord> {
        self.by_task.get(&task.name)?.get(&index).copied()
    }

    pub(crate) fn of_task(&self, task: &Task) -> impl Iterator<Item = &'a PodRecord> {
        self.by_task.get(&task.name).into_iter().flat_map(|pods| pods.values().copied())
    }

    pub(crate) fn with_disposition(
        &self,
        state: &StoredState,
        wanted: Disposition,
    ) -> impl Iterator<Item = &'a PodRecord> {
        self.all.iter().copied().filter(move |pod| disposition(self.job, state, pod) == wanted)
    }

    /// The pods of the current run that have not ended and are not being deleted.
    pub(crate) fn live(&self, state: &StoredState) -> impl Iterator<Item = &'a PodRecord> {
        self.with_disposition(state, Disposition::Current).filter(|pod| pod.is_live())
    }

    /// Whether any pod is left to be deleted from before the last time that all were stopped.
    pub(crate) fn has_pods_of_earlier_version(&self, state: &StoredState) -> bool {
        self.with_disposition(state, Disposition::Obsolete).any(|pod| pod.version < state.version)
    }

    /// How many of a task's pods are ready or have succeeded.
    pub(crate) fn ready_in(&self, state: &StoredState, task: &Task) -> usize {
        let is_ready = |pod: &&PodRecord| {
            pod.is_ready && pod.is_live() && disposition(self.job, state, pod) == Disposition::Current
        };
        self.of_task(task).filter(is_ready).count() + state.task(&task.name).succeeded.len()
    }

    /// Whether the tasks in a task's `dependsOn` have enough pods ready. They do not have to have finished.
    pub(crate) fn may_start(&self, state: &StoredState, task: &Task) -> bool {
        let awaited = task.depends_on.iter().filter_map(|name| self.job.spec.task(name));
        let mut are_up = awaited.map(|other| self.ready_in(state, other) >= other.min_available as usize);
        if task.depends_on_any && !task.depends_on.is_empty() { are_up.any(|up| up) } else { are_up.all(|up| up) }
    }

    /// The pods to create now: those of tasks that may start, unless they exist, are expected or have a stored outcome.
    pub(crate) fn missing_replicas(&self, state: &StoredState) -> impl Iterator<Item = (&'a Task, u32)> {
        let tasks = self.job.spec.tasks.iter().filter(move |task| self.may_start(state, task));
        tasks.flat_map(move |task| {
            let task_state = state.task(&task.name);
            let is_missing = move |index: &u32| {
                self.get(task, *index).is_none()
                    && !task_state.has_outcome(*index)
                    && !self.expected.contains(&(task.name.clone(), *index))
            };
            (0..task.replicas).filter(is_missing).map(move |index| (task, index))
        })
    }

    /// Counts the pods for the status. A stored outcome counts even if its pod has been deleted.
    pub(crate) fn count(&self, state: &StoredState) -> PodCounts {
        let mut counts = PodCounts::default();
        for (task, task_state) in &state.tasks {
            counts.add(task, PodPhase::Succeeded, task_state.succeeded.len());
            counts.add(task, PodPhase::Failed, task_state.failed.len());
        }
        for pod in &self.all {
            match disposition(self.job, state, pod) {
                Disposition::Recorded => {}
                Disposition::Current if pod.deleted_at.is_none() && !pod.is_evicted => {
                    counts.add(&pod.task, pod.phase, 1);
                }
                Disposition::Current | Disposition::Obsolete => counts.terminating += 1,
            }
        }
        counts
    }
}

#[derive(Default)]
pub(crate) struct PodCounts {
    /// For each task, the count of each `PodPhase`, in the order of its variants.
    pub by_task: BTreeMap<Name, [u32; 5]>,
    /// The pods that are being deleted, or are about to be.
    pub terminating: u32,
}

impl PodCounts {
    fn add(&mut self, task: &Name, phase: PodPhase, pods: usize) {
        if pods > 0 {
            self.by_task.entry(task.clone()).or_default()[phase as usize] += u32::try_from(pods).unwrap_or(0);
        }
    }

    pub(crate) fn in_phase(&self, phase: PodPhase) -> u32 {
        self.by_task.values().map(|counts| counts[phase as usize]).sum()
    }

    pub(crate) fn started(&self) -> u32 {
        [PodPhase::Running, PodPhase::Succeeded, PodPhase::Failed].into_iter().map(|phase| self.in_phase(phase)).sum()
    }
}
