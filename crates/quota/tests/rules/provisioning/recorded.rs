//! Sequences recorded from Kueue v0.19.2 on a real API server, in `data/provisioning.jsonl` of the testbed.
//!
//! A case has a config, queues and steps. Each step's `then` is a merge patch on what had been seen before it, taken once
//! Kueue had come to rest. Where berth `differs` on purpose, the step's `berth` is a further patch for that step alone.

use berth_core::json::items;
use berth_core::write::merged;

use super::cloud::*;
use crate::topology::{leaves, node};
use crate::world::*;

fn cases() -> Vec<Value> {
    let file = berth_testbed::workspace().join("crates/testbed/data/provisioning.jsonl");
    std::fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn take(cloud: &mut Cloud, step: &Value) {
    if let Some(name) = step["add"].as_str() {
        let spec = json!({"queueName": step["queue"], "priority": step["priority"], "podSets": step["podSets"]});
        let metadata = json!({"metadata": {"annotations": step["annotations"]}});
        cloud.world.put(merged(with_spec(KUEUE, "Workload", TEAM, name, spec), &metadata));
    } else if let Some(name) = step["answer"].as_str() {
        cloud.answer_with(name, &step["conditions"], &step["details"]);
    } else if let Some(name) = step["release"].as_str() {
        cloud.world.give_up(name);
    } else if let Some(name) = step["finish"].as_str() {
        cloud.world.finish(name);
    } else if step["configure"].is_object() {
        cloud.edit(PROVISIONING_REQUEST_CONFIG, "nodes", json!({"spec": step["configure"]}));
    } else {
        entries(&step["nodes"]).for_each(|(name, rack)| cloud.world.put(node(name, rack.as_str().unwrap(), 4)));
    }
    cloud.pass_time(35);
}

fn seen_of_workload(cloud: &Cloud, name: &str) -> Value {
    let workload = cloud.world.get(WORKLOAD, name);
    if workload["spec"]["active"] == false || is_true(workload, "Finished") {
        return json!({"is": [if is_true(workload, "Finished") { "Finished" } else { "Inactive" }]});
    }
    let is: Vec<_> = ["QuotaReserved", "Admitted", "Evicted"].into_iter().filter(|it| is_true(workload, it)).collect();
    let check = cloud.check(name);
    let check = (is_true(workload, "QuotaReserved") && check.is_object()).then(|| {
        let has_updates = check["state"] == "Ready" && !items(&check["podSetUpdates"]).is_empty();
        let updates = has_updates.then_some(&check["podSetUpdates"]);
        merged(
            check.clone(),
            &json!({"name": null, "message": null, "lastTransitionTime": null, "podSetUpdates": updates}),
        )
    });
    let hosts = Some(leaves(&cloud.world, name)).filter(|hosts| !hosts.is_empty());
    let delayed = &cloud.world.given(name)["delayedTopologyRequest"];
    merged(json!({"is": is}), &json!({"check": check, "delayed": delayed, "hosts": hosts}))
}

fn seen_of_request(cloud: &Cloud, request: &Value) -> Value {
    let pods = |pods: &Value| {
        let template = cloud.world.get(POD_TEMPLATE, pods["podTemplateRef"]["name"].as_str().unwrap());
        let (metadata, spec) = (&template["metadata"], &template["template"]["spec"]);
        let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
        json!({
            "template": metadata["name"],
            "count": pods["count"],
            "labels": metadata["labels"],
            "controller": metadata["ownerReferences"][0]["kind"],
            "nodeSelector": spec["nodeSelector"],
            "tolerations": items(&spec["tolerations"]).iter().map(|it| it["key"].clone()).collect::<Value>(),
            "requests": containers.map(|it| it["resources"]["requests"].clone()).collect::<Value>(),
        })
    };
    json!({
        "class": request["spec"]["provisioningClassName"],
        "parameters": request["spec"]["parameters"].as_object().cloned().unwrap_or_default(),
        "labels": request["metadata"]["labels"],
        "podSets": items(&request["spec"]["podSets"]).iter().map(pods).collect::<Value>(),
    })
}

fn seen(cloud: &Cloud) -> Value {
    let workloads = cloud.names(WORKLOAD).into_iter().map(|name| (name, seen_of_workload(cloud, name)));
    let requests = cloud.names(PROVISIONING_REQUEST).into_iter().zip(cloud.world.all(PROVISIONING_REQUEST));
    let requests = requests.map(|(name, request)| (name, seen_of_request(cloud, request)));
    json!({"workloads": Value::from_iter(workloads), "requests": Value::from_iter(requests)})
}

/// The error describes the first step that ends otherwise than recorded.
fn replay(case: &Value, crash_after: Option<usize>) -> Result<Cloud, String> {
    let mut cloud = Cloud::empty(case["config"].clone());
    cloud.crash_after = crash_after;
    entries(&case["queues"]).for_each(|(name, spec)| cloud.queue(name, &[], spec.clone()));
    let mut kueues = json!({"workloads": {}, "requests": {}});
    for (index, step) in items(&case["steps"]).iter().enumerate() {
        take(&mut cloud, step);
        kueues = merged(kueues, &step["then"]);
        assert!(step["berth"].is_null() || case["differs"].is_string());
        let expected = step.get("berth").map_or(kueues.clone(), |patch| merged(kueues.clone(), patch));
        let found = seen(&cloud);
        if found != expected {
            return Err(format!(
                "{}, step {index}, crash after {crash_after:?}:\n{found}\nis not\n{expected}",
                case["name"]
            ));
        }
        let in_use: usize = entries(&found["requests"]).map(|(_, request)| items(&request["podSets"]).len()).sum();
        assert_eq!(cloud.names(POD_TEMPLATE).len(), in_use, "{} leaves a template behind", case["name"]);
    }
    Ok(cloud)
}

#[test]
fn berth_does_as_kueue_did() {
    let wrong: Vec<_> = cases().iter().filter_map(|case| replay(case, None).err()).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn a_restart_after_any_task_changes_nothing_and_asks_for_no_nodes_twice() {
    let chosen = ["merge-templates", "retry-succeeds", "class-changes", "preempted", "second-pass-preempts"];
    let cases: Vec<_> = cases().into_iter().filter(|case| chosen.iter().any(|name| case["name"] == *name)).collect();
    assert_eq!(cases.len(), chosen.len());
    for case in cases {
        let undisturbed = replay(&case, None).unwrap();
        for tasks in 1..=undisturbed.tasks {
            assert_eq!(replay(&case, Some(tasks)).unwrap().created, undisturbed.created, "{} at {tasks}", case["name"]);
        }
    }
}
