//! How each kind of job is read. A file gives one or more rows for the registry.

pub(crate) mod batch;
pub(crate) mod jobset;
pub(crate) mod kubeflow;
pub(crate) mod ray;
mod ray_cluster_spec;
