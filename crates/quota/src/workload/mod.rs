//! One Workload: what is kept of it, what it asks for, and how its status moves.

mod draft;
mod life;
mod limits;
mod record;
mod requests;
mod salvage;

pub(crate) use self::draft::{Draft, Eviction};
pub(crate) use self::life::{QueuePolicies, advance, is_hold_temporary, requeue, retrying_checks};
pub(crate) use self::limits::Limits;
pub(crate) use self::record::Status;
pub use self::record::WorkloadRecord;
pub(crate) use self::requests::{
    Constraints, PodSet, PodSetRequests, PodShape, RequestDefaults, RuntimeClassRecord, TotalRequests,
};
