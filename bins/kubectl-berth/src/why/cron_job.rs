//! Explains a CronJob, by the one of its Jobs that says most.

use anyhow::{Context, Result};
use berth_api::Verbatim;
use berth_api::batch::{CRON_JOB, JOB};
use berth_api::meta::Key;
use serde_json::Value;

use super::Explanation;
use super::explain::{Explainer, sentences};
use crate::snapshot::Snapshot;
use crate::work::Identity;
use crate::work_kinds::WorkKinds;

/// The Jobs of a CronJob, oldest first, each with whether it has finished.
fn jobs<'a>(snapshot: &'a Snapshot, cron_job: &Key) -> Vec<(&'a Verbatim, bool)> {
    let (Some(owner), kinds) = (snapshot.get(CRON_JOB, cron_job), WorkKinds::of(snapshot)) else { return Vec::new() };
    let own = snapshot.of(JOB).filter(|job| snapshot.is_below((JOB, job), owner));
    let mut jobs: Vec<_> =
        own.map(|job| (job, kinds.progress((JOB, job)).is_some_and(|it| it.is_finished()))).collect();
    jobs.sort_by_key(|(job, _)| job.metadata.creation_timestamp.as_ref().and_then(berth_api::Time::get));
    jobs
}

/// The oldest unfinished Job of a CronJob, which may keep later ones from being made, or else its latest.
pub(super) fn telling_job(snapshot: &Snapshot, cron_job: &Key) -> Option<Key> {
    let jobs = jobs(snapshot, cron_job);
    Some(jobs.iter().find(|(_, is_finished)| !is_finished).or(jobs.last())?.0.metadata.key())
}

impl Explainer<'_> {
    pub(super) fn explain_cron_job(&self, key: &Key) -> Result<Explanation> {
        let cron_job = self.snapshot.get(CRON_JOB, key).with_context(|| format!("there is no CronJob {key}"))?;
        let spec = cron_job.read::<Value>().unwrap_or_default()["spec"].take();
        let unfinished = jobs(self.snapshot, key).iter().filter(|(_, is_finished)| !is_finished).count();
        let schedule = match spec["schedule"].as_str().unwrap_or_default() {
            _ if spec["suspend"] == true => "The CronJob is suspended, and makes no Jobs".into(),
            _ if unfinished > 0 && spec["concurrencyPolicy"] == "Forbid" => {
                "The CronJob makes no other Job until that has finished, since its concurrencyPolicy is Forbid".into()
            }
            _ if unfinished > 0 && spec["concurrencyPolicy"] == "Replace" => {
                "The CronJob's next run deletes that Job, which loses its place, since its concurrencyPolicy is Replace"
                    .into()
            }
            schedule => format!("The CronJob's schedule is {schedule:?}"),
        };
        let Some(job) = telling_job(self.snapshot, key) else {
            let reason = if spec["suspend"] == true { "Suspended" } else { "NoJob" };
            return Ok(Explanation {
                reason,
                message: sentences(["It has no Job now", &schedule]),
                ..self.blank(CRON_JOB, key)
            });
        };
        let of_job = self.explain(JOB, &job)?;
        let which = match unfinished {
            0 | 1 => "Its latest Job".into(),
            _ => format!("The oldest of its {unfinished} unfinished Jobs"),
        };
        Ok(Explanation {
            message: sentences([&format!("{which} is {}", of_job.identity.label), &of_job.message, &schedule]),
            job: Some(of_job.identity.clone()),
            identity: Identity::of(CRON_JOB, cron_job),
            ..of_job
        })
    }
}
