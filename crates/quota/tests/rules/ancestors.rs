//! Objects below a queued job, at any depth: what the webhook lets them do, and that they are charged once.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::Key;
use berth_core::write::merged;
use berth_integrations::JobRecord;
use berth_quota_rules::Input;

use crate::jobs::{is_running, job, workload_of};
use crate::pod_webhook::{is_gated, plain_pod};
use crate::webhook::{Surroundings, assert_denied, label, submitted, suspended};
use crate::world::*;

const BUILT_IN: &str = "integrations: {frameworks: [jobset.x-k8s.io/jobset, workload.codeflare.dev/appwrapper]}";
const EXTERNAL: &str = "integrations: {frameworks: [batch/job, pod], externalFrameworks: [Study.v1.example.com]}";

/// An object with nothing but metadata. Its UID is its name.
pub(crate) fn bare(api_version: &str, kind: &str, name: &str) -> Value {
    with(objects::named(api_version, kind, TEAM, name), json!({"metadata": {"uid": name}}))
}

pub(crate) fn queued(object: Value) -> Value {
    with(object, label("queue-name", "main"))
}

pub(crate) fn under(owner: &Value, object: Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    with(object, json!({"metadata": {"ownerReferences": [reference]}}))
}

/// Puts each object under the one before it, and returns the last apart from the others.
fn chain(objects: impl IntoIterator<Item = Value>) -> (Surroundings, Value) {
    let mut linked: Vec<Value> = Vec::new();
    for object in objects {
        linked.push(linked.last().map_or_else(|| object.clone(), |owner| under(owner, object.clone())));
    }
    let last = linked.pop().unwrap();
    (Surroundings { objects: linked, is_from_controller: true, ..Surroundings::default() }, last)
}

fn job_set(name: &str) -> Value {
    bare(objects::JOB_SET, "JobSet", name)
}

#[test]
fn a_labelled_pod_is_gated_unless_an_ancestor_is_charged_for_it() {
    let (job, pod) = (|| bare("batch/v1", "Job", "job"), || bare("v1", "Pod", "driver"));
    let (deployment, replicas) = (|| bare("apps/v1", "Deployment", "web"), || bare("apps/v1", "ReplicaSet", "web-1"));
    let volcano = || bare(objects::VOLCANO_JOB, "Job", "gang");
    for (owners, is_covered) in [
        (vec![queued(job())], true),
        (vec![job()], false),
        (vec![queued(job_set("set")), job()], true),
        (vec![queued(bare("workload.codeflare.dev/v1beta2", "AppWrapper", "all")), deployment(), replicas()], true),
        (vec![queued(volcano())], true),
        (vec![volcano()], false),
        (vec![queued(bare("sparkoperator.k8s.io/v1beta2", "SparkApplication", "spark")), pod()], true),
        (vec![queued(job_set("set")), bare("argoproj.io/v1alpha1", "Workflow", "unknown")], false),
        // The Workload of a pod, or of a Job, has no room for pods that its pod makes.
        (vec![queued(pod())], false),
        (vec![queued(job()), pod()], false),
        // Neither has a Deployment a Workload, nor does a Job make ReplicaSets.
        (vec![queued(deployment()), replicas()], false),
        (vec![queued(job()), replicas()], false),
    ] {
        let (around, pod) = chain(owners.into_iter().chain([queued(plain_pod())]));
        assert_eq!(is_gated(&around.create(&pod).unwrap()), !is_covered, "{:?}", around.objects);
    }
}

#[test]
fn an_external_kind_covers_only_where_it_is_listed_and_labelled() {
    let study = || bare("example.com/v1", "Study", "study");
    for (owner, config, is_covered) in
        [(queued(study()), EXTERNAL, true), (study(), EXTERNAL, false), (queued(study()), "", false)]
    {
        let (around, job) = chain([owner, submitted(json!({}))]);
        let around = Surroundings { settings: configured(config), ..around };
        assert_eq!(around.create(&job).unwrap()["spec"]["suspend"], !is_covered);
    }
    Surroundings { settings: configured(EXTERNAL), ..Surroundings::default() }.create(&queued(study())).unwrap();
}

