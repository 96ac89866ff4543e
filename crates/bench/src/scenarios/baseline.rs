//! A scenario in the shape of Kueue's scheduler benchmark. It simulates the users and the jobs, and its floor admits
//! every Workload at once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_core::json::items;
use berth_testbed::objects::{is_true, true_condition, with};
use berth_testbed::{Client, Watch};
use serde_json::{Value, json};

use super::quota::{QUEUES, admit, make_queues, workload};
use super::{AT_ONCE, Measurement, ScenarioRun, in_parallel};
use crate::report::Sample;

struct WorkloadClass {
    name: &'static str,
    /// The number of such Workloads in each queue.
    count: usize,
    cpus: usize,
    priority: u32,
    runs: Duration,
    every: Duration,
}

const fn class(name: &'static str, count: usize, cpus: usize, priority: u32, runs: u64, every: u64) -> WorkloadClass {
    WorkloadClass {
        name,
        count,
        cpus,
        priority,
        runs: Duration::from_millis(runs),
        every: Duration::from_millis(every),
    }
}

/// The three sizes of Workload. Each name is the heading of its figure, which is the mean time from creation to the
/// last admission.
const CLASSES: [WorkloadClass; 3] = [
    class("small wait s", 350, 1, 50, 200, 100),
    class("medium wait s", 100, 5, 100, 500, 500),
    class("large wait s", 50, 20, 200, 1000, 1200),
];

/// A write to make, and the version of the Workload to make it on.
type WorkloadWrite = (fn(&Client, &Value) -> Result<()>, Value);

pub(super) fn run(run: &ScenarioRun) -> Result<Sample> {
    let admin = &run.cluster.admin;
    let preemption = json!({"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}});
    make_queues(admin, QUEUES, json!({"nominalQuota": 20, "borrowingLimit": 100}), preemption)?;
    let mut arrivals = Vec::new();
    for class in &CLASSES {
        for turn in 0..u32::try_from(run.scaled(class.count))? {
            arrivals.extend((0..QUEUES).map(|queue| (class.every * turn, queue, class)));
        }
    }
    arrivals.sort_by_key(|(time, ..)| *time);

    let mut watch = admin.watch(&workload("", 0, 0))?;
    let mut measurement = run.start()?;
    let (started, (writes, to_wait)) = (measurement.started, mpsc::channel());
    let arrive = |index: usize| {
        let (time, queue, class) = arrivals[index];
        std::thread::sleep(time.saturating_sub(started.elapsed()));
        admin
            .create(&with(
                workload(&format!("w{index}"), queue, class.cpus),
                json!({"spec": {"priority": class.priority}}),
            ))
            .map(drop)
    };
    let waits = std::thread::scope(|scope| {
        let users = scope.spawn(|| in_parallel(arrivals.len(), arrive));
        let jobs = scope.spawn(|| send_when_due(admin, to_wait));
        let waits = follow(&mut measurement, &mut watch, arrivals.len(), writes);
        [users, jobs].into_iter().try_for_each(|thread| thread.join().ok().context("a thread panicked")?).and(waits)
    })?;
    Ok([run.finish(measurement)?, waits].concat())
}

/// Watches the Workloads and schedules their writes until all have finished. Returns the mean wait of each size.
fn follow(
    measurement: &mut Measurement,
    watch: &mut Watch,
    count: usize,
    writes: mpsc::Sender<(Instant, WorkloadWrite)>,
) -> Result<Sample> {
    let (mut created, mut admitted, mut finished) = (HashMap::new(), HashMap::new(), HashSet::new());
    let mut waits = [(0.0, 0.0); CLASSES.len()];
    while finished.len() < count {
        let (workload, now) = (measurement.next(watch)?, Instant::now());
        let name = workload["metadata"]["name"].to_string();
        let class =
            CLASSES.iter().position(|it| workload["spec"]["priority"] == it.priority).context("it has no class")?;
        let created_at = *created.entry(name.clone()).or_insert(now);
        if is_true(&workload, "Finished") {
            let admitted_at: Instant = admitted.get(&name).copied().context("it finished without running")?;
            if finished.insert(name) {
                waits[class] = (waits[class].0 + (admitted_at - created_at).as_secs_f64(), waits[class].1 + 1.0);
            }
        } else if is_true(&workload, "Admitted") && is_true(&workload, "Evicted") {
            admitted.remove(&name);
            writes.send((now, (release_quota, workload)))?;
        } else if is_true(&workload, "Admitted") {
            writes.send((*admitted.entry(name).or_insert(now) + CLASSES[class].runs, (finish, workload)))?;
        } else if measurement.process.is_none() {
            writes.send((now, (admit, workload)))?;
        }
    }
    Ok(CLASSES.iter().zip(waits).map(|(class, (sum, count))| (class.name, sum / count)).collect())
}

/// Sends each write at its time, until the channel is closed.
fn send_when_due(admin: &Client, incoming: mpsc::Receiver<(Instant, WorkloadWrite)>) -> Result<()> {
    let (due, to_do) = mpsc::channel::<WorkloadWrite>();
    let to_do = Mutex::new(to_do);
    let next = || to_do.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut waiting = BTreeMap::<(Instant, u64), WorkloadWrite>::new();
            for number in 0.. {
                while let Some(first) = waiting.first_entry().filter(|first| first.key().0 <= Instant::now()) {
                    let _ = due.send(first.remove());
                }
                let timeout = waiting.keys().next().map(|(time, _)| time.saturating_duration_since(Instant::now()));
                match incoming.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
                    Ok((time, write)) => drop(waiting.insert((time, number), write)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        // Ignore a conflict, since the newer version schedules a write of its own.
        let is_conflict = |error: &anyhow::Error| error.to_string().contains("409 Conflict");
        let attempt = |(write, workload): WorkloadWrite| {
            write(admin, &workload).or_else(|error| if is_conflict(&error) { Ok(()) } else { Err(error) })
        };
        in_parallel(AT_ONCE, |_| std::iter::from_fn(next).try_for_each(attempt))
    })
}

fn finish(admin: &Client, workload: &Value) -> Result<()> {
    set_status(admin, workload, &[true_condition("Finished", "Succeeded", 0)], json!({}))
}

fn release_quota(admin: &Client, workload: &Value) -> Result<()> {
    let untrue = |r#type, reason| with(true_condition(r#type, reason, 0), json!({"status": "False"}));
    let conditions = [
        untrue("QuotaReserved", "Pending"),
        untrue("Admitted", "NoReservation"),
        true_condition("Requeued", "Preempted", 0),
    ];
    set_status(admin, workload, &conditions, json!({"admission": null}))
}

fn set_status(admin: &Client, workload: &Value, conditions: &[Value], status: Value) -> Result<()> {
    let others = items(&workload["status"]["conditions"])
        .iter()
        .filter(|it| conditions.iter().all(|new| new["type"] != it["type"]));
    let status = with(status, json!({"conditions": others.chain(conditions).collect::<Vec<_>>()}));
    admin.handle(workload).patch_status_of(workload, status).map(drop)
}
