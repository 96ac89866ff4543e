use anyhow::Result;
use berth_testbed::{EXIT_CODES, LINGER, Silence, wait_until};
use serde_json::{Value, json};

use super::*;

fn timed(event: &str, action: &str, timeout: &str) -> Value {
    with(policy(event, action), json!({"timeout": timeout}))
}

#[test]
fn what_happens_while_the_controller_is_down_counts_once() -> Result<()> {
    let (scope, mut replica) = started("job-downtime")?;
    let failing = Run::running(&scope, "failing", workers(1, &[policy("PodFailed", "RestartJob")]), 1)?;
    let master = with(task("m", 1), json!({"policies": [policy("TaskCompleted", "CompleteJob")]}));
    let led = Run::running(
        &scope,
        "led",
        json!({"tasks": [master, task("w", 1)], "policies": [policy("PodFailed", "RestartJob")]}),
        2,
    )?;
    let on_eviction = || workers(2, &[policy("PodEvicted", "RestartJob")]);
    let (deleted, forced) =
        (Run::running(&scope, "deleted", on_eviction(), 2)?, Run::running(&scope, "forced", on_eviction(), 2)?);
    let collected = Run::running(&scope, "collected", on_eviction(), 2)?;
    let healthy = Run::running(&scope, "healthy", workers(1, &[]), 1)?;
    healthy.job.patch(json!({"spec": {"policies": [timed("PodPending", "AbortJob", "1ms")]}}))?;
    let peers = [uid(&deleted.pod("w-1"))?, uid(&forced.pod("w-1"))?, uid(&healthy.pod("w-0"))?];
    let drained = Run::running(&scope, "drained", workers(1, &[]), 1)?;
    collected.end("w-0", "succeed")?;
    collected.job.wait("the success to be stored", |job| job["status"]["succeeded"] == 1)?;
    replica.process.terminate()?;

    failing.end("w-0", "fail")?;
    led.end("m-0", "succeed")?;
    led.end("w-0", "fail")?;
    deleted.pod("w-0").delete()?;
    forced.pod("w-0").patch(json!({"metadata": {"finalizers": null}}))?;
    forced.pod("w-0").delete()?;
    forced.pod("w-0").wait_gone()?;
    collected.pod("w-0").delete()?;
    drained.pod("w-0").patch(json!({"metadata": {"annotations": {EXIT_CODES: "0"}}}))?;
    drained.pod("w-0").delete()?;
    let stopped = drained.pod("w-0").wait("its node to let go of it", |pod| {
        pod["status"]["phase"] == "Succeeded" && pod["metadata"]["deletionGracePeriodSeconds"] == 0
    })?;
    let _replica = start(&scope)?;

    drained.await_replacement("w-0", &stopped["metadata"]["uid"])?;
    assert!(drained.await_running(1, 0)?["status"]["succeeded"].is_null());
    drained.job.wait_event("SuccessInDoubt")?;
    assert_eq!(failing.await_running(1, 1)?["status"]["version"], 1);
    assert_eq!(state(&led.await_phase("Completed")?, "reason"), "TaskCompleted");
    for (run, peer) in [&deleted, &forced].into_iter().zip(&peers) {
        run.await_replacement("w-1", peer)?;
        run.await_running(2, 1)?;
    }
    collected.pod("w-0").wait_gone()?;
    collected.end("w-1", "succeed")?;
    let status = collected.await_phase("Completed")?["status"].take();
    assert_eq!((&status["succeeded"], &status["retryCount"], collected.pods()?.len()), (&json!(2), &Value::Null, 1));
    assert_eq!((state(&healthy.job.get()?, "phase"), &uid(&healthy.pod("w-0"))?), ("Running", &peers[2]));
    Ok(())
}

