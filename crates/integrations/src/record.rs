//! What is kept of one job, whatever its kind.

use std::sync::Arc;

use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Key, Kind, Labels, Metadata, ObjectReference, Revision};
use berth_api::pod::PodTemplate;
use berth_api::{Document, Name, Time};
use berth_core::lifecycle::{FinishOutcome, Phase};
use berth_core::ownership::ControllerRef;
use berth_workload::conditions::FinishReason;
use berth_workload::contract::NeededPods;
use berth_workload::features::{Feature, inherited_annotations};
use berth_workload::hold::is_held;
use berth_workload::pending_reason::PendingReason;
use berth_workload::pod_sets::{PodSet, PodShape};
use berth_workload::slice::is_elastic;
use jiff::{SignedDuration, Timestamp};

use crate::additions::{POD_SET_LABEL, WORKLOAD_ANNOTATION, has_record};
use crate::description::{
    AdditionsPlace, Description, JobKind, PodSetDescription, PodsStatus, RuntimeUse, SuspendField, TemplateLock,
    WrappedService,
};
use crate::elastic::job::{ElasticJob, elastic_error};
use crate::queueing_keys::QueueingKeys;
use crate::topology_annotations::checked;

/// The annotation that a job has from the first to the last of the writes that stop it.
pub(crate) const STOPPING_ANNOTATION: &str = "kueue.x-k8s.io/stopping";
/// Why a job that is on hold gets no quota.
pub(crate) const ON_HOLD: &str = "The job's controller has found the job invalid. The job's status says why";
const DEFAULT_GRACE_SECONDS: i64 = 30;

/// The parts of a job that decisions need. It is kept in place of the object, to save memory.
#[derive(Clone, Debug)]
pub struct JobRecord {
    pub kind: Kind,
    pub revision: Revision,
    pub(crate) controller: Option<Box<ControllerRef>>,
    pub(crate) has_queue_label: bool,
    pub state: JobState,
}

/// Whether a job is unfinished, finished or unreadable.
#[derive(Clone, Debug)]
pub enum JobState {
    Active(Box<ActiveJob>),
    Finished(JobFinish),
    /// The object does not fit its kind's wire type, so nothing is written to it.
    Unreadable,
}

/// How a job has finished.
#[derive(Clone, Debug)]
pub struct JobFinish {
    /// The reason and message for its Workload.
    pub(crate) reason: FinishReason,
    pub(crate) message: Name,
    /// `None` if the job does not say when.
    pub(crate) time: Option<Timestamp>,
    /// Whether its controller lets pods run on. They then keep their quota until they end.
    pub(crate) leaves_pods_running: bool,
}

/// How a job is kept from running until it is admitted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Control {
    Suspend(SuspendField),
    /// Its own controller asks for a grant before it makes pods, and says what it wants of quota.
    Grant(Intent),
}

/// What the controller of a granted job wants of quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Run,
    /// The job keeps the Workload that it has, and gets no new one.
    Linger,
    /// The job gives its quota back, and may ask again later.
    Withdraw,
    /// The job has ended, and its pods are gone.
    Finish {
        has_succeeded: bool,
    },
}

/// The steps that stop a job, in order. The result of each shows in the job, so that a new leader can continue from
/// there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Suspend(SuspendField),
    /// Gets a Job to where its template may change.
    UnlockTemplate(TemplateLock),
    /// Takes out of its templates what its start added.
    Restore,
}

/// Where the pod sets of a job's record come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodSetSource {
    /// The job's spec, and the runtime that it names.
    Spec,
    /// The JobSet that a running TrainJob has.
    RunningChild,
    /// The spec and runtime of a TrainJob that has run, and whose JobSet is not to be seen running. The runtime may have
    /// changed since the start, so a difference from the Workload says nothing.
    SpecInPlaceOfChild,
}

/// What a TrainJob's record keeps, so that its pod sets can be worked out again when its runtime changes.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeLink {
    pub reference: RuntimeUse,
    /// The UID and generation of the runtime from which they were worked out.
    pub spec_seen: Option<(Arc<str>, i64)>,
    /// Why the job cannot be admitted under any runtime.
    own_reason: Option<Box<PendingReason>>,
}

/// The pod template of one pod set of a granted job.
#[derive(Clone, Debug)]
pub(crate) struct GrantedTemplate {
    /// Where it lies in the job, as a JSON pointer.
    pub pointer: Name,
    pub index_label: &'static str,
}

