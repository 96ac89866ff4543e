//! The flags that several commands share.

use anyhow::{Context, Result, bail, ensure};
use berth_api::Name;
use berth_api::meta::{Key, Kind, Scope};
use berth_runtime::parse_name;
use clap_complete::engine::{ArgValueCandidates, CompletionCandidate};
use serde::Serialize;

use crate::jsonpath::Template;
use crate::kinds;
use crate::screen::{self, Page};
use crate::snapshot::Snapshot;
use crate::work::Identity;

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
    /// The target of a command that takes it as one argument.
    pub(crate) fn of(object: &str) -> Self {
        Self { object: object.into(), name: None }
    }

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

#[derive(Clone)]
pub(crate) enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Name,
    JsonPath(Template),
}

const FORMATS: [&str; 6] = ["table", "wide", "json", "yaml", "name", "jsonpath="];

fn parse_format(text: &str) -> Result<Format, String> {
    Ok(match text.split_once('=').unwrap_or((text, "")) {
        ("table", "") => Format::Table,
        ("wide", "") => Format::Wide,
        ("json", "") => Format::Json,
        ("yaml", "") => Format::Yaml,
        ("name", "") => Format::Name,
        ("jsonpath", "") => return Err("give a template, as in jsonpath='{.items[*].name}'".into()),
        ("jsonpath", template) => Format::JsonPath(template.parse()?),
        _ => return Err(format!("expected one of {}TEMPLATE", FORMATS.join(", "))),
    })
}

#[derive(clap::Args)]
pub(crate) struct Output {
    /// The output format: table, wide (more columns, and no list shortened), json, yaml, name or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT", default_value = "table", value_parser = parse_format)]
    #[arg(add = ArgValueCandidates::new(|| FORMATS.map(CompletionCandidate::new).into()))]
    pub output: Format,

    /// Print tables without their headings
    #[arg(long)]
    no_headers: bool,
}

/// The result of a command, which can be printed as text, JSON or YAML. Users rely on its serialised field names.
pub(crate) trait View: Serialize {
    fn page(&self, is_wide: bool) -> Page;

    /// The objects that it lists, for `-o name`. `None` if it is no list of objects.
    fn objects(&self) -> Option<Vec<&Identity>> {
        None
    }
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
            Format::Table | Format::Wide => self.show_page(view.page(self.is_wide())),
            Format::Name => {
                let objects =
                    view.objects().context("-o name is for the commands that list objects; use -o jsonpath")?;
                let line = |object: &Identity| screen::escape_line(&object.kubectl_name()) + "\n";
                screen::print(&objects.into_iter().map(line).collect::<String>())
            }
            Format::Json | Format::Yaml | Format::JsonPath(_) => self.show_data(&with_warnings),
        }
    }

    pub(crate) fn is_wide(&self) -> bool {
        matches!(self.output, Format::Wide)
    }

    pub(crate) fn show_page(&self, page: Page) -> Result<()> {
        if self.no_headers { page.without_headings() } else { page }.show()
    }

    pub(crate) fn show_data(&self, data: &impl Serialize) -> Result<()> {
        match &self.output {
            Format::Yaml => screen::print(&format!("---\n{}", serde_saphyr::to_string(&serde_json::to_value(data)?)?)),
            Format::JsonPath(template) => screen::print(&template.render(serde_json::to_value(data)?)),
            _ => screen::print(&(serde_json::to_string_pretty(data)? + "\n")),
        }
    }
}
