use crate::cluster::*;

/// The free GPUs of a flavor: actual, planned, and with no placements.
fn free(capacity: &NodeCapacity, flavor: &str) -> [u64; 3] {
    [Room::Actual, Room::Planned, Room::Empty].map(|room| free_gpus(capacity, flavor, room))
}

#[test]
fn a_workload_takes_the_larger_of_its_placement_and_its_pods() {
    for (flavor, placed) in [("hosts", [pods(2).at("n1=2")]), ("racks", [pods(2).in_racks().at("b/r=2")])] {
        let mut capacity = cluster(&[("b/r/n1", 8)]);
        capacity.reserve(&key("train"), &placed);
        capacity.store_pod(bound(&pod("first", "n1", 1, "train")));
        assert_eq!(free(&capacity, flavor), [6, 6, 8]);
        capacity.store_pod(bound(&pod("forged", "n1", 4, "train")));
        assert_eq!(free(&capacity, flavor), [3, 3, 5]);
        capacity.remove_pod(&key("forged"));

        capacity.release(&key("train"), &placed);
        assert_eq!(free(&capacity, flavor), [7, 7, 7]);
        capacity.store_pod(bound(&terminating(pod("first", "n1", 1, "train"))));
        assert_eq!(free(&capacity, flavor), [7, 8, 8]);
        capacity.remove_pod(&key("first"));
        assert_eq!(free(&capacity, flavor), [8, 8, 8]);
    }
}

#[test]
fn a_plan_frees_a_victims_room_though_its_pods_run() {
    let (mut capacity, placed) = (cluster(&[("b/r/n1", 8)]), [pods(2).at("n1=2")]);
    capacity.reserve(&key("victim"), &placed);
    capacity.store_pod(bound(&pod("own", "n1", 2, "victim")));
    capacity.store_pod(bound(&pod("other", "n1", 1, "")));
    capacity.plan(&placed, Plan::Remove);
    assert_eq!((free(&capacity, "hosts"), free_gpus(&capacity, "hosts", Room::Now)), ([5, 7, 7], 5));
    capacity.plan(&placed, Plan::Add);
    assert_eq!(free(&capacity, "hosts"), [5, 5, 7]);
}

#[test]
fn pods_that_are_placed_in_a_rack_count_on_each_of_its_nodes_until_they_are_bound() {
    let (mut capacity, placed) = (cluster(&[("b/r/n1", 4), ("b/r/n2", 4)]), [pods(3).in_racks().at("b/r=3")]);
    capacity.reserve(&key("train"), &placed);
    assert_eq!([free(&capacity, "racks"), free(&capacity, "hosts")], [[5, 5, 8], [2, 2, 8]]);
    capacity.store_pod(bound(&pod("all", "n1", 3, "train")));
    assert_eq!([free(&capacity, "racks"), free(&capacity, "hosts")], [[5, 5, 8], [5, 5, 8]]);
    capacity.plan(&placed, Plan::Remove);
    assert_eq!([free(&capacity, "racks"), free(&capacity, "hosts")], [[5, 8, 8], [5, 8, 8]]);
}

#[test]
fn a_racks_placement_still_counts_after_its_node_is_cordoned() {
    let mut capacity = cluster(&[("b/r/n1", 4), ("b/r/n2", 4)]);
    capacity.reserve(&key("train"), &[pods(3).in_racks().at("b/r=3")]);
    capacity.store_pod(bound(&pod("all", "n1", 3, "train")));
    let mut cordoned = node("b/r/n1", 4);
    cordoned["spec"]["unschedulable"] = json!(true);
    capacity.store_node(record(&cordoned));
    assert_eq!(free_gpus(&capacity, "racks", Room::Now), 1);
}

#[test]
fn a_pod_that_is_being_resized_takes_the_larger_size_unless_that_was_refused() {
    let taken = |asked, given: u32, conditions: Value| {
        let (mut capacity, mut pod) = (cluster(&[("b/r/n1", 8)]), pod("resized", "n1", asked, ""));
        let container = json!({"name": "main", "resources": {"requests": {GPU: given}}});
        pod["status"] = json!({"containerStatuses": [container], "conditions": conditions});
        capacity.store_pod(bound(&pod));
        8 - free_gpus(&capacity, "hosts", Room::Now)
    };
    let refused = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    assert_eq!([taken(1, 3, json!([])), taken(5, 3, json!([])), taken(5, 3, refused)], [3, 5, 3]);
}

#[test]
fn two_nodes_with_one_hostname_are_offered_once() {
    let (mut capacity, mut twin) = (cluster(&[("b/r1/n1", 4)]), node("b/r2/n1", 4));
    twin["metadata"]["name"] = json!("twin");
    capacity.store_node(record(&twin));
    assert_eq!(free_gpus(&capacity, "hosts", Room::Now), 4);
}
