use std::sync::Arc;

use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Kind, Metadata, ObjectReference, Revision};
use berth_api::{Name, Time};
use berth_core::lifecycle::{Outcome, Phase};
use berth_core::ownership::ControllerRef;
use jiff::{SignedDuration, Timestamp};

use super::additions::{POD_SET_LABEL, SizeField, WORKLOAD_ANNOTATION, has_record};
use super::deferred_write::STOPPING_ANNOTATION;
use super::{Description, Intent, JobKind, PodsStatus};
use crate::features::{Feature, GATE_ANNOTATION};
use crate::pending_reason::PendingReason;
use crate::workload::{PodSet, PodShape};

const PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
const MAX_SECONDS_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const PREBUILT_KEY: &str = "kueue.x-k8s.io/prebuilt-workload-name";
const DEFAULT_GRACE_SECONDS: i64 = 30;

/// All that is kept of a job.
#[derive(Clone, Debug)]
pub struct JobRecord {
    pub(crate) kind: Kind,
    pub(crate) revision: Revision,
    pub(crate) controller: Option<Box<ControllerRef>>,
    pub(crate) state: State,
}

#[derive(Clone, Debug)]
pub(crate) enum State {
    Active(Box<ActiveJob>),
    /// With the reason and message for its Workload, and the time if that is known.
    Finished(&'static str, Name, Option<Timestamp>),
    Unreadable,
}

#[derive(Clone, Debug)]
pub(crate) struct ActiveJob {
    pub generation: i64,
    pub deleted_at: Option<Timestamp>,
    pub queue: Option<Name>,
    pub priority_class: Option<Name>,
    pub pod_priority_class: Option<Name>,
    pub max_seconds: Option<i32>,
    /// The name of the Workload that its user made for it.
    pub prebuilt: Option<Arc<str>>,
    pub blocker: Option<Box<PendingReason>>,
    pub sets: Arc<[PodSet]>,
    /// For each set: where its template lies, and the most pods that it can still have at one time.
    pub parts: Box<[(Name, u32)]>,
    pub size_fields: &'static [SizeField],
    /// Set for a job that is not started and stopped by writes, and asks for a grant instead.
    pub intent: Option<Intent>,
    pub is_suspended: bool,
    /// It is between the writes that stop it.
    pub is_stopping: bool,
    /// Its templates still hold what was added when it started.
    pub is_injected: bool,
    /// The Workload under which it was started, if its templates do not record what was added then.
    pub unrecorded_start: Option<Arc<str>>,
    pub is_template_locked: bool,
    pub pods: PodsStatus,
    pub grace: SignedDuration,
}

impl JobRecord {
    pub fn of<J: JobKind>(job: &J) -> Self {
        let (lifecycle, metadata) = (job.lifecycle(), job.metadata());
        let state = match lifecycle.phase {
            Phase::Finished(finish) => {
                let reason = if finish.outcome == Outcome::Succeeded { "Succeeded" } else { "Failed" };
                State::Finished(
                    reason,
                    lifecycle.deciding.map(|it| it.message.as_str().into()).unwrap_or_default(),
                    finish.time.ok(),
                )
            }
            _ => State::Active(Box::new(ActiveJob::new(metadata, job.describe()))),
        };
        Self { state, ..Self::unreadable(J::KIND, metadata) }
    }

    pub(crate) fn unreadable(kind: Kind, metadata: &Metadata) -> Self {
        let controller = ControllerRef::of(metadata).map(Box::new);
        Self { kind, revision: metadata.revision(), controller, state: State::Unreadable }
    }

    pub(crate) fn live(&self) -> Option<&ActiveJob> {
        match &self.state {
            State::Active(live) => Some(live),
            _ => None,
        }
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(self.kind, &self.revision)
    }
}

impl ActiveJob {
    pub(super) fn new(metadata: &Metadata, job: Description) -> Self {
        let (mut sets, mut templates) = (Vec::new(), Vec::new());
        for part in &job.parts {
            let shape = PodShape::read(part.template).map(|(template, shape)| {
                templates.push(template);
                shape
            });
            sets.push(PodSet { name: part.name.clone(), count: part.count, min_count: part.min_count, shape });
        }
        let label = |key| metadata.labels.get(key).filter(|value| !value.is_empty()).map(String::as_str);
        let annotation = |key| metadata.annotations.get(key).filter(|value| !value.is_empty()).map(String::as_str);
        let max_seconds =
            label(MAX_SECONDS_LABEL).map(|text| text.parse().ok().filter(|seconds| *seconds > 0).ok_or(text));
        let bad_seconds = max_seconds.and_then(Result::err);
        let flaw =
            job.flaw.or(bad_seconds.map(|text| format!("{MAX_SECONDS_LABEL} is {text:?}, not a positive number")));
        let blocker = (Feature::in_metadata(metadata).or(job.managed_by.and_then(Feature::of_controller)))
            .map(PendingReason::Unsupported)
            .or(flaw.map(PendingReason::Invalid))
            .or(annotation(GATE_ANNOTATION).map(|by| PendingReason::Gated(by.into())));
        let graces =
            templates.iter().map(|it| it.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS));
        Self {
            generation: metadata.generation,
            deleted_at: metadata.deletion_timestamp.as_ref().map(|time| Time::get(time).unwrap_or_default()),
            queue: label(QUEUE_NAME_LABEL).map(Name::from),
            priority_class: label(PRIORITY_CLASS_LABEL).map(Name::from),
            pod_priority_class: templates
                .iter()
                .find_map(|it| it.spec.priority_class_name.clone().filter(|it| !it.is_empty())),
            max_seconds: max_seconds.and_then(Result::ok),
            prebuilt: annotation(PREBUILT_KEY).or(label(PREBUILT_KEY)).map(Arc::from),
            blocker: blocker.map(Box::new),
            sets: sets.into(),
            parts: job.parts.iter().map(|part| (part.pointer.as_str().into(), part.needed)).collect(),
            size_fields: job.size_fields,
            intent: None,
            is_suspended: job.is_suspended,
            is_stopping: annotation(STOPPING_ANNOTATION) == Some("true"),
            is_injected: templates.iter().any(|template| template.metadata.labels.contains_key(POD_SET_LABEL)),
            unrecorded_start: (templates.iter().map(|template| &template.metadata.annotations))
                .find_map(|annotations| annotations.get(WORKLOAD_ANNOTATION).filter(|_| !has_record(annotations)))
                .map(|name| name.as_str().into()),
            is_template_locked: job.is_template_locked,
            pods: job.pods,
            grace: SignedDuration::from_secs(graces.max().unwrap_or(0).clamp(0, i32::MAX.into())),
        }
    }
}
