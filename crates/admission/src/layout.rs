//! Builds the quota tree from the stored queues and cohorts, and finds what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::kueue::{
    ClusterQueueSpec, CohortSpec, FairSharing, HOSTNAME_LABEL, LocalQueueSpec, ResourceFlavorSpec, ResourceGroup,
    StopPolicy,
};
use berth_api::meta::Key;
use berth_api::{Name, QuantityText};
use berth_core::quantity::Quantity;
use berth_core::selector;
use berth_topology::TopologyFlavor;
use berth_workload::features::Feature;
use berth_workload::resources::{FlavorResource, TOO_LARGE, UNLIMITED, amount};

use crate::catalog::{Catalog, CatalogEntry};
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues, InactiveReason, Inactivity, ResolvedResourceGroup};
use crate::scheduler::quota_tree::builder::{QuotaNodeSpec, QuotaTreeBuilder};
use crate::scheduler::quota_tree::entries::Quota;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};

/// The most levels of cohorts above a ClusterQueue. It bounds the recursion over the tree.
const MAX_COHORT_DEPTH: usize = 32;

/// Builds the ClusterQueues and the quota tree from the catalog. The tree has no usage in it yet.
pub(crate) fn rebuild(catalog: &Catalog) -> (ClusterQueues, QuotaTree) {
    let mut layout = Layout { catalog, builder: QuotaTreeBuilder::default(), queues: ClusterQueues::default() };
    for (key, spec) in catalog.flavors.iter().filter_map(|(key, stored)| Some((key, stored.spec.as_ref().ok()?))) {
        if let Ok(Some(flavor)) = topology_flavor(spec, catalog) {
            layout.queues.topology_flavors.insert(Name::from(&*key.name), flavor);
        }
    }
    for (key, stored) in &catalog.cohorts {
        let name = Name::from(&*key.name);
        if let Some(problem) = layout.cohort(&name).err().or_else(|| stored.spec.clone().err()) {
            layout.queues.cohort_problems.insert(name, problem);
        }
    }
    for (key, stored) in &catalog.cluster_queues {
        layout.add_queue(Name::from(&*key.name), stored);
    }
    (layout.queues, layout.builder.finish())
}

/// The ClusterQueues and the quota tree while they are being built.
struct Layout<'a> {
    catalog: &'a Catalog,
    builder: QuotaTreeBuilder,
    queues: ClusterQueues,
}

