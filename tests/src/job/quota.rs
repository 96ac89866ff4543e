//! Jobs in a LocalQueue, with berth-quota admitting.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::{KUEUE, QUEUE_LABEL, condition, is_true, pod_template, true_condition};
use berth_testbed::{LINGER, Release, wait_for, wait_until};
use serde_json::json;

use super::*;
use crate::quota::{Team, third_party_webhook};

const HOSTNAME: &str = "kubernetes.io/hostname";

struct Queued {
    name: &'static str,
    admin: &'static Client,
    _replica: Replica<'static>,
}

impl Queued {
    fn new(name: &'static str) -> Result<Self> {
        Team::new(name, "4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
        let cluster = crate::shared()?;
        let replica = Release::install(cluster, &format!("{name}-system"))?
            .start("berth-job", &[&format!("--namespace={name}")])?;
        Ok(Self { name, admin: &cluster.admin, _replica: replica })
    }

    /// Creates a Job in the LocalQueue whose pods request one CPU each.
    fn run(&self, name: &str, tasks: &[(&str, u32)], patch: Value) -> Result<Run> {
        let tasks: Value = tasks
            .iter()
            .map(|(name, count)| with(task(name, *count), json!({"template": pod_template("1", "ready")})))
            .collect();
        let job = with(
            volcano_job(self.name, name, json!({"tasks": tasks})),
            json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}),
        );
        Run::create(self.admin, &with(job, patch))
    }

    fn workload(&self, run: &Run) -> Result<Handle> {
        let is_its = |workload: &Value| workload["metadata"]["ownerReferences"][0]["name"] == run.job.name();
        Ok(self.admin.handle(&wait_for("its Workload", || {
            Ok(self.admin.list(KUEUE, "Workload", self.name)?.into_iter().find(is_its))
        })?))
    }
}

