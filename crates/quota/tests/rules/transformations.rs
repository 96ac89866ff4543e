//! Resource transformations, and `quotaCheckStrategy: IgnoreUndeclared`.

use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::MetadataOnly;
use berth_core::quantity::Quantity;
use berth_quota_rules::outside::{CLOSED_LABEL, CLOSED_RESOURCES_ANNOTATION, Closure, Coverage, PodReview};
use berth_quota_rules::{Configuration, Settings};
use berth_testbed::resource_cases::{ResourceCase, outcome, queue_with_quota, resource_cases};
use serde::de::DeserializeOwned;

use crate::budgets::budget;
use crate::ledger::with_ledger;
use crate::pod_groups::member;
use crate::serving_sets::{gated_pod, stateful_set};
use crate::single_pods::started;
use crate::world::*;

const GPU: &str = "example.com/gpu";
const MIG: &str = "example.com/mig";
const CREDITS: &str = "example.com/credits";
const HALF_A_GPU: &str =
    "transformations: [{input: example.com/mig, strategy: Replace, outputs: {example.com/gpu: 500m}}]";
const CPU_AS_CREDITS: &str = "transformations: [{input: cpu, strategy: Replace, outputs: {example.com/credits: 2}}]";
const IGNORING: &str = "quotaCheckStrategy: IgnoreUndeclared";

/// The settings with these keys under `resources`.
pub(crate) fn with_resources(keys: &str) -> Settings {
    configured(&format!(
        "integrations: {{frameworks: [batch/job, jobset.x-k8s.io/jobset, pod, statefulset]}}\nresources: {{{keys}}}"
    ))
}

/// A world with those keys, and with the queue `main`.
pub(crate) fn world_with(keys: &str, quota: Value) -> World {
    let mut world = World::with_settings(with_resources(keys));
    world.put(queue_with_quota("main", &quota));
    world.add(objects::local_queue(TEAM, "main", "main"));
    world
}

pub(crate) fn requesting(requests: Value) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}})
}

pub(crate) fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// The messages of the drifts that an observer with some settings finds in a world.
pub(crate) fn drifts(world: &mut World, settings: Settings) -> Vec<String> {
    world.pass_time(5);
    let mut observer = World::observing();
    (observer.objects, observer.now) = (world.objects.clone(), world.now);
    observer.restart_with(settings);
    observer.pass_time(120);
    observer.events.iter().map(|event| event.message.clone()).collect()
}

/// Why a namespace that is closed for some resources denies a pod which names the Workload `train`, if it does.
pub(crate) fn denial(world: &World, keys: &str, closed_for: &str, pod: Value) -> Option<String> {
    let namespace = json!({"labels": {CLOSED_LABEL: "deny"}, "annotations": {CLOSED_RESOURCES_ANNOTATION: closed_for}});
    let namespace = read::<MetadataOnly>(&json!({"metadata": namespace})).metadata;
    let closure = Closure::of(&namespace, &with_resources(keys).jobs().resources).unwrap();
    let claim =
        json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "train"}});
    let review = PodReview::of(&read(&with(pod, json!({"metadata": claim}))), None, &closure).unwrap()?;
    review.check(Some(&read::<Workload>(world.get(WORKLOAD, "train")).into()), 0).err()
}

/// The outcomes with each quantity as a number, since Kueue and berth may choose different suffixes.
fn by_value(outcomes: &Value) -> Value {
    match outcomes {
        Value::Array(items) => items.iter().map(by_value).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), by_value(value))).collect(),
        Value::String(text) => text.parse().map_or(json!(text), |quantity: Quantity| json!(quantity.milli())),
        other => other.clone(),
    }
}

fn replay(case: &ResourceCase) -> Value {
    let settings = configured(&case.configuration());
    let mut world = World::empty(settings.clone());
    case.objects().into_iter().for_each(|object| world.put(object));
    case.workloads().into_iter().for_each(|workload| world.add(workload));
    let mut rounds = vec![world.all(WORKLOAD).map(outcome).collect::<Value>()];
    if case.workloads().len() > 1 {
        world.delete(WORKLOAD, "w0");
        rounds.push(world.all(WORKLOAD).map(outcome).collect());
    }
    assert_eq!(drifts(&mut world, settings), [""; 0], "{}", case.name);
    let writes = world.writes.len();
    world.restart();
    world.pass_time(5);
    assert_eq!(world.writes.len(), writes, "{}: a restart writes", case.name);
    rounds.into()
}