impl Layout<'_> {
    /// Adds a cohort and its ancestors, unless they are there already. An empty name is no cohort.
    fn cohort(&mut self, name: &Name) -> Result<Option<QuotaNodeId>, String> {
        let mut lineage: Vec<(Name, Arc<CohortSpec>)> = Vec::new();
        let mut next = name.clone();
        while !next.is_empty() {
            if lineage.iter().any(|(name, _)| *name == next) {
                return Err(format!("cohort {next} is its own ancestor"));
            }
            if lineage.len() == MAX_COHORT_DEPTH {
                return Err(format!("cohort {name} lies more than {MAX_COHORT_DEPTH} levels deep"));
            }
            let stored = self.catalog.cohorts.get(&Key::new("", &next));
            let spec = stored.and_then(|stored| stored.spec.clone().ok()).unwrap_or_default();
            lineage.push((std::mem::replace(&mut next, spec.parent_name.clone()), spec));
        }
        let mut parent = None;
        for (name, spec) in lineage.into_iter().rev() {
            if !self.queues.cohorts.contains_key(&name) {
                let (node_spec, spec_error) = quota_node_spec(&name, &spec.resource_groups, spec.fair_sharing.as_ref());
                self.queues
                    .cohorts
                    .insert(name.clone(), self.builder.add(QuotaNodeSpec { is_queue: false, ..node_spec }, parent));
                self.queues
                    .cohort_problems
                    .extend(spec_error.map(|spec_error| (name.clone(), format!("{spec_error}, and counts as 0"))));
            }
            parent = self.queues.cohorts.get(&name).copied();
        }
        Ok(parent)
    }

    /// Adds a ClusterQueue, with all the reasons why it is inactive, if it is.
    fn add_queue(&mut self, name: Name, stored: &CatalogEntry<ClusterQueueSpec>) {
        let spec = stored.spec.clone().unwrap_or_default();
        let (node_spec, spec_error) = quota_node_spec(&name, &spec.resource_groups, spec.fair_sharing.as_ref());
        let parent = self.cohort(&spec.cohort_name);
        let node = self.builder.add(node_spec, parent.clone().unwrap_or(None));
        let groups = self.groups(&spec);
        let spec_error = stored.spec.clone().err().or(spec_error).or_else(|| validate(&spec).err());
        let problem = [
            stored.object_state.is_deleting.then(|| Inactivity::new(InactiveReason::Terminating, "is being deleted")),
            (spec.stop_policy != StopPolicy::None).then(|| Inactivity::new(InactiveReason::Stopped, "is stopped")),
            spec_error
                .map(|spec_error| Inactivity::new(InactiveReason::InvalidSpec, format!("is invalid: {spec_error}"))),
            Feature::in_cluster_queue(&spec).map(|feature| unsupported_feature("asks for", feature)),
            groups.as_ref().err().cloned(),
            self.check_problem(&spec),
            parent
                .err()
                .map(|why| Inactivity::new(InactiveReason::InvalidCohort, format!("has no usable cohort: {why}"))),
        ];
        let (groups, inactivity) = (groups.unwrap_or_default(), Inactivity::of_all(problem.into_iter().flatten()));
        let levels =
            |(flavor, _): &(Name, _)| Some((flavor.clone(), self.queues.topology_flavors.get(flavor)?.levels.clone()));
        let topology_levels: BTreeMap<_, _> =
            groups.iter().flat_map(|group| &group.flavors).filter_map(levels).collect();
        let delayed_flavors = topology_levels.keys().filter(|it| self.provides_nodes_for(it, &spec)).cloned().collect();
        let backfills = self.catalog.backfill.get(&Key::clusterwide(&name)) == Some(&Ok(true));
        self.queues.backfilling.extend(backfills.then(|| name.clone()));
        let queue = ClusterQueue {
            name: name.clone(),
            node,
            spec,
            resource_groups: groups,
            topology_levels,
            delayed_flavors,
            backfills,
            inactivity,
        };
        self.queues.by_name.insert(name, queue);
    }

    /// Whether one of a ClusterQueue's AdmissionChecks asks the autoscaler for the nodes of a flavor.
    fn provides_nodes_for(&self, flavor: &Name, spec: &ClusterQueueSpec) -> bool {
        spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks).any(|rule| {
            let check = self.catalog.checks.get(&Key::clusterwide(&rule.name)).and_then(|it| it.spec.as_ref().ok());
            check.is_some_and(|it| it.provides_nodes)
                && (rule.on_flavors.is_empty() || rule.on_flavors.contains(flavor))
        })
    }

    /// A ClusterQueue's resource groups, with their flavors looked up. The error names each flavor that cannot be used.
    fn groups(&self, spec: &ClusterQueueSpec) -> Result<Vec<ResolvedResourceGroup>, Inactivity> {
        let flavor = |name: &Name| match self.catalog.flavors.get(&Key::new("", name)).map(|stored| &stored.spec) {
            None => Err(Inactivity::new(
                InactiveReason::FlavorNotFound,
                format!("names ResourceFlavor {name}, which does not exist"),
            )),
            Some(Err(_)) => Err(Inactivity::new(
                InactiveReason::FlavorNotFound,
                format!("names ResourceFlavor {name}, which is unreadable"),
            )),
            Some(Ok(spec)) => match topology_flavor(spec, self.catalog) {
                Ok(_) => Ok((name.clone(), spec.clone())),
                Err(problem) => Err(Inactivity::new(
                    InactiveReason::TopologyNotFound,
                    format!("names ResourceFlavor {name}, whose {problem}"),
                )),
            },
        };
        let listed = spec.resource_groups.iter().flat_map(|group| &group.flavors);
        if let Some(problems) = Inactivity::of_all(listed.filter_map(|listed| flavor(&listed.name).err())) {
            return Err(problems);
        }
        let group = |group: &ResourceGroup| {
            let flavors = group.flavors.iter().map(|listed| flavor(&listed.name)).collect::<Result<_, _>>()?;
            Ok(ResolvedResourceGroup { resources: group.covered_resources.clone(), flavors })
        };
        spec.resource_groups.iter().map(group).collect()
    }

    /// Those of a ClusterQueue's AdmissionChecks that are missing, inactive or unsupported, as a reason to be inactive.
    fn check_problem(&self, spec: &ClusterQueueSpec) -> Option<Inactivity> {
        let rules = spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
        Inactivity::of_all(rules.filter_map(|rule| {
            let names = format!("names AdmissionCheck {}, which", rule.name);
            let Some(stored) = self.catalog.checks.get(&Key::new("", &rule.name)) else {
                return Some(Inactivity::new(
                    InactiveReason::AdmissionCheckNotFound,
                    format!("{names} does not exist"),
                ));
            };
            let check = stored.spec.as_ref().ok();
            match check.and_then(|check| check.unsupported) {
                Some(feature) => Some(unsupported_feature(&format!("{names} asks for"), feature)),
                None if check.is_some_and(|check| check.is_active) => None,
                None => Some(Inactivity::new(
                    InactiveReason::AdmissionCheckInactive,
                    format!("{names} is not Active{}", check.map_or("", |it| &it.remark)),
                )),
            }
        }))
    }
}

