//! Placement and preemption on thousands of nodes, in blocks and racks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_api::kueue::HOSTNAME_LABEL;
use berth_quota_rules::Settings;
use berth_testbed::objects::{self, KUEUE, with, with_spec};
use serde_json::{Value, json};

use super::rig::{GPU, Rig, gpu_quota, input, pod_set, queue};
use super::timing::measure;

const GPUS_IN_A_NODE: usize = 8;
const NODES_IN_A_RACK: usize = 20;

fn node(number: usize, nodes_in_a_block: usize) -> Value {
    let name = format!("node-{number}");
    let (block, rack) = (number / nodes_in_a_block, number / NODES_IN_A_RACK);
    let labels = json!({"pool": "gpu", "block": format!("b{block}"), "rack": format!("r{rack}"), HOSTNAME_LABEL: name});
    let allocatable = json!({GPU: GPUS_IN_A_NODE, "cpu": 96, "memory": "1Ti", "pods": 110});
    let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    with(objects::named("v1", "Node", "", &name), json!({"metadata": {"labels": labels}, "status": status}))
}

/// One queue with more quota than the nodes have GPUs, so that room alone decides.
fn cluster(nodes: usize, nodes_in_a_block: usize) -> Result<Rig> {
    let levels = ["block", "rack", HOSTNAME_LABEL].map(|level| json!({"nodeLabel": level}));
    let setting = [
        with_spec(KUEUE, "Topology", "", "tree", json!({"levels": levels})),
        objects::flavor("any", json!({"nodeLabels": {"pool": "gpu"}, "topologyName": "tree"})),
    ];
    let all_nodes = (0..nodes).map(|number| node(number, nodes_in_a_block));
    Rig::new(Settings::default(), all_nodes.chain(setting).chain(queue(0, gpu_quota(100 * nodes))))
}

fn gang(pods: usize, gpus: usize, mib: usize, request: Value) -> Value {
    with(pod_set(pods, gpus, mib), json!({"topologyRequest": request}))
}

/// Admits Workloads that each take so many GPUs of one node.
fn fill(rig: &mut Rig, gpus: impl Iterator<Item = usize>) -> Result<()> {
    let arrivals = gpus.map(|gpus| Ok(rig.create(0, 0, gang(1, gpus, 1024, json!({"unconstrained": true})))?.1));
    let arrivals: Vec<_> = arrivals.collect::<Result<_>>()?;
    let count = arrivals.len();
    ensure!(rig.handle(arrivals)?.admitted.len() == count, "the nodes are full");
    Ok(())
}

/// From a gang's arrival until its admission has come back.
fn place(rig: &mut Rig, pod_set: Value) -> Result<Duration> {
    let (name, arrival) = rig.create(0, 0, pod_set)?;
    let reaction = rig.handle(vec![arrival])?;
    ensure!(reaction.admitted.len() == 1, "a gang led to {reaction:?}");
    let deletion = rig.delete(&name);
    rig.handle(vec![deletion])?;
    Ok(reaction.took)
}

/// From the arrival of a gang that needs so many whole nodes of one block, until its victims have been evicted.
fn preempt(rig: &mut Rig, victims: usize) -> Result<Duration> {
    let (name, arrival) = rig.create(0, 9, gang(victims, GPUS_IN_A_NODE, 1024, json!({"required": "block"})))?;
    let reaction = rig.handle(vec![arrival])?;
    ensure!(reaction.evicted.len() == victims, "a preemptor evicted {}", reaction.evicted.len());
    let deletions = reaction.evicted.iter().chain([&name]).map(|name| rig.delete(name)).collect();
    rig.handle(deletions)?;
    fill(rig, std::iter::repeat_n(GPUS_IN_A_NODE, victims))?;
    Ok(reaction.took)
}

/// A finish that lets nothing in.
fn finish(rig: &mut Rig) -> Result<Duration> {
    let name = rig.running.first().context("nothing runs")?.clone();
    let deletion = rig.delete(&name);
    let reaction = rig.handle(vec![deletion])?;
    ensure!(reaction.admitted.is_empty() && reaction.evicted.is_empty(), "a finish led to {reaction:?}");
    fill(rig, std::iter::once(GPUS_IN_A_NODE))?;
    Ok(reaction.took)
}

pub(crate) fn run(size: u32) -> Result<()> {
    let scaled = |count: usize| (count * size as usize).div_ceil(100);
    let (nodes, pods, nodes_in_a_block) = (scaled(5000), scaled(512), scaled(1000));
    let mut rig = cluster(nodes, nodes_in_a_block)?;
    fill(&mut rig, (0..nodes / 2).map(|number| 5 + number % 4))?;
    let title = format!("{pods} pods on {nodes} nodes");
    let mut mib = 1024;
    measure(&format!("{title}, in one block"), 1, || {
        place(&mut rig, gang(pods, GPUS_IN_A_NODE, mib, json!({"required": "block"})))
    })?;
    measure(&format!("{title}, of a new shape each time"), 1, || {
        mib += 1;
        place(&mut rig, gang(pods, GPUS_IN_A_NODE, mib, json!({"preferred": "rack"})))
    })?;
    let heartbeats = (0..nodes).map(|number| input(&node(number, nodes_in_a_block))).collect::<Result<_>>()?;
    let reaction = rig.handle(heartbeats)?;
    println!("A heartbeat of each of {nodes} nodes: {} cycles, and {:.2?} in all\n", reaction.cycles, reaction.took);

    let (nodes, victims) = (scaled(2000), scaled(700));
    let mut rig = cluster(nodes, nodes_in_a_block)?;
    fill(&mut rig, std::iter::repeat_n(GPUS_IN_A_NODE, nodes))?;
    measure(&format!("preempting {victims} Workloads on {nodes} nodes"), 1, || preempt(&mut rig, victims))?;

    // One Workload of the highest priority keeps each gang from the whole flavor, whoever else is evicted.
    let (waiting, anywhere) = (scaled(1800), json!({"unconstrained": true}));
    let mut rig = cluster(nodes, nodes_in_a_block)?;
    let (blocker, arrival) = rig.create(0, 9, gang(1, GPUS_IN_A_NODE, 1024, anywhere.clone()))?;
    rig.handle(vec![arrival])?;
    rig.running.remove(&blocker);
    fill(&mut rig, std::iter::repeat_n(GPUS_IN_A_NODE, nodes - 1))?;
    let gangs = (1..=waiting).map(|mib| Ok(rig.create(0, 5, gang(nodes, GPUS_IN_A_NODE, mib, anywhere.clone()))?.1));
    let gangs = gangs.collect::<Result<_>>()?;
    rig.handle(gangs)?;
    measure(&format!("a finish on {nodes} full nodes, with {waiting} different gangs waiting"), 1, || finish(&mut rig))
}
