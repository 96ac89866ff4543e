//! Submits new objects to a simulation, as the API server, the webhook and the objects' own controllers would.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use berth_api::frameworks::{DEPLOYMENT, POD, STATEFUL_SET, VOLCANO_JOB};
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_api::{Time, Verbatim};
use berth_core::json::object;
use berth_core::ownership::controller_reference;
use berth_core::write::merged;
use berth_integrations::{JobSettings, registry};
use berth_quota_rules::Simulation;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::closed_namespaces;
use super::review::reviewed;
use super::volcano::workload_for;
use crate::snapshot::Snapshot;
use crate::work::{Identity, replicas};
use crate::workload_index::is_managed_pod;

/// The most pods that a plan makes for one Deployment or StatefulSet.
const MOST_PODS: u32 = 10_000;

/// A new object that the plan must account for.
pub(super) struct Submission {
    pub kind: Kind,
    pub object: Verbatim,
    /// The reason and message of why it would not even be queued.
    pub refusal: Option<(&'static str, String)>,
}

/// A simulation, and what has been submitted to it.
pub(super) struct Submitter<'a> {
    pub simulation: Simulation,
    pub submissions: Vec<Submission>,
    snapshot: &'a Snapshot,
    /// The new objects, as the webhook left them.
    created: Snapshot,
    settings: JobSettings,
    now: Timestamp,
}

impl<'a> Submitter<'a> {
    /// Lets the simulation settle first.
    pub(super) fn new(
        mut simulation: Simulation,
        snapshot: &'a Snapshot,
        settings: JobSettings,
        now: Timestamp,
    ) -> Result<Self> {
        simulation.run().map_err(|why| anyhow!(why))?;
        Ok(Self { simulation, submissions: Vec::new(), snapshot, created: Snapshot::default(), settings, now })
    }

    /// Creates an object and lets the simulation settle. A set whose pods are queued one by one is replaced by those.
    pub(super) fn submit(&mut self, kind: Kind, new: &Verbatim) -> Result<()> {
        let mut submission = self.create(kind, new)?;
        if submission.refusal.is_none() && ![POD, DEPLOYMENT, STATEFUL_SET, WORKLOAD].contains(&kind) {
            let denial = self.denial_of_pods(kind, &submission.object);
            submission.refusal = denial.map(|why| ("OutsideQuota", format!("The webhook would deny its pods: {why}")));
        }
        let makes_queued_pods = [DEPLOYMENT, STATEFUL_SET].contains(&kind)
            && submission.refusal.is_none()
            && self.simulation.workloads_of(kind, &submission.object).is_empty()
            && self.submit_pods(kind, &submission.object, 0..replicas(&submission.object))?;
        self.submissions.extend((!makes_queued_pods).then_some(submission));
        Ok(())
    }

    /// Creates pods from a set's template, if they would be queued by themselves. Returns whether they would.
    pub(super) fn submit_pods(&mut self, kind: Kind, set: &Verbatim, ordinals: Range<u32>) -> Result<bool> {
        let template = set.read::<Value>().map_err(|bad| anyhow!(bad.error))?["spec"]["template"].take();
        for ordinal in ordinals.clone() {
            let submission = self.create(POD, &self.pod_of(kind, set, &template, ordinal)?)?;
            let is_refused = submission.refusal.is_some();
            if !is_refused && !is_managed_pod(&submission.object) {
                return Ok(false);
            }
            self.submissions.push(submission);
            if is_refused {
                break;
            }
            let label = Identity::of(kind, set).label;
            ensure!(ordinals.end - ordinals.start <= MOST_PODS, "{label}: a plan makes at most {MOST_PODS} pods");
        }
        Ok(!ordinals.is_empty())
    }

