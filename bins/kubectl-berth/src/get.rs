//! `kubectl berth get`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::frameworks::POD;
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::meta::{Kind, LabelSelector};
use berth_api::{Document, Name, Time};
use berth_core::selector;
use berth_runtime::{Source, WatchEvent};
use clap_complete::engine::ArgValueCandidates;
use futures::StreamExt;
use futures::stream::select_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::clean_up::{self, CleanUp, CleanUpEvaluator};
use crate::kinds;
use crate::options::{Format, NamespaceOptions, Output, View};
use crate::reader::{ClusterReader, within};
use crate::screen::{self, Line, Page, headings};
use crate::snapshot::Snapshot;
use crate::work::{Identity, Progress, styled_state};

/// How long `--watch` waits for more changes before it prints.
const DEBOUNCE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct GetOptions {
    /// The kinds or object to list, such as jobs, js,vcjob or job/train [default: all batch work that no other listed
    /// object controls]
    #[arg(value_name = "KIND", add = ArgValueCandidates::new(kinds::candidates))]
    kinds: Option<String>,

    /// List only the objects with these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// List only the objects that match this label selector, such as app=train,tier!=test
    #[arg(short = 'l', long, default_value = "", hide_default_value = true, value_parser = selector::parse)]
    selector: LabelSelector,

    /// Keep running, and print each object again when it changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: Output,
}

/// Which objects to list. A field that is empty selects all.
#[derive(Default)]
pub(crate) struct ListQuery {
    pub namespace: Name,
    pub kinds: Vec<Kind>,
    pub names: Vec<String>,
    pub selector: LabelSelector,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListRow {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    progress: Progress,
    queue: Option<Name>,
    cluster_queue: Option<Name>,
    workload: Option<String>,
    created_at: Option<Time>,
    clean_up: Option<CleanUp>,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    items: Vec<ListRow>,
    #[serde(skip)]
    spans_namespaces: bool,
    #[serde(skip)]
    now: Timestamp,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &GetOptions) -> Result<()> {
    let asked = options.kinds.as_deref().unwrap_or_default();
    let (asked, name) = asked.split_once('/').map_or((asked, None), |(kinds, name)| (kinds, Some(name.to_owned())));
    let kinds = asked.split(',').filter(|_| options.kinds.is_some()).map(|kind| kinds::resolve(&reader.snapshot, kind));
    let query = ListQuery {
        namespace: scope.namespace_or_all(reader.client.default_namespace()),
        kinds: kinds.collect::<Result<_>>()?,
        names: options.names.iter().cloned().chain(name).collect(),
        selector: options.selector.clone(),
    };
    let mut wanted = clean_up::readers(&reader.snapshot);
    for kind in &query.kinds {
        ensure!(wanted.contains_key(kind), "a {} is not batch work; use `kubectl berth why` for it", kind.name);
    }
    wanted
        .retain(|kind, _| query.kinds.contains(kind) || *kind == WORKLOAD || (query.kinds.is_empty() && *kind != POD));
    let sources = |snapshot: &Snapshot| {
        wanted.keys().map(|kind| within(kind, &query.namespace)).chain(clean_up::sources(snapshot))
    };
    reader.load(sources(&reader.snapshot)).await;
    reader.load_installed().await;
    let can_list_nothing = wanted.keys().all(|kind| reader.snapshot.failed_list(kind).is_some());
    query.kinds.iter().chain(wanted.keys().filter(|_| can_list_nothing)).try_for_each(|kind| reader.require(kind))?;

    if options.watch {
        let sources = sources(&reader.snapshot).chain([Source::all(CLEANUP_POLICY)]).collect();
        return watch(reader, sources, &query, &options.output).await;
    }
    let listing = Listing::of(&reader.snapshot, &query, Timestamp::now());
    let missing = query.names.iter().find(|name| listing.items.iter().all(|row| row.identity.name != **name));
    let place = if query.namespace.is_empty() { String::new() } else { format!(" in namespace {}", query.namespace) };
    if let Some(name) = missing {
        anyhow::bail!("there is no {asked} named {name:?}{place}");
    }
    if listing.items.is_empty() {
        screen::eprint_line(&format!("No batch work found{place}."));
    }
    options.output.show(&listing, &reader.snapshot)
}

async fn watch(mut reader: ClusterReader, mut sources: Vec<Source>, query: &ListQuery, output: &Output) -> Result<()> {
    reader.snapshot.print_warnings();
    sources.retain(|source| reader.snapshot.serves(source.kind) && reader.snapshot.failed_list(source.kind).is_none());
    let follow = |source: Source| {
        let kind = source.kind;
        reader.client.watch(&reader.as_served(source)).map(move |event| (kind, event)).boxed()
    };
    let mut events = select_all(sources.into_iter().map(follow).collect::<Vec<_>>());
    let (mut shown, mut widths, mut last_error) = (BTreeMap::<Identity, ListRow>::new(), Vec::new(), String::new());
    loop {
        let mut listing = Listing::of(&reader.snapshot, query, Timestamp::now());
        let times = listing.items.iter().filter_map(|row| row.clean_up.as_ref()?.at.as_ref()?.get());
        let next_due = times.filter_map(|time| Duration::try_from(time.duration_since(listing.now)).ok()).min();
        let present: BTreeMap<_, _> = listing.items.iter().map(|row| (row.identity.clone(), row.clone())).collect();
        listing.items.retain(|row| shown.remove(&row.identity).as_ref() != Some(row));
        let gone =
            |row: ListRow| ListRow { progress: Progress { phase: "Deleted", ..row.progress }, clean_up: None, ..row };
        listing.items.extend(std::mem::replace(&mut shown, present).into_values().map(gone));
        match output.output {
            Format::Table | Format::Wide => listing.rows(output.output == Format::Wide, &mut widths).show()?,
            Format::Json | Format::Yaml => listing.items.iter().try_for_each(|row| output.show_data(row))?,
        }

        let mut deadline = tokio::time::Instant::now() + next_due.unwrap_or(Duration::MAX).min(Duration::from_secs(60));
        while let Ok(Some((kind, event))) = tokio::time::timeout_at(deadline, events.next()).await {
            deadline = deadline.min(tokio::time::Instant::now() + DEBOUNCE);
            match event {
                Ok(WatchEvent::All(objects)) => {
                    reader.snapshot.remove_all(kind);
                    objects.into_iter().for_each(|object| reader.store(kind, object));
                }
                Ok(WatchEvent::Stored(object)) => reader.store(kind, *object),
                Ok(WatchEvent::Removed(key)) => reader.snapshot.remove(kind, &key),
                Err(error) if error == last_error => {}
                Err(error) => {
                    screen::eprint_line(&format!("warning: {} may be out of date: {error}", kind.definition_name()));
                    last_error = error;
                }
            }
        }
    }
}

impl Listing {
    pub(crate) fn of(snapshot: &Snapshot, query: &ListQuery, now: Timestamp) -> Self {
        let (readers, evaluator) = (clean_up::readers(snapshot), CleanUpEvaluator::of(snapshot, now));
        let by_owner = snapshot.of(WORKLOAD).filter_map(|it| Some((&snapshot.controller_of(it)?.1.metadata.uid, it)));
        let workloads: HashMap<_, _> = by_owner.collect();
        let mut items = Vec::new();
        for (kind, object) in snapshot.all() {
            let (metadata, Some(reader)) = (&object.metadata, readers.get(kind)) else { continue };
            let is_asked = match query.kinds.is_empty() {
                true => kind != POD && snapshot.controller_of(object).is_none(),
                false => query.kinds.contains(&kind),
            };
            let is_named = query.names.is_empty() || query.names.iter().any(|name| **name == *metadata.name);
            if !is_asked || !is_named || !selector::selects(&query.selector, &metadata.labels) {
                continue;
            }
            let mut progress = Progress::of(kind, reader, object);
            let workload = if kind == WORKLOAD { Some(object) } else { workloads.get(&metadata.uid).copied() };
            let stored = workload.and_then(|workload| workload.read::<Document>().ok());
            let field = |path| stored.as_ref()?.get::<Name>(path).ok()?;
            let is_queued = workload
                .zip(readers.get(WORKLOAD))
                .is_some_and(|(it, reader)| Progress::of(WORKLOAD, reader, it).phase == "Pending");
            if is_queued && !progress.is_finished() {
                progress.phase = "Queued";
            }
            items.push(ListRow {
                identity: Identity::of(kind, object),
                queue: field(".spec.queueName")
                    .or_else(|| metadata.labels.get(QUEUE_NAME_LABEL).map(|it| it.as_str().into())),
                cluster_queue: field(".status.admission.clusterQueue"),
                workload: workload.map(|workload| workload.metadata.name.to_string()),
                created_at: metadata.creation_timestamp.clone(),
                clean_up: progress.is_finished().then(|| evaluator.clean_up((kind, object))),
                progress,
            });
        }
        items.sort_by(|one, other| one.identity.cmp(&other.identity));
        Self { items, spans_namespaces: query.namespace.is_empty(), now }
    }

