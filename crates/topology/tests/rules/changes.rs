use crate::cluster::*;

/// The changes as `+flavor`, `-flavor` and the names of Workloads.
fn changes(capacity: &mut NodeCapacity) -> String {
    let RoomChanges { grown, shrunk, workloads, .. } = capacity.take_changes();
    let flavors = grown.iter().map(|it| format!("+{it}")).chain(shrunk.iter().map(|it| format!("-{it}")));
    flavors.chain(workloads.iter().map(|it| it.name.to_string())).collect::<Vec<_>>().join(" ")
}

#[test]
fn what_changes_no_room_is_not_reported() {
    let (mut capacity, placed) = (cluster(&[("b/r/n1", 8)]), [pods(2).at("n1=2")]);
    capacity.reserve(&key("train"), &placed);
    assert_eq!(changes(&mut capacity), "-hosts -racks");

    let mut heartbeat = node("b/r/n1", 8);
    heartbeat["metadata"]["resourceVersion"] = json!("2");
    heartbeat["status"]["conditions"][0]["lastHeartbeatTime"] = json!("2026-01-01T00:00:00Z");
    capacity.store_node(record(&heartbeat));
    capacity.store_pod(bound(&pod("own", "n1", 1, "train")));
    capacity.store_pod(bound(&pod("elsewhere", "n9", 1, "")));
    capacity.release(&key("train"), &placed);
    capacity.reserve(&key("train"), &placed);
    capacity.plan(&placed, Plan::Remove);
    assert_eq!(changes(&mut capacity), "");
}

#[test]
fn room_grows_and_shrinks_with_nodes_taints_and_pods() {
    let mut capacity = cluster(&[("b/r/n1", 8)]);
    capacity.store_pod(bound(&pod("other", "n1", 1, "")));
    assert_eq!(changes(&mut capacity), "-hosts -racks");
    capacity.remove_pod(&key("other"));
    assert_eq!(changes(&mut capacity), "+hosts +racks");
    capacity.store_node(record(&tainted(node("b/r/n1", 8), "NoSchedule")));
    assert_eq!(changes(&mut capacity), "-hosts");
    capacity.store_node(record(&node("b/r/n1", 8)));
    assert_eq!(changes(&mut capacity), "+hosts");
    capacity.store_node(record(&node("b/r/n2", 8)));
    assert_eq!(changes(&mut capacity), "+hosts +racks");
    capacity.remove_node("node-n1");
    assert_eq!(changes(&mut capacity), "-hosts -racks");
}

#[test]
fn a_workload_is_reported_when_its_node_sickens_and_when_its_last_pod_there_goes() {
    let mut capacity = cluster(&[("b/r/n1", 8)]);
    capacity.reserve(&key("train"), &[pods(2).at("n1=2")]);
    ["one", "two"].into_iter().for_each(|name| capacity.store_pod(bound(&pod(name, "n1", 1, "train"))));
    capacity.store_node(record(&not_ready(node("b/r/n1", 8))));
    assert_eq!(changes(&mut capacity), "-hosts -racks train");
    capacity.remove_pod(&key("one"));
    assert_eq!(changes(&mut capacity), "");
    capacity.store_pod(bound(&terminating(pod("two", "n1", 1, "train"))));
    assert_eq!(changes(&mut capacity), "train");
}
