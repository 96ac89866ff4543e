//! The answers of the tenant API. Everything of the other team has `rival` in its name, which no answer may hold.

use std::collections::BTreeSet;

use berth_api::batch::JOB;
use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Verbatim};
use berth_quota_rules::tenant::{PlanQuestion, SubmissionReport, TenantView, UsageReport};
use berth_quota_rules::{Admitter, ClusterCopy, Configuration, Coverage, Engine, Input, Settings};
use serde::Serialize;

use crate::jobs::{job, workload_of};
use crate::topology::{gang, racks};
use crate::world::*;

const RIVAL: &str = "rival";

fn team() -> Name {
    TEAM.into()
}

fn view_of(admitter: &Admitter, now: jiff::Timestamp) -> TenantView {
    let coverage = Coverage { unlisted_kinds: Vec::new(), are_nodes_listed: true, serves_usage_records: true };
    TenantView::new(ClusterCopy::of(admitter, coverage), now)
}

fn view(world: &mut World) -> TenantView {
    let now = world.now;
    view_of(world.admitter(), now)
}

/// An answer as JSON, once it is known to tell nothing of the other team.
#[track_caller]
fn sent(answer: impl Serialize) -> Value {
    let answer = json!(answer);
    assert!(!answer.to_string().contains(RIVAL), "{answer:#}");
    answer
}

fn why(world: &mut World, name: &str) -> Value {
    sent(view(world).explain(&Key::new(TEAM, name)).unwrap())
}

fn plan(world: &mut World, question: Value) -> Value {
    let question = PlanQuestion::parse(question.to_string().as_bytes()).unwrap();
    sent(view(world).plan(&team(), question, || false).unwrap())
}

fn verdicts(plan: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["action"].as_str().unwrap(), it["workload"].as_str().unwrap());
    plan["verdicts"].as_array().unwrap().iter().map(line).collect()
}

/// Gives the other team a LocalQueue `main` in this ClusterQueue.
fn add_rival(world: &mut World, cluster_queue: &str) {
    world.put(objects::namespace(RIVAL));
    world.add(objects::local_queue(RIVAL, "main", cluster_queue));
}

fn of_rival(workload: Value) -> Value {
    with(workload, json!({"metadata": {"namespace": RIVAL}}))
}

fn limited(workload: Value, seconds: u32) -> Value {
    with(workload, json!({"spec": {"maximumExecutionTimeSeconds": seconds}}))
}

/// Two ClusterQueues of four CPUs in one cohort, of which the other team has one.
fn cohort() -> World {
    let spec = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let mut world = World::new("4", spec.clone());
    world.put(with(objects::cluster_queue("rival-queue", &[("default", "4")]), json!({"spec": spec})));
    add_rival(&mut world, "rival-queue");
    world
}

#[test]
fn a_wait_has_its_place_its_start_and_the_others_as_a_total() {
    let mut world = World::new("4", json!({}));
    add_rival(&mut world, "main");
    world.add(limited(workload("mine", "1"), 60));
    world.add(limited(of_rival(workload("rival-a", "1")), 600));
    world.add(limited(of_rival(workload("rival-b", "2")), 600));
    world.add(limited(of_rival(workload("rival-c", "4")), 300));
    world.add(workload("late", "3"));

    let (place, starts_by) = (json!({"clusterQueue": "main", "position": 2, "waiting": 2}), json!(world.time(900)));
    let explanation = why(&mut world, "late");
    assert_eq!((&explanation["place"], &explanation["startsBy"]), (&place, &starts_by));
    assert_eq!(explanation["shortfalls"][0]["missing"], "3");
    assert_eq!(explanation["holders"][0]["workload"], "mine");
    assert_eq!(explanation["otherNamespaces"]["holders"], json!({"count": 2, "resources": {"cpu": "3"}}));
    let waits = sent(view(&mut world).waits(&team()))["workloads"].take();
    assert_eq!((waits.as_array().unwrap().len(), &waits[0]["place"], &waits[0]["startsBy"]), (1, &place, &starts_by));
    assert!(view(&mut world).explain(&Key::new(TEAM, "mine")).is_none());

    // A standby has received the same objects, and has decided nothing.
    let mut standby = Admitter::new(Settings::default());
    let read = |((kind, _), it): (&(Kind, _), &Value)| Input::read(kind, &Verbatim::new(&it.to_string()).unwrap());
    world.objects.iter().filter_map(read).for_each(|input| standby.receive(input));
    assert_eq!(sent(view_of(&standby, world.now).explain(&Key::new(TEAM, "late"))), explanation);
}

