//! The rules of berth's own CRDs, with no controller running.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, true_condition, with, with_spec};
use berth_testbed::{Client, Cluster, conformance, crds, racks};
use serde_json::{Value, json};

use super::assert_refused;

#[test]
fn the_rules_hold_on_the_newest_kubernetes() -> Result<()> {
    check_every_rule(&Cluster::start_api_server("crd-rules")?.admin)
}

#[test]
fn the_rules_hold_on_the_oldest_kubernetes() -> Result<()> {
    check_every_rule(&Cluster::start_oldest_api_server("crd-rules-oldest")?.admin)
}

fn check_every_rule(admin: &Client) -> Result<()> {
    crds::install(admin, &crds::own())?;
    queues_and_flavors_that_kueue_would_refuse_are_refused(admin)?;
    a_flavors_label_keys_are_checked_as_a_nodes_are(admin)?;
    a_topology_and_its_flavor_keep_their_nodes(admin)?;
    a_workload_keeps_what_it_was_admitted_with_but_its_reclaimable_count_may_fall(admin)?;
    only_the_placement_of_an_admission_may_change(admin)?;
    every_recorded_queue_is_accepted(admin)?;
    the_largest_queue_and_admission_are_within_the_cost_limit(admin)
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn group(resources: &[&str], flavor: &str, quota: Value) -> Value {
    let each = |name| with(json!({"name": name, "nominalQuota": 4}), quota.clone());
    json!({"coveredResources": resources, "flavors": [{"name": flavor, "resources": resources.iter().map(each).collect::<Value>()}]})
}

fn queues_and_flavors_that_kueue_would_refuse_are_refused(admin: &Client) -> Result<()> {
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
        (in_cohort(cpu(json!({"lendingLimit": 5}))), "must not exceed nominalQuota"),
        (in_cohort(cpu(json!({"nominalQuota": "1G", "lendingLimit": "1Gi"}))), "must not exceed nominalQuota"),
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

fn a_flavors_label_keys_are_checked_as_a_nodes_are(admin: &Client) -> Result<()> {
    let long = |prefix: usize, name: usize| format!("{}/{}", "p".repeat(prefix), "n".repeat(name));
    let valid = ["a", "A_b.c-9", "nvidia.com/gpu.product", &long(253, 63)];
    let invalid = ["", "a b", "-a", "a.", "/a", "a/", "a/b/c", "A/b", "a..b/c", "a\n", &long(254, 1), &long(1, 64)];
    for key in valid.iter().chain(&invalid) {
        let labels = json!({*key: "value"});
        let node = with(objects::named("v1", "Node", "", "node"), json!({"metadata": {"labels": labels}}));
        assert_eq!(admin.dry_run_create(&node).is_ok(), valid.contains(key), "{key:?}");
        let flavor = admin.dry_run_create(&objects::flavor("flavor", json!({"nodeLabels": labels})));
        match valid.contains(key) {
            true => drop(flavor?),
            false => assert_refused(flavor, "valid label key"),
        }
    }
    Ok(())
}

fn a_topology_and_its_flavor_keep_their_nodes(admin: &Client) -> Result<()> {
    let levels =
        |labels: &[&str]| json!({"levels": labels.iter().map(|it| json!({"nodeLabel": it})).collect::<Value>()});
    let many: Vec<_> = (0..17).map(|level| format!("level-{level}")).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    for version in [KUEUE, KUEUE_V1BETA1] {
        let create = |kind, spec| admin.dry_run_create(&with_spec(version, kind, "", "new", spec));
        create("Topology", levels(&many[..16]))?;
        for (labels, words) in [
            (&[][..], "at least 1"),
            (&many, "at most 16"),
            (&["a", "b", "a"], "the same nodeLabel"),
            (&[racks::HOSTNAME, "a"], "only be the last level"),
        ] {
            assert_refused(create("Topology", levels(labels)), words);
        }
        assert_refused(create("ResourceFlavor", json!({"topologyName": "hall"})), "at least one entry in nodeLabels");
    }

    let [topology, flavor] = racks::topology_and_flavor("hall");
    assert_refused(admin.create(&topology)?.patch(spec(levels(&["a"]))), "cannot be changed");
    let flavor = admin.create(&flavor)?;
    for change in [
        json!({"topologyName": "other"}),
        json!({"topologyName": null}),
        json!({"nodeLabels": {"a": "b"}}),
        json!({"tolerations": null}),
    ] {
        assert_refused(flavor.patch(spec(change)), "cannot");
    }
    flavor.patch(spec(json!({"nodeTaints": [{"key": "a", "effect": "NoSchedule"}]})))?;
    let plain = admin.create(&objects::flavor("plain", json!({})))?;
    plain.patch(spec(json!({"nodeLabels": {"a": "b"}, "topologyName": "hall"}))).map(drop)
}

fn only_the_placement_of_an_admission_may_change(admin: &Client) -> Result<()> {
    let workload = admin.create(&objects::workload("default", "placed", "1"))?;
    let admit = |flavor: &str, host: &str| {
        let slice = json!({"domainCount": 1, "valuesPerLevel": [{"universal": host}], "podCounts": {"universal": 1}});
        let given = json!({
            "name": "main", "count": 1, "flavors": {"cpu": flavor}, "resourceUsage": {"cpu": "1"},
            "topologyAssignment": {"levels": [racks::HOSTNAME], "slices": [slice]},
        });
        let conditions = ["QuotaReserved", "Admitted"].map(|it| true_condition(it, it, 0));
        workload.patch_status(
            json!({"admission": {"clusterQueue": "a", "podSetAssignments": [given]}, "conditions": conditions}),
        )
    };
    admit("hall", "first")?;
    assert_eq!(racks::placed_hosts(&admit("hall", "second")?), ["second"]);
    assert_refused(admit("plain", "second"), "not changed");
    Ok(())
}

fn a_workload_keeps_what_it_was_admitted_with_but_its_reclaimable_count_may_fall(admin: &Client) -> Result<()> {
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
    for memory in [json!("1Gi"), json!(4)] {
        let mut uneven = admission("main", "3");
        uneven["admission"]["podSetAssignments"][0]["resourceUsage"]["memory"] = memory;
        assert_refused(workload.patch_status(uneven), "divide evenly");
    }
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
fn every_recorded_queue_is_accepted(admin: &Client) -> Result<()> {
    for case in [conformance::cases("admission")?, conformance::cases("fair-sharing")?].iter().flatten() {
        let mut queues = case.setting().into_iter().filter(|it| it["kind"] == "ClusterQueue" || it["kind"] == "Cohort");
        queues.try_for_each(|queue| admin.dry_run_create(&queue).map(drop))?;
    }
    Ok(())
}

/// The API server also limits what the rules cost when they run, which its estimate for a CRD does not prove.
fn the_largest_queue_and_admission_are_within_the_cost_limit(admin: &Client) -> Result<()> {
    let amount = format!("{:0>32}", 3);
    let groups = (0..16).map(|group| {
        let resources: Vec<_> = (0..16).map(|resource| format!("example.com/r-{group}-{resource}")).collect();
        let quota = |name| json!({"name": name, "nominalQuota": amount, "lendingLimit": amount});
        let quotas: Value = resources.iter().map(quota).collect();
        let flavors = (0..16).map(|flavor| json!({"name": format!("f-{group}-{flavor}"), "resources": quotas}));
        json!({"coveredResources": resources, "flavors": flavors.collect::<Value>()})
    });
    let queue = json!({"cohortName": "all", "resourceGroups": groups.collect::<Value>()});
    admin.dry_run_create(&with_spec(KUEUE, "ClusterQueue", "", "largest", queue))?;

    let usage: Value = (0..256).map(|resource| (format!("example.com/r-{resource}"), amount.clone())).collect();
    let given = (0..18).map(|set| json!({"name": format!("set-{set}"), "count": 3, "resourceUsage": usage}));
    let admission = json!({"clusterQueue": "largest", "podSetAssignments": given.collect::<Value>()});
    admin.create(&objects::workload("default", "largest", "1"))?.patch_status(json!({"admission": admission})).map(drop)
}
