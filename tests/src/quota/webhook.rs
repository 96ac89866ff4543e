use std::process::Command;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_core::json::append;
use berth_testbed::objects::{self, QUEUE_LABEL, with};
use berth_testbed::{Cluster, Versions, built, crds, wait_until, workspace};
use serde_json::{Value, json};

use super::{Team, api_server, assert_refused, await_reason, await_running, third_party_webhook, with_webhook};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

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

fn pod(namespace: &str, name: &str) -> Value {
    with(objects::pod_template("1", "ready"), objects::named("v1", "Pod", namespace, name))
}

fn under(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [reference]}})
}

/// The namespace selector of one of berth-quota's webhooks, as JSON.
fn namespace_selector(configuration: &Value, webhook: &str) -> Option<String> {
    let mut webhooks = configuration["webhooks"].as_array().into_iter().flatten();
    webhooks.find(|it| it["name"] == format!("{webhook}.quota.berth.dev")).map(|it| it["namespaceSelector"].to_string())
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"][0]["name"] == "kueue.x-k8s.io/admission"
}

#[test]
fn a_labelled_pod_is_gated_or_covered_and_no_tenant_changes_that() -> Result<()> {
    let team = Team::new("labelled-pods", "1", json!({}))?;
    let (job, _) = team.job("with-labelled-pods", "1", json!({"spec": {"template": label("main")}}))?;
    let job = await_running(&job)?;

    // Kueue gave this hash to such a pod with requests of 1 and 1Gi.
    let container =
        json!({"name": "main", "image": "trainer:1", "resources": {"requests": {"cpu": "1000m", "memory": "1024Mi"}}});
    let waiting = with(pod(team.name, "waiting"), json!({"spec": {"containers": [container]}}));
    let waiting = team.admin.create(&with(waiting, label("main")))?;
    let stored = waiting.get()?;
    assert!(
        is_gated(&stored) && stored["metadata"]["annotations"]["kueue.x-k8s.io/role-hash"] == "f001d561",
        "{stored}"
    );
    assert_refused(waiting.patch(json!({"spec": {"schedulingGates": null}})), "berth removes the gate");
    assert_refused(waiting.patch(json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}})), "cannot be");
    assert_refused(team.admin.create(&pod(team.name, "plain"))?.patch(label("main")), "when a pod is created");

    let forged = with(with(pod(team.name, "forged"), label("main")), under(&job));
    assert_refused(Tenant::of(&team)?.create(&forged), "Only the controller of Job with-labelled-pods");
    Ok(())
}

/// A user who may write the pods and jobs of one namespace, but not their status.
struct Tenant(&'static str);

impl Tenant {
    fn of(team: &Team) -> Result<Self> {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let named = |kind| objects::named(&format!("{RBAC}/v1"), kind, team.name, "tenant");
        let resources = ["pods", "jobs", "jobsets", "pytorchjobs", "rayjobs", "rayclusters"];
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get", "create", "patch"]});
        let role = json!({"apiGroup": RBAC, "kind": "Role", "name": "tenant"});
        let binding = json!({"roleRef": role, "subjects": [{"kind": "User", "name": "tenant"}]});
        team.admin.create(&with(named("Role"), json!({"rules": [rule]})))?;
        team.admin.create(&with(named("RoleBinding"), binding))?;
        let tenant = Self(team.name);
        wait_until("RBAC to take effect", || Ok(tenant.kubectl(&["auth", "can-i", "create", "pods"]).is_ok()))?;
        Ok(tenant)
    }

    fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        crate::shared()?.run("kubectl", &[&["--as=tenant", "-n", self.0], arguments].concat())
    }

    /// Returns the object as it is stored.
    fn create(&self, object: &Value) -> Result<Value> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, object.to_string())?;
        let stored = self.kubectl(&["create", "--validate=false", "-ojson", "-f", &file.path().to_string_lossy()])?;
        Ok(serde_json::from_str(&stored)?)
    }
}

