//! Computes a Job's status, which only shows its stored state and its pods.

use berth_api::volcano::{JobCondition, JobState, JobStatus, TaskState};
use berth_api::{Name, Time};
use jiff::Timestamp;

use crate::auxiliary;
use crate::job_pods::{JobPods, PodCounts};
use crate::pod_record::PodPhase;
use crate::status::PLUGIN_PREFIX;
use crate::stored_state::TargetPhase;
use crate::waiting::Waiting;

const POD_PHASES: [&str; 5] = ["Pending", "Running", "Succeeded", "Failed", "Unknown"];

/// The status that a Job should have now. `plugins` are the names to list in `controlledResources`.
pub(crate) fn next_status(
    job_pods: &JobPods,
    waiting: Option<&Waiting>,
    plugins: &[&str],
    now: Timestamp,
) -> JobStatus {
    let (job, before) = (job_pods.job, &job_pods.job.status);
    let (state, counts) = (&job.stored_state, job_pods.count(&job.stored_state));
    let phase = Name::from(phase(job_pods, &counts, waiting));
    let (reason, message) = match (waiting, phase.as_str()) {
        (Some(Waiting { reason, message }), _) if state.target_phase == TargetPhase::Run => {
            (reason.as_str().into(), message.clone())
        }
        (_, "Pending") => {
            let message = format!("It waits for {} of its pods to run", job.spec.min_available);
            ("PodsPending".into(), message)
        }
        (_, "Running") => ("PodsRunning".into(), "Enough of its pods have started".into()),
        _ => (state.reason.clone(), state.message.clone()),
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
    let plugins = plugins.iter().map(|name| (format!("{PLUGIN_PREFIX}{name}"), (*name).to_owned()));
    let claims = auxiliary::claim_names(job).map(|claim| (format!("volume-pvc-{claim}"), claim));
    JobStatus {
        min_available: if job.spec_error.is_some() { before.min_available } else { job.spec.min_available },
        pending: counts.in_phase(PodPhase::Pending),
        running: counts.in_phase(PodPhase::Running),
        succeeded: counts.in_phase(PodPhase::Succeeded),
        failed: counts.in_phase(PodPhase::Failed),
        unknown: counts.in_phase(PodPhase::Unknown),
        terminating: counts.terminating,
        task_status_count: counts.by_task.iter().map(|(task, counts)| (task.clone(), by_phase(counts))).collect(),
        version: state.version,
        retry_count: state.retries,
        running_duration: times
            .filter(|_| state.target_phase != TargetPhase::Run)
            .map(|(start, end)| go_duration(end.duration_since(start).as_secs())),
        controlled_resources: plugins.chain(claims).collect(),
        conditions,
        state: JobState { phase, reason, message, last_transition_time: since },
    }
}

fn phase(job_pods: &JobPods, counts: &PodCounts, waiting: Option<&Waiting>) -> &'static str {
    let (job, before) = (job_pods.job, job_pods.job.status.state.phase.as_str());
    let are_pods_gone = counts.terminating == 0 && job_pods.expected.is_empty();
    let ending = |during, after| if are_pods_gone || before == after { after } else { during };
    match job.stored_state.target_phase {
        TargetPhase::Restart | TargetPhase::RestartPart => "Restarting",
        TargetPhase::Abort => ending("Aborting", "Aborted"),
        TargetPhase::Terminate => ending("Terminating", "Terminated"),
        TargetPhase::Complete => ending("Completing", "Completed"),
        TargetPhase::Succeed => "Completed",
        TargetPhase::Fail => "Failed",
        TargetPhase::Run => {
            let (least, total) = (job.spec.min_available, job.spec.total());
            let is_held_back = waiting.is_some() && counts.in_phase(PodPhase::Running) == 0;
            let stays_running = before == "Running"
                && job.status.version == job.stored_state.version
                && (job.spec_error.is_some() || counts.in_phase(PodPhase::Pending) <= total - least);
            let has_started = job.spec_error.is_none() && counts.started() >= least;
            if !is_held_back && (stays_running || has_started) { "Running" } else { "Pending" }
        }
    }
}

/// Formats whole seconds as Go's `time.Duration` does, such as `1h2m3s`.
fn go_duration(seconds: i64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        _ if seconds < 60 => format!("{}s", seconds.max(0)),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}
