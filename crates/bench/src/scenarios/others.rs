//! The scenarios of berth-ttl, berth-eviction and berth-job.

use anyhow::Result;
use berth_core::json::items;
use berth_testbed::copy_name;
use berth_testbed::objects::{self, now, true_condition, with};
use serde_json::{Value, json};

use super::{NAMESPACE, ScenarioRun, environment};
use crate::report::Sample;

pub(super) fn sweep(run: &ScenarioRun) -> Result<Sample> {
    let (admin, expired) = (&run.cluster.admin, run.scaled(1000));
    let job = |stem, index| objects::job(NAMESPACE, &copy_name(stem, index), "1", "succeed");
    for (stem, ttl, count) in [("expired", 60, expired), ("kept", 86_400, 9 * expired)] {
        let mut job = with(job(stem, 0), json!({"spec": {"ttlSecondsAfterFinished": ttl}}));
        job["spec"]["template"]["spec"]["containers"][0]["env"] = environment();
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|it| true_condition(it, "CompletionsReached", -600));
        let status =
            json!({"startTime": now(-900), "completionTime": now(-600), "succeeded": 1, "conditions": conditions});
        run.cluster.multiply(&admin.create(&job)?.patch_status(status)?, count)?;
    }
    let is_deleted = |job: &Value| job["metadata"]["deletionTimestamp"].is_string();
    run.measure(&job("", 0), expired, is_deleted, |index| admin.handle(&job("expired", index)).delete_in_foreground())
}

pub(super) fn failover(run: &ScenarioRun) -> Result<Sample> {
    let (admin, count) = (&run.cluster.admin, run.scaled(2000));
    let task = with(objects::eviction_task("old"), json!({"creationTimestamp": now(-3600)}));
    let binding = |index| objects::binding(NAMESPACE, &copy_name("web", index), json!([task]));
    let first = admin.create(&binding(0))?;
    run.cluster.multiply(&first.patch_status(objects::scheduled(&first.get()?, "Unhealthy"))?, count)?;
    let is_released = |binding: &Value| items(&binding["spec"]["gracefulEvictionTasks"]).is_empty();
    let release =
        |index| admin.handle(&binding(index)).patch(json!({"spec": {"gracefulEvictionTasks": null}})).map(drop);
    run.measure(&binding(0), count, is_released, release)
}

pub(super) fn gangs(run: &ScenarioRun, jobs: usize, pods_each: usize) -> Result<Sample> {
    let (admin, task) = (&run.cluster.admin, objects::volcano_task("worker", pods_each.try_into()?));
    let job = objects::volcano_job(NAMESPACE, &copy_name("gang", 0), json!({"tasks": [task]}));
    run.cluster.multiply(&admin.create(&job)?.get()?, jobs)?;
    let pod = |index| with(task["template"].clone(), objects::named("v1", "Pod", NAMESPACE, &copy_name("pod", index)));
    run.measure(&pod(0), jobs * pods_each, |_| true, |index| admin.create(&pod(index)).map(drop))
}
