use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true, with, with_spec};
use berth_testbed::{Handle, LINGER, RUN, Release, wait_until};
use serde_json::{Value, json};

use super::{Team, await_reason, await_running, await_true, exclusive};

#[test]
fn a_job_waits_runs_on_its_flavors_nodes_and_finishes_its_workload() -> Result<()> {
    let team = Team::new("job-flow", "2", json!({}))?;
    let (first, first_workload) = team.job("first", "2", json!({}))?;
    await_running(&first)?;
    await_true(&first_workload, "PodsReady")?;
    assert_eq!(team.pods("first")?[0]["spec"]["nodeName"], "node-spot");
    let (second, second_workload) = team.job("second", "1", json!({}))?;
    await_reason(&second_workload, "Short of quota")?;
    assert!(team.pods("second")?.is_empty());

    for (job, workload, run, reason) in
        [(&first, &first_workload, "succeed", "Succeeded"), (&second, &second_workload, "fail", "Failed")]
    {
        await_running(job)?;
        team.annotate_pods(job.name(), json!({RUN: run}))?;
        assert_eq!(condition(&await_true(workload, "Finished")?, "Finished")["reason"], reason);
        job.wait_event("Started")?;
        job.delete()?;
        workload.wait_gone()?;
    }
    team.await_reserved("0").map(drop)
}

#[test]
fn a_preempted_job_is_restored_and_holds_its_quota_until_its_pods_are_gone() -> Result<()> {
    let team = Team::new("job-preempt", "2", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    team.admin.create(&with(objects::named(KUEUE, "WorkloadPriorityClass", "", team.name), json!({"value": 100})))?;
    let (low, low_workload) = team.job("low", "2", json!({}))?;
    await_running(&low)?;
    team.annotate_pods("low", json!({LINGER: "true"}))?;
    freeze_templates_with_active_pods(&team, &low)?;

    let (high, high_workload) =
        team.job("high", "2", json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": team.name}}}))?;
    let stopped = low.wait("restoration", |job| {
        job["status"]["terminating"] == 1 && job["spec"]["template"]["spec"]["nodeSelector"].is_null()
    })?;
    assert!(stopped["spec"]["template"]["spec"]["tolerations"].is_null());
    await_reason(&high_workload, "Waiting for preemption")?;
    let victim = low_workload.get()?;
    assert!(is_true(&victim, "QuotaReserved") && condition(&victim, "Preempted")["reason"] == "InClusterQueue");

    team.annotate_pods("low", json!({LINGER: null}))?;
    await_running(&high)?;
    await_reason(&low_workload, "Short of quota")?;
    high.delete()?;
    high_workload.wait_gone()?;
    await_running(&low)?;
    assert_eq!(low.events("WriteRefused")?, [] as [Value; 0]);
    Ok(())
}

/// Gives a team's namespace the rule of Kubernetes 1.36, that a Job's template cannot change while it has active pods.
/// Waits until that holds for the `running` Job.
fn freeze_templates_with_active_pods(team: &Team, running: &Handle) -> Result<()> {
    let object = |kind, spec| with_spec("admissionregistration.k8s.io/v1", kind, "", team.name, spec);
    let jobs = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"], "operations": ["UPDATE"]});
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": team.name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [jobs], "namespaceSelector": namespace},
        "validations": [{
            "expression": "oldObject.status.?active.orValue(0) == 0 || (object.spec.template == oldObject.spec.template
                && object.metadata.labels.?probe == oldObject.metadata.labels.?probe)",
            "message": "pods are active",
        }],
    });
    team.admin.create(&object("ValidatingAdmissionPolicy", policy))?;
    let binding = json!({"policyName": team.name, "validationActions": ["Deny"]});
    team.admin.create(&object("ValidatingAdmissionPolicyBinding", binding))?;
    // The API server refuses a change to a running Job's template before it asks any policy, so a label stands in.
    let mut tries = 0;
    wait_until("the policy to take effect", || {
        tries += 1;
        let answer = running.patch(json!({"metadata": {"labels": {"probe": tries.to_string()}}}));
        Ok(answer.is_err_and(|error| format!("{error:#}").contains("pods are active")))
    })
}

#[test]
fn a_partially_admitted_job_gives_quota_back_as_it_nears_its_end() -> Result<()> {
    let team = Team::new("job-partial", "4", json!({}))?;
    let patch = json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}}, "spec": {"parallelism": 10, "completions": 10}});
    let (job, _) = team.job("wide", "1", patch)?;
    assert_eq!(await_running(&job)?["spec"]["parallelism"], 4);
    team.await_reserved("4")?;
    let mut ended = 0;
    wait_until("nine pods to be told to succeed", || {
        for pod in
            team.pods("wide")?.iter().filter(|pod| pod["metadata"]["annotations"][RUN] == "ready").take(9 - ended)
        {
            team.admin.handle(pod).patch(json!({"metadata": {"annotations": {RUN: "succeed"}}}))?;
            ended += 1;
        }
        Ok(ended == 9)
    })?;
    team.await_reserved("1").map(drop)
}

