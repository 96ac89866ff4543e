use anyhow::Result;
use berth_testbed::objects::{self, condition, with};
use berth_testbed::{Faults, Release, Silence, crds, manifests, wait_until, workspace};
use serde_json::{Value, json};

use super::{BACKGROUND, TEAM, complete_job, is_intact, policy, start, time};
use crate::{api_server, assert_refused, shared};

fn metadata(field: &str, key: &str, value: &str) -> Value {
    json!({"metadata": {field: {key: value}}})
}

#[test]
fn the_crd_takes_the_examples_and_refuses_mistakes() -> Result<()> {
    let admin = &shared()?.admin;
    let examples = manifests(&workspace().join("deploy/examples/ttl/policies.yaml"))?;
    assert_eq!(examples.iter().map(|example| admin.dry_run_create(example)).collect::<Result<Vec<_>>>()?.len(), 3);
    for good in ["0", "90s", "1h30m", "1.5h", "7d", "1w2d12h"] {
        admin.dry_run_create(&policy("trial", json!({"afterSucceeded": good})))?;
    }
    for bad in ["1.5d", "1y", "1M", "-1h", "60", "", "never", "1 h"] {
        assert_refused(admin.dry_run_create(&policy("trial", json!({"afterFailed": bad}))), "a duration such as");
    }
    let custom = |lifecycle| json!({"kinds": [{"group": "example.com", "kind": "Backup", "lifecycle": lifecycle}]});
    for (spec, words) in [
        (json!({"afterSuccess": "1h"}), "unknown field"),
        (json!({"kinds": []}), "at least 1"),
        (json!({"kinds": [{"group": "batch", "kind": "jobs"}]}), "should match"),
        (json!({"kinds": [{"kind": "Pod"}, {"group": "", "kind": "Pod"}]}), "Duplicate"),
        (json!({"historyLimit": {"succeeded": -1}}), "greater than or equal to 0"),
        (json!({"historyLimit": {"groupBy": ["app"]}}), "needs succeeded or failed"),
        (json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}), "operator"),
        (custom(json!({"succeeded": [{}]})), "either a condition"),
        (custom(json!({"succeeded": [{"field": ".status.phase", "values": ["Done"]}]})), "finishedAt is needed"),
        (
            custom(json!({"succeeded": [{"condition": "Done"}], "finishedAt": ".metadata.creationTimestamp"})),
            "should match",
        ),
    ] {
        assert_refused(admin.dry_run_create(&policy("trial", spec)), words);
    }
    Ok(())
}

