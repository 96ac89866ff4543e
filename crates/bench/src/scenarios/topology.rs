//! The scenarios of berth-quota that place gangs on nodes.

use anyhow::Result;
use berth_testbed::objects::{self, is_true, true_condition, with};
use berth_testbed::racks::{self, HOSTNAME, RACK, placed_hosts};
use berth_testbed::{Client, copy_name, http_get, wait_until};
use serde_json::{Value, json};

use super::{NAMESPACE, ScenarioRun, environment, in_parallel};
use crate::report::Sample;

/// The name of the flavor and of its Topology.
const HALL: &str = "hall";
const NODES_IN_A_RACK: usize = 64;
const RACKS_IN_A_BLOCK: usize = 10;
const NODE_CPUS: u64 = 96;
const QUEUES: usize = 10;
/// The CPUs that each pod of a gang requests.
const POD_CPUS: usize = 4;
/// The numbers of pods in a gang. Together the gangs take about two thirds of the nodes' room.
const GANG_SIZES: [usize; 4] = [2, 4, 6, 8];
const PODS_ON_A_NODE: usize = 30;

fn node_name(index: usize) -> String {
    copy_name("node", index)
}

/// A node with as many labels and images as a cloud's nodes have.
fn node(index: usize) -> Value {
    let rack = index / NODES_IN_A_RACK;
    let path = [HALL, &format!("block-{}", rack / RACKS_IN_A_BLOCK), &format!("rack-{rack}")];
    let labels: Value = (0..20).map(|it| (format!("cloud.example.com/property-{it}"), format!("value-{it}"))).collect();
    let image =
        |it| json!({"names": [format!("registry.example.com/team/image-{it}@sha256:{it:064}")], "sizeBytes": 1 << 30});
    let more = json!({"metadata": {"labels": labels}, "status": {"images": (0..20).map(image).collect::<Value>()}});
    with(racks::node(&node_name(index), path, NODE_CPUS), more)
}

/// Creates the nodes, and the queues `q0`, `q1` and so on, whose quota is no limit.
fn make_hall(admin: &Client, nodes: usize) -> Result<()> {
    in_parallel(nodes, |index| admin.create(&node(index)).map(drop))?;
    racks::topology_and_flavor(HALL).iter().try_for_each(|object| admin.create(object).map(drop))?;
    (0..QUEUES).map(|index| format!("q{index}")).try_for_each(|name| {
        admin.create(&objects::cluster_queue(&name, &[(HALL, "1M")]))?;
        admin.create(&objects::local_queue(NAMESPACE, &name, &name)).map(drop)
    })
}

fn gang(name: &str, queue: usize, pods: usize) -> Value {
    let mut gang = objects::workload(NAMESPACE, name, &POD_CPUS.to_string());
    let set = &mut gang["spec"]["podSets"][0];
    (set["count"], set["topologyRequest"]) = (json!(pods), json!({"required": RACK}));
    with(gang, json!({"spec": {"queueName": format!("q{queue}")}}))
}

/// Admits a gang with all its pods on one node, as the plain client does.
fn place(admin: &Client, gang: &Value) -> Result<()> {
    let pods = gang["spec"]["podSets"][0]["count"].as_u64().unwrap_or(1);
    let slice =
        json!({"domainCount": 1, "valuesPerLevel": [{"universal": node_name(0)}], "podCounts": {"universal": pods}});
    let given = json!({
        "name": "main", "count": pods, "flavors": {"cpu": HALL}, "resourceUsage": {"cpu": pods * POD_CPUS as u64},
        "topologyAssignment": {"levels": [HOSTNAME], "slices": [slice]},
    });
    let admission = json!({"clusterQueue": gang["spec"]["queueName"], "podSetAssignments": [given]});
    let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0));
    admin.handle(gang).patch_status(json!({"admission": admission, "conditions": conditions})).map(drop)
}

fn is_placed(gang: &Value) -> bool {
    is_true(gang, "Admitted") && gang["spec"]["podSets"][0]["count"] == placed_hosts(gang).len()
}

pub(super) fn racks(run: &ScenarioRun) -> Result<Sample> {
    let (admin, count) = (&run.cluster.admin, run.scaled(2000));
    make_hall(admin, run.scaled(640))?;
    // The gangs of one group have the same queue and size.
    let groups = QUEUES * GANG_SIZES.len();
    let nth = |index: usize| {
        let name = copy_name(&format!("g{}", index % groups), index / groups);
        gang(&name, index % groups / GANG_SIZES.len(), GANG_SIZES[index % GANG_SIZES.len()])
    };
    for group in 0..groups.min(count) {
        run.cluster.multiply(&admin.create(&nth(group))?.get()?, (count - group).div_ceil(groups))?;
    }
    run.measure(&nth(0), count, is_placed, |index| place(admin, &nth(index)))
}

/// Times the first placement on a large cluster. Its pods request a resource that the queues cover, so the report on
/// work outside quota keeps each of them too, and the measurement ends only once that is complete.
pub(super) fn large_cluster(run: &ScenarioRun) -> Result<Sample> {
    let (admin, nodes) = (&run.cluster.admin, run.scaled(5000));
    make_hall(admin, nodes)?;
    let first_pod = |node: usize| {
        let name = copy_name(&format!("service-{node}"), 0);
        let mut pod = racks::bound_pod(NAMESPACE, &name, &format!("{}m", 100 * (1 + node % 20)), &node_name(node));
        pod["spec"]["containers"][0]["env"] = environment().as_array().into_iter().flatten().take(5).cloned().collect();
        pod
    };
    in_parallel(nodes, |node| run.cluster.multiply(&admin.create_and_read(&first_pod(node))?, PODS_ON_A_NODE))?;
    let newcomer = admin.create_and_read(&gang("newcomer", 0, 8))?;
    let mut measurement = run.run_until_done(&newcomer, 1, is_placed, |_| {
        [node(0), first_pod(0)].iter().try_for_each(|like| admin.fetch_all_pages(like))?;
        place(admin, &newcomer)
    })?;
    if let Some(process) = &mut measurement.process {
        let address = process.await_logged("address")?;
        let all = format!(r#"outside_pods{{namespace="{NAMESPACE}",resource="cpu"}} {}"#, nodes * PODS_ON_A_NODE);
        wait_until("the report of every pod", || Ok(http_get(&address, "/metrics")?.1.contains(&all)))?;
    }
    run.finish(measurement)
}
