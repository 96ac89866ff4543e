//! Deployments that name a queue and whose pods are not gated, because the webhook has never seen them.
//!
//! Stamping such a Deployment would replace all its pods, so that is left to its owner, who is told.

use std::collections::BTreeMap;

use berth_api::Document;
use berth_api::frameworks::DEPLOYMENT;
use berth_api::kueue::pods::SUSPENDING_PARENT_ANNOTATION;
use berth_api::meta::{Key, Metadata, ObjectReference, Revision};
use berth_core::ownership::ControllerRef;
use berth_core::write::Event;

use crate::queueing_keys::QueueingKeys;
use crate::reconciler::view::JobView;

/// One version of such a Deployment.
#[derive(Clone, Debug)]
pub struct UngatedDeployment(Revision);

impl UngatedDeployment {
    /// `None` for any other Deployment.
    pub fn read(deployment: &Document) -> Option<Self> {
        let metadata = &deployment.metadata;
        let template: Metadata = deployment.or_default(".spec.template.metadata").ok()?;
        let is_gated = template.annotations.contains_key(SUSPENDING_PARENT_ANNOTATION)
            || QueueingKeys(&template).queue().is_some();
        // The webhook leaves a Deployment unstamped if an ancestor's Workload covers it.
        let is_queued = QueueingKeys(metadata).queue().is_some() && ControllerRef::of(metadata).is_none();
        (is_queued && !is_gated && !metadata.is_deleting()).then(|| Self(metadata.revision()))
    }
}

/// The ungated Deployments, and which of them have yet to be told.
#[derive(Default)]
pub(super) struct UngatedDeployments {
    all: BTreeMap<Key, Revision>,
    untold: BTreeMap<Key, Revision>,
}

impl UngatedDeployments {
    pub(super) fn store(&mut self, UngatedDeployment(revision): UngatedDeployment) {
        self.untold.insert(revision.key.clone(), revision.clone());
        self.all.insert(revision.key.clone(), revision);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.all.remove(key);
        self.untold.remove(key);
    }

    pub(super) fn mark_everything(&mut self) {
        self.untold.clone_from(&self.all);
    }

    pub(super) fn take_warnings(&mut self, jobs: JobView) -> impl Iterator<Item = Event> {
        let message = "Its pods are not queued as its label asks, because berth's webhook has never seen it. Any change to \
                       its labels or annotations mends that, and restarts its pods";
        let untold = std::mem::take(&mut self.untold).into_values();
        let managed = untold.filter(move |it| jobs.environment.is_managed(&it.key.namespace, jobs.settings));
        managed.map(move |it| Event::warning(ObjectReference::to(DEPLOYMENT, &it), "NotGated", message))
    }
}
