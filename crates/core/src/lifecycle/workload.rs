//! The phase of a Workload.

use berth_api::kueue::Workload;

use super::{FinishOutcome, Lifecycle, Phase, Work, finished_by, first_true};
use crate::conditions;

impl Work for Workload {
    fn lifecycle(&self) -> Lifecycle {
        let conditions = &self.status.conditions;
        let (phase, deciding) = if let Some(finished) = conditions::find_true(conditions, "Finished") {
            let outcome = match finished.reason.as_str() {
                "Succeeded" => FinishOutcome::Succeeded,
                "Failed" => FinishOutcome::Failed,
                _ => FinishOutcome::Undetermined,
            };
            finished_by(finished, outcome)
        } else if self.spec.active == Some(false) {
            (Phase::Suspended, conditions::find_true(conditions, "Evicted"))
        } else {
            // An evicted Workload stays Admitted until its job has stopped.
            first_true(conditions, &[("Admitted", Phase::Active), ("Evicted", Phase::Pending)])
                .unwrap_or((Phase::Pending, None))
        };
        let declared_children = self.spec.pod_sets.iter().map(|set| u64::from(set.count.unwrap_or(1))).sum();
        Lifecycle { phase, deciding: deciding.cloned(), declared_children, observed_children: None }
    }
}
