//! What a tenant and an administrator can do with `stop`, `resume` and `set`, and what `kubectl apply` warns them of.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, QUEUE_LABEL, in_group, named, with};
use berth_testbed::{Release, wait_until};
use serde_json::{Value, json};

use super::{Team, assert_refused, await_reason, await_running, await_true};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Runs a program in the team's namespace, and returns all that it printed.
fn run(team: &Team, program: &str, arguments: &str) -> Result<String> {
    crate::shared()?.run(program, &arguments.split(' ').chain(["-n", team.name]).collect::<Vec<_>>())
}

/// A team whose group `members` has the role `edit` in its namespace, with what the chart adds to that by default. The
/// chart's roles are bound one by one, so that `edit` stays as it is for other tests.
fn team_with_tenants(name: &'static str, cpu: &str) -> Result<Team> {
    let (team, version) = (Team::new(name, cpu, json!({}))?, format!("{RBAC}/v1"));
    let is_aggregated = |object: &Value| {
        ["view", "edit"]
            .iter()
            .any(|role| object["metadata"]["labels"][format!("{RBAC}/aggregate-to-{role}")] == "true")
    };
    let mut roles = vec!["edit".to_owned()];
    for (index, role) in Release::render(name, &[])?.into_iter().filter(is_aggregated).enumerate() {
        let copy = named(&version, "ClusterRole", "", &format!("{name}-tenant-{index}"));
        roles.push(team.admin.create(&with(copy, json!({"rules": role["rules"]})))?.name().into());
    }
    for role in roles {
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "members"}],
        });
        team.admin.create(&with(named(&version, "RoleBinding", name, &role), binding))?;
    }
    wait_until("RBAC to take effect", || Ok(as_tenant(&team, "get jobs,workloads").is_ok()))?;
    Ok(team)
}

fn as_tenant(team: &Team, arguments: &str) -> Result<String> {
    run(team, "kubectl-berth", &format!("{arguments} --as alice --as-group members"))
}

#[track_caller]
fn assert_says(said: Result<String>, words: &str) {
    assert!(said.as_ref().is_ok_and(|said| said.contains(words)), "expected {words:?}, got {said:?}");
}

#[test]
fn a_tenant_steers_their_own_jobs_and_cannot_undo_what_an_administrator_did() -> Result<()> {
    let team = team_with_tenants("steering", "1")?;
    let as_admin = |arguments: &str| run(&team, "kubectl-berth", arguments);
    team.admin.create(&objects::local_queue(team.name, "spare", team.name))?;
    team.admin.create(&with(named(KUEUE, "WorkloadPriorityClass", "", "steering-high"), json!({"value": 70})))?;
    let (first, first_workload) = team.job("first", "1", json!({}))?;
    await_running(&first)?;
    let (second, workload) = team.job("second", "1", json!({}))?;
    await_reason(&workload, "Short of quota")?;

    assert_refused(run(&team, "kubectl-berth", "stop job/second --as alice"), "forbidden");
    for strategy in ["--dry-run", "--dry-run=client"] {
        assert_says(as_tenant(&team, &format!("stop job/second {strategy}")), "dry run)");
    }
    assert_refused(as_tenant(&team, "set priority job/second steering-hihg"), "steering-hihg does not exist");
    assert_refused(as_tenant(&team, "set priority job/second 1000"), "only someone who may edit Workloads");
    assert_refused(as_tenant(&team, "stop lq/main"), "Forbidden");
    assert_eq!(second.get()?["metadata"]["annotations"]["berth.dev/hold"], Value::Null);
    assert_eq!(second.get()?["metadata"]["labels"]["kueue.x-k8s.io/priority-class"], Value::Null);

    assert_says(as_tenant(&team, "stop job/second"), "job/second held");
    await_reason(&workload, "Held")?;
    assert_says(as_tenant(&team, "why job/second"), "kubectl berth resume job/second -n steering");
    assert_says(as_tenant(&team, "get --state held -o jsonpath=<{.items[*].name}>"), "<second>");
    as_tenant(&team, "set priority job/second steering-high")?;
    as_tenant(&team, "set queue job/second spare")?;
    workload
        .wait("its new queue and priority", |it| it["spec"]["priority"] == 70 && it["spec"]["queueName"] == "spare")?;
    assert_says(as_tenant(&team, "resume job/second"), "job/second resumed");
    await_reason(&workload, "Short of quota")?;
    let fields = "-o jsonpath=<{.items[0]['name','priority','place','reason']}>";
    assert_says(as_admin(&format!("get -c steering --sort-by place {fields}")), "<second 70 1 ShortOfQuota>");

    assert_says(as_tenant(&team, "stop job/first"), "it gives up its quota");
    await_running(&second)?;
    as_admin("stop job/first --deactivate")?;
    await_reason(&first_workload, "Deactivated")?;
    assert_refused(as_tenant(&team, "resume job/first"), "only someone who may edit Workloads can undo");
    as_admin("stop clusterqueue/steering")?;
    await_reason(&workload, "Queue inactive")?;
    as_admin("stop job/second")?;
    as_admin("resume job/first")?;
    as_admin("resume cq steering")?;
    await_running(&first).map(drop)
}

