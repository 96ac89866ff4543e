//! Tables of lifecycle policies, Commands and completion rules.
//!
//! The expected values are Volcano's, apart from the differences that docs/volcano.md lists.

use berth_core::write::Severity;

use crate::cluster::Cluster;
use crate::*;

const ALL_PODS: &str = "m-0 w-0 w-1 w-2 w-3";
const EVENTS: [&str; 6] = ["PodFailed", "PodEvicted", "PodPending", "TaskCompleted", "TaskFailed", "Unknown"];

fn on(event: &str, action: &str) -> Value {
    json!({"event": event, "action": action})
}

fn on_exit(code: i32, action: &str) -> Value {
    json!({"exitCode": code, "action": action})
}

fn after_a_minute(policy: Value) -> Value {
    with(policy, json!({"timeout": "1m"}))
}

/// A master `m` of one pod, and workers `w` in two partitions of two.
fn spec(worker_policies: &[Value], job_policies: &[Value]) -> Value {
    let partitions = json!({"totalPartitions": 2, "partitionSize": 2});
    let workers = with(task("w", 4), json!({"partitionPolicy": partitions, "policies": worker_policies}));
    json!({"tasks": [task("m", 1), workers], "policies": job_policies})
}

/// A policy that `raise` sets off. One for PodPending needs a timeout.
fn policy_for(event: &str, action: &str) -> Value {
    if event == "PodPending" { after_a_minute(on(event, action)) } else { on(event, action) }
}

/// Starts a Job of `spec`, and makes the event happen, to `w-2` if it is a pod's.
fn raise(event: &str, spec: Value) -> Cluster {
    let mut cluster = Cluster::created(spec);
    cluster.start_all_but(if event == "PodPending" { &["w-2"] } else { &[] });
    match event {
        "PodFailed" => cluster.exit("w-2", &[1]),
        "PodEvicted" => cluster.delete_pod("w-2"),
        "PodPending" => cluster.wait(60),
        "TaskCompleted" => {
            ["w-0", "w-1", "w-3"].into_iter().for_each(|name| cluster.exit(name, &[0]));
            cluster.wait(1);
            cluster.exit("w-2", &[0]);
        }
        "TaskFailed" => cluster.patch_pod("w-2", json!({"status": {"containerStatuses": [{"restartCount": 3}]}})),
        "Unknown" => cluster.set_pod_group_phase("Unknown"),
        other => unreachable!("{other}"),
    }
    cluster.wait(1);
    cluster
}

/// The phase, `retryCount` and `version`.
fn progress(cluster: &Cluster) -> (&str, u64, u64) {
    (cluster.phase(), cluster.count("retryCount"), cluster.count("version"))
}

/// Both places that a policy for this event can have. An event of the PodGroup belongs to no task.
fn specs_with(event: &str, policy: &Value) -> Vec<Value> {
    let policies = std::slice::from_ref(policy);
    if event == "Unknown" { vec![spec(&[], policies)] } else { vec![spec(&[], policies), spec(policies, &[])] }
}

#[test]
fn an_action_that_stops_the_job_keeps_only_the_pods_that_have_ended() {
    for (event, kept) in [
        ("PodFailed", "w-2"),
        ("PodEvicted", ""),
        ("PodPending", ""),
        ("TaskCompleted", "w-0 w-1 w-2 w-3"),
        ("TaskFailed", ""),
        ("Unknown", ""),
    ] {
        for (action, while_pods_terminate, at_the_end) in [
            ("AbortJob", "Aborting", "Aborted"),
            ("TerminateJob", "Terminating", "Terminated"),
            ("CompleteJob", "Completing", "Completed"),
        ] {
            for spec in specs_with(event, &policy_for(event, action)) {
                let mut cluster = raise(event, spec.clone());
                assert_eq!(progress(&cluster), (while_pods_terminate, 0, 1), "{spec}");
                cluster.finish_deletions();
                assert_eq!((progress(&cluster), cluster.reason()), ((at_the_end, 0, 1), event), "{spec}");
                assert_eq!([cluster.pod_names(), cluster.original_pods()], [kept; 2], "{spec}");
            }
        }
    }
}

