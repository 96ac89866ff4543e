//! The demo, which shows work flowing through the controllers. Each line is printed only once its event has been
//! observed.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_testbed::objects::{self, KUEUE, condition, is_true, with};
use berth_testbed::racks::{self, in_one_rack};
use berth_testbed::{Client, Cluster, RUN, RUN_SECONDS, Replica, manifests, wait_until, workspace};
use serde_json::{Value, json};

/// The namespace of the example queues. Their quota is [`QUOTA_CPUS`].
const NAMESPACE: &str = "team";
const QUOTA_CPUS: u32 = 4;
const JOB_CPUS: u32 = 2;

pub(crate) fn run(cluster: &Cluster, mut replicas: Vec<[Replica; 2]>) -> Result<()> {
    for object in manifests(&workspace().join("deploy/examples/quota/queues.yaml"))? {
        cluster.admin.create(&object)?;
    }
    let demo = Demo { cluster, admin: &cluster.admin, started: Instant::now() };
    println!("\n1. Five Jobs of {JOB_CPUS} CPUs each meet a quota of {QUOTA_CPUS}");
    demo.run_jobs(1..=5)?;
    println!("\n2. A Volcano Job waits its turn, loses a worker, and is restarted by its policy");
    demo.run_gang()?;
    println!("\n3. A Job of four pods needs one rack");
    demo.place_gang()?;
    println!("\n4. A large Job keeps its turn, while a short one goes ahead");
    demo.backfill()?;
    println!("\n5. A Karmada binding fails over from cluster old to cluster new");
    demo.fail_over()?;
    println!("\n6. The leader of berth-quota is killed");
    demo.kill_leader(replicas.first_mut().context("berth-quota is not running")?)?;
    demo.run_jobs(6..=6)?;
    demo.show("doctor", "holds the Lease berth-system/berth-quota")?;
    println!("\nAll of that happened. `cargo xtask up` keeps such a cluster running for you.");
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Submitted,
    Queued,
    Admitted,
    Finished,
    CleanedUp,
}

struct Demo<'a> {
    cluster: &'a Cluster,
    admin: &'a Client,
    started: Instant,
}

