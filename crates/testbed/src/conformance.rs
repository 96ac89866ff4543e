//! Admission cases recorded from Kueue v0.19.2 on a real API server. Each line of a file in `data/` has flavors,
//! cohorts and queues, the running Workloads, one new Workload, and what became of that once its victims were gone.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_core::quantity::Quantity;
use serde_json::{Value, json};

use crate::client::text;
use crate::objects::{self, KUEUE, with, with_spec};

/// One recorded case. Its objects lie in the namespace of its name, or have that name as a prefix.
pub struct Case {
    pub name: String,
    line: Value,
}

/// Loads the cases of one set: `admission` or `fair-sharing`.
pub fn cases(set: &str) -> Result<Vec<Case>> {
    let lines = std::fs::read_to_string(crate::workspace().join(format!("crates/testbed/data/{set}.jsonl")))?;
    let read = |line| serde_json::from_str(line).map(|line: Value| Case { name: text(&line["name"]).into(), line });
    Ok(lines.lines().map(read).collect::<Result<_, _>>()?)
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

impl Case {
    fn own(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// The case's namespace, flavors, cohorts and queues: everything but the Workloads.
    pub fn setting(&self) -> Vec<Value> {
        let object = |kind, (name, spec): (&String, &Value)| {
            let mut spec = spec.clone();
            let flavors = spec.get_mut("resourceGroups").and_then(Value::as_array_mut).into_iter().flatten();
            for flavor in flavors.filter_map(|group| group["flavors"].as_array_mut()).flatten() {
                flavor["name"] = json!(self.own(text(&flavor["name"])));
            }
            for field in ["cohortName", "parentName"] {
                if let Some(name) = spec.get_mut(field) {
                    *name = json!(self.own(text(name)));
                }
            }
            with_spec(KUEUE, kind, "", &self.own(name), spec)
        };
        let mut all = vec![objects::namespace(&self.name)];
        all.extend(entries(&self.line["flavors"]).map(|entry| object("ResourceFlavor", entry)));
        all.extend(entries(&self.line["cohorts"]).map(|entry| object("Cohort", entry)));
        for entry in entries(&self.line["clusterQueues"]) {
            all.push(with(object("ClusterQueue", entry), json!({"spec": {"namespaceSelector": {}}})));
            all.push(objects::local_queue(&self.name, entry.0, &self.own(entry.0)));
        }
        all
    }

    /// The Workloads that are admitted already, with their status. `time` formats the time that lies so many seconds
    /// from now.
    pub fn running(&self, time: impl Fn(i64) -> String) -> Vec<Value> {
        let workload = |it: &Value| {
            let (queue, usage) = (text(&it["queue"]), &it["usage"]);
            let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": usage}});
            let pod_set = json!({"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}});
            let spec = json!({"queueName": queue, "priority": it["priority"], "podSets": [pod_set]});
            let flavors: Value =
                entries(usage).map(|(resource, _)| (resource, self.own(text(&it["flavor"])))).collect();
            let assignment = json!({"name": "main", "count": 1, "flavors": flavors, "resourceUsage": usage});
            let since = time(-it["reservedSecondsAgo"].as_i64().unwrap_or(0));
            let conditions = ["QuotaReserved", "Admitted", "PodsReady"]
                .map(|name| with(objects::true_condition(name, name, 0), json!({"lastTransitionTime": since})));
            let admission = json!({"clusterQueue": self.own(queue), "podSetAssignments": [assignment]});
            let status = json!({"admission": admission, "conditions": conditions});
            with(with_spec(KUEUE, "Workload", &self.name, text(&it["name"]), spec), json!({"status": status}))
        };
        self.line["running"].as_array().into_iter().flatten().map(workload).collect()
    }

    pub fn newcomer(&self) -> Value {
        let it = &self.line["newcomer"];
        let spec = json!({"queueName": it["queue"], "priority": it["priority"], "podSets": it["podSets"]});
        with_spec(KUEUE, "Workload", &self.name, "newcomer", spec)
    }

    /// What Kueue did, in the form of [`Self::outcome`].
    pub fn expected(&self) -> Result<Value> {
        let expect = &self.line["expect"];
        Ok(json!({"admitted": self.comparable(&expect["admitted"])?, "preempted": expect["preempted"]}))
    }

    /// What happened to the new Workload, in comparable form. `preempted` gives the reason of each victim's Preempted
    /// condition.
    pub fn outcome(&self, newcomer: &Value, preempted: &BTreeMap<String, Value>) -> Result<Value> {
        let admitted = self.comparable(&newcomer["status"]["admission"]["podSetAssignments"])?;
        Ok(json!({"admitted": admitted, "preempted": preempted}))
    }

    fn comparable(&self, assignments: &Value) -> Result<Value> {
        let mut assignments = assignments.clone();
        for assignment in assignments.as_array_mut().into_iter().flatten() {
            for flavor in assignment["flavors"].as_object_mut().context("no flavors")?.values_mut() {
                *flavor = json!(text(flavor).trim_start_matches(&self.own("")));
            }
            for amount in assignment["resourceUsage"].as_object_mut().context("no usage")?.values_mut() {
                *amount = json!(text(amount).parse::<Quantity>()?.milli());
            }
        }
        Ok(assignments)
    }
}
