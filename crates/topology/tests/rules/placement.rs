use std::slice::from_ref;

use crate::cluster::*;

#[test]
fn a_required_rack_uses_few_nodes_and_other_requests_use_the_fullest() {
    let capacity = cluster(&[("b/r/n1", 3), ("b/r/n2", 3), ("b/r/n3", 2), ("b/r/n4", 1)]);
    assert_eq!(place(&capacity, &[pods(7).required("rack")]), "n1=3 n2=3 n4=1");
    assert_eq!(place(&capacity, &[pods(7)]), "n1=3 n2=1 n3=2 n4=1");
    assert_eq!(place(&capacity, &[pods(7).sliced("rack", 7)]), "n1=3 n2=1 n3=2 n4=1");
}

#[test]
fn leaves_are_listed_by_their_whole_path() {
    let capacity = cluster(&[("b2/r1/a", 1), ("b1/r2/b", 1), ("b1/r1/n2", 1), ("b1/r1/n10", 1)]);
    assert_eq!(place(&capacity, &[pods(4), pods(0)]), "n10=1 n2=1 b=1 a=1; ");
    assert_eq!(place(&capacity, &[pods(4).in_racks()]), "b1/r1=2 b1/r2=1 b2/r1=1");
}

#[test]
fn a_last_slice_that_is_not_whole_is_placed_too() {
    let capacity = cluster(&[("b/r/n1", 4), ("b/r/n2", 4), ("b/r/n3", 4)]);
    assert_eq!(place(&capacity, &[pods(10).sliced(HOST, 4)]), "n1=4 n2=4 n3=2");
    assert_eq!(place(&capacity, &[pods(1).sliced(HOST, 2)]), "n1=1");
    assert_eq!(
        place(&capacity, &[pods(13).sliced(HOST, 4)]),
        r#"topology "tree" allows to fit only 3 out of 4 slice(s)"#
    );
}

#[test]
fn a_leader_is_judged_by_its_own_selector_and_tolerations() {
    let mut capacity = cluster(&[("b/r/n1", 8)]);
    capacity.store_node(record(&tainted(node("b/r/n2", 8), "NoSchedule")));
    let tolerant = |set: Set| set.tolerating(json!({"operator": "Exists"}));
    let (mut leader, workers) =
        (pods(1).grouped_as("leader").required("rack"), pods(8).grouped_as("workers").required("rack"));
    assert_eq!(place(&capacity, &[tolerant(leader.clone()), workers.clone()]), "n2=1; n1=8");
    leader.constraints.node_selector.insert(HOST.into(), "n2".into());
    let misfit = try_place(&capacity, &[leader, tolerant(workers)], Room::Now).unwrap_err();
    assert_eq!(misfit.pod_set, "leader");
    assert_eq!(
        misfit.to_string(),
        r#"topology "tree" doesn't allow to fit any of 1 pod(s). Total nodes: 2; excluded: nodeSelector: 1, taint "repair:NoSchedule": 1"#
    );
}

#[test]
fn an_affinity_for_a_nodes_name_is_kept() {
    let mut set = pods(1);
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-n2"]}]});
    set.constraints.affinity = serde_json::from_value(json!([{}, by_name])).unwrap();
    assert_eq!(place(&cluster(&[("b/r/n1", 1), ("b/r/n2", 1)]), &[set]), "n2=1");
}

#[test]
fn a_misfit_names_the_closest_domain_and_what_is_missing() {
    let capacity = cluster(&[("b1/r1/n1", 2), ("b1/r2/n2", 3), ("b2/r1/n3", 0)]);
    let misfit = try_place(&capacity, &[pods(5).required("rack")], Room::Now).unwrap_err();
    assert_eq!(
        misfit.to_string(),
        r#"topology "tree" allows to fit only 3 out of 5 pod(s). Total nodes: 3; excluded: resource "example.com/gpu": 1"#
    );
    let Shortfall { closest, pods_held, pods_missing, .. } = misfit.shortfall().unwrap();
    assert_eq!((json!(closest), *pods_held, *pods_missing), (json!([["block", "b1"], ["rack", "r2"]]), 3, 2));
    assert!(place(&capacity, &[pods(8).required("block").sliced("rack", 4).sliced(HOST, 2)]).starts_with(
        r#"topology "tree" doesn't allow to fit; 0/2 slice(s) fit on level rack; 2/4 slice(s) fit on level kub"#
    ));
}

#[test]
fn of_domains_that_hold_equally_few_the_closest_is_the_nearest_to_another_pod() {
    let mut capacity = cluster(&[("b/r2/n2", 1), ("b/r3/n3", 3), ("b/r4/n4", 2)]);
    capacity.store_node(record(&tainted(node("b/r1/n1", 7), "NoSchedule")));
    let misfit = try_place(&capacity, &[pods(1).of_gpus(4).required("rack")], Room::Now).unwrap_err();
    assert_eq!(misfit.shortfall().unwrap().closest[1].1, "r3");
}

#[test]
fn a_request_that_can_never_be_placed_says_why() {
    let capacity = cluster(&[("b/r/n1", 8)]);
    let group = |count| pods(count).required("rack").grouped_as("any");
    for (sets, reason) in [
        (vec![pods(1).required("zone")], r#"Flavor "hosts" does not contain the requested level zone"#),
        (
            vec![pods(2).required("rack").sliced("block", 2)],
            "podset slice topology block is above the podset topology rack",
        ),
        (vec![Set { flavor: "plain".into(), ..pods(1) }], r#"Flavor "plain" does not support TopologyAwareScheduling"#),
        (vec![group(2), group(2)], "pod set group group must be one leader pod"),
        (vec![group(1), group(2), group(1)], "pod set group group must be one leader pod"),
    ] {
        assert!(place(&capacity, &sets).starts_with(reason), "{reason}");
    }
    assert_eq!(place(&cluster(&[]), &[pods(1).preferred("rack")]), "no topology domains at level: rack");
}

#[test]
fn pod_sets_see_what_the_earlier_took_in_any_flavor() {
    let capacity = cluster(&[("b/r1/n1", 2), ("b/r2/n2", 2)]);
    assert_eq!(place(&capacity, &[pods(2).in_racks(), pods(2)]), "b/r2=2; n1=2");
    assert!(place(&capacity, &[pods(3).in_racks(), pods(2)]).contains("only 2 out of 3"));
    assert_eq!(free_gpus(&capacity, "racks", Room::Now), 4);
}

#[test]
fn a_given_placement_is_checked_leaf_by_leaf() {
    let mut capacity = cluster(&[("b/r/n1", 2), ("b/r/n2", 2)]);
    let two = pods(2).at("n1=2");
    assert!(capacity.holds(from_ref(&two), Room::Now));
    assert!(!capacity.holds(&[two.clone(), pods(1).at("n1=1")], Room::Now));
    assert!(!capacity.holds(&[pods(1).at("gone=1")], Room::Now));
    capacity.plan(from_ref(&two), Plan::Add);
    assert!(!capacity.holds(from_ref(&two), Room::Now) && capacity.holds(&[two], Room::Actual));
}
