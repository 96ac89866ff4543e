//! The load of a chaos run, which simulates users and Karmada. A few names are reused constantly, so that a late write
//! often meets a new object of the same name.

pub(super) mod racks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_core::json::items;
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

use super::checker::{finished_at, has_ended, holds_quota, is_gated};
use crate::client::{collection_of, text};
use crate::objects::{self, KUEUE, QUEUE_LABEL, condition, group_of, is_true, true_condition, with};
use crate::{Client, Handle, LINGER, RUN_SECONDS, Release, wait_until};

pub(super) const STEP_INTERVAL: Duration = Duration::from_millis(60);
/// The two teams whose queues share a cohort and preempt each other.
pub(super) const COHORT_TEAMS: [&str; 2] = ["team-a", "team-b"];
pub(super) const NOMINAL_CPUS: u64 = 6;
pub(super) const BORROWED_CPUS: u64 = 3;
/// The team whose whole quota one Workload holds throughout, so that its usage is known at every moment.
pub(super) const STEADY_TEAM: &str = "team-steady";
pub(super) const STEADY_CPUS: u64 = 3;
pub(super) const TRAP_TEAM: &str = "team-duel";
pub(super) const MAX_TRAP_CPUS: u64 = 2;
pub(super) const TTL: &str = "berth.dev/ttl";
/// The annotation that the load puts on an object before deleting it, so that the checker does not take that for a
/// clean-up.
pub(super) const CANCELLED: &str = "testbed.berth.dev/cancelled";
/// The name of a Job and a binding that wait for ever. They show that the writes stop even while there is something
/// pending to report on. A pod that runs for ever has it too.
const PENDING_FOREVER: &str = "resident";
const KINDS: [&str; 6] = ["job", "plain", "set", "gang", "bare", "binding"];
/// A deleted pod that is slow to stop does so, on average, after this many steps.
const STEPS_TO_STOP: u8 = 20;
const NAMES_OF_A_KIND: u8 = 3;
/// The name of each team's pod group.
const GROUP: &str = "crew";
const GROUP_SIZE: u32 = 2;
/// How many names a group's pods have to choose from. A replacement needs another name than the pod before it.
const NAMES_OF_MEMBERS: u8 = 6;
/// The name of each team's Deployment.
const DEPLOYMENT: &str = "web";

pub(super) struct Load {
    admin: Client,
    random: Rng,
    tasks_made: u32,
}

fn retry<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<()> {
    wait_until(what, || Ok(attempt().is_ok()))
}

