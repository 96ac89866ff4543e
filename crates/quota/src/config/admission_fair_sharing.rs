//! The section `admissionFairSharing` of the Configuration file.

use std::collections::BTreeMap;

use berth_admission::AdmissionFairSharing;
use berth_api::Name;
use jiff::SignedDuration;

use super::error::ConfigError;
use super::section::Section;

const DEFAULT_SAMPLING_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// The shortest sampling interval. A shorter one would keep the controller from doing anything else.
const SHORTEST_SAMPLING_INTERVAL: SignedDuration = SignedDuration::from_millis(100);

pub(super) fn read(section: &mut Section) -> Result<AdmissionFairSharing, ConfigError> {
    let half_life = section.duration("usageHalfLifeTime")?.unwrap_or_default();
    let interval = section.duration("usageSamplingInterval")?.filter(|time| !time.is_zero());
    let sampling_interval = interval.unwrap_or(DEFAULT_SAMPLING_INTERVAL).max(SHORTEST_SAMPLING_INTERVAL);
    let resource_weights: BTreeMap<Name, f64> = section.take("resourceWeights")?.unwrap_or_default();
    match resource_weights.iter().find(|(_, weight)| **weight < 0.0) {
        Some((resource, _)) => Err(section.invalid(&format!("resourceWeights.{resource}"), "must not be negative")),
        None => Ok(AdmissionFairSharing { half_life, sampling_interval, resource_weights }),
    }
}
