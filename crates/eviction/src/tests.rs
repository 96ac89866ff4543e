//! Times are in seconds, and the timeout is 600.

use serde_json::Value;

use super::*;

const TIMEOUT: SignedDuration = SignedDuration::from_secs(600);
const TICK: SignedDuration = SignedDuration::from_nanos(1);

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn task(cluster: &str, stamped: i64, period: Option<i32>) -> Value {
    json!({"fromCluster": cluster, "creationTimestamp": at(stamped).to_string(), "gracePeriodSeconds": period})
}

/// An acknowledged binding whose one target is unhealthy, before `edit`.
fn binding(tasks: Value, edit: impl FnOnce(&mut Value)) -> Option<Evictions> {
    let mut binding = json!({
        "metadata": {"generation": 3},
        "spec": {"clusters": [{"name": "new"}], "gracefulEvictionTasks": tasks},
        "status": {"schedulerObservedGeneration": 3, "aggregatedStatus": [{"clusterName": "new", "health": "Unhealthy"}]},
    });
    edit(&mut binding);
    Evictions::of(serde_json::from_value(binding).unwrap())
}

fn unhealthy(tasks: Value) -> Evictions {
    binding(tasks, |_| {}).unwrap()
}

fn heal(binding: &mut Value) {
    binding["status"]["aggregatedStatus"][0]["health"] = json!("Healthy");
}

fn verdicts(evictions: &Evictions, now: Timestamp) -> Vec<Verdict> {
    evictions.assess(TIMEOUT, now).verdicts
}

fn awaiting(deadline: i64) -> Verdict {
    Verdict::AwaitReplacement { deadline: at(deadline) }
}

fn new_tasks(tasks: Value) -> Option<Change> {
    Some(Change::Merge(json!({"spec": {"gracefulEvictionTasks": tasks}})))
}

#[test]
fn an_unset_time_is_stamped_before_anything_else() {
    for unset in [json!(null), json!("0001-01-01T00:00:00Z")] {
        let tasks = json!([{"fromCluster": "a", "creationTimestamp": unset, "suppressDeletion": false}]);
        let evictions = binding(tasks, heal).unwrap();
        let stamped = json!([{"fromCluster": "a", "creationTimestamp": at(0).to_string(), "suppressDeletion": false}]);
        assert_eq!(evictions.assess(TIMEOUT, at(0) + SignedDuration::from_millis(900)).change(), new_tasks(stamped));
    }
}

#[test]
fn suppression_outranks_time_and_health() {
    for (suppress, now, expected) in
        [(true, 9999, Verdict::AwaitConfirmation), (false, 0, Verdict::Release(Cause::Confirmed))]
    {
        let mut task = task("a", 0, Some(5));
        task["suppressDeletion"] = json!(suppress);
        let evictions = binding(json!([task]), |binding| {
            if suppress {
                heal(binding);
            }
        })
        .unwrap();
        let assessment = evictions.assess(TIMEOUT, at(now));
        assert_eq!((assessment.wake_at(), assessment.verdicts), (None, vec![expected]));
    }
}

#[test]
fn a_task_expires_strictly_after_its_deadline_and_a_timer_covers_the_gap() {
    let evictions = unhealthy(json!([task("a", 0, None)]));
    assert_eq!(verdicts(&evictions, at(10)), [awaiting(600)]);
    let on_the_deadline = evictions.assess(TIMEOUT, at(600));
    assert_eq!((on_the_deadline.change(), on_the_deadline.wake_at()), (None, Some(at(600) + TICK)));
    assert_eq!(evictions.assess(TIMEOUT, at(600) + TICK).change(), new_tasks(json!(null)));
}

#[test]
fn one_tasks_period_never_applies_to_another() {
    for (first, now, wake) in
        [(task("a", 0, Some(3600)), 0, 600), (task("a", 100, Some(60)), 100, 160), (task("a", 0, Some(30)), 60, 600)]
    {
        for tasks in [json!([first, task("b", 0, None)]), json!([task("b", 0, None), first])] {
            let evictions = unhealthy(tasks);
            let assessment = evictions.assess(TIMEOUT, at(now));
            assert!(assessment.verdicts().any(|judged| judged == ("b", awaiting(600))));
            assert_eq!(assessment.wake_at(), Some(at(wake) + TICK));
        }
    }
}

#[test]
fn health_releases_only_when_acknowledged_and_complete() {
    let verdict = |edit: fn(&mut Value)| {
        let edited = binding(json!([task("a", 0, None)]), |binding| {
            heal(binding);
            edit(binding);
        });
        verdicts(&edited.unwrap(), at(1))[0]
    };
    assert_eq!(verdict(|_| {}), Verdict::Release(Cause::Replaced));
    assert_eq!(verdict(|binding| binding["status"]["schedulerObservedGeneration"] = json!(2)), awaiting(600));
    assert_eq!(
        verdict(|binding| binding["spec"]["clusters"] = json!([{"name": "new"}, {"name": "silent"}])),
        awaiting(600)
    );
    assert_eq!(
        verdict(|binding| {
            binding["status"]["aggregatedStatus"] =
                json!([{"clusterName": "new", "health": "Unknown"}, {"clusterName": "new", "health": "Healthy"}]);
        }),
        awaiting(600)
    );
}

#[test]
fn expiry_needs_no_acknowledgement() {
    let tasks = json!([task("a", 0, None), task("b", 601, Some(-1))]);
    let evictions = binding(tasks, |binding| binding["status"] = json!({})).unwrap();
    assert_eq!(verdicts(&evictions, at(601)), [Verdict::Release(Cause::Expired); 2]);
}

#[test]
fn kept_tasks_keep_their_order_and_every_field() {
    let kept = |cluster| json!({"fromCluster": cluster, "creationTimestamp": "2027-01-15T10:00:00+02:00", "future": {"x": [1]}});
    let evictions = unhealthy(json!([kept("z"), task("gone", -700, None), kept("a")]));
    assert_eq!(evictions.assess(TIMEOUT, at(0)).change(), new_tasks(json!([kept("z"), kept("a")])));
}

#[test]
fn an_unreadable_stamp_is_neither_replaced_nor_expired() {
    let evictions = unhealthy(json!([{"fromCluster": "a", "creationTimestamp": "9999-12-31T23:59:59Z"}]));
    let assessment = evictions.assess(TIMEOUT, at(0));
    assert_eq!((assessment.change(), assessment.verdicts), (None, vec![Verdict::Untimed]));
}

#[test]
fn bindings_without_work_leave_no_record() {
    assert!(binding(json!([]), |_| {}).is_none());
    let deleting = |binding: &mut Value| binding["metadata"]["deletionTimestamp"] = json!(at(0).to_string());
    assert!(binding(json!([task("a", 0, None)]), deleting).is_none());
}
