//! What the engine asks for, and how it hears back.

use berth_api::Name;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Event, Outcome, Write};
use jiff::Timestamp;
use serde_json::Value;

use super::{Engine, JobId};
use crate::auxiliary::AuxiliaryObject;
use crate::job_pods::ReplicaId;

#[derive(Debug)]
pub struct Action {
    pub namespace: Name,
    pub request: Request,
    /// It stops pods for what the watches show or fail to show, so it may be sent only if they are alive. If they are
    /// not, settle it as refused, and it is decided afresh.
    pub needs_live_view: bool,
    /// To be handed back to [`Engine::complete`].
    pub handle: RequestHandle,
    /// To be counted and told once it is stored.
    pub decisions: Vec<&'static str>,
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub enum Request {
    Write(Write),
    Create {
        kind: Kind,
        namespace: Name,
        object: Value,
    },
    /// Has the server check each pod without making it, and then makes each companion exist.
    EnsureAuxiliaryObjects {
        dry_run_pods: Vec<Value>,
        auxiliary_objects: Vec<AuxiliaryObject>,
    },
    DeleteAuxiliaryObjects(Vec<AuxiliaryObject>),
    /// Reads a pod that has left the watch, and writes what [`crate::PodRecord::release_if_unwatched`] says.
    ReleaseUnwatchedPod(Key),
}

/// Why something could not be made, for the Job's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreationError {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug)]
pub struct RequestHandle(pub(super) Option<(JobId, RequestPurpose)>);

#[derive(Debug)]
pub(super) enum RequestPurpose {
    Job(Revision),
    Pod(Revision),
    Command(Revision),
    PodGroup(Revision),
    CreatePod(ReplicaId),
    CreatePodGroup,
    /// For this generation.
    EnsureAuxiliaryObjects(i64),
    DeleteAuxiliaryObjects,
}

impl Action {
    pub(super) fn new(namespace: Name, request: Request, handle: RequestHandle) -> Self {
        Self { namespace, request, needs_live_view: false, handle, decisions: Vec::new(), events: Vec::new() }
    }
}

impl RequestHandle {
    pub(super) fn none() -> Self {
        Self(None)
    }
}

impl CreationError {
    /// For a pod or a PodGroup that the server would not make.
    pub fn of_creation(kind: Kind, answer: &str) -> Self {
        let reason = if kind.name == "Pod" { "FailedCreate" } else { "PodGroupError" };
        Self { reason, message: format!("A {} cannot be made: {answer}", kind.name) }
    }
}

impl Engine {
    pub fn complete(
        &mut self,
        RequestHandle(handle): RequestHandle,
        outcome: Outcome,
        creation_error: Option<CreationError>,
        now: Timestamp,
    ) {
        let Some((id, purpose)) = handle else { return };
        self.in_flight.end(&id.namespace);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.in_flight = entry.in_flight.saturating_sub(1);
        self.dirty.push(id);

        let pending_write = match (&purpose, entry.sync_state.as_deref_mut()) {
            (RequestPurpose::Job(target), _) => {
                let is_current = entry.job.as_ref().is_some_and(|job| job.revision == *target);
                // No new version may come, and the next look may decide otherwise.
                if is_current && !matches!(outcome, Outcome::Stored | Outcome::Superseded) {
                    entry.is_deciding = false;
                }
                is_current.then_some(&mut entry.pending_write)
            }
            (RequestPurpose::Pod(target), _) => {
                entry.pods.get_mut(&target.key.name).filter(|it| it.revision == *target).map(|it| &mut it.pending_write)
            }
            (RequestPurpose::PodGroup(target), _) => {
                entry.group.as_mut().filter(|it| it.revision == *target).map(|it| &mut it.pending_write)
            }
            (RequestPurpose::Command(target), _) => {
                let all = entry.job.as_ref().and_then(|job| self.commands.get_mut(&job.revision.key));
                all.into_iter()
                    .flatten()
                    .find(|(it, _)| it.metadata.revision() == *target)
                    .map(|(_, pending_write)| pending_write)
            }
            (_, None) => None,
            (purpose, Some(sync_state)) => return sync_state.complete(purpose, outcome, creation_error, now),
        };
        if let Some(pending_write) = pending_write {
            pending_write.settle(outcome, now);
        }
    }
}

impl super::SyncState {
    fn complete(
        &mut self,
        purpose: &RequestPurpose,
        outcome: Outcome,
        creation_error: Option<CreationError>,
        now: Timestamp,
    ) {
        let is_done = outcome == Outcome::Stored;
        match purpose {
            RequestPurpose::CreatePod(replica) => {
                // One that the watch has shown already was this Job's own.
                let Some(pending_write) = self.expected.get_mut(replica) else {
                    if is_done {
                        (self.creation, self.creation_error) = Default::default();
                    }
                    return;
                };
                // If its answer was lost, it is expected for as long as one that was made.
                if is_done || outcome == Outcome::Unknown {
                    pending_write.settle(Outcome::Stored, now);
                } else {
                    self.expected.remove(replica);
                }
                if is_done {
                    self.creation = PendingWrite::default();
                } else if !self.creation.is_held(now) {
                    self.creation.settle(Outcome::Refused, now);
                }
            }
            RequestPurpose::CreatePodGroup if self.group_creation.is_held(now) => {
                self.group_creation.settle(outcome, now);
            }
            RequestPurpose::EnsureAuxiliaryObjects(generation) if is_done => {
                (self.auxiliary_objects, self.ensured_generation) = (PendingWrite::default(), Some(*generation));
            }
            RequestPurpose::DeleteAuxiliaryObjects if is_done => {
                (self.auxiliary_objects, self.are_auxiliary_objects_deleted) = (PendingWrite::default(), true)
            }
            RequestPurpose::EnsureAuxiliaryObjects(_) | RequestPurpose::DeleteAuxiliaryObjects => {
                self.auxiliary_objects.settle(Outcome::Refused, now);
            }
            _ => {}
        }
        // The first account stays, or each retry would rewrite the status.
        self.creation_error = match (self.creation_error.take(), creation_error) {
            (Some(old), Some(new)) if old.0.reason == new.reason => Some(old),
            (_, new) => new.map(|new| (new, now)),
        };
    }
}
