//! Writes that are made from a whole job, read just before.

use berth_api::Name;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::json::{items, object};
use berth_core::write::{Change, Outcome, Write, merge_patch};
use serde_json::{Value, json};

use super::additions::{Additions, PodSetInfo};
use super::record::ActiveJob;
use super::workload_object::{WorkloadTemplate, new_workload, workload_name, workload_patch};
use crate::action::ActionResult;

pub(super) const STOPPING_ANNOTATION: &str = "kueue.x-k8s.io/stopping";
/// The reason with which a Workload finishes whose job has gone.
pub(crate) const OWNER_NOT_FOUND: &str = "OwnerNotFound";

#[derive(Debug)]
pub struct DeferredJobWrite {
    pub(crate) kind: Kind,
    pub(crate) job: Revision,
    pub(crate) purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    /// The watch does not show the job. That may only be lag, so the server is asked.
    FindOwner(Revision),
    CreateWorkload(ActiveJob, WorkloadTemplate, Naming),
    UpdateWorkload(ActiveJob, WorkloadTemplate, Revision),
    Start(ActiveJob, Revision, Vec<PodSetInfo>),
    /// With the Workload from which to infer the additions, for a job that has no record of them.
    Restore(ActiveJob, Option<Key>),
}

/// How the search for a free name for a job's Workload stands.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Naming {
    /// How many names belong to other Workloads.
    pub taken: u32,
    /// A creation under the next name met a conflict, so whatever has that name is read before the next try.
    pub has_conflicted: bool,
}

#[derive(Debug)]
pub enum Prepared {
    Write(Write),
    CreateWorkload { namespace: Name, object: Value },
    Nothing(ActionResult),
}

impl DeferredJobWrite {
    pub fn job(&self) -> (Kind, &Key) {
        (self.kind, &self.job.key)
    }

    /// The Workload to read as well, if any.
    pub fn workload(&self) -> Option<Key> {
        match &self.purpose {
            Purpose::Restore(_, workload) => workload.clone(),
            Purpose::CreateWorkload(.., naming) if naming.has_conflicted => {
                Some(Key::new(&self.job.key.namespace, &workload_name(self.kind, &self.job, naming.taken)))
            }
            _ => None,
        }
    }

    /// Takes the objects as the server has them now, or `None` for one that is gone.
    pub fn prepare(self, job: Option<&Value>, workload: Option<&Value>) -> Prepared {
        let Self { kind, job: revision, purpose } = self;
        let overtaken = Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded));
        let Some(job) = job.filter(|job| job["metadata"]["uid"] == *revision.uid) else {
            let Purpose::FindOwner(workload) = purpose else { return overtaken };
            let message = format!("{} {} no longer exists", kind.name, revision.key.name);
            return Prepared::Nothing(ActionResult::Doomed { workload, reason: OWNER_NOT_FOUND, message });
        };
        let has_same_spec = |live: &ActiveJob| job["metadata"]["generation"].as_i64().unwrap_or(0) == live.generation;
        let is_same_version = job["metadata"]["resourceVersion"] == *revision.version;
        let patch = |edited: Value| {
            Prepared::Write(Write { kind, target: revision.clone(), change: Change::Merge(merge_patch(job, &edited)) })
        };
        match purpose {
            Purpose::CreateWorkload(..) if let Some(namesake) = workload => {
                let is_this_job = |owner: &Value| owner["uid"] == *revision.uid && owner["controller"] == true;
                let is_its_own = items(&namesake["metadata"]["ownerReferences"]).iter().any(is_this_job);
                if is_its_own { overtaken } else { Prepared::Nothing(ActionResult::NameTaken) }
            }
            Purpose::CreateWorkload(live, workload_template, naming) if has_same_spec(&live) => {
                let name = workload_name(kind, &revision, naming.taken);
                let object = new_workload(&name, (kind, &revision), job, &live, &workload_template);
                Prepared::CreateWorkload { namespace: revision.key.namespace, object }
            }
            Purpose::UpdateWorkload(live, workload_template, target) if has_same_spec(&live) => {
                let change = Change::Merge(workload_patch(job, &live, &workload_template));
                Prepared::Write(Write { kind: WORKLOAD, target, change })
            }
            Purpose::Start(live, workload, pod_set_infos) if is_same_version => {
                match started(job.clone(), &live, &workload.key, &pod_set_infos) {
                    Ok(edited) => patch(edited),
                    Err(message) => {
                        Prepared::Nothing(ActionResult::Doomed { workload, reason: "FailedToStart", message })
                    }
                }
            }
            Purpose::Restore(live, _) if is_same_version => patch(restored(job.clone(), &live, workload)),
            _ => overtaken,
        }
    }

    pub(crate) fn suspension() -> Change {
        Change::Merge(json!({"metadata": {"annotations": {STOPPING_ANNOTATION: "true"}}, "spec": {"suspend": true}}))
    }
}

fn started(mut job: Value, live: &ActiveJob, workload: &Key, pod_set_infos: &[PodSetInfo]) -> Result<Value, String> {
    // One that somebody suspended while it ran has its additions still, and its template may be locked.
    if !live.is_injected {
        for (((pointer, _), set), pod_set_info) in live.parts.iter().zip(live.sets.iter()).zip(pod_set_infos) {
            let mut template = job.pointer(pointer).cloned().ok_or("the job has no pod template")?;
            let mut added = pod_set_info.add_to(&mut template, workload)?;
            if pod_set_info.count < set.count {
                added.shrink(&mut job, live.size_fields, pod_set_info.count);
            }
            added.record_in(&mut template);
            if let Some(place) = job.pointer_mut(pointer) {
                *place = template;
            }
        }
    }
    object(&mut job, &["spec"]).insert("suspend".into(), json!(false));
    Ok(job)
}

fn restored(mut job: Value, live: &ActiveJob, workload: Option<&Value>) -> Value {
    for (set, (pointer, _)) in live.sets.iter().zip(&live.parts) {
        let Some(template) = job.pointer(pointer) else { continue };
        let inferred = || Some(Additions::inferred(&job, template, workload?, &set.name));
        let added = Additions::recorded_in(template).or_else(inferred).unwrap_or_default();
        added.take_out(&mut job, pointer);
    }
    if let Some(Value::Object(annotations)) = job.pointer_mut("/metadata/annotations") {
        annotations.remove(STOPPING_ANNOTATION);
    }
    job
}
