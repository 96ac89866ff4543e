//! Compares each command's output for one saved cluster with the text in `snapshots`. `UPDATE_SNAPSHOTS=1` rewrites
//! that text, and fails.

mod one_queue;

use std::path::Path;

use berth_api::batch::JOB;
use berth_api::cluster::{EVENT, NAMESPACE};
use berth_api::frameworks::{DEPLOYMENT, POD, REPLICA_SET};
use berth_api::jobset::JOB_SET;
use berth_api::karmada::RESOURCE_BINDING;
use berth_api::kueue::{TOPOLOGY, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_api::node::NODE;
use berth_core::write::merged;
use berth_eviction_rules::Mode;
use berth_quota_rules::Settings;
use berth_ttl_rules::CleanerScope;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::options::View;
use crate::plan::{Base, Overlay, Plan};
use crate::snapshot::{FailedList, Snapshot};
use crate::{admission, doctor, files, get, topology, tree, why};

fn now() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

fn apply(snapshot: &mut Snapshot, base: Base, text: &str) -> Overlay {
    let manifests = files::parse("test", text.as_bytes(), true).unwrap();
    Overlay::apply(snapshot, manifests, base, &"team".into(), now()).unwrap()
}

fn cluster() -> Snapshot {
    let mut snapshot = Snapshot::default();
    apply(&mut snapshot, Base::Files, include_str!("../../snapshots/cluster.yaml"));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train-0", "uid": "j0", "controller": true});
    for index in 0..12 {
        let metadata = json!({"name": format!("train-0-{index}"), "ownerReferences": [owner]});
        let status = json!({"phase": if index == 10 { "Failed" } else { "Running" }});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status});
        apply(&mut snapshot, Base::Files, &pod.to_string());
    }
    admission::assume_namespaces(&mut snapshot, std::iter::empty());
    snapshot
}

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots").join(name);
    let stored = std::fs::read_to_string(&path).unwrap_or_default();
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(stored == text, "{name} is now:\n{text}");
}

/// A view as a table, as a wide table if that differs, and as JSON.
fn shown(view: &impl View) -> String {
    let mut forms = vec![view.page(false).render(false), view.page(true).render(false)];
    forms.dedup();
    forms.push(serde_json::to_string(view).unwrap().replace(['\u{9b}', '\u{202e}'], "?") + "\n");
    forms.join("\n")
}

fn explained(snapshot: &Snapshot, kind: Kind, namespace: &str, name: &str) -> why::Explanation {
    let timeout = SignedDuration::from_mins(10);
    let eviction = berth_eviction_rules::Settings { mode: Mode::Safe, timeout, holds: false, hold_limit: timeout };
    let explainer = why::Explainer { snapshot, admission: Settings::default(), eviction, now: now() };
    explainer.explain(kind, &Key::new(namespace, name)).unwrap()
}

#[test]
fn get() {
    assert_snapshot("get.txt", &shown(&get::Listing::of(&cluster(), &get::ListQuery::default(), now())));
}

#[test]
fn tree() {
    let tree = tree::TreeNode::of(&cluster(), JOB_SET, &Key::new("team", "train")).unwrap();
    assert_snapshot("tree.txt", &shown(&tree));
}

#[test]
fn why() {
    let snapshot = cluster();
    let asked = [
        (JOB, "team", "tune"),
        (JOB_SET, "team", "train"),
        (JOB, "team", "report"),
        (JOB, "shop", "broken"),
        (JOB, "team", "old"),
        (RESOURCE_BINDING, "shop", "web"),
    ];
    let all = asked.map(|(kind, namespace, name)| shown(&explained(&snapshot, kind, namespace, name)));
    assert_snapshot("why.txt", &all.join("\n"));
}

#[test]
fn quota() {
    assert_snapshot("quota.txt", &shown(&admission::simulation(&cluster(), Settings::default(), now()).overview()));
}

