use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::NAMESPACE;
use berth_api::frameworks::{RAY_JOB, TEKTON_RUNS, TRAIN_JOB};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_core::view::View;
use berth_ttl_rules::{Rule, Settings};
use serde_json::{Value, json};

use crate::world::*;

fn done() -> Value {
    ended("Complete", 0)
}

fn ready<'a>(world: &'a World, policy: &str) -> &'a Value {
    &world.status(policy)["conditions"][0]
}

#[test]
fn retention_counts_from_the_finish_and_by_outcome() {
    let mut world = World::under(json!({"afterSucceeded": "2w"}));
    let status = json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "endTime": time(-DAY)});
    world.put(RAY_JOB, "ray", json!({"metadata": {"creationTimestamp": time(-20 * DAY)}, "status": status}));
    world.put(JOB_SET, "set", ended("Completed", -15 * DAY));
    world.put(JOB, "failed", with(ended("Failed", -99 * DAY), json!({"status": {"succeeded": 1}})));
    let status = world.run_until(20).status("main");
    assert_eq!([&status["matched"], &status["waiting"], &status["deleted"]], [2, 1, 1]);
    assert_eq!(world.run_until(LONG_AFTER).deleted(), [("set", 10), ("ray", 13 * DAY)]);
}

#[test]
fn a_train_job_goes_and_its_job_set_is_left_to_follow() {
    let mut world = World::under(json!({"afterFailed": "60s"}));
    world.put(JOB_SET, "child", controlled(ended("Failed", -5), TRAIN_JOB.api_version, "TrainJob"));
    world.put(TRAIN_JOB, "parent", ended("Failed", 0));
    assert_eq!(world.run_until(DAY).deleted(), [("parent", 60)]);
}

#[test]
fn a_workload_that_says_nothing_of_its_job_is_kept_as_long_as_either_outcome() {
    let workload = json!({"status": {"conditions": [with(condition("Finished", 0), json!({"reason": "OutOfSync"}))]}});
    let run_with_object = |spec| World::under(spec).run_with_object(WORKLOAD, workload.clone());
    assert_eq!(run_with_object(json!({"afterSucceeded": "2m", "afterFailed": "1m"})), goes_at(120));
    assert_eq!(
        run_with_object(json!({"afterSucceeded": "2m", "historyLimit": {"succeeded": 0, "failed": 0}})),
        stays(&[])
    );
}

#[test]
fn priority_wins_and_then_the_longest_retention() {
    let after = |ttl: &str, priority: i32| json!({"afterSucceeded": ttl, "priority": priority});
    let limited = with(after("1m", 0), json!({"historyLimit": {"succeeded": 0}}));
    for (one, other, expected) in [
        (after("1m", 1), after("1h", 0), Some(60)),
        (after("1m", 0), after("1h", 0), Some(3600)),
        (after("1m", 0), json!({"afterFailed": "0"}), None),
        (after("1m", 0), json!({"priority": -1}), Some(60)),
        (after("1m", 0), limited, Some(60)),
        (after("1m", 0), with(after("1h", 9), json!({"selector": {"matchLabels": {"app": "other"}}})), Some(60)),
        (
            after("1m", 0),
            with(after("1h", 9), json!({"kinds": [{"group": "batch.volcano.sh", "kind": "Job"}]})),
            Some(60),
        ),
        (after("1m", 0), with(after("1h", 9), json!({"dryRun": true})), Some(60)),
        (after("1m", 0), with(after("0", 9), json!({"dryRun": true})), Some(60)),
    ] {
        for names in [["a", "b"], ["b", "a"]] {
            let mut world = World::new();
            world.policy(names[0], one.clone());
            world.policy(names[1], other.clone());
            assert_eq!(world.run_with_object(JOB, done()).0, expected, "{one} {other}");
        }
    }
}

#[test]
fn an_edit_or_removal_moves_the_timers() {
    let mut world = World::under(json!({"afterSucceeded": "1m"}));
    world.put(JOB, "it", done());
    world.run_until(59).policy("main", json!({"afterSucceeded": "2m"}));
    world.run_until(119).remove_policy("main");
    world.run_until(500).policy("main", json!({"afterSucceeded": "2m"}));
    assert_eq!(world.run_until(DAY).deleted(), [("it", 510)]);
}

#[test]
fn kube_system_takes_a_selector_and_labels_are_followed() {
    let deleted = |selector: Value| {
        let mut world = World::under(json!({"afterSucceeded": "0", "namespaceSelector": selector}));
        assert!(!world.engine.needs_namespaces());
        ["kube-system/system", "team/own"].into_iter().for_each(|name| world.put(JOB, name, done()));
        world.run_until(19).deleted().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(deleted(json!(null)), "own");
    assert_eq!(deleted(json!({})), "system own");
    assert_eq!(deleted(json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}})), "system");

    let mut world = World::under(json!({"afterSucceeded": "0"}));
    world.policy("keep", json!({"namespaceSelector": {"matchLabels": {"audit": "yes"}}}));
    world.put(JOB, "it", done());
    world.engine.set_view(NAMESPACE, Name::default(), View::Forbidden);
    assert!(ready(world.run_until(10), "main")["message"].as_str().unwrap().ends_with("may not list namespaces"));
    world.namespace("other", json!({}));
    world.run_until(20).namespace("team", json!({"audit": "yes"}));
    world.run_until(30).namespace("team", json!({}));
    assert_eq!(world.run_until(40).deleted(), [("it", 30)]);
}

