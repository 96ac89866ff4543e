//! A backfilling queue at its worst: the first Workload waits for every other, and all that wait would fit now.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_quota_rules::Settings;
use berth_testbed::objects::{self, with};
use serde_json::json;

use super::rig::{Rig, gpu_quota, pod_set, queue};
use super::timing::measure;

/// The GPUs that are free, and kept for the first Workload.
const IDLE: usize = 8;
/// The shortest limit of a running Workload. No two have the same.
const SHORTEST: usize = 1000;

struct Backfilling {
    rig: Rig,
    steps: usize,
}

impl Backfilling {
    /// As many wait as run. No two are alike, and each would outlast the earmark.
    fn new(running: usize) -> Result<Self> {
        let [cluster_queue, local_queue] = queue(0, gpu_quota(running + IDLE));
        let cluster_queue = with(cluster_queue, json!({"metadata": {"annotations": {"berth.dev/backfill": "true"}}}));
        let rig = Rig::new(Settings::default(), [cluster_queue, local_queue, objects::flavor("any", json!({}))])?;
        let mut all = Self { rig, steps: 0 };
        let mut arrivals = (0..running).map(|number| all.create(1, SHORTEST + number)).collect::<Result<Vec<_>>>()?;
        arrivals.push(all.create(running + IDLE, SHORTEST)?);
        for number in 0..running {
            arrivals.push(all.create(1, SHORTEST + running + number)?);
        }
        all.rig.handle(arrivals.into_iter().map(|(_, arrival)| arrival).collect())?;
        ensure!(all.rig.running.len() == running, "{} run", all.rig.running.len());
        Ok(all)
    }

    fn create(&mut self, pods: usize, seconds: usize) -> Result<(String, berth_quota_rules::Input)> {
        self.steps += 1;
        self.rig.create_with_limit(0, 0, pod_set(pods, 1, self.steps), Some(seconds))
    }

    /// Until a Workload of this limit has been admitted, or told why not.
    fn arrive(&mut self, seconds: usize) -> Result<Duration> {
        let (name, arrival) = self.create(1, seconds)?;
        let reaction = self.rig.handle(vec![arrival])?;
        ensure!(reaction.admitted.len() == usize::from(seconds < SHORTEST), "an arrival led to {reaction:?}");
        let deletion = self.rig.delete(&name);
        self.rig.handle(vec![deletion])?;
        Ok(reaction.took)
    }

    /// Until it is clear that none of those that wait may have its place.
    fn finish(&mut self) -> Result<Duration> {
        let (name, arrival) = self.create(1, SHORTEST / 2)?;
        self.rig.handle(vec![arrival])?.admitted.first().context("a short Workload was not admitted")?;
        let finish = self.rig.finish(&name)?;
        let reaction = self.rig.handle(vec![finish])?;
        ensure!(reaction.admitted.is_empty(), "a finish led to {reaction:?}");
        let deletion = self.rig.delete(&name);
        self.rig.handle(vec![deletion])?;
        Ok(reaction.took)
    }
}

pub(super) fn run(running: usize) -> Result<()> {
    let (mut queue, title) = (Backfilling::new(running)?, format!("a backfilling queue with {running} running"));
    let too_long = SHORTEST + 2 * running;
    measure(&format!("{title}: an arrival that waits"), 1, || queue.arrive(too_long))?;
    measure(&format!("{title}: an arrival that goes ahead"), 1, || queue.arrive(SHORTEST / 2))?;
    measure(&format!("{title}: a finish"), 1, || queue.finish())
}
