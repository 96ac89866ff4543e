//! The differences between v1beta1 and v1beta2 of each kind.

use serde_json::{Map, Value, json};

use super::{Path, Version, put, topology};
use crate::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD};
use crate::meta::Kind;

type Fields = Map<String, Value>;

pub(crate) struct Renamed {
    pub old: &'static str,
    pub new: &'static str,
}

/// The field for past execution time, whose name v1beta1 misspells.
pub(crate) const PAST_EXECUTION_TIME: Renamed =
    Renamed { old: "accumulatedPastExexcutionTimeSeconds", new: "accumulatedPastExecutionTimeSeconds" };

/// Each value of v1beta1's `priorityClassSource`, with the group and kind that it stands for.
pub(crate) const PRIORITY_SOURCES: [(&str, &str, &str); 2] = [
    ("kueue.x-k8s.io/workloadpriorityclass", "kueue.x-k8s.io", "WorkloadPriorityClass"),
    ("scheduling.k8s.io/priorityclass", "scheduling.k8s.io", "PriorityClass"),
];

fn path(text: &str) -> Path {
    text.split('/').map(str::to_owned).collect()
}

/// The paths of the fields that exist only in `version`.
fn only_in(kind: Kind, version: Version, object: &Value) -> Vec<Path> {
    let fair_sharing = "status/fairSharing/admissionFairSharingStatus";
    match version {
        Version::V1beta1 if kind == CLUSTER_QUEUE => vec![path("status/pendingWorkloadsStatus"), path(fair_sharing)],
        Version::V1beta1 if kind == COHORT => vec![path(fair_sharing)],
        Version::V1beta1 if kind == LOCAL_QUEUE => vec![path("status/flavors")],
        Version::V1beta2 if kind == CLUSTER_QUEUE => vec![path("spec/concurrentAdmissionPolicy")],
        Version::V1beta2 if kind == WORKLOAD => {
            let names =
                object["spec"]["podSets"].as_array().into_iter().flatten().filter_map(|set| set["name"].as_str());
            // The limit is far more than a valid Workload has. Each path costs a pass over the whole object.
            let layers = names.take(64).map(|name| {
                path(&format!("spec/podSets/{name}/topologyRequest/podsetSliceRequiredTopologyConstraints"))
            });
            layers.chain([path("spec/preemptionGates"), path("status/preemptionGates")]).collect()
        }
        _ => Vec::new(),
    }
}

/// The paths of the fields that a round trip through the other version may change. Fields that only make sense together
/// form one group.
pub(super) fn lossy_fields(kind: Kind, version: Version, object: &Value) -> Vec<Vec<Path>> {
    let reworded: &[&[&str]] = match version {
        Version::V1beta1 if kind == WORKLOAD => &[&["spec/priorityClassName", "spec/priorityClassSource"]],
        Version::V1beta1 if kind == CLUSTER_QUEUE => &[
            &["spec/admissionChecks", "spec/admissionChecksStrategy"],
            &["spec/flavorFungibility/whenCanBorrow"],
            &["spec/flavorFungibility/whenCanPreempt"],
        ],
        _ => &[],
    };
    let reworded = reworded.iter().map(|group| group.iter().copied().map(path).collect());
    reworded.chain(only_in(kind, version, object).into_iter().map(|path| vec![path])).collect()
}

/// Rewrites an object into version `to`, and drops the fields that this version cannot express.
pub(super) fn translate(kind: Kind, mut object: Value, to: Version) -> Value {
    let from = if to == Version::V1beta1 { Version::V1beta2 } else { Version::V1beta1 };
    for path in only_in(kind, from, &object) {
        put(&mut object, &path, Value::Null);
    }
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        if kind == WORKLOAD {
            priority_class(spec, to);
        } else if kind == MULTIKUEUE_CLUSTER {
            cluster_source(spec, to);
        } else if kind == CLUSTER_QUEUE {
            rename(spec, &Renamed { old: "cohort", new: "cohortName" }, to);
            if to == Version::V1beta2 {
                modernise_queue(spec);
            }
        }
    }
    if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut) {
        if kind == WORKLOAD {
            rename(status, &PAST_EXECUTION_TIME, to);
        } else if kind == LOCAL_QUEUE {
            rename(status, &Renamed { old: "flavorUsage", new: "flavorsUsage" }, to);
        }
    }
    let assignments = object.pointer_mut("/status/admission/podSetAssignments").and_then(Value::as_array_mut);
    for placement in
        assignments.into_iter().flatten().filter_map(|it| it.get_mut("topologyAssignment")?.as_object_mut())
    {
        topology::translate(placement, to);
    }
    object
}

fn rename(fields: &mut Fields, Renamed { old, new }: &Renamed, to: Version) {
    let (present, wanted) = if to == Version::V1beta2 { (old, new) } else { (new, old) };
    if let Some(value) = fields.remove(*present) {
        fields.insert((*wanted).to_owned(), value);
    }
}

fn priority_class(spec: &mut Fields, to: Version) {
    if to == Version::V1beta2 {
        let [name, source] = ["priorityClassName", "priorityClassSource"].map(|field| spec.remove(field));
        let known = PRIORITY_SOURCES.iter().find(|(known, ..)| source.as_ref().is_some_and(|source| source == known));
        if let (Some(name), Some((_, group, kind))) = (name, known) {
            spec.insert("priorityClassRef".into(), json!({"group": group, "kind": kind, "name": name}));
        }
    } else if let Some(class) = spec.remove("priorityClassRef")
        && let Some((source, ..)) = PRIORITY_SOURCES.iter().find(|(_, group, _)| class["group"] == *group)
    {
        spec.insert("priorityClassName".into(), class["name"].clone());
        spec.insert("priorityClassSource".into(), json!(source));
    }
}

/// Moves the source of a MultiKueueCluster into `clusterSource`, or out of it.
fn cluster_source(spec: &mut Fields, to: Version) {
    if to == Version::V1beta1 {
        if let Some(Value::Object(source)) = spec.remove("clusterSource") {
            spec.extend(source);
        }
        return;
    }
    // Kueue's CRD of v1beta1 requires a `kubeConfig` even beside a `clusterProfileRef`, and it is then left empty.
    let is_set = |(_, value): &(String, Value)| value["location"] != "";
    let moved = ["kubeConfig", "clusterProfileRef"].into_iter().filter_map(|field| spec.remove_entry(field));
    let source: Fields = moved.filter(is_set).collect();
    if !source.is_empty() {
        spec.insert("clusterSource".into(), source.into());
    }
}

/// Rewrites the deprecated fields of a ClusterQueue into their v1beta2 forms. v1beta1 accepts those too, so there is no
/// reverse step.
fn modernise_queue(spec: &mut Fields) {
    if let Some(Value::Array(names)) = spec.remove("admissionChecks")
        && !names.is_empty()
    {
        let rules: Value = names.iter().map(|name| json!({"name": name})).collect();
        spec.insert("admissionChecksStrategy".into(), json!({"admissionChecks": rules}));
    }
    let choices =
        spec.get_mut("flavorFungibility").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    choices.filter(|choice| *choice == "Borrow" || *choice == "Preempt").for_each(|old| *old = json!("MayStopSearch"));
}
