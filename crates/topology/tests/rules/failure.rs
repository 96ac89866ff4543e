use crate::cluster::*;

fn failed(capacity: &NodeCapacity, set: &Set, leaves: &str) -> Value {
    json!(capacity.failed_nodes(&key("train"), [(&set.at(leaves), set.constraints.tolerations.as_slice())]))
}

/// Reserves some placements, removes the `lost` nodes and replaces them.
fn replace(mut capacity: NodeCapacity, sets: &[(Set, &str)], lost: &[&str]) -> String {
    let placed: Vec<_> = sets.iter().map(|(set, leaves)| set.at(leaves)).collect();
    capacity.reserve(&key("train"), &placed);
    lost.iter().for_each(|host| capacity.remove_node(&format!("node-{host}")));
    let failed = capacity.failed_nodes(&key("train"), placed.iter().map(|set| (set, &[][..])));
    let sets: Vec<_> = sets.iter().zip(&placed).map(|((set, _), placed)| (set.borrowed(), &placed.placement)).collect();
    outcome(capacity.replace(&sets, &failed))
}

#[test]
fn a_node_fails_at_once_if_it_is_gone_and_otherwise_with_the_last_live_pod() {
    let (mut capacity, mut silent) = (cluster(&[("b/r/well", 1)]), node("b/r/silent", 1));
    silent["status"]["conditions"] = json!([]);
    for node in [silent, not_ready(node("b/r/down", 1)), tainted(node("b/r/tainted", 1), "NoExecute")] {
        capacity.store_node(record(&node));
    }
    let all = "down=1 gone=1 silent=1 tainted=1 well=1";
    assert_eq!(failed(&capacity, &pods(5), all), json!(["down", "gone", "silent", "tainted"]));
    let tolerant = |seconds: Value| pods(1).tolerating(json!({"operator": "Exists", "tolerationSeconds": seconds}));
    assert_eq!(failed(&capacity, &tolerant(json!(null)), "tainted=1"), json!([]));
    assert_eq!(failed(&capacity, &tolerant(json!(300)), "tainted=1"), json!(["tainted"]));

    for host in ["down", "gone", "silent", "tainted"] {
        capacity.store_pod(bound(&pod(host, host, 1, "train")));
    }
    assert_eq!(failed(&capacity, &pods(5), all), json!(["gone", "silent"]));
    capacity.store_pod(bound(&terminating(pod("down", "down", 1, "train"))));
    assert_eq!(failed(&capacity, &pods(5), all), json!(["down", "gone", "silent"]));
}

#[test]
fn two_nodes_that_fail_together_are_replaced_in_the_survivors_rack() {
    let nodes = [("b/r1/a", 2), ("b/r2/n0", 3), ("b/r2/n1", 1), ("b/r2/n2", 1), ("b/r2/n3", 1)];
    let sets = [(pods(3).required("rack"), "n1=1 n2=1 n3=1")];
    assert_eq!(replace(cluster(&nodes), &sets, &["n1", "n3"]), "n0=2 n2=1");
    assert!(
        replace(cluster(&nodes), &sets, &["n0", "n1"]).ends_with(r#"resource "example.com/gpu": 2, topologyDomain: 1"#)
    );
    assert_eq!(replace(cluster(&nodes), &[(pods(3).preferred("rack"), sets[0].1)], &["n0", "n1"]), "a=1 n2=1 n3=1");
}

#[test]
fn each_broken_slice_is_made_whole_in_its_own_domain() {
    let nodes = ["r1/a1", "r1/a2", "r1/a3", "r2/b1", "r2/b2", "r2/b3", "r3/c1", "r3/c2"].map(|it| format!("b/{it}"));
    let nodes: Vec<_> = nodes.iter().map(|path| (path.as_str(), 2)).collect();
    let sets = [(pods(8).sliced("rack", 4).sliced(HOST, 2), "a1=2 a2=2 b1=2 b2=2")];
    assert_eq!(replace(cluster(&nodes), &sets, &["a1", "b2"]), "a2=2 a3=2 b1=2 b3=2");
    assert_eq!(replace(cluster(&nodes), &sets, &["a1", "a2", "b1"]), "b2=2 b3=2 c1=2 c2=2");
    assert!(replace(cluster(&nodes), &sets, &["a1", "a3"]).contains("doesn't allow to fit"));
}

#[test]
fn a_lost_leader_stays_with_its_workers() {
    let nodes = [("b/r1/a", 1), ("b/r2/n1", 1), ("b/r2/n2", 2), ("b/r2/n3", 4)];
    let member = |count, name| pods(count).required("rack").grouped_as(name);
    let sets = [(member(1, "leader"), "n1=1"), (member(2, "workers"), "n2=2")];
    assert_eq!(replace(cluster(&nodes), &sets, &["n1"]), "n3=1; n2=2");
    assert_eq!(replace(cluster(&nodes), &sets, &["n1", "n2"]), "n3=1; n3=2");
}

#[test]
fn a_survivor_may_be_cordoned_but_must_keep_its_labels() {
    let with_survivor = |change: fn(&mut Value)| {
        let (mut capacity, mut survivor) = (cluster(&[("b/r/n1", 1), ("b/r/n3", 1)]), node("b/r/n2", 1));
        change(&mut survivor);
        capacity.store_node(record(&survivor));
        replace(capacity, &[(pods(2).required("rack"), "n1=1 n2=1")], &["n1"])
    };
    assert_eq!(with_survivor(|node| node["spec"]["unschedulable"] = json!(true)), "n2=1 n3=1");
    assert!(with_survivor(|node| node["metadata"]["labels"] = json!({HOST: "n2"})).starts_with("node n2 of its"));
}
