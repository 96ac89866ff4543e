//! Takes in what the watches see.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::batch::{JOB, Job};
use berth_api::cluster::{
    LIMIT_RANGE, LimitRange, NAMESPACE, PRIORITY_CLASS, PriorityClass, RUNTIME_CLASS, RuntimeClass,
};
use berth_api::frameworks::POD;
use berth_api::jobset::{JOB_SET, JobSet};
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, CLUSTER_QUEUE, COHORT, ClusterQueue, Cohort, LOCAL_QUEUE, LocalQueue, QueueStatus,
    RESOURCE_FLAVOR, ResourceFlavor, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload, WorkloadPriorityClass,
};
use berth_api::ledger::{BUDGET, Budget, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Kind, Metadata, MetadataOnly, ObjectReference, Revision, Undecodable};
use berth_api::{Name, Verbatim};
use berth_core::conditions::is_true;
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::requests::parse_list;
use berth_core::write::Event;
use jiff::Timestamp;

use super::job_index::JobEntry;
use super::queue_state::QueueState;
use super::{Engine, Entry};
use crate::jobs::{JobRecord, State, is_job, queued_kind};
use crate::ledger::{Reservation, Second, Terms, instant};
use crate::pods::PodRecord;
use crate::queues::{Catalog, Header, Stored};
use crate::workload::{RuntimeClassRecord, Status, WorkloadRecord};

/// How long after its Workload a job that is not watched may finish, as when it waits for its pods to go.
const UNSEEN_JOB_LAG: Second = 30;

/// One stored state of one object, or its end.
#[derive(Clone, Debug)]
pub enum Input {
    Workload(Box<WorkloadRecord>),
    Job(Box<JobRecord>),
    Pod(PodRecord),
    ClusterQueue(Box<ClusterQueue>),
    LocalQueue(Box<LocalQueue>),
    Cohort(Box<Cohort>),
    Flavor(Box<ResourceFlavor>),
    Check(Box<AdmissionCheck>),
    WorkloadPriorityClass(Box<WorkloadPriorityClass>),
    PriorityClass(Box<PriorityClass>),
    RuntimeClass(Box<RuntimeClass>),
    LimitRange(Box<LimitRange>),
    Namespace(Box<MetadataOnly>),
    UsageRecord(Box<UsageRecord>),
    Budget(Box<Budget>),
    Unreadable(Kind, Undecodable),
    Removed(Kind, Key),
}

impl Input {
    /// The kinds that [`Self::read`] takes.
    pub const KINDS: [Kind; 15] = [
        CLUSTER_QUEUE,
        LOCAL_QUEUE,
        COHORT,
        RESOURCE_FLAVOR,
        ADMISSION_CHECK,
        WORKLOAD_PRIORITY_CLASS,
        PRIORITY_CLASS,
        RUNTIME_CLASS,
        LIMIT_RANGE,
        NAMESPACE,
        USAGE_RECORD,
        BUDGET,
        WORKLOAD,
        JOB,
        JOB_SET,
    ];

    /// `None` for a kind that has no bearing on quota.
    pub fn read(kind: Kind, object: &Verbatim) -> Option<Self> {
        let input = match kind {
            CLUSTER_QUEUE => object.read().map(Self::ClusterQueue),
            LOCAL_QUEUE => object.read().map(Self::LocalQueue),
            COHORT => object.read().map(Self::Cohort),
            RESOURCE_FLAVOR => object.read().map(Self::Flavor),
            ADMISSION_CHECK => object.read().map(Self::Check),
            WORKLOAD_PRIORITY_CLASS => object.read().map(Self::WorkloadPriorityClass),
            PRIORITY_CLASS => object.read().map(Self::PriorityClass),
            RUNTIME_CLASS => object.read().map(Self::RuntimeClass),
            LIMIT_RANGE => object.read().map(Self::LimitRange),
            NAMESPACE => object.read().map(Self::Namespace),
            USAGE_RECORD => object.read().map(Self::UsageRecord),
            BUDGET => object.read().map(Self::Budget),
            WORKLOAD => object.read().map(|it: Workload| Self::Workload(Box::new(it.into()))),
            JOB => object.read().map(|it: Job| Self::Job(Box::new(JobRecord::of(&it)))),
            JOB_SET => object.read().map(|it: JobSet| Self::Job(Box::new(JobRecord::of(&it)))),
            _ => return None,
        };
        Some(input.unwrap_or_else(|bad| Self::Unreadable(kind, bad)))
    }
}