    /// Why a closed namespace would deny the pods of a job that nothing queues, if it would.
    fn denial_of_pods(&mut self, kind: Kind, job: &Verbatim) -> Option<String> {
        let may_be_queued = job.metadata.labels.contains_key(QUEUE_NAME_LABEL)
            || !job.metadata.owner_references.is_empty()
            || !self.simulation.workloads_of(kind, job).is_empty();
        let whole = job.read::<Value>().ok().filter(|_| !may_be_queued)?;
        closed_namespaces::pod_templates(&whole["spec"]).into_iter().find_map(|template| {
            let pod = with_default_requests(&self.pod_of(kind, job, template, 0).ok()?)?;
            // A pod that names a queue itself is gated.
            closed_namespaces::denial(self.snapshot, &pod, &self.settings)
                .filter(|_| !pod.metadata.labels.contains_key(QUEUE_NAME_LABEL))
        })
    }

    fn pod_of(&self, kind: Kind, set: &Verbatim, template: &Value, ordinal: u32) -> Result<Verbatim> {
        let metadata = json!({
            "namespace": set.metadata.namespace,
            "name": self.free_pod_name(set, ordinal),
            "uid": format!("{}-{ordinal:08}", set.metadata.uid),
            "resourceVersion": "1",
            "creationTimestamp": Time::from(self.now),
            "ownerReferences": [controller_reference(kind, &set.metadata.revision())],
        });
        let pod = merged(template.clone(), &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        Ok(Verbatim::new(&pod.to_string())?)
    }

    /// A name for a set's pod that no other pod has.
    fn free_pod_name(&self, set: &Verbatim, ordinal: u32) -> String {
        let mut name = format!("{}-{ordinal}", set.metadata.name);
        while self.stored(POD, &Key::new(&set.metadata.namespace, &name)).is_some() {
            name.push('x');
        }
        name
    }

    fn stored(&self, kind: Kind, key: &Key) -> Option<&Verbatim> {
        self.created.get(kind, key).or_else(|| self.snapshot.get(kind, key))
    }

    fn create(&mut self, kind: Kind, new: &Verbatim) -> Result<Submission> {
        let submission = match self.admit(kind, new) {
            Ok(object) => Submission { kind, object, refusal: None },
            Err(refusal) => return Ok(Submission { kind, object: new.clone(), refusal: Some(refusal) }),
        };
        self.created.insert(kind, submission.object.clone());
        self.simulation.store(kind, submission.object.clone());
        self.simulation.run().map_err(|why| anyhow!(why))?;
        Ok(submission)
    }

    /// The object as it would be stored, or why it would be refused. A Volcano Job gets its Workload here, since
    /// berth-job is not part of the simulation.
    fn admit(&mut self, kind: Kind, new: &Verbatim) -> Result<Verbatim, (&'static str, String)> {
        if kind == VOLCANO_JOB
            && let Some(workload) = workload_for(new, self.snapshot, self.now).map_err(|why| ("Invalid", why))?
        {
            self.simulation.create_workload(workload);
        }
        if [WORKLOAD, VOLCANO_JOB].contains(&kind) {
            return Ok(new.clone());
        }
        let denial = |reason, why| (reason, format!("The webhook would deny it: {why}"));
        let is_labelled = new.metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty());
        if let Some(why) =
            registry::job_kind(kind).filter(|_| is_labelled).and_then(|it| self.settings.why_switched_off(it))
        {
            return Err(denial("Unsupported", why));
        }
        let defaulted = (kind == POD).then(|| with_default_requests(new)).flatten();
        let reason = if self.settings.queues(kind) { "Invalid" } else { "Unsupported" };
        let object =
            reviewed(kind, defaulted.as_ref().unwrap_or(new), &self.settings, |kind, key| self.stored(kind, key))
                .map_err(|why| denial(reason, why))?;
        let of_namespace =
            (kind == POD).then(|| closed_namespaces::denial(self.snapshot, &object, &self.settings)).flatten();
        of_namespace.map_or(Ok(object), |why| Err(denial("OutsideQuota", why)))
    }
}

/// A pod whose containers request their limits unless they say otherwise, as the API server makes them before it calls
/// a webhook. The pod's role in its group depends on that.
fn with_default_requests(pod: &Verbatim) -> Option<Verbatim> {
    let mut pod: Value = pod.read().ok()?;
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for (resource, limit) in container["resources"]["limits"].as_object().cloned().unwrap_or_default() {
                object(container, &["resources", "requests"]).entry(resource).or_insert(limit);
            }
        }
    }
    Verbatim::new(&pod.to_string()).ok()
}
