//! TrainJobs and their runtimes. The tests play Trainer, by making the JobSet and setting status.

use berth_api::frameworks::{TRAIN_JOB, TRAINING_RUNTIME};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_core::action::ActionResult;
use berth_core::write::{Change, Outcome};
use berth_integrations::registry::job_kind;
use berth_testbed::objects::QUEUE_LABEL;

use crate::jobs::workload_of;
use crate::spark::{ample_world, charges, hold_queue};
use crate::world::*;

fn pod_spec(cpu: &str) -> Value {
    json!({"containers": [{"name": "node", "image": "trainer:1", "resources": {"requests": {"cpu": cpu}}}]})
}

fn runtime(policy: Value, pod_spec: Value) -> Value {
    let labels = json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"});
    let job =
        json!({"name": "node", "template": {"metadata": {"labels": labels}, "spec": {"template": {"spec": pod_spec}}}});
    let named = objects::named(TRAINING_RUNTIME.api_version, TRAINING_RUNTIME.name, TEAM, "tune-llama3.2-1b");
    with(
        named,
        json!({"spec": {"mlPolicy": with(json!({"numNodes": 2}), policy), "template": {"spec": {"replicatedJobs": [job]}}}}),
    )
}

/// A TrainJob without berth's entry in its patches.
fn train_job(spec: Value) -> Value {
    let base = json!({"suspend": true, "runtimeRef": {"kind": "TrainingRuntime", "name": "tune-llama3.2-1b"}});
    let named = objects::named(TRAIN_JOB.api_version, TRAIN_JOB.name, TEAM, "tune");
    with(named, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}, "spec": with(base, spec)}))
}

fn patch(pod_spec: Value) -> Value {
    let job = json!({"name": "node", "template": {"spec": {"template": {"spec": pod_spec}}}});
    json!({"manager": "example.com/user", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}})
}

fn started(runtime: Value, job: Value) -> World {
    let mut world = ample_world();
    world.put(runtime);
    world.add(job);
    assert!(!is_suspended(&world));
    world
}

/// A running TrainJob of two nodes of 1 CPU.
fn plain() -> World {
    started(runtime(json!({}), pod_spec("1")), train_job(json!({})))
}

fn is_suspended(world: &World) -> bool {
    world.get(TRAIN_JOB, "tune")["spec"]["suspend"] == true
}

fn was_stopped(world: &World) -> bool {
    world.events.iter().any(|event| ["Stopped", "Suspended"].contains(&&*event.reason))
}

fn set_nodes(world: &mut World, nodes: u32) {
    world.edit(TRAINING_RUNTIME, "tune-llama3.2-1b", json!({"spec": {"mlPolicy": {"numNodes": nodes}}}));
    world.pass_time(5);
}

fn report(world: &mut World, status: Value) {
    world.edit(TRAIN_JOB, "tune", json!({"status": {"jobsStatus": [with(json!({"name": "node"}), status)]}}));
}

/// Makes the running JobSet of the TrainJob.
fn add_job_set(world: &mut World, nodes: u32, cpu: &str) {
    let uid = &world.get(TRAIN_JOB, "tune")["metadata"]["uid"];
    let owner = json!({"apiVersion": TRAIN_JOB.api_version, "kind": "TrainJob", "name": "tune", "uid": uid, "controller": true});
    let job =
        json!({"name": "node", "template": {"spec": {"parallelism": nodes, "template": {"spec": pod_spec(cpu)}}}});
    world.add(with(
        objects::named(JOB_SET.api_version, "JobSet", TEAM, "tune"),
        json!({
            "metadata": {"ownerReferences": [owner]},
            "spec": {"replicatedJobs": [job]},
            "status": {"replicatedJobsStatus": [{"name": "node", "active": 1, "ready": 1}]},
        }),
    ));
}

fn workloads_pod_spec(world: &World) -> &Value {
    &world.get(WORKLOAD, &workload_of(world, "tune"))["spec"]["podSets"][0]["template"]["spec"]
}

