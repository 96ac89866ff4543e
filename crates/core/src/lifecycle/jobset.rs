//! The phase of a JobSet.

use berth_api::jobset::{JobSet, ReplicatedJobStatus};
use berth_api::meta::Condition;

use super::{
    Children, Finish, FinishOutcome, Lifecycle, Phase, Reading, Untimed, Work, finished, finished_by, first_true,
};
use crate::conditions;

impl Work for JobSet {
    fn lifecycle(&self) -> Lifecycle {
        let observed_children = self.status.replicated_jobs_status.as_deref().map(count_children);
        let conditions = &self.status.conditions;
        let (phase, deciding) = match self.status.terminal_state.as_str() {
            "Failed" => terminal(conditions, "Failed", FinishOutcome::Failed),
            "Completed" => terminal(conditions, "Completed", FinishOutcome::Succeeded),
            "" => by_conditions(self).unwrap_or(match observed_children {
                None => (Phase::Unknown, None),
                Some(children) if children.any() => (Phase::Active, None),
                Some(_) => (Phase::Pending, None),
            }),
            _ => (Phase::Unrecognized, None),
        };
        let declared_children = self.spec.replicated_jobs.iter().map(|role| count(role.replicas.unwrap_or(1))).sum();
        Lifecycle { phase, deciding: deciding.cloned(), declared_children, observed_children }
    }
}

/// The phase of a JobSet that has a `terminalState`. That decides the outcome, and only the condition of the same name
/// may give the finish time.
fn terminal<'a>(conditions: &'a [Condition], state: &str, outcome: FinishOutcome) -> Reading<'a> {
    if let Some(condition) = conditions::find_true(conditions, state) {
        return finished_by(condition, outcome);
    }
    let why = if finished(conditions, "Completed").is_some() { Untimed::Conflict } else { Untimed::NoCondition };
    (Phase::Finished(Finish { outcome, time: Err(why) }), None)
}

fn by_conditions(job_set: &JobSet) -> Option<Reading<'_>> {
    const STARTING: (&str, Phase) = ("StartupPolicyInProgress", Phase::Active);
    let conditions = &job_set.status.conditions;
    // When roles resume in order, Suspended stays True until every role has started.
    let resuming = || first_true(conditions, &[STARTING]).filter(|_| !job_set.spec.suspend);
    finished(conditions, "Completed").or_else(resuming).or_else(|| {
        first_true(conditions, &[("Suspended", Phase::Suspended), ("RestartingJobSet", Phase::Active), STARTING])
    })
}

fn count_children(roles: &[ReplicatedJobStatus]) -> Children {
    let total = |field: fn(&ReplicatedJobStatus) -> i32| {
        roles.iter().filter(|role| !role.name.is_empty()).map(|role| count(field(role))).sum()
    };
    Children {
        ready: total(|role| role.ready),
        active: total(|role| role.active),
        succeeded: total(|role| role.succeeded),
        failed: total(|role| role.failed),
        suspended: total(|role| role.suspended),
    }
}

fn count(reported: i32) -> u64 {
    u64::try_from(reported).unwrap_or(0)
}
