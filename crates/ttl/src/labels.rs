use berth_api::meta::Labels;

/// An object's labels, packed into one allocation to save memory. Keys and values alternate, each ended by a NUL, which
/// no label can contain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PackedLabels(Box<str>);

impl From<&Labels> for PackedLabels {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().flat_map(|(key, value)| [key, "\0", value, "\0"]).collect())
    }
}

impl PackedLabels {
    pub(crate) fn get(&self, wanted: &str) -> Option<&str> {
        let mut parts = self.0.split('\0');
        std::iter::from_fn(|| parts.next().zip(parts.next())).find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }
}
