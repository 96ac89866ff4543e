use berth_api::Name;
use berth_api::meta::{Kind, KindInfo};

/// What to list and watch.
#[derive(Clone)]
pub struct Source {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: Name,
    pub field_selector: Option<String>,
    pub label_selector: Option<String>,
    /// An API version to read where the kind's own is not served.
    pub fallback: Option<&'static str>,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: Name::default(), field_selector: None, label_selector: None, fallback: None }
    }

    /// The same objects in the fallback version.
    pub(super) fn older(&self) -> Option<Self> {
        let kind = KindInfo::discovered(self.fallback?, self.kind.name, self.kind.plural);
        Some(Self { kind, fallback: None, ..self.clone() })
    }

    /// With the selectors and those of the `parameters` that are not empty.
    pub(super) fn path(&self, parameters: &[(&str, &str)]) -> String {
        let [labels, fields] = [&self.label_selector, &self.field_selector].map(|it| it.as_deref().unwrap_or(""));
        let selectors = [("labelSelector", labels), ("fieldSelector", fields)];
        let pairs = parameters.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        format!("{}?{query}", self.kind.collection_path(&self.namespace))
    }
}
