//! Takes in the records as the watch shows them.

use berth_api::ledger::{HEAD, UsageRecord};
use berth_api::meta::{Key, Revision};
use berth_core::write::Outcome;

use super::Meter;
use crate::archive::Archive;
use crate::units::{Payer, instant};

impl Meter {
    /// The error says why the record is left alone.
    pub fn store(&mut self, UsageRecord { metadata, spec }: &UsageRecord) -> Result<(), &'static str> {
        let (key, through) = (metadata.key(), spec.booked_through.get().ok_or("bookedThrough is not a time")?);
        if &*metadata.name == HEAD {
            self.strange.remove(&key);
            self.head.store(metadata.revision(), spec, through.as_second());
            self.release_bookings();
            return Ok(());
        }
        let local_queue = Key::new(&spec.namespace, &spec.local_queue);
        let payer = Payer { cluster_queue: spec.cluster_queue.clone(), local_queue };
        let is_archive = key == payer.archive_name();
        if !is_archive && key != payer.record_name() {
            return Err("its name is not the one that belongs to its queues");
        }
        self.strange.remove(&key);
        self.names.insert(key, payer.clone());
        self.lines_visited += spec.usage.len() as u64;
        let account = self.accounts.entry(payer.clone()).or_default();
        match is_archive {
            true => account.record.store_archive(Archive::read(metadata.revision(), spec)),
            false => account.store(metadata.revision(), spec, through.as_second()),
        }
        self.follow_record(payer);
        Ok(())
    }

    pub fn shun(&mut self, key: Key) {
        self.strange.insert(key);
    }

    pub fn remove(&mut self, key: &Key) {
        self.strange.remove(key);
        if &*key.name == HEAD {
            return self.head.lose_record();
        }
        let Some(payer) = self.names.remove(key) else { return };
        let Some(account) = self.accounts.get_mut(&payer) else { return };
        match *key == payer.archive_name() {
            true => account.record.store_archive(Archive::default()),
            false => account.record.start_anew(account.through().min(self.head.through)),
        }
        self.follow_record(payer);
    }

    fn follow_record(&mut self, payer: Payer) {
        self.edition += 1;
        if let Some(account) = self.accounts.get(&payer).filter(|_| self.is_running) {
            if account.has_gone_back() {
                self.to_rebuild.insert(payer.clone());
            }
            match account.is_settled() {
                true => _ = self.busy.remove(&payer),
                false => _ = self.busy.insert(payer.clone()),
            }
            self.release_workloads(&payer);
            self.release_bookings();
            self.schedule_after_change(&payer);
        }
        self.restated.insert(payer);
    }

    /// A failed write is made again in the next round, or after a backoff if something waits for it.
    pub fn settle(&mut self, target: &Revision, outcome: Outcome) {
        let payer = self.names.get(&target.key).cloned();
        let slot = match payer.as_ref().and_then(|payer| Some((payer, self.accounts.get_mut(payer)?))) {
            Some((payer, account)) if target.key == payer.archive_name() => &mut account.record.archive.slot,
            Some((_, account)) => &mut account.record.slot,
            None if &*target.key.name == HEAD => &mut self.head.slot,
            None => return,
        };
        if slot.revision.as_ref().map_or(target.uid.is_empty(), |revision| revision == target) {
            slot.pending_write.complete(outcome, instant(self.now));
        }
        payer.iter().for_each(|payer| self.schedule_early_write(payer));
    }
}
