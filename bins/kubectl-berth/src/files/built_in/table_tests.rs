//! Derives `types.json` from k8s-openapi, by recording what its types ask of a deserializer.
//!
//! `UPDATE_SNAPSHOTS=1` rewrites the file, and fails.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::{batch, core, node, scheduling};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};

use super::{STRUCTS, check_scalar};

type Structs = BTreeMap<&'static str, BTreeMap<&'static str, String>>;

/// A deserializer that makes up a value with every field set, and writes down the type that it was asked for.
struct Recorder<'a> {
    structs: &'a mut Structs,
    type_name: &'a mut String,
}

/// Defines the methods of `Recorder` for scalars.
macro_rules! scalars {
    ($($method:ident: $name:literal, $visit:ident($example:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.type_name.push_str($name);
            visitor.$visit($example)
        }
    )*};
}

/// Defines the methods of `Recorder` for types that `check_scalar` would have to learn first.
macro_rules! unsupported {
    ($($method:ident($($parameter:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $parameter,)* _: V) -> Result<V::Value, Error> {
            Err(serde::de::Error::custom(concat!("the table has no notation for ", stringify!($method))))
        }
    )*};
}

impl<'de> Deserializer<'de> for Recorder<'_> {
    type Error = Error;

    scalars! {
        deserialize_string: "string", visit_str("");
        deserialize_bool: "bool", visit_bool(false);
        deserialize_i32: "int32", visit_i32(0);
        deserialize_i64: "int64", visit_i64(0);
        deserialize_any: "IntOrString", visit_i32(0);
    }

    unsupported! {
        deserialize_i8() deserialize_i16() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_f32() deserialize_f64() deserialize_char() deserialize_str() deserialize_bytes()
        deserialize_byte_buf() deserialize_unit() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(&'static str) deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize)
        deserialize_enum(&'static str, &'static [&'static str])
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        // The other wrappers, such as FieldsV1, hold any JSON, so they must take an object.
        let (type_name, example) = match name {
            "Quantity" => (name, json!("1")),
            "Time" => (name, json!("2026-01-01T00:00:00Z")),
            _ => ("any", json!({"any": []})),
        };
        self.type_name.push_str(type_name);
        visitor.visit_newtype_struct(example).map_err(serde::de::Error::custom)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.type_name.push_str("[]");
        visitor.visit_seq(OneMember(Some(self)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.type_name.push_str("map[string]");
        visitor.visit_map(OneMember(Some(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.type_name.push_str(name);
        // A kind refuses any value of these but its own.
        let (fixed, remaining): (Vec<_>, Vec<_>) = fields.iter().partition(|it| ["apiVersion", "kind"].contains(it));
        let mut types = fixed.into_iter().map(|field| (field, "string".to_owned())).collect();
        let value = visitor.visit_map(EveryField { structs: self.structs, types: &mut types, remaining })?;
        assert_eq!(*self.structs.entry(name).or_insert(types.clone()), types, "two structs are named {name}");
        Ok(value)
    }
}

/// A list or a map with one member.
struct OneMember<'a>(Option<Recorder<'a>>);

impl<'de> SeqAccess<'de> for OneMember<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.take().map(|recorder| seed.deserialize(recorder)).transpose()
    }
}

impl<'de> MapAccess<'de> for OneMember<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.as_ref().map(|_| seed.deserialize(StrDeserializer::new("key"))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0.take().unwrap())
    }
}

/// The fields of one struct.
struct EveryField<'a> {
    structs: &'a mut Structs,
    types: &'a mut BTreeMap<&'static str, String>,
    remaining: Vec<&'static str>,
}

impl<'de> MapAccess<'de> for EveryField<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.remaining.last().map(|field| seed.deserialize(StrDeserializer::new(field))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let type_name = self.types.entry(self.remaining.pop().unwrap()).or_default();
        seed.deserialize(Recorder { structs: self.structs, type_name })
    }
}

fn record<'de, T: Deserialize<'de>>(structs: &mut Structs) {
    T::deserialize(Recorder { structs, type_name: &mut String::new() }).unwrap();
}

#[test]
fn the_table_has_the_fields_and_types_of_k8s_openapi() {
    let mut structs = Structs::new();
    record::<batch::v1::Job>(&mut structs);
    record::<batch::v1::JobTemplateSpec>(&mut structs);
    record::<core::v1::LimitRange>(&mut structs);
    record::<node::v1::RuntimeClass>(&mut structs);
    record::<scheduling::v1::PriorityClass>(&mut structs);
    let derived = serde_json::to_string_pretty(&structs).unwrap() + "\n";
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/files/built_in/types.json"), &derived).unwrap();
    }
    assert!(derived == include_str!("types.json"), "types.json is out of date; run this with UPDATE_SNAPSHOTS=1");
}

#[test]
fn every_type_that_the_table_names_is_a_scalar_or_in_the_table() {
    let structs = STRUCTS.as_object().unwrap();
    for field_type in structs.values().flat_map(|fields| fields.as_object().unwrap().values()) {
        let name = field_type.as_str().unwrap().rsplit(']').next().unwrap();
        assert_ne!(structs.contains_key(name), check_scalar(&Value::Null, name).is_some(), "{name}");
    }
}
