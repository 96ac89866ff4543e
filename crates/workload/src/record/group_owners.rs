//! The owners of a pod group's Workload.

use berth_api::frameworks::POD;
use berth_api::kueue::pods::GROUP_WORKLOAD_ANNOTATION;
use berth_api::meta::{Metadata, OwnerReference};

/// All owner references of a Workload that is marked as a pod group's. The garbage collector deletes the Workload once
/// they have all gone, so each pod that joins the group must be added.
#[derive(Clone, Debug)]
pub struct GroupOwners {
    /// In the order of their UIDs.
    references: Box<[OwnerReference]>,
    has_parent: bool,
}

impl GroupOwners {
    pub(super) fn of(workload: &Metadata) -> Option<Self> {
        workload.annotations.get(GROUP_WORKLOAD_ANNOTATION).filter(|value| *value == "true")?;
        let mut references: Box<[OwnerReference]> = workload.owner_references.as_slice().into();
        references.sort_by(|one, other| one.uid.cmp(&other.uid));
        let has_parent = references.iter().any(|it| it.api_version != POD.api_version || it.kind != POD.name);
        Some(Self { references, has_parent })
    }

    pub fn references(&self) -> &[OwnerReference] {
        &self.references
    }

    /// Whether one of them is not a pod, but something that makes pods, such as a StatefulSet.
    pub fn has_parent(&self) -> bool {
        self.has_parent
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.references.binary_search_by(|reference| (*reference.uid).cmp(uid)).is_ok()
    }
}