/// A job that has not finished.
#[derive(Clone, Debug)]
pub struct ActiveJob {
    pub(crate) generation: i64,
    pub(crate) created_at: Timestamp,
    pub(crate) deleted_at: Option<Timestamp>,
    pub(crate) queue: Option<Name>,
    /// The WorkloadPriorityClass that its label names.
    pub(crate) priority_class: Option<Name>,
    /// The PriorityClass of the job as a whole, or else of the first pod template that names one.
    pub(crate) pod_priority_class: Option<Name>,
    pub(crate) max_seconds: Option<i32>,
    /// The name of the Workload that its user made for it.
    pub(crate) prebuilt: Option<Arc<str>>,
    /// Why it cannot be admitted whatever the quota: an unsupported feature, an invalid spec, an admission gate or a hold.
    pub(crate) inadmissible_reason: Option<Box<PendingReason>>,
    /// Whether an API server would take a Workload with its pod sets. If not, [`Self::inadmissible_reason`] says why.
    pub(crate) can_have_workload: bool,
    /// Whether its spec is invalid in such a way that its controller could run pods beyond [`Self::pod_sets`].
    pub(crate) is_uncountable: bool,
    /// Whether it is not queued whatever its labels.
    pub(crate) is_exempt: bool,
    /// Whether its controller refuses to run it as it is.
    pub(crate) is_on_hold: bool,
    /// Whether its owner holds it.
    pub(crate) is_held: bool,
    /// The annotations that it hands on to its Workload.
    pub(crate) inherited_annotations: Option<Box<Labels>>,
    pub pod_sets: Arc<[PodSet]>,
    pub(crate) pod_set_source: PodSetSource,
    pub(crate) runtime: Option<Box<RuntimeLink>>,
    pub(crate) elastic: Option<Box<ElasticJob>>,
    /// Whether it is of a kind that Kueue can miscount.
    pub(crate) can_be_miscounted: bool,
    /// The pod sets as Kueue builds them, if those differ.
    pub uncorrected_pod_sets: Option<Box<[PodSet]>>,
    /// For a granted job, which no row of the registry describes, what it takes to describe each pod set again.
    pub(crate) granted_templates: Box<[GrantedTemplate]>,
    pub(crate) wrapped_services: Box<[WrappedService]>,
    pub needed_pods: NeededPods,
    pub(crate) control: Control,
    pub is_suspended: bool,
    /// Whether it has [`STOPPING_ANNOTATION`].
    pub(crate) is_stopping: bool,
    /// Whether its templates still hold what was added when it started.
    pub(crate) has_additions: bool,
    /// The Workload under which it was started, if its templates do not record what was added then.
    pub(crate) unrecorded_start: Option<Arc<str>>,
    pub(crate) template_lock: Option<TemplateLock>,
    pub pods: PodsStatus,
    /// The longest termination grace period of its pod templates.
    pub(crate) grace: SignedDuration,
}

impl JobRecord {
    /// Reads a job of a kind in the registry. The error names the field that has the wrong type.
    pub fn read(job_kind: &JobKind, job: &Document) -> Result<Self, String> {
        let (lifecycle, description) = (job_kind.describe)(job)?;
        let state = match lifecycle.phase {
            Phase::Finished(finish) => JobState::Finished(JobFinish {
                reason: if finish.outcome == FinishOutcome::Succeeded {
                    FinishReason::Succeeded
                } else {
                    FinishReason::Failed
                },
                message: lifecycle.deciding.map(|it| it.message.as_str().into()).unwrap_or_default(),
                time: finish.time.ok(),
                leaves_pods_running: description.leaves_pods_running,
            }),
            _ => {
                let is_suspended = job_kind.suspend_field.is_set_in(job)?;
                let active = ActiveJob::new(&job.metadata, description, Control::Suspend(job_kind.suspend_field));
                JobState::Active(Box::new(ActiveJob { is_suspended, ..active }))
            }
        };
        Ok(Self { state, ..Self::unreadable(job_kind.kind, &job.metadata) })
    }

