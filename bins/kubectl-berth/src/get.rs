//! `kubectl berth get`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::frameworks::{POD, REPLICA_SET};
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::meta::{Key, Kind, LabelSelector};
use berth_api::{Document, Name, Time, Verbatim};
use berth_core::selector;
use berth_quota_rules::Settings;
use berth_runtime::{Source, WatchEvent};
use clap_complete::engine::ArgValueCandidates;
use futures::StreamExt;
use futures::stream::select_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::admission::AdmissionFlags;
use crate::clean_up::{self, CleanUp, CleanUpEvaluator};
use crate::kinds;
use crate::options::{Format, NamespaceOptions, Output, View};
use crate::reader::{ClusterReader, within};
use crate::screen::{self, Line, Page, headings};
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::waits::{Start, Waits};
use crate::work::{Identity, Progress, styled_state};
use crate::work_kinds::{REPLICATED_KINDS, WorkKinds};
use crate::workload_index::{WorkloadIndex, group_workload, is_managed_pod, is_queued_by_pods, queued_pod_sources};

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

    #[command(flatten)]
    admission: AdmissionFlags,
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
    /// It is `None` unless its Workload is pending.
    #[serde(rename = "startsBy", serialize_with = "as_time")]
    start: Option<Start>,
    clean_up: Option<CleanUp>,
    /// Its Workload, if that is pending.
    #[serde(skip)]
    waiting: Option<Key>,
}

