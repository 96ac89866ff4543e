//! Pods outside quota: which are reported, and which a closed namespace denies.

use std::sync::Arc;

use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD, Workload};
use berth_api::meta::{Key, MetadataOnly};
use berth_quota_rules::outside::*;
use berth_workload::record::WorkloadRecord;
use jiff::SignedDuration;
use serde::de::DeserializeOwned;

use self::OutsideReason::*;
use crate::world::*;

const GPU: &str = "nvidia.com/gpu";

fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// A world an hour after `train` was admitted with two pods of 2 cpu, and in which `waiting` does not fit.
fn world() -> World {
    let mut world = World::new("8", json!({}));
    world.add(sized("train", "2", json!({"count": 2})));
    world.add(workload("waiting", "6"));
    world.pass_time(3600);
    world
}

fn pod(world: &World, name: &str, requests: Value) -> Value {
    let metadata = json!({"namespace": TEAM, "name": name, "creationTimestamp": world.time(-600)});
    json!({"metadata": metadata, "spec": {"containers": [{"resources": {"requests": requests}}]}})
}

fn claiming(world: &World, name: &str, cpu: &str, [workload, pod_set]: [&str; 2]) -> Value {
    let metadata =
        json!({"labels": {"kueue.x-k8s.io/podset": pod_set}, "annotations": {"kueue.x-k8s.io/workload": workload}});
    with(pod(world, name, json!({"cpu": cpu})), json!({"metadata": metadata}))
}

fn member(world: &World, name: &str) -> Value {
    claiming(world, name, "2", ["train", "main"])
}

fn terminating(world: &World, pod: Value, seconds_ago: i64, grace: i64) -> Value {
    let metadata = json!({"deletionTimestamp": world.time(grace - seconds_ago), "deletionGracePeriodSeconds": grace});
    with(pod, json!({"metadata": metadata}))
}

fn gated(pod: Value, gate: &str) -> Value {
    with(pod, json!({"spec": {"schedulingGates": [{"name": gate}]}}))
}

fn record(pod: &Value) -> Option<PodUse> {
    PodUse::of(&read(pod), &["cpu".into(), GPU.into()].into())
}

fn stored(world: &World, key: &Key) -> Option<WorkloadRecord> {
    world.objects.get(&(WORKLOAD, key.clone())).map(|it| read::<Workload>(it).into())
}

/// The name, reason and first excess of each pod that is reported.
fn reported(world: &World, pods: &[Value]) -> Vec<(String, OutsideReason, i128)> {
    let pods: Vec<_> = pods.iter().filter_map(record).collect();
    let found = survey(
        &pods,
        |key| stored(world, key),
        &CurrentSlices::among(world.engine.workloads().records()),
        |namespace| *namespace != "kube-system",
        &Default::default(),
        world.now,
    );
    found.into_iter().map(|pod| (pod.key.name.to_string(), pod.reason, pod.excess[0].1)).collect()
}

#[test]
fn a_pod_is_under_quota_only_if_an_admitted_workload_has_room_for_it() {
    let world = world();
    assert_eq!(reported(&world, &[member(&world, "a"), member(&world, "b")]), []);
    for (pod, reason, excess) in [
        (pod(&world, "x", json!({"cpu": "1"})), NotQueued, 1000),
        (claiming(&world, "x", "2", ["gone", "main"]), WorkloadNotFound, 2000),
        (claiming(&world, "x", "2", ["waiting", "main"]), WorkloadNotAdmitted, 2000),
        (claiming(&world, "x", "2", ["train", "other"]), PodSetNotFound, 2000),
        (claiming(&world, "x", "2500m", ["train", "main"]), TooLarge, 500),
        (with(member(&world, "x"), pod(&world, "x", json!({GPU: "8"}))), TooLarge, 8),
    ] {
        assert_eq!(reported(&world, &[member(&world, "a"), pod]), [("x".into(), reason, excess)]);
    }
    let copy = with(member(&world, "a-copy"), json!({"metadata": {"creationTimestamp": world.time(-60)}}));
    assert_eq!(
        reported(&world, &[copy, member(&world, "b"), member(&world, "c")]),
        [("a-copy".into(), TooManyPods, 2000)]
    );
}

#[test]
fn the_further_pods_of_a_child_that_was_enlarged_are_reported() {
    let mut world = World::new("48", json!({}));
    world.add(objects::queued_job_set(TEAM, "set", 1, "1"));
    world.pass_time(3600);
    let job = &world.get(berth_api::jobset::JOB_SET, "set")["spec"]["replicatedJobs"][0]["template"]["spec"];
    let made = |name| with(job["template"].clone(), pod(&world, name, json!({"cpu": "1"})));
    assert_eq!(reported(&world, &[made("a"), made("b")]), [("b".into(), TooManyPods, 1000)]);
}

