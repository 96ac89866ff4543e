use berth_api::batch::{CRON_JOB, Job};
use berth_api::jobset::JobSet;
use berth_api::kueue::MULTIKUEUE_ORIGIN_LABEL;
use berth_api::meta::{Metadata, Undecodable};
use berth_core::lifecycle::{Phase, Work};
use berth_core::ownership::Controller;
use jiff::{SignedDuration, Timestamp};

use crate::verdict::{Clock, Hold, MOST_SKEW, Verdict};

/// All that is kept of an object that may have to be deleted, or whose keeping needs a reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate(Result<Expiry, Box<Hold>>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Expiry {
    finished_at: Timestamp,
    due_at: Timestamp,
    /// Why it stays even then.
    hold: Option<Box<Hold>>,
}

impl Candidate {
    /// `None` if there is nothing to do or say: it has no TTL, has not finished, or is being deleted already.
    pub fn from_job(job: &Job) -> Option<Self> {
        // A CronJob never makes a Job again, and its users rely on the TTL in its template.
        let controller = Controller::of(&job.metadata).filter(|controller| !controller.is_a(CRON_JOB));
        Self::new(job, &job.metadata, job.spec.ttl_seconds_after_finished?, controller)
    }

    /// As [`Self::from_job`].
    pub fn from_job_set(job_set: &JobSet) -> Option<Self> {
        let metadata = &job_set.metadata;
        Self::new(job_set, metadata, job_set.spec.ttl_seconds_after_finished?, Controller::of(metadata))
    }

    pub fn from_undecodable(undecodable: Undecodable) -> Self {
        Self::held(Hold::Undecodable(undecodable.error))
    }

    fn held(hold: Hold) -> Self {
        Self(Err(Box::new(hold)))
    }

    fn new(work: &impl Work, metadata: &Metadata, ttl: i64, controller: Option<Controller>) -> Option<Self> {
        if metadata.is_deleting() {
            return None;
        }
        let finish = match work.lifecycle().phase {
            Phase::Finished(finish) => finish,
            Phase::Unrecognized => return Some(Self::held(Hold::UnrecognizedState)),
            Phase::Pending | Phase::Active | Phase::Suspended | Phase::Unknown => return None,
        };
        let finished_at = match finish.time {
            Ok(_) if ttl < 0 => return Some(Self::held(Hold::NegativeTtl(ttl))),
            Ok(time) => time,
            Err(why) => return Some(Self::held(Hold::Untimed(why))),
        };
        let uncollected = metadata.labels.contains_key(MULTIKUEUE_ORIGIN_LABEL).then_some(Hold::WorkerCopy);
        let hold = controller.map(|controller| Hold::Controlled(controller.to_string())).or(uncollected);
        let due_at = berth_core::after(finished_at, SignedDuration::from_secs(ttl));
        Some(Self(Ok(Expiry { finished_at, due_at, hold: hold.map(Box::new) })))
    }

    pub fn verdict(&self, clock: Clock) -> Verdict {
        let Expiry { finished_at, due_at, hold } = match &self.0 {
            Ok(expiry) => expiry,
            Err(hold) => return Verdict::Keep(Hold::clone(hold)),
        };
        let ahead = finished_at.duration_since(clock.now);
        match hold {
            None if ahead > MOST_SKEW => Verdict::Wait { until: *due_at, why: Some(Hold::FinishedInFuture(ahead)) },
            _ if clock.now < *due_at => Verdict::Wait { until: *due_at, why: None },
            Some(hold) => Verdict::Keep(Hold::clone(hold)),
            None if clock.is_trusted() => Verdict::Delete { due_at: *due_at },
            None => Verdict::Keep(Hold::ClockSkew(clock.skew)),
        }
    }
}