/// A flavor together with its Topology, if it names one. The error says what is wrong with that Topology.
fn topology_flavor(spec: &ResourceFlavorSpec, catalog: &Catalog) -> Result<Option<TopologyFlavor>, String> {
    let Some(name) = &spec.topology_name else { return Ok(None) };
    let stored = catalog.topologies.get(&Key::clusterwide(name)).ok_or(format!("Topology {name} does not exist"))?;
    let topology = stored.spec.as_ref().map_err(|_| format!("Topology {name} is unreadable"))?;
    let levels: Vec<_> = topology.levels.iter().map(|level| level.node_label.clone()).collect();
    let Some((_, upper)) = levels.split_last() else { return Err(format!("Topology {name} has no levels")) };
    if upper.iter().any(|level| *level == HOSTNAME_LABEL) || levels.iter().collect::<BTreeSet<_>>().len() < levels.len()
    {
        return Err(format!("Topology {name} repeats a level, or has a level below {HOSTNAME_LABEL}"));
    }
    let (node_labels, tolerations) = (spec.node_labels.clone(), spec.tolerations.clone());
    Ok(Some(TopologyFlavor { topology: name.clone(), levels, node_labels, tolerations }))
}

/// The inactivity of a queue that needs a feature which berth lacks. `asks` is the start of the message.
fn unsupported_feature(asks: &str, feature: Feature) -> Inactivity {
    Inactivity::new(InactiveReason::UnsupportedFeature, format!("{asks} {feature}; berth does not implement that"))
}

/// Checks a ClusterQueue's resource groups and namespace selector.
fn validate(spec: &ClusterQueueSpec) -> Result<(), String> {
    let mut covered = BTreeSet::new();
    for group in &spec.resource_groups {
        if let Some(twice) = group.covered_resources.iter().find(|resource| !covered.insert(*resource)) {
            return Err(format!("{twice} is covered twice"));
        }
        let expected: BTreeSet<_> = group.covered_resources.iter().collect();
        for flavor in &group.flavors {
            if flavor.resources.iter().map(|quota| &quota.name).collect::<BTreeSet<_>>() != expected {
                return Err(format!("flavor {} does not list exactly the coveredResources of its group", flavor.name));
            }
        }
    }
    spec.namespace_selector.iter().try_for_each(selector::validate).map_err(|why| format!("namespaceSelector: {why}"))
}

