//! One Workload: what is kept of it, what it asks for, and how its status moves.

mod demand;
mod draft;
mod life;
mod limits;
mod record;
mod salvage;

pub(crate) use self::demand::{Constraints, Demand, PodSet, PodShape, RuntimeClassRecord, SetDemand, Surroundings};
pub(crate) use self::draft::{Draft, Eviction};
pub(crate) use self::life::{Circumstances, advance, is_hold_temporary, requeue, retrying_checks};
pub(crate) use self::limits::Limits;
pub(crate) use self::record::Status;
pub use self::record::WorkloadRecord;
