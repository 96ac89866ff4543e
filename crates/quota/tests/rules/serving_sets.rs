//! The Workloads and pods of StatefulSets and LeaderWorkerSets. The tests make and end pods as the sets' controllers and
//! the nodes would.

use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET};
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{ADMISSION_GATE, GROUP_NAME_KEY, MANAGED_LABEL, SUSPENDING_PARENT_ANNOTATION};
use berth_core::json::items;
use berth_testbed::objects::QUEUE_LABEL;

use crate::world::*;

pub(crate) const LWS_FRAMEWORK: &str = "leaderworkerset.x-k8s.io/leaderworkerset";
const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
const GATE: &str = "kueue.x-k8s.io/admission-gated-by";
const NOTHING: [&str; 0] = [];

fn template(cpu: &str, framework: &str) -> Value {
    let annotations = json!({SUSPENDING_PARENT_ANNOTATION: framework});
    with(objects::pod_template(cpu, "ready"), json!({"metadata": {"annotations": annotations}}))
}

fn labelled(set: Value) -> Value {
    with(set, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

/// The StatefulSet `db`, whose pods have one CPU each.
pub(crate) fn stateful_set(replicas: u32) -> Value {
    let spec = json!({"replicas": replicas, "template": template("1", "statefulset")});
    labelled(with_spec("apps/v1", "StatefulSet", TEAM, "db", spec))
}

/// The LeaderWorkerSet `model`, whose groups have a leader and a worker of one CPU each.
fn leader_worker_set(replicas: u32) -> Value {
    let template = template("1", LWS_FRAMEWORK);
    let group = json!({"size": 2, "leaderTemplate": template, "workerTemplate": template});
    let spec = json!({"replicas": replicas, "leaderWorkerTemplate": group});
    labelled(with_spec(LEADER_WORKER_SET.api_version, "LeaderWorkerSet", TEAM, "model", spec))
}

pub(crate) fn gated_pod(name: &str, template: Value, owner_uid: &Value) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": owner_uid, "controller": true});
    let pod = with(objects::named("v1", "Pod", TEAM, name), template);
    with(
        pod,
        json!({"metadata": {"ownerReferences": [owner]}, "spec": {"schedulingGates": [{"name": ADMISSION_GATE}]}}),
    )
}

impl World {
    fn with_set(cpu: &str, set: Value) -> Self {
        let mut world = Self::new(cpu, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        world.add(set);
        world
    }

    /// A running StatefulSet.
    fn with_running_set(cpu: &str, replicas: u32) -> Self {
        let mut world = Self::with_set(cpu, stateful_set(replicas));
        (0..replicas).for_each(|ordinal| world.add_set_pod(ordinal, "1"));
        assert_eq!(world.ungated().len(), replicas as usize);
        world
    }

    fn add_set_pod(&mut self, ordinal: u32, cpu: &str) {
        let set = self.get(STATEFUL_SET, "db");
        let pod = gated_pod(&format!("db-{ordinal}"), template(cpu, "statefulset"), &set["metadata"]["uid"]);
        let revision = set["status"]["updateRevision"].as_str().unwrap_or("first");
        self.add(with(pod, json!({"metadata": {"labels": {"controller-revision-hash": revision}}})));
    }

    fn add_group_pods(&mut self, group: u32) {
        let labels = json!({
            "leaderworkerset.sigs.k8s.io/name": "model",
            "leaderworkerset.sigs.k8s.io/group-index": group.to_string(),
        });
        let leader = format!("model-{group}");
        let of_worker = json!({"leaderworkerset.sigs.k8s.io/leader-name": leader});
        for (name, annotations) in [(format!("{leader}-1"), of_worker), (leader, json!({}))] {
            let pod = gated_pod(&name, template("1", LWS_FRAMEWORK), &json!("inner"));
            self.add(with(pod, json!({"metadata": {"labels": labels, "annotations": annotations}})));
        }
    }

    fn scale_set(&mut self, replicas: u32) {
        self.edit(STATEFUL_SET, "db", json!({"spec": {"replicas": replicas}}));
    }

    /// Gives a pod a node, which keeps it after its deletion until [`Self::end_set_pod`].
    fn bind_set_pod(&mut self, name: &str) {
        self.edit(POD, name, json!({"metadata": {"finalizers": ["example.com/node"]}, "spec": {"nodeName": "node"}}));
    }

    fn end_set_pod(&mut self, name: &str) {
        self.edit(POD, name, json!({"metadata": {"finalizers": null, "deletionTimestamp": self.time(0)}}));
    }

    /// Removes the set as a deletion with `--cascade=orphan` does.
    fn orphan_set(&mut self) {
        for kind in [WORKLOAD, POD] {
            for name in names(self.all(kind)) {
                self.change(kind, &name, json!({"metadata": {"ownerReferences": null}}));
            }
        }
        self.delete(STATEFUL_SET, "db");
    }

    fn ungated(&self) -> Vec<String> {
        names(self.all(POD).filter(|pod| items(&pod["spec"]["schedulingGates"]).is_empty()))
    }

    fn queued_alone(&self) -> Vec<String> {
        let is_alone = |pod: &&Value| {
            pod["metadata"]["labels"][MANAGED_LABEL] == "true"
                && pod["metadata"]["annotations"][GROUP_NAME_KEY].is_null()
        };
        names(self.all(POD).filter(is_alone))
    }

    /// The names of the sets' own Workloads, in the order of their groups.
    fn set_workloads(&self) -> Vec<String> {
        names(
            self.all(WORKLOAD).filter(|it| it["metadata"]["annotations"]["kueue.x-k8s.io/job-owner-name"].is_string()),
        )
    }

    fn set_workload(&self) -> &Value {
        let [name] = &self.set_workloads()[..] else { panic!("the set has {:?}", self.set_workloads()) };
        self.get(WORKLOAD, name)
    }

    fn warning(&self, about: &str, reason: &str) -> &str {
        let found = self.events.iter().rfind(|event| *event.about.name == *about && event.reason == reason);
        found.map_or("", |event| &event.message)
    }

    #[track_caller]
    fn assert_restart_writes_nothing(&mut self) {
        self.pass_time(5);
        let writes = self.writes.len();
        self.restart();
        self.pass_time(5);
        assert_eq!(self.writes[writes..], []);
    }
}

fn names<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<String> {
    objects.map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_stateful_set_gets_kueues_workload_before_any_pod() {
    let world = World::with_set("3", stateful_set(3));
    let (workload, uid) = (world.set_workload(), &world.get(STATEFUL_SET, "db")["metadata"]["uid"]);
    assert!(is_true(workload, "Admitted"));
    let metadata = &workload["metadata"];
    assert_eq!(
        metadata["ownerReferences"],
        json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid}])
    );
    assert_eq!(metadata["labels"], json!({"kueue.x-k8s.io/job-uid": uid}));
    let annotations = json!({
        "kueue.x-k8s.io/is-group-workload": "true",
        "kueue.x-k8s.io/job-owner-gvk": "apps/v1, Kind=StatefulSet",
        "kueue.x-k8s.io/job-owner-name": "db",
    });
    assert_eq!(metadata["annotations"], annotations);
}

