//! Hands each input to the part that owns its kind.

use berth_admission::{CatalogChange, ReportDue};
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::devices::DEVICE_KINDS;
use berth_api::frameworks::{DEPLOYMENT, POD, TRAINING_RUNTIMES};
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD, WORKLOAD_PRIORITY_CLASS};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Key, Kind, ObjectReference, Undecodable};
use berth_api::node::NODE;
use berth_core::write::Event;
use berth_integrations::{JobRecord, ManagedPod, PodWatch, SET_KINDS, registry};
use berth_ledger::to_timestamp;
use berth_topology::{BoundPod, NodeRecord};
use berth_workload::action::Subject;
use berth_workload::record::WorkloadRecord;
use berth_workload::salvage::salvaged_record;

use crate::cluster::Cluster;
use crate::input::Input;
use crate::metering::Metering;

/// A change for which the calling engine must update state of its own.
pub(crate) enum Received {
    /// A new version of a Workload, and whatever had its name before.
    Workload(Key, Option<Box<WorkloadRecord>>),
    WorkloadRemoved(Key),
    /// A queue, cohort, flavor or check whose status may be out of date.
    Reported(Subject, ReportDue),
    Node(Box<NodeRecord>),
    NodeRemoved(Key),
    BoundPod(BoundPod),
    BoundPodRemoved(Key),
}

/// The parts of an engine that take in inputs, which both engines have.
pub(crate) struct Intake<'a> {
    pub cluster: &'a mut Cluster,
    pub metering: &'a mut Metering,
    pub events: &'a mut Vec<Event>,
}

