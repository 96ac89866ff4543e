//! How each kind of job is read. A file gives one or more rows for the registry.

pub(crate) mod app_wrapper;
pub(crate) mod batch;
mod correction;
pub(crate) mod jobset;
pub(crate) mod kubeflow;
pub(crate) mod ray;
mod ray_cluster_spec;
pub(crate) mod spark;
pub(crate) mod train_job;
