//! SparkApplications. The tests play the operator, by setting status.

use berth_api::frameworks::SPARK_APPLICATION;
use berth_api::kueue::{LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD};
use berth_core::write::merged;
use berth_integrations::registry::job_kind;
use berth_quota_rules::Settings;
use berth_testbed::framework_cases::shared_setting;
use berth_testbed::objects::QUEUE_LABEL;

use crate::jobs::workload_of;
use crate::world::*;

/// A world whose queue `main` has ample quota in the flavor `batch`, which has node labels and a toleration.
pub(crate) fn ample_world() -> World {
    let mut world = World::empty(Settings::default());
    shared_setting().into_iter().for_each(|object| world.put(object));
    world.put(objects::namespace(TEAM));
    world.add(objects::local_queue(TEAM, "main", "ample"));
    world
}

/// The count and the usage of each pod set that a job's Workload was admitted with.
pub(crate) fn charges(world: &World, job: &str) -> Value {
    let assignments = &world.get(WORKLOAD, &workload_of(world, job))["status"]["admission"]["podSetAssignments"];
    assignments.as_array().into_iter().flatten().map(|it| json!([it["count"], it["resourceUsage"]])).collect()
}

pub(crate) fn hold_queue(world: &mut World, is_held: bool) {
    let policy = if is_held { "HoldAndDrain" } else { "None" };
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": policy}}));
    world.pass_time(2);
}

/// Turns the Workload of a running job into one that Kueue has made, with `edit` for its pod sets.
pub(crate) fn as_made_by_kueue(world: &mut World, job: &str, edit: impl Fn(&mut Vec<Value>)) {
    let name = workload_of(world, job);
    let mut pod_sets = world.get(WORKLOAD, &name)["spec"]["podSets"].as_array().unwrap().clone();
    pod_sets.iter_mut().for_each(|set| drop(set["template"]["spec"].as_object_mut().unwrap().remove("overhead")));
    edit(&mut pod_sets);
    world.change(WORKLOAD, &name, json!({"metadata": {"annotations": null}, "spec": {"podSets": pod_sets}}));
    world.restart();
    world.pass_time(5);
}

fn application(spec: Value) -> Value {
    let role = json!({"cores": 2, "memory": "1g"});
    let executor = with(role.clone(), json!({"instances": 1}));
    let base = json!({"suspend": true, "type": "Scala", "sparkVersion": "4.0.0", "driver": role, "executor": executor});
    let named = objects::named(SPARK_APPLICATION.api_version, SPARK_APPLICATION.name, TEAM, "pi");
    with(named, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}, "spec": with(base, spec)}))
}

fn report(world: &mut World, state: &str, more: Value) {
    world.edit(SPARK_APPLICATION, "pi", json!({"status": with(json!({"applicationState": {"state": state}}), more)}));
}

fn is_suspended(world: &World) -> bool {
    world.get(SPARK_APPLICATION, "pi")["spec"]["suspend"] == true
}

