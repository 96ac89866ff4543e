//! Finds the features of Kueue that an object uses and berth lacks, for the checks before a take-over.

use berth_api::Document;
use berth_api::frameworks::{LEADER_WORKER_SET, POD};
use berth_api::kueue::pods::SUSPENDING_PARENT_ANNOTATION;
use berth_api::kueue::{AdmissionCheck, ClusterQueue, Workload};
use berth_api::meta::{Kind, Labels, Metadata};
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::ControllerRef;
use berth_integrations::registry::{self, GATED_KINDS};
use berth_integrations::{JobSettings, ManagedPod};
use berth_workload::features::Feature;
use berth_workload::set_link::SetLink;

use crate::settings::Settings;

/// An object of Kueue's that may use a feature which berth lacks.
pub trait UnsupportedUse {
    /// The first thing that it needs and berth does not have, in words that can follow "berth lacks".
    fn unsupported_use(&self, settings: &Settings) -> Option<String>;
}

impl UnsupportedUse for Workload {
    fn unsupported_use(&self, settings: &Settings) -> Option<String> {
        if matches!(self.lifecycle().phase, Phase::Finished(_)) {
            return None;
        }
        if let Some(need) = need_of_owner(&self.metadata, &settings.jobs) {
            return Some(need);
        }
        let templates = || self.spec.pod_sets.iter().filter_map(|set| set.template.as_ref()?.parse().ok());
        if !settings.admission.resources.maps_devices() && templates().any(|it| !it.spec.resource_claims.is_empty()) {
            return Some("the resources.deviceClassMappings for its resourceClaims in quota.config".into());
        }
        let in_pods = || templates().find_map(|template| Feature::in_template(&template));
        Some(Feature::in_workload(self).or_else(in_pods)?.to_string())
    }
}

/// What berth lacks to look after the owner of a Workload.
fn need_of_owner(workload: &Metadata, settings: &JobSettings) -> Option<String> {
    if let Some(set) = SetLink::of(workload) {
        return missing_entry(set.kind, settings);
    }
    let controller = ControllerRef::of(workload);
    if controller.as_ref().is_some_and(|owner| settings.external_kind(owner).is_some()) {
        return None;
    }
    if let Some(kind) = controller.as_ref().and_then(registry::queued_kind) {
        return missing_entry(kind, settings);
    }
    // The Workload of a pod group has owners, and no controller among them.
    let owners = &workload.owner_references;
    let owner = owners.iter().find(|owner| owner.controller).or(owners.first())?;
    // berth queues every kind that Kueue does, so any other owner has a controller of its own that starts and stops it.
    let is_pod = owner.api_version == POD.api_version && owner.kind == POD.name;
    // Only the pod says whether it is a Deployment's, which does not need the entry for pods.
    missing_entry(POD, settings).filter(|_| is_pod && !settings.manages_pods())
}

/// The entry of `integrations.frameworks` that would switch a kind on, if it is off.
fn missing_entry(kind: Kind, settings: &JobSettings) -> Option<String> {
    let gated = || Some(GATED_KINDS.iter().find(|it| it.kind == kind)?.framework);
    let framework =
        registry::job_kind(kind).map(|it| it.framework).or_else(gated).filter(|_| !settings.queues(kind))?;
    Some(format!("the entry {framework} under integrations.frameworks in quota.config"))
}

/// What berth lacks to look after a pod or a set that Kueue's webhook has marked, whether or not it has a Workload.
pub fn unsupported_gated_use(kind: Kind, object: &Document, settings: &Settings) -> Option<String> {
    let settings = &settings.jobs;
    let parent_kind = |annotations: &Labels| {
        let parent = annotations.get(SUSPENDING_PARENT_ANNOTATION)?;
        Some(GATED_KINDS.iter().find(|it| it.framework == parent).map(|it| it.kind))
    };
    if kind == POD {
        ManagedPod::of(object)?;
        return match parent_kind(&object.metadata.annotations) {
            None => missing_entry(POD, settings),
            Some(Some(parent)) => missing_entry(parent, settings),
            // A pod of another program's framework needs only the controller that every gated kind turns on.
            Some(None) => missing_entry(POD, settings).filter(|_| !settings.manages_pods()),
        };
    }
    let template = if kind == LEADER_WORKER_SET { "leaderWorkerTemplate.workerTemplate" } else { "template" };
    let annotations = object.or_default(&format!(".spec.{template}.metadata.annotations")).ok()?;
    missing_entry(kind, settings).filter(|_| parent_kind(&annotations) == Some(Some(kind)))
}

impl UnsupportedUse for ClusterQueue {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        Some(Feature::in_cluster_queue(&self.spec)?.to_string())
    }
}

impl UnsupportedUse for AdmissionCheck {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        Some(Feature::of_controller(&self.spec.controller_name)?.to_string())
    }
}