#[test]
fn plan() {
    let changes = "
apiVersion: v1
kind: List
items:
  - {apiVersion: berth.dev/v1alpha1, kind: CleanupPolicy, metadata: {name: daily}, spec: {afterSucceeded: 10m, afterFailed: 1w}}
  - &job
    apiVersion: batch/v1
    kind: Job
    metadata: {name: launch, namespace: shop, labels: &queued {kueue.x-k8s.io/queue-name: main}}
    spec:
      template: &pod {spec: {containers: [{name: main, image: trainer, resources: {requests: {cpu: 4}}}]}}
  - {<<: *job, metadata: {name: plain}}
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    metadata: {generateName: gang-, labels: *queued}
    spec: {tasks: [{name: worker, replicas: 3, template: *pod}]}";
    let mut snapshot = cluster();
    let overlay = apply(&mut snapshot, Base::Cluster, changes);
    assert_snapshot("plan.txt", &shown(&Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap()));
}

#[test]
fn doctor() {
    assert_snapshot("doctor.txt", &shown(&doctor::Findings::of(&cluster(), berth_api::kueue::KUEUE_LEASE, now())));
}

#[test]
fn only_the_plugins_own_colours_reach_a_terminal() {
    let text = explained(&cluster(), JOB, "shop", "broken").page(false).render(true);
    assert!(text.starts_with("\x1b[1mjob/broken\x1b[0m: \x1b[33mKept\x1b[0m\n"), "{text:?}");
    assert!(text.contains(r"Exit 1\u{1b}[2J\u{9b}\u{202e}\n. Kept"), "{text:?}");
}

#[test]
fn a_budget_that_names_what_does_not_exist_says_so() {
    let spec =
        json!({"clusterQueue": "nowhere", "resource": "cpu", "hours": 1, "period": "Day", "whenExhausted": "Hold"});
    let budget =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Budget", "metadata": {"name": "typo"}, "spec": spec});
    let mut snapshot = cluster();
    apply(&mut snapshot, Base::Files, &budget.to_string());
    let text = admission::simulation(&snapshot, Settings::default(), now()).overview().page(true).render(false);
    assert!(text.contains("Not Ready: ClusterQueue nowhere does not exist"), "{text}");
}

fn cluster_with(objects: &[Value]) -> Snapshot {
    let mut snapshot = cluster();
    apply(&mut snapshot, Base::Files, &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    snapshot
}

fn object(kind: Kind, name: &str, more: &Value) -> Value {
    merged(json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name, "uid": name}}), more)
}

