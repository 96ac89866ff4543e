//! The record that berth-ttl keeps of one object, instead of the whole object.

use berth_api::batch::{CRON_JOB, JOB};
use berth_api::frameworks::{KUBEFLOW_JOBS, WORKFLOW};
use berth_api::kueue::{MULTIKUEUE_ORIGIN_LABEL, QUEUE_NAME_LABEL};
use berth_api::meta::{Kind, Metadata, ObjectReference, Revision, Undecodable};
use berth_api::{Document, Time};
use berth_core::lifecycle::{Finish, FinishOutcome, Phase, Reader, started_at};
use berth_core::ownership::ControllerRef;
use berth_core::write::Event;
use berth_core::{duration, truncated};
use jiff::{SignedDuration, Timestamp};

use crate::hold::Hold;
use crate::labels::PackedLabels;
use crate::managers;
use crate::native::{self, NativeTtl};

pub(crate) const TTL_ANNOTATION: &str = "berth.dev/ttl";

/// The facts about one object that decide when it is deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(crate) revision: Revision,
    pub(crate) created_at: Timestamp,
    pub(crate) progress: Progress,
    /// The seconds from the object's last start to its finish, if it says both.
    pub(crate) run_seconds: Option<u32>,
    pub(crate) ttl: Ttl,
    /// Why the object must be kept even once it is due.
    pub(crate) hold_when_due: Option<Box<Hold>>,
    /// The object's deletion timestamp, and a description of what its deletion waits for.
    pub(crate) deleting: Option<Box<(Timestamp, String)>>,
    /// Whether the object is under quota, so that the ledger may have to book its usage before it is deleted.
    pub(crate) is_queued: bool,
    /// The object's TTL field, if it also has the annotation. berth follows the annotation, but the framework's own
    /// controller follows the field.
    outranked_field: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Unfinished,
    Unrecognized,
    Finished(Finish),
}

/// The TTL that the object itself sets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ttl {
    Never,
    Annotation(SignedDuration),
    Field(SignedDuration),
    Unusable(Box<Hold>),
    /// The object sets no TTL, so policies decide, using these facts.
    Unset {
        labels: PackedLabels,
        git_ops: Option<&'static str>,
    },
}

impl Record {
    /// Reads an object. Returns `None` if no policy could give berth anything to delete or report about it.
    pub fn read(kind: Kind, reader: &Reader, object: Result<Document, Undecodable>) -> Option<Self> {
        match object {
            Ok(object) => {
                Self::of(kind, reader, &object).unwrap_or_else(|why| Some(Self::unreadable(&object.metadata, why)))
            }
            Err(Undecodable { metadata, error, .. }) => Some(Self::unreadable(&metadata, error)),
        }
    }

    fn of(kind: Kind, reader: &Reader, object: &Document) -> Result<Option<Self>, String> {
        let metadata = &object.metadata;
        let progress = match reader.phase(object)? {
            Phase::Finished(finish) => Progress::Finished(finish),
            Phase::Unrecognized => Progress::Unrecognized,
            Phase::Pending | Phase::Active | Phase::Suspended | Phase::Unknown => Progress::Unfinished,
        };
        let annotation = metadata.annotations.get(TTL_ANNOTATION);
        if progress == Progress::Unfinished && annotation.is_none() {
            return Ok(None);
        }
        let native = native::read(kind, object)?;
        let ttl = match (annotation, native) {
            (Some(text), _) => annotated(text),
            (None, Some(NativeTtl { field, seconds: Some(..0) })) => Ttl::Unusable(Hold::NegativeField(field).into()),
            (None, Some(NativeTtl { seconds: Some(seconds), .. })) => Ttl::Field(SignedDuration::from_secs(seconds)),
            _ if owner(reader, metadata).is_some() => return Ok(None),
            _ => Ttl::Unset { labels: (&metadata.labels).into(), git_ops: managers::git_ops_tool(metadata) },
        };
        let outranked_field = annotation.and(native).map(|native| native.field);
        if progress == Progress::Unfinished && outranked_field.is_none() && !matches!(ttl, Ttl::Unusable(_)) {
            return Ok(None);
        }
        let hold_when_due = hold_when_due(kind, reader, object, &ttl)?.map(Box::new);
        let is_queued = *reader == Reader::Workload || metadata.labels.contains_key(QUEUE_NAME_LABEL);
        let run_seconds = run_seconds(kind, object, progress);
        Ok(Some(Self { progress, run_seconds, hold_when_due, is_queued, outranked_field, ..Self::bare(metadata, ttl) }))
    }

    fn unreadable(metadata: &Metadata, error: String) -> Self {
        Self::bare(metadata, Ttl::Unusable(Hold::Undecodable(truncated(&error, 256).into()).into()))
    }

