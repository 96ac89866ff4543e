//! Deployments and StatefulSets, under Kubernetes' own controllers.

use anyhow::{Result, ensure};
use berth_testbed::objects::{self, KUEUE, QUEUE_LABEL, condition, is_true, with, with_spec};
use berth_testbed::{Handle, wait_until};
use serde_json::{Value, json};

use super::{Team, assert_refused, await_true, finish};

/// A team whose queue lets a higher priority preempt.
fn team(name: &'static str) -> Result<Team> {
    Team::new(name, "3", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))
}

fn pods_of(tag: &str) -> Value {
    let container = json!({"name": "main", "image": format!("server:{tag}"), "resources": {"requests": {"cpu": "1"}}});
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}

/// Creates a set named `server` with two pods of one CPU.
fn create(team: &Team, kind: &str, spec: Value) -> Result<Handle> {
    let labels = json!({"app": "server"});
    let common =
        json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let set = with(with_spec("apps/v1", kind, team.name, "server", with(common, spec)), pods_of("1"));
    team.admin.create(&with(set, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}})))
}

/// Scales through the subresource, as autoscalers do too, for which no webhook is called.
fn scale(team: &Team, plural: &str, replicas: u32) -> Result<()> {
    let arguments = ["scale", plural, "server", "--namespace", team.name, "--replicas", &replicas.to_string()];
    crate::shared()?.run("kubectl", &arguments).map(drop)
}

/// Waits until the pods have these image tags and states, and the queue has reserved one CPU for each that is ready and
/// `others` more.
fn await_pods(team: &Team, expected: &[&str], others: usize) -> Result<()> {
    let describe = |pod: &Value| {
        let state = match () {
            () if pod["metadata"]["deletionTimestamp"].is_string() => "terminating",
            () if pod["spec"]["schedulingGates"].is_array() => "gated",
            () if is_true(pod, "Ready") => "ready",
            () => "starting",
        };
        format!("{} {state}", pod["spec"]["containers"][0]["image"].as_str().unwrap_or("").replace("server:", ""))
    };
    wait_until(&format!("the pods to be {expected:?}"), || {
        let mut pods: Vec<_> = team.admin.list("v1", "Pod", team.name)?.iter().map(describe).collect();
        let running = pods.iter().filter(|pod| !pod.ends_with("gated")).count();
        ensure!(running <= 3, "{pods:?} exceed the quota");
        pods.sort();
        Ok(pods == expected)
    })?;
    let ready = expected.iter().filter(|pod| pod.ends_with("ready")).count();
    team.await_reserved(&(ready + others).to_string()).map(drop)
}

/// Takes the whole quota, and returns once the set's pods have given way.
fn preempt(team: &Team) -> Result<Handle> {
    let urgent =
        team.admin.create(&with(objects::workload(team.name, "urgent", "3"), json!({"spec": {"priority": 9}})))?;
    await_true(&urgent, "Admitted").map(|_| urgent)
}

fn delete(team: &Team, set: &Handle) -> Result<()> {
    set.delete()?;
    await_pods(team, &[], 0)?;
    wait_until("only the preemptor's Workload", || Ok(team.admin.list(KUEUE, "Workload", team.name)?.len() == 1))
}

#[test]
fn a_deployment_is_scaled_rolled_preempted_and_deleted_within_quota() -> Result<()> {
    let team = team("deployment")?;
    let set = create(&team, "Deployment", json!({}))?;
    await_pods(&team, &["1 ready"; 2], 0)?;
    set.patch(pods_of("2"))?;
    await_pods(&team, &["2 ready"; 2], 0)?;
    scale(&team, "deployments", 4)?;
    await_pods(&team, &["2 gated", "2 ready", "2 ready", "2 ready"], 0)?;
    assert_refused(set.patch(json!({"metadata": {"labels": {QUEUE_LABEL: null}}})), "cannot be removed");

    let urgent = preempt(&team)?;
    await_pods(&team, &["2 gated"; 4], 3)?;
    scale(&team, "deployments", 1)?;
    finish(&urgent)?;
    await_pods(&team, &["2 ready"], 0)?;
    delete(&team, &set)
}

#[test]
fn a_stateful_set_is_scaled_rolled_preempted_and_deleted_within_quota() -> Result<()> {
    let team = team("stateful-set")?;
    let set = create(&team, "StatefulSet", json!({}))?;
    await_pods(&team, &["1 ready"; 2], 0)?;
    let workload = team.workload_of("server")?;
    scale(&team, "statefulsets", 4)?;
    await_pods(&team, &["1 gated", "1 ready", "1 ready", "1 ready"], 0)?;
    set.patch(with(pods_of("2"), json!({"spec": {"replicas": 3}})))?;
    await_pods(&team, &["2 ready"; 3], 0)?;
    scale(&team, "statefulsets", 1)?;
    await_pods(&team, &["2 ready"], 0)?;
    assert_refused(
        set.patch(json!({"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}})),
        "cannot be changed",
    );

    // While it waits, it gets a new template and a new size.
    let urgent = preempt(&team)?;
    await_pods(&team, &["2 gated"], 3)?;
    set.patch(with(pods_of("3"), json!({"spec": {"replicas": 2}})))?;
    await_pods(&team, &["3 gated"], 3)?;
    finish(&urgent)?;
    await_pods(&team, &["3 ready"; 2], 0)?;

    scale(&team, "statefulsets", 0)?;
    workload.wait("its hold", |it| condition(it, "QuotaReserved")["reason"] == "OnHold")?;
    scale(&team, "statefulsets", 3)?;
    await_pods(&team, &["3 ready"; 3], 0)?;
    assert_eq!(workload.get()?["status"]["admission"]["podSetAssignments"][0]["count"], 3);
    delete(&team, &set)
}
