use anyhow::Result;
use berth_testbed::objects::{self, binding, eviction_task, named, now, scheduled, with};
use berth_testbed::{Cluster, Release, crds};
use serde_json::json;

use super::{await_stamps, tasks};
use crate::api_server;

#[test]
fn it_runs_in_the_host_cluster_and_keeps_everything_on_the_karmada_server() -> Result<()> {
    let (host, karmada) =
        (Cluster::start_api_server("evict-host")?, api_server("evict-karmada", &crds::under_test()?)?);
    karmada.admin.create(&objects::namespace("karmada-system"))?;
    let no_others = ["ttl.enabled=false", "quota.enabled=false"];
    for object in Release::render(
        "berth",
        &[
            &no_others[..],
            &["eviction.enabled=false,crds.berth=false,aggregateRoles=false", "eviction.karmada.renderRbac=true"],
        ]
        .concat(),
    )? {
        karmada.admin.create(&object)?;
    }
    let own = ["eviction.karmada.kubeconfigSecret=karmada", "eviction.extraArgs={--hold-without-replacement}"];
    let release = Release::install_with(&host, "berth", &[no_others, own].concat())?;
    let kubeconfig =
        std::fs::read_to_string(karmada.account_kubeconfig("berth", "karmada-system", "berth-eviction")?)?;
    host.admin
        .create(&with(named("v1", "Secret", "berth", "karmada"), json!({"stringData": {"kubeconfig": kubeconfig}})))?;
    let _replica = release.start("berth-eviction", &[])?;

    for namespace in ["default", ""] {
        let expired = with(eviction_task("b"), json!({"creationTimestamp": now(-700)}));
        let web = karmada.admin.create(&binding(namespace, "web", json!([eviction_task("a"), expired])))?;
        web.wait_event("HeldWithoutReplacement")?;
        web.patch_status(scheduled(&await_stamps(&web)?, "Healthy"))?;
        web.wait("release", |binding| tasks(binding).is_empty())?;
        web.wait_event("EvictWorkloadFromClusterSucceed")?;
    }
    assert!(karmada.admin.handle(&objects::lease("karmada-system", "berth-eviction")).find()?.is_some());
    for (api_version, kind) in
        [("coordination.k8s.io/v1", "Lease"), ("v1", "Event"), ("rbac.authorization.k8s.io/v1", "Role")]
    {
        assert!(host.admin.list(api_version, kind, "berth")?.is_empty(), "{kind}");
    }
    Ok(())
}
