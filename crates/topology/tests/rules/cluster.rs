//! Small clusters and pod sets to test with.

use std::collections::BTreeMap;

pub(crate) use berth_api::Name;
pub(crate) use berth_api::kueue::HOSTNAME_LABEL as HOST;
pub(crate) use berth_api::meta::Key;
pub(crate) use berth_topology::*;
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::Amount;
pub(crate) use berth_workload::topology::{PlacedPodSet, Placement};
use berth_workload::topology::{Slice, TopologyMode, TopologyRequest};
pub(crate) use serde_json::{Value, json};

pub(crate) const GPU: &str = "example.com/gpu";

pub(crate) fn key(name: &str) -> Key {
    Key::new("team", name)
}

pub(crate) fn flavor(levels: &[&str]) -> TopologyFlavor {
    TopologyFlavor {
        topology: "tree".into(),
        levels: levels.iter().map(|it| (*it).into()).collect(),
        ..Default::default()
    }
}

/// The flavors `hosts` and `racks`, which have the same nodes, and of which only the first has the hostname level.
pub(crate) fn flavors() -> BTreeMap<Name, TopologyFlavor> {
    [("hosts".into(), flavor(&["block", "rack", HOST])), ("racks".into(), flavor(&["block", "rack"]))].into()
}

/// A ready node at a path such as `b1/r1/n1`. Its name differs from its hostname label.
pub(crate) fn node(path: &str, gpus: u32) -> Value {
    let [block, rack, host] = path.split('/').collect::<Vec<_>>().try_into().unwrap();
    json!({
        "metadata": {"name": format!("node-{host}"), "labels": {"block": block, "rack": rack, HOST: host}},
        "status": {"allocatable": {GPU: gpus, "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub(crate) fn tainted(mut node: Value, effect: &str) -> Value {
    node["spec"]["taints"] = json!([{"key": "repair", "effect": effect}]);
    node
}

pub(crate) fn not_ready(mut node: Value) -> Value {
    node["status"]["conditions"][0]["status"] = json!("False");
    node
}

pub(crate) fn record(node: &Value) -> NodeRecord {
    NodeRecord::of(&serde_json::from_value(node.clone()).unwrap())
}

pub(crate) fn cluster(nodes: &[(&str, u32)]) -> NodeCapacity {
    let mut capacity = NodeCapacity::default();
    capacity.set_flavors(flavors());
    nodes.iter().for_each(|(path, gpus)| capacity.store_node(record(&node(path, *gpus))));
    capacity.take_changes();
    capacity
}

/// A pod on the node of a hostname. If `workload` is not empty, the pod says that it was placed for that Workload.
pub(crate) fn pod(name: &str, host: &str, gpus: u32, workload: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {GPU: gpus}}});
    let annotations = json!({"kueue.x-k8s.io/workload": workload, "kueue.x-k8s.io/podset-required-topology": "rack"});
    json!({
        "metadata": {"namespace": "team", "name": name, "annotations": annotations},
        "spec": {"nodeName": format!("node-{host}"), "containers": [container]},
    })
}

pub(crate) fn terminating(mut pod: Value) -> Value {
    pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    pod
}

pub(crate) fn bound(pod: &Value) -> BoundPod {
    BoundPod::of(&serde_json::from_value(pod.clone()).unwrap()).unwrap()
}

/// A pod set that owns what [`PodSetToPlace`] borrows.
#[derive(Clone, Debug)]
pub(crate) struct Set {
    pub name: Name,
    pub flavor: Name,
    pub count: u32,
    pub per_pod: Vec<(Name, Amount)>,
    pub constraints: Constraints,
    pub request: TopologyRequest,
}

/// Unconstrained pods of one GPU each, in the flavor `hosts`.
pub(crate) fn pods(count: u32) -> Set {
    let (constraints, request) = Default::default();
    Set { name: "main".into(), flavor: "hosts".into(), count, per_pod: vec![(GPU.into(), 1)], constraints, request }
}

impl Set {
    pub(crate) fn of_gpus(self, gpus: u32) -> Self {
        Self { per_pod: vec![(GPU.into(), gpus.into())], ..self }
    }

    pub(crate) fn in_racks(self) -> Self {
        Self { flavor: "racks".into(), ..self }
    }

    pub(crate) fn required(mut self, level: &str) -> Self {
        self.request.mode = TopologyMode::Required(level.into());
        self
    }

    pub(crate) fn preferred(mut self, level: &str) -> Self {
        self.request.mode = TopologyMode::Preferred(level.into());
        self
    }

    pub(crate) fn sliced(mut self, level: &str, size: u32) -> Self {
        self.request.slices.push(Slice { level: level.into(), size });
        self
    }

    pub(crate) fn grouped_as(mut self, name: &str) -> Self {
        self.request.group = Some("group".into());
        Self { name: name.into(), ..self }
    }

    pub(crate) fn tolerating(mut self, toleration: Value) -> Self {
        self.constraints.tolerations.push(serde_json::from_value(toleration).unwrap());
        self
    }

    pub(crate) fn borrowed(&self) -> PodSetToPlace<'_> {
        let Self { name, flavor, count, per_pod, constraints, request } = self;
        PodSetToPlace { name, flavor, count: *count, per_pod, constraints, request }
    }

    pub(crate) fn placed(&self, placement: Placement) -> PlacedPodSet {
        PlacedPodSet { name: self.name.clone(), flavor: self.flavor.clone(), per_pod: self.per_pod.clone(), placement }
    }

    /// The pod set at a placement in the form of [`text`].
    pub(crate) fn at(&self, leaves: &str) -> PlacedPodSet {
        let levels = if self.flavor == "hosts" { vec![HOST.into()] } else { vec!["block".into(), "rack".into()] };
        let mut placement = Placement::new(levels);
        for (path, count) in leaves.split(' ').map(|leaf| leaf.split_once('=').unwrap()) {
            placement.push(path.split('/').map(Name::from), count.parse().unwrap());
        }
        self.placed(placement)
    }
}

/// A placement as `n1=2 n2=1`, or `b1/r1=3`.
pub(crate) fn text(placement: &Placement) -> String {
    let path = |values: &[Name]| values.iter().map(Name::as_str).collect::<Vec<_>>().join("/");
    placement.leaves().map(|(values, count)| format!("{}={count}", path(values))).collect::<Vec<_>>().join(" ")
}

pub(crate) fn outcome(result: Result<Vec<Placement>, Misfit>) -> String {
    result.map_or_else(|misfit| misfit.to_string(), |all| all.iter().map(text).collect::<Vec<_>>().join("; "))
}

/// Places some pod sets, and checks that `fits` agrees.
pub(crate) fn try_place(capacity: &NodeCapacity, sets: &[Set], room: Room) -> Result<Vec<Placement>, Misfit> {
    let sets: Vec<_> = sets.iter().map(Set::borrowed).collect();
    let result = capacity.place(&sets, room);
    assert_eq!(capacity.fits(&sets, room), result.is_ok(), "{sets:?}");
    result
}

pub(crate) fn place(capacity: &NodeCapacity, sets: &[Set]) -> String {
    outcome(try_place(capacity, sets, Room::Now))
}

/// The number of GPUs that a flavor can give out.
pub(crate) fn free_gpus(capacity: &NodeCapacity, flavor: &str, room: Room) -> u64 {
    let all = Set { flavor: flavor.into(), ..pods(1_000_000) };
    try_place(capacity, &[all], room).unwrap_err().shortfall().map_or(0, |shortfall| shortfall.pods_held)
}
