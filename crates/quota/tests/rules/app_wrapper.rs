//! AppWrappers. The tests play the operator, by setting status.

use berth_api::frameworks::APP_WRAPPER;
use berth_api::kueue::{RESOURCE_FLAVOR, WORKLOAD};
use berth_core::write::merged;
use berth_testbed::objects::QUEUE_LABEL;

use crate::ancestors::under;
use crate::jobs::workload_of;
use crate::spark::{ample_world, as_made_by_kueue, charges, hold_queue};
use crate::webhook::Surroundings;
use crate::world::*;

pub(crate) fn wrapper(name: &str, components: Value) -> Value {
    let named = objects::named(APP_WRAPPER.api_version, APP_WRAPPER.name, TEAM, name);
    with(
        named,
        json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}, "spec": {"suspend": true, "components": components}}),
    )
}

fn container(cpu: &str) -> Value {
    json!({"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}})
}

fn template(cpu: &str) -> Value {
    json!({"spec": {"containers": [container(cpu)]}})
}

fn component(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"template": {"apiVersion": api_version, "kind": kind, "spec": spec}})
}

/// A Pod with a sidecar of 1 CPU, and an application of 2.
fn pod_with_sidecar() -> Value {
    let sidecar = with(container("1"), json!({"restartPolicy": "Always", "image": "registry.example:5000/proxy"}));
    component("v1", "Pod", json!({"initContainers": [sidecar], "containers": [container("2")]}))
}

fn is_suspended(world: &World) -> bool {
    world.get(APP_WRAPPER, "bundle")["spec"]["suspend"] == true
}

