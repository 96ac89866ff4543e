//! The record that is kept of each Volcano Job.

use std::sync::Arc;

use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Metadata, ObjectReference, Revision, Undecodable};
use berth_api::volcano::{JobStatus, VOLCANO_JOB};
use berth_api::{Document, Name};
use berth_integrations::{GrantedJob, GrantedPodSet, Integrator, Intent, PodsStatus};

use crate::job_spec::ResolvedSpec;
use crate::names::{self, STATE_ANNOTATION};
use crate::plugins::Plugins;
use crate::stored_state::StoredState;
use crate::{defaults, status};

/// Kueue's limit on the pod sets of a Workload.
const MAX_POD_SETS: usize = 18;
const PREBUILT_KEY: &str = "kueue.x-k8s.io/prebuilt-workload-name";

/// One version of a Volcano Job, reduced to what the engine needs.
#[derive(Debug)]
pub struct JobRecord {
    pub(crate) revision: Revision,
    pub(crate) is_deleting: bool,
    /// The phase in the Job's status, for the metric `berth_job_jobs`.
    pub(crate) phase: Name,
    pub(crate) details: JobDetails,
}

#[derive(Debug)]
pub(crate) enum JobDetails {
    Unfinished(Arc<Job>),
    /// The Job has ended and its status is final. Nothing more is written to it.
    Finished {
        has_succeeded: bool,
    },
    /// Why the Job or its stored state cannot be read. It is left alone, since earlier decisions about it are unknown.
    Unreadable(String),
}

/// An unfinished Job. It keeps its pod templates, since any pod may have to be created again.
#[derive(Debug)]
pub(crate) struct Job {
    pub metadata: Metadata,
    /// The spec with its defaults. It is empty, as `plugins` is, if there is a `spec_error`.
    pub spec: ResolvedSpec,
    pub plugins: Plugins,
    /// Why the spec is invalid, if it is.
    pub spec_error: Option<String>,
    pub stored_state: StoredState,
    pub status: JobStatus,
}

impl JobRecord {
    pub fn read(object: Result<Document, Undecodable>) -> Self {
        let (metadata, details) = match &object {
            Ok(object) => (&object.metadata, JobDetails::read(object).unwrap_or_else(JobDetails::Unreadable)),
            Err(Undecodable { metadata, error, .. }) => (&**metadata, JobDetails::Unreadable(error.clone())),
        };
        let stored = object.as_ref().ok().and_then(|object| object.get::<Name>(".status.state.phase").ok()?);
        let phase = stored.filter(|phase| status::PHASES.contains(&phase.as_str())).unwrap_or_else(|| "Pending".into());
        Self { revision: metadata.revision(), is_deleting: metadata.is_deleting(), phase, details }
    }

    /// The message of the last decision about an unfinished Job. It is kept when the Job runs again.
    pub fn last_decision(&self) -> Option<&str> {
        let JobDetails::Unfinished(job) = &self.details else { return None };
        Some(job.stored_state.message.as_str()).filter(|message| !message.is_empty())
    }

    /// Reports a new Job to the job integration, which then makes its Workload. The error says why the Job would get no
    /// pods.
    pub fn ask_for_quota(&self, integrator: &mut Integrator) -> Result<(), String> {
        let job = match &self.details {
            JobDetails::Unfinished(job) => job.spec_error.clone().map_or(Ok(job), Err)?,
            JobDetails::Finished { .. } => return Ok(()),
            JobDetails::Unreadable(why) => return Err(why.clone()),
        };
        integrator.describe(job.as_granted_job(Intent::Run, PodsStatus::default()));
        Ok(())
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(VOLCANO_JOB, &self.revision)
    }
}

impl JobDetails {
    fn read(object: &Document) -> Result<Self, String> {
        let status: JobStatus = object.or_default(".status")?;
        let stored = StoredState::read(&object.metadata)?;
        let was_finished_by_another = stored.as_ref().is_none_or(|stored_state| !stored_state.target_phase.is_final());
        // A state that is older than the status is ignored. Applying an old export of the Job brings back its old
        // annotation.
        let current = stored.filter(|stored_state| {
            stored_state.version >= status.version && stored_state.retries >= status.retry_count
        });
        let stored_state = current.unwrap_or_else(|| StoredState::from_status(&object.metadata, &status));
        let is_cleaned_up = status::is_cleaned_up(&status) && stored_state.belongs_to(&object.metadata);
        if status::is_final(&status) && (was_finished_by_another || is_cleaned_up) {
            return Ok(Self::Finished { has_succeeded: status.state.phase == "Completed" });
        }
        let mut metadata = object.metadata.clone();
        metadata.annotations.retain(|key, _| key != STATE_ANNOTATION && !key.ends_with("/last-applied-configuration"));
        let resolved = object.or_default(".spec").and_then(|spec| defaults::resolve(&metadata.name, spec));
        let resolved = resolved.and_then(|(spec, plugins)| check_for_quota(&spec, &metadata).map(|()| (spec, plugins)));
        let ((spec, plugins), spec_error) = match resolved {
            Ok(resolved) => (resolved, None),
            Err(spec_error) => (Default::default(), Some(spec_error)),
        };
        Ok(Self::Unfinished(Arc::new(Job { metadata, spec, plugins, spec_error, stored_state, status })))
    }
}

impl Job {
    /// The Job as the job integration sees it. A pod that has succeeded needs no quota, unless a policy can restart it.
    pub(crate) fn as_granted_job(&self, intent: Intent, pods: PodsStatus) -> GrantedJob<'_> {
        let pod_sets = self.spec.tasks.iter().enumerate().map(|(position, task)| {
            let done = if self.spec.may_rerun(task) { 0 } else { self.stored_state.task(&task.name).succeeded.len() };
            let needed = task.replicas.saturating_sub(u32::try_from(done).unwrap_or(0));
            GrantedPodSet {
                name: task.name.clone(),
                pointer: format!("/spec/tasks/{position}/template"),
                template: &task.template,
                count: task.replicas,
                needed,
                index_label: names::INDEX,
            }
        });
        let priority_class = self.spec.priority_class.clone();
        GrantedJob { metadata: &self.metadata, pod_sets: pod_sets.collect(), priority_class, intent, pods }
    }

    /// Whether the Job names a LocalQueue.
    pub(crate) fn is_queued(&self) -> bool {
        is_queued(&self.metadata)
    }
}

fn is_queued(metadata: &Metadata) -> bool {
    metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty())
}

/// Checks that a Job which names a LocalQueue can have a Workload.
fn check_for_quota(spec: &ResolvedSpec, metadata: &Metadata) -> Result<(), String> {
    if !is_queued(metadata) {
        return Ok(());
    }
    let tasks = spec.tasks.len();
    if tasks > MAX_POD_SETS {
        return Err(format!("it has {tasks} tasks, and the limit in a LocalQueue is {MAX_POD_SETS}"));
    }
    if metadata.labels.contains_key(PREBUILT_KEY) || metadata.annotations.contains_key(PREBUILT_KEY) {
        return Err(format!("{PREBUILT_KEY} is not supported on a Volcano Job"));
    }
    Ok(())
}
