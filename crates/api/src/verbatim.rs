use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::meta::{Metadata, MetadataOnly, Undecodable, objects};

/// An object of any kind, kept whole as JSON text.
#[derive(Clone, Debug)]
pub struct Verbatim {
    pub metadata: Metadata,
    pub text: Arc<str>,
}
objects!(Verbatim);

impl Verbatim {
    pub fn new(text: &str) -> serde_json::Result<Self> {
        Ok(Self { metadata: serde_json::from_str::<MetadataOnly>(text)?.metadata, text: text.into() })
    }

    pub fn read<W: DeserializeOwned>(&self) -> Result<W, Undecodable> {
        let undecodable =
            |error: String| Undecodable { metadata: Box::new(self.metadata.clone()), error, text: self.text.clone() };
        serde_json::from_str(&self.text).map_err(|error| undecodable(error.to_string()))
    }
}

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(<&RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}
