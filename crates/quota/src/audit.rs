//! Recounts what another admitter has stored, and reports the differences that last.

use std::collections::{BTreeMap, BTreeSet};

use berth_admission::{Catalog, ObjectState, QueueStates, QueueUsage, Totals};
use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, FlavorUsage, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::{Key, Kind, ObjectReference};
use berth_core::after;
use berth_core::delay_queue::DelayQueue;
use berth_core::quantity::Quantity;
use berth_core::write::Event;
use berth_integrations::{JobState, Owner, PodGroup, PodState, has_group_ended};
use berth_workload::action::Subject;
use berth_workload::conditions::StatusReadings;
use berth_workload::record::{Reservation, WorkloadRecord, held_count};
use berth_workload::requests::RequestDefaults;
use berth_workload::resources::{Amount, FlavorResource, PODS, Usage, amount, quantity};
use jiff::{SignedDuration, Timestamp};

use crate::cluster::Cluster;

/// How long a queue must be unchanged before its status is compared. The status of a busy queue always lags.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
/// How many Workloads an Event about a queue names.
const MOST_NAMED: usize = 5;

/// A kind of difference between what is stored and what berth counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    /// A queue's status is not the sum of its Workloads.
    QueueStatus,
    /// A Workload's reservation differs from what its pods request.
    Charge,
    /// A Workload holds quota that it has no use for.
    HeldQuota,
}

impl Drift {
    pub const ALL: [Self; 3] = [Self::QueueStatus, Self::Charge, Self::HeldQuota];

    /// The reason of its Event.
    pub fn reason(self) -> &'static str {
        match self {
            Self::QueueStatus => "QueueStatusDrift",
            Self::Charge => "ChargeDrift",
            Self::HeldQuota => "HeldQuotaDrift",
        }
    }
}

/// A drift that has been found on one object.
struct Finding {
    about: ObjectReference,
    drift: Drift,
    since: Timestamp,
    is_reported: bool,
}

/// The drifts that last, and the objects that must be checked again.
pub(crate) struct Audit {
    settling_time: SignedDuration,
    findings: BTreeMap<Subject, Finding>,
    timers: DelayQueue<Subject>,
    changed: BTreeSet<Subject>,
}

impl Audit {
    pub(crate) fn new(settling_time: SignedDuration) -> Self {
        let (findings, timers, changed) = Default::default();
        Self { settling_time, findings, timers, changed }
    }

    pub(crate) fn begin_term(&mut self) {
        *self = Self::new(self.settling_time);
    }

    pub(crate) fn mark(&mut self, subject: Subject) {
        self.changed.insert(subject);
    }

    /// Drops all that is kept of an object that is gone. A standby never audits, so this cannot wait for that.
    pub(crate) fn forget(&mut self, subject: &Subject) {
        self.findings.remove(subject);
        self.timers.cancel(subject);
        self.changed.remove(subject);
    }

    pub(crate) fn reported(&self, drift: Drift) -> usize {
        self.findings.values().filter(|it| it.is_reported && it.drift == drift).count()
    }

    pub(crate) fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }

    /// Checks the changed objects. Returns an Event for each drift that has now lasted for the settling time.
    pub(crate) fn run(&mut self, cluster: &Cluster, states: &QueueStates, now: Timestamp) -> Vec<Event> {
        while let Some(subject) = self.changed.pop_first() {
            self.timers.cancel(&subject);
            let earlier = self.findings.remove(&subject);
            let Some((about, drift, _)) = drift_of(&subject, cluster, states) else { continue };
            let finding = earlier.filter(|it| it.drift == drift && it.about == about);
            let finding = finding.unwrap_or(Finding { about, drift, since: now, is_reported: false });
            if !finding.is_reported {
                let quiet =
                    if drift == Drift::QueueStatus { QUIET.min(self.settling_time) } else { SignedDuration::ZERO };
                self.timers.schedule(subject.clone(), after(finding.since, self.settling_time).max(after(now, quiet)));
            }
            self.findings.insert(subject, finding);
        }
        let mut events = Vec::new();
        while let Some(subject) = self.timers.pop_due(now) {
            let Some((about, drift, message)) = drift_of(&subject, cluster, states) else { continue };
            events.push(Event::warning(about, drift.reason(), message));
            self.findings.entry(subject).and_modify(|finding| finding.is_reported = true);
        }
        events
    }
}

