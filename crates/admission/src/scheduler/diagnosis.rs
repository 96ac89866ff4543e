//! The reasons why a Workload's requests do not fit, in words and in figures. Preemption is left out of account.

use berth_api::Name;
use berth_topology::{Misfit, Room};
use berth_workload::pending_reason::{PendingKind, PendingReason};
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, quantity};

use super::capacity::Capacity;
use super::cluster_queue::ClusterQueue;
use super::flavor_assignment::assigner::assign_flavors;
use super::flavor_assignment::assignment::{AssignmentFailure, FlavorRejection};
use super::flavor_assignment::oracle::WithinLimit;
use super::quota_tree::QuotaTree;

/// One view of what is available, in quota and on nodes.
#[derive(Clone, Copy)]
pub(crate) struct Outlook<'a> {
    capacity: &'a Capacity,
    tree: &'a QuotaTree,
    room: Room,
}

/// The first thing that keeps a Workload from fitting at its minimum pod counts. Finding it costs far less than putting
/// it into words.
pub(super) struct Obstacle {
    pub kind: PendingKind,
    smallest: TotalRequests,
    failure: AssignmentFailure,
}

impl<'a> Outlook<'a> {
    pub(super) fn actual(capacity: &'a Capacity) -> Self {
        Self { capacity, tree: capacity.actual(), room: Room::Actual }
    }

    pub(super) fn planned(capacity: &'a Capacity) -> Self {
        Self { capacity, tree: capacity.planned(), room: Room::Planned }
    }

    /// Says why a Workload does not fit, even at its minimum pod counts. `None` if it does fit.
    pub(crate) fn diagnose(self, requests: &TotalRequests, queue: &ClusterQueue) -> Option<PendingReason> {
        self.obstacle(requests, queue).map(|obstacle| self.describe(obstacle, queue))
    }

    /// Finds what is lacking: first what would be so even in an empty cluster, and of each sort quota before room.
    pub(super) fn obstacle(self, requests: &TotalRequests, queue: &ClusterQueue) -> Option<Obstacle> {
        let smallest = requests.at_its_smallest();
        let never = if requests.has_over_budget_flavors() { PendingKind::OverBudget } else { PendingKind::NeverFits };
        let checks = [
            (never, None),
            (PendingKind::Unplaceable, Some(Room::Empty)),
            (PendingKind::ShortOfQuota, None),
            (PendingKind::ShortOfRoom, Some(self.room)),
        ];
        let is_placed = requests.pod_sets.iter().any(|set| queue.places(set));
        let (kind, failure) =
            checks.into_iter().filter(|(_, room)| is_placed || room.is_none()).find_map(|(kind, room)| {
                let (limit, nodes) =
                    (|it: &FlavorResource| self.limit(kind, queue, it), room.map(|room| (self.capacity, room)));
                Some((kind, assign_flavors(&smallest, queue, &mut WithinLimit { limit, nodes }).err()?))
            })?;
        Some(Obstacle { kind, smallest, failure })
    }

    /// The quota that the check for a kind of obstacle allows.
    fn limit(self, kind: PendingKind, queue: &ClusterQueue, flavor_resource: &FlavorResource) -> Amount {
        match kind {
            PendingKind::ShortOfQuota | PendingKind::ShortOfRoom => self.tree.available(queue.node, flavor_resource),
            _ => self.tree.potential_available(queue.node, flavor_resource),
        }
    }

    /// How a Workload misses the nodes of each choice of flavors for which it has quota, if that is its obstacle.
    pub(super) fn misfits(self, requests: &TotalRequests, queue: &ClusterQueue) -> Vec<Misfit> {
        self.obstacle(requests, queue).map(|obstacle| self.misfits_of(&obstacle)).unwrap_or_default()
    }

    fn misfits_of(self, obstacle: &Obstacle) -> Vec<Misfit> {
        let AssignmentFailure::NoRoom(choices) = &obstacle.failure else { return Vec::new() };
        let room = if obstacle.kind == PendingKind::Unplaceable { Room::Empty } else { self.room };
        choices
            .iter()
            .filter_map(|it| self.capacity.nodes.place(&it.to_place(&obstacle.smallest), room).err())
            .collect()
    }

    pub(super) fn describe(self, obstacle: Obstacle, queue: &ClusterQueue) -> PendingReason {
        let (kind, misfits) = (obstacle.kind, self.misfits_of(&obstacle));
        let of_devices =
            (kind == PendingKind::ShortOfQuota).then(|| device_shortage(&obstacle.smallest, queue, self.tree));
        let message = describe(of_devices.flatten().unwrap_or(obstacle.failure), &misfits, queue, |it, amount| {
            let limit = self.limit(kind, queue, it);
            match kind {
                PendingKind::ShortOfQuota => format!("{} more than is free", quantity(&it.resource, amount - limit)),
                _ => describe_limit(it, limit),
            }
        });
        match kind {
            PendingKind::OverBudget => PendingReason::OverBudget(message),
            PendingKind::Unplaceable => PendingReason::Unplaceable(message),
            PendingKind::ShortOfQuota => PendingReason::Short(message),
            PendingKind::ShortOfRoom => PendingReason::NoRoom(message),
            _ => PendingReason::NeverFits(message),
        }
    }
}

