//! The limits on a Job's size. They bound the size of its state annotation.

pub(crate) const MAX_PODS: u32 = 50_000;
pub(crate) const MAX_TASKS: usize = 256;
