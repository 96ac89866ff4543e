//! The history groups, which say which objects are over a history limit. They are updated one change at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Kind;
use berth_core::lifecycle::FinishOutcome;
use jiff::Timestamp;

use super::ObjectId;
use crate::decision::is_ahead;
use crate::policy::Rules;
use crate::record::{Record, Ttl};

/// An object's history group, and its rank within that group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HistoryPosition {
    group: GroupKey,
    member: HistoryMember,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct GroupKey {
    policy: Name,
    limit: u32,
    kind: Kind,
    namespace: Name,
    outcome: FinishOutcome,
    values: Box<[Option<Name>]>,
}

/// An object in a history group, ordered oldest first. Timestamps have whole seconds, so ties are common, and every
/// replica must break them in the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct HistoryMember {
    finished_at: Timestamp,
    created_at: Timestamp,
    name: Arc<str>,
    id: ObjectId,
}

impl HistoryPosition {
    /// The object's position under `policy`, if it counts towards a history limit. An object that is being deleted, is
    /// skipped by the policy or has no usable finish time does not count, so it pushes no other out.
    pub(super) fn of(id: ObjectId, kind: Kind, record: &Record, policy: &Rules, now: Timestamp) -> Option<Self> {
        let (outcome, key) = (record.outcome(), &record.revision.key);
        let limit = policy.history_limit(outcome)?;
        let finished_at = record.finished_at().filter(|time| !is_ahead(*time, now))?;
        let Ttl::Unset { labels, .. } = &record.ttl else { return None };
        if record.deleting.is_some() || policy.skips(record).is_some() {
            return None;
        }
        let keys = &policy.spec.history_limit.as_ref()?.group_by;
        let values = keys.iter().map(|key| labels.get(key).map(Name::from)).collect();
        Some(Self {
            group: GroupKey {
                policy: policy.name.clone(),
                limit,
                kind,
                namespace: key.namespace.clone(),
                outcome,
                values,
            },
            member: HistoryMember { finished_at, created_at: record.created_at, name: key.name.clone(), id },
        })
    }
}

#[derive(Default)]
pub(super) struct Histories(HashMap<GroupKey, Group>);

/// The members of one history group, split at its limit. Every kept member is newer than every surplus one.
#[derive(Default)]
struct Group {
    kept: BTreeSet<HistoryMember>,
    surplus: BTreeSet<HistoryMember>,
}

impl Histories {
    /// Adds an object to its group. Returns the object that is now over the limit, which may be the new one.
    pub(super) fn join(&mut self, position: &HistoryPosition) -> Option<ObjectId> {
        let group = self.0.entry(position.group.clone()).or_default();
        group.kept.insert(position.member.clone());
        if group.kept.len() <= position.group.limit as usize {
            return None;
        }
        let oldest = group.kept.pop_first()?;
        let id = oldest.id;
        group.surplus.insert(oldest);
        Some(id)
    }

    /// Removes an object from its group. Returns the object that is now back within the limit.
    pub(super) fn leave(&mut self, position: &HistoryPosition) -> Option<ObjectId> {
        let group = self.0.get_mut(&position.group)?;
        group.surplus.remove(&position.member);
        let spared = group.kept.remove(&position.member).then(|| group.surplus.pop_last()).flatten();
        group.kept.extend(spared.clone());
        if group.kept.is_empty() && group.surplus.is_empty() {
            self.0.remove(&position.group);
            berth_core::shrink_if_sparse(&mut self.0);
        }
        spared.map(|member| member.id)
    }

    pub(super) fn is_surplus(&self, position: &HistoryPosition) -> bool {
        self.0.get(&position.group).is_some_and(|group| group.surplus.contains(&position.member))
    }
}
