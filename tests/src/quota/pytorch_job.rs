//! A kind from the registry, under the chart's rules. No training operator runs, so the test sets the status.

use anyhow::Result;
use berth_testbed::objects::{self, QUEUE_LABEL, condition, true_condition, with};
use serde_json::{Value, json};

use super::{Team, assert_refused, await_reason, await_true};

fn suspend(is_on: bool) -> Value {
    json!({"spec": {"runPolicy": {"suspend": is_on}}})
}

#[test]
fn a_pytorch_job_is_suspended_queued_started_and_finished() -> Result<()> {
    let team = Team::new("pytorch", "3", json!({}))?;
    let create = |name| team.admin.create(&objects::queued_pytorch_job(team.name, name));
    let has_started = |job: &Value| job["spec"]["runPolicy"]["suspend"] == false;

    let first = create("first")?;
    let started = first.wait("its start", has_started)?;
    assert_eq!(started["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["nodeSelector"]["pool"], "spot");
    team.await_reserved("3")?;
    assert_refused(first.patch(json!({"metadata": {"labels": {QUEUE_LABEL: null}}})), "while it runs");

    let unsuspended = with(objects::queued_pytorch_job(team.name, "second"), suspend(false));
    assert_eq!(team.admin.dry_run_create(&unsuspended)?["spec"]["runPolicy"]["suspend"], true);
    let second = create("second")?;
    await_reason(&team.workload_of("second")?, "Short of quota")?;
    assert_refused(second.patch(suspend(false)), "berth unsuspends it once it is admitted");

    first.patch_status(
        json!({"conditions": [true_condition("Succeeded", "Done", 0)], "completionTime": objects::now(0)}),
    )?;
    assert_eq!(condition(&await_true(&team.workload_of("first")?, "Finished")?, "Finished")["reason"], "Succeeded");
    second.wait("its start", has_started).map(drop)
}
