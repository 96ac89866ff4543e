//! The decisions of berth-ttl: when finished work is deleted.

#![forbid(unsafe_code)]

mod catalog;
mod decision;
mod deletion;
mod engine;
mod hold;
mod labels;
mod managers;
mod namespace_rules;
mod native;
mod policy;
mod record;

pub use catalog::Watched;
pub use decision::{CleanupState, Clock, Rule};
pub use deletion::Deletion;
pub use engine::{Action, CountKey, Engine, Explanation, Settings};
pub use namespace_rules::{CleanerScope, NamespaceRules, policy_for_namespace};
pub use policy::Policy;
pub use record::Record;
