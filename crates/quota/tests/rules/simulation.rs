//! Random arrivals, finishes, edits, lost writes and restarts, checked against the stored objects alone.

use std::collections::BTreeMap;

use berth_api::kueue::{CLUSTER_QUEUE, COHORT, WORKLOAD};
use berth_core::write::Outcome;
use berth_quota_rules::{Action, ActionResult, Settings};
use fastrand::Rng;

use crate::world::*;

const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const FLAVORS: [&str; 2] = ["default", "spot"];

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn quotas(rng: &mut Rng, most: u32) -> Value {
    let mut flavor = |name| {
        let mut quota = json!({"name": "cpu", "nominalQuota": rng.u32(..=most)});
        for limit in ["borrowingLimit", "lendingLimit"] {
            if rng.u8(..4) == 0 {
                quota[limit] = json!(rng.u32(..5));
            }
        }
        json!({"name": name, "resources": [quota]})
    };
    json!([{"coveredResources": ["cpu"], "flavors": FLAVORS.map(&mut flavor)}])
}

fn queue_spec(rng: &mut Rng) -> Value {
    let reclaim = pick(rng, &["Never", "LowerPriority", "Any"]);
    let search = ["MayStopSearch", "TryNextFlavor"];
    json!({
        "cohortName": pick(rng, &["", "root", "root", "left", "left", "right"]),
        "resourceGroups": quotas(rng, 8),
        "queueingStrategy": pick(rng, &["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "fairSharing": {"weight": rng.u32(..4)},
        "flavorFungibility": {"whenCanBorrow": pick(rng, &search), "whenCanPreempt": pick(rng, &search)},
        "preemption": {
            "withinClusterQueue": pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {"policy": if reclaim != "Never" && rng.bool() { "LowerPriority" } else { "Never" }},
        },
    })
}

fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A queue or cohort, recounted from the stored objects.
#[derive(Clone, Copy, Debug, Default)]
struct Count {
    owned: i64,
    used: i64,
    /// The most that it may use.
    allowed: i64,
}

/// Returns what `node` lends to its parent, and what it uses of that parent.
fn recount(world: &World, node: &Value, flavor: usize, counts: &mut BTreeMap<(String, usize), Count>) -> (i64, i64) {
    let quota = &node["spec"]["resourceGroups"][0]["flavors"][flavor]["resources"][0];
    let mut count = Count { owned: number(&quota["nominalQuota"]).unwrap_or(0), ..Count::default() };
    for holder in world.all(WORKLOAD).filter(|it| is_true(it, "QuotaReserved") && !is_true(it, "Finished")) {
        let admission = &holder["status"]["admission"];
        let here = admission["podSetAssignments"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["flavors"]["cpu"] == FLAVORS[flavor]);
        if admission["clusterQueue"] == name(node) {
            count.used += here.map(|it| number(&it["resourceUsage"]["cpu"]).unwrap()).sum::<i64>();
        }
    }
    for child in world.all(CLUSTER_QUEUE).chain(world.all(COHORT)).filter(|it| parent(it) == name(node)) {
        let (lent, used) = recount(world, child, flavor, counts);
        (count.owned, count.used) = (count.owned + lent, count.used + used);
    }
    count.allowed =
        count.owned + if parent(node).is_empty() { 0 } else { number(&quota["borrowingLimit"]).unwrap_or(1000) };
    counts.insert((name(node).into(), flavor), count);
    let kept = number(&quota["lendingLimit"]).map_or(0, |limit| (count.owned - limit).max(0));
    (count.owned - kept, (count.used - kept).max(0))
}

fn parent(node: &Value) -> &str {
    node["spec"]["cohortName"].as_str().or(node["spec"]["parentName"].as_str()).unwrap_or("")
}

fn recount_all(world: &World) -> BTreeMap<(String, usize), Count> {
    let mut counts = BTreeMap::new();
    for root in world.all(CLUSTER_QUEUE).chain(world.all(COHORT)).filter(|it| parent(it).is_empty()) {
        (0..FLAVORS.len()).for_each(|flavor| _ = recount(world, root, flavor, &mut counts));
    }
    counts
}

struct Simulation {
    world: World,
    rng: Rng,
    seed: u64,
    /// Sent, and neither landed nor lost yet.
    under_way: Vec<Action>,
    arrivals: u32,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = configured("featureGates: {DisableWaitForPodsReady: true}");
        let mut world = World::with_settings(if rng.bool() { Settings::with_fair_sharing(settings) } else { settings });
        world.put(objects::flavor("spot", json!({})));
        for (name, parent) in [("root", ""), ("left", "root"), ("right", "root")] {
            world.put(with_spec(
                KUEUE,
                "Cohort",
                "",
                name,
                json!({"parentName": parent, "resourceGroups": quotas(&mut rng, 2)}),
            ));
        }
        QUEUES.into_iter().for_each(|name| world.queue(name, "0", queue_spec(&mut rng)));
        Self { world, rng, seed, under_way: Vec::new(), arrivals: 0 }
    }

    /// No write may raise any node's usage above what it is allowed.
    fn land(&mut self, Action { request, handle, effects }: Action, answer: Option<Outcome>) {
        let before = effects.decisions.contains(&"reserve").then(|| recount_all(&self.world));
        let result = self.world.carry_out(request);
        for (node, after) in before.iter().flat_map(|_| recount_all(&self.world)) {
            let has_risen = before.as_ref().is_some_and(|before| after.used > before[&node].used);
            assert!(!has_risen || after.used <= after.allowed, "seed {}: {node:?} has {after:?}", self.seed);
        }
        self.world.engine.settle(handle, answer.map_or(result, ActionResult::Wrote), self.world.now);
    }

    fn random_workload(&mut self, r#type: &str) -> Option<String> {
        let names = self.world.with_condition(r#type);
        let holders = names.into_iter().filter(|name| self.world.given(name).is_object());
        self.rng.choice(holders.collect::<Vec<_>>()).map(String::from)
    }

    fn arrive(&mut self) {
        self.arrivals += 1;
        let rng = &mut self.rng;
        let mut arrival =
            ranked(&format!("w{}", self.arrivals), &rng.u32(1..4).to_string(), pick(rng, &QUEUES), rng.i32(0..3));
        let first = with(arrival["spec"]["podSets"][0].take(), json!({"count": rng.u32(1..4)}));
        arrival["spec"]["podSets"] = match rng.u8(..6) {
            0 => json!([with(first, json!({"minCount": 1}))]),
            1 => json!([first, with(first.clone(), json!({"name": "second", "count": 1}))]),
            _ => json!([first]),
        };
        self.world.put(arrival);
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..12 => self.arrive(),
            12..17 => self
                .random_workload("Admitted")
                .iter()
                .for_each(|name| self.world.mark(name, self.world.true_condition("Finished", "Succeeded"))),
            17..27 => self.random_workload("Evicted").iter().for_each(|name| self.world.give_up(name)),
            27..45 => (0..self.rng.usize(..=self.world.unseen.len()))
                .for_each(|_| self.world.engine.receive(self.world.unseen.pop_front().unwrap())),
            45..68 => self.under_way.extend(self.world.next_action()),
            68..93 if !self.under_way.is_empty() => {
                let action = self.under_way.swap_remove(self.rng.usize(..self.under_way.len()));
                match self.rng.u8(..10) {
                    0 => self.land(action, Some(Outcome::Unknown)),
                    1 => self.world.engine.settle(
                        action.handle,
                        ActionResult::Wrote(pick(&mut self.rng, &[Outcome::Unknown, Outcome::Refused])),
                        self.world.now,
                    ),
                    _ => self.land(action, None),
                }
            }
            93 => {
                self.under_way.clear();
                self.world.restart();
            }
            94 => {
                // A write made under the old quota would be no fault, so none is left to land after the edit.
                self.settle();
                self.world.change(
                    CLUSTER_QUEUE,
                    pick(&mut self.rng, &QUEUES),
                    json!({"spec": queue_spec(&mut self.rng)}),
                );
                self.world.deliver();
            }
            _ => self.world.now += jiff::SignedDuration::from_secs(1),
        }
    }

    /// Runs without faults until every retry is through.
    fn settle(&mut self) {
        std::mem::take(&mut self.under_way).into_iter().for_each(|action| self.land(action, None));
        loop {
            self.world.deliver();
            match (self.world.next_action(), self.world.engine.next_time()) {
                (Some(action), _) => self.land(action, None),
                (None, Some(time)) => self.world.now = self.world.now.max(time),
                (None, None) => return,
            }
        }
    }

    /// Returns how many were preempted on the way.
    fn come_to_rest(&mut self) -> u32 {
        for evictions in 0..200 {
            self.settle();
            let Some(victim) = self.random_workload("Evicted") else { return evictions };
            self.world.give_up(&victim);
        }
        panic!("seed {}: preemption does not end", self.seed);
    }

    fn check_at_rest(&mut self) {
        for ((node, flavor), count) in
            recount_all(&self.world).into_iter().filter(|((node, _), _)| QUEUES.contains(&&**node))
        {
            let reported =
                &self.world.get(CLUSTER_QUEUE, &node)["status"]["flavorsReservation"][flavor]["resources"][0]["total"];
            assert_eq!(number(reported), Some(count.used), "seed {}: {node}", self.seed);
        }
        for pending in self.world.all(WORKLOAD).filter(|it| !is_true(it, "QuotaReserved")) {
            let why = self.world.why(name(pending));
            assert!(
                ["Short of quota", "Behind", "Can never fit"].iter().any(|kind| why.starts_with(kind)),
                "seed {}: {why}",
                self.seed
            );
        }
        // A new process counts everything afresh. Had the running totals drifted, it would decide something.
        self.world.writes.clear();
        self.world.restart();
        self.settle();
        assert_eq!(self.world.writes, [], "seed {}", self.seed);
    }
}

#[test]
fn nothing_is_over_admitted_the_books_add_up_and_preemption_ends() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut preemptions = 0;
    for seed in 0..seeds {
        let mut simulation = Simulation::new(seed);
        for _ in 0..2 {
            (0..200).for_each(|_| simulation.step());
            preemptions += u64::from(simulation.come_to_rest());
            simulation.check_at_rest();
        }
    }
    assert!(preemptions > seeds / 2, "only {preemptions} preemptions: the simulation has stopped reaching them");
}
