//! What can be counted of speed. The rest is `cargo xtask bench`.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_testbed::{AuditedRequest, Release, built, crds, objects, wait_until};
use serde_json::json;

use super::{Team, api_server};

#[test]
fn a_workload_costs_one_write_and_a_job_or_a_pod_three() -> Result<()> {
    let cluster = api_server("costs", &crds::under_test()?)?;
    let team = Team::on(&cluster, "costs", "400", json!({}))?;
    (0..300).try_for_each(|index| team.workload(&format!("w{index}"), "1").map(drop))?;
    let job = |index| team.admin.create(&objects::queued_job(team.name, &format!("j{index}"), "1", "ready"));
    let jobs = (0..20).map(job).collect::<Result<Vec<_>>>()?;
    let pod = |index| team.admin.create(&objects::gated_pod(team.name, &format!("p{index}"), "1", "ready"));
    let pods = (0..10).map(pod).collect::<Result<Vec<_>>>()?;
    let replica = Release::install(&cluster, "berth-system")?.start("berth-quota", &[])?;
    jobs.iter().try_for_each(|job| job.wait("its start", |job| job["spec"]["suspend"] == false).map(drop))?;
    pods.iter().try_for_each(|pod| pod.wait("its start", |pod| pod["spec"]["schedulingGates"].is_null()).map(drop))?;
    team.await_reserved("330")?;
    wait_until("the Events, which come last", || {
        Ok(replica.writes()?.iter().filter(|it| it.resource == "events").count() >= 2 * 300 + 4 * 30)
    })?;

    let mut counts = BTreeMap::<String, usize>::new();
    // Watches are renewed as time passes, however many objects there are.
    let requests = replica.requests()?.into_iter().filter(|it| it.verb != "watch");
    let is_of_pod = |request: &AuditedRequest| request.resource.starts_with("pods") && request.verb != "list";
    for request in requests.filter(|it| it.resource.starts_with("workloads") || it.resource == "jobs" || is_of_pod(it))
    {
        *counts.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    let expected = json!({
        "list workloads": 2, "list jobs": 1, "get jobs": 40, "get pods": 20,
        "create workloads": 30, "patch workloads/status": 330, "patch jobs": 20, "patch pods": 10,
    });
    assert_eq!(json!(counts), expected);
    Ok(())
}

#[test]
fn the_benchmarks_run() -> Result<()> {
    let mut bench = std::process::Command::new(built("berth-bench")?);
    let output = bench.args(["--size=1", "--runs=1", "--no-floor", "jobs", "racks", "sweep", "failover"]).output()?;
    assert!(output.status.success(), "{}", String::from_utf8(output.stderr)?);
    assert_eq!(String::from_utf8(output.stdout)?.lines().filter(|line| line.starts_with("berth ")).count(), 4);
    Ok(())
}
