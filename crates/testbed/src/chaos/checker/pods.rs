//! Tracking of the pods of queued jobs until they end, even if their jobs are gone.

use std::collections::HashMap;

use serde_json::Value;

use super::quota::is_running;
use super::{Transition, is_deleted, kind, owner, uid};
use crate::client::text;
use crate::objects::QUEUE_LABEL;

#[derive(Clone)]
pub(super) struct Pod {
    /// The UID of the queued job.
    pub job: String,
    /// The ClusterQueue, which has the name of the pod's namespace.
    pub queue: String,
    pub cpus: u64,
}

/// The pods of queued jobs that have not ended, by UID.
#[derive(Clone, Default)]
pub(super) struct LivePods(HashMap<String, Pod>);

impl LivePods {
    /// Applies one change. Returns whether it added a pod.
    pub(super) fn follow(&mut self, transition: &Transition) -> bool {
        let pod = transition.after;
        if pod.is_null() || ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"])) {
            self.0.remove(uid(transition.object()));
            return false;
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
        let Some(job) = owners.find(is_started) else { return false };
        let cpus = text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse();
        let (queue, cpus) = (text(&pod["metadata"]["namespace"]).into(), cpus.unwrap_or(u64::from(u32::MAX)));
        self.0.insert(uid(pod).into(), Pod { job: uid(job).into(), queue, cpus });
        true
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Pod> {
        self.0.values()
    }
}