fn report(world: &mut World, phase: &str, true_conditions: &[&str]) {
    let conditions: Vec<_> = true_conditions.iter().map(|r#type| world.true_condition(r#type, phase)).collect();
    world.edit(APP_WRAPPER, "bundle", json!({"status": {"phase": phase, "conditions": conditions}}));
}

#[test]
fn a_sidecar_is_charged_although_kueues_container_does_not_show_it() {
    let mut world = ample_world();
    world.add(wrapper("bundle", json!([pod_with_sidecar()])));
    assert_eq!(charges(&world, "bundle"), json!([[1, {"cpu": "3"}]]));
    let spec = &world.get(WORKLOAD, &workload_of(&world, "bundle"))["spec"]["podSets"][0]["template"]["spec"];
    let sidecar = &spec["initContainers"][0];
    assert_eq!([&sidecar["restartPolicy"], &sidecar["imagePullPolicy"]], [&Value::Null, &json!("Always")]);

    as_made_by_kueue(&mut world, "bundle", |_| {});
    assert!(
        !is_suspended(&world) && !world.events.iter().any(|event| ["Stopped", "Suspended"].contains(&&*event.reason))
    );
}

#[test]
fn a_ray_job_is_charged_for_its_hosts_and_its_submitter_unless_kueue_started_it() {
    let group = json!({"groupName": "workers", "replicas": 2, "numOfHosts": 4, "template": template("1")});
    let cluster = json!({"headGroupSpec": {"template": template("1")}, "workerGroupSpecs": [group]});
    let mut world = ample_world();
    world.add(wrapper("bundle", json!([component("ray.io/v1", "RayJob", json!({"rayClusterSpec": cluster}))])));
    let submitter = json!({"cpu": "500m", "memory": "200Mi"});
    assert_eq!(charges(&world, "bundle"), json!([[1, {"cpu": "1"}], [8, {"cpu": "8"}], [1, submitter]]));

    as_made_by_kueue(&mut world, "bundle", |pod_sets| {
        pod_sets.pop();
        pod_sets[1]["count"] = json!(2);
    });
    assert!(
        !is_suspended(&world) && !world.events.iter().any(|event| ["Stopped", "Suspended"].contains(&&*event.reason))
    );
}

/// A template with an entry of `podSetInfos` laid over it, as the operator does it.
pub(crate) fn injected(template: Value, info: &Value) -> Value {
    let metadata = json!({"labels": info["labels"], "annotations": info["annotations"]});
    merged(template, &json!({"metadata": metadata, "spec": {"nodeSelector": info["nodeSelector"]}}))
}

#[test]
fn the_submitter_of_a_wrapped_ray_job_gets_its_admission_when_the_job_is_created() {
    let mut world = crate::ray::world_with("9");
    let toleration = json!({"key": "pool", "operator": "Exists"});
    world.edit(RESOURCE_FLAVOR, "default", json!({"spec": {"nodeLabels": {"pool": "a"}, "tolerations": [toleration]}}));
    let spec =
        |head| json!({"shutdownAfterJobFinishes": true, "rayClusterSpec": {"headGroupSpec": {"template": head}}});
    let ray_job = component("ray.io/v1", "RayJob", spec(template("1")));
    world.add(wrapper("bundle", json!([ray_job, ray_job])));
    let stored = world.get(APP_WRAPPER, "bundle");
    let around = Surroundings { objects: vec![stored.clone()], is_from_controller: true, ..Surroundings::default() };
    for (position, pod_set) in [(0, "bundle-2"), (1, "bundle-3")] {
        let head = injected(template("1"), &stored["spec"]["components"][position]["podSetInfos"][0]);
        let created =
            around.create(&under(stored, with_spec("ray.io/v1", "RayJob", TEAM, "sweep", spec(head)))).unwrap();
        let Value::Object(submitter) = &created["spec"]["submitterPodTemplate"] else { panic!("{created}") };
        let (metadata, spec) = (&submitter["metadata"], &submitter["spec"]);
        assert_eq!([&spec["nodeSelector"], &spec["tolerations"]], [&json!({"pool": "a"}), &json!([toleration])]);
        assert_eq!(metadata["labels"]["kueue.x-k8s.io/podset"], pod_set);
        assert_eq!(metadata["annotations"]["kueue.x-k8s.io/workload"], workload_of(&world, "bundle"));
        assert_eq!(spec["containers"][0]["image"], "app:1");
        assert_eq!(around.create(&created), Ok(created.clone()));
    }
}

#[test]
fn a_wrapped_volcano_job_is_charged_for_all_its_replicas() {
    let job = component(objects::VOLCANO_JOB, "Job", json!({"tasks": [{"replicas": 5, "template": template("1")}]}));
    let mut world = ample_world();
    world.add(wrapper("bundle", json!([with(job, json!({"podSets": [{"path": "template.spec.tasks[0].template"}]}))])));
    assert_eq!(charges(&world, "bundle"), json!([[5, {"cpu": "5"}]]));
}

#[test]
fn a_declared_count_is_raised_to_the_real_one_of_a_known_kind() {
    let roles = json!({"size": 3, "leaderTemplate": template("1"), "workerTemplate": template("2")});
    let set = component(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        json!({"replicas": 2, "leaderWorkerTemplate": roles}),
    );
    let declared = |role, replicas| json!({"path": format!("template.spec.leaderWorkerTemplate.{role}Template"), "replicas": replicas});
    let unknown = component("example.com/v1", "Farm", json!({"pools": [template("1"), template("4")]}));
    let pools = [(0, 5), (1, 0)]
        .map(|(pool, replicas)| json!({"path": format!("template.spec.pools[{pool}]"), "replicas": replicas}));
    let mut world = ample_world();
    world.add(wrapper(
        "bundle",
        json!([
            with(set, json!({"podSets": [declared("leader", 2), declared("worker", 3)]})),
            with(unknown, json!({"podSets": pools}))
        ]),
    ));
    let counts: Vec<_> = charges(&world, "bundle").as_array().unwrap().iter().map(|charge| charge[0].clone()).collect();
    assert_eq!(counts, [2, 4, 5, 0]);
}

#[test]
fn pods_that_the_operator_would_not_place_are_refused() {
    let tf_job =
        component("kubeflow.org/v1", "TFJob", json!({"tfReplicaSpecs": {"Worker": {"template": template("1")}}}));
    let daemons = component("apps/v1", "DaemonSet", json!({"template": template("1")}));
    let lost = with(daemons.clone(), json!({"podSets": [{"path": "template.spec.pod"}]}));
    for (second, expected) in [
        (tf_job, "podSets must declare the pods of template.spec.tfReplicaSpecs.Worker.template"),
        (daemons, "podSets must declare the pods of template.spec.template"),
        (lost, "podSets has the path template.spec.pod, where there is no pod template"),
        (component("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({})), "template is of kind TrainJob"),
        (component("batch/v1", "Job", json!({"parallelism": "x"})), "template.spec: invalid type"),
    ] {
        let mut world = ample_world();
        world.add(wrapper("bundle", json!([pod_with_sidecar(), second])));
        world.pass_time(5);
        let why = world.why(&workload_of(&world, "bundle"));
        assert!(is_suspended(&world) && why.starts_with(&format!("Invalid: spec.components[1].{expected}")), "{why}");
    }
}

#[test]
fn a_name_that_no_pod_set_can_have_is_reported_on_it() {
    let mut world = ample_world();
    world.add(wrapper("a.b", json!([pod_with_sidecar()])));
    let event = world.events.iter().find(|event| event.reason == "CannotCreateWorkload").unwrap();
    assert!(event.message.contains("metadata.name gives the pod set name \"a.b-0\""), "{}", event.message);
    assert_eq!(world.all(WORKLOAD).count(), 0);
}

#[test]
fn stopping_removes_the_additions_and_a_failure_counts_once_the_components_have_gone() {
    let (mut world, original) = (ample_world(), wrapper("bundle", json!([pod_with_sidecar()])));
    world.add(original.clone());
    let name = workload_of(&world, "bundle");
    report(&mut world, "Running", &["QuotaReserved", "ResourcesDeployed", "PodsReady"]);
    assert!(is_true(world.get(WORKLOAD, &name), "PodsReady"));
    hold_queue(&mut world, true);
    assert_eq!((&world.get(APP_WRAPPER, "bundle")["spec"], world.admitted().len()), (&original["spec"], 1));
    report(&mut world, "Suspended", &[]);
    assert!(world.admitted().is_empty());

    hold_queue(&mut world, false);
    report(&mut world, "Failed", &["QuotaReserved", "ResourcesDeployed"]);
    assert_eq!(world.admitted(), [&name]);
    report(&mut world, "Failed", &[]);
    assert_eq!(world.state(&name, "Finished"), "True/Failed");
}
