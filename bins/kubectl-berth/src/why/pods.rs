//! Explains work by its pods: those that cannot be made or started, and those that no Workload covers.

use berth_api::Verbatim;
use berth_api::batch::{JOB, Job};
use berth_api::frameworks::{DEPLOYMENT, POD, REPLICA_SET, STATEFUL_SET};
use berth_api::kueue::{CLUSTER_QUEUE, QUEUE_NAME_LABEL, WORKLOAD};
use berth_core::json::items;
use berth_core::lifecycle::Work;
use serde_json::Value;

use super::explain::{Explainer, ReasonAndMessage, sentences};
use super::subject::Subject;
use super::{Circumstance, Explanation};
use crate::outside_quota;
use crate::work::Identity;
use crate::workload_index::{Standing, is_queued_by_pods};

/// The reasons of the Events in which Kubernetes' Job controller reports an attempt to create a pod.
const POD_CREATIONS: [&str; 2] = ["FailedCreate", "SuccessfulCreate"];

impl Explainer<'_> {
    /// Explains a job whose pods the API server refuses to create. Only the last attempt of each of its Jobs counts.
    pub(super) fn refused_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let owner = if subject.object.0 == WORKLOAD { subject.root_owner.1 } else { subject.object.1 };
        let belongs_to_it = |job: &&Verbatim| self.snapshot.is_below((JOB, job), owner);
        let refusal = |job: &Verbatim| {
            let events = self.events(JOB, &job.metadata.key(), Some(&job.metadata.uid));
            let last = events.into_iter().rfind(|event| POD_CREATIONS.contains(&event.reason.as_str()))?;
            let job = job.read::<Job>().ok().filter(|job| !job.spec.suspend && last.reason == "FailedCreate")?;
            let (wanted, status) = (job.lifecycle().declared_children, &job.status);
            (u64::from(status.active) + u64::from(status.succeeded) < wanted).then_some(last.message)
        };
        let message = self.snapshot.of(JOB).filter(belongs_to_it).find_map(refusal)?;
        Some(("PodsRefused", sentences(["The API server refuses its pods", &message])))
    }

    /// Explains a set whose pods the API server refuses to create.
    pub(super) fn refused_replicas(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let (kind, set) = subject.object;
        let status = set.read::<Value>().ok()?["status"].take();
        let message = if [DEPLOYMENT, REPLICA_SET].contains(&kind) {
            let is_refusal = |it: &&Value| {
                it["type"] == "ReplicaFailure" && it["status"] == "True" && it["reason"] == "FailedCreate"
            };
            items(&status["conditions"]).iter().find(is_refusal)?["message"].as_str().unwrap_or_default().to_owned()
        } else if kind == STATEFUL_SET && status["replicas"].as_u64().unwrap_or(0) < subject.progress.declared? {
            let events = self.events(kind, &set.metadata.key(), Some(&set.metadata.uid));
            let last = events.into_iter().rfind(|event| POD_CREATIONS.contains(&event.reason.as_str()));
            last.filter(|event| event.reason == "FailedCreate")?.message
        } else {
            return None;
        };
        Some(("PodsRefused", sentences(["The API server refuses its pods", &message])))
    }

    /// The words for work that has pods outside quota, as `kubectl berth quota` would report them.
    pub(super) fn outside_quota(&self, subject: &Subject, explanation: &mut Explanation) -> Option<String> {
        let pods = Some(subject.unqueued_pods()).filter(|pods| !pods.is_empty())?;
        let extent = match self.snapshot.failed_list(CLUSTER_QUEUE) {
            Some(_) => "may run outside quota".into(),
            None => {
                let requested = outside_quota::requested_by(&pods, self.snapshot, self.admission.jobs(), self.now)?;
                format!("runs outside quota with {requested}")
            }
        };
        let (kind, owner) = subject.root_owner;
        let queue = owner.metadata.labels.get(QUEUE_NAME_LABEL);
        let is_paused = owner.read::<Value>().is_ok_and(|it| it["spec"]["paused"] == true);
        explanation.circumstance = Some(Circumstance::OutsideQuota {
            owner: Identity::of(kind, owner),
            names_queue: queue.is_some(),
            is_paused,
        });
        if subject.workloads.is_empty() {
            explanation.local_queue = None;
        }
        Some(match queue {
            Some(queue) => format!("It {extent}: it names queue {queue}, but {} of its pods never queued", pods.len()),
            None => format!("It is not queued, and {extent}"),
        })
    }

    /// Explains a job that has finished and left pods running, or a part of such a job. If pods cannot be listed, a
    /// Workload that still holds quota stands for them.
    pub(super) fn left_running(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let (kind, job) = subject.finished_job?;
        let holds_quota =
            subject.workload().is_some_and(|it| matches!(Standing::of(it), Standing::Admitted | Standing::Unsettled));
        let left = match subject.pods_left_running()[..] {
            [] if holds_quota && subject.object.0 != POD && self.snapshot.failed_list(POD).is_some() => {
                "may have left pods".into()
            }
            [] => return None,
            [pod] => format!("left pod {}", pod.metadata.name),
            ref pods => format!("left {} pods", pods.len()),
        };
        let quota = if holds_quota {
            "Its Workload keeps its quota until they end"
        } else {
            "No Workload holds quota for them"
        };
        Some(("OrphanedPods", format!("{} has finished, and {left} running. {quota}", Identity::of(kind, job).label)))
    }

    /// Explains pods that keep their gate though their Workload is admitted.
    pub(super) fn gated_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let gated: Vec<_> = subject.gated_pods().collect();
        let warning = |Verbatim { metadata, .. }: &Verbatim| {
            let events = self.events(POD, &metadata.key(), Some(&metadata.uid));
            let event = events.into_iter().rfind(|event| event.reason == "CannotStart")?;
            Some(format!("Pod {}: {}", metadata.name, event.message))
        };
        let why = gated.iter().copied().find_map(warning);
        let why = why.as_deref().unwrap_or("Each starts once its Workload has a free place for it");
        (!gated.is_empty())
            .then(|| ("PodsGated", sentences([&format!("{} of its pods are still gated", gated.len()), why])))
    }

    /// Explains a job whose pods cannot be scheduled or started. Quota guarantees neither a node nor an image.
    pub(super) fn stuck_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let start_problem = |pod: &Verbatim| {
            let status = &pod.read::<Value>().ok()?["status"];
            // A job is asked only about its pods that have yet to start.
            if status["phase"] == "Running" && subject.object.0 != POD && !is_queued_by_pods(subject.root_owner.0) {
                return None;
            }
            let unscheduled =
                items(&status["conditions"]).iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
            let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
            let waiting =
                containers.map(|container| &container["state"]["waiting"]).find(|state| state["message"].is_string());
            let (reason, state) =
                unscheduled.map(|it| ("PodsUnschedulable", it)).or(waiting.map(|it| ("PodsNotStarted", it)))?;
            let reported = [&state["reason"], &state["message"]].map(|text| text.as_str().unwrap_or_default());
            Some((reason, format!("{}: {}", pod.metadata.name, reported.join(": "))))
        };
        let stuck: Vec<_> = subject.pods().filter_map(start_problem).collect();
        stuck.first().map(|(reason, first)| (*reason, format!("{} of its pods cannot start. Pod {first}", stuck.len())))
    }
}
