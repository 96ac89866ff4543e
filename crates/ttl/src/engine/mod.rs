//! The records of every watched object, and what to do about them next.

mod deletion;
mod due_queues;
mod evaluation;
mod explanation;
mod history;
mod index;
mod policy_changes;
mod rate_limiter;
mod status;
mod updates;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::Name;
use berth_api::cleanup::CleanupPolicyStatus;
use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind, Labels, Revision};
use berth_core::lifecycle::Outcome;
use berth_core::view::View;
use berth_core::write::{Event, Write};
use jiff::{SignedDuration, Timestamp};

use self::deletion::{DeleteFailure, PolicyConfirmation};
pub use self::explanation::Explanation;
pub use self::index::CountKey;
use self::index::{Evaluation, Index};
use self::policy_changes::RecentPolicyChanges;
use self::rate_limiter::RateLimiter;
use crate::catalog::Catalog;
use crate::decision::{Clock, Rule};
use crate::policy::{Policy, Rules};
use crate::record::Record;

#[derive(Clone, Debug)]
pub struct Settings {
    /// 0 is no limit.
    pub deletes_per_second: u32,
    pub stuck_after: SignedDuration,
    /// Reports in place of every delete, and writes no status.
    pub dry_run: bool,
    /// Kinds never to watch, by names such as `rayjobs.ray.io`.
    pub ignored: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Answer with [`Engine::complete_delete`].
    Delete(Deletion),
    WouldDelete(Deletion),
    /// An object whose delete was accepted has gone.
    Gone(Deletion),
    /// List the policies on the server, and answer with [`Engine::confirm_policies`].
    ConfirmPolicies,
    /// A policy's status. Answer with [`Engine::complete_status_write`].
    WriteStatus(Write),
    EmitEvent(Event),
    /// All counts that are not zero.
    PublishCounts(BTreeMap<CountKey, u32>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    pub kind: Kind,
    pub target: Revision,
    pub outcome: Outcome,
    pub rule: Rule,
    pub policy: Option<Name>,
    /// Under a history limit, the finish time.
    pub due_at: Timestamp,
}

/// Names one object, from its first record to its last.
type ObjectId = u64;

struct ObjectEntry {
    kind: Kind,
    record: Record,
    /// Under its own TTL, or the real policy that wins.
    evaluation: Option<Evaluation>,
    /// Under a dry-run policy that would win if it were real.
    dry_run_evaluation: Option<Box<Evaluation>>,
    failure: Option<Box<DeleteFailure>>,
    /// A delete that the server has accepted.
    accepted: Option<Box<Deletion>>,
    /// The reasons of the Events that this term has asked for.
    reported: Vec<&'static str>,
}

struct PolicyEntry {
    policy: Policy,
    deleted: i64,
    /// What this term last found or left in its status. Only a change from that is written, so that two installations
    /// for different namespaces do not overwrite each other without end.
    reported: Option<CleanupPolicyStatus>,
    is_reporting: bool,
}

pub struct Engine {
    settings: Settings,
    served: Served,
    catalog: Catalog,
    /// By kind, then by namespace, where the empty name stands for all.
    views: HashMap<Kind, BTreeMap<Name, View>>,
    policies: BTreeMap<Arc<str>, PolicyEntry>,
    /// Nothing is judged before the first list of policies has ended.
    has_policies: bool,
    policy_changes: RecentPolicyChanges,
    namespaces: HashMap<Name, Labels>,
    /// How far usage is booked, while a ledger is in use.
    booked_through: Option<Timestamp>,
    awaiting_ledger: BTreeSet<ObjectId>,
    ids: HashMap<Kind, BTreeMap<Key, ObjectId>>,
    entries: HashMap<ObjectId, Box<ObjectEntry>>,
    last_id: ObjectId,
    index: Index,
    /// The books are void, and every object must be judged afresh.
    is_outdated: bool,
    /// What held deletion when the objects were last judged.
    global_holds: evaluation::GlobalHolds,
    /// By UID.
    in_flight: HashMap<Arc<str>, Deletion>,
    confirmation: PolicyConfirmation,
    rate_limiter: RateLimiter,
    reporting: status::ReportSchedule,
    actions: Vec<Action>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let mut engine = Self {
            rate_limiter: RateLimiter::new(settings.deletes_per_second),
            settings,
            served: Served::default(),
            catalog: Catalog::new(),
            views: HashMap::new(),
            policies: BTreeMap::new(),
            has_policies: false,
            policy_changes: RecentPolicyChanges::unknown(),
            namespaces: HashMap::new(),
            booked_through: None,
            awaiting_ledger: BTreeSet::new(),
            ids: HashMap::new(),
            entries: HashMap::new(),
            last_id: 0,
            index: Index::default(),
            is_outdated: true,
            global_holds: Default::default(),
            in_flight: HashMap::new(),
            confirmation: PolicyConfirmation::default(),
            reporting: Default::default(),
            actions: Vec::new(),
        };
        engine.recompile();
        engine
    }

    /// Forgets the writes of an earlier term, which will never be settled.
    pub fn begin_term(&mut self) {
        self.in_flight.clear();
        self.policy_changes = RecentPolicyChanges::unknown();
        (self.confirmation, self.reporting, self.is_outdated) = (Default::default(), Default::default(), true);
        // Accepted deletes too, since a restore of etcd may have undone them.
        self.entries
            .values_mut()
            .for_each(|entry| (entry.failure, entry.accepted, entry.reported) = Default::default());
        self.policies.values_mut().for_each(|entry| (entry.reported, entry.is_reporting) = (None, false));
    }

    /// What to do now, and when to ask again if nothing happens.
    ///
    /// It gives at most one delete, in a namespace that `can_start` one at once, so that none waits in a queue while its
    /// policy is edited. After a delete, ask again.
    pub fn step(&mut self, clock: Clock, can_start: &dyn Fn(&Name) -> bool) -> (Vec<Action>, Option<Timestamp>) {
        if !self.has_policies {
            return (Vec::new(), None);
        }
        // Every change is judged before anything is deleted, because one object's fate may hang on another's.
        self.evaluate_changes(clock);
        let delete_at = self.delete_due(clock, can_start);
        let report_at = self.report(clock.now);
        let next = [self.index.delay_queue.next_time(), delete_at, report_at].into_iter().flatten().min();
        (std::mem::take(&mut self.actions), next)
    }

    fn rules(&self) -> impl Iterator<Item = &Arc<Rules>> {
        self.policies.values().filter_map(|entry| entry.policy.rules.as_ref().ok())
    }

    fn view(&self, kind: Kind, namespace: &str) -> View {
        let views = self.views.get(kind);
        views.and_then(|views| views.get(namespace).or_else(|| views.get(""))).copied().unwrap_or(View::Listing)
    }

    fn id(&self, kind: Kind, key: &Key) -> Option<ObjectId> {
        self.ids.get(kind)?.get(key).copied()
    }
}