/// What a new version of a queue or the like changes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Novelty {
    Decisions,
    OnlyReports,
}

impl Engine {
    pub fn receive(&mut self, input: Input) {
        let name = |metadata: &Metadata| Name::from(&*metadata.name);
        let catalog = &mut self.catalog;
        let (kind, key, novelty) = match input {
            Input::Workload(record) => return self.store_workload(*record),
            Input::Job(record) => return self.store_job(*record),
            Input::Pod(record) => {
                let workloads = self.pods.store(record);
                return self.touch_workloads(workloads);
            }
            Input::UsageRecord(record) => return self.store_record(*record),
            Input::Budget(it) => {
                return self.store_budget(&it.metadata, Terms::read(it.spec), it.status.unwrap_or_default());
            }
            Input::Unreadable(kind, object) => return self.store_unreadable(kind, object),
            Input::Removed(kind, key) => return self.remove(kind, key),
            Input::ClusterQueue(it) => (
                CLUSTER_QUEUE,
                it.metadata.key(),
                store(&mut catalog.cluster_queues, &it.metadata, Ok(it.spec), it.status),
            ),
            Input::LocalQueue(it) => {
                (LOCAL_QUEUE, it.metadata.key(), store(&mut catalog.local_queues, &it.metadata, Ok(it.spec), it.status))
            }
            Input::Cohort(it) => {
                let status = QueueStatus { fair_sharing: it.status.fair_sharing, ..QueueStatus::default() };
                (COHORT, it.metadata.key(), store(&mut catalog.cohorts, &it.metadata, Ok(it.spec), status))
            }
            Input::Flavor(it) => (
                RESOURCE_FLAVOR,
                it.metadata.key(),
                store(&mut catalog.flavors, &it.metadata, Ok(it.spec), QueueStatus::default()),
            ),
            Input::Check(it) => {
                let check = Catalog::check(is_true(&it.status.conditions, "Active"), &it.spec.controller_name);
                (
                    ADMISSION_CHECK,
                    it.metadata.key(),
                    store(&mut catalog.checks, &it.metadata, Ok(check), QueueStatus::default()),
                )
            }
            Input::WorkloadPriorityClass(it) => (
                WORKLOAD_PRIORITY_CLASS,
                it.metadata.key(),
                set(&mut catalog.workload_priorities, name(&it.metadata), (&*it).into()),
            ),
            Input::PriorityClass(it) => (
                PRIORITY_CLASS,
                it.metadata.key(),
                set(&mut catalog.pod_priorities, name(&it.metadata), (it.value, it.global_default)),
            ),
            Input::RuntimeClass(it) => {
                let overhead = parse_list(&it.overhead.pod_fixed).unwrap_or_default();
                let record = RuntimeClassRecord { overhead, scheduling: it.scheduling };
                (RUNTIME_CLASS, it.metadata.key(), set(&mut catalog.runtime_classes, name(&it.metadata), record))
            }
            Input::LimitRange(it) => {
                (LIMIT_RANGE, it.metadata.key(), set(&mut catalog.limit_ranges, it.metadata.key(), it.spec.limits))
            }
            Input::Namespace(it) => {
                (NAMESPACE, it.metadata.key(), set(&mut catalog.namespaces, name(&it.metadata), it.metadata.labels))
            }
        };
        self.follow_up(kind, key, novelty);
    }

