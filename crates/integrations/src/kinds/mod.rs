//! How each kind of job is read. A file gives one or more rows for the registry.

pub(crate) mod batch;
pub(crate) mod jobset;
pub(crate) mod pytorch_job;
