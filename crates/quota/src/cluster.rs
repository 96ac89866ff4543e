//! The state of the cluster that both engines keep.

use berth_admission::{Catalog, ClusterView, Invalidation, QueueLimits};
use berth_devices::{Affected, DeviceCatalog};
use berth_integrations::{DirtySet, JobFactsView, JobReconciler, JobSettings, JobView, ServingSets};
use berth_workload::action::Subject;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

/// The watched objects, each in the part that owns its kind, and which of them must be reconciled again.
pub(crate) struct Cluster {
    pub catalog: Catalog,
    pub workloads: WorkloadStore,
    pub jobs: JobReconciler,
    pub sets: ServingSets,
    pub dirty: DirtySet,
    /// Whether the tree of queues and cohorts must be rebuilt.
    pub is_layout_stale: bool,
    /// The limits of the queues, if they have been asked for since the layout last changed.
    pub queue_limits: Option<QueueLimits>,
}

impl Cluster {
    pub(crate) fn new(settings: JobSettings) -> Self {
        let (mut catalog, workloads, sets, dirty): (Catalog, _, _, _) = Default::default();
        catalog.devices = DeviceCatalog::new(settings.resources.clone());
        Self {
            catalog,
            workloads,
            jobs: JobReconciler::new(settings),
            sets,
            dirty,
            is_layout_stale: false,
            queue_limits: None,
        }
    }

    pub(crate) fn job_view(&self) -> JobView<'_> {
        self.jobs.view(&self.workloads)
    }

    /// Calls `read` with admission's view of the cluster, in which jobs appear only as their `JobFacts`.
    pub(crate) fn with_view<T>(&self, now: Timestamp, read: impl FnOnce(ClusterView) -> T) -> T {
        let jobs = JobFactsView(self.job_view());
        read(ClusterView { catalog: &self.catalog, workloads: &self.workloads, jobs: &jobs, now })
    }

    pub(crate) fn begin_term(&mut self) {
        self.jobs.begin_term(&mut self.workloads, &mut self.dirty);
        self.sets.begin_term();
        self.catalog.forget_pending_writes();
        self.is_layout_stale = true;
    }

    pub(crate) fn invalidate(&mut self, invalidation: &Invalidation) {
        match invalidation {
            Invalidation::Namespace(namespace) => self.dirty.mark_namespace(namespace),
            Invalidation::AllWorkloads => self.dirty.mark_everything(),
            Invalidation::Layout => (self.is_layout_stale, self.queue_limits) = (true, None),
        }
    }

    /// Returns whether the layout is stale. If so the caller rebuilds it, and every Workload and job is marked.
    pub(crate) fn take_stale_layout(&mut self) -> bool {
        if self.is_layout_stale {
            self.dirty.mark_everything();
        }
        std::mem::take(&mut self.is_layout_stale)
    }

    pub(crate) fn expand_dirty(&mut self, now: Timestamp) {
        let Affected { is_everything, namespaces } = self.catalog.devices.refresh();
        namespaces.iter().for_each(|namespace| self.dirty.mark_namespace(namespace));
        if is_everything {
            self.dirty.mark_everything();
        }
        self.dirty.expand(&self.workloads, self.jobs.index(), now);
    }

    pub(crate) fn pop_dirty(&mut self) -> Option<Subject> {
        self.dirty.pop(self.jobs.index())
    }
}
