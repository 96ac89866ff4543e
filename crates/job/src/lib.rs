//! Runs Volcano Jobs: their pods, their lifecycle policies and their status.
//!
//! [`Engine`] is told what the watches see and how requests ended, and says what to send next.

#![forbid(unsafe_code)]

mod auxiliary;
mod defaults;
mod engine;
mod gang;
mod index_set;
mod job_pods;
mod job_record;
mod job_spec;
mod limits;
mod names;
mod next_status;
mod plugins;
mod pod_draft;
mod pod_manifest;
mod pod_record;
mod policy;
mod restore;
mod settings;
mod state_machine;
mod status;
mod stored_state;
mod trigger;
mod validation;
mod waiting;

pub use auxiliary::{AuxiliaryObject, EnsureStep};
pub use engine::{Action, Engine, Input, Request, RequestHandle};
pub use job_record::JobRecord;
pub use names::JOB_NAME;
pub use plugins::KeyPair;
pub use pod_record::PodRecord;
pub use settings::{Scheduler, Settings};
pub use waiting::CreationError;
