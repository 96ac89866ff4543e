//! Decides when the copy on an evicted cluster may go. Removing a task from its binding is what deletes that copy.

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
