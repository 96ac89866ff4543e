//! The end-to-end test of the packaged chart, from `helm install` to `helm uninstall`.

mod monitoring;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use berth_testbed::objects::{self, KUEUE, is_true, named, with};
use berth_testbed::{Client, Cluster, Kubelet, Prometheus, RUN, built, manifests, wait_for, wait_until, workspace};
use serde_json::{Value, json};

const SYSTEM: &str = "batch-system";
const TEAM: &str = "team";

/// Runs `main` while `step` is repeated on another thread. An error of `step` is reported first, since it may have
/// caused that of `main`.
fn alongside<T>(mut step: impl FnMut() -> Result<()> + Send, main: impl FnOnce() -> Result<T>) -> Result<T> {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let beside = threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                step()?;
                std::thread::sleep(Duration::from_millis(200));
            }
            Ok::<_, anyhow::Error>(())
        });
        let result = (StopOnDrop(&is_over), main()).1;
        beside.join().map_err(|_| anyhow!("it panicked"))?.and(result)
    })
}

/// Packages the chart, and returns helm's flags for installing it with the webhook's Service rewritten to `origin`.
fn package(cluster: &Cluster, origin: &str) -> Result<Vec<String>> {
    let directory = cluster.logs().join("helm");
    let packed = Command::new(built("berth-dist")?).current_dir(workspace()).arg("chart").arg(&directory).output()?;
    ensure!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    let script = directory.join("run");
    std::fs::write(&script, format!("#!/bin/sh\nexec '{}' post-render {origin}\n", built("berth-dev")?.display()))?;
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    let config = json!({"platformCommand": [{"command": script}]});
    let plugin = json!({"apiVersion": "v1", "type": "postrenderer/v1", "name": "loopback", "version": "1.0.0", "runtime": "subprocess", "runtimeConfig": config});
    std::fs::write(directory.join("plugin.yaml"), plugin.to_string())?;
    cluster.run("helm", &["plugin", "install", &directory.to_string_lossy()])?;
    let values = "--set=job.enabled=true,quota.ledgerInterval=1s,crds.karmada=true,networkPolicy.enabled=true,monitoring.dashboard=true";
    let flags = [
        String::from_utf8(packed.stdout)?.trim(),
        "-n",
        SYSTEM,
        "--post-renderer=loopback",
        "--wait",
        "--timeout=2m",
        values,
    ]
    .map(str::to_owned);
    Ok(flags.into())
}

#[test]
#[ignore = "needs Prometheus, so `cargo xtask e2e` runs it"]
fn the_packaged_chart_installs_works_is_monitored_upgrades_and_uninstalls() -> Result<()> {
    // This CRD belongs to another installation, so the chart must leave it as it is.
    let theirs = berth_testbed::crds::schemaless("bus.volcano.sh/v1alpha1", "Command");
    let cluster = Cluster::start_with("e2e", std::slice::from_ref(&theirs))?;
    let admin = &cluster.admin;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    admin.create(&with(objects::namespace(SYSTEM), restricted))?;
    let mut kubelet = Kubelet::new(&cluster, SYSTEM)?;
    let chart = package(&cluster, kubelet.webhook_origin())?;
    let helm = |command: &str, more: &[&str]| {
        cluster.run(
            "helm",
            &[&[command, "prod"][..], &chart.iter().map(String::as_str).collect::<Vec<_>>(), more].concat(),
        )
    };
    let pods = || admin.list("v1", "Pod", SYSTEM);

    alongside(
        || kubelet.sync(),
        || {
            assert!(helm("install", &[])?.contains("runs ttl, eviction, quota, job"));
            wait_until("every replica", || Ok(pods()?.iter().filter(|pod| is_true(pod, "Ready")).count() == 8))?;
            assert_eq!(admin.handle(&theirs).get()?["metadata"]["generation"], 1);
            let prometheus = Prometheus::start(&cluster, &workspace().join("deploy/chart/monitoring/alerts.yaml"))?;
            work_flows(admin)?;
            start_lasting_job(admin)?;
            monitoring::check(&prometheus, admin)?;

            let (before, runner) = (pods()?, admin.handle(&named("v1", "Pod", TEAM, "lasting-w-0")).get()?);
            let mut submitted = Vec::new();
            let submit = || {
                let job = objects::queued_job(TEAM, &format!("load-{}", submitted.len()), "100m", "succeed");
                submitted.push(admin.create(&with(job, json!({"spec": {"suspend": false}})))?);
                Ok(())
            };
            alongside(submit, || {
                let variable = r#"extraEnv[0].name=BERTH_KUBE_API_QPS,job.extraEnv[0].value=500"#;
                helm(
                    "upgrade",
                    &[
                        "--set=podLabels.generation=second,quota.config.waitForPodsReady.timeout=1h",
                        &format!("--set-string=job.{variable}"),
                    ],
                )?;
                let is_old = |pod: &Value| before.iter().any(|old| old["metadata"]["uid"] == pod["metadata"]["uid"]);
                wait_until("the old pods to go", || Ok(!pods()?.iter().any(is_old)))
            })?;
            for job in &submitted {
                assert_eq!(
                    job.wait("Complete", |job| is_true(job, "Complete"))?["metadata"]["generation"],
                    2,
                    "started once"
                );
            }
            assert!(submitted.len() > 10 && admin.list(KUEUE, "Workload", TEAM)?.len() == submitted.len() + 1);
            assert_eq!(admin.handle(&runner).get()?["metadata"]["uid"], runner["metadata"]["uid"]);

            let kinds = [
                (KUEUE, "Workload"),
                (KUEUE, "ClusterQueue"),
                (objects::VOLCANO_JOB, "Job"),
                ("berth.dev/v1alpha1", "CleanupPolicy"),
            ];
            let counts = || {
                kinds
                    .iter()
                    .map(|(api_version, kind)| Ok(admin.list(api_version, kind, "")?.len()))
                    .collect::<Result<Vec<_>>>()
            };
            let kept = counts()?;
            cluster.run("helm", &["uninstall", "prod", "-n", SYSTEM])?;
            wait_until("berth's pods to go", || Ok(pods()?.is_empty()))?;
            assert!(counts()? == kept && !kept.contains(&0));
            admin.create(&objects::queued_job(TEAM, "afterwards", "1", "ready"))?;
            clear_finalizers(&cluster)
        },
    )
}