fn template(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "main", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn owned_by(kind: Kind, name: &str) -> Value {
    let owner =
        json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn running_pod(name: &str, cpu: &str, more: &Value) -> Value {
    merged(merged(object(POD, name, &template(cpu)), &json!({"status": {"phase": "Running"}})), more)
}

fn namespace(name: &str, closure: &str, resources: &str) -> Value {
    let labels = json!({"berth.dev/outside-quota": closure});
    let annotations = json!({"berth.dev/outside-quota-resources": resources});
    object(NAMESPACE, name, &json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

#[track_caller]
fn assert_why(snapshot: &Snapshot, kind: Kind, name: &str, expected: &[&str], unwanted: &str) {
    let text = explained(snapshot, kind, "team", name).page(false).render(false);
    assert!(expected.iter().all(|words| text.contains(words)) && !text.contains(unwanted), "{text}");
}

#[test]
fn a_group_that_lacks_pods_says_so_and_so_do_the_pods_that_it_keeps() {
    let labels = json!({"kueue.x-k8s.io/managed": "true", "kueue.x-k8s.io/pod-group-name": "gang"});
    let member = json!({"metadata": {"labels": labels, "finalizers": ["kueue.x-k8s.io/managed"]}});
    let member = |name, more| merged(running_pod(name, "1", &member), &more);
    let conditions = ["QuotaReserved", "Admitted", "WaitingForReplacementPods"]
        .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": "2026-01-01T11:00:00Z"}));
    let workload = json!({
        "metadata": {"annotations": {"kueue.x-k8s.io/is-group-workload": "true"}},
        "spec": {"queueName": "main", "podSets": [{"name": "main", "count": 3, "template": template("1")}]},
        "status": {"conditions": conditions},
    });
    let snapshot = cluster_with(&[
        object(WORKLOAD, "gang", &workload),
        member("well", json!({})),
        member("failed", json!({"status": {"phase": "Failed"}})),
        member("deleted", json!({"metadata": {"deletionTimestamp": "2026-01-01T11:59:00Z"}})),
    ]);
    for name in ["failed", "deleted"] {
        assert_why(&snapshot, POD, name, &["KeptForReplacement", "new name", "delete workload/gang"], "berth.dev/ttl");
    }
    assert_why(&snapshot, POD, "well", &["It is running"], "outside quota");
    assert_why(&snapshot, WORKLOAD, "gang", &["PodsMissing"], "It is running");
}

#[test]
fn a_pod_that_was_deleted_for_its_queue_has_that_cause() {
    let event = |pod: &str, uid: &str, minute: u8, reason: &str| {
        let about = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid});
        let at = format!("2026-01-01T11:{minute}:00Z");
        let fields = json!({"involvedObject": about, "lastTimestamp": at, "reason": reason, "message": "Its words"});
        object(EVENT, &format!("{pod}-{minute}"), &fields)
    };
    let snapshot = cluster_with(&[
        event("victim", "1", 10, "Stopped"),
        event("victim", "1", 11, "Killing"),
        event("extra", "2", 10, "ExcessPodDeleted"),
        event("again", "3", 10, "Stopped"),
        event("again", "4", 11, "Killing"),
        merged(
            event("idle", "5", 12, "Deleted"),
            &json!({"message": "It was deleted, as afterDeactivatedByKueue asks"}),
        ),
    ]);
    assert_why(&snapshot, POD, "victim", &["Gone", "deleted it to stop it. Its words"], "berth.dev/ttl");
    assert_why(&snapshot, POD, "idle", &["Gone", "afterDeactivatedByKueue", "spec.active"], "berth.dev/ttl");
    assert_why(&snapshot, POD, "extra", &["Gone", "one too many"], "berth.dev/ttl");
    assert_why(&snapshot, POD, "again", &["Gone", "by hand"], "quota controller");
}

#[test]
fn work_outside_quota_says_so_and_how_to_queue_it() {
    let paused = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}},
        "spec": {"paused": true},
        "status": {"replicas": 1, "readyReplicas": 1},
    });
    let snapshot = cluster_with(&[
        running_pod("loose", "2", &json!({})),
        running_pod("free", "0", &json!({})),
        object(JOB, "plain", &json!({"status": {"active": 1}})),
        running_pod("plain-0", "3", &owned_by(JOB, "plain")),
        object(DEPLOYMENT, "web", &paused),
        object(REPLICA_SET, "web-1", &owned_by(DEPLOYMENT, "web")),
        running_pod("web-1-0", "1", &owned_by(REPLICA_SET, "web-1")),
    ]);
    assert_why(&snapshot, POD, "loose", &["outside quota with 2 cpu", "queue-name=QUEUE"], "rollout");
    assert_why(&snapshot, POD, "free", &["It is running"], "outside quota");
    assert_why(&snapshot, JOB, "plain", &["outside quota with 3 cpu", "delete job/plain"], "rollout");
    assert_why(&snapshot, DEPLOYMENT, "web", &["outside quota with 1 cpu", "rollout resume"], "  Queue");
}

