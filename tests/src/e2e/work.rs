//! Work that runs as real containers under berth.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, QUEUE_LABEL, is_true, named, with};
use berth_testbed::{Client, Cluster, Handle, manifests, wait_for, wait_until, workspace};
use serde_json::{Value, json};

use super::TEAM;

/// The template of a pod that runs a shell script, and requests 10 millicores.
fn pod_template(script: &str) -> Value {
    let mut template = objects::pod_template("10m", "ready");
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    template
}

fn in_queue(job: Value, queue: &str) -> Value {
    with(job, json!({"metadata": {"labels": {QUEUE_LABEL: queue}}}))
}

/// A Job in the example queue. It is not suspended, so only the webhook keeps it from starting at once.
pub(super) fn job(name: &str, script: &str) -> Value {
    let spec = json!({"backoffLimit": 0, "template": pod_template(script)});
    in_queue(objects::with_spec("batch/v1", "Job", TEAM, name, spec), "main")
}

fn volcano_job(name: &str, spec: Value) -> Value {
    in_queue(objects::volcano_job(TEAM, name, spec), "main")
}

fn task(name: &str, replicas: u32, script: &str) -> Value {
    json!({"name": name, "replicas": replicas, "template": pod_template(script)})
}

/// Creates the example queues, and checks that the API server reaches the webhook through its Service: for admission,
/// and for conversion to v1beta1. It must also reach the visibility API.
pub(super) fn create_queues(admin: &Client) -> Result<()> {
    let queues = manifests(&workspace().join("deploy/examples/quota/queues.yaml"))?;
    queues.iter().try_for_each(|object| admin.create(object).map(drop))?;
    // kube-proxy learns of a ready pod a moment after Helm does.
    let stored = wait_for("the webhook", || Ok(admin.dry_run_create(&job("probe", "true")).ok()))?;
    assert_eq!(stored["spec"]["suspend"], true);
    let converted = wait_for("conversion", || Ok(admin.list(KUEUE_V1BETA1, "ClusterQueue", "").ok()))?;
    assert_eq!(converted[0]["metadata"]["name"], "research");
    let pending = "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/research/pendingworkloads";
    let summary = wait_for("the visibility API", || Ok(admin.get(pending).ok()))?;
    assert_eq!(summary["items"], json!([]));
    Ok(())
}

/// Starts a Volcano Job that runs until the test ends, and returns its pod.
pub(super) fn start_lasting_pod(admin: &Client) -> Result<Value> {
    admin.create(&volcano_job("lasting", json!({"tasks": [objects::volcano_task("w", 1)]})))?;
    admin.handle(&named("v1", "Pod", TEAM, "lasting-w-0")).wait("Ready", |pod| is_true(pod, "Ready"))
}

