//! Builders of objects as users write them, which are valid under both berth's CRDs and upstream's.

use berth_api::kueue::pods::{
    ADMISSION_GATE, GROUP_NAME_KEY, GROUP_TOTAL_ANNOTATION, MANAGED_FINALIZER, MANAGED_LABEL, ROLE_HASH_ANNOTATION,
    TOPOLOGY_GATE,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::job_sets::MANUAL;

pub const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2";
pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
pub const KUEUE_V1BETA1: &str = "kueue.x-k8s.io/v1beta1";
pub const VOLCANO_JOB: &str = "batch.volcano.sh/v1alpha1";
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// The time `seconds` from now, as the API writes it.
pub fn now(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds))
}

/// The condition of this type, or null if there is none.
pub fn condition<'a>(object: &'a Value, r#type: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == r#type).unwrap_or(&Value::Null)
}

pub fn is_true(object: &Value, r#type: &str) -> bool {
    condition(object, r#type)["status"] == "True"
}

pub fn true_condition(r#type: &str, reason: &str, seconds_from_now: i64) -> Value {
    json!({"type": r#type, "status": "True", "reason": reason, "message": "", "lastTransitionTime": now(seconds_from_now)})
}

/// `base` with the fields of `patch` laid over it. Lists are replaced.
pub fn with(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(patches)) = (base.as_object_mut(), &patch) else { return patch };
    for (name, patch) in patches {
        let present = fields.remove(name).unwrap_or_default();
        fields.insert(name.clone(), with(present, patch.clone()));
    }
    base
}

/// An object with only its type and name. `namespace` is empty for a cluster-scoped object.
pub fn named(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let metadata =
        if namespace.is_empty() { json!({"name": name}) } else { json!({"namespace": namespace, "name": name}) };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

pub fn with_spec(api_version: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    with(named(api_version, kind, namespace, name), json!({"spec": spec}))
}

pub fn namespace(name: &str) -> Value {
    named("v1", "Namespace", "", name)
}

pub fn definition(name: &str) -> Value {
    named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name)
}

pub fn lease(namespace: &str, name: &str) -> Value {
    named("coordination.k8s.io/v1", "Lease", namespace, name)
}

/// A pod template whose pods behave as `run` says. See [`crate::RUN`].
pub fn pod_template(cpu: &str, run: &str) -> Value {
    let container = json!({"name": "main", "image": "trainer:1", "resources": {"requests": {"cpu": cpu}}});
    json!({"metadata": {"annotations": {crate::RUN: run}}, "spec": {"restartPolicy": "Never", "containers": [container]}})
}

pub fn job(namespace: &str, name: &str, cpu: &str, run: &str) -> Value {
    with_spec("batch/v1", "Job", namespace, name, json!({"backoffLimit": 0, "template": pod_template(cpu, run)}))
}

/// A suspended Job for the LocalQueue `main`.
pub fn queued_job(namespace: &str, name: &str, cpu: &str, run: &str) -> Value {
    with(
        job(namespace, name, cpu, run),
        json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}, "spec": {"suspend": true}}),
    )
}

/// A JobSet that the simulated controller ignores, so that the test writes its status.
pub fn job_set(namespace: &str, name: &str, ttl: i64) -> Value {
    let workers = json!({"name": "workers", "template": {"spec": {"template": pod_template("1", "ready")}}});
    let spec = json!({"ttlSecondsAfterFinished": ttl, "replicatedJobs": [workers]});
    with(with_spec(JOB_SET, "JobSet", namespace, name, spec), json!({"metadata": {"annotations": {MANUAL: "true"}}}))
}

