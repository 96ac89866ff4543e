//! Jobs and JobSets with their Workloads. The tests play the jobs' own controllers, by setting status.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::{LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD};
use berth_api::meta::Key;
use berth_quota_rules::Input;
use berth_testbed::objects::QUEUE_LABEL;

use crate::world::*;

pub(crate) fn job(name: &str, cpu: &str) -> Value {
    objects::queued_job(TEAM, name, cpu, "ready")
}

pub(crate) fn workload_of(world: &World, job: &str) -> String {
    let mut found = world.all(WORKLOAD).filter(|it| it["metadata"]["ownerReferences"][0]["name"] == job);
    let name = found.next().unwrap_or_else(|| panic!("{job} has no Workload"))["metadata"]["name"].as_str().unwrap();
    assert!(found.next().is_none(), "{job} has two Workloads");
    name.into()
}

pub(crate) fn is_running(world: &World, job: &str) -> bool {
    world.get(JOB, job)["spec"]["suspend"] == false
}

fn labelled(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}}))
}

fn drain(world: &mut World) {
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
}

/// Three replicas of 16 CPUs.
pub(crate) fn job_set(name: &str) -> Value {
    let role = json!({"name": "workers", "replicas": 3, "template": {"spec": {"template": objects::pod_template("16", "ready")}}});
    labelled(
        with(objects::job_set(TEAM, name, 0), json!({"spec": {"suspend": true, "replicatedJobs": [role]}})),
        "queue-name",
        "main",
    )
}

pub(crate) fn report(world: &mut World, active: u32, succeeded: u32) {
    let status = [json!({"name": "workers", "active": active, "succeeded": succeeded})];
    world.edit(JOB_SET, "set", json!({"status": {"replicatedJobsStatus": status}}));
}

