//! Kubernetes' strategic merge, for the fields that a TrainJob may patch in the template of a Job.

use berth_core::json::object;
use serde_json::Value;

/// Merges a patch into the value of a field.
pub(super) fn merge(field: &str, target: &mut Value, patch: &Value) {
    match (&mut *target, patch, merge_key(field)) {
        (_, Value::Null, _) => {}
        (_, Value::Object(fields), _) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                merge(name, object(target, &[]).entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(present), Value::Array(patches), Some(key)) => {
            *present = merged_list(std::mem::take(present), patches, key);
        }
        (_, Value::Array(patches), _) if patches.is_empty() => {}
        _ => *target = patch.clone(),
    }
}

/// The field that identifies an item of a list. `None` for a list that a patch replaces.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "schedulingGates" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        _ => None,
    }
}

/// The patch's items come in its order, and each follows the untouched items that it followed before. A new one follows
/// none. Kueue compares lists in order, so the order matters.
fn merged_list(present: Vec<Value>, patches: &[Value], key: &str) -> Vec<Value> {
    let (mut patched, untouched): (Vec<_>, Vec<_>) =
        present.into_iter().enumerate().partition(|(_, item)| patches.iter().any(|patch| patch[key] == item[key]));
    let (mut untouched, mut list) = (untouched.into_iter().peekable(), Vec::new());
    for patch in patches {
        let (position, mut item) =
            patched.extract_if(.., |(_, item)| item[key] == patch[key]).next().unwrap_or_default();
        list.extend(std::iter::from_fn(|| untouched.next_if(|(other, _)| *other < position)).map(|(_, item)| item));
        merge("", &mut item, patch);
        list.push(item);
    }
    list.extend(untouched.map(|(_, item)| item));
    list
}
