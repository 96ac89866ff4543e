//! What the watches tell the engine.

use berth_api::cluster::PriorityClass;
use berth_api::meta::{Key, Kind};
use berth_api::volcano::{Command, PodGroup, Queue};

use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

/// A watch event: a new version of an object, or its removal.
#[derive(Debug)]
pub enum Input {
    Job(Box<JobRecord>),
    Pod(Box<PodRecord>),
    Command(Box<Command>),
    PodGroup(Box<PodGroup>),
    Queue(Box<Queue>),
    PriorityClass(Box<PriorityClass>),
    /// A Workload, ResourceFlavor or WorkloadPriorityClass.
    Quota(berth_integrations::Input),
    Removed(Kind, Key),
}
