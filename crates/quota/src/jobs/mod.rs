//! Jobs of any kind: the Workload that each gets, and starting and stopping them as it is admitted and evicted.

mod additions;
mod batch;
mod deferred_write;
mod direct;
mod jobset;
mod record;
mod steps;
mod workload_object;

use berth_api::Name;
use berth_api::batch::Job;
use berth_api::jobset::JobSet;
use berth_api::meta::{Kind, Object};
use berth_api::pod::RawTemplate;
use berth_api::volcano::VOLCANO_JOB;
use berth_core::lifecycle::Work;
use berth_core::ownership::ControllerRef;
use jiff::Timestamp;

pub use self::additions::PodSetInfo;
use self::additions::SizeField;
pub(crate) use self::additions::{POD_SET_LABEL, WORKLOAD_ANNOTATION};
pub use self::deferred_write::{DeferredJobWrite, Prepared};
pub(crate) use self::deferred_write::{Naming, OWNER_NOT_FOUND, Purpose};
pub use self::direct::{GrantedJob, GrantedPodSet, Intent};
pub use self::record::JobRecord;
pub(crate) use self::record::{ActiveJob, State};
pub(crate) use self::steps::{Stop, differs, pod_set_info, reclaimable};
pub(crate) use self::workload_object::WorkloadTemplate;

/// Every kind that berth-quota queues.
pub(crate) const INTEGRATIONS: [Integration; 2] = [Integration::of::<Job>(), Integration::of::<JobSet>()];

/// A [`JobKind`], as a value.
pub(crate) struct Integration {
    pub kind: Kind,
    pub framework: &'static str,
    pub read: fn(&str) -> serde_json::Result<JobRecord>,
}

impl Integration {
    const fn of<J: JobKind>() -> Self {
        Self {
            kind: J::KIND,
            framework: J::FRAMEWORK,
            read: |text| Ok(JobRecord::of(&serde_json::from_str::<J>(text)?)),
        }
    }
}

pub(crate) fn is_job(kind: Kind) -> bool {
    kind == VOLCANO_JOB || INTEGRATIONS.iter().any(|it| it.kind == kind)
}

pub(crate) fn queued_kind(controller: &ControllerRef) -> Option<Kind> {
    INTEGRATIONS.iter().map(|it| it.kind).chain([VOLCANO_JOB]).find(|kind| controller.is_a(kind))
}

/// A kind of job that berth can queue. It must stop its pods when `spec.suspend` is true.
pub trait JobKind: Object + Work {
    const KIND: Kind;
    /// Its name under `integrations.frameworks` in Kueue's configuration.
    const FRAMEWORK: &str;

    fn describe(&self) -> Description<'_>;
}

pub struct Description<'a> {
    is_suspended: bool,
    managed_by: Option<&'a str>,
    parts: Vec<Part<'a>>,
    /// The fields of the spec that take the admitted count, if a smaller one may be admitted.
    size_fields: &'static [SizeField],
    /// While `status.startTime` is set, the API server refuses changes to the template.
    is_template_locked: bool,
    pods: PodsStatus,
    /// Why the job cannot be queued as it is written.
    flaw: Option<String>,
}

/// Pods that are alike, and become one pod set.
struct Part<'a> {
    name: Name,
    /// Where the template lies in the object, as a JSON pointer.
    pointer: String,
    template: Option<&'a RawTemplate>,
    count: u32,
    min_count: Option<u32>,
    /// The most pods that it can still have at one time.
    needed: u32,
}

/// A job's pods, as its controller reports them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PodsStatus {
    pub are_ready: bool,
    pub any_active: bool,
    pub any_terminating: bool,
    /// When its controller acted on the suspension.
    pub stopped_at: Option<Timestamp>,
}
