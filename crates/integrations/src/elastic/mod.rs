//! What is kept of elastic jobs and of their pods. The steps that act on it are in the reconciler's module `slices`.

pub(crate) mod job;
pub(crate) mod pod;
pub(crate) mod pod_index;
pub(crate) mod slice_object;