#[test]
fn no_answer_and_no_stored_message_names_the_workload_that_comes_first() {
    let strict = json!({"spec": {"queueingStrategy": "StrictFIFO"}});
    let backfilling = json!({"metadata": {"annotations": {"berth.dev/backfill": "true"}}});
    for (patch, first_cpu, no_start_time) in [
        (&strict, "4", "work of other namespaces is in its way, and has no known end"),
        (&strict, "9", "a Workload of another namespace comes first, and cannot fit"),
        (&backfilling, "4", "work of other namespaces is in its way, and has no known end"),
    ] {
        let mut world = World::new("4", json!({}));
        world.edit(CLUSTER_QUEUE, "main", patch.clone());
        add_rival(&mut world, "main");
        let running = of_rival(workload("rival-running", "2"));
        world.add(if *patch == backfilling { limited(running, 60) } else { running });
        world.add(of_rival(workload("rival-first", first_cpu)));
        world.add(workload("late", "1"));
        world.pass_time(1);
        let explanation = why(&mut world, "late");
        assert!(world.why("late").contains("a Workload of another namespace"), "{}", world.why("late"));
        assert_eq!(explanation["message"], world.why("late"));
        assert_eq!(explanation["noStartTime"], no_start_time);
        sent(view(&mut world).waits(&team()));
        assert_eq!(verdicts(&plan(&mut world, json!({"workloads": [workload("new", "1")]}))), ["Wait new"]);
        assert_nothing_stored_names_the_rival(&world);
    }
}

fn assert_nothing_stored_names_the_rival(world: &World) {
    sent(world.all(WORKLOAD).filter(|it| it["metadata"]["namespace"] == TEAM).collect::<Vec<_>>());
    sent(world.events.iter().filter(|it| it.about.namespace == TEAM).map(|it| &it.message).collect::<Vec<_>>());
}

#[test]
fn neither_side_of_a_preemption_learns_the_other_s_name() {
    let mut world = cohort();
    world.add(workload("borrower", "8"));
    world.add(of_rival(workload("rival-owner", "4")));
    let uid = world.get(WORKLOAD, "rival-owner")["metadata"]["uid"].as_str().unwrap();
    let expected =
        format!("Preempted by a Workload of another namespace (UID {uid}), which takes back quota that was lent");
    assert_eq!(condition(world.get(WORKLOAD, "borrower"), "Preempted")["message"], expected);
    assert_nothing_stored_names_the_rival(&world);

    let mut world = cohort();
    world.add(of_rival(workload("rival-borrower", "8")));
    world.add(workload("owner", "4"));
    assert!(world.events.iter().any(|it| it.reason == "PreemptedWorkload"));
    assert_eq!(why(&mut world, "owner")["otherNamespaces"]["victims"]["resources"]["cpu"], "8");
    assert_nothing_stored_names_the_rival(&world);
}

#[test]
fn quota_that_is_kept_for_another_namespace_does_not_say_for_whom() {
    let mut world = World::new("0", json!({"cohortName": "all"}));
    world.put(with(objects::cluster_queue("rival-queue", &[("default", "4")]), json!({"spec": {"cohortName": "all"}})));
    add_rival(&mut world, "rival-queue");
    world.edit(CLUSTER_QUEUE, "rival-queue", json!({"spec": {"queueingStrategy": "StrictFIFO"}}));
    world.add(workload("borrower", "2"));
    world.add(of_rival(workload("rival-owner", "4")));
    world.add(workload("late", "1"));
    assert!(world.why("late").ends_with("is kept for a Workload of another namespace"), "{}", world.why("late"));
    assert_eq!(why(&mut world, "late")["message"], world.why("late"));
}

#[test]
fn those_in_the_way_on_nodes_are_a_total() {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1")]);
    add_rival(&mut world, "main");
    world.add(of_rival(gang("rival-gang", 1, 0)));
    world.add(gang("late", 2, 0));
    let explanation = why(&mut world, "late");
    assert_eq!((&explanation["reason"], &explanation["closest"][0]["inTheWay"]), (&json!("ShortOfRoom"), &json!([])));
    assert_eq!(explanation["otherNamespaces"]["inTheWay"], json!([{"count": 1, "resources": {"cpu": "4"}}]));
    let placed = plan(&mut world, json!({"workloads": [gang("urgent", 2, 9)]}));
    assert_eq!(placed["verdicts"][0]["placements"][0]["within"][0]["value"], "r1");
    assert_eq!(placed["preemptedInOtherNamespaces"]["count"], 1);
}

