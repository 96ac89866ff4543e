//! The cohort trees and the budgets, for a person who asks.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::ledger::Decimal;
use serde::Serialize;

use super::Engine;
use crate::ledger::hours;
use crate::resources::{Amount, FlavorResource, UNLIMITED, quantity};
use crate::tree::QuotaNodeId;

#[derive(Debug, Serialize)]
pub struct Overview {
    pub roots: Vec<QuotaNodeOverview>,
    pub budgets: Vec<BudgetOverview>,
}

/// A ClusterQueue, or a cohort with the sums of all below it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaNodeOverview {
    pub kind: &'static str,
    pub name: Name,
    /// Why it admits nothing.
    pub problem: Option<String>,
    pub pending_workloads: u32,
    pub reserving_workloads: u32,
    pub resources: Vec<ResourceOverview>,
    pub members: Vec<QuotaNodeOverview>,
}

/// Quantities, as text.
#[derive(Debug, Serialize)]
pub struct ResourceOverview {
    pub flavor: Name,
    pub resource: Name,
    pub nominal: String,
    pub used: String,
    pub borrowed: String,
    pub lent: String,
    /// The same four, for drawing.
    #[serde(skip)]
    pub amounts: [Amount; 4],
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetOverview {
    pub name: Name,
    pub cluster_queue: Option<Name>,
    /// As `namespace/name`.
    pub local_queue: Option<String>,
    pub resource: Name,
    pub flavor: Option<Name>,
    pub period: String,
    pub when_exhausted: String,
    pub hours: Decimal,
    pub used_hours: Decimal,
    /// What it names that does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Engine {
    pub(super) fn overview(&self) -> Overview {
        let (queues, tree) = (&self.cache.queues, &self.cache.actual);
        let nodes = queues.by_name.values().map(|queue| queue.node).chain(queues.cohorts.values().copied());
        let roots: BTreeSet<_> = nodes.map(|node| tree.root(node)).collect();
        let budgets = self.budgets.all.iter().filter_map(|(key, budget)| {
            let spec = &budget.terms.as_ref().ok()?.spec;
            Some(BudgetOverview {
                name: (*key.name).into(),
                cluster_queue: spec.cluster_queue.clone(),
                local_queue: spec.local_queue.as_ref().map(|it| format!("{}/{}", it.namespace, it.name)),
                resource: spec.resource.clone(),
                flavor: spec.flavor.clone(),
                period: format!("{:?}", spec.period),
                when_exhausted: format!("{:?}", spec.when_exhausted),
                hours: hours(budget.balance.limit),
                used_hours: hours(budget.balance.used),
                problem: budget.mismatch.as_ref().map(|mismatch| mismatch.message.clone()),
            })
        });
        Overview { roots: self.branches(roots), budgets: budgets.collect() }
    }

    fn branches(&self, nodes: impl IntoIterator<Item = QuotaNodeId>) -> Vec<QuotaNodeOverview> {
        let mut branches: Vec<_> = nodes.into_iter().map(|node| self.branch(node)).collect();
        branches.sort_by(|one, other| one.name.cmp(&other.name));
        branches
    }

    fn branch(&self, node: QuotaNodeId) -> QuotaNodeOverview {
        let (queues, tree) = (&self.cache.queues, &self.cache.actual);
        let (name, members) = (tree.name(node), self.branches(tree.children(node).iter().copied()));
        let own = self.cache.queue_usage.queues.get(name).filter(|_| tree.is_queue(node));
        let allotment = |pair: &FlavorResource| {
            let of_members = members.iter().flat_map(|member| &member.resources);
            let below = of_members.filter(|it| (&it.flavor, &it.resource) == (&pair.flavor, &pair.resource));
            let sum = |index: usize| below.clone().map(|it| it.amounts[index]).sum::<Amount>();
            let amounts = [
                tree.quota(node, pair).nominal + sum(0),
                own.map_or(0, |totals| totals.reserved.get(pair)) + sum(1),
                (tree.used(node, pair) - tree.owned(node, pair)).max(0),
                tree.lent(node, pair),
            ];
            let text = |amount| {
                if amount >= UNLIMITED { "unlimited".into() } else { quantity(&pair.resource, amount).to_string() }
            };
            let [nominal, used, borrowed, lent] = amounts.map(text);
            let FlavorResource { flavor, resource } = pair.clone();
            ResourceOverview { flavor, resource, nominal, used, borrowed, lent, amounts }
        };
        let (kind, problem) = match queues.by_name.get(name).filter(|_| tree.is_queue(node)) {
            Some(queue) => ("ClusterQueue", queue.problem.as_ref().map(|problem| format!("It {}", problem.message))),
            None => ("Cohort", queues.cohort_problems.get(name).cloned()),
        };
        let total = |count: fn(&QuotaNodeOverview) -> u32| members.iter().map(count).sum();
        QuotaNodeOverview {
            kind,
            name: name.clone(),
            problem,
            pending_workloads: own.map_or_else(|| total(|it| it.pending_workloads), |totals| totals.pending_count),
            reserving_workloads: own
                .map_or_else(|| total(|it| it.reserving_workloads), |totals| totals.reserving_count),
            resources: tree.pairs(node).map(allotment).collect(),
            members,
        }
    }
}