/// Why a Workload would not fit even with all the quota that its queue can own and borrow. `None` if it would.
pub(crate) fn never_fits(requests: &TotalRequests, queue: &ClusterQueue, tree: &QuotaTree) -> Option<PendingReason> {
    let limit = |flavor_resource: &FlavorResource| tree.potential_available(queue.node, flavor_resource);
    let failure = assign_flavors(&requests.at_its_smallest(), queue, &mut WithinLimit { limit, nodes: None }).err()?;
    Some(PendingReason::NeverFits(describe(failure, &[], queue, |it, _| describe_limit(it, limit(it)))))
}

fn describe_limit(flavor_resource: &FlavorResource, limit: Amount) -> String {
    format!("but the queue can have at most {}", quantity(&flavor_resource.resource, limit))
}

/// The amounts that a Workload needs at its minimum pod counts and that are not available: one for each flavor that the
/// first failing pod set could use. They are alternatives, so any one of them would get it past that point.
pub(crate) fn shortfalls(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    tree: &QuotaTree,
) -> Vec<(FlavorResource, Amount)> {
    let available = |flavor_resource: &FlavorResource| tree.available(queue.node, flavor_resource);
    let smallest = requests.at_its_smallest();
    let failure = assign_flavors(&smallest, queue, &mut WithinLimit { limit: available, nodes: None }).err();
    let failure = failure.map(|failure| device_shortage(&smallest, queue, tree).unwrap_or(failure));
    let Some(AssignmentFailure::NoFlavor { rejections, .. }) = failure else { return Vec::new() };
    let shortfall = |rejection| match rejection {
        FlavorRejection::Quota(flavor_resource, amount) => Some((flavor_resource, amount)),
        FlavorRejection::Nodes { .. } | FlavorRejection::OverBudget { .. } | FlavorRejection::NotHeld { .. } => None,
    };
    rejections.into_iter().filter_map(shortfall).collect()
}

/// How a Workload would fail if only devices, such as GPUs, had a quota. Where it lacks those and more, they are what
/// its owner needs to hear of.
fn device_shortage(requests: &TotalRequests, queue: &ClusterQueue, tree: &QuotaTree) -> Option<AssignmentFailure> {
    let is_device = |resource: &Name| resource.contains('/');
    let limit = |it: &FlavorResource| if is_device(&it.resource) { tree.available(queue.node, it) } else { UNLIMITED };
    let asks_for_devices = requests.pod_sets.iter().flat_map(|set| &set.per_pod).any(|(name, _)| is_device(name));
    asks_for_devices.then(|| assign_flavors(requests, queue, &mut WithinLimit { limit, nodes: None }).err())?
}

/// Puts a failure into words. `describe_gap` says how an amount that is needed compares with what there is.
fn describe(
    failure: AssignmentFailure,
    misfits: &[Misfit],
    queue: &ClusterQueue,
    describe_gap: impl Fn(&FlavorResource, Amount) -> String,
) -> String {
    let describe_rejection = |rejection: &FlavorRejection| match rejection {
        FlavorRejection::Nodes { flavor, mismatch } => format!("cannot use flavor {flavor}, because {mismatch}"),
        FlavorRejection::OverBudget { flavor } => {
            format!("cannot use flavor {flavor}, because a Budget has too little left for that flavor")
        }
        FlavorRejection::NotHeld { flavor, held } => {
            format!("cannot use flavor {flavor}, because its job runs in flavor {held}")
        }
        FlavorRejection::Quota(flavor_resource, amount) => {
            let needed = quantity(&flavor_resource.resource, *amount);
            format!("needs {needed} {flavor_resource}, {}", describe_gap(flavor_resource, *amount))
        }
    };
    let (pod_set, why) = match failure {
        AssignmentFailure::Uncovered { pod_set, resource } => {
            (pod_set, format!("needs {resource}, for which there is no quota"))
        }
        AssignmentFailure::NoFlavor { pod_set, rejections } => {
            (pod_set, rejections.iter().map(describe_rejection).collect::<Vec<_>>().join("; or "))
        }
        AssignmentFailure::NoSingleTopology { pod_set, flavors } if flavors.is_empty() => {
            (pod_set, "is to be placed in a topology, but requests nothing of a flavor that has one".into())
        }
        AssignmentFailure::NoSingleTopology { pod_set, flavors } => {
            let flavors: Vec<_> = flavors.iter().map(Name::as_str).collect();
            (pod_set, format!("can be placed in only one topology, but needs the flavors {}", flavors.join(" and ")))
        }
        AssignmentFailure::NoRoom(_) => {
            let describe_misfit =
                |it: &Misfit| format!("pod set {} does not fit in flavor {}: {it}", it.pod_set, it.flavor);
            let misfits: Vec<_> = misfits.iter().map(describe_misfit).collect();
            return format!("in ClusterQueue {}, {}", queue.name, misfits.join("; and "));
        }
        AssignmentFailure::NoTargets(_) => return format!("ClusterQueue {} is full", queue.name),
    };
    format!("in ClusterQueue {}, pod set {pod_set} {why}", queue.name)
}
