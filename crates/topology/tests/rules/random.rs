//! Random histories, after each step of which the kept state must answer as one that is built afresh.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::cluster::*;

const HOSTS: u32 = 10;
const ROOMS: [Room; 4] = [Room::Now, Room::Planned, Room::Actual, Room::Empty];

/// All that a capacity has been told and that still holds.
#[derive(Default)]
struct Facts {
    flavors: BTreeMap<Name, TopologyFlavor>,
    nodes: BTreeMap<String, (NodeRecord, u32)>,
    pods: BTreeMap<String, BoundPod>,
    reserved: BTreeMap<String, Vec<PlacedPodSet>>,
    victims: Vec<Vec<PlacedPodSet>>,
}

impl Facts {
    fn afresh(&self) -> NodeCapacity {
        let mut capacity = NodeCapacity::default();
        self.pods.values().for_each(|pod| capacity.store_pod(pod.clone()));
        self.victims.iter().for_each(|sets| capacity.plan(sets, Plan::Remove));
        self.reserved.iter().for_each(|(name, sets)| capacity.reserve(&key(name), sets));
        self.nodes.values().for_each(|(node, _)| capacity.store_node(node.clone()));
        capacity.set_flavors(self.flavors.clone());
        capacity
    }

    /// The GPUs that placements take at a leaf.
    fn placed_at(&self, leaf: &[Name]) -> i128 {
        let of_set = |set: &PlacedPodSet| -> i128 {
            let here = set.placement.leaves().filter(|(values, _)| *values == leaf);
            here.map(|(_, count)| i128::from(count) * set.per_pod[0].1).sum()
        };
        self.reserved.values().flatten().map(of_set).sum()
    }
}

fn random_sets(rng: &mut Rng) -> Vec<Set> {
    let one = |rng: &mut Rng| {
        let set = pods(rng.u32(1..7)).of_gpus(rng.u32(1..3));
        let set = if rng.u8(..4) == 0 { set.in_racks() } else { set };
        let set = if rng.bool() { set.tolerating(json!({"operator": "Exists"})) } else { set };
        match rng.u8(..4) {
            0 => set.required("block"),
            1 => set.required("rack"),
            2 => set.preferred("rack"),
            _ => set,
        }
    };
    let first = one(rng);
    match rng.u8(..6) {
        0 => vec![first.sliced("rack", 2)],
        1 => vec![first.sliced("rack", 4).sliced(HOST, 2)],
        2 => vec![Set { count: 1, ..first.clone().of_gpus(3).grouped_as("leader") }, first.grouped_as("workers")],
        3 => vec![first, one(rng)],
        _ => vec![first],
    }
}

/// Places and reserves a Workload, and checks that it has all its pods and has overfilled no node.
fn admit(capacity: &mut NodeCapacity, facts: &mut Facts, name: String, sets: &[Set]) -> bool {
    let Ok(placements) = try_place(capacity, sets, Room::Now) else { return false };
    let placed: Vec<_> = sets.iter().zip(placements).map(|(set, placement)| set.placed(placement)).collect();
    assert!(capacity.holds(&placed, Room::Now));
    capacity.reserve(&key(&name), &placed);
    facts.reserved.insert(name, placed.clone());
    for (set, PlacedPodSet { placement, .. }) in sets.iter().zip(&placed) {
        assert_eq!(placement.pod_count(), u64::from(set.count));
        for (leaf, _) in placement.leaves().filter(|_| placement.is_by_hostname()) {
            assert!(facts.placed_at(leaf) <= facts.nodes[leaf[0].as_str()].1.into());
        }
    }
    true
}

/// Makes one random change. Returns whether it admitted a Workload.
fn step(capacity: &mut NodeCapacity, facts: &mut Facts, rng: &mut Rng) -> bool {
    let (host, workload, pod_name) =
        (format!("n{}", rng.u32(..HOSTS)), rng.u8(..6).to_string(), rng.u8(..12).to_string());
    match rng.u8(..40) {
        0 => {
            facts.flavors = flavors();
            facts.flavors.retain(|_, _| rng.u8(..8) > 0);
            capacity.set_flavors(facts.flavors.clone());
        }
        1 => {
            capacity.remove_node(&format!("node-{host}"));
            facts.nodes.remove(&host);
        }
        2..8 => {
            let gpus = rng.u32(2..10);
            let node = node(&format!("b{}/r{}/{host}", rng.u8(..2), rng.u8(..2)), gpus);
            let node = record(&match rng.u8(..8) {
                0 => not_ready(node),
                1 => tainted(node, "NoSchedule"),
                _ => node,
            });
            capacity.store_node(node.clone());
            facts.nodes.insert(host, (node, gpus));
        }
        8..15 => {
            let pod = pod(&pod_name, &host, rng.u32(1..3), if rng.u8(..4) == 0 { "" } else { &workload });
            let pod = bound(&if rng.u8(..4) == 0 { terminating(pod) } else { pod });
            capacity.store_pod(pod.clone());
            facts.pods.insert(pod_name, pod);
        }
        15..19 => {
            capacity.remove_pod(&key(&pod_name));
            facts.pods.remove(&pod_name);
        }
        19..22 => facts.victims.drain(..).for_each(|sets| capacity.plan(&sets, Plan::Add)),
        22..24 if let Some(sets) = facts.reserved.get(&workload) => {
            capacity.plan(sets, Plan::Remove);
            facts.victims.push(sets.clone());
        }
        _ => match facts.reserved.remove(&workload) {
            Some(sets) => capacity.release(&key(&workload), &sets),
            None => return admit(capacity, facts, workload, &random_sets(rng)),
        },
    }
    false
}

#[test]
fn the_kept_state_answers_as_a_fresh_one_and_no_growth_goes_unreported() {
    let mut admissions = 0;
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let mut facts = Facts { flavors: flavors(), ..Facts::default() };
        let mut capacity = facts.afresh();
        let probes: Vec<_> = (0..4).map(|_| random_sets(&mut rng)).collect();
        let mut fitted = vec![true; probes.len()];
        for number in 0..200 {
            (0..rng.u8(1..4)).for_each(|_| admissions += u32::from(step(&mut capacity, &mut facts, &mut rng)));
            let (fresh, changes) = (facts.afresh(), capacity.take_changes());
            for (sets, fitted) in probes.iter().zip(&mut fitted) {
                let room = ROOMS[rng.usize(..ROOMS.len())];
                assert_eq!(try_place(&capacity, sets, room), try_place(&fresh, sets, room), "{seed}, step {number}");
                let fits = try_place(&capacity, &sets[..1], Room::Actual).is_ok();
                assert!(!fits || *fitted || changes.grown.contains(&sets[0].flavor), "{seed}, step {number}");
                *fitted = fits;
            }
        }
    }
    assert!(admissions > 300, "{admissions}");
}
