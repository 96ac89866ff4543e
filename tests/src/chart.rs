use std::collections::BTreeSet;

use anyhow::Result;
use berth_testbed::objects::with;
use berth_testbed::{Release, crds, manifests, reference, workspace};
use serde_json::{Value, json};

use crate::{assert_refused, shared};

#[test]
fn what_is_generated_is_current() -> Result<()> {
    assert!(crds::stored(&crds::directory())? == crds::generated()?, "the CRDs are stale; run `cargo xtask codegen`");
    for (path, content) in reference::generated()? {
        assert!(std::fs::read_to_string(&path)? == content, "{} is stale; run `cargo xtask codegen`", path.display());
    }
    Ok(())
}

fn kinds_named(objects: &[Value], name: &str) -> BTreeSet<String> {
    objects
        .iter()
        .filter(|it| it["metadata"]["name"] == name)
        .filter_map(|it| Some(it["kind"].as_str()?.to_owned()))
        .collect()
}

#[test]
fn each_controller_has_its_own_objects_and_switch() -> Result<()> {
    let everything = Release::render("berth", &["job.enabled=true", "networkPolicy.enabled=true"])?;
    for controller in ["ttl", "eviction", "quota", "job"] {
        let name = format!("berth-{controller}");
        let own = kinds_named(&everything, &name);
        for kind in ["Deployment", "ServiceAccount", "Service", "PodDisruptionBudget", "NetworkPolicy", "ClusterRole"] {
            assert!(own.contains(kind), "{name} has no {kind}");
        }
        let without = Release::render("berth", &["job.enabled=true", &format!("{controller}.enabled=false")])?;
        assert!(kinds_named(&without, &name).is_empty());
        assert_eq!(without.iter().filter(|it| it["kind"] == "Deployment" && it["spec"]["replicas"] == 2).count(), 3);
    }
    Ok(())
}

#[test]
fn no_rule_has_a_wildcard_or_reaches_a_secret_that_no_feature_needs() -> Result<()> {
    for (values, expected) in [
        (&[][..], vec![json!(["Role", ["berth-quota"], ["list", "watch", "patch"]])]),
        (&["quota.webhook.certSecret=mine"], vec![]),
        (&["quota.webhook.enabled=false", "job.enabled=true", "job.sshPlugin=false"], vec![]),
        (&["quota.enabled=false", "job.enabled=true"], vec![json!(["ClusterRole", null, ["create"]])]),
    ] {
        let mut secrets = Vec::new();
        for role in Release::render("berth", values)? {
            assert!(!role["rules"].to_string().contains('*'), "{role}");
            let rules = role["rules"].as_array().into_iter().flatten().filter(|it| it.to_string().contains("secrets"));
            secrets.extend(rules.map(|rule| json!([role["kind"], rule["resourceNames"], rule["verbs"]])));
        }
        assert_eq!(secrets, expected);
    }
    Ok(())
}

#[test]
fn a_kind_that_is_queued_is_not_denied_even_if_the_values_list_it() -> Result<()> {
    let listed = r#"--set-json=quota.webhook.deniedKinds=[{"group":"kubeflow.org","resources":["pytorchjobs","notebooks"]},{"group":"batch","resources":["jobs"]}]"#;
    let rendered = Release::render_with("berth", &[listed])?;
    let mut webhooks = rendered.iter().flat_map(|it| it["webhooks"].as_array()).flatten();
    let denying = webhooks.find(|it| it["name"] == "other-kinds.quota.berth.dev").unwrap_or(&Value::Null);
    let denied: Vec<_> = denying["rules"].as_array().into_iter().flatten().map(|rule| &rule["resources"]).collect();
    assert_eq!(denied, [&json!(["notebooks"])]);
    Ok(())
}

#[test]
fn the_visibility_api_follows_its_values_and_the_configuration() -> Result<()> {
    for (values, address) in [
        ("quota.replicas=1", Some(":8082")),
        ("quota.visibility.port=10250", Some(":10250")),
        ("quota.config.visibilityServer.bindPort=9000,quota.config.visibilityServer.bindAddress=::", Some(":::9000")),
        ("quota.config.featureGates.VisibilityOnDemand=false", None),
        ("quota.visibility.enabled=false", None),
        ("quota.webhook.enabled=false", None),
        ("quota.mode=observe", None),
    ] {
        let rendered = Release::render("berth", &[values])?;
        let arguments = pod_of(&rendered, "quota")["spec"]["containers"][0]["args"].take();
        let mut arguments = arguments.as_array().into_iter().flatten().filter_map(Value::as_str);
        assert_eq!(arguments.find_map(|it| it.strip_prefix("--visibility-bind-address=")), address, "{values}");
        assert_eq!(json!(rendered).to_string().contains("apiservices"), address.is_some(), "{values}");
        assert!(rendered.iter().all(|it| it["kind"] != "APIService"));
    }
    Ok(())
}

