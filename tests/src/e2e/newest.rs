//! The whole life of a release, on the newest Kubernetes and Helm.

use anyhow::Result;
use berth_testbed::objects::{self, named, with};
use berth_testbed::{Cluster, Prometheus, Versions, crds, wait_until, workspace};
use serde_json::json;

use super::installation::{Installation, start_node};
use super::{SYSTEM, TEAM, gated_pods, monitoring, upgrade, work};
use crate::plugin::tenant::a_tenant_sees_its_own_work_and_nothing_of_others;

/// Two replicas of each controller.
const PODS: usize = 8;

#[test]
#[ignore = "needs root and the image, so `cargo xtask e2e` runs it"]
fn the_chart_installs_works_is_monitored_upgrades_and_uninstalls() -> Result<()> {
    // This CRD belongs to another installation, so the chart must leave it as it is.
    let theirs = crds::schemaless("bus.volcano.sh/v1alpha1", "Command");
    let node = start_node("e2e-newest", Versions::Newest, std::slice::from_ref(&theirs))?;
    let (cluster, admin) = (&node.cluster, &node.cluster.admin);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    admin.create(&with(objects::namespace(SYSTEM), restricted))?;
    let values = "job.enabled=true,quota.ledgerInterval=1s,crds.karmada=true,networkPolicy.enabled=true,monitoring.dashboard=true";
    let installation = Installation::install(cluster, values)?;
    installation.await_ready(PODS)?;
    assert_eq!(admin.handle(&theirs).get()?["metadata"]["generation"], 1);
    // Each pod is scraped twice, as happens where both its annotations and the ServiceMonitor are followed.
    let prometheus = start_prometheus(cluster, &[("pods", None), ("services", None)])?;

    work::create_queues(admin)?;
    work::a_job_runs_and_is_cleaned_up(admin)?;
    work::the_pods_of_a_volcano_job_reach_each_other(admin)?;
    work::preempted_jobs_get_sigterm_and_run_again(cluster)?;
    gated_pods::servers_and_a_pod_group_share_a_queue(admin)?;
    let lasting = work::start_lasting_pod(admin)?;
    monitoring::check(&prometheus, admin)?;
    drop(prometheus);
    a_tenant_sees_its_own_work_and_nothing_of_others(cluster)?;

    installation.await_ready(PODS)?;
    // A user of the cluster's choice, as OpenShift assigns it, in place of the image's.
    let changes =
        "--set=metrics.secure=true,podSecurityContext.runAsUser=12345,quota.config.waitForPodsReady.timeout=1h";
    let variable = "--set-string=job.extraEnv[0].name=BERTH_KUBE_API_QPS,job.extraEnv[0].value=500";
    upgrade::under_load(&installation, &[changes, variable])?;
    let now = admin.handle(&lasting).get()?;
    assert_eq!(now["status"]["containerStatuses"], lasting["status"]["containerStatuses"], "running work was touched");
    assert!(now["metadata"]["deletionTimestamp"].is_null());
    installation.await_ready(PODS)?;
    only_the_bound_account_may_scrape(cluster)?;
    installation.remove()
}

fn start_prometheus(cluster: &Cluster, jobs: &[(&str, Option<&str>)]) -> Result<Prometheus> {
    Prometheus::start(cluster, &workspace().join("deploy/chart/monitoring/alerts.yaml"), jobs)
}

/// Scrapes every pod with the token of an account that is bound to the chart's role, with a tenant's, and with none.
fn only_the_bound_account_may_scrape(cluster: &Cluster) -> Result<()> {
    cluster.admin.create(&named("v1", "ServiceAccount", "default", "prometheus"))?;
    let binding = ["--clusterrole=prod-berth-metrics-reader", "--serviceaccount=default:prometheus"];
    cluster.run("kubectl", &[&["create", "clusterrolebinding", "scrapes"], &binding[..]].concat())?;
    let (bound, tenant) = (cluster.account_token("default", "prometheus")?, cluster.account_token(TEAM, "default")?);
    let prometheus =
        start_prometheus(cluster, &[("bound", Some(&bound)), ("tenant", Some(&tenant)), ("anonymous", None)])?;
    wait_until("the bound account's scrapes", || {
        Ok(prometheus.query(r#"berth_build_info{job="bound"}"#)?.len() == PODS)
    })?;
    for (job, code) in [("tenant", "403"), ("anonymous", "401")] {
        let is_refused = |error: &&String| error.contains(&format!("HTTP status {code}"));
        wait_until(&format!("{code} for {job}"), || {
            Ok(prometheus.scrape_errors(job)?.iter().filter(is_refused).count() == PODS)
        })?;
    }
    assert!(prometheus.query(r#"berth_build_info{job!="bound"}"#)?.is_empty());
    Ok(())
}
