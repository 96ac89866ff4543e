//! What users and their programs do to pods that are queued by their gates: single pods, pod groups, and the pods of
//! Deployments and StatefulSets.

use std::collections::BTreeMap;

use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{GROUP_TOTAL_ANNOTATION, ROLE_HASH_ANNOTATION};
use fastrand::Rng;

use super::cluster;
use super::random::{self, QUEUES, pick};
use super::stored::*;
use crate::world::*;

/// The label of a pod that its user has moved to another queue.
const MOVED_LABEL: &str = "moved";

/// The users of pods, and what they have asked for.
#[derive(Default)]
pub(super) struct PodUsers {
    /// The pods that each group is meant to have.
    groups: BTreeMap<String, Vec<Value>>,
    /// Each Deployment's pod and its number of replicas. The engine sees only the pods.
    deployments: BTreeMap<String, (Value, usize)>,
    arrivals: u32,
}

impl PodUsers {
    /// Does one random thing, and returns what happened. `None` if there was nothing to act on.
    pub(super) fn act(&mut self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        match rng.u8(..32) {
            0..2 => {
                self.create(world, "solo", random::single_pod(rng));
                Some("single pod created")
            }
            2..5 => {
                let group = self.next_name("gang");
                self.groups.insert(group.clone(), random::pod_group(rng, &group));
                self.fill(world, rng, &group).map(|_| "pod group created")
            }
            5..10 => {
                let group = rng.choice(self.groups.keys())?.clone();
                self.fill(world, rng, &group)
            }
            10..12 => self.add_unwanted_member(world, rng),
            12..14 => self.scale_deployment(rng),
            14..17 => self.scale_stateful_set(world, rng),
            17..19 => delete_pod(world, rng),
            19 => self.delete_group(world, rng),
            20 => delete_workload(world, rng),
            21 => move_pod(world, rng),
            _ => end_pod(world, rng),
        }
    }

    /// A name that sorts after all earlier ones of its prefix, so that pods of one second keep their order.
    fn next_name(&mut self, prefix: &str) -> String {
        self.arrivals += 1;
        format!("{prefix}-{:04}", self.arrivals)
    }

    fn create(&mut self, world: &mut World, prefix: &str, pod: Value) {
        world.put(with(pod, json!({"metadata": {"name": self.next_name(prefix)}})));
    }

    /// Creates the pods that a group lacks, or all but one of them. A group that has finished thereby runs again.
    fn fill(&mut self, world: &mut World, rng: &mut Rng, group: &str) -> Option<&'static str> {
        let mut missing = self.groups[group].clone();
        for member in members(world, group).filter(|it| has_place(it)) {
            if let Some(place) = missing.iter().position(|wanted| role(wanted) == role(member)) {
                missing.remove(place);
            }
        }
        missing.truncate(missing.len() - usize::from(missing.len() > 1 && rng.u8(..4) == 0));
        missing.first()?;
        missing.into_iter().for_each(|pod| self.create(world, group, pod));
        let has_finished = is_true(world.get(WORKLOAD, group), "Finished");
        Some(if has_finished { "pod group run again" } else { "member replaced" })
    }

    fn add_unwanted_member(&mut self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        let (group, pods) = rng.choice(&self.groups)?;
        let (group, mut pod) = (group.clone(), pick(rng, pods));
        match rng.u8(..6) {
            0 => pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("3"),
            1 => pod["metadata"]["annotations"][ROLE_HASH_ANNOTATION] = json!("stranger"),
            2 => pod["metadata"]["annotations"][GROUP_TOTAL_ANNOTATION] = json!("1"),
            _ => {}
        }
        self.create(world, &group, pod);
        Some("unwanted member created")
    }

    fn delete_group(&self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        let all = members(world, rng.choice(self.groups.keys())?).filter(|it| !is_deleted(it));
        let pods: Vec<_> = all.map(|it| name(it).to_owned()).collect();
        pods.iter().for_each(|pod| cluster::delete(world, POD, pod));
        (!pods.is_empty()).then_some("pod group deleted")
    }

    fn scale_deployment(&mut self, rng: &mut Rng) -> Option<&'static str> {
        let deployment = self.deployments.entry(format!("web{}", rng.u8(..2)));
        deployment.or_insert_with(|| (random::deployment_pod(rng), 0)).1 = rng.usize(..4);
        Some("Deployment scaled")
    }

    /// Does what the controllers of Deployments and ReplicaSets do, and returns whether they wrote.
    pub(super) fn reconcile_deployments(&mut self, world: &mut World) -> bool {
        let before = world.unseen.len();
        for (deployment, (pod, replicas)) in self.deployments.clone() {
            let own = world.all(POD).filter(|it| name(it).starts_with(&deployment));
            let active: Vec<_> =
                own.filter(|it| has_not_ended(it) && !is_deleted(it)).map(|it| name(it).to_owned()).collect();
            active.iter().skip(replicas).for_each(|pod| cluster::delete(world, POD, pod));
            (active.len()..replicas).for_each(|_| self.create(world, &deployment, pod.clone()));
        }
        world.unseen.len() > before
    }

    fn scale_stateful_set(&mut self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        let Some(set) = world.all(STATEFUL_SET).next().map(|it| name(it).to_owned()) else {
            world.put(random::stateful_set(rng, &self.next_name("db")));
            return Some("StatefulSet created");
        };
        if rng.u8(..5) == 0 {
            cluster::delete(world, STATEFUL_SET, &set);
            return Some("StatefulSet deleted");
        }
        world.change(STATEFUL_SET, &set, json!({"spec": {"replicas": rng.u8(..4)}}));
        Some("StatefulSet scaled")
    }
}

fn random_pod(world: &World, rng: &mut Rng, is_wanted: impl Fn(&Value) -> bool) -> Option<String> {
    let pods = world.all(POD).filter(|it| is_queued_by_gate(it) && !is_deleted(it) && is_wanted(it));
    rng.choice(pods.map(name).collect::<Vec<_>>()).map(String::from)
}

fn delete_pod(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let pod = random_pod(world, rng, |_| true)?;
    cluster::delete(world, POD, &pod);
    Some("queued pod deleted")
}

fn delete_workload(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let pod = random_pod(world, rng, has_not_ended)?;
    let workload = name(workload_of(world, world.get(POD, &pod)).filter(|it| !is_deleted(it))?).to_owned();
    cluster::delete(world, WORKLOAD, &workload);
    Some("Workload of pods deleted")
}

/// Moves a single pod to another queue, once. The webhook allows that only while it is gated.
fn move_pod(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let is_unmoved = |pod: &Value| name(pod).starts_with("solo") && pod["metadata"]["labels"][MOVED_LABEL].is_null();
    let pod = random_pod(world, rng, |pod| is_gated(pod) && is_unmoved(pod))?;
    let labels = json!({objects::QUEUE_LABEL: pick(rng, &QUEUES), MOVED_LABEL: "true"});
    world.change(POD, &pod, json!({"metadata": {"labels": labels}}));
    Some("gated pod relabelled")
}

/// Has a pod's program exit. That of a server can only fail.
fn end_pod(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let pod = random_pod(world, rng, |pod| pod["status"]["phase"] == "Running")?;
    let fails = !has_finalizer(world.get(POD, &pod)) || rng.u8(..4) == 0;
    cluster::set_phase(world, &pod, if fails { "Failed" } else { "Succeeded" });
    Some(if fails { "queued pod failed" } else { "queued pod succeeded" })
}
