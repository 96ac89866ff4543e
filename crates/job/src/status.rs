//! A Job's status, which only shows what is stored elsewhere.

use berth_api::volcano::{JobCondition, JobState, JobStatus, TaskState};
use berth_api::{Name, Time};
use jiff::Timestamp;

use crate::companion;
use crate::member::PodPhase;
use crate::memory::Course;
use crate::roster::{Counts, Roster};

pub(crate) const PHASES: [&str; 10] = [
    "Pending",
    "Running",
    "Restarting",
    "Aborting",
    "Aborted",
    "Terminating",
    "Terminated",
    "Completing",
    "Completed",
    "Failed",
];
const POD_PHASES: [&str; 5] = ["Pending", "Running", "Succeeded", "Failed", "Unknown"];
const PLUGIN_PREFIX: &str = "plugin-";

/// Why a Job does not get the pods that it lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hindrance {
    pub reason: &'static str,
    pub message: String,
}

pub(crate) fn is_final(status: &JobStatus) -> bool {
    ["Completed", "Failed", "Terminated"].contains(&status.state.phase.as_str())
}

/// It shows that the Job has stopped, and that nothing is left to remove.
pub(crate) fn is_at_rest(status: &JobStatus) -> bool {
    (is_final(status) || status.state.phase == "Aborted")
        && [status.pending, status.running, status.unknown, status.terminating] == [0; 4]
        && !names_plugins(status)
}

pub(crate) fn names_plugins(status: &JobStatus) -> bool {
    status.controlled_resources.keys().any(|key| key.starts_with(PLUGIN_PREFIX))
}

/// `holds_companions`: its plugins' objects may exist.
pub(crate) fn of(roster: &Roster, hindrance: Option<&Hindrance>, holds_companions: bool, now: Timestamp) -> JobStatus {
    let (job, before) = (roster.job, &roster.job.status);
    let (memory, counts) = (&job.memory, roster.count(&job.memory));
    let phase = Name::from(phase(roster, &counts, hindrance));
    let (reason, message) = match (hindrance, phase.as_str()) {
        (Some(Hindrance { reason, message }), _) if memory.course == Course::Run => ((*reason).into(), message.clone()),
        (_, "Pending") => {
            let message = format!("It waits for {} of its pods to run", job.plan.min_available);
            ("PodsPending".into(), message)
        }
        (_, "Running") => ("PodsRunning".into(), "Enough of its pods have started".into()),
        _ => (memory.reason.clone(), memory.message.clone()),
    };
    let mut conditions = before.conditions.clone();
    let mut since = before.state.last_transition_time.clone();
    if phase != before.state.phase {
        since = Some(now.into());
        conditions.retain(|condition| condition.status != phase);
        conditions.push(JobCondition { status: phase.clone(), last_transition_time: since.clone() });
    }
    let times = job.metadata.creation_timestamp.as_ref().and_then(Time::get).zip(since.as_ref().and_then(Time::get));
    let by_phase = |counts: &[u32; 5]| {
        let phases = POD_PHASES.into_iter().zip(*counts).filter(|(_, count)| *count > 0);
        TaskState { phase: phases.map(|(name, count)| (name.into(), count)).collect() }
    };
    let plugins = job
        .plan
        .plugins
        .iter()
        .filter(|_| holds_companions)
        .map(|(name, _)| (format!("{PLUGIN_PREFIX}{name}"), (*name).to_owned()));
    let claims = companion::claim_names(job).map(|claim| (format!("volume-pvc-{claim}"), claim));
    JobStatus {
        min_available: if job.flaw.is_some() { before.min_available } else { job.plan.min_available },
        pending: counts.of(PodPhase::Pending),
        running: counts.of(PodPhase::Running),
        succeeded: counts.of(PodPhase::Succeeded),
        failed: counts.of(PodPhase::Failed),
        unknown: counts.of(PodPhase::Unknown),
        terminating: counts.terminating,
        task_status_count: counts.by_task.iter().map(|(task, counts)| (task.clone(), by_phase(counts))).collect(),
        version: memory.version,
        retry_count: memory.retries,
        running_duration: times
            .filter(|_| memory.course != Course::Run)
            .map(|(start, end)| go_duration(end.duration_since(start).as_secs())),
        controlled_resources: plugins.chain(claims).collect(),
        conditions,
        state: JobState { phase, reason, message, last_transition_time: since },
    }
}

fn phase(roster: &Roster, counts: &Counts, hindrance: Option<&Hindrance>) -> &'static str {
    let (job, before) = (roster.job, roster.job.status.state.phase.as_str());
    let is_still = counts.terminating == 0 && roster.expected.is_empty();
    let ending = |during, after| if is_still || before == after { after } else { during };
    match job.memory.course {
        Course::Restart | Course::RestartPart => "Restarting",
        Course::Abort => ending("Aborting", "Aborted"),
        Course::Terminate => ending("Terminating", "Terminated"),
        Course::Complete => ending("Completing", "Completed"),
        Course::Succeed => "Completed",
        Course::Fail => "Failed",
        Course::Run => {
            let (least, total) = (job.plan.min_available, job.plan.total());
            let is_held_back = hindrance.is_some() && counts.of(PodPhase::Running) == 0;
            let goes_on = before == "Running"
                && job.status.version == job.memory.version
                && (job.flaw.is_some() || counts.of(PodPhase::Pending) <= total - least);
            let has_started = job.flaw.is_none() && counts.started() >= least;
            if !is_held_back && (goes_on || has_started) { "Running" } else { "Pending" }
        }
    }
}

fn go_duration(seconds: i64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        _ if seconds < 60 => format!("{}s", seconds.max(0)),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}
