//! The scenarios. Each stores its objects first, and is timed from the subject's start until a watch shows the result.

mod baseline;
mod churn;
mod others;
mod quota;
mod topology;

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_api::batch::JOB;
use berth_api::frameworks::POD;
use berth_api::karmada::RESOURCE_BINDING;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Kind;
use berth_api::volcano::VOLCANO_JOB;
use berth_testbed::{Cluster, Process, Watch};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::engine;
use crate::report::Sample;
use crate::subject::{Peer, Subject};

const NAMESPACE: &str = "default";
/// How many requests the plain client has in flight.
const AT_ONCE: usize = 8;
/// The time without any write after which a controller counts as at rest.
const QUIET: Duration = Duration::from_secs(3);
/// The timeout for coming to rest. It is long, because the writes that follow a large scenario take many minutes.
const MAX_WAIT_FOR_REST: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    /// 3,000 Workloads in 30 queues, which all fit
    Drain,
    /// 1,000 suspended Jobs in one queue, until all are unsuspended
    Jobs,
    /// 3,000 gated pods in one queue, until all have lost their gates
    Pods,
    /// 10,000 Workloads that cannot fit, until the one that can is admitted
    Backlog,
    /// 2,000 gangs that each need one rack, on 640 nodes, until all are placed
    Racks,
    /// 5,000 nodes with 150,000 pods, until one gang is placed and the pods are reported as outside quota
    LargeCluster,
    /// 10,000 finished Jobs, of which 1,000 have expired
    Sweep,
    /// 2,000 bindings with an expired task
    Failover,
    /// Kueue's own benchmark: 15,000 Workloads of three sizes arrive, preempt, run and finish
    Baseline,
    /// 2,000 Volcano Jobs of one pod, until all pods exist
    ManyGangs,
    /// One Volcano Job of 2,000 pods
    OneGang,
    /// `kubectl berth why` for one Workload of the backlog scenario
    Why,
    /// The quota engine alone, with 100,000 Workloads in 2,000 queues
    Engine,
    /// The quota engine alone, in a full cohort of 100 queues and a full queue of 1,800 Workloads, and at ten times that
    EngineFull,
    /// The quota engine alone, placing and preempting gangs on 5,000 and 2,000 nodes
    EnginePlacement,
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Scenario {
    /// The function that runs it at a size, if it needs no control plane.
    pub(crate) fn engine_run(self) -> Option<fn(u32) -> Result<()>> {
        match self {
            Self::Engine => Some(engine::busy::run),
            Self::EngineFull => Some(engine::full::run),
            Self::EnginePlacement => Some(engine::placement::run),
            _ => None,
        }
    }

    pub(crate) fn binary(self) -> &'static str {
        match self {
            Self::Sweep => "berth-ttl",
            Self::Failover => "berth-eviction",
            Self::ManyGangs | Self::OneGang => "berth-job",
            Self::Why => "kubectl-berth",
            _ => "berth-quota",
        }
    }

    /// The API groups whose CRDs the scenario needs.
    pub(crate) fn groups(self) -> &'static [&'static str] {
        match self {
            Self::Sweep => &["berth.dev"],
            Self::Failover => &["work.karmada.io"],
            Self::ManyGangs | Self::OneGang => &["batch.volcano.sh", "bus.volcano.sh"],
            _ => &["berth.dev", "kueue.x-k8s.io"],
        }
    }

    /// The kinds of which the scenario has many objects, owners first.
    fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Jobs => &[JOB, WORKLOAD],
            Self::Pods => &[POD, WORKLOAD],
            Self::LargeCluster => &[POD],
            Self::Sweep => &[JOB],
            Self::Failover => &[RESOURCE_BINDING],
            Self::ManyGangs | Self::OneGang => &[VOLCANO_JOB, POD],
            _ => &[WORKLOAD],
        }
    }

    /// The one integration that Kueue runs with.
    fn framework(self) -> &'static str {
        if self == Self::Pods { "pod" } else { "batch/job" }
    }

    pub(crate) fn peer(self) -> Option<Peer> {
        match self {
            Self::Drain | Self::Jobs | Self::Pods | Self::Backlog | Self::Baseline | Self::Racks => Some(Peer::Kueue),
            Self::Sweep => Some(Peer::KubeControllerManager),
            Self::Failover => Some(Peer::Karmada),
            _ => None,
        }
    }
}

/// One run of one scenario for one subject, on its own control plane.
pub(crate) struct ScenarioRun<'a> {
    pub scenario: Scenario,
    pub cluster: &'a Cluster,
    pub subject: &'a Subject,
    /// The number of objects, as a percentage of the usual.
    pub size: u32,
    pub to_rest: bool,
    pub churn: bool,
}

