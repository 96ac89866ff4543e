//! A Workload's status, kept as JSON, which is a fraction of its parsed size.

use std::sync::Arc;

use berth_api::Time;
use berth_api::kueue::{TopologyAssignment, WorkloadStatus};

/// A status as JSON, with the time of its first condition kept apart. Workloads that are pending for one reason differ
/// only in that time, so they can share one text.
#[derive(Clone, Debug, Default)]
pub(super) struct StatusText {
    pub text: Arc<str>,
    time: Option<Time>,
    /// One bit for each of the first 16 conditions, set if `time` was taken out of it.
    timed_conditions: u16,
    /// The topology assignments, each with the position of its pod set. They are kept apart because a status is parsed for
    /// each pod of a pod group that starts, and they grow with the number of pods.
    placements: Box<[(usize, TopologyAssignment)]>,
}

impl StatusText {
    pub(super) fn new(mut status: WorkloadStatus) -> Self {
        let time = status.conditions.first().and_then(|first| first.last_transition_time.clone());
        let mut timed_conditions = 0;
        for (bit, condition) in (0..u16::BITS).zip(&mut status.conditions) {
            if condition.last_transition_time == time {
                condition.last_transition_time = None;
                timed_conditions |= 1 << bit;
            }
        }
        let assignments = status.admission.iter_mut().flat_map(|admission| &mut admission.pod_set_assignments);
        let placements =
            assignments.enumerate().filter_map(|(at, it)| Some((at, it.topology_assignment.take()?))).collect();
        Self { text: serde_json::to_string(&status).unwrap_or_default().into(), time, timed_conditions, placements }
    }

    pub(super) fn parse(&self) -> WorkloadStatus {
        let mut status: WorkloadStatus = serde_json::from_str(&self.text).unwrap_or_default();
        for (bit, condition) in (0..u16::BITS).zip(&mut status.conditions) {
            if self.timed_conditions & (1 << bit) != 0 {
                condition.last_transition_time.clone_from(&self.time);
            }
        }
        for (position, placement) in &self.placements {
            if let Some(assignment) = status.admission.as_mut().and_then(|it| it.pod_set_assignments.get_mut(*position))
            {
                assignment.topology_assignment = Some(placement.clone());
            }
        }
        status
    }
}
