//! Runs Volcano Jobs: their pods, their lifecycle policies and their status.
//!
//! [`Engine`] is told what the watches see and how requests ended, and says what to send next.

#![forbid(unsafe_code)]

mod auxiliary;
mod engine;
mod gang;
mod index_set;
mod job_pods;
mod job_record;
mod job_spec;
mod names;
mod plugins;
mod pod_manifest;
mod pod_record;
mod policy;
mod restore;
mod state_machine;
mod status;
mod stored_state;
mod trigger;
mod validation;

pub use auxiliary::{AuxiliaryObject, EnsureStep};
pub use engine::{Action, CreationError, Engine, Input, Request, RequestHandle, Scheduler, Settings};
pub use job_record::JobRecord;
pub use names::JOB_NAME;
pub use plugins::KeyPair;
pub use pod_record::PodRecord;
