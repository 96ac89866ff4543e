//! A sample of the recorded cases, through the API server. The decision crate's tests run them all.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_testbed::conformance::{Case, cases};
use berth_testbed::objects::{self, KUEUE, condition, is_true, with};
use berth_testbed::{Client, Release, wait_for};
use serde_json::{Value, json};

use super::exclusive;

/// Deletes the victims as they appear, until the newcomer is admitted or waits for nobody.
fn outcome(admin: &Client, case: &Case) -> Result<Value> {
    let mut preempted = BTreeMap::new();
    wait_for(&format!("case {} to settle", case.name), || {
        let workloads = admin.list(KUEUE, "Workload", &case.name)?;
        let newcomer = admin.handle(&case.newcomer()).get()?;
        let victims: Vec<_> = workloads.iter().filter(|it| is_true(it, "Evicted")).collect();
        for victim in &victims {
            let handle = admin.handle(victim);
            preempted.insert(handle.name().to_owned(), condition(victim, "Preempted")["reason"].clone());
            handle.delete()?;
        }
        let why = condition(&newcomer, "QuotaReserved")["message"].as_str();
        let is_passing = |why: &str| why.starts_with("Waiting for preemption") || why.starts_with("Nodes not visible");
        let is_settled = victims.is_empty() && why.is_some_and(|why| !is_passing(why));
        is_settled.then(|| case.outcome(&newcomer, &preempted)).transpose()
    })
}

/// Stores the objects of some cases. berth-quota must not run yet, or it could decide on a part of them.
pub(super) fn store_sample(admin: &Client, sample: &[Case]) -> Result<()> {
    for case in sample {
        case.setting().iter().chain(&case.nodes()).try_for_each(|object| admin.create(object).map(drop))?;
        for pod in case.pods() {
            // Kubernetes would evict it from a node with a NoExecute taint.
            let lasting = with(pod.clone(), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
            admin.create(&lasting)?.patch_status(pod["status"].clone())?;
        }
        for workload in case.running(objects::now) {
            admin.create(&workload)?.patch_status(workload["status"].clone())?;
        }
        admin.create(&case.newcomer())?;
    }
    Ok(())
}

pub(super) fn assert_sample_agrees(admin: &Client, sample: &[Case]) -> Result<()> {
    let mut preemptions = 0;
    for case in sample {
        let expected = case.expected()?;
        assert_eq!(outcome(admin, case)?, expected, "case {}", case.name);
        preemptions += expected["preempted"].as_object().map_or(0, |victims| victims.len());
    }
    assert!(preemptions > 0, "the sample has no preemption in it");
    Ok(())
}

fn agrees(set: &str, flags: &[&str]) -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let (admin, sample) = (&cluster.admin, cases(set)?.into_iter().step_by(15).collect::<Vec<_>>());
    store_sample(admin, &sample)?;
    let _replica = Release::install(cluster, set)?.start("berth-quota", flags)?;
    assert_sample_agrees(admin, &sample)?;
    // Another replica, with other flags, would decide differently on those that are left pending.
    sample.iter().try_for_each(|case| admin.handle(&case.newcomer()).delete())
}

#[test]
fn admission_cases() -> Result<()> {
    agrees("admission", &[])
}

#[test]
fn fair_sharing_cases() -> Result<()> {
    agrees("fair-sharing", &["--fair-sharing"])
}
