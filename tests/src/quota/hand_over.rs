//! `kubectl berth take-over` and `hand-back`, on what a dead Kueue has left behind.

use std::net::TcpListener;

use anyhow::{Context, Result};
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, QUEUE_LABEL, true_condition, with, with_spec};
use berth_testbed::{Client, Cluster, Handle, RUN, Release, crds, wait_until};
use serde_json::{Value, json};

use super::{Team, assert_refused, await_reason, await_running, await_true};
use crate::api_server;

const PENDING_IN_ORDER: [&str; 3] = ["urgent", "zebra", "aardvark"];
const CONVERTED: [&str; 5] = ["clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads"];

/// The CRDs as an older Kueue had them: objects are stored as v1beta1.
fn storing(version: &str, conversion: &Value) -> Result<Vec<Value>> {
    let mut definitions = crds::under_test()?;
    for definition in &mut definitions {
        if CONVERTED.iter().any(|plural| definition["spec"]["names"]["plural"] == *plural) {
            definition["spec"]["conversion"] = conversion.clone();
            for served in definition["spec"]["versions"].as_array_mut().into_iter().flatten() {
                served["storage"] = json!(served["name"] == version);
            }
        }
    }
    Ok(definitions)
}

/// A Job and its Workload, as Kueue writes them.
fn submit(team: &Team, name: &str, priority: i32, is_running: bool) -> Result<Handle> {
    let workload_name = format!("job-{name}-0a1b2");
    let mut job = objects::queued_job(team.name, name, "1", "ready");
    let original = team.admin.dry_run_create(&job)?["spec"]["template"]["spec"].take();
    if is_running {
        let labels = json!({"kueue.x-k8s.io/podset": "main", "kueue.x-k8s.io/local-queue-name": "main"});
        let metadata = json!({"labels": labels, "annotations": {"kueue.x-k8s.io/workload": workload_name}});
        let template = json!({"metadata": metadata, "spec": {"nodeSelector": {"pool": "spot"}}});
        job = with(job, json!({"spec": {"suspend": false, "template": template}}));
    }
    let job = team.admin.create(&job)?;
    let uid = job.get()?["metadata"]["uid"].take();
    let metadata = json!({
        "labels": {"kueue.x-k8s.io/job-uid": uid},
        "finalizers": ["kueue.x-k8s.io/resource-in-use"],
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true}],
    });
    let template = json!({"metadata": {"annotations": {RUN: "ready"}}, "spec": original});
    let set = json!({"name": "main", "count": 1, "template": template, "topologyRequest": {"podIndexLabel": "index"}});
    let spec = json!({"queueName": "main", "priority": priority, "podSets": [set]});
    let workload =
        with(with_spec(KUEUE_V1BETA1, "Workload", team.name, &workload_name, spec), json!({"metadata": metadata}));
    let workload = team.admin.create(&workload)?;
    if is_running {
        let given = json!({"name": "main", "count": 1, "flavors": {"cpu": team.name}, "resourceUsage": {"cpu": "1"}});
        let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, -60));
        let admission = json!({"clusterQueue": team.name, "podSetAssignments": [given]});
        workload.apply_status(
            "kueue-admission",
            json!({"admission": admission, "conditions": conditions, "accumulatedPastExexcutionTimeSeconds": 7}),
        )?;
    }
    let created = workload.get()?["metadata"]["creationTimestamp"].take();
    wait_until("the next second", || Ok(created != objects::now(0)))?;
    Ok(job)
}

/// All of Kueue's installation but its CRDs. Nothing answers at `url`.
fn dead_kueue(url: &str) -> Vec<Value> {
    let others = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]});
    let webhooks = |kind: &str, prefix: &str| {
        let webhook = |name: &str, group: &str| {
            let rule = json!({"operations": ["CREATE", "UPDATE"], "apiGroups": [group], "apiVersions": ["*"], "resources": [format!("{name}s"), format!("{name}s/status")]});
            json!({"name": format!("{prefix}{name}.kb.io"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": url}, "rules": [rule], "namespaceSelector": others})
        };
        let webhooks = json!({"webhooks": [webhook("job", "batch"), webhook("pod", ""), webhook("deployment", "apps"), webhook("workload", "kueue.x-k8s.io")]});
        with(objects::named("admissionregistration.k8s.io/v1", kind, "", "kueue"), webhooks)
    };
    let labels = json!({"app.kubernetes.io/name": "kueue", "app.kubernetes.io/component": "controller"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "kueue"}]}});
    let deployment = with_spec(
        "apps/v1",
        "Deployment",
        "kube-system",
        "kueue",
        json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": pod}),
    );
    let visibility = json!({
        "group": "visibility.kueue.x-k8s.io", "version": "v1beta2", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "absent"},
    });
    vec![
        with(deployment, json!({"metadata": {"labels": labels}})),
        webhooks("MutatingWebhookConfiguration", "m"),
        webhooks("ValidatingWebhookConfiguration", "v"),
        with_spec("apiregistration.k8s.io/v1", "APIService", "", "v1beta2.visibility.kueue.x-k8s.io", visibility),
    ]
}

