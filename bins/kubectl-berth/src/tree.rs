//! `kubectl berth tree`.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use berth_api::Verbatim;
use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind};
use berth_core::ownership::ControllerRef;
use serde::Serialize;

use crate::options::{NamespaceOptions, Output, Target, View};
use crate::reader::{ClusterReader, within};
use crate::screen::{Line, Page, Style, headings};
use crate::snapshot::{MAX_OWNERS, ObjectWithKind, Snapshot};
use crate::work::{Identity, Progress, styled_state};
use crate::work_kinds::WorkKinds;
use crate::workload_index::{WorkloadIndex, group_workload, is_group_workload};

/// The most children that are all shown. A longer list is folded: only a few healthy children and the failed ones
/// remain.
const MAX_UNFOLDED: usize = 8;
const SHOWN_WHEN_FOLDED: usize = 3;
const MAX_FAILED_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct TreeOptions {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TreeNode {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    progress: Progress,
    children: Vec<TreeNode>,
    /// How many objects name an earlier owner that had this one's name but another UID.
    left_by_earlier: usize,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &TreeOptions) -> Result<()> {
    let (kind, key) = options.target.resolve(&reader.snapshot, scope, reader.client.default_namespace())?;
    let tree = view(&mut reader, kind, &key).await?;
    options.output.show(&tree, &reader.snapshot)
}

/// Loads an object with all that is below it.
pub(crate) async fn view(reader: &mut ClusterReader, kind: Kind, key: &Key) -> Result<TreeNode> {
    let work_kinds = WorkKinds::of(&reader.snapshot);
    ensure!(work_kinds.contains(kind), "a {} is not batch work; use `kubectl berth why` for it", kind.name);
    reader.load(work_kinds.kinds().map(|kind| within(kind, &key.namespace))).await;
    reader.require(kind)?;
    TreeNode::of(&reader.snapshot, kind, key)
}

/// The objects of a snapshot by their controller, from which trees are built.
struct OwnerIndex<'a> {
    snapshot: &'a Snapshot,
    work_kinds: WorkKinds,
    workloads: WorkloadIndex<'a>,
    /// The controlled objects by their controller's namespace and name, whatever its kind and UID.
    dependents: HashMap<Key, Vec<(ControllerRef, ObjectWithKind<'a>)>>,
}

impl OwnerIndex<'_> {
    fn node(&self, (kind, object): (Kind, &Verbatim), depth: usize) -> Option<TreeNode> {
        let revision = object.metadata.revision();
        let dependents = self.dependents.get(&revision.key).filter(|_| depth < MAX_OWNERS).into_iter().flatten();
        let (own, others): (Vec<_>, Vec<_>) =
            dependents.filter(|(it, _)| it.is_a(kind)).partition(|(controller, _)| controller.is(kind, &revision));
        let controlled = own.into_iter().map(|(_, child)| *child);
        let children = controlled.chain(self.through_groups((kind, object), depth == 0));
        let mut children: Vec<_> = children.filter_map(|child| self.node(child, depth + 1)).collect();
        // By length first, so that worker-2 comes before worker-10.
        children.sort_by_cached_key(|TreeNode { identity: it, .. }| {
            (it.kind != WORKLOAD.name, it.kind, it.name.len(), it.name.clone())
        });
        let mut progress = self.work_kinds.progress((kind, object))?;
        if kind == WORKLOAD {
            // A Workload owns no pods, so it has no members to count.
            progress.declared = None;
        }
        Some(TreeNode { identity: Identity::of(kind, object), progress, children, left_by_earlier: others.len() })
    }

    /// The children that a pod group gives an object, though it does not control them: the Workloads of a set, and at the
    /// root also the Workload of a pod and the pods of a Workload.
    fn through_groups(&self, (kind, object): ObjectWithKind, is_root: bool) -> Vec<ObjectWithKind<'_>> {
        let is_member = |pod: &&Verbatim| {
            group_workload(self.snapshot, pod).is_some_and(|it| it.metadata.uid == object.metadata.uid)
        };
        match kind {
            POD | WORKLOAD if !is_root => Vec::new(),
            WORKLOAD => self.snapshot.of(POD).filter(is_member).map(|pod| (POD, pod)).collect(),
            _ => {
                let is_shared = |it: &&Verbatim| is_group_workload(it) && ControllerRef::of(&it.metadata).is_none();
                self.workloads.own(object).into_iter().filter(is_shared).map(|it| (WORKLOAD, it)).collect()
            }
        }
    }
}