impl Intake<'_> {
    pub(crate) fn receive(&mut self, input: Input) -> Option<Received> {
        let Cluster { catalog, workloads, jobs, sets, dirty, .. } = self.cluster;
        let change = match input {
            Input::Workload(record) => return Some(self.store_workload(*record)),
            Input::Job(record) => {
                self.store_job(*record);
                None
            }
            Input::Pod(record) => {
                jobs.store_pod(record, workloads, dirty);
                None
            }
            Input::Set(record) => {
                sets.store_set(*record);
                None
            }
            Input::UngatedDeployment(record) => {
                sets.store_ungated_deployment(record);
                None
            }
            Input::UnplacedPod(record) => {
                sets.store_pod(*record);
                None
            }
            Input::UnplacedPodRemoved(key) => {
                sets.remove_pod(&key, PodWatch::Unplaced);
                None
            }
            Input::ManagedPod(pod, of_set) => {
                match of_set {
                    Some(record) => sets.store_pod(*record),
                    None => sets.remove_pod(&pod.revision.key, PodWatch::Managed),
                }
                self.store_managed_pod(*pod);
                None
            }
            Input::ManagedPodRemoved(key) => {
                sets.remove_pod(&key, PodWatch::Managed);
                jobs.remove_managed_pod(&key, workloads, dirty);
                None
            }
            Input::TrainingRuntime(runtime) => {
                jobs.store_training_runtime(*runtime, dirty);
                None
            }
            Input::ClusterQueue(queue) => Some(catalog.store_cluster_queue(*queue)),
            Input::LocalQueue(queue) => Some(catalog.store_local_queue(*queue)),
            Input::Cohort(cohort) => Some(catalog.store_cohort(*cohort)),
            Input::Topology(topology) => Some(catalog.store_topology(*topology)),
            Input::Node(node) => return Some(Received::Node(node)),
            Input::BoundPod(pod) => return Some(Received::BoundPod(pod)),
            Input::BoundPodRemoved(key) => return Some(Received::BoundPodRemoved(key)),
            Input::Check(check) => Some(catalog.store_check(*check)),
            Input::RuntimeClass(class) => Some(catalog.store_runtime_class(*class)),
            Input::LimitRange(range) => Some(catalog.store_limit_range(*range)),
            Input::Devices(record) => {
                catalog.devices.store(*record);
                None
            }
            Input::Flavor(flavor) => {
                jobs.environment_mut().store_flavor(&flavor);
                Some(catalog.store_flavor(*flavor))
            }
            Input::Namespace(namespace) => {
                jobs.store_namespace(&namespace.metadata);
                sets.mark_everything();
                Some(catalog.store_namespace(namespace.metadata))
            }
            Input::WorkloadPriorityClass(class) => {
                if jobs.environment_mut().store_workload_priority_class(&class) {
                    sets.mark_everything();
                    dirty.mark_everything();
                }
                None
            }
            Input::PriorityClass(class) => {
                if jobs.environment_mut().store_priority_class(&class) {
                    sets.mark_everything();
                    dirty.mark_everything();
                }
                None
            }
            Input::Budget(budget) => {
                if self.metering.budgets.store(*budget) {
                    dirty.mark_everything();
                }
                None
            }
            Input::UsageRecord(record) => {
                self.metering.budgets.mark_stale();
                let why = self.metering.meter.store_record(&record).err()?;
                return self.receive(Input::unreadable(USAGE_RECORD, record.metadata, why.into()));
            }
            Input::Unreadable(kind, object) => return self.store_unreadable(kind, object),
            Input::Removed(kind, key) => return self.remove(kind, key),
        };
        self.follow_catalog(change?)
    }

    fn follow_catalog(&mut self, CatalogChange { object, invalidation, report }: CatalogChange) -> Option<Received> {
        if let Some(invalidation) = invalidation {
            self.cluster.invalidate(&invalidation);
            if [CLUSTER_QUEUE, LOCAL_QUEUE].contains(&object.0) {
                self.metering.meter.note_queue_changed(&object.1);
            }
        }
        Some(Received::Reported(object, report?))
    }

    fn store_workload(&mut self, record: WorkloadRecord) -> Received {
        let Cluster { workloads, jobs, sets, dirty, .. } = self.cluster;
        sets.store_workload(&record);
        let (key, earlier) = jobs.store_workload(record, workloads, dirty, to_timestamp(self.metering.meter.now()));
        self.metering.observe_workload(&key, earlier.as_ref(), self.cluster);
        Received::Workload(key, earlier.map(Box::new))
    }

    fn store_job(&mut self, record: JobRecord) {
        if let Some(time) = record.finished_at() {
            self.metering.meter.await_finish(time.as_second(), 0);
        }
        let Cluster { workloads, jobs, dirty, .. } = self.cluster;
        let ended = jobs.store_job(record, workloads, dirty);
        ended.iter().for_each(|workload| self.metering.meter_workload(workload, self.cluster));
    }

    fn store_managed_pod(&mut self, pod: ManagedPod) {
        let ended = pod.ended_at.map(|time| (pod.group.workload.clone(), time));
        let Cluster { workloads, jobs, dirty, .. } = self.cluster;
        jobs.store_managed_pod(pod, workloads, dirty);
        if let Some((workload, time)) = ended {
            self.metering.meter.await_finish(time.as_second(), 0);
            self.metering.meter_workload(&workload, self.cluster);
        }
    }

    fn store_unreadable(&mut self, kind: Kind, object: Undecodable) -> Option<Received> {
        let event = Event::undecodable(ObjectReference::to(kind, &object.metadata.revision()), &object.error);
        // A standby never hands its Events over, so they must not pile up.
        self.events.retain(|earlier| earlier.about != event.about);
        self.events.push(event);
        let key = object.metadata.key();
        match kind {
            WORKLOAD => return Some(self.store_workload(salvaged_record(object))),
            USAGE_RECORD => self.metering.meter.note_unreadable_record(key),
            _ if DEVICE_KINDS.contains(&kind) => self.cluster.catalog.devices.store_unreadable(kind, key, object.error),
            _ if kind == BUDGET || TRAINING_RUNTIMES.contains(&kind) => return self.remove(kind, key),
            _ if registry::is_queued_kind(kind) => self.store_job(JobRecord::unreadable(kind, &object.metadata)),
            _ => {
                if kind == RESOURCE_FLAVOR {
                    self.cluster.jobs.environment_mut().remove(kind, &key.name);
                }
                let change = self.cluster.catalog.store_unreadable(kind, &object.metadata, object.error)?;
                return self.follow_catalog(change);
            }
        }
        None
    }

    fn remove(&mut self, kind: Kind, key: Key) -> Option<Received> {
        let Cluster { catalog, workloads, jobs, sets, dirty, .. } = self.cluster;
        match kind {
            WORKLOAD => {
                sets.remove_workload(&key);
                let removed = jobs.remove_workload(&key, workloads, dirty)?;
                self.metering.meter.remove_workload(&key);
                self.metering.meter_successors(&removed, self.cluster);
                return Some(Received::WorkloadRemoved(key));
            }
            NODE => return Some(Received::NodeRemoved(key)),
            POD => jobs.remove_pod(&key, workloads, dirty),
            USAGE_RECORD => {
                self.metering.budgets.mark_stale();
                self.metering.meter.remove_record(&key);
            }
            BUDGET => {
                self.metering.budgets.remove(key);
                dirty.mark_everything();
            }
            _ if TRAINING_RUNTIMES.contains(&kind) => jobs.remove_training_runtime(&(kind, key), dirty),
            WORKLOAD_PRIORITY_CLASS | PRIORITY_CLASS => {
                jobs.environment_mut().remove(kind, &key.name);
                dirty.mark_everything();
            }
            _ if DEVICE_KINDS.contains(&kind) => catalog.devices.remove(kind, &key),
            DEPLOYMENT => sets.remove_ungated_deployment(&key),
            _ if SET_KINDS.contains(&kind) => sets.remove_set(kind, &key),
            _ if registry::is_queued_kind(kind) || jobs.view(workloads).settings.external_kinds.contains(&kind) => {
                let ended = jobs.remove_job(&(kind, key), workloads, dirty);
                ended.iter().for_each(|workload| self.metering.meter_workload(workload, self.cluster));
            }
            _ => {
                jobs.environment_mut().remove(kind, &key.name);
                let change = catalog.remove(kind, key)?;
                return self.follow_catalog(change);
            }
        }
        None
    }
}
