//! Random Workloads, jobs, pods and nodes under lost, late and repeated writes, stale views and changes of leader.
//!
//! The invariants are recounted from the stored objects after every write.

mod cluster;
mod leader;
mod nodes;
mod pod_recount;
mod pod_users;
mod random;
mod recount;
mod stored;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::{CLUSTER_QUEUE, RESOURCE_FLAVOR, WORKLOAD};
use berth_api::meta::Kind;
use berth_core::write::Outcome;
use fastrand::Rng;

use self::leader::{Outbox, Pace, Paces, Sent};
use self::pod_recount::Expendable;
use self::pod_users::PodUsers;
use self::random::{FLAVORS, PRIORITY_CLASSES, QUEUES, pick};
use self::recount::Counts;
use self::stored::*;
use self::users::Users;
use crate::world::*;

const SEEDS: u64 = 50;
const STEPS: u32 = 250;

/// What must happen in some run, or the simulation has stopped reaching it.
const OCCURRENCES: [&str; 68] = [
    "bare Workload created",
    "bare Workload finished",
    "bare Workload requeued",
    "Job created",
    "JobSet created",
    "elastic Job created",
    "elastic Job resized",
    "slice replaced",
    "slice withdrawn",
    "Job started",
    "JobSet started",
    "Job stopped",
    "JobSet stopped",
    "job suspended by its user",
    "job relabelled",
    "suspended Job resized",
    "running Job resized",
    "suspended job deleted",
    "running job deleted in the background",
    "running job deleted in the foreground",
    "running job deleted with orphaning",
    "pod succeeded",
    "pod failed",
    "single pod created",
    "pod group created",
    "pod group run again",
    "pod group deleted",
    "member replaced",
    "unwanted member created",
    "Deployment scaled",
    "StatefulSet created",
    "StatefulSet scaled",
    "StatefulSet deleted",
    "gated pod relabelled",
    "queued pod succeeded",
    "queued pod failed",
    "queued pod deleted",
    "Workload of pods deleted",
    "pod ungated",
    "pod preempted",
    "gated pod deleted",
    "late start cancelled",
    "pod group finished",
    "pod group waits for replacements",
    "StatefulSet put on hold",
    "watch of pods stalled",
    "Workload preempted",
    "Workload's pods ready",
    "Workload's pods reclaimed",
    "Workload finished after its job",
    "Workload replaced",
    "node added",
    "node deleted",
    "node failed",
    "node recovered",
    "node marked unhealthy",
    "node replaced",
    "Workload evicted for its nodes",
    "pod sent to its node",
    "quota edited",
    "leader changed",
    "write lost",
    "reply lost",
    "write repeated",
    "late write stored",
    "former leader's write stored",
    "former leader's reservation stored",
    "former leader's reservation beyond quota",
];

struct Simulation {
    world: World,
    rng: Rng,
    users: Users,
    /// `None` in a run without pods that are queued by their gates.
    pod_users: Option<PodUsers>,
    expendable: Expendable,
    paces: Paces,
    outbox: Outbox,
    /// The present leader's requests that may still land, although it has stopped waiting for them.
    delayed: Vec<Sent>,
    /// The same of former leaders.
    delayed_of_former_leaders: Vec<Sent>,
    /// The UIDs of Workloads that a former leader's late write reserved. Those alone may exceed quota, and only until
    /// their job starts or the leader has had time to evict them.
    late_reservations: BTreeSet<String>,
    /// Those of them that are left out for a known gap: a leader does not look for an overdraft in a bare Workload that
    /// was admitted before its term. So one whose late reservation outlasts a further change of leader is never evicted.
    overlooked_reservations: BTreeSet<String>,
    /// The UIDs of Workloads whose failed nodes a former leader's late write replaced. Their new nodes may be promised
    /// twice until the leader has had time to evict them, or for good if the leader changes again before that.
    late_replacements: BTreeSet<String>,
    overlooked_replacements: BTreeSet<String>,
    /// The last recount, which leaves out the late reservations.
    counts: Counts,
    stored_writes: u32,
    occurrences: Vec<&'static str>,
}

