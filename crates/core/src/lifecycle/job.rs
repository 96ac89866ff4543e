//! The phase of a batch Job.

use berth_api::batch::Job;

use super::{Children, Lifecycle, Phase, Work, finished, first_true};

impl Work for Job {
    fn lifecycle(&self) -> Lifecycle {
        let status = &self.status;
        let children = Children {
            ready: status.ready.unwrap_or(0).into(),
            active: status.active.into(),
            succeeded: status.succeeded.into(),
            failed: status.failed.into(),
            suspended: 0,
        };
        let reported = children.any() || status.ready.is_some() || status.start_time.is_some();
        // FailureTarget and SuccessCriteriaMet announce the outcome while pods are still stopping.
        let unfinished =
            [("FailureTarget", Phase::Active), ("SuccessCriteriaMet", Phase::Active), ("Suspended", Phase::Suspended)];
        let (phase, deciding) = finished(&status.conditions, "Complete")
            .or_else(|| first_true(&status.conditions, &unfinished))
            .unwrap_or((if children.any() { Phase::Active } else { Phase::Pending }, None));
        let parallelism = self.spec.parallelism.unwrap_or(1);
        Lifecycle {
            phase,
            deciding: deciding.cloned(),
            declared_children: self.spec.completions.map_or(parallelism, |all| all.min(parallelism)).into(),
            observed_children: reported.then_some(children),
        }
    }
}
