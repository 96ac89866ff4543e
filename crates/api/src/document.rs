//! An object of any kind, whose spec and status are parsed only on demand.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::meta::{Metadata, Object};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Document {
    pub metadata: Metadata,
    spec: Section,
    status: Section,
}

impl Object for Document {
    const FITS_ANY_OBJECT: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Document {
    /// The field at a path such as `.status.state.phase`. An absent or null field is `None`, and one of another type is
    /// an error.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, String> {
        let mut steps = path.split('.').skip(1);
        let found = match steps.next() {
            Some("spec") => self.spec.get(steps),
            Some("status") => self.status.get(steps),
            _ => Ok(None),
        };
        found.map_err(|error| format!("{path}: {}", error.to_string().split(" at line ").next().unwrap_or_default()))
    }

    /// Like [`Self::get`], with the type's default for an absent field.
    pub fn or_default<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T, String> {
        Ok(self.get(path)?.unwrap_or_default())
    }
}

/// A spec or status, split into its top-level fields when it is decoded, so that finding one does not scan a pod
/// template again.
#[derive(Clone, Debug, Default)]
enum Section {
    #[default]
    Absent,
    Fields(BTreeMap<String, Box<RawValue>>),
    NoObject,
}

impl Section {
    fn get<'a, T: DeserializeOwned>(&self, mut steps: impl Iterator<Item = &'a str>) -> serde_json::Result<Option<T>> {
        let fields = match self {
            Self::Absent => return Ok(None),
            Self::Fields(fields) => fields,
            Self::NoObject => return Err(Error::custom("invalid type: expected a map")),
        };
        let Some(first) = steps.next() else {
            let fields = fields.iter().map(|(name, value)| (name.as_str(), &**value));
            return T::deserialize(MapDeserializer::new(fields)).map(Some);
        };
        let mut found = fields.get(first).map(|value| &**value);
        for step in steps {
            let Some(parent) = found else { break };
            found = Option::<BTreeMap<String, &RawValue>>::deserialize(parent)?.and_then(|mut it| it.remove(step));
        }
        found.map_or(Ok(None), Option::deserialize)
    }
}

impl<'de> Deserialize<'de> for Section {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! no_objects {
    ($($visit:ident: $scalar:ty),+) => {$(
        fn $visit<E>(self, _: $scalar) -> Result<Section, E> {
            Ok(Section::NoObject)
        }
    )+};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Section;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Section, E> {
        Ok(Section::Absent)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Section, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(fields)).map(Section::Fields)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Section, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Section::NoObject)
    }

    no_objects!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_spec(spec: &str) -> Document {
        serde_json::from_str(&format!(r#"{{"spec": {spec}, "status": {{"count": 1}}}}"#)).unwrap()
    }

    #[test]
    fn fields_are_found_at_any_depth_and_null_is_absent() {
        let document = with_spec(r#"{"a": {"b": {"c": 3}, "none": null}, "none": null}"#);
        assert_eq!(document.get(".spec.a.b.c"), Ok(Some(3)));
        assert_eq!(document.get(".status"), Ok(Some(BTreeMap::from([("count".to_owned(), 1)]))));
        for path in [".spec.none", ".spec.none.c", ".spec.a.none", ".spec.a.none.c", ".spec.other.c", ".other"] {
            assert_eq!(document.get::<u8>(path), Ok(None), "{path}");
        }
        assert_eq!(with_spec("null").get::<u8>(".spec.a"), Ok(None));
        let error = document.get::<u8>(".spec.a.b.c.d").unwrap_err();
        assert_eq!(error, ".spec.a.b.c.d: invalid type: integer `3`, expected a map");
    }

    #[test]
    fn any_spec_is_read_and_fails_only_those_who_look_into_it() {
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        for spec in ["true", "1", "-1", "1.5", r#""a\n""#, "[{}]", &deep, &format!(r#"{{"a": {deep}}}"#)] {
            let document = with_spec(spec);
            assert_eq!(document.get(".status.count"), Ok(Some(1)));
            assert!(document.get::<u8>(".spec.a").unwrap_err().starts_with(".spec.a: invalid type"), "{spec}");
        }
    }
}
