//! Which kinds to watch and how to read each, from what the server has and what the policies name.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::cleanup::CustomLifecycle;
use berth_api::cluster::{Served, ServedResource};
use berth_api::frameworks::POD;
use berth_api::meta::{Kind, KindInfo};
use berth_core::lifecycle::{Reader, Table, known_kinds};

use crate::policy::Rules;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub kind: Kind,
    pub reader: Reader,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// `is_trial` if only dry-run policies bring it in. Then not even an annotation deletes one.
    Watched {
        watched: Watched,
        custom: Option<CustomLifecycle>,
        is_trial: bool,
    },
    /// Discovery has not yet answered for its group.
    Pending,
    Missing,
    Ignored,
    /// There is no way to read it.
    Unknown,
    /// Policies disagree on how to read it.
    Conflicting,
}

/// By group and kind.
pub(crate) type Catalog = BTreeMap<(Name, Name), Entry>;

/// `ignored` holds names such as `rayjobs.ray.io`.
pub(crate) fn compile(served: &Served, policies: &[&Rules], ignored: &BTreeSet<String>) -> Catalog {
    let mut wanted: BTreeMap<(&str, &str), Vec<Mention>> = BTreeMap::new();
    for (kind, _) in known_kinds().iter().filter(|(kind, _)| *kind != POD) {
        wanted.entry((kind.group(), kind.name)).or_default().push(Mention { is_trial: false, lifecycle: None });
    }
    for rules in policies {
        for (group, kind, lifecycle) in rules.kinds() {
            wanted.entry((group, kind)).or_default().push(Mention { is_trial: rules.spec.dry_run, lifecycle });
        }
    }
    let entry = |((group, kind), mentions): ((&str, &str), Vec<Mention>)| {
        let entry = served.groups.get(group).map_or(Entry::Pending, |resources| {
            let versions: Vec<_> = resources.iter().filter(|it| it.kind == kind && it.namespaced).collect();
            let name = |resource: &ServedResource| format!("{}.{group}", resource.plural);
            match versions.first() {
                None => Entry::Missing,
                Some(first) if ignored.contains(name(first).trim_end_matches('.')) => Entry::Ignored,
                Some(_) => built_in(&versions, &mentions).unwrap_or_else(|| custom(&versions, &mentions)),
            }
        });
        ((group.into(), kind.into()), entry)
    };
    wanted.into_iter().map(entry).collect()
}

struct Mention<'a> {
    is_trial: bool,
    lifecycle: Option<&'a CustomLifecycle>,
}

fn built_in(versions: &[&ServedResource], mentions: &[Mention]) -> Option<Entry> {
    let is_served = |kind: Kind| versions.iter().any(|it| it.api_version == kind.api_version && it.kind == kind.name);
    let (kind, reader) = known_kinds().iter().find(|(kind, _)| is_served(kind))?;
    let is_trial = mentions.iter().all(|mention| mention.is_trial);
    Some(Entry::Watched { watched: Watched { kind, reader: reader.clone() }, custom: None, is_trial })
}

fn custom(versions: &[&ServedResource], mentions: &[Mention]) -> Entry {
    let is_trial = mentions.iter().all(|mention| mention.is_trial || mention.lifecycle.is_none());
    let mut given = mentions.iter().filter(|it| it.is_trial == is_trial).filter_map(|it| it.lifecycle);
    let Some(lifecycle) = given.next() else { return Entry::Unknown };
    if given.any(|other| other != lifecycle) {
        return Entry::Conflicting;
    }
    let is_asked = |it: &&&ServedResource| {
        lifecycle.version.as_ref().is_none_or(|version| it.api_version.rsplit('/').next() == Some(version))
    };
    let Some(resource) = versions.iter().find(is_asked) else { return Entry::Missing };
    let Ok(table) = Table::custom(lifecycle) else { return Entry::Unknown };
    let kind = KindInfo::discovered(&resource.api_version, &resource.kind, &resource.plural);
    Entry::Watched {
        watched: Watched { kind, reader: Reader::Table(table) },
        custom: Some(lifecycle.clone()),
        is_trial,
    }
}