/// The drift that an object has now, with the message for its Event.
fn drift_of(
    (kind, key): &Subject,
    cluster: &Cluster,
    states: &QueueStates,
) -> Option<(ObjectReference, Drift, String)> {
    if *kind != WORKLOAD {
        let object_state = cluster.catalog.object_state(kind, key)?;
        let message = queue_status_drift(kind, object_state, &cluster.catalog, states.queue_usage())?;
        return Some((ObjectReference::to(kind, &object_state.revision), Drift::QueueStatus, message));
    }
    let record = cluster.workloads.record(key).filter(|record| !record.is_unreadable && record.is_reserved)?;
    // A job that cannot be seen would be reported as gone.
    let record = Some(record).filter(|record| cluster.job_view().unlisted_job_kind(record).is_none())?;
    let (reservation, owner) = (record.reservation.as_deref()?, cluster.job_view().owner(record));
    let defaults = cluster.catalog.request_defaults(&key.namespace, states.settings());
    let (drift, message) = (held_quota_drift(record, reservation, owner).map(|message| (Drift::HeldQuota, message)))
        .or_else(|| Some((Drift::Charge, charge_drift(record, reservation, owner, &defaults, &cluster.catalog)?)))?;
    Some((record.reference(), drift, message))
}

/// How a queue's status differs from the sum of its Workloads, if it does.
fn queue_status_drift(
    kind: Kind,
    object_state: &ObjectState,
    catalog: &Catalog,
    queue_usage: &QueueUsage,
) -> Option<String> {
    let (key, status) = (&object_state.revision.key, &object_state.status);
    let name = Name::from(&*key.name);
    let (totals, queue) = match kind {
        CLUSTER_QUEUE => (queue_usage.queues.get(&name), &name),
        LOCAL_QUEUE => (queue_usage.local_queues.get(key), catalog.cluster_queue_of(key)?),
        _ => return None,
    };
    catalog.cluster_queues.get(&Key::clusterwide(queue))?.spec.as_ref().ok()?;
    let nothing = Totals::default();
    let totals = totals.unwrap_or(&nothing);
    let counts = [
        ("reserving", status.reserving_workloads, totals.reserving_count),
        ("admitted", status.admitted_workloads, totals.admitted_count),
    ];
    let counts = counts.into_iter().filter(|(_, said, found)| said != found);
    let gaps: Vec<_> = (counts.map(|(what, said, found)| format!("{said} {what} Workloads, not {found}")))
        .chain(misstated("reserved", &status.flavors_reservation, &totals.reserved))
        .chain(misstated("used", &status.flavors_usage, &totals.admitted))
        .collect();
    if gaps.is_empty() {
        return None;
    }
    let reserving = queue_usage.reserving_workloads(queue).filter(|it| kind == CLUSTER_QUEUE || it.local_queue == *key);
    let names: Vec<_> = reserving.take(MOST_NAMED).map(|it| it.ordering_key.key.to_string()).collect();
    let (gaps, names) = (gaps.join("; "), if names.is_empty() { "none".into() } else { names.join(", ") });
    Some(format!("The status of {} {key} says {gaps}. First Workloads that hold quota: {names}", kind.name))
}

/// Why a Workload should no longer hold its quota, if there is a reason.
fn held_quota_drift(record: &WorkloadRecord, reservation: &Reservation, owner: Owner) -> Option<String> {
    let why = match (owner, record.controller.as_deref()) {
        (Owner::Missing(_, owner), _) => format!("its owner, {owner}, is gone"),
        (Owner::Job(job), Some(owner)) if matches!(job.record.state, JobState::Finished(_)) => {
            format!("its owner, {owner}, has finished")
        }
        (Owner::HasOtherWorkload, Some(owner)) => format!("its owner, {owner}, has another Workload"),
        (Owner::Pods(group), _) if !record.has_parent() && group.members().is_empty() => "its pods are gone".into(),
        (Owner::Pods(group), _) if has_nothing_left_to_run(group, record) => {
            "its pods have ended or been deleted".into()
        }
        _ if record.is_orphan => "its owner is gone".into(),
        // Kueue stops counting a deactivated Workload at once.
        _ if !record.is_active => return None,
        _ => format!("it is evicted ({})", record.status().eviction()?.reason),
    };
    Some(format!("Workload {} holds quota in ClusterQueue {}, but {why}", record.revision.key, reservation.queue))
}

/// Whether a pod group has ended for good, and none of its pods is still terminating.
fn has_nothing_left_to_run(group: &PodGroup, record: &WorkloadRecord) -> bool {
    has_group_ended(group, record, Timestamp::MIN)
        && group.members().iter().all(|it| it.pod.state != PodState::Terminating)
}