impl Demo<'_> {
    fn say(&self, subject: &str, message: &str) {
        println!("  {:5.1}s  {subject:<12} {message}", self.started.elapsed().as_secs_f32());
    }

    /// Runs a command of the plugin and prints its output, which must contain `expected`.
    fn show(&self, command: &str, expected: &str) -> Result<()> {
        let arguments: Vec<_> = command.split(' ').chain(["-n", NAMESPACE]).collect();
        let view = self.cluster.run("kubectl-berth", &arguments)?;
        ensure!(view.contains(expected), "`kubectl berth {command}` does not say {expected:?}:\n{view}");
        println!("\n    $ kubectl berth {command}");
        view.lines().for_each(|line| println!("{}", format!("    {line}").trim_end()));
        Ok(())
    }

    fn run_jobs(&self, numbers: std::ops::RangeInclusive<u32>) -> Result<()> {
        let mut stages: BTreeMap<_, _> = numbers.map(|number| (format!("train-{number}"), Stage::Submitted)).collect();
        for name in stages.keys() {
            let job = objects::queued_job(NAMESPACE, name, &JOB_CPUS.to_string(), "succeed");
            let timing = json!({"suspend": false, "ttlSecondsAfterFinished": 4, "template": {"metadata": {"annotations": {RUN_SECONDS: "2"}}}});
            self.admin.create(&with(job, json!({"spec": timing})))?;
        }
        wait_until("every Job to be cleaned up", || {
            let workloads = self.admin.list(KUEUE, "Workload", NAMESPACE)?;
            let jobs = self.admin.list("batch/v1", "Job", NAMESPACE)?;
            let in_queue = jobs.iter().filter(|job| job["metadata"]["labels"][objects::QUEUE_LABEL] == "main");
            let running = in_queue.filter(|job| job["spec"]["suspend"] == false && !is_true(job, "Complete"));
            ensure!(u32::try_from(running.count())? * JOB_CPUS <= QUOTA_CPUS, "more Jobs run than the quota holds");
            for (name, stage) in &mut stages {
                let job = jobs.iter().find(|job| job["metadata"]["name"] == **name);
                let workload = workloads.iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == **name);
                ensure!(job.is_some() || *stage >= Stage::Finished, "{name} went before it had finished");
                while let Some((next, message)) = advance(*stage, job, workload) {
                    self.say(name, &message);
                    *stage = next;
                }
            }
            Ok(stages.values().all(|stage| *stage == Stage::CleanedUp))
        })
    }

    fn run_gang(&self) -> Result<()> {
        let say = |message: &str| self.say("allreduce", message);
        let blocker = self.admin.create(&objects::queued_job(NAMESPACE, "earlier", &JOB_CPUS.to_string(), "ready"))?;
        blocker.wait("it to run", |job| job["status"]["ready"] == 1)?;
        let example = manifests(&workspace().join("deploy/examples/volcano/job.yaml"))?.remove(0);
        let job = self.admin.create(&with(example, json!({"spec": {"ttlSecondsAfterFinished": 2}})))?;
        let said = |job: Value| job["status"]["state"]["message"].as_str().unwrap_or_default().to_owned();
        job.wait("its Workload to wait", |job| said(job.clone()).ends_with("has not been admitted"))?;
        say("queued, with no pods: it needs 3 CPUs, and an earlier Job holds 2 of the 4");
        self.show("get", "Queued")?;
        self.show("why vcjob/allreduce", "ShortOfQuota")?;
        self.show("quota", "research")?;
        blocker.delete()?;
        job.wait("its pods", |job| job["status"]["running"] == 3)?;
        say("admitted once that has gone; a master and two workers run");

        let end = |pod: &str, how: &str| {
            let pod = self.admin.handle(&objects::named("v1", "Pod", NAMESPACE, &format!("allreduce-{pod}")));
            pod.patch(json!({"metadata": {"annotations": {RUN: how}}}))
        };
        end("worker-1", "fail")?;
        say(job.wait_event("ExecuteAction")?["message"].as_str().unwrap_or_default());
        job.wait("new pods", |job| job["status"]["running"] == 3 && job["status"]["retryCount"] == 1)?;
        say("all three run again");
        self.show("tree vcjob/allreduce", "allreduce-worker-1")?;
        end("master-0", "succeed")?;
        let completed = job.wait("its end", |job| job["status"]["state"]["reason"] == "TaskCompleted")?;
        say(&said(completed));
        job.wait_gone()?;
        say("cleaned up after its TTL");
        Ok(())
    }

    fn place_gang(&self) -> Result<()> {
        let nodes = [("r1", "r1-a"), ("r2", "r2-a"), ("r2", "r2-b")];
        let nodes = nodes.map(|(rack, name)| racks::node(name, ["hall", "b1", rack], 2));
        let template = in_one_rack(objects::pod_template("1", "ready"));
        let spec = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 4, "template": template});
        let own = json!({"metadata": {"labels": {objects::QUEUE_LABEL: "hall"}}, "spec": spec});
        let job = with(objects::job(NAMESPACE, "ring", "1", "ready"), own);
        let queues =
            [objects::cluster_queue("hall", &[("hall", "6")]), objects::local_queue(NAMESPACE, "hall", "hall")];
        for object in nodes.iter().chain(&racks::topology_and_flavor("hall")).chain(&queues) {
            self.admin.create(object)?;
        }
        self.say("hall", "rack r1 has one node of 2 CPUs, and rack r2 has two");
        self.admin.create(&job)?.wait("its pods", |job| job["status"]["ready"] == 4)?;
        let pods = self.admin.list("v1", "Pod", NAMESPACE)?;
        for spec in pods.iter().filter(|pod| pod["metadata"]["labels"]["job-name"] == "ring").map(|pod| &pod["spec"]) {
            let [pod, node] = ["hostname", "nodeName"].map(|field| spec[field].as_str().unwrap_or_default());
            ensure!(node.starts_with("r2-"), "{pod} runs on {node}");
            self.say(pod, &format!("runs on node {node}"));
        }
        Ok(())
    }

    fn backfill(&self) -> Result<()> {
        let annotated = json!({"metadata": {"annotations": {"berth.dev/backfill": "true"}}});
        self.admin.create(&with(objects::cluster_queue("turns", &[("reserved", "4")]), annotated))?;
        self.admin.create(&objects::local_queue(NAMESPACE, "turns", "turns"))?;
        // Jobs of one priority that are created in the same second queue by UID, so only a priority puts `large` first.
        for (name, value) in [("normal", 0), ("high", 1)] {
            let class = objects::named(KUEUE, "WorkloadPriorityClass", "", name);
            self.admin.create(&with(class, json!({"value": value})))?;
        }
        let submit = |name: &str, cpus: &str, limit: &str, priority: &str, queued_as: &str| {
            let labels = json!({
                objects::QUEUE_LABEL: "turns",
                "kueue.x-k8s.io/max-exec-time-seconds": limit,
                "kueue.x-k8s.io/priority-class": priority,
            });
            let job = with(objects::job(NAMESPACE, name, cpus, "ready"), json!({"metadata": {"labels": labels}}));
            let job = self.admin.create(&job)?;
            wait_until(&format!("{name} to be {queued_as}"), || {
                let workloads = self.admin.list(KUEUE, "Workload", NAMESPACE)?;
                let mut own = workloads.iter().filter(|it| it["metadata"]["ownerReferences"][0]["name"] == name);
                Ok(own.any(|it| {
                    is_true(it, queued_as) || condition(it, "berth.dev/PendingReason")["reason"] == queued_as
                }))
            })?;
            Ok::<_, anyhow::Error>(job)
        };
        let first = submit("first", "2", "3600", "normal", "Admitted")?;
        self.say("first", "runs on 2 of 4 CPUs, for an hour at most");
        let large = submit("large", "4", "3600", "high", "ShortOfQuota")?;
        self.say("large", "is next by its priority, and waits for all 4");
        self.show("why job/large", "Starts by")?;
        let _long = submit("long", "2", "7200", "normal", "BehindInQueue")?;
        self.say("long", "would fit, but waits: its two hours could delay large");
        let short = submit("short", "2", "600", "normal", "Admitted")?;
        self.say("short", "goes ahead: its ten minutes cannot");
        [first, short].iter().try_for_each(|job| job.delete().map(drop))?;
        large.wait("its pod", |job| job["status"]["ready"] == 1)?;
        self.say("large", "starts once those two have gone, ahead of long");
        Ok(())
    }

    fn fail_over(&self) -> Result<()> {
        let binding = self.admin.create(&objects::binding(NAMESPACE, "web", json!([objects::eviction_task("old")])))?;
        let task = |binding: &Value| binding["spec"]["gracefulEvictionTasks"][0].clone();
        let stamped = binding.wait("a stamp", |binding| task(binding)["creationTimestamp"].is_string())?;
        self.say("web", "the eviction task is stamped; the old copy stays for now");
        let waiting = binding.patch_status(objects::scheduled(&stamped, "Unhealthy"))?;
        ensure!(!task(&waiting).is_null(), "the old copy was released with no healthy replacement");
        self.say("web", "scheduled to cluster new, which is not healthy yet");
        self.show("why resourcebinding/web", "AwaitingHealth")?;
        binding.patch_status(objects::scheduled(&stamped, "Healthy"))?;
        self.say("web", "cluster new reports Healthy");
        binding.wait("the task to go", |binding| task(binding).is_null())?;
        self.say("web", "the task is removed, which releases the old copy");
        Ok(())
    }

    fn kill_leader(&self, pair: &mut [Replica; 2]) -> Result<()> {
        wait_until("a leader", || Ok(pair[0].leads()? != pair[1].leads()?))?;
        let leader = usize::from(pair[1].leads()?);
        pair[leader].process.kill()?;
        self.say("berth-quota", "the leader gets SIGKILL");
        wait_until("the standby to lead", || pair[1 - leader].leads())?;
        self.say("berth-quota", "the Lease has expired, and the standby leads");
        Ok(())
    }
}

/// The stage after `stage`, if the objects show that it has been reached, and the line to print for it.
fn advance(stage: Stage, job: Option<&Value>, workload: Option<&Value>) -> Option<(Stage, String)> {
    let message = |r#type| Some(condition(workload?, r#type)["message"].as_str()?.to_owned());
    match stage {
        Stage::Submitted if is_true(workload?, "Admitted") => Some((Stage::Queued, "queued".into())),
        Stage::Submitted => Some((Stage::Queued, format!("queued: {}", message("QuotaReserved")?))),
        Stage::Queued if is_true(workload?, "Admitted") && job?["spec"]["suspend"] == false => {
            Some((Stage::Admitted, "admitted and started".into()))
        }
        Stage::Admitted if is_true(workload?, "Finished") => {
            Some((Stage::Finished, "finished; its quota is free".into()))
        }
        Stage::Finished if job.is_none() && workload.is_none() => {
            Some((Stage::CleanedUp, "cleaned up after its TTL".into()))
        }
        _ => None,
    }
}
