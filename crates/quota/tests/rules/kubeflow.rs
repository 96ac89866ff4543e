//! Kubeflow's kinds, most rules of which are shown on a PyTorchJob. The tests play the operator, by setting status.

use berth_api::Verbatim;
use berth_api::batch::JOB;
use berth_api::frameworks::{PYTORCH_JOB, TF_JOB};
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_integrations::WebhookDecision;
use berth_quota_rules::{Settings, Simulation};

use crate::jobs::{is_running, job, workload_of};
use crate::pods::pod;
use crate::webhook::{Surroundings, assert_denied};
use crate::world::*;

/// A master and two workers of one CPU each, created suspended.
fn train() -> Value {
    with(objects::queued_pytorch_job(TEAM, "train"), json!({"spec": {"runPolicy": {"suspend": true}}}))
}

fn is_suspended(world: &World) -> bool {
    world.get(PYTORCH_JOB, "train")["spec"]["runPolicy"]["suspend"] == true
}

#[test]
fn an_evicted_one_is_restored_and_keeps_its_quota_until_its_operator_and_its_pods_have_stopped() {
    let mut world = World::new("3", json!({}));
    world.add(train());
    let name = workload_of(&world, "train");
    assert_eq!((is_suspended(&world), world.state(&name, "PodsReady").as_str()), (false, "False/WaitForStart"));
    world.add(pod("train-master-0", &name));
    let running =
        json!({"conditions": [world.true_condition("Running", "Why")], "replicaStatuses": {"Master": {"active": 1}}});
    world.edit(PYTORCH_JOB, "train", json!({"status": running}));
    assert_eq!(world.state(&name, "PodsReady"), "True/Started");

    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    assert!(is_suspended(&world));
    for role in ["Master", "Worker"] {
        let template = |job: &Value| job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"].clone();
        assert_eq!(template(world.get(PYTORCH_JOB, "train")), template(&train()));
    }
    assert!(!world.get(PYTORCH_JOB, "train").to_string().contains("kueue.x-k8s.io/podset"));
    assert_eq!(world.reserved(), "3");
    world.edit(PYTORCH_JOB, "train", json!({"status": {"replicaStatuses": {"Master": {"active": 0}}}}));
    assert_eq!(world.reserved(), "3");
    world.edit(POD, "train-master-0", json!({"status": {"phase": "Failed"}}));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn pods_that_a_failed_one_leaves_running_stay_charged_and_nobody_waits_to_preempt_them() {
    for (policy, is_charged) in [(Value::Null, true), (json!("None"), true), (json!("Running"), false)] {
        let mut world = World::new("3", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        world.add(with(train(), json!({"spec": {"runPolicy": {"cleanPodPolicy": policy}}})));
        let name = workload_of(&world, "train");
        world.add(pod("train-worker-0", &name));
        let failed = json!({"conditions": [world.true_condition("Failed", "Why")], "completionTime": world.time(0)});
        world.edit(PYTORCH_JOB, "train", json!({"status": failed}));
        world.add(job("next", "3"));
        world.pass_time(3600);
        assert_eq!(is_running(&world, "next"), !is_charged, "{policy}");
        if is_charged {
            assert!(world.events.iter().any(|event| event.reason == "OrphanedPods"));
            world.add(ranked("urgent", "3", "main", 9));
            assert!(world.why("urgent").starts_with("Short of quota"), "{}", world.why("urgent"));
            let objects: Vec<_> =
                world.objects.iter().map(|((kind, _), it)| (*kind, Verbatim::new(&it.to_string()).unwrap())).collect();
            let mut simulation =
                Simulation::new(Settings::default(), objects.iter().map(|(kind, it)| (*kind, it)), world.now);
            simulation.run().unwrap();
            assert!(simulation.forecasts().is_empty(), "the plugin must not expect the quota back");
            world.delete(WORKLOAD, "urgent");
            world.edit(POD, "train-worker-0", json!({"status": {"phase": "Failed"}}));
        }
        assert_eq!(
            (world.state(&name, "Finished").as_str(), &world.get(JOB, "next")["spec"]["suspend"]),
            ("True/Failed", &json!(false))
        );
    }
}

#[test]
fn a_role_is_charged_in_any_case_and_an_unknown_one_is_refused() {
    let with_role = |role: &str| {
        let mut job = train();
        let roles = job["spec"]["pytorchReplicaSpecs"].as_object_mut().unwrap();
        let worker = roles.remove("Worker").unwrap();
        roles.insert(role.into(), worker);
        let mut world = World::new("3", json!({}));
        world.add(job);
        world
    };
    let mut world = with_role("WORKER");
    let labels =
        &world.get(PYTORCH_JOB, "train")["spec"]["pytorchReplicaSpecs"]["WORKER"]["template"]["metadata"]["labels"];
    assert_eq!(labels["kueue.x-k8s.io/podset"], "worker");
    assert_eq!(world.reserved(), "3");
    for role in ["Evaluator", "master"] {
        let world = with_role(role);
        let why = world.why(&workload_of(&world, "train"));
        assert!(
            is_suspended(&world) && why.starts_with(&format!("Invalid: pytorchReplicaSpecs has {role:?}")),
            "{why}"
        );
    }
}

#[test]
fn a_spec_that_cannot_be_counted_stops_a_running_one_and_is_named_on_its_workload_and_by_the_webhook() {
    let template = objects::pod_template("1", "ready");
    for (roles, expected) in [
        (json!({"Chief/1": {"replicas": 5, "template": template}}), "pytorchReplicaSpecs has \"Chief/1\""),
        (
            json!({"Master": {"replicas": -1}, "Worker": {"replicas": 20}}),
            "pytorchReplicaSpecs.Master.replicas must be",
        ),
        (json!({"Worker": {"template": null}}), "pod set worker has no pod template"),
    ] {
        let (mut world, patch) = (World::new("30", json!({})), json!({"spec": {"pytorchReplicaSpecs": roles}}));
        world.add(train());
        world.edit(PYTORCH_JOB, "train", patch.clone());
        world.pass_time(5);
        let why = world.why(&workload_of(&world, "train"));
        assert!(is_suspended(&world) && why.starts_with(&format!("Invalid: {expected}")), "{why}");
        let created = berth_core::write::merged(train(), &patch);
        let decision = Surroundings::default().decide(&Value::Null, &created);
        assert!(matches!(&decision, WebhookDecision::Deny(why) if why.starts_with(expected)), "{decision:?}");
    }
}

#[test]
fn the_webhook_suspends_it_whether_or_not_it_has_a_run_policy() {
    for (spec, path, value) in [
        (json!({}), "/spec/runPolicy", json!({"suspend": true})),
        (json!({"runPolicy": null}), "/spec/runPolicy", json!({"suspend": true})),
        (json!({"runPolicy": {"backoffLimit": 3}}), "/spec/runPolicy/suspend", json!(true)),
        (json!({"runPolicy": {"suspend": false}}), "/spec/runPolicy/suspend", json!(true)),
    ] {
        let (around, job) = (Surroundings::default(), objects::queued_pytorch_job(TEAM, "train"));
        let job = with(job, json!({"spec": spec}));
        let patch = vec![json!({"op": "add", "path": path, "value": value})];
        assert_eq!(around.decide(&Value::Null, &job), WebhookDecision::Allow { patch, warnings: Vec::new() });
        let decision = around.validate(&Value::Null, &job);
        assert!(matches!(decision, WebhookDecision::Deny(why) if why.ends_with("set spec.runPolicy.suspend to true")));
    }
}

#[test]
fn one_with_no_known_role_is_stopped_and_told_why_in_an_event() {
    let mut world = World::new("3", json!({}));
    world.add(train());
    let roles = json!({"Master": null, "Worker": null});
    world.edit(PYTORCH_JOB, "train", json!({"spec": {"pytorchReplicaSpecs": roles}}));
    world.pass_time(5);
    assert!(is_suspended(&world) && world.all(WORKLOAD).next().is_none());
    assert!(world.events.iter().any(|it| it.message.contains("pytorchReplicaSpecs has none of the roles Master")));
}

#[test]
fn a_tf_job_is_charged_for_a_role_in_lower_case() {
    let role = |replicas| json!({"replicas": replicas, "template": objects::pod_template("1", "ready")});
    let spec = json!({"runPolicy": {"suspend": true}, "tfReplicaSpecs": {"worker": role(3), "Ps": role(1)}});
    let mut world = World::new("9", json!({}));
    let label = json!({"metadata": {"labels": {objects::QUEUE_LABEL: "main"}}});
    world.add(with(with_spec(TF_JOB.api_version, "TFJob", TEAM, "train", spec), label));
    assert_eq!(world.reserved(), "4");
    let pod_sets = &world.get(WORKLOAD, &workload_of(&world, "train"))["spec"]["podSets"];
    assert_eq!([&pod_sets[0]["name"], &pod_sets[1]["name"]], ["ps", "worker"]);
    assert_eq!(pod_sets[1]["topologyRequest"], json!({"podIndexLabel": "training.kubeflow.org/replica-index"}));
}

/// An MPIJob in the LocalQueue `main`, as its author submits it.
fn mpi_job(api_version: &str) -> Value {
    let role = json!({"template": objects::pod_template("1", "ready")});
    let job =
        with_spec(api_version, "MPIJob", TEAM, "pi", json!({"mpiReplicaSpecs": {"Launcher": role, "Worker": role}}));
    with(job, json!({"metadata": {"labels": {objects::QUEUE_LABEL: "main"}}}))
}

#[test]
fn the_mpi_operators_job_is_suspended_and_the_training_operators_is_denied() {
    let create = |api_version| Surroundings::default().create(&mpi_job(api_version));
    assert_eq!(create("kubeflow.org/v2beta1").unwrap()["spec"]["runPolicy"]["suspend"], true);
    assert_denied(create("kubeflow.org/v1"), "does not queue the kind MPIJob of kubeflow.org/v1");
}

#[test]
fn the_workers_of_an_mpi_job_whose_launcher_works_too_are_numbered_from_one() {
    for (works, offset) in [(true, json!("1")), (false, Value::Null)] {
        let job = with(mpi_job("kubeflow.org/v2beta1"), json!({"spec": {"runLauncherAsWorker": works}}));
        let stored = Surroundings::default().create(&job).unwrap();
        let annotations = &stored["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["metadata"]["annotations"];
        assert_eq!(annotations["kueue.x-k8s.io/pod-index-offset"], offset);
    }
}

#[test]
fn a_fractional_quantity_is_stored_as_a_string_which_the_crd_takes() {
    let pointer = "/spec/mpiReplicaSpecs/Worker/template/spec/containers/0/resources";
    let mut job = mpi_job("kubeflow.org/v2beta1");
    *job.pointer_mut(pointer).unwrap() = json!({"requests": {"cpu": 0.5, "memory": 1024}, "limits": {"cpu": 1.5}});
    let stored = Surroundings::default().create(&job).unwrap();
    let expected = json!({"requests": {"cpu": "0.5", "memory": 1024}, "limits": {"cpu": "1.5"}});
    assert_eq!(stored.pointer(pointer), Some(&expected));
}