#[test]
fn starting_injects_and_stopping_restores() {
    let mut world = World::new("4", json!({}));
    let flavor = json!({"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]});
    world.edit(RESOURCE_FLAVOR, "default", json!({"spec": flavor}));
    let original = with(
        job("a", "1"),
        json!({
            "metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}},
            "spec": {"parallelism": 10, "completions": 10, "template": {"metadata": {"labels": {"app": "a", "controller-uid": "u"}}}},
        }),
    );
    world.add(original.clone());
    let (name, spec) = (workload_of(&world, "a"), &world.get(JOB, "a")["spec"]);
    assert_eq!([&spec["parallelism"], &spec["completions"]], [4, 10]);
    assert_eq!(
        [&spec["template"]["spec"]["nodeSelector"], &spec["template"]["spec"]["tolerations"]],
        [&flavor["nodeLabels"], &flavor["tolerations"]]
    );
    assert_eq!(spec["template"]["metadata"]["annotations"]["kueue.x-k8s.io/workload"], name);
    for label in ["podset", "local-queue-name", "cluster-queue-name"] {
        assert_eq!(spec["template"]["metadata"]["labels"][format!("kueue.x-k8s.io/{label}")], "main");
    }
    assert_eq!(world.get(WORKLOAD, &name)["spec"]["podSets"][0]["template"]["metadata"]["labels"], json!({"app": "a"}));

    world.edit(JOB, "a", json!({"status": {"startTime": world.time(0), "succeeded": 9}}));
    assert_eq!(world.reserved(), "1");
    drain(&mut world);
    world.edit(JOB, "a", json!({"status": {"conditions": [world.true_condition("Suspended", "JobSuspended")]}}));
    let stopped = world.get(JOB, "a");
    assert_eq!(
        [&stopped["spec"], &stopped["metadata"]["annotations"]],
        [&original["spec"], &original["metadata"]["annotations"]]
    );
    assert!(stopped["status"]["startTime"].is_null());
}

#[test]
fn an_evicted_job_keeps_its_quota_until_its_pods_are_gone_or_long_overdue() {
    for gone in [true, false] {
        let mut world = World::new("4", json!({}));
        world.add(job("a", "4"));
        world.edit(JOB, "a", json!({"status": {"active": 1, "ready": 1}}));
        drain(&mut world);
        world.pass_time(1000);
        assert_eq!(world.reserved(), "4");
        let suspended = [world.true_condition("Suspended", "JobSuspended")];
        world.edit(JOB, "a", json!({"status": {"active": 0, "terminating": 1, "conditions": suspended}}));
        world.pass_time(30 + 300 - 1);
        assert_eq!(world.admitted().len(), 1);
        if gone {
            world.edit(JOB, "a", json!({"status": {"terminating": 0}}));
        } else {
            world.pass_time(1);
        }
        assert!(world.admitted().is_empty());
    }
}

#[test]
fn a_job_that_slipped_past_is_suspended_and_others_are_left_alone() {
    let mut world = World::new("1", json!({}));
    world.put(objects::namespace("kube-system"));
    world.change(
        berth_api::cluster::NAMESPACE,
        "kube-system",
        json!({"metadata": {"labels": {"kubernetes.io/metadata.name": "kube-system"}}}),
    );
    let running = json!({"spec": {"suspend": false}});
    world.add(with(job("labelled", "2"), running.clone()));
    world.add(with(objects::job(TEAM, "plain", "2", "ready"), running.clone()));
    world.add(with(objects::queued_job("kube-system", "system", "2", "ready"), running));
    assert_eq!(["labelled", "plain", "system"].map(|name| is_running(&world, name)), [false, true, true]);
    assert_eq!(world.all(WORKLOAD).count(), 1);
}

#[test]
fn unlabelled_jobs_go_to_the_default_queue_if_they_are_managed() {
    let mut world = World::with_settings(configured("manageJobsWithoutQueueName: true"));
    world.add(objects::job(TEAM, "plain", "2", "ready"));
    assert!(!is_running(&world, "plain"));
    world.queue("default", "2", json!({}));
    assert!(is_running(&world, "plain"));
}

#[test]
fn a_pending_workload_follows_its_job_and_an_admitted_one_is_replaced() {
    let mut world = World::new("2", json!({}));
    world.add(with(job("a", "1"), json!({"spec": {"parallelism": 3}})));
    let name = workload_of(&world, "a");
    let uid = |world: &World| world.get(WORKLOAD, &name)["metadata"]["uid"].clone();
    let first = uid(&world);
    world.edit(JOB, "a", json!({"spec": {"parallelism": 2}}));
    assert!(is_running(&world, "a") && uid(&world) == first);

    world.edit(JOB, "a", json!({"spec": {"parallelism": 5}, "status": {"active": 2}}));
    assert!(!is_running(&world, "a") && uid(&world) == first, "the old one holds the quota while pods run");
    world.edit(JOB, "a", json!({"status": {"active": 0}}));
    assert!(uid(&world) != first && world.why(&name).contains("needs 5 cpu"));
}

#[test]
fn the_label_moves_or_withdraws_a_pending_job_but_frees_no_running_one() {
    let mut world = World::new("1", json!({}));
    world.queue("other", "1", json!({}));
    ["running", "moved", "withdrawn"].into_iter().for_each(|name| world.add(job(name, "1")));
    for (name, queue) in [("running", Value::Null), ("moved", json!("other")), ("withdrawn", Value::Null)] {
        world.edit(JOB, name, json!({"metadata": {"labels": {QUEUE_LABEL: queue}}}));
    }
    assert_eq!(["running", "moved", "withdrawn"].map(|name| is_running(&world, name)), [true, true, false]);
    assert_eq!(world.all(WORKLOAD).count(), 2);
    assert_eq!(world.reserved(), "1");
}

#[test]
fn the_workload_ends_as_its_job_does() {
    let mut world = World::new("9", json!({}));
    ["good", "bad", "deleted", "missed"].into_iter().for_each(|name| world.add(job(name, "1")));
    let names = ["good", "bad", "deleted", "missed"].map(|job| workload_of(&world, job));
    world.edit(JOB, "good", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    world.edit(JOB, "bad", json!({"status": {"conditions": [world.true_condition("Failed", "BackoffLimitExceeded")]}}));
    world.delete(JOB, "deleted");
    world.change(JOB, "missed", json!({"metadata": {"deletionTimestamp": world.time(0)}}));
    world.restart();
    world.pass_time(3);
    assert_eq!(
        names.each_ref().map(|name| world.state(name, "Finished")),
        ["True/Succeeded", "True/Failed", "True/OwnerNotFound", "True/OwnerNotFound"]
    );
    assert!(world.all(WORKLOAD).all(|it| it["metadata"]["finalizers"] == json!([])));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_job_that_only_the_view_has_lost_keeps_its_workload() {
    let mut world = World::new("1", json!({}));
    let jobs = ["running", "waiting"];
    jobs.into_iter().for_each(|name| world.add(job(name, "1")));
    world.unseen.extend(jobs.map(|name| Input::Removed(JOB, Key::new(TEAM, name))));
    world.pass_time(10);
    jobs.into_iter().for_each(|name| world.edit(JOB, name, json!({"metadata": {"labels": {"seen": "again"}}})));
    world.pass_time(60);
    assert!(!world.all(WORKLOAD).any(|it| is_true(it, "Finished")));
    assert_eq!(jobs.map(|name| is_running(&world, name)), [true, false]);
    world.edit(JOB, "running", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    assert!(is_running(&world, "waiting"));
}

#[test]
fn a_conflict_with_the_admission_fails_the_start() {
    let mut world = World::new("4", json!({}));
    world.put(job("a", "1"));
    while world.admitted().is_empty() {
        world.deliver();
        let action = world.next_action().unwrap();
        world.carry_out(action.request);
    }
    world.change(JOB, "a", json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "own"}}}}}));
    world.edit(RESOURCE_FLAVOR, "default", json!({"spec": {"nodeLabels": {"pool": "spot"}}}));
    assert_eq!(world.state(&workload_of(&world, "a"), "Finished"), "True/FailedToStart");
    assert!(!is_running(&world, "a"));
}

