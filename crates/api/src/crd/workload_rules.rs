//! The validation of a Workload, which Kueue does in its webhook, as CRD rules. Unlike in Kueue, reclaimable counts may
//! fall, as they do when a JobSet restarts.

use serde_json::{Value, json};

use super::schema::Schema;
use super::shapes::{self, amount, object_name, pod_set_name, quantity, same, same_entries, unchanged, with_amount};
use crate::kueue::conversion::Version;

const ASSIGNMENT: &str = "status.admission.podSetAssignments[]";
const UPDATE: &str = "status.admissionChecks[].podSetUpdates[]";

pub(super) fn workload(schema: &mut Schema, version: Version) {
    pod_sets(schema);
    priority(schema, version);
    schema.set("spec.queueName", object_name());
    schema.set("status.conditions", json!({"maxItems": 64}));
    schema.set("status.conditions[].type", json!({"maxLength": 316}));
    schema.set("status.conditions[].status", json!({"enum": ["True", "False", "Unknown"]}));
    admission(schema);
    checks(schema);

    schema.set("status.reclaimablePods", json!({"maxItems": 18}));
    schema.set("status.reclaimablePods[].name", pod_set_name());
    // Check the counts only when they change, or a stale count would keep a pending Workload from shrinking.
    schema.require(
        "",
        &format!(
            "{} || !has(self.status) || !has(self.status.reclaimablePods) || self.status.reclaimablePods.all(pods,
                self.spec.podSets.exists(podSet, podSet.name == pods.name && pods.count <= podSet.count))",
            unchanged("status.reclaimablePods")
        ),
        "reclaimablePods must name a pod set, and not exceed its count",
    );

    let (was_reserved, is_reserved) = (is_true("oldSelf", "QuotaReserved"), is_true("self", "QuotaReserved"));
    schema.require(
        "",
        &format!(
            "!{was_reserved} || (size(self.spec.podSets) == size(oldSelf.spec.podSets) &&
                self.spec.podSets.all(now, oldSelf.spec.podSets.exists(was, was.name == now.name &&
                    now.count <= was.count && {} && was.template == now.template)))",
            same("now", "was", "minCount")
        ),
        "while quota is reserved, podSets cannot change, except that a count may fall",
    );
    schema.require(
        "",
        &format!("!{was_reserved} || !{is_reserved} || {}", unchanged("spec.queueName")),
        "while quota is reserved, queueName cannot change",
    );
    schema.require(
        "",
        &format!(
            "!{} || !{} || {}",
            is_true("oldSelf", "Admitted"),
            is_true("self", "Admitted"),
            unchanged("spec.maximumExecutionTimeSeconds")
        ),
        "while it is admitted, maximumExecutionTimeSeconds cannot change",
    );
}

fn is_true(object: &str, condition: &str) -> String {
    format!(
        "(has({object}.status) && has({object}.status.conditions) &&
            {object}.status.conditions.exists(c, c.type == '{condition}' && c.status == 'True'))"
    )
}

fn pod_sets(schema: &mut Schema) {
    schema.set("", json!({"required": ["spec"]}));
    schema.set("spec", json!({"required": ["podSets"]}));
    schema.set("spec.podSets[]", json!({"required": ["template"]}));
    schema.set("spec.podSets[].name", pod_set_name());
    schema.set("spec.podSets[].minCount", json!({"minimum": 1}));
    schema.require("spec.podSets[]", "self.?minCount.orValue(0) <= self.count", "minCount must not exceed count");
    schema.require(
        "spec.podSets",
        "size(self.filter(podSet, has(podSet.minCount))) <= 1",
        "at most one pod set may have a minCount",
    );

    let open =
        |fields: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": fields});
    let list = json!({
        "type": "object",
        "additionalProperties": amount(),
        "x-kubernetes-validations": [{"rule": "!('pods' in self)", "message": "the resource pods is counted by the queue"}],
    });
    let resources = open(json!({"requests": list, "limits": list}));
    let containers = json!({"type": "array", "maxItems": 1024, "items": open(json!({"resources": resources}))});
    let spec = open(json!({"containers": containers, "initContainers": containers, "resources": resources}));
    schema.set("spec.podSets[].template", json!({"properties": {"spec": spec}}));
}

