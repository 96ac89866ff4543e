//! Topology annotations on every kind of job: the request in the Workload, the webhook's denials, and the gate.

use berth_api::batch::JOB;
use berth_api::frameworks::*;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{ADMISSION_GATE, SUSPENDING_PARENT_ANNOTATION, TOPOLOGY_GATE};
use berth_api::meta::Kind;
use berth_core::json::items;
use berth_core::write::merged;
use berth_integrations::WebhookDecision;
use berth_testbed::objects::{QUEUE_LABEL, pod_template};

use crate::ancestors::under;
use crate::app_wrapper::injected;
use crate::jobs::{is_running, job, workload_of};
use crate::pod_groups::member;
use crate::single_pods::gated_pod;
use crate::topology::racks;
use crate::topology_failures::remove_node;
use crate::ungater::{destinations, held_world, on_nodes, place};
use crate::webhook::{Surroundings, assert_denied};
use crate::world::*;

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
const GROUP: &str = "kueue.x-k8s.io/podset-group-name";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn annotated(object: Value, annotations: &Value) -> Value {
    with(object, json!({"metadata": {"annotations": annotations}}))
}

fn template(annotations: &Value) -> Value {
    annotated(pod_template("1", "ready"), annotations)
}

fn queued(kind: Kind, spec: Value) -> Value {
    with(
        with_spec(kind.api_version, kind.name, TEAM, "a", spec),
        json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}),
    )
}

/// The Job `a`, of four pods.
fn job_with(annotations: &Value) -> Value {
    with(job("a", "1"), json!({"spec": {"parallelism": 4, "completions": 4, "template": template(annotations)}}))
}

fn runtime(annotations: &Value) -> Value {
    let job = json!({"name": "node", "template": {"spec": {"template": template(annotations)}}});
    let spec = json!({"template": {"spec": {"replicatedJobs": [job]}}});
    with_spec(TRAINING_RUNTIME.api_version, TRAINING_RUNTIME.name, TEAM, "runtime", spec)
}

/// A job of each family whose last pod set has these annotations, with the field that holds them and its index label.
fn jobs(annotations: &Value) -> Vec<(Kind, Value, &'static str, Option<&'static str>)> {
    let (template, plain) = (template(annotations), pod_template("1", "ready"));
    let replicated = json!([{"name": "w", "template": {"spec": {"template": template}}}]);
    let kubeflow = |field: &str| json!({"runPolicy": {"suspend": true}, field: {"Worker": {"template": template}}});
    let workers = json!([{"groupName": "w", "replicas": 1, "template": template}]);
    let cluster = json!({"headGroupSpec": {"template": plain}, "workerGroupSpecs": workers});
    let ray_job = json!({"shutdownAfterJobFinishes": true, "submissionMode": "HTTPMode", "rayClusterSpec": cluster});
    let ray_service = json!({"rayClusterConfig": with(cluster.clone(), json!({"suspend": true}))});
    let role = json!({"cores": 1, "memory": "1g"});
    let executor = with(role.clone(), json!({"instances": 1, "annotations": annotations}));
    let spark = json!({"mode": "cluster", "sparkVersion": "4.0.0", "driver": role, "executor": executor});
    let wrapped = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}});
    let runtime_ref = json!({"runtimeRef": {"kind": "TrainingRuntime", "name": "runtime"}});
    let (completion, replica) = (Some(COMPLETION_INDEX), Some("training.kubeflow.org/replica-index"));
    let jobs = [
        (JOB, json!({"template": template}), "spec.template.metadata.annotations", completion),
        (JOB_SET, json!({"replicatedJobs": replicated}), "spec.replicatedJobs[0].template.spec.template.", completion),
        (PYTORCH_JOB, kubeflow("pytorchReplicaSpecs"), "spec.pytorchReplicaSpecs.Worker.template.", replica),
        (MPI_JOB_V2, kubeflow("mpiReplicaSpecs"), "spec.mpiReplicaSpecs.Worker.template.", replica),
        (RAY_CLUSTER, cluster, "spec.workerGroupSpecs[0].template.", None),
        (RAY_JOB, ray_job, "spec.rayClusterSpec.workerGroupSpecs[0].template.", None),
        (RAY_SERVICE, ray_service, "spec.rayClusterConfig.workerGroupSpecs[0].template.", None),
        (SPARK_APPLICATION, spark, "spec.executor.annotations", None),
        (APP_WRAPPER, json!({"components": [{"template": wrapped}]}), "spec.components[0]", completion),
        (TRAIN_JOB, runtime_ref, "the replicated job node", completion),
    ];
    let suspended =
        |(kind, spec, field, label)| (kind, queued(kind, with(spec, json!({"suspend": true}))), field, label);
    jobs.into_iter().map(suspended).collect()
}

