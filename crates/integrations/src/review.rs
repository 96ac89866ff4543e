//! What the webhook's rule for one family of kinds is given, and what it may change.
//!
//! A rule is a function `fn(&Review, &mut Edits) -> Result<(), String>`, whose error is the message of a denial.

use berth_api::Document;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Kind, Metadata};
use serde::Deserialize;
use serde_json::Value;

use crate::settings::JobSettings;

/// A new or changed object in a managed namespace, of a kind that this program queues.
#[derive(Clone, Copy)]
pub(crate) struct Review<'a> {
    pub kind: Kind,
    pub settings: &'a JobSettings,
    /// The object as it was submitted, with the label of the default LocalQueue if it is to get that.
    pub new: &'a Version,
    /// The stored object. `None` for a creation.
    pub old: Option<&'a Version>,
    /// Whether the request was made by berth-quota's own user.
    pub is_from_berth: bool,
    /// Whether Kueue holds its Lease, and so admits in berth's place. A rule then makes its edits and denies nothing.
    pub is_standing_down: bool,
    /// Whether a validating webhook asks, which cannot edit. The request is then denied if the rule makes an edit.
    pub is_final: bool,
}

/// The object before or after the change.
#[derive(Clone)]
pub(crate) struct Version {
    pub object: Value,
    pub document: Document,
}

/// The object as it is to be stored, and what its author is to be told.
pub(crate) struct Edits {
    /// It starts as [`Review::new`]. The answer's patch is made from what differs in the end.
    pub object: Value,
    pub warnings: Vec<String>,
}

impl Review<'_> {
    /// Whether the object names a queue, did so before the change, or needs no label to be queued.
    pub(crate) fn is_queued(&self) -> bool {
        self.settings.manages_unlabelled_jobs
            || self.new.queue().is_some()
            || self.old.and_then(Version::queue).is_some()
    }
}

impl Version {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let read = || Ok(Self { object: serde_json::from_str(text)?, document: serde_json::from_str(text)? });
        read().map_err(|error: serde_json::Error| error.to_string())
    }

    /// The same version with other metadata.
    pub(crate) fn with_metadata_of(&self, object: Value) -> Result<Self, String> {
        let mut document = self.document.clone();
        document.metadata = Metadata::deserialize(&object["metadata"]).map_err(|error| error.to_string())?;
        document.metadata.namespace = self.metadata().namespace.clone();
        Ok(Self { object, document })
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.document.metadata
    }

    /// The value of a label, unless it is empty.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.metadata().labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of an annotation, unless it is empty.
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of a key that Kueue reads from the annotations, or else from the labels.
    pub(crate) fn annotation_or_label(&self, key: &str) -> Option<&str> {
        self.annotation(key).or(self.label(key))
    }

    pub(crate) fn queue(&self) -> Option<&str> {
        self.label(QUEUE_NAME_LABEL)
    }
}