fn settings(admin: &Client, installation: &[Value]) -> Result<Vec<Value>> {
    let setting = |like: &Value| admin.handle(like).get().map(|it| json!([it["spec"], it["webhooks"]]));
    installation.iter().map(setting).collect()
}

fn uids(objects: &[Value]) -> Vec<Value> {
    objects.iter().map(|it| it["metadata"]["uid"].clone()).collect()
}

#[test]
fn a_cluster_moves_from_a_dead_kueue_to_berth_and_back() -> Result<()> {
    let cluster = Cluster::start_with("hand-over", &storing("v1beta1", &json!({"strategy": "None"}))?)?;
    let (admin, team) = (&cluster.admin, Team::on(&cluster, "moving", "1", json!({}))?);
    let old_queue = admin.handle(&objects::named(KUEUE_V1BETA1, "ClusterQueue", "", team.name));
    old_queue.patch(json!({"spec": {"cohort": "everyone"}}))?;
    let running = submit(&team, "running", 0, true)?;
    for (name, priority) in [("zebra", 0), ("aardvark", 0), ("urgent", 5)] {
        submit(&team, name, priority, false)?;
    }
    let (job, pods) = (await_running(&running)?, team.pods("running")?);
    let workloads = admin.list(KUEUE_V1BETA1, "Workload", team.name)?;

    let dead = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}/", dead.local_addr()?);
    std::thread::spawn(move || dead.incoming().for_each(drop));
    let conversion =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}}});
    let mut installation = dead_kueue(&url);
    installation.iter().try_for_each(|object| admin.create(object).map(drop))?;
    for definition in storing("v1beta2", &conversion)? {
        admin.handle(&definition).patch(json!({"spec": definition["spec"]}))?;
        installation.push(definition);
    }
    let held = json!({"spec": {"holderIdentity": "kueue-0", "leaseDurationSeconds": 2}});
    admin.create(&with(objects::lease("default", "c1f6bfd2.kueue.x-k8s.io"), held))?;
    let unrelated = objects::job("default", "unrelated", "1", "ready");
    wait_until("the outage", || Ok(admin.dry_run_create(&unrelated).is_err() && team.queue.find().is_err()))?;
    let before = settings(admin, &installation)?;

    let plugin = |arguments: &[&str]| cluster.run("kubectl-berth", arguments);
    assert_refused(plugin(&["take-over"]), "install the chart, and run this again");
    let chart = Release::render("default", &[])?;
    let deployment = chart.iter().find(|it| it["kind"] == "Deployment").context("the chart has no Deployment")?;
    wait_until("berth's Deployments to be accepted", || Ok(admin.dry_run_create(deployment).is_ok()))?;
    let release = Release::install_with(&cluster, "berth-system", &["ttl.enabled=false", "eviction.enabled=false"])?;
    // Without this label, its pods are played by the stand-in nodes.
    let unlabelled = json!({"spec": {"template": {"metadata": {"labels": {"app.kubernetes.io/part-of": "test"}}}}});
    let berth = admin.create(&with(release.deployments[0].clone(), unlabelled))?;
    let mut replica = release.start("berth-quota", &[])?;
    let prepared = settings(admin, &installation)?;
    assert!(plugin(&["take-over", "--dry-run"])?.contains("would stop Deployment kube-system/kueue"));
    assert_eq!(settings(admin, &installation)?, prepared);
    assert!(plugin(&["take-over"])?.contains("workloads can be read: 4"));
    assert!(!plugin(&["take-over"])?.contains("done:"), "a second run has nothing to do");

    wait_until("other Jobs to be accepted", || Ok(admin.dry_run_create(&unrelated).is_ok()))?;
    release.await_webhook(team.name)?;
    let workload_definition = admin.handle(&objects::definition("workloads.kueue.x-k8s.io"));
    wait_until("the guard", || {
        Ok(cluster
            .run("kubectl", &["delete", "crd", workload_definition.name(), "--dry-run=server"])
            .is_err_and(|it| it.to_string().contains("objects that berth-quota uses")))
    })?;
    assert_eq!(team.await_reserved("1")?["spec"]["cohortName"], "everyone");
    PENDING_IN_ORDER.iter().try_for_each(|name| await_reason(&team.workload_of(name)?, "Short of quota").map(drop))?;
    let adopted = await_true(&team.workload_of("running")?, "PodsReady")?;
    assert!(adopted["apiVersion"] == KUEUE && adopted["status"]["accumulatedPastExecutionTimeSeconds"] == 7);
    assert_eq!(running.get()?["metadata"]["generation"], job["metadata"]["generation"]);
    assert_eq!(uids(&team.pods("running")?), uids(&pods));

    let mut holder = running;
    for name in PENDING_IN_ORDER {
        team.annotate_pods(holder.name(), json!({RUN: "succeed"}))?;
        holder = admin.handle(&objects::named("batch/v1", "Job", team.name, name));
        await_running(&holder)?;
    }
    assert_eq!(uids(&team.workloads()?), uids(&workloads));

    let placed = admin.create(&objects::flavor("racks", json!({"nodeLabels": {"a": "b"}, "topologyName": "racks"})))?;
    plugin(&["take-over"])?;
    placed.delete()?;
    let remote = json!({"controllerName": "kueue.x-k8s.io/multikueue"});
    let lacking = admin.create(&with_spec(KUEUE, "AdmissionCheck", "", "remote", remote))?;
    assert_refused(
        plugin(&["take-over"]),
        "berth lacks the manager's side of MultiKueue, needed by AdmissionCheck remote",
    );
    plugin(&["take-over", "--force"])?;
    lacking.delete()?;

    let note = "berth.dev/conversion-before-hand-over";
    let annotate = |value: &Value| workload_definition.patch(json!({"metadata": {"annotations": {note: value}}}));
    let intact = workload_definition.get()?["metadata"]["annotations"][note].take();
    annotate(&json!("{"))?;
    assert_refused(plugin(&["hand-back"]), "is damaged");
    assert_ne!(berth.get()?["spec"]["replicas"], 0, "berth-quota was stopped for a hand-back that could not end");
    annotate(&intact)?;

    // Kueue's own namespace is closed, and its pods must start all the same once berth-quota is down.
    let closed = json!({"metadata": {"labels": {"berth.dev/outside-quota": "deny"}}});
    admin.handle(&objects::namespace("kube-system")).patch(closed)?;
    admin.create(&objects::local_queue("default", "default", team.name))?;
    let unlabelled = |namespace| with(objects::pod_template("1", "ready"), objects::named("v1", "Pod", namespace, "a"));
    let await_every_webhook = || {
        wait_until("the webhooks for the default LocalQueue and for closed namespaces", || {
            let in_default = admin.dry_run_create(&unlabelled("default"));
            let in_closed = admin.dry_run_create(&unlabelled("kube-system"));
            Ok(in_default.is_ok_and(|pod| pod["metadata"]["labels"][QUEUE_LABEL] == "default")
                && in_closed.is_err_and(|it| it.to_string().contains("denied the request")))
        })
    };
    await_every_webhook()?;
    let own_webhooks = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
        .map(|kind| objects::named("admissionregistration.k8s.io/v1", kind, "", berth.name()));
    let turned_on = settings(admin, &own_webhooks)?;

    replica.process.terminate()?;
    // berth-quota's own APIService, as a crash leaves it. It is not taken for Kueue's, and gives way to that.
    let own_service = json!({"spec": {"service": {"namespace": release.namespace, "name": berth.name()}}});
    let kueues = installation.iter().find(|it| it["kind"] == "APIService").context("Kueue has no APIService")?;
    admin.create(&with(kueues.clone(), own_service))?;
    assert!(!plugin(&["take-over", "--dry-run", "--force"])?.contains("APIService"));
    plugin(&["hand-back", "--timeout=1m"])?;
    assert_eq!(settings(admin, &installation)?, before);
    assert_eq!(berth.get()?["spec"]["replicas"], 0);
    let queued =
        with(objects::job("default", "queued", "1", "ready"), json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}));
    wait_until("Kueue's webhook alone", || {
        Ok(admin.dry_run_create(&queued).is_err_and(|it| it.to_string().contains("mjob.kb.io")))
    })?;
    wait_until("the closed namespace to open", || Ok(admin.dry_run_create(&unlabelled("kube-system")).is_ok()))?;
    let said = admin.dry_run_create(&unlabelled("default")).err().context("Kueue's webhook is off")?.to_string();
    assert!(said.contains("mpod.kb.io"), "{said}");
    assert!(!plugin(&["hand-back"])?.contains("done:"), "a second run has nothing to do");

    let _replica = release.start("berth-quota", &[])?;
    plugin(&["take-over", "--force"])?;
    assert_eq!(settings(admin, &own_webhooks)?, turned_on);
    await_every_webhook()
}

