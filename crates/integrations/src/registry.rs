//! The one list of the kinds of job that berth queues.
//!
//! berth-quota's watches, its webhook and the plugin go by it, and `cargo xtask codegen` writes the chart's rules from it.

use berth_api::Document;
use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, POD, STATEFUL_SET};
use berth_api::meta::Kind;
use berth_api::volcano::VOLCANO_JOB;
use berth_core::lifecycle::Lifecycle;
use berth_core::ownership::ControllerRef;

use crate::description::{Description, JobKind};
use crate::kinds;

/// The kinds that berth-quota starts and stops through a suspend field.
pub const JOB_KINDS: &[JobKind] = &[
    kinds::batch::JOB_KIND,
    kinds::jobset::JOB_KIND,
    kinds::kubeflow::PYTORCH,
    kinds::kubeflow::TENSORFLOW,
    kinds::kubeflow::XGBOOST,
    kinds::kubeflow::PADDLE,
    kinds::kubeflow::JAX,
    kinds::kubeflow::MPI,
    kinds::ray::CLUSTER,
    kinds::ray::BATCH_JOB,
    kinds::ray::SERVICE,
    kinds::train_job::JOB_KIND,
    kinds::spark::JOB_KIND,
    kinds::app_wrapper::job_kind(describe_app_wrapper),
];

/// Describes an AppWrapper, whose components may be jobs of the other kinds.
fn describe_app_wrapper(job: &Document) -> Result<(Lifecycle, Description), String> {
    kinds::app_wrapper::describe(job, JOB_KINDS)
}

/// A kind whose pods are held back by a scheduling gate.
#[derive(Debug)]
pub struct GatedKind {
    pub kind: Kind,
    /// Its name under `integrations.frameworks` in Kueue's configuration.
    pub framework: &'static str,
}

/// The kinds that berth-quota starts by taking the gate off their pods, and stops by deleting those pods.
pub const GATED_KINDS: &[GatedKind] = &[
    GatedKind { kind: POD, framework: "pod" },
    GatedKind { kind: DEPLOYMENT, framework: "deployment" },
    GatedKind { kind: STATEFUL_SET, framework: "statefulset" },
    GatedKind { kind: LEADER_WORKER_SET, framework: "leaderworkerset.x-k8s.io/leaderworkerset" },
];

/// The kinds that have no suspend field. Their own controller runs an [`Integrator`](crate::Integrator), and asks it for
/// a grant before it makes pods.
pub const GRANTED_KINDS: &[Kind] = &[VOLCANO_JOB];

/// How many owners above one another an object may have, as in Kueue.
pub(crate) const MOST_ANCESTORS: usize = 10;

/// The Kubernetes kind of each of [`JOB_KINDS`].
pub fn suspendable_kinds() -> impl Iterator<Item = Kind> + Clone {
    JOB_KINDS.iter().map(|job_kind| job_kind.kind)
}

/// Every kind of job that some program of berth queues.
pub fn queued_kinds() -> impl Iterator<Item = Kind> + Clone {
    suspendable_kinds().chain(GRANTED_KINDS.iter().copied())
}

/// The row of [`JOB_KINDS`] for a kind.
pub fn job_kind(kind: Kind) -> Option<&'static JobKind> {
    JOB_KINDS.iter().find(|job_kind| job_kind.kind == kind)
}

pub fn is_queued_kind(kind: Kind) -> bool {
    queued_kinds().any(|queued| queued == kind)
}

/// The kind of a controller, if it is one of [`queued_kinds`].
pub fn queued_kind(controller: &ControllerRef) -> Option<Kind> {
    queued_kinds().find(|kind| controller.is_a(kind))
}
