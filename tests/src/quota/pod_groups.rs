//! Pods and pod groups, from the webhook to the garbage collector.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true, named, with};
use berth_testbed::{Handle, LINGER, RUN};
use serde_json::{Value, json};

use super::{Team, await_reason, await_true};

fn annotations(entries: Value) -> Value {
    json!({"metadata": {"annotations": entries}})
}

fn member(team: &Team, name: &str) -> Result<Handle> {
    team.admin.create(&objects::in_group(objects::queued_pod(team.name, name, "1", "ready"), "gang", 2))
}

#[test]
fn a_pod_preempts_a_group_whose_replacements_then_run_to_their_end() -> Result<()> {
    let team = Team::new("pod-groups", "2", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    team.admin.create(&with(named(KUEUE, "WorkloadPriorityClass", "", team.name), json!({"value": 9})))?;
    let first = [member(&team, "a")?, member(&team, "b")?];
    for pod in &first {
        assert_eq!(await_true(pod, "Ready")?["spec"]["nodeName"], "node-spot");
    }
    let gang = team.admin.handle(&named(KUEUE, "Workload", team.name, "gang"));
    let uid = await_true(&gang, "PodsReady")?["metadata"]["uid"].take();

    first[0].patch(annotations(json!({LINGER: "true"})))?;
    let class = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": team.name}}});
    let urgent = team.admin.create(&with(objects::queued_pod(team.name, "urgent", "2", "succeed"), class))?;
    let victim = first[0].wait("its deletion", |pod| pod["metadata"]["deletionTimestamp"].is_string())?;
    assert_eq!(condition(&victim, "TerminationTarget")["reason"], "WorkloadEvictedDueToPreempted");
    await_reason(&team.workload_of("urgent")?, "Waiting for preemption")?;
    assert!(urgent.get()?["spec"]["schedulingGates"].is_array());
    first[0].patch(annotations(json!({LINGER: null})))?;
    urgent.wait("its end", |pod| pod["status"]["phase"] == "Succeeded" && pod["metadata"]["finalizers"].is_null())?;
    assert!(is_true(&await_reason(&gang, "Waiting for replacement pods")?, "WaitingForReplacementPods"));

    let second = [member(&team, "c")?, member(&team, "d")?];
    first.iter().try_for_each(Handle::wait_gone)?;
    for pod in &second {
        await_true(pod, "Ready")?;
        pod.patch(annotations(json!({RUN: "succeed"})))?;
    }
    let finished = await_true(&gang, "Finished")?;
    assert_eq!(
        (&finished["metadata"]["uid"], &condition(&finished, "Finished")["reason"]),
        (&uid, &json!("Succeeded"))
    );
    assert!(!is_true(&finished, "WaitingForReplacementPods"));

    // A group that is deleted while it runs leaves nothing behind.
    let third = [member(&team, "e")?, member(&team, "f")?];
    third.iter().try_for_each(|pod| await_true(pod, "Ready").map(drop))?;
    third.iter().try_for_each(Handle::delete)?;
    third.iter().try_for_each(Handle::wait_gone)?;
    gang.wait_gone()?;
    team.await_reserved("0").map(drop)
}