fn queue(team: &str, cpus: u64) -> Value {
    objects::cluster_queue(team, &[("any", &cpus.to_string())])
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

impl Load {
    pub(super) fn set_up(release: &Release, random: Rng) -> Result<Self> {
        let admin = release.cluster.admin.clone();
        let cohort_queue = |team| {
            let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
            let mut queue =
                with(queue(team, NOMINAL_CPUS), json!({"spec": {"cohortName": "all", "preemption": preemption}}));
            queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = json!(BORROWED_CPUS);
            queue
        };
        admin.create(&objects::flavor("any", json!({})))?;
        admin.create(&with(objects::named(KUEUE, "WorkloadPriorityClass", "", "urgent"), json!({"value": 9})))?;
        for queue in COHORT_TEAMS
            .map(cohort_queue)
            .into_iter()
            .chain([queue(STEADY_TEAM, STEADY_CPUS), queue(TRAP_TEAM, MAX_TRAP_CPUS - 1)])
        {
            let team = text(&queue["metadata"]["name"]);
            for object in [&objects::namespace(team), &queue, &objects::local_queue(team, "main", team)] {
                admin.create(object)?;
            }
        }
        racks::set_up(&admin)?;
        release.await_webhook(STEADY_TEAM)?;
        let unconfirmed = with(objects::eviction_task("old"), json!({"suppressDeletion": true}));
        // Wait for this reservation before any fault, because one that is stored late is booked only by a later
        // amendment.
        admin
            .create(&objects::workload(STEADY_TEAM, "holder", &STEADY_CPUS.to_string()))?
            .wait("quota", holds_quota)?;
        admin.create(&objects::queued_job(STEADY_TEAM, PENDING_FOREVER, "99", "ready"))?;
        admin.create(&objects::binding(STEADY_TEAM, PENDING_FOREVER, json!([unconfirmed])))?;
        let mut load = Self { admin, random, tasks_made: 0 };
        load.submit_gang(racks::FIRST_GANG)?;
        load.start_gated_pods()?;
        Ok(load)
    }

    /// Starts a Deployment and a pod group before the first fault, and waits for them and for the first placed gang,
    /// since a short run may not get that far by chance.
    fn start_gated_pods(&mut self) -> Result<()> {
        let [first, second] = COHORT_TEAMS;
        self.move_deployment(first, &[])?;
        self.move_pod_group(second, &[])?;
        [first, second, racks::RACK_TEAM].into_iter().try_for_each(|team| {
            wait_until("a pod to lose its gate", || {
                let has_started = |pod: &Value| !is_gated(pod) && pod["metadata"]["name"] != PENDING_FOREVER;
                Ok(self.admin.list("v1", "Pod", team)?.iter().any(has_started))
            })
        })
    }

    /// Takes one random action on one random name, and at times one on a Deployment, a pod group or the racks.
    /// `objects` may be stale, and a failed request is ignored, since it
    /// only means less load.
    pub(super) fn step(&mut self, objects: &[Arc<Value>]) {
        for pod in objects.iter().filter(|it| is_slow_to_stop(it)) {
            if self.random.u8(..STEPS_TO_STOP) == 0 {
                drop(self.let_stop(pod));
            }
        }
        let (team, kind) =
            (COHORT_TEAMS[self.random.usize(..COHORT_TEAMS.len())], KINDS[self.random.usize(..KINDS.len())]);
        let _ = match self.random.u8(..16) {
            0..2 => self.move_deployment(team, objects),
            2..5 => self.move_pod_group(team, objects),
            5..9 => self.move_gang(objects),
            9..11 => self.move_node(objects),
            _ => Ok(()),
        };
        let name = format!("{kind}-{}", self.random.u8(..NAMES_OF_A_KIND));
        let is_it = |it: &&Arc<Value>| it["metadata"]["namespace"] == team && it["metadata"]["name"] == name;
        let _ = match (objects.iter().find(is_it), self.random.u8(..12)) {
            (None, _) => self.submit(team, kind, &name),
            (Some(binding), roll) if kind == "binding" => self.move_binding(binding, roll),
            (Some(done), 0..4) if finished_at(done).is_some() => self.edit(done, "", annotated(TTL, "never")),
            (Some(done), 4..) if finished_at(done).is_some() && (is_pinned(done) || self.random.bool()) => {
                self.cancel(done).and_then(|()| self.submit(team, kind, &name))
            }
            (Some(running), 0) if self.random.bool() => self.cancel(running),
            (Some(workload), _) if kind == "bare" => self.play_controller(workload),
            _ => Ok(()),
        };
    }

    /// Helps all work to end, and returns a description of each object that is left.
    pub(super) fn drain(&mut self, objects: &[Arc<Value>]) -> Vec<String> {
        drop(self.mend_nodes(objects));
        let mut left = Vec::new();
        for object in objects {
            let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
            let (is_binding, name) = (kind == "ResourceBinding", text(&metadata["name"]));
            let is_work =
                ["Deployment", "Job", "JobSet", "Pod", "Workload"].contains(&kind) || !tasks(object).is_empty();
            if !is_work || name.contains(PENDING_FOREVER) {
                continue;
            }
            left.push(format!(
                "{kind} {}/{name}, with finalizers {}",
                text(&metadata["namespace"]),
                metadata["finalizers"]
            ));
            let _ = match name {
                _ if is_binding && tasks(object).iter().any(|it| it["suppressDeletion"] == true) => {
                    self.confirm(object)
                }
                _ if is_binding => self.report(object, "Healthy"),
                _ if is_slow_to_stop(object) => self.let_stop(object),
                _ if metadata["deletionTimestamp"].is_string() && kind == "Pod" => Ok(()),
                _ if is_pinned(object) || kind == "Deployment" || is_left_over(object, objects) => self.cancel(object),
                "holder" if finished_at(object).is_some() => self.edit(object, "", annotated(TTL, "0s")),
                _ if kind == "Workload" && metadata["ownerReferences"].is_null() => self.play_controller(object),
                _ => Ok(()),
            };
        }
        left
    }

    fn submit(&mut self, team: &str, kind: &str, name: &str) -> Result<()> {
        let (cpus, ttl, is_urgent) = (self.random.u8(1..=3).to_string(), self.random.u8(..4), self.random.u8(..4) == 0);
        let run = if self.random.u8(..3) == 0 { "fail" } else { "succeed" };
        let seconds = self.random.u8(..3).to_string();
        let mut behaviour = annotated(RUN_SECONDS, &seconds);
        if self.random.bool() {
            behaviour = with(behaviour, annotated(LINGER, "true"));
        }
        let pod = |cpus: &str| with(objects::pod_template(cpus, run), behaviour.clone());
        let job = json!({"spec": {"backoffLimit": 0, "template": pod(&cpus)}});
        let mut object = match kind {
            "job" => with(objects::queued_job(team, name, &cpus, run), job),
            "plain" => with(objects::job(team, name, &cpus, run), job),
            "set" => {
                let roles = json!([{"name": "workers", "replicas": 1, "template": job}]);
                let spec = json!({"spec": {"failurePolicy": {"maxRestarts": 1}, "replicatedJobs": roles}});
                with(objects::queued_job_set(team, name, 1, &cpus), spec)
            }
            "gang" => {
                let tasks = json!([{"name": "worker", "replicas": 2, "template": pod("1")}]);
                let policies = json!([{"event": "PodFailed", "action": "RestartJob"}]);
                let gang =
                    objects::volcano_job(team, name, json!({"maxRetry": 3, "policies": policies, "tasks": tasks}));
                with(gang, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
            }
            "bare" => with(objects::workload(team, name, &cpus), json!({"spec": {"priority": self.random.u8(..3)}})),
            _ => return self.admin.create(&objects::binding(team, name, json!([]))).map(drop),
        };
        object = with(object, annotated(TTL, &format!("{ttl}s")));
        if is_urgent && object["metadata"]["labels"].is_object() {
            object["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = json!("urgent");
        }
        self.admin.create(&object).map(drop)
    }

    /// The template of a pod of one CPU, which may be slow to stop.
    fn small_pod(&mut self, run: &str) -> Value {
        let pod = with(objects::pod_template("1", run), annotated(RUN_SECONDS, &self.random.u8(..3).to_string()));
        if self.random.bool() { with(pod, annotated(LINGER, "true")) } else { pod }
    }

    /// Creates, scales, rolls out or deletes a team's Deployment.
    fn move_deployment(&mut self, team: &str, objects: &[Arc<Value>]) -> Result<()> {
        let labels = json!({"app": DEPLOYMENT});
        let own = json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}});
        let template = with(self.small_pod("ready"), own);
        match (find(objects, "Deployment", team, DEPLOYMENT), self.random.u8(..8)) {
            (None, _) => {
                let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
                let deployment = objects::with_spec("apps/v1", "Deployment", team, DEPLOYMENT, spec);
                self.admin.create(&with(deployment, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))).map(drop)
            }
            (Some(deployment), 0) => self.cancel(deployment),
            (Some(deployment), 1) => self.edit(deployment, "", json!({"spec": {"template": template}})),
            (Some(deployment), roll) => self.edit(deployment, "", json!({"spec": {"replicas": roll % 3}})),
        }
    }

    /// Clears away the pods that a team's group is done with, and creates those that it lacks. At times it deletes a pod
    /// that is still needed, or the Workload.
    fn move_pod_group(&mut self, team: &str, objects: &[Arc<Value>]) -> Result<()> {
        let is_member = |pod: &&Arc<Value>| pod["metadata"]["namespace"] == team && group_of(pod).is_some();
        let (present, done): (Vec<_>, Vec<_>) = objects.iter().filter(is_member).partition(|pod| !is_let_go(pod));
        done.into_iter().for_each(|pod| drop(self.cancel(pod)));
        match (self.random.u8(..24), present.first(), find(objects, "Workload", team, GROUP)) {
            (0, Some(pod), _) => return self.cancel(pod),
            (1, _, Some(workload)) => return self.cancel(workload),
            _ => {}
        }
        let is_lost =
            |pod: &Value| pod["status"]["phase"] == "Failed" || !pod["metadata"]["deletionTimestamp"].is_null();
        let missing = (GROUP_SIZE as usize).saturating_sub(present.iter().filter(|pod| !is_lost(pod)).count());
        let names = (0..NAMES_OF_MEMBERS).map(|number| format!("{GROUP}-{number}"));
        for name in names.filter(|name| find(objects, "Pod", team, name).is_none()).take(missing) {
            let run = if self.random.u8(..4) == 0 { "fail" } else { "succeed" };
            let pod = with(objects::queued_pod(team, &name, "1", run), self.small_pod(run));
            self.admin.create(&objects::in_group(pod, GROUP, GROUP_SIZE))?;
        }
        Ok(())
    }

    /// Patches an object on condition of the version that was seen, so that the load itself overwrites nothing.
    fn edit(&self, object: &Value, subresource: &str, patch: Value) -> Result<()> {
        let path = format!("{}/{}{subresource}", collection_of(object), text(&object["metadata"]["name"]));
        let version = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}});
        self.admin.call(Method::PATCH, &path, &with(patch, version)).map(drop)
    }

    fn let_stop(&self, pod: &Value) -> Result<()> {
        self.edit(pod, "", json!({"metadata": {"annotations": {LINGER: null}}}))
    }

    /// Deletes an object with background propagation, so that a job is gone before its pods are.
    fn cancel(&self, object: &Value) -> Result<()> {
        self.edit(object, "", annotated(CANCELLED, "true"))?;
        let path = format!("{}/{}", collection_of(object), text(&object["metadata"]["name"]));
        let only_it = json!({"propagationPolicy": "Background", "preconditions": {"uid": object["metadata"]["uid"]}});
        self.admin.call(Method::DELETE, &path, &only_it).map(drop)
    }

    /// Acts as the controller of a Workload without a job: finishes it as soon as it is seen with quota, evicted or
    /// not.
    fn play_controller(&self, workload: &Value) -> Result<()> {
        if !holds_quota(workload) {
            return Ok(());
        }
        let finished = true_condition("Finished", "Succeeded", 0);
        let conditions: Value = items(&workload["status"]["conditions"]).iter().cloned().chain([finished]).collect();
        self.edit(workload, "/status", json!({"status": {"conditions": conditions}}))
    }

    fn move_binding(&mut self, binding: &Value, roll: u8) -> Result<()> {
        match roll {
            0..6 if tasks(binding).len() < 4 => {
                self.tasks_made += 1;
                let fields = match roll {
                    0 => json!({"suppressDeletion": true}),
                    1 => json!({"gracePeriodSeconds": 2}),
                    _ => json!({"gracePeriodSeconds": 86_400}),
                };
                let task = with(objects::eviction_task(&format!("cluster-{}", self.tasks_made)), fields);
                self.set_tasks(binding, tasks(binding).iter().cloned().chain([task]).collect())
            }
            6 => self.confirm(binding),
            7 | 8 => self.report(binding, "Unhealthy"),
            _ => self.report(binding, "Healthy"),
        }
    }

    fn confirm(&self, binding: &Value) -> Result<()> {
        let confirmed = |task: &Value| match task["suppressDeletion"] == true {
            true => with(task.clone(), json!({"suppressDeletion": false})),
            false => task.clone(),
        };
        self.set_tasks(binding, tasks(binding).iter().map(confirmed).collect())
    }

    fn set_tasks(&self, binding: &Value, tasks: Value) -> Result<()> {
        self.edit(binding, "", json!({"spec": {"gracefulEvictionTasks": tasks}}))
    }

    /// Reports the health of the target cluster. The old copies on even-numbered clusters are reported as serving.
    fn report(&self, binding: &Value, health: &str) -> Result<()> {
        let mut status = objects::scheduled(binding, health);
        let serving = |task: &Value| json!({"clusterName": task["fromCluster"], "health": "Healthy", "status": {"availableReplicas": 1}});
        let is_even = |task: &&Value| text(&task["fromCluster"]).ends_with(['0', '2', '4', '6', '8']);
        let old_copies = tasks(binding).iter().filter(is_even).map(serving);
        status["aggregatedStatus"] = items(&status["aggregatedStatus"]).iter().cloned().chain(old_copies).collect();
        self.edit(binding, "/status", json!({"status": status}))
    }
}

