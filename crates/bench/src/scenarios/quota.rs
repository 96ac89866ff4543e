//! The scenarios of berth-quota in which nothing finishes.

use std::time::Instant;

use anyhow::{Result, ensure};
use berth_testbed::objects::{self, is_true, true_condition, with};
use berth_testbed::{Client, copy_name};
use serde_json::{Value, json};

use super::{NAMESPACE, ScenarioRun, environment};
use crate::report::Sample;
use crate::subject::Subject;

pub(super) const QUEUES: usize = 30;
const COHORTS: usize = 5;
const SHAPES: usize = 50;

/// Creates the ClusterQueues and LocalQueues `q0`, `q1` and so on. `quota` is the quota of their one resource.
pub(super) fn make_queues(admin: &Client, count: usize, quota: Value, spec: Value) -> Result<()> {
    admin.create(&objects::flavor("any", json!({})))?;
    for index in 0..count {
        let name = format!("q{index}");
        let spec = with(spec.clone(), json!({"cohortName": format!("c{}", index % COHORTS)}));
        let mut queue = with(objects::cluster_queue(&name, &[("any", "0")]), json!({"spec": spec}));
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0] = with(quota.clone(), json!({"name": "cpu"}));
        admin.create(&queue)?;
        admin.create(&objects::local_queue(NAMESPACE, &name, &name))?;
    }
    Ok(())
}

pub(super) fn workload(name: &str, queue: usize, cpus: usize) -> Value {
    with(objects::workload(NAMESPACE, name, &cpus.to_string()), json!({"spec": {"queueName": format!("q{queue}")}}))
}

/// Admits a Workload, as the plain client does.
pub(super) fn admit(admin: &Client, workload: &Value) -> Result<()> {
    let cpus = &workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"];
    let given = json!({"name": "main", "count": 1, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": cpus}});
    let admission = json!({"clusterQueue": workload["spec"]["queueName"], "podSetAssignments": [given]});
    let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0));
    admin.handle(workload).patch_status(json!({"admission": admission, "conditions": conditions})).map(drop)
}

fn is_admitted(workload: &Value) -> bool {
    is_true(workload, "Admitted")
}

pub(super) fn drain(run: &ScenarioRun) -> Result<Sample> {
    let (admin, each) = (&run.cluster.admin, run.scaled(100));
    make_queues(admin, QUEUES, json!({"nominalQuota": each}), json!({}))?;
    let nth = |index: usize| workload(&copy_name(&format!("q{}", index % QUEUES), index / QUEUES), index % QUEUES, 1);
    (0..QUEUES).try_for_each(|queue| run.cluster.multiply(&admin.create(&nth(queue))?.get()?, each))?;
    run.measure(&nth(0), QUEUES * each, is_admitted, |index| admit(admin, &nth(index)))
}

pub(super) fn jobs(run: &ScenarioRun) -> Result<Sample> {
    let job = |index| objects::queued_job(NAMESPACE, &copy_name("job", index), "1", "ready");
    start_all(run, run.scaled(1000), job, &json!({"spec": {"suspend": false}}), |job| job["spec"]["suspend"] == false)
}

pub(super) fn pods(run: &ScenarioRun) -> Result<Sample> {
    let pod = |index| objects::gated_pod(NAMESPACE, &copy_name("pod", index), "1", "ready");
    let start = json!({"spec": {"schedulingGates": null}});
    start_all(run, run.scaled(3000), pod, &start, |pod| pod["spec"]["schedulingGates"].is_null())
}

/// Times the start of `count` objects of one CPU, in a queue that has room for all. The plain client starts each with the
/// patch `start`.
fn start_all(
    run: &ScenarioRun,
    count: usize,
    object: fn(usize) -> Value,
    start: &Value,
    has_started: fn(&Value) -> bool,
) -> Result<Sample> {
    let admin = &run.cluster.admin;
    make_queues(admin, 1, json!({"nominalQuota": count}), json!({}))?;
    let queued = |index| with(object(index), json!({"metadata": {"labels": {objects::QUEUE_LABEL: "q0"}}}));
    run.cluster.multiply(&admin.create(&queued(0))?.get()?, count)?;
    run.measure(&queued(0), count, has_started, |index| {
        let queued = queued(index);
        let workload = workload(queued["metadata"]["name"].as_str().unwrap_or_default(), 0, 1);
        admin.create(&workload)?;
        admit(admin, &workload)?;
        admin.handle(&queued).patch(start.clone()).map(drop)
    })
}

/// Stores a backlog in which every Workload requests more than its cohort has. Returns one of them.
fn store_backlog(run: &ScenarioRun) -> Result<Value> {
    let (admin, groups) = (&run.cluster.admin, 3 * SHAPES);
    make_queues(admin, QUEUES, json!({"nominalQuota": 10}), json!({}))?;
    let first = |group: usize| {
        let mut workload = workload(&copy_name(&format!("g{group}"), 0), group % QUEUES, 100 + group % SHAPES);
        workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["env"] = environment();
        workload
    };
    for group in 0..groups.min(run.scaled(10_000)) {
        run.cluster.multiply(&admin.create(&first(group))?.get()?, (run.scaled(10_000) - group).div_ceil(groups))?;
    }
    Ok(first(0))
}

/// Times the admission of the one Workload that fits, which is the newest.
pub(super) fn backlog(run: &ScenarioRun) -> Result<Sample> {
    store_backlog(run)?;
    let admin = &run.cluster.admin;
    let fitting = admin.create(&workload("the-one-that-fits", 0, 1))?.get()?;
    run.measure(&fitting, 1, is_admitted, |_| admin.fetch_all_pages(&fitting).and_then(|()| admit(admin, &fitting)))
}

pub(super) fn why(run: &ScenarioRun) -> Result<Sample> {
    let (waiting, started) = (store_backlog(run)?, Instant::now());
    if *run.subject == Subject::PlainClient {
        run.cluster.admin.fetch_all_pages(&waiting)?;
    } else {
        let output = run.cluster.run("kubectl-berth", &["why", "workload", &copy_name("g0", 0)])?;
        ensure!(output.contains("NeverFits"), "it says: {output}");
    }
    Ok(vec![("seconds", started.elapsed().as_secs_f64())])
}
