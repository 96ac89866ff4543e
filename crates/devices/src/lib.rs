//! Dynamic resource allocation (DRA): what quota charges for the devices that a pod claims.
//!
//! A [`DeviceCatalog`] keeps the ResourceClaimTemplates, DeviceClasses and ResourceSlices, and works out the charges. It
//! allocates nothing, and knows no queue.

#![forbid(unsafe_code)]

mod catalog;
mod claim;
mod extended_resources;
mod inventory;
mod matching;
mod records;
mod selector;

pub use catalog::{Affected, DeviceCatalog};
pub use records::{ClassRecord, DeviceRecord, SliceRecord, TemplateRecord};
pub use selector::check_selector;
