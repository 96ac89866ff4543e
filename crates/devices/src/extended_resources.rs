//! The devices that a pod asks for as extended resources, without a claim of its own.

use berth_core::quantity::Quantity;
use berth_core::requests::PodResources;
use berth_workload::pending_reason::PendingReason;
use berth_workload::resource_rules::{DeviceCharge, ResourceRules, add};

use crate::inventory::Inventory;

/// What a pod is charged for those of its extended resources that a DeviceClass serves. They are summed as any other
/// request is, so a sidecar's devices add to those of the containers.
pub(crate) fn charge(
    pod: &PodResources,
    inventory: &Inventory,
    rules: &ResourceRules,
) -> Result<DeviceCharge, PendingReason> {
    let mut charge = DeviceCharge::default();
    let requests = pod.requests();
    for (resource, count) in requests.iter().filter(|(it, count)| it.contains('/') && **count > Quantity::default()) {
        let Some(class) = inventory.class_behind(resource)? else { continue };
        let refusal =
            |why: &str| PendingReason::DevicesUncountable(format!("{resource} is DeviceClass {class}, {why}"));
        if !pod.containers().filter_map(|container| container.requests.get(resource)).all(|each| each.is_whole()) {
            return Err(refusal("and a container requests a fraction of a device"));
        }
        let mapping = rules.mappings_of(class).next();
        if mapping.is_some_and(|mapping| !mapping.counters.is_empty()) {
            return Err(refusal("which is charged by counters. Ask for it with a ResourceClaimTemplate"));
        }
        add(&mut charge.amounts, mapping.map_or(resource, |mapping| &mapping.resource), *count);
        charge.extended_resources.push(resource.clone());
    }
    Ok(charge)
}
