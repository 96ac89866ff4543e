//! Backfill and start times on an API server. The rules are tested in the crate `quota`.

use anyhow::Result;
use berth_testbed::Release;
use berth_testbed::objects::{self, condition, is_true};
use serde_json::json;

use super::{Team, await_reason, await_true, exclusive, finish};
use crate::plugin::ask;

#[test]
fn a_large_workload_keeps_its_turn_through_a_change_of_leader_and_is_told_its_start() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let release = Release::install(cluster, "berth-backfill")?;
    let mut replica = release.start("berth-quota", &["--leader-elect=false"])?;
    let team = Team::on(cluster, "backfill", "4", json!({}))?;
    let annotate = |value| team.queue.patch(json!({"metadata": {"annotations": {"berth.dev/backfill": value}}}));
    let submit = |name, cpu, seconds, priority| {
        let spec = json!({"spec": {"maximumExecutionTimeSeconds": seconds, "priority": priority}});
        team.admin.create(&objects::with(objects::workload(team.name, name, cpu), spec))
    };
    let says =
        |queue: &serde_json::Value| condition(queue, "Active")["message"].to_string().contains("Backfill is off");
    annotate("yes")?;
    team.queue.wait("the remark on its annotation", says)?;
    team.queue.wait_event("InvalidAnnotation")?;
    annotate("true")?;
    team.queue.wait("the remark to go", |queue| !says(queue))?;

    let holder = submit("holder", "2", 3600, 0)?;
    let admitted_at = condition(&await_true(&holder, "Admitted")?, "Admitted")["lastTransitionTime"].clone();
    let large = submit("large", "4", 600, 1)?;
    await_reason(&large, "Short of quota")?;
    replica.process.kill()?;
    let long = submit("long", "2", 7200, 0)?;
    let short = submit("short", "2", 600, 0)?;
    let _next = release.start("berth-quota", &["--leader-elect=false"])?;
    await_true(&short, "Admitted")?;
    await_reason(&long, "Behind in the queue")?;

    let version = large.get()?["metadata"]["resourceVersion"].clone();
    let why = ask(&cluster.kubeconfig(), &["why", "wl/large", "-n", team.name])?;
    let after = |seconds| {
        let start: jiff::Timestamp = admitted_at.as_str().unwrap_or_default().parse()?;
        Ok::<_, anyhow::Error>(json!((start + jiff::SignedDuration::from_secs(seconds)).to_string()))
    };
    assert_eq!((&why["startsBy"], &why["startAssumes"][1]), (&after(3600)?, &json!("jobs stop on time")));
    let listed = ask(&cluster.kubeconfig(), &["get", "wl", "long", "-n", team.name])?;
    assert_eq!(listed["items"][0]["startsBy"], after(4200)?);
    assert_eq!(large.get()?["metadata"]["resourceVersion"], version);

    [&short, &holder].into_iter().try_for_each(finish)?;
    await_true(&large, "Admitted")?;
    assert!(!is_true(&long.get()?, "QuotaReserved"));
    [holder, large, long, short].iter().try_for_each(|workload| workload.delete())
}
