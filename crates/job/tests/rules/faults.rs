//! Requests that never end, and a view that has died.

use berth_api::pod::Pod;
use jiff::SignedDuration;

use crate::*;

#[test]
fn a_namespace_whose_requests_hang_does_not_stall_another() {
    let job_in = |namespace: &str, name: &str, pods| {
        let metadata = json!({"namespace": namespace, "name": name, "uid": name});
        seen_job(&with(job(json!({"tasks": [task("w", pods)]})), json!({"metadata": metadata})))
    };
    let mut engine = engine(Scheduler::Default);
    (0..60).for_each(|number| engine.receive(job_in("hanging", &format!("job-{number}"), 10)));
    assert_eq!(engine.step(NOW).len(), 128);

    engine.receive(job_in("healthy", "run", 20));
    let mut made = 0;
    while let actions = engine.step(NOW)
        && !actions.is_empty()
    {
        for Action { namespace, request, handle, .. } in actions {
            assert_eq!(namespace, "healthy");
            made += usize::from(matches!(request, Request::Create { .. }));
            engine.complete(handle, Outcome::Stored, None, NOW);
        }
    }
    assert_eq!(made, 20);
}

#[test]
fn a_timeout_needs_a_live_view_and_is_dropped_once_the_pod_is_seen_to_run() {
    let spec =
        json!({"tasks": [task("w", 1)], "policies": [{"event": "PodPending", "action": "AbortJob", "timeout": "1m"}]});
    let pod =
        with(made(spec.clone()).pods.remove(0), json!({"metadata": {"creationTimestamp": "2027-01-15T07:00:00Z"}}));
    let seen_pod =
        |phase| Input::Pod(Box::new(decoded::<Pod>(&with(pod.clone(), json!({"status": {"phase": phase}}))).into()));
    let mut engine = engine(Scheduler::Default);
    [seen_job(&job(spec)), seen_pod("Pending")].into_iter().for_each(|input| engine.receive(input));
    let [abort] = <[Action; 1]>::try_from(engine.step(NOW)).unwrap();
    assert_eq!((abort.needs_live_view, &abort.decisions[..]), (true, &["abort"][..]));
    engine.complete(abort.handle, Outcome::Refused, None, NOW);

    engine.receive(seen_pod("Running"));
    let [report] = <[Action; 1]>::try_from(engine.step(NOW + SignedDuration::from_secs(1))).unwrap();
    let Request::Write(write) = &report.request else { unreachable!("{report:?}") };
    assert!(matches!(&write.change, Change::MergeStatus(status) if status["state"]["phase"] == "Running"));
    assert!(!report.needs_live_view);
}
