//! The flags that several commands share.

use anyhow::{Result, bail, ensure};
use berth_api::Name;
use berth_api::meta::{Key, Kind, Scope};
use berth_runtime::parse_name;
use clap_complete::engine::ArgValueCandidates;
use serde::Serialize;

use crate::kinds;
use crate::screen::{self, Page};
use crate::snapshot::Snapshot;

#[derive(clap::Args)]
pub(crate) struct NamespaceOptions {
    /// The namespace [default: that of the context]
    #[arg(short, long, global = true, value_parser = parse_name)]
    namespace: Option<Name>,

    /// Every namespace, for get and usage
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
}

impl NamespaceOptions {
    /// Empty for all.
    pub(crate) fn namespace_or_all(&self, context_namespace: &str) -> Name {
        if self.all_namespaces { Name::default() } else { self.namespace(context_namespace) }
    }

    pub(crate) fn namespace(&self, context_namespace: &str) -> Name {
        self.namespace.clone().unwrap_or_else(|| context_namespace.into())
    }
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// Such as job/train, jobset/train, vcjob/train or wl/job-train-1a2b3
    #[arg(value_name = "KIND/NAME", add = ArgValueCandidates::new(kinds::candidates))]
    object: String,

    /// The name, if it is given apart
    name: Option<String>,
}

impl Target {
    pub(crate) fn resolve(
        &self,
        snapshot: &Snapshot,
        scope: &NamespaceOptions,
        context_namespace: &str,
    ) -> Result<(Kind, Key)> {
        let (kind, name) = match (self.object.split_once('/'), &self.name) {
            (Some(parts), None) => parts,
            (None, Some(name)) => (&*self.object, &**name),
            _ => bail!("name one object, as in job/train"),
        };
        ensure!(!scope.all_namespaces, "an object is named within one namespace, so leave out -A");
        let kind = kinds::resolve(snapshot, kind)?;
        let name = parse_name(name).map_err(|why| anyhow::anyhow!("{name:?}: {why}"))?;
        let namespace = if kind.scope == Scope::Cluster { Name::default() } else { scope.namespace(context_namespace) };
        Ok((kind, Key { namespace, name: name.into() }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    /// With more columns, and nothing folded
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub(crate) struct Output {
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

/// What a command has found out. Its serialised form is public.
pub(crate) trait View: Serialize {
    fn page(&self, is_wide: bool) -> Page;
}

impl Output {
    /// What could not be seen goes to standard error, and into JSON and YAML too.
    pub(crate) fn show(&self, view: &impl View, snapshot: &Snapshot) -> Result<()> {
        #[derive(Serialize)]
        struct WithWarnings<'a, V> {
            #[serde(flatten)]
            view: &'a V,
            warnings: Vec<String>,
        }
        let with_warnings = WithWarnings { view, warnings: snapshot.print_warnings() };
        match self.output {
            Format::Table | Format::Wide => view.page(self.output == Format::Wide).show(),
            Format::Json | Format::Yaml => self.show_data(&with_warnings),
        }
    }

    pub(crate) fn show_data(&self, data: &impl Serialize) -> Result<()> {
        match self.output {
            Format::Yaml => screen::print(&format!("---\n{}", serde_saphyr::to_string(&serde_json::to_value(data)?)?)),
            _ => screen::print(&(serde_json::to_string_pretty(data)? + "\n")),
        }
    }
}
