//! Checks that `why` and `plan` predict the controllers: they are run first, and the controller is started afterwards.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, condition, is_true, now, true_condition, with, with_spec};
use berth_testbed::{Client, Handle, Release, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::{ask, each, run, viewer};
use crate::quota::Team;
use crate::{api_server, assert_refused, complete};

const NO_ELECTION: &str = "--leader-elect=false";

fn queue_up(admin: &Client, spec: Value, version: &str) -> Result<()> {
    admin.create(&objects::namespace("team"))?;
    let queue = with(objects::cluster_queue("main", &[("default", "4")]), json!({"spec": spec}));
    let all = [objects::flavor("default", json!({})), queue, objects::local_queue("team", "main", "main")];
    all.into_iter().try_for_each(|object| admin.create(&with(object, json!({"apiVersion": version}))).map(drop))
}

/// Creates a ClusterQueue with 3 of its 4 CPUs in use, and four pending Workloads. The first three request 2, 1 and 8
/// CPUs, and the last names a LocalQueue that does not exist.
fn four_waits(admin: &Client, version: &str) -> Result<Vec<Handle>> {
    queue_up(admin, json!({"queueingStrategy": "StrictFIFO"}), version)?;
    let create = |name, cpu, spec: Value| {
        admin.create(&with(objects::workload("team", name, cpu), json!({"apiVersion": version, "spec": spec})))
    };
    let given = json!({"name": "main", "count": 1, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "3"}});
    let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0));
    create("holder", "3", json!({}))?.patch_status(
        json!({"admission": {"clusterQueue": "main", "podSetAssignments": [given]}, "conditions": conditions}),
    )?;
    let asks = [("w1", "2", "main", 3), ("w2", "1", "main", 2), ("w3", "8", "main", 1), ("w4", "1", "gone", 0)];
    asks.into_iter()
        .map(|(name, cpu, queue, rank)| create(name, cpu, json!({"queueName": queue, "priority": rank})))
        .collect()
}

const FOUR_REASONS: [&str; 4] = ["ShortOfQuota", "BehindInQueue", "NeverFits", "QueueMissing"];

fn ask_the_four(kubeconfig: &std::path::Path) -> Result<Value> {
    (1..=4).map(|number| ask(kubeconfig, &["why", &format!("wl/w{number}"), "-n", "team"])).collect()
}

#[test]
fn the_four_waits_get_four_reasons_which_the_controller_then_gives_too() -> Result<()> {
    let cluster = api_server("plugin-why", &crds::under_test()?)?;
    let waiting = four_waits(&cluster.admin, KUEUE)?;
    let said = ask_the_four(&viewer(&cluster, "reader", "", &["*"])?)?;
    assert_eq!(each(&said, "reason"), FOUR_REASONS);
    assert_eq!(said[0]["shortfalls"], json!([{"flavor": "default", "resource": "cpu", "needs": "2", "missing": "1"}]));
    assert_eq!(each(&said[0]["holders"], "workload"), ["holder"]);
    assert_eq!(said[1]["place"], json!({"clusterQueue": "main", "position": 2, "waiting": 3}));
    assert_eq!(said[0]["warnings"], json!([]));

    let _replica = Release::install(&cluster, "berth-system")?.start("berth-quota", &[NO_ELECTION])?;
    for (workload, message) in waiting.iter().zip(each(&said, "message")) {
        workload.wait(message, |it| condition(it, "QuotaReserved")["message"] == message)?;
    }
    // Someone who sees one namespace gets what the controller wrote, and is told so.
    let member = viewer(&cluster, "member", "team", &["jobs", "workloads"])?;
    let partly = ask_the_four(&member)?;
    assert_eq!((each(&partly, "reason"), &partly[0]["holders"]), (FOUR_REASONS.into(), &json!([])));
    assert!(partly[0]["warnings"].to_string().contains("workloads.kueue.x-k8s.io"), "{}", partly[0]);
    assert_refused(ask(&member, &["quota"]), "cannot list workloads.kueue.x-k8s.io: listing is forbidden");
    Ok(())
}

#[test]
fn a_kueue_that_serves_only_v1beta1_is_explained_alike() -> Result<()> {
    let cluster = api_server("plugin-older", &crds::of_older_kueue()?)?;
    four_waits(&cluster.admin, KUEUE_V1BETA1)?;
    assert_eq!(each(&ask_the_four(&cluster.kubeconfig())?, "reason"), FOUR_REASONS);
    assert_eq!(ask(&cluster.kubeconfig(), &["quota"])?["roots"][0]["resources"][0]["used"], "3");
    Ok(())
}

