use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true, with, with_spec};
use berth_testbed::{Release, crds, wait_until};
use serde_json::{Value, json};

use super::{Team, api_server, await_reason, await_true, finish, shared_replica};

#[test]
fn quota_comes_back_on_finish_deletion_and_deactivation() -> Result<()> {
    let team = Team::new("release", "1", json!({}))?;
    let mut holder = team.workload("first", "1")?;
    await_true(&holder, "Admitted")?;
    for next in ["after-finish", "after-deletion", "after-deactivation"] {
        let waiting = team.workload(next, "1")?;
        let pending = await_reason(&waiting, "Short of quota")?;
        assert_eq!(pending["status"]["resourceRequests"][0]["resources"]["cpu"], "1");
        match next {
            "after-finish" => finish(&holder)?,
            "after-deletion" => holder.delete()?,
            _ => drop(holder.patch(json!({"spec": {"active": false}}))?),
        }
        assert!(await_true(&waiting, "Admitted")?["status"]["resourceRequests"].is_null());
        holder = waiting;
    }
    let evicted = team.admin.handle(&objects::workload(team.name, "after-deletion", "1")).get()?;
    assert!(condition(&evicted, "Evicted")["reason"] == "Deactivated" && evicted["status"]["admission"].is_null());

    let mut writes = shared_replica()?.writes()?;
    writes.retain(|write| write.namespace == team.name && write.resource == "workloads/status");
    assert!(writes.len() >= 8);
    for write in writes {
        assert!(write.uri.ends_with("fieldManager=kueue-admission&force=true"), "{}", write.uri);
        assert!(["uid", "resourceVersion"].iter().all(|field| write.body["metadata"][field].is_string()));
    }
    Ok(())
}

#[test]
fn an_admission_and_a_condition_that_others_wrote_are_cleared_and_kept() -> Result<()> {
    let team = Team::new("foreign", "2", json!({"stopPolicy": "Hold"}))?;
    let restored = team.workload("restored", "2")?;
    let assignment = json!({"name": "main", "count": 1, "flavors": {"cpu": team.name}, "resourceUsage": {"cpu": "2"}});
    let conditions = ["QuotaReserved", "Admitted", "Audited"].map(|name| objects::true_condition(name, name, 0));
    restored.patch_status(
        json!({"admission": {"clusterQueue": team.name, "podSetAssignments": [assignment]}, "conditions": conditions}),
    )?;
    team.await_reserved("2")?;
    restored.patch(json!({"spec": {"active": false}}))?;
    let cleared = restored.wait("its admission to go", |it| it["status"]["admission"].is_null())?;
    assert!(is_true(&cleared, "Audited") && !is_true(&cleared, "Admitted"));
    team.await_reserved("0").map(drop)
}

#[test]
fn four_waits_get_four_answers() -> Result<()> {
    let team = Team::new("reasons", "4", json!({"queueingStrategy": "StrictFIFO"}))?;
    await_true(&team.workload("running", "3")?, "Admitted")?;
    for (name, cpu, spec, words) in [
        (
            "w1",
            "2",
            json!({"priority": 3}),
            "Short of quota: in ClusterQueue reasons, pod set main needs 2 cpu of flavor reasons, 1 more",
        ),
        (
            "w2",
            "1",
            json!({"priority": 2}),
            "Behind in the queue: ClusterQueue reasons is StrictFIFO, and Workload reasons/w1",
        ),
        ("w3", "8", json!({"priority": 1}), "Can never fit"),
        ("w4", "1", json!({"queueName": "missing"}), "Queue missing: LocalQueue missing does not exist"),
        ("huge", "1e30", json!({}), "Can never fit"),
    ] {
        await_reason(
            &team.admin.create(&with(objects::workload(team.name, name, cpu), json!({"spec": spec})))?,
            words,
        )?;
    }
    for queue in [&team.queue, &team.local_queue] {
        queue.wait("counts", |it| it["status"]["pendingWorkloads"] == 4 && it["status"]["admittedWorkloads"] == 1)?;
    }
    Ok(())
}

