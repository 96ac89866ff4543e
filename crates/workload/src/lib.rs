//! Kueue's Workload: what is kept of one, and how its status changes.
//!
//! Job integrations and admission share nothing else. This crate knows no kind of job and no scheduler. What each of
//! the two may know of the other is in [`contract`].

#![forbid(unsafe_code)]

pub mod action;
pub mod conditions;
pub mod contract;
pub mod draft;
pub mod features;
pub mod hold;
pub mod interner;
pub mod limits;
pub mod mention;
pub mod pending_reason;
pub mod pod_sets;
pub mod preemption_chain;
pub mod record;
pub mod requests;
pub mod resource_rules;
pub mod resources;
pub mod salvage;
pub mod set_link;
pub mod slice;
pub mod store;
pub mod stored_decisions;
pub mod topology;
pub mod transitions;
