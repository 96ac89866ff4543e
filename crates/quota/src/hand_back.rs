//! Finds the work that Kueue would disturb if the cluster were handed back to it.

use berth_api::Document;
use berth_api::frameworks::{APP_WRAPPER, RAY_SERVICE, STATEFUL_SET};
use berth_api::kueue::Workload;
use berth_api::meta::{Key, Kind};
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::ControllerRef;
use berth_integrations::{JobRecord, registry};
use berth_workload::conditions::StatusReadings;
use berth_workload::hold::is_held;
use berth_workload::record::{CORRECTED_ANNOTATION, TAKEN_OVER_ANNOTATION};
use berth_workload::set_link::SetLink;
use berth_workload::slice::is_elastic;

/// The owner of an admitted Workload, if it is one that Kueue may count otherwise.
pub fn owner_at_risk(workload: &Workload) -> Option<(Kind, Key)> {
    let metadata = &workload.metadata;
    if matches!(workload.lifecycle().phase, Phase::Finished(_)) || !workload.status.is_admitted() {
        return None;
    }
    if let Some(set) = SetLink::of(metadata).filter(|set| set.kind == STATEFUL_SET) {
        return Some((set.kind, Key::new(&metadata.namespace, &set.name)));
    }
    let can_be_miscounted =
        [CORRECTED_ANNOTATION, TAKEN_OVER_ANNOTATION].iter().any(|key| metadata.annotations.contains_key(*key));
    let controller = ControllerRef::of(metadata).filter(|_| can_be_miscounted)?;
    Some((registry::queued_kind(&controller)?, controller.key().clone()))
}

/// The warning for a Workload that only a hold keeps from being admitted, since Kueue knows none.
pub fn hold_warning(workload: &Workload) -> Option<String> {
    let is_over = matches!(workload.lifecycle().phase, Phase::Finished(_)) || workload.spec.active == Some(false);
    let Key { namespace, name } = workload.metadata.key();
    (is_held(&workload.metadata) && !is_over).then(|| {
        format!("Kueue would admit a job that is held: kubectl berth stop -n {namespace} workload/{name} --deactivate")
    })
}

/// What Kueue would do to the owner that [`owner_at_risk`] has named, if anything.
pub fn hand_back_warning(workload: &Workload, kind: Kind, owner: &Document) -> Option<String> {
    let counts: Vec<_> = workload.spec.pod_sets.iter().map(|set| set.count.unwrap_or(1)).collect();
    let name = format!("{} {}", kind.name, owner.metadata.key());
    if kind == STATEFUL_SET {
        let replicas: u32 = owner.get(".spec.replicas").ok()?.unwrap_or(1);
        return (replicas > 0 && counts != [replicas])
            .then(|| format!("{name} was resized while it ran, so Kueue would leave each new pod of it gated"));
    }
    if [RAY_SERVICE, APP_WRAPPER].contains(&kind) && !workload.status.reclaimable_pods.is_empty() {
        return Some(format!(
            "Kueue would charge nothing for the next Ray cluster of {name}, because the present one has a Workload of its \
             own. Delete the Workload {} to restart it",
            workload.metadata.name
        ));
    }
    // Kueue resizes an elastic job without a restart.
    if is_elastic(&workload.metadata) {
        return None;
    }
    let job = JobRecord::read(registry::job_kind(kind)?, owner).ok()?;
    let kueues = job.active()?.uncorrected_pod_sets.as_ref()?.iter().map(|set| set.count);
    kueues.ne(counts).then(|| format!("Kueue would restart {name}, because it counts its pods otherwise"))
}