fn as_time<S: serde::Serializer>(start: &Option<Start>, serializer: S) -> Result<S::Ok, S::Error> {
    if let Some(Start::By(time)) = start {
        Time::from(*time).serialize(serializer)
    } else {
        serializer.serialize_none()
    }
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
    let work_kinds = WorkKinds::of(&reader.snapshot);
    for kind in &query.kinds {
        ensure!(work_kinds.contains(kind), "a {} is not batch work; use `kubectl berth why` for it", kind.name);
    }
    let wanted = query.sources(&work_kinds);
    let sources = |snapshot: &Snapshot| wanted.clone().into_iter().chain(clean_up::sources(snapshot));
    reader.load(sources(&reader.snapshot)).await;
    let is_unlisted = |source: &Source| reader.snapshot.has_failed(source) || !reader.snapshot.serves(source.kind);
    let can_list_nothing = wanted.iter().all(is_unlisted);
    let mut required = query.kinds.iter().copied().chain(wanted.iter().map(|it| it.kind).filter(|_| can_list_nothing));
    required.try_for_each(|kind| reader.require(kind))?;
    reader.load_installed().await;

    if options.watch {
        let sources = sources(&reader.snapshot).chain([Source::all(CLEANUP_POLICY)]).collect();
        let settings = Waits::load(&mut reader, &options.admission).await?;
        return watch(reader, sources, settings, &query, &options.output).await;
    }
    let mut listing = Listing::of(&reader.snapshot, &query, Timestamp::now());
    // The whole cluster is listed only if something waits for quota.
    if listing.has_waits() {
        let settings = Waits::load(&mut reader, &options.admission).await?;
        listing.add_waits(&reader.snapshot, settings);
    }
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

async fn watch(
    mut reader: ClusterReader,
    mut sources: Vec<Source>,
    settings: Option<Settings>,
    query: &ListQuery,
    output: &Output,
) -> Result<()> {
    if settings.is_some() {
        sources.retain(|source| source.kind != WORKLOAD);
        sources.extend(Waits::sources());
    }
    reader.snapshot.print_warnings();
    sources.retain(|source| reader.snapshot.serves(source.kind) && !reader.snapshot.has_failed(source));
    let follow = |(index, source): (usize, &Source)| {
        reader.client.watch(&reader.as_served(source.clone())).map(move |event| (index, event)).boxed()
    };
    let mut events = select_all(sources.iter().enumerate().map(follow).collect::<Vec<_>>());
    let (mut shown, mut widths, mut last_error) = (BTreeMap::<Identity, ListRow>::new(), Vec::new(), String::new());
    loop {
        let mut listing = Listing::of(&reader.snapshot, query, Timestamp::now());
        if listing.has_waits() {
            listing.add_waits(&reader.snapshot, settings.clone());
        }
        let times = listing.items.iter().filter_map(|row| row.clean_up.as_ref()?.at.as_ref()?.get());
        let next_due = times.filter_map(|time| Duration::try_from(time.duration_since(listing.now)).ok()).min();
        let present: BTreeMap<_, _> = listing.items.iter().map(|row| (row.identity.clone(), row.clone())).collect();
        listing.items.retain(|row| shown.remove(&row.identity).as_ref() != Some(row));
        let gone = |row: ListRow| ListRow {
            progress: Progress { phase: "Deleted", ..row.progress },
            start: None,
            clean_up: None,
            ..row
        };
        listing.items.extend(std::mem::replace(&mut shown, present).into_values().map(gone));
        match output.output {
            Format::Table | Format::Wide => output.show_page(listing.rows(output.is_wide(), &mut widths))?,
            Format::Name => output.show(&listing, &Snapshot::default())?,
            Format::Json | Format::Yaml | Format::JsonPath(_) => {
                listing.items.iter().try_for_each(|row| output.show_data(row))?
            }
        }

        let mut deadline = tokio::time::Instant::now() + next_due.unwrap_or(Duration::MAX).min(Duration::from_secs(60));
        while let Ok(Some((index, event))) = tokio::time::timeout_at(deadline, events.next()).await {
            deadline = deadline.min(tokio::time::Instant::now() + DEBOUNCE);
            let kind = sources[index].kind;
            match event {
                Ok(WatchEvent::All(objects)) => {
                    reader.snapshot.remove_listed(&sources[index]);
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

impl ListQuery {
    /// What must be listed. Of pods and sets, that is only the queued ones, unless their kind is asked for.
    fn sources(&self, work_kinds: &WorkKinds) -> Vec<Source> {
        let is_asked = |kind| self.kinds.contains(&kind);
        let is_default = |kind| self.kinds.is_empty() && ![POD, REPLICA_SET].contains(&kind);
        let listed = work_kinds.kinds().filter(|kind| is_asked(kind) || is_default(kind) || *kind == WORKLOAD);
        let source = |kind: Kind| {
            let only_queued = REPLICATED_KINDS.contains(&kind) && !is_asked(kind);
            Source { label_selector: only_queued.then(|| QUEUE_NAME_LABEL.into()), ..within(kind, &self.namespace) }
        };
        let needs_pods = self.kinds.is_empty() || self.kinds.iter().copied().any(is_queued_by_pods);
        let pods = queued_pod_sources(&self.namespace).into_iter().filter(|it| needs_pods && !is_asked(it.kind));
        listed.map(source).chain(pods).collect()
    }

    fn selects(&self, snapshot: &Snapshot, (kind, object): ObjectWithKind) -> bool {
        let metadata = &object.metadata;
        (if self.kinds.is_empty() { has_own_row(snapshot, (kind, object)) } else { self.kinds.contains(&kind) })
            && (self.namespace.is_empty() || self.namespace == metadata.namespace)
            && (self.names.is_empty() || self.names.iter().any(|name| **name == *metadata.name))
            && selector::selects(&self.selector, &metadata.labels)
    }
}

/// Whether an object is listed when no kind is asked for. A pod group is listed as its Workload, once it has one.
fn has_own_row(snapshot: &Snapshot, (kind, object): ObjectWithKind) -> bool {
    let is_batch_work = |(kind, object): ObjectWithKind| match kind {
        POD => is_managed_pod(object),
        REPLICA_SET => false,
        _ => !REPLICATED_KINDS.contains(&kind) || object.metadata.labels.contains_key(QUEUE_NAME_LABEL),
    };
    let is_part = match kind {
        POD => group_workload(snapshot, object).is_some(),
        WORKLOAD => snapshot.owners_of(object).any(|(owner, _)| owner != POD),
        _ => false,
    };
    is_batch_work((kind, object)) && !is_part && !snapshot.owner_chain((kind, object)).skip(1).any(is_batch_work)
}

impl Listing {
    pub(crate) fn of(snapshot: &Snapshot, query: &ListQuery, now: Timestamp) -> Self {
        let (work_kinds, evaluator) = (WorkKinds::of(snapshot), CleanUpEvaluator::of(snapshot, now));
        let (index, mut items) = (WorkloadIndex::of(snapshot), Vec::new());
        for (kind, object) in snapshot.all().filter(|it| work_kinds.contains(it.0) && query.selects(snapshot, *it)) {
            let (metadata, Some(mut progress)) = (&object.metadata, work_kinds.progress((kind, object))) else {
                continue;
            };
            let workloads = if kind == WORKLOAD { vec![object] } else { index.all(object) };
            let is = |workload: &Verbatim, phase| {
                work_kinds.progress((WORKLOAD, workload)).is_some_and(|it| it.phase == phase)
            };
            let running = workloads.iter().find(|workload| is(workload, "Active"));
            let waiting = workloads.iter().find(|workload| is(workload, "Pending"));
            if running.is_none() && waiting.is_some() && !progress.is_finished() && progress.declared != Some(0) {
                progress.phase = "Queued";
            }
            let workload = running.or(waiting).or(workloads.last());
            let stored = workload.and_then(|workload| workload.read::<Document>().ok());
            let field = |path| stored.as_ref()?.get::<Name>(path).ok()?;
            items.push(ListRow {
                identity: Identity::of(kind, object),
                queue: field(".spec.queueName")
                    .or_else(|| metadata.labels.get(QUEUE_NAME_LABEL).map(|it| it.as_str().into())),
                cluster_queue: field(".status.admission.clusterQueue"),
                workload: workload.map(|workload| workload.metadata.name.to_string()),
                created_at: metadata.creation_timestamp.clone(),
                start: None,
                waiting: waiting.filter(|_| progress.phase == "Queued").map(|workload| workload.metadata.key()),
                clean_up: progress.is_finished().then(|| evaluator.clean_up((kind, object))),
                progress,
            });
        }
        items.sort_by(|one, other| one.identity.cmp(&other.identity));
        Self { items, spans_namespaces: query.namespace.is_empty(), now }
    }

    fn has_waits(&self) -> bool {
        self.items.iter().any(|row| row.waiting.is_some())
    }

    /// Works out the start times. Without `settings`, the snapshot lacks what that takes.
    pub(crate) fn add_waits(&mut self, snapshot: &Snapshot, settings: Option<Settings>) {
        let waits = settings.map(|settings| Waits::of(snapshot, settings, self.now)).unwrap_or_default();
        self.items.iter_mut().for_each(|row| row.start = row.waiting.as_ref().map(|workload| waits.start(workload)));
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
            "STARTS-BY",
            "CLEAN-UP",
            "POLICY",
            "CLUSTERQUEUE",
            "WORKLOAD",
            "MEMBERS",
        ];
        let shown = usize::from(!self.spans_namespaces)..if is_wide { names.len() } else { 8 };
        let or_dash = |text: Option<&str>| Line::from(text.filter(|text| !text.is_empty()).unwrap_or("-"));
        let cells = |ListRow {
                         identity,
                         progress,
                         queue,
                         cluster_queue,
                         workload,
                         created_at,
                         start,
                         clean_up,
                         ..
                     }: &ListRow| {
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
                match start {
                    Some(Start::By(time)) => screen::from_now(*time, self.now).into(),
                    Some(Start::Unknown) => "unknown".into(),
                    Some(Start::Open) | None => "-".into(),
                },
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

    fn objects(&self) -> Option<Vec<&Identity>> {
        Some(self.items.iter().map(|row| &row.identity).collect())
    }
}
