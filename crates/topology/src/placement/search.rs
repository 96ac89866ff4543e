//! The choice of domains for one gang, from the level that it asks for down to the leaves.
//!
//! The rules are Kueue's, down to how ties are broken, so that a cluster places alike under both.

use std::cmp::Reverse;

use super::measure::{Holds, Measure};
use super::request::{Goal, Spread};
use crate::tree::DomainTree;

/// The part of a gang that one domain is given.
#[derive(Clone, Copy)]
struct Share {
    domain: usize,
    slots: u64,
    has_leader: bool,
}

/// A domain that may be given a share.
#[derive(Clone, Copy)]
struct Candidate {
    domain: usize,
    holds: Holds,
}

#[derive(Clone, Copy)]
enum Order {
    MostRoomFirst,
    LeastRoomFirst,
}

/// The leaves that a gang is given.
pub(super) struct Leaves {
    /// Each with its number of workers, in path order.
    pub workers: Vec<(usize, u32)>,
    pub leader: Option<usize>,
}

/// Places `count` workers and their leader. `None` exactly if no domain of the goal's widest depth holds them.
pub(super) fn search(tree: &DomainTree, measure: &Measure, goal: &Goal, count: u32) -> Option<Leaves> {
    if !measure.has_domain_for(goal.widest(), goal.slots) {
        return None;
    }
    let order = if goal.spread == Spread::Anywhere { Order::LeastRoomFirst } else { Order::MostRoomFirst };
    let has_leader = measure.leader.is_some();
    let (first_depth, mut shares) = first_shares(measure, goal, order);
    for depth in first_depth + 1..=tree.leaf_depth() {
        let children = |share: &Share| tree.tiers[depth - 1][share.domain].children.clone();
        let sizes = &goal.slicing.slot_sizes;
        shares = if depth <= goal.slicing.depth {
            // The shares of the level above are forgotten, so that as few domains as possible are used at this one.
            let pooled = sorted(candidates(measure, depth, shares.iter().flat_map(children)), order);
            if has_leader { fill_with_leader(pooled, goal.slots, order) } else { fill(&pooled, goal.slots) }
        } else {
            let hand_down = |share: &Share| {
                let own = sorted(candidates(measure, depth, children(share)), Order::LeastRoomFirst);
                fill(&own, share.slots * sizes[depth - 1] / sizes[depth])
            };
            shares.iter().flat_map(hand_down).collect()
        };
    }
    shares.sort_unstable_by_key(|share| share.domain);
    // Counting down leaves out the pods that the last slice lacks.
    let mut left = count;
    let workers = shares.iter().map(|share| {
        let pods = share.slots * goal.slicing.slot_sizes[tree.leaf_depth()];
        let pods = u32::try_from(pods).map_or(left, |pods| pods.min(left));
        left -= pods;
        (share.domain, pods)
    });
    let leader = shares.iter().find(|share| share.has_leader).map(|share| share.domain);
    Some(Leaves { workers: workers.filter(|(_, pods)| *pods > 0).collect(), leader })
}

/// The one domain that holds the gang most tightly, or failing that several of the widest level that is looked at.
fn first_shares(measure: &Measure, goal: &Goal, order: Order) -> (usize, Vec<Share>) {
    let has_leader = measure.leader.is_some();
    let last = if goal.spread == Spread::FewDomains { 1 } else { goal.start };
    let all = |depth: usize| candidates(measure, depth, 0..measure.tiers[depth].len());
    for depth in (last..=goal.start).rev() {
        let large_enough = all(depth).filter(|it| it.holds.net_slots() >= Some(goal.slots));
        let tightness = |it: &Candidate| (it.holds.net_slots(), if has_leader { 0 } else { it.holds.pods });
        if let Some(Candidate { domain, .. }) = large_enough.min_by_key(tightness) {
            return (depth, vec![Share { domain, slots: goal.slots, has_leader }]);
        }
    }
    if has_leader {
        let mut list: Vec<_> = all(last).collect();
        list.sort_by_key(|it| Reverse(it.holds.net_slots()));
        (last, fill_with_leader(list, goal.slots, order))
    } else {
        (last, fill(&sorted(all(last), order), goal.slots))
    }
}

/// Those of some domains that can take any part of the gang.
fn candidates(
    measure: &Measure,
    depth: usize,
    domains: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Candidate> {
    let all = domains.map(move |domain| Candidate { domain, holds: measure.tiers[depth][domain] });
    all.filter(|it| it.holds.slots > 0 || (measure.leader.is_some() && it.holds.net_slots().is_some()))
}

fn sorted(candidates: impl IntoIterator<Item = Candidate>, order: Order) -> Vec<Candidate> {
    let mut list: Vec<_> = candidates.into_iter().collect();
    match order {
        Order::MostRoomFirst => list.sort_unstable_by_key(|it| (Reverse(it.holds.slots), it.holds.pods, it.domain)),
        Order::LeastRoomFirst => list.sort_unstable_by_key(|it| (it.holds.slots, it.holds.pods, it.domain)),
    }
    list
}

/// Uses up each domain in turn, until one could hold the rest. That goes to the unused domain that holds it most tightly.
fn fill(list: &[Candidate], mut left: u64) -> Vec<Share> {
    let mut shares = Vec::new();
    for (index, next) in list.iter().enumerate() {
        if next.holds.slots >= left {
            let large_enough = list[index..].iter().filter(|it| it.holds.slots >= left);
            let tightest = large_enough.min_by_key(|it| it.holds.slots).unwrap_or(next);
            shares.push(Share { domain: tightest.domain, slots: left, has_leader: false });
            break;
        }
        shares.push(Share { domain: next.domain, slots: next.holds.slots, has_leader: false });
        left -= next.holds.slots;
    }
    shares
}

/// Gives the leader to the first domain in which it leaves enough room for all workers, and fills the others as usual.
fn fill_with_leader(mut list: Vec<Candidate>, slots: u64, order: Order) -> Vec<Share> {
    let total: u64 = list.iter().map(|it| it.holds.slots).sum();
    let leading =
        list.iter().enumerate().filter_map(|(index, it)| Some((index, it.holds.slots, it.holds.net_slots()?)));
    let Some((index, _, net)) = leading.clone().find(|(_, own, net)| total - own + net >= slots) else {
        return Vec::new();
    };
    if net >= slots {
        let tightest = leading.filter(|(_, _, net)| *net >= slots).min_by_key(|(_, _, net)| *net);
        let domain = list[tightest.map_or(index, |(index, ..)| index)].domain;
        return vec![Share { domain, slots, has_leader: true }];
    }
    let first = Share { domain: list.remove(index).domain, slots: net, has_leader: true };
    [vec![first], fill(&sorted(list, order), slots - net)].concat()
}