    fn bare(metadata: &Metadata, ttl: Ttl) -> Self {
        let since = |time: &Time| time.get().unwrap_or_default();
        Self {
            revision: metadata.revision(),
            created_at: metadata.creation_timestamp.as_ref().map(since).unwrap_or_default(),
            progress: Progress::Unfinished,
            run_seconds: None,
            ttl,
            hold_when_due: None,
            deleting: metadata.deletion_timestamp.as_ref().map(|time| Box::new((since(time), awaited(metadata)))),
            is_queued: false,
            outranked_field: None,
        }
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// Why the object could not be read, if it could not.
    pub fn error(&self) -> Option<&str> {
        let Ttl::Unusable(hold) = &self.ttl else { return None };
        if let Hold::Undecodable(error) = &**hold { Some(error) } else { None }
    }

    pub(crate) fn outcome(&self) -> FinishOutcome {
        if let Progress::Finished(finish) = self.progress { finish.outcome } else { FinishOutcome::Undetermined }
    }

    pub(crate) fn finished_at(&self) -> Option<Timestamp> {
        if let Progress::Finished(finish) = self.progress { finish.time.ok() } else { None }
    }

    /// The Warning for an object that has both the annotation and a TTL field.
    pub(crate) fn conflict(&self, kind: Kind) -> Option<Event> {
        let message = format!(
            "Both {TTL_ANNOTATION} and {} are set. berth follows the annotation, but cannot stop another controller \
             from acting on the field",
            self.outranked_field?
        );
        Some(Event::warning(ObjectReference::to(kind, &self.revision), "ConflictingTTL", message))
    }
}

fn run_seconds(kind: Kind, object: &Document, progress: Progress) -> Option<u32> {
    let Progress::Finished(finish) = progress else { return None };
    finish.time.ok()?.duration_since(started_at(kind, object)?).as_secs().try_into().ok()
}

fn annotated(text: &str) -> Ttl {
    // Trim, because a YAML block scalar ends in a line break.
    match (text.trim(), duration::parse_with_days(text.trim())) {
        ("never", _) => Ttl::Never,
        (_, Ok(ttl)) => Ttl::Annotation(ttl),
        (text, Err(_)) => Ttl::Unusable(Hold::InvalidAnnotation(truncated(text, 64).into()).into()),
    }
}

/// The object's controller, for messages. Any owner of a Workload counts, because the pods of a group own their
/// Workload together and none is its controller.
fn owner(reader: &Reader, metadata: &Metadata) -> Option<String> {
    let sharer = metadata.owner_references.first().filter(|_| *reader == Reader::Workload);
    let controller = ControllerRef::of(metadata).map(|controller| controller.to_string());
    controller.or_else(|| sharer.map(|owner| format!("{} {}", owner.kind, owner.name)))
}

/// Why an object must be kept even once its TTL has passed, if there is a reason.
fn hold_when_due(kind: Kind, reader: &Reader, object: &Document, ttl: &Ttl) -> Result<Option<Hold>, String> {
    let metadata = &object.metadata;
    // A CronJob never recreates a Job, and its users rely on the TTL in its template.
    let is_cron_job = kind == JOB && ControllerRef::of(metadata).is_some_and(|controller| controller.is_a(CRON_JOB));
    let archiving = metadata.labels.get("workflows.argoproj.io/workflow-archiving-status");
    let has_pods = |field| Ok::<_, String>(object.or_default::<i64>(field)? > 0);
    Ok(if let Some(owner) = owner(reader, metadata).filter(|_| !is_cron_job) {
        Some(Hold::Controlled(owner))
    } else if metadata.labels.contains_key(MULTIKUEUE_ORIGIN_LABEL) {
        Some(Hold::WorkerCopy)
    } else if let Some(manager) = managers::propagator(metadata).filter(|_| !is_cron_job) {
        Some(Hold::Propagated(manager))
    } else if kind == WORKFLOW && archiving.is_some_and(|status| status == "Pending") {
        Some(Hold::AwaitingArchive)
    } else if kind == JOB && (has_pods(".status.active")? || has_pods(".status.terminating")?) {
        // Before Kubernetes 1.31, a Job could get its final condition while pods still ran.
        Some(Hold::PodsRemain)
    } else if KUBEFLOW_JOBS.contains(&kind)
        && matches!(ttl, Ttl::Field(_))
        && object.or_default(".spec.runPolicy.suspend")?
    {
        Some(Hold::Suspended)
    } else {
        None
    })
}

/// A description of what an object's deletion waits for.
fn awaited(metadata: &Metadata) -> String {
    let names = metadata.finalizers.iter().map(|finalizer| match finalizer.as_str() {
        "foregroundDeletion" => "its dependents to be deleted".to_owned(),
        name => format!("the finalizer {name}"),
    });
    let all = names.collect::<Vec<_>>().join(" and ");
    if all.is_empty() { "its node to stop it".into() } else { all }
}
