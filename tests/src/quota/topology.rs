//! Placement by topology, with the real kube-scheduler binding the pods. The steps share one control plane, since nodes
//! and their watches belong to the whole cluster.

use anyhow::Result;
use berth_testbed::conformance::{Case, cases};
use berth_testbed::objects::{self, QUEUE_LABEL, condition, is_true, with};
use berth_testbed::racks::{self, BLOCK, HOSTNAME, RACK, in_one_rack, placed_hosts, readiness};
use berth_testbed::{Cluster, Faults, Handle, Proxy, Release, Replica, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::conformance::{assert_sample_agrees, store_sample};
use super::{Team, await_reason, await_true};

const LARGEST_GANG: &str = "berth_quota_topology_largest_gang";
const UNKNOWN: &str = "berth_quota_topology_unknown";
const PASSES: &str = "kueue_admission_attempts_total";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const NODE_CPUS: u64 = 2;

/// berth-quota, behind a proxy that shows what it lists.
struct Admitter<'a> {
    cluster: &'a Cluster,
    replica: Replica<'a>,
    proxy: Proxy,
}

#[test]
fn gangs_are_placed_on_real_nodes() -> Result<()> {
    let (late, definitions): (Vec<_>, Vec<_>) =
        crds::under_test()?.into_iter().partition(|it| it["spec"]["names"]["kind"] == "Topology");
    let cluster = Cluster::start_with("topology", &definitions)?;
    let release = Release::install(&cluster, "berth-system")?;
    let (replica, proxy) = release.start_behind_proxy("berth-quota", &[])?;
    let (admitter, _job_controller) =
        (Admitter { cluster: &cluster, replica, proxy }, release.start("berth-job", &[])?);
    nodes_are_watched_only_while_a_flavor_has_a_topology(&admitter, &late)?;
    a_heartbeat_causes_no_pass_and_freed_room_does(&admitter)?;
    each_pod_is_bound_where_its_rank_says(&cluster)?;
    a_failed_node_is_replaced_in_its_rack(&cluster)?;

    // A new leader must list the nodes and their pods before it places anything.
    let Admitter { mut replica, .. } = admitter;
    replica.process.terminate()?;
    let sample: Vec<_> = cases("topology")?.into_iter().step_by(20).map(Case::with_own_nodes).collect();
    store_sample(&cluster.admin, &sample)?;
    let _replica = release.start("berth-quota", &[])?;
    assert_sample_agrees(&cluster.admin, &sample)
}

/// Creates a team with ample quota, whose flavor has one rack for each of `racks`, with that many nodes. The nodes are
/// named as in `TEAM-r0-n1`.
fn team_with_racks(cluster: &Cluster, name: &'static str, racks: &[usize]) -> Result<Team> {
    let admin = cluster.admin.clone();
    for (rack, nodes) in racks.iter().enumerate() {
        for node in 0..*nodes {
            admin.create(&racks::node(
                &format!("{name}-r{rack}-n{node}"),
                [name, "b0", &format!("r{rack}")],
                NODE_CPUS,
            ))?;
        }
    }
    let [topology, flavor] = racks::topology_and_flavor(name);
    admin.create(&objects::namespace(name))?;
    admin.create(&topology)?;
    Ok(Team {
        name,
        flavor: admin.create(&flavor)?,
        queue: admin.create(&objects::cluster_queue(name, &[(name, "100")]))?,
        local_queue: admin.create(&objects::local_queue(name, "main", name))?,
        admin,
    })
}

fn node(team: &Team, place: &str) -> Handle {
    team.admin.handle(&objects::named("v1", "Node", "", &format!("{}-{place}", team.name)))
}

fn hosts(team: &Team, places: &[&str]) -> Vec<String> {
    places.iter().map(|place| node(team, place).name().to_owned()).collect()
}

fn rack_template(cpu: &str) -> Value {
    in_one_rack(objects::pod_template(cpu, "ready"))
}

