//! Keeps the pod sets of each TrainJob's record in line with its runtime and its JobSet.

use berth_api::frameworks::TRAIN_JOB;
use berth_api::jobset::JOB_SET;
use berth_api::meta::{Key, Kind};
use berth_core::ownership::ControllerRef;
use berth_workload::action::Subject;

use super::JobReconciler;
use crate::dirty_set::DirtySet;
use crate::record::{JobRecord, JobState};
use crate::training_runtimes::RuntimeRecord;

impl JobReconciler {
    pub fn store_training_runtime(&mut self, runtime: RuntimeRecord, dirty: &mut DirtySet) {
        let subject = runtime.subject();
        self.environment.training_runtimes.store(runtime);
        self.follow_training_runtime(&subject, dirty);
    }

    pub fn remove_training_runtime(&mut self, runtime: &Subject, dirty: &mut DirtySet) {
        self.environment.training_runtimes.remove(runtime);
        self.follow_training_runtime(runtime, dirty);
    }

    fn follow_training_runtime(&mut self, (kind, key): &Subject, dirty: &mut DirtySet) {
        let names_it = |job: &&JobRecord| {
            let link = job.active().and_then(|active| active.runtime.as_deref());
            link.is_some_and(|link| link.reference.kind == *kind && link.reference.key == *key)
        };
        let jobs = self.index.jobs_of(TRAIN_JOB).map(|job| &job.record).filter(names_it);
        for job in jobs.map(|job| job.revision.key.clone()).collect::<Vec<_>>() {
            self.complete_train_job(&job, dirty);
        }
    }

    /// Takes in that a job with these controllers has changed, which concerns a TrainJob if the job is its JobSet.
    pub(super) fn follow_job_set(
        &mut self,
        kind: Kind,
        controllers: impl IntoIterator<Item = Option<Box<ControllerRef>>>,
        dirty: &mut DirtySet,
    ) {
        for controller in controllers.into_iter().flatten().filter(|it| kind == JOB_SET && it.is_a(TRAIN_JOB)) {
            self.complete_train_job(controller.key(), dirty);
        }
    }

    /// Works out the pod sets of a TrainJob from its runtime and its JobSet, which has the same name.
    pub(super) fn complete_train_job(&mut self, key: &Key, dirty: &mut DirtySet) {
        let Some(job) = self.index.job(TRAIN_JOB, key).map(|job| &job.record) else { return };
        let is_its_own =
            |child: &&JobRecord| child.controller.as_ref().is_some_and(|it| it.is(TRAIN_JOB, &job.revision));
        let job_set = self.index.job(JOB_SET, key).map(|child| &child.record).filter(is_its_own).cloned();
        if let Some(JobState::Active(active)) = self.index.job_mut(TRAIN_JOB, key).map(|job| &mut job.record.state) {
            self.environment.training_runtimes.complete(active, job_set.as_ref());
            dirty.mark((TRAIN_JOB, key.clone()));
        }
    }
}