/// A measurement in progress.
struct Measurement {
    started: Instant,
    first_version: u64,
    process: Option<Process>,
}

impl ScenarioRun<'_> {
    pub(crate) fn run(&self) -> Result<Sample> {
        match self.scenario {
            Scenario::Drain => quota::drain(self),
            Scenario::Jobs => quota::jobs(self),
            Scenario::Pods => quota::pods(self),
            Scenario::Backlog => quota::backlog(self),
            Scenario::Racks => topology::racks(self),
            Scenario::LargeCluster => topology::large_cluster(self),
            Scenario::Why => quota::why(self),
            Scenario::Baseline => baseline::run(self),
            Scenario::Sweep => others::sweep(self),
            Scenario::Failover => others::failover(self),
            Scenario::ManyGangs => others::gangs(self, self.scaled(2000), 1),
            Scenario::OneGang => others::gangs(self, 1, self.scaled(2000)),
            Scenario::Engine | Scenario::EngineFull | Scenario::EnginePlacement => {
                anyhow::bail!("the engine scenarios need no cluster")
            }
        }
    }

    fn scaled(&self, usual: usize) -> usize {
        (usual * self.size as usize).div_ceil(100)
    }

    fn start(&self) -> Result<Measurement> {
        let (first_version, started) = (self.cluster.admin.latest_version()?, Instant::now());
        Ok(Measurement {
            first_version,
            started,
            process: self.subject.start(self.cluster, self.scenario.framework())?,
        })
    }

    /// Times the subject until `count` objects of the kind of `like` are done. `floor` is the plain client's work for
    /// the object with a given index.
    fn measure(
        &self,
        like: &Value,
        count: usize,
        is_done: fn(&Value) -> bool,
        floor: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<Sample> {
        self.finish(self.run_until_done(like, count, is_done, floor)?)
    }

    /// Like [`Self::measure`], but leaves the measurement running.
    fn run_until_done(
        &self,
        like: &Value,
        count: usize,
        is_done: fn(&Value) -> bool,
        floor: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<Measurement> {
        let mut watch = self.cluster.admin.watch(like)?;
        let mut measurement = self.start()?;
        if measurement.process.is_none() {
            in_parallel(count, floor)?;
        }
        let mut done = HashSet::new();
        while done.len() < count {
            let object = measurement.next(&mut watch)?;
            done.extend(is_done(&object).then(|| object["metadata"]["uid"].to_string()));
        }
        Ok(measurement)
    }

    fn finish(&self, measurement: Measurement) -> Result<Sample> {
        let mut sample = vec![("seconds", measurement.started.elapsed().as_secs_f64())];
        sample.extend(self.costs(&measurement, ["peak MiB", "CPU s", "writes"])?);
        if self.to_rest {
            self.await_rest()?;
            sample.extend(self.costs(&measurement, ["peak MiB by rest", "CPU s by rest", "writes by rest"])?);
        }
        if self.churn
            && let (Subject::Berth(_), Some(process)) = (self.subject, measurement.process)
        {
            sample.extend(churn::measure(self, process)?);
        }
        Ok(sample)
    }

    fn costs(&self, measurement: &Measurement, [memory, cpu, writes]: [&'static str; 3]) -> Result<Sample> {
        let mut sample = Sample::new();
        if let Some(cost) = measurement.process.as_ref().map(Process::cost).transpose()? {
            sample.extend([(memory, cost.peak_mib), (cpu, cost.cpu_seconds)]);
        }
        sample.push((writes, (self.cluster.admin.latest_version()? - measurement.first_version) as f64));
        Ok(sample)
    }

    fn await_rest(&self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < MAX_WAIT_FOR_REST {
            let before = self.cluster.admin.latest_version()?;
            std::thread::sleep(QUIET);
            // Allow one write, since the API server renews a Lease of its own.
            if self.cluster.admin.latest_version()? <= before + 1 {
                return Ok(());
            }
        }
        anyhow::bail!("the controller does not stop writing")
    }
}

impl Measurement {
    fn next(&mut self, watch: &mut Watch) -> Result<Value> {
        watch
            .next_version()
            .or_else(|error| self.process.iter_mut().try_for_each(Process::ensure_running).and(Err(error)))
    }
}

fn in_parallel(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|index| *index < count)
            .try_for_each(&work)
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().ok().context("a worker panicked")?)
    })
}

/// Environment variables that bring a pod template to the size of a real training job's.
fn environment() -> Value {
    (0..40).map(|index| json!({"name": format!("SETTING_NUMBER_{index}"), "value": format!("a-value-of-some-length-{index}")})).collect()
}
