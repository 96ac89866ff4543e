//! Objects that the engine's writes are applied to, and shorthand for looking at them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};

use berth_admission::ObjectMetrics;
use berth_api::Verbatim;
use berth_api::devices::DEVICE_KINDS;
use berth_api::frameworks::DEPLOYMENT;
pub(crate) use berth_api::frameworks::POD;
use berth_api::kueue::*;
pub(crate) use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Key, Kind};
pub(crate) use berth_api::node::NODE;
use berth_core::action::{ActionResult, Prepared, Request};
use berth_core::json::items;
pub(crate) use berth_core::write::Rank;
use berth_core::write::{Change, Event, Outcome, Write, merged};
use berth_integrations::{PodRecord, SET_KINDS};
use berth_provisioning::WATCHED_KINDS;
use berth_quota_rules::{Admitter, Configuration, Engine, Input, Observer, Settings};
pub(crate) use berth_testbed::objects::{self, KUEUE, condition, is_true, with, with_spec};
pub(crate) use berth_workload::action::ALWAYS_ROOM;
use berth_workload::action::{Action, Transition};
use jiff::{SignedDuration, Timestamp};
pub(crate) use serde_json::{Value, json};

pub(crate) const TEAM: &str = "team";

pub(crate) struct World {
    pub engine: Box<dyn Engine>,
    pub now: Timestamp,
    pub objects: BTreeMap<(Kind, Key), Value>,
    /// Changes that the engine has not been told of yet.
    pub unseen: VecDeque<Input>,
    /// Every write that was stored.
    pub writes: Vec<Write>,
    pub events: Vec<Event>,
    /// What the stored writes have added to counters and histograms.
    pub transitions: Vec<Transition>,
    /// The last metrics that were reported of each queue and cohort.
    pub metrics: BTreeMap<(Kind, Key), ObjectMetrics>,
    pub keeps_ledger: bool,
    settings: Settings,
    new_engine: fn(Settings) -> Box<dyn Engine>,
    version: u64,
}

