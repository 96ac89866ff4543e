//! Reads what placement in a Topology depends on. A cluster in which no flavor has a Topology is asked for none of it.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::{RESOURCE_FLAVOR, ResourceFlavor, TOPOLOGY};
use berth_api::node::{NODE, PodOnNode};
use berth_runtime::Source;
use berth_topology::BoundPod;
use serde::Deserialize;

use crate::reader::ClusterReader;
use crate::snapshot::{FailedList, Snapshot};

/// A listed pod, of which only the record is kept.
#[derive(Deserialize)]
#[serde(from = "PodOnNode")]
struct ListedPod(Option<BoundPod>);

impl From<PodOnNode> for ListedPod {
    fn from(pod: PodOnNode) -> Self {
        Self(BoundPod::of(&pod))
    }
}

/// The flavors that name a Topology, each with that name.
pub(crate) fn topology_flavors(snapshot: &Snapshot) -> impl Iterator<Item = (Name, Name)> {
    let flavors = snapshot.of(RESOURCE_FLAVOR).filter_map(|flavor| flavor.read::<ResourceFlavor>().ok());
    flavors.filter_map(|it| Some((Name::from(&*it.metadata.name), Name::from(it.spec.topology_name.as_deref()?))))
}

pub(crate) fn are_needed(snapshot: &Snapshot) -> bool {
    topology_flavors(snapshot).next().is_some()
}

/// Loads the Topologies, the nodes and the pods on them.
pub(crate) async fn load(reader: &mut ClusterReader) {
    reader.load([TOPOLOGY, NODE].map(Source::all)).await;
    let bound = Source { field_selector: Some(BoundPod::FIELD_SELECTOR.into()), ..Source::all(POD) };
    match reader.list::<ListedPod>(&bound).await {
        Ok(pods) => reader.snapshot.bound_pods = pods.into_iter().filter_map(|pod| pod.0).collect(),
        Err(cause) => reader.snapshot.failed_lists.push(FailedList { kind: POD, namespace: Name::default(), cause }),
    }
}

/// The first list that [`load`] lacks, without which room that cannot be seen would be taken for none, or for free.
pub(crate) fn failed_list(snapshot: &Snapshot) -> Option<&FailedList> {
    let is_needed = |it: &&FailedList| it.namespace.is_empty() && [TOPOLOGY, NODE, POD].contains(&it.kind);
    snapshot.failed_lists.iter().find(is_needed).filter(|_| are_needed(snapshot))
}