#[test]
fn a_mistyped_closure_is_warned_of() {
    let snapshot = cluster_with(&[
        namespace("capital", "Deny", "cpu"),
        namespace("short", "deny", "cpu, gpu"),
        namespace("right", "deny", "cpu"),
    ]);
    let findings = doctor::Findings { checks: doctor::closed_namespaces::checks(&snapshot) };
    let text = findings.page(false).render(false);
    assert!(findings.checks.len() == 2 && text.contains(r#"is "Deny""#) && text.contains("names gpu, which"), "{text}");
}

#[test]
fn a_closed_namespace_denies_unqueued_pods_in_a_plan_and_in_why() {
    let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "closed"});
    let denied = object(DEPLOYMENT, "denied", &json!({"status": {"conditions": [failure]}}));
    let mut snapshot = cluster_with(&[namespace("team", "deny", "cpu"), denied]);
    assert_why(&snapshot, DEPLOYMENT, "denied", &["PodsRefused", "refuses its pods. closed"], "doctor");

    let queued = merged(template("1"), &json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}}));
    let new = [
        object(POD, "loose", &template("1")),
        object(POD, "free", &template("0")),
        object(POD, "queued", &queued),
        object(DEPLOYMENT, "web", &json!({"spec": {"template": template("1")}})),
        object(JOB, "plain", &json!({"spec": {"template": template("1")}})),
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": new});
    let overlay = apply(&mut snapshot, Base::Cluster, &list.to_string());
    let plan = json!(Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap());
    let denied = plan["changes"].as_array().unwrap().iter().filter(|it| it["reason"] == "OutsideQuota");
    assert_eq!(
        denied.map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["loose", "web-0", "plain"],
        "{plan}"
    );
}

fn racks() -> Snapshot {
    let mut snapshot = Snapshot::default();
    apply(&mut snapshot, Base::Files, include_str!("../../snapshots/racks.yaml"));
    admission::assume_namespaces(&mut snapshot, std::iter::empty());
    snapshot
}

/// A Workload in `namespace` whose pods of 8 GPUs each must share a rack.
fn gang(namespace: &str, count: u32) -> String {
    let container = json!({"name": "main", "image": "main", "resources": {"limits": {"nvidia.com/gpu": 8}}});
    let template = json!({"spec": {"containers": [container]}});
    let set = json!({"name": "main", "count": count, "template": template, "topologyRequest": {"required": "rack"}});
    let spec = json!({"queueName": "main", "priority": 1000, "podSets": [set]});
    let mut workload = object(WORKLOAD, "gang", &json!({"spec": spec}));
    workload["metadata"]["namespace"] = json!(namespace);
    workload.to_string()
}

#[test]
fn topology() {
    assert_snapshot("topology.txt", &shown(&topology::Topologies::of(&racks(), &[], now())));
}

#[test]
fn why_names_the_closest_domain_and_who_is_in_the_way() {
    let mut snapshot = racks();
    apply(&mut snapshot, Base::Files, &gang("team", 3));
    let all = ["train", "gang"].map(|name| shown(&explained(&snapshot, WORKLOAD, "team", name)));
    assert_snapshot("why-racks.txt", &all.join("\n"));
}

#[test]
fn a_plan_places_pods_where_its_victims_pods_were() {
    let mut snapshot = racks();
    let overlay = apply(&mut snapshot, Base::Cluster, &gang("shop", 2));
    assert_snapshot("plan-racks.txt", &shown(&Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap()));
}

#[test]
fn a_plan_counts_the_nodes_in_its_files() {
    let labels = json!({"pool": "h100", "block": "b1", "rack": "r1", "kubernetes.io/hostname": "new"});
    let ready = json!({"type": "Ready", "status": "True"});
    let status = json!({"allocatable": {"nvidia.com/gpu": 8, "pods": 110}, "conditions": [ready]});
    let node = object(NODE, "new", &json!({"metadata": {"labels": labels}, "status": status}));
    let mut snapshot = racks();
    let overlay = apply(&mut snapshot, Base::Cluster, &node.to_string());
    let plan = json!(Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap());
    assert_eq!((&plan["changes"][0]["action"], &plan["changes"][0]["name"]), (&json!("Admit"), &json!("train")));
    assert_eq!(snapshot.warnings(), [""; 0]);
}

#[test]
fn what_cannot_be_listed_is_not_taken_for_a_lack_of_room() {
    for kind in [TOPOLOGY, NODE, POD] {
        let mut snapshot = racks();
        snapshot.remove_listed(&berth_runtime::Source::all(kind));
        snapshot.failed_lists.push(FailedList { kind, namespace: "".into(), cause: "listing is forbidden".into() });
        assert_why(&snapshot, WORKLOAD, "train", &["Pending", "does not say why"], "Closest");
    }
}
