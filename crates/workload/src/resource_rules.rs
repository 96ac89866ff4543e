//! The rules that say what quota charges for a pod's requests: the section `resources` of Kueue's configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::devices::CLASS_RESOURCE_PREFIX;
use berth_core::quantity::Quantity;
use berth_core::requests::Quantities;

/// The name that stands for all of a pod's claims, where work outside quota is counted.
pub const CLAIMS: &str = "resource.k8s.io/claims";

/// Which resources quota leaves out, and which it counts as others. By default each is charged as it is requested.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceRules {
    /// The prefixes of the resources that quota ignores.
    pub excluded_prefixes: Vec<String>,
    /// The transformations, by their input.
    pub transformations: BTreeMap<Name, Transformation>,
    /// Whether a resource that a ClusterQueue does not cover is free there: `quotaCheckStrategy: IgnoreUndeclared`.
    pub ignores_undeclared: bool,
    pub device_class_mappings: Vec<DeviceClassMapping>,
}

/// The resource as which the devices of some DeviceClasses are charged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClassMapping {
    pub resource: Name,
    pub classes: Vec<Name>,
    /// The counters that are charged in place of the number of devices, if any are.
    pub counters: Vec<CounterSource>,
}

/// A counter that the partitions of a device use up, such as its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterSource {
    pub name: Name,
    pub driver: Name,
    /// The CEL expression that selects the driver's devices to which it applies.
    pub selector: Arc<str>,
}

/// What the devices of one pod are charged.
#[derive(Debug, Default)]
pub struct DeviceCharge {
    pub amounts: Quantities,
    /// The extended resources that ask for some of those devices, and so are not charged again.
    pub extended_resources: Vec<Name>,
}

/// What is charged for each unit of one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transformation {
    /// Whether the outputs are charged in place of the input, and not beside it.
    pub replaces_input: bool,
    /// The amounts for each unit. One that is negative lowers the outputs of other transformations.
    pub outputs: Quantities,
    /// The resource by whose request the outputs are multiplied, if a pod has one.
    pub multiply_by: Option<Name>,
}

impl ResourceRules {
    /// What is charged for the requests of one pod. Neither outputs nor devices are transformed.
    pub fn charge(&self, mut requests: Quantities, devices: DeviceCharge) -> Quantities {
        requests.retain(|resource, _| !self.is_excluded(resource));
        let mut outputs = Quantities::new();
        for (input, transformation) in &self.transformations {
            let Some(requested) = requests.get(input) else { continue };
            let multiplier = transformation.multiply_by.as_ref().and_then(|resource| requests.get(resource));
            let units = multiplier.map_or(*requested, |multiplier| requested.times(*multiplier));
            transformation.outputs.iter().for_each(|(output, each)| add(&mut outputs, output, units.times(*each)));
        }
        requests.retain(|resource, _| {
            self.replacement(resource).is_none() && !devices.extended_resources.contains(resource)
        });
        for (output, total) in outputs.into_iter().chain(devices.amounts) {
            add(&mut requests, &output, total.max(Quantity::default()));
        }
        requests
    }

    /// Whether any DeviceClass is mapped. If none is, nothing of DRA needs to be read.
    pub fn maps_devices(&self) -> bool {
        !self.device_class_mappings.is_empty()
    }

    /// The mappings that name a DeviceClass. There are several only if each charges another counter.
    pub fn mappings_of<'a>(&'a self, class: &'a str) -> impl Iterator<Item = &'a DeviceClassMapping> + Clone {
        self.device_class_mappings.iter().filter(move |mapping| mapping.classes.iter().any(|name| *name == class))
    }

    /// The transformation whose outputs are charged in place of a resource, if there is one.
    pub fn replacement(&self, resource: &Name) -> Option<&Transformation> {
        self.transformations.get(resource).filter(|transformation| transformation.replaces_input)
    }

    /// Whether the charge of a resource may include something else, and so does not say what a pod may request of it.
    pub fn is_derived(&self, resource: &Name) -> bool {
        self.transformations.values().any(|transformation| transformation.outputs.contains_key(resource))
            || self.device_class_mappings.iter().any(|mapping| mapping.resource == *resource)
    }

    /// Whether an admission may lack a resource that its pods request.
    pub fn may_leave_out(&self, resource: &Name) -> bool {
        let may_be_mapped = self.maps_devices() && resource.contains('/');
        self.ignores_undeclared || may_be_mapped || self.is_excluded(resource) || self.replacement(resource).is_some()
    }

    /// The other resources whose request can raise the charge of `charged`. They include [`CLAIMS`], but not the
    /// `extendedResourceName` of a DeviceClass, which only that class knows.
    pub fn sources_of<'a>(&'a self, charged: &'a Name) -> impl Iterator<Item = Name> + 'a {
        let raises = |it: &Transformation| it.outputs.get(charged).is_some_and(|each| *each > Quantity::default());
        let inputs = self.transformations.iter().filter(move |(input, it)| raises(it) && !self.is_excluded(input));
        let inputs = inputs.flat_map(|(input, transformation)| [input].into_iter().chain(&transformation.multiply_by));
        let classes =
            self.device_class_mappings.iter().filter(move |it| it.resource == *charged).flat_map(|it| &it.classes);
        let of_class = |class: &Name| [CLAIMS, format!("{CLASS_RESOURCE_PREFIX}{class}").as_str()].map(Name::from);
        inputs.cloned().chain(classes.flat_map(of_class))
    }

    fn is_excluded(&self, resource: &Name) -> bool {
        self.excluded_prefixes.iter().any(|prefix| resource.starts_with(prefix.as_str()))
    }
}

/// Adds to the total of one resource.
pub fn add(totals: &mut Quantities, resource: &Name, more: Quantity) {
    let total = totals.entry(resource.clone()).or_default();
    *total = total.saturating_add(more);
}
