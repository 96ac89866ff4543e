//! What is reported of queues, cohorts, flavors and checks: their status, their finalizer and their metrics.

pub(crate) mod metrics;
pub(crate) mod reports;
mod status;