fn priority(schema: &mut Schema, version: Version) {
    let (class, source, name, of_pods) = match version {
        Version::V1beta1 => {
            ("priorityClassName", "priorityClassSource", "priorityClassName", "scheduling.k8s.io/priorityclass")
        }
        Version::V1beta2 => {
            ("priorityClassRef", "priorityClassRef.group", "priorityClassRef.name", "scheduling.k8s.io")
        }
    };
    schema.set(&format!("spec.{name}"), object_name());
    schema.require("spec", &format!("!has(self.{class}) || has(self.priority)"), &format!("{class} needs priority"));
    schema.require(
        "",
        &format!(
            "!{} || ({} && (self.spec.?{}.orValue('') != '{of_pods}' || {}))",
            is_true("oldSelf", "QuotaReserved"),
            unchanged(&format!("spec.{source}")),
            source.replace('.', ".?"),
            unchanged(&format!("spec.{name}")),
        ),
        &format!("while quota is reserved, {class} can change only from one WorkloadPriorityClass to another"),
    );
    if version == Version::V1beta2 {
        schema.require(
            "spec.priorityClassRef",
            "(self.group == 'scheduling.k8s.io') == (self.kind == 'PriorityClass')",
            "that group has no such kind",
        );
    }
}

fn admission(schema: &mut Schema) {
    schema.set("status.admission.clusterQueue", object_name());
    schema.set("status.admission.podSetAssignments", json!({"maxItems": 18}));
    schema.set(&format!("{ASSIGNMENT}.name"), pod_set_name());
    schema.set(&format!("{ASSIGNMENT}.flavors"), json!({"maxProperties": 256}));
    schema.set(&format!("{ASSIGNMENT}.resourceUsage"), json!({"maxProperties": 256}));
    schema.set(&format!("{ASSIGNMENT}.resourceUsage{{}}"), amount());
    // CPU is checked in millicores through a float, which is exact for as many as a cluster can have.
    let divides = format!(
        "name == 'cpu' ? {usage}.asApproximateFloat() > 1e12 ||
            int({usage}.asApproximateFloat() * 1000.0 + 0.5) % self.count == 0
        : !{usage}.isInteger() || {usage}.asInteger() % self.count == 0",
        usage = quantity("usage")
    );
    schema.require(
        ASSIGNMENT,
        &format!(
            "self.?count.orValue(0) == 0 || !has(self.resourceUsage) || self.resourceUsage.all(name, {})",
            with_amount("usage", "self.resourceUsage[name]", &divides)
        ),
        "each resourceUsage must divide evenly by count",
    );

    let (was_reserved, is_reserved) = (is_true("oldSelf", "QuotaReserved"), is_true("self", "QuotaReserved"));
    schema.require(
        "",
        &format!(
            "!{is_reserved} || ({was_reserved} && {}) || (has(self.status.admission) &&
                has(self.status.admission.podSetAssignments) &&
                size(self.status.admission.podSetAssignments) == size(self.spec.podSets) &&
                self.status.admission.podSetAssignments.all(given, self.spec.podSets.exists(podSet, podSet.name == given.name)))",
            unchanged("status.admission")
        ),
        "while quota is reserved, admission must have one assignment for each pod set",
    );
    schema.require(
        "status.admission",
        &format!(
            "{} && (!has(self.podSetAssignments) || !has(oldSelf.podSetAssignments) ||
                self.podSetAssignments.all(now, oldSelf.podSetAssignments.exists(was, was.name == now.name &&
                    {} && {} && {})))",
            unchanged("clusterQueue"),
            same("now", "was", "count"),
            same_entries("now", "was", "flavors"),
            same_entries("now", "was", "resourceUsage"),
        ),
        "can be set and cleared, but not changed",
    );
}

fn checks(schema: &mut Schema) {
    schema.set("status.admissionChecks", json!({"maxItems": 64}));
    schema.set("status.admissionChecks[].podSetUpdates", json!({"maxItems": 18}));
    schema.set(&format!("{UPDATE}.name"), pod_set_name());
    shapes::tolerations(schema, &format!("{UPDATE}.tolerations"));
    for map in ["labels", "nodeSelector"] {
        schema.set(&format!("{UPDATE}.{map}{{}}"), shapes::label_value());
    }
    schema.require(
        "status.admissionChecks[]",
        &format!(
            "self.state != 'Ready' || oldSelf.state != 'Ready' || {}",
            same_entries("self", "oldSelf", "podSetUpdates")
        ),
        "podSetUpdates cannot change while the check is Ready",
    );
    schema.require(
        "",
        &format!(
            "{} || !has(self.status) || !has(self.status.admissionChecks) || self.status.admissionChecks.all(check,
                !has(check.podSetUpdates) ||
                check.podSetUpdates.all(update, has(update.name) && self.spec.podSets.exists(podSet, podSet.name == update.name)))",
            unchanged("status.admissionChecks")
        ),
        "podSetUpdates must name a pod set",
    );
}