/// Replays a set of cases. In each, an observer must also find no drift, and a restart must write nothing.
pub(crate) fn agrees(set: &str, count: usize) {
    let cases = resource_cases(set).unwrap();
    assert_eq!(cases.len(), count);
    let compare = |case: &ResourceCase| {
        let (found, expected) = (replay(case), case.expected());
        (by_value(&found) != by_value(expected)).then(|| format!("{}:\n  berth {found}\n  Kueue {expected}", case.name))
    };
    let differences: Vec<_> = cases.iter().filter_map(compare).collect();
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}

/// Why a Configuration file with these keys under `resources` is refused.
pub(crate) fn refusal(keys: &str) -> String {
    let file = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nresources: {{{keys}}}");
    Configuration::parse(&file).unwrap_err().to_string()
}

#[test]
fn every_transformation_case_ends_as_in_kueue() {
    agrees("transformations", 47);
}

#[test]
fn a_faulty_section_names_its_field() {
    for (keys, expected) in [
        ("transformations: [{input: a}, {input: a}]", "resources.transformations[1].input: a is the input of"),
        ("transformations: [{input: a, strategy: Keep}]", "transformations[0].strategy: must be Retain or Replace"),
        ("transformations: [{input: a, outputs: {b: much}}]", "transformations[0].outputs.b: \"much\" is not a"),
        ("transformations: [{input: a, outputs: {pods: 1}}]", "transformations[0].outputs: the resource pods"),
        ("transformations: [{input: a, output: {}}]", "unknown field `output`"),
        ("quotaCheckStrategy: Ignore", "resources.quotaCheckStrategy: unknown variant"),
        ("quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]", "with excludeResourcePrefixes"),
    ] {
        assert!(refusal(keys).contains(expected), "{keys}: {}", refusal(keys));
    }
}

#[test]
fn an_output_that_is_too_large_to_count_never_fits() {
    let keys = "transformations: [{input: a.com/x, strategy: Replace, multiplyBy: a.com/y, outputs: {cpu: 9E}}]";
    let mut world = world_with(keys, json!({"cpu": "1E", "a.com/y": "9E"}));
    world.add(sized("huge", "0", json!({"template": requesting(json!({"a.com/x": "9E", "a.com/y": "8E"}))})));
    assert!(world.why("huge").contains("more cpu than can be counted"), "{}", world.why("huge"));
}

#[test]
fn a_new_setting_charges_pending_workloads_anew_and_leaves_reservations_alone() {
    let mut world = world_with("", json!({"cpu": 2, CREDITS: 10}));
    ["running", "waiting"].into_iter().for_each(|name| world.add(workload(name, "2")));
    world.restart_with(with_resources(CPU_AS_CREDITS));
    world.run();
    assert_eq!(world.given("running")["resourceUsage"], json!({"cpu": "2"}));
    assert_eq!(world.given("waiting")["resourceUsage"], json!({CREDITS: "4"}));
    let drifts = drifts(&mut world, with_resources(CPU_AS_CREDITS));
    assert!(drifts.len() == 1 && drifts[0].contains("team/running is charged 2 cpu where"), "{drifts:?}");
}

#[test]
fn a_budget_counts_the_outputs_and_not_what_the_queue_ignores() {
    let mut world = with_ledger(world_with(&format!("{HALF_A_GPU}, {IGNORING}"), json!({GPU: 8})));
    for (name, resource) in [("gpus", GPU), ("cpus", "cpu")] {
        world.add(with(budget(json!({"resource": resource, "hours": 3})), json!({"metadata": {"name": name}})));
    }
    for (name, migs) in [("large", 8), ("small", 4)] {
        let pod_set = json!({"template": requesting(json!({MIG: migs, "cpu": 50}))});
        world.add(with(sized(name, "0", pod_set), json!({"spec": {"maximumExecutionTimeSeconds": 3600}})));
    }
    world.pass_time(5);
    assert_eq!(world.admitted(), ["small"]);
    assert!(world.why("large").starts_with("Over budget"), "{}", world.why("large"));
}

