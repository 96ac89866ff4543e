//! What a Workload says of the StatefulSet or LeaderWorkerSet that it was made for.

use std::sync::Arc;

use berth_api::frameworks::{LEADER_WORKER_SET, STATEFUL_SET};
use berth_api::kueue::pods::GROUP_WORKLOAD_ANNOTATION;
use berth_api::meta::{Kind, Metadata};

/// The annotations that name a Workload's set. Unlike its owner reference, they outlast an orphaning.
pub const OWNER_KIND_ANNOTATION: &str = "kueue.x-k8s.io/job-owner-gvk";
pub const OWNER_NAME_ANNOTATION: &str = "kueue.x-k8s.io/job-owner-name";
/// The annotation that says which group of a LeaderWorkerSet a Workload is for.
pub const GROUP_INDEX_ANNOTATION: &str = "kueue.x-k8s.io/component-workload-index";

/// The set and the group of a Workload.
#[derive(Clone, Debug)]
pub struct SetLink {
    pub kind: Kind,
    pub name: Arc<str>,
    /// The set's UID, for as long as it owns the Workload.
    pub owner_uid: Option<Arc<str>>,
    /// It is 0 for a StatefulSet.
    pub group_index: u32,
}

impl SetLink {
    /// The link of a Workload, if it was made for a set.
    pub fn of(workload: &Metadata) -> Option<Self> {
        let annotation = |key| workload.annotations.get(key).map(String::as_str);
        annotation(GROUP_WORKLOAD_ANNOTATION)?;
        [STATEFUL_SET, LEADER_WORKER_SET].into_iter().find_map(|kind| {
            let mut owners = workload.owner_references.iter();
            let owner = owners.find(|owner| owner.api_version == kind.api_version && owner.kind == kind.name);
            let is_named = || annotation(OWNER_KIND_ANNOTATION).is_some_and(|text| text == kind_text(kind));
            let named = || annotation(OWNER_NAME_ANNOTATION).filter(|_| is_named()).map(Arc::from);
            let name = owner.map(|owner| owner.name.clone()).or_else(named)?;
            // An older Kueue put the index only in the Workload's name, before the hash.
            let group_index = match kind {
                STATEFUL_SET => 0,
                _ => annotation(GROUP_INDEX_ANNOTATION).or_else(|| workload.name.rsplit('-').nth(1))?.parse().ok()?,
            };
            Some(Self { kind, name, owner_uid: owner.map(|owner| owner.uid.clone()), group_index })
        })
    }
}

/// A kind as [`OWNER_KIND_ANNOTATION`] holds it.
pub fn kind_text(kind: Kind) -> String {
    format!("{}, Kind={}", kind.api_version, kind.name)
}
