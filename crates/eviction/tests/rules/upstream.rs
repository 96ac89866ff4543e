//! Tests of the rules that berth shares with Karmada.

use berth_core::write::Change;
use berth_eviction_rules::ReleaseCause;

use crate::*;

fn binding(tasks: Value, edit: impl FnOnce(&mut Value)) -> Option<Evictions> {
    binding_under(UPSTREAM, tasks, edit)
}

fn unhealthy(tasks: Value) -> Evictions {
    binding(tasks, |_| {}).unwrap()
}

fn change(evictions: &Evictions, now: Timestamp) -> Option<Change> {
    edit(evictions, now).map(|edit| edit.change)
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
        assert_eq!(change(&evictions, at(0) + SignedDuration::from_millis(900)), new_tasks(stamped));
    }
}

#[test]
fn suppression_outranks_time_and_health() {
    for (suppress, now, expected) in [
        (true, 9999, TaskDecision::Keep(KeepReason::Confirmation)),
        (false, 0, TaskDecision::Release(ReleaseCause::Confirmed)),
    ] {
        let mut task = task("a", 0, Some(5));
        task["suppressDeletion"] = json!(suppress);
        let evictions = binding(json!([task]), |binding| {
            if suppress {
                heal(binding);
            }
        })
        .unwrap();
        let assessment = evictions.assess(at(now));
        assert_eq!((assessment.wake_at(), decisions(&evictions, at(now))), (None, vec![expected]));
    }
}

#[test]
fn a_task_expires_strictly_after_its_deadline_and_a_timer_covers_the_gap() {
    let evictions = unhealthy(json!([task("a", 0, None)]));
    assert_eq!(decisions(&evictions, at(10)), [awaiting(600)]);
    let on_the_deadline = evictions.assess(at(600));
    assert_eq!((change(&evictions, at(600)), on_the_deadline.wake_at()), (None, Some(at(600) + TICK)));
    assert_eq!(change(&evictions, at(600) + TICK), new_tasks(json!(null)));
}

#[test]
fn one_tasks_period_never_applies_to_another() {
    for (first, now, wake) in
        [(task("a", 0, Some(3600)), 0, 600), (task("a", 100, Some(60)), 100, 160), (task("a", 0, Some(30)), 60, 600)]
    {
        for tasks in [json!([first, task("b", 0, None)]), json!([task("b", 0, None), first])] {
            let evictions = unhealthy(tasks);
            let assessment = evictions.assess(at(now));
            assert!(
                assessment.decisions().any(|(task, decision)| task.from_cluster == "b" && decision == awaiting(600))
            );
            assert_eq!(assessment.wake_at(), Some(at(wake) + TICK));
        }
    }
}

#[test]
fn health_releases_only_when_acknowledged_and_complete() {
    let decision = |edit: fn(&mut Value)| {
        let edited = binding(json!([task("a", 0, None)]), |binding| {
            heal(binding);
            edit(binding);
        });
        decisions(&edited.unwrap(), at(1))[0]
    };
    assert_eq!(decision(|_| {}), TaskDecision::Release(ReleaseCause::Replaced));
    assert_eq!(decision(|binding| binding["status"]["schedulerObservedGeneration"] = json!(2)), awaiting(600));
    assert_eq!(
        decision(|binding| binding["spec"]["clusters"] = json!([{"name": "new"}, {"name": "silent"}])),
        awaiting(600)
    );
    assert_eq!(
        decision(|binding| {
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
    assert_eq!(decisions(&evictions, at(601)), [TaskDecision::Release(ReleaseCause::Expired); 2]);
}

#[test]
fn kept_tasks_keep_their_order_and_every_field() {
    let kept = |cluster| json!({"fromCluster": cluster, "creationTimestamp": "2027-01-15T10:00:00+02:00", "future": {"x": [1]}});
    let evictions = unhealthy(json!([kept("z"), task("gone", -700, None), kept("a")]));
    assert_eq!(change(&evictions, at(0)), new_tasks(json!([kept("z"), kept("a")])));
}

#[test]
fn an_unreadable_stamp_is_neither_replaced_nor_expired() {
    let evictions = unhealthy(json!([{"fromCluster": "a", "creationTimestamp": "9999-12-31T23:59:59Z"}]));
    assert_eq!(
        (change(&evictions, at(0)), decisions(&evictions, at(0))),
        (None, vec![TaskDecision::Keep(KeepReason::InvalidTimestamp)])
    );
}

#[test]
fn a_binding_without_tasks_leaves_no_record_and_one_being_deleted_is_left_alone() {
    assert!(binding(json!([]), |_| {}).is_none());
    let deleting = |binding: &mut Value| binding["metadata"]["deletionTimestamp"] = json!(at(0).to_string());
    assert_eq!(change(&binding(json!([task("a", 0, None)]), deleting).unwrap(), at(9999)), None);
}
