//! Tracking of the pods of queued jobs, and of pods that have lost their gate, until they end. Their jobs may be gone.

use std::collections::HashMap;

use serde_json::Value;

use super::gates::has_ended;
use super::quota::is_running;
use super::{Transition, is_deleted, kind, owner, uid};
use crate::client::text;
use crate::objects::QUEUE_LABEL;

#[derive(Clone)]
pub(super) struct Pod {
    /// The UID of the queued job, or that of the Workload under which the pod lost its gate.
    pub job: String,
    /// The ClusterQueue, which has the name of the pod's namespace.
    pub queue: String,
    pub cpus: u64,
}

/// The pods under quota that have not ended, by UID.
#[derive(Clone, Default)]
pub(super) struct LivePods(HashMap<String, Pod>);

impl LivePods {
    /// Applies one change. Returns whether it added a pod.
    pub(super) fn follow(&mut self, transition: &Transition) -> bool {
        let pod = transition.after;
        let can_never_run = is_deleted(pod) && pod["spec"]["nodeName"].is_null();
        if can_never_run || has_ended(pod) {
            self.0.remove(uid(transition.object()));
            return false;
        }
        if transition.is_ungating() {
            return transition.holder_of_pod().is_some_and(|workload| self.add(pod, workload));
        }
        if kind(pod) != "Pod" || !transition.before.is_null() || transition.is_late {
            return false;
        }
        // Count only pods of started jobs. Kubernetes may create a pod for a job that has just been stopped, which no
        // controller could allow for.
        let is_started = |job: &&Value| match kind(job) {
            "gang" => job["metadata"]["labels"][QUEUE_LABEL].is_string() && !is_deleted(job),
            _ => is_running(job),
        };
        let mut owners = std::iter::successors(transition.find(owner(pod)), |job| transition.find(owner(job)));
        owners.find(is_started).is_some_and(|job| self.add(pod, job))
    }

    /// Returns whether the pod is new.
    fn add(&mut self, pod: &Value, job: &Value) -> bool {
        let cpus = text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse();
        let (queue, cpus) = (text(&pod["metadata"]["namespace"]).into(), cpus.unwrap_or(u64::from(u32::MAX)));
        self.0.insert(uid(pod).into(), Pod { job: uid(job).into(), queue, cpus }).is_none()
    }

    pub(super) fn uids_under<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(_, pod)| pod.job == job).map(|(uid, _)| uid.as_str())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Pod> {
        self.0.values()
    }
}
