//! The second pass, which places the pods of a Workload that has its quota already: those whose nodes have failed, and
//! those that were to wait for its admission checks.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::{CheckState, DelayedTopologyRequest, PodSetAssignment, UnhealthyNode, WorkloadStatus};
use berth_api::pod::Toleration;
use berth_topology::{Misfit, NodeCapacity, PodSetToPlace, Room};
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::Constraints;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::{RequestDefaults, on_node};
use berth_workload::resources::{Amount, FlavorResource};
use berth_workload::topology::{PlacedPodSet, Placement, Placements, TopologyRequest};

use crate::catalog::Catalog;
use crate::placements::topology_flavor;
use crate::scheduler::cache::Cache;
use crate::scheduler::room_claim::{RoomClaim, claim_room};
use crate::scheduler::workload::ReservingWorkload;
use crate::settings::AdmissionSettings;
use crate::slices::held_placement;

/// The most entries that Kueue's CRD allows in `status.unhealthyNodes`. Further failed nodes are replaced all the same.
const MAX_UNHEALTHY_NODES: usize = 8;

/// Whether a stored status shows that the result of a second pass is the next thing to be written.
pub(crate) fn is_announced(status: &WorkloadStatus) -> bool {
    let is_called_for =
        !status.unhealthy_nodes.is_empty() || (status.has_delayed_placement() && status.are_checks_ready());
    is_called_for && status.reservation().is_some() && status.eviction().is_none()
}

/// What a second pass has found.
pub(crate) struct NewPlacements {
    /// All of the Workload's placements, with the new ones among them.
    pub placements: Placements,
    /// The room to hold until they are stored. It includes the failed nodes, which are still promised and may recover.
    pub held: Placements,
    /// The failed nodes that they leave. These are stored first, so that a new leader knows that placements may follow.
    pub unhealthy_nodes: Vec<UnhealthyNode>,
}

/// What a second pass has come to.
pub(crate) enum Outcome {
    Placed(NewPlacements),
    /// Failed nodes cannot be replaced, so the Workload must start over. The text says why.
    Lost(String),
    /// Delayed pod sets have no room yet. The text says why.
    NoRoom(String),
    /// No node has failed, and no pod set is ready to be placed.
    Needless,
}

/// A Workload with a stored reservation, and all that its second pass reads.
pub(crate) struct SecondPass<'a> {
    pub record: &'a WorkloadRecord,
    pub status: &'a WorkloadStatus,
    /// The room that it holds now.
    pub placements: &'a Placements,
    pub defaults: RequestDefaults<'a>,
    pub catalog: &'a Catalog,
    /// The slice that it is to replace. The pods that have places under that one keep them.
    pub replaced_slice: Option<&'a WorkloadRecord>,
    /// Whether a node of its placements has been seen to change since it was placed.
    pub has_changed_nodes: bool,
}

/// What the pods of an assigned pod set ask of nodes.
struct AssignedPods<'a> {
    name: &'a Name,
    flavor: &'a Name,
    count: u32,
    per_pod: Vec<(Name, Amount)>,
    constraints: Arc<Constraints>,
    request: &'a TopologyRequest,
}

impl AssignedPods<'_> {
    fn to_place(&self) -> PodSetToPlace<'_> {
        let Self { name, flavor, count, per_pod, constraints, request } = self;
        PodSetToPlace { name, flavor, count: *count, per_pod, constraints, request }
    }

    fn placed(self, placement: Placement) -> PlacedPodSet {
        PlacedPodSet { name: self.name.clone(), flavor: self.flavor.clone(), per_pod: self.per_pod, placement }
    }
}

impl<'a> SecondPass<'a> {
    pub(crate) fn run(&self, nodes: &NodeCapacity) -> Outcome {
        if self.status.has_delayed_placement() && self.status.are_checks_ready() {
            return self.place_delayed_pods(nodes);
        }
        let placed = self.placed_pods();
        let failed = self.failed_nodes(&placed, nodes);
        if failed.is_empty() {
            return Outcome::Needless;
        }
        let sets: Vec<_> = placed.iter().map(|(pods, set)| (pods.to_place(), &set.placement)).collect();
        let named = failed.iter().take(MAX_UNHEALTHY_NODES);
        match nodes.replace(&sets, &failed) {
            Ok(new) => {
                let added = placed.iter().zip(&new).map(|((_, old), new)| added_pods(old, new));
                Outcome::Placed(NewPlacements {
                    held: self.placements.iter().cloned().chain(added).collect(),
                    placements: placed.into_iter().zip(new).map(|((pods, _), new)| pods.placed(new)).collect(),
                    unhealthy_nodes: named.map(|name| UnhealthyNode { name: name.clone() }).collect(),
                })
            }
            Err(misfit) => {
                let named = named.map(Name::as_str).collect::<Vec<_>>().join(", ");
                Outcome::Lost(format!("Its failed nodes ({named}) cannot be replaced: {}", describe(&misfit)))
            }
        }
    }

    /// Looks for Workloads to preempt, after the delayed pods have found no room.
    pub(crate) fn claim_room(
        &self,
        workload: &ReservingWorkload,
        cache: &mut Cache,
        settings: &AdmissionSettings,
    ) -> RoomClaim {
        let Some(delayed) = self.delayed_pods() else { return RoomClaim::Hopeless };
        let contested = self.delayed_assignments().flat_map(|assignment| &assignment.flavors);
        let contested: Vec<_> = contested
            .map(|(resource, flavor)| FlavorResource { flavor: flavor.clone(), resource: resource.clone() })
            .collect();
        let pods: Vec<_> = delayed.iter().map(AssignedPods::to_place).collect();
        claim_room(workload, self.replaced_slice.map(|it| &it.revision.key), &pods, &contested, cache, settings)
    }

