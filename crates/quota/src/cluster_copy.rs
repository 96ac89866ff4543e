//! A copy of an [`Admitter`]'s records. Looking ahead and planning change the state that they run on, so they get their own.

use std::sync::Arc;

use berth_admission::{AdmissionSettings, Catalog};
use berth_api::meta::Kind;
use berth_integrations::JobReconciler;
use berth_ledger::{Budgets, Meter};
use berth_topology::{BoundPod, NodeRecord};
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use crate::admitter::Admitter;
use crate::engine::Engine;
use crate::settings::Settings;

/// What the watches behind a copy have delivered in full. Only a leader tells its engine that.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub unlisted_kinds: Vec<Kind>,
    pub are_nodes_listed: bool,
    pub serves_usage_records: bool,
}

/// What an admitter has received, and nothing that it has decided. So a leader and a standby give the same answers.
pub struct ClusterCopy {
    settings: Arc<AdmissionSettings>,
    catalog: Catalog,
    workloads: WorkloadStore,
    jobs: JobReconciler,
    meter: Meter,
    budgets: Budgets,
    nodes: Vec<Arc<NodeRecord>>,
    pods: Vec<BoundPod>,
    pub(crate) coverage: Coverage,
}

impl ClusterCopy {
    /// Clones the records, which share their larger parts with the originals. It decides nothing, so it is quick.
    pub fn of(admitter: &Admitter, coverage: Coverage) -> Self {
        let Admitter { cluster, admission, metering, .. } = admitter;
        let (nodes, pods) = admission.nodes().nodes_and_pods();
        Self {
            settings: admission.states().settings().clone(),
            catalog: cluster.catalog.clone(),
            workloads: cluster.workloads.clone(),
            jobs: cluster.jobs.clone(),
            meter: metering.meter.clone(),
            budgets: metering.budgets.clone(),
            nodes,
            pods,
            coverage,
        }
    }

    /// An admitter at the start of a term, and the bound pods that it has yet to be given.
    pub(crate) fn into_admitter(self, now: Timestamp) -> (Admitter, Vec<BoundPod>) {
        let Self { settings, catalog, workloads, jobs, meter, budgets, nodes, pods, coverage } = self;
        let mut admitter = Admitter::new(Settings { admission: Arc::unwrap_or_clone(settings), ..Settings::default() });
        let Admitter { cluster, admission, metering, .. } = &mut admitter;
        (cluster.catalog, cluster.workloads, cluster.jobs) = (catalog, workloads, jobs);
        (metering.meter, metering.budgets) = (meter, budgets);
        nodes.into_iter().for_each(|node| admission.nodes_mut().store_node(Arc::unwrap_or_clone(node)));
        admitter.tick(now);
        admitter.begin_term();
        admitter.set_unlisted_kinds(coverage.unlisted_kinds);
        admitter.set_nodes_listed(coverage.are_nodes_listed);
        admitter.note_view_complete(coverage.serves_usage_records, now);
        (admitter, pods)
    }
}