#[test]
fn a_set_that_is_unqueued_or_part_of_something_else_gets_no_workload() {
    let unlabelled = with(stateful_set(1), json!({"metadata": {"labels": {QUEUE_LABEL: ""}}}));
    let of_leader_worker_set = with(stateful_set(1), json!({"spec": {"template": template("1", LWS_FRAMEWORK)}}));
    let mut covered = gated_pod("db", stateful_set(1), &json!("wrapper"));
    covered["spec"]["template"]["metadata"] = json!({});
    for set in [unlabelled, of_leader_worker_set, covered] {
        assert_eq!(World::with_set("3", set).set_workloads(), NOTHING);
    }
}

#[test]
fn a_running_set_that_is_scaled_up_runs_on_and_its_extra_pods_queue() {
    let mut world = World::with_running_set("3", 2);
    world.scale_set(4);
    (2..4).for_each(|ordinal| world.add_set_pod(ordinal, "1"));
    assert_eq!(world.ungated(), ["db-0", "db-1", "db-2"]);
    assert_eq!(world.queued_alone(), ["db-2", "db-3"]);
    assert_eq!(world.reserved(), "3");
    world.assert_restart_writes_nothing();

    // A replacement takes the place of the pod before it, although an extra pod has waited longer.
    world.end_set_pod("db-1");
    world.add_set_pod(1, "1");
    assert_eq!(world.ungated(), ["db-0", "db-1", "db-2"]);

    world.scale_set(3);
    assert!(world.get(POD, "db-3").is_null(), "the set's controller would wait for the gated pod to be ready");
}

