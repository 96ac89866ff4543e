//! Example manifests, created unchanged with kubectl: berth's own, or Kueue's where upstream is under test.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true};
use berth_testbed::{Cluster, manifests, upstream, wait_until, workspace};
use serde_json::{Value, json};

use super::with_webhook;

/// Files that belong together, and the pods that each of their jobs runs with, or why it does not.
type Example = (&'static [&'static str], &'static str);

const OWN: [Example; 1] = [(&["queues", "job", "job-set"], "[1] [1,2]")];
const KUEUES: [Example; 8] = [
    (&["getting-started-quick-start-setup", "getting-started-quick-start-job", "admin-resource-flavor-taints"], "[3]"),
    (&["admin-single-clusterqueue-setup", "jobs-sample-job", "admin-resource-flavor-tolerations"], "[3]"),
    (&["admin-single-clusterqueue-setup", "jobs-sample-job-partial-admission"], "[9]"),
    (&["admin-single-clusterqueue-setup", "jobs-sample-jobset"], "[1,1]"),
    (&["admin-single-clusterqueue-setup", "jobs-sample-cronjob"], "[3]"),
    (&["v1beta1-single-clusterqueue-setup", "jobs-sample-job"], "[3]"),
    (&["admin-shared-quota-setup", "admin-shared-quota-sample-job"], "[1]"),
    (&["tas-sample-queues", "tas-sample-job-required"], "topology-aware scheduling"),
];

fn outcome(workload: &Value) -> String {
    let assignments = workload["status"]["admission"]["podSetAssignments"].as_array().into_iter().flatten();
    match is_true(workload, "PodsReady") {
        true => assignments.map(|it| it["count"].clone()).collect::<Value>().to_string(),
        false => condition(workload, "QuotaReserved")["message"].to_string(),
    }
}

#[test]
fn every_example_runs_or_is_refused_aloud() -> Result<()> {
    let (directory, examples) = match upstream() {
        Some(upstream) => (upstream.join("manifests/kueue"), &KUEUES[..]),
        None => (workspace().join("deploy/examples/quota"), &OWN[..]),
    };
    let path = |name: &&str| directory.join(format!("{name}.yaml"));
    let files: BTreeSet<PathBuf> =
        std::fs::read_dir(&directory)?.map(|file| Ok(file?.path())).collect::<Result<_>>()?;
    assert_eq!(examples.iter().flat_map(|(names, _)| *names).map(path).collect::<BTreeSet<_>>(), files);

    let cluster = Cluster::start("examples")?;
    let _running = with_webhook(&cluster, &[])?;
    let admin = &cluster.admin;
    admin
        .handle(&objects::named("v1", "Node", "", "node-reserved"))
        .patch(json!({"metadata": {"labels": {"node-type": "on-demand"}}}))?;
    for (names, expected) in examples {
        for file in names.iter().map(path) {
            cluster.run("kubectl", &["create", "--filename", &file.to_string_lossy()])?;
            for cron_job in manifests(&file)?.iter().filter(|it| it["kind"] == "CronJob") {
                admin.handle(cron_job).patch_status(json!({"lastScheduleTime": objects::now(-90)}))?;
            }
        }
        wait_until(&format!("{names:?} to give {expected}"), || {
            Ok(admin.list(KUEUE, "Workload", "")?.iter().map(outcome).collect::<Vec<_>>().join(" ").contains(expected))
        })?;
        let kinds = "cronjobs,jobsets,jobs,localqueues,clusterqueues,resourceflavors";
        cluster.run("kubectl", &["delete", kinds, "--all", "--all-namespaces", "--timeout=2m"])?;
        wait_until("the Workload to go", || Ok(admin.list(KUEUE, "Workload", "")?.is_empty()))?;
    }
    Ok(())
}
