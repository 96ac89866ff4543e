//! Runs Volcano Jobs: their pods, their lifecycle policies and their status.
//!
//! [`Engine`] is told what the watches see and how requests ended, and says what to send next.

#![forbid(unsafe_code)]

mod companion;
mod engine;
mod gang;
mod incident;
mod index_set;
mod machine;
mod member;
mod memory;
mod names;
mod plan;
mod plugins;
mod pod;
mod policy;
mod record;
mod restore;
mod roster;
mod status;
mod validation;

pub use companion::{Companion, Step};
pub use engine::{Action, Engine, Input, Request, Scheduler, Settings, Ticket, Trouble};
pub use member::Member;
pub use names::JOB_NAME;
pub use plugins::KeyPair;
pub use record::JobRecord;
