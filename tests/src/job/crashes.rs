use anyhow::Result;
use berth_testbed::{Faults, RUN, wait_for};
use serde_json::{Value, json};

use super::*;

/// The spec of a Job with a claim and no pods. It is a separate Job, because no pod could bind that volume in this
/// cluster.
fn claimant() -> Value {
    let size = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"tasks": [task("w", 0)], "volumes": [{"mountPath": "/data", "volumeClaim": size}]})
}

fn spec() -> Value {
    let master = with(task("m", 1), json!({"policies": [policy("TaskCompleted", "CompleteJob")]}));
    json!({"tasks": [master, task("w", 2)], "plugins": {"svc": []}, "policies": [policy("PodFailed", "RestartJob"), policy("PodEvicted", "RestartJob")]})
}

/// A worker fails in the first run. The second is suspended and resumed, and in the third the master succeeds.
/// Returns the state at the end, once that has come.
fn play(run: &Run, played: &mut usize) -> Result<Option<Value>> {
    let (job, pods) = (run.job.get()?, run.pods()?);
    let mut status = job["status"].clone();
    if status["running"] == 3 && status["version"].as_u64().unwrap_or(0) == [0, 1, 3, u64::MAX][*played] {
        match *played {
            1 => drop(
                ["AbortJob", "ResumeJob"].map(|action| run.command(action)).into_iter().collect::<Result<Vec<_>>>()?,
            ),
            0 => drop(run.pod("w-1").patch(json!({"metadata": {"annotations": {RUN: "fail"}}}))?),
            _ => drop(run.pod("m-0").patch(json!({"metadata": {"annotations": {RUN: "succeed"}}}))?),
        }
        *played += 1;
    }
    let count = |api_version, kind| run.admin.list(api_version, kind, &run.namespace).map(|all| all.len());
    let is_over = state(&job, "phase") == "Completed" && status["controlledResources"].is_null();
    if !is_over || pods.iter().any(|pod| !pod["metadata"]["finalizers"].is_null()) {
        return Ok(None);
    }
    let phases: Value = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["status"].clone())
        .filter(|it| *it != "Aborting" && *it != "Aborted" && *it != "Completing" && *it != "Pending")
        .collect();
    (status["conditions"], status["runningDuration"], status["state"]["lastTransitionTime"]) =
        (phases, Value::Null, Value::Null);
    let pods: Value = pods
        .iter()
        .map(|pod| {
            json!([
                pod["metadata"]["name"],
                pod["status"]["phase"],
                pod["metadata"]["annotations"]["volcano.sh/job-version"]
            ])
        })
        .collect();
    let left =
        [count("v1", "Service")?, count("bus.volcano.sh/v1alpha1", "Command")?, count("v1", "PersistentVolumeClaim")?];
    Ok(Some(json!({"status": status, "pods": pods, "left": left})))
}

#[test]
fn a_kill_after_every_single_write_ends_as_a_clean_run_does() -> Result<()> {
    let (clean, _replica) = started("job-clean")?;
    Run::new(&clean, "claimant", claimant())?;
    let (run, mut played) = (Run::new(&clean, "run", spec())?, 0);
    let expected = wait_for("the clean run", || play(&run, &mut played))?;
    assert_eq!((&expected["status"]["retryCount"], &expected["left"]), (&json!(1), &json!([0, 0, 1])));

    let scope = Scope::new("job-killed")?;
    Run::new(&scope, "claimant", claimant())?;
    let (run, mut played) = (Run::new(&scope, "run", spec())?, 0);
    for kills in 0..200 {
        let one_write = Faults { most_writes: Some(1), ..Faults::default() };
        let (mut replica, proxy) =
            scope.release.start_with_faults("berth-job", &[&scope.flag, "--leader-elect=false"], one_write)?;
        let end = wait_for("a write, or the end", || {
            Ok(play(&run, &mut played)?.map(Some).or((proxy.answered_writes() > 0).then_some(None)))
        })?;
        replica.process.kill()?;
        if let Some(end) = end {
            assert_eq!(end, expected);
            assert!(kills > 40, "only {kills} kills");
            return Ok(());
        }
    }
    anyhow::bail!("it never ended")
}
