//! The records of every watched object, and what to do about them next.

mod books;
mod deleting;
mod fate;
mod history;
mod intake;
mod judging;
mod lines;
mod pace;
mod reports;
mod settling;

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

pub use self::books::Figure;
use self::books::{Books, Claim};
use self::deleting::{Confirmation, Failure};
pub use self::fate::Fate;
use self::pace::Pace;
use self::settling::RecentPolicyChanges;
use crate::catalog::Catalog;
use crate::policy::{Policy, Rules};
use crate::record::Record;
use crate::verdict::{Clock, Rule};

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
    /// Answer with [`Engine::settle_delete`].
    Delete(Deletion),
    WouldDelete(Deletion),
    /// An object whose delete was accepted has gone.
    Gone(Deletion),
    /// List the policies on the server, and answer with [`Engine::confirm_policies`].
    ConfirmPolicies,
    /// A policy's status. Answer with [`Engine::settle_status`].
    Report(Write),
    Announce(Event),
    /// All counts that are not zero.
    Count(BTreeMap<Figure, u32>),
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
type Serial = u64;

struct Entry {
    kind: Kind,
    record: Record,
    /// Under its own TTL, or the real policy that wins.
    claim: Option<Claim>,
    /// Under a dry-run policy that would win if it were real.
    trial: Option<Box<Claim>>,
    failure: Option<Box<Failure>>,
    /// A delete that the server has accepted.
    accepted: Option<Box<Deletion>>,
    /// The reasons of the Events that this term has asked for.
    said: Vec<&'static str>,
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
    awaiting_ledger: BTreeSet<Serial>,
    serials: HashMap<Kind, BTreeMap<Key, Serial>>,
    entries: HashMap<Serial, Box<Entry>>,
    last_serial: Serial,
    books: Books,
    /// The books are void, and every object must be judged afresh.
    is_outdated: bool,
    /// What held deletion when the objects were last judged.
    gates: judging::Gates,
    /// By UID.
    in_flight: HashMap<Arc<str>, Deletion>,
    confirmation: Confirmation,
    pace: Pace,
    reporting: reports::Schedule,
    actions: Vec<Action>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let mut engine = Self {
            pace: Pace::new(settings.deletes_per_second),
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
            serials: HashMap::new(),
            entries: HashMap::new(),
            last_serial: 0,
            books: Books::default(),
            is_outdated: true,
            gates: Default::default(),
            in_flight: HashMap::new(),
            confirmation: Confirmation::default(),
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
        self.entries.values_mut().for_each(|entry| (entry.failure, entry.accepted, entry.said) = Default::default());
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
        self.judge_changes(clock);
        let delete_at = self.delete_due(clock, can_start);
        let report_at = self.report(clock.now);
        let next = [self.books.agenda.next_time(), delete_at, report_at].into_iter().flatten().min();
        (std::mem::take(&mut self.actions), next)
    }

    fn rules(&self) -> impl Iterator<Item = &Arc<Rules>> {
        self.policies.values().filter_map(|entry| entry.policy.rules.as_ref().ok())
    }

    fn view(&self, kind: Kind, namespace: &str) -> View {
        let views = self.views.get(kind);
        views.and_then(|views| views.get(namespace).or_else(|| views.get(""))).copied().unwrap_or(View::Listing)
    }

    fn serial(&self, kind: Kind, key: &Key) -> Option<Serial> {
        self.serials.get(kind)?.get(key).copied()
    }
}