pub(super) fn tasks(binding: &Value) -> &[Value] {
    items(&binding["spec"]["gracefulEvictionTasks"])
}

fn is_slow_to_stop(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string() && object["metadata"]["annotations"][LINGER].is_string()
}

fn find<'a>(objects: &'a [Arc<Value>], kind: &str, team: &str, name: &str) -> Option<&'a Value> {
    let is_it =
        |it: &&Value| it["kind"] == kind && it["metadata"]["namespace"] == team && it["metadata"]["name"] == name;
    objects.iter().map(|it| &**it).find(is_it)
}

fn is_let_go(pod: &Value) -> bool {
    has_ended(pod) && pod["metadata"]["finalizers"].is_null()
}

/// Whether an object is a part of a pod group that only its user can end: a pod that berth is done with, a pod of an
/// incomplete group, or a Workload that waits for replacements.
fn is_left_over(object: &Value, objects: &[Arc<Value>]) -> bool {
    let has_workload = |group| find(objects, "Workload", text(&object["metadata"]["namespace"]), group).is_some();
    match group_of(object) {
        Some(group) => is_let_go(object) || (is_gated(object) && !has_workload(group)),
        None => is_true(object, "WaitingForReplacementPods"),
    }
}

fn is_pinned(object: &Value) -> bool {
    object["metadata"]["annotations"][TTL] == "never"
}

