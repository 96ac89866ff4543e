use anyhow::{Result, anyhow};
use berth_testbed::objects::{binding, eviction_task, named, now, with};
use berth_testbed::{Client, Faults, Handle, Release, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::{evicted_clusters, tasks};
use crate::api_server;

const BINDINGS: usize = 5000;
const WRITERS: usize = 4;

/// A binding with one expired and one waiting task. Every tenth is cluster-scoped.
fn numbered(number: usize) -> Value {
    let expired = with(eviction_task("expired"), json!({"creationTimestamp": now(-700)}));
    let waiting = with(eviction_task("waiting"), json!({"suppressDeletion": true, "addedLater": {"number": number}}));
    let object = binding(
        if number.is_multiple_of(10) { "" } else { "team" },
        &format!("web-{number}"),
        json!([expired, waiting]),
    );
    with(object, json!({"spec": {"addedLater": number}}))
}

fn in_parallel(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|threads| {
        let work = &work;
        let running: Vec<_> = (0..WRITERS)
            .map(|first| threads.spawn(move || (first..BINDINGS).step_by(WRITERS).try_for_each(work)))
            .collect();
        running.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a writer panicked"))?)
    })
}

/// Adds a task as Karmada's controllers do, on condition of the version that was read.
fn add_task(binding: &Handle) -> Result<()> {
    wait_until("a task to be added", || {
        let read = binding.get()?;
        let tasks = [tasks(&read), &[with(eviction_task("added"), json!({"suppressDeletion": true}))]].concat();
        let version = &read["metadata"]["resourceVersion"];
        Ok(binding
            .patch(json!({"metadata": {"resourceVersion": version}, "spec": {"gracefulEvictionTasks": tasks}}))
            .is_ok())
    })
}

fn all(admin: &Client) -> Result<Vec<Value>> {
    let lists =
        ["ResourceBinding", "ClusterResourceBinding"].map(|kind| admin.list("work.karmada.io/v1alpha2", kind, ""));
    Ok(lists.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn a_mass_failover_drains_under_a_competing_writer_and_loses_nothing() -> Result<()> {
    // Use CRDs without schemas, so that the fields of a later Karmada can be stored.
    let cluster = api_server("evict-load", &crds::without_schemas()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, "team")?);
    in_parallel(|number| admin.create(&numbered(number)).map(drop))?;
    let holding = Faults { hold_writes: Some("resourcebindings"), ..Faults::default() };
    let (replica, proxy) = release.start_with_faults("berth-eviction", &[], holding)?;
    // The competing writer overtakes at least this write, and others by chance.
    let held = wait_for("a write to be held", || Ok(proxy.held_writes().pop()))?;
    let number = held.rsplit('-').next().unwrap_or_default().parse()?;
    admin.handle(&numbered(number)).patch_status(json!({"schedulerObservedGeneration": -1}))?;
    proxy.set(Faults::default());
    std::thread::scope(|threads| {
        let competitor = threads.spawn(|| {
            in_parallel(|number| {
                let binding = admin.handle(&numbered(number));
                binding.patch_status(json!({"aggregatedStatus": [{"clusterName": "new", "health": "Unknown"}]}))?;
                if number % 5 == 0 { add_task(&binding) } else { Ok(()) }
            })
        });
        let drained = (1..=10).try_for_each(|share| {
            replica.wait_metric("berth_eviction_removals_total", &[], (share * BINDINGS / 10) as f64)
        });
        competitor.join().map_err(|_| anyhow!("the competing writer panicked"))??;
        drained?;
        wait_until("every stamp", || {
            Ok(all(admin)?.iter().flat_map(tasks).all(|task| task["creationTimestamp"].is_string()))
        })?;
        assert!(
            replica.metric("berth_api_requests_total", &[r#"code="409""#, r#"verb="patch""#])? > 0.0,
            "the competing writer never got in the way"
        );
        assert_eq!(replica.metric("berth_eviction_removals_total", &[])?, BINDINGS as f64);
        assert_eq!(replica.metric("berth_eviction_foreign_removals_total", &[])?, 0.0);
        Ok::<_, anyhow::Error>(())
    })?;
    let stored = all(admin)?;
    assert_eq!(stored.len(), BINDINGS);
    for binding in &stored {
        let number = binding["spec"]["addedLater"].as_u64().ok_or_else(|| anyhow!("{binding}"))?;
        assert_eq!(evicted_clusters(binding), ["waiting", "added"][..if number % 5 == 0 { 2 } else { 1 }]);
        assert_eq!(tasks(binding)[0]["addedLater"]["number"], number);
    }
    Ok(())
}

#[test]
fn a_refused_patch_is_reported_backs_off_and_goes_through_later() -> Result<()> {
    let cluster = api_server("evict-refused", &crds::under_test()?)?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, "team")?);
    let rule = json!({"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "resources": ["resourcebindings"], "operations": ["UPDATE"]});
    // The listener is dropped at once, so nothing listens at this address.
    let closed = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let webhook = json!({
        "name": "down.example.com", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{closed}")},
    });
    let configuration = named("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "down");
    let configuration = admin.create(&with(configuration, json!({"webhooks": [webhook]})))?;
    let expired = with(eviction_task("a"), json!({"creationTimestamp": now(-700)}));
    let web = admin.create(&binding("team", "web", json!([expired])))?;
    wait_until("the webhook to count", || Ok(web.patch(json!({"spec": {"replicas": 1}})).is_err()))?;

    let replica = release.start("berth-eviction", &[])?;
    assert!(web.wait_event("PatchFailing")?["message"].to_string().contains("down.example.com"));
    for update in 1..=200 {
        web.patch_status(json!({"schedulerObservedGeneration": -update}))?;
    }
    assert!(replica.metric("berth_api_requests_total", &[r#"code="500""#])? < 20.0);
    // Wait, because the task may not be counted during a retry.
    wait_until("the task to count as held", || {
        Ok(replica.metric("berth_eviction_held_tasks", &[r#"reason="PatchFailing""#])? == 1.0)
    })?;
    configuration.delete()?;
    web.wait("release", |binding| tasks(binding).is_empty()).map(drop)
}
