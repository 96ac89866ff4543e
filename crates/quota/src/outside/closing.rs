//! Namespaces that are closed to pods outside quota, and the review of a pod in one.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Key, Metadata};
use berth_integrations::POD_SET_LABEL;
use berth_workload::record::WorkloadRecord;
use berth_workload::resource_rules::ResourceRules;
use berth_workload::resources::quantity;

use super::pod::{Claim, RequestingPod, Requests, named_workload};
use super::rule::{OutsideReason, PodSetRoom};

/// The label that closes a Namespace, with the value `deny`.
pub const CLOSED_LABEL: &str = "berth.dev/outside-quota";
/// The annotation that lists the resources for which a Namespace is closed. A label's value cannot hold their names.
pub const CLOSED_RESOURCES_ANNOTATION: &str = "berth.dev/outside-quota-resources";

/// What a namespace's pods may request only under quota.
#[derive(Debug)]
pub struct Closure {
    /// The listed resources, and those that are charged as one of them. It is empty if it holds for all resources.
    resources: BTreeSet<Name>,
    rules: Arc<ResourceRules>,
}

impl Closure {
    /// `None` for a namespace that is open.
    pub fn of(namespace: &Metadata, rules: &Arc<ResourceRules>) -> Option<Self> {
        namespace.labels.get(CLOSED_LABEL).filter(|value| *value == "deny")?;
        let listed = namespace.annotations.get(CLOSED_RESOURCES_ANNOTATION).map_or("", String::as_str);
        let names = listed.split(|it: char| it == ',' || it.is_whitespace()).filter(|name| !name.is_empty());
        let listed: Vec<_> = names.map(Name::from).collect();
        let resources = listed.iter().flat_map(|it| rules.sources_of(it).chain([it.clone()])).collect();
        Some(Self { resources, rules: rules.clone() })
    }

    pub fn covers(&self, resource: &Name) -> bool {
        self.resources.is_empty() || self.resources.contains(resource)
    }
}

/// A pod in a closed namespace that is about to be able to run, and for which an admitted Workload must have room.
#[derive(Debug)]
pub struct PodReview {
    pub(super) key: Key,
    pub(super) claim: Option<Claim>,
    requests: Requests,
    rules: Arc<ResourceRules>,
    awaits_slice: bool,
}

impl PodReview {
    /// The review that a new or changed pod needs, or `None` if it is allowed as it is. `stored` is the pod before an
    /// update. The error says why the pod cannot be read.
    pub fn of(pod: &RequestingPod, stored: Option<&RequestingPod>, closure: &Closure) -> Result<Option<Self>, String> {
        let (claim, requests) = (pod.claim(), pod.requests(|resource| closure.covers(resource))?);
        let takes_no_more_than = |stored: &RequestingPod| {
            let before = stored.requests(|_| true).unwrap_or_default();
            let had = |(resource, amount): &(Name, _)| before.iter().any(|it| it.0 == *resource && it.1 >= *amount);
            !stored.awaits_admission() && stored.claim() == claim && requests.iter().all(had)
        };
        let is_allowed =
            requests.is_empty() || pod.awaits_admission() || pod.has_ended() || stored.is_some_and(takes_no_more_than);
        Ok((!is_allowed).then(|| Self {
            key: pod.metadata.key(),
            claim,
            requests,
            rules: closure.rules.clone(),
            awaits_slice: pod.awaits_slice(),
        }))
    }

    /// The Workload that the pod names.
    pub fn workload_to_read(&self) -> Option<Key> {
        named_workload(&self.key.namespace, &self.claim.as_ref()?.workload)
    }

    /// Whether the pod is gated until `workload` has a place for it, so that only its size needs a check.
    pub fn is_counted_at_its_gate(&self, workload: Option<&WorkloadRecord>) -> bool {
        let chain = workload.and_then(|it| it.slice.as_ref()).map(|slice| &slice.chain);
        self.awaits_slice && chain == self.claim.as_ref().and_then(|claim| claim.chain.as_ref())
    }

    /// The label selector that finds, among others, the pods with which this one shares its pod set.
    pub fn sibling_selector(&self) -> String {
        format!("{POD_SET_LABEL}={}", self.claim.as_ref().map_or("", |claim| claim.pod_set.as_str()))
    }

    /// Checks the pod against the Workload that it names, when `taken` other pods are in its pod set. The error is the
    /// message of the denial.
    pub fn check(&self, workload: Option<&WorkloadRecord>, taken: usize) -> Result<(), String> {
        let room = PodSetRoom::claimed(self.claim.as_ref(), workload, &self.rules)
            .map_err(|reason| self.denial(reason, None))?;
        room.excess(&self.requests, taken).map_or(Ok(()), |(reason, _)| Err(self.denial(reason, Some(&room))))
    }

    fn denial(&self, reason: OutsideReason, room: Option<&PodSetRoom>) -> String {
        let in_words = |amount_of: &dyn Fn(&Name, i128) -> i128| {
            let each = self.requests.iter().map(|(it, own)| format!("{} {it}", quantity(it, amount_of(it, *own))));
            each.collect::<Vec<_>>().join(", ")
        };
        let (workload, pod_set) = self.claim.as_ref().map_or(("", ""), |it| (&*it.workload, it.pod_set.as_str()));
        let queue_it = format!(
            "Give the pod, or the job that makes it, the label {QUEUE_NAME_LABEL} with the name of a LocalQueue"
        );
        let (why, advice) = match reason {
            OutsideReason::NotQueued => ("it is not queued".into(), queue_it),
            OutsideReason::WorkloadNotFound => (format!("its Workload {workload} does not exist"), queue_it),
            OutsideReason::WorkloadNotAdmitted => (
                format!("its Workload {workload} is not admitted"),
                format!("`kubectl berth why workload/{workload}` says why"),
            ),
            OutsideReason::PodSetNotFound => (format!("its Workload {workload} has no pod set {pod_set:?}"), queue_it),
            OutsideReason::TooManyPods => (
                format!(
                    "pod set {pod_set} of Workload {workload} already has the {} pods that it holds quota for",
                    room.map_or(0, |room| room.pods)
                ),
                "Wait until one of them has ended, or queue more pods as a job of their own".into(),
            ),
            OutsideReason::TooLarge => (
                format!(
                    "pod set {pod_set} of Workload {workload} was admitted with {} for each pod",
                    in_words(&|resource, _| room.map_or(0, |room| room.per_pod(resource)))
                ),
                "Declare all that the pod requests, injected containers included, in its job's template".into(),
            ),
        };
        format!(
            "namespace {} is closed to pods outside quota. This pod requests {}, but {why}. {advice}",
            self.key.namespace,
            in_words(&|_, own| own)
        )
    }
}
