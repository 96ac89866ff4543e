//! Why a namespace's Workloads wait, and by when they start.

use berth_admission::{PendingExplanation, QueuePosition, StartOutlook, StartTimes};
use berth_api::meta::Key;
use berth_api::{Name, Time};
use berth_workload::mention::Mention;
use berth_workload::pending_reason::PendingKind;
use serde::{Deserialize, Serialize};

use super::other_namespaces::{OtherNamespaces, Total};

/// The reasons of an explanation that are never stored on a Workload.
const PASSING_REASONS: [&str; 2] = ["Admissible", "WouldPreempt"];

/// Why a Workload waits, in words that name nothing of another namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reason {
    pub reason: String,
    pub message: String,
}

impl Reason {
    pub(super) fn of(PendingExplanation { reason, message, cause, .. }: &PendingExplanation, namespace: &Name) -> Self {
        let message = cause.clone().map_or_else(|| message.clone(), |cause| cause.seen_from(namespace).to_string());
        Self { reason: (*reason).into(), message }
    }

    /// The reason as this program knows it. That of a later release is just `Pending`.
    pub fn name(&self) -> &'static str {
        let passing = PASSING_REASONS.into_iter().find(|it| *it == self.reason);
        PendingKind::parse(&self.reason).map(PendingKind::name).or(passing).unwrap_or("Pending")
    }
}

/// The pending Workloads of a namespace, by name.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitsReport {
    pub workloads: Vec<WorkloadWait>,
    /// Whether looking ahead was given up, so that a Workload without a start time may yet have one.
    pub is_cut_short: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadWait {
    pub name: String,
    #[serde(flatten)]
    pub reason: Reason,
    pub place: Option<QueuePosition>,
    pub starts_by: Option<Time>,
}

impl WaitsReport {
    pub(super) fn of(pending: &[(Key, PendingExplanation)], times: &StartTimes) -> Self {
        let wait = |(key, explanation): &(Key, PendingExplanation)| WorkloadWait {
            name: key.name.to_string(),
            reason: Reason::of(explanation, &key.namespace),
            place: explanation.place.clone(),
            starts_by: times.get(key).map(Time::from),
        };
        let mut workloads: Vec<_> = pending.iter().map(wait).collect();
        workloads.sort_by(|one, other| one.name.cmp(&other.name));
        Self { workloads, is_cut_short: times.is_cut_short }
    }
}

/// All that `kubectl berth why` says of one pending Workload.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadExplanation {
    #[serde(flatten)]
    reason: Reason,
    #[serde(flatten)]
    pending: PendingExplanation,
    can_backfill: bool,
    priority_to_beat: Option<i32>,
    #[serde(flatten)]
    start: StartOutlook,
    other_namespaces: OtherNamespaces,
}

impl WorkloadExplanation {
    pub(super) fn of(mut pending: PendingExplanation, mut start: StartOutlook, namespace: &Name) -> Self {
        if let Some(first) = start.stuck_behind.take() {
            start = StartOutlook::behind(&Mention::Named(first).seen_from(namespace));
        }
        let in_the_way = pending.closest.iter_mut().map(|it| Total::take_from_room(&mut it.in_the_way, namespace));
        let other_namespaces = OtherNamespaces {
            in_the_way: in_the_way.collect(),
            holders: Total::take_from(&mut pending.holders, namespace),
            victims: Total::take_from(&mut pending.victims, namespace),
            without_limit: Total::take_from(&mut start.without_limit, namespace),
        };
        if other_namespaces.without_limit.is_some() {
            start.no_start_time = Some("work of other namespaces is in its way, and has no known end".into());
        }
        let (can_backfill, priority_to_beat) = (pending.can_backfill, pending.priority_to_beat);
        Self {
            reason: Reason::of(&pending, namespace),
            pending,
            can_backfill,
            priority_to_beat,
            start,
            other_namespaces,
        }
    }

    /// The explanation in the form that an administrator's has, and the totals of what it lacks of that.
    pub fn into_parts(self) -> (PendingExplanation, StartOutlook, OtherNamespaces) {
        let Self { reason, pending, can_backfill, priority_to_beat, start, other_namespaces } = self;
        let (reason, message) = (reason.name(), reason.message);
        (PendingExplanation { reason, message, can_backfill, priority_to_beat, ..pending }, start, other_namespaces)
    }
}
