//! An elastic Job, under the real Job controller and the chart's webhook rules.

use anyhow::Result;
use berth_testbed::objects::condition;
use berth_testbed::wait_for;
use serde_json::{Value, json};

use super::{Team, assert_refused, await_reason, await_true, finish};

#[test]
fn a_job_grows_and_shrinks_without_a_restart_and_its_extra_pod_stays_gated() -> Result<()> {
    let team = Team::new("elastic", "3", json!({}))?;
    let elastic = json!({"annotations": {"kueue.x-k8s.io/elastic-job": "true"}});
    let (job, first) =
        team.job("a", "1", json!({"metadata": elastic, "spec": {"parallelism": 2, "completions": 9}}))?;
    let await_ready = |count: u32| job.wait(&format!("{count} ready pods"), |job| job["status"]["ready"] == count);
    await_ready(2)?;
    let rival = team.workload("rival", "1")?;
    await_true(&rival, "Admitted")?;

    job.patch(json!({"spec": {"parallelism": 3}}))?;
    let is_next = |it: &Value| it["spec"]["podSets"][0]["count"] == 3;
    let next = team.admin.handle(&wait_for("the next slice", || Ok(team.workloads()?.into_iter().find(is_next)))?);
    await_reason(&next, "Short of quota")?;
    let is_gated = |pod: &Value| pod["spec"]["schedulingGates"].is_array();
    let extra = team.admin.handle(&wait_for("the extra pod", || Ok(team.pods("a")?.into_iter().find(is_gated)))?);
    assert_refused(extra.patch(json!({"spec": {"schedulingGates": null}})), "berth removes the gate");
    let unmarked = json!({"annotations": {"kueue.x-k8s.io/workload-slice-name": null}});
    assert_refused(extra.patch(json!({"metadata": unmarked})), "cannot be changed or removed");

    finish(&rival)?;
    await_ready(3)?;
    assert_eq!(condition(&first.get()?, "Finished")["reason"], "WorkloadSliceReplaced");
    job.patch(json!({"spec": {"parallelism": 1}}))?;
    next.wait("its count to fall", |it| it["spec"]["podSets"][0]["count"] == 1)?;
    team.await_reserved("1")?;
    assert!(job.events("Stopped")?.is_empty());
    Ok(())
}
