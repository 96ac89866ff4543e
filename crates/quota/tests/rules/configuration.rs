//! The Configuration file. Each line of `configurations.jsonl` has a file's version and keys, and under `kueue` the
//! settings that Kueue v0.19.2 ran with, as v1beta2, or null if it refused the file. Where berth differs on purpose,
//! `berth` is "accepted", or else what its refusal names.

use berth_admission::ObjectMetrics;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE};
use berth_api::meta::Key;
use berth_quota_rules::{ConfigError, Configuration, FeatureGates};
use berth_testbed::recorded_cases;

use crate::world::*;

fn file(version: &str, keys: &str) -> String {
    format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{keys}\n")
}

fn parse(keys: &str) -> Result<Configuration, ConfigError> {
    Configuration::parse(&file("v1beta2", keys))
}

fn config_map(namespace: &str, text: &str) -> String {
    let indented: String = text.lines().map(|line| format!("    {line}\n")).collect();
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a, namespace: {namespace}}}\ndata:\n  controller_manager_config.yaml: |\n{indented}"
    )
}

#[test]
fn a_file_of_either_version_means_what_it_does_to_kueue() {
    let cases = recorded_cases("configurations").unwrap();
    assert!(cases.len() > 100);
    let mut faults = Vec::new();
    for case in &cases {
        let text = file(case["version"].as_str().unwrap(), case["keys"].as_str().unwrap());
        let agrees = match (Configuration::parse(&text), case["berth"].as_str(), case["kueue"].clone()) {
            (read, Some("accepted"), kueues) => read.is_ok() && kueues.is_null(),
            (read, Some(named), _) => read.is_err_and(|error| error.to_string().contains(named)),
            (read, None, Value::Null) => read.is_err(),
            (read, None, mut kueues) => {
                if kueues["waitForPodsReady"].is_null() {
                    kueues["featureGates"]["DisableWaitForPodsReady"] = json!(true);
                }
                let header = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
                let expected = Configuration::parse(&with(kueues, header).to_string()).unwrap();
                read.is_ok_and(|read| read.settings == expected.settings)
            }
        };
        faults.extend((!agrees).then(|| format!("{text}{:?}", Configuration::parse(&text).err())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn a_gate_that_is_not_at_its_default_is_followed_or_refused_unless_it_changes_nothing() {
    let all = recorded_cases("configurations").unwrap().pop().unwrap()["kueue"]["featureGates"].take();
    let defaults = all.as_object().unwrap();
    assert_eq!(defaults.len(), 89);
    let mut accepted = Vec::new();
    for (gate, default) in defaults {
        match parse(&format!("featureGates: {{{gate}: {}}}", *default == false)) {
            Ok(_) => accepted.push(gate.as_str()),
            Err(error) => assert_eq!(
                error.to_string(),
                format!("featureGates.{gate}: berth always behaves as if it were {default}")
            ),
        }
    }
    let manual = std::fs::read_to_string(berth_testbed::workspace().join("docs/configuration.md")).unwrap();
    accepted.retain(|gate| !gate.starts_with("MultiKueue") && !manual.contains(&format!("`{gate}`")));
    assert!(accepted.is_empty(), "the manual does not say what becomes of {accepted:?}");
}

#[test]
fn the_configuration_is_found_however_it_is_wrapped_and_saved() {
    let bare = file("v1beta1", "# Tuned for training.\nwaitForPodsReady:\n  enable: true\n  timeout: 7m # not 5m");
    let wrapped = config_map("kueue-system", &bare);
    let of_another = config_map("other", "apiVersion: config.example.com/v1\nkind: Configuration\nsize: 1");
    let entry = json!({"kind": "ConfigMap", "data": {"kueue.yaml": bare, "notes": "{"}});
    let expected = configured("waitForPodsReady: {timeout: 7m, blockAdmission: true}");
    for text in [
        bare.clone(),
        format!("---\n{bare}---\n# The end.\n"),
        wrapped.clone(),
        format!("kind: Namespace\n---\n{of_another}---\n---\n{wrapped}"),
        json!({"kind": "List", "items": [entry]}).to_string(),
    ] {
        for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(Configuration::parse(&saved).unwrap().settings, expected, "{saved}");
        }
    }
    let elsewhere = Configuration::parse(&config_map("queues", &file("v1beta2", ""))).unwrap();
    assert_eq!(elsewhere.settings, configured("namespace: queues"));
    for (text, said) in [
        (String::new(), "holds no Configuration"),
        (of_another, "holds no Configuration"),
        (format!("{bare}---\n{wrapped}"), "holds 2 Configurations"),
        (config_map("a", &file("v1beta2", "a: [")), "in data.controller_manager_config.yaml"),
    ] {
        let error = Configuration::parse(&text).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn tls_and_the_name_of_kueues_lease_are_read() {
    let tls = |keys: &str| parse(keys).map(|it| (it.tls.tls12_suites, it.tls.curves)).unwrap();
    assert_eq!(tls("tls: {minVersion: VersionTLS13, curvePreferences: [24]}"), (Some(vec![]), Some(vec![24])));
    let suite = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305";
    assert_eq!(tls(&format!("tls: {{cipherSuites: [{suite}]}}")), (Some(vec![format!("{suite}_SHA256")]), None));
    assert_eq!(tls("tls: {minVersion: VersionTLS13}\nfeatureGates: {TLSOptions: false}"), (None, None));
    assert_eq!(configured("leaderElection: {resourceName: ours}").kueue_lease(), "ours");
    assert_eq!(configured("leaderElection: {resourceName: ''}").kueue_lease(), "c1f6bfd2.kueue.x-k8s.io");
}

#[test]
fn only_the_metrics_that_are_asked_for_are_reported() {
    let selector = "{enable: true, localQueueSelector: {matchLabels: {watched: 'yes'}}}";
    let mut world = World::with_settings(configured(&format!(
        "metrics: {{enableClusterQueueResources: false, localQueueMetrics: {selector}}}"
    )));
    world.queue("main", "1", json!({}));
    let has_metrics = |world: &mut World, label: Value| {
        world.edit(LOCAL_QUEUE, "main", json!({"metadata": {"labels": {"watched": label}}}));
        world.pass_time(2);
        matches!(world.metrics[&(LOCAL_QUEUE, Key::new(TEAM, "main"))], ObjectMetrics::LocalQueue(_))
    };
    assert_eq!([json!("no"), json!("yes"), Value::Null].map(|it| has_metrics(&mut world, it)), [false, true, false]);
    let of_queue = &world.metrics[&(CLUSTER_QUEUE, Key::new("", "main"))];
    assert!(matches!(of_queue, ObjectMetrics::ClusterQueue(queue) if queue.resources.is_empty()));
    world.restart_with(configured("featureGates: {LocalQueueMetrics: false}"));
    assert!(!has_metrics(&mut world, json!("yes")));
}

#[test]
fn kueues_gates_are_compared_with_berths() {
    let untimed = "featureGates: {DisableWaitForPodsReady: true}";
    for (own, assignment, expected) in [
        ("", "DisableWaitForPodsReady=true", Some("to true in quota.config")),
        (untimed, " DisableWaitForPodsReady = 1", None),
        (untimed, "DisableWaitForPodsReady=false", Some("to false in quota.config")),
        ("", "PartialAdmission=False", Some("as if it were true")),
        ("", "PartialAdmission=true", None),
        ("", "AllAlpha=true", Some("as if it were false")),
        ("", "MultiKueue=false", None),
        ("", "OfNextYear=true", Some("no such feature gate")),
        ("", "$(GATES)", Some("true or false")),
    ] {
        let mut kueues = FeatureGates::default();
        let said = kueues.set(assignment).err().or(kueues.differences_from(&parse(own).unwrap().gates).pop());
        assert_eq!(said.is_some(), expected.is_some(), "{assignment}");
        assert!(said.unwrap_or_default().ends_with(expected.unwrap_or_default()), "{assignment}");
    }
}