#[test]
fn the_webhook_is_called_for_the_children_of_a_started_job_and_for_a_forged_daemon() -> Result<()> {
    let team = Team::new("children", "9", json!({}))?;
    team.flavor.patch(json!({"spec": {"nodeLabels": {"pool": "children"}}}))?;
    let tenant = Tenant::of(&team)?;
    let job = objects::job(team.name, "child", "1", "ready");
    let plain = objects::pod_template("1", "ready");
    let cluster = json!({"headGroupSpec": {"template": plain}});
    let ray_job = objects::with_spec("ray.io/v1", "RayJob", team.name, "ray", json!({"rayClusterSpec": cluster}));
    let mut queue = objects::cluster_queue(team.name, &[(team.name, "9")])["spec"]["resourceGroups"][0].take();
    append(&mut queue, "coveredResources", [json!("memory")]);
    append(&mut queue["flavors"][0], "resources", [json!({"name": "memory", "nominalQuota": "1Gi"})]);
    team.queue.patch(json!({"spec": {"resourceGroups": [queue]}}))?;
    let components = json!({"components": [{"template": job}, {"template": ray_job}]});
    let wrapper = objects::with_spec("workload.codeflare.dev/v1beta2", "AppWrapper", team.name, "all", components);
    let wrapper = team.admin.create(&with(wrapper, label("main")))?;
    let wrapper = wrapper.wait("its start", |it| it["spec"]["suspend"] == false)?;
    let started = |component: usize| {
        let labels = &wrapper["spec"]["components"][component]["podSetInfos"][0]["labels"];
        json!({"template": {"metadata": {"labels": labels}}})
    };

    // Each kind has its templates in another place. A child whose templates no start has labelled is not sent.
    for (name, template) in [("started", with(plain.clone(), started(0)["template"].take())), ("free", plain.clone())] {
        let children = |count: u32| {
            let job = json!({"parallelism": count, "completions": 9, "suspend": count > 1, "template": template});
            let replicated = json!({"name": "w", "replicas": count, "template": {"spec": {"template": template}}});
            let role = json!({"replicas": count, "template": template});
            let group = with(role.clone(), json!({"groupName": "w", "minReplicas": 0, "maxReplicas": 9}));
            let cluster = json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]});
            [
                ("batch/v1", "Job", job),
                (objects::JOB_SET, "JobSet", json!({"suspend": true, "replicatedJobs": [replicated]})),
                ("kubeflow.org/v1", "PyTorchJob", json!({"pytorchReplicaSpecs": {"Worker": role}})),
                ("ray.io/v1", "RayJob", json!({"rayClusterSpec": cluster})),
                ("ray.io/v1", "RayCluster", cluster),
            ]
        };
        for ((api_version, kind, spec), (.., larger)) in children(1).into_iter().zip(children(2)) {
            let stored = objects::with_spec(api_version, kind, team.name, name, spec);
            team.admin.create(&with(stored, under(&wrapper)))?;
            let patch = json!({"spec": larger}).to_string();
            let answer = tenant.kubectl(&["patch", kind, name, "--dry-run=server", "--type=merge", "-p", &patch]);
            match name {
                "started" => assert_refused(answer, "Only the controller of AppWrapper all"),
                _ => drop(answer?),
            }
        }
    }
    tenant.kubectl(&["patch", "job/started", "--type=merge", "-p", r#"{"spec": {"backoffLimit": 2}}"#])?;

    let ray_job =
        with(with(ray_job, under(&wrapper)), json!({"spec": {"rayClusterSpec": {"headGroupSpec": started(1)}}}));
    let submitter = &team.admin.dry_run_create(&ray_job)?["spec"]["submitterPodTemplate"];
    assert_eq!(submitter["spec"]["nodeSelector"], json!({"pool": "children"}));
    let volcano = objects::volcano_job(team.name, "gang", json!({"tasks": [objects::volcano_task("w", 1)]}));
    let volcano = team.admin.dry_run_create(&with(with(volcano, under(&wrapper)), label("main")))?;
    assert!(volcano["metadata"]["labels"][QUEUE_LABEL].is_null(), "{volcano}");

    let default_queue = team.admin.create(&objects::local_queue(team.name, "default", team.name))?;
    wait_until("the default queue", || Ok(is_gated(&team.admin.dry_run_create(&pod(team.name, "plain"))?)))?;
    let daemon_set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "uid": "1"}});
    let daemon = with(pod(team.name, "daemon"), under(&daemon_set));
    assert!(!is_gated(&team.admin.dry_run_create(&daemon)?) && is_gated(&tenant.create(&daemon)?));
    default_queue.delete().map(drop)
}

