//! Tests of which kinds are watched.

use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::frameworks::{KUBEFLOW_JOBS, MPI_JOB_V2, POD, RAY_JOB, WORKLOAD_V1BETA1};
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Kind, KindInfo};
use berth_core::view::View;
use berth_ttl_rules::{Record, Settings};
use serde_json::{Value, json};

use crate::world::*;

const BACKUP: Kind = &KindInfo::namespaced("example.com/v1", "Backup", "backups");

fn watched(world: &World) -> Vec<Kind> {
    world.engine.watched().map(|watched| watched.kind).collect()
}

fn backups(success: Option<&str>) -> Value {
    let lifecycle = success.map(|condition| json!({"succeeded": [{"condition": condition}]}));
    json!({"afterSucceeded": "1m", "kinds": [{"group": "example.com", "kind": "Backup", "lifecycle": lifecycle}]})
}

fn dry(spec: Value) -> Value {
    with(spec, json!({"dryRun": true}))
}

#[test]
fn one_version_of_each_served_kind_is_watched() {
    let mut world = World::with(settings(), [WORKLOAD_V1BETA1, WORKLOAD, KUBEFLOW_JOBS[1], MPI_JOB_V2, POD, BACKUP]);
    assert_eq!(watched(&world), [MPI_JOB_V2, WORKLOAD]);
    world.serve([WORKLOAD_V1BETA1]);
    assert_eq!(watched(&world), [WORKLOAD_V1BETA1]);
}

#[test]
fn pods_are_watched_only_while_named_and_deleted_only_if_a_real_policy_names_them() {
    let stopped = json!([{"state": {"terminated": {"finishedAt": time(0)}}}]);
    let pods = json!({"afterSucceeded": "1m", "kinds": [{"kind": "Pod"}]});
    let mut world = World::with(settings(), [POD]);
    world.put(POD, "it", annotated(json!({"status": {"phase": "Succeeded", "containerStatuses": stopped}}), "0"));
    world.policy("all", json!({"afterSucceeded": "0"}));
    assert!(watched(world.run_until(10)).is_empty());
    world.policy("pods", dry(pods.clone()));
    assert_eq!(watched(world.run_until(100)), [POD]);
    world.policy("pods", pods);
    assert_eq!(world.run_until(200).deleted(), [("it", 100)]);
    world.remove_policy("pods");
    assert!(watched(&world).is_empty());
}

#[test]
fn status_says_what_is_missing_forbidden_or_ignored() {
    let mut world = World::with(Settings { ignored: ["pods".into()].into(), ..settings() }, [JOB, POD, BACKUP]);
    let kinds = [("", "Pod"), ("batch", "Job"), ("example.com", "Backup"), ("ray.io", "RayJob")];
    world.policy("main", json!({"kinds": kinds.map(|(group, kind)| json!({"group": group, "kind": kind}))}));
    world.engine.set_view(JOB, Name::default(), View::Forbidden);
    world.run_until(10);
    assert_eq!(kinds.map(|(_, kind)| world.kind_state("main", kind)), ["Ignored", "Forbidden", "Unknown", "Missing"]);
    assert!(world.status("main")["conditions"][0]["message"].as_str().unwrap().contains("Job.batch is forbidden"));
    world.serve([RAY_JOB, BACKUP]);
    assert_eq!(world.run_until(20).kind_state("main", "RayJob"), "Watched");
}

#[test]
fn only_real_policies_that_agree_define_a_kind() {
    for (one, other, expected, state) in [
        (backups(Some("Done")), backups(Some("Done")), Some(60), "Watched"),
        (backups(None), backups(Some("Done")), Some(60), "Watched"),
        (backups(Some("Done")), backups(Some("Started")), None, "Conflicting"),
        (backups(Some("Uploaded")), dry(backups(Some("Done"))), None, "Watched"),
        (backups(None), dry(backups(Some("Done"))), None, "Unknown"),
    ] {
        let mut world = World::with(settings(), [BACKUP]);
        world.policy("one", one.clone());
        world.policy("other", other.clone());
        assert_eq!(world.run_until(5).kind_state("one", "Backup"), state);
        assert_eq!(world.run_with_object(BACKUP, ended("Done", 0)).0, expected, "{one} {other}");
    }
}

#[test]
fn a_changed_definition_discards_the_old_records() {
    let mut world = World::with(settings(), [BACKUP]);
    world.policy("main", backups(Some("Started")));
    world.put(BACKUP, "it", ended("Started", 0));
    world.run_until(30).policy("main", backups(Some("Done")));
    assert_eq!(world.run_until(DAY).deleted(), []);
}

#[test]
fn a_record_holds_nothing_of_the_template() {
    let world = World::new();
    for watched in world.engine.watched() {
        let record = |padding: &str| {
            let template = json!({"spec": {"containers": [{"name": "main", "args": [padding]}]}});
            let metadata = json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": padding}});
            let object = annotated(json!({"metadata": metadata, "spec": {"template": template}}), "soon");
            Record::read(watched.kind, &watched.reader, Ok(document(&object))).unwrap()
        };
        assert_eq!(record(""), record(&"x".repeat(100_000)));
    }
}