#[test]
fn a_job_has_no_pods_until_it_is_admitted_and_preemption_costs_no_retry() -> Result<()> {
    let team = Queued::new("job-quota")?;
    let first =
        team.run("first", &[("m", 1), ("w", 3)], json!({"spec": {"policies": [policy("*", "TerminateJob")]}}))?;
    first.await_running(4, 0)?;
    let workload = team.workload(&first)?;
    let sets = workload.wait("PodsReady", |it| is_true(it, "PodsReady"))?["spec"]["podSets"].take();
    assert_eq!(
        [0, 1].map(|index| json!([sets[index]["name"], sets[index]["count"]])),
        [json!(["m", 1]), json!(["w", 3])]
    );
    assert_eq!(first.pod("w-0").get()?["spec"]["tolerations"][0]["key"], "spot", "the flavor's");
    let of_class = |name: &str, value: i32| {
        team.admin.create(&with(named(KUEUE, "WorkloadPriorityClass", "", name), json!({"value": value})))?;
        Ok::<_, anyhow::Error>(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": name}}}))
    };
    let second = team.run("second", &[("w", 4)], of_class("job-quota-low", -1)?)?;
    assert!(second.await_reason("WaitingForQuota")?.contains("Workload") && second.pods()?.is_empty());

    first.pod("w-2").patch(json!({"metadata": {"annotations": {LINGER: "true"}}}))?;
    let urgent = team.run("urgent", &[("w", 4)], of_class("job-quota-high", 10)?)?;
    first
        .job
        .wait("all but one pod to go", |job| job["status"]["terminating"] == 1 && state(job, "phase") == "Pending")?;
    assert!(
        is_true(&workload.get()?, "QuotaReserved") && urgent.pods()?.is_empty(),
        "quota is held until the pods have gone"
    );
    first.pod("w-2").patch(json!({"metadata": {"annotations": {LINGER: null}}}))?;
    urgent.await_running(4, 0)?;
    assert!(first.pods()?.is_empty());

    urgent.command("CompleteJob")?;
    let finished = team
        .workload(&urgent)?
        .wait("Finished", |it| is_true(it, "Finished") && it["metadata"]["finalizers"].is_null())?;
    assert_eq!(condition(&finished, "Finished")["reason"], "Succeeded");
    first.await_running(4, 0)?;
    assert!(second.pods()?.is_empty());
    first.pod("w-2").patch(json!({"metadata": {"annotations": {LINGER: "true"}}}))?;
    first.job.delete()?;
    wait_until("all but one pod to go", || Ok(first.pods()?.len() == 1))?;
    assert!(is_true(&workload.get()?, "QuotaReserved") && !is_true(&workload.get()?, "Finished"));
    assert!(second.pods()?.is_empty(), "a deleted Job is charged until its pods have gone");
    first.pod("w-2").patch(json!({"metadata": {"annotations": {LINGER: null}}}))?;
    workload.wait_gone()?;
    second.await_running(4, 0).map(drop)
}

#[test]
fn quota_comes_back_from_pods_that_cannot_run_again_and_from_a_suspended_job() -> Result<()> {
    let team = Queued::new("job-reclaim")?;
    let restartable =
        team.run("restartable", &[("w", 2)], json!({"spec": {"policies": [policy("PodFailed", "RestartJob")]}}))?;
    let plain = team.run("plain", &[("w", 2)], json!({}))?;
    for run in [&restartable, &plain] {
        run.await_running(2, 0)?;
        run.end("w-0", "succeed")?;
        run.await_running(1, 0)?;
    }
    let small = team.run("small", &[("w", 1)], json!({}))?;
    small.await_running(1, 0)?;
    assert_eq!(team.workload(&plain)?.get()?["status"]["reclaimablePods"], json!([{"name": "w", "count": 1}]));
    assert!(team.workload(&restartable)?.get()?["status"]["reclaimablePods"].is_null());

    // The restart needs the quota that its succeeded pod gave back, so the Job waits.
    plain.command("RestartJob")?;
    plain.job.wait("the queue", |job| {
        state(job, "message").ends_with("has not been admitted") && job["status"]["retryCount"] == 1
    })?;
    assert!(plain.pods()?.is_empty());
    restartable.command("AbortJob")?;
    plain.await_running(2, 1)?;
    restartable.command("ResumeJob")?;
    restartable.await_reason("WaitingForQuota")?;
    small.end("w-0", "fail")?;
    plain.command("TerminateJob")?;
    restartable.await_running(1, 0)?;
    assert_eq!(
        condition(&team.workload(&small)?.wait("Finished", |it| is_true(it, "Finished"))?, "Finished")["reason"],
        "Failed"
    );
    Ok(())
}

#[test]
fn tasks_start_in_order_with_quota_held_for_all_and_a_larger_job_queues_again() -> Result<()> {
    let team = Queued::new("job-order")?;
    let slow = with(task("a", 1), json!({"template": pod_template("1", "unready")}));
    let follower = with(task("b", 1), json!({"template": pod_template("2", "ready"), "dependsOn": {"name": ["a"]}}));
    let run = team.run("run", &[], json!({"spec": {"tasks": [slow, follower]}}))?;
    run.job.wait("a to run", |job| job["status"]["running"] == 1)?;
    let other = team.run("other", &[("w", 2)], json!({}))?;
    team.workload(&other)?.wait("its reason", |it| condition(it, "QuotaReserved")["status"] == "False")?;
    assert_eq!(run.pods()?.len(), 1);
    run.pod("a-0").patch(json!({"metadata": {"annotations": {RUN: "ready"}}}))?;
    run.await_running(2, 0)?;

    run.edit_task(1, json!({"replicas": 2}))?;
    other.await_running(2, 0)?;
    assert!(run.pods()?.is_empty() && run.await_reason("WaitingForQuota").is_ok());
    Ok(())
}

#[test]
fn the_pods_of_an_admitted_job_are_not_left_to_kueue_to_queue() -> Result<()> {
    let team = Queued::new("job-gates")?;
    // The template has the gates that Kueue's webhook gives to a pod which names a suspending parent.
    let gates = json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]);
    let gated = with_pod_spec(task("w", 2), json!({"schedulingGates": gates}));
    let run = team.run("run", &[], json!({"spec": {"tasks": [gated]}}))?;
    run.await_running(2, 0)?;
    assert_eq!(run.pod("w-0").get()?["metadata"]["annotations"]["kueue.x-k8s.io/pod-suspending-parent"], "berth-job");

    // A webhook that queues each new pod all the same.
    let patch = r#"[{"op": "add", "path": "/metadata/labels/kueue.x-k8s.io~1managed", "value": "true"}]"#;
    let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]});
    let response = json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch)});
    third_party_webhook::install(team.admin, "queues-pods", team.name, rule, response)?;
    let probe = with(named("v1", "Pod", team.name, "probe"), gated["template"].clone());
    let probe = with(probe, json!({"metadata": {"labels": {"app": "probe"}}}));
    wait_until("the webhook to be called", || {
        Ok(team.admin.dry_run_create(&probe)?["metadata"]["labels"]["kueue.x-k8s.io/managed"] == "true")
    })?;
    team.run("again", &[], json!({"spec": {"tasks": [gated]}}))?.job.wait_event("PodQueuedAgain").map(drop)
}

