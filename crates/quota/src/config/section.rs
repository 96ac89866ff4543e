//! One mapping of the Configuration file.

use berth_api::meta::LabelSelector;
use berth_core::{duration, selector};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ConfigError;

/// A mapping from which keys are taken as they are understood, so that those left over can be named.
pub(super) struct Section {
    pub path: String,
    pub fields: Map<String, Value>,
}

impl Section {
    pub(super) fn take<T: for<'de> Deserialize<'de>>(&mut self, key: &str) -> Result<Option<T>, ConfigError> {
        serde_json::from_value(self.fields.remove(key).unwrap_or_default()).map_err(|error| self.invalid(key, error))
    }

    pub(super) fn duration(&mut self, key: &str) -> Result<Option<SignedDuration>, ConfigError> {
        self.take::<String>(key)?
            .map(|text| duration::parse(&text).map_err(|error| self.invalid(key, error)))
            .transpose()
    }

    pub(super) fn selector(&mut self, key: &str) -> Result<Option<LabelSelector>, ConfigError> {
        let mut read = None;
        self.within(key, |section| {
            read = Some(LabelSelector {
                match_labels: section.take("matchLabels")?.unwrap_or_default(),
                match_expressions: section.take("matchExpressions")?.unwrap_or_default(),
            });
            Ok(())
        })?;
        read.iter().try_for_each(selector::validate).map_err(|problem| self.invalid(key, problem))?;
        Ok(read)
    }

    /// Takes a nested mapping, if it is there, and calls `read` on it. A key that `read` leaves over is an error.
    pub(super) fn within(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self) -> Result<(), ConfigError>,
    ) -> Result<(), ConfigError> {
        let Some(fields) = self.take(key)? else { return Ok(()) };
        let mut section = Self { path: format!("{}{key}.", self.path), fields };
        read(&mut section)?;
        section.finish()
    }

    /// Fails on the first key that is left over, unless its value is null or an empty list.
    pub(super) fn finish(self) -> Result<(), ConfigError> {
        let asks = |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
        match self.fields.iter().find(|(_, value)| asks(value)) {
            Some((key, _)) => Err(ConfigError::Unsupported(format!("{}{key}", self.path))),
            None => Ok(()),
        }
    }

    pub(super) fn invalid(&self, key: &str, problem: impl ToString) -> ConfigError {
        ConfigError::Invalid { key: format!("{}{key}", self.path), problem: problem.to_string() }
    }
}
