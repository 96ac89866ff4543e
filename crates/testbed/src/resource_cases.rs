//! What Kueue v0.19.2 charged on a real API server, under several `resources` sections of its configuration.
//!
//! A line of a file in `data/` that has `setting` gives such a section and the cluster's devices, for the lines after it.
//! Each of those is a case: a queue's quota, its namespace's ResourceClaimTemplates, and Workloads that arrive one by one,
//! each with a higher priority than the last. `kueue` says what became of each. If there are several, it then says what
//! became of the others once the first was deleted. Where berth differs on purpose, `berth` says how and `why` says why.

use anyhow::{Context, Result};
use berth_core::json::items;
use serde_json::{Value, json};

use crate::client::text;
use crate::objects::{self, KUEUE, condition, is_true, with, with_spec};

const DEVICES: &str = "resource.k8s.io/v1";

/// One recorded case. Its ClusterQueue and its namespace have its name.
pub struct ResourceCase {
    pub name: String,
    setting: Value,
    line: Value,
}

/// Loads the cases of one set: `transformations` or `devices`.
pub fn resource_cases(set: &str) -> Result<Vec<ResourceCase>> {
    let lines = std::fs::read_to_string(crate::workspace().join(format!("crates/testbed/data/{set}.jsonl")))?;
    let (mut setting, mut cases) = (None, Vec::new());
    for line in lines.lines() {
        let line: Value = serde_json::from_str(line)?;
        if line["setting"].is_string() {
            setting = Some(line);
        } else {
            let setting = setting.clone().context("a case comes before any setting")?;
            cases.push(ResourceCase { name: text(&line["name"]).into(), setting, line });
        }
    }
    Ok(cases)
}

/// A ClusterQueue with one resource group. `quota` maps each resource to its quota in the flavor `default`.
pub fn queue_with_quota(name: &str, quota: &Value) -> Value {
    let quota = || quota.as_object().into_iter().flatten();
    let resources: Value = quota().map(|(name, amount)| json!({"name": name, "nominalQuota": amount})).collect();
    let covered: Vec<_> = quota().map(|(name, _)| name).collect();
    let group = json!({"coveredResources": covered, "flavors": [{"name": "default", "resources": resources}]});
    with(objects::cluster_queue(name, &[]), json!({"spec": {"resourceGroups": [group]}}))
}

pub fn claim_template(namespace: &str, name: &str, requests: &Value) -> Value {
    let spec = json!({"spec": {"devices": {"requests": requests}}});
    with_spec(DEVICES, "ResourceClaimTemplate", namespace, name, spec)
}

/// A ResourceClaimTemplate for some devices of the class `gpus`.
pub fn gpu_template(namespace: &str, name: &str, count: u32, selectors: &[&str]) -> Value {
    let selectors: Value = selectors.iter().map(|text| json!({"cel": {"expression": text}})).collect();
    let exactly = json!({"deviceClassName": "gpus", "count": count, "selectors": selectors});
    claim_template(namespace, name, &json!([{"name": "gpu", "exactly": exactly}]))
}

/// The DeviceClass `gpus`, which selects every device.
pub fn gpu_class() -> Value {
    with_spec(DEVICES, "DeviceClass", "", "gpus", json!({}))
}

/// A ResourceSlice of the driver `example.com` that is a pool by itself, with one device of each of these models.
pub fn gpu_slice(name: &str, models: &[&str]) -> Value {
    let device = |(index, model)| json!({"name": format!("gpu-{index}"), "attributes": {"model": {"string": model}}});
    let devices: Value = models.iter().enumerate().map(device).collect();
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "example.com", "allNodes": true, "pool": pool, "devices": devices});
    with_spec(DEVICES, "ResourceSlice", "", name, spec)
}

/// The part of a pod or a pod template that claims devices from a template.
pub fn claiming(template: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": template}]}})
}

/// What has become of a Workload, in the form of the recordings.
pub fn outcome(workload: &Value) -> Value {
    let amounts = |pod_sets: &Value, field: &str| -> Value {
        items(pod_sets).iter().map(|set| set[field].as_object().cloned().unwrap_or_default()).collect()
    };
    match &workload["status"] {
        status if is_true(workload, "QuotaReserved") => {
            json!({"admitted": amounts(&status["admission"]["podSetAssignments"], "resourceUsage")})
        }
        status if status["resourceRequests"].is_array() => {
            json!({"pending": amounts(&status["resourceRequests"], "resources")})
        }
        _ => json!({"refused": condition(workload, "QuotaReserved")["reason"]}),
    }
}

impl ResourceCase {
    /// The keys of the Configuration file.
    pub fn configuration(&self) -> String {
        format!("resources: {}", self.setting["resources"])
    }

    /// All that exists before the Workloads do.
    pub fn objects(&self) -> Vec<Value> {
        let name = &self.name;
        let queues = [queue_with_quota(name, &self.line["quota"]), objects::local_queue(name, "main", name)];
        let templates = self.line["templates"].as_object().into_iter().flatten();
        ([objects::namespace(name), objects::flavor("default", json!({}))].into_iter().chain(queues))
            .chain(items(&self.setting["objects"]).iter().cloned())
            .chain(templates.map(|(template, requests)| claim_template(name, template, requests)))
            .collect()
    }

    /// The Workloads `w0`, `w1` and so on.
    pub fn workloads(&self) -> Vec<Value> {
        let workload = |(index, pod_sets): (usize, &Value)| {
            let spec = json!({"queueName": "main", "priority": index, "podSets": pod_sets});
            with_spec(KUEUE, "Workload", &self.name, &format!("w{index}"), spec)
        };
        items(&self.line["workloads"]).iter().enumerate().map(workload).collect()
    }

    pub fn expected(&self) -> &Value {
        self.line.get("berth").unwrap_or(&self.line["kueue"])
    }
}