/// The replicated jobs in the last of its patches.
fn added(world: &World) -> &Value {
    let last = world.get(TRAIN_JOB, "tune")["spec"]["runtimePatches"].as_array().unwrap().last().unwrap();
    assert_eq!(last["manager"], "kueue.x-k8s.io/manager");
    &last["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
}

#[test]
fn its_patches_change_only_while_it_stays_suspended_and_inactive() {
    let mut world = plain();
    report(&mut world, json!({"active": 1}));
    hold_queue(&mut world, true);
    assert!(is_suspended(&world) && added(&world).is_array() && world.admitted().len() == 1);
    report(&mut world, json!({"active": 0}));
    assert!(added(&world).is_null() && world.admitted().is_empty());
    let changed_fields = |change: &Change| {
        let Change::Merge(patch) = change else { panic!("{change:?}") };
        patch["spec"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(",")
    };
    let writes: Vec<_> =
        world.writes.iter().filter(|it| it.kind == TRAIN_JOB).map(|it| changed_fields(&it.change)).collect();
    assert_eq!(writes, ["runtimePatches", "suspend", "suspend", "runtimePatches"]);
    assert_eq!(world.events.iter().filter(|event| event.reason == "Started").count(), 1);
}

#[test]
fn the_webhooks_entry_is_added_once() {
    let (mut job, add_defaults) = (train_job(json!({})), job_kind(TRAIN_JOB).unwrap().webhook_defaults);
    add_defaults(&mut job);
    add_defaults(&mut job);
    let entry = json!({"manager": "kueue.x-k8s.io/manager", "trainingRuntimeSpec": {"template": {"spec": {}}}});
    assert_eq!(job["spec"]["runtimePatches"], json!([entry]));
}

#[test]
fn it_keeps_its_own_tolerations_beside_the_flavors() {
    let own = json!({"tolerations": [{"key": "own", "operator": "Exists"}]});
    let later_patch = json!({"runtimePatches": [{"manager": "kueue.x-k8s.io/manager"}, patch(own.clone())]});
    for (pod_spec, spec) in [(with(pod_spec("1"), own), json!({})), (pod_spec("1"), later_patch)] {
        let world = started(runtime(json!({}), pod_spec), train_job(spec));
        let tolerations = added(&world)[0]["template"]["spec"]["template"]["spec"]["tolerations"].as_array().unwrap();
        assert_eq!(tolerations.iter().map(|it| &it["key"]).collect::<Vec<_>>(), ["own", "example.com/batch"]);
    }
}

#[test]
fn it_gives_its_quota_back_if_the_server_drops_its_patches() {
    let mut world = ample_world();
    world.put(runtime(json!({}), pod_spec("1")));
    world.put(train_job(json!({})));
    loop {
        world.deliver();
        let action = world.next_action().unwrap();
        if action.handle.kind == TRAIN_JOB && !action.handle.is_creation {
            world.engine.complete(action.handle, ActionResult::Wrote(Outcome::Unchanged), world.now);
            break;
        }
        let result = world.carry_out(action.request);
        world.engine.complete(action.handle, result, world.now);
    }
    world.pass_time(10);
    let finished = condition(world.get(WORKLOAD, &workload_of(&world, "tune")), "Finished");
    assert!(finished["message"].as_str().unwrap().contains("needs Trainer 2.2") && is_suspended(&world), "{finished}");
}

#[test]
fn it_waits_for_its_runtime_and_follows_it_while_it_is_pending() {
    let mut world = ample_world();
    hold_queue(&mut world, true);
    world.add(train_job(json!({})));
    let expected = "spec.runtimeRef names the TrainingRuntime tune-llama3.2-1b, which does not exist";
    assert!(world.events.iter().any(|event| event.message.ends_with(expected)) && world.all(WORKLOAD).count() == 0);
    world.add(runtime(json!({}), pod_spec("1")));
    let name = workload_of(&world, "tune");
    set_nodes(&mut world, 5);
    hold_queue(&mut world, false);
    assert_eq!((charges(&world, "tune"), workload_of(&world, "tune")), (json!([[5, {"cpu": "5"}]]), name));
}

#[test]
fn a_running_one_is_neither_restarted_nor_charged_less_when_its_runtime_changes_or_goes() {
    for is_job_set_seen in [true, false] {
        let mut world = plain();
        report(&mut world, json!({"active": 1, "ready": 1}));
        if is_job_set_seen {
            add_job_set(&mut world, 2, "1");
        }
        let before = world.get(WORKLOAD, &workload_of(&world, "tune")).clone();
        assert!(is_true(&before, "PodsReady"));
        set_nodes(&mut world, 8);
        set_nodes(&mut world, 1);
        world.delete(TRAINING_RUNTIME, "tune-llama3.2-1b");
        world.restart();
        world.pass_time(3600);
        assert!(!was_stopped(&world));
        assert_eq!(*world.get(WORKLOAD, &workload_of(&world, "tune")), before);
    }
}

#[test]
fn it_is_stopped_if_its_job_set_is_or_would_be_larger_than_its_workload() {
    for (nodes, cpu) in [(3, "1"), (2, "2")] {
        let mut world = plain();
        add_job_set(&mut world, nodes, cpu);
        assert!(is_suspended(&world));
    }
    let mut world = plain();
    set_nodes(&mut world, 3);
    assert!(was_stopped(&world) && charges(&world, "tune") == json!([[3, {"cpu": "3"}]]));
}

#[test]
fn it_is_left_alone_while_runtimes_cannot_be_listed() {
    let mut world = plain();
    world.admitter().set_unlisted_kinds(vec![TRAINING_RUNTIME]);
    world.delete(TRAINING_RUNTIME, "tune-llama3.2-1b");
    assert!(!was_stopped(&world));
    world.admitter().set_unlisted_kinds(Vec::new());
    world.pass_time(5);
    assert!(was_stopped(&world));
}

#[test]
fn patches_are_merged_in_the_order_that_kubernetes_gives() {
    let variables = |names: &[&str], value: &str| {
        names.iter().map(|name| json!({"name": name, "value": value})).collect::<Vec<_>>()
    };
    let mut own = pod_spec("1");
    own["containers"].as_array_mut().unwrap().push(json!({"name": "logs", "env": variables(&["A", "B", "C"], "old")}));
    let patch = patch(json!({"containers": [{"name": "logs", "env": variables(&["NEW", "B"], "new")}]}));
    let world = started(runtime(json!({}), own), train_job(json!({"runtimePatches": [patch]})));
    let expected = [("NEW", "new"), ("A", "old"), ("B", "new"), ("C", "old")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    assert_eq!(workloads_pod_spec(&world)["containers"][1]["env"], json!(expected));
}

#[test]
fn torchtune_and_flux_get_the_commands_that_trainer_gives_them() {
    let mut own = pod_spec("1");
    own["containers"][0]["command"] = json!(["tune", "run", "output_dir=/out", "epochs=1"]);
    let trainer = json!({"trainer": {"command": ["tune", "run"], "args": ["model.quantize_base=True"], "numNodes": 1}});
    let world = started(runtime(json!({"torch": {}}), own.clone()), train_job(trainer.clone()));
    let expected = [
        "tune",
        "run",
        "lora_finetune_single_device",
        "--config",
        "llama3_2/1B_qlora_single_device",
        "output_dir=/out",
    ];
    assert_eq!(workloads_pod_spec(&world)["containers"][0]["command"], json!(expected));

    let world = started(runtime(json!({"flux": {}}), own), train_job(trainer));
    let spec = workloads_pod_spec(&world);
    assert_eq!(spec["containers"][0]["command"][2], "tune run model.quantize_base=True");
    assert_eq!(spec["initContainers"][0]["volumeMounts"][1]["name"], "tune-flux-entrypoint");
}
