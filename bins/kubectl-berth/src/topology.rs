//! `kubectl berth topology`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, ClusterQueue, RESOURCE_FLAVOR};
use berth_quota_rules::Settings;
use berth_runtime::Source;
use berth_topology::{Amounts, DomainRoom, NodeCapacity};
use berth_workload::resources::{PODS, quantity};
use jiff::Timestamp;
use serde::Serialize;

use crate::options::{Output, View};
use crate::reader::ClusterReader;
use crate::screen::{self, Line, Page, Style, bar, headings};
use crate::snapshot::Snapshot;
use crate::{admission, nodes};

/// The most domains that a level may have for a table to show it, unless the table is wide or the level is the first.
const MAX_DOMAINS: usize = 64;

#[derive(clap::Args)]
pub(crate) struct TopologyOptions {
    /// Show only this flavor, or the flavors of this Topology
    name: Option<String>,

    /// The resources to show, separated by commas [default: those that ClusterQueues have quota for in the flavor]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    resource: Vec<String>,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
pub(crate) struct Topologies {
    flavors: Vec<FlavorRoom>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FlavorRoom {
    name: Name,
    topology: Name,
    /// Why nothing can be placed in it.
    problem: Option<String>,
    levels: Vec<Level>,
    #[serde(flatten)]
    room: Room,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Level {
    node_label: Name,
    /// The most of each resource that is free in one domain of this level.
    largest_gang: BTreeMap<Name, String>,
}

/// The nodes of a flavor or of a domain.
#[derive(Default, Serialize)]
struct Room {
    nodes: usize,
    allocatable: BTreeMap<Name, String>,
    free: BTreeMap<Name, String>,
    /// The part of each resource that is taken, and the part that is free, for drawing bars.
    #[serde(skip)]
    amounts: Vec<[i128; 2]>,
    domains: Vec<Domain>,
}

#[derive(Serialize)]
struct Domain {
    /// The value of its level's label.
    name: Name,
    #[serde(flatten)]
    room: Room,
}

pub(crate) async fn run(mut reader: ClusterReader, options: &TopologyOptions) -> Result<()> {
    let mut view = view(&mut reader, &options.resource).await?;
    if let Some(name) = &options.name {
        view.flavors.retain(|flavor| [&flavor.name, &flavor.topology].iter().any(|own| own.as_str() == name));
        ensure!(!view.flavors.is_empty(), "no flavor with a Topology is named {name:?}, or names it");
    }
    if view.flavors.is_empty() {
        screen::eprint_line("No ResourceFlavor has a topologyName.");
    }
    options.output.show(&view, &reader.snapshot)
}

/// Loads the flavors that have a Topology. With no `resources`, it shows those that have a quota.
pub(crate) async fn view(reader: &mut ClusterReader, resources: &[String]) -> Result<Topologies> {
    ensure!(
        reader.snapshot.serves(RESOURCE_FLAVOR),
        "this cluster does not have {}",
        RESOURCE_FLAVOR.definition_name()
    );
    reader.load([Source::all(RESOURCE_FLAVOR)]).await;
    reader.require(RESOURCE_FLAVOR)?;
    if nodes::are_needed(&reader.snapshot) {
        reader.load(admission::sources_without_jobs().filter(|source| source.kind != RESOURCE_FLAVOR)).await;
        nodes::load(reader).await;
        let failed = admission::failed_essential_list(&reader.snapshot).or(nodes::failed_list(&reader.snapshot));
        failed.map_or(Ok(()), |failed_list| reader.require(failed_list.kind))?;
    }
    Ok(Topologies::of(&reader.snapshot, resources, Timestamp::now()))
}

impl Topologies {
    pub(crate) fn of(snapshot: &Snapshot, asked_for: &[String], now: Timestamp) -> Self {
        let mut simulation = admission::simulation(snapshot, Settings::default(), now);
        let capacity = simulation.nodes();
        let flavor = |(name, topology): (Name, Name)| {
            let resources = match asked_for {
                [] => resources_with_quota(snapshot, &name),
                _ => asked_for.iter().map(|resource| resource.as_str().into()).collect(),
            };
            FlavorRoom::of(name, topology, &resources, capacity)
        };
        Self { flavors: nodes::topology_flavors(snapshot).map(flavor).collect() }
    }
}

/// The resources of a flavor that some ClusterQueue has quota for, or else cpu and pods.
fn resources_with_quota(snapshot: &Snapshot, flavor: &Name) -> BTreeSet<Name> {
    let queues = snapshot.of(CLUSTER_QUEUE).filter_map(|queue| queue.read::<ClusterQueue>().ok());
    let quotas = queues.flat_map(|queue| queue.spec.resource_groups).flat_map(|group| group.flavors);
    let covered: BTreeSet<_> =
        quotas.filter(|it| it.name == *flavor).flat_map(|it| it.resources).map(|it| it.name).collect();
    if covered.is_empty() { ["cpu".into(), PODS.into()].into() } else { covered }
}

impl FlavorRoom {
    fn of(name: Name, topology: Name, resources: &BTreeSet<Name>, capacity: &NodeCapacity) -> Self {
        let (Some(flavor), Some(whole)) = (capacity.flavors().get(&name), capacity.domains(&name)) else {
            let problem = Some(format!("Topology {topology} does not exist"));
            return Self { name, topology, problem, levels: Vec::new(), room: Room::default() };
        };
        let level = |label: &Name| Level { node_label: label.clone(), largest_gang: BTreeMap::new() };
        let mut levels: Vec<_> = flavor.levels.iter().map(level).collect();
        for resource in resources {
            for (level, (_, largest)) in levels.iter_mut().zip(capacity.largest_gangs(&name, resource)) {
                level.largest_gang.insert(resource.clone(), quantity(resource, largest).to_string());
            }
        }
        let problem = (whole.nodes == 0)
            .then(|| "No node is ready, schedulable, and has the flavor's nodeLabels and each level's label".into());
        Self { name, topology, problem, levels, room: Room::of(&whole, resources) }
    }
}

impl Room {
    fn of(domain: &DomainRoom, resources: &BTreeSet<Name>) -> Self {
        let DomainRoom { nodes, allocatable, free, children, .. } = domain;
        let text = |amounts: &Amounts| {
            resources.iter().map(|it| (it.clone(), quantity(it, amounts.get(it)).to_string())).collect()
        };
        let child = |child: &DomainRoom| Domain {
            name: child.path.last().cloned().unwrap_or_default(),
            room: Self::of(child, resources),
        };
        Self {
            nodes: *nodes,
            allocatable: text(allocatable),
            free: text(free),
            amounts: resources.iter().map(|it| [allocatable.get(it) - free.get(it), free.get(it)]).collect(),
            domains: children.iter().map(child).collect(),
        }
    }

    /// The number of domains that lie so many levels below it.
    fn count_below(&self, levels: usize) -> usize {
        if levels == 0 { 1 } else { self.domains.iter().map(|it| it.room.count_below(levels - 1)).sum() }
    }

    /// Adds its rows, and those of the domains down to `levels` below it.
    fn draw(&self, name: Line, indent: &str, levels: usize, rows: &mut Vec<Vec<Line>>) {
        let below = if levels == 0 { &[] } else { self.domains.as_slice() };
        let mut start = vec![name, Line::right_aligned(self.nodes.to_string())];
        for (((resource, free), allocatable), [taken, left]) in
            self.free.iter().zip(self.allocatable.values()).zip(&self.amounts)
        {
            let rail = Style::Faint.of(format!("{indent}{}", if below.is_empty() { "" } else { "│" }));
            let bar = bar(&[(*taken, "█", Style::Good), (*left, "·", Style::Faint)]);
            let figures =
                vec![resource.as_str().into(), bar, Line::right_aligned(free), Line::right_aligned(allocatable)];
            rows.push([std::mem::replace(&mut start, vec![rail, Line::default()]), figures].concat());
        }
        for (index, Domain { name, room }) in below.iter().enumerate() {
            let parts = if index + 1 == below.len() { ["└─ ", "   "] } else { ["├─ ", "│  "] };
            let [lead, indent] = parts.map(|part| format!("{indent}{part}"));
            room.draw(Style::Faint.of(lead).and(name.as_str()), &indent, levels - 1, rows);
        }
    }
}

impl FlavorRoom {
    fn add_to(&self, page: &mut Page, is_wide: bool) {
        page.push(Style::Bold.of(format!("Flavor {}", self.name)).and(format!(", in Topology {}", self.topology)));
        if let Some(problem) = &self.problem {
            return page.push(Style::Bad.of(problem));
        }
        let is_shown = |depth: &usize| is_wide || *depth == 1 || self.room.count_below(*depth) <= MAX_DOMAINS;
        let shown = (1..=self.levels.len()).take_while(is_shown).count();
        let mut rows = vec![headings(&["DOMAIN", "NODES", "RESOURCE", "", "FREE", "ALLOCATABLE"])];
        self.room.draw(self.name.as_str().into(), "", shown, &mut rows);
        page.table(rows);
        if let Some(hidden) = self.levels.get(shown) {
            let count = self.room.count_below(shown + 1);
            page.push(Style::Faint.of(format!("-o wide shows the {count} domains of level {}", hidden.node_label)));
        }
        page.push("");
        let level = |(index, level): (usize, &Level)| {
            let largest: Vec<_> =
                level.largest_gang.iter().map(|(resource, most)| format!("{most} {resource}")).collect();
            let count = Line::right_aligned(self.room.count_below(index + 1).to_string());
            vec![level.node_label.as_str().into(), count, largest.join(", ").into()]
        };
        let head = headings(&["LEVEL", "DOMAINS", "MOST FREE IN ONE"]);
        page.table([head].into_iter().chain(self.levels.iter().enumerate().map(level)).collect());
    }
}

impl View for Topologies {
    fn page(&self, is_wide: bool) -> Page {
        let mut page = Page::default();
        for (index, flavor) in self.flavors.iter().enumerate() {
            if index > 0 {
                page.push("");
            }
            flavor.add_to(&mut page, is_wide);
        }
        page
    }
}
