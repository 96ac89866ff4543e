use crate::cluster::*;

#[test]
fn domains_tell_what_is_free_and_who_has_the_rest() {
    let mut capacity = cluster(&[("b/r1/n1", 8), ("b/r1/n2", 8), ("b/r2/n3", 6)]);
    let (hosts, gpu) = (Name::from("hosts"), Name::from(GPU));
    capacity.reserve(&key("train"), &[pods(5).at("n1=4 n3=1")]);
    for pod in [pod("own", "n1", 1, "train"), pod("late", "n2", 2, "done"), pod("agent", "n2", 1, "")] {
        capacity.store_pod(bound(&pod));
    }
    let whole = capacity.domains(&hosts).unwrap();
    let rack = &whole.children[0].children[0];
    assert_eq!((whole.nodes, whole.free.get(&gpu)), (3, 14));
    assert_eq!((json!(rack.path), rack.allocatable.get(&gpu), rack.free.get(&gpu)), (json!(["b", "r1"]), 16, 9));
    assert_eq!(json!(capacity.largest_gangs(&hosts, &gpu)), json!([["block", 14], ["rack", 9], [HOST, 5]]));
    let occupants = capacity.occupants(&hosts, &rack.path).into_iter().map(|it| (it.who, it.takes.get(&gpu)));
    assert_eq!(
        occupants.collect::<Vec<_>>(),
        [
            (Occupier::Workload(key("train")), 4),
            (Occupier::LeftoverPods(key("done")), 2),
            (Occupier::Pod(key("agent")), 1)
        ]
    );
}

#[test]
fn pods_that_fit_a_rack_only_in_sum_are_warned_of() {
    let mut capacity = cluster(&[("b/r/n1", 3), ("b/r/n2", 3)]);
    capacity.store_node(record(&tainted(node("b/r/n3", 4), "NoSchedule")));
    let warning = |set: Set| {
        let placement = try_place(&capacity, std::slice::from_ref(&set), Room::Now).unwrap().remove(0);
        capacity.unbindable_pods(&set.placed(placement), &set.constraints).map(|it| it.to_string())
    };
    assert_eq!(warning(pods(2).of_gpus(3).in_racks()), None);
    assert!(warning(pods(2).of_gpus(4).in_racks()).unwrap().starts_with(
        r#"pod set main has 2 pod(s) placed in b/r, whose nodes can run 0 (nodes excluded by resource "example.com/gpu": 2, taint "repair:NoSchedule": 1)"#
    ));
}
