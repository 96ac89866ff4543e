//! Placement in one flavor, with what is remembered from one question to the next.

use std::sync::Arc;

use berth_api::Name;
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::Amount;

use super::measure::{Gauge, Measure};
use super::misfit::Misfit;
use super::recently_used::RecentlyUsed;
use super::request::{Gang, Goal, Member, PodSetToPlace};
use super::search::{Leaves, search};
use super::shortfall::{exclusion, explain};
use crate::free_room::{FreeRoom, Room};
use crate::tree::DomainTree;

/// All about a pod that bears on how many a leaf holds.
struct PodShape {
    per_pod: Vec<(Name, Amount)>,
    constraints: Constraints,
}

impl PodShape {
    fn of(member: Member) -> Self {
        Self { per_pod: member.set.per_pod.to_vec(), constraints: member.set.constraints.clone() }
    }

    fn is_that_of(&self, member: Member) -> bool {
        self.per_pod == member.set.per_pod && self.constraints == *member.set.constraints
    }
}

/// A measure, with the pods that it was made for.
struct KnownMeasure {
    workers: PodShape,
    leader: Option<PodShape>,
    measure: Measure,
}

/// One flavor's free room, and the measures that were last made of it. It lasts until one of its nodes changes.
pub(crate) struct Placer {
    pub free: FreeRoom,
    measures: RecentlyUsed<Box<KnownMeasure>>,
    /// The leaves that pods with some constraints may use.
    eligibility: RecentlyUsed<(Constraints, Arc<[bool]>)>,
}

impl Placer {
    pub(crate) fn new(free: FreeRoom) -> Self {
        Self { free, measures: RecentlyUsed::default(), eligibility: RecentlyUsed::default() }
    }

    /// Whether [`Self::place`] would succeed.
    pub(super) fn fits(&mut self, gang: &Gang, room: Room) -> bool {
        Goal::new(&gang.workers.set, &self.free.tree)
            .is_ok_and(|goal| self.measure(gang, &goal, room).0.has_domain_for(goal.widest(), goal.slots))
    }

    pub(super) fn place(&mut self, gang: &Gang, room: Room) -> Result<Leaves, Misfit> {
        let goal = self.goal(gang)?;
        let (measure, free) = self.measure(gang, &goal, room);
        search(&free.tree, measure, &goal, gang.workers.set.count).ok_or_else(|| explain(gang, &goal, measure, free))
    }

    /// Like [`Self::place`], in only those leaves that `allows` accepts for a pod set.
    pub(super) fn place_among(
        &self,
        gang: &Gang,
        room: Room,
        allows: impl Fn(&PodSetToPlace, usize) -> bool,
    ) -> Result<Leaves, Misfit> {
        let (goal, tree) = (self.goal(gang)?, &self.free.tree);
        let gauge = |Member { set, .. }: Member| {
            let eligible = (0..tree.leaves.len()).map(|it| allows(&set, it) && exclusion(&set, tree, it).is_none());
            Gauge::new(set.per_pod, eligible.collect(), tree)
        };
        let measure = Measure::new(gauge(gang.workers), gang.leader.map(gauge), goal.slicing.clone(), room, &self.free);
        search(tree, &measure, &goal, gang.workers.set.count).ok_or_else(|| explain(gang, &goal, &measure, &self.free))
    }

    fn goal(&self, gang: &Gang) -> Result<Goal, Misfit> {
        Goal::new(&gang.workers.set, &self.free.tree).map_err(|cause| gang.workers.set.misfit(cause))
    }

    fn measure(&mut self, gang: &Gang, goal: &Goal, room: Room) -> (&Measure, &FreeRoom) {
        let Self { free, measures, eligibility } = self;
        let is_wanted = |known: &KnownMeasure| {
            let has_same_leader = || match (&known.leader, gang.leader) {
                (Some(shape), Some(leader)) => shape.is_that_of(leader),
                (shape, leader) => shape.is_none() && leader.is_none(),
            };
            known.measure.room == room
                && known.workers.is_that_of(gang.workers)
                && known.measure.slicing == goal.slicing
                && has_same_leader()
        };
        let make = || {
            let mut gauge = |Member { set, .. }: Member| {
                let (_, eligible) = eligibility.find_or_make(
                    |(known, _)| known == set.constraints,
                    || (set.constraints.clone(), eligible_leaves(&set, &free.tree)),
                );
                Gauge::new(set.per_pod, eligible.clone(), &free.tree)
            };
            let measure = Measure::new(gauge(gang.workers), gang.leader.map(gauge), goal.slicing.clone(), room, free);
            Box::new(KnownMeasure {
                workers: PodShape::of(gang.workers),
                leader: gang.leader.map(PodShape::of),
                measure,
            })
        };
        let known = measures.find_or_make(|known| is_wanted(known), make);
        known.measure.catch_up(free);
        (&known.measure, free)
    }
}

fn eligible_leaves(set: &PodSetToPlace, tree: &DomainTree) -> Arc<[bool]> {
    (0..tree.leaves.len()).map(|leaf| exclusion(set, tree, leaf).is_none()).collect()
}