#[test]
fn a_restored_job_stays_as_it_was_and_a_copy_runs_anew() -> Result<()> {
    let (scope, _replica) = started("job-restored")?;
    let run = Run::running(&scope, "run", workers(2, &[]), 2)?;
    run.end("w-0", "succeed")?;
    run.command("AbortJob")?.wait_gone()?;
    let backup = run.await_phase("Aborted")?;
    let bring_back = |name: &str, labels: Value| {
        let metadata = json!({"metadata": {"labels": labels, "annotations": backup["metadata"]["annotations"]}});
        Run::create(scope.admin, &with(volcano_job(scope.name, name, backup["spec"].clone()), metadata))
    };
    let restored = bring_back("restored", json!({"velero.io/restore-name": "monday"}))?;
    assert_eq!(restored.await_phase("Aborted")?["status"]["succeeded"], 1);
    assert!(restored.pods()?.is_empty());
    restored.command("ResumeJob")?;
    restored.await_running(1, 0)?;
    restored.end("w-1", "succeed")?;
    restored.await_phase("Completed")?;
    bring_back("copy", json!({}))?.await_running(2, 0).map(drop)
}

#[test]
fn a_preempted_pod_is_evicted_and_not_failed() -> Result<()> {
    let (scope, _replica) = started("job-preempted")?;
    let spec = || workers(2, &[policy("PodFailed", "TerminateJob"), policy("PodEvicted", "RestartJob")]);
    let run = Run::running(&scope, "run", spec(), 2)?;
    run.pod("w-0").patch(json!({"metadata": {"annotations": {EXIT_CODES: "143"}}}))?;
    run.pod("w-0").delete()?;
    run.await_running(2, 1)?;
    let disrupted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]);
    run.pod("w-1").patch_status(json!({"phase": "Failed", "conditions": disrupted}))?;
    run.await_running(2, 2)?;
    run.end("w-0", "fail")?;
    let job = run.await_phase("Terminated")?;
    assert_eq!(
        (state(&job, "message"), &job["status"]["failed"]),
        ("Pod run-w-0 failed with exit code 1, so the action TerminateJob is taken", &json!(1))
    );

    let lone = Run::running(&scope, "lone", workers(2, &[]), 2)?;
    let [evicted, peer] = [uid(&lone.pod("w-0"))?, uid(&lone.pod("w-1"))?];
    lone.pod("w-0").delete()?;
    lone.await_replacement("w-0", &evicted)?;
    lone.await_running(2, 0)?;
    assert_eq!(uid(&lone.pod("w-1"))?, peer);
    Ok(())
}