#[test]
fn quota_shows_only_the_namespace_s_queues_and_budgets() {
    let mut world = cohort();
    world.add(workload("mine", "1"));
    world.add(of_rival(workload("rival-a", "5")));
    let local = |namespace| json!({"localQueue": {"namespace": namespace, "name": "main"}});
    for (name, target) in [
        ("of-local-queue", local(TEAM)),
        ("of-queue", json!({"clusterQueue": "main"})),
        ("of-whole-namespace", json!({"namespace": TEAM})),
        ("rival-of-namespace", json!({"namespace": RIVAL})),
        ("rival-of-local-queue", local(RIVAL)),
        ("rival-of-queue", json!({"clusterQueue": "rival-queue"})),
    ] {
        let spec = with(json!({"resource": "cpu", "hours": "100", "period": "Day"}), target);
        world.add(with_spec("berth.dev/v1alpha1", "Budget", "", name, spec));
    }
    let quota = sent(view(&mut world).quota(&team()));
    let (root, headroom) = (&quota["roots"][0], &quota["headroom"][0]);
    assert_eq!((&root["resources"][0]["used"], &root["members"][0]["name"]), (&json!("6"), &json!("main")));
    assert_eq!([&headroom["used"], &headroom["free"], &headroom["atMost"]], ["1", "2", "8"]);
    let budgets: Vec<_> = quota["budgets"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(budgets, ["of-local-queue", "of-queue", "of-whole-namespace"]);
    assert_eq!(sent(view(&mut world).quota(&"stranger".into()))["roots"], json!([]));
}

#[test]
fn a_plan_is_what_then_happens_and_changes_nothing() {
    let mut world = cohort();
    world.add(of_rival(workload("rival-a", "4")));
    world.pass_time(1);
    world.add(of_rival(workload("rival-b", "3")));
    world.pass_time(1);
    let new = [workload("a", "3"), workload("b", "2"), workload("c", "9")];
    let (answer, writes) = (plan(&mut world, json!({"workloads": new})), world.writes.len());
    assert_eq!(verdicts(&answer), ["Admit a", "Wait b", "Wait c"]);
    assert_eq!([&answer["verdicts"][1]["reason"], &answer["verdicts"][2]["reason"]], ["ShortOfQuota", "NeverFits"]);
    assert_eq!(answer["preemptedInOtherNamespaces"], json!({"count": 1, "resources": {"cpu": "3"}}));
    world.pass_time(5);
    assert!(world.writes[writes..].iter().all(|write| write.kind != WORKLOAD));

    world.add(new[0].clone());
    world.give_up("rival-b");
    world.run();
    new[1..].iter().for_each(|workload| world.add(workload.clone()));
    assert_eq!(BTreeSet::from_iter(world.admitted()), ["a", "rival-a"].into());
}

#[test]
fn a_plan_follows_edits_removals_and_the_preemption_of_a_running_job() {
    let mut world = World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.add(job("running", "4"));
    world.change(JOB, "running", json!({"status": {"active": 1}}));
    world.add(workload("waiting", "4"));
    let running = workload_of(&world, "running");
    let raised = plan(&mut world, json!({"workloads": [ranked("waiting", "4", "main", 5)]}));
    assert_eq!(verdicts(&raised), [format!("Preempt {running}"), "Admit waiting".into()]);
    assert_eq!(verdicts(&plan(&mut world, json!({"workloads": [], "removed": [running]}))), ["Admit waiting"]);
}

#[test]
fn a_plan_stays_in_its_namespace_and_within_limits() {
    let mut world = World::new("4", json!({}));
    add_rival(&mut world, "main");
    world.add(of_rival(workload("taken", "4")));
    let elsewhere = with(of_rival(workload("taken", "1")), json!({"status": world.get(WORKLOAD, "taken")["status"]}));
    assert_eq!(verdicts(&plan(&mut world, json!({"workloads": [elsewhere], "removed": ["taken"]}))), ["Wait taken"]);

    let parse = |question: Value| PlanQuestion::parse(question.to_string().as_bytes());
    for (question, words) in [
        (json!({"workloads": 1}), "this is not a plan"),
        (json!({"workloads": vec![workload("a", "1"); 1001]}), "at most 1000 Workloads"),
        (json!({"workloads": [{"metadata": {"name": "a"}}]}), "must have 1 to 18 pod sets"),
    ] {
        assert!(parse(question).is_err_and(|why| why.contains(words)), "{words}");
    }
    let overdue = view(&mut world).plan(&team(), parse(json!({"workloads": []})).unwrap(), || true);
    assert!(overdue.is_err_and(|why| why.contains("takes too long")));
}

#[test]
fn listed_objects_and_the_configuration_lose_what_is_about_others() {
    let note = json!({"metadata": {"annotations": {"note": RIVAL}}, "description": RIVAL});
    let stored = |object: Value| Verbatim::new(&with(object, note.clone()).to_string()).unwrap();
    let record = |name, namespace| stored(json!({"metadata": {"name": name}, "spec": {"namespace": namespace}}));
    let records = [record("ledger", ""), record("own", TEAM), record("other", RIVAL)];
    assert_eq!(sent(UsageReport::of(&records, &team()))["records"].as_array().unwrap().len(), 2);

    let file = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nmanageJobsWithoutQueueName: true\n\
        integrations: {frameworks: [batch/job, pod]}\nmanagedJobsNamespaceSelector: {matchExpressions: \
        [{key: kubernetes.io/metadata.name, operator: In, values: [team, rival]}]}";
    let configuration = Configuration::parse(file).unwrap();
    for (name, is_managed) in [(TEAM, true), ("third", false)] {
        let namespace = stored(json!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}}));
        let mut report = SubmissionReport::new(&namespace.metadata, &configuration.for_tenants);
        report.add_classes(
            SubmissionReport::CLASS_KINDS[0],
            &[stored(json!({"metadata": {"name": "high"}, "value": 5}))],
        );
        let report = sent(report);
        assert_eq!(report["objects"][1]["value"], 5);
        let seen = Configuration::parse(&report["configuration"].to_string()).unwrap().settings;
        assert_eq!(seen.jobs().manages_namespace_with(&namespace.metadata.labels), is_managed);
        assert!(seen.jobs().manages_unlabelled_jobs && seen.jobs().manages_pods());
    }
}
