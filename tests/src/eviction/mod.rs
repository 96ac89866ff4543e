mod deployment;
mod load;
mod reports;
mod tasks;

use anyhow::Result;
use berth_testbed::Handle;
use serde_json::Value;

fn tasks(binding: &Value) -> &[Value] {
    binding["spec"]["gracefulEvictionTasks"].as_array().map_or(&[], Vec::as_slice)
}

fn evicted_clusters(binding: &Value) -> Vec<&Value> {
    tasks(binding).iter().map(|task| &task["fromCluster"]).collect()
}

fn await_stamps(handle: &Handle) -> Result<Value> {
    handle.wait("stamps", |binding| tasks(binding).iter().all(|task| task["creationTimestamp"].is_string()))
}