#[test]
fn faults_that_the_crds_let_through_get_a_condition_and_can_be_mended() -> Result<()> {
    let cluster = api_server("faulty", &crds::without_schemas()?)?;
    let _replica = Release::install(&cluster, "faulty-system")?.start("berth-quota", &[])?;
    let team = Team::on(&cluster, "faulty", "-1", json!({}))?;
    let waiting = team.workload("waiting", "3")?;
    let groups = |flavor, cpu| objects::cluster_queue("", &[(flavor, cpu)])["spec"]["resourceGroups"].take();
    for (reason, next) in [("InvalidSpec", groups("faulty-missing", "1")), ("FlavorNotFound", groups(team.name, "1E"))]
    {
        team.queue.wait(reason, |queue| condition(queue, "Active")["reason"] == reason)?;
        await_reason(&waiting, "Queue inactive")?;
        team.queue.patch(json!({"spec": {"resourceGroups": next}}))?;
    }
    await_true(&waiting, "Admitted")?;
    await_reason(&team.workload("negative", "-1")?, "Invalid: in pod set main, cpu: -1 is negative").map(drop)
}

#[test]
fn a_deleted_queue_lingers_while_it_is_used_and_its_series_go_with_it() -> Result<()> {
    let (team, replica) = (Team::new("lingering", "2", json!({}))?, shared_replica()?);
    for object in [&team.queue, &team.flavor] {
        object.wait("a finalizer", |it| it["metadata"]["finalizers"] == json!(["kueue.x-k8s.io/resource-in-use"]))?;
    }
    let holder = team.workload("holder", "1500m")?;
    let labels = [r#"cluster_queue="lingering""#, r#"replica_role="leader""#];
    for (metric, value) in [
        ("kueue_cluster_queue_resource_usage", 1.5),
        ("kueue_cluster_queue_nominal_quota", 2.0),
        ("kueue_admitted_workloads_total", 1.0),
        ("kueue_admission_wait_time_seconds_count", 1.0),
    ] {
        replica.wait_metric(metric, &labels, value)?;
        assert_eq!(replica.metric(metric, &labels)?, value, "{metric}");
    }
    replica.wait_metric("kueue_local_queue_admitted_active_workloads", &[r#"namespace="lingering""#], 1.0)?;

    replica.wait_metric("berth_quota_usage_seconds_total", &[r#"cluster_queue="lingering""#], 1.0)?;

    [&team.flavor, &team.queue].into_iter().try_for_each(|object| object.delete())?;
    team.queue.wait("Terminating", |queue| condition(queue, "Active")["reason"] == "Terminating")?;
    finish(&holder)?;
    [&team.queue, &team.flavor].into_iter().try_for_each(|object| object.wait_gone())?;
    team.local_queue.delete()?;
    wait_until("the series to go", || Ok(!replica.get("/metrics")?.1.contains("lingering")))
}

#[test]
fn limits_and_defaults_are_charged_as_the_real_pod_gets_them() -> Result<()> {
    let team = Team::new("defaults", "2", json!({}))?;
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]});
    team.admin.create(&with_spec("v1", "LimitRange", team.name, "defaults", limits))?;
    let class = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}});
    team.admin.create(&with(objects::named("node.k8s.io/v1", "RuntimeClass", "", team.name), class))?;

    let containers =
        [json!({"name": "a", "image": "a", "resources": {"limits": {"cpu": 3}}}), json!({"name": "b", "image": "b"})];
    let spec = json!({"runtimeClassName": team.name, "containers": containers});
    let pod = team.admin.create(&with_spec("v1", "Pod", team.name, "real", spec.clone()))?.get()?;
    let request = |index: usize| &pod["spec"]["containers"][index]["resources"]["requests"]["cpu"];
    assert_eq!([request(0), request(1), &pod["spec"]["overhead"]["cpu"]], ["3", "1", "250m"]);

    let pod_sets = json!({"spec": {"podSets": [{"name": "main", "count": 1, "template": {"spec": spec}}]}});
    let workload = team.admin.create(&with(objects::workload(team.name, "same", "0"), pod_sets))?;
    workload
        .wait("the same requests", |it| it["status"]["resourceRequests"][0]["resources"]["cpu"] == "4250m")
        .map(drop)
}

