//! The identity and progress of one piece of batch work, as `get`, `tree`, `why` and `plan` show them.

use berth_api::frameworks::VOLCANO_JOB;
use berth_api::meta::Kind;
use berth_api::volcano::{JobSpec, JobStatus};
use berth_api::{Document, Name, Time, Verbatim};
use berth_core::lifecycle::{Children, FinishOutcome, Lifecycle, Phase, Reader};
use berth_integrations::{JobKind, JobRecord, registry};
use serde::Serialize;

use crate::kinds;
use crate::screen::{Line, Style};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub namespace: Name,
    pub kind: &'static str,
    pub api_version: &'static str,
    pub name: String,
    /// The kind and name as the plugin prints them, such as `job/train`.
    #[serde(skip)]
    pub label: String,
}

impl Identity {
    pub(crate) fn new(kind: Kind, namespace: &Name, name: &str) -> Self {
        let label = format!("{}/{name}", kinds::label(kind));
        Self { namespace: namespace.clone(), kind: kind.name, api_version: kind.api_version, name: name.into(), label }
    }

    pub(crate) fn of(kind: Kind, object: &Verbatim) -> Self {
        Self::new(kind, &object.metadata.namespace, &object.metadata.name)
    }

    /// The kind and name as `kubectl get -o name` prints them, such as `job.batch/train`.
    pub(crate) fn kubectl_name(&self) -> String {
        let group = self.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
        format!("{}{group}/{}", self.kind.to_lowercase(), self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    pub phase: &'static str,
    pub outcome: Option<&'static str>,
    pub finished_at: Option<Time>,
    /// The message of the condition that decided the phase, or why the object cannot be read.
    pub message: String,
    /// How many members the spec asks for: the Jobs of a JobSet, the replicas of a set, or else the pods that run at one time.
    pub declared: Option<u64>,
    /// The members by state, or `None` until the object's controller has reported them.
    pub observed: Option<Counts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Counts {
    active: u64,
    ready: u64,
    succeeded: u64,
    failed: u64,
    suspended: u64,
}

impl Progress {
    pub(crate) fn of(kind: Kind, reader: &Reader, object: &Verbatim) -> Self {
        let read = |document: Document| {
            let lifecycle = reader.read(&document)?;
            if kind == VOLCANO_JOB { of_volcano_job(lifecycle, &document) } else { Ok(lifecycle.into()) }
        };
        object.read().map_err(|bad| bad.error).and_then(read).unwrap_or_else(Self::unreadable)
    }

    /// The progress of work that never finishes: a job such as a RayCluster, or else a set of replicas.
    pub(crate) fn of_lasting(kind: Kind, object: &Verbatim) -> Self {
        let read = |document: Document| match registry::job_kind(kind) {
            Some(job_kind) => of_lasting_job(job_kind, &document),
            None => of_replicas(&document),
        };
        object.read().map_err(|bad| bad.error).and_then(read).map_or_else(Self::unreadable, Self::from)
    }

    fn unreadable(message: String) -> Self {
        Self { phase: "Unreadable", message, ..Lifecycle::from(Phase::Unknown).into() }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.outcome.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.outcome == Some("Failed")
    }

    /// The outcome, or else the phase.
    pub(crate) fn state(&self) -> &'static str {
        self.outcome.filter(|outcome| *outcome != "Undetermined").unwrap_or(self.phase)
    }

    /// The text of the MEMBERS column, such as `3 declared; 2 active, 1 failed`.
    pub(crate) fn member_counts(&self) -> String {
        let Some(declared) = self.declared else { return String::new() };
        let Some(Counts { active, ready, succeeded, failed, suspended }) = self.observed else {
            return format!("{declared} declared; unreported");
        };
        let others = [(ready, "ready"), (succeeded, "succeeded"), (failed, "failed"), (suspended, "suspended")];
        let others =
            others.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        format!("{declared} declared; {active} active{}", others.collect::<String>())
    }
}

impl From<Lifecycle> for Progress {
    fn from(Lifecycle { phase, deciding, declared_children, observed_children }: Lifecycle) -> Self {
        let finish = if let Phase::Finished(finish) = phase { Some(finish) } else { None };
        let counts = |Children { ready, active, succeeded, failed, suspended }| Counts {
            active,
            ready,
            succeeded,
            failed,
            suspended,
        };
        Self {
            phase: match phase {
                Phase::Pending => "Pending",
                Phase::Active => "Active",
                Phase::Suspended => "Suspended",
                Phase::Finished(_) => "Finished",
                Phase::Unknown | Phase::Unrecognized => "Unknown",
            },
            outcome: finish.map(|finish| match finish.outcome {
                FinishOutcome::Succeeded => "Succeeded",
                FinishOutcome::Failed => "Failed",
                FinishOutcome::Undetermined => "Undetermined",
            }),
            finished_at: finish.and_then(|finish| finish.time.ok()).map(Time::from),
            message: deciding.map(|condition| condition.message).unwrap_or_default(),
            declared: (declared_children > 0 || observed_children.is_some()).then_some(declared_children),
            observed: observed_children.map(counts),
        }
    }
}

fn of_volcano_job(lifecycle: Lifecycle, job: &Document) -> Result<Progress, String> {
    let (spec, status): (JobSpec, JobStatus) = (job.or_default(".spec")?, job.or_default(".status")?);
    let observed = (!status.state.phase.is_empty()).then(|| Counts {
        active: u64::from(status.pending) + u64::from(status.running),
        ready: 0,
        succeeded: status.succeeded.into(),
        failed: status.failed.into(),
        suspended: 0,
    });
    let declared = Some(spec.tasks.iter().map(|task| u64::from(task.replicas)).sum());
    Ok(Progress { declared, observed, message: status.state.message, ..lifecycle.into() })
}

fn of_lasting_job(job_kind: &JobKind, job: &Document) -> Result<Lifecycle, String> {
    let phase = JobRecord::read(job_kind, job)?.active().map_or(Phase::Unknown, |job| match job.is_suspended {
        true => Phase::Suspended,
        false if job.pods.are_ready => Phase::Active,
        false => Phase::Pending,
    });
    Ok(phase.into())
}

fn of_replicas(set: &Document) -> Result<Lifecycle, String> {
    let declared_children = set.get(".spec.replicas")?.unwrap_or(1);
    let (active, ready) = (set.get(".status.replicas")?, set.or_default(".status.readyReplicas")?);
    let phase = match (declared_children, ready) {
        (0, _) => Phase::Suspended,
        (_, 0) => Phase::Pending,
        _ => Phase::Active,
    };
    let observed_children = active.map(|active| Children { active, ready, ..Children::default() });
    Ok(Lifecycle { phase, deciding: None, declared_children, observed_children })
}

/// How many replicas a set asks for.
pub(crate) fn replicas(set: &Verbatim) -> u32 {
    set.read::<Document>().ok().and_then(|set| set.get(".spec.replicas").ok()?).unwrap_or(1)
}

/// A phase or an outcome, in the colour that goes with it.
pub(crate) fn styled_state(state: &str) -> Line {
    let style = match state {
        "Succeeded" | "Active" | "Admitted" => Style::Good,
        "Failed" | "Unreadable" => Style::Bad,
        "Queued" | "Pending" | "Suspended" => Style::Warning,
        _ => Style::Plain,
    };
    style.of(state)
}
