//! The types that all kinds share: kind descriptors, metadata, keys, references and conditions.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Name, Time};

/// One API version of one kind of object. It is a static reference, so that each record can carry it cheaply.
pub type Kind = &'static KindInfo;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct KindInfo {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Scope {
    Namespaced,
    Cluster,
}

impl Ord for KindInfo {
    fn cmp(&self, other: &Self) -> Ordering {
        let fields = |it: &Self| (it.api_version, it.name, it.plural, it.scope);
        if std::ptr::eq(self, other) { Ordering::Equal } else { fields(self).cmp(&fields(other)) }
    }
}

impl PartialOrd for KindInfo {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl KindInfo {
    pub const fn namespaced(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural, scope: Scope::Namespaced }
    }

    pub const fn cluster_scoped(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural, scope: Scope::Cluster }
    }

    /// The descriptor of a namespaced kind that is known only at run time. Each distinct one is leaked, and reused
    /// until the program ends.
    pub fn discovered(api_version: &str, name: &str, plural: &str) -> Kind {
        static KNOWN: Mutex<Vec<Kind>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known
            .iter()
            .copied()
            .find(|it| (it.api_version, it.name, it.plural) == (api_version, name, plural))
            .unwrap_or_else(|| {
                let [api_version, name, plural] = [api_version, name, plural].map(|text| &*text.to_owned().leak());
                let kind = &*Box::leak(Box::new(Self::namespaced(api_version, name, plural)));
                known.push(kind);
                kind
            })
    }

    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &'static str {
        self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version)
    }

    /// The kind's `plural.group` name, which is the name of its CRD and kubectl's full name for it.
    pub fn definition_name(&self) -> String {
        format!("{}.{}", self.plural, self.group()).trim_end_matches('.').to_owned()
    }

    /// The URL path of the objects in `namespace`, or of all objects if that is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        match namespace {
            "" => format!("/{root}/{}/{}", self.api_version, self.plural),
            _ => format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version, self.plural),
        }
    }

    pub fn object_path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection_path(&key.namespace), key.name)
    }
}

/// A wire type that can be watched.
pub trait Object: DeserializeOwned + Clone + fmt::Debug + Send + 'static {
    /// Whether every stored object decodes as this type, so that it is never [`Undecodable`].
    const FITS_ANY_OBJECT: bool = false;

    fn metadata(&self) -> &Metadata;
}

macro_rules! objects {
    ($($wire:ty),+) => {$(
        impl $crate::meta::Object for $wire {
            fn metadata(&self) -> &$crate::meta::Metadata {
                &self.metadata
            }
        }
    )+};
}
pub(crate) use objects;

/// Any object, read for its metadata alone.
#[derive(Clone, Debug, Deserialize)]
pub struct MetadataOnly {
    pub metadata: Metadata,
}
objects!(MetadataOnly);

/// Decodes a stored object. The inner error is for an object that does not fit `W`, and the outer one for text that
/// lacks even valid metadata.
pub fn decode<W: DeserializeOwned>(text: &str) -> serde_json::Result<Result<W, Undecodable>> {
    serde_json::from_str(text).map(Ok).or_else(|error| {
        let MetadataOnly { metadata } = serde_json::from_str(text)?;
        Ok(Err(Undecodable { metadata: Box::new(metadata), error: error.to_string(), text: text.into() }))
    })
}

/// An object that does not fit its wire type.
#[derive(Clone, Debug)]
pub struct Undecodable {
    pub metadata: Box<Metadata>,
    pub error: String,
    /// The whole object, for a reader that must salvage a part of it.
    pub text: Arc<str>,
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Arc<str>,
    pub namespace: Name,
    pub uid: Arc<str>,
    pub resource_version: Arc<str>,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: i64,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<Name>,
    pub owner_references: Vec<OwnerReference>,
    #[serde(deserialize_with = "crate::scalar::null_as_default")]
    pub managed_fields: Box<[ManagedFields]>,
}

/// One entry of `managedFields`. Only the manager's name is read, and not the fields that it owns.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ManagedFields {
    pub manager: Name,
}

impl Metadata {
    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn revision(&self) -> Revision {
        Revision { key: self.key(), uid: self.uid.clone(), version: self.resource_version.clone() }
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// The namespace and name of an object. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object. It allocates nothing.
    pub fn clusterwide(name: &Name) -> Self {
        Self { namespace: Name::default(), name: name.clone().into() }
    }
}

pub fn in_namespace<'a, T>(all: &'a BTreeMap<Key, T>, namespace: &'a Name) -> impl Iterator<Item = (&'a Key, &'a T)> {
    let first = Key { namespace: namespace.clone(), name: Arc::default() };
    all.range(first..).take_while(move |(key, _)| key.namespace == *namespace)
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(formatter, "{}", self.name),
            namespace => write!(formatter, "{namespace}/{}", self.name),
        }
    }
}

/// One stored version of one object. Its UID and resourceVersion become the preconditions of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: Name,
    pub kind: Name,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

/// A reference to an object of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ObjectReference {
    pub api_version: Name,
    pub kind: Name,
    #[serde(skip_serializing_if = "Name::is_unset")]
    pub namespace: Name,
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: Arc<str>,
}

impl ObjectReference {
    pub fn to(kind: Kind, revision: &Revision) -> Self {
        Self::by_key(kind, &revision.key, &revision.uid)
    }

    pub fn by_key(kind: Kind, key: &Key, uid: &Arc<str>) -> Self {
        Self {
            api_version: kind.api_version.into(),
            kind: kind.name.into(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            uid: uid.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    #[schemars(length(max = 32768))]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

/// One requirement of a label selector or node selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(default, deserialize_with = "crate::scalar::null_as_default")]
    pub values: Vec<String>,
}
