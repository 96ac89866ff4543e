//! What is kept of a ResourceClaimTemplate, a DeviceClass and a ResourceSlice.

use berth_api::devices::{
    self, CLAIM_TEMPLATE, DEVICE_CLASS, DeviceAmount, DeviceAttribute, DeviceClass, DeviceClassSpec, DeviceRequest,
    RESOURCE_SLICE, ResourceClaimTemplate, ResourcePool, ResourceSlice,
};
use berth_api::meta::{Key, Kind, Undecodable};
use berth_api::{Name, Time, Verbatim};
use berth_core::quantity::Quantity;
use jiff::Timestamp;

/// The record of an object of any of the three kinds.
#[derive(Clone, Debug)]
pub enum DeviceRecord {
    Template(Key, TemplateRecord),
    Class(Key, ClassRecord),
    Slice(Key, SliceRecord),
}

/// The requests of a ResourceClaimTemplate, or why it cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateRecord(pub(crate) Result<Vec<DeviceRequest>, String>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassRecord {
    pub(crate) created_at: Option<Timestamp>,
    pub spec: DeviceClassSpec,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SliceRecord {
    pub(crate) driver: Name,
    pub(crate) pool: ResourcePool,
    pub(crate) devices: Box<[Device]>,
}

/// One device of a slice. A name without a domain is in that of the driver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Device {
    pub name: Name,
    pub attributes: Box<[(Name, Property)]>,
    pub capacity: Box<[(Name, Property)]>,
    /// What it uses of each counter. A name comes once for each counter set that has it.
    pub counters: Box<[(Name, Property)]>,
    pub allows_multiple_allocations: bool,
}

/// The value of an attribute, a capacity or a counter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Property {
    Int(i64),
    Bool(bool),
    Text(Name),
    Version(Name),
    Quantity(Box<Quantity>),
    /// It is malformed, or of a type that berth does not know.
    Unreadable,
}

impl DeviceRecord {
    /// Reads an object from its text. `None` for any other kind.
    pub fn read(kind: Kind, object: &Verbatim) -> Option<Result<Self, Undecodable>> {
        Some(match kind {
            CLAIM_TEMPLATE => object.read().map(Self::of_template),
            DEVICE_CLASS => object.read().map(Self::of_class),
            RESOURCE_SLICE => object.read().map(Self::of_slice),
            _ => return None,
        })
    }

    pub fn of_template(ResourceClaimTemplate { metadata, spec }: ResourceClaimTemplate) -> Self {
        Self::Template(metadata.key(), TemplateRecord(Ok(spec.spec.devices.requests)))
    }

    pub fn of_class(DeviceClass { metadata, spec }: DeviceClass) -> Self {
        let created_at = metadata.creation_timestamp.as_ref().and_then(Time::get);
        Self::Class(metadata.key(), ClassRecord { created_at, spec })
    }

    pub fn of_slice(ResourceSlice { metadata, spec }: ResourceSlice) -> Self {
        let devices = spec.devices.into_iter().map(Device::from).collect();
        Self::Slice(metadata.key(), SliceRecord { driver: spec.driver, pool: spec.pool, devices })
    }
}

impl TemplateRecord {
    pub(crate) fn has_selectors(&self) -> bool {
        self.exact_requests().any(|request| !request.selectors.is_empty())
    }

    pub(crate) fn exact_requests(&self) -> impl Iterator<Item = &devices::ExactDeviceRequest> {
        self.0.iter().flatten().filter_map(|request| request.exactly.as_ref())
    }
}

impl From<devices::Device> for Device {
    fn from(device: devices::Device) -> Self {
        let amount = |(name, DeviceAmount { value }): (Name, DeviceAmount)| {
            (name, Quantity::try_from(&value).map_or(Property::Unreadable, |it| Property::Quantity(Box::new(it))))
        };
        Self {
            name: device.name,
            attributes: device.attributes.into_iter().map(|(name, value)| (name, value.into())).collect(),
            capacity: device.capacity.into_iter().map(amount).collect(),
            counters: device.consumes_counters.into_iter().flat_map(|it| it.counters).map(amount).collect(),
            allows_multiple_allocations: device.allow_multiple_allocations,
        }
    }
}

impl From<DeviceAttribute> for Property {
    fn from(DeviceAttribute { int, bool, string, version }: DeviceAttribute) -> Self {
        let known = int.map(Self::Int).or(bool.map(Self::Bool)).or(string.map(Self::Text));
        known.or(version.map(Self::Version)).unwrap_or(Self::Unreadable)
    }
}
