//! What a kind of job must tell about itself to be queued. It is the counterpart of Kueue's `GenericJob`, as data.

use std::fmt;
use std::ops::Range;

use berth_api::kueue::PodSetTopologyRequest;
use berth_api::meta::{Key, Kind, Labels};
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name};
use berth_core::lifecycle::Lifecycle;
use berth_core::selector::is_dns_label;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::topology_annotations::{self, AnnotatedPodSet, IndexLabels};

/// The most pod sets that a Workload can have.
const MAX_POD_SETS: usize = 18;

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
    /// What the mutating webhook changes in a new queued job, besides suspending it. It changes nothing the second time.
    pub webhook_defaults: fn(&mut Value),
    /// Why the webhook denies a queued job that can be counted all the same. A stored job like that is queued.
    pub webhook_denial: fn(&Document) -> Option<String>,
    pub(crate) describe: Describe,
}

/// Reads one job. The error names the field that has the wrong type.
pub(crate) type Describe = fn(&Document) -> Result<(Lifecycle, Description), String>;

impl JobKind {
    /// A kind with no child kinds, no template lock and no webhook rules of its own.
    pub(crate) const fn new(
        kind: Kind,
        framework: &'static str,
        suspend_field: &'static str,
        describe: Describe,
    ) -> Self {
        Self {
            kind,
            framework,
            suspend_field: SuspendField(suspend_field),
            child_kinds: &[],
            locks_template: false,
            webhook_defaults: |_| {},
            webhook_denial: |_| None,
            describe,
        }
    }

    /// Describes a job that is held as plain JSON.
    pub(crate) fn describe_value(&self, job: &Value) -> Result<Description, String> {
        let job = Document::deserialize(job).map_err(|error| error.to_string())?;
        Ok((self.describe)(&job)?.1)
    }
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
    /// The field that the pod sets are named after, such as `spec.replicatedJobs[].name`, unless their names are fixed.
    pub pod_set_name_field: Option<&'static str>,
    /// The pod sets as Kueue builds them, for a kind that it can miscount. A job that runs under such a Workload of
    /// Kueue's is not restarted.
    pub uncorrected_pod_sets: Option<Vec<PodSetDescription>>,
    /// The RayServices that it wraps.
    pub wrapped_services: Vec<WrappedService>,
    /// The runtime that the pod sets come from. A job that has one is described without them.
    pub runtime: Option<RuntimeUse>,
    /// The additions of an earlier start that the job holds apart from its templates, if it holds any.
    pub overlay: Option<Overlay>,
    pub pods: PodsStatus,
    /// The controller that the job names in place of its own.
    pub managed_by: Option<String>,
    /// A PriorityClass of the job as a whole, which outranks those of its pod templates.
    pub priority_class: Option<Name>,
    /// The fields of the spec that take the admitted count, if a smaller one may be admitted.
    pub size_fields: &'static [SizeField],
    pub template_lock: Option<TemplateLock>,
    /// What it takes to resize it while it runs, if its kind can be elastic.
    pub resizing: Option<Resizing>,
    /// Whether its controller lets pods run on after the job has finished, in place of stopping them.
    pub leaves_pods_running: bool,
    /// Whether it runs on pods that are another object's, and so is not queued whatever its labels.
    pub is_exempt: bool,
    /// Whether its controller refuses to run it as it is. It is to have no quota once its pods have ended.
    pub is_on_hold: bool,
    /// Why its pods cannot be counted as it is written. It is not admitted, and is stopped if it runs.
    pub spec_error: Option<String>,
    /// Why one of its annotations is invalid. It is not admitted, but runs on if it has been.
    pub annotation_error: Option<String>,
}

impl Description {
    /// Why an API server would refuse a Workload with these pod sets, if it would.
    pub(crate) fn why_no_workload(&self) -> Option<String> {
        let (field, count) = (self.pod_set_name_field.unwrap_or("its spec"), self.pod_sets.len());
        if !(1..=MAX_POD_SETS).contains(&count) {
            return Some(format!("it has {count} pod sets, but a Workload takes 1 to {MAX_POD_SETS}"));
        }
        self.pod_sets.iter().enumerate().find_map(|(position, PodSetDescription { name, .. })| {
            if !is_dns_label(name) {
                return Some(format!(
                    "{field} gives the pod set name {name:?}, but such a name is at most 63 letters, digits and \
                     hyphens, and has no hyphen at either end"
                ));
            }
            let is_repeated = self.pod_sets[..position].iter().any(|earlier| earlier.name == *name);
            is_repeated.then(|| format!("{field} gives two pod sets the name {name:?}"))
        })
    }

