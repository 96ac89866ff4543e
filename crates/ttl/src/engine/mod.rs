//! The clean-up engine, which holds a record of every watched object and decides what to do next.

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
use berth_api::meta::{Key, Kind, Labels};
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
use crate::decision::Clock;
use crate::deletion::Deletion;
use crate::policy::{Policy, Rules};
use crate::record::Record;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The rate limit for deletes, or 0 for none.
    pub deletes_per_second: u32,
    pub stuck_after: SignedDuration,
    /// Whether to only report what would be deleted, and write no status.
    pub dry_run: bool,
    /// Kinds never to watch, by names such as `rayjobs.ray.io`.
    pub ignored: BTreeSet<String>,
}

/// What the engine asks its controller to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Delete an object, and report the result with [`Engine::complete_delete`].
    Delete(Deletion),
    WouldDelete(Deletion),
    /// An object whose delete was accepted has disappeared, so it counts as deleted.
    Gone(Deletion),
    /// List the policies on the API server, and report them with [`Engine::confirm_policies`].
    ConfirmPolicies,
    /// Write a policy's status, and report the result with [`Engine::complete_status_write`].
    WriteStatus(Write),
    EmitEvent(Event),
    /// Publish the object counts as metrics. Counts of zero are left out.
    PublishCounts(BTreeMap<CountKey, u32>),
}

/// The engine's number for one object. An object that is recreated under the same name gets a new one.
type ObjectId = u64;

/// The engine's state for one object.
struct ObjectEntry {
    kind: Kind,
    record: Record,
    /// The evaluation under the object's own TTL, or under the winning policy that is not a dry run.
    evaluation: Option<Evaluation>,
    /// The evaluation under a dry-run policy that would win if its `dryRun` were off.
    dry_run_evaluation: Option<Box<Evaluation>>,
    failure: Option<Box<DeleteFailure>>,
    /// The delete that the API server has accepted, while the object waits for its finalizers.
    accepted: Option<Box<Deletion>>,
    /// What has been reported about the object in this term, mostly by Event reason, so that each is reported once.
    reported: Vec<&'static str>,
}

struct PolicyEntry {
    policy: Policy,
    deleted: i64,
    /// The status that this term last computed. Only a change from it is written, so that two installations for
    /// different namespaces do not overwrite each other endlessly.
    reported: Option<CleanupPolicyStatus>,
    is_reporting: bool,
}

/// The state of berth-ttl. Feed it watch events, and call [`Self::step`] for the actions that follow.
pub struct Engine {
    settings: Settings,
    served: Served,
    catalog: Catalog,
    /// The state of each watch, by kind and then by namespace. The empty name stands for all namespaces.
    views: HashMap<Kind, BTreeMap<Name, View>>,
    policies: BTreeMap<Arc<str>, PolicyEntry>,
    /// Whether the first list of policies has ended. Nothing is evaluated before that.
    has_policies: bool,
    policy_changes: RecentPolicyChanges,
    namespaces: HashMap<Name, Labels>,
    /// The time through which the ledger has booked usage. `None` if no ledger is in use.
    booked_through: Option<Timestamp>,
    awaiting_ledger: BTreeSet<ObjectId>,
    ids: HashMap<Kind, BTreeMap<Key, ObjectId>>,
    entries: HashMap<ObjectId, Box<ObjectEntry>>,
    last_id: ObjectId,
    index: Index,
    /// Whether the index must be rebuilt by evaluating every object again.
    is_outdated: bool,
    /// The global holds that applied when the objects were last evaluated.
    global_holds: evaluation::GlobalHolds,
    /// The deletes that have been sent and not yet answered, by UID.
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

    /// Starts a term of leadership. Writes of an earlier term are forgotten, since their results never arrive.
    pub fn begin_term(&mut self) {
        self.in_flight.clear();
        self.policy_changes = RecentPolicyChanges::unknown();
        (self.confirmation, self.reporting, self.is_outdated) = (Default::default(), Default::default(), true);
        // Forget accepted deletes too, since a restore of etcd may have undone them.
        self.entries
            .values_mut()
            .for_each(|entry| (entry.failure, entry.accepted, entry.reported) = Default::default());
        self.policies.values_mut().for_each(|entry| (entry.reported, entry.is_reporting) = (None, false));
    }

    /// Returns the actions to take now, and when to be called again if nothing happens.
    ///
    /// At most one action is a delete, and only in a namespace that `can_start` one at once, so that no delete waits in
    /// the writer while its policy is edited. After a delete, call this again.
    pub fn step(&mut self, clock: Clock, can_start: &dyn Fn(&Name) -> bool) -> (Vec<Action>, Option<Timestamp>) {
        if !self.has_policies {
            return (Vec::new(), None);
        }
        // Evaluate every change before deleting anything, because under a history limit one object's deletion depends
        // on others.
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
