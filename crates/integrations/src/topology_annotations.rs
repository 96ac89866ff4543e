//! The annotations with which a pod or a pod template asks for a place in a Topology.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{PodSetTopologyRequest, SliceConstraint};
use berth_api::meta::Labels;
use berth_core::selector::validate_key;
use berth_workload::topology::TopologyRequest;

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub(crate) const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const SLICE_LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
pub const POD_SET_GROUP_ANNOTATION: &str = "kueue.x-k8s.io/podset-group-name";
/// What is taken from a pod's index to give its rank.
pub const POD_INDEX_OFFSET_ANNOTATION: &str = "kueue.x-k8s.io/pod-index-offset";

/// The annotations that say how close together all pods of a pod set are to run. A pod has at most one.
pub(crate) const MODES: [&str; 3] = [REQUIRED, PREFERRED, UNCONSTRAINED];
const MOST_LAYERS: usize = 3;

/// The labels that number the pods of a pod set. Kueue puts them in a Workload whether or not it asks for a topology.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexLabels {
    pub pod_index_label: Option<Name>,
    pub sub_group_index_label: Option<Name>,
    pub sub_group_count: Option<u32>,
}

impl IndexLabels {
    pub(crate) fn of_pods(pod_index_label: &str) -> Self {
        Self { pod_index_label: Some(pod_index_label.into()), ..Self::default() }
    }
}

/// Whether a pod has an annotation which says that a topology assignment accounts for its room on a node.
pub(crate) fn has_topology_annotation(annotations: &Labels) -> bool {
    MODES.iter().chain(&[SLICE_LEVEL, SLICE_LAYERS]).any(|key| annotations.contains_key(*key))
}

/// The `topologyRequest` of a pod set, unless it would be empty. Invalid annotations add nothing to it, so that the
/// Workload can be stored and can say what is wrong.
pub(crate) fn stored_request(annotations: &Labels, labels: Option<&IndexLabels>) -> Option<PodSetTopologyRequest> {
    let IndexLabels { pod_index_label, sub_group_index_label, sub_group_count } = labels.cloned().unwrap_or_default();
    let request = PodSetTopologyRequest {
        pod_index_label,
        sub_group_index_label,
        sub_group_count: sub_group_count.map(|count| i32::try_from(count).unwrap_or(i32::MAX)),
        ..read(annotations).unwrap_or_default()
    };
    (request != PodSetTopologyRequest::default()).then_some(request)
}

/// A stored request as the record of a pod set of `count` pods holds it.
pub(crate) fn checked(
    stored: Option<&PodSetTopologyRequest>,
    count: u32,
) -> Result<Option<Arc<TopologyRequest>>, String> {
    Ok(stored.map(|stored| TopologyRequest::of(stored, count)).transpose()?.flatten().map(Arc::new))
}

/// What the annotations of one template ask for. The error names the annotation that is wrong.
pub(crate) fn read(annotations: &Labels) -> Result<PodSetTopologyRequest, String> {
    let get = |key: &str| annotations.get(key).map(String::as_str);
    let exclusive = |one: &str, other: &str| match get(one).and(get(other)) {
        Some(_) => Err(format!("{one} cannot be set together with {other}")),
        None => Ok(()),
    };
    let needs = |one: &str, other: &str| match (get(one), get(other)) {
        (Some(_), None) => Err(format!("{one} is set, but {other} is not")),
        _ => Ok(()),
    };
    exclusive(REQUIRED, PREFERRED)?;
    [REQUIRED, PREFERRED].into_iter().try_for_each(|mode| exclusive(mode, UNCONSTRAINED))?;
    [SLICE_LEVEL, SLICE_SIZE].into_iter().try_for_each(|single| exclusive(single, SLICE_LAYERS))?;
    [SLICE_LEVEL, SLICE_SIZE, SLICE_LAYERS].into_iter().try_for_each(|it| exclusive(POD_SET_GROUP_ANNOTATION, it))?;
    needs(SLICE_LEVEL, SLICE_SIZE)?;
    needs(SLICE_SIZE, SLICE_LEVEL)?;

    let level = |key: &str| get(key).map(|text| level(key, text)).transpose();
    let (required, preferred) = (level(REQUIRED)?, level(PREFERRED)?);
    let names_level = required.is_some() || preferred.is_some();
    Ok(PodSetTopologyRequest {
        required,
        preferred,
        // Kueue stores `false` too, and then finds no flavor for it.
        unconstrained: get(UNCONSTRAINED).map(boolean).transpose()?.filter(|is_set| *is_set),
        pod_set_group_name: get(POD_SET_GROUP_ANNOTATION).map(|name| group_name(name, names_level)).transpose()?,
        pod_set_slice_required_topology: level(SLICE_LEVEL)?,
        pod_set_slice_size: get(SLICE_SIZE).map(slice_size).transpose()?,
        podset_slice_required_topology_constraints: get(SLICE_LAYERS).map(layers).transpose()?.unwrap_or_default(),
        ..PodSetTopologyRequest::default()
    })
}

