//! The recorded cases of every kind of job, all at once on one API server. As in the recording, no webhook and no other
//! controller runs.

use anyhow::{Context, Result, ensure};
use berth_testbed::framework_cases::{Case, cases, shared_setting};
use berth_testbed::objects::{self, KUEUE};
use berth_testbed::{Client, Release, crds, wait_until};
use serde_json::Value;

use super::await_true;
use crate::api_server;

fn create(admin: &Client, case: &Case) -> Result<Vec<Value>> {
    case.setting().iter().try_for_each(|object| admin.create(object).map(drop))?;
    case.create_objects(|object| admin.create_and_read(&object))
}

fn differences(admin: &Client, (case, created): &(Case, Vec<Value>)) -> Result<Vec<String>> {
    let present: Vec<_> = created.iter().map(|object| admin.handle(object).get()).collect::<Result<_>>()?;
    case.differences(created, &present, &admin.list(KUEUE, "Workload", &case.name)?)
}

#[test]
fn every_framework_case_ends_as_in_kueue_once_its_crd_arrives() -> Result<()> {
    let cluster = api_server("framework-cases", &crds::under_test()?)?;
    let admin = &cluster.admin;
    shared_setting().iter().try_for_each(|object| admin.create(object).map(drop))?;
    let _replica = Release::install(&cluster, "berth-system")?.start("berth-quota", &[])?;
    crds::install(admin, &crds::of_frameworks()?)?;
    let replays = cases()?.into_iter().map(|case| create(admin, &case).map(|created| (case, created)));
    let replays: Vec<_> = replays.collect::<Result<_>>()?;

    let all_differences = || -> Result<String> {
        let lines: Vec<_> = replays.iter().map(|replay| differences(admin, replay)).collect::<Result<_>>()?;
        Ok(lines.concat().join("\n"))
    };
    for replay in &replays {
        wait_until(&replay.0.name, || Ok(differences(admin, replay)?.is_empty()))
            .with_context(|| all_differences().unwrap_or_default())?;
    }
    // Some objects must be left alone. berth has had its chance to touch them once it has admitted a later Workload.
    admin.create(&objects::local_queue("default", "main", "ample"))?;
    await_true(&admin.create(&objects::workload("default", "marker", "1"))?, "Admitted")?;
    let differences = all_differences()?;
    ensure!(differences.is_empty(), "{differences}");
    Ok(())
}