#[test]
fn priority_comes_from_the_label_then_the_pods_then_the_default() {
    let mut world = World::new("9", json!({}));
    let class = |api, kind, name, fields| with(objects::named(api, kind, "", name), fields);
    world.put(class(KUEUE, "WorkloadPriorityClass", "gold", json!({"value": 30})));
    world.put(class("scheduling.k8s.io/v1", "PriorityClass", "pods", json!({"value": 20})));
    world.put(class("scheduling.k8s.io/v1", "PriorityClass", "usual", json!({"value": 10, "globalDefault": true})));
    let with_pod_class =
        |name| with(job(name, "1"), json!({"spec": {"template": {"spec": {"priorityClassName": "pods"}}}}));
    [labelled(with_pod_class("a"), "priority-class", "gold"), with_pod_class("b"), job("c", "1")]
        .into_iter()
        .for_each(|it| world.add(it));
    assert_eq!(
        ["a", "b", "c"].map(|job| &world.get(WORKLOAD, &workload_of(&world, job))["spec"]["priority"]),
        [30, 20, 10]
    );

    world.add(labelled(job("early", "1"), "priority-class", "later"));
    assert_eq!(world.events.last().unwrap().message, "Not queued: WorkloadPriorityClass later does not exist");
    world.add(class(KUEUE, "WorkloadPriorityClass", "later", json!({"value": 1})));
    assert!(is_running(&world, "early"));
}

#[test]
fn what_a_job_asks_for_wrongly_shows_on_its_workload() {
    for (patch, why) in [
        (
            json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}),
            "Not supported: berth does not implement the manager's side of MultiKueue",
        ),
        (
            json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true", "kueue.x-k8s.io/job-min-parallelism": "1"}}}),
            "Invalid: kueue.x-k8s.io/elastic-job cannot be combined with partial admission",
        ),
        (
            json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "few"}}}),
            "Invalid: kueue.x-k8s.io/job-min-parallelism",
        ),
        (
            json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "0"}}}),
            "Invalid: kueue.x-k8s.io/max-exec-time-seconds",
        ),
    ] {
        let mut world = World::new("4", json!({}));
        world.add(with(job("a", "1"), patch));
        assert!(world.why(&workload_of(&world, "a")).starts_with(why), "{why}");
    }
}

#[test]
fn a_prebuilt_workload_is_adopted_if_it_matches() {
    let mut world = World::new("4", json!({}));
    for (name, cpu) in [("same", "1"), ("other", "2")] {
        world.add(labelled(job(name, "1"), "prebuilt-workload-name", name));
        assert_eq!(world.events.last().unwrap().reason, "PrebuiltWorkloadNotFound");
        world.add(workload(name, cpu));
    }
    assert_eq!(["same", "other"].map(|name| is_running(&world, name)), [true, false]);
    assert_eq!((world.all(WORKLOAD).count(), world.state("other", "Finished")), (2, "True/OutOfSync".into()));
}

#[test]
fn a_restarted_job_set_is_charged_in_full_again() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    for (active, succeeded, charged) in [(3, 0, "48"), (1, 2, "16"), (3, 0, "48")] {
        report(&mut world, active, succeeded);
        assert_eq!(world.reserved(), charged);
    }
    world.add(job("late", "32"));
    assert!(!is_running(&world, "late") && world.evicted().is_empty());
}

#[test]
fn a_restarted_job_set_whose_quota_was_given_away_is_requeued() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    let name = workload_of(&world, "set");
    report(&mut world, 1, 2);
    world.add(job("filler", "32"));
    report(&mut world, 3, 0);
    assert_eq!(world.state(&name, "Evicted"), "True/QuotaExceeded");
    assert!(is_running(&world, "filler") && world.get(JOB_SET, "set")["spec"] == job_set("set")["spec"]);
    report(&mut world, 0, 0);
    assert!(world.why(&name).contains("needs 48 cpu"));
    world.delete(JOB, "filler");
    world.pass_time(3);
    assert_eq!(world.given(&name)["count"], 3);
}

