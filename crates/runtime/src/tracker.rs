use std::collections::HashMap;

use berth_api::meta::{Key, Kind, Revision};
use berth_core::after;
use berth_core::agenda::{Agenda, backoff};
use berth_core::write::Outcome;
use jiff::Timestamp;

use crate::watch::Update;

/// The records of a controller that judges objects one by one, and when to look at each.
///
/// A record is due when it changes, when its timer fires, and after a write on it has failed. A write that was stored
/// needs nothing more: the watch will bring its result.
pub struct Tracker<R> {
    entries: HashMap<(Kind, Key), Entry<R>>,
    agenda: Agenda<(Kind, Key)>,
}

struct Entry<R> {
    revision: Revision,
    record: R,
    failures: u32,
}

/// How a write on one revision ended.
pub struct Settled {
    pub kind: Kind,
    pub target: Revision,
    pub outcome: Outcome,
}

impl<R> Default for Tracker<R> {
    fn default() -> Self {
        Self { entries: HashMap::new(), agenda: Agenda::default() }
    }
}

impl<R> Tracker<R> {
    pub fn update(&mut self, kind: Kind, update: Update<(Revision, R)>) {
        match update {
            Update::Stored((revision, record)) => {
                let id = (kind, revision.key.clone());
                self.agenda.schedule_now(id.clone());
                self.entries.insert(id, Entry { revision, record, failures: 0 });
            }
            Update::Removed(key) => {
                let id = (kind, key);
                self.agenda.cancel(&id);
                self.entries.remove(&id);
            }
        }
    }

    /// A conflict is retried too, in case it came from a webhook; otherwise the newer version gets here first.
    pub fn settle(&mut self, Settled { kind, target, outcome }: Settled, now: Timestamp) {
        let id = (kind, target.key.clone());
        if outcome != Outcome::Stored
            && let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.revision == target)
        {
            entry.failures = entry.failures.saturating_add(1);
            self.agenda.schedule(id, after(now, backoff(entry.failures)));
        }
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<(Kind, Revision, &mut R)> {
        let id = self.agenda.pop_due(now)?;
        self.entries.get_mut(&id).map(|entry| (id.0, entry.revision.clone(), &mut entry.record))
    }

    pub fn revisit(&mut self, kind: Kind, key: Key, time: Timestamp) {
        self.agenda.schedule((kind, key), time);
    }

    pub fn revisit_all(&mut self) {
        self.entries.keys().for_each(|id| self.agenda.schedule_now(id.clone()));
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.agenda.next_time()
    }
}

#[cfg(test)]
mod tests {
    use berth_api::batch::JOB;

    use super::*;

    fn revision(version: &str) -> Revision {
        Revision { key: Key::new("team", "a"), uid: "u".into(), version: version.into() }
    }

    #[test]
    fn only_a_failure_on_the_present_version_is_retried() {
        let now = Timestamp::UNIX_EPOCH;
        for (version, outcome, retried) in [
            ("2", Outcome::Stored, false),
            ("1", Outcome::Unknown, false),
            ("2", Outcome::Unknown, true),
            ("2", Outcome::Refused, true),
        ] {
            let mut tracker = Tracker::default();
            tracker.update(JOB, Update::Stored((revision("2"), ())));
            assert!(tracker.pop_due(now).is_some());
            tracker.settle(Settled { kind: JOB, target: revision(version), outcome }, now);
            assert_eq!(tracker.next_time(), retried.then(|| after(now, backoff(1))), "{version} {outcome:?}");
        }
    }
}
