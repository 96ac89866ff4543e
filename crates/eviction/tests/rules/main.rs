//! Tests of the eviction rules. Times are in seconds, and the default grace period is 600.

#![cfg(test)]

mod engine;
mod only_copy;
mod safeguards;
mod upstream;

use berth_api::karmada::RESOURCE_BINDING;
use berth_api::meta::{Key, Revision};
use berth_eviction_rules::{Edit, Evictions, KeepReason, Mode, Settings, TaskDecision};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const TICK: SignedDuration = SignedDuration::from_nanos(1);
const SAFE: Settings = Settings {
    mode: Mode::Safe,
    timeout: SignedDuration::from_secs(600),
    holds: false,
    hold_limit: SignedDuration::from_hours(24),
};
const UPSTREAM: Settings = Settings { mode: Mode::Upstream, ..SAFE };

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn revision(version: u32) -> Revision {
    Revision { key: Key::new("team", "web"), uid: "u".into(), version: version.to_string().into() }
}

fn task(cluster: &str, stamped: i64, period: Option<i32>) -> Value {
    json!({"fromCluster": cluster, "creationTimestamp": at(stamped).to_string(), "gracePeriodSeconds": period})
}

/// A binding that the scheduler has acknowledged and whose one target is unhealthy, changed by `edit`.
fn binding_under(settings: Settings, tasks: Value, edit: impl FnOnce(&mut Value)) -> Option<Evictions> {
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "team", "name": "app"});
    let mut binding = json!({
        "metadata": {"generation": 3},
        "spec": {"resource": resource, "clusters": [{"name": "new"}], "gracefulEvictionTasks": tasks},
        "status": {"schedulerObservedGeneration": 3, "aggregatedStatus": [{"clusterName": "new", "health": "Unhealthy"}]},
    });
    edit(&mut binding);
    Evictions::of(serde_json::from_value(binding).unwrap(), &settings)
}

fn heal(binding: &mut Value) {
    binding["status"]["aggregatedStatus"][0]["health"] = json!("Healthy");
}

fn decisions(evictions: &Evictions, now: Timestamp) -> Vec<TaskDecision> {
    evictions.assess(now).decisions().map(|(_, decision)| decision).collect()
}

fn edit(evictions: &Evictions, now: Timestamp) -> Option<Edit> {
    evictions.assess(now).edit(RESOURCE_BINDING, &revision(1))
}

fn awaiting(deadline: i64) -> TaskDecision {
    TaskDecision::Keep(KeepReason::Replacement { deadline: at(deadline) })
}