#[test]
fn an_outside_controller_runs_its_check() -> Result<()> {
    let team = Team::new("checks", "2", json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "checks"}]}}))?;
    let check = team.admin.create(&with_spec(
        KUEUE,
        "AdmissionCheck",
        "",
        "checks",
        json!({"controllerName": "example.com/budget"}),
    ))?;
    check.patch_status(json!({"conditions": [objects::true_condition("Active", "Active", 0)]}))?;
    let (job, workload) = team.job("checked", "1", json!({}))?;
    let answer = |state: &str, more: Value| {
        let entry = json!({"name": "checks", "state": state, "message": "", "lastTransitionTime": objects::now(0)});
        workload.apply_status("budget", json!({"admissionChecks": [with(entry, more)]}))
    };
    let awaits_check =
        |it: &Value| is_true(it, "QuotaReserved") && it["status"]["admissionChecks"][0]["state"] == "Pending";
    assert!(!is_true(&workload.wait("its check", awaits_check)?, "Admitted"));

    answer("Retry", json!({"requeueAfterSeconds": 1}))?;
    assert_eq!(workload.wait("a second try", awaits_check)?["status"]["admissionChecks"][0]["retryCount"], 1);
    answer("Ready", json!({"podSetUpdates": [{"name": "main", "labels": {"budget": "ok"}}]}))?;
    assert_eq!(super::await_running(&job)?["spec"]["template"]["metadata"]["labels"]["budget"], "ok");

    answer("Rejected", json!({}))?;
    workload.wait("deactivation", |it| condition(it, "Requeued")["reason"] == "DeactivatedDueToAdmissionCheck")?;
    team.queue.patch(json!({"spec": {"admissionChecksStrategy": null}}))?;
    workload.patch(json!({"spec": {"active": true}}))?;
    assert!(await_true(&workload, "Admitted")?["status"]["admissionChecks"].is_null());
    Ok(())
}

#[test]
fn writes_that_keep_failing_are_told_of_and_nothing_is_shown_as_admitted() -> Result<()> {
    let team = Team::new("failing-writes", "2", json!({}))?;
    let refuse = |name, operation, resource, code: u16| {
        let rule = json!({"operations": [operation], "apiGroups": ["kueue.x-k8s.io"], "resources": [resource]});
        let response = json!({"allowed": false, "status": {"code": code, "message": "out of order"}});
        super::third_party_webhook::install(&team.admin, name, team.name, rule, response)
    };
    let probe = objects::workload(team.name, "probe", "1");
    let failing = refuse("failing-status", "UPDATE", "workloads/status", 500)?;
    let conflicting = refuse("conflicting-creation", "CREATE", "workloads", 409)?;
    // The API server takes the two up in order.
    wait_until("the webhooks to be called", || Ok(team.admin.dry_run_create(&probe).is_err()))?;
    let job = team.admin.create(&objects::queued_job(team.name, "job", "1", "ready"))?;
    assert!(job.wait_event("WriteRefused")?["message"].to_string().contains("out of order"));

    conflicting.delete()?;
    let workload = team.workload_of("job")?;
    assert!(workload.wait_event("WriteFailed")?["message"].to_string().contains("out of order"));
    let queue = team.await_reserved("1")?;
    assert_eq!([&queue["status"]["pendingWorkloads"], &queue["status"]["admittedWorkloads"]], [1, 0]);
    let said = crate::plugin::ask(&crate::shared()?.kubeconfig(), &["why", "job/job", "-n", team.name])?;
    assert_eq!(said["reason"], "WriteFailed");
    failing.delete()?;
    super::await_running(&job).map(drop)
}
