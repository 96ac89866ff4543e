//! Simulated nodes, whose pods behave as their annotations say.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use http::{Method, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::client::{Client, collection_of, text};
use crate::objects::{is_true, named, now, with};
use crate::racks::HOSTNAME;

/// The annotation that sets a pod's behaviour. `ready` (the default) and `unready` run for ever, and `succeed` and
/// `fail` become ready and then end.
pub const RUN: &str = "testbed.berth.dev/run";
/// The annotation that sets how many seconds a pod runs before it ends. The default is 0.
pub const RUN_SECONDS: &str = "testbed.berth.dev/run-seconds";
/// The annotation that keeps a deleted pod terminating for as long as it is set.
pub const LINGER: &str = "testbed.berth.dev/linger";

/// The annotation with the exit codes of a failing or deleted pod's containers, in order, such as `0,42`. With `0`, a
/// deleted pod ends as Succeeded.
pub const EXIT_CODES: &str = "testbed.berth.dev/exit-codes";

pub(crate) fn create(admin: &Client) -> Result<()> {
    let room = json!({"cpu": "10k", "memory": "100Ti", "pods": "10k", "example.com/gpu": "1k"});
    for pool in ["reserved", "spot"] {
        admin.create(&node(&format!("node-{pool}"), ("pool", pool), &room))?;
    }
    Ok(())
}

/// Adds two nodes with four H100s each and three with four A100s, labelled and tainted as real GPU nodes often are.
pub(crate) fn create_with_gpus(admin: &Client) -> Result<()> {
    let room = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "4"});
    let tainted = json!({"spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]}});
    for (gpu, product, count) in [("h100", "NVIDIA-H100-80GB-HBM3", 2), ("a100", "NVIDIA-A100-SXM4-80GB", 3)] {
        for number in 1..=count {
            let node = node(&format!("node-{gpu}-{number}"), ("nvidia.com/gpu.product", product), &room);
            admin.create(&with(node, tainted.clone()))?;
        }
    }
    Ok(())
}

fn node(name: &str, (label, value): (&str, &str), room: &Value) -> Value {
    let mut node = named("v1", "Node", "", name);
    node["metadata"]["labels"] = json!({label: value, "kubernetes.io/os": "linux", HOSTNAME: name});
    node["status"] =
        json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    node
}

pub(crate) fn simulate(admin: &Client) -> Result<AbortHandle> {
    let admin = admin.clone();
    let task = crate::runtime()?.spawn(async move {
        let placed = watcher::Config::default().fields("spec.nodeName!=");
        let mut pods =
            watcher(kube::Api::<Pod>::all(admin.0.clone()), placed).default_backoff().applied_objects().boxed();
        while let Some(pod) = pods.next().await {
            if let Ok(pod) = pod {
                let (admin, pod) = (admin.clone(), json!(pod));
                tokio::spawn(async move {
                    // Retry, since the API server may be restarting.
                    while advance(&admin, &pod).await.is_ok_and(|is_answered| !is_answered) {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                });
            }
        }
    });
    Ok(task.abort_handle())
}

/// Moves this version of a pod to its next state. The resulting watch event triggers the step after. Returns false if
/// the request must be retried.
async fn advance(admin: &Client, pod: &Value) -> Result<bool> {
    let send = async |method, path: &str, body: &Value| {
        let is_final = |code: StatusCode| code.is_success() || [404, 409, 422].contains(&code.as_u16());
        Ok(admin.exchange(method, path, body).await.is_ok_and(|(code, _)| is_final(code)))
    };
    let metadata = &pod["metadata"];
    let path = format!("{}/{}", collection_of(pod), text(&metadata["name"]));
    let annotation = |key: &str| metadata["annotations"][key].as_str();
    let (phase, ready) = (text(&pod["status"]["phase"]), annotation(RUN) != Some("unready"));
    let (deleted, ended) = (metadata["deletionTimestamp"].is_string(), ["Succeeded", "Failed"].contains(&phase));

    let next = match annotation(RUN) {
        _ if deleted && annotation(LINGER).is_some() => return Ok(true),
        _ if deleted && ended => {
            let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            return send(Method::DELETE, &path, &at_once).await;
        }
        _ if deleted && annotation(EXIT_CODES) == Some("0") => "Succeeded",
        _ if deleted => "Failed",
        _ if ended => return Ok(true),
        _ if phase == "Pending" || is_true(pod, "Ready") != ready => "Running",
        Some(end @ ("succeed" | "fail")) => {
            tokio::time::sleep(Duration::try_from_secs_f64(annotation(RUN_SECONDS).unwrap_or("0").parse()?)?).await;
            if end == "succeed" { "Succeeded" } else { "Failed" }
        }
        _ => return Ok(true),
    };
    let ready = if ready && next == "Running" { "True" } else { "False" };
    let conditions = [("PodScheduled", "True"), ("Ready", ready)]
        .map(|(r#type, status)| json!({"type": r#type, "status": status, "lastTransitionTime": now(0)}));
    // A kubelet leaves the conditions of others as they are.
    let of_others = pod["status"]["conditions"].as_array().into_iter().flatten();
    let of_others = of_others.filter(|other| conditions.iter().all(|own| own["type"] != other["type"]));
    let conditions: Vec<&Value> = conditions.iter().chain(of_others).collect();
    let status = |(position, container): (usize, &Value)| {
        let given = annotation(EXIT_CODES).and_then(|codes| codes.split(',').nth(position)?.parse().ok());
        let state = match next {
            "Running" => json!({"running": {"startedAt": now(0)}}),
            _ => json!({"terminated": {"exitCode": given.unwrap_or(u8::from(next == "Failed")), "finishedAt": now(0)}}),
        };
        json!({"name": container["name"], "image": container["image"], "ready": ready == "True", "state": state})
    };
    let containers: Value =
        pod["spec"]["containers"].as_array().into_iter().flatten().enumerate().map(status).collect();
    let patch = json!({
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "status": {"phase": next, "conditions": conditions, "containerStatuses": containers},
    });
    send(Method::PATCH, &format!("{path}/status"), &patch).await
}
