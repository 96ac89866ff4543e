//! A scheduler with its cache, and the least that applies its decisions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::kueue::HOSTNAME_LABEL;
use berth_api::meta::Key;
use berth_topology::NodeRecord;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::topology::{TopologyMode, TopologyRequest};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backfill_annotation::BACKFILL_ANNOTATION;
use crate::catalog::Catalog;
use crate::layout;
use crate::scheduler::cache::Cache;
use crate::scheduler::cycle::Cycle;
use crate::scheduler::cycle::decision::Decision;
use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::workload::{Deadline, OrderingKey, PendingWorkload, ReservingWorkload};
use crate::settings::AdmissionSettings;

pub(super) const FLAVORS: [&str; 2] = ["reserved", "spot"];

pub(super) struct Scene {
    pub cache: Cache,
    settings: AdmissionSettings,
    /// Every Workload, as it was last queued.
    pub workloads: BTreeMap<Key, PendingWorkload>,
    pub reserving: BTreeMap<Key, Arc<ReservingWorkload>>,
    reservation_count: i64,
    pub now: i64,
}

/// A resource group of `gpu` and `memory`, with one pair of quotas for each of the first flavors.
pub(super) fn resource_groups(quotas: impl IntoIterator<Item = [Value; 2]>) -> Value {
    let flavor = |(name, mut quotas): (&str, [Value; 2])| {
        (quotas[0]["name"], quotas[1]["name"]) = ("gpu".into(), "memory".into());
        json!({"name": name, "resources": quotas})
    };
    json!([{"coveredResources": ["gpu", "memory"], "flavors": FLAVORS.into_iter().zip(quotas).map(flavor).collect::<Value>()}])
}

pub(super) fn pod_set(count: u32, gpu: u32, memory: u32) -> PodSetRequests {
    let per_pod = [("gpu", gpu), ("memory", memory)].map(|(name, each)| (name.into(), each.into())).into();
    PodSetRequests { name: "main".into(), count, min_count: count, per_pod, ..PodSetRequests::default() }
}

/// The same pods, which must share a rack.
pub(super) fn on_one_rack(set: PodSetRequests) -> PodSetRequests {
    let request = TopologyRequest { mode: TopologyMode::Required("rack".into()), ..TopologyRequest::default() };
    PodSetRequests { topology: Some(Arc::new(request)), ..set }
}

/// A Workload that is older than those of higher numbers.
pub(super) fn pending(number: u32, queue: usize, priority: i32, pod_sets: Vec<PodSetRequests>) -> PendingWorkload {
    let name = format!("w{number:06}");
    let ordering_key = OrderingKey {
        priority: Reverse(priority),
        time: Timestamp::from_second(number.into()).unwrap(),
        uid: name.as_str().into(),
        key: Key::new("team", &name),
        chain_depth: ChainDepth::default(),
    };
    PendingWorkload {
        ordering_key,
        queue: format!("q{queue}").as_str().into(),
        requests: Arc::new(TotalRequests { pod_sets }),
        ranked_by: None,
        time_limit: None,
    }
}

