//! Every kind that berth can read.

use std::sync::LazyLock;

use berth_api::Document;
use berth_api::batch::{JOB, Job};
use berth_api::frameworks::*;
use berth_api::jobset::{JOB_SET, JobSet};
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::Kind;

use super::table::{State, Table, Test, TimeSource};
use super::{FinishOutcome, Lifecycle, Phase, Work, pod};

const SUCCEEDED: State = State::Finished(FinishOutcome::Succeeded);
const FAILED: State = State::Finished(FinishOutcome::Failed);
const PENDING: State = State::Unfinished(Phase::Pending);
const ACTIVE: State = State::Unfinished(Phase::Active);
const SUSPENDED: State = State::Unfinished(Phase::Suspended);
const UNKNOWN: State = State::Unfinished(Phase::Unknown);

/// How to read one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reader {
    Job,
    JobSet,
    Workload,
    Pod,
    Table(Table),
}

impl Reader {
    /// An error says which field has the wrong type.
    /// Reads less than [`Self::read`] where it can.
    pub fn phase(&self, object: &Document) -> Result<Phase, String> {
        match self {
            Self::Job => Ok(Job { status: object.or_default(".status")?, ..Job::default() }.lifecycle().phase),
            _ => Ok(self.read(object)?.phase),
        }
    }

    pub fn read(&self, object: &Document) -> Result<Lifecycle, String> {
        macro_rules! typed {
            ($wire:ident) => {{
                let (spec, status) = (object.or_default(".spec")?, object.or_default(".status")?);
                Ok($wire { metadata: Default::default(), spec, status }.lifecycle())
            }};
        }
        match self {
            Self::Job => typed!(Job),
            Self::JobSet => typed!(JobSet),
            Self::Workload => typed!(Workload),
            Self::Pod => pod::read(object),
            Self::Table(table) => table.read(object),
        }
    }
}

/// Of two versions of one kind, the one to prefer comes first.
pub fn known_kinds() -> &'static [(Kind, Reader)] {
    static KINDS: LazyLock<Vec<(Kind, Reader)>> = LazyLock::new(|| {
        let coded = [
            (JOB, Reader::Job),
            (JOB_SET, Reader::JobSet),
            (WORKLOAD, Reader::Workload),
            (WORKLOAD_V1BETA1, Reader::Workload),
            (POD, Reader::Pod),
        ];
        let tabled = [
            (VOLCANO_JOB, volcano()),
            (MPI_JOB_V2, mpi_operator()),
            (TRAIN_JOB, trainer()),
            (RAY_JOB, ray()),
            (SPARK_APPLICATION, spark()),
            (APP_WRAPPER, app_wrapper()),
            (WORKFLOW, argo()),
        ];
        let families = KUBEFLOW_JOBS.map(|it| (it, kubeflow())).into_iter().chain(TEKTON_RUNS.map(|it| (it, tekton())));
        let tabled = tabled.into_iter().chain(families).map(|(kind, table)| (kind, Reader::Table(table)));
        coded.into_iter().chain(tabled).collect()
    });
    &KINDS
}

/// Reads an object of one of the [`known_kinds`]. An error says which field has the wrong type.
pub fn lifecycle_of(kind: Kind, object: &Document) -> Result<Lifecycle, String> {
    let reader = known_kinds().iter().find(|(known, _)| *known == kind).map(|(_, reader)| reader);
    reader.ok_or_else(|| format!("berth cannot tell when a {} has finished", kind.name))?.read(object)
}

