//! Conversion of a pod set's `topologyAssignment`. v1beta1 lists the domains, and v1beta2 packs them into slices, level
//! by level. All packings mean the same, so the original one is not preserved.

use serde_json::{Map, Value, json};

use super::Version;
use crate::review::WEIGHT_OF_A_MAP;

const MAX_DOMAINS_PER_SLICE: usize = 100_000;

pub(super) fn translate(placement: &mut Map<String, Value>, to: Version) {
    let (present, wanted) = if to == Version::V1beta2 { ("domains", "slices") } else { ("slices", "domains") };
    let Some(Value::Array(items)) = placement.remove(present) else { return };
    let translated = match to {
        Version::V1beta2 => items.chunks(MAX_DOMAINS_PER_SLICE).map(pack).collect(),
        Version::V1beta1 => items.iter().flat_map(unpack).collect(),
    };
    placement.insert(wanted.into(), translated);
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// An estimate of how many JSON values a Workload's topology assignments expand to, with every level of every domain
/// written out.
pub(super) fn weight(workload: &Value) -> usize {
    let of_slice = |slice: &Value| {
        let text = |level: &Value| {
            let shared = [&level["universal"], &level["individual"]["prefix"], &level["individual"]["suffix"]];
            1 + shared.into_iter().filter_map(Value::as_str).map(str::len).sum::<usize>() / size_of::<Value>()
        };
        domain_count(slice) * (WEIGHT_OF_A_MAP + list(&slice["valuesPerLevel"]).iter().map(text).sum::<usize>())
    };
    let of_placement = |placement: &Value| {
        let levels = list(&placement["domains"]).iter().map(|domain| list(&domain["values"]).len()).max();
        let of_domains = (list(&placement["domains"]).len() + 2 * WEIGHT_OF_A_MAP) * levels.unwrap_or(0);
        of_domains + list(&placement["slices"]).iter().map(of_slice).sum::<usize>()
    };
    let assignments = list(&workload["status"]["admission"]["podSetAssignments"]);
    assignments.iter().map(|given| of_placement(&given["topologyAssignment"])).sum()
}

/// The number of domains in a slice. It is taken from the longest list of values, since domains differ in at least one
/// level. `domainCount` is not trusted, because a few bytes there could ask for any amount of work.
fn domain_count(slice: &Value) -> usize {
    let roots = list(&slice["valuesPerLevel"]).iter().filter_map(|level| level["individual"]["roots"].as_array());
    roots.map(Vec::len).max().unwrap_or(1)
}

fn pack(domains: &[Value]) -> Value {
    let column = |cell: &dyn Fn(&Value) -> &Value, individual: fn(Vec<&Value>) -> Value| {
        let cells: Vec<_> = domains.iter().map(cell).collect();
        match cells.first() {
            Some(first) if cells.iter().all(|cell| cell == first) => json!({"universal": first}),
            _ => json!({"individual": individual(cells)}),
        }
    };
    let levels = domains.first().and_then(|domain| domain["values"].as_array()).map_or(0, Vec::len);
    let level = |level| column(&|domain| &domain["values"][level], |roots| json!({"roots": roots}));
    json!({
        "domainCount": domains.len(),
        "podCounts": column(&|domain| &domain["count"], |counts| json!(counts)),
        "valuesPerLevel": (0..levels).map(level).collect::<Value>(),
    })
}

fn unpack(slice: &Value) -> impl Iterator<Item = Value> {
    let levels = list(&slice["valuesPerLevel"]);
    (0..domain_count(slice)).map(move |index| {
        let value = |level: &Value| {
            let own = &level["individual"];
            let parts = [&level["universal"], &own["prefix"], &own["roots"][index], &own["suffix"]];
            parts.into_iter().filter_map(Value::as_str).collect::<String>()
        };
        let count = slice["podCounts"].get("universal").unwrap_or(&slice["podCounts"]["individual"][index]);
        json!({"values": levels.iter().map(value).collect::<Vec<_>>(), "count": count})
    })
}
