//! What users and their programs do to jobs and Workloads.
//!
//! Each act returns what happened, or `None` if there was nothing to act on.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::batch::JOB;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Kind;
use fastrand::Rng;

use super::cluster;
use super::random::{self, QUEUES, pick};
use super::stored::*;
use crate::world::*;

/// The users, and what they remember having done.
#[derive(Default)]
pub(super) struct Users {
    pub creates_bare_workloads: bool,
    pub asks_for_topology: bool,
    pub has_elastic_jobs: bool,
    /// Each job's spec, as its user last left it.
    pub submitted: BTreeMap<String, Value>,
    /// The Workloads whose Job was enlarged while it ran.
    pub enlarged: BTreeSet<String>,
    arrivals: u32,
}

impl Users {
    pub(super) fn create(&mut self, world: &mut World, rng: &mut Rng) -> &'static str {
        self.arrivals += 1;
        let (mut object, what) = match rng.u8(..if self.creates_bare_workloads { 7 } else { 3 }) {
            0 | 1 if self.has_elastic_jobs => {
                (random::elastic_job(rng, &format!("job{}", self.arrivals)), "elastic Job created")
            }
            0 => (random::job_set(rng, &format!("set{}", self.arrivals)), "JobSet created"),
            1 | 2 => (random::job(rng, &format!("job{}", self.arrivals)), "Job created"),
            _ => (random::bare_workload(rng, &format!("bare{}", self.arrivals)), "bare Workload created"),
        };
        if self.asks_for_topology && !is_elastic(&object) {
            random::ask_for_topology(rng, &mut object);
        }
        self.submitted.insert(name(&object).into(), object["spec"].clone());
        world.put(object);
        what
    }

    /// Creates bare Workloads that ask for the same as `workload` and outrank it, and returns their names.
    pub(super) fn create_rivals(&mut self, world: &mut World, workload: &str) -> [String; 3] {
        let spec = &world.get(WORKLOAD, workload)["spec"];
        let spec = json!({"queueName": spec["queueName"], "podSets": spec["podSets"], "priority": 9});
        std::array::from_fn(|_| {
            self.arrivals += 1;
            let name = format!("bare{}", self.arrivals);
            world.put(with_spec(KUEUE, "Workload", TEAM, &name, spec.clone()));
            name
        })
    }

    pub(super) fn resize_elastic_job(&mut self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        let ((_, job), size) = (random_job(world, rng, |_, job| is_elastic(job))?, rng.u8(..5));
        self.submitted.get_mut(name(&job)).unwrap()["parallelism"] = json!(size);
        world.change(JOB, name(&job), json!({"spec": {"parallelism": size}}));
        Some("elastic Job resized")
    }

    pub(super) fn resize(&mut self, world: &mut World, rng: &mut Rng) -> Option<&'static str> {
        let (_, job) = random_job(world, rng, |kind, job| kind == JOB && !is_elastic(job))?;
        let before = number(&job["spec"]["parallelism"]);
        let after = (before + rng.i64(0..2)) % 3 + 1;
        if after > before && !is_suspended(&job) {
            self.enlarged.extend(dependents(world, WORKLOAD, &job).map(|it| name(it).to_owned()));
        }
        self.submitted.get_mut(name(&job)).unwrap()["parallelism"] = json!(after);
        world.change(JOB, name(&job), json!({"spec": {"parallelism": after}}));
        Some(if is_suspended(&job) { "suspended Job resized" } else { "running Job resized" })
    }
}

fn random_job(world: &World, rng: &mut Rng, is_wanted: impl Fn(Kind, &Value) -> bool) -> Option<(Kind, Value)> {
    let jobs: Vec<_> = queued_jobs(world).filter(|(kind, job)| is_wanted(kind, job)).collect();
    rng.choice(jobs).map(|(kind, job)| (kind, job.clone()))
}

pub(super) fn delete(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let (kind, job) = random_job(world, rng, |_, _| true)?;
    let ways = [
        (None, "running job deleted in the background"),
        (Some(["foregroundDeletion"]), "running job deleted in the foreground"),
        (Some(["orphan"]), "running job deleted with orphaning"),
    ];
    let (finalizers, what) = pick(rng, &ways);
    world.change(kind, name(&job), json!({"metadata": {"deletionTimestamp": world.time(0), "finalizers": finalizers}}));
    Some(if is_suspended(&job) { "suspended job deleted" } else { what })
}

pub(super) fn suspend(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let (kind, job) = random_job(world, rng, |_, job| !is_suspended(job))?;
    world.change(kind, name(&job), json!({"spec": {"suspend": true}}));
    Some("job suspended by its user")
}

/// Moves a job to another queue. The webhook allows that only while it is suspended.
pub(super) fn relabel(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let (kind, job) = random_job(world, rng, |_, job| is_suspended(job))?;
    world.change(kind, name(&job), json!({"metadata": {"labels": {objects::QUEUE_LABEL: pick(rng, &QUEUES)}}}));
    Some("job relabelled")
}

/// Has a pod's program exit. Those of a JobSet never fail, so no JobSet restarts.
pub(super) fn end_pod(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let of_jobs = world.all(POD).filter(|it| !is_queued_by_gate(it));
    let running: Vec<_> = of_jobs.filter(|it| it["status"]["phase"] == "Running" && !is_deleted(it)).collect();
    let pod = name(rng.choice(running)?).to_owned();
    let fails = pod.starts_with("job") && rng.u8(..6) == 0;
    cluster::set_phase(world, &pod, if fails { "Failed" } else { "Succeeded" });
    Some(if fails { "pod failed" } else { "pod succeeded" })
}

fn random_bare_workload(world: &World, rng: &mut Rng, true_condition: &str) -> Option<String> {
    let all = world.all(WORKLOAD).filter(|it| is_bare(it));
    rng.choice(all.filter(|it| holds_quota(it) && is_true(it, true_condition)).map(name).collect::<Vec<_>>())
        .map(String::from)
}

pub(super) fn finish_bare_workload(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let workload = random_bare_workload(world, rng, "Admitted")?;
    world.mark(&workload, world.true_condition("Finished", "Succeeded"));
    Some("bare Workload finished")
}

pub(super) fn requeue_bare_workload(world: &mut World, rng: &mut Rng) -> Option<&'static str> {
    let workload = random_bare_workload(world, rng, "Evicted")?;
    world.give_up(&workload);
    Some("bare Workload requeued")
}
