//! Writes that need the whole job. Only a slim record of each job is kept, so the job is read from the API server just
//! before such a write.

use berth_api::frameworks::TRAINING_RUNTIMES;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Revision};
use berth_api::pod::RawTemplate;
use berth_core::action::{ActionResult, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::json::items;
use berth_core::write::{Change, Outcome, Write, merge_patch};
use berth_workload::action::{Action, Effects, Step};
use berth_workload::pod_sets::PodSet;
use serde_json::Value;

use crate::additions::PodSetInfo;
use crate::description::{Description, PodSetDescription};
use crate::job_edits::{restored, started};
use crate::kinds::train_job;
use crate::record::{ActiveJob, GrantedTemplate};
use crate::registry;
use crate::topology_annotations::IndexLabels;
use crate::workload_object::{WorkloadTemplate, generations, new_workload, workload_name, workload_patch};

/// The step that reads a job and then carries out `operation`.
pub(crate) fn defer(kind: Kind, job: &Revision, operation: JobOperation, effects: Effects) -> Step {
    let handle = match &operation {
        JobOperation::FindOwner(workload) | JobOperation::UpdateWorkload(.., workload) => {
            WriteHandle { kind: WORKLOAD, target: workload.clone(), is_creation: false }
        }
        other => {
            WriteHandle { kind, target: job.clone(), is_creation: matches!(other, JobOperation::CreateWorkload(..)) }
        }
    };
    let request = Request::Deferred(Box::new(DeferredJobWrite { kind, job: job.clone(), operation }));
    Step::Act(Box::new(Action { request, handle, effects }))
}

/// An operation, and the version of the job that it was decided on.
#[derive(Debug)]
struct DeferredJobWrite {
    kind: Kind,
    job: Revision,
    operation: JobOperation,
}

/// What to do with a job once it has been read.
#[derive(Debug)]
pub(crate) enum JobOperation {
    /// Checks that the job of this Workload exists. The watch does not show it, but the watch may only be lagging.
    FindOwner(Revision),
    CreateWorkload(ActiveJob, WorkloadTemplate, NameSearch),
    UpdateWorkload(ActiveJob, WorkloadTemplate, Revision),
    Start(ActiveJob, Revision, Vec<PodSetInfo>),
    /// Removes what the start added. The key names the Workload from which to infer that, if the job has no record of
    /// it.
    Restore(ActiveJob, Option<Key>),
}

/// The state of the search for a free name for a job's Workload.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NameSearch {
    /// How many of the candidate names have turned out to belong to other Workloads.
    pub taken: u32,
    /// Whether creating it under the next name met a conflict. The Workload of that name is then read before the next
    /// try.
    pub has_conflicted: bool,
}

