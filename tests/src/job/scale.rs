use anyhow::Result;
use berth_testbed::objects::pod_template;
use berth_testbed::{Faults, Release, crds, wait_until};
use serde_json::json;

use super::*;
use crate::api_server;

#[test]
fn a_large_jobs_pods_are_made_concurrently_and_removed_and_one_past_the_limit_is_refused() -> Result<()> {
    let cluster = api_server("job-large", &crds::under_test()?)?;
    let release = Release::install(&cluster, "team")?;
    let (replica, proxy) =
        release.start_with_faults("berth-job", &[], Faults { hold_writes: Some("/pods"), ..Faults::default() })?;
    let huge = Run::create(
        &cluster.admin,
        &volcano_job("team", "huge", json!({"tasks": [task("a", 2_000_000_000), task("b", 2_000_000_000)]})),
    )?;
    assert!(huge.await_reason("InvalidSpec")?.ends_with("it has 4000000000 pods, and the limit is 50000"));

    let run = Run::create(&cluster.admin, &volcano_job("team", "large", workers(1000, &[])))?;
    wait_until("many pods to be asked for at once", || Ok(proxy.held_writes().len() >= 8))?;
    proxy.set(Faults::default());
    run.job.wait("its pods", |job| job["status"]["pending"] == 1000)?;
    let writes_on_pods = || anyhow::Ok(replica.writes()?.iter().filter(|write| write.resource == "pods").count());
    assert_eq!(writes_on_pods()?, 1000);
    run.command("TerminateJob")?;
    run.await_phase("Terminated")?;
    wait_until("the audit log to have two more for each pod", || Ok(writes_on_pods()? >= 3000))?;
    assert_eq!((run.pods()?.len(), writes_on_pods()?), (0, 3000));
    Ok(())
}

#[test]
fn other_pods_are_never_fetched_and_a_restart_writes_nothing() -> Result<()> {
    let (scope, mut replica) = started("job-idle")?;
    let spec = |how| json!({"plugins": {"svc": []}, "tasks": [with(task("w", 1), json!({"template": pod_template("1m", how)}))]});
    for (how, phase) in [("succeed", "Completed"), ("fail", "Failed"), ("ready", "Running")] {
        let run = Run::new(&scope, how, spec(how))?;
        run.job.wait(phase, |job| {
            state(job, "phase") == phase && job["status"]["controlledResources"].is_null() == (how != "ready")
        })?;
        if how != "ready" {
            run.await_no_finalizers()?;
        }
    }
    Run::new(&scope, "invalid", json!({"tasks": [task("a", 1), task("a", 1)]}))?.job.wait_event("InvalidSpec")?;
    replica.process.terminate()?;
    let of_volcano = Run::new(&scope, "of-volcano", workers(1, &[]))?;
    of_volcano.job.patch_status(json!({"state": {"phase": "Completed"}, "version": 7}))?;

    let replica = start(&scope)?;
    Run::running(&scope, "marker", workers(1, &[]), 1)?;
    let requests = replica.requests()?;
    assert!(requests.iter().filter(|it| it.is_write()).all(|write| write.name.starts_with("marker")), "{requests:#?}");
    let reads: Vec<_> = requests.iter().filter(|it| it.resource == "pods" && !it.is_write()).collect();
    assert!(!reads.is_empty() && reads.iter().all(|read| read.uri.contains("labelSelector=volcano.sh%2Fjob-name")));
    assert_eq!(replica.metric("berth_job_jobs", &[r#"phase="Completed""#])?, 2.0);
    Ok(())
}
