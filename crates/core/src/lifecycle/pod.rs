//! The phase of a Pod.

use berth_api::Document;
use berth_api::pod::PodStatus;

use super::{Finish, FinishOutcome, Lifecycle, Phase, Untimed};

pub(super) fn read(pod: &Document) -> Result<Lifecycle, String> {
    Ok(pod_phase(&pod.or_default(".status")?).into())
}

/// Where a pod is in its life, and how and when it ended.
pub fn pod_phase(status: &PodStatus) -> Phase {
    let outcome = match status.phase.as_str() {
        "Succeeded" => FinishOutcome::Succeeded,
        "Failed" => FinishOutcome::Failed,
        "" | "Pending" => return Phase::Pending,
        "Running" => return Phase::Active,
        "Unknown" => return Phase::Unknown,
        _ => return Phase::Unrecognized,
    };
    // Only the containers give a reliable finish time. `Ready=False` may date from the start of a pod that never became
    // ready.
    let states = status.container_statuses.iter().chain(&status.init_container_statuses).map(|it| &it.state);
    let ends = states
        .filter(|state| state.running.is_some() || state.terminated.is_some())
        .map(|state| state.terminated.as_ref()?.finished_at.as_ref()?.get().filter(|time| time.as_second() > 0));
    let latest = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
    Phase::Finished(Finish { outcome, time: latest.ok_or(Untimed::NoTime) })
}
