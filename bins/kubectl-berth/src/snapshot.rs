//! The objects of a cluster, as listed from its API server or read from files. Each command's output is a function of
//! this.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::cluster::{Served, ServedResource};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Verbatim};
use berth_core::ownership::ControllerRef;
use berth_core::selector;
use berth_runtime::Source;
use berth_topology::BoundPod;

use crate::tenant::TenantAnswers;

/// How many owner references are followed. It exceeds any real chain, and ends a circle of references.
pub(crate) const MAX_OWNERS: usize = 12;

pub(crate) type ObjectWithKind<'a> = (Kind, &'a Verbatim);

#[derive(Default)]
pub(crate) struct Snapshot {
    pub served: Served,
    objects: BTreeMap<Kind, BTreeMap<Key, Verbatim>>,
    /// The pods on nodes, which are too many to keep whole.
    pub bound_pods: Vec<BoundPod>,
    pub failed_lists: Vec<FailedList>,
    /// The kinds that could not be listed across the cluster, and that nothing depends on since `tenant` makes up for them.
    pub excused_kinds: BTreeSet<Kind>,
    pub tenant: TenantAnswers,
    /// Warnings about anything but a failed list that makes the output less certain.
    pub extra_warnings: BTreeSet<String>,
}

/// A list request that failed, so that the snapshot lacks its objects.
pub(crate) struct FailedList {
    pub kind: Kind,
    /// The namespace that was listed, or empty for all namespaces.
    pub namespace: Name,
    pub cause: String,
}

impl Snapshot {
    pub(crate) fn serves(&self, kind: Kind) -> bool {
        let mut resources = self.served.groups.get(kind.group()).into_iter().flatten();
        resources.any(|it| it.api_version == kind.api_version && it.kind == kind.name)
    }

    /// Stores an object. Its kind counts as served from then on, since files come without discovery.
    pub(crate) fn insert(&mut self, kind: Kind, object: Verbatim) {
        if !self.objects.contains_key(kind) && !self.serves(kind) {
            let (api_version, plural, namespaced) = (kind.api_version.into(), kind.plural.into(), true);
            let resource = ServedResource { api_version, kind: kind.name.into(), plural, namespaced };
            self.served.groups.entry(kind.group().into()).or_default().push(resource);
        }
        self.objects.entry(kind).or_default().insert(object.metadata.key(), object);
    }

    pub(crate) fn remove(&mut self, kind: Kind, key: &Key) {
        self.objects.get_mut(kind).and_then(|objects| objects.remove(key));
    }

    /// Removes the objects that a new list of `source` replaces.
    pub(crate) fn remove_listed(&mut self, source: &Source) {
        let selector = selector::parse(source.label_selector.as_deref().unwrap_or_default()).unwrap_or_default();
        let is_listed = |Verbatim { metadata, .. }: &Verbatim| {
            (source.namespace.is_empty() || source.namespace == metadata.namespace)
                && selector::selects(&selector, &metadata.labels)
        };
        self.objects.entry(source.kind).or_default().retain(|_, object| !is_listed(object));
    }

    pub(crate) fn get(&self, kind: Kind, key: &Key) -> Option<&Verbatim> {
        self.objects.get(kind)?.get(key)
    }

    pub(crate) fn of(&self, kind: Kind) -> impl Iterator<Item = &Verbatim> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = ObjectWithKind<'_>> {
        self.objects.iter().flat_map(|(kind, objects)| objects.values().map(move |object| (*kind, object)))
    }

    /// The object that controls `child`. It is matched by UID, so a later object of the same name does not count.
    pub(crate) fn controller_of(&self, child: &Verbatim) -> Option<ObjectWithKind<'_>> {
        let controller = ControllerRef::of(&child.metadata)?;
        let (kind, objects) = self.objects.iter().find(|(kind, _)| controller.is_a(kind))?;
        let owner = objects.get(controller.key()).filter(|owner| controller.is(kind, &owner.metadata.revision()))?;
        Some((kind, owner))
    }

    /// Those of an object's owners that the snapshot has, whether or not they control it.
    pub(crate) fn owners_of<'a>(&'a self, child: &'a Verbatim) -> impl Iterator<Item = ObjectWithKind<'a>> {
        child.metadata.owner_references.iter().filter_map(|reference| {
            let is_named = |kind: Kind| reference.api_version == kind.api_version && reference.kind == kind.name;
            let (kind, objects) = self.objects.iter().find(|(kind, _)| is_named(kind))?;
            let key = Key { namespace: child.metadata.namespace.clone(), name: reference.name.clone() };
            Some((*kind, objects.get(&key).filter(|owner| owner.metadata.uid == reference.uid)?))
        })
    }

    /// Whether an object is `owner`, or is controlled by it at any depth.
    pub(crate) fn is_below(&self, object: ObjectWithKind, owner: &Verbatim) -> bool {
        self.owner_chain(object).any(|(_, it)| it.metadata.uid == owner.metadata.uid)
    }

    /// An object, then its controller, that one's controller, and so on.
    pub(crate) fn owner_chain<'a>(&'a self, found: ObjectWithKind<'a>) -> impl Iterator<Item = ObjectWithKind<'a>> {
        std::iter::successors(Some(found), |(_, child)| self.controller_of(child)).take(MAX_OWNERS)
    }

    pub(crate) fn failed_list(&self, kind: Kind) -> Option<&FailedList> {
        self.failed_lists.iter().find(|failed_list| failed_list.kind == kind)
    }

    pub(crate) fn has_failed(&self, source: &Source) -> bool {
        self.failed_lists.iter().any(|it| it.kind == source.kind && it.namespace == source.namespace)
    }

    pub(crate) fn excuse_failures_across_the_cluster(&mut self) {
        self.excused_kinds.extend(self.failed_lists.iter().filter(|it| it.namespace.is_empty()).map(|it| it.kind));
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut by_cause = BTreeMap::<_, BTreeSet<_>>::new();
        let matters = |it: &&FailedList| !(it.namespace.is_empty() && self.excused_kinds.contains(it.kind));
        for FailedList { kind, namespace, cause } in self.failed_lists.iter().filter(matters) {
            by_cause.entry((namespace, cause)).or_default().insert(kind.definition_name());
        }
        let line = |((namespace, cause), kinds): ((&Name, &String), BTreeSet<String>)| {
            let place =
                if namespace.is_empty() { "across the cluster".into() } else { format!("in namespace {namespace}") };
            format!("could not list {} {place}: {cause}", Vec::from_iter(kinds).join(", "))
        };
        by_cause.into_iter().map(line).chain(self.extra_warnings.iter().cloned()).collect()
    }

    /// Prints the warnings on standard error, and returns them.
    pub(crate) fn print_warnings(&self) -> Vec<String> {
        let warnings = self.warnings();
        warnings.iter().for_each(|warning| crate::screen::eprint_line(&format!("warning: {warning}")));
        warnings
    }
}
