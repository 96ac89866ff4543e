//! All that is kept of a Job.

use std::sync::Arc;

use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Metadata, ObjectReference, Revision, Undecodable};
use berth_api::volcano::{JobStatus, VOLCANO_JOB};
use berth_api::{Document, Name};
use berth_quota_rules::{GrantedJob, GrantedPodSet, Integrator, Intent, PodsStatus};

use crate::memory::Memory;
use crate::names::STATE_ANNOTATION;
use crate::plan::Plan;
use crate::status;

/// Kueue's limit.
const MOST_POD_SETS: usize = 18;
const PREBUILT_KEY: &str = "kueue.x-k8s.io/prebuilt-workload-name";

#[derive(Debug)]
pub struct JobRecord {
    pub(crate) revision: Revision,
    pub(crate) is_deleting: bool,
    /// As its status has it.
    pub(crate) phase: Name,
    pub(crate) state: State,
}

#[derive(Debug)]
pub(crate) enum State {
    Open(Arc<Job>),
    /// It has ended, and its status is final. Nothing more is written to it.
    Over {
        has_succeeded: bool,
    },
    /// What has been decided cannot be told, so nothing may be.
    Unreadable(String),
}

#[derive(Debug)]
pub(crate) struct Job {
    pub metadata: Metadata,
    /// Empty if there is a flaw.
    pub plan: Plan,
    pub flaw: Option<String>,
    pub memory: Memory,
    pub status: JobStatus,
}

impl JobRecord {
    pub fn read(object: Result<Document, Undecodable>) -> Self {
        let (metadata, state) = match &object {
            Ok(object) => (&object.metadata, State::read(object).unwrap_or_else(State::Unreadable)),
            Err(Undecodable { metadata, error, .. }) => (&**metadata, State::Unreadable(error.clone())),
        };
        let stored = object.as_ref().ok().and_then(|object| object.get::<Name>(".status.state.phase").ok()?);
        let phase = stored.filter(|phase| status::PHASES.contains(&phase.as_str())).unwrap_or_else(|| "Pending".into());
        Self { revision: metadata.revision(), is_deleting: metadata.is_deleting(), phase, state }
    }

    /// The words of the last decision on an unfinished Job, which stay when it runs again.
    pub fn last_decision(&self) -> Option<&str> {
        let State::Open(job) = &self.state else { return None };
        Some(job.memory.message.as_str()).filter(|message| !message.is_empty())
    }

    /// Has the job integration ask for all of a new Job's pods. The error is why it would get none.
    pub fn ask_for_quota(&self, integrator: &mut Integrator) -> Result<(), String> {
        let job = match &self.state {
            State::Open(job) => job.flaw.clone().map_or(Ok(job), Err)?,
            State::Over { .. } => return Ok(()),
            State::Unreadable(why) => return Err(why.clone()),
        };
        integrator.describe(job.as_direct(Intent::Run, PodsStatus::default()));
        Ok(())
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(VOLCANO_JOB, &self.revision)
    }
}

impl State {
    fn read(object: &Document) -> Result<Self, String> {
        let status: JobStatus = object.or_default(".status")?;
        let stored = Memory::read(&object.metadata)?;
        let is_anothers = stored.as_ref().is_none_or(|memory| !memory.course.is_final());
        // An old export that is applied again brings back an old annotation.
        let current = stored.filter(|memory| memory.version >= status.version && memory.retries >= status.retry_count);
        let memory = current.unwrap_or_else(|| Memory::from_status(&object.metadata, &status));
        let is_settled = status::is_at_rest(&status) && memory.belongs_to(&object.metadata);
        if status::is_final(&status) && (is_anothers || is_settled) {
            return Ok(Self::Over { has_succeeded: status.state.phase == "Completed" });
        }
        let mut metadata = object.metadata.clone();
        metadata.annotations.retain(|key, _| key != STATE_ANNOTATION && !key.ends_with("/last-applied-configuration"));
        let plan = object.or_default(".spec").and_then(|spec| Plan::read(&metadata.name, spec));
        let (plan, flaw) = match plan.and_then(|plan| fit_for_quota(plan, &metadata)) {
            Ok(plan) => (plan, None),
            Err(flaw) => (Plan::default(), Some(flaw)),
        };
        Ok(Self::Open(Arc::new(Job { metadata, plan, flaw, memory, status })))
    }
}

impl Job {
    pub(crate) fn as_direct(&self, intent: Intent, pods: PodsStatus) -> GrantedJob<'_> {
        let tasks = self.plan.tasks.iter().map(|task| {
            let done = if self.plan.may_rerun(task) { 0 } else { self.memory.task(&task.name).succeeded.len() };
            let needed = task.replicas.saturating_sub(u32::try_from(done).unwrap_or(0));
            GrantedPodSet { name: task.name.clone(), template: Some(&task.template), count: task.replicas, needed }
        });
        let priority_class = self.plan.priority_class.clone();
        GrantedJob { metadata: &self.metadata, tasks: tasks.collect(), priority_class, intent, pods }
    }

    pub(crate) fn is_queued(&self) -> bool {
        is_queued(&self.metadata)
    }
}

fn is_queued(metadata: &Metadata) -> bool {
    metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty())
}

fn fit_for_quota(plan: Plan, metadata: &Metadata) -> Result<Plan, String> {
    match plan.tasks.len() {
        _ if !is_queued(metadata) => Ok(plan),
        tasks if tasks > MOST_POD_SETS => Err(format!("it has {tasks} tasks, and a Workload takes {MOST_POD_SETS}")),
        _ if metadata.labels.contains_key(PREBUILT_KEY) || metadata.annotations.contains_key(PREBUILT_KEY) => {
            Err(format!("{PREBUILT_KEY} is not supported on a Volcano Job"))
        }
        _ => Ok(plan),
    }
}