#[test]
fn a_restart_costs_one_retry_and_replaces_the_pods_in_its_scope() {
    for event in EVENTS {
        for (action, version, untouched) in [
            ("RestartJob", 1, ""),
            ("RestartTask", 0, "m-0"),
            ("RestartPartition", 0, "m-0 w-0 w-1"),
            ("RestartPod", 0, "m-0 w-0 w-1 w-3"),
        ] {
            if event == "Unknown" && action != "RestartJob" {
                continue;
            }
            for spec in specs_with(event, &policy_for(event, action)) {
                let mut cluster = raise(event, spec.clone());
                assert_eq!((progress(&cluster), cluster.reason()), (("Restarting", 1, version), event), "{spec}");
                cluster.finish_deletions();
                assert_eq!(progress(&cluster), ("Pending", 1, version), "{spec}");
                cluster.start_all_but(&[]);
                assert_eq!(progress(&cluster), ("Running", 1, version), "{spec}");
                assert_eq!([cluster.pod_names(), cluster.original_pods()], [ALL_PODS, untouched], "{spec}");
            }
        }
    }
}

#[test]
fn an_event_without_a_policy_that_applies_changes_nothing_but_replaces_an_evicted_pod() {
    for event in EVENTS {
        let other_events: Vec<_> = EVENTS.into_iter().filter(|other| *other != event).chain(["JobUpdated"]).collect();
        let master = with(task("m", 1), json!({"policies": [policy_for(event, "AbortJob")]}));
        for spec in [
            spec(&[], &[]),
            spec(&[], &[json!({"events": other_events, "action": "AbortJob"})]),
            spec(&[], &[policy_for(event, "ResumeJob")]),
            json!({"tasks": [master, task("w", 4)]}),
        ] {
            let mut cluster = raise(event, spec.clone());
            cluster.finish_deletions();
            cluster.start_all_but(&[]);
            assert_eq!(progress(&cluster), ("Running", 0, 0), "{event}: {spec}");
            let untouched = if event == "PodEvicted" { "m-0 w-0 w-1 w-3" } else { ALL_PODS };
            assert_eq!([cluster.pod_names(), cluster.original_pods()], [ALL_PODS, untouched], "{event}: {spec}");
        }
    }
}

#[test]
fn a_wildcard_or_a_list_matches_each_event_but_pod_pending_only_with_a_timeout() {
    for event in EVENTS {
        for policy in [on("*", "AbortJob"), json!({"events": EVENTS, "action": "AbortJob"})] {
            let expected = if event == "PodPending" { "Pending" } else { "Aborting" };
            assert_eq!(raise(event, spec(&[], &[policy])).phase(), expected, "{event}");
        }
    }
    assert_eq!(raise("PodPending", spec(&[], &[after_a_minute(on("*", "AbortJob"))])).phase(), "Aborting");
}

#[test]
fn the_first_policy_that_matches_wins_and_a_tasks_come_before_the_jobs() {
    let (abort, terminate) = (on("PodFailed", "AbortJob"), on("PodFailed", "TerminateJob"));
    let on_42 = on_exit(42, "CompleteJob");
    for (of_workers, of_job, pod, exit_codes, phase) in [
        (vec![&abort], vec![&terminate], "w-0", &[1][..], "Aborting"),
        (vec![&abort], vec![&terminate], "m-0", &[1], "Terminating"),
        (vec![&abort], vec![&on_42], "w-0", &[42], "Aborting"),
        (vec![&on_42], vec![&abort], "w-0", &[42], "Completing"),
        (vec![&on_42], vec![&abort], "w-0", &[41], "Aborting"),
        (vec![], vec![&abort, &on_42], "w-0", &[42], "Aborting"),
        (vec![], vec![&on_42, &abort], "w-0", &[42], "Completing"),
        (vec![], vec![&on_42], "w-0", &[0, 42], "Completing"),
        (vec![], vec![&on_42], "w-0", &[1, 42], "Completing"),
        (vec![], vec![&on_42], "w-0", &[1], "Running"),
        (vec![], vec![&on_42, &abort], "w-0", &[0], "Running"),
    ] {
        let [of_workers, of_job] = [of_workers, of_job].map(|list| Vec::from_iter(list.into_iter().cloned()));
        let mut cluster = Cluster::running(spec(&of_workers, &of_job));
        cluster.exit(pod, exit_codes);
        cluster.wait(1);
        assert_eq!(cluster.phase(), phase, "{of_workers:?} {of_job:?} {pod} {exit_codes:?}");
    }
}

