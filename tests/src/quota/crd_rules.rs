//! The rules of berth's own CRDs, with no controller running.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, true_condition, with, with_spec};
use berth_testbed::{Client, Cluster, conformance, crds};
use serde_json::{Value, json};

use super::{api_server, assert_refused};

fn admin() -> Result<&'static Client> {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| api_server("crd-rules", &crds::own()));
    CLUSTER.as_ref().map(|cluster| &cluster.admin).map_err(|error| anyhow!("{error:#}"))
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn group(resources: &[&str], flavor: &str, quota: Value) -> Value {
    let each = |name| with(json!({"name": name, "nominalQuota": 4}), quota.clone());
    json!({"coveredResources": resources, "flavors": [{"name": flavor, "resources": resources.iter().map(each).collect::<Value>()}]})
}

#[test]
fn queues_and_flavors_that_kueue_would_refuse_are_refused() -> Result<()> {
    let admin = admin()?;
    let cpu = |quota| json!({"resourceGroups": [group(&["cpu"], "a", quota)]});
    let two = |other| json!({"resourceGroups": [group(&["cpu"], "a", json!({})), other]});
    let in_cohort = |spec| with(spec, json!({"cohortName": "all"}));
    let queue = with_spec(KUEUE, "ClusterQueue", "", "queue", cpu(json!({})));
    admin.dry_run_create(&with(
        queue.clone(),
        spec(in_cohort(cpu(json!({"lendingLimit": "4000m", "borrowingLimit": "1e3"})))),
    ))?;
    for (invalid_part, words) in [
        (cpu(json!({"nominalQuota": -1})), "nominalQuota"),
        (cpu(json!({"nominalQuota": "-1"})), "nominalQuota"),
        (cpu(json!({"nominalQuota": "4 cores"})), "nominalQuota"),
        (cpu(json!({"borrowingLimit": 1})), "need cohortName"),
        (in_cohort(cpu(json!({"lendingLimit": "4001m"}))), "must not exceed nominalQuota"),
        (cpu(json!({"name": "memory"})), "must list the coveredResources"),
        (two(group(&["cpu"], "b", json!({}))), "covered by only one group"),
        (two(group(&["memory"], "a", json!({}))), "in only one group"),
        (json!({"cohortName": "Not/Valid"}), "cohortName"),
        (json!({"fairSharing": {"weight": "1n"}}), "more than 1n"),
        (json!({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}), "needs a reclaimWithinCohort"),
        (json!({"flavorFungibility": {"preference": "BorrowingOverPreemption"}}), "preference needs"),
        (json!({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "need values"),
        (json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c", "onFlavors": ["b"]}]}}), "onFlavors"),
    ] {
        assert_refused(admin.dry_run_create(&with(queue.clone(), spec(invalid_part))), words);
    }
    let taint = json!({"key": "spot", "effect": "NoSchedule"});
    let both = json!({"admissionChecks": ["a"], "admissionChecksStrategy": {"admissionChecks": [{"name": "b"}]}});
    for (version, kind, invalid_part, words) in [
        (KUEUE_V1BETA1, "ClusterQueue", cpu(json!({"lendingLimit": 1})), "need cohort"),
        (KUEUE_V1BETA1, "ClusterQueue", both, "set either"),
        (KUEUE, "Cohort", cpu(json!({"lendingLimit": 1})), "need parentName"),
        (KUEUE, "ResourceFlavor", json!({"nodeLabels": {"a b": "c"}}), "valid label key"),
        (KUEUE, "ResourceFlavor", json!({"nodeTaints": [taint, taint]}), "same key and effect"),
        (KUEUE, "ResourceFlavor", json!({"tolerations": [{"value": "x"}]}), "must be Exists"),
    ] {
        assert_refused(admin.dry_run_create(&with_spec(version, kind, "", "flawed", invalid_part)), words);
    }

    let local_queue = admin.create(&objects::local_queue("default", "main", "a"))?;
    assert_refused(local_queue.patch(spec(json!({"clusterQueue": "b"}))), "cannot be changed");
    let check = admin.create(&with_spec(KUEUE, "AdmissionCheck", "", "check", json!({"controllerName": "a"})))?;
    assert_refused(check.patch(spec(json!({"controllerName": "b"}))), "cannot be changed");
    Ok(())
}

#[test]
fn a_workload_keeps_what_it_was_admitted_with_but_its_reclaimable_count_may_fall() -> Result<()> {
    let admin = admin()?;
    let set =
        |count: u32, cpu| json!({"name": "main", "count": count, "template": objects::pod_template(cpu, "ready")});
    let sets = |sets: &[Value]| spec(json!({"podSets": sets}));
    let valid = with(objects::workload("default", "workload", "1"), sets(&[set(3, "1")]));
    let least = |name| with(set(3, "1"), json!({"name": name, "minCount": 1}));
    let pods = json!({"template": {"spec": {"containers": [{"name": "a", "resources": {"requests": {"pods": 1}}}]}}});
    for (invalid_part, words) in [
        (sets(&[set(3, "-1")]), "requests.cpu"),
        (sets(&[with(set(3, "1"), pods)]), "counted by the queue"),
        (sets(&[with(set(3, "1"), json!({"minCount": 4}))]), "must not exceed count"),
        (sets(&[least("a"), least("b")]), "at most one pod set"),
        (
            spec(json!({"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "a"}})),
            "needs priority",
        ),
    ] {
        assert_refused(admin.dry_run_create(&with(valid.clone(), invalid_part)), words);
    }

    let workload = admin.create(&valid)?;
    let admission = |name: &str, cpu: &str| {
        let given = json!({"name": name, "count": 3, "flavors": {"cpu": "a"}, "resourceUsage": {"cpu": cpu}});
        let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0));
        json!({"admission": {"clusterQueue": "a", "podSetAssignments": [given]}, "conditions": conditions})
    };
    let reclaimable = |count: u32| json!({"reclaimablePods": [{"name": "main", "count": count}]});
    assert_refused(workload.patch_status(admission("other", "3")), "one assignment for each pod set");
    assert_refused(workload.patch_status(admission("main", "1")), "divide evenly");
    workload.patch_status(admission("main", "3"))?;
    assert_refused(workload.patch_status(admission("main", "6")), "not changed");
    assert_refused(workload.patch_status(reclaimable(4)), "not exceed its count");
    let class = json!({"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "a"});
    for (change, words) in [
        (sets(&[set(4, "1")]), "podSets cannot change"),
        (sets(&[set(3, "2")]), "podSets cannot change"),
        (
            sets(&[with(set(3, "1"), json!({"template": {"spec": {"nodeSelector": {"a": "b"}}}}))]),
            "podSets cannot change",
        ),
        (spec(json!({"queueName": "other"})), "queueName cannot change"),
        (spec(json!({"maximumExecutionTimeSeconds": 5})), "maximumExecutionTimeSeconds cannot change"),
        (spec(json!({"priority": 1, "priorityClassRef": class})), "priorityClassRef can change only"),
    ] {
        assert_refused(workload.patch(change), words);
    }
    [2, 0].into_iter().try_for_each(|count| workload.patch_status(reclaimable(count)).map(drop))?;

    let check = |set: &str, value: &str| {
        let updates = [json!({"name": set, "labels": {"a": value}})];
        json!({"admissionChecks": [{"name": "c", "state": "Ready", "message": "", "lastTransitionTime": objects::now(0), "podSetUpdates": updates}]})
    };
    assert_refused(workload.patch_status(check("other", "1")), "must name a pod set");
    workload.patch_status(check("main", "1"))?;
    assert_refused(workload.patch_status(check("main", "2")), "cannot change while the check is Ready");

    workload.patch_status(json!({"admission": null, "conditions": []}))?;
    workload.patch(with(sets(&[set(4, "2")]), spec(json!({"queueName": "other"})))).map(drop)
}

/// Kueue's own webhooks let each of these through.
#[test]
fn every_recorded_queue_is_accepted() -> Result<()> {
    let admin = admin()?;
    for case in [conformance::cases("admission")?, conformance::cases("fair-sharing")?].iter().flatten() {
        let mut queues = case.setting().into_iter().filter(|it| it["kind"] == "ClusterQueue" || it["kind"] == "Cohort");
        queues.try_for_each(|queue| admin.dry_run_create(&queue).map(drop))?;
    }
    Ok(())
}