fn condition(r#type: &str, status: &str, reason: Option<&'static str>) -> Test {
    Test::Condition { r#type: r#type.into(), status: status.into(), reason }
}

fn holds(r#type: &str) -> Test {
    condition(r#type, "True", None)
}

fn field(path: &str, values: &[&str]) -> Test {
    Test::Field { path: path.into(), values: values.iter().map(|value| (*value).into()).collect() }
}

fn at(path: &str) -> TimeSource {
    TimeSource::Field(path.into())
}

fn volcano() -> Table {
    let phase = |values| vec![field(".status.state.phase", values)];
    let rows = vec![
        (phase(&["Completed"]), SUCCEEDED),
        (phase(&["Failed", "Terminated"]), FAILED),
        // It can be resumed.
        (phase(&["Aborted"]), SUSPENDED),
        (phase(&["Running", "Completing", "Terminating", "Aborting", "Restarting"]), ACTIVE),
        (phase(&["", "Pending"]), PENDING),
    ];
    Table { rows, otherwise: Phase::Unrecognized, times: vec![at(".status.state.lastTransitionTime")] }
}

fn kubeflow() -> Table {
    // Restarting stays True when the last restart fails.
    let rows = [
        ("Failed", FAILED),
        ("Succeeded", SUCCEEDED),
        ("Suspended", SUSPENDED),
        ("Restarting", ACTIVE),
        ("Running", ACTIVE),
    ];
    let rows = rows.map(|(r#type, state)| (vec![holds(r#type)], state)).into();
    Table { rows, otherwise: Phase::Pending, times: vec![at(".status.completionTime")] }
}

/// As Kubeflow's other kinds, but its operator is done only once it has set the time.
fn mpi_operator() -> Table {
    let mut table = kubeflow();
    for (tests, _) in table.rows.iter_mut().filter(|(_, state)| matches!(state, State::Finished(_))) {
        tests.push(Test::HasTime(".status.completionTime"));
    }
    table.rows.extend(["Failed", "Succeeded"].map(|r#type| (vec![holds(r#type)], ACTIVE)));
    table
}

fn trainer() -> Table {
    let rows = vec![
        // This clears once the runtime exists.
        (vec![condition("Failed", "True", Some("TrainingRuntimeNotSupported"))], PENDING),
        (vec![holds("Failed")], FAILED),
        (vec![holds("Complete")], SUCCEEDED),
        (vec![holds("Suspended")], SUSPENDED),
        (vec![field(".status.jobsStatus", &["", "[]"])], PENDING),
    ];
    Table { rows, otherwise: Phase::Active, times: vec![TimeSource::Transition] }
}

/// `jobStatus` alone settles nothing: it turns final before the RayJob does, and a retry may follow.
fn ray() -> Table {
    let deployment = |values| field(".status.jobDeploymentStatus", values);
    let rows = vec![
        (vec![deployment(&["Complete"]), field(".status.jobStatus", &["SUCCEEDED"])], SUCCEEDED),
        (vec![deployment(&["Complete", "Failed", "ValidationFailed"])], FAILED),
        (vec![deployment(&["Suspended"])], SUSPENDED),
        (vec![deployment(&["Running", "Suspending", "Retrying", "Waiting"])], ACTIVE),
        (vec![deployment(&["", "Initializing"])], PENDING),
    ];
    Table { rows, otherwise: Phase::Unrecognized, times: vec![at(".status.endTime")] }
}

fn spark() -> Table {
    let state = |values| vec![field(".status.applicationState.state", values)];
    let rows = vec![
        (state(&["COMPLETED"]), SUCCEEDED),
        (state(&["FAILED"]), FAILED),
        (state(&["SUSPENDED"]), SUSPENDED),
        (state(&["SUBMITTED", "RUNNING", "SUSPENDING", "RESUMING"]), ACTIVE),
        // Each of these may run again, and some have a termination time already.
        (state(&["SUCCEEDING", "FAILING", "SUBMISSION_FAILED", "PENDING_RERUN", "INVALIDATING"]), ACTIVE),
        (state(&["UNKNOWN"]), UNKNOWN),
        (state(&[""]), PENDING),
    ];
    Table { rows, otherwise: Phase::Unrecognized, times: vec![at(".status.terminationTime")] }
}

/// Its status has no finish time, but the operator turns a condition False at either end.
fn app_wrapper() -> Table {
    let phase = |values| field(".status.phase", values);
    let rows = vec![
        (vec![phase(&["Succeeded"]), condition("QuotaReserved", "False", None)], SUCCEEDED),
        (vec![phase(&["Succeeded"])], SUCCEEDED),
        // Its components are being deleted, or kept for debugging.
        (vec![phase(&["Failed"]), holds("ResourcesDeployed")], ACTIVE),
        (vec![phase(&["Failed"]), condition("ResourcesDeployed", "False", None)], FAILED),
        (vec![phase(&["Failed"])], FAILED),
        (vec![phase(&["Suspended"])], SUSPENDED),
        (vec![phase(&["Resuming", "Running", "Resetting", "Suspending", "Terminating"])], ACTIVE),
        (vec![phase(&[""])], PENDING),
    ];
    Table { rows, otherwise: Phase::Unrecognized, times: vec![TimeSource::Transition] }
}

fn argo() -> Table {
    let phase = |values| field(".status.phase", values);
    let completed = || Test::Label("workflows.argoproj.io/completed", "true");
    let rows = vec![
        (vec![phase(&["Succeeded"]), completed()], SUCCEEDED),
        (vec![phase(&["Failed", "Error"]), completed()], FAILED),
        (vec![phase(&["Succeeded", "Failed", "Error"])], ACTIVE),
        (vec![field(".spec.suspend", &["true"])], SUSPENDED),
        (vec![Test::SuspendNode], SUSPENDED),
        (vec![phase(&["Running"])], ACTIVE),
        (vec![phase(&["", "Pending"])], PENDING),
    ];
    Table { rows, otherwise: Phase::Unrecognized, times: vec![at(".status.finishedAt")] }
}

/// One condition says it all, so a failure is a False one.
fn tekton() -> Table {
    let rows = [("True", SUCCEEDED), ("False", FAILED), ("Unknown", ACTIVE)];
    let rows = rows.map(|(status, state)| (vec![condition("Succeeded", status, None)], state)).into();
    Table { rows, otherwise: Phase::Pending, times: vec![at(".status.completionTime"), TimeSource::Transition] }
}
