//! The part of the cohort trees and of the Budgets that `quota` is asked for.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use berth_admission::{Headroom, QuotaNodeOverview};
use berth_api::Name;
use berth_api::kueue::{LOCAL_QUEUE, LocalQueue};
use berth_quota_rules::Overview;

use crate::snapshot::Snapshot;

/// What to show. The default is everything.
#[derive(Default)]
pub(crate) struct Selection {
    /// A ClusterQueue or cohort, with what is below it.
    pub name: Option<String>,
    /// The namespace to whose ClusterQueues, and the cohorts above them, the trees are cut down.
    pub namespace: Option<Name>,
    pub resources: Vec<String>,
}

impl Selection {
    pub(crate) fn apply(&self, mut overview: Overview, snapshot: &Snapshot) -> Result<Overview> {
        if let Some(name) = &self.name {
            overview.roots = find(overview.roots, name);
            ensure!(!overview.roots.is_empty(), "there is no ClusterQueue or cohort named {name:?}");
        }
        for resource in &self.resources {
            let covered: BTreeSet<_> =
                overview.roots.iter().flat_map(|it| &it.resources).map(|it| &*it.resource).collect();
            let covered = Vec::from_iter(covered);
            ensure!(
                covered.contains(&&**resource),
                "no queue has quota for {resource:?}, only for {}",
                covered.join(", ")
            );
        }
        if let Some(namespace) = &self.namespace {
            let own = snapshot.of(LOCAL_QUEUE).filter(|it| it.metadata.namespace == *namespace);
            let fed: BTreeSet<_> =
                own.filter_map(|it| Some(it.read::<LocalQueue>().ok()?.spec.cluster_queue)).collect();
            keep_queues(&mut overview.roots, &fed);
            overview.budgets.retain(|budget| budget.applies_to(namespace, &fed));
        }
        self.keep_resources(&mut overview.roots);
        overview.budgets.retain(|budget| self.has_resource(&budget.resource));
        Ok(overview)
    }

    /// Selects from figures that are those of one namespace already.
    pub(super) fn apply_within_namespace(&self, overview: Overview, headroom: &mut Vec<Headroom>) -> Result<Overview> {
        let rest = Self { name: self.name.clone(), namespace: None, resources: self.resources.clone() };
        let overview = rest.apply(overview, &Snapshot::default())?;
        let is_shown = |queue: &Name| !find(overview.roots.clone(), queue).is_empty();
        headroom.retain(|it| self.has_resource(&it.resource) && is_shown(&it.cluster_queue));
        Ok(overview)
    }

    pub(crate) fn has_resource(&self, resource: &str) -> bool {
        self.resources.is_empty() || self.resources.iter().any(|asked| asked == resource)
    }

    fn keep_resources(&self, nodes: &mut [QuotaNodeOverview]) {
        for node in nodes {
            node.resources.retain(|it| self.has_resource(&it.resource));
            self.keep_resources(&mut node.members);
        }
    }
}

fn find(nodes: Vec<QuotaNodeOverview>, name: &str) -> Vec<QuotaNodeOverview> {
    nodes.into_iter().flat_map(|it| if it.name == name { vec![it] } else { find(it.members, name) }).collect()
}

/// Keeps these ClusterQueues and the cohorts above them, whose sums stay those of all their members.
fn keep_queues(nodes: &mut Vec<QuotaNodeOverview>, queues: &BTreeSet<Name>) {
    nodes.retain_mut(|node| {
        keep_queues(&mut node.members, queues);
        !node.members.is_empty() || (node.kind == "ClusterQueue" && queues.contains(&node.name))
    });
}