/// The node of a queue or cohort in the quota tree, and the first invalid quantity in its spec. An invalid quantity
/// counts as 0, which grants the least.
fn quota_node_spec(
    name: &Name,
    groups: &[ResourceGroup],
    sharing: Option<&FairSharing>,
) -> (QuotaNodeSpec, Option<String>) {
    let mut spec_error = None;
    let mut read = |field: &dyn Fn() -> String, text: &QuantityText| {
        not_negative(text).unwrap_or_else(|problem| {
            spec_error.get_or_insert_with(|| format!("{}: {problem}", field()));
            Quantity::default()
        })
    };
    let mut quotas = BTreeMap::new();
    for flavor in groups.iter().flat_map(|group| &group.flavors) {
        for resource_quota in &flavor.resources {
            let flavor_resource = FlavorResource { flavor: flavor.name.clone(), resource: resource_quota.name.clone() };
            let mut limit = |field, text| {
                let amount =
                    amount(&flavor_resource.resource, read(&|| format!("{field} for {flavor_resource}"), text));
                if amount >= TOO_LARGE { UNLIMITED } else { amount }
            };
            let quota = Quota {
                nominal: limit("nominalQuota", &resource_quota.nominal_quota),
                borrowing_limit: resource_quota.borrowing_limit.as_ref().map(|text| limit("borrowingLimit", text)),
                lending_limit: resource_quota.lending_limit.as_ref().map(|text| limit("lendingLimit", text)),
            };
            quotas.insert(flavor_resource, quota);
        }
    }
    let weight = sharing.and_then(|sharing| sharing.weight.as_ref());
    let weight = weight.map_or(1.0, |text| read(&|| "fairSharing.weight".into(), text).to_float());
    (QuotaNodeSpec { name: name.clone(), is_queue: true, weight, quotas }, spec_error)
}

/// A LocalQueue's weight in admission fair sharing. The error says what is wrong with it.
pub(crate) fn local_queue_weight(spec: &LocalQueueSpec) -> Result<f64, String> {
    let weight = spec.fair_sharing.as_ref().and_then(|sharing| sharing.weight.as_ref());
    weight.map_or(Ok(1.0), |text| {
        not_negative(text).map(Quantity::to_float).map_err(|why| format!("fairSharing.weight: {why}"))
    })
}

fn not_negative(text: &QuantityText) -> Result<Quantity, String> {
    let quantity = Quantity::try_from(text).map_err(|error| error.to_string())?;
    if quantity.is_negative() { Err(format!("{quantity} is negative")) } else { Ok(quantity) }
}

/// The ClusterQueue that a LocalQueue points at. The error is why the LocalQueue is inactive.
pub(crate) fn active_queue_behind<'a>(
    local_queue: &Key,
    catalog: &Catalog,
    queues: &'a ClusterQueues,
) -> Result<&'a ClusterQueue, Inactivity> {
    let stored = catalog
        .local_queues
        .get(local_queue)
        .ok_or_else(|| Inactivity::new(InactiveReason::NotFound, "does not exist"))?;
    let spec = stored
        .spec
        .as_ref()
        .map_err(|why| Inactivity::new(InactiveReason::InvalidSpec, format!("is invalid: {why}")))?;
    if spec.stop_policy != StopPolicy::None || stored.object_state.is_deleting {
        return Err(Inactivity::new(InactiveReason::Stopped, "is stopped"));
    }
    local_queue_weight(spec)
        .map_err(|why| Inactivity::new(InactiveReason::InvalidSpec, format!("is invalid: {why}")))?;
    let behind = |reason, what: &str| {
        Inactivity::new(reason, format!("points at ClusterQueue {}, which {what}", spec.cluster_queue))
    };
    match queues.by_name.get(&spec.cluster_queue) {
        None => Err(behind(InactiveReason::ClusterQueueDoesNotExist, "does not exist")),
        Some(ClusterQueue { inactivity: Some(problem), .. }) => {
            Err(behind(InactiveReason::ClusterQueueIsInactive, &problem.message))
        }
        Some(queue) => Ok(queue),
    }
}
