//! The section `metrics` of the Configuration file.

use serde_json::Value;

use super::error::ConfigError;
use super::feature_gates::FeatureGates;
use super::gate_table::CUSTOM_METRIC_LABELS;
use super::section::Section;
use crate::metrics_filter::MetricsSettings;

pub(super) fn read(
    section: &mut Section,
    gates: &FeatureGates,
    settings: &mut MetricsSettings,
) -> Result<(), ConfigError> {
    // This is the port of Kueue's own process.
    section.fields.remove("bindAddress");
    settings.has_resources = section.take("enableClusterQueueResources")?.unwrap_or(settings.has_resources);
    let custom_labels: Vec<Value> = section.take("customLabels")?.unwrap_or_default();
    if !custom_labels.is_empty() && gates.is_on(CUSTOM_METRIC_LABELS) {
        let problem =
            format!("berth adds no labels to its metrics. Remove the key, or the gate {CUSTOM_METRIC_LABELS}");
        return Err(section.invalid("customLabels", problem));
    }
    section.within("localQueueMetrics", |section| {
        let selector = section.selector("localQueueSelector")?.unwrap_or_default();
        settings.local_queues = section.take::<bool>("enable")?.unwrap_or(false).then_some(selector);
        Ok(())
    })
}