pub(crate) fn configured(yaml: &str) -> Settings {
    Configuration::parse(&format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{yaml}"))
        .unwrap()
        .settings
}

/// A Workload of one pod.
pub(crate) fn workload(name: &str, cpu: &str) -> Value {
    objects::workload(TEAM, name, cpu)
}

pub(crate) fn ranked(name: &str, cpu: &str, queue: &str, priority: i32) -> Value {
    with(workload(name, cpu), json!({"spec": {"queueName": queue, "priority": priority}}))
}

pub(crate) fn sized(name: &str, cpu: &str, pod_set: Value) -> Value {
    let mut workload = workload(name, cpu);
    workload["spec"]["podSets"][0] = with(workload["spec"]["podSets"][0].take(), pod_set);
    workload
}

impl World {
    pub(crate) fn empty(settings: Settings) -> Self {
        Self::of(settings, |settings| {
            let mut admitter = Admitter::new(settings);
            admitter.set_nodes_listed(true);
            Box::new(admitter)
        })
    }

    /// Empty, and under an observer whose settling time is a minute.
    pub(crate) fn observing() -> Self {
        Self::of(Settings::default(), |settings| Box::new(Observer::new(settings, SignedDuration::from_secs(60))))
    }

    pub(crate) fn admitter(&mut self) -> &mut Admitter {
        (&mut *self.engine as &mut dyn Any).downcast_mut().unwrap()
    }

    fn of(settings: Settings, new_engine: fn(Settings) -> Box<dyn Engine>) -> Self {
        let (objects, unseen, writes, events, metrics) = Default::default();
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        Self {
            engine: new_engine(settings.clone()),
            new_engine,
            now,
            objects,
            unseen,
            writes,
            events,
            transitions: Vec::new(),
            metrics,
            keeps_ledger: false,
            settings,
            version: 0,
        }
    }

    /// With the namespace and the flavor `default`.
    pub(crate) fn with_settings(settings: Settings) -> Self {
        let mut world = Self::empty(settings);
        world.put(objects::namespace(TEAM));
        world.put(objects::flavor("default", json!({})));
        world
    }

    /// Also with the queue `main`.
    pub(crate) fn new(cpu: &str, spec: Value) -> Self {
        let mut world = Self::with_settings(Settings::default());
        world.queue("main", cpu, spec);
        world
    }

    /// Makes a ClusterQueue and a LocalQueue of one name.
    pub(crate) fn queue(&mut self, name: &str, cpu: &str, spec: Value) {
        self.put(with(objects::cluster_queue(name, &[("default", cpu)]), json!({"spec": spec})));
        self.add(objects::local_queue(TEAM, name, name));
    }

    pub(crate) fn time(&self, seconds_from_now: i64) -> String {
        (self.now + SignedDuration::from_secs(seconds_from_now)).to_string()
    }

    pub(crate) fn true_condition(&self, r#type: &str, reason: &str) -> Value {
        with(objects::true_condition(r#type, reason, 0), json!({"lastTransitionTime": self.time(0)}))
    }

    /// Creates an object, and lets the engine do all that it will.
    pub(crate) fn add(&mut self, object: Value) {
        self.put(object);
        self.run();
    }

    /// Creates an object. UIDs rise, so objects of one second keep their order.
    pub(crate) fn put(&mut self, object: Value) {
        let kind = Input::kinds()
            .chain([POD, NODE, DEPLOYMENT])
            .chain(SET_KINDS)
            .chain(DEVICE_KINDS)
            .chain(WATCHED_KINDS)
            .find(|kind| object["kind"] == kind.name)
            .unwrap();
        let metadata =
            json!({"uid": format!("uid-{:08}", self.version), "creationTimestamp": self.time(0), "generation": 1});
        let key = Key::new(
            object["metadata"]["namespace"].as_str().unwrap_or(""),
            object["metadata"]["name"].as_str().unwrap(),
        );
        assert!(!self.objects.contains_key(&(kind, key.clone())), "{key} exists");
        self.store(kind, key, with(object, json!({"metadata": metadata})));
    }

    fn store(&mut self, kind: Kind, key: Key, mut object: Value) {
        let has_finalizers = object["metadata"]["finalizers"].as_array().is_some_and(|all| !all.is_empty());
        if object["metadata"]["deletionTimestamp"].is_string() && !has_finalizers {
            self.objects.remove(&(kind, key.clone()));
            self.unseen.extend((kind == POD).then(|| Input::BoundPodRemoved(key.clone())));
            self.unseen.extend((kind == POD).then(|| Input::ManagedPodRemoved(key.clone())));
            self.unseen.extend((kind == POD).then(|| Input::UnplacedPodRemoved(key.clone())));
            return self.unseen.extend((!WATCHED_KINDS.contains(&kind)).then_some(Input::Removed(kind, key)));
        }
        let is_edited = |earlier: &Value| ["spec", "value"].iter().any(|field| earlier.get(field) != object.get(field));
        if self.objects.get(&(kind, key.clone())).is_some_and(is_edited) {
            object["metadata"]["generation"] = json!(object["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.unseen.extend(inputs(kind, &object));
        self.objects.insert((kind, key), object);
    }

    /// Takes an object as another world has it.
    pub(crate) fn adopt(&mut self, subject: &(Kind, Key), object: &Value) {
        if self.objects.insert(subject.clone(), object.clone()).as_ref() != Some(object) {
            self.unseen.extend(inputs(subject.0, object));
        }
    }

    fn key(&self, kind: Kind, name: &str) -> Option<Key> {
        self.of_kind(kind).map(|(key, _)| key).find(|key| *key.name == *name).cloned()
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        let from_first = self.objects.range((kind, Key::new("", ""))..);
        from_first.take_while(move |((own, _), _)| *own == kind).map(|((_, key), object)| (key, object))
    }

    /// Null if there is none.
    pub(crate) fn get(&self, kind: Kind, name: &str) -> &Value {
        self.key(kind, name).map_or(&Value::Null, |key| &self.objects[&(kind, key)])
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.of_kind(kind).map(|(_, object)| object)
    }

    /// Applies a merge patch, without running the engine.
    pub(crate) fn change(&mut self, kind: Kind, name: &str, patch: Value) {
        let key = self.key(kind, name).unwrap_or_else(|| panic!("there is no {} {name}", kind.name));
        self.store(kind, key.clone(), merged(self.objects[&(kind, key)].clone(), &patch));
    }

    pub(crate) fn edit(&mut self, kind: Kind, name: &str, patch: Value) {
        self.change(kind, name, patch);
        self.run();
    }

    pub(crate) fn delete(&mut self, kind: Kind, name: &str) {
        self.edit(kind, name, json!({"metadata": {"deletionTimestamp": self.time(0)}}));
    }

    /// Sets a condition of a Workload, without running the engine.
    pub(crate) fn mark(&mut self, name: &str, condition: Value) {
        let mut conditions = self.get(WORKLOAD, name)["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|other| other["type"] != condition["type"]);
        conditions.push(condition);
        self.change(WORKLOAD, name, json!({"status": {"conditions": conditions}}));
    }

    pub(crate) fn finish(&mut self, name: &str) {
        self.mark(name, self.true_condition("Finished", "Succeeded"));
        self.run();
    }

    /// Does what the controller of an evicted Workload's job does once that has stopped.
    pub(crate) fn give_up(&mut self, name: &str) {
        let reason = condition(self.get(WORKLOAD, name), "Evicted")["reason"].as_str().unwrap().to_owned();
        let requeued = if reason == "Preempted" { "True" } else { "False" };
        for (r#type, status, reason) in [
            ("QuotaReserved", "False", "Pending"),
            ("Admitted", "False", "NoReservation"),
            ("Requeued", requeued, &reason),
        ] {
            self.mark(name, with(self.true_condition(r#type, reason), json!({"status": status})));
        }
        self.change(WORKLOAD, name, json!({"status": {"admission": null}}));
    }

    pub(crate) fn pass_time(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        self.run();
        // Only at its own timers, so that one which it forgets to set fails a test.
        while let Some(next) = self.engine.next_time().filter(|next| *next <= end) {
            self.now = self.now.max(next);
            self.run();
        }
        self.now = end;
    }

    /// A new process, which has listed everything.
    pub(crate) fn restart(&mut self) {
        self.engine = (self.new_engine)(self.settings.clone());
        self.engine.tick(self.now);
        self.unseen.clear();
        self.objects.iter().flat_map(|((kind, _), it)| inputs(kind, it)).for_each(|input| self.engine.receive(input));
        self.engine.begin_term();
        self.engine.note_view_complete(self.keeps_ledger, self.now);
    }

    pub(crate) fn restart_with(&mut self, settings: Settings) {
        self.settings = settings;
        self.restart();
    }

    pub(crate) fn deliver(&mut self) {
        self.engine.tick(self.now);
        self.unseen.drain(..).for_each(|input| self.engine.receive(input));
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        let action = (self.engine.next_action(Rank::Decision, self.now, ALWAYS_ROOM))
            .or_else(|| self.engine.next_action(Rank::Ledger, self.now, ALWAYS_ROOM))
            .or_else(|| self.engine.next_action(Rank::Report, self.now, ALWAYS_ROOM))
            .or_else(|| self.engine.next_action(Rank::Explanation, self.now, ALWAYS_ROOM));
        let observations = self.engine.take_observations();
        self.events.extend(observations.events);
        self.transitions.extend(observations.samples.into_iter().map(|sample| sample.transition));
        self.metrics.extend(observations.metrics.into_iter().map(|(kind, key, metrics)| ((kind, key), metrics)));
        action
    }

    pub(crate) fn run(&mut self) {
        for _ in 0..200_000 {
            self.deliver();
            let Some(Action { request, handle, effects }) = self.next_action() else { return };
            let result = self.carry_out(request);
            if result == ActionResult::Wrote(Outcome::Stored) {
                self.events.extend(effects.events);
                self.transitions.extend(effects.samples.into_iter().map(|sample| sample.transition));
            }
            self.engine.complete(handle, result, self.now);
        }
        panic!("the writes do not stop: {:#?}", &self.writes[self.writes.len() - 6..]);
    }

    /// Makes the write for a request, from the objects as they are now.
    pub(crate) fn prepare(&self, request: Request) -> Prepared {
        request.prepare_from(|kind, key| self.objects.get(&(kind, key.clone())).cloned())
    }

    pub(crate) fn carry_out(&mut self, request: Request) -> ActionResult {
        match self.prepare(request) {
            Prepared::Nothing(result) => result,
            Prepared::Write(write) => ActionResult::Wrote(self.write(write)),
            Prepared::Create(_, object)
                if self
                    .objects
                    .keys()
                    .any(|(kind, key)| object["kind"] == kind.name && object["metadata"]["name"] == *key.name) =>
            {
                ActionResult::Wrote(Outcome::Superseded)
            }
            Prepared::Create(_, object) => {
                self.put(object);
                ActionResult::Wrote(Outcome::Stored)
            }
        }
    }

    fn write(&mut self, write: Write) -> Outcome {
        let stored = self.objects.get(&(write.kind, write.target.key.clone()));
        let Some(before) = stored.filter(|it| it["metadata"]["resourceVersion"] == *write.target.version) else {
            return Outcome::Superseded;
        };
        let after = match &write.change {
            Change::Merge(patch) => merged(before.clone(), patch),
            Change::MergeStatus(patch) => merged(before.clone(), &json!({"status": patch})),
            Change::Delete(_) => merged(before.clone(), &json!({"metadata": {"deletionTimestamp": self.time(0)}})),
            Change::ApplyStatus { manager: "kueue-admission", status } => {
                let is_others = |it: &&Value| it["type"] == "WaitingForReplacementPods";
                let of_others = items(&before["status"]["conditions"]).iter().filter(is_others);
                let conditions: Vec<_> = items(&status["conditions"]).iter().chain(of_others).collect();
                let kept = json!({"reclaimablePods": before["status"]["reclaimablePods"], "conditions": conditions});
                with(merged(before.clone(), &json!({"status": null})), json!({"status": merged(status.clone(), &kept)}))
            }
            Change::ApplyStatus { status, .. } if status["admissionChecks"].is_array() => {
                let applied = |stored: &Value| {
                    let own = items(&status["admissionChecks"]).iter().find(|it| it["name"] == stored["name"]);
                    own.map_or(stored.clone(), |own| merged(stored.clone(), own))
                };
                let checks: Value = items(&before["status"]["admissionChecks"]).iter().map(applied).collect();
                merged(before.clone(), &json!({"status": {"admissionChecks": checks}}))
            }
            Change::ApplyStatus { status, .. } if let [own] = items(&status["conditions"]) => {
                let others = items(&before["status"]["conditions"]).iter().filter(|it| it["type"] != own["type"]);
                let conditions = json!({"conditions": others.chain([own]).collect::<Vec<_>>()});
                merged(before.clone(), &json!({"status": merged(status.clone(), &conditions)}))
            }
            Change::ApplyStatus { status, .. } => merged(before.clone(), &json!({"status": status})),
        };
        assert_ne!(after, *before, "a write that changes nothing: {write:?}");
        if write.kind == berth_api::batch::JOB && after["spec"]["template"] != before["spec"]["template"] {
            assert!(may_change_template(before), "an API server would refuse {write:?} on {before}");
        }
        self.store(write.kind, write.target.key.clone(), after);
        self.writes.push(write);
        Outcome::Stored
    }

    /// The names of the unfinished Workloads of which a condition is True.
    pub(crate) fn with_condition(&self, r#type: &str) -> Vec<&str> {
        let found = self.all(WORKLOAD).filter(|it| is_true(it, r#type) && !is_true(it, "Finished"));
        found.map(|it| it["metadata"]["name"].as_str().unwrap()).collect()
    }

    pub(crate) fn admitted(&self) -> Vec<&str> {
        self.with_condition("Admitted")
    }

    pub(crate) fn evicted(&self) -> Vec<&str> {
        self.with_condition("Evicted")
    }

    /// A condition of a Workload, as in `False/Pending`.
    pub(crate) fn state(&self, name: &str, r#type: &str) -> String {
        state(self.get(WORKLOAD, name), r#type)
    }

    pub(crate) fn why(&self, name: &str) -> &str {
        condition(self.get(WORKLOAD, name), "QuotaReserved")["message"].as_str().unwrap_or("")
    }

    /// The first assignment of a Workload.
    pub(crate) fn given(&self, name: &str) -> &Value {
        &self.get(WORKLOAD, name)["status"]["admission"]["podSetAssignments"][0]
    }

    /// A ClusterQueue's status, once it has caught up.
    pub(crate) fn status(&mut self, queue: &str) -> &Value {
        self.pass_time(2);
        &self.get(CLUSTER_QUEUE, queue)["status"]
    }

    /// The first figure of `main`'s reservation.
    pub(crate) fn reserved(&mut self) -> &Value {
        &self.status("main")["flavorsReservation"][0]["resources"][0]["total"]
    }
}

pub(crate) fn state(object: &Value, r#type: &str) -> String {
    let found = condition(object, r#type);
    format!("{}/{}", found["status"].as_str().unwrap_or(""), found["reason"].as_str().unwrap_or(""))
}

/// Whether every version of Kubernetes lets a Job's pod template change. Those before 1.36 ask that it has no start time,
/// and later ones that it has no active pod.
fn may_change_template(job: &Value) -> bool {
    let status = &job["status"];
    job["spec"]["suspend"] == true && status["startTime"].is_null() && status["active"].as_u64().unwrap_or(0) == 0
}

/// What the watches deliver of an object. Pods have three.
fn inputs(kind: Kind, object: &Value) -> Vec<Input> {
    if WATCHED_KINDS.contains(&kind) {
        return Vec::new();
    }
    let object = Verbatim::new(&object.to_string()).unwrap();
    if kind == POD {
        let started = PodRecord::of(&object.read().unwrap());
        let started = started.map_or(Input::Removed(POD, object.metadata.key()), Input::Pod);
        let pod = object.read().unwrap();
        return vec![
            started,
            Input::of_bound_pod(&object.read().unwrap()),
            Input::of_managed_pod(&pod),
            Input::of_unplaced_pod(&pod),
        ];
    }
    vec![Input::read(kind, &object).unwrap()]
}
