//! What is kept of a queued StatefulSet or LeaderWorkerSet.

use std::ops::Range;
use std::sync::Arc;

use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::pods::SUSPENDING_PARENT_ANNOTATION;
use berth_api::kueue::{MULTIKUEUE_ORIGIN_LABEL, PodSetTopologyRequest};
use berth_api::meta::{Kind, Labels, ObjectReference, Revision};
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name, Time};
use berth_core::ownership::ControllerRef;
use berth_workload::features::{Feature, GATE_ANNOTATION, inherited_annotations};
use berth_workload::pod_sets::{PodSet, PodShape};
use jiff::Timestamp;
use serde_json::Value;

use super::layout::{MOST_GROUPS, Role, framework};
use crate::queueing_keys::QueueingKeys;
use crate::topology_annotations::{self, AnnotatedPodSet, checked};

/// The parts of a set that decisions need. It is kept in place of the object, to save memory.
#[derive(Clone, Debug)]
pub struct SetRecord {
    pub(super) kind: Kind,
    pub(super) revision: Revision,
    /// The error names the field that cannot be read.
    pub(super) spec: Result<SetSpec, String>,
}

/// What a set asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SetSpec {
    pub generation: i64,
    pub created_at: Option<Timestamp>,
    pub queue: Option<Name>,
    /// The WorkloadPriorityClass that its label names.
    pub priority_class: Option<Name>,
    /// The PriorityClass of the first pod template that names one.
    pub pod_priority_class: Option<Name>,
    pub max_seconds: Option<i32>,
    /// The value of [`GATE_ANNOTATION`].
    pub admission_gate: Option<Name>,
    /// The annotations that its Workloads inherit, among them the parameters of their ProvisioningRequests.
    pub inherited_annotations: Option<Box<Labels>>,
    pub unsupported: Option<Feature>,
    /// Whether its templates have the stamp that makes the webhook gate their pods.
    pub is_stamped: bool,
    /// Whether a MultiKueue manager has made it. The manager then makes its Workloads too.
    pub is_worker_copy: bool,
    /// The pod sets of one group.
    pub pod_sets: Arc<[PodSet]>,
    /// The `topologyRequest` of each of those.
    pub topology_requests: Box<[Option<PodSetTopologyRequest>]>,
    pub scale: Scale,
}

/// Which groups and pods a set is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Scale {
    /// A StatefulSet, which is one group.
    Pods { ordinals: Range<u32>, rollout: Option<Rollout> },
    /// A LeaderWorkerSet. Its controller may run `with_surge` groups, if that is more than `replicas`.
    Groups { replicas: u32, with_surge: u32, is_updating: bool },
}

/// The revision at which a StatefulSet's controller would make a pod again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rollout {
    pub revision: Arc<str>,
    /// The lowest ordinal that gets this revision.
    pub first_ordinal: u32,
}

impl SetRecord {
    /// Reads a StatefulSet or LeaderWorkerSet. `None` for one that is being deleted, or is not queued in its own right.
    pub fn read(kind: Kind, set: &Document) -> Option<Self> {
        let metadata = &set.metadata;
        let annotations = set.or_default::<Labels>(&format!("{}.metadata.annotations", Role::Main.path(kind)));
        let stamp = annotations.unwrap_or_default().remove(SUSPENDING_PARENT_ANNOTATION);
        // The webhook leaves a set unstamped if an ancestor's Workload covers it.
        let is_queued = match &stamp {
            Some(stamp) => stamp == framework(kind),
            None => QueueingKeys(metadata).queue().is_some() && ControllerRef::of(metadata).is_none(),
        };
        (is_queued && !metadata.is_deleting()).then(|| Self {
            kind,
            revision: metadata.revision(),
            spec: SetSpec::read(kind, set).map(|spec| SetSpec { is_stamped: stamp.is_some(), ..spec }),
        })
    }

    pub(super) fn reference(&self) -> ObjectReference {
        ObjectReference::to(self.kind, &self.revision)
    }

    /// How many groups it may have.
    pub(super) fn most_groups(&self) -> u32 {
        match self.spec.as_ref().map(|spec| &spec.scale) {
            Ok(Scale::Groups { replicas, with_surge, .. }) => *replicas.max(with_surge).min(&MOST_GROUPS),
            Ok(Scale::Pods { .. }) | Err(_) => 1,
        }
    }
}

/// The pod sets of one group of a set, and their PriorityClass. `None` if the set cannot be read.
pub(crate) fn pod_sets_of_group(kind: Kind, set: &Document) -> Option<(Arc<[PodSet]>, Option<Name>)> {
    SetSpec::read(kind, set).ok().map(|spec| (spec.pod_sets, spec.pod_priority_class))
}

