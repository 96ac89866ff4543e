//! The requests and Events of all Jobs, until the caller takes them.

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::write::Event;

use super::action::{Action, Request, RequestHandle};
use super::in_flight::InFlight;

/// The limit on unwatched pods that wait for a step. A standby never steps, and leaves these pods to the leader.
const MAX_UNWATCHED_PODS: usize = 1024;

#[derive(Default)]
pub(super) struct Outbox {
    actions: Vec<Action>,
    events: Vec<Event>,
    /// The pods that left the watch while they had berth's finalizer.
    unwatched_pods: Vec<Key>,
    in_flight: InFlight,
}

impl Outbox {
    pub(super) fn has_room(&self, namespace: &Name) -> bool {
        self.in_flight.has_room(namespace)
    }

    /// Adds an action, which counts as in flight until [`Self::end_request`].
    pub(super) fn begin_request(&mut self, action: Action) {
        self.in_flight.begin(&action.namespace);
        self.actions.push(action);
    }

    pub(super) fn end_request(&mut self, namespace: &Name) {
        self.in_flight.end(namespace);
    }

    pub(super) fn forget_requests(&mut self) {
        self.in_flight = InFlight::default();
    }

    pub(super) fn release_unwatched_pod(&mut self, pod: Key) {
        if self.unwatched_pods.len() < MAX_UNWATCHED_PODS {
            self.unwatched_pods.push(pod);
        }
    }

    pub(super) fn add_event(&mut self, event: Event) {
        self.events.push(event);
    }

    pub(super) fn take_actions(&mut self) -> Vec<Action> {
        for key in std::mem::take(&mut self.unwatched_pods) {
            self.actions.push(Action::new(
                key.namespace.clone(),
                Request::ReleaseUnwatchedPod(key),
                RequestHandle(None),
            ));
        }
        std::mem::take(&mut self.actions)
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}
