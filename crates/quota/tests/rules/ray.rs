//! RayClusters, RayJobs and RayServices. The tests play KubeRay, by setting status and making clusters.

use berth_api::frameworks::{APP_WRAPPER, RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::Kind;
use berth_core::write::merged;
use berth_testbed::objects::{QUEUE_LABEL, pod_template};

use crate::ancestors::under;
use crate::app_wrapper::{injected, wrapper};
use crate::jobs::workload_of;
use crate::pods::pod;
use crate::spark::as_made_by_kueue;
use crate::ungater::on_nodes;
use crate::webhook::{Surroundings, assert_denied, label};
use crate::world::*;

/// A head and one worker group, whose pods request one CPU each.
fn cluster_spec(group: Value) -> Value {
    let group = with(json!({"groupName": "workers", "template": pod_template("1", "ready")}), group);
    json!({"headGroupSpec": {"template": pod_template("1", "ready")}, "workerGroupSpecs": [group]})
}

fn queued(kind: Kind, name: &str, spec: Value) -> Value {
    let label = json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}});
    with(with_spec(kind.api_version, kind.name, TEAM, name, spec), label)
}

fn cluster(group: Value) -> Value {
    queued(RAY_CLUSTER, "lab", with(cluster_spec(group), json!({"suspend": true})))
}

/// A RayJob that requests two CPUs, and half a CPU for its submitter.
fn ray_job(spec: Value) -> Value {
    let cluster = cluster_spec(json!({"replicas": 1}));
    queued(
        RAY_JOB,
        "sweep",
        with(json!({"suspend": true, "shutdownAfterJobFinishes": true, "rayClusterSpec": cluster}), spec),
    )
}

/// The cluster that KubeRay makes from a field of its parent's spec as that is now.
fn child(world: &World, (kind, parent, field): (Kind, &str, &str), name: &str) -> Value {
    let stored = world.get(kind, parent);
    let uid = &stored["metadata"]["uid"];
    let owner =
        json!({"apiVersion": kind.api_version, "kind": kind.name, "name": parent, "uid": uid, "controller": true});
    with(queued(RAY_CLUSTER, name, stored["spec"][field].clone()), json!({"metadata": {"ownerReferences": [owner]}}))
}

/// With the queue `main`, which has so many CPUs and ample memory.
pub(crate) fn world_with(cpu: &str) -> World {
    World::new(cpu, quota(cpu))
}

