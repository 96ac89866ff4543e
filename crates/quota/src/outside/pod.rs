//! What is read and kept of a pod, to tell whether it runs under quota.

use std::ops::Range;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::pods::{ADMISSION_GATE, ELASTIC_GATE};
use berth_api::meta::{Key, Metadata, Object};
use berth_api::pod::{Container, PodResourceClaim, PodSpec, PodStatus, ResourceList, Resources, SchedulingGate};
use berth_core::after;
use berth_core::lifecycle::{Phase, pod_phase};
use berth_core::requests::{PodResources, is_claim};
use berth_core::selector::is_subdomain;
use berth_integrations::{POD_SET_LABEL, SUCCESSOR_ANNOTATION, WORKLOAD_ANNOTATION};
use berth_workload::record::WorkloadRecord;
use berth_workload::resource_rules::CLAIMS;
use berth_workload::resources::{Amount, amount};
use berth_workload::slice::SLICE_NAME_ANNOTATION;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::scope::{CountedResources, is_extended};
use super::slices::CurrentSlices;

/// How long after a start, or after its Workload has lost its admission, a pod is not reported. Pods and Workloads are
/// read at different moments, and stopping a job takes several steps.
pub(super) const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(30);
/// How long a terminating pod is not reported. A longer grace period would otherwise hide a pod for as long as it likes.
const TERMINATING_TIME: SignedDuration = SignedDuration::from_mins(10);
/// The annotation of the pod that stands for a kubelet's static pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// A pod, read for its requests and for whether it can be using them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestingPod {
    pub metadata: Metadata,
    spec: RequestingSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestingSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
    resource_claims: Vec<PodResourceClaim>,
    scheduling_gates: Vec<SchedulingGate>,
}

impl Object for RequestingPod {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// The amounts that a pod requests, without zeros.
pub(super) type Requests = Vec<(Name, Amount)>;

/// The resource under which a request is counted. All claims count under one, since a tenant chooses their names.
pub(super) fn counted_as(request: &Name) -> Name {
    if is_claim(request) { CLAIMS.into() } else { request.clone() }
}

/// The Workload and the pod set that a pod says it was made for. Anybody who can create a pod can say so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub workload: Arc<str>,
    pub pod_set: Name,
    /// The Workload that takes over from that one, as a RayService's does from that of its second cluster.
    pub successor: Option<Arc<str>>,
    /// The chain of slices, for a pod of an elastic job. Its current slice takes over from that Workload.
    pub chain: Option<Arc<str>>,
}

impl Claim {
    /// The claim of the pod `pod` on the Workload that takes over, if there is one.
    fn passed_on(self, pod: &Key, slices: &CurrentSlices) -> Option<Self> {
        let current_slice = self.chain.as_ref().and_then(|chain| slices.of(pod, chain));
        let workload = current_slice.or(self.successor.as_ref()).filter(|it| **it != self.workload)?.clone();
        Some(Self { workload, successor: None, ..self })
    }
}

/// Whether pods that name this Workload have passed to the one that takes over, if there is one.
pub fn has_handed_over(workload: Option<&WorkloadRecord>) -> bool {
    workload.is_none_or(|workload| workload.finish.is_some())
}

/// The key of the Workload that a pod's annotation names. `None` for text that is no object's name, which could change
/// the meaning of the path that it is read from.
pub(super) fn named_workload(namespace: &Name, name: &Arc<str>) -> Option<Key> {
    is_subdomain(name).then(|| Key { namespace: namespace.clone(), name: name.clone() })
}

impl RequestingPod {
    pub(super) fn has_ended(&self) -> bool {
        matches!(pod_phase(&self.status), Phase::Finished(_))
    }