#[test]
fn a_job_that_was_created_running_is_stopped_until_it_fits() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let _replica = Release::install(cluster, "slipped-system")?.start("berth-quota", &[])?;
    let team = Team::on(cluster, "job-slipped", "1", json!({}))?;
    let (job, workload) = team.job("eager", "1", json!({"spec": {"suspend": false, "parallelism": 2}}))?;
    await_reason(&workload, "Can never fit")?;
    assert_eq!(job.get()?["spec"]["suspend"], true);
    job.patch(json!({"spec": {"parallelism": 1}}))?;
    await_running(&job)?;

    let first = workload.get()?["metadata"]["uid"].take();
    workload.delete()?;
    workload.wait("a new Workload", |it| it["metadata"]["uid"] != first && is_true(it, "PodsReady"))?;
    job.wait_event("Stopped").map(drop)
}

#[test]
fn a_job_is_deactivated_at_its_maximum_execution_time() -> Result<()> {
    let team = Team::new("job-timed", "1", json!({}))?;
    let (job, workload) =
        team.job("slow", "1", json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "2"}}}))?;
    let stopped = await_reason(&workload, "Deactivated: set spec.active")?;
    assert_eq!(condition(&stopped, "Evicted")["reason"], "DeactivatedDueToMaximumExecutionTimeExceeded");
    assert!(condition(&stopped, "DeactivationTarget").is_null() && job.get()?["spec"]["suspend"] == true);
    Ok(())
}

#[test]
fn the_job_of_a_cron_job_is_queued_like_any_other() -> Result<()> {
    let team = Team::new("job-cron", "1", json!({}))?;
    let job = objects::job(team.name, "", "1", "succeed");
    let template = json!({"metadata": {"labels": {objects::QUEUE_LABEL: "main"}}, "spec": job["spec"]});
    let spec = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": template});
    let cron_job = team.admin.create(&with_spec("batch/v1", "CronJob", team.name, "yearly", spec))?;
    // A run that it has missed starts at once.
    cron_job.patch_status(json!({"lastScheduleTime": objects::now(-400 * 86_400)}))?;
    cron_job.patch(json!({"spec": {"suspend": false}}))?;
    let ran = cron_job.wait("a success", |it| it["status"]["lastSuccessfulTime"].is_string());
    let jobs = ran.and_then(|_| team.admin.list("batch/v1", "Job", team.name))?;
    await_true(&team.workload_of(team.admin.handle(&jobs[0]).name())?, "Finished")?;
    assert_eq!(jobs[0]["spec"]["template"]["spec"]["nodeSelector"]["pool"], "spot");
    Ok(())
}

#[test]
fn a_deleted_or_orphaned_job_is_charged_until_its_pods_have_ended() -> Result<()> {
    let team = Team::new("job-gone", "1", json!({}))?;
    let (deleted, deleted_workload) = team.job("deleted", "1", json!({}))?;
    await_running(&deleted)?;
    team.annotate_pods("deleted", json!({LINGER: "true"}))?;
    let (orphaning, orphan) = team.job("orphaning", "1", json!({}))?;
    deleted.delete()?;
    deleted_workload.wait("its deletion", |it| it["metadata"]["deletionTimestamp"].is_string())?;
    // This reason is written after the deletion has been acted on.
    await_reason(&team.job("witness", "1", json!({}))?.1, "Short of quota")?;
    assert!(!is_true(&orphan.get()?, "QuotaReserved") && !is_true(&deleted_workload.get()?, "Finished"));
    team.admin.handle(&objects::job(team.name, "witness", "1", "ready")).delete()?;
    team.annotate_pods("deleted", json!({LINGER: null}))?;
    deleted_workload.wait_gone()?;

    await_running(&orphaning)?;
    let (last, last_workload) = team.job("last", "1", json!({}))?;
    // The API server orphans a Job's pods when a request has no options.
    let path = format!("/apis/batch/v1/namespaces/{}/jobs/orphaning", team.name);
    crate::shared()?.run("kubectl", &["delete", "--raw", &path])?;
    orphan.wait_event("OrphanedPods")?;
    assert!(!is_true(&last_workload.get()?, "QuotaReserved") && !is_true(&orphan.get()?, "Finished"));
    let why = |object: &str| crate::plugin::ask(&crate::shared()?.kubeconfig(), &["why", object, "-n", team.name]);
    assert_eq!(why(&format!("workload/{}", orphan.name()))?["reason"], "OrphanedPods");
    assert!(why("job/last")?["advice"][0].to_string().contains(orphan.name()));
    team.annotate_pods("orphaning", json!({RUN: "succeed"}))?;
    await_running(&last).map(drop)
}

#[test]
fn a_job_that_repeats_a_variable_a_port_and_a_secret_starts() -> Result<()> {
    let team = Team::new("job-repeats", "1", json!({}))?;
    let mut job = objects::queued_job(team.name, "repeats", "1", "ready");
    let pods = &mut job["spec"]["template"]["spec"];
    pods["containers"][0]["env"] = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    pods["containers"][0]["ports"] = json!([{"containerPort": 80}, {"containerPort": 80}]);
    pods["imagePullSecrets"] = json!([{"name": "key"}, {"name": "key"}]);
    pods["hostAliases"] = json!([{"ip": "127.0.0.1", "hostnames": ["a"]}, {"ip": "127.0.0.1", "hostnames": ["b"]}]);
    await_running(&team.admin.create(&job)?).map(drop)
}
