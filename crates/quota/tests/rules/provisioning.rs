//! The check that asks the autoscaler for nodes, beyond what the recorded cases cover.

mod cloud;
mod recorded;
mod second_pass;

use berth_api::batch::JOB;
use berth_provisioning::Availability;

use self::cloud::*;
use crate::jobs::{is_running, job, workload_of};
use crate::world::*;

const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const NONE: [&str; 0] = [];

fn message<'a>(cloud: &'a Cloud, workload: &str) -> &'a str {
    cloud.check(workload)["message"].as_str().unwrap()
}

/// An object with the label and the owner that berth would give it for the Workload `a`.
fn as_if_made_for_a(cloud: &Cloud, object: Value) -> Value {
    let uid = &cloud.world.get(WORKLOAD, "a")["metadata"]["uid"];
    let owner = json!({"apiVersion": KUEUE, "kind": "Workload", "name": "a", "uid": uid, "controller": true});
    with(object, json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}, "ownerReferences": [owner]}}))
}

fn template(cpu: &str) -> Value {
    with(
        objects::named("v1", "PodTemplate", TEAM, "ppt-a-nodes-1-main"),
        json!({"template": objects::pod_template(cpu, "ready")}),
    )
}

/// The first request of the Workload `a`, as Kueue makes it.
fn request(count: u32) -> Value {
    let pods = json!({"podTemplateRef": {"name": "ppt-a-nodes-1-main"}, "count": count});
    let spec = json!({"provisioningClassName": "queued.example.com", "podSets": [pods]});
    with_spec(PROVISIONING_REQUEST.api_version, PROVISIONING_REQUEST.name, TEAM, "a-nodes-1", spec)
}

