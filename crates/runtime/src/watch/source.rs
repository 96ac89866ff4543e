use berth_api::Name;
use berth_api::meta::{Kind, KindInfo};

/// The objects to list and watch: a kind, a namespace and selectors.
#[derive(Clone)]
pub struct Source {
    pub kind: Kind,
    /// The namespace, or empty for all.
    pub namespace: Name,
    pub field_selector: Option<String>,
    pub label_selector: Option<String>,
    /// An older API version to read if the kind's own is not served.
    pub fallback: Option<&'static str>,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: Name::default(), field_selector: None, label_selector: None, fallback: None }
    }

    /// The objects of one name. RBAC can limit such a watch to that name.
    pub fn named(kind: Kind, name: &str) -> Self {
        Self { field_selector: Some(format!("metadata.name={name}")), ..Self::all(kind) }
    }

    /// The same source in its fallback API version, if it has one.
    pub(super) fn older(&self) -> Option<Self> {
        let kind = KindInfo::discovered(self.fallback?, self.kind.name, self.kind.plural);
        Some(Self { kind, fallback: None, ..self.clone() })
    }

    /// The request path, with the selectors and the non-empty `parameters` as its query.
    pub(super) fn path(&self, parameters: &[(&str, &str)]) -> String {
        let [labels, fields] = [&self.label_selector, &self.field_selector].map(|it| it.as_deref().unwrap_or(""));
        let selectors = [("labelSelector", labels), ("fieldSelector", fields)];
        let pairs = parameters.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        format!("{}?{query}", self.kind.collection_path(&self.namespace))
    }
}
