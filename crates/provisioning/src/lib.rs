//! The controller of the admission checks that ask the cluster autoscaler for nodes, with ProvisioningRequests.
//!
//! It knows neither the scheduler nor any kind of job. It reads a Workload's reservation, and answers in the Workload's
//! check state, as any other check's controller would. Start reading at [`Provisioner`].

#![forbid(unsafe_code)]

mod activity;
mod blueprint;
mod check_state;
mod inventory;
mod names;
mod order;
mod progress;
mod provisioner;
mod reconciler;
mod records;
mod task;

pub use inventory::{Availability, WorkloadView};
pub use provisioner::Provisioner;
pub use records::{WATCHED_KINDS, WatchedChange};
pub use task::{Task, TaskResult};
