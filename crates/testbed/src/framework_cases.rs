//! Cases of every kind of job, recorded from Kueue v0.19.2 on a real API server with no webhook and no operator. Each
//! line of `data/frameworks.jsonl` has a few objects, the Workloads that Kueue made for them, and how it changed them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_core::json::items;
use berth_core::quantity::Quantity;
use serde_json::{Map, Value, json};

use crate::client::text;
use crate::objects::{self, KUEUE, is_true, named, with};

/// The annotation in which berth records what it added to a job. Kueue keeps no such record.
const RECORD_ANNOTATION: &str = "berth.dev/added-at-start";
/// What a case writes in place of the five digits that end a Workload's name.
const HASH: &str = "{hash}";

/// One recorded case. Its objects lie in the namespace of its name.
pub struct Case {
    pub name: String,
    line: Value,
}

pub fn cases() -> Result<Vec<Case>> {
    let lines = std::fs::read_to_string(crate::workspace().join("crates/testbed/data/frameworks.jsonl"))?;
    let read = |line| serde_json::from_str(line).map(|line: Value| Case { name: text(&line["name"]).into(), line });
    Ok(lines.lines().map(read).collect::<Result<_, _>>()?)
}

/// What all cases share: a ClusterQueue with ample quota in one flavor, and the priority classes.
pub fn shared_setting() -> Vec<Value> {
    let toleration = json!({"key": "example.com/batch", "operator": "Equal", "value": "true", "effect": "NoSchedule"});
    let node_labels = json!({"pool": "batch", "example.com/zone": "a"});
    let covered = ["cpu", "memory", "ephemeral-storage", "example.com/gpu"];
    let quotas = covered.map(|name| json!({"name": name, "nominalQuota": "100Ti"}));
    let group = json!({"coveredResources": covered, "flavors": [{"name": "batch", "resources": quotas}]});
    let mut setting = vec![
        objects::flavor("batch", json!({"nodeLabels": node_labels, "tolerations": [toleration]})),
        with(objects::cluster_queue("ample", &[]), json!({"spec": {"resourceGroups": [group]}})),
        with(named(KUEUE, "WorkloadPriorityClass", "", "urgent"), json!({"value": 5000})),
    ];
    for (name, value) in [("low", 10), ("medium", 100), ("high", 1000)] {
        setting.push(with(named("scheduling.k8s.io/v1", "PriorityClass", "", name), json!({"value": value})));
    }
    setting
}

impl Case {
    /// Its namespace and LocalQueue.
    pub fn setting(&self) -> [Value; 2] {
        [objects::namespace(&self.name), objects::local_queue(&self.name, "main", "ample")]
    }

    /// Hands its objects in order to `create`, which returns each as it was first stored. Returns those.
    pub fn create_objects(&self, mut create: impl FnMut(Value) -> Result<Value>) -> Result<Vec<Value>> {
        let mut created: Vec<Value> = Vec::new();
        for mut object in items(&self.line["objects"]).iter().cloned() {
            if object["kind"] != "ClusterTrainingRuntime" {
                object["metadata"]["namespace"] = json!(self.name);
            }
            let owners = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
            for owner in owners.into_iter().flatten() {
                let is_owner = |it: &&Value| it["kind"] == owner["kind"] && it["metadata"]["name"] == owner["name"];
                owner["uid"] = created.iter().find(is_owner).context("no such owner")?["metadata"]["uid"].clone();
            }
            created.push(create(object)?);
        }
        Ok(created)
    }

    /// How an outcome differs from Kueue's, with a line for each field. `created` and `present` are the case's objects
    /// as they were first stored and as they are now, and `workloads` are all those of its namespace.
    pub fn differences(&self, created: &[Value], present: &[Value], workloads: &[Value]) -> Result<Vec<String>> {
        let mut workloads: Vec<_> = workloads.iter().collect();
        workloads.sort_by_key(|workload| text(&workload["metadata"]["name"]));
        let by_name =
            |objects: &[Value]| -> Value { objects.iter().map(|it| (title(it), compared_part(it))).collect() };
        let found = json!({
            "workloads": workloads.iter().copied().map(summary).collect::<Value>(),
            "handBack": workloads.first().copied().map(containers_by_pod_set),
            "objects": by_name(present),
        });

        let mut changed = by_name(created);
        for (object, changes) in entries(&self.line["expect"]["changed"]) {
            entries(changes).for_each(|(pointer, value)| *place(&mut changed[object], pointer) = value.clone());
        }
        let expected = json!({
            "workloads": self.line["expect"]["workloads"],
            "handBack": self.line["handBack"],
            "objects": changed,
        });

        let mut lines = Vec::new();
        let title = format!("{} ({}, {}): ", self.name, text(&self.line["family"]), text(&self.line["about"]));
        let found = self.without_hashes(&found, &workloads)?;
        compare(&title, &normalized(&found, ""), &normalized(&expected, ""), &mut lines);
        Ok(lines)
    }

