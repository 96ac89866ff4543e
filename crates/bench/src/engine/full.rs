//! Full clusters, in which every waiting Workload has candidates to preempt and nearly none can.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_quota_rules::Settings;
use berth_testbed::objects::{self, KUEUE, with, with_spec};
use serde_json::json;

use super::rig::{Rig, gpu_quota, pod_set, queue};
use super::timing::measure;

const EACH_IN_A_QUEUE: usize = 5;
const LOW: i32 = 0;
const HIGH: i32 = 5;

/// A cluster at rest, and how to add a Workload to it that must wait.
struct Full {
    rig: Rig,
    queues: usize,
    /// The priority and the number of pods of a Workload that must wait.
    waiting: (i32, usize),
    steps: usize,
}

impl Full {
    /// One fair-sharing cohort, whose queues each borrow for five Workloads and have five more waiting. No two are
    /// alike.
    fn cohort(queues: usize) -> Result<Self> {
        let cohort = with_spec(KUEUE, "Cohort", "", "all", gpu_quota(EACH_IN_A_QUEUE * queues));
        let members = (0..queues).flat_map(|index| queue(index, with(gpu_quota(0), json!({"cohortName": "all"}))));
        let mut rig = Rig::new(
            Settings::default().with_fair_sharing(),
            members.chain([cohort, objects::flavor("any", json!({}))]),
        )?;
        let all = (0..2 * EACH_IN_A_QUEUE * queues)
            .map(|number| Ok(rig.create(number % queues, LOW, pod_set(1, 1, 1 + number))?.1));
        let arrivals = all.collect::<Result<_>>()?;
        rig.handle(arrivals)?;
        ensure!(rig.running.len() == EACH_IN_A_QUEUE * queues, "{} run", rig.running.len());
        Ok(Self { rig, queues, waiting: (LOW, 1), steps: 0 })
    }

    /// One queue in which Workloads of low priority run, and as many of high priority wait. Those differ in size, and
    /// each needs more than preempting all of the others would free.
    fn queue(running: usize) -> Result<Self> {
        let setting = queue(0, gpu_quota(3 * running)).into_iter().chain([objects::flavor("any", json!({}))]);
        let mut rig = Rig::new(Settings::default(), setting)?;
        let (blocker, arrival) = rig.create(0, 2 * HIGH, pod_set(2 * running, 1, 1))?;
        let mut arrivals = vec![arrival];
        for number in 1..=running {
            arrivals.push(rig.create(0, LOW, pod_set(1, 1, 1))?.1);
            arrivals.push(rig.create(0, HIGH, pod_set(running + number, 1, 1))?.1);
        }
        rig.handle(arrivals)?;
        ensure!(rig.running.remove(&blocker) && rig.running.len() == running, "{} run", rig.running.len());
        Ok(Self { rig, queues: 1, waiting: (HIGH, running + 1), steps: 0 })
    }

    /// The next queue in turn, and an amount of memory that no other Workload asks for.
    fn step(&mut self) -> (usize, usize) {
        self.steps += 1;
        (self.steps % self.queues, 100_000 + self.steps)
    }

    /// Until it has been told why it waits.
    fn arrive(&mut self) -> Result<Duration> {
        let ((queue, mib), (priority, pods)) = (self.step(), self.waiting);
        let (name, arrival) = self.rig.create(queue, priority, pod_set(pods, 1, mib))?;
        let reaction = self.rig.handle(vec![arrival])?;
        ensure!(reaction.admitted.is_empty() && reaction.evicted.is_empty(), "an arrival led to {reaction:?}");
        let deletion = self.rig.delete(&name);
        self.rig.handle(vec![deletion])?;
        Ok(reaction.took)
    }

    /// Until whatever takes its place has been admitted.
    fn finish(&mut self) -> Result<Duration> {
        let name = self.rig.running.first().context("nothing runs")?.clone();
        let ((queue, _), (_, mib)) = (self.rig.spec_of(&name)?, self.step());
        let finish = self.rig.finish(&name)?;
        let reaction = self.rig.handle(vec![finish])?;
        ensure!(
            reaction.admitted.len() == usize::from(self.queues > 1) && reaction.evicted.is_empty(),
            "a finish led to {reaction:?}"
        );
        let news = vec![self.rig.delete(&name), self.rig.create(queue, LOW, pod_set(1, 1, mib))?.1];
        self.rig.handle(news)?;
        Ok(reaction.took)
    }

    /// From the arrival of a Workload that can preempt, until its victim has been evicted.
    fn preempt(&mut self) -> Result<Duration> {
        let (queue, mib) = self.step();
        let (name, arrival) = self.rig.create(queue, 2 * HIGH, pod_set(1, 1, mib))?;
        let reaction = self.rig.handle(vec![arrival])?;
        let [victim] = &reaction.evicted[..] else { anyhow::bail!("a preemptor led to {reaction:?}") };
        let news =
            vec![self.rig.delete(victim), self.rig.delete(&name), self.rig.create(queue, LOW, pod_set(1, 1, mib))?.1];
        self.rig.handle(news)?;
        Ok(reaction.took)
    }

    fn measure(mut self, title: &str) -> Result<()> {
        measure(&format!("{title}: an arrival that waits"), 1, || self.arrive())?;
        measure(&format!("{title}: a finish"), 1, || self.finish())?;
        measure(&format!("{title}: an arrival that preempts"), 1, || self.preempt())
    }
}

pub(crate) fn run(size: u32) -> Result<()> {
    for scale in [size as usize, 10 * size as usize] {
        Full::cohort(scale.max(2))?.measure(&format!("a cohort of {scale} queues"))?;
        Full::queue(18 * scale)?.measure(&format!("a queue with {} running", 18 * scale))?;
        super::backfill::run(18 * scale)?;
    }
    Ok(())
}
