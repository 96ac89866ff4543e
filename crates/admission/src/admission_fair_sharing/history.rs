//! The past usage of one LocalQueue, as an average in which older usage counts for less.

use std::collections::BTreeMap;

use berth_api::kueue::{AdmissionFairSharingStatus, LocalQueueSpec};
use berth_api::{Name, Time};
use berth_core::quantity::Quantity;
use berth_workload::resources::{Amount, Usage, in_units};
use jiff::{SignedDuration, Timestamp};

use crate::layout::local_queue_weight;
use crate::settings::AdmissionFairSharing;

/// The amount below which usage that is only fading is dropped, so that an idle queue's status stops changing.
const NEGLIGIBLE: f64 = 1e-6;
/// The part by which usage must have faded before that alone is stored. Whoever reads it back works out the rest from
/// its time.
const FADING_WORTH_A_WRITE: f64 = 0.01;

impl AdmissionFairSharing {
    /// The first time to sample after `time`. The times are multiples of the interval, so a restart does not move them.
    pub(super) fn sample_after(&self, time: Timestamp) -> Timestamp {
        let interval = self.sampling_interval.as_nanos().max(1);
        let nanoseconds = (time.as_nanosecond().div_euclid(interval) + 1) * interval;
        Timestamp::from_nanosecond(nanoseconds.min(Timestamp::MAX.as_nanosecond())).unwrap_or(Timestamp::MAX)
    }

    /// The part of the average that the latest `time` makes up.
    fn part_of(&self, time: SignedDuration) -> f64 {
        if self.half_life.is_zero() { 0.0 } else { 1.0 - 0.5_f64.powf(time.div_duration_f64(self.half_life).max(0.0)) }
    }
}

pub(super) struct UsageHistory {
    /// The average at the last sample, in the units of a quantity.
    consumed: BTreeMap<Name, f64>,
    sampled_at: Timestamp,
    /// The time of the last sample that added usage, if there has been one in this term.
    accrued_at: Option<Timestamp>,
    /// What the Workloads hold that were admitted since the last sample. Each pays an entry penalty, which is what holding
    /// that for one interval would add. They are summed exactly, so that equal queues stay tied.
    admitted_since: BTreeMap<Name, Amount>,
}

impl UsageHistory {
    /// The history that a status holds. An amount or a time that makes no sense is left out.
    pub(super) fn stored(status: Option<&AdmissionFairSharingStatus>, now: Timestamp) -> Self {
        Self {
            consumed: status.map(consumed).unwrap_or_default(),
            sampled_at: status.and_then(last_update).map_or(now, |time| time.min(now)),
            accrued_at: None,
            admitted_since: BTreeMap::new(),
        }
    }

    pub(super) fn sampled_at(&self) -> Timestamp {
        self.sampled_at
    }

    pub(super) fn add_admission(&mut self, usage: &Usage) {
        usage.iter().for_each(|(it, amount)| *self.admitted_since.entry(it.resource.clone()).or_default() += amount);
    }

    /// Lets the average fade, and adds the entry penalties and what is `admitted`, each with the time of its reservation.
    pub(super) fn sample<'a>(
        &mut self,
        admitted: impl Iterator<Item = (&'a Usage, Timestamp)>,
        rules: &AdmissionFairSharing,
        now: Timestamp,
    ) {
        let elapsed = now.duration_since(std::mem::replace(&mut self.sampled_at, now));
        let penalised = std::mem::take(&mut self.admitted_since);
        if rules.half_life.is_zero() {
            return self.consumed.clear();
        }
        let mut added = BTreeMap::<&Name, f64>::new();
        for (resource, amount) in &penalised {
            added.insert(resource, in_units(resource, *amount) * rules.part_of(rules.sampling_interval));
        }
        for (usage, reserved_at) in admitted {
            // The last sample may be far older than an interval, and a new Workload has not run for all of that time.
            let held_for = elapsed.min(now.duration_since(reserved_at).saturating_add(rules.sampling_interval));
            for (it, amount) in usage.iter() {
                *added.entry(&it.resource).or_default() += in_units(&it.resource, amount) * rules.part_of(held_for);
            }
        }
        self.consumed.values_mut().for_each(|amount| *amount *= 1.0 - rules.part_of(elapsed));
        self.consumed.retain(|resource, amount| *amount >= NEGLIGIBLE || added.contains_key(resource));
        for (resource, amount) in added {
            *self.consumed.entry(resource.clone()).or_default() += amount;
            self.accrued_at = Some(now);
        }
    }

    /// The weighted sum of the average and of the entry penalties, including those of what is reserved and `unadmitted`.
    pub(super) fn weighted_sum<'a>(
        &'a self,
        unadmitted: impl Iterator<Item = (&'a Name, Amount)>,
        rules: &AdmissionFairSharing,
    ) -> f64 {
        let mut penalised: BTreeMap<&Name, Amount> = self.admitted_since.iter().map(|(it, sum)| (it, *sum)).collect();
        unadmitted.for_each(|(resource, amount)| *penalised.entry(resource).or_default() += amount);
        let part = rules.part_of(rules.sampling_interval);
        let penalties = penalised.into_iter().map(|(resource, amount)| (resource, in_units(resource, amount) * part));
        let consumed = self.consumed.iter().map(|(resource, amount)| (resource, *amount));
        let weighted = |(resource, amount)| rules.resource_weights.get(resource).unwrap_or(&1.0) * amount;
        consumed.chain(penalties).map(weighted).fold(0.0, |sum, term: f64| sum + term)
    }

    /// The status to store. `None` if what is `stored` is as good.
    pub(super) fn status(&self, stored: Option<&AdmissionFairSharingStatus>) -> Option<AdmissionFairSharingStatus> {
        let is_as_good = stored.zip(stored.and_then(last_update)).is_some_and(|(stored, stored_at)| {
            let earlier = consumed(stored);
            let is_close = |(resource, amount): (&Name, &f64)| {
                let difference = earlier.get(resource).unwrap_or(&0.0) - amount;
                difference.abs() <= (amount * FADING_WORTH_A_WRITE).max(NEGLIGIBLE)
            };
            self.accrued_at.is_none_or(|time| time.as_second() <= stored_at.as_second())
                && earlier.keys().all(|resource| self.consumed.contains_key(resource))
                && self.consumed.iter().all(is_close)
        });
        let text = |(resource, amount): (&Name, &f64)| (resource.clone(), Quantity::from_float(*amount).into());
        (!is_as_good).then(|| AdmissionFairSharingStatus {
            consumed_resources: self.consumed.iter().map(text).collect(),
            last_update: Some(self.sampled_at.into()),
        })
    }
}

/// A LocalQueue's usage divided by its weight. With a weight of 0 it sorts last.
pub(super) fn usage_by_weight(usage: f64, spec: &LocalQueueSpec) -> Option<f64> {
    Some(match local_queue_weight(spec).ok()? {
        0.0 => f64::INFINITY,
        weight => usage / weight,
    })
}

fn consumed(status: &AdmissionFairSharingStatus) -> BTreeMap<Name, f64> {
    let amounts = status.consumed_resources.iter();
    let amounts =
        amounts.filter_map(|(resource, text)| Some((resource.clone(), Quantity::try_from(text).ok()?.to_float())));
    amounts.filter(|(_, amount)| *amount > 0.0).collect()
}

fn last_update(status: &AdmissionFairSharingStatus) -> Option<Timestamp> {
    status.last_update.as_ref().and_then(Time::get)
}
