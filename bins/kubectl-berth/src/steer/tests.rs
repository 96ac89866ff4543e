//! What each command changes for each sort of work, and what it refuses.

use berth_api::Verbatim;
use berth_api::meta::Key;
use serde_json::json;

use super::decision::{Decision, Verb};
use crate::snapshot::Snapshot;
use crate::{files, kinds};

const CLUSTER: &str = r#"
apiVersion: v1
kind: List
items:
  - {apiVersion: &kueue kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: main}, spec: {clusterQueue: a}}
  - {apiVersion: *kueue, kind: LocalQueue, metadata: {name: spare}, spec: {clusterQueue: a, stopPolicy: Hold}}
  - {apiVersion: *kueue, kind: WorkloadPriorityClass, metadata: {name: high}, value: 100}
  - &job {apiVersion: batch/v1, kind: Job, metadata: {name: waits, labels: &queued {kueue.x-k8s.io/queue-name: main}}}
  - {<<: *job, metadata: {name: runs, labels: *queued}}
  - {<<: *job, metadata: {name: off, labels: *queued, annotations: {berth.dev/hold: "true"}}}
  - {<<: *job, metadata: {name: plain}}
  - {<<: *job, metadata: {name: built, labels: {<<: *queued, kueue.x-k8s.io/prebuilt-workload-name: bare}}}
  - {<<: *job, metadata: {name: done, labels: *queued}, status: {conditions: [{type: Complete, status: "True"}]}}
  - {apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: set, labels: *queued}}
  - <<: *job
    metadata: {name: child, ownerReferences: [{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: set, uid: set, controller: true}]}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: *queued}}
  - &workload
    apiVersion: *kueue
    kind: Workload
    metadata: {name: of-waits, ownerReferences: [&owner {apiVersion: batch/v1, kind: Job, name: waits, uid: waits, controller: true}]}
    spec: {queueName: main}
  - <<: *workload
    metadata: {name: of-runs, ownerReferences: [{<<: *owner, name: runs, uid: runs}]}
    status: {admission: {clusterQueue: a, podSetAssignments: []}, conditions: [{type: QuotaReserved, status: "True"}]}
  - {<<: *workload, metadata: {name: of-off, ownerReferences: [{<<: *owner, name: "off", uid: "off"}]}, spec: {active: false}}
  - {<<: *workload, metadata: {name: bare}}
  - {<<: *workload, metadata: {name: gang, annotations: {kueue.x-k8s.io/is-group-workload: "true"}}}
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: p1, labels: &member {<<: *queued, kueue.x-k8s.io/managed: "true", kueue.x-k8s.io/pod-group-name: gang}}
    spec: {schedulingGates: [{name: kueue.x-k8s.io/admission}]}
  - {<<: *pod, metadata: {name: p2, labels: *member}}
  - {<<: *pod, metadata: {name: p3, labels: *member}, status: {phase: Failed}}
  - {<<: *pod, metadata: {name: started, labels: {<<: *queued, kueue.x-k8s.io/managed: "true"}}, spec: {}}
"#;

const STOP: Verb = Verb::Stop { deactivates: false, keeps_running: false };
const DEACTIVATE: Verb = Verb::Stop { deactivates: true, keeps_running: false };
const KEEP_RUNNING: Verb = Verb::Stop { deactivates: false, keeps_running: true };

fn cluster() -> Snapshot {
    let mut snapshot = Snapshot::default();
    for mut manifest in files::parse("test", CLUSTER.replace("name: off", "name: 'off'").as_bytes(), false).unwrap() {
        let metadata = &mut manifest.object["metadata"];
        metadata["uid"] = metadata["name"].clone();
        snapshot.insert(manifest.kind, Verbatim::new(&manifest.object.to_string()).unwrap());
    }
    snapshot
}

