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
    /// The namespace to look in [default: the context's namespace]
    #[arg(short, long, global = true, value_parser = parse_name)]
    namespace: Option<Name>,

    /// Look in all namespaces (get and usage only)
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
}

impl NamespaceOptions {
    /// The namespace to look in, which is empty with `-A`.
    pub(crate) fn namespace_or_all(&self, context_namespace: &str) -> Name {
        if self.all_namespaces { Name::default() } else { self.namespace(context_namespace) }
    }

    /// The namespace of `-n`, if that was given.
    pub(crate) fn given(&self) -> Option<Name> {
        self.namespace.clone()
    }

    /// The namespace of `-n`, or else `context_namespace`.
    pub(crate) fn namespace(&self, context_namespace: &str) -> Name {
        self.namespace.clone().unwrap_or_else(|| context_namespace.into())
    }
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The object, such as job/train, jobset/train, vcjob/train or wl/job-train-1a2b3
    #[arg(value_name = "KIND/NAME", add = ArgValueCandidates::new(kinds::candidates))]
    object: String,

    /// The object's name, if the first argument is only a kind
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
            _ => bail!("expected one object, as in `job/train` or `job train`"),
        };
        ensure!(!scope.all_namespaces, "-A cannot be used when an object is named; give its namespace with -n");
        let kind = kinds::resolve(snapshot, kind)?;
        let name = parse_name(name).map_err(|why| anyhow::anyhow!("{name:?}: {why}"))?;
        let namespace = if kind.scope == Scope::Cluster { Name::default() } else { scope.namespace(context_namespace) };
        Ok((kind, Key { namespace, name: name.into() }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    /// A table with more columns, and no list shortened
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub(crate) struct Output {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

/// The result of a command, which can be printed as text, JSON or YAML. Users rely on its serialised field names.
pub(crate) trait View: Serialize {
    fn page(&self, is_wide: bool) -> Page;
}

impl Output {
    /// Prints `view` in the chosen format. The snapshot's warnings go to standard error, and into JSON and YAML too.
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
