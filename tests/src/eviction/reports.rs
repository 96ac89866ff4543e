//! Tests of the problems that users reported of Karmada, and of its known defects, on both kinds of binding. Each
//! binding is stored before the controller starts, and never touched again.

use anyhow::Result;
use berth_testbed::objects::{binding, eviction_task, now, true_condition, with};
use berth_testbed::{Release, crds, wait_until};
use serde_json::{Value, json};

use super::{evicted_clusters, tasks};
use crate::api_server;

struct Case {
    name: &'static str,
    object: Value,
    status: Value,
    /// The clusters whose tasks remain: first under the safe assessment, then under the upstream one.
    remaining: [&'static [&'static str]; 2],
    /// The reason of the Event that the safe assessment gives.
    event: &'static str,
}

fn task(cluster: &str, age: i64, patch: Value) -> Value {
    with(with(eviction_task(cluster), json!({"creationTimestamp": now(-age)})), patch)
}

fn cases() -> Vec<Case> {
    const KEPT: &[&str] = &["a"];
    const GONE: &[&str] = &[];
    const LOST: &str = "EvictedWithoutReplacement";
    const RELEASED: &str = "EvictWorkloadFromClusterSucceed";
    let spec = |tasks: Value, clusters: Value| json!({"spec": {"gracefulEvictionTasks": tasks, "clusters": clusters}});
    let aged = |age, clusters| spec(json!([task("a", age, json!({}))]), clusters);
    let acked = |items: Value| json!({"schedulerObservedGeneration": 1, "aggregatedStatus": items});
    let healthy = |name, status| json!({"clusterName": name, "health": "Healthy", "status": status});
    let serving = |name, count: u32| healthy(name, json!({"availableReplicas": count}));
    let b = |replicas: u32| json!([{"name": "b", "replicas": replicas}]);
    let b_and_c = || json!([{"name": "b", "replicas": 2}, {"name": "c", "replicas": 1}]);
    let no_fit =
        || json!({"conditions": [with(true_condition("Scheduled", "NoClusterFit", 0), json!({"status": "False"}))]});
    let (short, own_period) =
        (task("a", 301, json!({"gracePeriodSeconds": 300})), task("a", 60, json!({"gracePeriodSeconds": 30})));
    let stateful = task("a", 601, json!({"purgeMode": "Directly", "preservedLabelState": {"checkpoint": "7"}}));
    let components =
        || json!({"spec": {"components": [{"name": "manager", "replicas": 1}, {"name": "worker", "replicas": 2}]}});
    let hold = json!({"metadata": {"annotations": {"berth.dev/hold-without-replacement": "1h"}}});
    let pair = |tasks| spec(tasks, b(1));
    let case = |name, object, status, remaining, event| Case { name, object, status, remaining, event };
    vec![
        case(
            "still-starting",
            aged(1, b_and_c()),
            acked(json!([serving("b", 1), serving("c", 1)])),
            [KEPT, GONE],
            "AwaitingReplicas",
        ),
        case(
            "all-started",
            aged(1, b_and_c()),
            acked(json!([serving("b", 2), serving("c", 1)])),
            [GONE, GONE],
            RELEASED,
        ),
        case(
            "zero-left-out",
            aged(1, b(4)),
            acked(json!([healthy("b", json!({"replicas": 4}))])),
            [KEPT, GONE],
            "AwaitingReplicas",
        ),
        case("never-started", aged(601, b(4)), acked(json!([serving("b", 2)])), [GONE, GONE], LOST),
        case(
            "unacknowledged",
            aged(1, b(1)),
            json!({"aggregatedStatus": [serving("b", 1)]}),
            [KEPT, KEPT],
            "AwaitingScheduler",
        ),
        case("no-target", aged(1, json!([])), acked(json!([])), [KEPT, GONE], "NoTargetCluster"),
        case("no-fit", aged(1, json!([])), no_fit(), [KEPT, KEPT], "NoTargetCluster"),
        case("no-fit-expired", aged(601, json!([])), no_fit(), [GONE, GONE], LOST),
        case(
            "only-copy",
            aged(601, json!([])),
            with(no_fit(), json!({"aggregatedStatus": [serving("a", 2)]})),
            [KEPT, GONE],
            "OnlyCopyKept",
        ),
        case(
            "autoscaled",
            aged(601, b(4)),
            acked(json!([healthy("b", json!({"replicas": 2, "availableReplicas": 2}))])),
            [GONE, GONE],
            RELEASED,
        ),
        case("no-fit-held", with(aged(601, json!([])), hold.clone()), no_fit(), [KEPT, GONE], "HeldWithoutReplacement"),
        case("hold-ended", with(aged(4201, json!([])), hold), no_fit(), [GONE, GONE], LOST),
        case("expires-by-timer", aged(590, json!([])), json!({}), [GONE, GONE], LOST),
        case(
            "own-period-first",
            pair(json!([own_period, task("z", 60, json!({}))])),
            acked(json!([])),
            [&["z"], &["z"]],
            LOST,
        ),
        case(
            "own-period-last",
            pair(json!([task("z", 60, json!({})), own_period])),
            acked(json!([])),
            [&["z"], &["z"]],
            LOST,
        ),
        case(
            "timer-of-the-second",
            pair(json!([task("a", 0, json!({"gracePeriodSeconds": 3600})), task("z", 590, json!({}))])),
            json!({}),
            [KEPT, KEPT],
            LOST,
        ),
        case("scheduler-has-tried", pair(json!([short])), no_fit(), [GONE, GONE], LOST),
        case("stateful", pair(json!([stateful])), acked(json!([])), [GONE, GONE], LOST),
        case("components", with(aged(1, json!([])), components()), acked(json!([])), [KEPT, GONE], "NoTargetCluster"),
        case(
            "suppressed",
            pair(json!([task("a", 9999, json!({"suppressDeletion": true}))])),
            acked(json!([serving("b", 1)])),
            [KEPT, KEPT],
            "AwaitingConfirmation",
        ),
    ]
}