    /// The table. It has headings only if `widths` is empty, which means that no row has been printed yet.
    fn rows(&self, is_wide: bool, widths: &mut Vec<usize>) -> Page {
        let names = [
            "NAMESPACE",
            "NAME",
            "PHASE",
            "OUTCOME",
            "QUEUE",
            "AGE",
            "CLEAN-UP",
            "POLICY",
            "CLUSTERQUEUE",
            "WORKLOAD",
            "MEMBERS",
        ];
        let shown = usize::from(!self.spans_namespaces)..if is_wide { names.len() } else { 7 };
        let or_dash = |text: Option<&str>| Line::from(text.filter(|text| !text.is_empty()).unwrap_or("-"));
        let cells = |ListRow { identity, progress, queue, cluster_queue, workload, created_at, clean_up }: &ListRow| {
            let age = created_at
                .as_ref()
                .and_then(Time::get)
                .map(|time| screen::format_duration(self.now.duration_since(time)));
            let cells = [
                identity.namespace.as_str().into(),
                identity.label.as_str().into(),
                styled_state(progress.phase),
                styled_state(progress.outcome.unwrap_or("-")),
                or_dash(queue.as_deref()),
                or_dash(age.as_deref()),
                or_dash(clean_up.as_ref().map(|it| it.brief(self.now)).as_deref()),
                or_dash(clean_up.as_ref().and_then(|it| it.policy.as_deref())),
                or_dash(cluster_queue.as_deref()),
                or_dash(workload.as_deref()),
                or_dash(Some(&progress.member_counts())),
            ];
            cells[shown.clone()].to_vec()
        };
        let head = (widths.is_empty() && !self.items.is_empty()).then(|| headings(&names[shown.clone()]));
        let mut page = Page::default();
        page.table_within(widths, head.into_iter().chain(self.items.iter().map(cells)).collect());
        page
    }
}

impl View for Listing {
    fn page(&self, is_wide: bool) -> Page {
        self.rows(is_wide, &mut Vec::new())
    }
}
