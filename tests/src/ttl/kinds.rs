use anyhow::Result;
use berth_testbed::objects::{self, is_true, named, now, true_condition, with};
use berth_testbed::{Cluster, Release, crds, wait_until};
use serde_json::{Value, json};

use super::{TEAM, complete_job, is_intact, kind_state, policy, start};
use crate::{api_server, complete};

const HOURS_AGO: i64 = -7200;

fn holding(r#type: &str, status: &str, reason: &str) -> Value {
    let condition = with(true_condition(r#type, reason, HOURS_AGO), json!({"status": status}));
    json!({"conditions": [condition], "completionTime": now(HOURS_AGO)})
}

/// For each framework: its API version, its kind, the status of a failure, and a status that only looks like one.
fn frameworks() -> Vec<(&'static str, &'static str, Value, Value)> {
    let then = now(HOURS_AGO);
    let volcano = |phase| json!({"state": {"phase": phase, "lastTransitionTime": then}});
    let ray = |status| json!({"jobDeploymentStatus": status, "jobStatus": "FAILED", "endTime": then});
    let spark = |state| json!({"applicationState": {"state": state}, "terminationTime": then});
    let argo = |phase| json!({"phase": phase, "finishedAt": then});
    let wrapper = |is_deployed| with(holding("ResourcesDeployed", is_deployed, "Failed"), json!({"phase": "Failed"}));
    let failed = |reason| holding("Failed", "True", reason);
    let mut all = vec![
        ("batch.volcano.sh/v1alpha1", "Job", volcano("Terminated"), volcano("Aborted")),
        ("kubeflow.org/v2beta1", "MPIJob", failed("Why"), with(failed("Why"), json!({"completionTime": null}))),
        ("trainer.kubeflow.org/v1alpha1", "TrainJob", failed("Why"), failed("TrainingRuntimeNotSupported")),
        ("ray.io/v1", "RayJob", ray("Failed"), ray("Retrying")),
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication", spark("FAILED"), spark("FAILING")),
        ("workload.codeflare.dev/v1beta2", "AppWrapper", wrapper("False"), wrapper("True")),
        ("argoproj.io/v1alpha1", "Workflow", argo("Error"), argo("Running")),
    ];
    for kind in ["JAXJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"] {
        all.push(("kubeflow.org/v1", kind, failed("Why"), holding("Restarting", "True", "Why")));
    }
    for kind in ["PipelineRun", "TaskRun"] {
        let [cancelled, stopping] = ["False", "Unknown"].map(|status| holding("Succeeded", status, "Cancelled"));
        all.push(("tekton.dev/v1", kind, cancelled, stopping));
    }
    all
}

#[test]
fn one_policy_cleans_up_after_every_framework_and_leaves_what_may_run_again() -> Result<()> {
    let foreign = frameworks()
        .into_iter()
        .filter(|(api_version, ..)| *api_version != objects::VOLCANO_JOB)
        .map(|(api_version, kind, ..)| crds::schemaless(api_version, kind));
    let cluster =
        Cluster::start_with("ttl-kinds", &crds::under_test()?.into_iter().chain(foreign).collect::<Vec<_>>())?;
    let (admin, release) =
        (&cluster.admin, Release::install_with(&cluster, TEAM, &["quota.enabled=false", "ttl.kinds.pods=true"])?);
    let (mut due, mut live) = (Vec::new(), Vec::new());
    for (api_version, kind, failure, lookalike) in frameworks() {
        let create = |name, status: Value| {
            let labels = json!({"workflows.argoproj.io/completed": "true"});
            let object =
                with(named(api_version, kind, TEAM, name), json!({"metadata": {"labels": labels}, "status": status}));
            let handle = admin.create(&object)?;
            if api_version == objects::VOLCANO_JOB {
                handle.patch_status(status)?;
            }
            Ok::<_, anyhow::Error>(handle)
        };
        due.push(create("due", failure)?);
        live.push(create("live", lookalike)?);
    }
    let trainer = admin.handle(&named("trainer.kubeflow.org/v1alpha1", "TrainJob", TEAM, "due")).get()?;
    let owner = json!({"apiVersion": trainer["apiVersion"], "kind": "TrainJob", "name": "due", "uid": trainer["metadata"]["uid"], "controller": true});
    let no_ttl = || json!({"spec": {"ttlSecondsAfterFinished": null}});
    let child = with(objects::job_set(TEAM, "child", 0), json!({"metadata": {"ownerReferences": [owner]}}));
    let [child, job_set] =
        [child, objects::job_set(TEAM, "due", 0)].map(|object| admin.create(&with(object, no_ttl())));
    let (child, job_set) = (child?, job_set?);
    [&child, &job_set].into_iter().try_for_each(|job_set| complete(job_set, 7200))?;
    let [workload, evicted] = ["due", "live"].map(|name| admin.create(&objects::workload(TEAM, name, "1")));
    let (workload, evicted) = (workload?, evicted?);
    workload.patch_status(json!({"conditions": [true_condition("Finished", "Failed", HOURS_AGO)]}))?;
    evicted.patch_status(json!({"conditions": [true_condition("Evicted", "Preempted", HOURS_AGO)]}))?;
    let pod = |name, run| admin.create(&with(objects::pod_template("1", run), named("v1", "Pod", TEAM, name)));
    let (ended_pod, job) = (pod("due", "fail")?, admin.create(&objects::job(TEAM, "due", "1", "fail"))?);
    live.extend([evicted, pod("live", "ready")?, admin.create(&objects::job(TEAM, "live", "1", "ready"))?]);
    due.extend([job_set, workload, job]);

    let replica = release.start("berth-ttl", &[])?;
    let all = admin.create(&policy("all", json!({"afterSucceeded": "1s", "afterFailed": "1s"})))?;
    due.iter().chain([&child]).try_for_each(|object| object.wait_gone())?;
    all.wait("the count", |policy| policy["status"]["deleted"] == due.len())?;
    assert!(is_intact(&ended_pod)? && replica.requests()?.iter().all(|request| request.resource != "pods"));

    admin.create(&policy("pods", json!({"kinds": [{"kind": "Pod"}], "afterFailed": "1s"})))?;
    ended_pod.wait_gone()?;
    replica.wait_metric(
        "berth_ttl_deletions_total",
        &[r#"group="",kind="Pod",outcome="failed",policy="pods",rule="policy""#],
        1.0,
    )?;
    for object in &live {
        assert!(is_intact(object)?, "{}", object.get()?);
    }
    assert!(replica.writes()?.iter().all(|write| write.verb != "delete" || write.name == "due"));
    Ok(())
}

#[test]
fn kinds_are_followed_as_their_crds_come_go_and_change_operator() -> Result<()> {
    let cluster = api_server("ttl-discovery", &crds::under_test()?)?;
    let values = ["quota.enabled=false", r"ttl.kinds.backups\.example\.com=true"];
    let (admin, release) = (&cluster.admin, Release::install_with(&cluster, TEAM, &values)?);
    let _replica = start(&release, &[])?;
    let lifecycle =
        json!({"succeeded": [{"field": ".status.stage", "values": ["Stored"]}], "finishedAt": ".status.end"});
    let kinds = json!([{"group": "kubeflow.org", "kind": "MPIJob"}, {"group": "example.com", "kind": "Backup", "lifecycle": lifecycle}]);
    let main = admin.create(&policy("main", json!({"kinds": kinds, "afterSucceeded": "1h"})))?;
    main.wait("both to be missing", |it| {
        kind_state(it, "MPIJob") == "Missing" && kind_state(it, "Backup") == "Missing"
    })?;

    let (old, new) = ("kubeflow.org/v1", "kubeflow.org/v2beta1");
    crds::install(admin, &[crds::schemaless("example.com/v1", "Backup"), crds::schemaless(old, "MPIJob")])?;
    let backup = |name, stage| {
        admin.create(&with(
            named("example.com/v1", "Backup", TEAM, name),
            json!({"status": {"stage": stage, "end": now(HOURS_AGO)}}),
        ))
    };
    let uploading = backup("live", "Uploading")?;
    backup("due", "Stored")?.wait_gone()?;
    assert!(is_intact(&uploading)?);
    let mpi_job = |api_version, name, seconds_ago: i64| {
        let status = with(holding("Succeeded", "True", "Why"), json!({"completionTime": now(-seconds_ago)}));
        let rest = json!({"spec": {"runPolicy": {"ttlSecondsAfterFinished": 60}}, "status": status});
        admin.create(&with(named(api_version, "MPIJob", TEAM, name), rest))
    };
    mpi_job(old, "by-field", 120)?.wait_gone()?;

    let definition = admin.handle(&crds::schemaless(old, "MPIJob"));
    definition.delete()?;
    definition.wait_gone()?;
    main.wait("it to be missing again", |it| kind_state(it, "MPIJob") == "Missing")?;
    crds::install(admin, &[crds::schemaless(new, "MPIJob")])?;
    let recent = mpi_job(new, "recent", 120)?;
    mpi_job(new, "by-policy", 7200)?.wait_gone()?;
    main.wait("the other to wait", |it| it["status"]["waiting"] == 1 && kind_state(it, "MPIJob") == "Watched")?;
    assert!(is_intact(&recent)?);
    Ok(())
}

#[test]
fn a_role_in_one_namespace_is_enough_and_a_forbidden_kind_blocks_nothing() -> Result<()> {
    let cluster = api_server("ttl-role", &crds::under_test()?)?;
    let values = [
        "quota.enabled=false",
        "ttl.namespaces={team}",
        "ttl.kinds.pods=true",
        r"ttl.kinds.jobsets\.jobset\.x-k8s\.io=null",
    ];
    let (admin, release) = (&cluster.admin, Release::install_with(&cluster, TEAM, &values)?);
    let ended_pod = |namespace| -> Result<_> {
        let pod = admin.create(&with(objects::pod_template("1", "ready"), named("v1", "Pod", namespace, "due")))?;
        let state = json!({"terminated": {"exitCode": 0, "finishedAt": now(HOURS_AGO)}});
        pod.patch_status(json!({"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]}))?;
        Ok(pod)
    };
    let (inside, outside) = (ended_pod(TEAM)?, ended_pod("default")?);
    let kinds = json!([{"group": "jobset.x-k8s.io", "kind": "JobSet"}, {"kind": "Pod"}]);
    let main = admin.create(&policy("main", json!({"kinds": kinds, "afterSucceeded": "1h"})))?;
    let mut replica = start(&release, &[])?;
    inside.wait_gone()?;
    let stored =
        main.wait("the forbidden kind", |it| kind_state(it, "JobSet") == "Forbidden" && it["status"]["deleted"] == 1)?;
    assert!(is_true(&stored, "Ready") && is_intact(&outside)?);

    replica.process.terminate()?;
    admin.handle(&named("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "team-berth-ttl")).delete()?;
    let replica = start(&release, &[])?;
    complete_job(admin, "own-ttl", 60, json!({"spec": {"ttlSecondsAfterFinished": 0}}))?.wait_gone()?;
    wait_until("the policies to be refused", || {
        Ok(replica.requests()?.iter().any(|it| it.resource == "cleanuppolicies" && it.code == 403))
    })
}

#[test]
fn memory_does_not_grow_with_pod_templates() -> Result<()> {
    const JOBS: u32 = 200;
    const TEMPLATE_BYTES: u32 = 100_000;
    let cluster = api_server("ttl-memory", &crds::under_test()?)?;
    let release = Release::install(&cluster, TEAM)?;
    let replica = start(&release, &[])?;
    let main =
        cluster.admin.create(&policy("main", json!({"afterSucceeded": "1w", "historyLimit": {"succeeded": 1000}})))?;
    let container = json!({"name": "main", "image": "trainer:1", "args": ["x".repeat(TEMPLATE_BYTES as usize)]});
    let grow_to = |numbers: std::ops::Range<u32>| {
        for number in numbers.clone() {
            let large = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
            complete_job(&cluster.admin, &format!("job-{number}"), 60, large)?;
        }
        main.wait("the count", |policy| policy["status"]["waiting"] == numbers.end)?;
        replica.metric("process_resident_memory_bytes", &[])
    };
    let (before, after) = (grow_to(0..20)?, grow_to(20..20 + JOBS)?);
    assert!(before > 0.0 && after - before < f64::from(JOBS * TEMPLATE_BYTES / 5), "from {before} to {after} bytes");
    Ok(())
}
