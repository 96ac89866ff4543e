//! A Job's pods, seen in the light of what has been decided.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;

use crate::job_record::Job;
use crate::job_spec::Task;
use crate::pod_record::{PodPhase, PodRecord};
use crate::stored_state::StoredState;

/// A task and an index.
pub(crate) type ReplicaId = (Name, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// What happens to it counts.
    Current,
    /// Its outcome is stored. It stays, for its logs.
    Recorded,
    /// It must go, and nothing that happens to it counts.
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

pub(crate) struct JobPods<'a> {
    pub job: &'a Job,
    pub all: Vec<&'a PodRecord>,
    /// Pods that have been asked for, and that the watch has yet to show.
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

    /// The pods that run or will, and are meant to.
    pub(crate) fn live(&self, state: &StoredState) -> impl Iterator<Item = &'a PodRecord> {
        self.with_disposition(state, Disposition::Current).filter(|pod| pod.is_live())
    }

    /// Pods from before the last time that all were stopped.
    pub(crate) fn has_pods_of_earlier_version(&self, state: &StoredState) -> bool {
        self.with_disposition(state, Disposition::Obsolete).any(|pod| pod.version < state.version)
    }

    pub(crate) fn ready_in(&self, state: &StoredState, task: &Task) -> usize {
        let is_ready = |pod: &&PodRecord| {
            pod.is_ready && pod.is_live() && disposition(self.job, state, pod) == Disposition::Current
        };
        self.of_task(task).filter(is_ready).count() + state.task(&task.name).succeeded.len()
    }

    /// `dependsOn` orders the start. It does not wait for the end.
    pub(crate) fn may_start(&self, state: &StoredState, task: &Task) -> bool {
        let awaited = task.depends_on.iter().filter_map(|name| self.job.spec.task(name));
        let mut are_up = awaited.map(|other| self.ready_in(state, other) >= other.min_available as usize);
        if task.depends_on_any && !task.depends_on.is_empty() { are_up.any(|up| up) } else { are_up.all(|up| up) }
    }

    /// The pods to make now.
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
    pub by_task: BTreeMap<Name, [u32; 5]>,
    /// With those that are about to be told to go.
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
