//! What the commands say of one queue, in which each test puts its own few objects.

use berth_api::batch::CRON_JOB;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD_PRIORITY_CLASS};

use super::*;

#[test]
fn two_workloads_of_a_message_are_named_by_their_jobs() {
    let mut elsewhere = merged(asking("web", 1, None), &json!({"metadata": {"name": "job-web-1"}}));
    elsewhere["metadata"]["namespace"] = json!("shop");
    let snapshot =
        cluster_with(&[merged(asking("llm", 1, None), &json!({"metadata": {"name": "job-llm-1"}})), elsewhere]);
    let names = crate::job_names::JobNames { snapshot: &snapshot, namespace: &"team".into() };
    assert_eq!(
        names.in_message(
            "A Workload waits: Workload team/job-llm-1 (UID 7) and Workload shop/job-web-1, not Workload team/x."
        ),
        "A Workload waits: job/llm and job/web (namespace shop), not Workload team/x."
    );
}

/// A queue of 4 CPUs and 4 GPUs, with more objects.
fn one_queue(annotations: &Value, more: &[Value]) -> Snapshot {
    let quotas = json!([{"name": "cpu", "nominalQuota": 4}, {"name": "nvidia.com/gpu", "nominalQuota": 4}]);
    let group =
        json!({"coveredResources": ["cpu", "nvidia.com/gpu"], "flavors": [{"name": "all", "resources": quotas}]});
    let queue =
        json!({"metadata": {"annotations": annotations}, "spec": {"namespaceSelector": {}, "resourceGroups": [group]}});
    let mut objects = vec![
        object(RESOURCE_FLAVOR, "all", &json!({})),
        object(CLUSTER_QUEUE, "gpus", &queue),
        object(LOCAL_QUEUE, "main", &json!({"spec": {"clusterQueue": "gpus"}})),
    ];
    objects.extend_from_slice(more);
    let mut snapshot = Snapshot::default();
    apply(&mut snapshot, Base::Files, &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    admission::assume_namespaces(&mut snapshot, std::iter::empty());
    snapshot
}

/// The Workload of a Job of the same name, which needs as many CPUs as GPUs.
fn asking(name: &str, size: u32, limit: Option<u32>) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {"cpu": size, "nvidia.com/gpu": size}}});
    let set = json!({"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}});
    let spec = json!({"queueName": "main", "maximumExecutionTimeSeconds": limit, "podSets": [set]});
    merged(object(WORKLOAD, name, &json!({"spec": spec})), &owned_by(JOB, name))
}

/// The same, admitted ten minutes ago.
fn holding(name: &str, size: u32, limit: Option<u32>) -> Value {
    let conditions = ["QuotaReserved", "Admitted"]
        .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": "2026-01-01T11:50:00Z"}));
    let assignment = json!({
        "name": "main",
        "flavors": {"cpu": "all", "nvidia.com/gpu": "all"},
        "resourceUsage": {"cpu": size, "nvidia.com/gpu": size},
    });
    let admission = json!({"clusterQueue": "gpus", "podSetAssignments": [assignment]});
    merged(asking(name, size, limit), &json!({"status": {"conditions": conditions, "admission": admission}}))
}

#[test]
fn why_and_get_give_a_start_time_or_the_missing_limit() {
    let waiting = [holding("first", 3, Some(3600)), asking("large", 4, None), asking("last", 2, None)];
    let snapshot = one_queue(&json!({"berth.dev/backfill": "true"}), &waiting);
    let large = json!(explained(&snapshot, WORKLOAD, "team", "large"));
    assert_eq!(large["startsBy"], "2026-01-01T12:50:00Z");
    assert_eq!(large["startAssumes"], json!(["no Workload of higher priority arrives", "jobs stop on time"]));
    assert_why(
        &snapshot,
        WORKLOAD,
        "large",
        &["Short of nvidia.com/gpu: ", "(in 50m)", "job/first: 3 cpu"],
        "priority-class",
    );
    let last = json!(explained(&snapshot, WORKLOAD, "team", "last"));
    assert_eq!((&last["startsBy"], &last["withoutLimit"][0]["workload"]), (&Value::Null, &json!("large")));
    assert_eq!(last["noStartTime"], "job/large is in its way, and has no maximum execution time");

    let waits = crate::waits::Waits::of(&snapshot, Some(Settings::default()), now());
    let seen = ["large", "last"].map(|name| waits.of_workload(&Key::new("team", name)).unwrap());
    assert_eq!(seen.map(|wait| wait.place.as_ref().unwrap().position), [1, 2]);
    let expected = [crate::waits::Start::By(now() + SignedDuration::from_mins(50)), crate::waits::Start::Open];
    assert!(seen.map(|wait| wait.start) == expected);
}

#[test]
fn a_higher_priority_is_advised_only_where_a_class_would_help() {
    let class = |name, value| object(WORKLOAD_PRIORITY_CLASS, name, &json!({"value": value}));
    let urgent = merged(asking("urgent", 4, None), &json!({"spec": {"priority": 50}}));
    let mut objects = vec![holding("first", 3, None), urgent, asking("plain", 4, None), class("some", 50)];
    assert_why(&one_queue(&json!({}), &objects), WORKLOAD, "plain", &["place 2 of 2"], "priority-class");
    objects.extend([class("high", 60), class("top", 90)]);
    let snapshot = one_queue(&json!({}), &objects);
    assert_why(&snapshot, WORKLOAD, "plain", &["to 60, with the label kueue.x-k8s.io/priority-class=high"], "=top");
    assert_why(&snapshot, WORKLOAD, "urgent", &["place 1 of 2"], "priority-class");
}

#[test]
fn the_last_stop_is_the_latest_eviction_with_its_time() {
    let condition = |r#type, reason, message, time| json!({"type": r#type, "status": "True", "reason": reason, "message": message, "lastTransitionTime": time});
    let conditions = [
        condition("Preempted", "InClusterQueue", "Preempted by Workload team/old (UID 1)", "2026-01-01T09:00:00Z"),
        condition("Evicted", "ClusterQueueStopped", "Its ClusterQueue is being drained", "2026-01-01T11:40:00Z"),
    ];
    let stopped = merged(asking("twice", 4, None), &json!({"status": {"conditions": conditions}}));
    let snapshot = one_queue(&json!({}), &[holding("first", 3, None), stopped]);
    assert_why(&snapshot, WORKLOAD, "twice", &["20m ago: Its ClusterQueue is being drained"], "Preempted by");
}

#[test]
fn a_queue_is_explained_by_its_counts_and_its_first_workload() {
    let waiting = [holding("first", 3, Some(3600)), asking("large", 4, None), asking("vast", 9, None)];
    let snapshot = one_queue(&json!({}), &waiting);
    let counts = "1 with quota and 2 waiting: 1 NeverFits, 1 ShortOfQuota. The first is job/large";
    assert_why(
        &snapshot,
        LOCAL_QUEUE,
        "main",
        &["localqueue/main: ShortOfQuota", counts, "(in 50m)"],
        "namespace team",
    );
    let of_cluster_queue = explained(&snapshot, CLUSTER_QUEUE, "", "gpus").page(false).render(false);
    assert!(of_cluster_queue.contains(&format!("{counts} (namespace team)")), "{of_cluster_queue}");
    let lost = object(LOCAL_QUEUE, "lost", &json!({"spec": {"clusterQueue": "none"}}));
    assert_why(
        &one_queue(&json!({}), &[lost]),
        LOCAL_QUEUE,
        "lost",
        &["QueueInactive", "none, which does not"],
        "first",
    );
}

fn cron_job(spec: &Value) -> Value {
    let job =
        json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}, "spec": {"template": template("2")}});
    merged(
        object(CRON_JOB, "nightly", &json!({"spec": {"schedule": "0 3 * * *", "jobTemplate": job}})),
        &json!({"spec": spec}),
    )
}