#[test]
fn a_take_over_that_cannot_be_checked_or_finished_changes_nothing() -> Result<()> {
    let mut installation = storing("v1beta1", &json!({"strategy": "None"}))?;
    let cluster = api_server("take-over-refused", &installation)?;
    let admin = &cluster.admin;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let own = &dead_kueue(&format!("https://{}/", silent.local_addr()?))[..3];
    let kueue = admin.create(&own[0])?;
    own[1..].iter().try_for_each(|object| admin.create(object).map(drop))?;
    installation.extend_from_slice(own);
    let assert_untouched = |arguments: &[&str], words: &str| {
        let before = settings(admin, &installation)?;
        let said = cluster.run("kubectl-berth", &[&["take-over"], arguments].concat()).err().context("it went on")?;
        let said = said.to_string();
        assert!(said.contains(words) && said.contains("nothing was changed") && !said.contains("done:"), "{said}");
        assert_eq!(settings(admin, &installation)?, before);
        anyhow::Ok(())
    };

    // It may change all but Deployments, and at first it may not list Kueue's objects.
    let rbac =
        |kind: &str, fields: Value| with(objects::named("rbac.authorization.k8s.io/v1", kind, "", "mover"), fields);
    let groups = ["apiextensions.k8s.io", "apiregistration.k8s.io", "admissionregistration.k8s.io"];
    let rules = |readable: &[&str]| {
        json!({"rules": [
            {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": readable, "resources": ["*"], "verbs": ["get", "list"]},
        ]})
    };
    let role = admin.create(&rbac("ClusterRole", rules(&["apps"])))?;
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "mover"}]);
    admin.create(&rbac(
        "ClusterRoleBinding",
        json!({"subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "mover"}}),
    ))?;
    admin.create(&objects::named("v1", "ServiceAccount", "default", "mover"))?;
    let as_mover = format!("--kubeconfig={}", cluster.account_kubeconfig("mover", "default", "mover")?.display());
    let await_right = |resource: &str| {
        wait_until("the right", || Ok(cluster.run("kubectl", &[&as_mover, "auth", "can-i", "list", resource]).is_ok()))
    };
    await_right("deployments")?;
    assert_untouched(&[&as_mover], "cannot list workloads")?;
    role.patch(rules(&["apps", "kueue.x-k8s.io"]))?;
    await_right("workloads")?;
    assert_untouched(&[&as_mover], "you may not patch deployments")?;

    // This configuration queues only Jobs. The pod has no Workload, and LeaderWorkerSet's CRD is not installed.
    let chart = Release::render("kube-system", &["quota.config.integrations.frameworks={batch/job}"])?;
    let is_needed = |it: &&Value| it["kind"] == "ConfigMap" || it["kind"] == "Deployment";
    chart.iter().filter(is_needed).try_for_each(|object| admin.create(object).map(drop))?;
    let gated = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}},
        "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
    });
    let pod = with(objects::pod_template("1", "ready"), objects::named("v1", "Pod", "kube-system", "gated"));
    admin.create(&with(pod, gated))?;
    assert_untouched(&[], "entry pod under integrations.frameworks in quota.config, needed by Pod kube-system/gated")?;

    let manager = json!({"name": "manager", "image": "kueue", "args": ["--feature-gates=TLSOptions=true,DisableWaitForPodsReady=true"]});
    kueue.patch(json!({"spec": {"template": {"spec": {"containers": [manager]}}}}))?;
    assert_untouched(&[], "set featureGates.DisableWaitForPodsReady to true")?;

    let text = "apiVersion: config.kueue.x-k8s.io/v1beta1\nkind: Configuration\nfeatureGates: {PriorityBoost: true}";
    admin
        .create(&with(objects::named("v1", "ConfigMap", "kube-system", "kueue"), json!({"data": {"a.yaml": text}})))?;
    let mounts = [json!({"name": "config", "mountPath": "/config"})];
    let manager =
        json!({"name": "manager", "image": "kueue", "args": ["--config=/config/a.yaml"], "volumeMounts": mounts});
    let volumes = [json!({"name": "config", "configMap": {"name": "kueue"}})];
    kueue.patch(json!({"spec": {"template": {"spec": {"containers": [manager], "volumes": volumes}}}}))?;
    assert_untouched(&[], "Kueue runs with the feature gate PriorityBoost=true")?;

    let workloads = admin.handle(&objects::definition("workloads.kueue.x-k8s.io"));
    let mut versions = workloads.get()?["spec"]["versions"].take();
    versions.as_array_mut().context("it has no versions")?.retain(|version| version["name"] == "v1beta1");
    workloads.patch(json!({"spec": {"versions": versions}}))?;
    assert_untouched(&["--force"], "workloads.kueue.x-k8s.io is not served in v1beta2")
}
