//! The state of all bindings that have tasks: which need a patch, which need an Event, and how many tasks are kept.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use berth_api::Name;
use berth_api::meta::{Key, Kind, ObjectReference, Revision};
use berth_core::after;
use berth_core::delay_queue::{DelayQueue, backoff};
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::{Event, Outcome};
use jiff::Timestamp;

use crate::assessment::stamp_of;
use crate::evictions::Evictions;

/// The name and kind of a binding.
pub type Id = (Key, Kind);
/// What is kept of one binding, or the reason why it cannot be read.
pub type Record = Result<Evictions, String>;

const PATCH_FAILING: &str = "PatchFailing";

/// The result of patching one binding.
#[derive(Debug)]
pub struct PatchResult {
    pub id: Id,
    pub outcome: Outcome,
    /// The clusters whose tasks the patch removed, or may have removed.
    pub released: Vec<String>,
    /// The API server's error message, if the patch failed.
    pub server_message: String,
}

/// The number of tasks that are kept for one reason, with their creation timestamps.
#[derive(Default)]
pub struct HeldTasks {
    pub count: u32,
    stamps: BTreeMap<Timestamp, u32>,
}

impl HeldTasks {
    pub fn oldest(&self) -> Option<Timestamp> {
        self.stamps.keys().next().copied()
    }
}

struct Entry {
    revision: Revision,
    record: Record,
    /// Whether a patch has been sent for this revision. If so, the watch will bring a newer one.
    is_patched: bool,
    /// The backoff after failed patches. It survives new revisions, or a binding that changes often would be retried
    /// without pause.
    failure: Option<Box<Failure>>,
    released: Vec<String>,
    held: Vec<(&'static str, Timestamp)>,
    /// Hashes of the Events that were last emitted. `None` if none were in this term, though an earlier leader may have
    /// emitted some.
    event_hashes: Option<Vec<u64>>,
}

struct Failure {
    count: u32,
    retry_at: Timestamp,
    server_message: String,
}

/// The state of every binding that has tasks, which hands out patches and Events as they come due.
#[derive(Default)]
pub struct Engine {
    entries: HashMap<Id, Box<Entry>>,
    delay_queue: DelayQueue<Id>,
    /// The bindings being patched, each with the clusters whose tasks have disappeared since the patch was sent. The
    /// patch itself may have removed those.
    in_flight: HashMap<Id, Vec<String>>,
    unpatched: FairWorkQueue<Id>,
    unexplained: FairWorkQueue<Id>,
    held: BTreeMap<(Kind, &'static str), HeldTasks>,
    hasher: RandomState,
}

impl Engine {
    /// Stores a new version of a binding, or forgets it if `stored` is `None` because it has no tasks left. Returns how
    /// many tasks somebody other than berth has removed.
    pub fn update(&mut self, id: Id, stored: Option<(Revision, Record)>) -> usize {
        let mut old = self.take(&id).filter(|old| stored.as_ref().is_none_or(|(new, _)| new.uid == old.revision.uid));
        let mut vanished = Vec::new();
        if let Some(Entry { record: Ok(before), released, .. }) = old.as_deref_mut() {
            let remains = |cluster: &String| match &stored {
                Some((_, Ok(now))) => now.tasks.iter().any(|task| task.from_cluster == *cluster),
                other => other.is_some(),
            };
            let clusters = before.tasks.iter().map(|task| &task.from_cluster);
            vanished.extend(clusters.filter(|it| !remains(it) && !released.contains(it)).cloned());
            released.retain(remains);
        }
        if let Some((revision, record)) = stored {
            let (failure, released, event_hashes) =
                old.map(|old| (old.failure, old.released, old.event_hashes)).unwrap_or_default();
            let entry =
                Entry { revision, record, is_patched: false, failure, released, held: Vec::new(), event_hashes };
            self.entries.insert(id.clone(), Box::new(entry));
            self.delay_queue.schedule_now(id.clone());
        }
        // While a patch is in flight, only its result tells whether berth removed these tasks itself.
        if let Some(meanwhile) = self.in_flight.get_mut(&id) {
            meanwhile.append(&mut vanished);
            return 0;
        }
        vanished.len()
    }

    /// Forgets a binding that has been deleted.
    pub fn remove(&mut self, id: &Id) {
        self.take(id);
    }

    fn take(&mut self, id: &Id) -> Option<Box<Entry>> {
        let entry = self.entries.remove(id)?;
        berth_core::shrink_if_sparse(&mut self.entries);
        self.delay_queue.cancel(id);
        self.unpatched.remove(id);
        self.unexplained.remove(id);
        recount(&mut self.held, id.1, &entry.held, &[]);
        Some(entry)
    }

    /// Starts a term of leadership. Patches of an earlier term are forgotten, since their results never arrive.
    pub fn begin_term(&mut self) {
        self.in_flight.clear();
        for (id, entry) in &mut self.entries {
            (entry.is_patched, entry.failure, entry.event_hashes) = (false, None, None);
            self.delay_queue.schedule_now(id.clone());
        }
    }