    fn follow_up(&mut self, kind: Kind, key: Key, novelty: Novelty) {
        if novelty == Novelty::Decisions && [CLUSTER_QUEUE, LOCAL_QUEUE].contains(&kind) {
            self.meter.restate(&key);
        }
        match kind {
            _ if novelty == Novelty::OnlyReports => {}
            LOCAL_QUEUE => self.touch_namespace(&key.namespace),
            NAMESPACE => self.touch_namespace(&Name::from(&*key.name)),
            LIMIT_RANGE => {
                self.catalog.gather_limits(&key.namespace);
                self.touch_namespace(&key.namespace);
            }
            WORKLOAD_PRIORITY_CLASS | PRIORITY_CLASS | RUNTIME_CLASS => self.is_all_touched = true,
            _ => self.is_layout_stale = true,
        }
        // A status that berth has just written is not followed by the next at once, however busy the queue.
        let is_echo = |header: &Header| !header.status.conditions.is_empty() && !header.is_deleting;
        if novelty == Novelty::OnlyReports && self.catalog.header(kind, &key).is_some_and(is_echo) {
            self.to_report_soon.insert((kind, key));
        } else if [CLUSTER_QUEUE, LOCAL_QUEUE, COHORT, RESOURCE_FLAVOR, ADMISSION_CHECK].contains(&kind) {
            self.report_timers.schedule_now((kind, key));
        }
    }

    fn touch_namespace(&mut self, namespace: &Name) {
        // A standby never takes stock, so they must not pile up.
        if self.touched_namespaces.len() < 1024 {
            self.touched_namespaces.insert(namespace.clone());
        } else {
            self.is_all_touched = true;
        }
    }

    fn touch_workloads(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.touched.extend(keys.into_iter().filter(|key| self.workloads.contains_key(key)).map(|key| (WORKLOAD, key)));
    }

    fn touch_owner(&mut self, controller: Option<&ControllerRef>) {
        let job = controller.and_then(|it| Some((queued_kind(it)?, it.key().clone())));
        self.touched.extend(job.filter(|(kind, key)| self.job_index.job(kind, key).is_some()));
    }

    fn store_workload(&mut self, mut record: WorkloadRecord) {
        self.pod_sets.share(&mut record.sets);
        self.statuses.share(&mut record.status_text);
        // The watch and queued Events still hold the earlier copies of these texts.
        if let Some(earlier) =
            self.workloads.get(&record.revision.key).filter(|it| it.record.revision.uid == record.revision.uid)
        {
            record.revision = Revision { version: record.revision.version, ..earlier.record.revision.clone() };
        }
        let key = record.revision.key.clone();
        let mut entry = Entry {
            record,
            queue_state: QueueState::Nowhere,
            pending_write: PendingWrite::default(),
            booking: None,
            eviction: None,
            end: None,
            cleared: None,
            job_gone_at: None,
            is_inherited: false,
            is_suspect: false,
            is_unreadable: false,
            is_over: false,
        };
        if let Some(earlier) = self.workloads.remove(&key) {
            self.job_index.unlink(&earlier.record);
            self.touch_owner(earlier.record.controller.as_deref());
            if earlier.record.revision.uid == entry.record.revision.uid {
                let is_newly_reserved = earlier.is_inherited && !earlier.record.is_reserved && entry.record.is_reserved;
                let is_booked = |booking: &super::AssumedReservation| {
                    entry.record.status().reservation() == Some(&booking.admission())
                };
                entry.is_suspect =
                    earlier.is_suspect || (is_newly_reserved && !earlier.booking.as_deref().is_some_and(is_booked));
                if entry.record.reservation.is_none() {
                    entry.cleared = self.cleared_reservation(&earlier).or(earlier.cleared);
                }
                (entry.end, entry.job_gone_at, entry.is_over) = (earlier.end, earlier.job_gone_at, earlier.is_over);
            }
            // It stays in the ledger as it was until it is placed anew, which comes before any scheduling.
            entry.queue_state = earlier.queue_state;
        }
        self.job_index.link(&entry.record);
        self.touch_owner(entry.record.controller.as_deref());
        self.touched.extend(self.job_index.awaiting(&key).cloned());
        self.timers.cancel(&(WORKLOAD, key.clone()));
        self.touched.insert((WORKLOAD, key.clone()));
        if let Some(time) = entry.record.finish.as_ref().and_then(|finish| finish.time) {
            let is_unseen = |job| self.settings.integrated_kind(job).is_none();
            let lag = if entry.record.controller.as_deref().is_some_and(is_unseen) { UNSEEN_JOB_LAG } else { 0 };
            self.meter.await_finish(time.as_second(), lag);
        }
        let controller = entry.record.controller.clone();
        self.workloads.insert(key.clone(), Box::new(entry));
        self.touch_children(&key, controller.as_deref());
        self.meter_workload(&key);
    }

