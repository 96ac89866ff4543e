//! Each command, run by somebody who has only a RoleBinding to `view` or `edit`. It needs a cluster in which the tenant API
//! is registered, so the test of the visibility API and the end-to-end test call it.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth_testbed::objects::{self, KUEUE, is_true, named, with, with_spec};
use berth_testbed::{Cluster, Handle, wait_for, wait_until};
use serde_json::{Value, json};

use super::{each, plugin};
use crate::assert_refused;

const OWN: &str = "tenant";
/// The other namespace. Its name is in those of its jobs, queues and variables too, and no answer may hold it.
const RIVAL: &str = "rival";
const BERTH: &str = "berth.dev/v1alpha1";
const API: &str = "/apis/tenant.berth.dev/v1alpha1/namespaces";

/// Somebody with one role in the namespace, and all that they have been told.
struct Tenant<'a> {
    cluster: &'a Cluster,
    kubeconfig: PathBuf,
    told: RefCell<String>,
}

impl<'a> Tenant<'a> {
    fn with_role(cluster: &'a Cluster, role: &str) -> Result<Self> {
        cluster.admin.create(&named("v1", "ServiceAccount", OWN, role))?;
        let (cluster_role, account) = (format!("--clusterrole={role}"), format!("--serviceaccount={OWN}:{role}"));
        cluster.run("kubectl", &["create", "rolebinding", role, "-n", OWN, &cluster_role, &account])?;
        let kubeconfig = cluster.account_kubeconfig(&format!("{OWN}-{role}"), OWN, role)?;
        let tenant = Self { cluster, kubeconfig, told: RefCell::default() };
        wait_until("the tenant API", || Ok(tenant.raw(&format!("{OWN}/namespacereports/quota")).is_ok()))?;
        Ok(tenant)
    }

    fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig.display());
        let output = self.cluster.run("kubectl", &[&[kubeconfig.as_str()], arguments].concat())?;
        self.told.borrow_mut().push_str(&output);
        Ok(output)
    }

    fn raw(&self, path: &str) -> Result<String> {
        self.kubectl(&["get", "--raw", &format!("{API}/{path}")])
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = plugin(&self.kubeconfig, &[arguments, &["-n", OWN]].concat())?.output()?;
        let (printed, warned) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        self.told.borrow_mut().extend([printed.as_str(), &warned]);
        ensure!(output.status.success(), "{warned}");
        Ok(printed)
    }

    /// Waits for a command's JSON to satisfy `is_final`, and returns that with its text.
    fn await_answer(&self, arguments: &[&str], is_final: impl Fn(&Value) -> bool) -> Result<(Value, String)> {
        let answer = wait_for(&arguments.join(" "), || {
            let answer: Value = serde_json::from_str(&self.run(&[arguments, &["-o", "json"]].concat())?)?;
            Ok(is_final(&answer).then_some(answer))
        })?;
        Ok((answer, self.run(arguments)?))
    }
}