/// A JobSet for the LocalQueue `main`, with `replicas` Jobs of one pod, which all restart if one fails.
pub fn queued_job_set(namespace: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let template = json!({"spec": {"backoffLimit": 0, "template": pod_template(cpu, "ready")}});
    let workers = json!({"name": "workers", "replicas": replicas, "template": template});
    let spec = json!({"suspend": true, "failurePolicy": {"maxRestarts": 5}, "replicatedJobs": [workers]});
    with(with_spec(JOB_SET, "JobSet", namespace, name, spec), json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

/// A PyTorchJob in the LocalQueue `main`, with a master and two workers of one CPU each. It has no `runPolicy`.
pub fn queued_pytorch_job(namespace: &str, name: &str) -> Value {
    let role = |replicas| json!({"replicas": replicas, "template": pod_template("1", "ready")});
    let spec = json!({"pytorchReplicaSpecs": {"Master": role(1), "Worker": role(2)}});
    let job = with_spec("kubeflow.org/v1", "PyTorchJob", namespace, name, spec);
    with(job, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

/// A task of a Volcano Job, whose pods request a thousandth of a CPU and run until told otherwise.
pub fn volcano_task(name: &str, replicas: u32) -> Value {
    json!({"name": name, "replicas": replicas, "template": pod_template("1m", "ready")})
}

pub fn volcano_job(namespace: &str, name: &str, spec: Value) -> Value {
    with_spec(VOLCANO_JOB, "Job", namespace, name, spec)
}

pub fn flavor(name: &str, spec: Value) -> Value {
    with_spec(KUEUE, "ResourceFlavor", "", name, spec)
}

/// A ClusterQueue for CPU. `quotas` gives each flavor's name and nominal quota.
pub fn cluster_queue(name: &str, quotas: &[(&str, &str)]) -> Value {
    let flavor =
        |(name, cpu): &(&str, &str)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    let group = json!({"coveredResources": ["cpu"], "flavors": quotas.iter().map(flavor).collect::<Value>()});
    with_spec(KUEUE, "ClusterQueue", "", name, json!({"namespaceSelector": {}, "resourceGroups": [group]}))
}

/// An AdmissionCheck that makes ProvisioningRequests, and its config, which has `spec`. Both have this name.
pub fn provisioning_check(name: &str, spec: Value) -> [Value; 2] {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name});
    let check = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    let config = with(json!({"provisioningClassName": "queued.example.com"}), spec);
    [
        with_spec(KUEUE, "AdmissionCheck", "", name, check),
        with_spec(KUEUE, "ProvisioningRequestConfig", "", name, config),
    ]
}

pub fn local_queue(namespace: &str, name: &str, cluster_queue: &str) -> Value {
    with_spec(KUEUE, "LocalQueue", namespace, name, json!({"clusterQueue": cluster_queue}))
}

/// A Workload of one pod, for the LocalQueue `main`.
pub fn workload(namespace: &str, name: &str, cpu: &str) -> Value {
    let pod_set = json!({"name": "main", "count": 1, "template": pod_template(cpu, "ready")});
    with_spec(KUEUE, "Workload", namespace, name, json!({"queueName": "main", "podSets": [pod_set]}))
}

/// A binding that has been moved to the cluster `new`. It is a ClusterResourceBinding if `namespace` is empty.
pub fn binding(namespace: &str, name: &str, tasks: Value) -> Value {
    let kind = if namespace.is_empty() { "ClusterResourceBinding" } else { "ResourceBinding" };
    let mut resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("{name}-app")});
    if !namespace.is_empty() {
        resource["namespace"] = json!(namespace);
    }
    let spec = json!({"resource": resource, "clusters": [{"name": "new"}], "gracefulEvictionTasks": tasks});
    with_spec("work.karmada.io/v1alpha2", kind, namespace, name, spec)
}

pub fn eviction_task(from_cluster: &str) -> Value {
    json!({"fromCluster": from_cluster, "producer": "TaintManager", "reason": "TaintUntolerated"})
}

/// The status with which Karmada reports that it has scheduled this generation of `binding`, and the health of the
/// cluster `new`.
pub fn scheduled(binding: &Value, health: &str) -> Value {
    json!({
        "schedulerObservedGeneration": binding["metadata"]["generation"],
        "aggregatedStatus": [{"clusterName": "new", "health": health}],
    })
}

/// A pod in the LocalQueue `main`, as its user submits it.
pub fn queued_pod(namespace: &str, name: &str, cpu: &str, run: &str) -> Value {
    let pod = with(named("v1", "Pod", namespace, name), pod_template(cpu, run));
    with(pod, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

/// A queued pod as the webhook stores it, with the role `role`.
pub fn gated_pod(namespace: &str, name: &str, cpu: &str, run: &str) -> Value {
    let metadata = json!({
        "labels": {MANAGED_LABEL: "true"},
        "annotations": {ROLE_HASH_ANNOTATION: "role"},
        "finalizers": [MANAGED_FINALIZER],
    });
    let spec = json!({"schedulingGates": [{"name": ADMISSION_GATE}, {"name": TOPOLOGY_GATE}]});
    with(queued_pod(namespace, name, cpu, run), json!({"metadata": metadata, "spec": spec}))
}

/// The name of the pod group that a pod is in by its label.
pub fn group_of(pod: &Value) -> Option<&str> {
    pod["metadata"]["labels"][GROUP_NAME_KEY].as_str()
}

pub fn in_group(pod: Value, group: &str, total: u32) -> Value {
    let annotations = json!({GROUP_TOTAL_ANNOTATION: total.to_string()});
    with(pod, json!({"metadata": {"labels": {GROUP_NAME_KEY: group}, "annotations": annotations}}))
}
