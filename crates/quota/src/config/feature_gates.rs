//! The feature gates that a Configuration, or Kueue's flag `--feature-gates`, sets.

use std::collections::BTreeMap;

use super::document;
use super::error::ConfigError;
use super::gate_table::{ALWAYS_OFF, ALWAYS_ON, FOLLOWED, VISIBILITY, WITHOUT_EFFECT};
use super::section::Section;

/// The gates that are set, whether or not to their defaults.
#[derive(Debug, Default)]
pub struct FeatureGates(BTreeMap<String, bool>);

impl FeatureGates {
    /// The gates of a Configuration file, whatever else it says.
    pub fn of_file(yaml: &str) -> Result<Self, ConfigError> {
        Self::take(&mut document::find(yaml)?)
    }

    pub(super) fn take(file: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self(file.take("featureGates")?.unwrap_or_default()))
    }

    /// Takes in one `Name=value` of Kueue's flag.
    pub fn set(&mut self, assignment: &str) -> Result<(), String> {
        let (gate, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        // These are the spellings that Go's `strconv.ParseBool` takes.
        let is_on = match value.trim() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(format!("{assignment} cannot be read as a feature gate that is true or false")),
        };
        self.0.insert(gate.trim().into(), is_on);
        Ok(())
    }

    /// Whether the visibility API may be served.
    pub fn allow_visibility(&self) -> bool {
        self.is_on(VISIBILITY)
    }

    /// The value of one of the gates that berth follows.
    pub(super) fn is_on(&self, gate: &str) -> bool {
        self.0.get(gate).copied().or_else(|| default_if_followed(gate)).unwrap_or(false)
    }

    /// Refuses the first gate that berth cannot follow.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let refused = self.0.iter().find_map(|(gate, is_on)| Some((gate, refusal(gate, *is_on)?)));
        refused.map_or(Ok(()), |(gate, problem)| {
            Err(ConfigError::Invalid { key: format!("featureGates.{gate}"), problem })
        })
    }

    /// A sentence for each of these gates of Kueue's that a berth-quota with the gates `own` would not follow.
    pub fn differences_from(&self, own: &Self) -> Vec<String> {
        let difference = |(gate, &is_on): (&String, &bool)| {
            let is_unlike = default_if_followed(gate).is_some() && own.is_on(gate) != is_on;
            let remedy = is_unlike.then(|| format!("set featureGates.{gate} to {is_on} in quota.config"));
            let why = refusal(gate, is_on).or(remedy)?;
            Some(format!("Kueue runs with the feature gate {gate}={is_on}, and berth would not: {why}"))
        };
        self.0.iter().filter_map(difference).collect()
    }
}

fn default_if_followed(gate: &str) -> Option<bool> {
    FOLLOWED.iter().find(|(name, _)| *name == gate).map(|(_, default)| *default)
}

/// Why berth cannot run with a gate at this value, if it cannot.
fn refusal(gate: &str, is_on: bool) -> Option<String> {
    if default_if_followed(gate).is_some() || WITHOUT_EFFECT.contains(&gate) {
        return None;
    }
    match (ALWAYS_ON.contains(&gate), ALWAYS_OFF.contains(&gate)) {
        (false, false) => Some("berth knows no such feature gate".into()),
        (fixed, _) => (fixed != is_on).then(|| format!("berth always behaves as if it were {fixed}")),
    }
}