impl Simulation {
    fn new(seed: u64, has_elastic_jobs: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut users = Users::default();
        users.has_elastic_jobs = has_elastic_jobs;
        // Nobody reports on the pods of a bare Workload, so it would time out for ever.
        users.creates_bare_workloads = rng.bool();
        let configuration = format!(
            "integrations: {{frameworks: [batch/job, jobset.x-k8s.io/jobset, pod, deployment, statefulset]}}\n\
             featureGates: {{DisableWaitForPodsReady: {}}}",
            users.creates_bare_workloads
        );
        let mut world = leader::new_world(&configuration, rng.bool());
        world.put(objects::flavor("spot", json!({})));
        for flavor in FLAVORS {
            world.change(RESOURCE_FLAVOR, flavor, json!({"spec": {"nodeLabels": {"pool": flavor}}}));
        }
        users.asks_for_topology = seed % 5 >= 3;
        if users.asks_for_topology {
            nodes::install(&mut world);
        }
        for (value, class) in PRIORITY_CLASSES.into_iter().enumerate() {
            world.put(with(objects::named(KUEUE, "WorkloadPriorityClass", "", class), json!({"value": value})));
        }
        for (name, parent) in [("root", ""), ("left", "root"), ("right", "root")] {
            let spec = json!({"parentName": parent, "resourceGroups": random::quotas(&mut rng, 2)});
            world.put(with_spec(KUEUE, "Cohort", "", name, spec));
        }
        QUEUES.into_iter().for_each(|name| world.queue(name, "0", random::queue_spec(&mut rng)));
        Self {
            counts: recount::count_reservations(&world, &BTreeSet::new()),
            world,
            rng,
            users,
            pod_users: (seed % 2 == 1 && !has_elastic_jobs).then(PodUsers::default),
            expendable: Expendable::default(),
            paces: Paces::default(),
            outbox: Outbox::default(),
            delayed: Vec::new(),
            delayed_of_former_leaders: Vec::new(),
            late_reservations: BTreeSet::new(),
            overlooked_reservations: BTreeSet::new(),
            late_replacements: BTreeSet::new(),
            overlooked_replacements: BTreeSet::new(),
            stored_writes: 0,
            occurrences: Vec::new(),
        }
    }

    fn run(&mut self) {
        for _ in 0..2 {
            (0..STEPS).for_each(|_| self.step());
            self.come_to_rest();
            recount::check_at_rest(&self.world, &self.users.submitted);
            pod_recount::check_at_rest(&self.world);
            if self.users.asks_for_topology {
                nodes::check_at_rest(&self.world);
            }
            // A new process counts everything afresh. Had the running totals drifted, it would decide something.
            let before = self.stored_writes;
            self.start_leader();
            self.settle();
            assert_eq!(self.stored_writes, before, "a new leader wrote at rest: {:?}", self.world.writes.last());
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..20 => self.act_as_user(),
            20..38 => {
                let kind = pick(&mut self.rng, &cluster::KINDS);
                for name in self.names(kind) {
                    if self.rng.u8(..3) > 0 {
                        self.reconcile(kind, &name);
                    }
                }
                self.reconcile_deployments();
            }
            38..40 if self.pod_users.is_some() => self.change_paces(),
            38..88 => self.run_leader(),
            88..92 => self.land_one_delayed(),
            92 if self.users.creates_bare_workloads && self.rng.bool() => self.race_former_leader(),
            92..94 => self.change_leader(),
            94 if self.rng.bool() => self.edit_quota(),
            95..98 if self.users.asks_for_topology => self.occurrences.push(nodes::act(&mut self.world, &mut self.rng)),
            _ => self.world.now += jiff::SignedDuration::from_secs(1),
        }
    }

    fn act_as_user(&mut self) {
        let (world, rng) = (&mut self.world, &mut self.rng);
        let occurrence = match rng.u8(..20) {
            _ if let Some(pod_users) = self.pod_users.as_mut().filter(|_| rng.u8(..4) > 0) => pod_users.act(world, rng),
            _ if self.users.has_elastic_jobs && rng.u8(..3) == 0 => self.users.resize_elastic_job(world, rng),
            0..6 => Some(self.users.create(world, rng)),
            6 => users::delete(world, rng),
            7 => users::suspend(world, rng),
            8 => users::relabel(world, rng),
            9 => self.users.resize(world, rng),
            10..16 => users::end_pod(world, rng),
            16 => users::finish_bare_workload(world, rng),
            _ => users::requeue_bare_workload(world, rng),
        };
        if let Some(occurrence) = occurrence {
            self.occurrences.push(occurrence);
            self.check();
        }
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        self.world.all(kind).map(|it| name(it).to_owned()).collect()
    }

    /// Has the cluster's other programs look at one object, and returns whether they wrote.
    fn reconcile(&mut self, kind: Kind, name: &str) -> bool {
        let before = self.world.unseen.len();
        cluster::reconcile(&mut self.world, kind, name);
        let has_written = self.world.unseen.len() > before;
        if has_written {
            self.check();
        }
        has_written
    }