fn indexed(pods: u32, cpu: &str) -> Value {
    json!({"spec": {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": rack_template(cpu)}})
}

/// Waits until the pods that `rank` gives one run on these nodes, in the order of their ranks.
fn await_bound(team: &Team, expected: &[String], rank: impl Fn(&Value) -> Option<u64>) -> Result<()> {
    let bound = wait_for("the pods to run", || {
        let pods = team.admin.list("v1", "Pod", team.name)?;
        let running = pods.iter().filter(|pod| is_true(pod, "Ready") && pod["metadata"]["deletionTimestamp"].is_null());
        let mut ranked: Vec<_> = running.filter_map(|pod| Some((rank(pod)?, &pod["spec"]["nodeName"]))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        Ok((ranked.len() == expected.len())
            .then(|| ranked.into_iter().map(|(_, node)| node.clone()).collect::<Value>()))
    })?;
    assert_eq!(bound, json!(expected));
    Ok(())
}

fn number(pod: &Value, label: &str) -> Option<u64> {
    pod["metadata"]["labels"][label].as_str()?.parse().ok()
}

fn index_in(job: &str) -> impl Fn(&Value) -> Option<u64> {
    move |pod| number(pod, COMPLETION_INDEX).filter(|_| pod["metadata"]["labels"]["job-name"] == job)
}

impl Admitter<'_> {
    fn lists_of_nodes(&self) -> usize {
        let is_list = |uri: &str| uri.starts_with("/api/v1/nodes?limit=250");
        self.proxy.reads().iter().filter(|read| is_list(&read.uri)).count()
    }

    fn await_largest_gang(&self, team: &Team, level: &str, cpus: f64) -> Result<()> {
        let labels = [format!("flavor={:?}", team.name), format!("level={level:?}"), r#"resource="cpu""#.into()];
        wait_until(&format!("the largest gang at {level} to be {cpus}"), || {
            Ok(self.replica.metric(LARGEST_GANG, &labels.each_ref().map(String::as_str))? == cpus)
        })
    }
}

/// The cluster starts without the Topology CRD, which is in `late`.
fn nodes_are_watched_only_while_a_flavor_has_a_topology(admitter: &Admitter, late: &[Value]) -> Result<()> {
    let Admitter { cluster, replica, proxy } = admitter;
    let plain = Team::on(cluster, "plain", "9", json!({}))?;
    await_true(&plain.workload("first", "1")?, "Admitted")?;
    assert_eq!(admitter.lists_of_nodes(), 0);

    crds::install(&cluster.admin, late)?;
    let team = team_with_racks(cluster, "passing", &[1, 1])?;
    admitter.await_largest_gang(&team, BLOCK, 4.0)?;
    let topology = cluster.admin.handle(&racks::topology_and_flavor(team.name)[0]);
    topology.wait("its finalizer", |it| it["metadata"]["finalizers"][0] == "kueue.x-k8s.io/resource-in-use")?;
    [&topology, &team.queue, &team.flavor].into_iter().try_for_each(Handle::delete)?;
    topology.wait_gone()?;
    admitter.await_largest_gang(&team, BLOCK, 0.0)?;
    assert_eq!(admitter.lists_of_nodes(), 1);

    // New watches know nothing of a node that went in between. While they cannot list, only what needs them waits.
    node(&team, "r0-n0").delete()?;
    proxy.set(Faults { hold_reads: Some("/nodes"), ..Faults::default() });
    racks::topology_and_flavor(team.name).iter().try_for_each(|it| cluster.admin.create(it).map(drop))?;
    cluster.admin.create(&objects::cluster_queue(team.name, &[(team.name, "100")]))?;
    let waiting = team.workload("waiting", "1")?;
    replica.wait_metric(UNKNOWN, &[], 1.0)?;
    await_true(&plain.workload("second", "1")?, "Admitted")?;
    await_reason(&waiting, "Nodes not visible")?;
    proxy.set(Faults::default());
    assert_eq!(placed_hosts(&await_true(&waiting, "Admitted")?), hosts(&team, &["r1-n0"]));
    admitter.await_largest_gang(&team, BLOCK, 1.0)?;
    assert_eq!(replica.metric(UNKNOWN, &[])?, 0.0);
    Ok(())
}

fn a_heartbeat_causes_no_pass_and_freed_room_does(admitter: &Admitter) -> Result<()> {
    let team = team_with_racks(admitter.cluster, "quiet", &[2])?;
    let admin = &team.admin;
    let pod = |place| admin.create(&racks::bound_pod(team.name, place, "1500m", node(&team, place).name()));
    let (first, _second) = (pod("r0-n0")?, pod("r0-n1")?);
    await_true(&first, "Ready")?;
    admitter.await_largest_gang(&team, HOSTNAME, 0.5)?;
    let waiting = team.workload("waiting", "1")?;
    await_reason(&waiting, "Cannot be placed")?;
    team.queue.wait("its count", |queue| queue["status"]["pendingWorkloads"] == 1)?;

    // Each watch ends with a change in another hall, which shows that it has delivered what came before.
    let (passes, other) = (admitter.replica.metric(PASSES, &[])?, r#"flavor="passing""#);
    for beat in 0..20 {
        node(&team, "r0-n0").patch_status(with(readiness(true), json!({"nodeInfo": {"bootID": beat.to_string()}})))?;
        first.patch(json!({"metadata": {"labels": {"beat": beat.to_string()}}}))?;
    }
    admin.create(&racks::node("passing-r2-n0", ["passing", "b0", "r2"], 10))?;
    admin.create(&racks::bound_pod(team.name, "marker", "3", "passing-r2-n0"))?;
    wait_until("the markers", || Ok(admitter.replica.metric(LARGEST_GANG, &[other, RACK])? == 7.0))?;
    assert!(admitter.replica.metric(PASSES, &[])? - passes <= 2.0, "there were more passes than the markers explain");

    first.delete()?;
    assert_eq!(placed_hosts(&await_true(&waiting, "Admitted")?), hosts(&team, &["r0-n0"]));
    Ok(())
}

fn each_pod_is_bound_where_its_rank_says(cluster: &Cluster) -> Result<()> {
    let team = team_with_racks(cluster, "ranks", &[1, 4, 3, 2])?;
    let (_, workload) = team.job("indexed", "1", indexed(4, "1"))?;
    let expected = hosts(&team, &["r3-n0", "r3-n0", "r3-n1", "r3-n1"]);
    await_bound(&team, &expected, index_in("indexed"))?;
    assert_eq!(placed_hosts(&workload.get()?), expected);

    let mut job_set = objects::queued_job_set(team.name, "set", 3, "1");
    let job = &mut job_set["spec"]["replicatedJobs"][0]["template"];
    *job = with(job.take(), indexed(2, "1"));
    team.admin.create(&job_set)?;
    let expected = hosts(&team, &["r2-n0", "r2-n0", "r2-n1", "r2-n1", "r2-n2", "r2-n2"]);
    await_bound(&team, &expected, |pod| {
        Some(2 * number(pod, "jobset.sigs.k8s.io/job-index")? + number(pod, COMPLETION_INDEX)?)
    })?;

    let volcano_job = |name, pods: u32| {
        let tasks = [json!({"name": "worker", "replicas": pods, "template": rack_template("2")})];
        let job = objects::volcano_job(team.name, name, json!({"tasks": tasks}));
        team.admin.create(&with(job, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}})))
    };
    volcano_job("ring", 3)?;
    await_bound(&team, &hosts(&team, &["r1-n0", "r1-n1", "r1-n2"]), |pod| number(pod, "volcano.sh/task-index"))?;

    // Two nodes are left, in different racks. A gang that does not fit gets no pod at all.
    volcano_job("pair", 2)?;
    let why = condition(&await_reason(&team.workload_of("pair")?, "Short of room")?, "QuotaReserved").to_string();
    assert!(why.contains("only 1 out of 2 pod(s)"), "{why}");
    assert_eq!(team.admin.list("v1", "Pod", team.name)?.len(), 4 + 6 + 3);
    Ok(())
}

fn a_failed_node_is_replaced_in_its_rack(cluster: &Cluster) -> Result<()> {
    let team = team_with_racks(cluster, "failing", &[1, 3])?;
    let (job, workload) = team.job("train", "2", with(indexed(2, "2"), json!({"spec": {"backoffLimit": 3}})))?;
    await_bound(&team, &hosts(&team, &["r1-n0", "r1-n1"]), index_in("train"))?;
    let (generation, pods) = (job.get()?["metadata"]["generation"].take(), team.pods("train")?);

    // Kubernetes deletes the pods of a node that is not ready after five minutes.
    node(&team, "r1-n0").patch_status(readiness(false))?;
    team.admin.handle(&pods[0]).delete()?;
    let replaced = workload.wait("another node", |it| placed_hosts(it) == hosts(&team, &["r1-n1", "r1-n2"]))?;
    assert!(replaced["status"]["unhealthyNodes"].is_null() && !is_true(&replaced, "Evicted"));
    await_bound(&team, &hosts(&team, &["r1-n2", "r1-n1"]), index_in("train"))?;
    assert_eq!(team.admin.handle(&pods[1]).get()?["metadata"]["uid"], pods[1]["metadata"]["uid"]);
    assert_eq!(job.get()?["metadata"]["generation"], generation, "the Job was stopped");

    node(&team, "r1-n2").delete()?;
    workload.wait("its eviction", |it| condition(it, "Evicted")["reason"] == "NodeFailures").map(drop)
}