impl DeferredWrite for DeferredJobWrite {
    fn reads(&self) -> Vec<(Kind, Key)> {
        let workload = match &self.operation {
            JobOperation::Restore(_, workload) => workload.clone(),
            JobOperation::CreateWorkload(active, _, name_search) if name_search.has_conflicted => {
                let name = workload_name(self.kind, &self.job, generations(active).as_deref(), name_search.taken);
                Some(Key::new(&self.job.key.namespace, &name))
            }
            _ => None,
        };
        let runtime = match &self.operation {
            JobOperation::CreateWorkload(active, ..)
            | JobOperation::UpdateWorkload(active, ..)
            | JobOperation::Start(active, ..) => {
                active.runtime.as_ref().map(|link| (link.reference.kind, link.reference.key.clone()))
            }
            JobOperation::FindOwner(_) | JobOperation::Restore(..) => None,
        };
        [(self.kind, self.job.key.clone())]
            .into_iter()
            .chain(workload.map(|key| (WORKLOAD, key)))
            .chain(runtime)
            .collect()
    }

    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared {
        let reads = self.reads();
        let read = |kinds: &[Kind]| reads.iter().zip(objects).find(|((kind, _), _)| kinds.contains(kind))?.1.as_ref();
        let (job, workload, runtime) = (read(&[self.kind]), read(&[WORKLOAD]), read(&TRAINING_RUNTIMES));
        let Self { kind, job: revision, operation } = *self;
        let overtaken = Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded));
        let Some(job) = job.filter(|job| job["metadata"]["uid"] == *revision.uid) else {
            let JobOperation::FindOwner(workload) = operation else { return overtaken };
            let message = format!("{} {} no longer exists", kind.name, revision.key.name);
            return Prepared::Nothing(ActionResult::JobNotFound { workload, message });
        };
        let has_same_spec =
            |active: &ActiveJob| job["metadata"]["generation"].as_i64().unwrap_or(0) == active.generation;
        let is_same_version = job["metadata"]["resourceVersion"] == *revision.version;
        let patch = |edited: Value| {
            Prepared::Write(Write { kind, target: revision.clone(), change: Change::Merge(merge_patch(job, &edited)) })
        };
        match operation {
            JobOperation::CreateWorkload(..) if let Some(namesake) = workload => {
                let is_this_job = |owner: &Value| owner["uid"] == *revision.uid && owner["controller"] == true;
                let is_its_own = items(&namesake["metadata"]["ownerReferences"]).iter().any(is_this_job);
                if is_its_own { overtaken } else { Prepared::Nothing(ActionResult::NameTaken) }
            }
            JobOperation::CreateWorkload(active, workload_template, name_search)
                if has_same_spec(&active)
                    && let Some(description) = describe_pods(kind, job, runtime, &active) =>
            {
                let name = workload_name(kind, &revision, generations(&active).as_deref(), name_search.taken);
                let object = new_workload(&name, (kind, &revision), job, &active, &description, &workload_template);
                Prepared::Create(WORKLOAD, object)
            }
            JobOperation::UpdateWorkload(active, workload_template, target)
                if has_same_spec(&active)
                    && let Some(description) = describe_pods(kind, job, runtime, &active) =>
            {
                let change = Change::Merge(workload_patch(&active, &description, &workload_template));
                Prepared::Write(Write { kind: WORKLOAD, target, change })
            }
            JobOperation::Start(active, workload, pod_set_infos)
                if is_same_version && let Some(description) = describe_pods(kind, job, runtime, &active) =>
            {
                match started(job.clone(), &active, &description, &workload.key, &pod_set_infos) {
                    Ok(edited) => patch(edited),
                    Err(message) => Prepared::Nothing(ActionResult::JobCannotStart { workload, message }),
                }
            }
            JobOperation::Restore(active, _)
                if is_same_version && let Some(description) = describe(kind, job, &active) =>
            {
                patch(restored(job.clone(), &description, workload))
            }
            _ => overtaken,
        }
    }
}

/// Describes a job again, for the templates that its record leaves out.
fn describe(kind: Kind, job: &Value, active: &ActiveJob) -> Option<Description> {
    if let Some(job_kind) = registry::job_kind(kind) {
        let mut description = job_kind.describe_value(job).ok()?;
        // The counts of an elastic job may be those of its RayCluster.
        if active.elastic.is_some() {
            description.pod_sets.iter_mut().zip(active.pod_sets.iter()).for_each(|(set, own)| set.count = own.count);
        }
        return Some(description);
    }
    let granted = |(set, GrantedTemplate { pointer, index_label }): (&PodSet, &GrantedTemplate)| PodSetDescription {
        index_labels: Some(IndexLabels::of_pods(index_label)),
        ..PodSetDescription::new(&set.name, pointer.to_string(), job.pointer(pointer).map(RawTemplate::from), set.count)
    };
    let pod_sets = active.pod_sets.iter().zip(&active.granted_templates).map(granted).collect();
    Some(Description { pod_sets, ..Description::default() })
}

/// Like [`describe`], with the pod sets that come from a runtime. `None` also if that has changed since the decision.
fn describe_pods(kind: Kind, job: &Value, runtime: Option<&Value>, active: &ActiveJob) -> Option<Description> {
    let Some(link) = &active.runtime else { return describe(kind, job, active) };
    let ((uid, generation), runtime) = (link.spec_seen.as_ref()?, runtime?);
    let metadata = &runtime["metadata"];
    let has_same_spec = metadata["uid"] == **uid && metadata["generation"].as_i64().unwrap_or(0) == *generation;
    has_same_spec.then(|| train_job::describe_with(job, runtime).ok())?
}