#[test]
fn executors_are_charged_what_spark_requests() {
    let gpu = json!({"name": "spark-kubernetes-executor", "resources": {"limits": {"example.com/gpu": 1}}});
    let proxy = json!({"name": "proxy", "resources": {"requests": {"cpu": "500m"}}});
    let conf = json!({
        "spark.executor.instances": "3",
        "spark.executor.memory": "2048",
        "spark.kubernetes.executor.request.cores": "0.5",
        "spark.memory.offHeap.enabled": "true",
        "spark.memory.offHeap.size": "640m",
        "spark.executor.resource.gpu.amount": "2",
        "spark.executor.resource.gpu.vendor": "example.com",
    });
    for (spec, count, usage) in [
        (json!({}), 1, json!({"cpu": "2", "memory": "1408Mi"})),
        (json!({"executor": {"memory": "10G"}}), 1, json!({"cpu": "2", "memory": "11Gi"})),
        (json!({"executor": {"memoryOverhead": "1024", "coreRequest": "1"}}), 1, json!({"cpu": "1", "memory": "2Gi"})),
        (json!({"memoryOverheadFactor": "0.5"}), 1, json!({"cpu": "2", "memory": "1536Mi"})),
        (
            json!({"type": "Python", "executor": {"memory": "5g"}, "sparkConf": {"spark.executor.pyspark.memory": "1g"}}),
            1,
            json!({"cpu": "2", "memory": "8Gi"}),
        ),
        (json!({"executor": null}), 2, json!({"cpu": "2", "memory": "2816Mi"})),
        (
            json!({"executor": null, "sparkConf": conf}),
            3,
            json!({"cpu": "1500m", "memory": "9Gi", "example.com/gpu": "6"}),
        ),
        (
            json!({"executor": {"template": {"spec": {"containers": [proxy, gpu]}}}}),
            1,
            json!({"cpu": "2500m", "memory": "1408Mi", "example.com/gpu": "1"}),
        ),
    ] {
        let mut world = ample_world();
        world.add(application(spec.clone()));
        assert_eq!(charges(&world, "pi")[1], json!([count, usage]), "{spec}");
        assert!(!is_suspended(&world));
    }
}

#[test]
fn its_containers_are_kueues_and_the_rest_is_overhead() {
    let mounts = ["data", "spark-local-dir-1", "unknown"].map(|name| json!({"name": name, "mountPath": name}));
    let driver =
        json!({"volumeMounts": mounts, "memoryLimit": "2g", "gpu": {"name": "example.com/gpu", "quantity": 1}});
    let mut world = ample_world();
    world.add(application(json!({"driver": driver, "volumes": [{"name": "data"}, {"name": "spark-local-dir-1"}]})));
    let spec = &world.get(WORKLOAD, &workload_of(&world, "pi"))["spec"]["podSets"][0]["template"]["spec"];
    let resources = json!({"requests": {"memory": "1Gi"}, "limits": {"memory": "2Gi", "example.com/gpu": "1"}});
    let container = json!({"name": "spark-kubernetes-driver", "resources": resources, "volumeMounts": [mounts[0]]});
    assert_eq!(
        [&spec["containers"], &spec["overhead"]],
        [&json!([container]), &json!({"cpu": "2", "memory": "384Mi"})]
    );
}

#[test]
fn a_flavor_that_its_node_selector_contradicts_is_skipped() {
    let mut world = ample_world();
    world.add(application(json!({"nodeSelector": {"pool": "spot"}})));
    world.pass_time(5);
    assert!(world.admitted().is_empty() && is_suspended(&world));
    world.edit(RESOURCE_FLAVOR, "batch", json!({"spec": {"nodeLabels": {"pool": "spot"}}}));
    assert!(!is_suspended(&world));
}

#[test]
fn stopping_puts_its_node_selector_back_and_holds_quota_until_it_is_suspended() {
    let original = application(json!({"nodeSelector": {"disk": "ssd"}, "driver": {"labels": {"team": "data"}}}));
    let mut world = ample_world();
    world.add(original.clone());
    let spec = &world.get(SPARK_APPLICATION, "pi")["spec"];
    let selector = json!({"disk": "ssd", "pool": "batch", "example.com/zone": "a"});
    assert_eq!([&spec["nodeSelector"], &spec["driver"]["nodeSelector"]], [&Value::Null, &selector]);
    assert_eq!(spec["executor"]["nodeSelector"], selector);

    report(&mut world, "SUBMITTED", json!({}));
    hold_queue(&mut world, true);
    report(&mut world, "SUSPENDING", json!({}));
    assert_eq!(world.admitted().len(), 1);
    report(&mut world, "SUSPENDED", json!({}));
    assert!(world.admitted().is_empty());
    let without_templates = json!({"driver": {"template": null}, "executor": {"template": null}});
    assert_eq!(merged(world.get(SPARK_APPLICATION, "pi")["spec"].clone(), &without_templates), original["spec"]);
    hold_queue(&mut world, false);
    assert!(!is_suspended(&world));
}

