use berth_api::meta::{Metadata, Object, Undecodable, decode};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// An object from a list or watch, or the reason why it cannot be decoded. With a plain type, one bad object would fail
/// the whole list or watch.
#[derive(Clone, Debug)]
pub(crate) struct Decoded<W>(pub Result<W, Undecodable>);

impl<W: Object> Decoded<W> {
    pub(crate) fn metadata(&self) -> &Metadata {
        self.0.as_ref().map_or_else(|undecodable| &undecodable.metadata, W::metadata)
    }
}

impl<'de, W: Object> Deserialize<'de> for Decoded<W> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Decode directly where that cannot fail, since finding the end of the raw text costs as much as decoding it.
        Ok(Self(match W::FITS_ANY_OBJECT {
            true => Ok(W::deserialize(deserializer)?),
            false => decode(<&RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)?,
        }))
    }
}