/// Follows a Job from its queue to its deletion by berth-ttl.
pub(super) fn a_job_runs_and_is_cleaned_up(admin: &Client) -> Result<()> {
    let job = admin.create(&job("first", "true"))?;
    let completed = job.wait("Complete", |job| is_true(job, "Complete"))?;
    assert_eq!(completed["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "reserved"}));
    clean_up(admin, &[job])
}

/// Gives finished jobs a TTL, and waits until they and their Workloads are gone.
fn clean_up(admin: &Client, jobs: &[Handle]) -> Result<()> {
    jobs.iter().try_for_each(|job| job.patch(json!({"spec": {"ttlSecondsAfterFinished": 1}})).map(drop))?;
    jobs.iter().try_for_each(Handle::wait_gone)?;
    wait_until("the Workloads to go", || Ok(admin.list(KUEUE, "Workload", TEAM)?.is_empty()))
}

/// The workers of a Volcano Job find its master by the name that the svc plugin gives them. They fetch its public key,
/// which must be the one that the ssh plugin mounted for them.
pub(super) fn the_pods_of_a_volcano_job_reach_each_other(admin: &Client) -> Result<()> {
    let master = task("master", 1, "trap exit TERM; httpd -f -p 8000 -h /root/.ssh & wait");
    let fetch = r#"until wget -O /tmp/key "http://$(cat /etc/volcano/master.host):8000/id_rsa.pub"; do sleep 1; done
        grep -q gang-master-0.gang /root/.ssh/config && grep -q ^ssh-rsa /tmp/key && cmp /tmp/key /root/.ssh/authorized_keys"#;
    let spec = json!({
        "plugins": {"ssh": [], "svc": []},
        "policies": [{"event": "TaskCompleted", "action": "CompleteJob"}, {"event": "PodFailed", "action": "TerminateJob"}],
        "tasks": [master, task("worker", 2, fetch)],
    });
    let gang = admin.create(&volcano_job("gang", spec))?;
    let phase = |job: &Value| job["status"]["state"]["phase"].clone();
    let ended = gang.wait("its end", |job| phase(job) == "Completed" || phase(job) == "Terminated")?;
    assert_eq!([&phase(&ended), &ended["status"]["succeeded"]], [&json!("Completed"), &json!(2)]);
    clean_up(admin, &[gang])?;
    admin.handle(&named("v1", "Secret", TEAM, "gang-ssh")).wait_gone()
}

/// A Job and a Volcano Job are preempted. Each gets SIGTERM, keeps its quota while it saves a checkpoint, and exits
/// with 0. That is no success: both run again once the preemptor has finished.
pub(super) fn preempted_jobs_get_sigterm_and_run_again(cluster: &Cluster) -> Result<()> {
    let admin = &cluster.admin;
    let preempting = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    admin.create(&with(objects::cluster_queue("tight", &[("reserved", "20m")]), preempting))?;
    admin.create(&objects::local_queue(TEAM, "tight", "tight"))?;
    admin.create(&with(named(KUEUE, "WorkloadPriorityClass", "", "urgent"), json!({"value": 100})))?;

    let script = "trap 'echo saving; until [ -e /tmp/done ]; do sleep 0.2; done; exit 0' TERM
        echo training; until [ -e /tmp/done ]; do sleep 0.2; done";
    let patient = json!({"metadata": {"labels": {"role": "victim"}}, "spec": {"terminationGracePeriodSeconds": 600}});
    let template = with(pod_template(script), patient);
    let victim = admin.create(&in_queue(with(job("victim", ""), json!({"spec": {"template": template}})), "tight"))?;
    let tasks = json!({"tasks": [{"name": "w", "replicas": 1, "template": template}]});
    let gang_victim = admin.create(&in_queue(volcano_job("gang-victim", tasks), "tight"))?;
    let first_pods = await_victims(cluster, "training", &[])?;

    let urgent = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/priority-class": "urgent"}},
        "spec": {"parallelism": 2, "completions": 2},
    });
    let preemptor = admin.create(&in_queue(with(job("preemptor", "true"), urgent), "tight"))?;
    await_victims(cluster, "saving", &[])?;
    // berth-quota has been through more cycles by the time that this has run.
    let marker = admin.create(&job("marker", "true"))?;
    marker.wait("Complete", |job| is_true(job, "Complete"))?;
    assert_eq!(preemptor.get()?["spec"]["suspend"], true, "it started while its victims' pods ran");

    let_finish(cluster, &first_pods)?;
    preemptor.wait("Complete", |job| is_true(job, "Complete"))?;
    let_finish(cluster, &await_victims(cluster, "training", &first_pods)?)?;
    victim.wait("Complete", |job| is_true(job, "Complete"))?;
    gang_victim.wait("Completed", |job| job["status"]["state"]["phase"] == "Completed")?;
    clean_up(admin, &[victim, gang_victim, preemptor, marker])
}

/// Waits for a pod of each victim, other than the `earlier` ones, to have printed `word`.
fn await_victims(cluster: &Cluster, word: &str, earlier: &[Value]) -> Result<Vec<Value>> {
    wait_for(&format!("both victims to say {word}"), || {
        let mut pods = cluster.admin.list("v1", "Pod", TEAM)?;
        pods.retain(|pod| {
            pod["metadata"]["labels"]["role"] == "victim"
                && earlier.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"])
                && cluster.run("kubectl", &["logs", "-n", TEAM, name(pod)]).is_ok_and(|log| log.contains(word))
        });
        Ok((pods.len() == 2).then_some(pods))
    })
}

/// Tells the victims' scripts to end.
fn let_finish(cluster: &Cluster, pods: &[Value]) -> Result<()> {
    // The container may end, and take this command with it, as soon as the file is there. So it returns first.
    let script = "(sleep 1; touch /tmp/done) > /dev/null 2>&1 &";
    let tell = |pod| cluster.run("kubectl", &["exec", "-n", TEAM, name(pod), "--", "sh", "-c", script]).map(drop);
    pods.iter().try_for_each(tell)
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