fn requested_cpu(cloud: &Cloud) -> &Value {
    &cloud.world.get(POD_TEMPLATE, "ppt-a-nodes-1-main")["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
}

#[test]
fn a_job_starts_on_its_nodes_with_its_own_parameters_and_is_then_left_alone() {
    let updates = json!({"nodeSelector": [{"key": "group", "valueFromProvisioningClassDetail": "Group"}]});
    let mut cloud = Cloud::new(json!({"parameters": {"seconds": "1", "kept": "2"}, "podSetUpdates": updates}));
    // Kueue takes a request whose parameter is overridden for outdated, and replaces it without end.
    cloud.add(with(job("a", "1"), json!({"metadata": {"annotations": {"provreq.kueue.x-k8s.io/seconds": "600"}}})));
    let name = workload_of(&cloud.world, "a");
    let request = format!("{name}-nodes-1");
    assert_eq!(
        cloud.world.get(PROVISIONING_REQUEST, &request)["spec"]["parameters"],
        json!({"seconds": "600", "kept": "2"})
    );
    assert_eq!(message(&cloud, &name), format!("Waiting for the nodes of ProvisioningRequest {request}"));
    cloud.answer_with(&name, &json!({"Accepted": "True", "Provisioned": "False"}), &Value::Null);
    assert_eq!((message(&cloud, &name), is_running(&cloud.world, "a")), ("Provisioned", false));

    cloud.answer_with(&name, &json!({"Provisioned": "True"}), &json!({"Group": "g7"}));
    let template = &cloud.world.get(JOB, "a")["spec"]["template"];
    assert_eq!(template["metadata"]["annotations"][CONSUMES], request);
    assert_eq!(template["spec"]["nodeSelector"], json!({"pool": "spot", "group": "g7"}));
    for reason in ["ProvisioningRequestCreated", "AdmissionCheckUpdated"] {
        assert_eq!(cloud.world.events.iter().filter(|event| event.reason == reason).count(), 1);
    }
    let tasks = cloud.tasks;
    cloud.restart();
    cloud.pass_time(3600);
    assert_eq!((cloud.tasks, cloud.created), (tasks, vec![request]));
}

#[test]
fn a_check_is_active_only_with_its_config_and_the_autoscalers_crd() {
    let mut cloud = Cloud::new(json!({}));
    let active = |cloud: &Cloud| state(cloud.world.get(ADMISSION_CHECK, "nodes"), "Active");
    cloud.add(workload("a", "1"));
    for (availability, expected) in [
        (Availability::RequestsNotServed, "False/ProvisioningRequestNotServed"),
        (Availability::Forbidden(POD_TEMPLATE), "False/Forbidden"),
        (Availability::Available, "True/Active"),
    ] {
        cloud.availability = availability;
        cloud.run();
        assert_eq!(active(&cloud), expected);
    }
    cloud.delete(PROVISIONING_REQUEST_CONFIG, "nodes");
    assert_eq!(active(&cloud), "False/BadParametersRef");
    assert_eq!(message(&cloud, "a"), "The check is not active: ProvisioningRequestConfig nodes does not exist");

    let [_, config] = objects::provisioning_check("nodes", json!({"podSetMergePolicy": "Any"}));
    cloud.add(config);
    assert!(message(&cloud, "a").contains("cannot be read: unknown variant `Any`"), "{}", message(&cloud, "a"));
    cloud.edit(PROVISIONING_REQUEST_CONFIG, "nodes", json!({"spec": {"podSetMergePolicy": null}}));
    cloud.answer("a", "Provisioned");
    assert_eq!((cloud.world.admitted(), cloud.created.len()), (vec!["a"], 1));

    cloud.edit(ADMISSION_CHECK, "nodes", json!({"spec": {"parameters": {"kind": "ConfigMap"}}}));
    assert_eq!(active(&cloud), "False/BadParametersRef");
    cloud.answer("a", "CapacityRevoked");
    assert_eq!(cloud.world.state("a", "Evicted"), "True/DeactivatedDueToAdmissionCheck");
}

#[test]
fn a_check_of_another_controller_needs_nothing() {
    let mut cloud = Cloud::empty(json!({}));
    cloud.add(with_spec(KUEUE, "AdmissionCheck", "", "other", json!({"controllerName": "example.com/other"})));
    assert!(cloud.provisioner.is_needed());
    cloud.delete(ADMISSION_CHECK, "nodes");
    assert!(!cloud.provisioner.is_needed() && cloud.world.get(ADMISSION_CHECK, "other")["status"].is_null());
}

#[test]
fn the_delay_before_a_retry_counts_from_the_failure_and_doubles() {
    let mut cloud = Cloud::new(json!({}));
    cloud.add(workload("a", "1"));
    for seconds in [60, 120, 240] {
        cloud.pass_time(1000);
        cloud.answer("a", "Failed");
        cloud.world.give_up("a");
        cloud.pass_time(seconds - 1);
        assert_eq!(cloud.names(PROVISIONING_REQUEST), NONE);
        cloud.pass_time(1);
    }
    cloud.answer("a", "Failed");
    assert_eq!(cloud.created, ["a-nodes-1", "a-nodes-2", "a-nodes-3", "a-nodes-4"]);
    let eviction = condition(cloud.world.get(WORKLOAD, "a"), "Evicted");
    assert!(eviction["message"].as_str().unwrap().contains("ProvisioningRequest a-nodes-4 has failed"), "{eviction}");
}

#[test]
fn what_kueue_has_made_is_carried_on() {
    let mut cloud = Cloud::new(json!({}));
    cloud.world.add(workload("a", "1"));
    [template("1"), request(1)].into_iter().for_each(|it| cloud.world.put(as_if_made_for_a(&cloud, it)));
    cloud.restart();
    cloud.run();
    let owners = &cloud.world.get(POD_TEMPLATE, "ppt-a-nodes-1-main")["metadata"]["ownerReferences"];
    assert_eq!((&owners[0]["name"], &owners[1]), (&json!("a-nodes-1"), &Value::Null));
    cloud.answer("a", "Provisioned");
    assert_eq!((cloud.world.admitted(), cloud.created.len()), (vec!["a"], 0));
}

#[test]
fn somebody_elses_object_of_the_same_name_is_neither_used_nor_deleted() {
    let provisioned = json!({"status": {"conditions": [objects::true_condition("Provisioned", "Provisioned", 0)]}});
    for (kind, object) in [(POD_TEMPLATE, template("64")), (PROVISIONING_REQUEST, with(request(1), provisioned))] {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        let mut cloud = Cloud::new(json!({}));
        cloud.add(object);
        let stored = cloud.world.get(kind, &name).clone();
        cloud.add(workload("a", "1"));
        cloud.pass_time(600);
        assert!(message(&cloud, "a").starts_with(&format!("{} {name} exists already", kind.name)));
        assert_eq!((cloud.world.get(kind, &name), cloud.created.len(), cloud.world.admitted().len()), (&stored, 0, 0));
        cloud.delete(kind, &name);
        assert_eq!((cloud.created.len(), requested_cpu(&cloud)), (1, &json!("1")));
    }
}

#[test]
fn an_object_that_only_claims_to_be_the_workloads_is_replaced() {
    for objects in [vec![template("64")], vec![template("64"), request(1)]] {
        let mut cloud = Cloud::new(json!({}));
        cloud.world.add(sized("a", "1", json!({"count": 5})));
        objects.into_iter().for_each(|it| cloud.world.put(as_if_made_for_a(&cloud, it)));
        cloud.run();
        assert_eq!(cloud.world.get(PROVISIONING_REQUEST, "a-nodes-1")["spec"]["podSets"][0]["count"], 5);
        assert_eq!(requested_cpu(&cloud), "1");
    }
}

#[test]
fn a_request_of_an_earlier_reservation_does_not_count_for_the_next() {
    let mut cloud = Cloud::new(json!({}));
    cloud.add(workload("a", "8"));
    cloud.answer("a", "Provisioned");
    // All of this happens in one second, and the provisioner sees only the end of it.
    cloud.world.add(ranked("urgent", "8", "main", 1));
    cloud.world.give_up("a");
    cloud.world.finish("urgent");
    cloud.run();
    assert_eq!(cloud.created, ["a-nodes-1", "a-nodes-1"]);
    assert_eq!((cloud.check("a")["state"].as_str(), cloud.world.admitted()), (Some("Pending"), vec![]));
}

#[test]
fn a_request_goes_when_its_workload_loses_its_quota_or_its_check() {
    for patch in [json!({"stopPolicy": "Hold"}), json!({"admissionChecksStrategy": null})] {
        let mut cloud = Cloud::new(json!({}));
        cloud.add(workload("a", "1"));
        assert_eq!(cloud.names(PROVISIONING_REQUEST), ["a-nodes-1"]);
        cloud.edit(CLUSTER_QUEUE, "main", json!({"spec": patch}));
        assert_eq!([cloud.names(PROVISIONING_REQUEST), cloud.names(POD_TEMPLATE)], [NONE; 2]);
    }
}

#[test]
fn no_nodes_are_requested_for_a_workload_that_runs_already() {
    let mut cloud = Cloud::empty(json!({}));
    cloud.queue("main", &[("spot", "8")], json!({}));
    cloud.add(workload("a", "1"));
    cloud.edit(CLUSTER_QUEUE, "main", json!({"spec": with_check()}));
    assert_eq!((cloud.check("a")["state"].as_str(), cloud.created.len()), (Some("Ready"), 0));
}

#[test]
fn a_refusal_is_shown_and_tried_again_ever_more_slowly() {
    for kind in [POD_TEMPLATE, PROVISIONING_REQUEST] {
        let mut cloud = Cloud::new(json!({}));
        cloud.refusal = Some((kind, "403: exceeded quota"));
        cloud.add(workload("a", "1"));
        cloud.pass_time(600);
        assert!(message(&cloud, "a").ends_with("cannot be created: 403: exceeded quota"), "{}", message(&cloud, "a"));
        assert_eq!(cloud.world.events.iter().filter(|event| event.reason == "FailedCreate").count(), 1);
        assert!(cloud.tasks < 35, "{}", cloud.tasks);
        cloud.refusal = None;
        cloud.pass_time(30);
        assert!(message(&cloud, "a").starts_with("Waiting for the nodes"));
    }
}

#[test]
fn a_template_without_a_request_goes_with_the_quota_and_a_lost_one_is_made_again() {
    let mut cloud = Cloud::new(json!({}));
    cloud.add(workload("a", "1"));
    cloud.delete(POD_TEMPLATE, "ppt-a-nodes-1-main");
    assert_eq!((cloud.created.len(), requested_cpu(&cloud)), (1, &json!("1")));

    cloud.refusal = Some((PROVISIONING_REQUEST, "no"));
    cloud.add(workload("b", "1"));
    assert_eq!(cloud.names(POD_TEMPLATE).len(), 2);
    cloud.world.finish("b");
    cloud.pass_time(30);
    assert_eq!(cloud.names(POD_TEMPLATE), ["ppt-a-nodes-1-main"]);
}

#[test]
fn two_checks_each_have_a_request_and_both_must_pass() {
    let mut cloud = Cloud::new(json!({}));
    objects::provisioning_check("nodes-1", json!({})).into_iter().for_each(|object| cloud.add(object));
    let both = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}, {"name": "nodes-1"}]}});
    cloud.edit(CLUSTER_QUEUE, "main", json!({"spec": both}));
    cloud.add(workload("a", "1"));
    for request in ["a-nodes-1-1", "a-nodes-1"] {
        assert_eq!(cloud.world.admitted(), NONE);
        let status = json!({"conditions": [cloud.world.true_condition("Provisioned", "Provisioned")]});
        cloud.edit(PROVISIONING_REQUEST, request, json!({"status": status}));
    }
    assert_eq!((cloud.world.admitted(), cloud.created.len()), (vec!["a"], 2));
}

/// Kueue makes the same names, but never finds such a request again.
#[test]
fn a_long_name_is_cut_and_its_attempts_are_still_told_apart() {
    let mut cloud = Cloud::new(json!({"retryStrategy": {"backoffBaseSeconds": 0}}));
    let name = "w".repeat(250);
    cloud.add(workload(&name, "1"));
    cloud.answer(&name, "Failed");
    cloud.world.give_up(&name);
    cloud.run();
    cloud.answer(&name, "Provisioned");
    assert_eq!(cloud.created, ["206a8", "6a628"].map(|hash| format!("{}-{hash}", &name[..247])));
    assert_eq!(cloud.world.admitted(), [name]);
}
