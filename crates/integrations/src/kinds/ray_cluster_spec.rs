//! The pod sets of a Ray cluster, whose spec is part of each of Ray's three kinds.

use berth_api::Document;
use berth_api::pod::RawTemplate;
use berth_core::json::{append, object};
use berth_core::quantity::Quantity;
use berth_workload::slice::ELASTIC_ANNOTATION;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::description::{Description, PodSetDescription, Resizing};

const FAULT_TOLERANCE_ANNOTATION: &str = "ray.io/ft-enabled";
/// What the Job requests that clears Redis after a fault-tolerant cluster. It runs on the quota of the head.
const REDIS_CLEAN_UP_REQUESTS: [(&str, &str); 2] = [("cpu", "200m"), ("memory", "256Mi")];

/// Where a kind has the spec of its cluster.
pub(super) struct Place {
    pub path: &'static str,
    /// The field that names the worker groups, for messages.
    pub group_name_field: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkerGroup {
    group_name: String,
    template: Option<RawTemplate>,
    replicas: Option<i32>,
    min_replicas: Option<i32>,
    max_replicas: Option<i32>,
    num_of_hosts: Option<i32>,
    suspend: Option<bool>,
}

impl WorkerGroup {
    /// How many pods KubeRay runs for it.
    fn count(&self) -> u32 {
        let (replicas, least) = (self.replicas.unwrap_or(0), self.min_replicas.unwrap_or(0));
        let replicas = if replicas < least { least } else { replicas.min(self.max_replicas.unwrap_or(i32::MAX)) };
        if self.suspend == Some(true) { 0 } else { self.pods_of(replicas) }
    }

    /// How many pods Kueue charges for it, which goes by `replicas` alone.
    fn uncorrected_count(&self) -> u32 {
        self.pods_of(self.replicas.unwrap_or(0))
    }

    fn pods_of(&self, replicas: i32) -> u32 {
        u32::try_from(replicas.saturating_mul(self.num_of_hosts.unwrap_or(1).max(1))).unwrap_or(0)
    }

    /// The first of its figures that is negative.
    fn negative_field(&self) -> Option<&'static str> {
        let figures = [
            ("replicas", self.replicas),
            ("minReplicas", self.min_replicas),
            ("maxReplicas", self.max_replicas),
            ("numOfHosts", self.num_of_hosts),
        ];
        figures.into_iter().find(|(_, figure)| figure.is_some_and(i32::is_negative)).map(|(field, _)| field)
    }
}

