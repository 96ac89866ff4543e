//! How a set is divided into groups and roles, and where their pod templates are.

use berth_api::Name;
use berth_api::frameworks::{LEADER_WORKER_SET, STATEFUL_SET};
use berth_api::kueue::PodSetTopologyRequest;
use berth_api::meta::{Key, Kind, Labels};
use berth_core::work_queue::InNamespace;
use berth_workload::stored_names;

use crate::registry::GATED_KINDS;
use crate::topology_annotations::{IndexLabels, stored_request};

/// The label in which a StatefulSet's controller puts a pod's ordinal.
pub(super) const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
const WORKER_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// The most groups of one LeaderWorkerSet that are queued. Each takes memory and a Workload, whether or not it has pods.
pub(super) const MOST_GROUPS: u32 = 10_000;

/// The pods of a set that share one Workload: all of a StatefulSet, or one replica of a LeaderWorkerSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct GroupId {
    pub kind: Kind,
    pub set: Key,
    pub index: u32,
}

impl InNamespace for GroupId {
    fn namespace(&self) -> &Name {
        &self.set.namespace
    }
}

stored_names! {
    /// A pod set of a group. A LeaderWorkerSet without a leader's template has only `Main`.
    Role {
        Main = "main",
        Leader = "leader",
        Worker = "worker",
    }
}

impl Role {
    /// Where the role's pod template is in a Deployment, StatefulSet or LeaderWorkerSet.
    pub(super) fn path(self, kind: Kind) -> &'static str {
        match (kind, self) {
            (LEADER_WORKER_SET, Self::Leader) => ".spec.leaderWorkerTemplate.leaderTemplate",
            (LEADER_WORKER_SET, _) => ".spec.leaderWorkerTemplate.workerTemplate",
            _ => ".spec.template",
        }
    }

    /// The `topologyRequest` of the role's pod set, from the annotations of its template.
    pub(super) fn topology_request(self, kind: Kind, annotations: &Labels) -> Option<PodSetTopologyRequest> {
        let label = if kind == STATEFUL_SET { POD_INDEX_LABEL } else { WORKER_INDEX_LABEL };
        stored_request(annotations, (self != Self::Leader).then(|| IndexLabels::of_pods(label)).as_ref())
    }

    /// [`Self::path`] as a JSON pointer.
    pub(super) fn pointer(self, kind: Kind) -> String {
        self.path(kind).replace('.', "/")
    }
}

/// The name of a kind's framework, with which its pod templates are stamped.
pub(super) fn framework(kind: Kind) -> &'static str {
    GATED_KINDS.iter().find(|gated| gated.kind == kind).map_or("", |gated| gated.framework)
}
