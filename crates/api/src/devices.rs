//! The objects of dynamic resource allocation (DRA), as far as they decide how many devices a pod gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::meta::{Kind, KindInfo, Metadata, objects};
use crate::scalar::null_as_default;
use crate::{Name, QuantityText};

const API_VERSION: &str = "resource.k8s.io/v1";

pub const CLAIM_TEMPLATE: Kind = &KindInfo::namespaced(API_VERSION, "ResourceClaimTemplate", "resourceclaimtemplates");
pub const DEVICE_CLASS: Kind = &KindInfo::cluster_scoped(API_VERSION, "DeviceClass", "deviceclasses");
pub const RESOURCE_SLICE: Kind = &KindInfo::cluster_scoped(API_VERSION, "ResourceSlice", "resourceslices");
pub const DEVICE_KINDS: [Kind; 3] = [CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_SLICE];

/// The start of the extended resource that every DeviceClass has. The class's name follows it.
pub const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

objects!(ResourceClaimTemplate, DeviceClass, ResourceSlice);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimTemplate {
    pub metadata: Metadata,
    pub spec: ResourceClaimTemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimTemplateSpec {
    pub spec: ResourceClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: Vec<DeviceRequest>,
}

/// A request for devices. One without `exactly` has `firstAvailable`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRequest {
    pub name: Name,
    pub exactly: Option<ExactDeviceRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactDeviceRequest {
    pub device_class_name: Name,
    #[serde(deserialize_with = "null_as_default")]
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: Option<Name>,
    pub count: Option<i64>,
    #[serde(deserialize_with = "null_as_default")]
    pub admin_access: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: CelDeviceSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CelDeviceSelector {
    pub expression: Arc<str>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub metadata: Metadata,
    pub spec: DeviceClassSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    #[serde(deserialize_with = "null_as_default")]
    pub selectors: Vec<DeviceSelector>,
    pub extended_resource_name: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub metadata: Metadata,
    pub spec: ResourceSliceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSliceSpec {
    pub driver: Name,
    pub pool: ResourcePool,
    #[serde(deserialize_with = "null_as_default")]
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourcePool {
    pub name: Name,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: Name,
    #[serde(deserialize_with = "null_as_default")]
    pub attributes: BTreeMap<Name, DeviceAttribute>,
    #[serde(deserialize_with = "null_as_default")]
    pub capacity: BTreeMap<Name, DeviceAmount>,
    #[serde(deserialize_with = "null_as_default")]
    pub consumes_counters: Vec<CounterConsumption>,
    #[serde(deserialize_with = "null_as_default")]
    pub allow_multiple_allocations: bool,
}

/// An attribute of a device. One of its fields is set, unless it has a type that berth does not know.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceAttribute {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<Name>,
    pub version: Option<Name>,
}

/// A capacity or a counter.
#[derive(Clone, Debug, Deserialize)]
pub struct DeviceAmount {
    pub value: QuantityText,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CounterConsumption {
    #[serde(deserialize_with = "null_as_default")]
    pub counters: BTreeMap<Name, DeviceAmount>,
}
