//! Compares each command's output for one saved cluster with the text in `snapshots`. `UPDATE_SNAPSHOTS=1` rewrites
//! that text, and fails.

use std::path::Path;

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::karmada::RESOURCE_BINDING;
use berth_api::meta::{Key, Kind};
use berth_eviction_rules::Mode;
use berth_quota_rules::Settings;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::options::View;
use crate::plan::{Base, Overlay, Plan};
use crate::snapshot::Snapshot;
use crate::{admission, doctor, files, get, tree, why};

fn now() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

fn apply(snapshot: &mut Snapshot, base: Base, text: &str) -> Overlay {
    let manifests = files::parse("test", text.as_bytes(), true).unwrap();
    Overlay::apply(snapshot, manifests, base, &"team".into(), now()).unwrap()
}

fn cluster() -> Snapshot {
    let mut snapshot = Snapshot::default();
    apply(&mut snapshot, Base::Files, include_str!("../snapshots/cluster.yaml"));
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
    assert_snapshot("doctor.txt", &shown(&doctor::Findings::of(&cluster(), now())));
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
