//! The pod sets of a wrapped job that the AppWrapper operator overlooks, such as a RayJob's submitter.
//!
//! The operator adds nothing to their templates, and lets nobody change a component. So they get their admission when the
//! operator creates the job.

use berth_api::frameworks::APP_WRAPPER;
use berth_core::json::{append, items, object};
use serde_json::Value;

use super::ancestors::Ancestor;
use crate::additions::POD_SET_LABEL;
use crate::description::JobKind;
use crate::job_edits::put;

/// The fields of an entry of `podSetInfos`, each with the section of a pod template that it goes into.
const INFO_FIELDS: [(&str, &str); 5] = [
    ("labels", "metadata"),
    ("annotations", "metadata"),
    ("nodeSelector", "spec"),
    ("tolerations", "spec"),
    ("schedulingGates", "spec"),
];

/// Gives each template of a new job that has no admission the entry of `podSetInfos` which the operator has left over.
pub(super) fn add_overlooked_admissions(job_kind: &JobKind, parent: Ancestor, job: &mut Value) {
    if parent.kind != APP_WRAPPER {
        return;
    }
    let (Ok(components), Ok(description)) =
        (parent.object.or_default::<Value>(".spec.components"), job_kind.describe_value(job))
    else {
        return;
    };
    let label = |holder: &Value| holder["labels"][POD_SET_LABEL].as_str().map(str::to_owned);
    let pod_sets = description.pod_sets.iter().map(|set| (set, label(&set.template_value()["metadata"])));
    let (started, overlooked): (Vec<_>, Vec<_>) = pod_sets.partition(|(_, label)| label.is_some());
    let is_used = |info: &Value| started.iter().any(|(_, own)| *own == label(info));
    let mut all_infos = items(&components).iter().map(|component| items(&component["podSetInfos"]));
    let own_infos = all_infos.find(|infos| infos.iter().any(is_used)).unwrap_or_default();
    let left_over = own_infos.iter().filter(|info| !is_used(info));
    for ((set, _), info) in overlooked.into_iter().filter(|(set, _)| set.count > 0).zip(left_over) {
        let Some(pointer) = set.pointer() else { continue };
        let own = job.pointer(pointer).filter(|template| !template.is_null()).cloned();
        put(job, pointer, with_info(own.unwrap_or_else(|| set.template_value()), info));
    }
}

fn with_info(mut template: Value, info: &Value) -> Value {
    for (field, section) in INFO_FIELDS {
        match info[field].clone() {
            Value::Object(entries) => object(&mut template, &[section, field]).extend(entries),
            Value::Array(list) => append(object(&mut template, &[]).entry(section).or_insert(Value::Null), field, list),
            _ => {}
        }
    }
    template
}
