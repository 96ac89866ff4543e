use std::borrow::Cow;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// A timestamp, kept as it was written. It is parsed on use, so that an invalid one does not make its object
/// undecodable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time(Box<str>);

/// The Unix time of `0001-01-01T00:00:00Z`, which Go programs write and read as "no time".
const GO_ZERO_TIME: i64 = -62_135_596_800;

impl Time {
    /// The instant, or `None` if the text is not a time or is Go's zero time.
    pub fn get(&self) -> Option<Timestamp> {
        self.0.parse().ok().filter(|_| !self.is_zero())
    }

    pub fn is_zero(&self) -> bool {
        self.0.parse::<Timestamp>().is_ok_and(|time| time.as_second() == GO_ZERO_TIME)
    }
}

impl From<Timestamp> for Time {
    /// Truncates to whole seconds, as the API server does.
    fn from(time: Timestamp) -> Self {
        Self(format!("{time:.0}").into())
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// The pattern of a quantity after its sign.
pub(crate) const UNSIGNED_QUANTITY: &str = r"([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?";

/// A quantity as it was written, whether as a string or a number. `berth-core` parses it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuantityText {
    text: String,
    /// Whether it was written as a JSON number. It is written back in the same form, or a rule that makes the field
    /// immutable would see a change.
    is_number: bool,
}

impl QuantityText {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<String> for QuantityText {
    fn from(text: String) -> Self {
        Self { text, is_number: false }
    }
}

impl<'de> Deserialize<'de> for QuantityText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Value::deserialize(deserializer)? {
            Value::String(text) => text.into(),
            other => Self { text: other.to_string(), is_number: other.is_number() },
        })
    }
}

impl Serialize for QuantityText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.text.parse::<serde_json::Number>() {
            Ok(number) if self.is_number => number.serialize(serializer),
            _ => serializer.serialize_str(&self.text),
        }
    }
}

impl JsonSchema for QuantityText {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": format!("^[+-]?{UNSIGNED_QUANTITY}$"),
        })
    }
}

/// Reads `null` as absent. The API server leaves nulls in the parts of an object that have no schema.
pub(crate) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_in_whole_seconds_rounded_down() {
        let time: Timestamp = "2026-01-01T12:00:00.999Z".parse().unwrap();
        assert_eq!(&*Time::from(time).0, "2026-01-01T12:00:00Z");
    }

    #[test]
    fn zero_and_unreadable_times_are_no_instant() {
        for text in ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "yesterday", ""] {
            assert_eq!(Time(text.into()).get(), None, "{text}");
        }
        assert_eq!(Time("1970-01-01T02:00:05+02:00".into()).get(), Timestamp::from_second(5).ok());
    }
}
