//! Dynamic resource allocation: what claims and extended resources are charged, and that no device goes uncharged.

use berth_api::batch::JOB;
use berth_api::devices::{CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_SLICE};
use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::WORKLOAD;
use berth_core::json::items;
use berth_devices::DeviceRecord;
use berth_integrations::registry::{GATED_KINDS, JOB_KINDS};
use berth_quota_rules::outside::{Coverage, PodUse, survey};
use berth_testbed::framework_cases::{cases, shared_setting};
use berth_testbed::resource_cases::{claiming, gpu_class, gpu_slice, gpu_template, queue_with_quota};

use crate::framework_cases::{stored, with_container_defaults};
use crate::pod_groups::member;
use crate::serving_sets::{gated_pod, stateful_set};
use crate::single_pods::started;
use crate::transformations::{agrees, denial, drifts, read, refusal, requesting, with_resources, world_with};
use crate::world::*;

const MAPPED: &str = "deviceClassMappings: [{name: gpu, deviceClassNames: [gpus]}]";
const BY_COUNTER: &str = "deviceClassMappings: [{name: gpu, deviceClassNames: [gpus], sources: [{counter: \
    {name: memory, driver: example.com, deviceSelector: {cel: {expression: 'true'}}}}]}]";
const IS_LARGE: &str = "device.attributes['example.com'].model == 'large'";
const EXTENDED: &str = "example.com/gpu";

/// A world whose queue has 8 `gpu`, with the class `gpus` and the templates `one` and `four`.
pub(crate) fn world() -> World {
    let mut world = world_with(MAPPED, json!({"cpu": 100, "gpu": 8}));
    [gpu_class(), gpu_template(TEAM, "one", 1, &[]), gpu_template(TEAM, "four", 4, &[])]
        .into_iter()
        .for_each(|object| world.add(object));
    world
}

/// A Workload of one pod that claims devices from a template.
pub(crate) fn claimant(name: &str, template: &str) -> Value {
    sized(name, "1", json!({"template": claiming(template)}))
}

fn gpus<'a>(world: &'a World, workload: &str) -> &'a Value {
    &world.given(workload)["resourceUsage"]["gpu"]
}

fn replace_template(world: &mut World, name: &str, count: u32) {
    world.delete(CLAIM_TEMPLATE, name);
    world.add(gpu_template(TEAM, name, count, &[]));
}

/// A slice with one device that uses so much of the counter `memory`.
fn partition(name: &str, memory: u32) -> Value {
    let mut slice = gpu_slice(name, &["large"]);
    slice["spec"]["devices"][0]["consumesCounters"] = json!([{"counters": {"memory": {"value": memory}}}]);
    slice
}

#[test]
fn every_device_case_ends_as_in_kueue() {
    agrees("devices", 96);
}

#[test]
fn a_faulty_mapping_names_its_field() {
    let counter = |fields: &str| format!("{{name: a, deviceClassNames: [c], sources: [{{counter: {{{fields}}}}}]}}");
    let selecting =
        |text: &str| counter(&format!("name: m, driver: d, deviceSelector: {{cel: {{expression: '{text}'}}}}"));
    for (entries, expected) in [
        ("{name: 'a b', deviceClassNames: [c]}".to_owned(), "deviceClassMappings[0].name"),
        ("{name: a}".into(), "[0].deviceClassNames: must have from 1 to 8"),
        ("{name: a, deviceClassNames: [c, c]}".into(), "[0].deviceClassNames[1]: c is listed twice"),
        ("{name: a, deviceClassNames: [c]}, {name: a, deviceClassNames: [d]}".into(), "[1].name: a counts"),
        ("{name: a, deviceClassNames: [c]}, {name: b, deviceClassNames: [c]}".into(), "c is mapped to a already"),
        (format!("{}, {}", selecting("true"), selecting("true").replace("name: a", "name: b")), "mapped to a already"),
        ("{name: a, deviceClassNames: [c], sources: [{}]}".into(), "sources[0].counter: is missing"),
        ("{name: a, deviceClassNames: [c], sources: [{capacity: {}}]}".into(), "sources[0].capacity: needs the"),
        (counter("name: M, driver: d, deviceSelector: {}"), "sources[0].counter.name"),
        (counter("name: m, driver: D, deviceSelector: {}"), "sources[0].counter.driver"),
        (counter("name: m, driver: d, deviceSelector: {}"), "cel.expression: it cannot be parsed"),
        (selecting("url(1)"), "cel.expression: it calls url"),
        (vec!["{name: a}"; 17].join(", "), "at most 16"),
    ] {
        let said = refusal(&format!("deviceClassMappings: [{entries}]"));
        assert!(said.contains(expected), "{entries}: {said}");
    }
}

