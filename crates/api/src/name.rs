use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use foldhash::HashSet;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

/// An interned string, for names that many objects repeat, such as a namespace, queue or resource. Equal names share
/// one allocation.
///
/// The double `Arc` makes it a thin pointer, half the size of `Arc<str>`, which matters because each Workload has a
/// dozen names.
#[derive(Clone, Eq, Serialize)]
pub struct Name(Arc<Arc<str>>);

#[derive(Default)]
struct InternPool {
    names: HashSet<Name>,
    sweep_at: usize,
}

static POOL: LazyLock<Mutex<InternPool>> = LazyLock::new(Mutex::default);

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = pool.names.get(text) {
            return known.clone();
        }
        // Drop unused names, since namespaces come and go. Sweeping each time the pool doubles keeps the cost per name
        // constant.
        if pool.names.len() >= pool.sweep_at {
            pool.names.retain(|name| Arc::strong_count(&name.0) > 1);
            pool.sweep_at = 2 * pool.names.len() + 256;
        }
        let name = Self(Arc::new(text.into()));
        pool.names.insert(name.clone());
        name
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A name hashes as its text, so that maps can be searched with a `&str`.
impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl From<Name> for Arc<str> {
    fn from(name: Name) -> Self {
        Self::clone(&name.0)
    }
}

impl Default for Name {
    fn default() -> Self {
        static EMPTY: LazyLock<Name> = LazyLock::new(|| "".into());
        EMPTY.clone()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, formatter)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(String::deserialize(deserializer)?.as_str()))
    }
}

impl JsonSchema for Name {
    fn schema_name() -> Cow<'static, str> {
        "Name".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_use_stay_shared_and_others_are_forgotten() {
        let kept = Name::from("team-a");
        for index in 0..100_000 {
            let _ = Name::from(format!("gone-{index}").as_str());
        }
        assert!(Arc::ptr_eq(&kept.0, &Name::from("team-a").0));
        assert!(POOL.lock().unwrap().names.len() < 1000);
    }
}