    fn delayed_assignments(&self) -> impl Iterator<Item = &'a PodSetAssignment> + use<'a> {
        self.assignments().filter(|it| it.delayed_topology_request == Some(DelayedTopologyRequest::Pending))
    }

    fn delayed_pods(&self) -> Option<Vec<AssignedPods<'a>>> {
        let without_place = |assignment| {
            let pods = self.pods_of(assignment)?;
            let kept = self.kept_placement(pods.name).map_or(0, |kept| kept.pod_count());
            Some(AssignedPods { count: pods.count.saturating_sub(u32::try_from(kept).unwrap_or(u32::MAX)), ..pods })
        };
        self.delayed_assignments().map(without_place).collect()
    }

    fn kept_placement(&self, pod_set: &Name) -> Option<Placement> {
        held_placement(self.replaced_slice?, pod_set)
    }

    fn place_delayed_pods(&self, nodes: &NodeCapacity) -> Outcome {
        let Some(delayed) = self.delayed_pods() else {
            return Outcome::NoRoom("A pod set that is to be placed is invalid, or has no flavor".into());
        };
        match nodes.place(&delayed.iter().map(AssignedPods::to_place).collect::<Vec<_>>(), Room::Now) {
            Ok(new) => {
                let new = delayed.into_iter().zip(new).map(|(pods, placement)| pods.placed(placement));
                let held: Placements = self.placements.iter().cloned().chain(new).collect();
                let whole = |set: &PlacedPodSet| match self.kept_placement(&set.name) {
                    Some(kept) => PlacedPodSet { placement: kept.joined(&set.placement), ..set.clone() },
                    None => set.clone(),
                };
                Outcome::Placed(NewPlacements {
                    placements: held.iter().map(whole).collect(),
                    held,
                    unhealthy_nodes: Vec::new(),
                })
            }
            Err(misfit) => Outcome::NoRoom(format!("Its pods cannot be placed yet: {}", describe(&misfit))),
        }
    }

    /// The hostnames of its failed nodes. A single pod cannot move, so its Workload has none.
    ///
    /// Nothing makes pods for a Workload without an owner, so having none on a tainted node is no sign of trouble. Only a
    /// taint that is seen to arrive counts against it. Kueue does the same, apart from one check of all nodes as it starts.
    fn failed_nodes(&self, placed: &[(AssignedPods, &PlacedPodSet)], nodes: &NodeCapacity) -> Vec<Name> {
        if self.record.controller.as_deref().is_some_and(|controller| controller.is_a(POD)) {
            return Vec::new();
        }
        let with_topology = placed.iter().filter(|(_, set)| nodes.flavors().contains_key(&set.flavor));
        let heeds_taints = self.record.has_owners || self.has_changed_nodes || !self.status.unhealthy_nodes.is_empty();
        let of_any_taint = [Toleration { operator: "Exists".into(), ..Toleration::default() }];
        let sets = with_topology.map(|(pods, set)| {
            (*set, if heeds_taints { &pods.constraints.tolerations[..] } else { &of_any_taint[..] })
        });
        nodes.failed_nodes(&self.record.revision.key, sets)
    }

    fn assignments(&self) -> impl Iterator<Item = &'a PodSetAssignment> + use<'a> {
        self.status.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments)
    }

    fn placed_pods(&self) -> Vec<(AssignedPods<'a>, &'a PlacedPodSet)> {
        let with_pods =
            |set: &'a PlacedPodSet| Some((self.pods_of(self.assignments().find(|it| it.name == set.name)?)?, set));
        self.placements.iter().filter_map(with_pods).collect()
    }

    /// The pods of an assignment, with the selectors and tolerations that its admission checks add.
    fn pods_of(&self, assignment: &'a PodSetAssignment) -> Option<AssignedPods<'a>> {
        let set = self.record.pod_sets.iter().find(|set| set.name == assignment.name)?;
        let shape = set.shape.as_ref().ok()?;
        let mut constraints = self.defaults.constraints(shape).unwrap_or_else(|_| shape.constraints.clone());
        let passed = self.status.admission_checks.iter().filter(|check| check.state == CheckState::Ready);
        for update in passed.flat_map(|check| &check.pod_set_updates).filter(|update| update.name == set.name) {
            let constraints = Arc::make_mut(&mut constraints);
            constraints.node_selector.extend(update.node_selector.clone());
            constraints.tolerations.extend(update.tolerations.iter().cloned());
        }
        Some(AssignedPods {
            name: &set.name,
            flavor: topology_flavor(assignment, self.catalog)?,
            count: assignment.count.unwrap_or(set.count),
            per_pod: on_node(&self.defaults.complete(shape)),
            constraints,
            request: set.topology.as_ref().ok().and_then(Option::as_deref).unwrap_or(TopologyRequest::IMPLIED),
        })
    }
}

/// The pods that a new placement has beyond those of the old, leaf by leaf.
fn added_pods(old: &PlacedPodSet, new: &Placement) -> PlacedPodSet {
    let placement = new.beyond(&old.placement);
    PlacedPodSet { name: old.name.clone(), flavor: old.flavor.clone(), per_pod: old.per_pod.clone(), placement }
}

fn describe(misfit: &Misfit) -> String {
    format!("for pod set {} in flavor {}, {misfit}", misfit.pod_set, misfit.flavor)
}
