//! Many small cohorts, each with a line of Workloads that fit as soon as one finishes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_core::write::Rank;
use berth_quota_rules::{Admitter, Engine, Input, Settings};
use berth_testbed::objects::{self, true_condition, with};
use berth_workload::action::{ALWAYS_ROOM, Transition};
use serde_json::{Value, json};

use super::rig::{NAMESPACE, NOW, fresh_version, input, status_write};
use super::timing::measure;

const QUEUES_IN_A_COHORT: usize = 20;
const PENDING_IN_A_QUEUE: usize = 50;
const HOLDERS_IN_A_QUEUE: usize = 10;
const SHAPES: usize = 5;

/// Its name says all else about it. All ask for one CPU, and they differ in memory.
fn workload(name: &str, status: Value) -> Result<Input> {
    let parts: Vec<usize> = name.split('-').skip(1).map(str::parse).collect::<Result<_, _>>()?;
    let &[queue, priority, number] = &parts[..] else { anyhow::bail!("{name} is no name of these") };
    let metadata = json!({"uid": format!("{queue:012}-{number:023}"), "resourceVersion": fresh_version()});
    let spec = json!({"queueName": format!("q{queue}"), "priority": priority});
    let mut object =
        with(objects::workload(NAMESPACE, name, "1"), json!({"metadata": metadata, "spec": spec, "status": status}));
    object["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] =
        json!(format!("{}Gi", 1 + number % SHAPES));
    input(&object)
}

fn name(queue: usize, priority: usize, number: usize) -> String {
    format!("training-{queue}-{priority}-{number}")
}

fn engine(queues: usize, cpus: usize) -> Result<Admitter> {
    let mut engine = Admitter::new(Settings::default());
    engine.receive(input(&objects::namespace(NAMESPACE))?);
    engine.receive(input(&objects::flavor("any", json!({})))?);
    for index in 0..queues {
        let name = format!("q{index}");
        let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "1Ti"}]);
        let spec = json!({
            "cohortName": format!("c{}", index / QUEUES_IN_A_COHORT),
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "any", "resources": resources}]}],
        });
        engine.receive(input(&with(objects::cluster_queue(&name, &[]), json!({"spec": spec})))?);
        engine.receive(input(&objects::local_queue(NAMESPACE, &name, &name))?);
    }
    engine.begin_term();
    engine.refresh(NOW);
    Ok(engine)
}

/// Full queues, with a line at each that stays as long as it is.
struct Busy {
    engine: Admitter,
    queues: usize,
    holders: VecDeque<String>,
    made: usize,
}

impl Busy {
    fn new(queues: usize) -> Result<Self> {
        let mut busy = Self { engine: engine(queues, HOLDERS_IN_A_QUEUE)?, queues, holders: VecDeque::new(), made: 0 };
        busy.fill(HOLDERS_IN_A_QUEUE)?;
        let before = berth_testbed::cost_of(std::process::id())?.mib;
        busy.fill(PENDING_IN_A_QUEUE)?;
        let bytes = (berth_testbed::cost_of(std::process::id())?.mib - before) * f64::from(1 << 20);
        println!(
            "A pending Workload, with its explanation, takes {:.0} bytes of RSS",
            bytes / (queues * PENDING_IN_A_QUEUE) as f64
        );
        Ok(busy)
    }

    fn fill(&mut self, each: usize) -> Result<()> {
        for _ in 0..each {
            (0..self.queues).try_for_each(|queue| self.arrive(queue))?;
            self.handle(None)?;
            self.explain()?;
        }
        Ok(())
    }

    fn next(&mut self, queue: usize, priority: usize) -> Result<Input> {
        self.made += 1;
        workload(&name(queue, priority, self.made / 7 + self.made * SHAPES), json!({}))
    }

    fn arrive(&mut self, queue: usize) -> Result<()> {
        self.next(queue, 0).map(|workload| self.engine.receive(workload))
    }