#[test]
fn a_workload_is_judged_again_as_its_template_its_class_and_its_devices_come() {
    let mut world = world_with(MAPPED, json!({"cpu": 100, "gpu": 8}));
    world.add(claimant("train", "large"));
    for (expected, next) in [
        ("no ResourceClaimTemplate large", gpu_template(TEAM, "large", 2, &[IS_LARGE])),
        ("DeviceClass gpus, which does not exist", gpu_class()),
        ("has the count 2, and only 0 match", gpu_slice("a", &["small", "large"])),
        ("has the count 2, and only 1 match", gpu_slice("b", &["small"])),
    ] {
        assert_eq!(world.state("train", "QuotaReserved"), "False/Inadmissible");
        assert!(
            world.why("train").starts_with("Devices missing") && world.why("train").contains(expected),
            "{expected}"
        );
        world.add(next);
    }
    world.edit(RESOURCE_SLICE, "b", gpu_slice("b", &["large"]));
    assert_eq!(gpus(&world, "train"), "2");

    world.delete(RESOURCE_SLICE, "a");
    world.delete(CLAIM_TEMPLATE, "large");
    assert_eq!((world.admitted(), world.evicted()), (vec!["train"], vec![]));
    assert_eq!(drifts(&mut world, with_resources(MAPPED)), [""; 0]);
}

#[test]
fn slices_are_needed_only_for_a_selector_or_a_counter() {
    let mut world = world();
    assert!(!world.engine.devices().needs_slices());
    world.add(gpu_template(TEAM, "large", 1, &[IS_LARGE]));
    assert!(world.engine.devices().needs_slices());
    world.delete(CLAIM_TEMPLATE, "large");
    assert!(!world.engine.devices().needs_slices());
    assert!(world_with(BY_COUNTER, json!({"gpu": 1})).engine.devices().needs_slices());
}

#[test]
fn only_the_workloads_that_depend_on_a_kind_wait_while_it_cannot_be_listed() {
    for (kind, admitted) in [
        (CLAIM_TEMPLATE, &["extended", "plain"][..]),
        (DEVICE_CLASS, &["counted", "plain"]),
        (RESOURCE_SLICE, &["counted", "extended", "plain"]),
    ] {
        let mut world = world();
        world.edit(DEVICE_CLASS, "gpus", json!({"spec": {"extendedResourceName": EXTENDED}}));
        [gpu_slice("a", &["large"]), gpu_template(TEAM, "large", 1, &[IS_LARGE])]
            .into_iter()
            .for_each(|it| world.add(it));
        world.admitter().set_unlisted_kinds(vec![kind]);
        let extended = sized("extended", "1", json!({"template": requesting(json!({EXTENDED: 1}))}));
        for workload in [workload("plain", "1"), claimant("counted", "one"), claimant("selective", "large"), extended] {
            world.add(workload);
        }
        assert_eq!(world.admitted(), admitted);
        let why = world.why("selective");
        assert!(why.starts_with("Devices not visible") && why.contains(kind.plural), "{why}");
        world.admitter().set_unlisted_kinds(Vec::new());
        world.run();
        assert_eq!(world.admitted().len(), 4);
    }
}

#[test]
fn an_extended_resource_follows_the_newest_class_that_serves_it() {
    let mut world = world();
    let serving = json!({"spec": {"extendedResourceName": EXTENDED}});
    world.edit(DEVICE_CLASS, "gpus", serving.clone());
    world.pass_time(1);
    world.add(with(with(gpu_class(), serving), json!({"metadata": {"name": "newer"}})));
    world.add(sized("train", "1", json!({"template": requesting(json!({EXTENDED: 2}))})));
    assert!(world.why("train").contains("needs example.com/gpu, for which there is no quota"));
    world.delete(DEVICE_CLASS, "newer");
    assert_eq!(world.given("train")["resourceUsage"], json!({"gpu": "2"}));
}

#[test]
fn an_output_is_charged_beside_the_devices_of_the_same_name() {
    let keys =
        format!("{MAPPED}, transformations: [{{input: a.com/b, strategy: Replace, outputs: {{{EXTENDED}: 1}}}}]");
    let mut world = world_with(&keys, json!({"gpu": 8, EXTENDED: 8}));
    world.add(with(gpu_class(), json!({"spec": {"extendedResourceName": EXTENDED}})));
    world.add(sized("train", "1", json!({"template": requesting(json!({EXTENDED: 1, "a.com/b": 3}))})));
    assert_eq!(world.given("train")["resourceUsage"], json!({"gpu": "1", EXTENDED: "3"}));
}

