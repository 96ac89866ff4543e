//! `kubectl berth get`.

mod demand;
mod filter;
mod listing;
mod order;
mod query;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::LabelSelector;
use berth_core::selector;
use berth_runtime::Source;
use clap_complete::engine::ArgValueCandidates;
use jiff::Timestamp;

use self::filter::RowFilter;
pub(crate) use self::listing::{ListRow, Listing};
use self::order::RowOrder;
pub(crate) use self::query::ListQuery;
use crate::admission::AdmissionFlags;
use crate::following::Following;
use crate::options::{Format, NamespaceOptions, Output};
use crate::reader::{ClusterReader, within};
use crate::snapshot::Snapshot;
use crate::waits::Waits;
use crate::work::Identity;
use crate::work_kinds::WorkKinds;
use crate::{clean_up, kinds, screen};

/// How long `--watch` waits for more changes before it prints.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// How long `--watch` goes without a fresh look, since time alone changes a row.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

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

    #[command(flatten)]
    filter: RowFilter,

    /// Sort by a column, such as place, gpus or age, or by a field of -o json, such as .resources.cpu
    #[arg(long, value_name = "FIELD")]
    sort_by: Option<RowOrder>,

    /// Keep running, and print each object again when it changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    admission: AdmissionFlags,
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
    load(&mut reader, &query).await?;
    if options.filter.needs_local_queues() {
        reader.load([within(LOCAL_QUEUE, &query.namespace)]).await;
        reader.require(LOCAL_QUEUE)?;
    }
    if options.watch {
        return watch(reader, &query, options).await;
    }

    let mut listing = Listing::of(&reader.snapshot, &query, Timestamp::now());
    let missing = query.names.iter().find(|name| listing.items.iter().all(|row| row.identity.name != **name));
    let place = if query.namespace.is_empty() { String::new() } else { format!(" in namespace {}", query.namespace) };
    if let Some(name) = missing {
        anyhow::bail!("there is no {asked} named {name:?}{place}");
    }
    listing.items.retain(|row| options.filter.selects(row, &reader.snapshot));
    // The whole cluster is listed only if something waits for quota.
    if listing.has_waits() {
        let settings = Waits::load(&mut reader, &options.admission).await?;
        listing.add_waits(&reader.snapshot, settings);
    }
    options.sort_by.iter().try_for_each(|order| order.sort(&mut listing.items))?;
    if listing.items.is_empty() {
        screen::eprint_line(&format!("No batch work found{place}."));
    }
    options.output.show(&listing, &reader.snapshot)
}

/// Loads what [`Listing::of`] reads. It fails if a kind that is asked for cannot be listed, or no kind can.
pub(crate) async fn load(reader: &mut ClusterReader, query: &ListQuery) -> Result<()> {
    let wanted = query.sources(&WorkKinds::of(&reader.snapshot));
    reader.load(wanted.iter().cloned().chain(clean_up::sources(&reader.snapshot))).await;
    let is_unlisted = |source: &Source| reader.snapshot.has_failed(source) || !reader.snapshot.serves(source.kind);
    let can_list_nothing = wanted.iter().all(is_unlisted);
    let mut required = query.kinds.iter().copied().chain(wanted.iter().map(|it| it.kind).filter(|_| can_list_nothing));
    required.try_for_each(|kind| reader.require(kind))?;
    reader.load_installed().await;
    Ok(())
}

async fn watch(mut reader: ClusterReader, query: &ListQuery, options: &GetOptions) -> Result<()> {
    let GetOptions { filter, sort_by, output, admission, .. } = options;
    let mut sources = query.sources(&WorkKinds::of(&reader.snapshot));
    sources.extend(clean_up::sources(&reader.snapshot).chain([Source::all(CLEANUP_POLICY)]));
    let settings = Waits::load(&mut reader, admission).await?;
    if settings.is_some() {
        sources.retain(|source| source.kind != WORKLOAD);
        sources.extend(Waits::sources());
    } else if filter.needs_local_queues() {
        sources.push(within(LOCAL_QUEUE, &query.namespace));
    }
    reader.snapshot.print_warnings();
    let mut following = Following::new(&reader, sources, DEBOUNCE);
    let (mut shown, mut widths) = (BTreeMap::<Identity, ListRow>::new(), Vec::new());
    loop {
        let mut listing = Listing::of(&reader.snapshot, query, Timestamp::now());
        let mut longest_pause = LONGEST_PAUSE;
        if listing.has_waits() {
            longest_pause = Waits::refresh(&mut reader).await.unwrap_or(LONGEST_PAUSE);
            listing.add_waits(&reader.snapshot, settings.clone());
        }
        let times = listing.items.iter().filter_map(|row| row.clean_up.as_ref()?.at.as_ref()?.get());
        let next_due = times.filter_map(|time| Duration::try_from(time.duration_since(listing.now)).ok()).min();
        let is_selected = |row: &&ListRow| filter.selects(row, &reader.snapshot);
        let selected: BTreeMap<_, _> =
            listing.items.iter().filter(is_selected).map(|row| (row.identity.clone(), row.clone())).collect();
        // A row that has left the filter is printed once more, to show what became of it.
        listing.items.retain(|row| shown.remove(&row.identity).as_ref() != selected.get(&row.identity));
        listing.items.extend(std::mem::replace(&mut shown, selected).into_values().map(ListRow::deleted));
        // Only the first listing is sorted, and only it must have the field.
        sort_by.iter().filter(|_| widths.is_empty()).try_for_each(|order| order.sort(&mut listing.items))?;
        let page = listing.table(output.is_wide(), &mut widths);
        match output.output {
            Format::Table | Format::Wide => output.show_page(page)?,
            Format::Name => output.show(&listing, &Snapshot::default())?,
            Format::Json | Format::Yaml | Format::JsonPath(_) => {
                listing.items.iter().try_for_each(|row| output.show_data(row))?;
            }
        }
        following.catch_up(&mut reader, next_due.unwrap_or(longest_pause).min(longest_pause)).await;
    }
}
