//! The requests that the engine asks its caller to send.

use berth_api::Name;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::write::{Event, Write};
use serde_json::Value;

use super::job_id::JobId;
use crate::auxiliary::AuxiliaryObject;
use crate::job_pods::ReplicaId;
use crate::ssh_secret::SshSecret;

/// A request, with what to check before it is sent and what to report once it is stored.
#[derive(Debug)]
pub struct Action {
    pub namespace: Name,
    pub request: Request,
    /// Whether the watches must be confirmed alive first, because the request stops pods for what they show or fail to
    /// show. If they are not alive, complete it as refused, and the engine decides again.
    pub needs_live_view: bool,
    pub handle: RequestHandle,
    /// The labels of `berth_decisions_total` to count once the request is stored.
    pub decisions: Vec<&'static str>,
    /// The Events to emit once the request is stored.
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub enum Request {
    Write(Write),
    /// Creates a pod or a PodGroup.
    Create {
        kind: Kind,
        namespace: Name,
        object: Value,
    },
    /// Creates each pod as a dry run and, if none is invalid, creates or updates each auxiliary object, and
    /// the Secret.
    EnsureAuxiliaryObjects {
        dry_run_pods: Vec<Value>,
        auxiliary_objects: Vec<AuxiliaryObject>,
        ssh_secret: Option<Box<SshSecret>>,
    },
    DeleteAuxiliaryObjects(Vec<AuxiliaryObject>),
    /// Reads a pod that has left the watch, and sends the write that `PodRecord::release_if_unwatched` returns.
    ReleaseUnwatchedPod(Key),
}

/// The token that the caller hands back to `Engine::complete` with a request's result.
///
/// It is empty for a request that belongs to no Job.
#[derive(Debug)]
pub struct RequestHandle(pub(super) Option<(JobId, RequestPurpose)>);

/// What a request is for, and so which record its result updates. A `Revision` is the version that was written to.
#[derive(Debug)]
pub(super) enum RequestPurpose {
    Job(Revision),
    Pod(Revision),
    Command(Revision),
    PodGroup(Revision),
    Provision(ProvisionStep),
}

/// A request about objects of which the engine has no record: new ones, and auxiliary objects.
#[derive(Debug)]
pub(super) enum ProvisionStep {
    CreatePod(ReplicaId),
    CreatePodGroup,
    EnsureAuxiliaryObjects { generation: i64 },
    DeleteAuxiliaryObjects,
}

impl Action {
    pub(super) fn new(namespace: Name, request: Request, handle: RequestHandle) -> Self {
        Self { namespace, request, needs_live_view: false, handle, decisions: Vec::new(), events: Vec::new() }
    }
}