    /// Returns whether anything was written.
    fn reconcile_deployments(&mut self) -> bool {
        let has_written = self.pod_users.as_mut().is_some_and(|users| users.reconcile_deployments(&mut self.world));
        if has_written {
            self.check();
        }
        has_written
    }

    fn change_paces(&mut self) {
        let paces = [Pace::InStep, Pace::InStep, Pace::Stalled, Pace::Ahead];
        self.paces = std::array::from_fn(|_| pick(&mut self.rng, &paces));
    }

    /// Lets the leader see some changes, decide on some writes, and send some of those in any order.
    fn run_leader(&mut self) {
        let unseen = self.world.unseen.len();
        let is_stalled = leader::deliver(&mut self.world, self.rng.usize(..=2 * unseen), self.paces);
        for _ in 0..self.rng.u8(..4) {
            self.outbox.fill(&mut self.world);
        }
        if is_stalled {
            self.occurrences.push("watch of pods stalled");
            self.outbox.refuse_unconfirmed(&mut self.world);
        }
        for _ in 0..self.rng.usize(..4).min(self.outbox.len()) {
            let index = self.rng.usize(..self.outbox.len());
            let Some((sent, reply)) = self.outbox.send(&mut self.world, index) else { continue };
            let outcome = match self.rng.u8(..20) {
                0 => {
                    self.occurrences.push("write lost");
                    pick(&mut self.rng, &[Outcome::Unknown, Outcome::Refused])
                }
                1 => {
                    self.occurrences.push("reply lost");
                    self.land(sent);
                    Outcome::Unknown
                }
                2 => {
                    self.delayed.push(sent);
                    Outcome::Unknown
                }
                3 => {
                    self.occurrences.push("write repeated");
                    self.delayed.push(sent.clone());
                    self.land(sent)
                }
                _ => self.land(sent),
            };
            reply(&mut self.world, outcome);
        }
    }

    fn start_leader(&mut self) {
        let bare = self.world.all(WORKLOAD).filter(|it| is_bare(it)).map(|it| uid(it).to_owned());
        self.overlooked_reservations.extend(bare.filter(|it| self.late_reservations.contains(it)));
        self.overlooked_replacements.append(&mut self.late_replacements);
        self.world.restart();
    }

    /// Replaces the leader just after it has sent some writes.
    fn change_leader(&mut self) {
        self.world.deliver();
        while self.outbox.len() < 4 && self.outbox.fill(&mut self.world) {}
        while self.outbox.len() > 0 {
            self.delayed.extend(self.outbox.send(&mut self.world, 0).map(|(sent, _)| sent));
        }
        self.delayed_of_former_leaders.append(&mut self.delayed);
        self.start_leader();
        self.occurrences.push("leader changed");
        for _ in 0..self.rng.u8(..3) {
            self.run_leader();
            self.land_one_delayed();
        }
    }

    /// Has a new leader give quota to urgent Workloads while a former leader's reservation of it is under way.
    /// Chance alone hardly ever does that.
    fn race_former_leader(&mut self) {
        self.settle();
        let occurrence = self.users.create(&mut self.world, &mut self.rng);
        self.occurrences.push(occurrence);
        let (late, workload) = loop {
            self.world.deliver();
            if !self.outbox.fill(&mut self.world) {
                return;
            }
            let Some((sent, reply)) = self.outbox.send(&mut self.world, 0) else { continue };
            if let Some(workload) = sent.reserved_workload() {
                break (sent, workload);
            }
            let outcome = self.land(sent);
            reply(&mut self.world, outcome);
        };
        let rivals = self.users.create_rivals(&mut self.world, &workload);
        self.start_leader();
        for _ in &rivals {
            self.send_next();
        }
        self.land_for_former_leader(late);
        if self.rng.bool() {
            self.start_leader();
        }
        self.settle();
        for rival in rivals {
            self.world.mark(&rival, self.world.true_condition("Finished", "Succeeded"));
        }
    }

    fn edit_quota(&mut self) {
        // A write made under the old quota would be no fault, so none is left to land after the edit.
        self.settle();
        let queue = pick(&mut self.rng, &QUEUES);
        self.world.change(CLUSTER_QUEUE, queue, json!({"spec": random::queue_spec(&mut self.rng)}));
        self.world.deliver();
        self.counts = recount::count_reservations(&self.world, &self.late_reservations);
        self.occurrences.push("quota edited");
    }