#[test]
fn a_failure_is_told_from_an_eviction_by_the_pod_itself() {
    let exited = |code: i32| json!([{"state": {"terminated": {"exitCode": code}}}]);
    let failed = json!({"status": {"phase": "Failed", "containerStatuses": exited(42)}});
    let disrupted = json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    for (patch, phase) in [
        (failed.clone(), "Completing"),
        (json!({"status": {"phase": "Failed", "initContainerStatuses": exited(42)}}), "Completing"),
        (json!({"status": {"phase": "Failed"}}), "Terminating"),
        (with(failed.clone(), disrupted), "Aborting"),
        (with(failed, json!({"metadata": {"deletionTimestamp": NOW}})), "Aborting"),
    ] {
        let policies = [on_exit(42, "CompleteJob"), on("PodFailed", "TerminateJob"), on("PodEvicted", "AbortJob")];
        let mut cluster = Cluster::running(spec(&[], &policies));
        cluster.patch_pod("w-0", patch.clone());
        cluster.wait(1);
        assert_eq!(cluster.phase(), phase, "{patch}");
    }
}

#[test]
fn a_task_fails_when_the_restarts_of_its_pods_add_up_to_its_max_retry() {
    for (max_retry, restarts, phase) in
        [(0, [1, 1], "Running"), (0, [2, 1], "Aborting"), (5, [2, 2], "Running"), (5, [0, 5], "Aborting")]
    {
        let workers = with(task("w", 2), json!({"maxRetry": max_retry}));
        let mut cluster = Cluster::running(json!({"tasks": [workers], "policies": [on("TaskFailed", "AbortJob")]}));
        cluster.patch_pod("w-0", json!({"status": {"containerStatuses": [{"restartCount": restarts[0]}]}}));
        cluster.patch_pod("w-1", json!({"status": {"initContainerStatuses": [{"restartCount": restarts[1]}]}}));
        cluster.wait(1);
        assert_eq!(cluster.phase(), phase, "{max_retry} {restarts:?}");
    }
}

#[test]
fn a_timeout_delays_the_action_by_its_length() {
    for event in ["PodFailed", "PodEvicted", "TaskCompleted", "TaskFailed", "Unknown"] {
        // `raise` returns one second after the event.
        let mut cluster = raise(event, spec(&[], &[after_a_minute(on(event, "AbortJob"))]));
        cluster.wait(58);
        assert_eq!(progress(&cluster), ("Running", 0, 0), "{event}");
        cluster.wait(1);
        assert_eq!((cluster.phase(), cluster.reason()), ("Aborting", event));
    }
    let mut cluster = Cluster::created(spec(&[], &[after_a_minute(on("PodPending", "AbortJob"))]));
    cluster.wait(58);
    assert_eq!(cluster.phase(), "Pending");
    cluster.wait(1);
    assert_eq!((cluster.phase(), cluster.reason()), ("Aborting", "PodPending"));
}

