//! The section `resources` of the Configuration file.

use berth_admission::AdmissionSettings;

use super::error::ConfigError;
use super::section::Section;

pub(super) fn read(section: &mut Section, settings: &mut AdmissionSettings) -> Result<(), ConfigError> {
    settings.excluded_prefixes = section.take("excludeResourcePrefixes")?.unwrap_or_default();
    match section.take::<String>("quotaCheckStrategy")?.as_deref() {
        None | Some("BlockUndeclared") => Ok(()),
        Some(other) => Err(ConfigError::Unsupported(format!("resources.quotaCheckStrategy: {other}"))),
    }
}