    /// The record of a job of which only the metadata could be read, as of any job of an external kind.
    pub fn unreadable(kind: Kind, metadata: &Metadata) -> Self {
        let controller = ControllerRef::of(metadata).map(Box::new);
        let has_queue_label = metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty());
        Self { kind, revision: metadata.revision(), controller, has_queue_label, state: JobState::Unreadable }
    }

    pub fn active(&self) -> Option<&ActiveJob> {
        match &self.state {
            JobState::Active(active) => Some(active),
            _ => None,
        }
    }

    /// Whether it is not queued whatever its labels.
    pub(crate) fn is_exempt(&self) -> bool {
        self.active().is_some_and(|active| active.is_exempt)
    }

    /// When it finished, if it has and says when.
    pub fn finished_at(&self) -> Option<Timestamp> {
        let JobState::Finished(finish) = &self.state else { return None };
        finish.time
    }

    /// Whether it has finished, and its controller stops none of the pods that still run.
    pub fn leaves_pods_running(&self) -> bool {
        matches!(&self.state, JobState::Finished(finish) if finish.leaves_pods_running)
    }

    /// Lets its template change at any time, for a simulation in which no controller reports on the job.
    pub fn ignore_template_lock(&mut self) {
        if let JobState::Active(active) = &mut self.state {
            active.template_lock = None;
        }
    }

    /// The same job, as its controller would report it once its pods had gone.
    #[must_use]
    pub fn with_pods_stopped(&self) -> Self {
        let mut job = self.clone();
        if let JobState::Active(active) = &mut job.state {
            active.pods = PodsStatus::default();
        }
        job
    }

    /// The same job, as its parent's controller would have it once the parent had stopped.
    #[must_use]
    pub fn as_stopped_child(&self) -> Self {
        let mut job = self.with_pods_stopped();
        if let JobState::Active(active) = &mut job.state {
            active.is_suspended = true;
        }
        job
    }

    /// The Workload that its user made for it, while it is unfinished.
    pub(crate) fn prebuilt_workload(&self) -> Option<Key> {
        Some(Key { namespace: self.revision.key.namespace.clone(), name: self.active()?.prebuilt.clone()? })
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference::to(self.kind, &self.revision)
    }
}

impl ActiveJob {
    pub(crate) fn new(metadata: &Metadata, mut job: Description, control: Control) -> Self {
        let mut elastic = None;
        if is_elastic(metadata) {
            elastic = ElasticJob::of(&metadata.annotations, &job).map(Box::new);
            job.spec_error.take_if(|_| elastic.as_ref().is_some_and(|elastic| elastic.is_autoscaled));
            job.annotation_error = elastic_error(&job).or(job.annotation_error.take());
        }
        let (pod_sets, templates) = read_pod_sets(&job.pod_sets);
        let uncorrected_pod_sets = job.uncorrected_pod_sets.as_deref().map(|sets| read_pod_sets(sets).0);
        let uncorrected_pod_sets = uncorrected_pod_sets.filter(|sets| *sets != pod_sets).map(Vec::into_boxed_slice);
        let why_no_workload = job.why_no_workload().filter(|_| job.runtime.is_none());
        let can_have_workload = why_no_workload.is_none();
        let topology_error = job.topology_error();
        let keys = QueueingKeys(metadata);
        let without_template = job.pod_sets.iter().find(|pod_set| pod_set.template.is_none());
        let is_uncountable = job.spec_error.is_some() || without_template.is_some();
        let spec_error = job
            .spec_error
            .or(job.annotation_error)
            .or(topology_error)
            .or(why_no_workload)
            .or(without_template.map(|pod_set| format!("pod set {} has no pod template", pod_set.name)));
        let unsupported = job.managed_by.as_deref().and_then(Feature::of_controller);
        let inadmissible_reason = keys.inadmissible_reason(unsupported, spec_error);
        let link = |reference| RuntimeLink { reference, spec_seen: None, own_reason: inadmissible_reason.clone() };
        let runtime = job.runtime.map(|reference| Box::new(link(reference)));
        let takes_markers = |set: &PodSetDescription| {
            matches!(set.additions_place, AdditionsPlace::Template(_) | AdditionsPlace::SparkRole(_))
        };
        let has_markers = job.pod_sets.iter().any(takes_markers)
            && templates.iter().any(|template| template.metadata.labels.contains_key(POD_SET_LABEL));
        Self {
            generation: metadata.generation,
            created_at: metadata.creation_timestamp.as_ref().and_then(Time::get).unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(|time| Time::get(time).unwrap_or_default()),
            queue: keys.queue(),
            priority_class: keys.priority_class(),
            pod_priority_class: job.priority_class.or_else(|| first_priority_class(&templates)),
            max_seconds: keys.max_seconds().unwrap_or_default(),
            prebuilt: keys.prebuilt(),
            inadmissible_reason,
            can_have_workload,
            is_uncountable,
            is_exempt: job.is_exempt,
            is_on_hold: job.is_on_hold,
            is_held: is_held(metadata),
            inherited_annotations: inherited_annotations(metadata),
            pod_sets: pod_sets.into(),
            pod_set_source: PodSetSource::Spec,
            runtime,
            elastic,
            can_be_miscounted: job.uncorrected_pod_sets.is_some(),
            uncorrected_pod_sets,
            granted_templates: Box::default(),
            wrapped_services: job.wrapped_services.into(),
            needed_pods: needed_pods(&job.pod_sets),
            control,
            is_suspended: false,
            is_stopping: keys.annotation(STOPPING_ANNOTATION) == Some("true"),
            has_additions: has_markers || job.overlay.is_some(),
            unrecorded_start: (templates.iter().map(|template| &template.metadata.annotations))
                .find_map(|annotations| annotations.get(WORKLOAD_ANNOTATION).filter(|_| !has_record(annotations)))
                .map(|name| name.as_str().into()),
            template_lock: job.template_lock,
            pods: job.pods,
            grace: longest_grace(&templates),
        }
    }