impl Scene {
    /// The queues are named `q0`, `q1` and so on. With any `nodes`, both flavors have a Topology and share them all.
    /// Each is given as its rack and its number of GPUs. A queue backfills if its spec has `backfills: true`.
    pub(super) fn new(
        mut cache: Cache,
        settings: AdmissionSettings,
        cohorts: &[(&str, Value)],
        queues: &[Value],
        nodes: &[(u32, u32)],
    ) -> Self {
        let object = |name: &str, spec: &Value| json!({"metadata": {"name": name}, "spec": spec});
        let mut catalog = Catalog::default();
        let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]});
        catalog.store_topology(serde_json::from_value(object("racks", &levels)).unwrap());
        for (index, (rack, gpus)) in nodes.iter().enumerate() {
            let name = format!("n{index}");
            let metadata = json!({"name": name, "labels": {"rack": rack.to_string(), HOSTNAME_LABEL: name}});
            let allocatable = json!({"gpu": gpus, "memory": 1_000_000, "pods": 110});
            let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
            let node = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
            cache.nodes_mut().store_node(NodeRecord::of(&node));
        }
        for name in FLAVORS {
            let spec = json!({"topologyName": nodes.first().map(|_| "racks")});
            catalog.store_flavor(serde_json::from_value(object(name, &spec)).unwrap());
        }
        for (name, spec) in cohorts {
            catalog.store_cohort(serde_json::from_value(object(name, spec)).unwrap());
        }
        for (index, spec) in queues.iter().enumerate() {
            let mut queue = object(&format!("q{index}"), spec);
            queue["metadata"]["annotations"] = json!({BACKFILL_ANNOTATION: (spec["backfills"] == true).to_string()});
            catalog.store_cluster_queue(serde_json::from_value(queue).unwrap());
        }
        let (queues, tree) = layout::rebuild(&catalog);
        assert!(queues.by_name.values().all(|queue| queue.inactivity.is_none()));
        cache.replace_queues(queues, tree);
        Self { cache, settings, workloads: BTreeMap::new(), reserving: BTreeMap::new(), reservation_count: 0, now: 0 }
    }

    pub(super) fn arrive(&mut self, pending: &PendingWorkload) {
        self.cache.add_pending(pending);
        self.workloads.insert(pending.ordering_key.key.clone(), pending.clone());
    }

    /// Removes a Workload, whether it waits or runs.
    pub(super) fn remove(&mut self, key: &Key) -> PendingWorkload {
        let pending = self.workloads.remove(key).unwrap();
        match self.reserving.remove(key) {
            Some(reserving) => self.cache.count_reserving(&reserving, CountChange::Remove),
            None => self.cache.remove_pending(&pending),
        }
        pending
    }

    /// Lets an evicted Workload give up its quota and wait again.
    pub(super) fn requeue(&mut self, key: &Key) {
        let mut pending = self.remove(key);
        pending.ordering_key.chain_depth = pending.ordering_key.chain_depth.of_victims();
        self.arrive(&pending);
    }

    /// Runs cycles until nothing is dirty, and returns the decisions in words.
    pub(super) fn settle(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.run_cycle(u64::MAX)).flatten().collect()
    }

    /// Runs one cycle, if a tree is dirty.
    pub(super) fn run_cycle(&mut self, effort: u64) -> Option<Vec<String>> {
        self.cache.follow_nodes();
        let (root, settings) = (self.cache.pop_dirty_root()?, self.settings.clone());
        let mut cycle = Cycle::begin(root, &mut self.cache, &settings, self.now, effort);
        let decisions =
            std::iter::from_fn(|| cycle.next(&mut self.cache).map(|decision| self.apply(decision))).collect();
        cycle.explain(&mut self.cache);
        cycle.end(&mut self.cache);
        Some(decisions)
    }

    fn apply(&mut self, decision: Decision) -> String {
        match decision {
            Decision::Reserve(pending, assignment) | Decision::ReserveAfterPreemption(pending, assignment) => {
                let words = format!(
                    "{} reserves {:?} {:?}",
                    pending.ordering_key.key, assignment.pod_sets, assignment.placements
                );
                self.cache.remove_pending(&pending);
                self.reservation_count += 1;
                self.hold(ReservingWorkload {
                    local_queue: pending.ranked_by.map_or(Key::new("team", &pending.queue), |key| *key),
                    is_preemptible: pending.ordering_key.time.as_second() % 23 != 22
                        || pending.ordering_key.priority.0 < 0,
                    ordering_key: pending.ordering_key,
                    queue: pending.queue,
                    usage: assignment.usage,
                    placements: assignment.placements,
                    reserved_at: Timestamp::from_second(self.reservation_count / 3).unwrap(),
                    out_of_time: Deadline::after(self.now, pending.time_limit),
                    is_assumed: false,
                    is_admitted: true,
                    is_evicted: false,
                    awaits_pods: false,
                });
                words
            }
            Decision::Preempt(preemptor, targets, _) => {
                for target in targets.iter().filter(|target| !target.workload.is_evicted) {
                    self.hold(ReservingWorkload { is_evicted: true, ..ReservingWorkload::clone(&target.workload) });
                }
                let targets: Vec<_> =
                    targets.iter().map(|it| (it.workload.ordering_key.key.to_string(), it.reason)).collect();
                format!("{} preempts {targets:?}", preemptor.ordering_key.key)
            }
        }
    }

    fn hold(&mut self, workload: ReservingWorkload) {
        let workload = Arc::new(workload);
        if let Some(earlier) = self.reserving.insert(workload.ordering_key.key.clone(), workload.clone()) {
            self.cache.count_reserving(&earlier, CountChange::Remove);
        }
        self.cache.count_reserving(&workload, CountChange::Add);
    }
}