#[test]
fn pods_are_placed_by_what_they_request_and_not_by_what_they_are_charged() {
    for (keys, quota) in [(HALF_A_GPU, json!({GPU: 100})), (IGNORING, json!({"pods": 100}))] {
        let mut world = world_with(keys, quota);
        let host = "kubernetes.io/hostname";
        world.put(with_spec(KUEUE, "Topology", "", "hosts", json!({"levels": [{"nodeLabel": host}]})));
        let spec = json!({"topologyName": "hosts", "nodeLabels": {"pool": "a"}});
        world.edit(berth_api::kueue::RESOURCE_FLAVOR, "default", json!({"spec": spec}));
        let status = json!({"allocatable": {MIG: 4, "pods": 9}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"labels": {host: "n", "pool": "a"}}, "status": status});
        world.add(with(objects::named("v1", "Node", "", "n"), node));
        for name in ["first", "second"] {
            world.add(sized(name, "0", json!({"template": requesting(json!({MIG: 3}))})));
        }
        assert_eq!(world.admitted(), ["first"]);
        assert!(world.why("second").starts_with("Short of room"), "{}", world.why("second"));
    }
}

#[test]
fn a_pod_may_not_request_the_output_that_its_group_is_charged_for_something_else() {
    let mut world = world_with(HALF_A_GPU, json!({GPU: 4}));
    let pod = |name, requests| {
        let role = json!({"metadata": {"annotations": {"kueue.x-k8s.io/role-hash": "main"}}});
        with(with(member(name, 2), role), requesting(requests))
    };
    ["a", "b"].into_iter().for_each(|name| world.add(pod(name, json!({MIG: 4}))));
    world.edit(POD, "b", json!({"status": {"phase": "Failed"}}));
    world.add(pod("greedy", json!({MIG: 4, GPU: 2})));
    world.add(pod("modest", json!({MIG: 4})));
    assert_eq!(started(&world), ["a", "modest"]);
}

#[test]
fn a_sets_pod_starts_with_a_default_that_the_admission_does_not_show() {
    let as_credits = "transformations: [{input: memory, strategy: Replace, outputs: {example.com/credits: 1n}}]";
    for keys in [IGNORING, as_credits] {
        let mut world = world_with(keys, json!({"cpu": 2, CREDITS: 9}));
        let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]});
        world.add(with_spec("v1", "LimitRange", TEAM, "defaults", limits));
        world.add(stateful_set(1));
        let set = world.get(STATEFUL_SET, "db");
        let template = with(set["spec"]["template"].clone(), requesting(json!({"cpu": 1, "memory": "1Gi"})));
        world.add(gated_pod("db-0", template, &set["metadata"]["uid"]));
        assert_eq!((started(&world), world.all(WORKLOAD).count()), (vec!["db-0"], 1), "{keys}");
    }
}

#[test]
fn an_input_counts_as_outside_quota_wherever_its_output_does() {
    let mut coverage = Coverage::new([], with_resources(HALF_A_GPU).jobs().resources.clone());
    coverage.store(&read(&queue_with_quota("main", &json!({GPU: 4}))));
    assert_eq!(coverage.counted().map(|it| it.as_str()).collect::<Vec<_>>(), [GPU, MIG]);

    let mut world = world_with(HALF_A_GPU, json!({GPU: 4}));
    world.add(sized("train", "0", json!({"template": requesting(json!({MIG: 4}))})));
    for (requests, is_denied) in [(json!({MIG: 4}), false), (json!({MIG: 5}), true), (json!({MIG: 4, GPU: 2}), true)] {
        assert_eq!(denial(&world, HALF_A_GPU, GPU, requesting(requests.clone())).is_some(), is_denied, "{requests}");
    }
}

#[test]
fn a_default_that_is_charged_as_an_output_is_within_quota() {
    let mut world = world_with(CPU_AS_CREDITS, json!({CREDITS: 9}));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]});
    world.add(with_spec("v1", "LimitRange", TEAM, "defaults", limits));
    world.add(sized("train", "0", json!({"template": requesting(json!({}))})));
    assert_eq!(denial(&world, CPU_AS_CREDITS, "", requesting(json!({"cpu": 2}))), None);
    assert!(denial(&world, CPU_AS_CREDITS, "", requesting(json!({"cpu": 3}))).is_some());
}