#[test]
fn an_outage_blocks_only_queued_work() -> Result<()> {
    let cluster = Cluster::start("outage")?;
    // This Deployment is older than the webhook.
    let labels = json!({"app": "early"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    let early = objects::with_spec("apps/v1", "Deployment", "default", "early", spec);
    let early = cluster.admin.create(&with(early, label("main")))?;
    let (release, mut first) = with_webhook(&cluster, &[])?;
    early.wait_event("NotGated")?;
    let team = Team::on(&cluster, "outage", "1", json!({}))?;
    let mut second = release.start("berth-quota", &["--leader-elect-lease-duration=60s"])?;
    let (running, _) = team.job("running", "1", suspend(false))?;
    await_running(&running)?;

    first.process.kill()?;
    release.await_webhook(team.name)?;
    let waiting = team.admin.create(&with(objects::queued_job(team.name, "waiting", "1", "ready"), suspend(false)))?;
    assert!(waiting.get()?["spec"]["suspend"] == true && !second.leads()?);

    // The namespace `default` is the only one but berth's own that has a LocalQueue of that name.
    let default_queues = ["default", &release.namespace].map(|it| objects::local_queue(it, "default", team.name));
    for queue in default_queues.iter().rev() {
        team.admin.create(queue)?;
    }
    wait_until("the default queue", || Ok(is_gated(&team.admin.dry_run_create(&pod("default", "plain"))?)))?;
    let taken = team.admin.dry_run_create(&objects::job("default", "plain", "1", "ready"))?;
    assert!(taken["metadata"]["labels"][QUEUE_LABEL] == "default" && taken["spec"]["suspend"] == true);
    let gated = team.admin.create(&with(pod(team.name, "gated"), label("main")))?;

    second.process.kill()?;
    let daemon_set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "uid": "1"}});
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}, "spec": {"nodeName": "a"}});
    let deployment = &release.deployments[0];
    for spared in [
        pod(team.name, "plain"),
        with(
            pod(team.name, "of-berth-job"),
            json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-suspending-parent": "berth-job"}}}),
        ),
        with(pod("default", "daemon"), under(&daemon_set)),
        with(pod("default", "static"), mirror),
        with(deployment["spec"]["template"].clone(), objects::named("v1", "Pod", &release.namespace, "own")),
        deployment.clone(),
    ] {
        assert!(!is_gated(&team.admin.dry_run_create(&spared)?));
    }
    for queued in [pod("default", "plain"), pod(&release.namespace, "plain"), with(pod(team.name, "a"), label("main"))]
    {
        assert_refused(team.admin.dry_run_create(&queued), "failed calling webhook");
    }
    gated.patch(json!({"metadata": {"finalizers": null}}))?;
    gated.delete()?;
    team.admin.handle(&default_queues[0]).delete()?;
    await_running(&team.admin.create(&objects::job(team.name, "unrelated", "1", "ready"))?)?;
    assert_refused(team.admin.create(&objects::queued_job(team.name, "late", "1", "ready")), "failed calling webhook");
    assert_refused(waiting.patch(suspend(false)), "failed calling webhook");
    running.patch(json!({"metadata": {"annotations": {"note": "still editable"}}}))?;
    running.patch(suspend(true))?;
    running.delete()?;

    let _third = release.start("berth-quota", &["--leader-elect=false"])?;
    let configuration = objects::named(ADMISSION, "MutatingWebhookConfiguration", "", "berth-system-quota");
    team.admin.handle(&configuration).wait("the deleted queue's namespace to go", |it| {
        namespace_selector(it, "default-queue").is_some_and(|selector| selector.contains(r#"["berth-system"]"#))
    })?;
    await_running(&waiting).map(drop)
}

#[test]
fn the_namespaces_with_a_default_queue_survive_an_upgrade_by_either_helm() -> Result<()> {
    let cluster = api_server("default-queue-upgrade", &crds::under_test()?)?;
    cluster.admin.create(&objects::local_queue("default", "default", "main"))?;
    for (release, versions) in [("berth3", Versions::Oldest), ("berth4", Versions::Newest)] {
        let helm = |verb: &str, values: &str| {
            let only_quota = "--set=crds.berth=false,crds.kueue=false,crds.volcano=false,aggregateRoles=false,\
                ttl.enabled=false,eviction.enabled=false";
            let mut helm = Command::new(versions.program("helm")?);
            helm.env("KUBECONFIG", cluster.kubeconfig()).env("HOME", cluster.scratch()).args([verb, release]);
            let output =
                helm.arg(workspace().join("deploy/chart")).args(["-n=kube-system", only_quota, values]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        let name = format!("{release}-quota");
        let configuration = objects::named(ADMISSION, "MutatingWebhookConfiguration", "", &name);
        let configuration = cluster.admin.handle(&configuration);
        let start = || {
            let mut quota = Command::new(built("berth-quota")?);
            quota.env("KUBECONFIG", cluster.kubeconfig()).args(["--leader-elect=false", "--webhook-name", &name]);
            quota.args(["--webhook-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"]);
            cluster.spawn(&name, quota)
        };

        helm("install", "--set=quota.config.namespace=first")?;
        let mut quota = start()?;
        let before =
            configuration.wait("berth-quota's webhook", |it| namespace_selector(it, "default-queue").is_some())?;
        quota.kill()?;
        helm("upgrade", "--set=quota.config.namespace=second")?;
        let after = configuration.get()?;
        assert_eq!(
            namespace_selector(&after, "default-queue"),
            namespace_selector(&before, "default-queue"),
            "{release}"
        );
        assert!(namespace_selector(&after, "default-queue-template").is_some_and(|it| it.contains("second")));

        // What berth-quota writes must not make the next upgrade conflict.
        let mut quota = start()?;
        configuration.wait("the new selector", |it| {
            namespace_selector(it, "default-queue").is_some_and(|it| it.contains("second"))
        })?;
        quota.kill()?;
        helm("upgrade", "--set=quota.config.namespace=third")?;
    }
    Ok(())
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
