//! What starting a job adds to its pod templates, and how stopping it removes exactly that.
//!
//! The record of the additions is an annotation of the pod template. So it travels with a copy or a backup of the job,
//! and it goes when Kueue stops the job after a hand-back, since Kueue then restores the template's annotations.

use std::collections::BTreeMap;

use berth_api::kueue::PodSetUpdate;
use berth_api::kueue::pods::TOPOLOGY_GATE;
use berth_api::meta::{Key, Labels};
use berth_api::pod::Toleration;
use berth_core::json::{append, items, object};
use berth_workload::slice::SLICE_NAME_ANNOTATION;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::description::SizeField;
use crate::kinds::batch::asks_completions_to_follow;
use crate::topology_annotations::{MODES, UNCONSTRAINED};

pub const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
pub(crate) const LOCAL_QUEUE_LABEL: &str = "kueue.x-k8s.io/local-queue-name";
pub(crate) const CLUSTER_QUEUE_LABEL: &str = "kueue.x-k8s.io/cluster-queue-name";
/// Marks the pods of a job that a MultiKueue manager has sent.
pub(crate) const WORKER_POD_LABEL: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";
pub const WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";
/// Names the Workload that pays for a pod once its own has finished or gone.
pub const SUCCESSOR_ANNOTATION: &str = "berth.dev/successor-workload";
const RECORD_ANNOTATION: &str = "berth.dev/added-at-start";
/// The labels that the templates of every started job get. They are always removed, so they need not be recorded.
const MARKER_LABELS: [&str; 3] = [POD_SET_LABEL, LOCAL_QUEUE_LABEL, CLUSTER_QUEUE_LABEL];
const KUEUE_PREFIX: &str = "kueue.x-k8s.io/";

/// The path of a field in a pod template.
type Path = [&'static str; 2];
const LABELS: Path = ["metadata", "labels"];
const ANNOTATIONS: Path = ["metadata", "annotations"];
const NODE_SELECTOR: Path = ["spec", "nodeSelector"];
const TOLERATIONS: Path = ["spec", "tolerations"];
const SCHEDULING_GATES: Path = ["spec", "schedulingGates"];

/// What an admission gives to one pod set: its count, and the labels, node selectors and tolerations to add. Kueue has
/// a type of the same name.
#[derive(Debug)]
pub struct PodSetInfo {
    pub(crate) count: u32,
    pub(crate) additions: Vec<PodSetUpdate>,
    /// Whether it has a topology assignment, so that its pods are to wait behind the topology gate.
    pub is_placed: bool,
}

/// A size field of a job before and after a partial admission.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Resize {
    from: u64,
    to: u64,
}

/// What was added to one pod template when its job started, and how the job's size was lowered.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Additions {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    annotations: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    node_selector: Labels,
    /// The entries of the node selector that came from the job as a whole, and go back there.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    moved_node_selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scheduling_gates: Vec<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    size: BTreeMap<SizeField, Resize>,
}

impl PodSetInfo {
    /// Adds the admission's labels, node selectors and the like to a pod. The error names a key that the job and its
    /// admission set differently.
    pub fn apply(&self, pod: &mut Value, workload: &Key) -> Result<(), String> {
        self.add_to(pod, workload).map(drop)
    }

    /// Adds to a pod or a pod template whatever it does not have yet, and returns what was added.
    pub(crate) fn add_to(&self, template: &mut Value, workload: &Key) -> Result<Additions, String> {
        let has_mode = has_topology_mode(template);
        self.add(template, has_mode, workload)
    }

    /// Like [`Self::add_to`], for a part of a template that the job's controller lays over the `whole`.
    pub(crate) fn add_to_part(&self, part: &mut Value, whole: &Value, workload: &Key) -> Result<Additions, String> {
        self.add(part, has_topology_mode(whole), workload)
    }

    fn add(&self, template: &mut Value, has_topology_mode: bool, workload: &Key) -> Result<Additions, String> {
        remove_markers(template);
        object(template, &ANNOTATIONS).insert(WORKLOAD_ANNOTATION.into(), json!(workload.name));
        let mut added = Additions::default();
        for update in &self.additions {
            added.labels.extend(add_entries(template, LABELS, &update.labels)?);
            added.annotations.extend(add_entries(template, ANNOTATIONS, &update.annotations)?);
            added.node_selector.extend(add_entries(template, NODE_SELECTOR, &update.node_selector)?);
            for toleration in &update.tolerations {
                if !tolerations(template).any(|own| own.covers(toleration)) {
                    append(
                        object(template, &[]).entry("spec").or_insert(Value::Null),
                        "tolerations",
                        [json!(toleration)],
                    );
                    added.tolerations.push(toleration.clone());
                }
            }
        }
        set_topology_gate(template, self.is_placed);
        // The annotation tells whoever counts the room on a node that the assignment has counted this pod.
        if self.is_placed && !has_topology_mode {
            added.annotations.extend(add_entries(
                template,
                ANNOTATIONS,
                &[(UNCONSTRAINED.into(), "true".into())].into(),
            )?);
        }
        added.labels.retain(|key, _| !MARKER_LABELS.contains(&key.as_str()));
        Ok(added)
    }
}

