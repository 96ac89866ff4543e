//! The labels, annotations and scheduling gates with which Kueue queues pods.

/// The label of a pod that is queued by scheduling gate. Its value is `true`.
pub const MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";
/// Keeps a queued pod until its end has been noted on its Workload.
pub const MANAGED_FINALIZER: &str = "kueue.x-k8s.io/managed";
/// Keeps a pod from being scheduled until its Workload is admitted.
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// Keeps a pod from being scheduled until it has a place in a topology.
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
/// Keeps a pod of an elastic job from being scheduled until a slice has quota for it.
pub const ELASTIC_GATE: &str = "kueue.x-k8s.io/elastic-job";
/// The condition of a pod that was failed before it had a node, because it selects one that it will not get.
pub const TERMINATED_BY_KUEUE: &str = "TerminatedByKueue";
/// The annotation that names a pod's pod set in the Workload of its group.
pub const ROLE_HASH_ANNOTATION: &str = "kueue.x-k8s.io/role-hash";
/// The annotation, or else the label, that names a pod's group.
pub const GROUP_NAME_KEY: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_TOTAL_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-total-count";
/// Set to `true`, it says that a group never finishes.
pub const GROUP_SERVING_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-serving";
/// Set to `true`, it lets the first pod of a group stand for all of them.
pub const GROUP_FAST_ADMISSION_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
/// Set to `false`, it says that no replacement is to come once all pods of the group have ended.
pub const RETRIABLE_IN_GROUP_ANNOTATION: &str = "kueue.x-k8s.io/retriable-in-group";
/// The label that holds a pod's index in its group.
pub const GROUP_INDEX_LABEL: &str = "kueue.x-k8s.io/pod-group-pod-index";
/// The annotation that names the label from which [`GROUP_INDEX_LABEL`] is copied.
pub const GROUP_INDEX_LABEL_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-pod-index-label";
/// The annotation of a pod template whose pods are gated for their parent. Its value is the parent's framework.
pub const SUSPENDING_PARENT_ANNOTATION: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// Set to `true`, it marks a Workload as that of a pod group.
pub const GROUP_WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/is-group-workload";