    fn explain(&mut self) -> Result<()> {
        while let Some(action) = self
            .engine
            .next_action(Rank::Report, NOW, ALWAYS_ROOM)
            .or_else(|| self.engine.next_action(Rank::Explanation, NOW, ALWAYS_ROOM))
        {
            if action.handle.kind == WORKLOAD {
                let (name, status) = status_write(action.request)?;
                self.engine.receive(workload(&name, status)?);
            }
        }
        Ok(())
    }

    /// Times the engine on `news`, and on all that its writes lead to. Also returns how many it admits and evicts.
    fn handle(&mut self, news: Option<Input>) -> Result<(Duration, [usize; 2])> {
        let (mut news, mut took, mut counts) = (Vec::from_iter(news), Duration::ZERO, [0, 0]);
        loop {
            let started = Instant::now();
            news.drain(..).for_each(|input| self.engine.receive(input));
            let actions: Vec<_> =
                std::iter::from_fn(|| self.engine.next_action(Rank::Decision, NOW, ALWAYS_ROOM)).collect();
            took += started.elapsed();
            if actions.is_empty() {
                return Ok((took, counts));
            }
            for action in actions {
                let (name, status) = status_write(action.request)?;
                let is_evicted =
                    action.effects.samples.iter().any(|it| matches!(it.transition, Transition::Evicted { .. }));
                counts[usize::from(is_evicted)] += 1;
                if is_evicted {
                    self.holders.retain(|holder| *holder != name);
                    news.push(Input::Removed(WORKLOAD, Key::new(NAMESPACE, &name)));
                } else {
                    news.push(workload(&name, status)?);
                    self.holders.push_back(name);
                }
            }
        }
    }

    /// Until the next has been admitted in its place.
    fn finish_one(&mut self) -> Result<Duration> {
        let name = self.holders.pop_front().context("nothing runs")?;
        let finished = workload(&name, json!({"conditions": [true_condition("Finished", "Succeeded", 0)]}))?;
        let (took, counts) = self.handle(Some(finished))?;
        ensure!(counts == [1, 0], "a finish led to {counts:?} admissions and evictions");
        self.arrive(name.split('-').nth(1).context("it has no queue")?.parse()?)?;
        self.handle(Some(Input::Removed(WORKLOAD, Key::new(NAMESPACE, &name))))?;
        Ok(took)
    }

    /// From the preemptor's arrival, through its victim's going, until it has been admitted.
    fn preempt_one(&mut self) -> Result<Duration> {
        let urgent = self.next(self.made % self.queues, self.made)?;
        let (took, counts) = self.handle(Some(urgent))?;
        ensure!(counts == [1, 1], "a preemptor led to {counts:?} admissions and evictions");
        Ok(took)
    }
}

/// Places and books every Workload, from having received them.
fn admit_all(queues: usize, pending: &[Input]) -> Result<Duration> {
    let mut engine = engine(queues, PENDING_IN_A_QUEUE)?;
    pending.iter().for_each(|workload| engine.receive(workload.clone()));
    let started = Instant::now();
    engine.refresh(NOW);
    let (took, booked) = (started.elapsed(), engine.take_observations().assumed_reservations);
    ensure!(booked as usize == pending.len(), "only {booked} were admitted");
    Ok(took)
}

pub(crate) fn run(size: u32) -> Result<()> {
    let queues = 20 * size as usize;
    println!(
        "\nengine: {} pending Workloads in {queues} queues, {QUEUES_IN_A_COHORT} to a cohort\n",
        queues * PENDING_IN_A_QUEUE
    );
    let mut busy = Busy::new(queues)?;
    measure("one finish", 1, || busy.finish_one())?;
    measure("one preemption", 1, || busy.preempt_one())?;
    drop(busy);
    let all =
        (0..queues * PENDING_IN_A_QUEUE).map(|number| workload(&name(number % queues, 0, number / queues), json!({})));
    let pending = all.collect::<Result<Vec<_>>>()?;
    measure("admit all", pending.len(), || admit_all(queues, &pending))
}
