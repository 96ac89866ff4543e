//! The list `resources.deviceClassMappings` of the Configuration file.

use berth_api::Name;
use berth_api::devices::DeviceSelector;
use berth_core::selector::{is_dns_label, is_subdomain, validate_key};
use berth_devices::check_selector;
use berth_workload::resource_rules::{CounterSource, DeviceClassMapping};
use berth_workload::resources::PODS;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::error::ConfigError;
use super::section::Section;

const KEY: &str = "deviceClassMappings";
const MOST_MAPPINGS: usize = 16;
const MOST_CLASSES: usize = 8;
const MOST_DRIVER_BYTES: usize = 63;

/// The field of an entry that is at fault, and what is wrong with it.
type Fault = (String, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: Name,
    device_class_names: Option<Vec<Name>>,
    sources: Option<Vec<Source>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    counter: Option<Counter>,
    capacity: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Counter {
    name: Name,
    driver: Name,
    device_selector: DeviceSelector,
}

pub(super) fn read(section: &mut Section) -> Result<Vec<DeviceClassMapping>, ConfigError> {
    let entries: Vec<Entry> = section.take(KEY)?.unwrap_or_default();
    if entries.len() > MOST_MAPPINGS {
        return Err(section.invalid(KEY, format!("must have at most {MOST_MAPPINGS} entries")));
    }
    let mut mappings = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let invalid = |(field, problem): Fault| section.invalid(&format!("{KEY}[{index}].{field}"), problem);
        mappings.push(mapping(entry, &mappings).map_err(invalid)?);
    }
    Ok(mappings)
}

fn mapping(entry: Entry, earlier: &[DeviceClassMapping]) -> Result<DeviceClassMapping, Fault> {
    let (resource, classes) = (entry.name, entry.device_class_names.unwrap_or_default());
    validate_key(&resource).map_err(|problem| ("name".into(), problem))?;
    if resource == PODS || earlier.iter().any(|mapping| mapping.resource == resource) {
        return Err(("name".into(), format!("{resource} counts something else already")));
    }
    if !(1..=MOST_CLASSES).contains(&classes.len()) {
        return Err(("deviceClassNames".into(), format!("must have from 1 to {MOST_CLASSES} names")));
    }
    let sources = entry.sources.into_iter().flatten().enumerate().map(|(index, source)| {
        counter(source).map_err(|(field, problem)| (format!("sources[{index}].{field}"), problem))
    });
    let counters = sources.collect::<Result<Vec<_>, _>>()?;
    for (index, class) in classes.iter().enumerate() {
        let fault = |problem: String| (format!("deviceClassNames[{index}]"), problem);
        validate_key(class).map_err(fault)?;
        if classes[..index].contains(class) {
            return Err(fault(format!("{class} is listed twice")));
        }
        // A class may be in several mappings only if each charges another counter.
        let conflicts = |other: &&DeviceClassMapping| {
            other.classes.contains(class)
                && counters.first().zip(other.counters.first()).is_none_or(|(own, other)| own.name == other.name)
        };
        if let Some(other) = earlier.iter().find(conflicts) {
            return Err(fault(format!("{class} is mapped to {} already", other.resource)));
        }
    }
    Ok(DeviceClassMapping { resource, classes, counters })
}

fn counter(source: Source) -> Result<CounterSource, Fault> {
    let fault = |field: &str, problem: &str| (field.to_owned(), problem.to_owned());
    if source.capacity.is_some() {
        return Err(fault(
            "capacity",
            "needs the feature gate KueueDRAIntegrationConsumableCapacity, which berth lacks",
        ));
    }
    let Counter { name, driver, device_selector } = source.counter.ok_or_else(|| fault("counter", "is missing"))?;
    if !is_dns_label(&name) {
        return Err(fault("counter.name", "must be a DNS label"));
    }
    if !is_subdomain(&driver) || driver.len() > MOST_DRIVER_BYTES {
        return Err(fault("counter.driver", "must be a DNS subdomain of at most 63 characters"));
    }
    let selector = device_selector.cel.expression;
    check_selector(&selector).map_err(|why| fault("counter.deviceSelector.cel.expression", &format!("it {why}")))?;
    Ok(CounterSource { name, driver, selector })
}