    pub(super) fn awaits_admission(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE)
    }

    pub(super) fn claim(&self) -> Option<Claim> {
        let pod_set = self.metadata.labels.get(POD_SET_LABEL).map(|name| name.as_str().into()).unwrap_or_default();
        let workload = self.metadata.annotations.get(WORKLOAD_ANNOTATION).filter(|name| !name.is_empty())?;
        let named = |key| self.metadata.annotations.get(key).filter(|it| !it.is_empty()).map(|it| it.as_str().into());
        let (successor, chain) = (named(SUCCESSOR_ANNOTATION), named(SLICE_NAME_ANNOTATION));
        Some(Claim { workload: workload.as_str().into(), pod_set, successor, chain })
    }

    /// Whether it is an elastic job's, and has the gate that only berth may remove from such a pod.
    pub(super) fn awaits_slice(&self) -> bool {
        self.is_of_elastic_job() && self.spec.scheduling_gates.iter().any(|gate| gate.name == ELASTIC_GATE)
    }

    pub fn is_of_elastic_job(&self) -> bool {
        self.claim().is_some_and(|claim| claim.chain.is_some())
    }

    /// The Workload that it names, if another may take over from that.
    pub fn predecessor(&self) -> Option<Key> {
        let claim = self.claim().filter(|it| it.successor.is_some() || it.chain.is_some())?;
        named_workload(&self.metadata.namespace, &claim.workload)
    }

    /// Makes it name the Workload that has taken over, if there is one.
    pub fn pass_to_successor(&mut self, slices: &CurrentSlices) {
        if let Some(claim) = self.claim().and_then(|claim| claim.passed_on(&self.metadata.key(), slices)) {
            self.metadata.annotations.remove(SUCCESSOR_ANNOTATION);
            self.metadata.annotations.insert(WORKLOAD_ANNOTATION.into(), claim.workload.to_string());
        }
    }

    /// Its requests of the wanted resources, and its claims if [`CLAIMS`] is wanted. The error names a quantity that no API
    /// server would have stored.
    pub(super) fn requests(&self, is_wanted: impl Fn(&Name) -> bool) -> Result<Requests, String> {
        let RequestingSpec { containers, init_containers, resources, overhead, resource_claims, .. } =
            self.spec.clone();
        let spec = PodSpec { containers, init_containers, resources, overhead, resource_claims, ..PodSpec::default() };
        let requests = PodResources::parse(&spec).map_err(|error| error.to_string())?.requests_and_claims().into_iter();
        let amounts = requests.map(|(resource, quantity)| (resource.clone(), amount(&resource, quantity)));
        Ok(amounts.filter(|(resource, amount)| *amount > 0 && is_wanted(&counted_as(resource))).collect())
    }

    /// Its grace period, if it is being deleted.
    pub(super) fn grace_period(&self) -> Option<Range<Timestamp>> {
        let end = self.metadata.deletion_timestamp.as_ref()?.get().unwrap_or_default();
        let length = SignedDuration::from_secs(self.metadata.deletion_grace_period_seconds);
        Some(end.saturating_sub(length).unwrap_or(end)..end)
    }

    /// Whether it is part of its node: a DaemonSet's pod or a static pod.
    fn is_node_agent(&self) -> bool {
        let is_daemon_set = self.metadata.owner_references.iter().any(|it| it.controller && it.kind == "DaemonSet");
        is_daemon_set || self.metadata.annotations.contains_key(MIRROR_ANNOTATION)
    }

    /// When it was created or last changed its state of scheduling. `None` while a gate holds it, and until the
    /// scheduler has noticed that the last gate is gone.
    fn schedulable_since(&self) -> Option<Timestamp> {
        let scheduled = self.status.conditions.iter().find(|condition| condition.r#type == "PodScheduled");
        let is_gated =
            !self.spec.scheduling_gates.is_empty() || scheduled.is_some_and(|it| it.reason == "SchedulingGated");
        let times =
            self.metadata.creation_timestamp.iter().chain(scheduled.and_then(|it| it.last_transition_time.as_ref()));
        (!is_gated).then(|| times.map(|time| time.get().unwrap_or_default()).max().unwrap_or_default())
    }
}

/// What one pod requests of the counted resources, and under which Workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodUse {
    pub(super) key: Key,
    pub(super) claim: Option<Box<Claim>>,
    pub(super) requests: Arc<[(Name, Amount)]>,
    /// The time in which it can be reported.
    pub(super) reportable: Range<Timestamp>,
}

impl PodUse {
    /// Selects the pods that have not ended.
    pub const FIELD_SELECTOR: &str = berth_integrations::PodRecord::FIELD_SELECTOR;

    /// The record of a pod. `None` for one that cannot be outside quota as it is, so that nothing is kept of it.
    pub fn of(pod: &RequestingPod, counted: &CountedResources) -> Option<Self> {
        let since = pod.schedulable_since().filter(|_| !pod.has_ended())?;
        let (claim, is_node_agent) = (pod.claim(), pod.is_node_agent());
        let from = if claim.is_some() { after(since, SETTLING_TIME) } else { Timestamp::MIN };
        let reportable =
            pod.grace_period().map_or(from..Timestamp::MAX, |grace| after(grace.start, TERMINATING_TIME)..grace.end);
        let requests = pod.requests(|it| counted.contains(it) && (!is_node_agent || is_extended(it))).ok()?;
        (!requests.is_empty() && !reportable.is_empty()).then(|| Self {
            key: pod.metadata.key(),
            claim: claim.map(Box::new),
            requests: requests.into(),
            reportable,
        })
    }

    pub fn is_of_elastic_job(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.chain.is_some())
    }

    /// The same pod under the Workload that takes over from its own, if there is one.
    pub(super) fn under_successor(&self, slices: &CurrentSlices) -> Option<Self> {
        let claim = self.claim.clone()?.passed_on(&self.key, slices)?;
        Some(Self { claim: Some(Box::new(claim)), ..self.clone() })
    }

    /// The key of the Workload that it names. The name is empty if it names none.
    pub(super) fn workload_key(&self) -> Key {
        let name = self.claim.as_ref().map(|claim| claim.workload.clone()).unwrap_or_default();
        Key { namespace: self.key.namespace.clone(), name }
    }
}