    fn land_one_delayed(&mut self) {
        if let Some(index) = self.rng.choice(0..self.delayed.len()) {
            let sent = self.delayed.swap_remove(index);
            if self.land(sent) == Outcome::Stored {
                self.occurrences.push("late write stored");
            }
        }
        if let Some(index) = self.rng.choice(0..self.delayed_of_former_leaders.len()) {
            let sent = self.delayed_of_former_leaders.swap_remove(index);
            self.land_for_former_leader(sent);
        }
    }

    fn land_for_former_leader(&mut self, sent: Sent) {
        let holders = |world: &World| -> BTreeSet<String> {
            world.all(WORKLOAD).filter(|it| holds_quota(it)).map(|it| uid(it).to_owned()).collect()
        };
        let before = holders(&self.world);
        let admitted = sent.reserved_workload().map(|name| self.world.get(WORKLOAD, &name));
        let repaired = admitted.filter(|it| it["status"]["unhealthyNodes"].is_array()).map(|it| uid(it).to_owned());
        if self.store(sent) == Outcome::Stored {
            self.occurrences.push("former leader's write stored");
            self.late_replacements.extend(repaired);
            for workload in &holders(&self.world) - &before {
                self.late_reservations.insert(workload);
                self.occurrences.push("former leader's reservation stored");
                let counts = recount::count_reservations(&self.world, &BTreeSet::new());
                if recount::find_overdraft(&self.counts, &counts).is_some() {
                    self.occurrences.push("former leader's reservation beyond quota");
                }
            }
            self.check();
        }
    }

    fn land(&mut self, sent: Sent) -> Outcome {
        let outcome = self.store(sent);
        if outcome == Outcome::Stored {
            self.check();
        }
        outcome
    }

    /// Hands a request to the API server, and notes what it changed. The caller checks the invariants.
    fn store(&mut self, sent: Sent) -> Outcome {
        let target = match &sent {
            Sent::Write(write) => Some((write.kind, write.target.key.clone())),
            Sent::Creation(_) => None,
        };
        let marks = |world: &World| target.as_ref().and_then(|it| Some(marks(it.0, world.objects.get(it)?)));
        let before = marks(&self.world).unwrap_or_default();
        let stopped_pod = sent.stopped_pod().map(|pod| self.world.get(POD, pod).clone());
        let outcome = sent.land(&mut self.world);
        if outcome == Outcome::Stored {
            stopped_pod.iter().for_each(|pod| self.expendable.check_stop(&self.world, pod));
            self.stored_writes += 1;
            let after = marks(&self.world).unwrap_or_default();
            let is_repaired = before.contains(&"node marked unhealthy") && !after.contains(&"node marked unhealthy");
            self.occurrences
                .extend((is_repaired && !after.contains(&"Workload evicted for its nodes")).then_some("node replaced"));
            self.occurrences.extend(after.into_iter().filter(|mark| !before.contains(mark)));
        }
        outcome
    }

    /// Checks the invariants that hold at every moment.
    fn check(&mut self) {
        let world = &self.world;
        let mut started = recount::check_started_jobs_are_admitted(world);
        started.extend(pod_recount::check_ungated_pods_are_admitted(world));
        self.expendable.observe(world);
        self.late_reservations.retain(|late| {
            !started.contains(&late.as_str()) && world.all(WORKLOAD).any(|it| uid(it) == late && holds_quota(it))
        });
        self.overlooked_reservations.retain(|it| self.late_reservations.contains(it));
        let counts = recount::count_reservations(world, &self.late_reservations);
        if let Some(overdraft) = recount::find_overdraft(&self.counts, &counts) {
            panic!("the reservations exceed quota: {overdraft:?}");
        }
        self.counts = counts;
        if self.users.asks_for_topology {
            nodes::check_room(
                world,
                &(&(&self.late_reservations | &self.late_replacements) | &self.overlooked_replacements),
            );
        }
        self.users.enlarged.retain(|workload| holds_quota(world.get(WORKLOAD, workload)));
        recount::check_pods_are_reserved(world, &self.users.enlarged);
    }

    /// Runs without faults until every program has done all that it will, and every retry is through.
    fn settle(&mut self) {
        while !self.delayed.is_empty() || !self.delayed_of_former_leaders.is_empty() {
            self.land_one_delayed();
        }
        for _ in 0..5000 {
            if !self.send_next() && !self.reconcile_all() {
                let Some(time) = leader::next_timer(&self.world) else { return self.count_late_reservations() };
                self.world.now = self.world.now.max(time);
            }
        }
        panic!("the writes do not stop: {:?}", self.world.writes.last());
    }