    /// Takes the pod sets that a TrainJob has under its runtime.
    pub(crate) fn take_pod_sets(&mut self, built: &Description) {
        let (pod_sets, templates) = read_pod_sets(&built.pod_sets);
        let why_no_workload = built.why_no_workload();
        self.can_have_workload = why_no_workload.is_none();
        let invalid = built.spec_error.clone().or(why_no_workload).or_else(|| built.topology_error());
        let invalid = invalid.map(|why| Box::new(PendingReason::Invalid(why)));
        self.inadmissible_reason = invalid.or_else(|| self.runtime.as_ref()?.own_reason.clone());
        (self.pod_sets, self.needed_pods) = (pod_sets.into(), needed_pods(&built.pod_sets));
        (self.pod_priority_class, self.grace) = (first_priority_class(&templates), longest_grace(&templates));
        self.pods.are_ready = built.pods.are_ready;
    }

    /// Whether its next write towards a start leaves it suspended. Trainer takes the additions only from a TrainJob that
    /// stays so.
    pub(crate) fn needs_additions_first(&self) -> bool {
        self.runtime.is_some() && !self.has_additions
    }

    /// Whether it is elastic, and its gates let it change size without a restart.
    pub(crate) fn is_resizable(&self) -> bool {
        self.elastic.as_ref().is_some_and(|elastic| elastic.is_gated)
    }

    /// Why it can have no Workload, if it cannot. The reason then has to be shown on the job itself.
    pub(crate) fn why_no_workload(&self) -> Option<&PendingReason> {
        self.inadmissible_reason.as_deref().filter(|_| !self.can_have_workload)
    }

    /// What its controller wants of quota, if it is a granted job.
    pub(crate) fn intent(&self) -> Option<Intent> {
        let Control::Grant(intent) = self.control else { return None };
        Some(intent)
    }

    /// Whether a granted job is to have no Workload. That includes an inadmissible job, because the program that admits
    /// its Workload cannot see the job. A held job keeps its Workload, and with it a deactivation and the time that it has run.
    pub(crate) fn withdraws(&self) -> bool {
        let is_inadmissible = self.inadmissible_reason.as_deref().is_some_and(|it| *it != PendingReason::HeldByOwner);
        self.intent().is_some_and(|intent| intent == Intent::Withdraw || is_inadmissible)
    }

    /// The next step that stops it. `None` once it is stopped, and for a granted job, which stops by itself.
    /// `may_be_starting` says that a write which unsuspends it may still land.
    pub(crate) fn next_stop(&self, may_be_starting: bool) -> Option<Stop> {
        let Control::Suspend(field) = self.control else { return None };
        if !self.is_suspended || (may_be_starting && !self.is_stopping) {
            return Some(Stop::Suspend(field));
        }
        let has_leftovers = self.is_stopping || self.has_additions;
        has_leftovers.then_some(self.template_lock.map_or(Stop::Restore, Stop::UnlockTemplate))
    }
}

/// The pod sets that a Workload would have for these, and those of their templates that can be read.
fn read_pod_sets(described: &[PodSetDescription]) -> (Vec<PodSet>, Vec<PodTemplate>) {
    let (mut pod_sets, mut templates) = (Vec::new(), Vec::new());
    for pod_set in described {
        // The Workload gets an empty template in place of a missing one, and the two must compare as equal.
        let empty = pod_set.template.is_none().then(|| serde_json::from_str("{}").ok()).flatten();
        let shape = PodShape::read(pod_set.template.as_ref().or(empty.as_ref())).map(|(template, shape)| {
            templates.push(template);
            shape
        });
        let topology = checked(pod_set.topology_request().as_ref(), pod_set.count);
        pod_sets.push(PodSet {
            name: pod_set.name.clone(),
            count: pod_set.count,
            min_count: pod_set.min_count,
            shape,
            topology,
        });
    }
    (pod_sets, templates)
}

fn needed_pods(described: &[PodSetDescription]) -> NeededPods {
    NeededPods::AtMost(described.iter().map(|set| (set.name.clone(), set.needed)).collect())
}

fn first_priority_class(templates: &[PodTemplate]) -> Option<Name> {
    templates.iter().find_map(|it| it.spec.priority_class_name.clone().filter(|it| !it.is_empty()))
}

fn longest_grace(templates: &[PodTemplate]) -> SignedDuration {
    let graces = templates.iter().map(|it| it.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS));
    SignedDuration::from_secs(graces.max().unwrap_or(0).clamp(0, i32::MAX.into()))
}
