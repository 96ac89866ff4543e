//! Work outside quota: the report, and closed namespaces.

use anyhow::Result;
use berth_testbed::objects::{self, QUEUE_LABEL, named, with};
use berth_testbed::{Release, Replica, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::{Team, api_server, assert_refused, await_running, shared_replica};
use crate::plugin::ask;

const GPU: &str = "example.com/gpu";

fn pod(namespace: &str, name: &str, cpu: &str) -> Value {
    with(objects::pod_template(cpu, "ready"), named("v1", "Pod", namespace, name))
}

fn await_metric(replica: &Replica, name: &str, labels: &[&str], value: f64) -> Result<()> {
    wait_until(&format!("{name}{labels:?} to be {value}"), || Ok(replica.metric(name, labels)? == value))
}

#[test]
fn the_report_follows_what_queues_cover_and_says_when_it_cannot_see() -> Result<()> {
    let cluster = api_server("outside", &crds::under_test()?)?;
    let (admin, team) = (&cluster.admin, Team::on(&cluster, "loose", "1", json!({}))?);
    admin.create(&named("v1", "ServiceAccount", team.name, "default")).ok();
    let mut notebook = pod(team.name, "notebook", "1500m");
    notebook["spec"]["containers"][0]["resources"]["limits"] = json!({GPU: "2"});
    admin.create(&notebook)?;
    let (cpu, gpus) = ([r#"namespace="loose""#, r#"resource="cpu""#], [r#"resource="example.com/gpu""#]);

    let release = Release::install_with(&cluster, "berth-system", &["quota.mode=observe"])?;
    let observer = release.start("berth-quota", &[])?;
    await_metric(&observer, "berth_quota_outside_requests", &cpu, 1.5)?;
    assert_eq!(observer.metric("berth_quota_outside_pods", &[])?, 1.0);

    let flavor = json!({"name": team.name, "resources": [{"name": GPU, "nominalQuota": "1"}]});
    team.queue.patch(json!({"spec": {"resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}]}}))?;
    await_metric(&observer, "berth_quota_outside_requests", &gpus, 2.0)?;
    assert_eq!(observer.metric("berth_quota_outside_pods", &cpu)?, 0.0);
    let pods = [json!({"name": "notebook", "reason": "NotQueued"})];
    let entry = json!({"namespace": "loose", "resource": GPU, "requested": "2", "pods": pods});
    assert_eq!(ask(&cluster.kubeconfig(), &["quota"])?["outsideQuota"], json!({"unseen": null, "entries": [entry]}));
    assert!(ask(&cluster.kubeconfig(), &["doctor"])?.to_string().contains("Pods request 2 example.com/gpu in loose"));
    drop(observer);

    // Without the right to list pods, the report is unknown and admission goes on.
    let release = Release::install_with(&cluster, "blind", &["quota.webhook.enabled=false"])?;
    let role = admin.handle(&named("rbac.authorization.k8s.io/v1", "ClusterRole", "", "blind-berth-quota"));
    let mut rules = role.get()?["rules"].take();
    for resources in rules.as_array_mut().into_iter().flatten().filter_map(|rule| rule["resources"].as_array_mut()) {
        resources.iter_mut().filter(|resource| *resource == "pods").for_each(|pods| *pods = json!("podtemplates"));
    }
    role.patch(json!({"rules": rules}))?;
    let blind = cluster.account_kubeconfig("blind", "blind", "blind-berth-quota")?;
    let seen = wait_for("the plugin to be refused", || {
        Ok(ask(&blind, &["quota"]).ok().map(|mut it| it["outsideQuota"].take()).filter(|it| it["entries"].is_null()))
    })?;
    assert_eq!(seen["unseen"], "cannot list pods across the cluster: listing is forbidden");
    let admitter = release.start("berth-quota", &[])?;
    super::await_true(&Team::on(&cluster, "admitted", "1", json!({}))?.workload("one", "1")?, "Admitted")?;
    await_metric(&admitter, "berth_quota_outside_unknown", &[], 1.0)
}

#[test]
fn a_closed_namespace_takes_only_the_pods_that_an_admitted_workload_has_room_for() -> Result<()> {
    let team = Team::new("closed", "4", json!({}))?;
    let admin = &team.admin;
    let earlier = wait_for("a pod to be accepted", || Ok(admin.create(&pod(team.name, "earlier", "1")).ok()))?;
    let closing = json!({"labels": {"berth.dev/outside-quota": "deny"}, "annotations": {"berth.dev/outside-quota-resources": "cpu"}});
    admin.handle(&objects::namespace(team.name)).patch(json!({"metadata": closing}))?;
    wait_until("the namespace to be closed", || Ok(admin.dry_run_create(&pod(team.name, "plain", "1")).is_err()))?;
    assert_refused(admin.create(&pod(team.name, "plain", "1")), "requests 1 cpu, but it is not queued");
    admin.create(&pod(team.name, "small", "0"))?;
    earlier.patch(json!({"metadata": {"labels": {"still": "editable"}}}))?;

    await_running(&team.job("train", "1", json!({}))?.0)?;
    let member = team.pods("train")?.remove(0);
    let claim = |workload: &Value| json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": workload}}});
    let copied = claim(&member["metadata"]["annotations"]["kueue.x-k8s.io/workload"]);
    assert_refused(admin.create(&with(pod(team.name, "copy", "1"), copied)), "already has the 1 pods");
    let successor =
        json!({"berth.dev/successor-workload": member["metadata"]["annotations"]["kueue.x-k8s.io/workload"]});
    let heir =
        with(with(pod(team.name, "heir", "1"), claim(&json!("gone"))), json!({"metadata": {"annotations": successor}}));
    assert_refused(admin.create(&heir), "already has the 1 pods");
    let unmarked = json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": null}}});
    assert_refused(admin.handle(&member).patch(unmarked), "it is not queued");
    let gate = json!({"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}});
    let gated = admin.create(&with(pod(team.name, "gated", "1"), gate))?;
    assert_refused(gated.patch(json!({"spec": {"schedulingGates": null}})), "it is not queued");

    // Of many pods that ask for the one free place at once, one gets it.
    super::await_true(&team.workload("spare", "1")?, "Admitted")?;
    let racer =
        |index| admin.create(&with(pod(team.name, &format!("racer-{index}"), "1"), claim(&json!("spare")))).is_ok();
    let created = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..6).map(|index| scope.spawn(move || racer(index))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).filter(|is_created| *is_created).count()
    });
    assert_eq!(created, 1);

    let volcano = crate::Scope::new("closed-volcano")?;
    let _job_controller = volcano.release.start("berth-job", &["--namespace=closed"])?;
    let job = objects::volcano_job(team.name, "gang", json!({"tasks": [objects::volcano_task("worker", 3)]}));
    let job = admin.create(&with(job, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}})))?;
    job.wait("its pods to run", |job| job["status"]["running"] == 3)?;
    await_metric(shared_replica()?, "berth_quota_outside_pods", &[r#"namespace="closed""#], 1.0)
}