/// The head and the worker groups of the cluster in a job, and why they cannot be counted, if they cannot. `sidecar` is a
/// container that KubeRay adds to the head besides any autoscaler.
pub(super) fn describe_cluster(job: &Document, place: &Place, sidecar: Option<Value>) -> Result<Description, String> {
    let (path, field) = (place.path, place.path.trim_start_matches('.'));
    let pointer = path.replace('.', "/");
    let is_autoscaled: bool = job.or_default(&format!("{path}.enableInTreeAutoscaling"))?;
    let is_fault_tolerant = job.get::<IgnoredAny>(&format!("{path}.gcsFaultToleranceOptions"))?.is_some()
        || job.metadata.annotations.get(FAULT_TOLERANCE_ANNOTATION).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let autoscaler = is_autoscaled.then(|| autoscaler(job, path)).transpose()?;

    let mut head: Value = job.or_default(&format!("{path}.headGroupSpec.template"))?;
    let has_container = head["spec"]["containers"][0].is_object();
    let mut hidden_requests = Vec::new();
    if has_container {
        if is_fault_tolerant {
            hidden_requests = request_redis_clean_up(&mut head["spec"]["containers"][0]);
        }
        append(&mut head["spec"], "containers", autoscaler.into_iter().chain(sidecar));
    }
    let head_set = |head: &Value| {
        let template = head.is_object().then(|| head.into());
        PodSetDescription::new("head", format!("{pointer}/headGroupSpec/template"), template, 1)
    };
    let mut uncorrected = vec![head_set(&head)];
    add_overhead(&mut head, hidden_requests);
    let mut pod_sets = vec![head_set(&head)];

    let groups: Vec<WorkerGroup> = job.or_default(&format!("{path}.workerGroupSpecs"))?;
    for (index, group) in groups.iter().enumerate() {
        let pointer = format!("{pointer}/workerGroupSpecs/{index}/template");
        let pod_set = PodSetDescription::new(&group.group_name, pointer, group.template.clone(), group.count());
        uncorrected.push(PodSetDescription { count: group.uncorrected_count(), ..pod_set.clone() });
        pod_sets.push(pod_set);
    }

    let negative = groups.iter().enumerate().find_map(|(index, group)| {
        Some(format!("{field}.workerGroupSpecs[{index}].{} must be 0 or more", group.negative_field()?))
    });
    let headless = (!has_container).then(|| format!("{field}.headGroupSpec.template has no container"));
    let autoscaled = is_autoscaled.then(|| {
        format!(
            "{field}.enableInTreeAutoscaling would let the cluster grow beyond what it is charged, unless the job has \
             the annotation {ELASTIC_ANNOTATION}: \"true\""
        )
    });
    let is_autoscaled = is_autoscaled && headless.is_none() && negative.is_none();
    Ok(Description {
        resizing: Some(Resizing { gated_pod_sets: pod_sets.len(), ready_pods: None, is_autoscaled }),
        pod_sets,
        uncorrected_pod_sets: Some(uncorrected),
        pod_set_name_field: Some(place.group_name_field),
        managed_by: job.get(".spec.managedBy")?,
        spec_error: headless.or(negative).or(autoscaled),
        ..Description::default()
    })
}

/// The container that KubeRay adds to the head of an autoscaled cluster, as Kueue writes it in a Workload.
fn autoscaler(job: &Document, path: &str) -> Result<Value, String> {
    let amounts = json!({"cpu": "500m", "memory": "512Mi"});
    let own = job.get::<Value>(&format!("{path}.autoscalerOptions.resources"))?;
    let resources = own.unwrap_or_else(|| json!({"requests": amounts, "limits": amounts}));
    Ok(json!({"name": "autoscaler", "resources": resources}))
}

fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str().map_or_else(|| value.to_string().parse().ok(), |text| text.parse().ok())
}

/// Raises the requests of the head's container to [`REDIS_CLEAN_UP_REQUESTS`], as Kueue does. A container that has a limit
/// and no request is given its limit, and the new request would hide that. So this returns the amounts that are hidden.
fn request_redis_clean_up(container: &mut Value) -> Vec<(&'static str, Quantity)> {
    let mut hidden = Vec::new();
    for (resource, text) in REDIS_CLEAN_UP_REQUESTS {
        let least = text.parse().map_or(0, Quantity::milli);
        let [request, limit] = ["requests", "limits"].map(|list| &container["resources"][list][resource]);
        if request.is_null() {
            let excess = quantity(limit).map(|limit| limit.milli().saturating_sub(least)).filter(|excess| *excess > 0);
            hidden.extend(excess.map(|excess| (resource, Quantity::from_milli(excess))));
        } else if quantity(request).is_none_or(|request| request.is_negative() || request.milli() >= least) {
            continue;
        }
        object(container, &["resources", "requests"]).insert(resource.into(), json!(text));
    }
    hidden
}

/// Charges a pod more without changing its containers, which Kueue compares with its own after a hand-back.
fn add_overhead(template: &mut Value, amounts: Vec<(&str, Quantity)>) {
    for (resource, amount) in amounts {
        let own = quantity(&template["spec"]["overhead"][resource]);
        let total = own.map_or(amount, |own| own.saturating_add(amount));
        object(template, &["spec", "overhead"]).insert(resource.into(), json!(total.to_string()));
    }
}