#[test]
fn reclaimed_quota_has_no_room() {
    let mut world = world();
    world.edit(WORKLOAD, "train", json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}));
    assert_eq!(reported(&world, &[member(&world, "a"), member(&world, "b")]), [("b".into(), TooManyPods, 2000)]);
}

#[test]
fn nothing_is_kept_of_a_pod_that_cannot_be_outside_quota() {
    let world = world();
    let plain = || pod(&world, "x", json!({"cpu": "1"}));
    assert!(record(&plain()).is_some());
    let unnoticed = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
    for pod in [
        pod(&world, "x", json!({})),
        pod(&world, "x", json!({"memory": "1Gi", "cpu": "0"})),
        gated(plain(), "example.com/any"),
        with(plain(), json!({"status": {"conditions": [unnoticed]}})),
        with(plain(), json!({"status": {"phase": "Succeeded"}})),
        terminating(&world, plain(), 3600, 30),
    ] {
        assert_eq!(record(&pod), None, "{pod}");
    }
}

#[test]
fn the_clusters_own_pods_count_only_for_extended_resources() {
    let world = world();
    for metadata in [
        json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": true}]}),
        json!({"annotations": {"kubernetes.io/config.mirror": "hash"}}),
        json!({"namespace": "kube-system"}),
    ] {
        let pods = [pod(&world, "cpu", json!({"cpu": "1"})), pod(&world, "gpu", json!({"cpu": "1", GPU: "2"}))];
        let pods = pods.map(|pod| with(pod, json!({"metadata": metadata})));
        assert_eq!(reported(&world, &pods), [("gpu".into(), NotQueued, 2)]);
        // A tenant can make such pods too, so a closed namespace takes none.
        assert!(pods.iter().all(|pod| review(pod, None).is_some_and(|review| review.check(None, 0).is_err())));
    }
}

#[test]
fn starts_and_stops_raise_no_alarm_and_hide_nothing_for_long() {
    let mut world = world();
    let ungated = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": world.time(0)});
    let started =
        with(claiming(&world, "started", "6", ["waiting", "main"]), json!({"status": {"conditions": [ungated]}}));
    let slow = terminating(&world, pod(&world, "slow", json!({"cpu": "1"})), 0, 3600);
    let pods = [started, member(&world, "left"), slow];
    world.edit(WORKLOAD, "waiting", json!({"spec": {"active": false}}));
    world.finish("train");
    let mut names_after = |seconds| {
        world.pass_time(seconds);
        reported(&world, &pods).into_iter().map(|(name, ..)| name).collect::<Vec<_>>()
    };
    assert_eq!(names_after(29), [""; 0]);
    assert_eq!(names_after(1), ["left", "started"]);
    assert_eq!(names_after(570), ["slow", "left", "started"]);
    assert_eq!(names_after(3000), ["left", "started"]);
}

#[test]
fn what_is_counted_follows_the_queues_and_the_setting() {
    let queue = |name: &str, covered: &[&str]| {
        let group = json!({"coveredResources": covered, "flavors": []});
        read(&with_spec(KUEUE, CLUSTER_QUEUE.name, "", name, json!({"resourceGroups": [group]})))
    };
    let counted = |coverage: &Coverage| coverage.counted().map(ToString::to_string).collect::<Vec<_>>();
    let (mut all, mut narrowed) =
        (Coverage::new([], Arc::default()), Coverage::new([GPU.into(), "uncovered".into()], Arc::default()));
    for coverage in [&mut all, &mut narrowed] {
        coverage.store(&queue("a", &["cpu", "pods", "memory"]));
        coverage.store(&queue("a", &["cpu", "pods"]));
        coverage.store(&queue("b", &["cpu", GPU]));
    }
    assert_eq!([counted(&all), counted(&narrowed)], [vec!["cpu", GPU], vec![GPU]]);
    all.remove(&Key::new("", "b"));
    assert_eq!(counted(&all), ["cpu"]);
}

/// Runs the tracker at its own timers until it sets no more. Returns the millicores that it then counts, and when.
fn settle(tracker: &mut OutsideTracker, world: &mut World) -> (i128, i64) {
    let start = world.now;
    while let Some(time) = tracker.next_time() {
        world.now = world.now.max(time);
        tracker.refresh(world.engine.workloads(), world.now);
    }
    (tracker.totals().values().map(|it| it.amount).sum(), world.now.duration_since(start).as_secs())
}

