//! Measurement of how much memory a controller of berth keeps once a scenario is over.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_testbed::{Process, http_get, objects, wait_for, wait_until};

use super::{NAMESPACE, ScenarioRun};
use crate::report::Sample;

/// How long the controller must be idle. It is longer than a failed watch's backoff, and than two rounds of returning
/// memory to the system.
const IDLE: Duration = Duration::from_secs(6);
/// The CPU time that timers and a watch of an absent kind may use during [`IDLE`].
const IDLE_CPU_SECONDS: f64 = 0.05;

pub(super) fn measure(run: &ScenarioRun, mut process: Process) -> Result<Sample> {
    let (cluster, kinds) = (run.cluster, run.scenario.kinds());
    let at_rest = mib_at_rest(run, &process)?;

    cluster.expire_watches()?;
    let address = process.await_logged("address")?;
    for kind in kinds {
        let line = format!(r#"berth_watch_restarts_total{{kind="{}",reason="expired"}}"#, kind.name);
        wait_until(&line, || Ok(http_get(&address, "/metrics")?.1.contains(&line)))?;
    }
    let listed = mib_at_rest(run, &process)?;

    for kind in kinds {
        cluster.remove_all(&objects::named(kind.api_version, kind.name, NAMESPACE, ""))?;
    }
    let emptied = mib_at_rest(run, &process)?;

    drop(process);
    let fresh = mib_at_rest(run, &run.start()?.process.context("the plain client has no process to measure")?)?;
    Ok(vec![("MiB at rest", at_rest), ("MiB listed again", listed), ("MiB emptied", emptied), ("MiB anew", fresh)])
}

fn mib_at_rest(run: &ScenarioRun, process: &Process) -> Result<f64> {
    run.await_rest()?;
    wait_for("the controller to be idle", || {
        let before = process.cost()?;
        std::thread::sleep(IDLE);
        let after = process.cost()?;
        Ok((after.cpu_seconds - before.cpu_seconds <= IDLE_CPU_SECONDS).then_some(after.mib))
    })
}
