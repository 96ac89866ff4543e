//! Builders of Topologies and of nodes in racks, and a reader of where a Workload is placed.

use berth_core::json::items;
use serde_json::{Value, json};

use crate::client::text;
use crate::objects::{self, KUEUE, with, with_spec};

pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// The annotation of a pod template whose pods must all be in one domain of a level.
pub const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
/// The key of the label and of the taint that keep a hall's nodes for the flavor of that name.
const HALL: &str = "example.com/hall";

/// A Topology of blocks, racks and nodes, and a flavor for the nodes of a hall. Both have the hall's name.
pub fn topology_and_flavor(hall: &str) -> [Value; 2] {
    let levels = [BLOCK, RACK, HOSTNAME].map(|label| json!({"nodeLabel": label}));
    let tolerations = [json!({"key": HALL, "operator": "Exists", "effect": "NoSchedule"})];
    let flavor = json!({"nodeLabels": {HALL: hall}, "tolerations": tolerations, "topologyName": hall});
    [with_spec(KUEUE, "Topology", "", hall, json!({"levels": levels})), objects::flavor(hall, flavor)]
}

/// A ready node, which takes only the pods of its hall's flavor.
pub fn node(name: &str, [hall, block, rack]: [&str; 3], cpus: u64) -> Value {
    let room = json!({"cpu": cpus.to_string(), "memory": "512Gi", "pods": "110"});
    let fields = json!({
        "metadata": {"labels": {HALL: hall, BLOCK: block, RACK: rack, HOSTNAME: name}},
        "spec": {"taints": [{"key": HALL, "effect": "NoSchedule"}]},
        "status": with(json!({"capacity": room, "allocatable": room}), readiness(true)),
    });
    with(objects::named("v1", "Node", "", name), fields)
}

/// The status with which a node says now whether it is ready.
pub fn readiness(is_ready: bool) -> Value {
    let status = if is_ready { "True" } else { "False" };
    json!({"conditions": [{"type": "Ready", "status": status, "lastHeartbeatTime": objects::now(0)}]})
}

/// A pod template that asks for all its pods to be in one rack.
pub fn in_one_rack(template: Value) -> Value {
    with(template, json!({"metadata": {"annotations": {REQUIRED: RACK}}}))
}

/// A pod that is on a node from its creation, and belongs to no Workload.
pub fn bound_pod(namespace: &str, name: &str, cpu: &str, node: &str) -> Value {
    let pod = with(objects::named("v1", "Pod", namespace, name), objects::pod_template(cpu, "ready"));
    with(pod, json!({"spec": {"nodeName": node}}))
}

/// The hostname that a Workload's first pod set is given for each of its pods, in the order of their ranks.
pub fn placed_hosts(workload: &Value) -> Vec<String> {
    let assignment = &workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"];
    let number = |value: &Value| usize::try_from(value.as_u64()?).ok();
    let mut hosts = Vec::new();
    for slice in items(&assignment["slices"]) {
        let (values, counts) = (&slice["valuesPerLevel"][0], &slice["podCounts"]);
        for index in 0..number(&slice["domainCount"]).unwrap_or(0) {
            let own = &values["individual"];
            let host = [&values["universal"], &own["prefix"], &own["roots"][index], &own["suffix"]].map(text).concat();
            let count = number(&counts["universal"]).or(number(&counts["individual"][index])).unwrap_or(0);
            hosts.extend(std::iter::repeat_n(host, count));
        }
    }
    hosts
}