fn run(name: &str, flag: &str, column: usize) -> Result<()> {
    let cluster = api_server(name, &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, "team")?);
    let mut stored = Vec::new();
    for namespace in ["team", ""] {
        for case in cases() {
            let handle = admin.create(&with(binding(namespace, case.name, json!([])), case.object.clone()))?;
            stored.push((handle.patch_status(case.status.clone())?, handle, case));
        }
    }
    let replica = release.start("berth-eviction", &[flag])?;
    for (_, handle, case) in &stored {
        handle.wait("its tasks", |binding| evicted_clusters(binding) == case.remaining[column])?;
    }
    for (before, handle, case) in &stored {
        if column == 0 {
            handle.wait_event(case.event)?;
        }
        let after = handle.get()?;
        assert_eq!(evicted_clusters(&after), case.remaining[column], "{}", case.name);
        assert!(tasks(&after).iter().all(|task| tasks(before).contains(task)), "{}", case.name);
    }
    if column == 0 {
        let lost = stored.iter().filter(|(.., case)| case.event == "EvictedWithoutReplacement").count();
        assert_eq!(replica.metric("berth_eviction_expired_without_replacement_total", &[])?, lost as f64);
    } else {
        assert!(admin.list("v1", "Event", "")?.iter().all(|event| event["reason"] != "EvictedWithoutReplacement"));
    }

    // These are stored last, because the extra minute for the scheduler would run out during the checks above.
    for namespace in ["team", ""] {
        let unseen =
            admin.create(&binding(namespace, "unseen", json!([task("a", 6, json!({"gracePeriodSeconds": 5}))])))?;
        if column == 0 {
            assert!(unseen.wait_event("AwaitingScheduler")?["message"].to_string().contains("Its deadline has passed"));
            assert_eq!(evicted_clusters(&unseen.patch_status(json!({"schedulerObservedGeneration": 1}))?), ["a"]);
        }
        wait_until("its release", || Ok(tasks(&unseen.get()?).is_empty()))?;
    }
    Ok(())
}

#[test]
fn by_default_the_old_copy_stays_until_the_new_one_serves() -> Result<()> {
    run("evict-safe", "--hold-limit=24h", 0)
}

#[test]
fn the_upstream_assessment_decides_as_karmada_does() -> Result<()> {
    run("evict-upstream", "--assessment=upstream", 1)
}