#[test]
fn spark_2_gets_no_template() {
    let mut world = ample_world();
    world.add(application(json!({"sparkVersion": "2.4.5"})));
    assert!(!is_suspended(&world) && world.get(SPARK_APPLICATION, "pi")["spec"]["driver"]["template"].is_null());
}

#[test]
fn it_is_ready_with_its_executors_and_finishes_unless_it_is_submitted_again() {
    let mut world = ample_world();
    world.add(application(json!({"restartPolicy": {"type": "OnFailure", "onSubmissionFailureRetries": 1}})));
    let name = workload_of(&world, "pi");
    for (executor, is_ready) in [("PENDING", false), ("RUNNING", true)] {
        report(&mut world, "RUNNING", json!({"executorState": {"a": executor, "b": "FAILED"}}));
        assert_eq!(is_true(world.get(WORKLOAD, &name), "PodsReady"), is_ready);
    }
    report(&mut world, "SUBMISSION_FAILED", json!({"submissionAttempts": 1}));
    assert_eq!(world.admitted(), [&name]);
    report(&mut world, "SUBMISSION_FAILED", json!({"submissionAttempts": 2}));
    assert_eq!(world.state(&name, "Finished"), "True/Failed");
}

#[test]
fn it_runs_on_under_kueues_workload_which_is_corrected_once_it_has_stopped() {
    let mut world = ample_world();
    world.add(application(json!({})));
    as_made_by_kueue(&mut world, "pi", |_| {});
    let overhead = |world: &World| {
        world.get(WORKLOAD, &workload_of(world, "pi"))["spec"]["podSets"][0]["template"]["spec"]["overhead"].clone()
    };
    assert!(
        overhead(&world).is_null()
            && !world.events.iter().any(|event| ["Stopped", "Suspended"].contains(&&*event.reason))
    );
    hold_queue(&mut world, true);
    assert_eq!(overhead(&world)["cpu"], "2");
}

#[test]
fn growing_where_kueue_does_not_look_gets_a_new_workload() {
    let exact = json!({"coreRequest": "1", "memoryOverhead": "0m"});
    let mut world = ample_world();
    world.add(application(json!({"driver": exact, "executor": exact})));
    world.edit(SPARK_APPLICATION, "pi", json!({"spec": {"executor": {"memoryOverhead": "9g"}}}));
    world.pass_time(5);
    assert_eq!(charges(&world, "pi")[1][1]["memory"], "10Gi");
}

#[test]
fn what_cannot_be_counted_names_its_field() {
    for (spec, expected) in [
        (json!({"driver": {"memory": "much"}}), "spec.driver.memory is \"much\""),
        (json!({"executor": {"coreLimit": "-1"}}), "spec.executor.coreLimit is \"-1\""),
        (json!({"sparkConf": {"spark.driver.cores": "x"}}), "spark.driver.cores in spec.sparkConf"),
        (json!({"dynamicAllocation": {"enabled": true}}), "spec.dynamicAllocation.enabled is true"),
        (json!({"sparkConf": {"spark.dynamicAllocation.enabled": "true"}}), "spark.dynamicAllocation.enabled in"),
    ] {
        let mut world = ample_world();
        world.add(application(spec));
        world.pass_time(5);
        let why = world.why(&workload_of(&world, "pi"));
        assert!(is_suspended(&world) && why.starts_with(&format!("Invalid: {expected}")), "{why}");
    }
    let mut world = ample_world();
    world.add(application(json!({"driver": {"cores": "two"}})));
    assert!(world.events.iter().any(|event| event.message.contains(".spec.driver.cores: invalid type")));

    let denial = |mode| {
        let job = serde_json::from_value(application(json!({"mode": mode}))).unwrap();
        (job_kind(SPARK_APPLICATION).unwrap().webhook_denial)(&job)
    };
    assert!(denial("cluster").is_none() && denial("client").unwrap().starts_with("spec.mode"));
}