fn level(key: &str, text: &str) -> Result<Name, String> {
    validate_key(text).map(|()| text.into()).map_err(|_| format!("{key} has the level {text:?}, which is no label key"))
}

/// Reads the spellings that Go's `strconv.ParseBool` takes.
fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(format!("{UNCONSTRAINED} is {text:?}, not true or false")),
    }
}

fn group_name(name: &str, names_level: bool) -> Result<Name, String> {
    if !name.starts_with('+') && name.parse::<u64>().is_ok() {
        return Err(format!("{POD_SET_GROUP_ANNOTATION} is {name:?}, but a group's name cannot be a number"));
    }
    names_level.then(|| name.into()).ok_or(format!("{POD_SET_GROUP_ANNOTATION} needs {REQUIRED} or {PREFERRED}"))
}

fn slice_size(text: &str) -> Result<i32, String> {
    text.parse().ok().filter(|size| *size > 0).ok_or(format!("{SLICE_SIZE} is {text:?}, not a positive number"))
}

fn layers(text: &str) -> Result<Vec<SliceConstraint>, String> {
    let layers: Vec<SliceConstraint> = serde_json::from_str(text)
        .map_err(|error| format!("{SLICE_LAYERS} is not a JSON list of objects with a topology and a size: {error}"))?;
    if !(1..=MOST_LAYERS).contains(&layers.len()) {
        return Err(format!("{SLICE_LAYERS} has {} entries, and takes 1 to {MOST_LAYERS}", layers.len()));
    }
    for (position, SliceConstraint { topology, size }) in layers.iter().enumerate() {
        level(SLICE_LAYERS, topology)?;
        let outer = &layers[..position];
        if *size < 1 {
            return Err(format!("{SLICE_LAYERS} has the size {size}, which is not a positive number"));
        }
        if outer.iter().any(|layer| layer.topology == *topology) {
            return Err(format!("{SLICE_LAYERS} has the level {topology} twice"));
        }
        if let Some(SliceConstraint { size: whole, .. }) = outer.last().filter(|layer| layer.size % size != 0) {
            return Err(format!("{SLICE_LAYERS} has the size {size}, which does not divide the {whole} before it"));
        }
    }
    Ok(layers)
}

/// One pod set of a job, as [`check`] needs it.
pub(crate) struct AnnotatedPodSet {
    /// Where the job has its annotations, such as `spec.template.metadata.annotations`.
    pub field: String,
    pub annotations: Labels,
    pub count: u32,
}

/// Checks the annotations of all pod sets of one job, each by itself and then as groups.
pub(crate) fn check(pod_sets: &[AnnotatedPodSet]) -> Result<(), String> {
    let in_field = |set: &AnnotatedPodSet, why: String| format!("in {}, {why}", set.field);
    let mut requests = Vec::new();
    for set in pod_sets {
        let request = read(&set.annotations).and_then(|request| check_size(&request, set.count).map(|()| request));
        requests.push((set, request.map_err(|why| in_field(set, why))?));
    }
    for (set, request) in &requests {
        let Some(name) = &request.pod_set_group_name else { continue };
        let members: Vec<_> = requests.iter().filter(|(_, it)| it.pod_set_group_name.as_ref() == Some(name)).collect();
        let why = match members[..] {
            [(one, _), (other, _)] if one.count != 1 && other.count != 1 => {
                format!("its pod sets have {} and {} pods, and one of them must have 1", one.count, other.count)
            }
            [(_, one), (_, other)] if (&one.required, &one.preferred) != (&other.required, &other.preferred) => {
                format!("its pod sets differ in {REQUIRED} or {PREFERRED}")
            }
            [_, _] => continue,
            _ => format!("a group takes exactly 2 pod sets, and it has {}", members.len()),
        };
        return Err(in_field(set, format!("{POD_SET_GROUP_ANNOTATION} names the group {name}, but {why}")));
    }
    Ok(())
}

fn check_size(request: &PodSetTopologyRequest, count: u32) -> Result<(), String> {
    let outermost = request.podset_slice_required_topology_constraints.first().map(|layer| (SLICE_LAYERS, layer.size));
    match request.pod_set_slice_size.map(|size| (SLICE_SIZE, size)).or(outermost) {
        Some((key, size)) if i64::from(size) > i64::from(count) => {
            Err(format!("{key} asks for slices of {size} pods, but the pod set has only {count}"))
        }
        _ => Ok(()),
    }
}