    /// The next binding that needs a patch, from a namespace that has room for a write. Report the result with
    /// [`Self::complete_patch`].
    pub fn next_patch(
        &mut self,
        now: Timestamp,
        has_room: impl Fn(&Name) -> bool,
    ) -> Option<(Kind, Revision, Evictions)> {
        self.assess_due(now);
        let id = self.unpatched.pop(has_room)?;
        let entry = self.entries.get_mut(&id)?;
        let evictions = entry.record.as_ref().ok()?.clone();
        entry.is_patched = true;
        self.in_flight.insert(id.clone(), Vec::new());
        Some((id.1, entry.revision.clone(), evictions))
    }

    fn assess_due(&mut self, now: Timestamp) {
        while let Some(id) = self.delay_queue.pop_due(now) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            self.unexplained.push(id.clone());
            let Ok(evictions) = &entry.record else { continue };
            let assessment = evictions.assess(now);
            entry.failure = entry.failure.take().filter(|_| assessment.needs_edit());
            let waits = assessment.waits().map(|(task, wait)| (assessment.reason(wait), stamp_of(task).unwrap_or(now)));
            let failing = entry
                .failure
                .iter()
                .map(|_| (PATCH_FAILING, evictions.tasks.iter().filter_map(stamp_of).min().unwrap_or(now)));
            let held: Vec<_> = waits.chain(failing).collect();
            recount(&mut self.held, id.1, &entry.held, &held);
            entry.held = held;

            let retry_at = entry.failure.as_ref().map(|failure| failure.retry_at).filter(|at| *at > now);
            if let Some(time) = assessment.wake_at().into_iter().chain(retry_at).min() {
                self.delay_queue.schedule(id.clone(), time);
            }
            if assessment.needs_edit() && retry_at.is_none() && !entry.is_patched && !self.in_flight.contains_key(&id) {
                self.unpatched.push(id);
            } else {
                self.unpatched.remove(&id);
            }
        }
    }

    /// Records the result of a patch. Returns how many tasks somebody else removed while it was in flight.
    pub fn complete_patch(
        &mut self,
        PatchResult { id, outcome, mut released, server_message }: PatchResult,
        now: Timestamp,
    ) -> usize {
        let vanished = self.in_flight.remove(&id).unwrap_or_default();
        let foreign = vanished.iter().filter(|cluster| !released.contains(cluster)).count();
        let Some(entry) = self.entries.get_mut(&id) else { return foreign };
        released.retain(|cluster| !vanished.contains(cluster));
        entry.released.append(&mut released);
        let count = entry.failure.take().map_or(1, |failure| failure.count.saturating_add(1));
        if matches!(outcome, Outcome::Refused | Outcome::Unknown) {
            entry.failure = Some(Box::new(Failure { count, retry_at: after(now, backoff(count)), server_message }));
            entry.is_patched = false;
        }
        self.delay_queue.schedule_now(id);
        foreign
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.delay_queue.next_time()
    }

    /// The new Events for the next binding whose decisions may have changed. The flag is true if they are known to be
    /// new, and false if an earlier leader may have emitted them.
    pub fn next_explanations(
        &mut self,
        now: Timestamp,
        has_room: impl Fn(&Name) -> bool,
    ) -> Option<(Vec<Event>, bool)> {
        let id = self.unexplained.pop(has_room)?;
        let entry = self.entries.get_mut(&id)?;
        let about = ObjectReference::to(id.1, &entry.revision);
        let mut events = match &entry.record {
            Ok(evictions) => evictions.assess(now).explanations(&about),
            Err(error) => vec![Event::undecodable(about.clone(), error)],
        };
        events.extend(entry.failure.as_ref().map(|failure| {
            Event::warning(
                about,
                PATCH_FAILING,
                format!("The binding's eviction tasks cannot be updated: {}", failure.server_message),
            )
        }));
        let before = entry.event_hashes.replace(events.iter().map(|event| self.hasher.hash_one(event)).collect());
        events.retain(|event| !before.iter().flatten().any(|hash| *hash == self.hasher.hash_one(event)));
        Some((events, before.is_some()))
    }

    /// The kept tasks, by kind of binding and reason.
    pub fn held(&self) -> &BTreeMap<(Kind, &'static str), HeldTasks> {
        &self.held
    }
}

/// Replaces one binding's contribution to the counts of kept tasks.
fn recount(
    all: &mut BTreeMap<(Kind, &'static str), HeldTasks>,
    kind: Kind,
    before: &[(&'static str, Timestamp)],
    now: &[(&'static str, Timestamp)],
) {
    for (tasks, change) in [(now, 1), (before, -1)] {
        for (reason, stamp) in tasks {
            let held = all.entry((kind, reason)).or_default();
            held.count = held.count.saturating_add_signed(change);
            let count = held.stamps.remove(stamp).unwrap_or(0).saturating_add_signed(change);
            held.stamps.extend((count > 0).then_some((*stamp, count)));
        }
    }
}
