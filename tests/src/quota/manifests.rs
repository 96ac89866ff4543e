//! Example manifests, created unchanged with kubectl: berth's own, or Kueue's where upstream is under test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_testbed::objects::{self, KUEUE, condition, is_true};
use berth_testbed::{Cluster, crds, framework_cases, manifests, upstream, wait_until, workspace};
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
    (&["tas-sample-queues", "tas-sample-job-required"], "[10]"),
];

/// A file with work of some framework, how the names of its Workloads start, and the pods that each of those is admitted
/// with, or why it is not.
type FrameworkExample = (&'static str, &'static str, &'static [&'static str]);

const OWN_FRAMEWORKS: [FrameworkExample; 2] =
    [("pytorch-job", "pytorchjob-train", &["[1,2]"]), ("ray-job", "rayjob-sweep", &["[1,2]"])];
const KUEUES_FRAMEWORKS: [FrameworkExample; 21] = [
    ("appwrapper-deployment-sample", "appwrapper-sample-appwrapper-deployment", &["[3]"]),
    ("appwrapper-leaderworkerset-sample", "appwrapper-sample-appwrapper-lws", &["[2,4]"]),
    ("appwrapper-pytorch-sample", "appwrapper-sample-appwrapper-pytorch", &["[1,1]"]),
    ("dra-sample-dra-rct-job", "job-sample-dra", &["resources.deviceClassMappings"]),
    ("jobs-ray-cluster-sample", "raycluster-", &["[1,1]"]),
    ("jobs-ray-job-autoscaling-sample", "rayjob-rayjob-autoscaling", &["[1,1,1]"]),
    ("jobs-ray-job-sample", "rayjob-rayjob-sample", &["[1,1,1]"]),
    ("jobs-ray-service-sample", "rayservice-", &["[1,1]"]),
    ("jobs-sample-jaxjob", "jaxjob-", &["[2]"]),
    ("jobs-sample-mpijob", "mpijob-", &["[1,2]"]),
    ("jobs-sample-paddlejob", "paddlejob-", &["[2]"]),
    ("jobs-sample-pytorchjob", "pytorchjob-", &["[1,1]"]),
    ("jobs-sample-scalable-job", "job-sample-elastic", &["[3]"]),
    ("jobs-sample-sparkapplication", "sparkapplication-", &["[1,2]"]),
    ("jobs-sample-tfjob", "tfjob-", &["[1,2]"]),
    ("jobs-sample-xgboostjob", "xgboostjob-", &["[1,2]"]),
    ("pods-kueue-kueue-pod", "pod-kueue-sleep", &["[1]"]),
    ("pods-kueue-kueue-pod-group", "sample-group", &["[2]"]),
    ("serving-workloads-sample-deployment", "pod-nginx-deployment", &["[1]", "[1]", "[1]"]),
    ("serving-workloads-sample-leaderworkerset", "leaderworkerset-", &["[1,2]", "[1,2]"]),
    ("serving-workloads-sample-statefulset", "statefulset-", &["[3]"]),
];
/// The files among Kueue's framework examples that hold queues, each with words from the condition Active of its
/// ClusterQueue.
const KUEUES_QUEUES: [(&str, &str); 2] = [
    ("admission-fs-admission-fair-sharing-setup", "the configuration has no admissionFairSharing"),
    ("provisioning-provisioning-setup", r#""status":"True""#),
];

/// The pods of each pod set of a Workload that has a condition, or else why it has no quota.
fn outcome(workload: &Value, r#type: &str) -> String {
    let assignments = workload["status"]["admission"]["podSetAssignments"].as_array().into_iter().flatten();
    match is_true(workload, r#type) {
        true => assignments.map(|it| it["count"].clone()).collect::<Value>().to_string(),
        false => condition(workload, "QuotaReserved")["message"].to_string(),
    }
}

fn files_in(directory: &Path) -> Result<BTreeSet<PathBuf>> {
    std::fs::read_dir(directory)?.map(|file| Ok(file?.path())).collect()
}

fn create(cluster: &Cluster, file: &Path) -> Result<()> {
    cluster.run("kubectl", &["create", "--filename", &file.to_string_lossy()]).map(drop)
}

fn delete_all(cluster: &Cluster, kinds: &str) -> Result<()> {
    cluster.run("kubectl", &["delete", kinds, "--all", "--all-namespaces", "--timeout=2m"]).map(drop)
}

#[test]
fn every_example_runs_or_is_refused_aloud() -> Result<()> {
    let cluster = Cluster::start_with("examples", &[crds::under_test()?, crds::of_frameworks()?].concat())?;
    let _running = with_webhook(&cluster, &[])?;
    run_examples(&cluster)?;
    queue_framework_examples(&cluster)
}

fn run_examples(cluster: &Cluster) -> Result<()> {
    let (directory, examples) = match upstream() {
        Some(upstream) => (upstream.join("manifests/kueue"), &KUEUES[..]),
        None => (workspace().join("deploy/examples/quota"), &OWN[..]),
    };
    let path = |name: &&str| directory.join(format!("{name}.yaml"));
    assert_eq!(examples.iter().flat_map(|(names, _)| *names).map(path).collect::<BTreeSet<_>>(), files_in(&directory)?);

    let admin = &cluster.admin;
    let labels = json!({
        "node-type": "on-demand",
        "cloud.provider.com/node-group": "tas-group",
        "cloud.provider.com/topology-block": "b1",
        "cloud.provider.com/topology-rack": "r1",
    });
    admin.handle(&objects::named("v1", "Node", "", "node-reserved")).patch(json!({"metadata": {"labels": labels}}))?;
    for (names, expected) in examples {
        for file in names.iter().map(path) {
            create(cluster, &file)?;
            for cron_job in manifests(&file)?.iter().filter(|it| it["kind"] == "CronJob") {
                admin.handle(cron_job).patch_status(json!({"lastScheduleTime": objects::now(-90)}))?;
            }
        }
        wait_until(&format!("{names:?} to give {expected}"), || {
            Ok(admin
                .list(KUEUE, "Workload", "")?
                .iter()
                .map(|it| outcome(it, "PodsReady"))
                .collect::<Vec<_>>()
                .join(" ")
                .contains(expected))
        })?;
        delete_all(cluster, "cronjobs,jobsets,jobs,localqueues,clusterqueues,resourceflavors,topologies")?;
        wait_until("the Workload to go", || Ok(admin.list(KUEUE, "Workload", "")?.is_empty()))?;
    }
    Ok(())
}

/// No framework's operator runs, so this goes only as far as admission.
fn queue_framework_examples(cluster: &Cluster) -> Result<()> {
    let admin = &cluster.admin;
    let (directory, examples, queues, (namespace, queue)) = match upstream() {
        Some(upstream) => {
            crds::install(admin, &crds::of_autoscaler()?)?;
            let directory = upstream.join("manifests/kueue-frameworks");
            (directory, &KUEUES_FRAMEWORKS[..], &KUEUES_QUEUES[..], ("default", "user-queue"))
        }
        None => (workspace().join("deploy/examples/frameworks"), &OWN_FRAMEWORKS[..], &[][..], ("team", "main")),
    };
    let path = |name: &str| directory.join(format!("{name}.yaml"));
    let names = examples.iter().map(|(name, ..)| *name).chain(queues.iter().map(|(name, _)| *name));
    assert_eq!(names.map(path).collect::<BTreeSet<_>>(), files_in(&directory)?);

    for (name, words) in queues {
        create(cluster, &path(name))?;
        let names_it = |it: &Value| condition(it, "Active").to_string().contains(words);
        admin.handle(&objects::cluster_queue("cluster-queue", &[])).wait(words, names_it)?;
        delete_all(cluster, "localqueues,clusterqueues,admissionchecks,resourceflavors")?;
    }

    let mut setting =
        framework_cases::shared_setting().into_iter().chain([objects::local_queue(namespace, queue, "ample")]);
    setting.try_for_each(|object| admin.create(&object).map(drop))?;
    examples.iter().try_for_each(|(name, ..)| create(cluster, &path(name)))?;
    let mut wrong = Vec::new();
    let are_all_settled = wait_until("every framework's example to be admitted or refused", || {
        let workloads = admin.list(KUEUE, "Workload", "")?;
        let difference = |(name, prefix, expected): &FrameworkExample| {
            let is_its = |it: &&Value| it["metadata"]["name"].as_str().is_some_and(|it| it.starts_with(prefix));
            let found: Vec<_> = workloads.iter().filter(is_its).map(|it| outcome(it, "Admitted")).collect();
            let agrees =
                found.len() == expected.len() && found.iter().zip(*expected).all(|(it, part)| it.contains(part));
            (!agrees).then(|| format!("{name} gives {found:?}"))
        };
        wrong = examples.iter().filter_map(difference).collect();
        Ok(wrong.is_empty())
    });
    are_all_settled.with_context(|| wrong.join("\n"))
}
