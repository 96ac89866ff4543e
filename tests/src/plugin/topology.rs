//! What the plugin reads to tell of room on nodes, and what it says when it may not.

use anyhow::Result;
use berth_testbed::crds;
use berth_testbed::objects::{self, KUEUE, named, with, with_spec};
use serde_json::json;

use super::{ask, each, run, viewer};
use crate::{api_server, assert_refused};

#[test]
fn room_is_read_from_nodes_and_pods_and_is_never_guessed() -> Result<()> {
    let cluster = api_server("plugin-topology", &crds::under_test()?)?;
    let (admin, kubeconfig) = (&cluster.admin, cluster.kubeconfig());
    let kinds = ["jobs", "workloads", "clusterqueues", "localqueues", "cohorts", "resourceflavors", "admissionchecks"];
    let blind = viewer(&cluster, "blind", "", &[&kinds[..], &["topologies", "pods"]].concat())?;
    let unneeded = ask(&blind, &["topology"])?;
    assert!(unneeded["flavors"] == json!([]) && !unneeded["warnings"].to_string().contains("nodes"), "{unneeded}");

    admin.create(&objects::namespace("team"))?;
    admin.create(&named("v1", "ServiceAccount", "team", "default"))?;
    let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]);
    admin.create(&with_spec(KUEUE, "Topology", "", "hall", json!({"levels": levels})))?;
    admin.create(&objects::flavor("racks", json!({"nodeLabels": {"pool": "a"}, "topologyName": "hall"})))?;
    admin.create(&objects::cluster_queue("main", &[("racks", "100")]))?;
    admin.create(&objects::local_queue("team", "main", "main"))?;
    for (rack, name) in [("r1", "n1"), ("r2", "n2")] {
        let labels = json!({"pool": "a", "rack": rack, "kubernetes.io/hostname": name});
        let node = admin.create(&with(named("v1", "Node", "", name), json!({"metadata": {"labels": labels}})))?;
        let ready = json!({"type": "Ready", "status": "True"});
        node.patch_status(json!({"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [ready]}))?;
        // The API server gives each new node the taint that says it is not ready.
        node.patch(json!({"spec": {"taints": null}}))?;
    }
    for (name, node, cpu) in [("large", "n1", "3"), ("small", "n2", "1")] {
        let pod = with(named("v1", "Pod", "team", name), objects::pod_template(cpu, "ready"));
        admin.create(&with(pod, json!({"spec": {"nodeName": node}})))?;
    }
    let gang = |name, cpu| {
        let mut workload = objects::workload("team", name, cpu);
        workload["spec"]["podSets"][0]["topologyRequest"] = json!({"required": "rack"});
        workload
    };
    admin.create(&gang("waiting", "4"))?;

    let racks = &ask(&kubeconfig, &["topology", "hall"])?["flavors"][0]["domains"];
    assert_eq!([&racks[0]["free"], &racks[1]["free"]], [&json!({"cpu": "1"}), &json!({"cpu": "3"})]);
    let why = ask(&kubeconfig, &["why", "workload/waiting", "-n", "team"])?;
    assert_eq!(each(&why["closest"][0]["inTheWay"], "name"), ["small"], "{why}");
    let new = gang("new", "2").to_string();
    let plan = run(&kubeconfig, &["plan", "-f", "-"], &new)?;
    assert!(plan.contains("main in r2/n2"), "{plan}");

    assert_refused(run(&blind, &["topology"], ""), "cannot list nodes: listing is forbidden");
    assert_refused(run(&blind, &["plan", "-f", "-"], &new), "cannot list nodes: listing is forbidden");
    let why = ask(&blind, &["why", "workload/waiting", "-n", "team"])?;
    assert!(why["reason"] == "Pending" && why["warnings"].to_string().contains("nodes"), "{why}");
    Ok(())
}