#[test]
fn the_walk_ends_at_another_uid_and_fails_at_a_missing_or_endless_owner() {
    let (mut around, job) = chain([queued(job_set("set")), submitted(json!({}))]);
    assert_eq!(around.create(&job), Ok(job.clone()));
    around.objects[0]["metadata"]["uid"] = json!("later");
    assert_eq!(around.create(&job), Ok(suspended(job.clone())));
    around.objects.clear();
    assert_denied(around.create(&job), "its owner, JobSet set, does not exist");
    around.admit(&job, &suspended(job.clone())).unwrap();

    around.objects = vec![under(&job_set("other"), job_set("set")), under(&job_set("set"), job_set("other"))];
    assert_denied(around.create(&job), "more than 10 owners");
}

#[test]
fn a_child_may_not_run_while_its_covering_ancestor_is_suspended() {
    let (around, running) = chain([suspended(queued(job_set("top"))), job_set("set"), submitted(json!({}))]);
    let waiting = suspended(running.clone());
    assert_eq!(around.create(&running), Ok(waiting.clone()));
    assert_denied(around.admit(&waiting, &running), "JobSet top, is queued and has not been started");
    around.admit(&running, &waiting).unwrap();
}

#[test]
fn only_its_owners_controller_may_create_start_or_enlarge_a_covered_object() {
    let (controller, running) = chain([queued(job_set("set")), submitted(json!({"spec": {"completions": 9}}))]);
    let tenant = Surroundings { objects: controller.objects.clone(), ..Surroundings::default() };
    let pod = under(&tenant.objects[0], queued(plain_pod()));
    let larger = with(running.clone(), json!({"spec": {"parallelism": 9}}));
    for (old, new) in [
        (&Value::Null, &running),
        (&Value::Null, &pod),
        (&job("a", "1"), &suspended(running.clone())),
        (&suspended(running.clone()), &running),
        (&running, &larger),
    ] {
        assert_denied(tenant.admit(old, new), "Only the controller of JobSet set");
        assert_eq!(controller.admit(old, new).as_ref(), Ok(new));
    }
    tenant.admit(&running, &suspended(running.clone())).unwrap();
    // The garbage collector orphans it in this way.
    tenant.admit(&running, &with(running.clone(), json!({"metadata": {"ownerReferences": []}}))).unwrap();
}

#[test]
fn a_tenant_cannot_enlarge_an_unlabelled_child_or_hide_it_from_the_webhook() {
    let started = json!({"spec": {"completions": 9, "template": label("podset", "workers")}});
    let (controller, running) = chain([queued(job_set("set")), with(objects::job(TEAM, "a", "1", "ready"), started)]);
    let (waiting, larger) = (suspended(running.clone()), with(running.clone(), json!({"spec": {"parallelism": 9}})));
    let unmarked = merged(waiting.clone(), &json!({"spec": {"template": label("podset", Value::Null)}}));
    for frameworks in ["jobset.x-k8s.io/jobset, batch/job", "jobset.x-k8s.io/jobset"] {
        let around = |is_from_controller| Surroundings {
            settings: configured(&format!("integrations: {{frameworks: [{frameworks}]}}")),
            objects: controller.objects.clone(),
            is_from_controller,
            ..Surroundings::default()
        };
        for (old, new) in [(&running, &larger), (&running, &suspended(larger.clone())), (&waiting, &unmarked)] {
            assert_denied(around(false).admit(old, new), "Only the controller of JobSet set");
            assert_eq!(around(true).admit(old, new).as_ref(), Ok(new));
        }
        around(false).admit(&running, &with(running.clone(), json!({"spec": {"backoffLimit": 1}}))).unwrap();
    }
}

#[test]
fn a_volcano_job_loses_its_queue_label_if_an_ancestor_is_charged_for_it() {
    let wrapper = || bare("workload.codeflare.dev/v1beta2", "AppWrapper", "all");
    let (study, volcano) = (|| bare("example.com/v1", "Study", "study"), || bare(objects::VOLCANO_JOB, "Job", "gang"));
    for (owner, config, is_covered) in [
        (queued(wrapper()), BUILT_IN, true),
        (queued(study()), EXTERNAL, true),
        (wrapper(), BUILT_IN, false),
        (queued(study()), "", false),
        (queued(job_set("set")), BUILT_IN, false),
    ] {
        let (around, job) = chain([owner, queued(volcano())]);
        let around = Surroundings { settings: configured(config), ..around };
        let stored = around.create(&job).unwrap();
        assert_eq!(stored["metadata"]["labels"][objects::QUEUE_LABEL].is_null(), is_covered, "{:?}", around.objects);
        // An owner's controller that applies its child again must not queue it either.
        assert_eq!(around.admit(&stored, &job), Ok(stored));
    }
    let (around, job) = chain([suspended(queued(wrapper())), queued(volcano())]);
    assert_eq!(around.create(&job), Ok(job));
    let (around, job) = chain([queued(wrapper()), queued(volcano())]);
    let tenant = Surroundings { is_from_controller: false, ..around };
    assert_denied(tenant.create(&job), "Only the controller of AppWrapper all");
}

