//! The pods that take up room in the pod sets of a closed namespace, as one replica of the webhook knows them.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::after;
use berth_workload::record::WorkloadRecord;
use jiff::{SignedDuration, Timestamp};

use super::closing::{Closure, PodReview};
use super::pod::RequestingPod;

/// How long after the webhook has allowed a pod a list may lack it, though it is going to be stored.
const STORING_TIME: SignedDuration = SignedDuration::from_secs(3);
/// How long a list stays in use for each pod in it, so that a job of a thousand pods does not cost a thousand lists.
const REUSE_PER_POD: SignedDuration = SignedDuration::from_millis(2);
const LONGEST_REUSE: SignedDuration = SignedDuration::from_secs(2);
/// The longest grace period during which a pod may already be replaced. With a longer one, deleting and replacing pods
/// would be a way to run any number of them.
const OVERLAP: SignedDuration = SignedDuration::from_mins(1);

/// The pods that [`PodReview::sibling_selector`] finds, and those that were allowed and may be on their way.
#[derive(Default)]
pub struct Occupants {
    /// When the last list began.
    listed_at: Option<Timestamp>,
    /// The name of the Workload that each listed pod takes up room in, by the pod's name.
    listed: BTreeMap<Arc<str>, Arc<str>>,
    /// When each pod that no list has shown yet was allowed, by its name and its Workload's.
    allowed: BTreeMap<(Arc<str>, Arc<str>), Timestamp>,
}

/// The answer to a pod that asks for room.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    Allowed,
    Denied(String),
    /// The pods must be listed, and the question asked again.
    NeedsList,
    /// The room is promised to pods that may never be stored, so a later list must tell. It holds the denial for a
    /// caller that cannot wait.
    InDoubt(String),
}

impl Occupants {
    /// Takes in a list that began at `listed_at`.
    pub fn store_list(&mut self, pods: &[RequestingPod], closure: &Closure, listed_at: Timestamp) {
        let takes_room = |pod: &&RequestingPod| {
            let stays = pod.grace_period().is_none_or(|it| after(it.start, OVERLAP) < it.end && listed_at < it.end);
            let requests = pod.requests(|resource| closure.covers(resource));
            let is_gated = pod.awaits_admission() || pod.awaits_slice();
            stays && !pod.has_ended() && !is_gated && !requests.is_ok_and(|it| it.is_empty())
        };
        let claims =
            pods.iter().filter(takes_room).filter_map(|pod| Some((pod.metadata.name.clone(), pod.claim()?.workload)));
        (self.listed, self.listed_at) = (claims.collect(), Some(listed_at));
        self.allowed.retain(|(name, workload), allowed_at| {
            self.listed.get(name) != Some(workload) && listed_at < after(*allowed_at, STORING_TIME)
        });
    }

    /// Decides on a pod whose review arrived at `asked_at`. An allowed pod is not counted before [`Self::note_allowed`].
    pub fn ask(&self, review: &PodReview, workload: Option<&WorkloadRecord>, asked_at: Timestamp) -> Entry {
        let Some(listed_at) = self.listed_at.filter(|_| self.is_reusable_at(asked_at)) else { return Entry::NeedsList };
        let claimed = review.claim.as_ref().map(|claim| &claim.workload);
        let is_sibling = |name: &Arc<str>, workload: &Arc<str>| Some(workload) == claimed && *name != review.key.name;
        let listed = self.listed.iter().filter(|(name, workload)| is_sibling(name, workload)).count();
        let unlisted = self.allowed.keys().filter(|(name, workload)| self.listed.get(name) != Some(workload));
        let allowed = unlisted.filter(|(name, workload)| is_sibling(name, workload)).count();
        match review.check(workload, listed + allowed) {
            Ok(()) => Entry::Allowed,
            // A pod may have ended since.
            Err(_) if listed_at < asked_at => Entry::NeedsList,
            Err(why) if review.check(workload, listed).is_ok() => Entry::InDoubt(why),
            Err(why) => Entry::Denied(why),
        }
    }

    pub fn note_allowed(&mut self, review: &PodReview, now: Timestamp) {
        if let Some(claim) = &review.claim {
            self.allowed.insert((review.key.name.clone(), claim.workload.clone()), now);
        }
    }

    /// Whether it holds nothing that a review which arrives now or later could use.
    pub fn is_outdated(&self, now: Timestamp) -> bool {
        !self.is_reusable_at(now) && self.allowed.values().all(|allowed_at| after(*allowed_at, STORING_TIME) <= now)
    }

    fn is_reusable_at(&self, time: Timestamp) -> bool {
        let reuse = REUSE_PER_POD.saturating_mul(self.listed.len().try_into().unwrap_or(i32::MAX)).min(LONGEST_REUSE);
        self.listed_at.is_some_and(|listed_at| time <= after(listed_at, reuse))
    }
}
