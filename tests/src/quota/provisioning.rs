//! ProvisioningRequests, with a simulated autoscaler whose CRD is installed late.

use anyhow::Result;
use berth_testbed::autoscaler::{Autoscaler, FAILING_ATTEMPTS, RACK_DETAIL};
use berth_testbed::objects::{self, condition, with};
use berth_testbed::racks::{self, RACK, in_one_rack, placed_hosts};
use berth_testbed::{Cluster, Handle, Release, crds, wait_until};
use serde_json::{Value, json};

use super::{Team, await_running, await_true};
use crate::plugin::ask;

const NAME: &str = "grown";
const AUTOSCALING: &str = "autoscaling.x-k8s.io/v1";

fn await_inactive(object: &Handle, reason: &str) -> Result<Value> {
    object.wait(reason, |it| condition(it, "Active")["reason"] == reason)
}

#[test]
fn a_job_runs_on_the_nodes_that_were_requested_for_it() -> Result<()> {
    let cluster = Cluster::start("provisioning")?;
    let admin = &cluster.admin;
    let (_replica, proxy) = Release::install(&cluster, "berth-system")?.start_behind_proxy("berth-quota", &[])?;
    let lists_of =
        |plural: &str| proxy.reads().iter().filter(|read| read.uri.contains(&format!("/{plural}?limit="))).count();

    let [topology, flavor] = racks::topology_and_flavor(NAME);
    let strategy = json!({"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": NAME}]}}});
    admin.create(&objects::namespace(NAME))?;
    admin.create(&topology)?;
    let team = Team {
        name: NAME,
        admin: admin.clone(),
        flavor: admin.create(&flavor)?,
        queue: admin.create(&with(objects::cluster_queue(NAME, &[(NAME, "100")]), strategy))?,
        local_queue: admin.create(&objects::local_queue(NAME, "main", NAME))?,
    };
    await_inactive(&team.queue, "AdmissionCheckNotFound")?;
    assert_eq!(["podtemplates", "provisioningrequests", "provisioningrequestconfigs"].map(lists_of), [0; 3]);

    let updates = json!({"nodeSelector": [{"key": RACK, "valueFromProvisioningClassDetail": RACK_DETAIL}]});
    let spec = json!({"retryStrategy": {"backoffBaseSeconds": 0}, "podSetUpdates": updates});
    let [check_object, config] = objects::provisioning_check(NAME, spec);
    let check = admin.create(&check_object)?;
    await_inactive(&check, "BadParametersRef")?;
    let defaulted = json!({"backoffBaseSeconds": 0, "backoffLimitCount": 3, "backoffMaxSeconds": 1800});
    assert_eq!(admin.create_and_read(&config)?["spec"]["retryStrategy"], defaulted);
    await_inactive(&check, "ProvisioningRequestNotServed")?;
    crds::install(admin, &crds::of_autoscaler()?)?;

    let annotations = json!({format!("provreq.kueue.x-k8s.io/{FAILING_ATTEMPTS}"): "1"});
    let spec =
        json!({"parallelism": 2, "completions": 2, "template": in_one_rack(objects::pod_template("40", "ready"))});
    let (job, workload) = team.job("train", "40", json!({"metadata": {"annotations": annotations}, "spec": spec}))?;
    let awaited = format!("Waiting for the nodes of ProvisioningRequest {}-{NAME}-1", workload.name());
    workload.wait("its request", |it| it["status"]["admissionChecks"][0]["message"] == awaited)?;
    let why = ask(&cluster.kubeconfig(), &["why", "-n", NAME, "job/train"])?;
    assert!(why.to_string().contains(&awaited), "{why}");

    let _autoscaler = Autoscaler::start(admin)?;
    await_running(&job)?;
    let (stored, second) = (await_true(&workload, "PodsReady")?, format!("{}-{NAME}-2", workload.name()));
    for pod in team.pods("train")? {
        assert_eq!(pod["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"], second);
        assert!(placed_hosts(&stored).iter().any(|host| pod["spec"]["nodeName"] == *host), "{pod}");
    }
    let template = admin.handle(&objects::named("v1", "PodTemplate", NAME, &format!("ppt-{second}-main")));
    template.wait("its request to own it", |it| it["metadata"]["ownerReferences"][0]["name"] == second)?;
    workload.wait_event("ProvisioningRequestCreated")?;

    // The next admission starts afresh, although two field managers have written to the check's state.
    admin.handle(&config).patch(json!({"spec": {"managedResources": ["example.com/gpu"]}}))?;
    workload.patch(json!({"spec": {"active": false}}))?;
    wait_until("the request to go", || Ok(admin.list(AUTOSCALING, "ProvisioningRequest", NAME)?.is_empty()))?;
    workload.wait("its quota to go", |it| it["status"]["admission"].is_null())?;
    workload.patch(json!({"spec": {"active": true}}))?;
    let state = await_true(&workload, "Admitted")?["status"]["admissionChecks"][0].take();
    assert_eq!((&state["podSetUpdates"][0], &state["retryCount"]), (&Value::Null, &Value::Null));

    // The watches end with the last check, so the next one lists again.
    let lists = lists_of("podtemplates");
    check.delete()?;
    team.queue.patch(json!({"spec": {"admissionChecksStrategy": null}}))?;
    check.wait_gone()?;
    team.queue.patch(json!({"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": NAME}]}}}))?;
    await_inactive(&team.queue, "AdmissionCheckNotFound")?;
    await_true(&admin.create(&check_object)?, "Active")?;
    assert!(lists_of("podtemplates") > lists);
    Ok(())
}
