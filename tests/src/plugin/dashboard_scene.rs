//! The cluster that the dashboard is shown on: four teams that share two kinds of GPU, with a month of history.

use std::path::PathBuf;

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, is_true, named, with, with_spec};
use berth_testbed::{Client, Cluster, racks, wait_for, wait_until};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

/// A message that would run a script, if it were taken for markup.
pub(super) const MARKUP: &str = r#"<img src=x onerror="window.wasRun=true">"#;
const GPU: &str = "nvidia.com/gpu";
const BERTH: &str = "berth.dev/v1alpha1";

/// Each team's name, which its namespace and its ClusterQueue have too, its cohort, and its H100s and A100s.
const TEAMS: [(&str, &str, [u32; 2]); 4] = [
    ("language", "research", [32, 8]),
    ("vision", "research", [24, 16]),
    ("search", "product", [24, 16]),
    ("speech", "product", [16, 8]),
];

/// A Job's team, name, flavor, pods, GPUs for each pod, and limit in minutes, which is 0 for none.
type Job = (&'static str, &'static str, &'static str, u32, u32, u32);

const RUNNING: [Job; 9] = [
    ("language", "pretrain-7b", "h100", 4, 8, 300),
    ("language", "distil", "h100", 2, 8, 95),
    ("vision", "segment", "h100", 2, 8, 170),
    ("search", "rerank", "h100", 2, 8, 220),
    ("speech", "transcribe", "h100", 3, 4, 45),
    ("vision", "detect", "a100", 3, 6, 130),
    ("search", "embed", "a100", 1, 8, 0),
    ("speech", "align", "a100", 1, 4, 75),
    ("language", "evaluate", "a100", 1, 3, 30),
];

const WAITING: [Job; 8] = [
    ("vision", "diffusion", "h100", 3, 8, 180),
    ("vision", "video-encoder", "h100", 4, 8, 120),
    ("language", "finetune", "h100", 2, 8, 90),
    ("language", "reward-model", "a100", 3, 8, 150),
    ("search", "index-refresh", "a100", 4, 8, 60),
    ("speech", "vocoder", "h100", 1, 8, 110),
    ("speech", "diarize", "a100", 6, 8, 240),
    ("language", "pretrain-70b", "h100", 16, 8, 2880),
];

/// Creates the nodes, the queues, the Budgets and the history, which berth-quota must find when it starts.
pub(super) fn create_queues(admin: &Client) -> Result<()> {
    for (flavor, rack_count) in [("h100", 4), ("a100", 2)] {
        racks::topology_and_flavor(flavor).iter().try_for_each(|object| admin.create(object).map(drop))?;
        for index in 0..rack_count * 3 {
            let (block, rack) = (format!("b{}", index / 6 + 1), format!("r{}", index / 3 + 1));
            let node = racks::node(&format!("{flavor}-{:02}", index + 1), [flavor, &block, &rack], 96);
            let node =
                admin.create(&with(node, json!({"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}})))?;
            node.wait("its readiness", |node| !node["spec"]["taints"].to_string().contains("not-ready"))?;
        }
    }
    admin.create(&with(named(KUEUE, "WorkloadPriorityClass", "", "high"), json!({"value": 100})))?;
    admin.create(&with_spec(KUEUE, "Cohort", "", "company", json!({})))?;
    for cohort in ["research", "product"] {
        admin.create(&with_spec(KUEUE, "Cohort", "", cohort, json!({"parentName": "company"})))?;
    }
    for (team, cohort, [h100, a100]) in TEAMS {
        let quota = |flavor, gpus: u32| {
            let resources =
                [json!({"name": GPU, "nominalQuota": gpus}), json!({"name": "cpu", "nominalQuota": gpus * 12})];
            json!({"name": flavor, "resources": resources})
        };
        let group = json!({"coveredResources": [GPU, "cpu"], "flavors": [quota("h100", h100), quota("a100", a100)]});
        let spec = json!({"cohortName": cohort, "namespaceSelector": {}, "resourceGroups": [group]});
        admin.create(&objects::namespace(team))?;
        admin.create(&with_spec(KUEUE, "ClusterQueue", "", team, spec))?;
        admin.create(&objects::local_queue(team, "main", team))?;
        admin.create(&history(team, h100))?;
    }
    let budget = |name, covered| {
        let spec = json!({"resource": GPU, "hours": 20_000, "period": "Month", "whenExhausted": "Warn"});
        admin.create(&with_spec(BERTH, "Budget", "", name, with(spec, covered)))
    };
    budget("language-gpus", json!({"clusterQueue": "language"}))?;
    budget("vision-gpus", json!({"localQueue": {"namespace": "vision", "name": "main"}})).map(drop)
}

/// The UsageRecord of a team that has used between a quarter and all of its GPUs on each of the last 30 days.
fn history(team: &str, gpus: u32) -> Value {
    let line = |days: u32| {
        let day = (Timestamp::now() - SignedDuration::from_hours(24 * i64::from(days))).strftime("%F").to_string();
        let hours = 6 + (days * (gpus / 8 + 4) + gpus) % 19;
        json!({"period": day, "flavor": "h100", "resource": GPU, "seconds": (gpus * hours * 3600).to_string()})
    };
    let hash: String =
        Sha1::digest(format!("{team}/{team}/main"))[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    let owner = json!({"clusterQueue": team, "namespace": team, "localQueue": "main"});
    let spec = json!({"bookedThrough": objects::now(0), "usage": (1..=30).map(line).collect::<Value>()});
    with_spec(BERTH, "UsageRecord", "", &format!("{team}-{hash}"), with(owner, spec))
}

/// Submits the Jobs, and waits until those that fit are admitted. One more Workload has failed with [`MARKUP`].
pub(super) fn submit_jobs(admin: &Client) -> Result<()> {
    for (count, job) in RUNNING.into_iter().enumerate() {
        submit(admin, job)?;
        let admitted =
            || Ok(admin.list(KUEUE, "Workload", "")?.iter().filter(|it| is_true(it, "Admitted")).count() > count);
        wait_until(&format!("{} to be admitted", job.1), admitted)?;
    }
    WAITING.into_iter().try_for_each(|job| submit(admin, job))?;
    let failed =
        admin.create(&with(objects::workload("vision", "crashed", "1"), json!({"spec": {"active": false}})))?;
    let finished = with(objects::true_condition("Finished", "Failed", 0), json!({"message": MARKUP}));
    failed.patch_status(json!({"conditions": [finished]})).map(drop)
}

pub(super) fn submit(admin: &Client, (team, name, flavor, pods, gpus, minutes): Job) -> Result<()> {
    let mut job = objects::queued_job(team, name, &(gpus * 8).to_string(), "ready");
    job["spec"]["parallelism"] = json!(pods);
    let pod = &mut job["spec"]["template"]["spec"];
    pod["nodeSelector"] = json!({"example.com/hall": flavor});
    pod["containers"][0]["resources"]["limits"] = json!({GPU: gpus});
    // The tests expect it first in its queue, and Jobs of the same second have no order of their own.
    if name == "diffusion" {
        job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = json!("high");
    }
    if minutes > 0 {
        job["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = json!((minutes * 60).to_string());
    }
    admin.create(&job).map(drop)
}

/// The kubeconfig of someone who has the role `edit` in one namespace, and no other.
pub(super) fn tenant(cluster: &Cluster, namespace: &str) -> Result<PathBuf> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "tenant"});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}, "subjects": [subject]});
    cluster.admin.create(&named("v1", "ServiceAccount", namespace, "tenant"))?;
    cluster.admin.create(&with(named(&format!("{RBAC}/v1"), "RoleBinding", namespace, "tenant"), binding))?;
    let kubeconfig = cluster.account_kubeconfig("tenant", namespace, "tenant")?;
    wait_for("RBAC to take effect", || Ok(super::ask(&kubeconfig, &["get", "workloads"]).ok()))?;
    Ok(kubeconfig)
}
