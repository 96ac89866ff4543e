//! The catalog of kinds to watch and how to read each, built from API discovery and the kinds that policies name.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::cleanup::CustomLifecycle;
use berth_api::cluster::{Served, ServedResource};
use berth_api::frameworks::POD;
use berth_api::meta::{Kind, KindInfo};
use berth_core::lifecycle::{Reader, Table, known_kinds};

use crate::policy::Rules;

/// A kind to watch, and the reader that tells whether one of its objects has finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub kind: Kind,
    pub reader: Reader,
}

/// Whether a wanted kind is watched, or why it is not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CatalogEntry {
    /// The kind is watched. `is_dry_run_only` is set if only dry-run policies name it, and then not even an annotation
    /// deletes one of its objects.
    Watched {
        watched: Watched,
        custom: Option<CustomLifecycle>,
        is_dry_run_only: bool,
    },
    /// Discovery has not yet answered for the kind's group.
    Pending,
    Missing,
    Ignored,
    /// berth does not know the kind, and no policy gives a usable `lifecycle` for it.
    Unknown,
    /// Two policies give different `lifecycle`s for the kind.
    Conflicting,
}

/// The state of each wanted kind, by group and kind.
pub(crate) type Catalog = BTreeMap<(Name, Name), CatalogEntry>;

/// Builds the catalog. `ignored` holds the names given to `--ignore-kinds`, such as `rayjobs.ray.io`.
pub(crate) fn compile(served: &Served, policies: &[&Rules], ignored: &BTreeSet<String>) -> Catalog {
    let mut wanted: BTreeMap<(&str, &str), Vec<KindReference>> = BTreeMap::new();
    for (kind, _) in known_kinds().iter().filter(|(kind, _)| *kind != POD) {
        wanted
            .entry((kind.group(), kind.name))
            .or_default()
            .push(KindReference { is_dry_run_only: false, lifecycle: None });
    }
    for rules in policies {
        for (group, kind, lifecycle) in rules.kinds() {
            wanted
                .entry((group, kind))
                .or_default()
                .push(KindReference { is_dry_run_only: rules.spec.dry_run, lifecycle });
        }
    }
    let entry = |((group, kind), references): ((&str, &str), Vec<KindReference>)| {
        let entry = served.groups.get(group).map_or(CatalogEntry::Pending, |resources| {
            let versions: Vec<_> = resources.iter().filter(|it| it.kind == kind && it.namespaced).collect();
            let name = |resource: &ServedResource| format!("{}.{group}", resource.plural);
            match versions.first() {
                None => CatalogEntry::Missing,
                Some(first) if ignored.contains(name(first).trim_end_matches('.')) => CatalogEntry::Ignored,
                Some(_) => built_in(&versions, &references).unwrap_or_else(|| custom(&versions, &references)),
            }
        });
        ((group.into(), kind.into()), entry)
    };
    wanted.into_iter().map(entry).collect()
}

/// One reason to want a kind: berth knows it, or a policy names it.
struct KindReference<'a> {
    is_dry_run_only: bool,
    lifecycle: Option<&'a CustomLifecycle>,
}

fn built_in(versions: &[&ServedResource], references: &[KindReference]) -> Option<CatalogEntry> {
    let is_served = |kind: Kind| versions.iter().any(|it| it.api_version == kind.api_version && it.kind == kind.name);
    let (kind, reader) = known_kinds().iter().find(|(kind, _)| is_served(kind))?;
    let is_dry_run_only = references.iter().all(|reference| reference.is_dry_run_only);
    Some(CatalogEntry::Watched { watched: Watched { kind, reader: reader.clone() }, custom: None, is_dry_run_only })
}

fn custom(versions: &[&ServedResource], references: &[KindReference]) -> CatalogEntry {
    let is_dry_run_only = references.iter().all(|reference| reference.is_dry_run_only || reference.lifecycle.is_none());
    let mut given = references.iter().filter(|it| it.is_dry_run_only == is_dry_run_only).filter_map(|it| it.lifecycle);
    let Some(lifecycle) = given.next() else { return CatalogEntry::Unknown };
    if given.any(|other| other != lifecycle) {
        return CatalogEntry::Conflicting;
    }
    let is_asked = |it: &&&ServedResource| {
        lifecycle.version.as_ref().is_none_or(|version| it.api_version.rsplit('/').next() == Some(version))
    };
    let Some(resource) = versions.iter().find(is_asked) else { return CatalogEntry::Missing };
    let Ok(table) = Table::custom(lifecycle) else { return CatalogEntry::Unknown };
    let kind = KindInfo::discovered(&resource.api_version, &resource.kind, &resource.plural);
    CatalogEntry::Watched {
        watched: Watched { kind, reader: Reader::Table(table) },
        custom: Some(lifecycle.clone()),
        is_dry_run_only,
    }
}
