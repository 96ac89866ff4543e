//! Decides when finished work is deleted.

#![forbid(unsafe_code)]

mod catalog;
mod engine;
mod hold;
mod labels;
mod managers;
mod native;
mod policy;
mod record;
mod verdict;

pub use catalog::Watched;
pub use engine::{Action, Deletion, Engine, Fate, Figure, Settings};
pub use policy::Policy;
pub use record::Record;
pub use verdict::{Clock, Rule, Standing};
