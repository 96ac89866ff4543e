//! The invariants, recounted from the stored objects alone.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::kueue::{CLUSTER_QUEUE, COHORT, WORKLOAD};

use super::nodes;
use super::random::FLAVORS;
use super::stored::*;
use crate::world::*;

/// The CPUs of one flavor in a ClusterQueue or Cohort.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    owned: i64,
    used: i64,
    /// The most that it may use.
    allowed: i64,
}

/// By the name of the ClusterQueue or Cohort, and the index of the flavor.
pub(super) type Counts = BTreeMap<(String, usize), Count>;

/// The CPUs that a Workload holds for one pod set: those of its assignment, less the reclaimable pods'.
fn reserved_cpus(workload: &Value, assignment: &Value) -> i64 {
    let count_in = |list| items(list).iter().find(|it| it["name"] == assignment["name"]).map(|it| number(&it["count"]));
    let needed =
        count_in(&workload["spec"]["podSets"]).unwrap() - count_in(&workload["status"]["reclaimablePods"]).unwrap_or(0);
    let assigned = number(&assignment["count"]);
    number(&assignment["resourceUsage"]["cpu"]) * needed.clamp(0, assigned) / assigned.max(1)
}

fn assignments(workload: &Value) -> &[Value] {
    items(&workload["status"]["admission"]["podSetAssignments"])
}

/// Counts the reservations of all Workloads but those with these UIDs.
pub(super) fn count_reservations(world: &World, left_out: &BTreeSet<String>) -> Counts {
    let mut counts = Counts::new();
    for workload in world.all(WORKLOAD).filter(|it| holds_quota(it) && !left_out.contains(uid(it))) {
        let queue = workload["status"]["admission"]["clusterQueue"].as_str().unwrap();
        for assignment in assignments(workload).iter().filter(|it| it["count"] != 0) {
            let flavor = FLAVORS.iter().position(|flavor| assignment["flavors"]["cpu"] == *flavor).unwrap();
            // The pods of a slice that is being replaced are those of the next.
            let old = replaced_slice(world, workload).filter(|old| !left_out.contains(uid(old)));
            let shared = old.map_or(0, |old| reserved_cpus(old, &assignments(old)[0]));
            counts.entry((queue.into(), flavor)).or_default().used +=
                (reserved_cpus(workload, assignment) - shared).max(0);
        }
    }
    let nodes: Vec<_> = world.all(CLUSTER_QUEUE).chain(world.all(COHORT)).map(|node| (parent(node), node)).collect();
    for (_, root) in nodes.iter().filter(|(parent, _)| parent.is_empty()) {
        for flavor in 0..FLAVORS.len() {
            count_subtree(&nodes, root, flavor, &mut counts);
        }
    }
    counts
}

fn parent(node: &Value) -> &str {
    node["spec"]["cohortName"].as_str().or(node["spec"]["parentName"].as_str()).unwrap_or("")
}

/// Returns what `node` lends to its parent, and what it uses of that parent. Each of `nodes` comes with its parent.
fn count_subtree(nodes: &[(&str, &Value)], node: &Value, flavor: usize, counts: &mut Counts) -> (i64, i64) {
    let quota = &node["spec"]["resourceGroups"][0]["flavors"][flavor]["resources"][0];
    let key = (name(node).to_owned(), flavor);
    let mut count = Count { owned: number(&quota["nominalQuota"]), ..counts.remove(&key).unwrap_or_default() };
    for (_, child) in nodes.iter().filter(|(parent, _)| *parent == key.0) {
        let (lent, used) = count_subtree(nodes, child, flavor, counts);
        (count.owned, count.used) = (count.owned + lent, count.used + used);
    }
    let borrowable =
        if parent(node).is_empty() { 0 } else { optional_number(&quota["borrowingLimit"]).unwrap_or(1000) };
    count.allowed = count.owned + borrowable;
    counts.insert(key, count);
    let kept = optional_number(&quota["lendingLimit"]).map_or(0, |limit| (count.owned - limit).max(0));
    (count.owned - kept, (count.used - kept).max(0))
}

/// Finds a usage that has risen above its limit. One may stay above a limit that was lowered.
pub(super) fn find_overdraft<'a>(before: &Counts, after: &'a Counts) -> Option<(&'a (String, usize), &'a Count)> {
    after.iter().find(|(node, count)| count.used > count.allowed.max(before[*node].used))
}

/// Checks that every unsuspended job has an admitted Workload, and returns the UIDs of those.
pub(super) fn check_started_jobs_are_admitted(world: &World) -> Vec<&str> {
    let admitted = |(_, job)| {
        let workload = dependents(world, WORKLOAD, job)
            .find(|it| holds_quota(it) && is_true(it, "Admitted") && replaced_slice(world, it).is_none());
        uid(workload.unwrap_or_else(|| panic!("{} is unsuspended without an admitted Workload", name(job))))
    };
    queued_jobs(world).filter(|(_, job)| !is_suspended(job)).map(admitted).collect()
}

