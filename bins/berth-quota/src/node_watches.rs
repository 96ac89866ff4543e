//! The watches of nodes and of the pods that are bound to them. They are by far the largest, so they run only while a
//! flavor has a Topology, and on a standby only while tenants ask it.

use berth_api::frameworks::POD;
use berth_api::meta::{Key, Object};
use berth_api::node::{NODE, Node, PodOnNode};
use berth_core::view::View;
use berth_quota_rules::{Admitter, Input};
use berth_runtime::{Setup, Source, Update, WatchHandle, Watches};
use berth_topology::{BoundPod, NodeRecord};

use crate::message::{Message, NodeChange};

/// The two watches, from their start to their stop.
struct WatchPair {
    nodes: View,
    pods: View,
    _handles: [WatchHandle; 2],
}

/// Starts and stops the watches as an [`Admitter`] needs them.
pub(crate) struct NodeWatches {
    watches: Watches<Message>,
    pair: Option<WatchPair>,
    /// The number of the last pair. The messages of earlier ones may still arrive.
    pair_number: u64,
}

impl NodeWatches {
    pub(crate) fn new(setup: &Setup<Message>) -> Self {
        Self { watches: setup.cluster_watches(), pair: None, pair_number: 0 }
    }

    /// Takes in what a watch has delivered, and returns the engine's part of it.
    pub(crate) fn receive(&mut self, pair_number: u64, change: NodeChange) -> Option<Input> {
        let pair = self.pair.as_mut().filter(|_| pair_number == self.pair_number)?;
        match change {
            NodeChange::Seen(input) => return Some(input),
            NodeChange::NodeView(view) => pair.nodes = view,
            NodeChange::PodView(view) => pair.pods = view,
        }
        None
    }

    /// Starts the watches if the engine needs them, and otherwise stops them.
    pub(crate) fn follow_need_of(&mut self, engine: &mut Admitter) {
        if !engine.needs_nodes() {
            self.stop(engine);
        } else if self.pair.is_none() {
            self.pair = Some(self.start());
        }
    }

    /// Stops the watches. The engine forgets what they have delivered, since new ones would not tell it what has gone.
    pub(crate) fn stop(&mut self, engine: &mut Admitter) {
        if self.pair.take().is_some() {
            engine.forget_nodes();
        }
    }

    /// The state of the watch that is further from complete. `None` while they are stopped.
    pub(crate) fn view(&self) -> Option<View> {
        let WatchPair { nodes, pods, .. } = *self.pair.as_ref()?;
        Some(if nodes == View::Following || pods == View::Forbidden { pods } else { nodes })
    }

    fn start(&mut self) -> WatchPair {
        tracing::info!("a flavor has a Topology; watching nodes and the pods on them");
        self.pair_number += 1;
        let nodes = self.watch(
            Source::all(NODE),
            |node: &Node| Some(Input::Node(Box::new(NodeRecord::of(node)))),
            |key| Input::Removed(NODE, key),
            NodeChange::NodeView,
        );
        let pods = self.watch(
            Source { field_selector: Some(BoundPod::FIELD_SELECTOR.into()), ..Source::all(POD) },
            |pod: &PodOnNode| BoundPod::of(pod).map(Input::BoundPod),
            Input::BoundPodRemoved,
            NodeChange::PodView,
        );
        WatchPair { nodes: View::Listing, pods: View::Listing, _handles: [nodes, pods] }
    }

    fn watch<W: Object>(
        &self,
        source: Source,
        input: fn(&W) -> Option<Input>,
        removal: fn(Key) -> Input,
        on_view: fn(View) -> NodeChange,
    ) -> WatchHandle {
        let number = self.pair_number;
        self.watches.start(
            source,
            move |decoded| input(&decoded.ok()?),
            move |update| match update {
                Update::Stored(input) => Message::Nodes(number, NodeChange::Seen(input)),
                Update::Removed(key, _) => Message::Nodes(number, NodeChange::Seen(removal(key))),
            },
            move |view| Message::Nodes(number, on_view(view)),
        )
    }
}
