//! Keeps each job and its Workload in line with each other. It is the counterpart of Kueue's `JobReconciler`.
//!
//! [`JobReconciler`] holds the state, and takes in changes and the results of writes. The steps are pure functions of a
//! [`JobView`] of that state.

mod changes;
mod children;
pub(crate) mod facts;
mod hold;
mod pending_writes;
pub(crate) mod pod_group;
mod reclaim;
mod release;
mod retention;
mod second_cluster;
mod slices;
mod stop;
mod sync;
mod train_jobs;
pub(crate) mod view;
pub(crate) mod without_workload;
pub(crate) mod workload;
mod workload_spec;

use berth_api::frameworks::{POD, TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind};
use berth_workload::action::{Step, Subject};
use berth_workload::conditions::FinishReason;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use self::view::JobView;
use crate::dirty_set::DirtySet;
use crate::endings::Endings;
use crate::environment::Environment;
use crate::job_index::JobIndex;
use crate::pods::PodIndex;
use crate::settings::JobSettings;

/// The job side of the cluster: jobs, their pods, and which Workload belongs to which.
///
/// Workloads are in a [`WorkloadStore`] that admission reads too. They are stored through this type, which keeps the
/// links current and marks what each change concerns in a [`DirtySet`].
#[derive(Clone)]
pub struct JobReconciler {
    settings: JobSettings,
    index: JobIndex,
    pods: PodIndex,
    environment: Environment,
    endings: Endings,
    /// The kinds of job, and pods, that cannot be listed. What depends on them waits, and the rest goes on.
    unlisted_kinds: Vec<Kind>,
}

impl JobReconciler {
    pub fn new(settings: JobSettings) -> Self {
        let index = JobIndex::new(settings.external_kinds.clone());
        let (pods, environment, endings, unlisted_kinds) = Default::default();
        Self { settings, index, pods, environment, endings, unlisted_kinds }
    }

    pub fn view<'a>(&'a self, workloads: &'a WorkloadStore) -> JobView<'a> {
        let Self { settings, index, pods, environment, endings, unlisted_kinds } = self;
        JobView { settings, index, workloads, pods, environment, endings, unlisted_kinds }
    }

    pub fn index(&self) -> &JobIndex {
        &self.index
    }

    pub fn unlisted_kinds(&self) -> &[Kind] {
        &self.unlisted_kinds
    }

    pub fn environment_mut(&mut self) -> &mut Environment {
        &mut self.environment
    }

    /// Sets which kinds of job cannot be listed, and whether pods cannot. Returns whether a kind can be listed again.
    pub fn set_unlisted_kinds(&mut self, mut kinds: Vec<Kind>, dirty: &mut DirtySet) -> bool {
        // The pod sets of a TrainJob cannot be known without these.
        if kinds.iter().any(|kind| *kind == JOB_SET || TRAINING_RUNTIMES.contains(kind)) && !kinds.contains(&TRAIN_JOB)
        {
            kinds.push(TRAIN_JOB);
        }
        if self.unlisted_kinds == kinds {
            return false;
        }
        dirty.mark_everything();
        let earlier = std::mem::replace(&mut self.unlisted_kinds, kinds);
        earlier.into_iter().any(|kind| !self.unlisted_kinds.contains(&kind))
    }

    /// Notes when a Workload's job was first found to be gone. Call it before the Workload's steps, one of which counts
    /// from that time.
    pub fn note_if_job_is_gone(&mut self, workload: &WorkloadRecord, now: Timestamp) {
        // Gated pods start only when berth lets them, so none can have started at the last moment.
        if !(workload.is_for_pods() && self.settings.manages_pods()) {
            self.endings.note_if_job_is_gone(workload, now);
        }
    }

    /// Marks a Workload to be finished, for a reason that its own status does not show.
    pub(crate) fn end_workload(&mut self, workload: &Key, reason: FinishReason, message: String, dirty: &mut DirtySet) {
        self.endings.set_ending(workload, reason, message);
        dirty.mark((WORKLOAD, workload.clone()));
    }

    /// The next step for a job or a pod group that has no Workload.
    pub fn job_step(&self, job: &Subject, workloads: &WorkloadStore, now: Timestamp) -> Step {
        match job {
            (POD, pod) => pod_group::without_workload::step(self.view(workloads), pod, now),
            _ => without_workload::step(self.view(workloads), job, now),
        }
    }
}
