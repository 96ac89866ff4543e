//! The scheduler: from what is reserved and what is pending, it decides what to admit and what to preempt.
//!
//! It reads no stored object and makes no write. Its caller keeps the [`cache::Cache`] current, and runs a
//! [`cycle::Cycle`] over each cohort tree in which something has changed. Start reading at those two.

pub(crate) mod cache;
mod capacity;
pub(crate) mod cluster_queue;
pub(crate) mod cycle;
pub(crate) mod diagnosis;
mod dirty_roots;
pub(crate) mod flavor_assignment;
mod headroom;
mod holdings;
mod pending_preemptions;
mod pending_queues;
pub(crate) mod preemption;
pub(crate) mod queue_place;
pub(crate) mod queue_usage;
pub(crate) mod quota_tree;
pub(crate) mod room_claim;
mod tournament;
pub(crate) mod workload;
