//! A Job's pods, seen in the light of what has been decided.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;

use crate::member::{Member, PodPhase};
use crate::memory::Memory;
use crate::plan::Task;
use crate::record::Job;

/// A task and an index.
pub(crate) type Slot = (Name, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// What happens to it counts.
    Current,
    /// Its outcome is stored. It stays, for its logs.
    Recorded,
    /// It must go, and nothing that happens to it counts.
    Doomed,
}

pub(crate) fn standing(job: &Job, memory: &Memory, pod: &Member) -> Standing {
    let known = memory.task(&pod.task);
    let is_surplus = job.flaw.is_none() && job.plan.task(&pod.task).is_none_or(|task| pod.index >= task.replicas);
    if known.has_outcome(pod.index) && pod.has_ended() && !is_surplus {
        Standing::Recorded
    } else if is_surplus
        || pod.version < memory.version
        || !memory.course.is_active()
        || known.has_outcome(pod.index)
        || known.restarting.contains(&pod.index)
    {
        Standing::Doomed
    } else {
        Standing::Current
    }
}

pub(crate) struct Roster<'a> {
    pub job: &'a Job,
    pub pods: Vec<&'a Member>,
    /// Pods that have been asked for, and that the watch has yet to show.
    pub expected: BTreeSet<Slot>,
    by_task: BTreeMap<&'a Name, BTreeMap<u32, &'a Member>>,
}

impl<'a> Roster<'a> {
    pub(crate) fn new(job: &'a Job, pods: Vec<&'a Member>, expected: BTreeSet<Slot>) -> Self {
        let mut by_task = BTreeMap::<_, BTreeMap<_, _>>::new();
        for pod in &pods {
            by_task.entry(&pod.task).or_default().insert(pod.index, *pod);
        }
        Self { job, pods, expected, by_task }
    }

    pub(crate) fn at(&self, task: &Task, index: u32) -> Option<&'a Member> {
        self.by_task.get(&task.name)?.get(&index).copied()
    }

    pub(crate) fn of(&self, task: &Task) -> impl Iterator<Item = &'a Member> {
        self.by_task.get(&task.name).into_iter().flat_map(|pods| pods.values().copied())
    }

    pub(crate) fn with(&self, memory: &Memory, wanted: Standing) -> impl Iterator<Item = &'a Member> {
        self.pods.iter().copied().filter(move |pod| standing(self.job, memory, pod) == wanted)
    }

    /// The pods that run or will, and are meant to.
    pub(crate) fn live(&self, memory: &Memory) -> impl Iterator<Item = &'a Member> {
        self.with(memory, Standing::Current).filter(|pod| pod.is_live())
    }

    /// Pods from before the last time that all were stopped.
    pub(crate) fn has_leftovers(&self, memory: &Memory) -> bool {
        self.with(memory, Standing::Doomed).any(|pod| pod.version < memory.version)
    }

    pub(crate) fn ready_in(&self, memory: &Memory, task: &Task) -> usize {
        let is_ready =
            |pod: &&Member| pod.is_ready && pod.is_live() && standing(self.job, memory, pod) == Standing::Current;
        self.of(task).filter(is_ready).count() + memory.task(&task.name).succeeded.len()
    }

    /// `dependsOn` orders the start. It does not wait for the end.
    pub(crate) fn may_start(&self, memory: &Memory, task: &Task) -> bool {
        let awaited = task.depends_on.iter().filter_map(|name| self.job.plan.task(name));
        let mut are_up = awaited.map(|other| self.ready_in(memory, other) >= other.min_available as usize);
        if task.depends_on_any && !task.depends_on.is_empty() { are_up.any(|up| up) } else { are_up.all(|up| up) }
    }

    /// The pods to make now.
    pub(crate) fn vacancies(&self, memory: &Memory) -> impl Iterator<Item = (&'a Task, u32)> {
        let tasks = self.job.plan.tasks.iter().filter(move |task| self.may_start(memory, task));
        tasks.flat_map(move |task| {
            let known = memory.task(&task.name);
            let is_vacant = move |index: &u32| {
                self.at(task, *index).is_none()
                    && !known.has_outcome(*index)
                    && !self.expected.contains(&(task.name.clone(), *index))
            };
            (0..task.replicas).filter(is_vacant).map(move |index| (task, index))
        })
    }

    pub(crate) fn count(&self, memory: &Memory) -> Counts {
        let mut counts = Counts::default();
        for (task, known) in &memory.tasks {
            counts.add(task, PodPhase::Succeeded, known.succeeded.len());
            counts.add(task, PodPhase::Failed, known.failed.len());
        }
        for pod in &self.pods {
            match standing(self.job, memory, pod) {
                Standing::Recorded => {}
                Standing::Current if pod.deleted_at.is_none() && !pod.is_evicted => counts.add(&pod.task, pod.phase, 1),
                Standing::Current | Standing::Doomed => counts.terminating += 1,
            }
        }
        counts
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub by_task: BTreeMap<Name, [u32; 5]>,
    /// With those that are about to be told to go.
    pub terminating: u32,
}

impl Counts {
    fn add(&mut self, task: &Name, phase: PodPhase, pods: usize) {
        if pods > 0 {
            self.by_task.entry(task.clone()).or_default()[phase as usize] += u32::try_from(pods).unwrap_or(0);
        }
    }

    pub(crate) fn of(&self, phase: PodPhase) -> u32 {
        self.by_task.values().map(|counts| counts[phase as usize]).sum()
    }

    pub(crate) fn started(&self) -> u32 {
        [PodPhase::Running, PodPhase::Succeeded, PodPhase::Failed].into_iter().map(|phase| self.of(phase)).sum()
    }
}
