//! In observe mode: recounts another admitter's books, and reports what stays different.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, FlavorUsage, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::{Key, Kind, ObjectReference};
use berth_core::after;
use berth_core::delay_queue::DelayQueue;
use berth_core::quantity::Quantity;
use berth_core::write::Event;
use jiff::{SignedDuration, Timestamp};

use super::job_index::Owner;
use super::{Engine, Entry, Subject};
use crate::jobs::State;
use crate::ledger::Reservation;
use crate::queue_usage::Totals;
use crate::resources::{Amount, FlavorResource, PODS, Usage, amount, quantity};
use crate::workload::Status;

/// A busy queue's status always lags, so it is judged only after a pause this long.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
const MOST_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    QueueStatus,
    Charge,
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

struct Suspicion {
    about: ObjectReference,
    drift: Drift,
    since: Timestamp,
    is_reported: bool,
}

#[derive(Default)]
pub(super) struct Audit {
    suspicions: BTreeMap<Subject, Suspicion>,
    pub timers: DelayQueue<Subject>,
    pub changed: BTreeSet<Subject>,
}

impl Audit {
    /// Drops all that is kept of an object that is gone. A standby never audits, so this cannot wait for that.
    pub(super) fn forget(&mut self, subject: &Subject) {
        self.suspicions.remove(subject);
        self.timers.cancel(subject);
        self.changed.remove(subject);
    }
}

impl Engine {
    /// The drifts that have been reported and still last.
    pub fn drifts(&self, drift: Drift) -> usize {
        self.audit.suspicions.values().filter(|it| it.is_reported && it.drift == drift).count()
    }

    pub(super) fn audit(&mut self, now: Timestamp) {
        let settling = self.settings.settling_time;
        self.audit.changed.extend(self.to_report_soon.drain());
        self.audit.changed.extend(std::iter::from_fn(|| self.report_timers.pop_due(now)));
        while let Some(subject) = self.audit.changed.pop_first() {
            self.audit.timers.cancel(&subject);
            let earlier = self.audit.suspicions.remove(&subject);
            let Some((about, drift, _)) = self.drift(subject.0, &subject.1) else { continue };
            let suspicion = earlier.filter(|it| it.drift == drift && it.about == about);
            let suspicion = suspicion.unwrap_or(Suspicion { about, drift, since: now, is_reported: false });
            if !suspicion.is_reported {
                let quiet = if drift == Drift::QueueStatus { QUIET.min(settling) } else { SignedDuration::ZERO };
                self.audit.timers.schedule(subject.clone(), after(suspicion.since, settling).max(after(now, quiet)));
            }
            self.audit.suspicions.insert(subject, suspicion);
        }
        while let Some(subject) = self.audit.timers.pop_due(now) {
            let Some((about, drift, message)) = self.drift(subject.0, &subject.1) else { continue };
            self.observations.events.push(Event::warning(about, drift.reason(), message));
            self.audit.suspicions.entry(subject).and_modify(|suspicion| suspicion.is_reported = true);
        }
    }

    fn drift(&self, kind: Kind, key: &Key) -> Option<(ObjectReference, Drift, String)> {
        if kind == WORKLOAD {
            let entry = self.workloads.get(key).filter(|entry| !entry.is_unreadable)?;
            let reservation = entry.record.reservation.as_deref().filter(|_| entry.record.is_reserved)?;
            let (drift, message) = (self.held_in_vain(entry, reservation).map(|message| (Drift::HeldQuota, message)))
                .or_else(|| Some((Drift::Charge, self.mischarge(entry, reservation)?)))?;
            return Some((entry.record.reference(), drift, message));
        }
        let header = self.catalog.header(kind, key)?;
        let (queue_usage, name) = (&self.cache.queue_usage, Name::from(&*key.name));
        let (totals, queue) = match kind {
            CLUSTER_QUEUE => (queue_usage.queues.get(&name), &name),
            LOCAL_QUEUE => (queue_usage.local_queues.get(key), self.catalog.route(key)?),
            _ => return None,
        };
        self.catalog.cluster_queues.get(&Key::new("", queue))?.spec.as_ref().ok()?;
        let (nothing, status) = (Totals::default(), &header.status);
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
        gaps.first()?;
        let holders = queue_usage.holders(queue).filter(|holder| kind == CLUSTER_QUEUE || holder.local_queue == *key);
        let names: Vec<_> = holders.take(MOST_NAMED).map(|holder| holder.ordering_key.key.to_string()).collect();
        let (gaps, names) = (gaps.join("; "), if names.is_empty() { "none".into() } else { names.join(", ") });
        let message =
            format!("The status of {} {key} says {gaps}. First Workloads that hold quota: {names}", kind.name);
        Some((ObjectReference::to(kind, &header.revision), Drift::QueueStatus, message))
    }

