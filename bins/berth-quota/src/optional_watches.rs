//! The watches that admission can go on without: those of each kind of job, of pods, of nodes and of devices.

use berth_api::devices::RESOURCE_SLICE;
use berth_api::meta::Kind;
use berth_api::node::NODE;
use berth_core::after;
use berth_core::view::View;
use berth_runtime::Watch;
use jiff::{SignedDuration, Timestamp};

/// How long all admission waits for an optional watch to finish listing. Going on at once would let jobs of other kinds
/// overtake this kind's at each relist.
const LIST_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// The watches of jobs and pods, and which of them admission is going on without.
#[derive(Default)]
pub(crate) struct OptionalWatches {
    watches: Vec<(Kind, Watch)>,
    /// The kinds that admission is going on without.
    unlisted: Vec<Kind>,
    /// Since when admission has been waiting for a list.
    waiting_since: Option<Timestamp>,
}

/// A sign that a watch is still listing. Nothing is to be decided before it is done, or `until` has come.
pub(crate) struct ListsAwaited {
    pub until: Timestamp,
}

impl OptionalWatches {
    pub(crate) fn add(&mut self, kind: Kind, watch: Watch) {
        self.watches.push((kind, watch));
    }

    pub(crate) fn begin_term(&mut self) {
        (self.unlisted, self.waiting_since) = Default::default();
    }

    /// The state of each of these watches.
    pub(crate) fn views(&self) -> impl Iterator<Item = (Kind, View)> + Clone {
        self.watches.iter().map(|(kind, watch)| (*kind, watch.view()))
    }

    /// The kinds whose watch is incomplete, and which admission is to go on without. `nodes` is the state of the watches
    /// of nodes, if there are any. Those are waited for like the others, but are not among the kinds returned.
    /// `slices` is the state of the watch of ResourceSlices, if there is one.
    pub(crate) fn unlisted_kinds(
        &mut self,
        nodes: Option<View>,
        slices: Option<View>,
        now: Timestamp,
    ) -> Result<Vec<Kind>, ListsAwaited> {
        let on_demand = nodes.map(|it| (NODE, it)).into_iter().chain(slices.map(|it| (RESOURCE_SLICE, it)));
        let views = || self.watches.iter().map(|(kind, watch)| (*kind, watch.view())).chain(on_demand.clone());
        if views().any(|(kind, view)| view.is_listing() && !self.unlisted.contains(&kind)) {
            let until = after(*self.waiting_since.get_or_insert(now), LIST_PATIENCE);
            if now < until {
                return Err(ListsAwaited { until });
            }
        }
        let mut unlisted: Vec<_> = views().filter(|(_, view)| !view.is_complete()).map(|(kind, _)| kind).collect();
        for kind in unlisted.iter().filter(|kind| !self.unlisted.contains(kind)) {
            tracing::warn!(kind = kind.name, "this kind cannot be listed; only the Workloads that depend on it wait");
        }
        (self.unlisted, self.waiting_since) = (unlisted.clone(), None);
        unlisted.retain(|kind| *kind != NODE);
        Ok(unlisted)
    }
}
