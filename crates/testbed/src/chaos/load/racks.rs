//! The part of the load that is placed by topology: gangs that need one rack, and nodes that fail, go and come back.
//! The team's quota is ample, so that only room on nodes holds it back.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Load, PENDING_FOREVER, TTL, annotated, find, holds_quota};
use crate::Client;
use crate::objects::{self, QUEUE_LABEL, is_true, with};
use crate::racks::{self, in_one_rack, placed_hosts, readiness};

/// The name of the team, and of its queue, flavor and Topology.
pub(in crate::chaos) const RACK_TEAM: &str = "team-racks";
pub(in crate::chaos) const NODE_CPUS: u64 = 2;
const NODES: u8 = 8;
const NODES_IN_A_RACK: u8 = 4;
/// The number of gangs. Those with an even number are Indexed Jobs, and the others Volcano Jobs.
const GANGS: u8 = 5;
pub(super) const FIRST_GANG: u8 = 0;

fn node_name(number: u8) -> String {
    format!("{RACK_TEAM}-{number}")
}

fn node(number: u8) -> Value {
    racks::node(&node_name(number), [RACK_TEAM, "block", &format!("rack-{}", number / NODES_IN_A_RACK)], NODE_CPUS)
}

fn find_node(objects: &[Arc<Value>], number: u8) -> Option<&Value> {
    let name = node_name(number);
    objects.iter().map(|it| &**it).find(|it| it["kind"] == "Node" && it["metadata"]["name"] == name)
}

fn gang_name(number: u8) -> String {
    format!("ring-{number}")
}

/// Creates the team and its nodes. Half of node 0 is taken by a pod that no Workload accounts for.
pub(super) fn set_up(admin: &Client) -> Result<()> {
    let preemption = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    let setting = [
        objects::namespace(RACK_TEAM),
        racks::bound_pod(RACK_TEAM, PENDING_FOREVER, "1", &node_name(0)),
        with(objects::cluster_queue(RACK_TEAM, &[(RACK_TEAM, "100")]), preemption),
        objects::local_queue(RACK_TEAM, "main", RACK_TEAM),
    ];
    let mut all = (0..NODES).map(node).chain(racks::topology_and_flavor(RACK_TEAM)).chain(setting);
    all.try_for_each(|object| admin.create(&object).map(drop))
}

impl Load {
    /// Submits a gang if its name is free, and otherwise at times deletes it.
    pub(super) fn move_gang(&mut self, objects: &[Arc<Value>]) -> Result<()> {
        let number = self.random.u8(..GANGS);
        match find(objects, "Job", RACK_TEAM, &gang_name(number)) {
            None => self.submit_gang(number),
            Some(gang) if self.random.u8(..8) == 0 => self.cancel(gang),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn submit_gang(&mut self, number: u8) -> Result<()> {
        let (name, pods) = (gang_name(number), self.random.u8(2..=4));
        let template = in_one_rack(self.small_pod("succeed"));
        let gang = if number.is_multiple_of(2) {
            let spec =
                json!({"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": template});
            with(objects::queued_job(RACK_TEAM, &name, "1", "succeed"), json!({"spec": spec}))
        } else {
            let tasks = [json!({"name": "worker", "replicas": pods, "template": template})];
            objects::volcano_job(RACK_TEAM, &name, json!({"tasks": tasks}))
        };
        let mut labels = json!({QUEUE_LABEL: "main"});
        if self.random.u8(..4) == 0 {
            labels["kueue.x-k8s.io/priority-class"] = json!("urgent");
        }
        self.admin.create(&with(with(gang, annotated(TTL, "0s")), json!({"metadata": {"labels": labels}}))).map(drop)
    }

    /// Makes one or two nodes that gangs are placed on fail or go. If one is out of order already, it at times mends
    /// them all instead. Node 0 is spared, since Kubernetes would delete its pod.
    pub(super) fn move_node(&mut self, objects: &[Arc<Value>]) -> Result<()> {
        if !(0..NODES).all(|number| find_node(objects, number).is_some_and(|node| is_true(node, "Ready"))) {
            return if self.random.u8(..6) == 0 { self.mend_nodes(objects) } else { Ok(()) };
        }
        let in_use: Vec<_> = objects.iter().filter(|it| holds_quota(it)).flat_map(|it| placed_hosts(it)).collect();
        let mut numbers: Vec<_> = (1..NODES).filter(|number| in_use.contains(&node_name(*number))).collect();
        self.random.shuffle(&mut numbers);
        for number in numbers.into_iter().take(self.random.usize(1..=2)) {
            let node = self.admin.handle(&node(number));
            if self.random.bool() {
                node.delete()?;
            } else {
                node.patch_status(readiness(false))?;
            }
        }
        Ok(())
    }

    pub(super) fn mend_nodes(&self, objects: &[Arc<Value>]) -> Result<()> {
        (0..NODES).try_for_each(|number| match find_node(objects, number) {
            None => self.admin.create(&node(number)).map(drop),
            Some(node) if is_true(node, "Ready") => Ok(()),
            Some(node) => self.admin.handle(node).patch_status(readiness(true)).map(drop),
        })
    }
}
