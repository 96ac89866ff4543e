//! Which objects `get` lists, and what must be read for that.

use berth_api::Name;
use berth_api::frameworks::{POD, REPLICA_SET};
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::meta::{Kind, LabelSelector};
use berth_core::selector;
use berth_runtime::Source;

use crate::reader::within;
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work_kinds::{REPLICATED_KINDS, WorkKinds};
use crate::workload_index::{group_workload, is_managed_pod, is_queued_by_pods, queued_pod_sources};

/// Which objects to list. A field that is empty selects all.
#[derive(Default)]
pub(crate) struct ListQuery {
    pub namespace: Name,
    pub kinds: Vec<Kind>,
    pub names: Vec<String>,
    pub selector: LabelSelector,
}

impl ListQuery {
    /// What must be listed. Of pods and sets, that is only the queued ones, unless their kind is asked for.
    pub(super) fn sources(&self, work_kinds: &WorkKinds) -> Vec<Source> {
        let is_asked = |kind| self.kinds.contains(&kind);
        let is_default = |kind| self.kinds.is_empty() && ![POD, REPLICA_SET].contains(&kind);
        let listed = work_kinds.kinds().filter(|kind| is_asked(kind) || is_default(kind) || *kind == WORKLOAD);
        let source = |kind: Kind| {
            let only_queued = REPLICATED_KINDS.contains(&kind) && !is_asked(kind);
            Source { label_selector: only_queued.then(|| QUEUE_NAME_LABEL.into()), ..within(kind, &self.namespace) }
        };
        let needs_pods = self.kinds.is_empty() || self.kinds.iter().copied().any(is_queued_by_pods);
        let pods = queued_pod_sources(&self.namespace).into_iter().filter(|it| needs_pods && !is_asked(it.kind));
        listed.map(source).chain(pods).collect()
    }

    pub(super) fn selects(&self, snapshot: &Snapshot, (kind, object): ObjectWithKind) -> bool {
        let metadata = &object.metadata;
        (if self.kinds.is_empty() { has_own_row(snapshot, (kind, object)) } else { self.kinds.contains(&kind) })
            && (self.namespace.is_empty() || self.namespace == metadata.namespace)
            && (self.names.is_empty() || self.names.iter().any(|name| **name == *metadata.name))
            && selector::selects(&self.selector, &metadata.labels)
    }
}

/// Whether an object is listed when no kind is asked for. A pod group is listed as its Workload, once it has one.
fn has_own_row(snapshot: &Snapshot, (kind, object): ObjectWithKind) -> bool {
    let is_batch_work = |(kind, object): ObjectWithKind| match kind {
        POD => is_managed_pod(object),
        REPLICA_SET => false,
        _ => !REPLICATED_KINDS.contains(&kind) || object.metadata.labels.contains_key(QUEUE_NAME_LABEL),
    };
    let is_part = match kind {
        POD => group_workload(snapshot, object).is_some(),
        WORKLOAD => snapshot.owners_of(object).any(|(owner, _)| owner != POD),
        _ => false,
    };
    is_batch_work((kind, object)) && !is_part && !snapshot.owner_chain((kind, object)).skip(1).any(is_batch_work)
}