impl Additions {
    /// The additions that a template's annotation records, if it has one that can be read.
    pub(crate) fn recorded_in(template: &Value) -> Option<Self> {
        serde_json::from_str(at(template, ANNOTATIONS)[RECORD_ANNOTATION].as_str()?).ok()
    }

    /// Works out the additions of a job that was started without a record of them, as Kueue starts jobs, by comparing
    /// its template with the Workload's copy.
    ///
    /// That copy is not updated when a user changes labels, annotations or scheduling gates. So among those that it
    /// lacks, only the ones that Kueue or an admission check may have added count.
    pub(crate) fn inferred(job: &Value, template: &Value, workload: &Value, pod_set: &str) -> Self {
        let find = |list| items(list).iter().find(|set| set["name"] == pod_set).unwrap_or(&Value::Null);
        let declared = find(&workload["spec"]["podSets"]);
        let (original, has_checks) = (&declared["template"], !items(&workload["status"]["admissionChecks"]).is_empty());
        if original.is_null() {
            return Self::default();
        }
        let new_entries = |path, may_be_added: &dyn Fn(&str) -> bool| {
            let mut entries = Labels::deserialize(at(template, path)).unwrap_or_default();
            entries.retain(|key, _| at(original, path).get(key).is_none() && may_be_added(key));
            entries
        };
        let is_admissions = |key: &str| key.starts_with(KUEUE_PREFIX) || (has_checks && !is_job_controllers_label(key));
        let is_new_gate = |gate: &&Value| {
            gate["name"].as_str().is_some_and(|name| name.starts_with(KUEUE_PREFIX))
                && !items(at(original, SCHEDULING_GATES)).contains(gate)
        };
        let mut added = Self {
            labels: new_entries(LABELS, &is_admissions),
            annotations: new_entries(ANNOTATIONS, &is_admissions),
            node_selector: new_entries(NODE_SELECTOR, &|_| true),
            tolerations: tolerations(template).filter(|it| tolerations(original).all(|own| own != *it)).collect(),
            scheduling_gates: items(at(template, SCHEDULING_GATES)).iter().filter(is_new_gate).cloned().collect(),
            ..Self::default()
        };
        // If the admission is gone, a parallelism below the declared count is assumed to be the admitted count.
        let admitted = find(&workload["status"]["admission"]["podSetAssignments"])["count"].as_u64();
        if let (Some(from), Some(to)) = (declared["count"].as_u64(), admitted.or(job["spec"]["parallelism"].as_u64()))
            && to < from
            && declared["minCount"].is_u64()
        {
            let follows = asks_completions_to_follow(job) && job["spec"]["parallelism"] == to;
            let fields = [SizeField::Parallelism].into_iter().chain(follows.then_some(SizeField::Completions));
            added.size = fields.map(|field| (field, Resize { from, to })).collect();
        }
        added
    }

    /// Adds the node selector of a job as a whole to one of its templates, and returns the entries that were new.
    pub(crate) fn move_node_selector(template: &mut Value, of_job: &Labels) -> Result<Labels, String> {
        add_entries(template, NODE_SELECTOR, of_job)
    }

    pub(crate) fn with_moved_node_selector(self, moved_node_selector: Labels) -> Self {
        Self { moved_node_selector, ..self }
    }

    pub(crate) fn moved_node_selector(&self) -> &Labels {
        &self.moved_node_selector
    }

    /// Lowers a job's size to `count`, and notes what it was.
    pub(crate) fn shrink(&mut self, job: &mut Value, fields: &[SizeField], count: u32) {
        for field in fields {
            let before = object(job, &["spec"]).insert(field.name().into(), json!(count));
            self.size.extend(before.and_then(|it| it.as_u64()).map(|from| (*field, Resize { from, to: count.into() })));
        }
    }

    /// Stores the additions in an annotation of the template.
    pub(crate) fn record_in(&self, template: &mut Value) {
        object(template, &ANNOTATIONS).insert(RECORD_ANNOTATION.into(), json!(json!(self).to_string()));
    }