/// What the started pods of a group request. It exceeds their Workload's pod sets if a pod is larger than its role.
fn started_requests(group: &PodGroup, defaults: &RequestDefaults) -> BTreeMap<Name, Amount> {
    let started = group.members().iter().filter(|member| member.pod.state == PodState::Started);
    let shapes = started.filter_map(|member| member.pod.pod_set().shape.as_ref().ok());
    let mut sums = BTreeMap::new();
    // The API server has given a pod its defaults already.
    for (resource, amount) in shapes.flat_map(|shape| defaults.per_pod(&shape.resources).unwrap_or_default()) {
        *sums.entry(resource).or_default() += amount;
    }
    sums
}

/// How a Workload's reservation differs from the requests of its pods, if it does.
fn charge_drift(
    record: &WorkloadRecord,
    reservation: &Reservation,
    owner: Owner,
    defaults: &RequestDefaults,
    catalog: &Catalog,
) -> Option<String> {
    let status = Some(record.status()).filter(|status| status.eviction().is_none())?;
    let job = if let Owner::Job(job) = owner { job.record.active() } else { None };
    // A job whose pod sets cannot be worked out, such as a TrainJob without its runtime, says nothing about its charge.
    let job = job.filter(|job| !job.pod_sets.is_empty());
    // The reserved and the requested amount of each resource.
    let mut sums = BTreeMap::<Name, (Amount, Amount)>::new();
    reservation.usage.iter().for_each(|(it, amount)| sums.entry(it.resource.clone()).or_default().0 += amount);
    let assignments = &status.reservation()?.pod_set_assignments;
    for set in job.map_or(&record.pod_sets, |job| &job.pod_sets).iter() {
        let assignment = assignments.iter().find(|assignment| assignment.name == set.name);
        let admitted = assignment.and_then(|assignment| assignment.count).unwrap_or(set.count);
        let pods = match job.and_then(|job| Some((job.is_suspended, job.needed_pods.of(set)?))) {
            // The gates of an elastic job keep it to the size of its slice.
            _ if record.slice.is_some() => {
                let declared = record.pod_sets.iter().find(|declared| declared.name == set.name);
                declared.map_or(set.count, |declared| held_count(&status, declared))
            }
            Some((false, needed)) => needed.min(set.count),
            Some((true, needed)) => needed.min(set.count).min(admitted),
            None => admitted.min(set.count.saturating_sub(status.reclaimable(&set.name))),
        };
        // Devices that cannot be counted now, as after their template was deleted, say nothing about the charge.
        let per_pod = defaults.per_pod(&defaults.complete(set.shape.as_ref().ok()?)).ok()?;
        let counted =
            assignment.is_some_and(|assignment| assignment.flavors.contains_key(PODS)).then(|| (PODS.into(), 1));
        for (resource, each) in per_pod.into_iter().chain(counted) {
            sums.entry(resource).or_default().1 += each * Amount::from(pods);
        }
    }
    if let Owner::Pods(group) = owner {
        for (resource, started) in started_requests(group, defaults) {
            let (_, asked) = sums.entry(resource).or_default();
            *asked = started.max(*asked);
        }
    }
    if defaults.rules.ignores_undeclared {
        let queue = catalog.cluster_queues.get(&Key::clusterwide(&reservation.queue))?.spec.as_ref().ok()?;
        let is_covered = |it: &Name| queue.resource_groups.iter().any(|group| group.covered_resources.contains(it));
        sums.retain(|resource, (charged, _)| *charged > 0 || is_covered(resource));
    }
    let gap = |(resource, (charged, asked)): (Name, _)| {
        format!("{} {resource} where its pods ask for {}", quantity(&resource, charged), quantity(&resource, asked))
    };
    let gaps: Vec<_> = sums.into_iter().filter(|(_, (charged, asked))| charged != asked).map(gap).collect();
    let owner = record.controller.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
    (!gaps.is_empty()).then(|| format!("Workload {}{owner} is charged {}", record.revision.key, gaps.join(", and ")))
}

/// The amounts in a status that differ from those counted. A status leaves out the flavors that its queue no longer
/// has, so only those that it lists are compared.
fn misstated<'a>(what: &'a str, said: &'a [FlavorUsage], found: &'a Usage) -> impl Iterator<Item = String> {
    let lines = said.iter().flat_map(|flavor| flavor.resources.iter().map(move |resource| (flavor, resource)));
    lines.filter_map(move |(flavor, line)| {
        let counted = FlavorResource { flavor: flavor.name.clone(), resource: line.name.clone() };
        let total = line.total.as_ref().and_then(|total| Quantity::try_from(total).ok());
        let [said, found] = [total.map_or(0, |total| amount(&line.name, total)), found.get(&counted)];
        (said != found)
            .then(|| format!("{} {counted} {what}, not {}", quantity(&line.name, said), quantity(&line.name, found)))
    })
}
