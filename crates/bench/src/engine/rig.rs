//! An engine whose Workloads are kept beside it, so that its writes can be handed back to it.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_api::Verbatim;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_api::node::NODE;
use berth_core::action::Request;
use berth_core::write::{Change, Rank, Write};
use berth_quota_rules::{Admitter, Engine, Input, Settings};
use berth_testbed::objects::{self, is_true, true_condition, with};
use berth_workload::action::ALWAYS_ROOM;
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) const NAMESPACE: &str = "team";
pub(super) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub(super) const GPU: &str = "example.com/gpu";

pub(super) fn input(object: &Value) -> Result<Input> {
    let kind = Input::kinds().chain([NODE]).find(|kind| object["kind"] == kind.name).context("no such kind")?;
    Input::read(kind, &Verbatim::new(&object.to_string())?).context("no such kind")
}

pub(super) fn fresh_version() -> String {
    static LAST: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1_000_000);
    LAST.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()
}

/// The name and next status of a Workload.
pub(super) fn status_write(request: Request) -> Result<(String, Value)> {
    match request {
        Request::Write(Write { kind: WORKLOAD, target, change: Change::ApplyStatus { status, .. } })
        | Request::ConfirmedWrite(Write { kind: WORKLOAD, target, change: Change::ApplyStatus { status, .. } }, _) => {
            Ok((target.key.name.to_string(), status))
        }
        other => anyhow::bail!("{other:?} was not expected"),
    }
}

/// What one event has led to.
#[derive(Debug, Default)]
pub(super) struct Reaction {
    /// The engine's time for the event, and for all that its writes lead to.
    pub took: Duration,
    pub admitted: Vec<String>,
    pub evicted: Vec<String>,
    pub cycles: u32,
}

pub(super) struct Rig {
    engine: Admitter,
    /// Each Workload, without its status.
    workloads: HashMap<String, Value>,
    pub running: BTreeSet<String>,
    arrivals: usize,
}

/// A queue or cohort's quota of GPUs in the flavor `any`, with ample memory.
pub(super) fn gpu_quota(gpus: usize) -> Value {
    let resources = json!([{"name": GPU, "nominalQuota": gpus}, {"name": "memory", "nominalQuota": "1Pi"}]);
    json!({"resourceGroups": [{"coveredResources": [GPU, "memory"], "flavors": [{"name": "any", "resources": resources}]}]})
}

/// A ClusterQueue that may preempt, and its LocalQueue.
pub(super) fn queue(index: usize, spec: Value) -> [Value; 2] {
    let name = format!("q{index}");
    let spec = with(spec, json!({"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}}));
    [with(objects::cluster_queue(&name, &[]), json!({"spec": spec})), objects::local_queue(NAMESPACE, &name, &name)]
}

/// A pod set whose pods each ask for some GPUs and some MiB of memory.
pub(super) fn pod_set(count: usize, gpus: usize, mib: usize) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {GPU: gpus, "memory": format!("{mib}Mi")}}});
    json!({"name": "main", "count": count, "template": {"spec": {"containers": [container]}}})
}

impl Rig {
    pub(super) fn new(settings: Settings, setting: impl IntoIterator<Item = Value>) -> Result<Self> {
        let mut engine = Admitter::new(settings);
        for object in setting.into_iter().chain([objects::namespace(NAMESPACE)]) {
            engine.receive(input(&object)?);
        }
        engine.set_nodes_listed(true);
        engine.begin_term();
        engine.refresh(NOW);
        Ok(Self { engine, workloads: HashMap::new(), running: BTreeSet::new(), arrivals: 0 })
    }

    /// Makes a Workload, and returns its name and its arrival.
    pub(super) fn create(&mut self, queue: usize, priority: i32, pod_set: Value) -> Result<(String, Input)> {
        self.create_with_limit(queue, priority, pod_set, None)
    }

    /// The same, with a maximum execution time.
    pub(super) fn create_with_limit(
        &mut self,
        queue: usize,
        priority: i32,
        pod_set: Value,
        seconds: Option<usize>,
    ) -> Result<(String, Input)> {
        self.arrivals += 1;
        let name = format!("w{:08}", self.arrivals);
        let spec = json!({"queueName": format!("q{queue}"), "priority": priority, "podSets": [pod_set], "maximumExecutionTimeSeconds": seconds});
        let object = objects::with_spec(objects::KUEUE, "Workload", NAMESPACE, &name, spec);
        self.workloads.insert(name.clone(), with(object, json!({"metadata": {"uid": name}})));
        let arrival = self.with_status(&name, json!({}))?;
        Ok((name, arrival))
    }

    fn with_status(&self, name: &str, status: Value) -> Result<Input> {
        let object = self.workloads.get(name).context("no such Workload")?.clone();
        input(&with(object, json!({"metadata": {"resourceVersion": fresh_version()}, "status": status})))
    }

    /// The index of a Workload's queue, and its pod set.
    pub(super) fn spec_of(&self, name: &str) -> Result<(usize, Value)> {
        let spec = &self.workloads.get(name).context("no such Workload")?["spec"];
        Ok((
            spec["queueName"].as_str().unwrap_or_default().trim_start_matches('q').parse()?,
            spec["podSets"][0].clone(),
        ))
    }

    pub(super) fn finish(&mut self, name: &str) -> Result<Input> {
        self.running.remove(name);
        self.with_status(name, json!({"conditions": [true_condition("Finished", "Succeeded", 0)]}))
    }

    pub(super) fn delete(&mut self, name: &str) -> Input {
        self.running.remove(name);
        self.workloads.remove(name);
        Input::Removed(WORKLOAD, Key::new(NAMESPACE, name))
    }

    /// Hands the engine some changes and then its own writes, until it is at rest. Evicted Workloads keep their quota.
    pub(super) fn handle(&mut self, mut news: Vec<Input>) -> Result<Reaction> {
        let mut reaction = Reaction::default();
        while !news.is_empty() {
            let started = Instant::now();
            news.drain(..).for_each(|input| self.engine.receive(input));
            let mut actions = Vec::new();
            for rank in [Rank::Decision, Rank::Explanation] {
                actions.extend(std::iter::from_fn(|| self.engine.next_action(rank, NOW, ALWAYS_ROOM)));
            }
            reaction.took += started.elapsed();
            reaction.cycles += self.engine.take_observations().scheduling_cycles;
            for action in actions {
                let (name, status) = status_write(action.request)?;
                let holds = |r#type| is_true(&json!({"status": status}), r#type);
                if holds("Evicted") {
                    reaction.evicted.push(name.clone());
                } else if holds("Admitted") && self.running.insert(name.clone()) {
                    reaction.admitted.push(name.clone());
                }
                news.push(self.with_status(&name, status)?);
            }
        }
        Ok(reaction)
    }
}