    /// The reservation of a Workload's earlier version, if it has pods that are charged. After an eviction, pods that
    /// run on are not its job's.
    fn cleared_reservation(&self, earlier: &Entry) -> Option<Box<(Reservation, Timestamp)>> {
        let (record, now) = (&earlier.record, instant(self.meter.now));
        let reservation = record.reservation.as_deref()?;
        let running_until = if record.status().eviction().is_some() { Timestamp::MIN } else { Timestamp::MAX };
        self.pods.summary(&record.revision.key).charged_until(running_until, now)?;
        Some(Box::new((reservation.clone(), now)))
    }

    fn store_job(&mut self, mut record: JobRecord) {
        if let State::Active(live) = &mut record.state {
            self.pod_sets.share(&mut live.sets);
        }
        let (kind, key) = (record.kind, record.revision.key.clone());
        if self.job_index.job(kind, &key).is_some_and(|earlier| earlier.record.revision.uid != record.revision.uid) {
            self.remove(kind, key.clone());
        }
        let earlier = self.job_index.remove(kind, &key);
        let queue = |job: &JobRecord| job.live().map(|live| live.queue.clone());
        if earlier.as_ref().is_none_or(|earlier| queue(&earlier.record) != queue(&record)) {
            self.touched.extend(self.job_index.children_of(&record.revision).cloned());
        }
        self.touch_owner(record.controller.as_deref());
        let mut ended = Vec::new();
        if let State::Finished(.., Some(time)) = record.state {
            self.meter.await_finish(time.as_second(), 0);
            ended = self.job_index.workloads_of(&record.revision);
        }
        self.job_index.insert(JobEntry {
            record,
            pending_write: PendingWrite::default(),
            creation: earlier.and_then(|earlier| earlier.creation),
        });
        ended.iter().for_each(|workload| self.meter_workload(workload));
        self.timers.cancel(&(kind, key.clone()));
        self.touched.insert((kind, key));
    }

    fn store_unreadable(&mut self, kind: Kind, object: Undecodable) {
        let Undecodable { metadata, error, .. } = object.clone();
        let event = Event::undecodable(ObjectReference::to(kind, &metadata.revision()), &error);
        // A standby never hands these over, so they must not pile up.
        self.observations.events.retain(|earlier| earlier.about != event.about);
        self.observations.events.push(event);

        let (key, catalog) = (metadata.key(), &mut self.catalog);
        let status = catalog.header(kind, &key).map(|header| header.status.clone()).unwrap_or_default();
        let novelty = match kind {
            CLUSTER_QUEUE => store(&mut catalog.cluster_queues, &metadata, Err(error), status),
            LOCAL_QUEUE => store(&mut catalog.local_queues, &metadata, Err(error), status),
            COHORT => store(&mut catalog.cohorts, &metadata, Err(error), status),
            RESOURCE_FLAVOR => store(&mut catalog.flavors, &metadata, Err(error), status),
            ADMISSION_CHECK => store(&mut catalog.checks, &metadata, Err(error), status),
            WORKLOAD => {
                self.store_workload(WorkloadRecord::salvaged(object));
                self.workloads.entry(key).and_modify(|entry| entry.is_unreadable = true);
                return;
            }
            USAGE_RECORD => return self.meter.shun(key),
            BUDGET => return self.remove_budget(key),
            _ if is_job(kind) => return self.store_job(JobRecord::unreadable(kind, &metadata)),
            _ => return,
        };
        // Its stored status is unknown, so answering each version with a write would never end.
        if novelty == Novelty::Decisions {
            self.follow_up(kind, key, novelty);
        }
    }

