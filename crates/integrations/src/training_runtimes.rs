//! The runtimes that TrainJobs name, and the pod sets that follow from them.
//!
//! Trainer does not change the JobSet of a running TrainJob. So a TrainJob follows its runtime only until it runs, and from
//! then on it is held to that JobSet.

use std::collections::BTreeMap;

use berth_api::Document;
use berth_api::meta::{Key, Kind, Metadata, Revision};
use serde_json::Value;

use crate::description::{Description, PodsStatus, RuntimeUse};
use crate::kinds::train_job;
use crate::record::{ActiveJob, JobRecord, PodSetSource};

/// What is kept of a TrainingRuntime or a ClusterTrainingRuntime.
#[derive(Clone, Debug)]
pub struct RuntimeRecord {
    kind: Kind,
    revision: Revision,
    generation: i64,
    /// Its policy and replicated jobs as JSON text, or why they cannot be read.
    slim: Result<Box<str>, String>,
}

impl RuntimeRecord {
    pub fn read(kind: Kind, runtime: &Document) -> Self {
        let Metadata { generation, .. } = runtime.metadata;
        Self { kind, revision: runtime.metadata.revision(), generation, slim: train_job::slim_runtime(runtime) }
    }

    pub(crate) fn subject(&self) -> (Kind, Key) {
        (self.kind, self.revision.key.clone())
    }
}

/// Every runtime that the watches show.
#[derive(Clone, Default)]
pub(crate) struct TrainingRuntimes(BTreeMap<(Kind, Key), RuntimeRecord>);

impl TrainingRuntimes {
    pub(crate) fn store(&mut self, runtime: RuntimeRecord) {
        self.0.insert(runtime.subject(), runtime);
    }

    pub(crate) fn remove(&mut self, runtime: &(Kind, Key)) {
        self.0.remove(runtime);
    }

    /// Gives a TrainJob its pod sets. `job_set` is the JobSet that Trainer has made for it, if the watch shows one.
    pub(crate) fn complete(&self, job: &mut ActiveJob, job_set: Option<&JobRecord>) {
        let Some(used) = job.runtime.as_deref_mut() else { return };
        let runtime = self.0.get(&(used.reference.kind, used.reference.key.clone()));
        used.spec_seen = runtime.map(|runtime| (runtime.revision.uid.clone(), runtime.generation));
        let has_run = used.reference.has_run || job_set.is_some_and(|job_set| job_set.active().is_none());
        let seems_ready = used.reference.seems_ready;
        let description = describe(&used.reference, runtime).unwrap_or_else(|why| Description {
            spec_error: Some(why),
            pods: PodsStatus { are_ready: seems_ready, ..PodsStatus::default() },
            ..Description::default()
        });
        job.take_pod_sets(&description);
        job.pod_set_source = PodSetSource::Spec;
        match job_set.and_then(JobRecord::active).filter(|job_set| !job_set.is_suspended) {
            _ if job.is_suspended => {}
            Some(job_set) => {
                (job.pod_sets, job.needed_pods) = (job_set.pod_sets.clone(), job_set.needed_pods.clone());
                (job.pods.are_ready, job.pod_set_source) = (job_set.pods.are_ready, PodSetSource::RunningChild);
            }
            None if has_run => job.pod_set_source = PodSetSource::SpecInPlaceOfChild,
            None => {}
        }
    }
}

fn describe(used: &RuntimeUse, runtime: Option<&RuntimeRecord>) -> Result<Description, String> {
    let named = format!("spec.runtimeRef names the {} {}", used.kind.name, used.key.name);
    let unreadable = |why: &str| format!("{named}, which cannot be read: {why}");
    let slim = runtime
        .ok_or_else(|| format!("{named}, which does not exist"))?
        .slim
        .as_ref()
        .map_err(|why| unreadable(why))?;
    let [job, runtime] = [&used.slim_job, slim].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
    train_job::describe_with(&job, &runtime).map_err(|why| unreadable(&why))
}