    fn held_in_vain(&self, Entry { record, .. }: &Entry, reservation: &Reservation) -> Option<String> {
        let why = match (self.owner(record), record.controller.as_deref()) {
            (Owner::Missing(_, owner), _) => format!("its owner, {owner}, is gone"),
            (Owner::Job(job), Some(owner)) if matches!(job.record.state, State::Finished(..)) => {
                format!("its owner, {owner}, has finished")
            }
            (Owner::Taken, Some(owner)) => format!("its owner, {owner}, has another Workload"),
            _ if record.is_orphan => "its owner is gone".into(),
            // Kueue stops counting a deactivated Workload at once.
            _ if !record.is_active => return None,
            _ => format!("it is evicted ({})", record.status().eviction()?.reason),
        };
        Some(format!("Workload {} holds quota in ClusterQueue {}, but {why}", record.revision.key, reservation.queue))
    }

    fn mischarge(&self, Entry { record, .. }: &Entry, reservation: &Reservation) -> Option<String> {
        let status = Some(record.status()).filter(|status| status.eviction().is_none())?;
        let job = if let Owner::Job(job) = self.owner(record) { job.record.live() } else { None };
        let mut sums = BTreeMap::<Name, (Amount, Amount)>::new();
        reservation.usage.iter().for_each(|(pair, amount)| sums.entry(pair.resource.clone()).or_default().0 += amount);
        let given = &status.reservation()?.pod_set_assignments;
        for (index, set) in job.map_or(&record.sets, |job| &job.sets).iter().enumerate() {
            let given = given.iter().find(|given| given.name == set.name);
            let admitted = given.and_then(|given| given.count).unwrap_or(set.count);
            let pods = match job.and_then(|job| Some((job.is_suspended, job.parts.get(index)?.1))) {
                Some((false, needed)) => needed.min(set.count),
                Some((true, needed)) => needed.min(set.count).min(admitted),
                None => admitted.min(set.count.saturating_sub(status.reclaimable(&set.name))),
            };
            let shape = set.shape.as_ref().ok()?;
            let per_pod = self.with_request_defaults(record, |around| around.per_pod(&around.complete(shape)));
            let counted = given.is_some_and(|given| given.flavors.contains_key(PODS)).then(|| (PODS.into(), 1));
            for (resource, each) in per_pod.into_iter().chain(counted) {
                sums.entry(resource).or_default().1 += each * Amount::from(pods);
            }
        }
        let gap = |(resource, (charged, asked)): (Name, _)| {
            format!("{} {resource} where its pods ask for {}", quantity(&resource, charged), quantity(&resource, asked))
        };
        let gaps: Vec<_> = sums.into_iter().filter(|(_, (charged, asked))| charged != asked).map(gap).collect();
        gaps.first()?;
        let owner = record.controller.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
        Some(format!("Workload {}{owner} is charged {}", record.revision.key, gaps.join(", and ")))
    }
}

/// A status leaves out the flavors that its queue no longer has, so only those that it lists are compared.
fn misstated<'a>(what: &'a str, said: &'a [FlavorUsage], found: &'a Usage) -> impl Iterator<Item = String> {
    let lines = said.iter().flat_map(|flavor| flavor.resources.iter().map(move |resource| (flavor, resource)));
    lines.filter_map(move |(flavor, line)| {
        let pair = FlavorResource { flavor: flavor.name.clone(), resource: line.name.clone() };
        let total = line.total.as_ref().and_then(|total| Quantity::try_from(total).ok());
        let [said, found] = [total.map_or(0, |total| amount(&line.name, total)), found.get(&pair)];
        (said != found)
            .then(|| format!("{} {pair} {what}, not {}", quantity(&line.name, said), quantity(&line.name, found)))
    })
}