/// A setup in which a leader with a stale cache admits too much. A large Workload waits, and a small one takes the
/// quota, which is then raised. A leader that has missed the small one thinks that the large one fits.
pub(super) struct OverAdmissionTrap<'a> {
    admin: &'a Client,
    large: Value,
    small: Value,
}

impl<'a> OverAdmissionTrap<'a> {
    pub(super) fn begin(admin: &'a Client) -> Result<Self> {
        let workload = |cpus: u64| {
            let name = format!("needs-{cpus}-{:08x}", fastrand::u32(..));
            with(objects::workload(TRAP_TEAM, &name, &cpus.to_string()), annotated(CANCELLED, "true"))
        };
        let trap = Self { admin, large: workload(MAX_TRAP_CPUS), small: workload(MAX_TRAP_CPUS - 1) };
        trap.submit(&trap.large, || Ok(false))?;
        Ok(trap)
    }

    pub(super) fn take_the_quota(&self, is_too_late: impl Fn() -> Result<bool>) -> Result<()> {
        self.submit(&self.small, is_too_late)
    }

    pub(super) fn raise_the_quota(&self) -> Result<()> {
        self.set_quota(MAX_TRAP_CPUS)
    }

    pub(super) fn end(self) -> Result<()> {
        let is_gone = |it: Handle| it.delete().is_ok() || it.find().is_ok_and(|found| found.is_none());
        for workload in [&self.large, &self.small] {
            wait_until("a Workload to be deleted", || Ok(is_gone(self.admin.handle(workload))))?;
        }
        self.set_quota(MAX_TRAP_CPUS - 1)
    }

    fn submit(&self, workload: &Value, is_too_late: impl Fn() -> Result<bool>) -> Result<()> {
        let has_decision = |it: Value| condition(&it, "QuotaReserved").is_object();
        retry("a Workload to be stored", || self.admin.apply("duel", workload))?;
        wait_until("a decision on a Workload", || {
            Ok(self.admin.handle(workload).get().is_ok_and(has_decision) || is_too_late()?)
        })
    }

    fn set_quota(&self, cpus: u64) -> Result<()> {
        retry("the quota to change", || self.admin.apply("duel", &queue(TRAP_TEAM, cpus)))
    }
}