fn outcomes(plan: &Value) -> Vec<String> {
    let parts = each(&plan["changes"], "action").into_iter().zip(each(&plan["changes"], "name"));
    parts.map(|(action, name)| format!("{action} {name}")).collect()
}

#[test]
fn a_plan_says_who_is_then_admitted_preempted_and_deleted() -> Result<()> {
    let cluster = api_server("plugin-plan", &crds::under_test()?)?;
    let (admin, kubeconfig) = (&cluster.admin, cluster.kubeconfig());
    queue_up(admin, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}), KUEUE)?;
    let job = |name, cpu, class: &str| {
        let labels = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": class}}});
        with(objects::queued_job("team", name, cpu, "ready"), labels)
    };
    for (name, value) in [("low", 1), ("mid", 5), ("high", 9)] {
        admin.create(&with(objects::named(KUEUE, "WorkloadPriorityClass", "", name), json!({"value": value})))?;
    }
    let release =
        Release::install_with(&cluster, "berth-system", &["quota.webhook.enabled=false", "job.enabled=true"])?;
    let replica = release.start("berth-quota", &[NO_ELECTION])?;
    for running in [job("victim", "2", "low"), job("spared", "2", "mid")] {
        admin.create(&running)?.wait("its start", |job| job["spec"]["suspend"] == false)?;
    }
    drop(replica);
    for (name, ago) in [("old", 7200), ("fresh", 60)] {
        let mut job_set = objects::job_set("team", name, 0);
        job_set["spec"]["ttlSecondsAfterFinished"].take();
        complete(&admin.create(&job_set)?, ago)?;
    }

    let queue = with(
        admin.handle(&objects::cluster_queue("main", &[])).get()?,
        objects::cluster_queue("main", &[("default", "6")]),
    );
    let gang = objects::volcano_job("team", "gang", json!({"tasks": [objects::volcano_task("all", 2000)]}));
    let gang = with(gang, json!({"metadata": {"labels": {objects::QUEUE_LABEL: "main"}}}));
    let policy = with_spec("berth.dev/v1alpha1", "CleanupPolicy", "", "hourly", json!({"afterSucceeded": "1h"}));
    let new = [job("urgent", "4", "high"), job("huge", "7", "high"), gang, policy];
    let file = [&queue].into_iter().chain(&new).map(|object| format!("---\n{object}\n")).collect::<String>();
    let plan: Value =
        serde_json::from_str(&run(&viewer(&cluster, "reader", "", &["*"])?, &["plan", "-f", "-", "-ojson"], &file)?)?;
    let expected = ["Preempt victim", "Admit urgent", "Wait huge", "Wait gang", "Delete old", "DeleteLater fresh"];
    assert_eq!(outcomes(&plan), expected);

    // Saved output gives the same, with no cluster.
    let kinds = "clusterqueues,localqueues,resourceflavors,workloadpriorityclasses,workloads,jobs.batch,jobsets";
    let saved = cluster.run("kubectl", &["get", kinds, "-A", "-o", "yaml"])?;
    let offline = run("nowhere".as_ref(), &["plan", "--offline", "-f", "-", "-ojson"], saved + &file)?;
    assert_eq!(outcomes(&serde_json::from_str(&offline)?), expected);

    admin.handle(&queue).patch(json!({"spec": queue["spec"]}))?;
    let made = new.iter().map(|object| admin.create(object)).collect::<Result<Vec<_>>>()?;
    let why = |object| ask(&kubeconfig, &["why", object, "-n", "team"]);
    assert_eq!(
        each(&json!([why("job/urgent")?, why("js/old")?, why("js/fresh")?]), "reason"),
        ["NoWorkload", "Due", "AwaitingTTL"]
    );
    let _replicas = ["berth-quota", "berth-ttl", "berth-job"]
        .map(|binary| release.start(binary, &[NO_ELECTION]))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    made[0].wait("its start", |job| job["spec"]["suspend"] == false)?;
    admin
        .handle(&objects::job_set("team", "old", 0))
        .wait("its deletion", |it| it["metadata"]["deletionTimestamp"].is_string())?;
    wait_until("the gang's Workload", || Ok(why("vcjob/gang")?["reason"] == "ShortOfQuota"))?;
    let jobs = admin.list("batch/v1", "Job", "team")?;
    let running: Vec<_> =
        jobs.iter().filter(|job| job["spec"]["suspend"] == false).map(|job| &job["metadata"]["name"]).collect();
    assert_eq!(running, ["spared", "urgent"]);
    let (victim, urgent) = (why("job/victim")?, why("job/urgent")?);
    assert_eq!(victim["preempted"]["by"], format!("team/{}", urgent["workload"].as_str().unwrap_or_default()));
    assert_eq!(
        each(&json!([victim, why("job/huge")?, why("js/fresh")?]), "reason"),
        ["ShortOfQuota", "NeverFits", "AwaitingTTL"]
    );
    Ok(())
}