    /// Removes the additions from a job's template at `pointer`, and restores its size. A value that somebody has
    /// changed since the start is left as it is.
    pub(crate) fn take_out(&self, job: &mut Value, pointer: &str) {
        if self.size.iter().all(|(field, resize)| job["spec"][field.name()] == resize.to) {
            let own_size = self.size.iter().map(|(field, resize)| (field.name().into(), json!(resize.from)));
            object(job, &["spec"]).extend(own_size);
        }
        let Some(template) = job.pointer_mut(pointer) else { return };
        for (path, entries) in [
            (LABELS, &self.labels),
            (ANNOTATIONS, &self.annotations),
            (NODE_SELECTOR, &self.node_selector),
            (NODE_SELECTOR, &self.moved_node_selector),
        ] {
            remove_entries(template, path, |key, value| entries.get(key).is_some_and(|added| value == added));
        }
        remove_items(template, TOLERATIONS, |it| {
            Toleration::deserialize(it).is_ok_and(|it| self.tolerations.contains(&it))
        });
        remove_items(template, SCHEDULING_GATES, |gate| self.scheduling_gates.contains(gate));
        set_topology_gate(template, false);
        remove_markers(template);
    }
}

fn has_topology_mode(template: &Value) -> bool {
    MODES.iter().any(|key| at(template, ANNOTATIONS).get(key).is_some())
}

pub(crate) fn has_topology_gate(template: &Value) -> bool {
    items(at(template, SCHEDULING_GATES)).iter().any(|gate| gate["name"] == TOPOLOGY_GATE)
}

/// Adds or removes the topology gate. It needs no record, since it would hold up the pods of any job that is not placed.
pub(crate) fn set_topology_gate(template: &mut Value, is_wanted: bool) {
    if !is_wanted {
        remove_items(template, SCHEDULING_GATES, |gate| gate["name"] == TOPOLOGY_GATE);
    } else if !has_topology_gate(template) {
        let spec = object(template, &[]).entry("spec").or_insert(Value::Null);
        append(spec, "schedulingGates", [json!({"name": TOPOLOGY_GATE})]);
    }
}

/// Whether a template's annotations hold a readable record of additions.
pub(crate) fn has_record(annotations: &Labels) -> bool {
    annotations.get(RECORD_ANNOTATION).is_some_and(|text| serde_json::from_str::<Additions>(text).is_ok())
}

/// Whether the API server puts this label in a Job's template.
fn is_job_controllers_label(key: &str) -> bool {
    ["controller-uid", "job-name"].contains(&key.trim_start_matches("batch.kubernetes.io/"))
}

/// Removes the labels and annotations that tie a template to a Workload. A copy of a running job has those of the
/// original.
pub(crate) fn remove_markers(template: &mut Value) {
    remove_entries(template, LABELS, |key, _| MARKER_LABELS.contains(&key));
    remove_entries(template, ANNOTATIONS, |key, _| {
        [WORKLOAD_ANNOTATION, SLICE_NAME_ANNOTATION, RECORD_ANNOTATION].contains(&key)
    });
}

fn at(template: &Value, [section, field]: Path) -> &Value {
    &template[section][field]
}

fn tolerations(template: &Value) -> impl Iterator<Item = Toleration> {
    items(at(template, TOLERATIONS)).iter().filter_map(|it| Toleration::deserialize(it).ok())
}

/// Adds entries to a map in a template, and returns those that were new. The error names a key that has another value.
fn add_entries(template: &mut Value, path: Path, entries: &Labels) -> Result<Labels, String> {
    let mut added = Labels::new();
    for (key, value) in entries {
        match object(template, &path).insert(key.clone(), json!(value)) {
            None => added.extend([(key.clone(), value.clone())]),
            Some(present) if present == *value => {}
            Some(present) => {
                return Err(format!("Its pods have {} {key}={present}, but the admission needs {value:?}", path[1]));
            }
        }
    }
    Ok(added)
}

/// Removes entries of a map, and the map if that leaves it empty.
pub(crate) fn remove_entries(template: &mut Value, [section, field]: Path, is_unwanted: impl Fn(&str, &Value) -> bool) {
    let Some(Value::Object(parent)) = template.get_mut(section) else { return };
    let Some(Value::Object(entries)) = parent.get_mut(field).filter(|it| **it != json!({})) else { return };
    entries.retain(|key, value| !is_unwanted(key, value));
    if entries.is_empty() {
        parent.remove(field);
    }
}

/// Removes items of a list, and the list if that leaves it empty.
fn remove_items(template: &mut Value, [section, field]: Path, is_unwanted: impl Fn(&Value) -> bool) {
    let Some(Value::Object(parent)) = template.get_mut(section) else { return };
    let Some(Value::Array(list)) = parent.get_mut(field).filter(|it| **it != json!([])) else { return };
    list.retain(|item| !is_unwanted(item));
    if list.is_empty() {
        parent.remove(field);
    }
}