#[test]
fn a_larger_partition_raises_the_charge_of_what_waits_and_not_of_what_runs() {
    let mut world = world_with(BY_COUNTER, json!({"cpu": 100, "gpu": 30}));
    [gpu_class(), gpu_template(TEAM, "one", 1, &[]), partition("a", 20)].into_iter().for_each(|it| world.add(it));
    ["running", "waiting"].into_iter().for_each(|name| world.add(claimant(name, "one")));
    world.add(partition("b", 25));
    assert_eq!(world.get(WORKLOAD, "waiting")["status"]["resourceRequests"][0]["resources"]["gpu"], "25");
    assert_eq!((gpus(&world, "running"), world.evicted()), (&json!("20"), vec![]));
}

#[test]
fn a_template_that_is_replaced_evicts_only_a_workload_whose_quota_no_longer_covers_it() {
    let mut world = world();
    world.add(claimant("train", "four"));
    replace_template(&mut world, "four", 3);
    world.restart_with(with_resources(&MAPPED.replace("[gpus]", "[other, gpus]")));
    world.run();
    assert_eq!(world.evicted(), [""; 0]);

    // The swap happens while no leader runs.
    world.delete(CLAIM_TEMPLATE, "four");
    world.put(gpu_template(TEAM, "four", 5, &[]));
    world.restart();
    world.run();
    assert_eq!(world.state("train", "Evicted"), "True/QuotaExceeded");
    world.give_up("train");
    world.run();
    assert_eq!((gpus(&world, "train"), world.evicted()), (&json!("5"), vec![]));
}

#[test]
fn a_new_mapping_leaves_reservations_alone() {
    let mut world = world();
    world.add(claimant("train", "four"));
    for keys in [MAPPED.replace("name: gpu", "name: renamed"), String::new()] {
        world.restart_with(with_resources(&keys));
        world.run();
        assert_eq!((gpus(&world, "train"), world.evicted()), (&json!("4"), vec![]));
    }
}

#[test]
fn a_workload_that_kueue_has_held_for_its_devices_is_admitted_after_a_take_over() {
    let mut world = world();
    let refused = |r#type| with(world.true_condition(r#type, "Inadmissible"), json!({"status": "False"}));
    let status = json!({"status": {"conditions": [refused("QuotaReserved"), refused("Requeued")]}});
    world.add(with(claimant("train", "one"), status));
    assert_eq!(world.admitted(), ["train"]);
}

/// Adds a claim to each pod spec in an object. Returns how many there are.
fn add_claims(value: &mut Value) -> usize {
    if value["containers"].is_array() {
        value["resourceClaims"] = claiming("one")["spec"]["resourceClaims"].take();
        return 1;
    }
    match value {
        Value::Object(fields) => fields.values_mut().map(add_claims).sum(),
        Value::Array(items) => items.iter_mut().map(add_claims).sum(),
        _ => 0,
    }
}

#[test]
fn every_kind_of_job_is_charged_for_its_claims() {
    let frameworks = JOB_KINDS.iter().map(|it| it.framework).chain(GATED_KINDS.iter().map(|it| it.framework));
    let keys = "deviceClassMappings: [{name: example.com/gpu, deviceClassNames: [gpus]}]";
    let settings =
        configured(&format!("integrations: {{frameworks: {}}}\nresources: {{{keys}}}", frameworks.collect::<Value>()));
    let mut charged_kinds = std::collections::BTreeSet::new();
    for case in cases().unwrap() {
        let (mut world, mut claims) = (World::empty(settings.clone()), 0);
        shared_setting().into_iter().chain(case.setting()).for_each(|object| world.put(object));
        world.put(gpu_template(&case.name, "one", 1000, &[]));
        let create = |mut object: Value| {
            // A SparkApplication needs no pod template.
            if object["kind"] == "SparkApplication" && object["spec"]["executor"]["template"].is_null() {
                object["spec"]["executor"]["template"] =
                    json!({"spec": {"containers": [{"name": "spark-kubernetes-executor"}]}});
            }
            claims += add_claims(&mut object);
            world.put(with_container_defaults(object.clone()));
            let created = stored(&world, &object);
            world.run();
            Ok(created)
        };
        case.create_objects(create).unwrap();
        for workload in world.all(WORKLOAD).filter(|workload| claims > 0 && is_true(workload, "QuotaReserved")) {
            let has_devices = |set: &Value| {
                set["resourceUsage"][EXTENDED].as_str().is_some_and(|it| it.ends_with('k') || it.len() > 3)
            };
            let pod_sets = items(&workload["status"]["admission"]["podSetAssignments"]);
            assert!(pod_sets.iter().any(has_devices), "{}: {pod_sets:?}", case.name);
            charged_kinds.insert(workload["metadata"]["ownerReferences"][0]["kind"].to_string());
        }
    }
    let uncharged = JOB_KINDS.iter().map(|it| it.kind.name).filter(|it| !charged_kinds.contains(&format!("{it:?}")));
    assert_eq!(uncharged.collect::<Vec<_>>(), ["Job", "JobSet"], "only these have tests of their own");
}

