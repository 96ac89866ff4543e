//! A world with the controller for ProvisioningRequests beside the engine, and with a garbage collector for templates.

use std::collections::BTreeMap;

use berth_api::Verbatim;
pub(super) use berth_api::autoscaling::{POD_TEMPLATE, PROVISIONING_REQUEST};
pub(super) use berth_api::kueue::{ADMISSION_CHECK, CLUSTER_QUEUE, PROVISIONING_REQUEST_CONFIG, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_core::action::{ActionResult, Request};
use berth_core::write::Outcome;
use berth_provisioning::{Availability, Provisioner, Task, TaskResult, WatchedChange, WorkloadView};
use berth_quota_rules::{Admitter, Engine};
use berth_workload::action::Subject;
use jiff::SignedDuration;

use crate::topology::topology;
use crate::world::*;

pub(super) struct Cloud {
    pub world: World,
    pub provisioner: Provisioner,
    pub availability: Availability,
    /// The message with which the API server refuses to create objects of a kind.
    pub refusal: Option<(Kind, &'static str)>,
    /// The number of tasks after which the provisioner is restarted, with the last one's result lost.
    pub crash_after: Option<usize>,
    pub tasks: usize,
    /// The name of each request that was created.
    pub created: Vec<String>,
    /// The version of each object that the provisioner has been told of.
    seen: BTreeMap<(Kind, Key), Value>,
}

pub(super) fn with_check() -> Value {
    json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}})
}

fn with_view<T>(world: &World, read: impl FnOnce(WorkloadView) -> T) -> T {
    let admitter: &Admitter = (&*world.engine as &dyn std::any::Any).downcast_ref().unwrap();
    read(WorkloadView { workloads: admitter.workloads(), flavor: &|name| admitter.flavor(name) })
}

impl Cloud {
    /// With the check `nodes` and the flavors `spot`, `fixed` and `racks`, and with no queue.
    pub(super) fn empty(config: Value) -> Self {
        let mut world = World::with_settings(configured("featureGates: {DisableWaitForPodsReady: true}"));
        let tolerations = [json!({"key": "spot", "operator": "Exists", "effect": "NoSchedule"})];
        world.put(topology(&["rack", berth_api::kueue::HOSTNAME_LABEL]));
        world.put(objects::flavor("spot", json!({"nodeLabels": {"pool": "spot"}, "tolerations": tolerations})));
        world.put(objects::flavor("fixed", json!({"nodeLabels": {"pool": "fixed"}})));
        world.put(objects::flavor("racks", json!({"nodeLabels": {"pool": "n"}, "topologyName": "racks"})));
        objects::provisioning_check("nodes", config).into_iter().for_each(|object| world.put(object));
        let (provisioner, refusal, crash_after, tasks, created, seen) = Default::default();
        Self { world, provisioner, availability: Availability::Available, refusal, crash_after, tasks, created, seen }
    }

