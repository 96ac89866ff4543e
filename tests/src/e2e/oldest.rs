//! A short life of a release, on the oldest Kubernetes and Helm that berth supports.

use anyhow::Result;
use berth_testbed::Versions;

use super::installation::{Installation, start_node};
use super::work;

/// berth-quota runs in the node's network here. The node has room for one replica, also during the upgrade.
#[test]
#[ignore = "needs root and the image, so `cargo xtask e2e` runs it"]
fn the_chart_installs_works_and_upgrades() -> Result<()> {
    let node = start_node("e2e-oldest", Versions::Oldest, &[])?;
    let (cluster, admin) = (&node.cluster, &node.cluster.admin);
    assert!(cluster.run("helm", &["version", "--short"])?.starts_with("v3."));
    assert!(admin.list("v1", "Node", "")?[0]["status"]["nodeInfo"]["kubeletVersion"].to_string().contains("v1.30."));

    let values = "job.enabled=true,crds.jobset=true,crds.karmada=true,job.replicas=1,ttl.replicas=1,eviction.replicas=1,\
        quota.replicas=1,quota.ledgerInterval=1s,quota.hostNetwork=true,quota.webhook.port=10260,quota.metricsPort=10261";
    let installation = Installation::install(cluster, values)?;
    installation.await_ready(4)?;
    let is_on_host = |pod: &&serde_json::Value| pod["status"]["podIP"] == pod["status"]["hostIP"];
    assert_eq!(installation.pods()?.iter().filter(is_on_host).count(), 1);
    work::create_queues(admin)?;
    work::preempted_jobs_get_sigterm_and_run_again(cluster)?;

    installation.upgrade(&[])?;
    installation.await_ready(4)?;
    work::the_pods_of_a_volcano_job_reach_each_other(admin)
}
