//! A simulation of the cluster autoscaler's part in a ProvisioningRequest. It accepts each request, adds one node for
//! each pod, and says that the request is provisioned. It never removes a node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::autoscaling::{POD_TEMPLATE, PROVISIONING_REQUEST};
use berth_api::meta::Key;
use berth_core::json::items;
use futures::StreamExt;
use http::{Method, StatusCode};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::Controller;
use kube::runtime::controller::Action;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::client::{Client, collection_of, text};
use crate::objects::{is_true, true_condition, with};
use crate::racks::{self, BLOCK, HOSTNAME, RACK};

/// The parameter of a request that says how many of a Workload's first attempts fail.
pub const FAILING_ATTEMPTS: &str = "failingAttempts";
/// The entry of a request's `provisioningClassDetails` that names the rack of its nodes.
pub const RACK_DETAIL: &str = "Rack";
const NODE_CPUS: u64 = 64;

/// The simulation, which runs until it is dropped. The CRD of [`crate::crds::of_autoscaler`] must be installed.
pub struct Autoscaler(AbortHandle);

impl Autoscaler {
    pub fn start(admin: &Client) -> Result<Self> {
        let admin = admin.clone();
        let task = crate::runtime()?.spawn(async move {
            let kind = PROVISIONING_REQUEST;
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group(), kind.version(), kind.name));
            let requests = kube::Api::<DynamicObject>::all_with(admin.0.clone(), &resource);
            let step = |request: Arc<DynamicObject>, admin: Arc<Client>| async move {
                reconcile(&admin, &json!(request)).await.map(|()| Action::await_change()).map_err(std::io::Error::other)
            };
            let again = |_, _: &_, _| Action::requeue(Duration::from_millis(200));
            Controller::new_with(requests, Config::default(), resource).run(step, again, admin.into()).count().await;
        });
        Ok(Self(task.abort_handle()))
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn send(admin: &Client, method: Method, path: &str, body: Value) -> Result<Value> {
    let is_creation = method == Method::POST;
    let (status, answer) = admin.exchange(method, path, &body).await?;
    ensure!(status.is_success() || (is_creation && status == StatusCode::CONFLICT), "{path}: {answer}");
    Ok(answer)
}

async fn reconcile(admin: &Client, request: &Value) -> Result<()> {
    if is_true(request, "Provisioned") || is_true(request, "Failed") {
        return Ok(());
    }
    let (metadata, name) = (&request["metadata"], text(&request["metadata"]["name"]));
    let number = |text: &str| text.parse::<u32>().unwrap_or(0);
    let attempt = number(name.rsplit('-').next().unwrap_or_default());
    let says = |r#type, message| with(true_condition(r#type, r#type, 0), json!({"message": message}));
    let status = if !is_true(request, "Accepted") {
        let waiting = with(says("Provisioned", "The nodes are starting"), json!({"status": "False"}));
        json!({"conditions": [says("Accepted", ""), waiting]})
    } else if (1..=number(text(&request["spec"]["parameters"][FAILING_ATTEMPTS]))).contains(&attempt) {
        json!({"conditions": [says("Accepted", ""), says("Failed", "There are no such nodes to be had")]})
    } else {
        let rack = text(&metadata["uid"]);
        add_nodes(admin, request, rack).await?;
        let conditions = [says("Accepted", ""), says("Provisioned", "The nodes are there")];
        json!({"conditions": conditions, "provisioningClassDetails": {RACK_DETAIL: rack}})
    };
    let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
    send(admin, Method::PATCH, &format!("{}/{name}/status", collection_of(request)), patch).await.map(drop)
}

/// Each node has the labels that its pod selects, and a taint for each of its tolerations, which keeps other pods off.
async fn add_nodes(admin: &Client, request: &Value, rack: &str) -> Result<()> {
    for (index, pods) in items(&request["spec"]["podSets"]).iter().enumerate() {
        let key = Key::new(text(&request["metadata"]["namespace"]), text(&pods["podTemplateRef"]["name"]));
        let template = send(admin, Method::GET, &POD_TEMPLATE.object_path(&key), Value::Null).await?;
        let spec = &template["template"]["spec"];
        let taint = |it: &Value| json!({"key": it["key"], "value": text(&it["value"]), "effect": "NoSchedule"});
        let taints: Value = items(&spec["tolerations"]).iter().filter(|it| it["key"].is_string()).map(taint).collect();
        for pod in 0..pods["count"].as_u64().unwrap_or(0) {
            let name = format!("{rack}-{index}-{pod}");
            let mut node = racks::node(&name, ["", "", ""], NODE_CPUS);
            node["metadata"]["labels"] =
                with(spec["nodeSelector"].clone(), json!({BLOCK: rack, RACK: rack, HOSTNAME: name}));
            node["spec"]["taints"] = taints.clone();
            send(admin, Method::POST, "/api/v1/nodes", node).await?;
        }
    }
    Ok(())
}
