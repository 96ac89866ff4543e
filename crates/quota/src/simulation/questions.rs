//! What can be asked of a [`Simulation`] without carrying out any write.

use berth_admission::{
    Overdraft, PendingExplanation, Wanted, explain, explain_briefly, overdrafts, queue_inactivity, quota_overview,
};
use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind};
use berth_integrations::{MissingWorkload, Obstacle, PodState, missing_workload, pod_obstacle};
use berth_topology::NodeCapacity;

use super::{Overview, Simulation};
use crate::admitter::Admitter;
use crate::engine::Engine;
use crate::lookahead::Lookahead;
use crate::replay::run::{LoggedJob, Replay};

impl Simulation {
    /// The room on nodes. It is that beside the stored reservations, if nothing has been run or explained before.
    pub fn nodes(&mut self) -> &NodeCapacity {
        self.admitter.update_accounts(self.now);
        self.admitter.nodes()
    }

    /// The cohort trees and the Budgets. They show usage as it is stored, if nothing has been run or explained before.
    pub fn overview(&mut self) -> Overview {
        self.admitter.update_accounts(self.now);
        let roots = quota_overview(self.admitter.admission.states(), &self.admitter.cluster.catalog);
        Overview { roots, budgets: self.admitter.metering.budgets.overview() }
    }

    /// Why a Workload has no quota, or a job has no Workload. `None` if there is nothing to say of it.
    pub fn explain(&mut self, kind: Kind, key: &Key) -> Option<PendingExplanation> {
        self.admitter.refresh(self.now);
        let Admitter { cluster, admission, .. } = &self.admitter;
        if kind == WORKLOAD {
            return explain(cluster.workloads.record(key)?, admission);
        }
        if kind == POD {
            let (_, group) = cluster.jobs.index().pod_groups.of_pod(key)?;
            return match pod_obstacle(cluster.job_view(), key) {
                Some(Obstacle { reason, message }) => {
                    Some(PendingExplanation::new(reason, format!("It is not queued: {message}")))
                }
                None => (group.members().iter().any(|member| member.pod.state == PodState::Gated))
                    .then(|| PendingExplanation::new("NoWorkload", "It is gated, and has no Workload yet".to_owned())),
            };
        }
        let (reason, message) = match missing_workload(cluster.job_view(), kind, key)? {
            MissingWorkload::Invalid(why) => ("Invalid", why),
            MissingWorkload::Prebuilt(name) => {
                ("NoWorkload", format!("It does not own its prebuilt Workload, {name}, yet"))
            }
            MissingWorkload::PriorityClass(why) => {
                ("PriorityClassNotFound", format!("It is not queued, because {why}"))
            }
            MissingWorkload::NotYetCreated(queue) => {
                ("NoWorkload", format!("It belongs in LocalQueue {queue}, and has no Workload yet"))
            }
        };
        Some(PendingExplanation::new(reason, message))
    }

    /// The reason and the place of every pending Workload.
    pub fn explain_briefly(&mut self) -> Vec<(Key, PendingExplanation)> {
        self.admitter.refresh(self.now);
        explain_briefly(&self.admitter.cluster.workloads, &self.admitter.admission)
    }

    /// Why a ClusterQueue or a LocalQueue admits nothing, in words that follow its name.
    pub fn queue_inactivity(&mut self, kind: Kind, key: &Key) -> Option<String> {
        self.admitter.update_accounts(self.now);
        queue_inactivity(kind, key, self.admitter.admission.states(), &self.admitter.cluster.catalog)
    }

    /// The ClusterQueues that use more than they can have.
    pub fn overdrafts(&mut self) -> Vec<Overdraft> {
        self.admitter.update_accounts(self.now);
        overdrafts(self.admitter.admission.states())
    }

    /// Runs the scheduler ahead, to find when pending Workloads will start.
    pub fn look_ahead(mut self, wanted: Wanted) -> Lookahead {
        self.admitter.refresh(self.now);
        // The pods of a Workload go when its placement does, which counts for them until then.
        for workload in self.placed_pods.keys().cloned().collect::<Vec<_>>() {
            self.unbind_pods(&workload);
        }
        Lookahead::new(wanted, self.admitter, self.now)
    }

    /// Replays a log of jobs on the queues of this simulation, which must have no Workloads. `report_progress` is told how
    /// many jobs have ended.
    pub fn replay(mut self, log: &[LoggedJob], size_resource: &Name, report_progress: impl FnMut(usize)) -> Replay {
        self.admitter.update_accounts(self.now);
        let Admitter { cluster, admission, .. } = &mut self.admitter;
        cluster.with_view(self.now, |cluster| {
            Replay::of(log, size_resource, admission.states_mut(), cluster, report_progress)
        })
    }
}