fn only_workload(world: &World) -> (String, &[Value]) {
    let all: Vec<_> = world.all(WORKLOAD).collect();
    assert_eq!(all.len(), 1);
    (all[0]["metadata"]["name"].as_str().unwrap().into(), items(&all[0]["spec"]["podSets"]))
}

fn request(world: &World) -> &Value {
    &only_workload(world).1.last().unwrap()["topologyRequest"]
}

/// Admits the only Workload with every pod set on the node `n1`, and returns how many pod sets it has.
fn place_all(world: &mut World) -> usize {
    let (name, pod_sets) = only_workload(world);
    let placement = |set: &Value| on_nodes(&[("n1", u32::try_from(set["count"].as_u64().unwrap()).unwrap())]);
    let placements: Vec<_> = pod_sets.iter().map(placement).collect();
    place(world, &name, &placements);
    world.run();
    placements.len()
}

fn deactivate(world: &mut World) {
    world.edit(WORKLOAD, &only_workload(world).0, json!({"spec": {"active": false}}));
}

/// How often a job's spec names the gate and the annotation `unconstrained`, apart from berth's record of its additions.
fn marks(job: &Value) -> [usize; 2] {
    [TOPOLOGY_GATE, UNCONSTRAINED].map(|key| job["spec"].to_string().matches(&format!("\"{key}\"")).count())
}

#[test]
fn a_job_is_placed_on_one_rack_and_its_pods_follow_their_ranks_and_the_replacement_of_a_node() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r2"), ("a3", "r2"), ("a4", "r2")]);
    let template = annotated(pod_template("2", "ready"), &json!({REQUIRED: "rack"}));
    world.add(with(job_with(&json!({})), json!({"spec": {"template": template}})));
    let add_pod = |world: &mut World, name: &str, index: u32| {
        let pod = with(objects::named("v1", "Pod", TEAM, name), world.get(JOB, "a")["spec"]["template"].clone());
        world.add(with(pod, json!({"metadata": {"labels": {COMPLETION_INDEX: index.to_string()}}})));
    };
    [("p", 3), ("q", 0), ("r", 2), ("s", 1)].into_iter().for_each(|(name, index)| add_pod(&mut world, name, index));
    assert_eq!(destinations(&world), "p:a3 q:a2 r:a3 s:a2");

    remove_node(&mut world, "a2");
    world.pass_time(5);
    assert_eq!(destinations(&world), "p:a3 r:a3");
    [("t", 0), ("u", 1)].into_iter().for_each(|(name, index)| add_pod(&mut world, name, index));
    assert_eq!(destinations(&world), "p:a3 r:a3 t:a4 u:a4");
    assert!(is_running(&world, "a") && world.evicted().is_empty());
}

