//! The decisions of berth-eviction: when the copy on an evicted cluster may be deleted. Karmada deletes that copy once
//! its task is removed from the binding.

#![forbid(unsafe_code)]

mod assessment;
mod copy;
mod decision;
mod engine;
mod evictions;
mod flags;
mod replacement;

pub use assessment::{Assessment, Edit, EditedTask};
pub use decision::{KeepReason, ReleaseCause, TaskDecision};
pub use engine::{Engine, HeldTasks, Id, PatchResult, Record};
pub use evictions::{Evictions, Mode, Settings};
pub use flags::{AssessmentFlags, ConflictingFlags};
