//! Finds the features of Kueue that an object uses and berth lacks, for the checks before a take-over.

use berth_api::kueue::{AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor, Workload};
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::ControllerRef;
use berth_integrations::registry;
use berth_workload::features::Feature;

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
        let controller = ControllerRef::of(&self.metadata);
        let external_kind = controller.as_ref().and_then(|owner| settings.jobs.external_kind(owner));
        let queued_kind = external_kind.or(controller.and_then(|owner| registry::queued_kind(&owner)));
        if let Some(job_kind) = queued_kind.and_then(registry::job_kind).filter(|_| external_kind.is_none())
            && !settings.jobs.queues(job_kind.kind)
        {
            return Some(format!("the entry {} under integrations.frameworks in quota.config", job_kind.framework));
        }
        // The Workload of a group of pods has owners, and no controller among them.
        if let Some(owner) = self.metadata.owner_references.first().filter(|_| queued_kind.is_none()) {
            return Some(format!("queueing of the kind {}", owner.kind));
        }
        let in_pods =
            || self.spec.pod_sets.iter().find_map(|set| Feature::in_template(&set.template.as_ref()?.parse().ok()?));
        Some(Feature::in_workload(self).or_else(in_pods)?.to_string())
    }
}

impl UnsupportedUse for ClusterQueue {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        Some(Feature::in_cluster_queue(&self.spec)?.to_string())
    }
}

impl UnsupportedUse for LocalQueue {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        self.spec.fair_sharing.as_ref().map(|_| Feature::AdmissionFairSharing.to_string())
    }
}

impl UnsupportedUse for ResourceFlavor {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        self.spec.topology_name.as_ref().map(|_| Feature::Topology.to_string())
    }
}

impl UnsupportedUse for AdmissionCheck {
    fn unsupported_use(&self, _: &Settings) -> Option<String> {
        Some(Feature::of_controller(&self.spec.controller_name)?.to_string())
    }
}