/// Adds a labelled, running Job whose controller is this object.
fn add_child(world: &mut World, owner: &Value, name: &str) {
    world.add(under(owner, with(job(name, "1"), json!({"spec": {"suspend": false}}))));
}

#[test]
fn a_grandchild_is_not_charged_again_and_holds_the_quota_until_it_has_stopped() {
    let mut world = World::new("48", json!({}));
    world.add(crate::jobs::job_set("top"));
    world.add(under(world.get(JOB_SET, "top"), suspended(objects::job_set(TEAM, "middle", 0))));
    let middle = world.get(JOB_SET, "middle").clone();
    add_child(&mut world, &middle, "leaf");
    assert!(is_running(&world, "leaf") && world.all(WORKLOAD).count() == 1);

    world.edit(JOB, "leaf", json!({"status": {"active": 1}}));
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    world.pass_time(30);
    assert_eq!((is_running(&world, "leaf"), world.reserved()), (false, &json!("48")));
    world.edit(JOB, "leaf", json!({"status": {"active": 0}}));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_kind_that_is_switched_off_is_watched_if_it_can_lead_up_to_a_queued_one() {
    for (framework, is_watched) in [("workload.codeflare.dev/appwrapper", true), ("ray.io/rayjob", false)] {
        let settings = configured(&format!("integrations: {{frameworks: [batch/job, {framework}]}}"));
        assert_eq!(settings.jobs().watched_kinds().any(|it| it.kind == JOB_SET), is_watched, "{framework}");
    }
}

#[test]
fn a_reference_from_another_namespace_holds_no_quota() {
    let mut world = World::new("48", json!({}));
    world.add(crate::jobs::job_set("set"));
    world.add(under(world.get(JOB_SET, "set"), objects::job("other", "stranger", "1", "ready")));
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_job_whose_owner_was_replaced_is_queued_itself_and_one_nested_too_deep_says_so() {
    let mut world = World::new("49", json!({}));
    world.add(crate::jobs::job_set("set"));
    add_child(&mut world, &job_set("set"), "stray");
    workload_of(&world, "stray");

    let mut owner = world.get(JOB_SET, "set").clone();
    for name in (0..10).map(|depth| format!("level-{depth}")) {
        world.add(under(&owner, suspended(objects::job_set(TEAM, &name, 0))));
        owner = world.get(JOB_SET, &name).clone();
    }
    add_child(&mut world, &owner, "deep");
    assert!(world.events.iter().any(|it| it.reason == "JobNestingTooDeep" && *it.about.name == *"deep"));
    assert!(!is_running(&world, "deep"));
}

#[test]
fn the_child_of_an_external_kind_runs_only_under_its_workload() {
    let settings = configured(EXTERNAL);
    let kind = settings.jobs().external_kinds[0];
    let mut world = World::with_settings(settings);
    world.queue("main", "4", json!({}));
    let show = |world: &mut World, owner: &Value| {
        let metadata = serde_json::from_value(owner["metadata"].clone()).unwrap();
        world.unseen.push_back(Input::Job(Box::new(JobRecord::unreadable(kind, &metadata))));
        world.run();
    };
    let (study, free) = (queued(bare("example.com/v1", "Study", "study")), bare("example.com/v1", "Study", "free"));

    add_child(&mut world, &study, "early");
    assert!(world.events.iter().any(|it| it.reason == "OwnerNotSeen"));
    show(&mut world, &study);
    assert!(!is_running(&world, "early"));
    assert!(world.events.iter().any(|it| it.reason == "Suspended"));
    world.add(under(&study, workload("study", "1")));
    add_child(&mut world, &study, "trial");
    assert!(is_running(&world, "trial") && world.all(WORKLOAD).count() == 1);
    world.finish("study");
    world.pass_time(30);
    assert!(!is_running(&world, "trial"));

    show(&mut world, &free);
    add_child(&mut world, &free, "alone");
    workload_of(&world, "alone");
    world.unseen.push_back(Input::Removed(kind, Key::new(TEAM, "free")));
    add_child(&mut world, &free, "late");
    assert_eq!(world.all(WORKLOAD).count(), 2);
}