/// Follows a Job and a Volcano Job from the queue to their deletion.
fn work_flows(admin: &Client) -> Result<()> {
    let examples = workspace().join("deploy/examples/quota");
    manifests(&examples.join("queues.yaml"))?.iter().try_for_each(|object| admin.create(object).map(drop))?;
    let soon = json!({"spec": {"suspend": false, "ttlSecondsAfterFinished": 1}});
    let job = with(objects::queued_job(TEAM, "first", "1", "succeed"), soon);
    let stored = wait_for("the webhook", || Ok(admin.dry_run_create(&job).ok()))?;
    assert_eq!(stored["spec"]["suspend"], true);
    admin.create(&job)?.wait_gone()?;

    let gang = with(
        manifests(&examples.join("../volcano/job.yaml"))?.remove(0),
        json!({"spec": {"ttlSecondsAfterFinished": 1}}),
    );
    let gang = admin.create(&gang)?;
    gang.wait("its pods", |job| job["status"]["running"] == 3)?;
    admin
        .handle(&named("v1", "Pod", TEAM, "allreduce-master-0"))
        .patch(json!({"metadata": {"annotations": {RUN: "succeed"}}}))?;
    gang.wait_gone()?;
    wait_until("their Workloads to go", || Ok(admin.list(KUEUE, "Workload", TEAM)?.is_empty()))
}

/// Starts a Volcano Job that runs until the test ends.
fn start_lasting_job(admin: &Client) -> Result<()> {
    let lasting = objects::volcano_job(TEAM, "lasting", json!({"tasks": [objects::volcano_task("w", 1)]}));
    admin
        .create(&with(lasting, json!({"metadata": {"labels": {objects::QUEUE_LABEL: "main"}}})))?
        .wait("its pod", |job| job["status"]["running"] == 1)
        .map(drop)
}

/// Runs the script from the docs that removes berth's finalizers, and checks that none are left.
fn clear_finalizers(cluster: &Cluster) -> Result<()> {
    let page = std::fs::read_to_string(workspace().join("docs/installing.md"))?;
    let script = page
        .split("```")
        .find(|block| block.contains("/metadata/finalizers"))
        .and_then(|block| block.strip_prefix("sh"));
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script.ok_or_else(|| anyhow!("the docs have no such script"))?])
        .env("KUBECONFIG", cluster.kubeconfig());
    ensure!(shell.env("PATH", format!("{}:/usr/bin:/bin", built("programs")?.display())).status()?.success());
    for (api_version, kind) in [("v1", "Pod"), (KUEUE, "Workload"), (KUEUE, "ClusterQueue"), (KUEUE, "ResourceFlavor")]
    {
        assert!(
            cluster.admin.list(api_version, kind, "")?.iter().all(|object| object["metadata"]["finalizers"].is_null()),
            "{kind}"
        );
    }
    Ok(())
}
