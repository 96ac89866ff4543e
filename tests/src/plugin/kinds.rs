//! The plugin on pods, pod groups, sets and the frameworks' kinds, as a tenant and as an administrator.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, QUEUE_LABEL, is_true, named, true_condition, with, with_spec};
use berth_testbed::{Cluster, Release, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::{ask, each, run, viewer};

const TEAM: &str = "team";

fn queued(object: Value) -> Value {
    with(object, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

fn pod(name: &str, cpu: &str) -> Value {
    queued(with(objects::pod_template(cpu, "ready"), named("v1", "Pod", TEAM, name)))
}

fn member(group: &str, index: u32) -> Value {
    let labels = json!({"kueue.x-k8s.io/pod-group-name": group});
    let metadata = json!({"labels": labels, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}});
    with(pod(&format!("{group}-{index}"), "1"), json!({"metadata": metadata}))
}

fn set(kind: &str, name: &str, replicas: u32) -> Value {
    let own = json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Always"}});
    let template = with(objects::pod_template("1", "ready"), own);
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    queued(with_spec("apps/v1", kind, TEAM, name, spec))
}

fn urgent(object: Value) -> Value {
    with(object, json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}}))
}

fn ray_cluster(name: &str) -> Value {
    let head = json!({"template": objects::pod_template("1", "ready")});
    queued(with_spec("ray.io/v1", "RayCluster", TEAM, name, json!({"headGroupSpec": head})))
}

/// The fields of each member of a list, joined by spaces.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let row = |item: &Value| fields.iter().map(|it| item[it].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ");
    list.as_array().into_iter().flatten().map(row).collect()
}

fn plan(kubeconfig: &std::path::Path, flags: &[&str], objects: &[Value]) -> Result<Vec<String>> {
    let file: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    let plan: Value = serde_json::from_str(&run(kubeconfig, &[&["plan", "-f", "-", "-ojson"], flags].concat(), file)?)?;
    Ok(rows(&plan["changes"], &["action", "kind", "name", "reason"]))
}

fn queues(cpu: &str) -> Vec<Value> {
    let preemption = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    vec![
        objects::namespace(TEAM),
        objects::flavor("default", json!({})),
        with(objects::cluster_queue("main", &[("default", cpu)]), preemption),
        objects::local_queue(TEAM, "main", "main"),
        with(named(KUEUE, "WorkloadPriorityClass", "", "high"), json!({"value": 9})),
    ]
}

#[test]
fn a_plan_treats_manifests_as_the_webhook_and_their_controllers_would() -> Result<()> {
    let offline = |cpu, new: Vec<Value>| plan("nowhere".as_ref(), &["--offline"], &[queues(cpu), new].concat());
    let unlabelled = |object| with(object, json!({"metadata": {"labels": null}}));
    assert_eq!(
        offline("2", vec![set("Deployment", "web", 3), unlabelled(set("Deployment", "plain", 3))])?,
        [
            "Admit Pod web-0 Admitted",
            "Admit Pod web-1 Admitted",
            "Wait Pod web-2 ShortOfQuota",
            "Run Deployment plain NotQueued"
        ]
    );
    assert_eq!(
        offline("3", vec![member("a", 0), member("a", 1), member("b", 0), member("b", 1), member("c", 0)])?,
        ["Admit Workload a Admitted", "Wait Workload b ShortOfQuota", "Wait Pod c-0 ErrWorkloadCompose"]
    );
    assert_eq!(
        offline("3", vec![set("StatefulSet", "model", 2), set("StatefulSet", "other", 2), ray_cluster("ray")])?,
        ["Admit RayCluster ray Admitted", "Admit StatefulSet model Admitted", "Wait StatefulSet other ShortOfQuota"]
    );
    let pinned = with(pod("pinned", "1"), json!({"spec": {"nodeName": "node"}}));
    assert_eq!(
        offline("1", vec![objects::local_queue(TEAM, "default", "main"), unlabelled(pod("notebook", "1")), pinned])?,
        ["Admit Pod notebook Admitted", "Wait Pod pinned Invalid"]
    );

    let node = json!({"spec": {"containers": [{"name": "node", "image": "trainer:1", "resources": {"requests": {"cpu": "1"}}}]}});
    let step = json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}});
    let jobs = json!([{"name": "node", "template": {"metadata": step, "spec": {"template": node}}}]);
    let spec = json!({"mlPolicy": {"numNodes": 2}, "template": {"spec": {"replicatedJobs": jobs}}});
    let runtime = with_spec("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "", "torch", spec);
    let train = |name| {
        queued(with_spec(
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            TEAM,
            name,
            json!({"runtimeRef": {"name": "torch"}}),
        ))
    };
    assert_eq!(
        offline("3", vec![runtime, train("first"), train("second")])?,
        ["Admit TrainJob first Admitted", "Wait TrainJob second ShortOfQuota"]
    );
    Ok(())
}