    /// Carries out the leader's next action on a current view and without faults, and returns whether it had one.
    fn send_next(&mut self) -> bool {
        self.world.deliver();
        let has_action = self.outbox.len() > 0 || self.outbox.fill(&mut self.world);
        if has_action && let Some((sent, reply)) = self.outbox.send(&mut self.world, 0) {
            let outcome = self.land(sent);
            reply(&mut self.world, outcome);
        }
        has_action
    }

    /// Returns whether anything was written.
    fn reconcile_all(&mut self) -> bool {
        let mut has_written = self.reconcile_deployments();
        for kind in cluster::KINDS {
            for name in self.names(kind) {
                has_written |= self.reconcile(kind, &name);
            }
        }
        has_written
    }

    /// Ends the window of the late reservations that the leader has seen and not evicted, which must therefore fit.
    fn count_late_reservations(&mut self) {
        let is_evicted = |late: &str| self.world.all(WORKLOAD).any(|it| uid(it) == late && is_true(it, "Evicted"));
        self.late_replacements.retain(|late| is_evicted(late));
        self.late_reservations.retain(|late| is_evicted(late) || self.overlooked_reservations.contains(late));
        self.check();
    }

    fn come_to_rest(&mut self) {
        for _ in 0..200 {
            self.settle();
            let Some(occurrence) = users::requeue_bare_workload(&mut self.world, &mut self.rng) else { return };
            self.occurrences.push(occurrence);
            self.check();
        }
        panic!("preemption does not end");
    }
}

/// The [`OCCURRENCES`] that show in a stored object. One has happened when a write of the engine makes it show.
fn marks(kind: Kind, object: &Value) -> Vec<&'static str> {
    let marks = match kind {
        JOB => vec![(!is_suspended(object), "Job started"), (is_suspended(object), "Job stopped")],
        JOB_SET => vec![(!is_suspended(object), "JobSet started"), (is_suspended(object), "JobSet stopped")],
        WORKLOAD => vec![
            (state(object, "Evicted") == "True/Preempted", "Workload preempted"),
            (object["status"]["unhealthyNodes"].is_array(), "node marked unhealthy"),
            (state(object, "Evicted") == "True/NodeFailures", "Workload evicted for its nodes"),
            (is_true(object, "PodsReady"), "Workload's pods ready"),
            (!items(&object["status"]["reclaimablePods"]).is_empty(), "Workload's pods reclaimed"),
            (state(object, "Finished") == "True/Succeeded", "Workload finished after its job"),
            (is_deleted(object), "Workload replaced"),
            (state(object, "Finished") == "True/WorkloadSliceReplaced", "slice replaced"),
            (state(object, "Finished") == "True/OutOfSync", "slice withdrawn"),
            (name(object).starts_with("gang") && is_true(object, "Finished"), "pod group finished"),
            (is_true(object, "WaitingForReplacementPods"), "pod group waits for replacements"),
            (state(object, "QuotaReserved") == "False/OnHold", "StatefulSet put on hold"),
        ],
        POD => vec![
            (!is_gated(object), "pod ungated"),
            (chosen_node(object).is_some(), "pod sent to its node"),
            (state(object, "TerminationTarget") == "True/WorkloadEvictedDueToPreempted", "pod preempted"),
            (is_gated(object) && is_deleted(object), "gated pod deleted"),
            (object["metadata"]["annotations"]["berth.dev/start-cancelled"].is_string(), "late start cancelled"),
        ],
        _ => Vec::new(),
    };
    marks.into_iter().filter(|(shows, _)| *shows).map(|(_, mark)| mark).collect()
}

#[test]
fn nothing_runs_beyond_quota_usage_adds_up_and_everything_comes_to_rest() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut totals = BTreeMap::from(OCCURRENCES.map(|occurrence| (occurrence, 0)));
    for (seed, has_elastic_jobs) in (0..seeds / 3).map(|seed| (seed, true)).chain((0..seeds).map(|seed| (seed, false)))
    {
        let mut simulation = Simulation::new(seed, has_elastic_jobs);
        let result = catch_unwind(AssertUnwindSafe(|| simulation.run()));
        assert!(result.is_ok(), "seed {seed} fails, as printed above (elastic jobs: {has_elastic_jobs})");
        simulation.occurrences.iter().for_each(|occurrence| *totals.get_mut(occurrence).unwrap() += 1);
    }
    assert!(totals.values().all(|total| *total > 0), "something no longer happens: {totals:#?}");
    assert!(totals["Workload preempted"] > seeds / 2, "too few preemptions: {totals:#?}");
}
