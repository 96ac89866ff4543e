//! The hash that names a pod's role in its group.
//!
//! It must equal Kueue's, or a pod that replaces another after a hand-over has a role that its Workload lacks. Kueue
//! hashes JSON in which the keys of maps are sorted, and the fields of API types are in the order of their Go structs.

use std::collections::BTreeMap;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Which fields of a value are hashed, and in what order. The shape of a list is that of its items.
enum Shape {
    /// All of it, with the keys of a map sorted.
    Whole,
    /// These fields, where present.
    Struct(&'static [(&'static str, Shape)]),
    /// These fields, with `null` for one that is absent.
    Fixed(&'static [(&'static str, Shape)]),
}
use Shape::{Fixed, Struct, Whole};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const REQUIREMENT: Shape = Struct(&[("key", Whole), ("operator", Whole), ("values", Whole)]);
const SELECTOR: Shape = Struct(&[("matchLabels", Whole), ("matchExpressions", REQUIREMENT)]);
const NODE_TERM: Shape = Struct(&[("matchExpressions", REQUIREMENT), ("matchFields", REQUIREMENT)]);
const NODE_AFFINITY: Shape = Struct(&[
    (REQUIRED, Struct(&[("nodeSelectorTerms", NODE_TERM)])),
    (PREFERRED, Struct(&[("weight", Whole), ("preference", NODE_TERM)])),
]);
const POD_TERM: Shape = Struct(&[
    ("labelSelector", SELECTOR),
    ("namespaces", Whole),
    ("topologyKey", Whole),
    ("namespaceSelector", SELECTOR),
    ("matchLabelKeys", Whole),
    ("mismatchLabelKeys", Whole),
]);
const POD_AFFINITY: Shape =
    Struct(&[(REQUIRED, POD_TERM), (PREFERRED, Struct(&[("weight", Whole), ("podAffinityTerm", POD_TERM)]))]);
const AFFINITY: Shape =
    Struct(&[("nodeAffinity", NODE_AFFINITY), ("podAffinity", POD_AFFINITY), ("podAntiAffinity", POD_AFFINITY)]);
const PORT: Shape =
    Struct(&[("name", Whole), ("hostPort", Whole), ("containerPort", Whole), ("protocol", Whole), ("hostIP", Whole)]);
const CONTAINER: Shape = Fixed(&[("ports", PORT), ("resources", Fixed(&[("requests", Whole)]))]);
const CLAIM: Shape = Struct(&[("name", Whole), ("resourceClaimName", Whole), ("resourceClaimTemplateName", Whole)]);
const TOLERATION: Shape =
    Struct(&[("key", Whole), ("operator", Whole), ("value", Whole), ("effect", Whole), ("tolerationSeconds", Whole)]);
const SPREAD: Shape = Struct(&[
    ("maxSkew", Whole),
    ("topologyKey", Whole),
    ("whenUnsatisfiable", Whole),
    ("labelSelector", SELECTOR),
    ("minDomains", Whole),
    ("nodeAffinityPolicy", Whole),
    ("nodeTaintsPolicy", Whole),
    ("matchLabelKeys", Whole),
]);
const SPEC: [(&str, Shape); 10] = [
    ("affinity", AFFINITY),
    ("containers", CONTAINER),
    ("initContainers", CONTAINER),
    ("nodeSelector", Whole),
    ("overhead", Whole),
    ("priority", Whole),
    ("resourceClaims", CLAIM),
    ("runtimeClassName", Whole),
    ("tolerations", TOLERATION),
    ("topologySpreadConstraints", SPREAD),
];

/// The role hash of a pod's spec as the API server encodes it: with its defaults, and with canonical quantities.
pub(super) fn role_hash(spec: &Value) -> String {
    let mut fields: BTreeMap<_, _> = SPEC.iter().map(|(name, shape)| (*name, text(&spec[name], shape))).collect();
    if spec["resources"].is_object() {
        fields.insert("resources", text(&spec["resources"]["requests"], &Whole));
    }
    // Go escapes these for the sake of HTML.
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    let hashed = ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(braced([("spec", braced(fields))]), escape);
    Sha256::digest(hashed).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

fn text(value: &Value, shape: &Shape) -> String {
    match (value, shape) {
        (Value::Array(items), _) => {
            format!("[{}]", items.iter().map(|it| text(it, shape)).collect::<Vec<_>>().join(","))
        }
        (Value::Object(map), Whole) => {
            braced(map.iter().map(|(key, value)| (key.as_str(), text(value, shape))).collect::<BTreeMap<_, _>>())
        }
        (Value::Object(map), Struct(fields)) => {
            braced(fields.iter().filter_map(|(name, shape)| Some((*name, text(map.get(*name)?, shape)))))
        }
        (Value::Object(_), Fixed(fields)) => {
            braced(fields.iter().map(|(name, shape)| (*name, text(&value[name], shape))))
        }
        _ => value.to_string(),
    }
}

fn braced<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields: Vec<_> = fields.into_iter().map(|(name, text)| format!("{}:{text}", Value::from(name))).collect();
    format!("{{{}}}", fields.join(","))
}