    fn remove(&mut self, kind: Kind, key: Key) {
        let (catalog, name) = (&mut self.catalog, &*key.name);
        match kind {
            WORKLOAD => return self.remove_workload(key),
            POD => {
                let workload = self.pods.remove(&key);
                return self.touch_workloads(workload);
            }
            USAGE_RECORD => {
                self.budgets.is_stale = true;
                return self.meter.remove(&key);
            }
            BUDGET => return self.remove_budget(key),
            CLUSTER_QUEUE => drop(catalog.cluster_queues.remove(&key)),
            LOCAL_QUEUE => drop(catalog.local_queues.remove(&key)),
            COHORT => drop(catalog.cohorts.remove(&key)),
            RESOURCE_FLAVOR => drop(catalog.flavors.remove(&key)),
            ADMISSION_CHECK => drop(catalog.checks.remove(&key)),
            WORKLOAD_PRIORITY_CLASS => _ = catalog.workload_priorities.remove(name),
            PRIORITY_CLASS => _ = catalog.pod_priorities.remove(name),
            RUNTIME_CLASS => drop(catalog.runtime_classes.remove(name)),
            LIMIT_RANGE => drop(catalog.limit_ranges.remove(&key)),
            NAMESPACE => drop(catalog.namespaces.remove(name)),
            _ => return self.remove_job(kind, key),
        }
        self.follow_up(kind, key, Novelty::Decisions);
    }

    fn remove_workload(&mut self, key: Key) {
        let Some(entry) = self.workloads.remove(&key) else { return };
        berth_core::shrink_if_sparse(&mut self.workloads);
        self.leave(&key, &entry.queue_state);
        self.meter.end(&key, None);
        self.budgets.held.remove(&key);
        self.audit.forget(&(WORKLOAD, key.clone()));
        self.job_index.unlink(&entry.record);
        self.touch_owner(entry.record.controller.as_deref());
        self.touch_children(&key, entry.record.controller.as_deref());
        self.forget((WORKLOAD, key));
    }

    fn remove_job(&mut self, kind: Kind, key: Key) {
        let Some(JobEntry { record, .. }) = self.job_index.remove(kind, &key) else { return };
        for workload in self.job_index.workloads_of(&record.revision) {
            // A finish cannot be undone, so only the server is believed that an unfinished job has gone.
            if let (State::Finished(reason, message, _), Some(entry)) =
                (&record.state, self.workloads.get_mut(&workload))
            {
                entry.end = Some(Box::new((reason, message.to_string())));
            }
            self.meter_workload(&workload);
            self.touched.insert((WORKLOAD, workload));
        }
        self.touch_owner(record.controller.as_deref());
        self.forget((kind, key));
    }

    fn forget(&mut self, subject: super::Subject) {
        self.touched.remove(&subject);
        self.timers.cancel(&subject);
        self.pod_sets.note_change();
        self.total_requests.note_change();
        self.statuses.note_change();
    }
}

fn store<S: PartialEq>(
    all: &mut BTreeMap<Key, Stored<S>>,
    metadata: &Metadata,
    spec: Result<S, String>,
    status: QueueStatus,
) -> Novelty {
    let (header, spec) = (Header::new(metadata, status), spec.map(Arc::new));
    let same = all.remove(&metadata.key()).filter(|it| it.spec == spec && it.header.is_deleting == header.is_deleting);
    let novelty = if same.is_some() { Novelty::OnlyReports } else { Novelty::Decisions };
    all.insert(metadata.key(), Stored { header, spec: same.map_or(spec, |same| same.spec) });
    novelty
}

fn set<K: Ord, V: PartialEq>(all: &mut BTreeMap<K, V>, key: K, value: V) -> Novelty {
    let novelty = if all.get(&key) == Some(&value) { Novelty::OnlyReports } else { Novelty::Decisions };
    all.insert(key, value);
    novelty
}