impl SetSpec {
    pub(super) fn read(kind: Kind, set: &Document) -> Result<Self, String> {
        let replicas = set.get(".spec.replicas")?.unwrap_or(1);
        let (scale, roles) = match kind {
            STATEFUL_SET => (Scale::of_stateful_set(set, replicas)?, vec![(Role::Main, replicas)]),
            _ => (Scale::of_leader_worker_set(set, replicas)?, roles_in_group(kind, set)?),
        };
        let (mut pod_sets, mut pod_priority_class) = (Vec::new(), None);
        let (mut topology_requests, mut annotated) = (Vec::new(), Vec::new());
        for (role, count) in roles {
            let path = role.path(kind);
            let template: RawTemplate = set.get(path)?.ok_or_else(|| format!("{path} is missing"))?;
            let shape = PodShape::read(Some(&template)).map(|(template, shape)| {
                let class = template.spec.priority_class_name.filter(|name| !name.is_empty());
                pod_priority_class = pod_priority_class.take().or(class);
                shape
            });
            let annotations = template.annotations();
            let request = role.topology_request(kind, &annotations);
            let topology = checked(request.as_ref(), count);
            topology_requests.push(request);
            annotated.push(AnnotatedPodSet {
                field: format!("{path}.metadata.annotations"),
                annotations,
                // A StatefulSet may be scaled down below the size of a slice, as it is to stop it.
                count: if kind == STATEFUL_SET { u32::MAX } else { count },
            });
            pod_sets.push(PodSet { name: role.name().into(), count, min_count: None, shape, topology });
        }
        topology_annotations::check(&annotated)?;
        let metadata = &set.metadata;
        Ok(Self {
            generation: metadata.generation,
            created_at: metadata.creation_timestamp.as_ref().and_then(Time::get),
            queue: QueueingKeys(metadata).queue(),
            priority_class: QueueingKeys(metadata).priority_class(),
            pod_priority_class,
            max_seconds: QueueingKeys(metadata).max_seconds()?,
            admission_gate: QueueingKeys(metadata).annotation(GATE_ANNOTATION).map(Name::from),
            inherited_annotations: inherited_annotations(metadata),
            unsupported: Feature::in_metadata(metadata),
            is_stamped: false,
            is_worker_copy: metadata.labels.contains_key(MULTIKUEUE_ORIGIN_LABEL),
            pod_sets: pod_sets.into(),
            topology_requests: topology_requests.into(),
            scale,
        })
    }

    /// One of its pod sets, as a Workload would hold it with another count.
    pub(super) fn resized(&self, pod_set: &PodSet, count: u32) -> PodSet {
        let request = self.pod_sets.iter().zip(&self.topology_requests).find(|(own, _)| own.name == pod_set.name);
        PodSet { count, topology: checked(request.and_then(|(_, it)| it.as_ref()), count), ..pod_set.clone() }
    }

    /// Whether its pods must share a domain with others of the set. A pod that was queued alone would be placed anywhere.
    pub(super) fn keeps_pods_together(&self) -> bool {
        self.topology_requests.iter().flatten().any(|request| {
            let has_slices =
                request.pod_set_slice_size.is_some() || !request.podset_slice_required_topology_constraints.is_empty();
            request.required.is_some() || request.pod_set_group_name.is_some() || has_slices
        })
    }
}

impl Scale {
    fn of_stateful_set(set: &Document, replicas: u32) -> Result<Self, String> {
        let start: u32 = set.or_default(".spec.ordinals.start")?;
        // Without a partition, the controller gives the old revision to as many pods as have it now.
        let kept = match set.get::<u32>(".spec.updateStrategy.rollingUpdate.partition")? {
            Some(partition) => partition,
            None => set.or_default(".status.currentReplicas")?,
        };
        let is_rolling = set.or_default::<String>(".spec.updateStrategy.type")? != "OnDelete"
            && set.get(".status.observedGeneration")? == Some(set.metadata.generation);
        let revision = set.get::<Arc<str>>(".status.updateRevision")?.filter(|_| is_rolling);
        let rollout = revision.map(|revision| Rollout { revision, first_ordinal: start.saturating_add(kept) });
        Ok(Self::Pods { ordinals: start..start.saturating_add(replicas), rollout })
    }

    fn of_leader_worker_set(set: &Document, replicas: u32) -> Result<Self, String> {
        let max_surge = set.get::<Value>(".spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge")?;
        let may_surge = max_surge.is_some_and(|surge| surge != 0 && surge != "0" && surge != "0%");
        Ok(Self::Groups {
            replicas,
            with_surge: if may_surge { set.or_default(".status.replicas")? } else { 0 },
            is_updating: may_surge && set.or_default::<u32>(".status.updatedReplicas")? < replicas,
        })
    }
}

/// The roles in one group of a LeaderWorkerSet, and how many pods each has.
fn roles_in_group(kind: Kind, set: &Document) -> Result<Vec<(Role, u32)>, String> {
    let size: u32 = set.get(".spec.leaderWorkerTemplate.size")?.unwrap_or(1);
    Ok(match set.get::<RawTemplate>(Role::Leader.path(kind))? {
        Some(_) => vec![(Role::Leader, 1), (Role::Worker, size.saturating_sub(1))],
        None => vec![(Role::Main, size)],
    })
}