/// A queued Job that a real node and a simulated one both run. It lasts unless it is to succeed.
fn job(namespace: &str, name: &str, cpu: &str, run: &str) -> Value {
    let mut job = objects::queued_job(namespace, name, cpu, run);
    job["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = json!("3600");
    let pod = &mut job["spec"]["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = json!(1);
    pod["containers"][0]["command"] = json!(["sh", "-c", if run == "succeed" { "true" } else { "sleep 3600" }]);
    pod["containers"][0]["env"] = json!([{"name": "TOKEN", "value": format!("secret-of-{namespace}")}]);
    job
}

/// Makes two namespaces that share a ClusterQueue, and a third queue in its cohort. Returns what is to be deleted.
fn create_teams(cluster: &Cluster) -> Result<Vec<Handle>> {
    let spec = json!({"spec": {"cohortName": "tenants", "preemption": {"withinClusterQueue": "LowerPriority"}}});
    let budget = |namespace: &str| {
        let queue = json!({"namespace": namespace, "name": "main"});
        let spec = json!({"localQueue": queue, "resource": "cpu", "hours": "100", "period": "Total"});
        with_spec(BERTH, "Budget", "", &format!("{namespace}-hours"), spec)
    };
    let policy = |name: &str, namespaces: &[&str]| {
        let selector = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        // The priority puts it above any policy that the cluster has already.
        let spec =
            json!({"afterSucceeded": "2h", "priority": 1, "namespaceSelector": {"matchExpressions": [selector]}});
        with_spec(BERTH, "CleanupPolicy", "", name, spec)
    };
    let all = [
        objects::namespace(OWN),
        objects::namespace(RIVAL),
        objects::flavor("tenants", json!({})),
        with(objects::cluster_queue("together", &[("tenants", "40m")]), spec.clone()),
        with(objects::cluster_queue("rival-queue", &[("tenants", "0")]), spec),
        objects::local_queue(OWN, "main", "together"),
        objects::local_queue(OWN, "second", "together"),
        objects::local_queue(RIVAL, "main", "together"),
        with(named(KUEUE, "WorkloadPriorityClass", "", "pressing"), json!({"value": 10})),
        budget(OWN),
        budget(RIVAL),
        policy("two-hours", &[OWN, RIVAL]),
        policy("rival-only", &[RIVAL]),
    ];
    all.iter().map(|object| cluster.admin.create(object)).collect()
}

pub(crate) fn a_tenant_sees_its_own_work_and_nothing_of_others(cluster: &Cluster) -> Result<()> {
    let (admin, created) = (&cluster.admin, create_teams(cluster)?);
    admin.create(&job(OWN, "done", "10m", "succeed"))?.wait("it to complete", |it| is_true(it, "Complete"))?;
    let start = |job: Value| admin.create(&job)?.wait("it to start", |it| it["spec"]["suspend"] == false);
    start(job(OWN, "small", "10m", "ready"))?;
    start(job(RIVAL, "rival-running", "30m", "ready"))?;
    admin.create(&job(RIVAL, "rival-waiting", "40m", "ready"))?;
    wait_until("its Workload", || Ok(admin.list(KUEUE, "Workload", RIVAL)?.len() == 2))?;
    let (viewer, editor) = (Tenant::with_role(cluster, "view")?, Tenant::with_role(cluster, "edit")?);
    admin.create(&job(OWN, "late", "20m", "ready"))?;

    for tenant in [&viewer, &editor] {
        learns_of_its_waits(tenant)?;
        learns_of_quota_usage_and_clean_up(tenant)?;
        plans_its_files(tenant)?;
        assert_refused(tenant.raw(&format!("{RIVAL}/namespacereports/waits")), "(Forbidden)");
        assert_refused(tenant.raw(&format!("{OWN}/namespacereports/all")), "the reports are waits");
    }

    // The other team preempts the tenant, and only an administrator learns with which job.
    let urgent = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "pressing"}}});
    start(with(job(RIVAL, "rival-urgent", "40m", "ready"), urgent))?;
    let (why, _) = viewer.await_answer(&["why", "job/small"], |it| it["place"].is_object())?;
    assert!(why["lastStop"]["message"].to_string().contains("by a Workload of another namespace"), "{why}");
    let why = super::ask(&cluster.kubeconfig(), &["why", "job/small", "-n", OWN])?;
    assert!(why["lastStop"]["message"].to_string().contains("by job/rival-urgent (namespace rival)"), "{why}");

    assert_refused(viewer.run(&["stop", "job/late"]), "orbidden");
    steers_its_job(&editor)?;

    for report in ["waits", "quota", "usage", "clean-up", "submission"] {
        viewer.raw(&format!("{OWN}/namespacereports/{report}"))?;
    }
    viewer.kubectl(&["get", "workloads,localqueues,jobs,events", "-n", OWN, "-o", "json"])?;
    for told in [viewer.told.take(), editor.told.take()] {
        assert_eq!(told.lines().find(|line| line.contains(RIVAL)), None);
    }
    created.iter().try_for_each(Handle::delete)
}

