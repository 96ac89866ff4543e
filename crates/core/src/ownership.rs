//! Controller references: finding an object's controller, and making a reference to one.

use berth_api::meta::{Key, Kind, Metadata, OwnerReference, Revision};

/// The owner reference of an object that has `controller: true`, like apimachinery's `GetControllerOf`. Labels and
/// other owner references do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControllerRef {
    reference: OwnerReference,
    key: Key,
}

impl ControllerRef {
    pub fn of(child: &Metadata) -> Option<Self> {
        let reference = child.owner_references.iter().find(|owner| owner.controller)?.clone();
        Some(Self { key: Key { namespace: child.namespace.clone(), name: reference.name.clone() }, reference })
    }

    /// Whether the reference points at exactly this object, and not at an earlier one of the same name.
    pub fn is(&self, kind: Kind, owner: &Revision) -> bool {
        self.is_a(kind) && self.key == owner.key && !owner.uid.is_empty() && self.reference.uid == owner.uid
    }

    pub fn is_a(&self, kind: Kind) -> bool {
        self.reference.api_version == kind.api_version && self.reference.kind == kind.name
    }

    pub fn reference(&self) -> &OwnerReference {
        &self.reference
    }

    pub fn uid(&self) -> &std::sync::Arc<str> {
        &self.reference.uid
    }

    /// The controller's key and UID, with an empty resourceVersion.
    pub fn revision(&self) -> Revision {
        Revision { key: self.key.clone(), uid: self.reference.uid.clone(), version: Default::default() }
    }

    /// The controller's name, in the child's namespace.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

impl std::fmt::Display for ControllerRef {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.reference.kind, self.reference.name)
    }
}

/// The reference that makes `owner` the controller of a new object.
pub fn controller_reference(kind: Kind, owner: &Revision) -> OwnerReference {
    OwnerReference {
        api_version: kind.api_version.into(),
        kind: kind.name.into(),
        name: owner.key.name.clone(),
        uid: owner.uid.clone(),
        controller: true,
        block_owner_deletion: true,
    }
}

#[cfg(test)]
mod tests {
    use berth_api::jobset::JOB_SET;

    use super::*;

    fn controls(uid: &str, edit: fn(&mut Metadata)) -> bool {
        let owner = Revision { key: Key::new("team", "train"), uid: uid.into(), version: "1".into() };
        let owner_references = vec![controller_reference(JOB_SET, &owner)];
        let mut child = Metadata { namespace: "team".into(), owner_references, ..Metadata::default() };
        edit(&mut child);
        ControllerRef::of(&child).is_some_and(|controller| controller.is(JOB_SET, &owner))
    }

    #[test]
    fn every_part_of_the_reference_must_match() {
        assert!(controls("u1", |_| {}));
        assert!(!controls("", |_| {}));
        assert!(!controls("u1", |child| child.namespace = "other".into()));
        assert!(!controls("u1", |child| child.owner_references[0].api_version = "jobset.x-k8s.io/v1".into()));
        assert!(!controls("u1", |child| child.owner_references[0].kind = "Job".into()));
        assert!(!controls("u1", |child| child.owner_references[0].name = "other".into()));
        assert!(!controls("u1", |child| child.owner_references[0].uid = "earlier".into()));
        assert!(!controls("u1", |child| child.owner_references[0].controller = false));
    }
}