#[test]
fn what_git_ops_tracks_stays_unless_the_policy_or_the_object_opts_in() {
    let policy = |include| World::under(json!({"afterSucceeded": "100s", "includeGitOpsManaged": include}));
    for metadata in [
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "app:batch/Job:team/it"}}),
        json!({"labels": {"argocd.argoproj.io/instance": "app"}}),
        json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "app"}}),
        json!({"labels": {"helm.toolkit.fluxcd.io/name": "app"}}),
        json!({"annotations": {"configsync.gke.io/resource-id": "batch_job_team_it"}}),
        json!({"annotations": {"objectset.rio.cattle.io/id": "app"}}),
        instance_written_by(&["argocd-controller", "kube-controller-manager"]),
        instance_written_by(&["helm", "argocd-application-controller"]),
        instance_written_by(&[]),
        json!({"labels": {"example.com/app": "app"}, "managedFields": [{"manager": "argocd-controller"}]}),
    ] {
        let job = with(done(), json!({"metadata": metadata}));
        assert_eq!(policy(false).run_with_object(JOB, job.clone()), stays(&["GitOpsManaged"]));
        assert_eq!(policy(true).run_with_object(JOB, job.clone()), goes_at(100));
        assert_eq!(policy(false).run_with_object(JOB, annotated(job, "5s")), goes_at(5));
    }
}

fn instance_written_by(managers: &[&str]) -> Value {
    let entries: Value = managers.iter().map(|manager| json!({"manager": manager})).collect();
    json!({"labels": {"app.kubernetes.io/instance": "app"}, "managedFields": entries})
}

#[test]
fn the_instance_label_of_helm_or_kubectl_protects_nothing() {
    for manager in ["helm", "kubectl-client-side-apply"] {
        let job = with(done(), json!({"metadata": instance_written_by(&[manager, "kube-controller-manager"])}));
        assert_eq!(World::under(json!({"afterSucceeded": "100s"})).run_with_object(JOB, job), goes_at(100));
    }
}

#[test]
fn a_member_clusters_copy_stays_whatever_ttl_came_with_it() {
    let policy = || World::under(json!({"afterSucceeded": "100s", "includeGitOpsManaged": true}));
    for metadata in [
        json!({"labels": {"karmada.io/managed": "true"}}),
        json!({"labels": {"kubefed.io/managed": "true"}}),
        json!({"ownerReferences": [{"kind": "AppliedManifestWork", "name": "work"}]}),
    ] {
        let job = with(done(), json!({"metadata": metadata}));
        let field = with(job.clone(), json!({"spec": {"ttlSecondsAfterFinished": 5}}));
        for job in [job.clone(), annotated(job, "5s"), field] {
            assert_eq!(policy().run_with_object(JOB, job), stays(&["PropagatedCopy"]));
        }
    }
    assert_eq!(policy().run_with_object(JOB, labelled(done(), json!({"karmada.io/managed": "false"}))), goes_at(100));
}

fn run(pipeline: &str, status: &str, second: i64) -> Value {
    let status = json!({"conditions": [with(condition("Succeeded", second), json!({"status": status}))]});
    labelled(json!({"status": status}), json!({"tekton.dev/pipeline": pipeline}))
}

#[test]
fn history_is_counted_by_namespace_kind_outcome_and_labels() {
    let mut world = World::under(json!({"historyLimit": {"succeeded": 2, "groupBy": ["tekton.dev/pipeline"]}}));
    let [pipeline_run, task_run] = TEKTON_RUNS;
    for second in [-4, -1, -5, -3, -2] {
        world.put(pipeline_run, &format!("b{second}"), run("b", "True", second));
    }
    for second in [-99, -98] {
        world.put(pipeline_run, &format!("a{second}"), run("a", "True", second));
        world.put(pipeline_run, &format!("failed{second}"), run("b", "False", second));
        world.put(pipeline_run, &format!("other/b{second}"), run("b", "True", second));
        world.put(task_run, &format!("task{second}"), run("b", "True", second));
    }
    assert_eq!(world.run_until(LONG_AFTER).deleted(), [("b-5", 10), ("b-4", 10), ("b-3", 10)]);
    assert!(world.gone.iter().all(|it| it.rule == Rule::HistoryLimit));
}

#[test]
fn the_ttl_or_the_limit_deletes_whichever_comes_first() {
    let mut world = World::under(json!({"afterSucceeded": "1m", "historyLimit": {"succeeded": 1}}));
    world.put(JOB, "first", done());
    world.run_until(10).put(JOB, "second", ended("Complete", 10));
    assert_eq!(world.run_until(DAY).deleted(), [("first", 10), ("second", 70)]);
}