#[test]
fn a_timeout_is_cancelled_by_a_running_pod_of_the_same_name_or_by_a_restart() {
    type Step = fn(&mut Cluster);
    let replace: Step = |cluster| {
        cluster.delete_pod("w-2");
        cluster.wait(1);
        cluster.finish_deletions();
    };
    let start: Step = |cluster| cluster.start_all_but(&[]);
    let restart: Step = |cluster| {
        cluster.command("RestartJob");
        cluster.finish_deletions();
    };
    for event in ["PodFailed", "PodEvicted"] {
        for (steps, phase) in [(&[replace, start][..], "Running"), (&[replace], "Aborting"), (&[restart], "Pending")] {
            let mut cluster = raise(event, spec(&[], &[after_a_minute(on(event, "AbortJob"))]));
            steps.iter().for_each(|step| step(&mut cluster));
            cluster.wait(120);
            assert_eq!(cluster.phase(), phase, "{event}");
        }
    }
    let mut cluster = Cluster::created(spec(&[], &[after_a_minute(on("PodPending", "AbortJob"))]));
    cluster.wait(50);
    start(&mut cluster);
    cluster.wait(120);
    assert_eq!(cluster.phase(), "Running");
}

/// A Job with these policies that has been brought to this phase.
fn in_phase(phase: &str, policies: &[Value]) -> Cluster {
    let spec = with(spec(&[], policies), json!({"maxRetry": if phase == "Failed" { 1 } else { 9 }}));
    let mut cluster = if phase == "Pending" { Cluster::created(spec) } else { Cluster::running(spec) };
    match phase {
        "Restarting" | "Failed" => cluster.command("RestartJob"),
        "Aborting" | "Aborted" => cluster.command("AbortJob"),
        "Terminating" | "Terminated" => cluster.command("TerminateJob"),
        "Completing" | "Completed" => cluster.command("CompleteJob"),
        _ => {}
    }
    if phase.ends_with("ed") {
        cluster.finish_deletions();
    }
    assert_eq!(cluster.phase(), phase);
    cluster
}

#[test]
fn each_command_in_each_phase() {
    const ACTIONS: [&str; 5] = ["AbortJob", "TerminateJob", "CompleteJob", "RestartJob", "ResumeJob"];
    // For each action, the phase once all deleted pods have gone, and the retries that the Command has cost.
    for (phase, expected) in [
        ("Pending", [("Aborted", 0), ("Terminated", 0), ("Completed", 0), ("Pending", 1), ("Pending", 0)]),
        ("Running", [("Aborted", 0), ("Terminated", 0), ("Completed", 0), ("Pending", 1), ("Running", 0)]),
        ("Restarting", [("Aborted", 0), ("Terminated", 0), ("Completed", 0), ("Pending", 0), ("Pending", 0)]),
        ("Aborting", [("Aborted", 0), ("Aborted", 0), ("Aborted", 0), ("Aborted", 0), ("Pending", 0)]),
        ("Aborted", [("Aborted", 0), ("Aborted", 0), ("Aborted", 0), ("Aborted", 0), ("Pending", 0)]),
        ("Terminating", [("Terminated", 0); 5]),
        ("Terminated", [("Terminated", 0); 5]),
        ("Completing", [("Completed", 0); 5]),
        ("Completed", [("Completed", 0); 5]),
        ("Failed", [("Failed", 0); 5]),
    ] {
        for (action, expected) in ACTIONS.into_iter().zip(expected) {
            let mut cluster = in_phase(phase, &[]);
            let retries_before = cluster.count("retryCount");
            cluster.command(action);
            cluster.finish_deletions();
            let actual = (cluster.phase(), cluster.count("retryCount") - retries_before);
            assert_eq!((actual, cluster.commands_left), (expected, 0), "{action} while {phase}");
            let pods = if ["Pending", "Running"].contains(&expected.0) { ALL_PODS } else { "" };
            assert_eq!(cluster.pod_names(), pods, "{action} while {phase}");
        }
    }
}

#[test]
fn a_command_that_is_no_action_on_a_whole_job_is_deleted_with_a_warning() {
    for action in ["RestartTask", "RestartPod", "RestartPartition", "Hibernate"] {
        let mut cluster = in_phase("Running", &[]);
        cluster.command(action);
        assert_eq!((progress(&cluster), cluster.commands_left), (("Running", 0, 0), 0), "{action}");
        let events: Vec<_> = cluster.events.iter().map(|event| (event.severity, event.reason.as_str())).collect();
        assert_eq!(events, [(Severity::Warning, "CommandIssued")], "{action}");
    }
}