#[test]
fn scaling_down_gives_quota_back_as_pods_end_and_it_must_be_queued_for_again() {
    let mut world = World::with_running_set("3", 3);
    world.add(workload("other", "1"));
    world.bind_set_pod("db-2");
    world.scale_set(2);
    world.delete(POD, "db-2");
    assert!(!world.admitted().contains(&"other"));
    world.end_set_pod("db-2");
    assert!(world.admitted().contains(&"other"));
    assert_eq!(world.reserved(), "3");
    world.assert_restart_writes_nothing();

    for name in ["db-0", "db-1"] {
        world.edit(
            POD,
            name,
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        );
    }
    assert!(is_true(world.set_workload(), "PodsReady"));

    world.scale_set(3);
    world.add_set_pod(2, "1");
    assert_eq!(world.ungated(), ["db-0", "db-1"]);
    world.finish("other");
    assert_eq!(world.ungated(), ["db-0", "db-1", "db-2"]);
    assert_eq!(world.reserved(), "3");
}

#[test]
fn a_set_at_zero_is_on_hold_once_its_pods_have_ended_and_comes_back_at_any_size() {
    let mut world = World::with_running_set("4", 2);
    world.bind_set_pod("db-0");
    world.scale_set(0);
    ["db-1", "db-0"].into_iter().for_each(|pod| world.delete(POD, pod));
    assert_eq!(world.reserved(), "1");
    world.end_set_pod("db-0");
    assert_eq!(state(world.set_workload(), "QuotaReserved"), "False/OnHold");
    assert_eq!(world.reserved(), "0");
    world.assert_restart_writes_nothing();

    world.scale_set(4);
    (0..4).for_each(|ordinal| world.add_set_pod(ordinal, "1"));
    assert_eq!((world.ungated().len(), world.queued_alone().len()), (4, 0));
    assert_eq!(world.reserved(), "4");
}

#[test]
fn a_pod_on_a_lost_node_keeps_a_set_from_its_hold_only_for_a_while() {
    let mut world = World::with_running_set("1", 1);
    world.bind_set_pod("db-0");
    world.scale_set(0);
    world.delete(POD, "db-0");
    world.pass_time(290);
    assert_eq!(world.reserved(), "1");
    world.pass_time(10);
    assert_eq!(world.reserved(), "0");
}

#[test]
fn a_pending_set_follows_its_replicas_its_queue_and_its_priority_class() {
    let mut world = World::with_set("1", stateful_set(3));
    world.add_set_pod(0, "1");
    world.scale_set(2);
    assert_eq!(world.set_workload()["spec"]["podSets"][0]["count"], 2);
    assert_eq!(world.ungated(), NOTHING);
    world.edit(STATEFUL_SET, "db", json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "60"}}}));
    assert_eq!(world.set_workload()["spec"]["maximumExecutionTimeSeconds"], 60);

    world.edit(STATEFUL_SET, "db", json!({"metadata": {"labels": {PRIORITY_LABEL: "urgent"}}}));
    assert!(world.warning("db", "PriorityClassNotFound").contains("urgent does not exist"));
    world.add(with(objects::named(KUEUE, "WorkloadPriorityClass", "", "urgent"), json!({"value": 7})));
    assert_eq!(world.set_workload()["spec"]["priority"], 7);

    world.queue("large", "2", json!({}));
    world.edit(STATEFUL_SET, "db", json!({"metadata": {"labels": {QUEUE_LABEL: "large"}}}));
    assert_eq!(world.set_workload()["status"]["admission"]["clusterQueue"], "large");
    assert_eq!(world.ungated(), ["db-0"]);
    assert_eq!(world.get(POD, "db-0")["metadata"]["labels"][QUEUE_LABEL], "large");
}

