//! berth-job's part in a plan.

use berth_api::Verbatim;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::VOLCANO_JOB;
use berth_api::kueue::WORKLOAD_PRIORITY_CLASS;
use berth_core::action::{Prepared, Request};
use berth_integrations::{Grant, Input, Integrator};
use berth_job_rules::JobRecord;
use berth_workload::action::ALWAYS_ROOM;
use jiff::Timestamp;
use serde_json::Value;

use crate::snapshot::Snapshot;

/// The Workload that berth-job would create for a Volcano Job, if any. The error says why the Job would get no pods.
pub(super) fn workload_for(job: &Verbatim, snapshot: &Snapshot, now: Timestamp) -> Result<Option<Value>, String> {
    let mut integrator = Integrator::new(VOLCANO_JOB);
    let of_pods = snapshot.of(PRIORITY_CLASS).map(|class| class.read().map(Input::PriorityClass));
    let of_workloads = snapshot.of(WORKLOAD_PRIORITY_CLASS).map(|class| class.read().map(Input::WorkloadPriorityClass));
    for class in of_pods.chain(of_workloads).flatten() {
        integrator.receive(class);
    }
    JobRecord::read(job.read()).ask_for_quota(&mut integrator)?;
    if let Some(Request::Deferred(task)) = integrator.next_action(now, ALWAYS_ROOM).map(|action| action.request)
        && let Prepared::Create(_, object) = task.prepare(&[job.read().ok()])
    {
        return Ok(Some(object));
    }
    match (integrator.take_events().pop(), integrator.grant(&job.metadata.revision())) {
        (Some(event), _) => Err(event.message),
        (None, Grant::Denied(why)) => Err(why),
        (None, _) => Ok(None),
    }
}
