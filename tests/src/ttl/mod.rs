//! Tests of berth-ttl. A policy affects the whole cluster, so each test that stores one has a control plane of its own.

mod hazards;
mod kinds;
mod policies;

use anyhow::{Context, Result};
use berth_testbed::objects::{self, now, true_condition, with};
use berth_testbed::{Client, Handle, Release, Replica};
use jiff::Timestamp;
use serde_json::{Value, json};

const TEAM: &str = "team";
/// The flag for control planes without a garbage collector, where a foreground deletion never ends.
const BACKGROUND: &str = "--propagation-policy=background";

fn time(value: &Value) -> Result<Timestamp> {
    Ok(value.as_str().context("not a time")?.parse()?)
}

fn is_intact(handle: &Handle) -> Result<bool> {
    Ok(handle.find()?.is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null()))
}

fn start<'a>(release: &Release<'a>, flags: &[&str]) -> Result<Replica<'a>> {
    release.start("berth-ttl", &[&[BACKGROUND], flags].concat())
}

fn policy(name: &str, spec: Value) -> Value {
    objects::with_spec("berth.dev/v1alpha1", "CleanupPolicy", "", name, spec)
}

fn kind_state<'a>(policy: &'a Value, kind: &str) -> &'a Value {
    let mut kinds = policy["status"]["kinds"].as_array().into_iter().flatten();
    kinds.find(|it| it["kind"] == kind).map_or(&Value::Null, |it| &it["state"])
}

/// Creates a Job and marks it complete, for a control plane with no Job controller.
fn complete_job(admin: &Client, name: &str, seconds_ago: i64, patch: Value) -> Result<Handle> {
    let job = admin.create(&with(objects::job(TEAM, name, "1", "succeed"), patch))?;
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|r#type| true_condition(r#type, "Done", -seconds_ago));
    let times = now(-seconds_ago);
    job.patch_status(json!({"conditions": conditions, "startTime": times, "completionTime": times}))?;
    Ok(job)
}