#[test]
fn a_job_gets_a_workload_although_the_usual_name_is_taken() -> Result<()> {
    let team = Queued::new("job-taken")?;
    let run = team.run("run", &[("w", 1)], json!({}))?;
    run.await_running(1, 0)?;
    let first = team.workload(&run)?;
    let spec = with(first.get()?["spec"].take(), json!({"active": false}));
    run.command("AbortJob")?;
    first.wait_gone()?;
    team.admin.create(&with(named(KUEUE, "Workload", team.name, first.name()), json!({"spec": spec})))?;
    run.command("ResumeJob")?;
    run.await_running(1, 0)?;
    assert_ne!(team.workload(&run)?.name(), first.name());
    Ok(())
}

#[test]
fn placed_tasks_go_where_their_ranks_say_and_a_pod_for_a_replaced_node_is_made_again() -> Result<()> {
    let team = Queued::new("job-ranks")?;
    team.admin.handle(&named(KUEUE, "ClusterQueue", "", team.name)).patch(json!({"spec": {"stopPolicy": "Hold"}}))?;
    let annotations =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": "ring"});
    // The second gate keeps the pods without a node.
    let own =
        json!({"metadata": {"annotations": annotations}, "spec": {"schedulingGates": [{"name": "a.example/own"}]}});
    let template = json!({"template": with(pod_template("1", "ready"), own)});
    let tasks = [task("m", 1), task("w", 3)].map(|task| with(task, template.clone()));
    let run = team.run("ring", &[], json!({"spec": {"tasks": tasks}}))?;
    let workload = team.workload(&run)?;
    assert_eq!(
        workload.get()?["spec"]["podSets"][1]["topologyRequest"],
        json!({"required": "rack", "podSetGroupName": "ring", "podIndexLabel": "volcano.sh/task-index"})
    );

    // The test places the Workload, as Kueue would.
    let place = |workers: [&str; 3]| {
        let assignment = |name: &str, nodes: &[&str]| {
            let values = [json!({"individual": {"roots": nodes}})];
            let slice = json!({"domainCount": nodes.len(), "valuesPerLevel": values, "podCounts": {"universal": 1}});
            json!({
                "name": name, "count": nodes.len(),
                "flavors": {"cpu": team.name}, "resourceUsage": {"cpu": nodes.len().to_string()},
                "topologyAssignment": {"levels": [HOSTNAME], "slices": [slice]},
            })
        };
        let admission = json!({"clusterQueue": team.name, "podSetAssignments": [assignment("m", &["n0"]), assignment("w", &workers)]});
        let conditions = ["QuotaReserved", "Admitted"].map(|r#type| true_condition(r#type, r#type, 0));
        workload.apply_status("kueue-admission", json!({"admission": admission, "conditions": conditions}))
    };
    let await_nodes = |nodes: [&str; 4]| {
        let is_sent = |(pod, node): (&Value, &str)| {
            pod["spec"]["nodeSelector"][HOSTNAME] == node
                && pod["spec"]["schedulingGates"] == json!([{"name": "a.example/own"}])
        };
        wait_until(&format!("the pods to select {nodes:?}"), || {
            Ok(run.pods()?.iter().zip(nodes).filter(|it| is_sent(*it)).count() == 4)
        })
    };
    place(["n1", "n2", "n3"])?;
    await_nodes(["n0", "n1", "n2", "n3"])?;
    place(["n2", "n3", "n4"])?;
    await_nodes(["n0", "n4", "n2", "n3"])?;
    assert!(run.job.get()?["status"]["retryCount"].as_u64().is_none_or(|retries| retries == 0));
    Ok(())
}

#[test]
fn a_held_job_gives_up_its_quota_and_keeps_its_workload() -> Result<()> {
    let team = Queued::new("job-hold")?;
    let run = team.run("held", &[("w", 1)], json!({}))?;
    run.await_running(1, 0)?;
    let workload = team.workload(&run)?;
    let before = uid(&workload)?;
    run.job.patch(json!({"metadata": {"annotations": {"berth.dev/hold": "true"}}}))?;
    workload.wait("it to be held", |it| condition(it, "berth.dev/PendingReason")["reason"] == "Held")?;
    assert!(run.pods()?.is_empty());
    run.job.patch(json!({"metadata": {"annotations": {"berth.dev/hold": null}}}))?;
    workload.wait("it to be admitted again", |it| is_true(it, "Admitted"))?;
    run.await_running(1, 0)?;
    assert_eq!(uid(&workload)?, before);
    Ok(())
}
