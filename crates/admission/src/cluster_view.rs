//! What admission reads and does not own.

use berth_api::Name;
use berth_workload::contract::JobFactsSource;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::resources::Usage;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use crate::catalog::Catalog;

/// The stored objects and the jobs, at one instant.
#[derive(Clone, Copy)]
pub struct ClusterView<'a> {
    pub catalog: &'a Catalog,
    pub workloads: &'a WorkloadStore,
    pub jobs: &'a dyn JobFactsSource,
    pub now: Timestamp,
}

/// What admission asks of the Budgets, which the ledger owns.
pub trait Allowances {
    /// The budgets that have too little left for a Workload at its full size.
    fn refusals(&self, workload: &WorkloadRecord, cluster_queue: &Name, requests: &TotalRequests)
    -> Vec<BudgetRefusal>;

    /// Counts a reservation that has just been assumed, so that the next decision sees less left.
    fn commit(&mut self, workload: &WorkloadRecord, cluster_queue: &Name, usage: &Usage);
}
