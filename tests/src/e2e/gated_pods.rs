//! Pods that are queued by their gates, as real containers: those of a Deployment, a StatefulSet and a pod group.

use anyhow::{Result, ensure};
use berth_testbed::objects::{self, KUEUE, QUEUE_LABEL, condition, is_true, named, with, with_spec};
use berth_testbed::{Client, Handle, wait_for, wait_until};
use serde_json::{Value, json};

/// The name of the namespace, and of its ClusterQueue, flavor and priority class.
const NAME: &str = "serving";
const QUOTA_MILLICORES: u32 = 40;

/// A Deployment and a StatefulSet are scaled and rolled out in a queue that has room for four of their pods. A pod group
/// then preempts them and runs to its end, after which they come back and are deleted.
pub(super) fn servers_and_a_pod_group_share_a_queue(admin: &Client) -> Result<()> {
    create_queue(admin)?;
    let without_surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    let web = admin.create(&server("Deployment", "web", without_surge))?;
    let db = admin.create(&server("StatefulSet", "db", json!({})))?;
    await_pods(admin, &["db 1 ready", "web 1 ready"])?;

    db.patch(json!({"spec": {"replicas": 2}}))?;
    await_pods(admin, &["db 1 ready", "db 1 ready", "web 1 ready"])?;
    web.patch(json!({"spec": {"replicas": 3}}))?;
    await_pods(admin, &["db 1 ready", "db 1 ready", "web 1 gated", "web 1 ready", "web 1 ready"])?;

    let rollout = json!({"spec": {"replicas": 2, "template": {"metadata": {"labels": {"version": "2"}}}}});
    [&web, &db].into_iter().try_for_each(|set| set.patch(rollout.clone()).map(drop))?;
    let rolled_out = ["db 2 ready", "db 2 ready", "web 2 ready", "web 2 ready"];
    let victims = await_pods(admin, &rolled_out)?;

    let members = [admin.create(&urgent_member("first"))?, admin.create(&urgent_member("second"))?];
    let both_done = ["crew 1 succeeded"; 2];
    for pod in await_pods(admin, &[&both_done[..], &rolled_out].concat())? {
        assert!(victims.iter().all(|victim| victim["metadata"]["uid"] != pod["metadata"]["uid"]), "{pod} ran on");
    }
    let workload = admin.handle(&named(KUEUE, "Workload", NAME, "crew"));
    let finished = workload.wait("Finished", |it| is_true(it, "Finished"))?;
    assert_eq!(condition(&finished, "Finished")["message"], "2 of its 2 pods have succeeded");

    [web, db].iter().chain(&members).try_for_each(Handle::delete)?;
    await_pods(admin, &[])?;
    wait_until("the Workloads to go", || Ok(admin.list(KUEUE, "Workload", NAME)?.is_empty()))
}

fn create_queue(admin: &Client) -> Result<()> {
    let queue = objects::cluster_queue(NAME, &[(NAME, &format!("{QUOTA_MILLICORES}m"))]);
    for object in [
        objects::namespace(NAME),
        objects::flavor(NAME, json!({"nodeLabels": {"pool": "reserved"}})),
        with(queue, json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})),
        objects::local_queue(NAME, "main", NAME),
        with(named(KUEUE, "WorkloadPriorityClass", "", NAME), json!({"value": 100})),
    ] {
        admin.create(&object)?;
    }
    Ok(())
}

/// A set of one pod, which runs until it gets SIGTERM and then exits with 0.
fn server(kind: &str, name: &str, spec: Value) -> Value {
    let own = json!({
        "metadata": {"labels": {"app": name, "version": "1"}},
        "spec": {"restartPolicy": "Always", "terminationGracePeriodSeconds": 5},
    });
    let template = with(objects::pod_template("10m", "ready"), own);
    let common = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template});
    with(
        with_spec("apps/v1", kind, NAME, name, with(common, spec)),
        json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}),
    )
}

/// One of two pods that together need the whole quota.
fn urgent_member(name: &str) -> Value {
    let mut pod = objects::queued_pod(NAME, name, &format!("{}m", QUOTA_MILLICORES / 2), "succeed");
    pod["spec"]["containers"][0]["command"] = json!(["sleep", "1"]);
    let labels = json!({"app": "crew", "version": "1", "kueue.x-k8s.io/priority-class": NAME});
    objects::in_group(with(pod, json!({"metadata": {"labels": labels}})), "crew", 2)
}

/// Waits until the pods have these apps, versions and states, and returns them. It fails if they exceed the quota
/// meanwhile.
fn await_pods(admin: &Client, expected: &[&str]) -> Result<Vec<Value>> {
    wait_for(&format!("the pods {expected:?}"), || {
        let pods = admin.list("v1", "Pod", NAME)?;
        let describe = |pod: &Value| {
            let label = |key| pod["metadata"]["labels"][key].as_str().unwrap_or_default();
            format!("{} {} {}", label("app"), label("version"), state(pod))
        };
        let mut found: Vec<_> = pods.iter().map(describe).collect();
        found.sort();
        let used = pods.iter().map(millicores_in_use).sum::<Result<u32>>()?;
        ensure!(used <= QUOTA_MILLICORES, "{found:?} use {used} millicores");
        Ok((found == expected).then_some(pods))
    })
}

fn state(pod: &Value) -> &'static str {
    match pod["status"]["phase"].as_str() {
        _ if pod["metadata"]["deletionTimestamp"].is_string() => "terminating",
        _ if pod["spec"]["schedulingGates"].is_array() => "gated",
        Some("Succeeded") => "succeeded",
        Some("Running") if is_true(pod, "Ready") => "ready",
        _ => "unready",
    }
}

fn millicores_in_use(pod: &Value) -> Result<u32> {
    let has_ended = ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase);
    if has_ended || pod["spec"]["nodeName"].is_null() {
        return Ok(0);
    }
    let request = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap_or_default();
    Ok(request.trim_end_matches('m').parse()?)
}
