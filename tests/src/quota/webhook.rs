use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::{self, QUEUE_LABEL, with};
use berth_testbed::{Cluster, crds, wait_until};
use serde_json::{Value, json};

use super::{Team, api_server, assert_refused, await_reason, await_running, third_party_webhook, with_webhook};

fn label(queue: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {QUEUE_LABEL: queue.into()}}})
}

fn suspend(is_on: bool) -> Value {
    json!({"spec": {"suspend": is_on}})
}

#[test]
fn new_jobs_are_suspended_and_no_update_dodges_quota() -> Result<()> {
    let team = Team::new("gate", "1", json!({}))?;
    let (running, _) = team.job("running", "1", suspend(false))?;
    await_running(&running)?;
    for dodge in [label(Value::Null), label(""), label("other")] {
        assert_refused(running.patch(dodge), "cannot be added, changed or removed while it runs");
    }
    running.patch(json!({"metadata": {"labels": {"team": "a"}}}))?;

    for job in [objects::queued_job(team.name, "job", "1", "ready"), objects::queued_job_set(team.name, "set", 1, "1")]
    {
        let job = with(job, suspend(false));
        assert_eq!(team.admin.dry_run_create(&job)?["spec"]["suspend"], true);
        let waiting = team.admin.create(&job)?;
        await_reason(&team.workload_of(waiting.name())?, "Short of quota")?;
        for dodge in [suspend(false), json!({"spec": {"suspend": null}}), with(suspend(false), label(Value::Null))] {
            assert_refused(waiting.patch(dodge), "berth unsuspends it once it is admitted");
        }
        waiting.patch(label("other"))?;
    }

    let free = team.admin.create(&objects::job(team.name, "free", "1", "ready"))?;
    await_running(&free)?;
    assert_refused(free.patch(label("main")), "while it runs");
    let misnamed = with(objects::job(team.name, "misnamed", "1", "ready"), label("Main_Queue"));
    assert_refused(team.admin.create(&misnamed), "no LocalQueue can be named");
    Ok(())
}

#[test]
fn a_pod_cannot_gain_the_label_but_may_have_it_from_its_queued_job() -> Result<()> {
    let team = Team::new("other-kinds", "1", json!({}))?;
    let pod = with(objects::pod_template("1", "ready"), objects::named("v1", "Pod", team.name, "bare"));
    assert_refused(team.admin.create(&pod)?.patch(label("main")), "would run outside quota");

    let labelled_pods = json!({"spec": {"template": label("main")}});
    await_running(&team.job("with-labelled-pods", "1", labelled_pods)?.0).map(drop)
}

#[test]
fn an_outage_blocks_only_queued_jobs() -> Result<()> {
    let cluster = Cluster::start("outage")?;
    let (release, mut first) = with_webhook(&cluster, &[])?;
    let team = Team::on(&cluster, "outage", "1", json!({}))?;
    let mut second = release.start("berth-quota", &["--leader-elect-lease-duration=60s"])?;
    let (running, _) = team.job("running", "1", suspend(false))?;
    await_running(&running)?;

    first.process.kill()?;
    release.await_webhook(team.name)?;
    let waiting = team.admin.create(&with(objects::queued_job(team.name, "waiting", "1", "ready"), suspend(false)))?;
    assert!(waiting.get()?["spec"]["suspend"] == true && !second.leads()?);

    second.process.kill()?;
    await_running(&team.admin.create(&objects::job(team.name, "unrelated", "1", "ready"))?)?;
    assert_refused(team.admin.create(&objects::queued_job(team.name, "late", "1", "ready")), "failed calling webhook");
    assert_refused(waiting.patch(suspend(false)), "failed calling webhook");
    running.patch(json!({"metadata": {"annotations": {"note": "still editable"}}}))?;
    running.patch(suspend(true))?;
    running.delete()?;

    let _third = release.start("berth-quota", &["--leader-elect=false"])?;
    await_running(&waiting).map(drop)
}

#[test]
fn unlabelled_jobs_are_managed_where_the_configuration_says() -> Result<()> {
    let cluster = api_server("unlabelled", &crds::under_test()?)?;
    let (team, spared) =
        (Team::on(&cluster, "managed", "1", json!({}))?, Team::on(&cluster, "spared", "1", json!({}))?);
    for namespace in [team.name, "default"] {
        cluster
            .admin
            .handle(&objects::namespace(namespace))
            .patch(json!({"metadata": {"labels": {"batch": "queued"}}}))?;
    }
    let values = [
        "quota.config.manageJobsWithoutQueueName=true",
        "quota.config.managedJobsNamespaceSelector.matchLabels.batch=queued",
    ];
    let _running = with_webhook(&cluster, &values)?;

    let free = cluster.admin.create(&with(objects::job(spared.name, "free", "1", "ready"), label("main")))?;
    let plain = cluster.admin.create(&objects::job(team.name, "plain", "1", "ready"))?;
    await_reason(&team.workload_of("plain")?, "Queue missing: LocalQueue default")?;
    assert_refused(plain.patch(suspend(false)), "berth unsuspends it");
    cluster.admin.create(&objects::local_queue(team.name, "default", team.name))?;
    plain.wait("its start", |job| job["spec"]["suspend"] == false)?;
    assert!(free.get()?["spec"]["suspend"] == false && spared.workloads()?.is_empty());
    Ok(())
}

#[test]
fn a_job_that_a_later_webhook_labels_is_not_stored_running() -> Result<()> {
    let team = Team::new("late-label", "1", json!({}))?;
    let patch = format!(r#"[{{"op":"add","path":"/metadata/labels","value":{{"{QUEUE_LABEL}":"main"}}}}]"#);
    let rule = json!({"operations": ["CREATE"], "apiGroups": ["batch"], "resources": ["jobs"]});
    let response = json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch)});
    third_party_webhook::install(&team.admin, "gatekeeper-labels", team.name, rule, response)?;
    let job = |is_suspended| with(objects::job(team.name, "plain", "1", "ready"), suspend(is_suspended));
    wait_until("the label to be added", || {
        Ok(team.admin.dry_run_create(&job(true))?["metadata"]["labels"][QUEUE_LABEL] == "main")
    })?;
    assert_refused(team.admin.create(&job(false)), "must also set spec.suspend");
    await_running(&team.admin.create(&job(true))?).map(drop)
}
