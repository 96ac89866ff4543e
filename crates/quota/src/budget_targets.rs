//! Whether the queue, resource and flavor that a Budget names exist.

use std::collections::BTreeSet;

use berth_admission::Catalog;
use berth_api::Name;
use berth_api::ledger::BudgetSpec;
use berth_api::meta::Key;
use berth_ledger::MissingTarget;

/// The ClusterQueue that a Budget names, or those that its LocalQueues point at. There is at least one.
pub(crate) fn budgeted_queues(spec: &BudgetSpec, catalog: &Catalog) -> Result<BTreeSet<Name>, MissingTarget> {
    let not_found = |message| MissingTarget { reason: "QueueNotFound", message };
    if let Some(namespace) = &spec.namespace {
        let from_first = catalog.local_queues.range(Key::new(namespace, "")..).map(|(key, _)| key);
        let own = from_first.take_while(|key| key.namespace == *namespace);
        let queues: BTreeSet<_> = own.filter_map(|key| catalog.cluster_queue_of(key).cloned()).collect();
        return match queues.is_empty() {
            true => Err(not_found(format!("Namespace {namespace} has no LocalQueue"))),
            false => Ok(queues),
        };
    }
    let Some(local) = &spec.local_queue else { return Ok([spec.cluster_queue.clone().unwrap_or_default()].into()) };
    let key = Key::new(&local.namespace, &local.name);
    catalog.cluster_queue_of(&key).map(|queue| [queue.clone()].into()).ok_or_else(|| {
        let what = if catalog.local_queues.contains_key(&key) { "cannot be read" } else { "does not exist" };
        not_found(format!("LocalQueue {key} {what}"))
    })
}

/// Checks that one of the Budget's ClusterQueues exists, and offers its resource and flavor.
pub(crate) fn check_queue(spec: &BudgetSpec, catalog: &Catalog) -> Result<(), MissingTarget> {
    let mut missing = None::<MissingTarget>;
    for name in budgeted_queues(spec, catalog)? {
        let Err(lack) = check_offer(&name, spec, catalog) else { return Ok(()) };
        missing = Some(match missing {
            Some(earlier) => MissingTarget { message: format!("{}; {}", earlier.message, lack.message), ..earlier },
            None => lack,
        });
    }
    missing.map_or(Ok(()), Err)
}

fn check_offer(name: &Name, spec: &BudgetSpec, catalog: &Catalog) -> Result<(), MissingTarget> {
    let no_queue = |what| MissingTarget { reason: "QueueNotFound", message: format!("ClusterQueue {name} {what}") };
    let stored = catalog.cluster_queues.get(&Key::clusterwide(name)).ok_or_else(|| no_queue("does not exist"))?;
    let groups = &stored.spec.as_ref().map_err(|_| no_queue("cannot be read"))?.resource_groups;
    let listed = |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
    let resource = &spec.resource;
    let Some(group) = groups.iter().find(|group| group.covered_resources.contains(resource)) else {
        let covered = listed(groups.iter().flat_map(|it| &it.covered_resources).map(Name::as_str).collect());
        let message = format!("ClusterQueue {name} has no resource {resource:?}. It has: {covered}");
        return Err(MissingTarget { reason: "ResourceNotFound", message });
    };
    match &spec.flavor {
        Some(flavor) if !group.flavors.iter().any(|offered| offered.name == *flavor) => {
            let offered = listed(group.flavors.iter().map(|it| it.name.as_str()).collect());
            let message = format!("ClusterQueue {name} has no flavor {flavor:?} for {resource}. It has: {offered}");
            Err(MissingTarget { reason: "FlavorNotFound", message })
        }
        _ => Ok(()),
    }
}

/// As [`check_queue`], and also that the ResourceFlavor exists. It is for an engine that watches flavors.
pub(crate) fn check_queue_and_flavor(spec: &BudgetSpec, catalog: &Catalog) -> Result<(), MissingTarget> {
    check_queue(spec, catalog)?;
    match &spec.flavor {
        Some(flavor) if !catalog.flavors.contains_key(&Key::clusterwide(flavor)) => {
            Err(MissingTarget { reason: "FlavorNotFound", message: format!("ResourceFlavor {flavor} does not exist") })
        }
        _ => Ok(()),
    }
}