#[test]
fn only_what_the_policy_would_delete_takes_up_history() {
    let newer = || ended("Complete", 5);
    for other in [
        annotated(newer(), "never"),
        controlled(newer(), "batch/v1", "CronJob"),
        labelled(newer(), json!({"helm.toolkit.fluxcd.io/name": "app"})),
        with(newer(), json!({"metadata": {"deletionTimestamp": time(0)}})),
        ended("Complete", DAY),
        json!({}),
    ] {
        let mut world = World::under(json!({"historyLimit": {"succeeded": 1}}));
        world.put(JOB, "old", done());
        world.put(JOB, "other", other.clone());
        assert_eq!(world.run_until(3600).deleted(), [], "{other}");
    }
}

#[test]
fn an_object_is_spared_if_a_newer_one_goes_before_its_turn() {
    let mut world = World::under(json!({"historyLimit": {"succeeded": 1}}));
    world.engine.set_view(JOB, Name::default(), View::Failing);
    world.put(JOB, "old", done());
    world.put(JOB, "new", ended("Complete", 1));
    assert_eq!(world.run_until(10).status("main")["holds"], json!([{"reason": "NotListed", "count": 1}]));
    world.remove(JOB, "new");
    world.engine.set_view(JOB, Name::default(), View::Following);
    assert_eq!(world.run_until(DAY).deleted(), []);
}

#[test]
fn an_unreadable_policy_holds_all_deletion_by_policy() {
    for bad in [
        json!({"afterFailed": "1mo"}),
        json!({"onlyOnSundays": true}),
        json!({"priority": "high"}),
        json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}),
    ] {
        let mut world = World::under(json!({"afterSucceeded": "0"}));
        world.policy("bad", bad.clone());
        world.put(JOB, "by-policy", done());
        world.put(JOB, "by-annotation", annotated(done(), "0"));
        assert_eq!(world.run_until(100).event_reasons(), [("bad", "PolicyUnreadable")], "{bad}");
        assert_eq!([&ready(&world, "bad")["reason"], &ready(&world, "main")["reason"]], ["PolicyUnreadable", "Held"]);
        assert_eq!(world.status("main")["holds"], json!([{"reason": "PolicyUnreadable", "count": 1}]));
        world.policy("bad", with(bad, json!({"dryRun": true})));
        assert_eq!(world.run_until(200).deleted(), [("by-annotation", 0), ("by-policy", 110)]);
    }
}

#[test]
fn nothing_is_deleted_until_all_policies_have_loaded() {
    let mut world = World::unlisted(settings(), [JOB]);
    world.policy("broad", json!({"afterSucceeded": "0"}));
    world.put(JOB, "by-policy", done());
    world.put(JOB, "by-annotation", annotated(done(), "0"));
    world.run_until(10).engine.set_view(CLEANUP_POLICY, Name::default(), View::Failing);
    world.run_until(20).engine.set_view(CLEANUP_POLICY, Name::default(), View::Forbidden);
    world.run_until(30).engine.set_view(CLEANUP_POLICY, Name::default(), View::Following);
    assert_eq!(world.run_until(50).deleted(), [("by-annotation", 20), ("by-policy", 40)]);
}

#[test]
fn a_policy_that_the_watch_has_not_brought_yet_holds_deletion() {
    let mut world = World::under(json!({"afterSucceeded": "1m"}));
    world.put(JOB, "it", done());
    world.run_until(50).policies.insert("keep".into(), json!({"metadata": {"uid": "keep", "generation": 1}}));
    world.run_until(100).policies.remove("keep");
    assert_eq!(world.run_until(200).deleted(), [("it", 100)]);
}

#[test]
fn a_dry_run_reports_each_object_once_and_deletes_nothing() {
    for (is_global, status_writes) in [(true, 0), (false, 2)] {
        let mut world = World::with(Settings { dry_run: is_global, deletes_per_second: 1, ..settings() }, [JOB]);
        world.policy("main", json!({"afterSucceeded": "1m", "historyLimit": {"succeeded": 400}, "dryRun": !is_global}));
        (0..500).for_each(|number| world.put(JOB, &format!("job-{number}"), done()));
        assert_eq!(world.run_until(0).would_delete.len(), 100);
        assert_eq!((world.run_until(DAY).would_delete.len(), world.deletes.len()), (500, 0));
        assert_eq!(world.status_writes, status_writes);
        assert!(is_global || (world.status("main")["due"] == 500 && ready(&world, "main")["reason"] == "DryRun"));
    }
}

#[test]
fn a_new_term_rewrites_no_status() {
    let mut world = World::under(json!({"afterSucceeded": "1d"}));
    world.put(JOB, "it", done());
    world.run_until(100).engine.begin_term();
    assert_eq!(world.run_until(200).status_writes, 1);
}
