//! The ledger, budgets, observe mode and `kubectl berth usage`.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE_V1BETA1, condition, true_condition, with, with_spec};
use berth_testbed::{Cluster, Handle, Release, crds, wait_until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Team, api_server, assert_refused, await_reason, await_true, finish};

const BERTH: &str = "berth.dev/v1alpha1";
const NO_ELECTION: &str = "--leader-elect=false";

fn second(time: &Value) -> i64 {
    time.as_str().and_then(|it| it.parse::<Timestamp>().ok()).map_or(0, Timestamp::as_second)
}

fn await_booked(cluster: &Cluster, through: i64) -> Result<()> {
    let head = cluster.admin.handle(&objects::named(BERTH, "UsageRecord", "", "ledger"));
    wait_until("the books to get there", || {
        Ok(head.find()?.is_some_and(|it| second(&it["spec"]["bookedThrough"]) >= through))
    })
}

fn usage(cluster: &Cluster, flags: &[&str]) -> Result<String> {
    cluster.run("kubectl-berth", &[&["usage"], flags].concat())
}

/// A test may run across the end of a month.
fn rows(cluster: &Cluster) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&usage(cluster, &["-A", "--since=2020-01", "-o", "json"])?)?["rows"].take())
}

/// As another admitter would have.
fn reserve(workload: &Handle, queue: &str, cpu: &str, seconds_ago: i64) -> Result<Value> {
    let given = json!({"name": "main", "count": 1, "flavors": {"cpu": queue}, "resourceUsage": {"cpu": cpu}});
    let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, -seconds_ago));
    workload.patch_status(
        json!({"admission": {"clusterQueue": queue, "podSetAssignments": [given]}, "conditions": conditions}),
    )
}