#[test]
fn the_tracker_follows_pods_workloads_and_namespaces() {
    let (mut world, mut tracker) = (world(), OutsideTracker::default());
    for pod in [member(&world, "a"), member(&world, "b"), pod(&world, "free", json!({"cpu": "1"}))] {
        tracker.store_pod(record(&pod).unwrap(), world.now);
    }
    assert_eq!(settle(&mut tracker, &mut world), (1000, 1));
    // A pod too many is counted only once the other watch has had time to catch up.
    tracker.store_pod(record(&member(&world, "free")).unwrap(), world.now);
    assert_eq!(settle(&mut tracker, &mut world), (2000, 6));
    tracker.remove_pod(&Key::new(TEAM, "a"), world.now);
    assert_eq!(settle(&mut tracker, &mut world), (0, 1));
    world.finish("train");
    tracker.note_workload(&Key::new(TEAM, "train"), world.now);
    assert_eq!(settle(&mut tracker, &mut world), (4000, 35));
    tracker.set_managed(&TEAM.into(), false);
    assert_eq!(settle(&mut tracker, &mut world), (0, 0));
    assert!(tracker.totals().is_empty());
}

#[test]
fn pods_pass_to_the_successor_of_their_workload_and_share_its_room() {
    let (mut world, mut tracker) = (world(), OutsideTracker::default());
    let heir = |name, own| {
        let successor = json!({"metadata": {"annotations": {"berth.dev/successor-workload": "train"}}});
        with(claiming(&world, name, "2", [own, "main"]), successor)
    };
    let pods = [member(&world, "a"), heir("b", "gone"), heir("c", "gone"), heir("early", "waiting")];
    assert_eq!(reported(&world, &pods), [("c".into(), TooManyPods, 2000), ("early".into(), WorkloadNotAdmitted, 2000)]);
    pods[..3].iter().for_each(|pod| tracker.store_pod(record(pod).unwrap(), world.now));
    assert_eq!(settle(&mut tracker, &mut world).0, 2000);
}

#[test]
fn the_pods_of_an_elastic_job_count_under_its_current_slice() {
    let (mut world, mut tracker) = (World::new("8", json!({})), OutsideTracker::default());
    let chain = json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload-slice-name": "first"}}});
    let slice = with(chain.clone(), json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}}));
    world.add(with(sized("first", "2", json!({"count": 1})), slice.clone()));
    world.add(with(sized("second", "2", json!({"count": 2})), slice.clone()));
    world.finish("first");
    world.add(with(sized("third", "2", json!({"count": 9})), slice));
    world.pass_time(3600);
    let of_chain = |name, slice| with(claiming(&world, name, "2", [slice, "main"]), chain.clone());
    let pods = [of_chain("a", "first"), of_chain("b", "second"), of_chain("c", "deleted")];
    assert_eq!(reported(&world, &pods[..2]), []);
    assert_eq!(reported(&world, &pods), [("c".into(), TooManyPods, 2000)]);

    // A closed namespace takes a new pod while it is gated, if it is no larger than the slice's.
    let (slices, second) =
        (CurrentSlices::among(world.engine.workloads().records()), stored(&world, &Key::new(TEAM, "second")));
    let reviewed = |pod: Value| {
        let mut pod: RequestingPod = read(&pod);
        pod.pass_to_successor(&slices);
        let review = PodReview::of(&pod, None, &closure("cpu")).unwrap().unwrap();
        assert_eq!(review.workload_to_read(), Some(Key::new(TEAM, "second")));
        (review.check(second.as_ref(), 0).is_ok(), review.is_counted_at_its_gate(second.as_ref()))
    };
    let waiting = gated(of_chain("d", "first"), "kueue.x-k8s.io/elastic-job");
    assert_eq!(reviewed(waiting.clone()), (true, true));
    assert_eq!(reviewed(with(waiting, pod(&world, "d", json!({"cpu": "3"})))), (false, true));
    assert_eq!(reviewed(of_chain("d", "first")), (true, false));

    pods.iter().for_each(|pod| tracker.store_pod(record(pod).unwrap(), world.now));
    assert_eq!(settle(&mut tracker, &mut world).0, 2000);
}

