//! What the engine asks for, and how it hears back.

use berth_api::Name;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Event, Outcome, Write};
use jiff::Timestamp;
use serde_json::Value;

use super::{Engine, HomeId};
use crate::companion::Companion;
use crate::roster::Slot;

#[derive(Debug)]
pub struct Action {
    pub namespace: Name,
    pub request: Request,
    /// It stops pods for what the watches show or fail to show, so it may be sent only if they are alive. If they are
    /// not, settle it as refused, and it is decided afresh.
    pub needs_live_view: bool,
    /// To be handed back to [`Engine::settle`].
    pub ticket: Ticket,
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
    Provide {
        trial_pods: Vec<Value>,
        companions: Vec<Companion>,
    },
    Withdraw(Vec<Companion>),
    /// Reads a pod that has left the watch, and writes what [`crate::Member::release_stray`] says.
    Sweep(Key),
}

/// Why something could not be made, for the Job's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug)]
pub struct Ticket(pub(super) Option<(HomeId, Purpose)>);

#[derive(Debug)]
pub(super) enum Purpose {
    Job(Revision),
    Pod(Revision),
    Command(Revision),
    Group(Revision),
    CreatePod(Slot),
    CreateGroup,
    /// For this generation.
    Provide(i64),
    Withdraw,
}

impl Action {
    pub(super) fn new(namespace: Name, request: Request, ticket: Ticket) -> Self {
        Self { namespace, request, needs_live_view: false, ticket, decisions: Vec::new(), events: Vec::new() }
    }
}

impl Ticket {
    pub(super) fn none() -> Self {
        Self(None)
    }
}

impl Trouble {
    /// For a pod or a PodGroup that the server would not make.
    pub fn of_creation(kind: Kind, answer: &str) -> Self {
        let reason = if kind.name == "Pod" { "FailedCreate" } else { "PodGroupError" };
        Self { reason, message: format!("A {} cannot be made: {answer}", kind.name) }
    }
}

impl Engine {
    pub fn settle(&mut self, Ticket(ticket): Ticket, outcome: Outcome, trouble: Option<Trouble>, now: Timestamp) {
        let Some((id, purpose)) = ticket else { return };
        self.in_flight.end(&id.namespace);
        let Some(home) = self.homes.get_mut(&id) else { return };
        home.in_flight = home.in_flight.saturating_sub(1);
        self.touched.push(id);

        let pending_write = match (&purpose, home.work.as_deref_mut()) {
            (Purpose::Job(target), _) => {
                let is_current = home.job.as_ref().is_some_and(|job| job.revision == *target);
                // No new version may come, and the next look may decide otherwise.
                if is_current && !matches!(outcome, Outcome::Stored | Outcome::Superseded) {
                    home.is_deciding = false;
                }
                is_current.then_some(&mut home.pending_write)
            }
            (Purpose::Pod(target), _) => {
                home.pods.get_mut(&target.key.name).filter(|it| it.revision == *target).map(|it| &mut it.pending_write)
            }
            (Purpose::Group(target), _) => {
                home.group.as_mut().filter(|it| it.revision == *target).map(|it| &mut it.pending_write)
            }
            (Purpose::Command(target), _) => {
                let all = home.job.as_ref().and_then(|job| self.commands.get_mut(&job.revision.key));
                all.into_iter()
                    .flatten()
                    .find(|(it, _)| it.metadata.revision() == *target)
                    .map(|(_, pending_write)| pending_write)
            }
            (_, None) => None,
            (purpose, Some(work)) => return work.settle(purpose, outcome, trouble, now),
        };
        if let Some(pending_write) = pending_write {
            pending_write.settle(outcome, now);
        }
    }
}

impl super::Work {
    fn settle(&mut self, purpose: &Purpose, outcome: Outcome, trouble: Option<Trouble>, now: Timestamp) {
        let is_done = outcome == Outcome::Stored;
        match purpose {
            Purpose::CreatePod(slot) => {
                // One that the watch has shown already was this Job's own.
                let Some(pending_write) = self.expected.get_mut(slot) else {
                    if is_done {
                        (self.creation, self.trouble) = Default::default();
                    }
                    return;
                };
                // If its answer was lost, it is expected for as long as one that was made.
                if is_done || outcome == Outcome::Unknown {
                    pending_write.settle(Outcome::Stored, now);
                } else {
                    self.expected.remove(slot);
                }
                if is_done {
                    self.creation = PendingWrite::default();
                } else if !self.creation.is_held(now) {
                    self.creation.settle(Outcome::Refused, now);
                }
            }
            Purpose::CreateGroup if self.group_creation.is_held(now) => drop(self.group_creation.settle(outcome, now)),
            Purpose::Provide(generation) if is_done => {
                (self.companions, self.provided) = (PendingWrite::default(), Some(*generation));
            }
            Purpose::Withdraw if is_done => (self.companions, self.is_withdrawn) = (PendingWrite::default(), true),
            Purpose::Provide(_) | Purpose::Withdraw => drop(self.companions.settle(Outcome::Refused, now)),
            _ => {}
        }
        // The first account stays, or each retry would rewrite the status.
        self.trouble = match (self.trouble.take(), trouble) {
            (Some(old), Some(new)) if old.0.reason == new.reason => Some(old),
            (_, new) => new.map(|new| (new, now)),
        };
    }
}