#[test]
fn a_workload_that_finishes_while_the_controller_is_dead_is_kept_until_it_is_booked_exactly() -> Result<()> {
    let cluster = api_server("ledger", &crds::under_test()?)?;
    let team = Team::on(&cluster, "books", "4", json!({}))?;
    let release = Release::install_with(&cluster, "berth-system", &["quota.ledgerInterval=1s"])?;
    let mut quota = release.start("berth-quota", &[NO_ELECTION])?;
    let cleaner = release.start("berth-ttl", &[NO_ELECTION])?;
    await_booked(&cluster, 1)?;
    let fleeting = json!({"metadata": {"annotations": {"berth.dev/ttl": "0s"}}});
    let workload = team.admin.create(&with(objects::workload(team.name, "a", "3"), fleeting))?;
    let began = second(&condition(&await_true(&workload, "Admitted")?, "QuotaReserved")["lastTransitionTime"]);
    await_booked(&cluster, began + 1)?;
    quota.process.kill()?;
    finish(&workload)?;
    let ended = second(&condition(&workload.get()?, "Finished")["lastTransitionTime"]);
    cleaner.wait_metric("berth_ttl_held_objects", &[r#"reason="AwaitingLedger""#], 1.0)?;
    wait_until("time to pass", || Ok(Timestamp::now().as_second() > ended + 2))?;

    let quota = release.start("berth-quota", &[NO_ELECTION])?;
    // This control plane has no garbage collector to complete a deletion.
    workload.wait("to be deleted", |it| it["metadata"]["deletionTimestamp"].is_string())?;
    let (row, expected) = (&rows(&cluster)?[0], 3 * (ended - began));
    assert_eq!((&row["resourceSeconds"], &row["estimated"]), (&json!(expected.to_string()), &json!(false)));
    quota.wait_metric("berth_quota_usage_seconds_total", &[r#"namespace="books""#], expected as f64)
}

#[test]
fn an_old_record_moves_to_its_archive_and_a_restore_or_a_deleted_workload_loses_nothing() -> Result<()> {
    const DAY: i64 = 86_400;
    let cluster = api_server("archive", &crds::under_test()?)?;
    let admin = &cluster.admin;
    let queues = [objects::cluster_queue("main", &[("any", "4")]), objects::local_queue("team", "main", "main")];
    for object in [objects::namespace("team"), objects::flavor("any", json!({}))].iter().chain(&queues) {
        admin.create(object)?;
    }
    // As the first release stored it.
    let day = |ago: i64| objects::now(-ago * DAY)[..10].to_owned();
    let line = |ago| json!({"period": day(ago), "flavor": "any", "resource": "cpu", "seconds": "7.5", "preemptedSeconds": "1"});
    let spec = json!({
        "clusterQueue": "main", "namespace": "team", "localQueue": "main", "bookedThrough": objects::now(-60), "holders": "0",
        "usage": (1..=50).rev().map(line).collect::<Vec<_>>(),
        "estimated": [{"from": objects::now(-3 * DAY), "to": objects::now(-2 * DAY)}],
    });
    let record = admin.create(&with_spec(BERTH, "UsageRecord", "", "team-ed5cae1505953e5a", spec))?;
    admin.create(&with_spec(BERTH, "UsageRecord", "", "ledger", json!({"bookedThrough": objects::now(-60)})))?;
    let until = format!("--until={}", day(1));
    let past = || usage(&cluster, &["-A", "--since=2020-01", &until, "--by=day", "-o", "csv"]);
    let before = past()?;
    assert_eq!(before.lines().count(), 51);

    let release = Release::install_with(&cluster, "berth-system", &["quota.ledgerInterval=1s"])?;
    let mut quota = release.start("berth-quota", &[NO_ELECTION])?;
    let kept = json!({"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}});
    let workload = admin.create(&with(objects::workload("team", "a", "3"), kept))?;
    let began = second(&condition(&await_true(&workload, "Admitted")?, "QuotaReserved")["lastTransitionTime"]);
    let backup =
        record.wait("to drop its past", |it| it["spec"]["usage"].as_array().is_some_and(|it| it.len() <= 2))?;
    assert_eq!(past()?, before);

    await_booked(&cluster, second(&backup["spec"]["bookedThrough"]) + 3)?;
    record.patch(json!({"spec": backup["spec"]}))?;
    record.wait("a mark", |it| it["spec"]["estimated"][0].is_object())?;

    let ended = Timestamp::now().as_second();
    let finished = with(
        true_condition("Finished", "Succeeded", 0),
        json!({"lastTransitionTime": Timestamp::from_second(ended)?.to_string()}),
    );
    workload.apply_status("test", json!({"conditions": [finished]}))?;
    wait_until("the Workload to go", || Ok(workload.delete().is_err() && workload.find()?.is_none()))?;
    quota.process.kill()?;
    assert_eq!(rows(&cluster)?[0]["resourceSeconds"], (375 + 3 * (ended - began)).to_string());
    Ok(())
}

#[test]
fn used_hours_outlive_their_workload_and_a_restart_and_hold_the_job_that_declares_too_much() -> Result<()> {
    let cluster = api_server("budget", &crds::under_test()?)?;
    let (admin, team) = (&cluster.admin, Team::on(&cluster, "capped", "8", json!({}))?);
    let spec = json!({"clusterQueue": team.name, "resource": "cpu", "hours": "10.1", "period": "Total"});
    for (patch, words) in [
        (json!({"hours": -1}), "negative"),
        (json!({"localQueue": {"namespace": "a", "name": "b"}}), "either"),
        (json!({"namespace": "a"}), "either"),
        (json!({"clusterQueue": null}), "either"),
    ] {
        assert_refused(admin.create(&with_spec(BERTH, "Budget", "", "bad", with(spec.clone(), patch))), words);
    }
    let budget = admin.create(&with_spec(BERTH, "Budget", "", "cap", spec))?;
    let first = team.workload("first", "4")?;
    reserve(&first, team.name, "4", 7200)?;
    finish(&first)?;
    // Only the flushes at its start and its end can book anything.
    let release = Release::install_with(&cluster, "berth-system", &["quota.ledgerInterval=1h"])?;
    let mut replica = release.start("berth-quota", &[NO_ELECTION])?;
    await_booked(&cluster, 1)?;
    let ended = second(&condition(&first.get()?, "Finished")["lastTransitionTime"]);
    first.delete()?;
    wait_until("time to pass", || Ok(Timestamp::now().as_second() > ended + 1))?;
    replica.process.terminate()?;
    await_booked(&cluster, ended)?;

    let declaring = |name, hours: u32| {
        admin.create(&with(
            objects::workload(team.name, name, "2"),
            json!({"spec": {"maximumExecutionTimeSeconds": hours * 3600}}),
        ))
    };
    let (long, short) = (declaring("long", 2)?, declaring("short", 1)?);
    let _replica = release.start("berth-quota", &[NO_ELECTION])?;
    await_reason(&long, "Over budget: Budget cap")?;
    await_true(&short, "Admitted")?;
    budget.wait("8 hours used", |it| {
        it["status"]["usedHours"].as_str().is_some_and(|used| used == "8" || used.starts_with("8.0"))
    })?;
    budget.patch(json!({"spec": {"hours": 20}}))?;
    await_true(&long, "Admitted").map(drop)
}

#[test]
fn an_observer_of_a_v1beta1_cluster_finds_each_drift_and_writes_nothing_of_kueues() -> Result<()> {
    let cluster = api_server("observe", &crds::of_older_kueue()?)?;
    let create = |object| cluster.admin.create(&with(object, json!({"apiVersion": KUEUE_V1BETA1})));
    cluster.admin.create(&objects::namespace("team"))?;
    let queue = create(objects::cluster_queue("gpu", &[("gpu", "9")]))?;
    let [healthy, cheap, evicted, _] =
        ["healthy", "cheap", "evicted", "pending"].map(|name| create(objects::workload("team", name, "2")));
    let (healthy, cheap, evicted) = (healthy?, cheap?, evicted?);
    for (workload, cpu) in [(&healthy, "2"), (&cheap, "1"), (&evicted, "2")] {
        reserve(workload, "gpu", cpu, 60)?;
    }
    evicted.apply_status("test", json!({"conditions": [true_condition("Evicted", "PodsReadyTimeout", 0)]}))?;
    let spec = json!({"clusterQueue": "gpu", "resource": "cpu", "hours": "0.01", "period": "Total", "whenExhausted": "HoldAndDrain"});
    let budget = cluster.admin.create(&with_spec(BERTH, "Budget", "", "cap", spec))?;

    let values = ["quota.mode=observe", "quota.settlingTime=1s", "quota.ledgerInterval=1s"];
    for role in Release::render("x", &[&values[..], &["ttl.enabled=false", "eviction.enabled=false"]].concat())? {
        assert!(!role["kind"].to_string().contains("Webhook") && role["spec"]["group"] != "kueue.x-k8s.io");
        for rule in role["rules"].as_array().into_iter().flatten() {
            let writes = rule["verbs"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|verb| !["get", "list", "watch"].iter().any(|it| verb == it));
            let is_own = rule["apiGroups"] == json!(["berth.dev"])
                || [json!(["events"]), json!(["leases"])].contains(&rule["resources"]);
            assert!(!writes || is_own, "{rule}");
        }
    }
    let observer = Release::install_with(&cluster, "berth-system", &values)?.start("berth-quota", &[])?;
    for (object, reason) in [(&queue, "QueueStatusDrift"), (&cheap, "ChargeDrift"), (&evicted, "HeldQuotaDrift")] {
        object.wait_event(reason)?;
        observer.wait_metric("berth_quota_drifts", &[&format!(r#"reason="{reason}""#)], 1.0)?;
    }
    budget.wait_event("BudgetExhausted")?;
    await_booked(&cluster, Timestamp::now().as_second())?;
    assert_eq!(rows(&cluster)?[0]["clusterQueue"], "gpu");
    assert!(healthy.events("ChargeDrift")?.is_empty() && cheap.events("ChargeDrift")?.len() == 1);
    let writes = observer.writes()?;
    assert!(
        writes.iter().all(|it| ["usagerecords", "budgets/status", "events"].contains(&it.resource.as_str())),
        "{writes:?}"
    );
    Ok(())
}

#[test]
fn the_charts_label_gets_from_each_kind_of_job_to_a_report_and_a_budget_covers_their_namespace() -> Result<()> {
    let cluster = api_server("chargeback", &crds::under_test()?)?;
    let (admin, team) = (&cluster.admin, Team::on(&cluster, "charged", "8", json!({}))?);
    let values = ["quota.ledgerInterval=1s", "quota.ledgerLabel=example.com/project", "job.enabled=true"];
    let release = Release::install_with(&cluster, "berth-system", &values)?;
    let _replicas = [release.start("berth-quota", &[NO_ELECTION])?, release.start("berth-job", &[NO_ELECTION])?];
    let of = |project: &str, job| with(job, json!({"metadata": {"labels": {"example.com/project": project}}}));
    admin.create(&of("llm", objects::queued_job(team.name, "a", "2", "ready")))?;
    admin.create(&objects::queued_job(team.name, "unlabelled", "1", "ready"))?;
    let mut task = objects::volcano_task("worker", 1);
    task["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1"}});
    let gang = objects::volcano_job(team.name, "b", json!({"tasks": [task]}));
    admin.create(&of("ocr", with(gang, json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}}))))?;

    wait_until("a total for each project", || {
        let csv = usage(&cluster, &["-A", "--since=2d", "--by=example.com/project", "--totals", "-o", "csv"]);
        let names = csv.iter().flat_map(|csv| csv.lines()).filter_map(|line| line.split(',').next());
        Ok(names.eq(["label", "(none)", "llm", "ocr", "(total)"]))
    })?;

    let spec = json!({"namespace": team.name, "resource": "cpu", "hours": "1m", "period": "Total"});
    await_true(&admin.create(&with_spec(BERTH, "Budget", "", "cap", spec))?, "Exhausted")?;
    team.workload("late", "1")?
        .wait("to be held", |it| it["status"].to_string().contains("Budget cap has no hours"))?;
    assert!(cluster.run("kubectl-berth", &["quota", "-n", team.name])?.contains("charged/*"));
    Ok(())
}

#[test]
fn usage_is_summed_priced_and_safe_in_a_spreadsheet() -> Result<()> {
    let cluster = api_server("usage", &crds::under_test()?)?;
    assert_refused(usage(&cluster, &[]), "no UsageRecords yet");
    let line =
        |period, flavor, seconds| json!({"period": period, "flavor": flavor, "resource": "gpu", "seconds": seconds});
    let lines = [
        line("2025-09", "a", "1"),
        line("2026-01-01", "a", "3600"),
        line("2026-01-03", "a", "7200"),
        line("2026-01-03", "=1,2", "1800.5"),
    ];
    let spec = json!({"clusterQueue": "q", "namespace": "team", "localQueue": "l", "bookedThrough": objects::now(0), "usage": lines});
    cluster.admin.create(&with_spec(BERTH, "UsageRecord", "", "sample", spec))?;
    let file = tempfile::NamedTempFile::new()?;
    let prices = format!("--prices={}", file.path().display());
    let report = |flags: &[&str]| usage(&cluster, &[&["-n", "team", "--until=2026-01-03", &prices], flags].concat());

    std::fs::write(&file, "\u{feff}- {resource: gpu, perHour: 2.5}\r\n- {resource: gpu, flavor: a, perHour: 0.1}\r\n")?;
    let csv = report(&["-o", "csv"])?;
    let expected = [
        "q,team,l,\"'=1,2\",gpu,1800.5,0,false,,1.25,0.5001,0.0000,hours,",
        "q,team,l,a,gpu,10800,0,false,,0.30,3.0000,0.0000,hours,",
    ];
    assert_eq!(csv.lines().skip(1).collect::<Vec<_>>(), expected);
    let table = report(&["--by=namespace"])?;
    assert_eq!(
        table.lines().nth(3).map(|it| it.split_whitespace().collect()),
        Some(vec!["team", "gpu", "3.50", "0.00", "1.55", "▄·█"])
    );
    assert!(report(&["--totals", "-o", "csv"])?.ends_with("(total),2026-01-01,2026-01-03,false,1.55,,0,3.5001\n"));
    assert_eq!(report(&["-o", "jsonpath={.totals.overall.cost}"])?, "1.55");
    assert_eq!(
        ["table", "csv"].map(|it| report(&["--no-headers", "-o", it]).map(|it| it.lines().count()).ok()),
        [Some(2); 2]
    );
    assert_refused(report(&["--by=project"]), "quota.ledgerLabel");
    assert!(usage(&cluster, &["--until=2026-01"])?.contains("Nothing is booked in namespace"));
    assert_refused(report(&["--since=2025-09-15"]), "whole months");
    assert_refused(report(&["--since=2026-02"]), "is after");
    std::fs::write(&file, "- {resource: gpu, perHour: -1}")?;
    assert_refused(report(&[]), "negative");
    std::fs::write(&file, "- {resource: gpu, perHour: 2.5}\n- {resource: gpu, flavor: b, perHour: 1}")?;
    assert_refused(report(&[]), "entry 2 (gpu of flavor b)");
    let mut queue = objects::cluster_queue("q", &[("b", "1")]);
    let group = &mut queue["spec"]["resourceGroups"][0];
    group["coveredResources"] = json!(["gpu"]);
    group["flavors"][0]["resources"][0]["name"] = json!("gpu");
    cluster.admin.create(&queue)?;
    assert!(report(&["-o", "csv"])?.contains("q,team,l,a,gpu,10800,0,false,,7.50"));
    Ok(())
}
