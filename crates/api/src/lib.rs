//! Wire types of the API groups that berth speaks. They hold only the fields that berth reads or writes, and no rules.

#![forbid(unsafe_code)]

pub mod autoscaling;
pub mod batch;
pub mod cleanup;
pub mod cluster;
pub mod crd;
pub mod devices;
mod document;
pub mod frameworks;
pub mod jobset;
pub mod karmada;
pub mod kueue;
pub mod ledger;
pub mod meta;
mod name;
pub mod node;
pub mod pod;
pub mod review;
mod scalar;
pub mod tenant;
mod verbatim;
pub mod volcano;

pub use document::Document;
pub use name::Name;
pub use scalar::{QuantityText, Time};
pub use verbatim::Verbatim;

/// Fields that berth does not know, carried so that a rewrite does not lose them.
pub type UnknownFields = serde_json::Map<String, serde_json::Value>;