#[test]
fn a_command_comes_before_a_policy() {
    let mut cluster = in_phase("Running", &[on("PodFailed", "TerminateJob")]);
    cluster.exit("w-0", &[1]);
    cluster.command("AbortJob");
    assert_eq!((cluster.phase(), cluster.reason()), ("Aborting", "CommandIssued"));
}

#[test]
fn a_pod_that_the_controller_has_stopped_sets_off_no_policy() {
    for (phase, action, expected) in [
        ("Pending", "TerminateJob", "Terminated"),
        ("Running", "TerminateJob", "Terminated"),
        ("Restarting", "TerminateJob", "Pending"),
        ("Aborting", "TerminateJob", "Aborted"),
        ("Aborting", "ResumeJob", "Aborted"),
        ("Terminating", "RestartJob", "Terminated"),
        ("Completing", "RestartJob", "Completed"),
    ] {
        let mut cluster = in_phase(phase, &[on("*", action)]);
        cluster.exit("w-0", &[143]);
        cluster.wait(1);
        cluster.finish_deletions();
        assert_eq!(cluster.phase(), expected, "{action} while {phase}");
    }
}

#[test]
fn a_resume_runs_only_the_pods_that_had_not_ended_and_a_restart_runs_all() {
    for (commands, untouched) in [(&["AbortJob", "ResumeJob"][..], "w-0 w-1"), (&["RestartJob"], "")] {
        let mut cluster = in_phase("Running", &[]);
        cluster.exit("w-0", &[0]);
        cluster.exit("w-1", &[1]);
        cluster.wait(1);
        for action in commands {
            cluster.command(action);
            cluster.finish_deletions();
        }
        assert_eq!([cluster.pod_names(), cluster.original_pods()], [ALL_PODS, untouched], "{commands:?}");
    }
}

#[test]
fn max_retry_counts_runs() {
    for action in ["RestartJob", "RestartTask", "RestartPartition", "RestartPod"] {
        for (max_retry, runs) in [(Value::Null, 3), (json!(0), 3), (json!(1), 1), (json!(2), 2), (json!(5), 5)] {
            let spec = with(spec(&[], &[on("PodFailed", action)]), json!({"maxRetry": max_retry}));
            let mut cluster = Cluster::running(spec);
            for retries in 0..runs {
                assert_eq!((cluster.phase(), cluster.count("retryCount")), ("Running", retries), "{action}");
                cluster.exit("w-2", &[1]);
                cluster.wait(1);
                cluster.finish_deletions();
                cluster.start_all_but(&[]);
            }
            let end = (cluster.phase(), cluster.reason(), cluster.count("retryCount"));
            assert_eq!(end, ("Failed", "MaxRetryReached", runs), "{action} {max_retry}");
            assert_eq!(cluster.pod_names(), "w-2", "the last failure stays, for its logs");
        }
    }
}

#[test]
fn a_failure_during_a_restart_costs_no_further_retry() {
    for (action, untouched) in [("RestartPod", "w-0 w-1 w-3"), ("RestartJob", "")] {
        let mut cluster = raise("PodFailed", spec(&[on("PodFailed", "RestartPod")], &[on("PodFailed", action)]));
        cluster.exit("m-0", &[1]);
        cluster.wait(1);
        cluster.finish_deletions();
        assert_eq!((cluster.phase(), cluster.count("retryCount")), ("Pending", 1), "{action}");
        assert_eq!([cluster.pod_names(), cluster.original_pods()], [ALL_PODS, untouched], "{action}");
    }
}

#[test]
fn restart_partition_replaces_the_partition_of_each_failed_pod_and_nothing_in_a_task_without_partitions() {
    for (failed, retries, untouched) in [
        (&["w-0"][..], 1, "m-0 w-2 w-3"),
        (&["w-1"], 1, "m-0 w-2 w-3"),
        (&["w-3"], 1, "m-0 w-0 w-1"),
        (&["w-1", "w-2"], 1, "m-0"),
        (&["m-0"], 0, ALL_PODS),
    ] {
        let mut cluster = in_phase("Running", &[on("PodFailed", "RestartPartition")]);
        failed.iter().for_each(|name| cluster.exit(name, &[1]));
        cluster.wait(1);
        cluster.finish_deletions();
        assert_eq!((cluster.count("retryCount"), cluster.original_pods().as_str()), (retries, untouched), "{failed:?}");
    }
}

