//! The transitions that are counted when they are seen, because the controller of any job may write them.

use berth_api::Name;
use berth_core::conditions;
use jiff::{SignedDuration, Timestamp};

use crate::action::{Sample, Transition};
use crate::conditions::StatusReadings;
use crate::record::WorkloadRecord;

/// The sample for a Workload that has finished between two versions, or has given up its quota after an eviction. One that
/// finishes without quota counts in `queued_in`, the ClusterQueue of its LocalQueue.
pub fn observed_sample(
    earlier: &WorkloadRecord,
    later: &WorkloadRecord,
    queued_in: Option<&Name>,
    now: Timestamp,
) -> Option<Sample> {
    if !earlier.is_same_object(later) || earlier.finish.is_some() {
        return None;
    }
    let (cluster_queue, transition) = match &later.finish {
        Some(finish) => (finish.queue.as_ref().or(queued_in)?.clone(), Transition::Finished),
        None if earlier.is_reserved && !later.is_reserved => {
            let status = later.status();
            let eviction = status.eviction()?;
            let since_evicted = conditions::since(eviction).map(|time| now.duration_since(time)).unwrap_or_default();
            let since_evicted = since_evicted.max(SignedDuration::ZERO);
            let queue = earlier.status().reservation()?.cluster_queue.clone();
            (queue, Transition::Released { reason: eviction.reason.clone(), since_evicted })
        }
        None => return None,
    };
    Some(Sample::of(later, cluster_queue, transition))
}

impl Sample {
    pub(crate) fn of(workload: &WorkloadRecord, cluster_queue: Name, transition: Transition) -> Self {
        let priority_class = workload.priority_class.as_ref().map(|class| class.name.clone()).unwrap_or_default();
        Self { cluster_queue, local_queue: workload.local_queue(), priority_class, transition }
    }
}