#[test]
fn a_job_set_is_charged_for_the_claims_of_each_replica() {
    let (mut world, mut job_set) = (world(), objects::queued_job_set(TEAM, "train", 3, "1"));
    add_claims(&mut job_set);
    world.add(job_set);
    assert_eq!(gpus(&world, world.admitted()[0]), "3");
}

#[test]
fn a_job_cannot_change_its_claims_under_a_reservation() {
    let mut world = world();
    world.add(with(objects::queued_job(TEAM, "train", "1", "ready"), json!({"spec": {"template": claiming("one")}})));
    assert_eq!(gpus(&world, world.admitted()[0]), "1");
    world.edit(JOB, "train", json!({"spec": {"template": claiming("four")}}));
    world.pass_time(10);
    assert_eq!(gpus(&world, world.admitted()[0]), "4");
}

#[test]
fn a_pod_of_a_group_starts_only_with_the_claims_that_its_role_is_charged_for() {
    let mut world = world();
    let pod = |name, template| {
        let role = json!({"metadata": {"annotations": {"kueue.x-k8s.io/role-hash": "main"}}});
        with(with(member(name, 2), role), claiming(template))
    };
    ["a", "b"].into_iter().for_each(|name| world.add(pod(name, "one")));
    assert_eq!(gpus(&world, "gang"), "2");
    world.edit(POD, "b", json!({"status": {"phase": "Failed"}}));
    world.add(pod("greedy", "four"));
    world.add(with(pod("sharing", "one"), json!({"spec": {"resourceClaims": [{"resourceClaimName": "one"}]}})));
    world.add(pod("modest", "one"));
    assert_eq!(started(&world), ["a", "modest"]);
}

#[test]
fn a_sets_pod_with_other_claims_is_charged_by_itself() {
    let mut world = world();
    world.add(with(stateful_set(2), json!({"spec": {"template": claiming("one")}})));
    for (name, template) in [("db-0", "one"), ("db-1", "four")] {
        let set = world.get(STATEFUL_SET, "db");
        let template = with(set["spec"]["template"].clone(), claiming(template));
        world.add(gated_pod(name, template, &set["metadata"]["uid"]));
    }
    assert_eq!(started(&world), ["db-0", "db-1"]);
    let charged = |name: &&str| gpus(&world, name).as_str().unwrap().parse::<u32>().unwrap();
    assert!(world.admitted().iter().map(charged).sum::<u32>() >= 5);
}

#[test]
fn a_closed_namespace_denies_claims_that_no_workload_is_charged_for() {
    let mut world = world();
    world.add(claimant("train", "one"));
    for closed_for in ["", "gpu"] {
        assert_eq!(denial(&world, MAPPED, closed_for, claiming("one")), None);
        let why = denial(&world, MAPPED, closed_for, claiming("four")).unwrap();
        assert!(why.contains("requests 1 ResourceClaimTemplate/four"), "{why}");
    }
    assert_eq!(denial(&world, MAPPED, "cpu", claiming("four")), None);

    let keys = format!("{MAPPED}, quotaCheckStrategy: IgnoreUndeclared");
    let mut world = world_with(&keys, json!({"gpu": 8}));
    world.add(sized("train", "1", json!({"template": requesting(json!({"ResourceClaimTemplate/four": 1}))})));
    assert_eq!(world.admitted(), ["train"]);
    assert!(denial(&world, &keys, "gpu", claiming("four")).is_some());
}

#[test]
fn claims_and_mapped_extended_resources_are_reported_outside_quota() {
    let rules = with_resources(MAPPED).jobs().resources.clone();
    let mut coverage = Coverage::new([], rules.clone());
    coverage.store(&read(&queue_with_quota("main", &json!({"gpu": 4}))));
    let class = DeviceRecord::of_class(read(&with(gpu_class(), json!({"spec": {"extendedResourceName": EXTENDED}}))));
    let DeviceRecord::Class(key, class) = class else { panic!() };
    coverage.store_device_class(&key, Some(&class));

    let claims = json!([{"resourceClaimName": "a"}, {"resourceClaimTemplateName": "b"}]);
    let pod = with(requesting(json!({EXTENDED: 3, "cpu": 1})), json!({"spec": {"resourceClaims": claims}}));
    let pod = PodUse::of(&read(&pod), &coverage.counted().cloned().collect()).unwrap();
    let outside = survey(&[pod], |_| None, &Default::default(), |_| true, &rules, world().now);
    assert_eq!(outside[0].excess, [(EXTENDED.into(), 3), ("resource.k8s.io/claims".into(), 2)]);
}