fn closure(resources: &str) -> Closure {
    let metadata = json!({"labels": {CLOSED_LABEL: "deny"}, "annotations": {CLOSED_RESOURCES_ANNOTATION: resources}});
    Closure::of(&read::<MetadataOnly>(&json!({"metadata": metadata})).metadata, &Arc::default()).unwrap()
}

fn review(pod: &Value, stored: Option<&Value>) -> Option<PodReview> {
    PodReview::of(&read(pod), stored.map(read).as_ref(), &closure("cpu, nvidia.com/gpu")).unwrap()
}

#[test]
fn a_closed_namespace_reviews_each_way_in_which_a_pod_comes_to_run() {
    let world = world();
    let sized = |cpu| pod(&world, "x", json!({"cpu": cpu}));
    let (queued, member) = (gated(sized("2"), "kueue.x-k8s.io/admission"), member(&world, "x"));
    let memory_only = pod(&world, "x", json!({"memory": "1Gi"}));
    for (pod, stored, is_reviewed) in [
        (&sized("2"), None, true),
        (&gated(sized("2"), "example.com/own"), None, true),
        (&queued, None, false),
        (&memory_only, None, false),
        (&sized("2"), Some(&queued), true),
        (&sized("2"), Some(&member), true),
        (&member, Some(&sized("2")), true),
        (&sized("3"), Some(&sized("2")), true),
        (&sized("1"), Some(&sized("2")), false),
    ] {
        assert_eq!(review(pod, stored).is_some(), is_reviewed, "{pod} after {stored:?}");
    }
    assert!(PodReview::of(&read(&memory_only), None, &closure("")).unwrap().is_some());
    assert_eq!(review(&claiming(&world, "x", "1", ["../train", "main"]), None).unwrap().workload_to_read(), None);
}

#[test]
fn a_denial_gives_the_figures_and_what_to_do() {
    let world = world();
    for (pod, taken, words) in [
        (pod(&world, "x", json!({GPU: "1"})), 0, "requests 1 nvidia.com/gpu, but it is not queued. Give the pod"),
        (claiming(&world, "x", "1", ["waiting", "main"]), 0, "`kubectl berth why workload/waiting`"),
        (
            claiming(&world, "x", "3", ["train", "main"]),
            0,
            "3 cpu, but pod set main of Workload train was admitted with 2 cpu",
        ),
        (member(&world, "x"), 2, "already has the 2 pods"),
    ] {
        let review = review(&pod, None).unwrap();
        let why =
            review.check(review.workload_to_read().and_then(|key| stored(&world, &key)).as_ref(), taken).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}

#[test]
fn a_place_in_a_pod_set_is_given_once() {
    let (world, mut occupants) = (world(), Occupants::default());
    let train = stored(&world, &Key::new(TEAM, "train"));
    let at = |seconds| world.now + SignedDuration::from_secs(seconds);
    let new = |name| review(&member(&world, name), None).unwrap();
    let list = |occupants: &mut Occupants, pods: &[Value], seconds| {
        occupants.store_list(&pods.iter().map(read).collect::<Vec<_>>(), &closure("cpu"), at(seconds));
        occupants.ask(&new("c"), train.as_ref(), at(seconds))
    };
    let (a, b) = (member(&world, "a"), member(&world, "b"));
    assert_eq!(occupants.ask(&new("c"), train.as_ref(), at(0)), Entry::NeedsList);
    assert_eq!(list(&mut occupants, &[a.clone(), claiming(&world, "other", "2", ["else", "main"])], 0), Entry::Allowed);
    // An allowed pod keeps its place for as long as it may yet be stored.
    occupants.note_allowed(&new("b"), at(0));
    assert!(matches!(list(&mut occupants, std::slice::from_ref(&a), 2), Entry::InDoubt(_)));
    assert_eq!(list(&mut occupants, std::slice::from_ref(&a), 3), Entry::Allowed);
    assert!(matches!(list(&mut occupants, &[a.clone(), b.clone()], 4), Entry::Denied(_)));
    assert_eq!(occupants.ask(&new("c"), train.as_ref(), at(4) + SignedDuration::from_millis(1)), Entry::NeedsList);

    assert_eq!(list(&mut occupants, &[a.clone(), terminating(&world, b.clone(), 0, 30)], 5), Entry::Allowed);
    let slow = [a, terminating(&world, b, 0, 600)];
    assert!(matches!(list(&mut occupants, &slow, 6), Entry::Denied(_)));
    assert_eq!(list(&mut occupants, &slow, 600), Entry::Allowed);
    assert!(!occupants.is_outdated(at(600)) && occupants.is_outdated(at(601)));
}