impl TreeNode {
    pub(crate) fn of(snapshot: &Snapshot, kind: Kind, key: &Key) -> Result<Self> {
        let mut index = OwnerIndex {
            snapshot,
            work_kinds: WorkKinds::of(snapshot),
            workloads: WorkloadIndex::of(snapshot),
            dependents: HashMap::new(),
        };
        anyhow::ensure!(index.work_kinds.contains(kind), "a {} has no tree; try `kubectl berth why`", kind.name);
        for found in snapshot.all() {
            if let Some(controller) = ControllerRef::of(&found.1.metadata) {
                index.dependents.entry(controller.key().clone()).or_default().push((controller, found));
            }
        }
        let object = snapshot.get(kind, key).with_context(|| format!("there is no {} {key}", kind.name))?;
        // The pods of a Workload belong to its job, so the tree starts at the job or the set.
        let set = || snapshot.owners_of(object).find(|(owner, _)| *owner != POD);
        let root = snapshot.controller_of(object).or_else(set).filter(|_| kind == WORKLOAD).unwrap_or((kind, object));
        index.node(root, 0).context("the Workload's owner is not batch work")
    }

    fn contains_failure(&self) -> bool {
        self.progress.has_failed() || self.children.iter().any(Self::contains_failure)
    }

    fn draw(&self, lead: &str, indent: &str, is_wide: bool, rows: &mut Vec<Vec<Line>>) {
        let (name, progress) = (Style::Faint.of(lead).and(&self.identity.label), &self.progress);
        let message =
            Some(&progress.message).filter(|_| is_wide || progress.has_failed()).map_or("", |message| message);
        let detail = [&progress.member_counts(), message]
            .into_iter()
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join(": ");
        rows.push(vec![name, styled_state(progress.state()), detail.into()]);

        let folds = !is_wide && self.children.len() > MAX_UNFOLDED;
        let (mut healthy, mut failed) = (0..SHOWN_WHEN_FOLDED, 0..MAX_FAILED_SHOWN);
        let (shown, folded): (Vec<_>, Vec<_>) = self.children.iter().partition(|child| {
            let room = if child.contains_failure() { &mut failed } else { &mut healthy };
            !folds || child.identity.kind == WORKLOAD.name || room.next().is_some()
        });
        let mut states = BTreeMap::<_, usize>::new();
        folded.iter().for_each(|child| *states.entry(child.progress.state()).or_default() += 1);
        let states: Vec<_> = states.into_iter().map(|(state, count)| format!("{count} {state}")).collect();
        let notes = [
            (folded.len(), "more", states.join(", ")),
            (self.left_by_earlier, "left out", format!("of an earlier {} of this name", self.identity.kind)),
        ];
        let notes: Vec<_> = notes.into_iter().filter(|(count, ..)| *count > 0).collect();
        let branch =
            |index| if index + 1 == shown.len() + notes.len() { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        for (index, child) in shown.iter().enumerate() {
            let [lead, below] = branch(index).map(|part| format!("{indent}{part}"));
            child.draw(&lead, &below, is_wide, rows);
        }
        for (index, (count, what, detail)) in notes.iter().enumerate() {
            let name = format!("{indent}{}… {count} {what}", branch(shown.len() + index)[0]);
            rows.push(vec![Style::Faint.of(name), Line::default(), Style::Faint.of(detail)]);
        }
    }
}

impl View for TreeNode {
    fn page(&self, is_wide: bool) -> Page {
        let (mut page, mut rows) = (Page::default(), vec![headings(&["NAME", "STATE", "MEMBERS"])]);
        self.draw("", "", is_wide, &mut rows);
        page.table(rows);
        page
    }

    fn objects(&self) -> Option<Vec<&Identity>> {
        Some([&self.identity].into_iter().chain(self.children.iter().filter_map(Self::objects).flatten()).collect())
    }
}
