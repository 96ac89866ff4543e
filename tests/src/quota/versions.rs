//! v1beta1, through the API server and the conversion webhook.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, is_true, with};
use serde_json::{Value, json};

use super::{Team, await_true};

fn as_v1beta1(object: Value, spec: Value) -> Value {
    with(object, json!({"apiVersion": KUEUE_V1BETA1, "spec": spec}))
}

#[test]
fn a_queue_that_is_written_as_v1beta1_keeps_every_field() -> Result<()> {
    let team = Team::new("old-queue", "1", json!({}))?;
    let spec = json!({
        "cohort": "old-cohort",
        "admissionChecks": ["old-check"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    });
    let written = as_v1beta1(objects::cluster_queue("old-queue-2", &[(team.name, "3")]), spec.clone());
    team.admin.apply("gitops", &written)?;
    let (old, new) = (team.admin.handle(&written), team.admin.handle(&objects::cluster_queue("old-queue-2", &[])));

    let stored = new.wait("berth's writes", |it| {
        it["status"]["conditions"].is_array() && it["metadata"]["finalizers"].is_array()
    })?;
    let translated = json!({
        "cohortName": "old-cohort",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "old-check"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
    });
    assert_eq!(with(stored["spec"].clone(), translated), stored["spec"]);
    let read = old.get()?;
    assert_eq!(with(read["spec"].clone(), spec), read["spec"]);
    assert!(read["metadata"]["annotations"].is_null() && read["spec"]["admissionChecksStrategy"].is_null());
    assert_eq!(team.admin.apply("gitops", &written)?["metadata"]["generation"], read["metadata"]["generation"]);

    new.patch(json!({"spec": {"admissionChecksStrategy": null}}))?;
    assert!(await_true(&old, "Active")?["spec"]["admissionChecks"].is_null());
    Ok(())
}

#[test]
fn a_workload_that_is_written_as_v1beta1_is_admitted_and_edited_in_either_version() -> Result<()> {
    let team = Team::new("old-workload", "1", json!({}))?;
    let class = json!({"priority": 7, "priorityClassName": "high", "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass"});
    let old = team.admin.create(&as_v1beta1(objects::workload(team.name, "old", "1"), class.clone()))?;
    await_true(&old, "Admitted")?;
    let stored = team.admin.handle(&objects::named(KUEUE, "Workload", team.name, "old")).get()?;
    assert_eq!(
        stored["spec"]["priorityClassRef"],
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "high"})
    );
    let local_queue = team.admin.handle(&objects::named(KUEUE_V1BETA1, "LocalQueue", team.name, "main"));
    local_queue.wait("its usage", |it| it["status"]["flavorUsage"][0]["resources"][0]["total"] == "1")?;

    old.patch(json!({"spec": {"active": false}}))?;
    let evicted = old.wait("its eviction", |it| is_true(it, "Evicted") && it["status"]["admission"].is_null())?;
    assert_eq!(with(evicted["spec"].clone(), class), evicted["spec"]);
    assert!(evicted["status"]["accumulatedPastExexcutionTimeSeconds"].is_number());
    Ok(())
}

#[test]
fn the_kinds_of_a_multikueue_manager_are_stored_in_either_version() -> Result<()> {
    let admin = Team::new("old-manager", "1", json!({}))?.admin;
    let source = json!({"kubeConfig": {"location": "east", "locationType": "Secret"}});
    let old = admin.create(&objects::with_spec(KUEUE_V1BETA1, "MultiKueueCluster", "", "east", source.clone()))?;
    let new = admin.handle(&objects::named(KUEUE, "MultiKueueCluster", "", "east"));
    assert_eq!([&old.get()?["spec"], &new.get()?["spec"]["clusterSource"]], [&source; 2]);
    let workers = |names: Value| objects::with_spec(KUEUE, "MultiKueueConfig", "", "all", json!({"clusters": names}));
    assert!(admin.create(&workers(json!(["east", "east"]))).is_err());
    admin.create(&workers(json!(["east", "west"]))).map(drop)
}
