//! An upgrade while jobs are submitted and run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_testbed::objects::{KUEUE, is_true};
use serde_json::Value;

use super::installation::Installation;
use super::{TEAM, work};

/// How many of the calls to the webhook are dry runs, for each Job that is stored. One node cannot start pods as fast
/// as the webhook should be probed.
const DRY_RUNS_PER_JOB: usize = 15;

/// Upgrades with these flags. No Job is refused meanwhile, and each is started once.
pub(super) fn under_load(installation: &Installation, flags: &[&str]) -> Result<()> {
    let admin = &installation.cluster.admin;
    let (mut calls, mut submitted) = (0, Vec::new());
    let submit = || {
        let job = work::job(&format!("load-{calls}"), "true");
        if calls % DRY_RUNS_PER_JOB == 0 {
            submitted.push(admin.create(&job)?);
        } else {
            assert_eq!(admin.dry_run_create(&job)?["spec"]["suspend"], true);
        }
        calls += 1;
        Ok(())
    };
    alongside(submit, || installation.upgrade(flags))?;

    for job in &submitted {
        let job = job.wait("Complete", |job| is_true(job, "Complete"))?;
        assert_eq!([&job["metadata"]["generation"], &job["status"]["succeeded"]], [2, 1], "it was started once");
    }
    let is_load =
        |workload: &&Value| workload["metadata"]["name"].as_str().is_some_and(|it| it.starts_with("job-load-"));
    assert_eq!(admin.list(KUEUE, "Workload", TEAM)?.iter().filter(is_load).count(), submitted.len());
    Ok(())
}

/// Runs `main` while `step` is repeated on another thread. An error of `step` is reported first, since it may have
/// caused that of `main`.
fn alongside<T>(mut step: impl FnMut() -> Result<()> + Send, main: impl FnOnce() -> Result<T>) -> Result<T> {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let beside = threads.spawn(|| {
            step()?;
            while !is_over.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(200));
                step()?;
            }
            Ok::<_, anyhow::Error>(())
        });
        let result = (StopOnDrop(&is_over), main()).1;
        beside.join().map_err(|_| anyhow!("it panicked"))?.and(result)
    })
}