#[test]
fn a_tenant_sees_pods_groups_and_sets_and_a_plan_preempts_them() -> Result<()> {
    let cluster = Cluster::start("plugin-kinds")?;
    let (admin, kubeconfig) = (&cluster.admin, cluster.kubeconfig());
    crds::install(admin, &[crds::schemaless("ray.io/v1", "RayCluster"), crds::schemaless("kubeflow.org/v1", "TFJob")])?;
    queues("6").iter().try_for_each(|object| admin.create(object).map(drop))?;
    let release = Release::install_with(&cluster, "berth-system", &[])?;
    let _replica = release.start("berth-quota", &[])?;
    release.await_webhook(TEAM)?;
    let await_admitted = |count| {
        let admitted = || {
            Ok::<_, anyhow::Error>(
                admin.list(KUEUE, "Workload", TEAM)?.iter().filter(|it| is_true(it, "Admitted")).count(),
            )
        };
        wait_until(&format!("{count} admitted Workloads"), || Ok(admitted()? == count))
    };
    wait_for("a pod to be accepted", || Ok(admin.create(&pod("solo", "1")).ok()))?;
    for object in [member("gang", 0), member("gang", 1), member("half", 0), set("StatefulSet", "model", 2)] {
        admin.create(&object)?;
    }
    await_admitted(3)?;
    admin.create(&set("Deployment", "web", 2))?;
    await_admitted(4)?;
    admin.create(&ray_cluster("ray"))?;

    // The tenant may not list TFJobs, and no other framework is installed.
    let readable = ["jobs", "pods", "events", "workloads", "deployments", "replicasets", "statefulsets", "rayclusters"];
    let tenant = viewer(&cluster, "tenant", TEAM, &readable)?;
    let as_tenant = |command, object| ask(&tenant, &[command, object, "-n", TEAM]);
    let listed = [
        "Deployment web Active",
        "Pod half-0 Pending",
        "Pod solo Active",
        "RayCluster ray Queued",
        "StatefulSet model Active",
        "Workload gang Active",
    ];
    wait_until("everything to have settled", || {
        let is_settled = as_tenant("why", "sts/model")?["reason"] == "Running"
            && as_tenant("why", "raycluster/ray")?["reason"] == "ShortOfQuota";
        Ok(is_settled && rows(&ask(&tenant, &["get", "-n", TEAM])?["items"], &["kind", "name", "phase"]) == listed)
    })?;
    assert_eq!(each(&as_tenant("get", "deploy")?["items"], "name"), ["web"]);
    for (object, reason, words) in [
        ("pod/half-0", "ErrWorkloadCompose", "pod group half"),
        ("pod/gang-1", "Running", ""),
        ("pod/model-1", "Running", ""),
        ("deploy/web", "ShortOfQuota", "1 of its 2 Workloads wait"),
    ] {
        wait_until(&format!("{object} to be {reason}"), || {
            let why = as_tenant("why", object)?;
            Ok(why["reason"] == reason && why["message"].to_string().contains(words) && why["localQueue"] == "main")
        })?;
    }
    assert_eq!(each(&as_tenant("tree", "wl/gang")?["children"], "name"), ["gang-0", "gang-1"]);
    assert_eq!(each(&as_tenant("tree", "sts/model")?["children"], "kind"), ["Workload", "Pod", "Pod"]);
    let of_deployment = as_tenant("tree", "deploy/web")?;
    assert_eq!(each(&of_deployment["children"][0]["children"][0]["children"], "kind"), ["Workload"]);

    assert_eq!(plan(&kubeconfig, &[], &[set("Deployment", "web", 3)])?, ["Wait Pod web-2 ShortOfQuota"]);
    let mut changes = plan(&kubeconfig, &[], &[urgent(pod("all", "6"))])?;
    changes.retain(|change| !change.starts_with("Preempt Pod web-"));
    let preempted = ["Workload gang", "Pod solo", "StatefulSet model"].map(|it| format!("Preempt {it} Preempted"));
    assert_eq!(changes, [&preempted[..], &["Admit Pod all Admitted".into()]].concat());
    why_names_the_pods_that_a_finished_job_has_left_running(&cluster)
}

fn why_names_the_pods_that_a_finished_job_has_left_running(cluster: &Cluster) -> Result<()> {
    let admin = &cluster.admin;
    crds::install(admin, &[crds::schemaless("kubeflow.org/v1", "XGBoostJob")])?;
    let status = json!({"conditions": [true_condition("Succeeded", "Done", -60)], "completionTime": objects::now(-60)});
    let job = admin.create(&with(named("kubeflow.org/v1", "XGBoostJob", TEAM, "boost"), json!({"status": status})))?;
    let owner = json!({"apiVersion": "kubeflow.org/v1", "kind": "XGBoostJob", "name": "boost", "uid": job.get()?["metadata"]["uid"], "controller": true});
    let owned = |object| with(object, json!({"metadata": {"ownerReferences": [owner]}}));
    let worker = owned(with(objects::pod_template("1m", "ready"), named("v1", "Pod", TEAM, "worker")));
    let worker = admin.create(&worker)?;

    let kubeconfig = cluster.kubeconfig();
    let why = |object| ask(&kubeconfig, &["why", object, "-n", TEAM]);
    for object in ["xgboostjob/boost", "pod/worker"] {
        let said = why(object)?;
        assert_eq!(said["reason"], "OrphanedPods");
        assert!(
            said["message"].to_string().contains("xgboostjob/boost has finished, and left pod worker running"),
            "{said}"
        );
    }
    worker.delete()?;
    assert_ne!(why("xgboostjob/boost")?["reason"], "OrphanedPods");
    Ok(())
}
