use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true, with};
use berth_testbed::{Handle, LINGER, RUN, wait_until};
use serde_json::{Value, json};

use super::{Team, await_reason, await_running, await_true};

impl Team {
    /// The JobSet `set` of three replicas at 16 CPUs, once all are ready, and its Workload.
    fn running_job_set(&self) -> Result<(Handle, Handle)> {
        let running = json!({"spec": {"suspend": false}});
        let job_set = self.admin.create(&with(objects::queued_job_set(self.name, "set", 3, "16"), running))?;
        let workload = self.workload_of("set")?;
        await_true(&workload, "PodsReady")?;
        self.await_reserved("48")?;
        Ok((job_set, workload))
    }

    fn end_replica(&self, index: u32, how: &str) -> Result<()> {
        self.annotate_pods(&format!("set-workers-{index}"), json!({RUN: how}))
    }
}

fn await_ready_replicas(job_set: &Handle, restarts: u32) -> Result<Value> {
    job_set.wait("three ready replicas", |it| {
        it["status"]["restarts"] == restarts && it["status"]["replicatedJobsStatus"][0]["ready"] == 3
    })
}

#[test]
fn a_restarted_job_set_is_charged_in_full_again() -> Result<()> {
    let team = Team::new("set-restart", "48", json!({}))?;
    let (job_set, workload) = team.running_job_set()?;
    assert_eq!(team.pods("set-workers-0")?[0]["spec"]["nodeName"], "node-spot");
    [0, 1].into_iter().try_for_each(|index| team.end_replica(index, "succeed"))?;
    team.await_reserved("16")?;
    team.end_replica(2, "fail")?;
    await_ready_replicas(&job_set, 1)?;
    team.await_reserved("48")?;

    let (late, late_workload) = team.job("late", "32", json!({}))?;
    await_reason(&late_workload, "Short of quota")?;
    assert_eq!(team.workloads()?.len(), 2, "the JobSet's Jobs need no Workload");
    (0..3).try_for_each(|index| team.end_replica(index, "succeed"))?;
    assert_eq!(condition(&await_true(&workload, "Finished")?, "Finished")["reason"], "Succeeded");
    await_running(&late).map(drop)
}

#[test]
fn a_restarted_job_set_whose_quota_was_given_away_is_requeued() -> Result<()> {
    let team = Team::new("set-overtaken", "48", json!({}))?;
    let (job_set, workload) = team.running_job_set()?;
    [0, 1].into_iter().try_for_each(|index| team.end_replica(index, "succeed"))?;
    let (other, _) = team.job("other", "32", json!({}))?;
    await_running(&other)?;

    team.end_replica(2, "fail")?;
    assert_eq!(condition(&await_reason(&workload, "Short of quota")?, "Evicted")["reason"], "QuotaExceeded");
    team.await_reserved("32")?;
    assert!(job_set.get()?["spec"]["suspend"] == true && other.get()?["spec"]["suspend"] == false);
    other.delete()?;
    await_ready_replicas(&job_set, 1).map(drop)
}

#[test]
fn an_evicted_job_set_holds_its_quota_until_its_pods_are_gone() -> Result<()> {
    let team = Team::new("set-preempt", "48", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    team.admin.create(&with(objects::named(KUEUE, "WorkloadPriorityClass", "", team.name), json!({"value": 9})))?;
    let (job_set, workload) = team.running_job_set()?;
    team.annotate_pods("set-workers-1", json!({LINGER: "true"}))?;

    let urgent = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": team.name}}});
    let (high, _) = team.job("high", "48", urgent)?;
    job_set.wait("its pods to be told to stop", |it| {
        let pod = &it["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"];
        it["status"]["replicatedJobsStatus"][0]["active"] == 0 && pod["nodeSelector"].is_null()
    })?;
    wait_until("the other pods to go", || Ok(team.admin.list("v1", "Pod", team.name)?.len() == 1))?;
    assert!(is_true(&workload.get()?, "QuotaReserved"));
    team.annotate_pods("set-workers-1", json!({LINGER: null}))?;
    await_running(&high)?;
    await_reason(&workload, "Short of quota").map(drop)
}