#[test]
fn a_cron_job_is_explained_by_its_unfinished_job_and_planned_as_its_next() {
    let mut snapshot = one_queue(&json!({}), &[holding("first", 3, None)]);
    let store = |snapshot: &mut Snapshot, kind, object: Value| {
        let object = merged(object, &json!({"metadata": {"namespace": "team"}}));
        snapshot.insert(kind, berth_api::Verbatim::new(&object.to_string()).unwrap());
    };
    store(&mut snapshot, CRON_JOB, cron_job(&json!({"concurrencyPolicy": "Forbid"})));
    assert_why(&snapshot, CRON_JOB, "nightly", &["NoJob", "0 3 * * *"], "Forbid");
    store(
        &mut snapshot,
        JOB,
        merged(object(JOB, "nightly-1", &json!({"status": {"active": 1}})), &owned_by(CRON_JOB, "nightly")),
    );
    assert_why(&snapshot, CRON_JOB, "nightly", &["cronjob/nightly: Running", "is job/nightly-1", "is Forbid"], "0 3");

    let overlay = apply(&mut snapshot, Base::Cluster, &cron_job(&json!({})).to_string());
    let plan = json!(Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap());
    let change = &plan["changes"][0];
    assert_eq!([&change["action"], &change["name"], &change["reason"]], ["Wait", "nightly-next", "ShortOfQuota"]);
}

#[test]
fn a_plan_that_cuts_quota_says_who_is_over_it() {
    let mut snapshot = one_queue(&json!({}), &[holding("first", 3, None)]);
    let mut queue: Value = snapshot.of(CLUSTER_QUEUE).next().unwrap().read().unwrap();
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][1]["nominalQuota"] = json!(1);
    let overlay = apply(&mut snapshot, Base::Cluster, &queue.to_string());
    let plan = json!(Plan::of(&mut snapshot, &overlay, Settings::default(), now()).unwrap());
    let message = "It uses 3 nvidia.com/gpu of flavor all, and admits no more of that until 2 is free. These go on \
                   running: job/first (namespace team)";
    assert_eq!(plan["changes"].as_array().unwrap().iter().map(|it| &it["message"]).collect::<Vec<_>>(), [message]);
}

