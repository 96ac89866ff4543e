//! How a job and its Workload compare.

use berth_api::Name;
use berth_api::kueue::{PodSetAssignment, PodSetUpdate, WorkloadStatus};
use berth_api::meta::Key;

use super::Intent;
use super::additions::{CLUSTER_QUEUE_LABEL, LOCAL_QUEUE_LABEL, POD_SET_LABEL, PodSetInfo};
use super::record::ActiveJob;
use crate::queues::Catalog;
use crate::workload::{PodSet, Status, WorkloadRecord};

/// The writes that stop a job, in order. Each shows in the job, so that any replica can go on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Suspend,
    UnlockTemplate,
    Restore,
}

impl ActiveJob {
    /// The one who admits cannot see what hinders a job of its kind, so it stays out of the queue.
    pub(crate) fn withdraws(&self) -> bool {
        self.intent.is_some_and(|intent| intent == Intent::Withdraw || self.blocker.is_some())
    }

    /// `None` once it is stopped, or if it stops by itself. `may_be_starting`: a write that unsuspends it may still land.
    pub(crate) fn next_stop(&self, may_be_starting: bool) -> Option<Stop> {
        match () {
            () if self.intent.is_some() => None,
            () if !self.is_suspended || (may_be_starting && !self.is_stopping) => Some(Stop::Suspend),
            () if !self.is_stopping && !self.is_injected => None,
            () if self.is_template_locked => Some(Stop::UnlockTemplate),
            () => Some(Stop::Restore),
        }
    }
}

/// The pods of a Workload's pod set that its job no longer needs. It counts from the Workload's size, of which a
/// partially admitted job has only a part.
pub(crate) fn reclaimable(job: &ActiveJob, set: &PodSet) -> u32 {
    let needed = job.sets.iter().zip(&job.parts).find(|(own, _)| own.name == set.name).map(|(_, (_, needed))| *needed);
    needed.map_or(0, |needed| set.count.saturating_sub(needed))
}

/// Whether the Workload no longer asks for what the job would use. `queue` is the one that the job should be in.
pub(crate) fn differs(
    job: &ActiveJob,
    queue: Option<&Name>,
    workload: &WorkloadRecord,
    status: &WorkloadStatus,
) -> bool {
    if job.prebuilt.is_none()
        && (queue.is_some_and(|queue| *queue != workload.queue) || job.max_seconds != workload.max_seconds)
    {
        return true;
    }
    // Whoever admits it cannot see that it has restarted, so it must ask anew for what it gave back.
    let has_grown = |set: &PodSet| reclaimable(job, set) < status.reclaimable(&set.name);
    if job.intent.is_some() && workload.sets.iter().any(has_grown) {
        return true;
    }
    let same = |(own, declared): (&PodSet, &PodSet)| {
        let Some(admission) = status.reservation() else { return own == declared };
        let admitted = admission.pod_set_assignments.iter().find(|it| it.name == declared.name).and_then(|it| it.count);
        let running = admitted.filter(|_| declared.min_count.is_some()).unwrap_or(declared.count);
        let same_pods = match (&own.shape, &declared.shape) {
            (Ok(own), Ok(declared)) => {
                (&own.resources, &own.runtime_class) == (&declared.resources, &declared.runtime_class)
                    && (status.is_admitted() || own.constraints == declared.constraints)
            }
            (own, declared) => own == declared,
        };
        own.name == declared.name
            && same_pods
            && (own.count == running || (job.is_suspended && own.count == declared.count))
    };
    job.sets.len() != workload.sets.len() || !job.sets.iter().zip(workload.sets.iter()).all(same)
}

/// What to add to each pod set of an admitted Workload. The error says why the job cannot start yet.
pub(crate) fn pod_set_info(
    workload: &WorkloadRecord,
    status: &WorkloadStatus,
    catalog: &Catalog,
) -> Result<Vec<PodSetInfo>, String> {
    let admission = status.reservation().ok_or("it has no quota")?;
    let for_set = |set: &PodSet| {
        let given: &PodSetAssignment = (admission.pod_set_assignments.iter().find(|given| given.name == set.name))
            .ok_or_else(|| format!("its admission lacks pod set {}", set.name))?;
        let mut additions = Vec::new();
        for name in given.flavors.values().collect::<std::collections::BTreeSet<_>>() {
            let flavor = catalog.flavors.get(&Key::new("", name)).and_then(|stored| stored.spec.as_ref().ok());
            let flavor = flavor.ok_or_else(|| format!("ResourceFlavor {name} is missing"))?;
            let (node_selector, tolerations) = (flavor.node_labels.clone(), flavor.tolerations.clone());
            additions.push(PodSetUpdate { node_selector, tolerations, ..PodSetUpdate::default() });
        }
        let from_checks = status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
        additions.extend(from_checks.filter(|update| update.name == set.name).cloned());

        let names = [
            (POD_SET_LABEL, &set.name),
            (LOCAL_QUEUE_LABEL, &workload.queue),
            (CLUSTER_QUEUE_LABEL, &admission.cluster_queue),
        ];
        let labels =
            names.into_iter().filter(|(_, name)| name.len() <= 63).map(|(key, name)| (key.into(), name.to_string()));
        additions.push(PodSetUpdate { labels: labels.collect(), ..PodSetUpdate::default() });
        Ok(PodSetInfo { count: given.count.unwrap_or(set.count), additions })
    };
    workload.sets.iter().map(for_set).collect()
}
