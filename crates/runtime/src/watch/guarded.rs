use std::borrow::Cow;

use berth_api::meta::{Metadata, Object, Undecodable, decode};
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Decodes to an error of its own, where a plain type would fail its whole page or be skipped by the watch.
#[derive(Clone, Debug)]
pub(crate) struct Guarded<W> {
    /// Holds the one field that kube reads.
    version: ObjectMeta,
    pub parsed: Result<W, Undecodable>,
}

impl<W: Object> Guarded<W> {
    pub(super) fn metadata(&self) -> &Metadata {
        self.parsed.as_ref().map_or_else(|undecodable| &undecodable.metadata, W::metadata)
    }
}

impl<'de, W: Object> Deserialize<'de> for Guarded<W> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Finding the end of the text costs as much as decoding it.
        let parsed = match W::FITS_ANY_OBJECT {
            true => Ok(W::deserialize(deserializer)?),
            false => decode(<&RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)?,
        };
        let mut guarded = Self { version: ObjectMeta::default(), parsed };
        guarded.version.resource_version = Some(guarded.metadata().resource_version.to_string());
        Ok(guarded)
    }
}

impl<W> Resource for Guarded<W> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.version
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.version
    }
}