/// Checks that the pods which have not ended lie within their own Workload's reservation, and so within quota.
///
/// A Job that its user enlarges while it runs makes its pods before anybody can stop it. The Workloads named in
/// `enlarged` must hold their reservation all the same, but may have more pods than it covers.
pub(super) fn check_pods_are_reserved(world: &World, enlarged: &BTreeSet<String>) {
    let mut used = BTreeMap::<_, i64>::new();
    for pod in world.all(POD).filter(|pod| may_run(pod) && !nodes::is_left_on_replaced_node(world, pod)) {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let place = [
            &paying_workload(world, pod)["metadata"]["name"],
            &metadata["labels"]["kueue.x-k8s.io/podset"],
            &metadata["labels"]["kueue.x-k8s.io/cluster-queue-name"],
            &spec["nodeSelector"]["pool"],
        ];
        let place = place.map(|it| it.as_str().unwrap_or_else(|| panic!("pod {} has no admission", name(pod))));
        *used.entry(place).or_default() += cpus(pod);
    }
    for (place @ [workload_name, pod_set, queue, flavor], cpus) in used {
        let workload = world.get(WORKLOAD, workload_name);
        let assignment = (assignments(workload).iter())
            .find(|it| it["name"] == pod_set && it["flavors"]["cpu"] == flavor)
            .filter(|_| holds_quota(workload) && workload["status"]["admission"]["clusterQueue"] == queue)
            .unwrap_or_else(|| panic!("the pods of {place:?} run without a reservation"));
        let reserved = reserved_cpus(workload, assignment);
        assert!(
            cpus <= reserved || enlarged.contains(workload_name),
            "the pods of {place:?} use {cpus} CPUs, of {reserved} reserved"
        );
    }
}

/// Checks what must hold once nothing is left to do. `submitted` has each job's spec as its user last left it.
pub(super) fn check_at_rest(world: &World, submitted: &BTreeMap<String, Value>) {
    let counts = count_reservations(world, &BTreeSet::new());
    for queue in world.all(CLUSTER_QUEUE) {
        for flavor in 0..FLAVORS.len() {
            let reported = optional_number(&queue["status"]["flavorsReservation"][flavor]["resources"][0]["total"]);
            assert_eq!(reported, Some(counts[&(name(queue).into(), flavor)].used), "the status of {}", name(queue));
        }
    }
    for pending in world.all(WORKLOAD).filter(|it| !is_true(it, "QuotaReserved") && !is_true(it, "Finished")) {
        let why = world.why(name(pending));
        let lacks_pods =
            why.starts_with("Waiting for replacement") || state(pending, "QuotaReserved") == "False/OnHold";
        assert!(is_for_quota(why) || (is_for_pods(pending) && lacks_pods), "{} waits: {why}", name(pending));
    }
    for (_, job) in queued_jobs(world) {
        let is_superseded =
            |it: &Value| ["True/WorkloadSliceReplaced", "True/OutOfSync"].contains(&&*state(it, "Finished"));
        let workloads = dependents(world, WORKLOAD, job).filter(|it| !is_superseded(it));
        let (next, workloads): (Vec<_>, Vec<_>) = workloads.partition(|it| replaced_slice(world, it).is_some());
        let is_held = |pod: &Value| has_not_ended(pod) && is_elastic(job) && has_any_gate(pod);
        assert!(next.len() <= 1 && !next.iter().any(|it| holds_quota(it)), "{} is left between two slices", name(job));
        assert_eq!(dependents(world, POD, job).any(is_held), !next.is_empty(), "the gated pods of {}", name(job));
        let [workload] = workloads[..] else { panic!("{} has {} Workloads", name(job), workloads.len()) };
        assert!(!is_true(workload, "Finished") && !is_deleted(workload), "{} has lost its Workload", name(job));
        assert_eq!(workload["spec"]["queueName"], job["metadata"]["labels"][objects::QUEUE_LABEL]);
        assert_eq!(holds_quota(workload), !is_suspended(job), "{} runs if it has quota", name(job));
        if is_suspended(job) {
            assert_eq!(job["spec"], submitted[name(job)], "{} is not restored", name(job));
        }
    }
    let of_jobs = world.all(WORKLOAD).filter(|it| owner_uid(it).is_some() && !is_for_pods(it));
    for workload in of_jobs.filter(|it| !is_true(it, "Finished")) {
        assert!(queued_jobs(world).any(|(_, job)| owner_uid(workload) == Some(uid(job))), "{} lingers", name(workload));
    }
}
