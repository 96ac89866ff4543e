//! Elastic RayClusters, RayJobs and RayServices.

use berth_api::kueue::LOCAL_QUEUE;

use super::*;

fn edit_groups(world: &mut World, cluster: &str, edit: impl FnOnce(&mut Value)) {
    let mut groups = world.get(RAY_CLUSTER, cluster)["spec"]["workerGroupSpecs"].clone();
    edit(&mut groups);
    world.change(RAY_CLUSTER, cluster, json!({"spec": {"workerGroupSpecs": groups}}));
    play(world);
}

#[test]
fn a_cluster_whose_pods_change_is_queued_again_and_not_resized() {
    type Edit = fn(&mut Value);
    let edits: [(Edit, &str); 3] = [
        (|template| template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("2"), "7"),
        (|template| template["spec"]["schedulingGates"] = json!([]), "4"),
        (|template| template["metadata"]["labels"]["kueue.x-k8s.io/podset"] = json!("head"), "4"),
    ];
    for (edit, reserved) in edits {
        let mut world = World::new("9", json!({}));
        submit(&mut world, sized_job(RAY_CLUSTER, "a", 2, true));
        edit_groups(&mut world, "a", |groups| {
            groups[0]["replicas"] = json!(3);
            edit(&mut groups[0]["template"]);
        });
        assert!(was_stopped(&world) && world.reserved() == reserved);
        assert_eq!((history(&world, "a"), ungated(&world).len()), ("[1,3] Admitted".into(), 4));
    }
}

#[test]
fn one_group_grows_only_once_the_pods_of_another_that_shrinks_have_gone() {
    for cpu in ["4", "9"] {
        let (mut world, mut cluster) = (World::new(cpu, json!({})), sized_job(RAY_CLUSTER, "a", 1, true));
        let other = with(cluster["spec"]["workerGroupSpecs"][0].clone(), json!({"groupName": "other", "replicas": 2}));
        cluster["spec"]["workerGroupSpecs"].as_array_mut().unwrap().push(other);
        submit(&mut world, cluster);
        bind(&mut world, "a-other-1");
        edit_groups(&mut world, "a", |groups| (groups[0]["replicas"], groups[1]["replicas"]) = (json!(2), json!(1)));
        assert!(!ungated(&world).contains(&"a-workers-1"));
        assert_eq!(world.events.iter().any(|event| event.reason == "WaitingForPods"), cpu == "9");
        end_pod(&mut world, "a-other-1");
        assert_eq!(history(&world, "a"), "[1,1,1] WorkloadSliceReplaced, [1,2,1] Admitted");
        assert!(ungated(&world).contains(&"a-workers-1") && !was_stopped(&world));
    }
}

#[test]
fn a_job_that_is_evicted_after_autoscaling_asks_for_its_own_size_again() {
    for kind in [RAY_JOB, RAY_SERVICE] {
        let mut world = World::new("9", json!({}));
        submit(&mut world, sized_job(kind, "a", 1, true));
        resize(&mut world, "a", 4);
        assert_eq!(ungated(&world).len(), 5);
        for policy in ["HoldAndDrain", "None"] {
            world.change(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": policy}}));
            play(&mut world);
        }
        assert_eq!(history(&world, "a"), "[1,1] WorkloadSliceReplaced, [1,1] Admitted");
        assert_eq!(ungated(&world).len(), 2);
    }
}

#[test]
fn the_second_cluster_of_a_service_has_slices_of_its_own_and_keeps_them() {
    let mut world = World::new("9", json!({}));
    submit(&mut world, sized_job(RAY_SERVICE, "a", 1, true));
    world.pass_time(5);
    let second = json!({"metadata": {"name": "next"}, "spec": {"suspend": true}});
    let second = with(world.get(RAY_CLUSTER, "a-cluster").clone(), second);
    submit(&mut world, second);
    assert_eq!((ungated(&world).len(), world.reserved()), (4, &json!("4")));

    make_pods(&mut world, "a-cluster", &[]);
    world.delete(RAY_CLUSTER, "a-cluster");
    set_size(&mut world, "next", 3);
    let groups = world.get(RAY_CLUSTER, "next")["spec"]["workerGroupSpecs"].clone();
    let head = world.get(RAY_CLUSTER, "next")["spec"]["headGroupSpec"]["template"].clone();
    make_pods(&mut world, "next", &[("head", &head, 1), ("workers", &groups[0]["template"], 3)]);
    assert_eq!(world.reserved(), "4");
    assert_eq!(history(&world, "next"), "[1,1] WorkloadSliceReplaced, [1,3] Admitted");
    assert_eq!(ungated(&world).len(), 4);
}

#[test]
fn the_pod_that_clears_redis_is_ungated_while_its_cluster_is_being_deleted() {
    let mut world = World::new("9", json!({}));
    submit(&mut world, sized_job(RAY_CLUSTER, "a", 1, true));
    let deletion = json!({"deletionTimestamp": world.time(0), "finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]});
    world.change(RAY_CLUSTER, "a", json!({"metadata": deletion}));
    make_pods(&mut world, "a", &[]);
    let head = world.get(RAY_CLUSTER, "a")["spec"]["headGroupSpec"]["template"].clone();
    world.add(with(head, objects::named("v1", "Pod", TEAM, "clean-up")));
    assert_eq!(ungated(&world), ["clean-up"]);
}
