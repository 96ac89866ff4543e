//! What quota charges for one claim that is made from a ResourceClaimTemplate.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::devices::{DEVICE_CLASS, DeviceRequest, ExactDeviceRequest, RESOURCE_SLICE};
use berth_api::meta::Key;
use berth_core::quantity::{Notation, Quantity};
use berth_core::requests::Quantities;
use berth_workload::pending_reason::PendingReason::{self, DevicesMissing, DevicesUncountable};
use berth_workload::resource_rules::{CounterSource, ResourceRules, add};

use crate::inventory::Inventory;
use crate::matching::{Found, Search, SelectorCache};
use crate::records::{Property, TemplateRecord};

/// A request whose devices can be counted.
struct Request<'a> {
    /// Where it is, for messages.
    place: String,
    exactly: &'a ExactDeviceRequest,
    count: usize,
}

/// What one claim from the template `name` is charged. The error says why that cannot be told, or why no pod could have
/// the claim.
pub(crate) fn charge(
    name: &str,
    TemplateRecord(requests): &TemplateRecord,
    inventory: &Inventory,
    rules: &ResourceRules,
    cache: &mut SelectorCache,
) -> Result<Quantities, PendingReason> {
    let unreadable = |why| DevicesUncountable(format!("ResourceClaimTemplate {name} cannot be read: {why}"));
    let requests = requests.as_ref().map_err(unreadable)?.iter().map(|request| Request::of(name, request, rules));
    let requests = requests.collect::<Result<Vec<_>, _>>()?;
    let mut search = Search::new(cache, inventory.slices.values().map(|slice| slice.devices.len()).sum());
    check_selected_devices_exist(name, &requests, inventory, &mut search)?;
    let mut amounts = Quantities::new();
    for request in &requests {
        let count = Quantity::from_units(request.count.try_into().unwrap_or(i64::MAX), Notation::Decimal);
        for mapping in rules.mappings_of(&request.exactly.device_class_name) {
            if mapping.counters.is_empty() {
                add(&mut amounts, &mapping.resource, count);
            }
            for counter in &mapping.counters {
                add(
                    &mut amounts,
                    &mapping.resource,
                    request.largest_use(counter, inventory, &mut search)?.times(count),
                );
            }
        }
    }
    Ok(amounts)
}

/// Checks that the cluster has enough devices for the requests that have selectors: for each, and for all together.
/// Quota would otherwise be held for pods that can never run.
fn check_selected_devices_exist(
    template: &str,
    requests: &[Request],
    inventory: &Inventory,
    search: &mut Search,
) -> Result<(), PendingReason> {
    let selective = requests.iter().filter(|request| !request.exactly.selectors.is_empty());
    let total = selective.clone().fold(0_usize, |total, request| total.saturating_add(request.count));
    let mut all = BTreeSet::new();
    for request in selective {
        let found = search.find(&request.selectors(inventory)?, &inventory.slices, total);
        let found = request.enough(found)?;
        all.extend(found.into_iter().map(|((slice, _), index)| (slice, index)));
    }
    if all.len() < total {
        return Err(DevicesMissing(format!(
            "the requests of ResourceClaimTemplate {template} select {total} devices together, and only {} match",
            all.len()
        )));
    }
    Ok(())
}

impl<'a> Request<'a> {
    fn of(template: &str, request: &'a DeviceRequest, rules: &ResourceRules) -> Result<Self, PendingReason> {
        let place = format!("request {} of ResourceClaimTemplate {template}", request.name);
        let refusal = |why: &str| DevicesUncountable(format!("{place} {why}"));
        let exactly = request.exactly.as_ref().ok_or_else(|| refusal("must use exactly, and not firstAvailable"))?;
        if exactly.admin_access {
            return Err(refusal("asks for adminAccess"));
        }
        if let Some(mode) = exactly.allocation_mode.as_ref().filter(|mode| !["", "ExactCount"].contains(&mode.as_str()))
        {
            return Err(refusal(&format!("has the allocationMode {mode}, and not ExactCount")));
        }
        let class = &exactly.device_class_name;
        if rules.mappings_of(class).next().is_none() {
            return Err(refusal(&format!("is for DeviceClass {class}, which resources.deviceClassMappings lacks")));
        }
        let count = usize::try_from(exactly.count.unwrap_or(1)).map_err(|_| refusal("has a negative count"))?;
        Ok(Self { place, exactly, count: count.max(1) })
    }

    /// The selectors of its class, and then its own.
    fn selectors(&self, inventory: &'a Inventory) -> Result<Vec<&'a Arc<str>>, PendingReason> {
        [DEVICE_CLASS, RESOURCE_SLICE].into_iter().try_for_each(|kind| inventory.require(kind))?;
        let name = &self.exactly.device_class_name;
        let missing = || DevicesMissing(format!("{} is for DeviceClass {name}, which does not exist", self.place));
        let class = inventory.classes.get(&Key::clusterwide(name)).ok_or_else(missing)?;
        Ok(class.spec.selectors.iter().chain(&self.exactly.selectors).map(|it| &it.cel.expression).collect())
    }

    /// The result of a search, if it has as many devices as the request asks for.
    fn enough<'s>(&self, found: Result<Vec<Found<'s>>, String>) -> Result<Vec<Found<'s>>, PendingReason> {
        let Self { place, count, .. } = self;
        match found {
            Err(why) => Err(DevicesUncountable(format!("for {place}, {why}"))),
            Ok(found) if found.len() >= *count => Ok(found),
            Ok(found) => Err(DevicesMissing(format!("{place} has the count {count}, and only {} match", found.len()))),
        }
    }

    /// The most that any device which it could be given uses of a counter, rounded up.
    fn largest_use(
        &self,
        counter: &CounterSource,
        inventory: &'a Inventory,
        search: &mut Search,
    ) -> Result<Quantity, PendingReason> {
        let selectors: Vec<_> = [&counter.selector].into_iter().chain(self.selectors(inventory)?).collect();
        let found = self.enough(search.find(&selectors, inventory.current_slices(&counter.driver), usize::MAX))?;
        let uses = found.into_iter().flat_map(|((_, slice), index)| &slice.devices[index].counters);
        let (place, name, mut largest) = (&self.place, &counter.name, None);
        for (_, used) in uses.filter(|(it, _)| it == name) {
            let Property::Quantity(used) = used else {
                return Err(DevicesUncountable(format!("a device for {place} has a malformed counter {name}")));
            };
            largest = largest.max(Some(used.units().max(0)));
        }
        let largest = largest.ok_or_else(|| DevicesMissing(format!("no device for {place} has the counter {name}")))?;
        Ok(Quantity::from_units(largest, Notation::Binary))
    }
}