#[test]
fn a_dry_run_policy_says_what_it_would_do() {
    let policy = json!({"spec": {"dryRun": true, "afterSucceeded": "1h"}});
    let complete = json!({"type": "Complete", "status": "True", "lastTransitionTime": "2026-01-01T11:30:00Z"});
    let done =
        object(JOB, "done", &json!({"status": {"conditions": [complete], "completionTime": "2026-01-01T11:30:00Z"}}));
    let snapshot = one_queue(&json!({}), &[object(berth_api::cleanup::CLEANUP_POLICY, "trial", &policy), done]);
    assert_why(&snapshot, JOB, "done", &["DryRun", "Without that", "2026-01-01T12:30:00Z"], "never");
    let listed = get::Listing::of(&snapshot, &get::ListQuery::default(), now()).page(false).render(false);
    assert!(listed.contains("dry run: in 30m"), "{listed}");
}

#[test]
fn a_clean_up_time_is_unknown_unless_the_policies_of_its_namespace_are_known() {
    let complete = json!({"type": "Complete", "status": "True", "lastTransitionTime": "2026-01-01T11:30:00Z"});
    let done =
        object(JOB, "done", &json!({"status": {"conditions": [complete], "completionTime": "2026-01-01T11:30:00Z"}}));
    let (kind, scope) = (berth_api::cleanup::CLEANUP_POLICY, |deletes| CleanerScope { deletes, ignored_kinds: vec![] });
    for (answer, reason, column) in [
        (None, "PoliciesNotVisible", "unknown"),
        (Some(("shop", true)), "PoliciesNotVisible", "unknown"),
        (Some(("team", true)), "NoTTL", "never"),
        (Some(("team", false)), "OutOfScope", "never"),
    ] {
        let mut snapshot = one_queue(&json!({}), std::slice::from_ref(&done));
        snapshot.failed_lists.push(FailedList { kind, namespace: "".into(), cause: "listing is forbidden".into() });
        snapshot.tenant.clean_up = answer.map(|(namespace, deletes)| (namespace.into(), vec![scope(deletes)]));
        assert_eq!(json!(explained(&snapshot, JOB, "team", "done"))["reason"], reason);
        let listed = get::Listing::of(&snapshot, &get::ListQuery::default(), now()).page(false).render(false);
        assert!(listed.contains(column), "{listed}");
    }
}

#[test]
fn quota_is_cut_down_to_a_namespace_and_a_resource() {
    let snapshot = one_queue(&json!({"berth.dev/backfill": "yes"}), &[holding("first", 3, None)]);
    let shown = |namespace: &str, resource: &str| {
        let (namespace, resources) = (Some(namespace.into()), vec![resource.into()]);
        let overview =
            crate::quota::overview(&snapshot, &crate::quota::Selection { name: None, namespace, resources }, now());
        overview.map(|it| it.page(false).render(false)).unwrap_or_else(|error| error.to_string())
    };
    let own = shown("team", "nvidia.com/gpu");
    assert!(own.contains("nvidia.com/gpu") && !own.contains("cpu") && own.contains(r#"backfill is "yes""#), "{own}");
    assert_eq!(shown("shop", "cpu"), "");
    assert_eq!(shown("team", "gpu"), r#"no queue has quota for "gpu", only for cpu, nvidia.com/gpu"#);
}

#[test]
fn a_time_limit_is_told_before_it_is_reached_and_after() {
    let message = "Deactivated: it has run for its maximum of 60 s";
    let evicted = json!({"type": "Evicted", "status": "True", "reason": "Deactivated", "message": message});
    let stopped =
        merged(asking("late", 1, Some(60)), &json!({"spec": {"active": false}, "status": {"conditions": [evicted]}}));
    let mut snapshot = one_queue(&json!({}), &[holding("first", 3, Some(3600)), stopped]);
    assert_why(&snapshot, WORKLOAD, "first", &["is stopped, at 2026-01-01T12:50:00Z"], "Starts by");
    assert_why(&snapshot, WORKLOAD, "late", &[&format!("\n{message}\n"), "with a longer"], "spec.active");
    snapshot.failed_lists.push(FailedList { kind: CLUSTER_QUEUE, namespace: "".into(), cause: "forbidden".into() });
    let behind = "Behind in the queue: ClusterQueue gpus keeps quota for Workload team/large, which comes first";
    let unreserved = json!({"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": behind});
    let waiting = merged(asking("long", 1, None), &json!({"status": {"conditions": [unreserved]}}));
    apply(&mut snapshot, Base::Files, &waiting.to_string());
    assert_why(&snapshot, WORKLOAD, "long", &["BehindInQueue", "declare a short"], "backfill=true");
}