#[test]
fn a_tenant_holds_a_pod_group_by_its_pods() -> Result<()> {
    let team = team_with_tenants("steering-pods", "1")?;
    for name in ["a", "b"] {
        let pod = with(objects::pod_template("1", "ready"), named("v1", "Pod", team.name, name));
        team.admin.create(&in_group(with(pod, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}})), "gang", 2))?;
    }
    let workload = team.workload_of("a")?;
    assert_says(as_tenant(&team, "stop workload/gang"), "pod group gang held");
    team.queue.patch(json!({"spec": objects::cluster_queue(team.name, &[(team.name, "2")])["spec"]}))?;
    await_reason(&workload, "Held")?;
    as_tenant(&team, "resume pod/b")?;
    await_true(&workload, "Admitted").map(drop)
}

#[test]
fn kubectl_warns_of_a_job_that_would_wait_for_ever() -> Result<()> {
    let team = Team::new("warned", "2", json!({}))?;
    let apply = |object: Value| {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, object.to_string())?;
        run(&team, "kubectl", &format!("apply --dry-run=server -f {}", file.path().display()))
    };
    let job = |cpu: &str| objects::queued_job(team.name, "new", cpu, "ready");
    let in_queue = |object, queue: &str| with(object, json!({"metadata": {"labels": {QUEUE_LABEL: queue}}}));
    let volcano_job = objects::volcano_job(team.name, "new", json!({"tasks": [objects::volcano_task("w", 1)]}));
    // The webhook gives up on its warnings if berth-quota is too busy.
    let await_warning = |words: &str, command: &dyn Fn() -> Result<String>| {
        wait_until(words, || Ok(command()?.lines().any(|line| line.starts_with("Warning: ") && line.contains(words))))
    };
    await_warning("the queue can have at most 2", &|| apply(job("3")))?;
    await_warning("LocalQueue mian does not exist", &|| apply(in_queue(job("1"), "mian")))?;
    await_warning("LocalQueue mian does not exist", &|| apply(in_queue(volcano_job.clone(), "mian")))?;
    assert!(!apply(job("2"))?.contains("Warning"));

    let (_, workload) = team.job("large", "3", json!({}))?;
    await_reason(&workload, "Can never fit")?;
    let mistype = "label job/large kueue.x-k8s.io/priority-class=hihg";
    let edit = || run(&team, "kubectl", &format!("{mistype} --dry-run=server"));
    await_warning("It keeps its priority. WorkloadPriorityClass hihg does not exist", &edit)?;
    run(&team, "kubectl", mistype)?;
    assert_says(run(&team, "kubectl-berth", "why job/large"), "its label names WorkloadPriorityClass hihg");
    Ok(())
}
