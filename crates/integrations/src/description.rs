//! What a kind of job must tell about itself to be queued. It is the counterpart of Kueue's `GenericJob`, as data.

use std::fmt;

use berth_api::meta::Kind;
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name};
use berth_core::lifecycle::Lifecycle;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A kind of job that berth-quota can queue.
#[derive(Debug)]
pub struct JobKind {
    pub kind: Kind,
    /// Its name under `integrations.frameworks` in Kueue's configuration.
    pub framework: &'static str,
    pub suspend_field: SuspendField,
    /// The queued kinds that its controller makes. They run under its Workload, and report on its pods.
    pub child_kinds: &'static [Kind],
    /// Whether a [`Description`] can have a `template_lock`. Unlocking takes the right to patch the job's status.
    pub locks_template: bool,
    /// Reads one job. The error names the field that has the wrong type.
    pub(crate) describe: fn(&Document) -> Result<(Lifecycle, Description), String>,
}

/// The boolean field that makes a job's controller stop its pods, as a path such as `.spec.suspend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuspendField(pub(crate) &'static str);

impl SuspendField {
    /// The field names of the path, from the outermost.
    pub fn steps(self) -> impl DoubleEndedIterator<Item = &'static str> {
        self.0.trim_start_matches('.').split('.')
    }

    pub(crate) fn is_set_in(self, job: &Document) -> Result<bool, String> {
        job.or_default(self.0)
    }

    /// The JSON merge patch that gives it a value.
    pub(crate) fn merge_patch(self, is_suspended: bool) -> Value {
        self.steps().rfold(json!(is_suspended), |inner, step| json!({step: inner}))
    }

    /// The JSON patch that suspends a job. Such a patch can add a field only to an object that exists.
    pub(crate) fn json_patch(self, job: &Document) -> Value {
        let (mut path, mut missing) = (String::new(), self.steps());
        for step in missing.by_ref() {
            path = format!("{path}.{step}");
            if !matches!(job.get::<IgnoredAny>(&path), Ok(Some(_))) {
                break;
            }
        }
        let value = missing.rfold(json!(true), |inner, step| json!({step: inner}));
        json!([{"op": "add", "path": path.replace('.', "/"), "value": value}])
    }
}

impl fmt::Display for SuspendField {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.trim_start_matches('.'))
    }
}

/// What one job asks for, and how its pods are doing.
#[derive(Default)]
pub(crate) struct Description {
    pub pod_sets: Vec<PodSetDescription>,
    pub pods: PodsStatus,
    /// The controller that the job names in place of its own.
    pub managed_by: Option<String>,
    /// A PriorityClass of the job as a whole, which outranks those of its pod templates.
    pub priority_class: Option<Name>,
    /// The fields of the spec that take the admitted count, if a smaller one may be admitted.
    pub size_fields: &'static [SizeField],
    pub template_lock: Option<TemplateLock>,
    /// Whether its controller lets pods run on after the job has finished, in place of stopping them.
    pub leaves_pods_running: bool,
    /// Why the job cannot be queued as it is written.
    pub spec_error: Option<String>,
}

/// Why an API server would refuse a change to the pod template of a suspended Job. The versions of Kubernetes differ in
/// this, and berth keeps to the rules of them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TemplateLock {
    /// The Job's controller has yet to report that it has stopped the pods, which Kubernetes 1.36 and later wait for.
    NotYetStopped,
    /// The Job has `status.startTime`, which Kubernetes before 1.36 does not clear by itself.
    StartTime,
}

/// Pods that are alike, and become one pod set.
pub(crate) struct PodSetDescription {
    pub name: Name,
    /// Where the template lies in the job, as a JSON pointer.
    pub pointer: String,
    pub template: Option<RawTemplate>,
    pub count: u32,
    pub min_count: Option<u32>,
    /// The most pods that it can still have at one time.
    pub needed: u32,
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

/// A field of a job's spec that takes the count of a partial admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum SizeField {
    Parallelism,
    Completions,
}

impl SizeField {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Parallelism => "parallelism",
            Self::Completions => "completions",
        }
    }
}