    /// Puts [`HASH`] in the name of each expected Workload, wherever that name occurs.
    fn without_hashes(&self, found: &Value, workloads: &[&Value]) -> Result<Value> {
        let mut json = found.to_string();
        for pattern in items(&self.line["expect"]["workloads"]).iter().map(|it| text(&it["name"])) {
            let Some(prefix) = pattern.strip_suffix(HASH) else { continue };
            let is_hash = |rest: &str| rest.len() == 5 && rest.bytes().all(|digit| digit.is_ascii_hexdigit());
            let mut names = workloads.iter().map(|workload| text(&workload["metadata"]["name"]));
            if let Some(name) = names.find(|name| name.strip_prefix(prefix).is_some_and(is_hash)) {
                json = json.replace(name, pattern);
            }
        }
        Ok(serde_json::from_str(&json)?)
    }
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn title(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn compared_part(object: &Value) -> Value {
    let metadata: Value =
        ["labels", "annotations", "finalizers"].into_iter().map(|it| (it, object["metadata"][it].clone())).collect();
    json!({"metadata": metadata, "spec": object["spec"]})
}

/// The place that a JSON pointer names, which is created if need be.
fn place<'a>(root: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(root, |parent, step| match step.parse::<usize>() {
        Ok(index) if parent.is_array() => &mut parent[index],
        _ => &mut parent[step.replace("~1", "/").replace("~0", "~")],
    })
}

/// A Workload in the form in which a case gives it.
fn summary(workload: &Value) -> Value {
    let assignments = items(&workload["status"]["admission"]["podSetAssignments"]);
    let pod_set = |set: &Value| {
        let usage = assignments.iter().find(|it| it["name"] == set["name"]).map(|it| &it["resourceUsage"]);
        json!({"name": set["name"], "count": set["count"], "resourceUsage": usage})
    };
    json!({
        "name": workload["metadata"]["name"],
        "admitted": is_true(workload, "Admitted"),
        "priority": workload["spec"]["priority"],
        "priorityClass": workload["spec"]["priorityClassRef"]["name"],
        "podSets": items(&workload["spec"]["podSets"]).iter().map(pod_set).collect::<Value>(),
    })
}

/// What Kueue compares with a job to decide whether it may run on. Null for a Workload that has no controller.
fn containers_by_pod_set(workload: &Value) -> Value {
    if !items(&workload["metadata"]["ownerReferences"]).iter().any(|owner| owner["controller"] == true) {
        return Value::Null;
    }
    let containers = |spec: &Value| json!({"containers": spec["containers"], "initContainers": spec["initContainers"]});
    let pod_sets = items(&workload["spec"]["podSets"]).iter();
    pod_sets.map(|set| (text(&set["name"]), containers(&set["template"]["spec"]))).collect()
}

/// A value with its quantities as numbers, and without what counts as absent. `field` is the name that it has in its
/// parent.
fn normalized(value: &Value, field: &str) -> Value {
    let holds_quantities = ["resourceUsage", "requests", "limits"].contains(&field);
    let entry = |(key, value): (&String, &Value)| {
        let amount = value.as_str().filter(|_| holds_quantities).and_then(|it| it.parse::<Quantity>().ok());
        let value = amount.map_or_else(|| normalized(value, key), |amount| json!(amount.milli()));
        let is_absent = [Value::Null, json!({}), json!([]), json!("")].contains(&value)
            || (holds_quantities && value == 0)
            || (key == "suspend" && value == false)
            || key == RECORD_ANNOTATION;
        (!is_absent).then(|| (key.clone(), value))
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(entry).collect::<Map<_, _>>().into(),
        Value::Array(list) => list.iter().map(|item| normalized(item, "")).collect(),
        other => other.clone(),
    }
}

/// Adds a line for each place below `path` where the two values differ.
fn compare(path: &str, found: &Value, expected: &Value, lines: &mut Vec<String>) {
    match (found, expected) {
        (Value::Object(own), Value::Object(kueues)) => {
            for key in own.keys().chain(kueues.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{path}/{key}"), &found[key], &expected[key], lines);
            }
        }
        (Value::Array(own), Value::Array(kueues)) if own.len() == kueues.len() => {
            for (index, (found, expected)) in own.iter().zip(kueues).enumerate() {
                compare(&format!("{path}/{index}"), found, expected, lines);
            }
        }
        _ if found != expected => lines.push(format!("{path} is {found}, and under Kueue {expected}")),
        _ => {}
    }
}
