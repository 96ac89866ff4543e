//! An object of any kind, whose spec and status are parsed only where someone looks.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::meta::{Metadata, objects};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Document {
    pub metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}
objects!(Document);

impl Document {
    /// The field at a path such as `.status.state.phase`. Absent and null are `None`; another type is an error.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, String> {
        let mut steps = path.split('.').skip(1);
        let mut found = match steps.next() {
            Some("spec") => self.spec.as_deref(),
            Some("status") => self.status.as_deref(),
            _ => None,
        };
        let unreadable = |error: serde_json::Error| {
            format!("{path}: {}", error.to_string().split(" at line ").next().unwrap_or_default())
        };
        for step in steps {
            let Some(parent) = found else { break };
            let mut fields: HashMap<String, Option<&RawValue>> =
                serde_json::from_str(parent.get()).map_err(unreadable)?;
            found = fields.remove(step).flatten();
        }
        found.map(|field| serde_json::from_str(field.get()).map_err(unreadable)).transpose()
    }

    /// As [`Self::get`], with the type's default for what is absent.
    pub fn or_default<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T, String> {
        Ok(self.get(path)?.unwrap_or_default())
    }
}
