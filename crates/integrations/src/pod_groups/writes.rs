//! The writes for pod groups that need whole objects, which are read from the API server just before.

use berth_api::Document;
use berth_api::frameworks::POD;
use berth_api::kueue::pods::{ADMISSION_GATE, TOPOLOGY_GATE};
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, Kind, Revision};
use berth_core::action::{ActionResult, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::json::{items, object};
use berth_core::write::{Change, Outcome, Write, merge_patch};
use berth_workload::action::{Action, Effects, Step};
use berth_workload::conditions::StatusReadings;
use berth_workload::record::WorkloadRecord;
use serde_json::{Value, json};

use super::composition::Composition;
use super::managed_pod::{GroupKey, ManagedPod};
use crate::additions::{PodSetInfo, has_topology_gate};
use crate::workload_object::WorkloadTemplate;

/// The annotation whose change makes a late write to a gated pod fail its precondition.
pub(crate) const START_CANCELLED_ANNOTATION: &str = "berth.dev/start-cancelled";

/// A write, and what it is worked out from.
#[derive(Debug)]
pub(crate) enum PodGroupWrite {
    /// Creates a group's Workload in the name of one of its pods.
    CreateWorkload {
        pod: Revision,
        composition: Composition,
        template: WorkloadTemplate,
    },
    UpdateWorkload {
        workload: Revision,
        composition: Composition,
        template: WorkloadTemplate,
    },
    /// Adds the admission's labels and node constraints to a pod, and takes its gates off. A pod that is placed keeps the
    /// topology gate.
    Start {
        pod: Revision,
        workload: Revision,
        pod_set_info: PodSetInfo,
    },
    /// Changes a pod unless its group turns out to be admitted. A deleted pod cannot be brought back, so it is not
    /// enough that the watch of Workloads shows no admission.
    Stop {
        pod: Revision,
        group: GroupKey,
        change: Change,
    },
    /// Checks that an owner of a Workload exists. The watch shows none, but the watch may only be lagging.
    FindOwner {
        workload: Revision,
        pod: Revision,
    },
}

impl PodGroupWrite {
    pub(crate) fn into_step(self, effects: Effects) -> Step {
        let (kind, target) = match &self {
            Self::CreateWorkload { pod, .. } | Self::Start { pod, .. } | Self::Stop { pod, .. } => (POD, pod),
            Self::UpdateWorkload { workload, .. } | Self::FindOwner { workload, .. } => (WORKLOAD, workload),
        };
        let is_creation = matches!(self, Self::CreateWorkload { .. });
        let handle = WriteHandle { kind, target: target.clone(), is_creation };
        Step::Act(Box::new(Action { request: Request::Deferred(Box::new(self)), handle, effects }))
    }

    /// The request to send. `None` if the objects are no longer those that it was decided on.
    fn on(self, objects: &[Option<Value>]) -> Option<Prepared> {
        let first = objects.first()?.as_ref();
        Some(match self {
            Self::CreateWorkload { composition, template, .. } => {
                Prepared::Create(WORKLOAD, composition.new_workload(&models(&composition, objects)?, &template))
            }
            Self::UpdateWorkload { workload, composition, template } => {
                let change = Change::Merge(composition.spec_patch(&models(&composition, objects)?, &template));
                Prepared::Write(Write { kind: WORKLOAD, target: workload, change })
            }
            Self::Start { pod: target, workload, pod_set_info } => {
                let pod = first.filter(|pod| pod["metadata"]["resourceVersion"] == *target.version)?;
                match started(pod.clone(), &workload.key, &pod_set_info) {
                    Ok(edited) => {
                        Prepared::Write(Write { kind: POD, target, change: Change::Merge(merge_patch(pod, &edited)) })
                    }
                    Err(message) => Prepared::Nothing(ActionResult::JobCannotStart { workload, message }),
                }
            }
            Self::Stop { pod, group, change } => {
                let must_stop = first.is_none_or(|workload| !may_let_run(workload, &group));
                must_stop.then_some(Prepared::Write(Write { kind: POD, target: pod, change }))?
            }
            Self::FindOwner { workload, pod } => {
                let found = first.filter(|it| it["metadata"]["uid"] == *pod.uid);
                let found = found.and_then(|it| serde_json::from_str::<Document>(&it.to_string()).ok());
                let is_member =
                    found.and_then(|it| ManagedPod::of(&it)).is_some_and(|it| it.group.workload == workload.key);
                let message = format!("Pod {} has ended, or no longer exists", pod.key.name);
                (!is_member).then_some(Prepared::Nothing(ActionResult::JobNotFound { workload, message }))?
            }
        })
    }
}

impl DeferredWrite for PodGroupWrite {
    fn reads(&self) -> Vec<(Kind, Key)> {
        match self {
            Self::CreateWorkload { composition, .. } | Self::UpdateWorkload { composition, .. } => {
                composition.roles.iter().map(|role| (POD, role.model.revision.key.clone())).collect()
            }
            Self::Start { pod, .. } | Self::FindOwner { pod, .. } => vec![(POD, pod.key.clone())],
            Self::Stop { group, .. } => vec![(WORKLOAD, group.workload.clone())],
        }
    }

    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared {
        self.on(objects).unwrap_or(Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded)))
    }
}

/// The whole pod of each role. `None` if one has gone.
fn models<'a>(composition: &Composition, pods: &'a [Option<Value>]) -> Option<Vec<&'a Value>> {
    let roles = composition.roles.iter().zip(pods);
    roles.map(|(role, pod)| pod.as_ref().filter(|pod| pod["metadata"]["uid"] == *role.model.revision.uid)).collect()
}

/// A pod as it is to be stored when it starts.
fn started(mut pod: Value, workload: &Key, pod_set_info: &PodSetInfo) -> Result<Value, String> {
    if pod_set_info.is_placed && !has_topology_gate(&pod) {
        return Err(format!("It is placed by topology, but was created without the scheduling gate {TOPOLOGY_GATE}"));
    }
    pod_set_info.apply(&mut pod, workload)?;
    object(&mut pod, &["metadata", "annotations"]).remove(START_CANCELLED_ANNOTATION);
    let is_of_others = |gate: &&Value| gate["name"] != ADMISSION_GATE;
    let others: Vec<_> = items(&pod["spec"]["schedulingGates"]).iter().filter(is_of_others).cloned().collect();
    object(&mut pod, &["spec"]).insert("schedulingGates".into(), json!((!others.is_empty()).then_some(others)));
    Ok(pod)
}

/// Whether a stored Workload lets a group's pods run. One that cannot be read may.
fn may_let_run(workload: &Value, group: &GroupKey) -> bool {
    let Ok(workload) = serde_json::from_str::<Workload>(&workload.to_string()) else { return true };
    let record = WorkloadRecord::from(workload);
    let status = record.status();
    group.owns(&record) && record.deleted_at.is_none() && status.is_admitted() && status.eviction().is_none()
}
