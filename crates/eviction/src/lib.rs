//! Decides when the copy on an evicted cluster may go. Removing a task from its binding is what deletes that copy.

#![forbid(unsafe_code)]

mod assessment;
mod copy;
mod docket;
mod evictions;
mod flags;
mod replacement;
mod verdict;

pub use assessment::{Assessment, Edit, Edited};
pub use docket::{Docket, HeldTasks, Id, Record, Settled};
pub use evictions::{Evictions, Mode, Settings};
pub use flags::{AssessmentFlags, ConflictingFlags};
pub use verdict::{Cause, Verdict, Wait};