#[test]
fn a_falling_reclaimable_count_does_not_wedge_an_eviction() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    report(&mut world, 2, 1);
    report(&mut world, 3, 0);
    world.pass_time(30 * 60);
    report(&mut world, 0, 0);
    assert_eq!(world.reserved(), "0");
    world.pass_time(60);
    assert_eq!(world.reserved(), "48");
}

#[test]
fn a_job_sets_children_get_no_workload_and_their_terminating_pods_count() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    let child = labelled(child_of(&world, "child"), "queue-name", "main");
    world.add(with(child, json!({"status": {"terminating": 1}})));
    assert!(is_running(&world, "child") && world.all(WORKLOAD).count() == 1);
    drain(&mut world);
    assert_eq!(world.reserved(), "48");
    world.edit(JOB, "child", json!({"spec": {"suspend": true}}));
    assert_eq!(world.reserved(), "48");
    world.edit(JOB, "child", json!({"status": {"terminating": 0}}));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_stopped_job_set_is_charged_while_a_child_could_still_make_pods() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    world.add(child_of(&world, "child"));
    drain(&mut world);
    assert_eq!((is_running(&world, "child"), world.reserved()), (true, &json!("48")));
    // Its own controller has not stopped the child, so berth does.
    world.pass_time(30);
    assert_eq!((is_running(&world, "child"), world.reserved()), (false, &json!("0")));
}

pub(crate) fn child_of(world: &World, name: &str) -> Value {
    let uid = &world.get(JOB_SET, "set")["metadata"]["uid"];
    let owner =
        json!({"apiVersion": JOB_SET.api_version, "kind": "JobSet", "name": "set", "uid": uid, "controller": true});
    with(
        objects::job(TEAM, name, "16", "ready"),
        json!({"metadata": {"ownerReferences": [owner]}, "spec": {"suspend": false}}),
    )
}

#[test]
fn a_child_runs_only_while_its_queued_parent_has_quota() {
    let mut world = World::new("1", json!({}));
    world.add(job_set("set"));
    world.add(child_of(&world, "early"));
    assert!(!is_running(&world, "early"));

    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    world.add(with(child_of(&world, "child"), json!({"status": {"active": 1}})));
    drain(&mut world);
    world.pass_time(29);
    assert!(is_running(&world, "child"), "its parent's controller is left to do it");
    world.pass_time(1);
    assert!(!is_running(&world, "child"));

    let mut world = World::new("1", json!({}));
    world.add(objects::job_set(TEAM, "set", 0));
    world.add(child_of(&world, "free"));
    assert!(is_running(&world, "free"));
}

#[test]
fn a_job_still_awaits_its_prebuilt_workload_when_another_that_named_it_goes() {
    for (deleted, kept) in [("a", "b"), ("b", "a")] {
        let mut world = World::new("4", json!({}));
        ["a", "b"].into_iter().for_each(|name| world.add(labelled(job(name, "1"), "prebuilt-workload-name", "built")));
        world.delete(JOB, deleted);
        world.add(workload("built", "1"));
        assert!(is_running(&world, kept));
    }
}

#[test]
fn a_runtime_class_has_its_say_in_the_flavor() {
    let mut world = World::with_settings(berth_quota_rules::Settings::default());
    let taints = [json!({"key": "sandbox", "effect": "NoSchedule"})];
    world.put(objects::flavor("plain", json!({"nodeLabels": {"pool": "plain"}})));
    world.put(objects::flavor("sandbox", json!({"nodeLabels": {"pool": "sandbox"}, "nodeTaints": taints})));
    world.put(objects::cluster_queue("main", &[("plain", "4"), ("sandbox", "4")]));
    world.put(objects::local_queue(TEAM, "main", "main"));
    let scheduling =
        json!({"nodeSelector": {"pool": "sandbox"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]});
    world.put(with(objects::named("node.k8s.io/v1", "RuntimeClass", "", "gvisor"), json!({"scheduling": scheduling})));
    for (name, selector) in [("a", json!({})), ("contrary", json!({"pool": "plain"}))] {
        let pods = json!({"runtimeClassName": "gvisor", "nodeSelector": selector});
        world.add(with(job(name, "1"), json!({"spec": {"template": {"spec": pods}}})));
    }
    assert_eq!(world.given(&workload_of(&world, "a"))["flavors"]["cpu"], "sandbox");
    assert_eq!(
        world.why(&workload_of(&world, "contrary")),
        "Invalid: in pod set main, its nodeSelector has pool=plain, but its RuntimeClass selects pool=sandbox"
    );
}