#[test]
fn scaling_down_or_deleting_a_succeeded_pod_is_no_eviction() {
    let mut cluster = Cluster::running(json!({"tasks": [task("w", 3)], "policies": [on("PodEvicted", "AbortJob")]}));
    cluster.exit("w-0", &[0]);
    cluster.wait(1);
    cluster.delete_pod("w-0");
    cluster.patch_job(json!({"spec": {"tasks": [task("w", 2)]}}));
    cluster.wait(1);
    cluster.finish_deletions();
    assert_eq!((cluster.phase(), cluster.count("succeeded"), cluster.pod_names().as_str()), ("Running", 1, "w-1"));
}

#[test]
fn the_completion_rules() {
    // How a-0, b-0 and b-1 end: S succeeds, F fails, and a dash keeps running. Task b needs one of its two pods.
    for (min_available_of_a, job_fields, ends, phase) in [
        (1, json!({}), "SSS", "Completed"),
        (1, json!({}), "SSF", "Completed"),
        (1, json!({}), "SS-", "Running"),
        (1, json!({}), "FF-", "Running"),
        (1, json!({}), "FSS", "Failed"),
        (1, json!({}), "SFF", "Failed"),
        (0, json!({}), "FSF", "Completed"),
        // Below the sum of the tasks' own, only the Job's minAvailable counts.
        (1, json!({"minAvailable": 1}), "FSF", "Completed"),
        (1, json!({"minAvailable": 1}), "FFF", "Failed"),
        (0, json!({"minAvailable": 2}), "FSF", "Failed"),
        (1, json!({"minAvailable": 3}), "SSF", "Failed"),
        (1, json!({"minSuccess": 1}), "-S-", "Completed"),
        (1, json!({"minSuccess": 2}), "-SF", "Running"),
        (1, json!({"minSuccess": 2}), "FSS", "Completed"),
        (1, json!({"minSuccess": 3}), "SSF", "Failed"),
        (1, json!({"minSuccess": 4}), "SSS", "Failed"),
    ] {
        let a = with(task("a", 1), json!({"minAvailable": min_available_of_a}));
        let spec = with(json!({"tasks": [a, with(task("b", 2), json!({"minAvailable": 1}))]}), job_fields.clone());
        let mut cluster = Cluster::running(spec);
        for (name, end) in ["a-0", "b-0", "b-1"].into_iter().zip(ends.chars()).filter(|(_, end)| *end != '-') {
            cluster.exit(name, &[i32::from(end == 'F')]);
        }
        cluster.wait(1);
        assert_eq!(cluster.phase(), phase, "{job_fields} {ends}");
        cluster.finish_deletions();
        let expected = ['S', 'F'].map(|end| ends.matches(end).count() as u64);
        assert_eq!([cluster.count("succeeded"), cluster.count("failed")], expected, "{job_fields} {ends}");
        assert_eq!(cluster.count("running") > 0, phase == "Running", "{job_fields} {ends}");
    }
}

#[test]
fn a_policy_comes_before_the_completion_rules_even_with_a_timeout() {
    let restart = on("PodFailed", "RestartJob");
    for policy in [restart.clone(), after_a_minute(restart)] {
        let mut cluster = Cluster::running(json!({"tasks": [task("w", 1)], "policies": [policy]}));
        cluster.exit("w-0", &[1]);
        cluster.wait(60);
        assert_eq!(progress(&cluster), ("Restarting", 1, 1), "{policy}");
    }
}

#[test]
fn a_job_without_replicas_never_completes() {
    let mut cluster = Cluster::running(json!({"tasks": [task("w", 0)]}));
    cluster.wait(5);
    assert_eq!(cluster.phase(), "Running");
}
