//! The engine's requests on their way to the API server. Nothing else in the simulation names the engine's types.

use berth_api::kueue::WORKLOAD;
use berth_core::action::{ActionResult, Basis, Prepared, Request};
use berth_core::write::{Change, Outcome, Write};
use berth_quota_rules::{Input, Settings};
use berth_workload::action::Action;
use jiff::Timestamp;

use crate::world::*;

/// A request that has left its sender, and so can land at any later time, or twice.
#[derive(Clone, Debug)]
pub(super) enum Sent {
    Write(Write),
    Creation(Value),
}

impl Sent {
    /// The name of the Workload in which it stores an admission, if it does.
    pub(super) fn reserved_workload(&self) -> Option<String> {
        let Self::Write(Write { target, change: Change::ApplyStatus { status, .. }, .. }) = self else { return None };
        status["admission"].is_object().then(|| target.key.name.to_string())
    }

    /// The name of the pod that it deletes or marks for deletion, if it does.
    pub(super) fn stopped_pod(&self) -> Option<&str> {
        let Self::Write(Write { kind: POD, target, change }) = self else { return None };
        matches!(change, Change::Delete(_) | Change::ApplyStatus { .. }).then_some(&target.key.name)
    }

    pub(super) fn land(self, world: &mut World) -> Outcome {
        let request = match self {
            Self::Write(write) => Request::Write(write),
            Self::Creation(workload) => Request::Create(WORKLOAD, workload),
        };
        let ActionResult::Wrote(outcome) = world.carry_out(request) else { panic!("a write has no outcome") };
        outcome
    }
}

/// Tells the engine what came of a request.
pub(super) type Reply = Box<dyn FnOnce(&mut World, Outcome)>;

/// The actions that the present leader has decided on and not yet sent.
#[derive(Default)]
pub(super) struct Outbox(Vec<Action>);

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Asks the engine for one more action, and returns whether it had any.
    pub(super) fn fill(&mut self, world: &mut World) -> bool {
        world.next_action().map(|action| self.0.push(action)).is_some()
    }

    /// Fails the actions that wait for proof that the watches of pods are current.
    pub(super) fn refuse_unconfirmed(&mut self, world: &mut World) {
        let rests_on_pods =
            |action: &mut Action| matches!(action.request, Request::ConfirmedWrite(_, Basis::All | Basis::Only(POD)));
        for Action { handle, .. } in self.0.extract_if(.., rests_on_pods) {
            world.engine.complete(handle, ActionResult::Wrote(Outcome::Refused), world.now);
        }
    }

    /// Sends an action, after reading the objects that it needs. `None` if those show that there is nothing to write.
    pub(super) fn send(&mut self, world: &mut World, index: usize) -> Option<(Sent, Reply)> {
        let Action { request, handle, .. } = self.0.remove(index);
        let sent = match world.prepare(request) {
            Prepared::Write(write) => Sent::Write(write),
            Prepared::Create(_, object) => Sent::Creation(object),
            Prepared::Nothing(result) => {
                world.engine.complete(handle, result, world.now);
                return None;
            }
        };
        let reply =
            move |world: &mut World, outcome| world.engine.complete(handle, ActionResult::Wrote(outcome), world.now);
        Some((sent, Box::new(reply)))
    }
}

pub(super) fn new_world(configuration: &str, shares_fairly: bool) -> World {
    let settings = configured(configuration);
    World::with_settings(if shares_fairly { Settings::with_fair_sharing(settings) } else { settings })
}

/// How a watch of pods keeps up with the other watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pace {
    #[default]
    InStep,
    Stalled,
    Ahead,
}

/// The pace of each watch of pods: that of started pods, that of managed ones, and that of a set's unplaced ones.
pub(super) type Paces = [Pace; 3];

fn pace(input: &Input, [started, managed, unplaced]: Paces) -> Pace {
    match input {
        Input::Pod(_) | Input::Removed(POD, _) => started,
        Input::ManagedPod(..) | Input::ManagedPodRemoved(_) => managed,
        Input::UnplacedPod(_) | Input::UnplacedPodRemoved(_) => unplaced,
        _ => Pace::InStep,
    }
}

/// Shows the engine the oldest `count` changes that it has not seen, and more or none of a watch that is out of step.
/// Returns whether a stalled watch has held any back.
pub(super) fn deliver(world: &mut World, count: usize, paces: Paces) -> bool {
    for (position, input) in std::mem::take(&mut world.unseen).into_iter().enumerate() {
        match pace(&input, paces) {
            Pace::Ahead => world.engine.receive(input),
            Pace::InStep if position < count => world.engine.receive(input),
            _ => world.unseen.push_back(input),
        }
    }
    world.unseen.iter().any(|input| pace(input, paces) == Pace::Stalled)
}

pub(super) fn next_timer(world: &World) -> Option<Timestamp> {
    world.engine.next_time()
}