#[test]
fn a_set_that_moves_to_another_queue_after_its_admission_is_queued_anew() {
    let mut world = World::with_running_set("1", 1);
    world.queue("other", "1", json!({}));
    world.edit(STATEFUL_SET, "db", json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
    world.pass_time(10);
    assert!(world.get(POD, "db-0").is_null());
    assert_eq!(world.set_workload()["status"]["admission"]["clusterQueue"], "other");
}

#[test]
fn a_pending_set_with_a_new_template_starts_no_old_pod() {
    let revise = |world: &mut World, partition: u32| {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
        world.change(STATEFUL_SET, "db", json!({"spec": {"updateStrategy": strategy}}));
        let generation = world.get(STATEFUL_SET, "db")["metadata"]["generation"].clone();
        world.edit(
            STATEFUL_SET,
            "db",
            json!({"status": {"observedGeneration": generation, "updateRevision": "second"}}),
        );
    };
    let mut world = World::with_set("1", stateful_set(2));
    (0..2).for_each(|ordinal| world.add_set_pod(ordinal, "1"));
    revise(&mut world, 1);
    assert_eq!(names(world.all(POD)), ["db-0"], "below the partition, the old pod would only come back");
    revise(&mut world, 0);
    assert_eq!(names(world.all(POD)), NOTHING);
    world.add_set_pod(0, "1");
    assert_eq!(names(world.all(POD)), ["db-0"]);
    let ungates = |write: &&berth_core::write::Write| format!("{:?}", write.change).contains("schedulingGates");
    assert_eq!(world.writes.iter().find(ungates), None);
}

#[test]
fn a_pod_that_is_larger_than_its_template_queues_alone_and_is_charged_once() {
    let mut world = World::with_set("3", stateful_set(2));
    world.add_set_pod(0, "1500m");
    assert_eq!(world.reserved(), "2500m");
    world.add_set_pod(1, "1500m");
    assert_eq!(world.ungated(), ["db-0", "db-1"]);
    assert_eq!(world.queued_alone(), ["db-0", "db-1"]);
    assert_eq!(world.reserved(), "3");
    assert_eq!(state(world.set_workload(), "QuotaReserved"), "False/OnHold");
    world.assert_restart_writes_nothing();
}

#[test]
fn a_pod_that_has_the_defaults_of_a_limit_range_stays_in_its_group() {
    let mut set = stateful_set(1);
    set["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    let mut world = World::new("0", json!({}));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]});
    world.add(with_spec("v1", "LimitRange", TEAM, "defaults", limits));
    world.add(set);
    world.add_set_pod(0, "2");
    world.queue("large", "2", json!({}));
    world.edit(STATEFUL_SET, "db", json!({"metadata": {"labels": {QUEUE_LABEL: "large"}}}));
    assert_eq!(world.ungated(), ["db-0"]);
    assert_eq!(world.queued_alone(), NOTHING);
}

#[test]
fn a_preempted_set_queues_again_at_its_present_size() {
    let mut world = World::with_running_set("3", 3);
    world.scale_set(2);
    world.end_set_pod("db-2");
    world.bind_set_pod("db-0");
    world.add(ranked("urgent", "3", "main", 10));
    assert!(!world.admitted().contains(&"urgent"));
    world.end_set_pod("db-0");
    assert_eq!(world.admitted(), ["urgent"]);

    world.scale_set(3);
    (0..3).for_each(|ordinal| world.add_set_pod(ordinal, "1"));
    assert_eq!(world.ungated(), NOTHING);
    world.finish("urgent");
    assert_eq!((world.ungated().len(), world.queued_alone().len()), (3, 0));
    assert_eq!(world.reserved(), "3");
}

#[test]
fn a_workload_that_is_deleted_or_finished_is_replaced() {
    let mut world = World::with_running_set("1", 1);
    let name = world.set_workloads().remove(0);
    let ends: [fn(&mut World, &str); 2] = [|world, name| world.delete(WORKLOAD, name), World::finish];
    for end in ends {
        let uid = world.set_workload()["metadata"]["uid"].clone();
        end(&mut world, &name);
        world.add_set_pod(0, "1");
        world.pass_time(70);
        assert_ne!(world.set_workload()["metadata"]["uid"], uid);
        assert_eq!(world.ungated(), ["db-0"]);
    }
}

#[test]
fn orphaned_pods_stay_charged_and_a_new_set_takes_them_over_within_the_same_quota() {
    let mut world = World::with_running_set("2", 2);
    world.orphan_set();
    assert_eq!(world.reserved(), "2");
    world.add(stateful_set(2));
    assert_eq!(world.set_workloads().len(), 1);
    for ordinal in [1, 0] {
        world.end_set_pod(&format!("db-{ordinal}"));
        world.add_set_pod(ordinal, "1");
        world.pass_time(10);
        assert_eq!(world.ungated(), ["db-0", "db-1"]);
        assert_eq!(world.reserved(), "2");
    }
}

#[test]
fn a_gated_orphan_queues_alone() {
    let mut world = World::with_set("1", stateful_set(2));
    world.add_set_pod(0, "1");
    world.orphan_set();
    assert_eq!(world.ungated(), ["db-0"]);
    assert_eq!(world.reserved(), "1");
}

#[test]
fn the_workload_that_an_older_kueue_named_without_the_uid_is_kept() {
    let mut world = World::with_set("1", stateful_set(1));
    let mut older = world.set_workload().clone();
    older["metadata"] = with(older["metadata"].take(), json!({"name": "statefulset-db-older"}));
    older["metadata"]["annotations"] = json!({"kueue.x-k8s.io/is-group-workload": "true"});
    world.objects.retain(|(kind, _), _| *kind != WORKLOAD);
    world.put(older);
    world.restart();
    world.add_set_pod(0, "1");
    assert_eq!(names(world.all(WORKLOAD)), ["statefulset-db-older"]);
    assert_eq!(world.ungated(), ["db-0"]);
}

#[test]
fn an_admission_gate_holds_a_set_until_it_is_removed() {
    let mut world = World::with_set("1", with(stateful_set(1), json!({"metadata": {"annotations": {GATE: "a.io/b"}}})));
    world.add_set_pod(0, "1");
    assert_eq!(state(world.set_workload(), "QuotaReserved"), "False/AdmissionGated");
    world.edit(STATEFUL_SET, "db", json!({"metadata": {"annotations": {GATE: null}}}));
    assert_eq!(world.ungated(), ["db-0"]);
}

#[test]
fn a_pod_that_can_have_no_workload_is_told_why() {
    let cases = [
        (json!({"metadata": {"labels": {QUEUE_LABEL: ""}}}), "the StatefulSet names no queue"),
        (json!({"metadata": {"labels": {PRIORITY_LABEL: "typo"}}}), "WorkloadPriorityClass typo does not exist"),
        (json!({"metadata": {"annotations": {"kueue.x-k8s.io/priority-boost": "5"}}}), "priority boost"),
        (json!({"spec": {"replicas": "two"}}), ".spec.replicas: invalid type"),
        (json!({"spec": {"template": template("1", "other")}}), "a queued StatefulSet, and there is none"),
    ];
    for (patch, why) in cases {
        let mut world = World::with_set("1", with(stateful_set(1), patch));
        world.add_set_pod(0, "1");
        world.pass_time(10);
        assert!(world.warning("db-0", "NotQueued").contains(why), "{why}: {:?}", world.events);
        assert_eq!(world.ungated(), NOTHING);
    }
}

#[test]
fn a_labelled_set_that_the_webhook_has_not_seen_is_charged_and_told() {
    let mut set = stateful_set(2);
    set["spec"]["template"]["metadata"] = json!({});
    let mut world = World::with_set("2", set);
    assert_eq!(world.reserved(), "2");
    assert!(world.warning("db", "NotGated").contains("charged but not held back"));
}

#[test]
fn a_deployment_that_the_webhook_never_stamped_is_told_that_it_is_not_queued() {
    let deployment = |namespace, name, template| {
        labelled(with_spec("apps/v1", "Deployment", namespace, name, json!({"template": template})))
    };
    let plain = || objects::pod_template("1", "ready");
    let mut world = World::new("2", json!({}));
    world.put(deployment(TEAM, "missed", plain()));
    world.put(deployment(TEAM, "mended", plain()));
    world.put(deployment(TEAM, "stamped", template("1", "deployment")));
    world.put(deployment(TEAM, "of-labelled-pods", labelled(plain())));
    world.put(deployment("kube-system", "unmanaged", plain()));
    world.edit(DEPLOYMENT, "mended", json!({"spec": {"template": template("1", "deployment")}}));
    let told: Vec<_> = world.events.iter().filter(|it| it.reason == "NotGated").map(|it| &*it.about.name).collect();
    assert_eq!(told, ["missed"]);
    assert!(world.warning("missed", "NotGated").contains("not queued"));
}

#[test]
fn nothing_is_released_while_sets_cannot_be_listed() {
    let mut world = World::with_running_set("2", 2);
    world.admitter().set_unlisted_kinds(vec![STATEFUL_SET]);
    world.scale_set(1);
    world.end_set_pod("db-1");
    assert_eq!(world.reserved(), "2");
    world.admitter().set_unlisted_kinds(Vec::new());
    assert_eq!(world.reserved(), "1");
}

#[test]
fn each_group_of_a_leader_worker_set_is_admitted_by_itself_and_released_once_its_pods_have_ended() {
    let mut world = World::with_set("5", leader_worker_set(1));
    world.edit(LEADER_WORKER_SET, "model", json!({"spec": {"replicas": 3}}));
    (0..3).for_each(|group| world.add_group_pods(group));
    assert_eq!(world.ungated(), ["model-0", "model-0-1", "model-1", "model-1-1"]);
    assert_eq!(world.set_workloads().len(), 3);
    world.assert_restart_writes_nothing();

    world.bind_set_pod("model-1");
    world.edit(LEADER_WORKER_SET, "model", json!({"spec": {"replicas": 1}}));
    assert_eq!(world.reserved(), "4");
    world.end_set_pod("model-1");
    world.pass_time(10);
    assert_eq!(world.reserved(), "2");
    assert_eq!(world.set_workloads().len(), 1);
    assert_eq!(names(world.all(POD)), ["model-0", "model-0-1"]);
}

#[test]
fn a_surge_group_has_a_workload_until_its_controller_removes_it() {
    let strategy = json!({"rollingUpdateConfiguration": {"maxSurge": "50%"}});
    let mut world = World::with_set("4", with(leader_worker_set(1), json!({"spec": {"rolloutStrategy": strategy}})));
    world.edit(LEADER_WORKER_SET, "model", json!({"status": {"replicas": 2, "updatedReplicas": 0}}));
    assert_eq!(world.reserved(), "4");
    world.add_group_pods(1);
    world.edit(LEADER_WORKER_SET, "model", json!({"status": {"updatedReplicas": 2}}));
    assert_eq!(world.ungated(), ["model-1", "model-1-1"]);
    ["model-1", "model-1-1"].into_iter().for_each(|pod| world.end_set_pod(pod));
    world.pass_time(10);
    assert_eq!(world.reserved(), "2");
}

#[test]
fn pods_that_were_queued_before_their_set_are_charged_once_and_do_not_hold_up_its_rollout() {
    let status = json!({"status": {"observedGeneration": 1, "updateRevision": "second"}});
    let mut world = World::new("2", json!({}));
    world.put(with(stateful_set(2), status));
    for (name, queue) in [("db-0", "main"), ("db-1", "mistyped")] {
        let labels = json!({MANAGED_LABEL: "true", QUEUE_LABEL: queue, "controller-revision-hash": "first"});
        let template = with(objects::pod_template("1", "ready"), json!({"metadata": {"labels": labels}}));
        let pod = gated_pod(name, template, &world.get(STATEFUL_SET, "db")["metadata"]["uid"]);
        if queue == "main" {
            // It has started under a Workload of its own, before the set has a queue.
            let set = world.unseen.drain(..).collect::<Vec<_>>();
            world.add(pod);
            world.unseen.extend(set);
        } else {
            world.add(pod);
        }
    }
    assert_eq!(names(world.all(POD)), ["db-0"]);
    world.add_set_pod(1, "1");
    assert_eq!(world.ungated(), ["db-0", "db-1"]);
    assert_eq!(world.set_workload()["spec"]["podSets"][0]["count"], 1);
}

#[test]
fn a_waiting_workload_has_its_sets_parameters_for_provisioning() {
    let key = "provreq.kueue.x-k8s.io/maxRunDurationSeconds";
    let annotated = |value: Value| json!({"metadata": {"annotations": {key: value}}});
    let mut world = World::with_set("0", with(stateful_set(1), annotated(json!("5"))));
    world.add_set_pod(0, "1");
    let parameter = |world: &World| world.all(WORKLOAD).next().unwrap()["metadata"]["annotations"][key].clone();
    assert_eq!(parameter(&world), "5");
    for value in [json!("6"), Value::Null] {
        world.edit(STATEFUL_SET, "db", annotated(value.clone()));
        assert_eq!(parameter(&world), value);
    }
}