#[test]
fn an_exit_code_is_looked_for_in_every_container_and_the_first_policy_wins() -> Result<()> {
    let (scope, _replica) = started("job-exit-codes")?;
    let containers = json!({"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}], "initContainers": [{"name": "init", "image": "c"}]});
    let on_42 = json!({"exitCode": 42, "action": "RestartJob"});
    let spec = |own: &[&Value], of_job: &[&Value]| json!({"tasks": [with(with_pod_spec(task("w", 1), containers.clone()), json!({"policies": own}))], "policies": of_job});
    let abort = policy("PodFailed", "AbortJob");
    let fail = |run: &Run| {
        run.pod("w-0").patch(json!({"metadata": {"annotations": {EXIT_CODES: "0,42"}}}))?;
        run.end("w-0", "fail")
    };
    let run = Run::running(&scope, "by-code", spec(&[&on_42], &[&abort]), 1)?;
    fail(&run)?;
    run.await_running(1, 1)?;
    let init = json!([{"name": "init", "image": "c", "ready": false, "state": {"terminated": {"exitCode": 42}}}]);
    run.pod("w-0").patch_status(json!({"phase": "Failed", "initContainerStatuses": init}))?;
    run.await_running(1, 2)?;
    fail(&run)?;
    let job = run.await_phase("Failed")?;
    assert_eq!(
        (state(&job, "reason"), &job["status"]["retryCount"], &job["status"]["failed"]),
        ("MaxRetryReached", &json!(3), &json!(1))
    );

    let by_order = Run::running(&scope, "by-order", spec(&[], &[&abort, &on_42]), 1)?;
    fail(&by_order)?;
    by_order.await_phase("Aborted").map(drop)
}

#[test]
fn a_targeted_restart_replaces_only_its_pods() -> Result<()> {
    let (scope, _replica) = started("job-targeted")?;
    for (name, action, expected) in [
        ("pod", "RestartPod", &["w-2"][..]),
        ("partition", "RestartPartition", &["w-2", "w-3"]),
        ("task", "RestartTask", &["w-0", "w-1", "w-2", "w-3"]),
    ] {
        let split = with(task("w", 4), json!({"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2}}));
        let spec = json!({"tasks": [task("m", 1), split], "plugins": {"ssh": [], "svc": []}, "policies": [policy("PodFailed", action)]});
        let run = Run::running(&scope, name, spec, 5)?;
        let pods = ["m-0", "w-0", "w-1", "w-2", "w-3"].map(|name| (name, run.pod(name)));
        let others = [("Service", ""), ("Secret", "-ssh"), ("ConfigMap", "-svc")]
            .map(|(kind, suffix)| (kind, run.object("v1", kind, suffix)));
        let uids =
            || pods.iter().chain(&others).map(|(name, object)| Ok((*name, uid(object)?))).collect::<Result<Vec<_>>>();
        let before = uids()?;
        run.end("w-2", "fail")?;
        assert!(run.await_running(5, 1)?["status"]["version"].is_null());
        let replaced: Vec<_> = uids()?.into_iter().filter(|now| !before.contains(now)).map(|(name, _)| name).collect();
        assert_eq!(replaced, expected);
    }
    Ok(())
}

#[test]
fn timeouts_put_an_action_off_survive_a_restart_and_are_cancelled_by_a_running_pod() -> Result<()> {
    let (scope, mut replica) = started("job-timeouts")?;
    let nowhere = || with_pod_spec(task("w", 1), json!({"nodeSelector": {"pool": "none"}}));
    let stuck = Run::new(
        &scope,
        "stuck",
        json!({"tasks": [nowhere()], "policies": [timed("PodPending", "RestartPod", "2s")]}),
    )?;
    let untimed = Run::new(&scope, "untimed", json!({"tasks": [nowhere()], "policies": [policy("*", "AbortJob")]}))?;
    let timers = |job: &Value| job["metadata"]["annotations"]["berth.dev/job-state"].to_string().contains("timers");

    let recovers = Run::running(&scope, "recovers", workers(1, &[timed("PodEvicted", "TerminateJob", "1h")]), 1)?;
    recovers.pod("w-0").patch(json!({"metadata": {"annotations": {LINGER: "true"}}}))?;
    recovers.pod("w-0").delete()?;
    recovers.job.wait("a timer", timers)?;
    recovers.pod("w-0").patch(json!({"metadata": {"annotations": {LINGER: null}}}))?;
    recovers.job.wait("the timer to go", |job| !timers(job))?;
    recovers.await_running(1, 0)?;

    let late = Run::running(&scope, "late", workers(1, &[timed("PodFailed", "RestartJob", "5s")]), 1)?;
    late.end("w-0", "fail")?;
    let failed_at =
        late.pod("w-0").get()?["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"].take();
    replica.process.terminate()?;
    let _replica = start(&scope)?;
    late.await_running(1, 1)?;
    let time = |text: &Value| text.as_str().unwrap_or_default().parse::<jiff::Timestamp>();
    assert!(
        time(&late.pod("w-0").get()?["metadata"]["creationTimestamp"])?.duration_since(time(&failed_at)?).as_secs()
            >= 5
    );

    assert!(stuck.await_reason("MaxRetryReached")?.contains("pending for too long"));
    assert_eq!(state(&untimed.job.get()?, "phase"), "Pending");
    Ok(())
}

#[test]
fn containers_that_keep_restarting_fail_their_task() -> Result<()> {
    let (scope, _replica) = started("job-task-failed")?;
    let run = Run::running(&scope, "run", workers(2, &[policy("TaskFailed", "TerminateJob")]), 2)?;
    for (pod, restarts) in [("w-0", 2), ("w-1", 1)] {
        let mut statuses = run.pod(pod).get()?["status"]["containerStatuses"].take();
        statuses[0]["restartCount"] = json!(restarts);
        run.pod(pod).patch_status(json!({"containerStatuses": statuses}))?;
    }
    assert_eq!(state(&run.await_phase("Terminated")?, "reason"), "TaskFailed");
    Ok(())
}

#[test]
fn the_completion_rules_decide_and_the_counters_stay() -> Result<()> {
    let (scope, _replica) = started("job-completion")?;
    let two = |least: u32| {
        json!([with(task("a", 1), json!({"minAvailable": least})), with(task("b", 2), json!({"minAvailable": 1}))])
    };
    for (name, spec, ends, phase, words) in [
        ("all", json!({"tasks": two(1)}), &["succeed", "succeed", "succeed"][..], "Completed", "3 of 3"),
        ("enough", json!({"tasks": two(1)}), &["succeed", "succeed", "fail"], "Completed", "2 of 3"),
        ("task-short", json!({"tasks": two(1)}), &["fail", "succeed", "succeed"], "Failed", "task a needs 1"),
        ("unbound", json!({"tasks": two(1), "minAvailable": 1}), &["fail", "succeed", "fail"], "Completed", "1 of 3"),
        (
            "too-few",
            json!({"tasks": two(0), "minAvailable": 2}),
            &["fail", "succeed", "fail"],
            "Failed",
            "minAvailable is 2",
        ),
        ("early", json!({"tasks": two(1), "minSuccess": 1}), &["succeed"], "Completed", "1 of 3"),
        (
            "missed",
            json!({"tasks": two(1), "minSuccess": 3}),
            &["succeed", "succeed", "fail"],
            "Failed",
            "minSuccess is 3",
        ),
    ] {
        let run = Run::running(&scope, name, spec, 3)?;
        ["a-0", "b-0", "b-1"].into_iter().zip(ends).try_for_each(|(pod, how)| run.end(pod, how))?;
        let job = run.await_phase(phase)?;
        assert!(state(&job, "message").contains(words), "{name}: {}", job["status"]);
        assert_eq!(job["status"]["succeeded"], ends.iter().filter(|how| **how == "succeed").count(), "{name}");
        let a = if ends[0] == "succeed" { "Succeeded" } else { "Failed" };
        assert_eq!(job["status"]["taskStatusCount"]["a"], json!({"phase": {a: 1}}));
        assert_eq!(
            job["status"]["conditions"].as_array().and_then(|all| all.last()).map(|last| &last["status"]),
            Some(&json!(phase))
        );
        assert!(job["status"]["runningDuration"].is_string() && job["status"]["running"].is_null());
        assert_eq!(run.await_no_finalizers()?.len(), ends.len());
    }
    Ok(())
}

#[test]
fn suspending_costs_no_retry_and_keeps_what_has_succeeded() -> Result<()> {
    let (scope, _replica) = started("job-commands")?;
    let spec = with(workers(2, &[policy("PodEvicted", "RestartJob")]), json!({"plugins": {"svc": []}, "maxRetry": 0}));
    let run = Run::running(&scope, "run", spec, 2)?;
    run.job.wait_event("MaxRetryDefaulted")?;
    run.end("w-0", "succeed")?;
    let done = uid(&run.pod("w-0"))?;
    let for_an_earlier_job = run.command_for(&json!("00000000-0000-0000-0000-000000000000"), "TerminateJob")?;
    for _ in 0..3 {
        run.command("AbortJob")?.wait_gone()?;
        run.await_phase("Aborted")?;
        run.object("v1", "Service", "").wait_gone()?;
        assert_eq!(run.pods()?.len(), 1);
        run.command("ResumeJob")?.wait_gone()?;
        run.await_running(1, 0)?;
    }
    assert!(
        uid(&run.pod("w-0"))? == done
            && for_an_earlier_job.find()?.is_some()
            && run.object("v1", "Service", "").find()?.is_some()
    );

    run.pod("w-1").patch(json!({"metadata": {"annotations": {LINGER: "true"}}}))?;
    run.pod("w-1").delete()?;
    run.job.wait("Restarting", |job| state(job, "phase") == "Restarting")?;
    run.command("AbortJob")?.wait_gone()?;
    run.pod("w-1").patch(json!({"metadata": {"annotations": {LINGER: null}}}))?;
    run.await_phase("Aborted")?;
    run.command("Hibernate")?.wait_gone()?;
    wait_until("a Warning", || Ok(run.job.events("CommandIssued")?.iter().any(|event| event["type"] == "Warning")))
}

#[test]
fn scaling_touches_only_the_pods_at_the_end_and_the_lists_of_hosts() -> Result<()> {
    let (scope, _replica) = started("job-scaling")?;
    let spec = with(
        workers(3, &[policy("PodEvicted", "TerminateJob")]),
        json!({"minAvailable": 1, "plugins": {"ssh": [], "svc": []}}),
    );
    let run = Run::running(&scope, "run", spec, 3)?;
    let (secret, hosts) = (run.object("v1", "Secret", "-ssh"), run.object("v1", "ConfigMap", "-svc"));
    let (before, keys, first) = (run.job.get()?, secret.get()?["data"].take(), uid(&run.pod("w-0"))?);
    run.edit_task(0, json!({"replicas": 2}))?;
    run.pod("w-2").wait_gone()?;
    run.await_running(2, 0)?;
    assert_eq!(
        hosts.wait("two hosts", |it| it["data"]["VC_W_NUM"] == "2")?["data"]["w.host"],
        "run-w-0.run\nrun-w-1.run"
    );
    run.edit_task(0, json!({"replicas": 4}))?;
    let after = run.await_running(4, 0)?;
    let config = run.object("v1", "ConfigMap", "-ssh-hosts").get()?["data"]["config"].take();
    assert!(secret.get()?["data"] == keys && config.as_str().is_some_and(|text| text.contains("Host run-w-3\n")));
    assert_eq!(
        (uid(&run.pod("w-0"))?, state(&after, "lastTransitionTime")),
        (first, state(&before, "lastTransitionTime"))
    );

    run.job.patch(json!({"spec": {"minAvailable": 9}}))?;
    run.await_reason("InvalidSpec")?;
    assert_eq!((state(&run.job.get()?, "phase"), run.pods()?.len()), ("Running", 4), "a bad edit stops nothing");
    Ok(())
}

#[test]
fn a_timeout_stops_no_job_whose_start_a_silent_watch_has_hidden() -> Result<()> {
    let scope = Scope::new("job-silent")?;
    let (_replica, proxy) = scope.release.start_behind_proxy("berth-job", &[&scope.flag, "--leader-elect=false"])?;
    let gated = with_pod_spec(task("w", 1), json!({"schedulingGates": [{"name": "example.com/test"}]}));
    let run = Run::new(&scope, "run", json!({"tasks": [gated], "policies": [timed("PodPending", "AbortJob", "15s")]}))?;
    run.job.wait("its pod", |job| job["status"]["pending"] == 1)?;
    proxy.silence(Silence::Watches);
    // The test plays the node, so that the start does not wait for the scheduler.
    run.pod("w-0").patch_status(json!({"phase": "Running"}))?;
    let job = run.job.wait("a verdict", |job| state(job, "phase") != "Pending")?;
    assert_eq!(state(&job, "phase"), "Running");
    Ok(())
}