    /// Also with the queue `main`, which has the check and 8 CPUs of `spot`.
    pub(super) fn new(config: Value) -> Self {
        let mut cloud = Self::empty(config);
        let spec = with(with_check(), json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        cloud.queue("main", &[("spot", "8")], spec);
        cloud
    }

    pub(super) fn queue(&mut self, name: &str, quotas: &[(&str, &str)], spec: Value) {
        self.world.put(with(objects::cluster_queue(name, quotas), json!({"spec": spec})));
        self.add(objects::local_queue(TEAM, name, name));
    }

    pub(super) fn add(&mut self, object: Value) {
        self.world.put(object);
        self.run();
    }

    pub(super) fn edit(&mut self, kind: Kind, name: &str, patch: Value) {
        self.world.change(kind, name, patch);
        self.run();
    }

    pub(super) fn delete(&mut self, kind: Kind, name: &str) {
        self.edit(kind, name, json!({"metadata": {"deletionTimestamp": self.world.time(0)}}));
    }

    /// Sets the status of a Workload's only request, as the autoscaler does. Each condition's message is its type.
    pub(super) fn answer_with(&mut self, workload: &str, conditions: &Value, details: &Value) {
        let own =
            self.world.all(PROVISIONING_REQUEST).filter(|it| it["metadata"]["ownerReferences"][0]["name"] == workload);
        let [request] = own.collect::<Vec<_>>()[..] else { panic!("{workload} has no request, or several") };
        let name = request["metadata"]["name"].as_str().unwrap().to_owned();
        let condition = |(r#type, status): (&String, _)| {
            with(self.world.true_condition(r#type, r#type), json!({"status": status, "message": r#type}))
        };
        let conditions: Value = conditions.as_object().unwrap().iter().map(condition).collect();
        let status = json!({"conditions": conditions, "provisioningClassDetails": details});
        self.edit(PROVISIONING_REQUEST, &name, json!({"status": status}));
    }

    pub(super) fn answer(&mut self, workload: &str, r#type: &str) {
        self.answer_with(workload, &json!({r#type: "True"}), &Value::Null);
    }

    /// The first check of a Workload.
    pub(super) fn check(&self, workload: &str) -> &Value {
        &self.world.get(WORKLOAD, workload)["status"]["admissionChecks"][0]
    }

    pub(super) fn names(&self, kind: Kind) -> Vec<&str> {
        self.world.all(kind).map(|it| it["metadata"]["name"].as_str().unwrap()).collect()
    }

    pub(super) fn restart(&mut self) {
        self.world.restart();
        (self.provisioner, self.seen) = Default::default();
    }

    /// Lets time pass, and runs only at the timers of the engine and the provisioner.
    pub(super) fn pass_time(&mut self, seconds: i64) {
        let end = self.world.now + SignedDuration::from_secs(seconds);
        self.run();
        let next = |cloud: &Self| cloud.world.engine.next_time().into_iter().chain(cloud.provisioner.next_time()).min();
        while let Some(time) = next(self).filter(|time| *time <= end) {
            self.world.now = self.world.now.max(time);
            self.run();
        }
        self.world.now = end;
    }

    pub(super) fn run(&mut self) {
        for _ in 0..10_000 {
            self.world.run();
            self.collect_garbage();
            self.deliver();
            let now = self.world.now;
            let next = with_view(&self.world, |view| self.provisioner.next_task(view, now, ALWAYS_ROOM));
            let Some((subject, task)) = next else { return };
            let result = self.carry_out(task);
            self.tasks += 1;
            if self.crash_after == Some(self.tasks) {
                self.restart();
                continue;
            }
            // The watches are sometimes quicker than the answer.
            if self.tasks.is_multiple_of(2) {
                self.world.deliver();
                self.deliver();
            }
            let event = with_view(&self.world, |view| self.provisioner.complete(subject, result, view, now));
            self.world.events.extend(event);
        }
        panic!("the tasks do not stop");
    }

    fn collect_garbage(&mut self) {
        let is_orphan = |template: &&Value| {
            let owner = &template["metadata"]["ownerReferences"][0];
            owner["kind"] == PROVISIONING_REQUEST.name
                && self.world.all(PROVISIONING_REQUEST).all(|request| request["metadata"]["uid"] != owner["uid"])
        };
        let orphans: Vec<_> = self.world.all(POD_TEMPLATE).filter(is_orphan).map(|it| it["metadata"].clone()).collect();
        orphans.iter().for_each(|metadata| self.world.delete(POD_TEMPLATE, metadata["name"].as_str().unwrap()));
    }

    fn deliver(&mut self) {
        let version = |(subject, it): (&Subject, &Value)| (subject.clone(), it["metadata"]["resourceVersion"].clone());
        let earlier = std::mem::replace(&mut self.seen, self.world.objects.iter().map(version).collect());
        let gone = earlier.keys().filter(|subject| !self.seen.contains_key(subject));
        let changed = self.seen.keys().filter(|subject| earlier.get(subject) != self.seen.get(subject));
        for subject @ &(kind, ref key) in gone.chain(changed) {
            let object = self.world.objects.get(subject).map(|it| Verbatim::new(&it.to_string()).unwrap());
            match (kind, object) {
                (WORKLOAD, _) => self.provisioner.note_workload(key),
                (ADMISSION_CHECK, Some(check)) => self.provisioner.store_check(&check.read().unwrap()),
                (ADMISSION_CHECK, None) => self.provisioner.remove_check(key),
                (berth_api::kueue::RESOURCE_FLAVOR, _) => self.provisioner.note_flavor(),
                _ if !berth_provisioning::WATCHED_KINDS.contains(&kind) => {}
                (_, Some(object)) => self.provisioner.receive(WatchedChange::read(kind, &object).unwrap()),
                (_, None) => self.provisioner.receive(WatchedChange::removal(kind, key.clone())),
            }
        }
        self.provisioner.set_availability(Some(self.availability));
    }

    fn carry_out(&mut self, task: Task) -> TaskResult {
        let (request, effects) = match task {
            Task::Read(key) => {
                let text = self.world.objects[&(WORKLOAD, key)].to_string();
                return TaskResult::Read(serde_json::from_str(&text).unwrap());
            }
            Task::Create(kind, object, effects) => {
                if let Some((_, message)) = self.refusal.filter(|(refused, _)| *refused == kind) {
                    return TaskResult::CreationRefused(message.into());
                }
                let name = object["metadata"]["name"].as_str().unwrap().to_owned();
                self.created.extend((kind == PROVISIONING_REQUEST).then_some(name));
                (Request::Create(kind, object), effects)
            }
            Task::Write(action) => (action.request, action.effects),
        };
        let ActionResult::Wrote(outcome) = self.world.carry_out(request) else { panic!("nothing was sent") };
        assert_eq!(outcome, Outcome::Stored);
        self.world.events.extend(effects.events);
        TaskResult::Ended(outcome)
    }
}