#[test]
fn a_policy_is_dry_run_then_applied_to_what_finished_long_before() -> Result<()> {
    let cluster = api_server("ttl-policy", &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, TEAM)?);
    let of_app = |name, app, seconds_ago| complete_job(admin, name, seconds_ago, metadata("labels", "app", app));
    let annotated = |name, key, value| complete_job(admin, name, 7200, metadata("annotations", key, value));
    let due = [of_app("expired", "a", 7200)?, of_app("b-1", "b", 40)?, of_app("b-2", "b", 30)?];
    let kept = [
        of_app("a-1", "a", 900)?,
        of_app("b-3", "b", 20)?,
        of_app("b-4", "b", 10)?,
        annotated("pinned", "berth.dev/ttl", "never")?,
        annotated("typo", "berth.dev/ttl", "1.5d")?,
        annotated("synced", "argocd.argoproj.io/tracking-id", "app:batch/Job:team/synced")?,
        complete_job(admin, "own-field", 7200, json!({"spec": {"ttlSecondsAfterFinished": 86_400}}))?,
    ];
    let spec = json!({
        "namespaceSelector": {"matchLabels": {"clean": "yes"}},
        "afterSucceeded": "1h",
        "historyLimit": {"succeeded": 2, "groupBy": ["app"]},
        "dryRun": true,
    });
    let main = admin.create(&policy("main", spec))?;
    let mut replica = start(&release, &[])?;
    main.wait("a status", |it| condition(it, "Ready")["reason"] == "DryRun" && it["status"]["matched"] == 0)?;
    admin.handle(&objects::namespace(TEAM)).patch(metadata("labels", "clean", "yes"))?;
    main.wait("the dry run", |it| it["status"]["due"] == 3 && it["status"]["matched"] == 7)?;
    assert_eq!(replica.process.log()?.matches("would delete").count(), 3);
    assert_eq!(replica.metric("berth_ttl_dry_run_objects", &[r#"policy="main""#])?, 3.0);
    assert!(replica.writes()?.iter().all(|write| write.verb != "delete"));

    main.patch(json!({"spec": {"dryRun": false}}))?;
    due.iter().try_for_each(|job| job.wait_gone())?;
    let stored = main.wait("the count", |it| it["status"]["deleted"] == 3 && it["status"]["matched"] == 4)?;
    assert_eq!(stored["status"]["holds"], json!([{"reason": "GitOpsManaged", "count": 1}]));
    for (name, label, expected) in [
        ("berth_ttl_deletions_total", r#"outcome="succeeded",policy="main",rule="history""#, 2.0),
        ("berth_ttl_deletions_total", r#"rule="policy""#, 1.0),
        ("berth_ttl_lateness_seconds_count", r#"group="batch",kind="Job""#, 1.0),
        ("berth_ttl_waiting_objects", r#"kind="Job""#, 4.0),
        ("berth_ttl_held_objects", r#"reason="InvalidTTL""#, 1.0),
        ("berth_ttl_dry_run_objects", "", 0.0),
    ] {
        assert_eq!(replica.metric(name, &[label])?, expected, "{name} {label}");
    }
    let table = cluster.run("kubectl", &["get", "cleanuppolicy", "main", "--no-headers"])?;
    assert_eq!(table.split_whitespace().take(7).collect::<Vec<_>>(), ["main", "1h", "Active", "4", "0", "1", "3"]);
    assert!(kept[4].wait_event("InvalidTTL")?["message"].to_string().contains("7d or 2w"));
    kept[5].wait_event("GitOpsManaged")?;

    replica.process.terminate()?;
    let replica = start(&release, &["--deletion-events=false"])?;
    replica.wait_metric("berth_ttl_waiting_objects", &[], 4.0)?;
    annotated("marker", "berth.dev/ttl", "1h")?.wait_gone()?;
    replica.wait_request("the delete", |request| request.name == "marker")?;
    assert_eq!(replica.writes()?.iter().map(|write| &write.name).collect::<Vec<_>>(), ["marker"]);
    kept.iter().try_for_each(|job| is_intact(job).map(|intact| assert!(intact, "{}", job.name())))
}

#[test]
fn a_policy_that_is_unreadable_or_not_yet_seen_holds_deletion_by_policy() -> Result<()> {
    let cluster = api_server("ttl-held", &crds::without_schemas()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, TEAM)?);
    let main = admin.create(&policy("main", json!({"afterSucceeded": "1m"})))?;
    let bad = admin.create(&policy("bad", json!({"afterSucceeded": "1mo"})))?;
    let held = complete_job(admin, "held", 120, json!({}))?;
    let (replica, proxy) = release.start_behind_proxy("berth-ttl", &[BACKGROUND])?;
    assert!(bad.wait_event("PolicyUnreadable")?["message"].to_string().contains("afterSucceeded"));
    main.wait("the hold", |it| condition(it, "Ready")["reason"] == "Held" && it["status"]["held"] == 1)?;
    complete_job(admin, "own", 120, metadata("annotations", "berth.dev/ttl", "1m"))?.wait_gone()?;
    assert!(is_intact(&held)?);
    bad.delete()?;
    held.wait_gone()?;
    main.wait("the count", |it| it["status"]["deleted"] == 1)?;

    proxy.set(Faults { hold_watches: Some("cleanuppolicies"), ..Faults::default() });
    admin.create(&policy("keep", json!({"priority": 1})))?;
    let lists = || {
        Ok::<_, anyhow::Error>(
            replica.requests()?.iter().filter(|it| it.verb == "list" && it.resource == "cleanuppolicies").count(),
        )
    };
    // This Job comes due only after the last confirmation of the policies has expired.
    let (before, protected) = (lists()?, complete_job(admin, "protected", 57, json!({}))?);
    wait_until("the policies to be checked twice", || Ok(lists()? >= before + 2))?;
    assert!(is_intact(&protected)?);
    Ok(())
}

#[test]
fn a_policy_spares_what_a_manager_would_run_again_and_what_a_change_or_a_dead_watch_exposes() -> Result<()> {
    let cluster = api_server("ttl-order", &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, TEAM)?);
    let applied_by = |manager: &str| {
        let instance = metadata("labels", "app.kubernetes.io/instance", "app");
        let job = complete_job(admin, manager, 7200, json!({}))?;
        admin.apply(manager, &with(objects::named("batch/v1", "Job", TEAM, manager), instance)).map(|_| job)
    };
    let (of_helm, of_argo) = (applied_by("helm")?, applied_by("argocd-controller")?);
    let copy = complete_job(admin, "copy", 7200, metadata("labels", "karmada.io/managed", "true"))?;
    let precious = complete_job(admin, "precious", 7200, metadata("labels", "keep", "yes"))?;
    let sweep = admin.create(&policy("sweep", json!({"afterSucceeded": "1m"})))?;
    let protect = admin.create(&policy("protect", json!({"selector": {"matchLabels": {"keep": "yes"}}})))?;
    let (_replica, proxy) = release.start_behind_proxy("berth-ttl", &[BACKGROUND, "--leader-elect=false"])?;
    of_helm.wait_gone()?;
    of_argo.wait_event("GitOpsManaged")?;
    copy.wait_event("PropagatedCopy")?;

    protect.delete()?;
    sweep.wait("the Job to come under it", |it| {
        it["status"]["matched"] == 3 && it["status"]["deleted"] == 1 && it["status"]["held"] == 3
    })?;
    sweep.delete()?;
    complete_job(admin, "marker", 7200, metadata("annotations", "berth.dev/ttl", "1m"))?.wait_gone()?;
    assert!(is_intact(&precious)? && is_intact(&of_argo)? && is_intact(&copy)?);

    // While a new policy settles, the namespace opts out of it, and the watches that would report that are dead.
    let selector = json!({"matchExpressions": [{"key": "keep", "operator": "DoesNotExist"}]});
    let sweep = admin.create(&policy("sweep", json!({"afterSucceeded": "1m", "namespaceSelector": selector})))?;
    sweep.wait("its first count", |it| it["status"]["matched"] == 3)?;
    proxy.silence(Silence::Watches);
    admin.handle(&objects::namespace(TEAM)).patch(metadata("labels", "keep", "yes"))?;
    sweep.wait("the label to be seen", |it| it["status"]["matched"] == 0)?;
    assert!(is_intact(&precious)?);
    Ok(())
}

#[test]
fn deletes_keep_to_the_rate_limit_and_one_that_hangs_is_reported() -> Result<()> {
    let cluster = api_server("ttl-pace", &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, TEAM)?);
    let finalized = || json!({"metadata": {"finalizers": ["example.com/keep"]}});
    let job = |age: i64| complete_job(admin, &format!("job-{age}"), age, finalized());
    let jobs = [100, 400, 200, 300].into_iter().map(job).collect::<Result<Vec<_>>>()?;
    let replica = start(&release, &["--max-deletes-per-second=1", "--stuck-after=1s"])?;
    let main = admin.create(&policy("main", json!({"afterSucceeded": "1m"})))?;
    let stuck = json!([{"reason": "DeletionStuck", "count": 4}]);
    assert_eq!(main.wait("all to be stuck", |it| it["status"]["holds"] == stuck)?["status"]["deleted"], 0);
    let deletes: Vec<_> =
        replica.writes()?.into_iter().filter(|write| write.verb == "delete").map(|write| write.name).collect();
    assert_eq!(deletes, ["job-400", "job-300", "job-200", "job-100"]);
    let [last, first] = [jobs[0].get()?, jobs[1].get()?].map(|job| time(&job["metadata"]["deletionTimestamp"]));
    assert!(last? > first?);
    assert!(jobs[0].wait_event("DeletionStuck")?["message"].to_string().contains("example.com/keep"));
    assert_eq!(replica.metric("berth_ttl_deletions_total", &[])?, 0.0);

    jobs[0].patch(with(finalized(), json!({"metadata": {"finalizers": null}})))?;
    main.wait("one to be counted", |it| it["status"]["deleted"] == 1 && it["status"]["held"] == 3).map(drop)
}
