//! Gangs, under either scheduler.

use anyhow::Result;
use berth_testbed::objects::with_spec;
use berth_testbed::{Cluster, Release, crds, wait_until};
use serde_json::json;

use super::*;

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

#[test]
fn two_jobs_that_each_hold_half_let_go_and_one_runs() -> Result<()> {
    const DEVICE: &str = "example.com/gang-test";
    let scope = Scope::new("job-gangs")?;
    let _replica = scope.start("berth-job", &["--gang-timeout=4s"])?;
    scope
        .admin
        .handle(&named("v1", "Node", "", "node-spot"))
        .patch_status(json!({"capacity": {DEVICE: "4"}, "allocatable": {DEVICE: "4"}}))?;
    let gated = json!({
        "schedulingGates": [{"name": "example.com/test"}],
        "containers": [{"name": "main", "image": "trainer:1", "resources": {"limits": {DEVICE: "1"}}}],
    });
    let mut runs = Vec::new();
    for name in ["a", "b"] {
        let run = Run::new(
            &scope,
            name,
            json!({"schedulerName": "volcano", "tasks": [with_pod_spec(task("w", 4), gated.clone())]}),
        )?;
        run.job.wait("its pods", |job| job["status"]["pending"] == 4)?;
        run.edit_task(0, json!({"template": {"spec": {"schedulingGates": []}}}))?;
        runs.push(run);
    }
    for pod in runs.iter().flat_map(|run| ["w-0", "w-1"].map(|name| run.pod(name))) {
        pod.patch(json!({"spec": {"schedulingGates": null}}))?;
    }
    for run in &runs {
        assert!(run.job.wait_event("PartlyPlaced")?["message"].to_string().contains("of the 4 pods that it needs"));
    }
    wait_until("one to run", || {
        Ok(runs[0].job.get()?["status"]["running"] == 4 || runs[1].job.get()?["status"]["running"] == 4)
    })?;
    runs.iter().try_for_each(|run| run.job.get().map(|job| assert!(job["status"]["retryCount"].is_null())))
}

#[test]
fn under_volcanos_scheduler_a_job_needs_its_queue_and_waits_for_its_pod_group() -> Result<()> {
    let cluster = Cluster::start_with("job-volcano", &[crds::under_test()?, crds::of_volcano_scheduler()?].concat())?;
    let admin = &cluster.admin;
    let release =
        Release::install_with(&cluster, "team", &["quota.enabled=false", "job.enabled=true", "job.scheduler=volcano"])?;
    let _replica = release.start("berth-job", &[])?;
    admin.create(&with(named("scheduling.k8s.io/v1", "PriorityClass", "", "high"), json!({"value": 10})))?;
    // Volcano's scheduler is not here to place them.
    let placed = |task| with_pod_spec(task, json!({"nodeName": "node-spot"}));
    let gpu = json!({"priorityClassName": "high", "containers": [{"name": "main", "image": "trainer:1", "resources": {"limits": {"example.com/gpu": "2"}}}]});
    let follower = with(with_pod_spec(placed(task("b", 1)), gpu), json!({"dependsOn": {"name": ["a"]}}));
    let spec = json!({"queue": "research", "tasks": [placed(task("a", 1)), follower], "maxRetry": 9, "policies": [policy("Unknown", "RestartJob"), policy("PodFailed", "RestartPod")]});
    let run =
        Run::create(admin, &with(volcano_job("team", "run", spec), json!({"metadata": {"labels": {"app": "x"}}})))?;
    run.await_reason("QueueNotFound")?;
    let queue =
        admin.create(&with_spec(VOLCANO, "Queue", "", "research", json!({"extendClusters": [{"name": "other"}]})))?;
    run.await_reason("QueueNotOpen")?;
    let open = json!({"state": "Open"});
    queue.patch_status(open.clone()).or_else(|_| queue.patch(json!({"status": open})))?;

    run.await_reason("PodGroupPending")?;
    let group = run.object(VOLCANO, "PodGroup", &format!("-{}", uid(&run.job)?.as_str().unwrap_or_default()));
    let first = group.wait("the PodGroup", |_| true)?;
    let resources = json!({"pods": "2", "count/pods": "2", "cpu": "1m", "requests.cpu": "1m", "example.com/gpu": "2", "requests.example.com/gpu": "2"});
    assert_eq!(
        first["spec"],
        json!({"queue": "research", "minMember": 1, "minTaskMember": {"a": 1}, "minResources": resources})
    );
    assert!(first["metadata"]["labels"]["app"] == "x" && run.pods()?.is_empty());
    let set_phase = |phase: &str| group.patch(json!({"status": {"phase": phase}}));
    set_phase("Inqueue")?;
    run.await_running(2, 0)?;
    assert_eq!(group.get()?["spec"]["minMember"], 2);
    let pod = run.pod("b-0").get()?;
    assert_eq!(
        [&pod["spec"]["schedulerName"], &pod["metadata"]["labels"]["volcano.sh/job-forwarding"]],
        ["volcano", "true"]
    );
    assert_eq!(run.job.get()?["metadata"]["annotations"]["volcano.sh/job-forwarding"], "true");

    run.end("b-0", "fail")?;
    run.await_running(2, 1)?;
    assert_eq!(uid(&group)?, first["metadata"]["uid"]);
    for retries in [2, 3] {
        let broken = set_phase("Unknown")?;
        group.wait("a new PodGroup", |it| it["metadata"]["uid"] != broken["metadata"]["uid"])?;
        set_phase("Inqueue")?;
        run.await_running(2, retries)?;
    }
    run.command("TerminateJob")?;
    group.wait_gone()
}