#[test]
fn annotations_become_the_request() {
    let layers = json!([{"topology": "rack", "size": 4}, {"topology": "host", "size": 2}]);
    for (annotations, expected) in [
        (json!({REQUIRED: "rack"}), json!({"required": "rack"})),
        (json!({UNCONSTRAINED: "True"}), json!({"unconstrained": true})),
        (json!({UNCONSTRAINED: "false"}), json!({})),
        (
            json!({PREFERRED: "block", SLICE_LEVEL: "rack", SLICE_SIZE: "2"}),
            json!({"preferred": "block", "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2}),
        ),
        (json!({LAYERS: layers.to_string()}), json!({"podsetSliceRequiredTopologyConstraints": layers})),
    ] {
        let mut world = World::new("4", json!({}));
        world.add(job_with(&annotations));
        assert_eq!(*request(&world), with(json!({"podIndexLabel": COMPLETION_INDEX}), expected.clone()));
        assert_eq!(is_running(&world, "a"), expected == json!({}), "the flavor has no topology: {annotations}");
    }
}

#[test]
fn every_kind_asks_and_is_gated_at_its_start_and_is_as_before_once_it_has_stopped() {
    let annotations = json!({REQUIRED: "rack"});
    for (kind, job, _, index_label) in jobs(&annotations) {
        let mut world = held_world();
        world.put(runtime(&annotations));
        world.add(job);
        let asked = [&request(&world)["required"], &request(&world)["podIndexLabel"]];
        assert_eq!(json!(asked), json!(["rack", index_label]), "{}", kind.name);
        let pod_sets = place_all(&mut world);
        assert_eq!(marks(world.get(kind, "a")), [pod_sets, pod_sets - 1], "{}", world.get(kind, "a"));
        world.restart();
        world.pass_time(60);
        assert_eq!(world.admitted().len(), 1, "{}", kind.name);
        deactivate(&mut world);
        assert_eq!(marks(world.get(kind, "a")), [0, 0], "{}", world.get(kind, "a"));
        assert!(
            !world.events.iter().any(|event| event.reason.ends_with("edWorkload") && event.reason != "CreatedWorkload")
        );
    }
}

#[test]
fn every_kind_is_denied_with_the_field_or_else_waits_with_that_reason() {
    let annotations = json!({SLICE_SIZE: "1"});
    for (kind, job, field, _) in jobs(&annotations) {
        let webhook = Surroundings { objects: vec![runtime(&annotations)], ..Surroundings::default() };
        let why = webhook.create(&job).unwrap_err();
        assert!(why.contains(field) && why.contains(SLICE_LEVEL), "{}: {why}", kind.name);
        let relabelled = with(job.clone(), json!({"metadata": {"labels": {"team": "b"}}}));
        assert!(webhook.admit(&job, &relabelled).is_ok(), "a stored fault blocks no other change");

        let mut world = World::new("100", json!({}));
        world.put(runtime(&annotations));
        world.add(job);
        assert!(world.why(&only_workload(&world).0).contains(&why), "{}", world.why(&only_workload(&world).0));
    }
}

#[test]
fn each_bad_annotation_is_denied() {
    let layers = |layers: &[(&str, i32)]| {
        let layers: Vec<_> = layers.iter().map(|(level, size)| json!({"topology": level, "size": size})).collect();
        json!({LAYERS: json!(layers).to_string()})
    };
    for (annotations, expected) in [
        (json!({REQUIRED: "rack", PREFERRED: "rack"}), "cannot be set together"),
        (json!({PREFERRED: "rack", UNCONSTRAINED: "false"}), "cannot be set together"),
        (json!({REQUIRED: "a rack"}), "no label key"),
        (json!({PREFERRED: ""}), "no label key"),
        (json!({UNCONSTRAINED: "yes"}), "not true or false"),
        (json!({SLICE_LEVEL: "rack"}), "podset-slice-size is not"),
        (json!({SLICE_LEVEL: "rack", SLICE_SIZE: "0"}), "not a positive number"),
        (json!({SLICE_LEVEL: "rack", SLICE_SIZE: "5"}), "has only 4"),
        (with(layers(&[("rack", 2)]), json!({SLICE_LEVEL: "rack", SLICE_SIZE: "2"})), "cannot be set together"),
        (json!({LAYERS: "rack"}), "not a JSON list"),
        (layers(&[]), "has 0 entries"),
        (layers(&[("a", 1), ("b", 1), ("c", 1), ("d", 1)]), "has 4 entries"),
        (layers(&[("rack", 8)]), "has only 4"),
        (layers(&[("rack", 4), ("host", 0)]), "not a positive number"),
        (layers(&[("rack", 4), ("rack", 2)]), "the level rack twice"),
        (layers(&[("rack", 4), ("host", 3)]), "does not divide the 4"),
        (json!({GROUP: "g"}), "needs"),
        (json!({GROUP: "7", REQUIRED: "rack"}), "cannot be a number"),
        (json!({GROUP: "g", REQUIRED: "rack", SLICE_LEVEL: "rack", SLICE_SIZE: "2"}), "cannot be set together"),
        (json!({GROUP: "g", REQUIRED: "rack"}), "exactly 2 pod sets, and it has 1"),
    ] {
        assert_denied(Surroundings::default().create(&job_with(&annotations)), expected);
    }
}

#[test]
fn a_group_has_one_leader_and_one_level() {
    let group = |masters: u32, mode: &str| {
        let role = |replicas, mode: &str| json!({"replicas": replicas, "template": template(&json!({GROUP: "g", mode: "rack"}))});
        let roles = json!({"Master": role(masters, mode), "Worker": role(3, REQUIRED)});
        Surroundings::default().create(&queued(PYTORCH_JOB, json!({"pytorchReplicaSpecs": roles})))
    };
    assert_denied(group(2, REQUIRED), "have 2 and 3 pods");
    assert_denied(group(1, PREFERRED), "its pod sets differ");
    let mut world = held_world();
    world.add(group(1, REQUIRED).unwrap());
    assert_eq!(request(&world)["podSetGroupName"], "g");
}

#[test]
fn pods_that_do_not_divide_into_slices_get_a_warning_and_a_reason() {
    let job = job_with(&json!({SLICE_LEVEL: "rack", SLICE_SIZE: "3"}));
    let WebhookDecision::Allow { warnings, .. } = Surroundings::default().decide(&Value::Null, &job) else { panic!() };
    assert_eq!(warnings, ["It will not start. In pod set main, 4 pods cannot be divided into slices of 3"]);
    let mut world = World::new("4", json!({}));
    world.add(job);
    assert!(!is_running(&world, "a"));
}

#[test]
fn a_changed_annotation_updates_a_waiting_workload_and_restarts_no_job() {
    let annotations = |annotations: Value| json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    let mut world = held_world();
    world.add(job_with(&json!({REQUIRED: "a rack"})));
    for level in ["rack", "block"] {
        world.edit(JOB, "a", annotations(json!({REQUIRED: level})));
        assert_eq!(request(&world)["required"], level);
    }
    place_all(&mut world);
    world.edit(JOB, "a", annotations(json!({REQUIRED: "rack"})));
    assert!(is_running(&world, "a") && request(&world)["required"] == "block");
    deactivate(&mut world);
    assert_eq!(request(&world)["required"], "rack");
}

#[test]
fn a_prebuilt_workload_keeps_its_own_request() {
    let mut world = held_world();
    let pod_set = json!({"name": "main", "count": 4, "topologyRequest": {"required": "rack"}});
    world.add(sized("mine", "1", pod_set));
    world.add(with(
        job_with(&json!({})),
        json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": "mine"}}}),
    ));
    place_all(&mut world);
    assert!(is_running(&world, "a"));
    assert_eq!(marks(world.get(JOB, "a")), [1, 1]);
}

#[test]
fn a_placed_job_that_kueue_started_runs_on_and_loses_its_gate_when_it_stops() {
    let mut world = held_world();
    let original = job_with(&json!({}));
    world.add(original.clone());
    place_all(&mut world);
    let unrecorded = json!({"metadata": {"annotations": {"berth.dev/added-at-start": null}}});
    world.change(JOB, "a", json!({"spec": {"template": unrecorded}}));
    world.restart();
    world.pass_time(60);
    assert!(is_running(&world, "a"));
    assert_eq!(marks(world.get(JOB, "a")), [1, 1]);
    deactivate(&mut world);
    assert_eq!(world.get(JOB, "a")["spec"]["template"], original["spec"]["template"]);
}

#[test]
fn the_submitter_of_a_wrapped_ray_job_is_gated_by_the_webhook() {
    let submitter = template(&json!({REQUIRED: "rack"}));
    let spec = json!({"rayClusterSpec": {"headGroupSpec": {"template": template(&json!({}))}}, "submitterPodTemplate": submitter});
    let component = json!({"template": {"apiVersion": "ray.io/v1", "kind": "RayJob", "spec": spec}});
    let wrapper = queued(APP_WRAPPER, json!({"components": [component]}));
    let mut world = held_world();
    world.add(wrapper);
    place_all(&mut world);
    let stored = world.get(APP_WRAPPER, "a");
    let head = injected(template(&json!({})), &stored["spec"]["components"][0]["podSetInfos"][0]);
    let spec = with(spec, json!({"rayClusterSpec": {"headGroupSpec": {"template": head}}}));
    let around = Surroundings { objects: vec![stored.clone()], is_from_controller: true, ..Surroundings::default() };
    let created = around.create(&under(stored, with_spec("ray.io/v1", "RayJob", TEAM, "sweep", spec))).unwrap();
    assert_eq!(created["spec"]["submitterPodTemplate"]["spec"]["schedulingGates"], json!([{"name": TOPOLOGY_GATE}]));
}

#[test]
fn what_cannot_be_gated_is_refused() {
    let (_, spark, ..) = jobs(&json!({})).into_iter().find(|(kind, ..)| *kind == SPARK_APPLICATION).unwrap();
    let mut world = held_world();
    world.add(with(spark, json!({"spec": {"sparkVersion": "2.4.8"}})));
    place_all(&mut world);
    assert_eq!(world.state(&only_workload(&world).0, "Finished"), "True/FailedToStart");
}

#[test]
fn gated_pods_that_a_finished_job_leaves_keep_no_quota() {
    let (_, job, ..) = jobs(&json!({})).into_iter().find(|(kind, ..)| *kind == PYTORCH_JOB).unwrap();
    let mut world = held_world();
    world.add(job);
    place_all(&mut world);
    let template = world.get(PYTORCH_JOB, "a")["spec"]["pytorchReplicaSpecs"]["Worker"]["template"].clone();
    for name in ["p", "q"] {
        world.add(with(objects::named("v1", "Pod", TEAM, name), template.clone()));
    }
    world.edit(PYTORCH_JOB, "a", json!({"status": {"conditions": [world.true_condition("Failed", "Why")]}}));
    assert_eq!(world.admitted().len(), 1);
    world.edit(POD, "p", json!({"status": {"phase": "Failed"}}));
    assert_eq!(destinations(&world), "q:gated");
    assert_eq!(world.state(&workload_of(&world, "a"), "Finished"), "True/Failed");
}

#[test]
fn the_pods_of_a_placed_group_keep_the_topology_gate_until_they_have_their_leaves() {
    let mut world = held_world();
    for (name, index) in [("a", "1"), ("b", "0")] {
        let labels = json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-pod-index": index}}});
        world.add(annotated(with(member(name, 2), labels), &json!({REQUIRED: "a rack"})));
    }
    for name in ["a", "b"] {
        world.edit(POD, name, annotated(json!({}), &json!({REQUIRED: "rack"})));
    }
    assert_eq!(*request(&world), json!({"required": "rack", "podIndexLabel": "kueue.x-k8s.io/pod-group-pod-index"}));
    place(&mut world, "gang", &[on_nodes(&[("n1", 1), ("n2", 1)])]);
    world.run();
    assert_eq!(destinations(&world), "a:n2 b:n1");
    assert!(world.all(POD).all(|pod| pod["spec"]["schedulingGates"].is_null()));
}

#[test]
fn a_single_pod_is_checked_and_placed_unless_it_lacks_the_topology_gate() {
    let pod = |annotations: Value| annotated(gated_pod("a", "1"), &annotations);
    assert_denied(Surroundings::default().create(&pod(json!({UNCONSTRAINED: "yes"}))), "in metadata.annotations");
    let mut world = World::new("1", json!({}));
    world.add(pod(json!({UNCONSTRAINED: "yes"})));
    assert!(world.why(&only_workload(&world).0).contains("not true or false"));

    for gates in [json!([{"name": ADMISSION_GATE}, {"name": TOPOLOGY_GATE}]), json!([{"name": ADMISSION_GATE}])] {
        let mut world = held_world();
        world.add(with(pod(json!({PREFERRED: "rack"})), json!({"spec": {"schedulingGates": gates}})));
        assert_eq!(request(&world)["preferred"], "rack");
        place_all(&mut world);
        match items(&gates).len() {
            2 => assert_eq!(destinations(&world), "a:n1"),
            _ => assert_eq!(world.get(POD, "a")["spec"]["schedulingGates"], gates),
        }
    }
}

#[test]
fn sets_are_checked_and_a_leader_has_no_index_label() {
    let group = |leader: Value, worker: Value| {
        let group = json!({"size": 3, "leaderTemplate": template(&leader), "workerTemplate": template(&worker)});
        queued(LEADER_WORKER_SET, json!({"leaderWorkerTemplate": group}))
    };
    let (webhook, in_group) = (Surroundings::default(), json!({GROUP: "g", REQUIRED: "rack"}));
    assert_denied(webhook.create(&group(json!({}), in_group.clone())), "workerTemplate.metadata.annotations");
    for kind in [DEPLOYMENT, STATEFUL_SET] {
        let set = queued(kind, json!({"template": template(&json!({REQUIRED: "a rack"}))}));
        assert_denied(webhook.create(&set), "spec.template.metadata.annotations");
    }
    let mut world = held_world();
    world.add(webhook.create(&group(in_group.clone(), in_group)).unwrap());
    let requests: Vec<_> = only_workload(&world).1.iter().map(|set| &set["topologyRequest"]).collect();
    let of_leader = json!({"required": "rack", "podSetGroupName": "g"});
    let of_workers = with(of_leader.clone(), json!({"podIndexLabel": "leaderworkerset.sigs.k8s.io/worker-index"}));
    assert_eq!(requests, [&of_leader, &of_workers]);
}

#[test]
fn a_stateful_set_is_placed_by_ordinal_and_a_further_pod_does_not_leave_a_required_domain() {
    for (mode, workloads) in [(REQUIRED, 1), (PREFERRED, 2)] {
        let template = template(&json!({mode: "rack", SUSPENDING_PARENT_ANNOTATION: "statefulset"}));
        let mut world = held_world();
        world.add(queued(STATEFUL_SET, json!({"replicas": 2, "template": template})));
        let (name, _) = only_workload(&world);
        place(&mut world, &name, &[on_nodes(&[("n1", 1), ("n2", 1)])]);
        let uid = world.get(STATEFUL_SET, "a")["metadata"]["uid"].clone();
        let pod = |ordinal: u32| {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "a", "uid": uid, "controller": true});
            let own = json!({
                "metadata": {"ownerReferences": [owner], "labels": {"apps.kubernetes.io/pod-index": ordinal.to_string()}},
                "spec": {"schedulingGates": [{"name": ADMISSION_GATE}, {"name": TOPOLOGY_GATE}]},
            });
            merged(with(objects::named("v1", "Pod", TEAM, &format!("a-{ordinal}")), template.clone()), &own)
        };
        [1, 0].into_iter().for_each(|ordinal| world.add(pod(ordinal)));
        world.edit(STATEFUL_SET, "a", json!({"spec": {"replicas": 3}}));
        world.add(pod(2));
        world.pass_time(60);
        assert_eq!(
            (destinations(&world).as_str(), world.all(WORKLOAD).count()),
            ("a-0:n1 a-1:n2 a-2:gated", workloads)
        );
        assert_eq!(world.events.iter().any(|it| it.message.contains("topology annotations keep it")), mode == REQUIRED);
    }
}