fn quota(cpu: &str) -> Value {
    let resources = json!([{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}]);
    let flavors = json!([{"name": "default", "resources": resources}]);
    json!({"resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]})
}

fn runs(world: &World, kind: Kind, name: &str) -> bool {
    let job = world.get(kind, name);
    job.is_object() && job["spec"]["suspend"] != true
}

fn drain(world: &mut World) {
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
}

#[test]
fn a_group_is_charged_for_the_pods_that_kuberay_runs() {
    for (group, cpu) in [
        (json!({"minReplicas": 3}), "4"),
        (json!({"replicas": 9, "maxReplicas": 2, "numOfHosts": 4}), "9"),
        (json!({"replicas": 5, "minReplicas": 3, "suspend": true}), "1"),
        (json!({}), "1"),
    ] {
        let mut world = world_with("20");
        world.add(cluster(group.clone()));
        assert_eq!(world.reserved(), cpu, "{group}");
    }
}

#[test]
fn a_running_cluster_whose_minimum_is_raised_is_charged_anew() {
    let mut world = world_with("20");
    world.add(cluster(json!({"replicas": 1})));
    let mut groups = world.get(RAY_CLUSTER, "lab")["spec"]["workerGroupSpecs"].clone();
    groups[0]["minReplicas"] = json!(6);
    world.edit(RAY_CLUSTER, "lab", json!({"spec": {"workerGroupSpecs": groups}}));
    assert_eq!(world.reserved(), "7");
}

#[test]
fn a_cluster_that_kueue_started_runs_on_as_it_was_found_and_is_charged_anew_if_it_grows() {
    for found in [1, 3] {
        let mut world = world_with("20");
        world.add(cluster(json!({"replicas": 1, "minReplicas": found})));
        as_made_by_kueue(&mut world, "lab", |pod_sets| pod_sets[1]["count"] = json!(1));
        assert!(
            world.reserved() == "2"
                && !world.events.iter().any(|event| ["Stopped", "Suspended"].contains(&&*event.reason))
        );
        let mut groups = world.get(RAY_CLUSTER, "lab")["spec"]["workerGroupSpecs"].clone();
        groups[0]["minReplicas"] = json!(6);
        world.change(RAY_CLUSTER, "lab", json!({"spec": {"workerGroupSpecs": groups}}));
        world.restart();
        assert_eq!(world.reserved(), "7", "{found}");
    }
}

#[test]
fn a_fault_tolerant_head_with_only_limits_is_charged_those_and_has_kueues_container() {
    let container = json!({"name": "head", "resources": {"limits": {"cpu": 4, "memory": "1Gi"}}});
    let head = json!({"template": {"spec": {"containers": [container]}}});
    let spec = json!({"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}, "headGroupSpec": head});
    let mut world = world_with("20");
    world.add(with(cluster(json!({})), json!({"spec": spec})));
    let name = workload_of(&world, "lab");
    assert_eq!(world.given(&name)["resourceUsage"], json!({"cpu": "4", "memory": "1Gi"}));
    let declared = &world.get(WORKLOAD, &name)["spec"]["podSets"][0]["template"]["spec"]["containers"][0];
    assert_eq!(declared["resources"]["requests"], json!({"cpu": "200m", "memory": "256Mi"}));
    assert_eq!(world.get(RAY_CLUSTER, "lab")["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0], container);
}

#[test]
fn a_cluster_that_cannot_be_counted_is_stopped_and_told_which_field_is_wrong() {
    let groups = |group| json!({"workerGroupSpecs": cluster_spec(group)["workerGroupSpecs"]});
    let many: Vec<_> =
        (0..18).map(|n| groups(json!({"groupName": format!("g{n}")}))["workerGroupSpecs"][0].take()).collect();
    for (spec, expected) in [
        (groups(json!({"groupName": "gpu_workers"})), "spec.workerGroupSpecs[].groupName gives the pod set name"),
        (groups(json!({"groupName": "Head"})), "spec.workerGroupSpecs[].groupName gives two pod sets the name"),
        (groups(json!({"numOfHosts": -1})), "spec.workerGroupSpecs[0].numOfHosts must be 0 or more"),
        (json!({"workerGroupSpecs": many}), "it has 19 pod sets"),
        (json!({"enableInTreeAutoscaling": true}), "spec.enableInTreeAutoscaling would let"),
        (json!({"headGroupSpec": {"template": {"spec": 7}}}), "spec.headGroupSpec.template has no container"),
    ] {
        let mut world = world_with("20");
        world.add(cluster(json!({})));
        assert!(runs(&world, RAY_CLUSTER, "lab"));
        world.edit(RAY_CLUSTER, "lab", json!({"spec": spec}));
        world.pass_time(5);
        let of_workloads = world.all(WORKLOAD).map(|it| condition(it, "QuotaReserved")["message"].to_string());
        let said: Vec<_> = world.events.iter().map(|it| it.message.to_string()).chain(of_workloads).collect();
        assert!(said.iter().any(|it| it.contains(expected)), "{expected}: {said:#?}");
        assert!(!runs(&world, RAY_CLUSTER, "lab") && world.admitted().is_empty(), "{expected}");
    }
}

#[test]
fn an_evicted_cluster_keeps_its_quota_until_it_is_suspended() {
    let mut world = world_with("2");
    world.add(cluster(json!({"replicas": 1})));
    world.edit(RAY_CLUSTER, "lab", json!({"status": {"state": "ready"}}));
    assert_eq!(world.state(&workload_of(&world, "lab"), "PodsReady"), "True/Started");
    drain(&mut world);
    let suspending = json!({"state": null, "conditions": [world.true_condition("RayClusterSuspending", "Why")]});
    world.edit(RAY_CLUSTER, "lab", json!({"status": suspending}));
    world.pass_time(3600);
    assert_eq!(world.reserved(), "2");
    let suspended = json!({"state": "suspended", "conditions": [world.true_condition("RayClusterSuspended", "Why")]});
    world.edit(RAY_CLUSTER, "lab", json!({"status": suspended}));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn an_evicted_ray_job_keeps_the_submitter_that_it_was_given_and_starts_again() {
    let mut world = world_with("3");
    world.add(ray_job(json!({})));
    world.edit(RAY_JOB, "sweep", json!({"status": {"jobDeploymentStatus": "Running"}}));
    drain(&mut world);
    let stopped = world.get(RAY_JOB, "sweep");
    assert_eq!(stopped["spec"]["submitterPodTemplate"]["spec"]["containers"][0]["image"], "trainer:1");
    assert!(!stopped.to_string().contains("kueue.x-k8s.io/podset"));
    assert_eq!(world.reserved(), "2500m");
    world.edit(RAY_JOB, "sweep", json!({"status": {"jobDeploymentStatus": "Suspended"}}));
    assert_eq!(world.reserved(), "0");
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "None"}}));
    assert!(runs(&world, RAY_JOB, "sweep"));
}

#[test]
fn a_finished_ray_job_keeps_its_cluster_and_its_quota_until_the_pods_have_ended() {
    let mut world = world_with("3");
    world.add(ray_job(json!({"ttlSecondsAfterFinished": 3600})));
    let name = workload_of(&world, "sweep");
    world.add(child(&world, (RAY_JOB, "sweep", "rayClusterSpec"), "sweep-a"));
    world.add(pod("head", &name));
    let complete = json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "endTime": world.time(0)});
    world.edit(RAY_JOB, "sweep", json!({"status": complete}));
    world.pass_time(1800);
    world.restart();
    assert_eq!(world.reserved(), "2500m");
    assert!(runs(&world, RAY_CLUSTER, "sweep-a"));
    world.delete(RAY_CLUSTER, "sweep-a");
    world.edit(POD, "head", json!({"status": {"phase": "Failed"}}));
    assert_eq!(world.state(&name, "Finished"), "True/Succeeded");
}

#[test]
fn a_ray_job_that_kuberay_finds_invalid_is_on_hold_once_its_cluster_has_gone_and_until_it_is_valid() {
    let mut world = world_with("3");
    world.add(ray_job(json!({})));
    let name = workload_of(&world, "sweep");
    world.add(child(&world, (RAY_JOB, "sweep", "rayClusterSpec"), "sweep-a"));
    world.edit(RAY_JOB, "sweep", json!({"status": {"jobDeploymentStatus": "ValidationFailed"}}));
    assert!(world.reserved() == "2500m" && runs(&world, RAY_CLUSTER, "sweep-a"));
    world.delete(RAY_CLUSTER, "sweep-a");
    world.restart();
    world.pass_time(3600);
    assert_eq!([world.state(&name, "QuotaReserved"), world.state(&name, "Finished")], ["False/OnHold", "/"]);
    assert_eq!(world.reserved(), "0");
    world.edit(RAY_JOB, "sweep", json!({"status": {"jobDeploymentStatus": "Suspended"}}));
    assert!(world.admitted() == [&name] && runs(&world, RAY_JOB, "sweep"));
}

#[test]
fn an_invalid_ray_job_gets_no_workload_and_no_quota_and_its_workload_can_be_deleted() {
    let invalid = json!({"status": {"jobDeploymentStatus": "ValidationFailed"}});
    let mut world = world_with("0");
    world.add(ray_job(json!({})));
    let name = workload_of(&world, "sweep");
    world.change(RAY_JOB, "sweep", invalid);
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": quota("3")}));
    assert_eq!(world.state(&name, "QuotaReserved"), "False/OnHold");
    world.delete(WORKLOAD, &name);
    assert!(world.all(WORKLOAD).next().is_none() && !runs(&world, RAY_JOB, "sweep"));
}

#[test]
fn a_ray_job_on_an_existing_cluster_is_not_queued() {
    let selector = json!({"clusterSelector": {"ray.io/cluster": "lab"}});
    let mut world = world_with("3");
    world.add(queued(RAY_JOB, "sweep", selector.clone()));
    assert!(runs(&world, RAY_JOB, "sweep") && world.all(WORKLOAD).next().is_none() && world.events.is_empty());
    world.edit(RAY_JOB, "sweep", json!({"spec": {"rayClusterSpec": cluster_spec(json!({}))}}));
    assert!(!runs(&world, RAY_JOB, "sweep"));
    assert!(world.events.iter().any(|it| it.message.contains("spec.clusterSelector cannot be set together")));
}

/// A RayService of two CPUs runs the cluster `old`, and KubeRay has just made the cluster `new` beside it.
fn upgrading(cpu: &str) -> World {
    upgrading_in(world_with(cpu))
}

fn upgrading_in(mut world: World) -> World {
    let config = with(cluster_spec(json!({"replicas": 1})), json!({"suspend": true}));
    world.add(queued(RAY_SERVICE, "serve", json!({"rayClusterConfig": config})));
    ["old", "new"].into_iter().for_each(|name| add_cluster(&mut world, name));
    world
}

/// Makes a cluster of the service `serve`, which has the service's labels.
fn add_cluster(world: &mut World, name: &str) {
    let queue = &world.get(RAY_SERVICE, "serve")["metadata"]["labels"][QUEUE_LABEL];
    let cluster = child(world, (RAY_SERVICE, "serve", "rayClusterConfig"), name);
    world.add(merged(cluster, &label("queue-name", queue.clone())));
    world.pass_time(10);
}

/// Makes the head of a cluster, which has the cluster's name.
fn add_head(world: &mut World, cluster: &str) {
    let metadata = &world.get(RAY_CLUSTER, cluster)["spec"]["headGroupSpec"]["template"]["metadata"];
    let metadata = with(metadata.clone(), json!({"labels": {"ray.io/cluster": cluster}}));
    world.add(with(pod(cluster, ""), json!({"metadata": metadata})));
}

/// Deletes a cluster, whose head goes on terminating.
fn delete_cluster(world: &mut World, cluster: &str) {
    world.delete(RAY_CLUSTER, cluster);
    world.edit(POD, cluster, json!({"metadata": {"deletionTimestamp": world.time(30)}}));
}

fn end_head(world: &mut World, cluster: &str) {
    world.edit(POD, cluster, json!({"status": {"phase": "Failed"}}));
}

/// The CPUs that are reserved in each flavor.
fn reserved_by_flavor(world: &mut World) -> Value {
    let flavors = world.status("main")["flavorsReservation"].as_array().unwrap();
    flavors.iter().map(|flavor| flavor["resources"][0]["total"].clone()).collect()
}

#[test]
fn the_pods_of_each_former_cluster_are_charged_until_they_have_ended() {
    let mut world = upgrading("4");
    add_head(&mut world, "old");
    for (former, next) in [("old", "new"), ("new", "newer")] {
        add_head(&mut world, next);
        delete_cluster(&mut world, former);
        world.restart();
        assert_eq!(world.reserved(), "4", "{former}");
        end_head(&mut world, former);
        assert_eq!(world.reserved(), "2", "{former}");
        assert_eq!(world.admitted(), [workload_of(&world, "serve")]);
        if next == "new" {
            add_cluster(&mut world, "newer");
        }
    }
    world.edit(WORKLOAD, &workload_of(&world, "serve"), json!({"spec": {"active": false}}));
    delete_cluster(&mut world, "newer");
    assert_eq!(world.reserved(), "2");
    end_head(&mut world, "newer");
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_service_whose_cluster_has_other_flavors_gives_its_own_quota_back_for_as_long_as_that_is_so() {
    let mut world = World::new("2", json!({}));
    world.put(objects::flavor("spare", json!({})));
    world.edit(
        CLUSTER_QUEUE,
        "main",
        json!({"spec": objects::cluster_queue("main", &[("default", "2"), ("spare", "4")])["spec"]}),
    );
    let mut world = upgrading_in(world);
    ["old", "new"].into_iter().for_each(|cluster| add_head(&mut world, cluster));
    delete_cluster(&mut world, "old");
    assert_eq!(reserved_by_flavor(&mut world), json!(["2", "2"]));
    end_head(&mut world, "old");
    assert_eq!(reserved_by_flavor(&mut world), json!(["0", "2"]));

    let workload_object =
        serde_json::from_str(&world.get(WORKLOAD, &workload_of(&world, "serve")).to_string()).unwrap();
    let service = serde_json::from_str(&world.get(RAY_SERVICE, "serve").to_string()).unwrap();
    let warning = berth_quota_rules::hand_back_warning(&workload_object, RAY_SERVICE, &service);
    assert!(warning.is_some_and(|it| it.starts_with("Kueue would charge nothing")));

    // Neither a restart nor the next upgrade takes back what another Workload now has.
    world.add(workload("other", "2"));
    world.restart();
    add_cluster(&mut world, "newer");
    delete_cluster(&mut world, "new");
    assert_eq!(reserved_by_flavor(&mut world), json!(["2", "4"]));
    end_head(&mut world, "new");
    world.pass_time(5);
    assert_eq!(reserved_by_flavor(&mut world), json!(["2", "2"]));
    assert!(world.evicted().is_empty() && runs(&world, RAY_CLUSTER, "newer"));

    world.finish("other");
    world.delete(RAY_CLUSTER, "newer");
    add_cluster(&mut world, "anew");
    assert_eq!(reserved_by_flavor(&mut world), json!(["2", "0"]));
}

#[test]
fn a_wrapped_service_is_charged_for_two_clusters_during_an_upgrade_and_for_one_after_it() {
    for queue in [json!("main"), Value::Null] {
        let service = |config| {
            let service = queued(RAY_SERVICE, "serve", json!({"rayClusterConfig": config}));
            merged(service, &label("queue-name", queue.clone()))
        };
        let path = |group| format!("template.spec.rayClusterConfig.{group}.template");
        let pod_sets = ["headGroupSpec", "workerGroupSpecs[0]"].map(|group| json!({"path": path(group)}));
        let mut config = cluster_spec(json!({"replicas": 1}));
        let beside = with(objects::named("v1", "Pod", TEAM, "beside"), pod_template("1", "ready"));
        let components = json!([{"template": beside}, {"template": service(config.clone()), "podSets": pod_sets}]);
        let mut world = world_with("5");
        world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", "high"), json!({"value": 7})));
        world.add(with(wrapper("bundle", components), label("priority-class", "high")));

        let stored = world.get(APP_WRAPPER, "bundle").clone();
        for (position, pointer) in ["/headGroupSpec/template", "/workerGroupSpecs/0/template"].into_iter().enumerate() {
            let template = config.pointer_mut(pointer).unwrap();
            *template = injected(template.take(), &stored["spec"]["components"][1]["podSetInfos"][position]);
        }
        world.add(under(&stored, service(config)));
        for cluster in ["old", "new"] {
            add_cluster(&mut world, cluster);
            add_head(&mut world, cluster);
        }
        delete_cluster(&mut world, "old");
        assert_eq!(world.reserved(), "5", "{queue}");
        end_head(&mut world, "old");
        assert_eq!(world.reserved(), "3", "{queue}");
        world.restart();
        assert!(world.reserved() == "3" && runs(&world, RAY_CLUSTER, "new"), "{queue}");
        assert_eq!(world.get(WORKLOAD, &workload_of(&world, "new"))["spec"]["priority"], 7);
    }
}

#[test]
fn the_second_cluster_of_an_upgrade_waits_for_quota_and_is_charged_until_the_first_has_gone() {
    let mut world = upgrading("3");
    assert!(runs(&world, RAY_CLUSTER, "old") && !runs(&world, RAY_CLUSTER, "new"));
    assert!(world.why(&workload_of(&world, "new")).starts_with("Short of quota"));
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": quota("4")}));
    assert_eq!(world.reserved(), "4");
    world.add(pod("new-head", &workload_of(&world, "new")));

    let started = world.get(RAY_CLUSTER, "new").clone();
    assert_eq!(started["spec"]["suspend"], false);
    let annotations = &started["spec"]["headGroupSpec"]["template"]["metadata"]["annotations"];
    assert_eq!(annotations["berth.dev/successor-workload"], workload_of(&world, "serve"));
    world.delete(RAY_CLUSTER, "old");
    assert_eq!(world.reserved(), "2");
    assert_eq!(world.admitted(), [workload_of(&world, "serve")]);
    assert_eq!(*world.get(RAY_CLUSTER, "new"), started);
}

#[test]
fn a_second_cluster_that_has_nodes_of_its_own_keeps_its_workload() {
    let mut world = upgrading("4");
    let name = workload_of(&world, "new");
    let mut assignments = world.get(WORKLOAD, &name)["status"]["admission"]["podSetAssignments"].clone();
    assignments[0]["topologyAssignment"] = on_nodes(&[("n1", 1)]);
    world.edit(WORKLOAD, &name, json!({"status": {"admission": {"podSetAssignments": assignments}}}));
    world.delete(RAY_CLUSTER, "old");
    assert!(world.admitted().contains(&name.as_str()) && runs(&world, RAY_CLUSTER, "new"));
}

#[test]
fn a_service_that_is_evicted_during_an_upgrade_loses_both_clusters() {
    let mut world = upgrading("4");
    assert_eq!(world.reserved(), "4");
    world.edit(WORKLOAD, &workload_of(&world, "serve"), json!({"spec": {"active": false}}));
    world.pass_time(60);
    assert!(!runs(&world, RAY_CLUSTER, "old") && !runs(&world, RAY_CLUSTER, "new"));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn the_webhook_holds_the_second_cluster_for_as_long_as_it_has_a_workload_of_its_own() {
    let mut world = upgrading("3");
    world.edit(RAY_SERVICE, "serve", json!({"status": {"activeServiceStatus": {"rayClusterName": "old"}}}));
    let as_kuberay = |world: &World| {
        let objects = world.objects.values().cloned().collect();
        Surroundings { objects, is_from_controller: true, ..Surroundings::default() }
    };
    for (name, is_held) in [("old", false), ("newer", true)] {
        let created = as_kuberay(&world).create(&child(&world, (RAY_SERVICE, "serve", "rayClusterConfig"), name));
        assert_eq!(created.unwrap()["spec"]["suspend"], is_held);
    }
    let held = world.get(RAY_CLUSTER, "new").clone();
    let resumed = with(held.clone(), json!({"spec": {"suspend": false}}));
    assert_denied(as_kuberay(&world).admit(&held, &resumed), "once its own Workload is admitted");
    world.delete(RAY_CLUSTER, "old");
    assert_eq!(as_kuberay(&world).admit(&held, &resumed), Ok(resumed));
}

#[test]
fn the_webhook_denies_a_ray_job_whose_cluster_would_outlast_it() {
    let lasting = ray_job(json!({"shutdownAfterJobFinishes": false}));
    assert_denied(Surroundings::default().create(&lasting), "spec.shutdownAfterJobFinishes must be true");
    assert_eq!(Surroundings::default().create(&ray_job(json!({}))), Ok(ray_job(json!({}))));
}
