//! The v1beta1 schemas of Kueue's kinds, derived from the v1beta2 ones.

use serde_json::json;

use super::Column;
use super::schema::Schema;
use super::shapes::object_name;
use crate::kueue::conversion::{PAST_EXECUTION_TIME, PRIORITY_SOURCES};
use crate::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use crate::meta::Kind;

pub(super) fn derive(kind: Kind, schema: &mut Schema, columns: &mut [Column]) {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    if kind == WORKLOAD {
        let sources: Vec<_> = PRIORITY_SOURCES.iter().map(|(source, ..)| *source).chain([""]).collect();
        schema.remove("spec", "priorityClassRef");
        schema.remove("spec", "preemptionGates");
        schema.set("spec.priorityClassName", object_name());
        schema.set("spec.priorityClassSource", json!({"type": "string", "enum": sources}));
        schema.rename("status", PAST_EXECUTION_TIME.new, PAST_EXECUTION_TIME.old);
    } else if kind == CLUSTER_QUEUE {
        schema.rename("spec", "cohortName", "cohort");
        columns.iter_mut().filter(|column| column.0 == "Cohort").for_each(|column| column.2 = ".spec.cohort");
        schema.remove("spec", "concurrentAdmissionPolicy");
        schema.set("spec.admissionChecks", json!({"type": "array", "maxItems": 64, "items": object_name()}));
        for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
            let choices = json!({"enum": ["MayStopSearch", "TryNextFlavor", old]});
            schema.set(&format!("spec.flavorFungibility.{field}"), choices);
        }
        schema.set("status.pendingWorkloadsStatus", anything);
    } else if kind == LOCAL_QUEUE {
        schema.rename("status", "flavorsUsage", "flavorUsage");
        schema.set("status.flavors", json!({"type": "array", "items": anything}));
    }
}
