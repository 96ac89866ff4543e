//! The placements that Kueue v0.19.2 was recorded to make, given its flavors, counts and victims.

use berth_api::pod::RawTemplate;
use berth_workload::pod_sets::PodShape;
use berth_workload::resources::amount;
use berth_workload::topology::TopologyRequest;
use serde_json::from_value;

use crate::cluster::*;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn name(value: &Value) -> Name {
    value.as_str().unwrap().into()
}

fn count(value: &Value) -> u32 {
    from_value(value.clone()).unwrap()
}

/// The case's cluster once its victims have gone.
fn capacity(case: &Value) -> NodeCapacity {
    let mut capacity = NodeCapacity::default();
    let flavors = case["flavors"].as_object().unwrap().iter().filter_map(|(flavor, spec)| {
        let topology = spec["topologyName"].as_str()?;
        let own = TopologyFlavor {
            topology: topology.into(),
            levels: items(&case["topologies"][topology]).map(name).collect(),
            node_labels: from_value(spec["nodeLabels"].clone()).unwrap(),
            tolerations: items(&spec["tolerations"]).map(|it| from_value(it.clone()).unwrap()).collect(),
        };
        Some((flavor.as_str().into(), own))
    });
    capacity.set_flavors(flavors.collect());
    for node in items(&case["nodes"]) {
        let mut labels = node["labels"].clone();
        labels[HOST] = node["name"].clone();
        let ready = json!({"type": "Ready", "status": if node["ready"] == false { "False" } else { "True" }});
        capacity.store_node(record(&json!({
            "metadata": {"name": node["name"], "labels": labels},
            "spec": {"taints": node["taints"], "unschedulable": node["unschedulable"] == true},
            "status": {"allocatable": node["allocatable"], "conditions": [ready]},
        })));
    }
    for (index, pod) in items(&case["pods"]).enumerate() {
        let pod = json!({
            "metadata": {"name": index.to_string()},
            "spec": {"nodeName": pod["node"], "containers": [{"resources": {"requests": pod["requests"]}}]},
            "status": {"phase": pod["phase"].as_str().unwrap_or("Running")},
        });
        BoundPod::of(&from_value(pod).unwrap()).into_iter().for_each(|pod| capacity.store_pod(pod));
    }
    for running in items(&case["running"]).filter(|it| case["expect"]["preempted"][&*name(&it["name"])].is_null()) {
        let flavor = name(&running["flavor"]);
        let Some(own) = capacity.flavors().get(&flavor) else { continue };
        let mut placement = Placement::new(if own.is_by_hostname() { vec![HOST.into()] } else { own.levels.clone() });
        items(&running["domains"]).for_each(|it| placement.push(items(&it["values"]).map(name), count(&it["count"])));
        let requests = berth_core::requests::parse_list(&from_value(running["requests"].clone()).unwrap()).unwrap();
        let per_pod = requests.into_iter().map(|(resource, it)| (resource.clone(), amount(&resource, it))).collect();
        capacity.reserve(
            &key(&name(&running["name"])),
            &[PlacedPodSet { name: "main".into(), flavor, per_pod, placement }],
        );
    }
    capacity
}

fn set(declared: &Value, admitted: &Value) -> Set {
    let (_, shape) = PodShape::read(Some(&RawTemplate::from(&declared["template"]))).unwrap();
    let stored = declared.get("topologyRequest").map(|it| from_value(it.clone()).unwrap()).unwrap_or_default();
    Set {
        name: name(&declared["name"]),
        flavor: name(admitted["flavors"].as_object().unwrap().values().next().unwrap()),
        count: count(&admitted["count"]),
        per_pod: shape.resources.requests().into_iter().map(|(name, it)| (name.clone(), amount(&name, it))).collect(),
        constraints: (*shape.constraints).clone(),
        request: TopologyRequest::of(&stored, count(&declared["count"])).unwrap().unwrap_or_default(),
    }
}

#[test]
fn every_recorded_placement_is_kueues() {
    let lines =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/data/topology.jsonl")).unwrap();
    let cases = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let admitted: Vec<_> = cases.filter(|case| !case["expect"]["admitted"].is_null()).collect();
    assert_eq!(admitted.len(), 277);
    for case in admitted {
        let placed: Vec<_> = items(&case["newcomer"]["podSets"])
            .zip(items(&case["expect"]["admitted"]))
            .filter(|(_, admitted)| !admitted["domains"].is_null())
            .collect();
        let sets: Vec<_> = placed.iter().map(|(declared, admitted)| set(declared, admitted)).collect();
        let found = try_place(&capacity(&case), &sets, Room::Now);
        assert!(found.is_ok(), "{}: {found:?}", case["name"]);
        for (placement, (_, admitted)) in found.unwrap().iter().zip(placed) {
            let mut leaves: Vec<_> = placement.leaves().collect();
            leaves.sort();
            let leaves: Value =
                leaves.iter().map(|(values, count)| json!({"values": values, "count": count})).collect();
            assert_eq!(
                (&json!(placement.levels()), &leaves),
                (&admitted["levels"], &admitted["domains"]),
                "{}",
                case["name"]
            );
        }
    }
}
