//! Admission cases recorded from Kueue v0.19.2 on a real API server. Each line of a file in `data/` has flavors,
//! cohorts and queues, the running Workloads, one new Workload, and what became of that once its victims were gone.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_api::kueue::HOSTNAME_LABEL;
use berth_core::json::items;
use berth_core::quantity::Quantity;
use berth_workload::topology::Placement;
use serde_json::{Value, json};

use crate::client::text;
use crate::objects::{self, KUEUE, with, with_spec};

const CASE_LABEL: &str = "testbed.berth.dev/case";

/// One recorded case. Its objects lie in the namespace of its name, or have that name as a prefix.
pub struct Case {
    pub name: String,
    line: Value,
}

/// Loads the cases of one set: `admission`, `fair-sharing` or `topology`.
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

    /// The same case with nodes that no other case names or selects, so that several fit in one cluster. All their names
    /// get the same prefix, which keeps their order.
    #[must_use]
    pub fn with_own_nodes(mut self) -> Self {
        let mut line = self.line.to_string();
        for name in items(&self.line["nodes"]).iter().map(|node| text(&node["name"])) {
            line = line.replace(&format!("{name:?}"), &format!("{:?}", self.own(name)));
        }
        self.line = serde_json::from_str(&line).unwrap_or_default();
        for node in self.line["nodes"].as_array_mut().into_iter().flatten() {
            node["labels"][CASE_LABEL] = json!(self.name);
        }
        for flavor in self.line["flavors"].as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            flavor["nodeLabels"][CASE_LABEL] = json!(self.name);
        }
        self
    }

    /// The case's namespace, Topologies, flavors, cohorts and queues.
    pub fn setting(&self) -> Vec<Value> {
        let object = |kind, (name, spec): (&String, &Value)| {
            let mut spec = spec.clone();
            let flavors = spec.get_mut("resourceGroups").and_then(Value::as_array_mut).into_iter().flatten();
            for flavor in flavors.filter_map(|group| group["flavors"].as_array_mut()).flatten() {
                flavor["name"] = json!(self.own(text(&flavor["name"])));
            }
            for field in ["cohortName", "parentName", "topologyName"] {
                if let Some(name) = spec.get_mut(field) {
                    *name = json!(self.own(text(name)));
                }
            }
            with_spec(KUEUE, kind, "", &self.own(name), spec)
        };
        let mut all = vec![objects::namespace(&self.name)];
        for (name, levels) in entries(&self.line["topologies"]) {
            let levels: Value = items(levels).iter().map(|level| json!({"nodeLabel": level})).collect();
            all.push(object("Topology", (name, &json!({"levels": levels}))));
        }
        all.extend(entries(&self.line["flavors"]).map(|entry| object("ResourceFlavor", entry)));
        all.extend(entries(&self.line["cohorts"]).map(|entry| object("Cohort", entry)));
        for entry in entries(&self.line["clusterQueues"]) {
            all.push(with(object("ClusterQueue", entry), json!({"spec": {"namespaceSelector": {}}})));
            all.push(objects::local_queue(&self.name, entry.0, &self.own(entry.0)));
        }
        all
    }

    /// The case's nodes, with their status. Their names and labels are as recorded, unless the case is made
    /// [`Self::with_own_nodes`].
    pub fn nodes(&self) -> Vec<Value> {
        let node = |it: &Value| {
            let labels = with(it["labels"].clone(), json!({HOSTNAME_LABEL: it["name"]}));
            let ready = json!({"type": "Ready", "status": if it["ready"] == false { "False" } else { "True" }});
            let fields = json!({
                "metadata": {"labels": labels},
                "spec": {"taints": items(&it["taints"]).iter().collect::<Vec<_>>(), "unschedulable": it["unschedulable"] == true},
                "status": {"capacity": it["allocatable"], "allocatable": it["allocatable"], "conditions": [ready]},
            });
            with(objects::named("v1", "Node", "", text(&it["name"])), fields)
        };
        items(&self.line["nodes"]).iter().map(node).collect()
    }

    /// The pods on the case's nodes that belong to no Workload, with their status.
    pub fn pods(&self) -> Vec<Value> {
        let pod = |(index, it): (usize, &Value)| {
            let container = json!({"name": "main", "image": "trainer:1", "resources": {"requests": it["requests"], "limits": it["requests"]}});
            let spec = json!({"nodeName": it["node"], "containers": [container]});
            let status = json!({"phase": it["phase"].as_str().unwrap_or("Running")});
            with(with_spec("v1", "Pod", &self.name, &format!("other-{index}"), spec), json!({"status": status}))
        };
        items(&self.line["pods"]).iter().enumerate().map(pod).collect()
    }

    /// The `topologyAssignment` of a running Workload, if its flavor has a Topology.
    fn topology_assignment(&self, running: &Value) -> Option<Value> {
        let topology = self.line["flavors"][text(&running["flavor"])]["topologyName"].as_str()?;
        let levels: Vec<_> = items(&self.line["topologies"][topology]).iter().map(text).collect();
        let levels = if levels.last() == Some(&HOSTNAME_LABEL) { vec![HOSTNAME_LABEL] } else { levels };
        let slice = |domain: &Value| {
            let values: Value = items(&domain["values"]).iter().map(|value| json!({"universal": value})).collect();
            json!({"domainCount": 1, "valuesPerLevel": values, "podCounts": {"universal": domain["count"]}})
        };
        Some(json!({"levels": levels, "slices": items(&running["domains"]).iter().map(slice).collect::<Value>()}))
    }

    /// The Workloads that are admitted already, with their status. `time` formats the time that lies so many seconds
    /// from now.
    pub fn running(&self, time: impl Fn(i64) -> String) -> Vec<Value> {
        let workload = |it: &Value| {
            let (queue, each) = (text(&it["queue"]), it.get("requests").unwrap_or(&it["usage"]));
            let count = items(&it["domains"]).iter().filter_map(|domain| domain["count"].as_u64()).sum::<u64>().max(1);
            let total = |amount: &Value| amount.as_u64().map_or_else(|| amount.clone(), |amount| json!(amount * count));
            let usage: &Value = &entries(each).map(|(resource, amount)| (resource, total(amount))).collect();
            let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": each}});
            let mut pod_set =
                json!({"name": "main", "count": count, "template": {"spec": {"containers": [container]}}});
            let placed = self.topology_assignment(it);
            if placed.is_some() {
                pod_set["topologyRequest"] = json!({"unconstrained": true});
            }
            let spec = json!({"queueName": queue, "priority": it["priority"], "podSets": [pod_set]});
            let flavors: Value =
                entries(usage).map(|(resource, _)| (resource, self.own(text(&it["flavor"])))).collect();
            let mut assignment = json!({"name": "main", "count": count, "flavors": flavors, "resourceUsage": usage});
            if let Some(placed) = placed {
                assignment["topologyAssignment"] = placed;
            }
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
            if self.line.get("nodes").is_some() {
                *assignment = with_domains(assignment)?;
                continue;
            }
            for amount in assignment["resourceUsage"].as_object_mut().context("no usage")?.values_mut() {
                *amount = json!(text(amount).parse::<Quantity>()?.milli());
            }
        }
        Ok(assignments)
    }
}

/// A pod set assignment as the topology cases record it: without its usage, and with its domains spelled out and sorted.
fn with_domains(assignment: &Value) -> Result<Value> {
    let (mut levels, mut domains) = (assignment["levels"].clone(), assignment["domains"].clone());
    if let Some(stored) = assignment["topologyAssignment"].as_object() {
        let placement = Placement::decode(&stored.clone().into()).map_err(anyhow::Error::msg)?;
        let mut leaves: Vec<_> = placement.leaves().collect();
        leaves.sort();
        levels = json!(placement.levels());
        domains = leaves.into_iter().map(|(values, count)| json!({"values": values, "count": count})).collect();
    }
    let [name, count, flavors] = ["name", "count", "flavors"].map(|field| &assignment[field]);
    Ok(json!({"name": name, "count": count, "flavors": flavors, "levels": levels, "domains": domains}))
}