    /// What is wrong with the topology annotations of its pod templates, if anything is.
    pub(crate) fn topology_error(&self) -> Option<String> {
        let mut annotated = Vec::new();
        for set in &self.pod_sets {
            let annotations = set.annotations();
            if topology_annotations::read(&annotations) == Ok(PodSetTopologyRequest::default()) {
                continue;
            }
            let field = match &set.additions_place {
                AdditionsPlace::Template(pointer) => format!("{}.metadata.annotations", field_path(pointer)),
                AdditionsPlace::SparkRole(role) => format!("spec.{role}.annotations"),
                AdditionsPlace::PodSetInfo { component } => {
                    format!("the pod annotations of spec.components[{component}]")
                }
                AdditionsPlace::RuntimePatch => format!("the pod annotations of the replicated job {}", set.name),
            };
            annotated.push(AnnotatedPodSet { field, annotations, count: set.count });
        }
        topology_annotations::check(&annotated).err()
    }
}

/// A JSON pointer, as a path such as `spec.tasks[0].template`.
fn field_path(pointer: &str) -> String {
    let step = |step: &str| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    pointer.split('/').skip(1).map(step).collect::<String>().trim_start_matches('.').into()
}

/// What a kind of job that can be elastic says of one job.
pub(crate) struct Resizing {
    /// How many of its pod sets, from the first, get the scheduling gate.
    pub gated_pod_sets: usize,
    /// How many pods are ready or have succeeded, if its controller says.
    pub ready_pods: Option<u32>,
    /// Whether it changes its own size, and has no other `spec_error`. That one does not hold for an elastic job.
    pub is_autoscaled: bool,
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
#[derive(Clone)]
pub(crate) struct PodSetDescription {
    pub name: Name,
    /// The template that the Workload gets. It need not be in the job as such, but has the labels and annotations that
    /// a start has put at [`Self::additions_place`], unless that is an [`Overlay`].
    pub template: Option<RawTemplate>,
    pub additions_place: AdditionsPlace,
    pub count: u32,
    pub min_count: Option<u32>,
    /// The most pods that it can still have at one time.
    pub needed: u32,
    pub index_labels: Option<IndexLabels>,
}

impl PodSetDescription {
    /// A pod set that always needs all its pods, and whose additions go into the job's template at a JSON pointer.
    pub(crate) fn new(name: &str, pointer: String, template: Option<RawTemplate>, count: u32) -> Self {
        Self::with_place(name, AdditionsPlace::Template(pointer), template, count)
    }

    pub(crate) fn with_place(
        name: &str,
        additions_place: AdditionsPlace,
        template: Option<RawTemplate>,
        count: u32,
    ) -> Self {
        let name = name.to_lowercase().as_str().into();
        Self { name, template, additions_place, count, min_count: None, needed: u32::MAX, index_labels: None }
    }

    /// The JSON pointer to its template in the job, if its additions go into one.
    pub(crate) fn pointer(&self) -> Option<&str> {
        let AdditionsPlace::Template(pointer) = &self.additions_place else { return None };
        Some(pointer)
    }

    fn annotations(&self) -> Labels {
        self.template.as_ref().map(RawTemplate::annotations).unwrap_or_default()
    }

    /// The `topologyRequest` that its Workload gets.
    pub(crate) fn topology_request(&self) -> Option<PodSetTopologyRequest> {
        topology_annotations::stored_request(&self.annotations(), self.index_labels.as_ref())
    }

    /// Its template as plain JSON, which is empty if it has none.
    pub(crate) fn template_value(&self) -> Value {
        self.template.as_ref().and_then(|template| template.to_value().ok()).unwrap_or_else(|| json!({}))
    }
}

/// Where in a job the labels, node selectors and tolerations of a pod set's admission go.
#[derive(Clone, Debug)]
pub(crate) enum AdditionsPlace {
    /// The pod template at this JSON pointer. If the job has none there, starting it writes the pod set's template, which
    /// then stays.
    Template(String),
    /// The fields of a SparkApplication's `driver` or `executor`.
    SparkRole(&'static str),
    /// The next entry of `podSetInfos` in this component of an AppWrapper.
    PodSetInfo { component: usize },
    /// The next replicated job in berth's entry of a TrainJob's `runtimePatches`.
    RuntimePatch,
}

/// A part of a job that holds nothing but additions, which its controller lays over the templates. It is removed whole,
/// and so needs no record.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Overlay {
    PodSetInfos,
    RuntimePatch,
}

/// A RayService in an AppWrapper.
#[derive(Clone, Debug)]
pub(crate) struct WrappedService {
    pub name: Name,
    /// The positions of the wrapper's pod sets that are for its cluster.
    pub pod_sets: Range<usize>,
}

/// The runtime that a TrainJob names, and what the job adds to it.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeUse {
    pub kind: Kind,
    pub key: Key,
    /// The parts of the job that bear on the number, the size and the placement of its pods, as JSON text.
    pub slim_job: Box<str>,
    /// Whether the job reports Jobs that run or have succeeded.
    pub has_run: bool,
    /// Whether each replicated job that it reports has a Job that is ready or has succeeded.
    pub seems_ready: bool,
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