#[test]
fn why_names_the_victims_the_budget_and_what_an_eviction_waits_for() -> Result<()> {
    let cluster = api_server("plugin-victims", &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, "berth-system")?);
    let why = |object| ask(&cluster.kubeconfig(), &["why", object, "-n", "team"]);
    let holder = admin.handle(&objects::workload("team", "holder", "3"));
    four_waits(admin, KUEUE)?;
    admin
        .handle(&objects::cluster_queue("main", &[]))
        .patch(json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}}))?;
    let terms = json!({"clusterQueue": "main", "resource": "cpu", "hours": 10, "period": "Total"});
    admin.create(&with_spec("berth.dev/v1alpha1", "Budget", "", "cap", terms))?;
    let long = admin.create(&with(
        objects::workload("team", "long", "1"),
        json!({"spec": {"maximumExecutionTimeSeconds": 40_000}}),
    ))?;
    let (first, held) = (why("workload/w1")?, why("workload/long")?);
    assert_eq!((first["reason"].as_str(), each(&first["victims"], "workload")), (Some("WouldPreempt"), vec!["holder"]));
    assert!(held["reason"] == "OverBudget" && held["message"].to_string().contains("Budget cap"), "{held}");
    let _quota = release.start("berth-quota", &[NO_ELECTION])?;
    holder.wait("its preemption", |it| is_true(it, "Preempted"))?;
    long.wait("the same words", |it| condition(it, "QuotaReserved")["message"] == held["message"])?;
    assert_eq!(
        each(&json!([why("workload/w1")?, why("workload/holder")?]), "reason"),
        ["AwaitingPreemption", "Preempted"]
    );

    let task = with(objects::eviction_task("old"), json!({"creationTimestamp": now(0)}));
    let binding = admin.create(&objects::binding("team", "web", json!([task])))?;
    binding.patch_status(objects::scheduled(&binding.get()?, "Unhealthy"))?;
    let waiting = why("rb/web")?;
    let _eviction = release.start("berth-eviction", &[NO_ELECTION])?;
    assert_eq!(binding.wait_event(waiting["reason"].as_str().unwrap_or_default())?["message"], waiting["message"]);
    Ok(())
}

#[test]
fn why_follows_a_job_from_its_pods_to_its_restart_and_its_end() -> Result<()> {
    let (cluster, name) = (crate::shared()?, "plugin-life");
    let _team = Team::new(name, "4", json!({}))?;
    let scope = crate::Scope::new("plugin-gang")?;
    let await_why = |namespace, object, holds: fn(&Value) -> bool| {
        wait_for(object, || Ok(Some(ask(&cluster.kubeconfig(), &["why", object, "-n", namespace])?).filter(holds)))
    };
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"rack": "none"}}}}});
    let job = cluster.admin.create(&with(objects::queued_job(name, "homeless", "1", "ready"), nowhere))?;
    await_why(name, "job/homeless", |said| said["reason"] == "PodsUnschedulable")?;
    let tree = ask(&cluster.kubeconfig(), &["tree", "job", "homeless", "-n", name])?;
    assert_eq!(each(&tree["children"], "kind"), ["Workload", "Pod"]);
    job.wait_event("SuccessfulCreate")?;
    job.delete()?;
    await_why(name, "job/homeless", |said| said["reason"] == "Gone")?;

    let unknown_class = json!({"spec": {"template": {"spec": {"runtimeClassName": "missing"}}}});
    cluster.admin.create(&with(objects::queued_job(name, "refused", "1", "ready"), unknown_class))?;
    let said = await_why(name, "job/refused", |said| said["reason"] == "PodsRefused")?;
    assert!(said["message"].to_string().contains("RuntimeClass"), "{said}");

    let _replica = scope.start("berth-job", &[])?;
    let spec = json!({"tasks": [objects::volcano_task("all", 1)], "policies": [{"event": "PodFailed", "action": "RestartJob"}]});
    let gang = scope.admin.create(&objects::volcano_job(scope.name, "gang", spec))?;
    gang.wait("its pod", |job| job["status"]["running"] == 1)?;
    let pod = scope.admin.handle(&objects::named("v1", "Pod", scope.name, "gang-all-0"));
    pod.patch(json!({"metadata": {"annotations": {berth_testbed::RUN: "fail"}}}))?;
    let said =
        await_why(scope.name, "vcjob/gang", |said| said["reason"] == "Running" && said["restarts"]["count"] == 1)?;
    assert!(said["restarts"]["cause"].to_string().contains("so the action RestartJob is taken"), "{said}");
    Ok(())
}