/// Each edit as `name field=value`, or else the error.
fn decided(snapshot: &Snapshot, verb: &Verb, target: &str) -> Result<String, String> {
    let (kind, name) = target.split_once('/').unwrap();
    let decision = Decision::of(verb, snapshot, kinds::resolve(snapshot, kind).unwrap(), &Key::new("", name));
    let edits = decision.map_err(|error| error.to_string())?.edits.into_iter().map(|edit| {
        let patch = edit.patch.to_string().replace(['"', '}'], "");
        format!("{} {}", edit.target.key.name, patch.rsplit(['{', '/']).next().unwrap().replace(':', "="))
    });
    Ok(edits.collect::<Vec<_>>().join(", "))
}

#[test]
fn each_verb_changes_the_objects_that_decide() {
    let (priority, queue) = (|to: &str| Verb::SetPriority(to.into()), |to: &str| Verb::SetQueue(to.into()));
    for (verb, target, expected) in [
        (STOP, "job/waits", "waits hold=true"),
        (STOP, "wl/of-runs", "runs hold=true"),
        (STOP, "job/off", ""),
        (STOP, "wl/gang", "p1 hold=true, p2 hold=true"),
        (STOP, "pod/p2", "p1 hold=true, p2 hold=true"),
        (STOP, "wl/bare", "bare active=false"),
        (DEACTIVATE, "job/runs", "of-runs active=false"),
        (STOP, "lq/main", "main stopPolicy=HoldAndDrain"),
        (KEEP_RUNNING, "lq/main", "main stopPolicy=Hold"),
        (Verb::Resume, "lq/main", ""),
        (Verb::Resume, "lq/spare", "spare stopPolicy=None"),
        (Verb::Resume, "job/off", "of-off active=true, off hold=null"),
        (Verb::Resume, "job/waits", ""),
        (priority("high"), "job/waits", "waits priority-class=high"),
        (priority("high"), "wl/gang", "p1 priority-class=high, p2 priority-class=high"),
        (priority("-5"), "job/runs", "of-runs priority=-5"),
        (queue("spare"), "job/waits", "waits queue-name=spare"),
        (queue("spare"), "wl/bare", "bare queueName=spare"),
        (queue("main"), "job/runs", ""),
    ] {
        assert_eq!(decided(&cluster(), &verb, target).as_deref(), Ok(expected), "{target}");
    }
}

#[test]
fn a_change_that_would_be_ignored_or_denied_is_refused_with_its_cause() {
    let (priority, queue) = (|to: &str| Verb::SetPriority(to.into()), |to: &str| Verb::SetQueue(to.into()));
    for (verb, target, words) in [
        (STOP, "job/none", "there is no Job"),
        (STOP, "job/plain", "job/plain is not queued"),
        (STOP, "job/done", "has finished"),
        (STOP, "job/child", "a part of jobset/set"),
        (STOP, "pod/started", "cannot be suspended"),
        (STOP, "deploy/web", "scale it to zero"),
        (KEEP_RUNNING, "job/runs", "is for a queue"),
        (DEACTIVATE, "lq/main", "is for a job"),
        (DEACTIVATE, "js/set", "no Workload"),
        (priority("hihg"), "job/waits", "hihg does not exist; those that do: high"),
        (priority("high"), "job/runs", "cannot gain one while it has quota"),
        (priority("high"), "job/built", "prebuilt"),
        (priority("high"), "wl/bare", "give a number"),
        (queue("mian"), "job/waits", "those that do: main, spare"),
        (queue("spare"), "job/runs", "kubectl berth stop"),
        (queue("spare"), "pod/started", "cannot be queued again"),
        (queue("spare"), "lq/main", "not a queue"),
    ] {
        let answer = decided(&cluster(), &verb, target);
        assert!(answer.as_ref().is_err_and(|error| error.contains(words)), "{target}: {answer:?}");
    }
}

#[test]
fn where_kueue_admits_a_stop_deactivates() {
    let mut snapshot = cluster();
    let kueue = json!({"metadata": {"name": "kueue", "labels": {"app.kubernetes.io/name": "kueue"}}});
    snapshot.insert(berth_api::cluster::DEPLOYMENT, Verbatim::new(&kueue.to_string()).unwrap());
    assert_eq!(decided(&snapshot, &STOP, "job/waits").as_deref(), Ok("of-waits active=false"));
}
