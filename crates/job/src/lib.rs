//! The decisions of berth-job, which runs Volcano Jobs: their pods, their lifecycle policies and their status.
//!
//! [`Engine`] takes watch events and the results of requests, and returns the requests to send next. For each Job,
//! `trigger` derives policy events from the pods, and `state_machine` turns those and Commands into the next
//! `stored_state`. Only what is stored is acted on: `job_pods` says which pods to delete and to create, and
//! `next_status` shows it.

#![forbid(unsafe_code)]

mod auxiliary;
mod defaults;
mod engine;
mod gang;
mod index_set;
mod job_pods;
mod job_record;
mod job_spec;
mod kueue_pods;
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
mod ssh_secret;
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
pub use ssh_secret::{SecretDryRun, SshSecret};
pub use waiting::CreationError;