fn learns_of_its_waits(tenant: &Tenant) -> Result<()> {
    let (why, text) = tenant.await_answer(&["why", "job/late"], |it| it["place"]["waiting"] == 2)?;
    assert_eq!((&why["reason"], &why["shortfalls"][0]["missing"]), (&json!("ShortOfQuota"), &json!("20m")));
    assert!(why["startsBy"].is_string() && why["warnings"] == json!([]), "{why}");
    assert!(text.contains("job/small: 10m cpu") && text.contains("1 in another namespace: 30m cpu"), "{text}");
    let late = |list: &Value| list["items"].as_array()?.iter().find(|it| it["name"] == "late").cloned();
    let (list, _) =
        tenant.await_answer(&["get", "jobs"], |it| late(it).is_some_and(|it| it["startsBy"].is_string()))?;
    assert_eq!(list["warnings"], json!([]));
    assert!(tenant.run(&["why", "localqueue/main"])?.contains("The first is job/late"));
    assert!(tenant.run(&["tree", "job/late"])?.contains("workload/job-late"));
    Ok(())
}

fn learns_of_quota_usage_and_clean_up(tenant: &Tenant) -> Result<()> {
    let (quota, text) = tenant.await_answer(&["quota"], |it| it["headroom"][0]["used"] == "10m")?;
    assert_eq!([&quota["roots"][0]["resources"][0]["used"], &quota["headroom"][0]["free"]], ["40m", "0"]);
    assert_eq!((each(&quota["budgets"], "name"), &quota["warnings"]), (vec!["tenant-hours"], &json!([])));
    assert!(text.contains("FREE NOW") && text.contains('█'), "{text}");
    let (usage, _) = tenant.await_answer(&["usage"], |it| it["rows"][0].is_object())?;
    assert_eq!(usage["rows"][0]["namespace"], OWN);
    let (why, _) = tenant.await_answer(&["why", "job/done"], |it| it["reason"] == "AwaitingTTL")?;
    assert_eq!((&why["cleanUp"]["policy"], &why["warnings"]), (&json!("two-hours"), &json!([])));
    Ok(())
}

fn plans_its_files(tenant: &Tenant) -> Result<()> {
    let urgent = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "pressing"}}});
    let plan = |jobs: &[Value]| {
        let file = tenant.cluster.scratch().join("tenant-plan.json");
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": jobs}).to_string())?;
        let (plan, _) = tenant.await_answer(&["plan", "-f", &file.to_string_lossy()], |_| true)?;
        let rows = each(&plan["changes"], "action").into_iter().zip(each(&plan["changes"], "name"));
        anyhow::Ok((rows.map(|(action, name)| format!("{action} {name}")).collect::<Vec<_>>(), plan))
    };
    let (rows, plan_of_new) =
        plan(&[with(job(OWN, "new", "40m", "ready"), urgent.clone()), job(OWN, "vast", "9", "ready")])?;
    assert_eq!(rows, ["Preempt small", "Admit new", "Wait vast"]);
    assert!(each(&plan_of_new["changes"], "message")[0].starts_with("Preempted by job/new "), "{plan_of_new}");
    assert_eq!(plan_of_new["preemptedInOtherNamespaces"], json!({"count": 1, "resources": {"cpu": "30m"}}));
    let (rows, _) = plan(&[with(job(OWN, "late", "20m", "ready"), urgent)])?;
    assert!(rows.contains(&"Admit late".into()), "{rows:?}");
    Ok(())
}

fn steers_its_job(tenant: &Tenant) -> Result<()> {
    let shows = |field: &str, value: Value| {
        tenant.await_answer(&["get", "job/late"], |it| it["items"][0][field] == value).map(drop)
    };
    tenant.run(&["stop", "job/late"])?;
    shows("reason", json!("Held"))?;
    tenant.run(&["set", "queue", "job/late", "second"])?;
    shows("queue", json!("second"))?;
    tenant.run(&["set", "priority", "job/late", "pressing"])?;
    shows("priority", json!(10))?;
    tenant.run(&["resume", "job/late"])?;
    shows("place", json!(1))
}
