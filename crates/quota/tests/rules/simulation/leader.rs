//! The engine's requests on their way to the API server. Nothing else in the simulation names the engine's types.

use berth_api::kueue::WORKLOAD;
use berth_core::action::{ActionResult, Prepared, Request};
use berth_core::write::{Change, Outcome, Write};
use berth_quota_rules::Settings;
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

/// Shows the engine the oldest `count` changes that it has not seen.
pub(super) fn deliver(world: &mut World, count: usize) {
    world.unseen.drain(..count).for_each(|input| world.engine.receive(input));
}

pub(super) fn next_timer(world: &World) -> Option<Timestamp> {
    world.engine.next_time()
}