#[test]
fn typos_in_values_are_refused() {
    for (typo, words) in [
        ("quota.replica=3", "replica"),
        ("ttl.resources.request.cpu=1", "request"),
        ("job.scheduler=yunikorn", "volcano"),
        ("eviction.enabled=yes", "boolean"),
        ("ttl.kinds.RayJob=false", "RayJob"),
        ("tolerations=all", "array"),
        ("quota.webhook.port=443", "minimum"),
        ("quota.webhook.port=8080", "must differ"),
        ("quota.visibility.port=9443", "must differ"),
        ("quota.webhook.enabled=false,quota.config.visibilityServer.bindPort=9000", "visibilityServer needs"),
        ("commonLabels.tier=1", "string"),
        ("metrics.certSecret=mine", "without metrics.secure"),
    ] {
        assert_refused(Release::render("berth", &[typo]), words);
    }
}

#[test]
fn crds_follow_their_switches_and_keep_clear_of_an_upstream_installation() -> Result<()> {
    let definitions = |flags: &[&str]| {
        let rendered = Release::render_with("prod", flags)?;
        Ok::<_, anyhow::Error>(
            rendered.into_iter().filter(|it| it["kind"] == "CustomResourceDefinition").collect::<Vec<_>>(),
        )
    };
    let (job, of_either) = ("--set=job.enabled=true", "-a=kueue.x-k8s.io/v1beta2/MultiKueueConfig");
    for (flags, expected) in [
        (&[][..], "berth.dev kueue.x-k8s.io"),
        (&[job, "--set=crds.berth=false,quota.enabled=false"], "batch.volcano.sh bus.volcano.sh"),
        (&[job, "-a=scheduling.volcano.sh/v1beta1", of_either], "berth.dev"),
        (&[of_either, "-a=kueue.x-k8s.io/v1alpha1/MultiKueueConfig"], "berth.dev kueue.x-k8s.io"),
    ] {
        let all = definitions(flags)?;
        assert!(all.iter().all(|it| it["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"));
        let groups: BTreeSet<_> = all.iter().filter_map(|it| it["spec"]["group"].as_str()).collect();
        assert_eq!(Vec::from_iter(groups).join(" "), expected);
    }
    let workloads = |flags| {
        definitions(flags)
            .map(|all| all.into_iter().find(|it| it["spec"]["names"]["kind"] == "Workload").unwrap_or_default())
    };
    let service = workloads(&[])?["spec"]["conversion"]["webhook"]["clientConfig"]["service"].take();
    assert_eq!([&service["namespace"], &service["name"]], ["prod", "prod-berth-quota"]);
    let alone = workloads(&["--set=quota.webhook.enabled=false"])?["spec"].take();
    assert_eq!([&alone["conversion"], &alone["versions"][1]["served"]], [&Value::Null, &json!(false)]);
    Ok(())
}

#[test]
fn the_example_values_and_the_usual_ones_give_objects_that_the_server_takes() -> Result<()> {
    let admin = &shared()?.admin;
    let usual = "--set=image.digest=sha256:0,imagePullSecrets[0].name=a,tolerations[0].operator=Exists,nodeSelector.a=b,podAnnotations.a=b";
    let examples = std::fs::read_dir(workspace().join("deploy/examples/values"))?;
    let examples =
        examples.map(|file| Ok(format!("--values={}", file?.path().display()))).collect::<Result<Vec<_>>>()?;
    assert!(examples.len() >= 5);
    for example in &examples {
        for object in Release::render_with("default", &[example, usual])?
            .iter()
            .filter(|it| it["kind"] != "CustomResourceDefinition")
        {
            admin.dry_run_create(object)?;
            let pod = &object["spec"]["template"]["spec"];
            assert!(
                object["kind"] != "Deployment"
                    || (pod["containers"][0]["image"] == "berth@sha256:0" && pod["tolerations"].is_array())
            );
        }
    }
    let monitored =
        Release::render("berth", &["monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"])?;
    assert_eq!(Vec::from_iter(kinds_named(&monitored, "berth")), ["ConfigMap", "PrometheusRule", "ServiceMonitor"]);
    let alerts = manifests(&workspace().join("deploy/chart/monitoring/alerts.yaml"))?;
    assert!(monitored.iter().any(|object| object["spec"] == alerts[0]));
    Ok(())
}

#[test]
fn the_alerts_are_those_of_what_is_enabled() -> Result<()> {
    // The names of the groups, and what the first group records: the controllers that are expected, and the longest wait.
    let rendered = |values: &str| -> Result<[String; 2]> {
        let objects = Release::render("berth", &["monitoring.alerts=true", values])?;
        let rule = objects.iter().find(|object| object["kind"] == "PrometheusRule");
        let groups = rule.and_then(|rule| rule["spec"]["groups"].as_array()).into_iter().flatten();
        let settings = groups.clone().take(1).filter_map(|group| group["rules"].as_array()).flatten();
        let names: Vec<_> = groups.skip(1).filter_map(|group| group["name"].as_str()).collect();
        let settings: Vec<_> =
            settings.filter_map(|rule| rule["labels"]["controller"].as_str().or(rule["expr"].as_str())).collect();
        Ok([names.join(" "), settings.join(" ")])
    };
    assert_eq!(
        rendered("ttl.enabled=false,quota.mode=observe,monitoring.maxWaitMinutes=5")?,
        ["berth berth-eviction berth-quota", "berth-eviction berth-quota vector(5 * 60)"]
    );
    assert_eq!(
        rendered("eviction.enabled=false,quota.enabled=false,job.enabled=true")?,
        ["berth berth-ttl", "berth-ttl berth-job vector(360 * 60)"]
    );
    Ok(())
}

#[test]
fn the_right_to_delete_follows_the_kinds_and_namespaces_that_are_enabled() -> Result<()> {
    let deletable = |values: &[&str]| -> Result<Vec<String>> {
        let mut found = Vec::new();
        for role in Release::render("berth", &[&["quota.enabled=false"], values].concat())? {
            for rule in role["rules"].as_array().into_iter().flatten().filter(|rule| rule["verbs"][2] == "delete") {
                let parts = [&role["metadata"]["namespace"], &rule["apiGroups"][0], &rule["resources"][0]];
                found.push(parts.map(|part| part.as_str().unwrap_or("*")).join("/"));
            }
        }
        Ok(found)
    };
    let usual = deletable(&[])?;
    let known = berth_core::lifecycle::known_kinds().iter().filter(|(kind, _)| kind.name != "Pod");
    let known: BTreeSet<_> = known.map(|(kind, _)| format!("*/{}/{}", kind.group(), kind.plural)).collect();
    assert_eq!(BTreeSet::from_iter(usual.clone()), known);

    let changes = ["ttl.kinds.pods=true", r"ttl.kinds.jobs\.batch=false", "ttl.namespaces={a,b}"];
    let changed = deletable(&changes)?;
    assert_eq!(changed.len(), 2 * usual.len());
    assert!(
        changed.contains(&"b//pods".into())
            && !changed.iter().any(|it| it.starts_with('*') || it.ends_with("/batch/jobs"))
    );
    assert!(json!(Release::render("berth", &changes)?).to_string().contains(r#""--ignore-kinds=jobs.batch""#));
    Ok(())
}

/// The pod template of a controller's Deployment.
fn pod_of(objects: &[Value], controller: &str) -> Value {
    let name = format!("berth-{controller}");
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == *name);
    deployment.map(|it| it["spec"]["template"].clone()).unwrap_or_default()
}

#[test]
fn a_controller_s_placement_and_security_contexts_override_those_of_the_release() -> Result<()> {
    let values = [
        "nodeSelector.pool=system,tolerations[0].key=system,priorityClassName=high",
        "quota.nodeSelector.role=control,quota.priorityClassName=critical,quota.topologySpreadConstraints[0].maxSkew=2",
        "podSecurityContext.runAsUser=1000,podSecurityContext.fsGroup=5,quota.podSecurityContext.runAsUser=2000",
        "ttl.securityContext.readOnlyRootFilesystem=false,securityContext.capabilities.add={NET_BIND_SERVICE}",
    ];
    let rendered = Release::render("berth", &values)?;
    let [quota, ttl] = ["quota", "ttl"].map(|controller| pod_of(&rendered, controller)["spec"].take());
    let settings = |pod: &Value| {
        let spread = &pod["topologySpreadConstraints"][0]["maxSkew"];
        let is_read_only = &pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"];
        json!([pod["nodeSelector"], pod["tolerations"][0]["key"], pod["priorityClassName"], spread, is_read_only])
    };
    assert_eq!(settings(&quota), json!([{"role": "control"}, "system", "critical", 2, true]));
    assert_eq!(settings(&ttl), json!([{"pool": "system"}, "system", "high", 1, false]));
    let capabilities = &ttl["containers"][0]["securityContext"]["capabilities"];
    assert_eq!(*capabilities, json!({"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}));
    let counted = &quota["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"];
    assert_eq!(counted["app.kubernetes.io/name"], "berth-quota");

    // No user is fixed by default, since OpenShift refuses a pod that asks for one outside its namespace's range.
    let default = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!(pod_of(&Release::render("berth", &[])?, "quota")["spec"]["securityContext"], default);
    assert_eq!(ttl["securityContext"], with(default.clone(), json!({"runAsUser": 1000, "fsGroup": 5})));
    assert_eq!(quota["securityContext"], with(default, json!({"runAsUser": 2000, "fsGroup": 5})));
    Ok(())
}

#[test]
fn kueues_config_map_gives_the_same_release_as_its_keys() -> Result<()> {
    let keys = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta1",
        "kind": "Configuration",
        "manageJobsWithoutQueueName": true,
        "objectRetentionPolicies": {"workloads": {"afterDeactivatedByKueue": "1h"}},
    });
    let data = json!({"controller_manager_config.yaml": keys.to_string()});
    let config_map = json!({"kind": "ConfigMap", "metadata": {"namespace": "queues"}, "data": data});
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("\u{feff}kind: Namespace\r\n--- # Kueue\r\n{config_map}\r\n"))?;
    let render = |flag: String| Release::render_with("berth", &[&flag]);
    let expected = render(format!("--set-json=quota.config={}", with(keys, json!({"namespace": "queues"}))))?;
    assert!(render(format!("--set-json=quota.config={config_map}"))? == expected);
    assert!(render(format!("--set-file=quota.configFile={}", file.path().display()))? == expected);
    let text = json!(expected).to_string();
    assert!(text.contains("config.kueue.x-k8s.io/v1beta1"));
    assert!(text.contains(r#""resources":["jobsets"],"verbs":["get","list","watch","patch","delete"]"#));
    assert_refused(render("--set=quota.configFile=kind: Namespace".into()), "must hold one Configuration");
    Ok(())
}

#[test]
fn common_labels_are_on_every_object_and_in_no_selector() -> Result<()> {
    let everything = "job.enabled=true,networkPolicy.enabled=true,metrics.secure=true,ttl.namespaces={a},quota.config.a=b,\
        monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true";
    let rendered = Release::render(
        "berth",
        &[everything, r"commonLabels.owner=platform,commonLabels.app\.kubernetes\.io/name=x"],
    )?;
    for object in &rendered {
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        assert_eq!(object["metadata"]["labels"]["owner"], "platform", "{name}");
        assert!(
            !json!([object["spec"]["selector"], object["spec"]["podSelector"]]).to_string().contains("owner"),
            "{name}"
        );
    }
    let labels = pod_of(&rendered, "job")["metadata"]["labels"].take();
    assert_eq!([&labels["owner"], &labels["app.kubernetes.io/name"]], ["platform", "berth-job"]);

    let particular = "commonLabels.release=common,monitoring.labels.release=prometheus,podLabels.release=pod";
    let rendered = Release::render("berth", &[everything, particular])?;
    let monitored = rendered.iter().filter(|it| it["metadata"]["name"] == "berth");
    assert_eq!(Vec::from_iter(monitored.map(|it| &it["metadata"]["labels"]["release"])), ["prometheus"; 3]);
    assert_eq!(pod_of(&rendered, "job")["metadata"]["labels"]["release"], "pod");
    Ok(())
}

#[test]
fn on_a_karmada_host_the_pod_has_a_token_only_for_reviewing_scrapes() -> Result<()> {
    for (is_secure, has_token) in [(false, json!(false)), (true, Value::Null)] {
        let values = ["eviction.karmada.kubeconfigSecret=karmada", &format!("metrics.secure={is_secure}")];
        let pod = pod_of(&Release::render("berth", &values)?, "eviction")["spec"].take();
        assert_eq!(pod["automountServiceAccountToken"], has_token);
        assert_eq!(pod["containers"][0]["args"].to_string().contains("--metrics-review-in-cluster"), is_secure);
    }
    Ok(())
}
