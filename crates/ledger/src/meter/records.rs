//! Takes in the records as the watch shows them.

use berth_api::ledger::{SUMMARY_RECORD, UsageRecord};
use berth_api::meta::{Key, Revision};
use berth_core::write::Outcome;

use super::Meter;
use crate::archive::Archive;
use crate::units::{AccountKey, to_timestamp};

impl Meter {
    /// The error says why the record is left alone.
    pub fn store_record(&mut self, UsageRecord { metadata, spec }: &UsageRecord) -> Result<(), &'static str> {
        let (key, booked_through) = (metadata.key(), spec.booked_through.get().ok_or("bookedThrough is not a time")?);
        if &*metadata.name == SUMMARY_RECORD {
            self.unreadable.remove(&key);
            self.summary.store(metadata.revision(), spec, booked_through.as_second());
            self.release_reservations();
            return Ok(());
        }
        let local_queue = Key::new(&spec.namespace, &spec.local_queue);
        let account_key = AccountKey { cluster_queue: spec.cluster_queue.clone(), local_queue };
        let is_archive = key == account_key.archive_name();
        if !is_archive && key != account_key.record_name() {
            return Err("its name is not the one that belongs to its queues");
        }
        self.unreadable.remove(&key);
        self.names.insert(key, account_key.clone());
        self.lines_visited += spec.usage.len() as u64;
        let account = self.accounts.entry(account_key.clone()).or_default();
        match is_archive {
            true => account.record.store_archive(Archive::read(metadata.revision(), spec)),
            false => account.store(metadata.revision(), spec, booked_through.as_second()),
        }
        self.follow_record(account_key);
        Ok(())
    }

    pub fn note_unreadable_record(&mut self, key: Key) {
        self.unreadable.insert(key);
    }

    pub fn remove_record(&mut self, key: &Key) {
        self.unreadable.remove(key);
        if &*key.name == SUMMARY_RECORD {
            return self.summary.note_deleted();
        }
        let Some(account_key) = self.names.remove(key) else { return };
        let Some(account) = self.accounts.get_mut(&account_key) else { return };
        match *key == account_key.archive_name() {
            true => account.record.store_archive(Archive::default()),
            false => account.record.reset(account.booked_through().min(self.summary.booked_through)),
        }
        self.follow_record(account_key);
    }

    fn follow_record(&mut self, account_key: AccountKey) {
        self.records_version += 1;
        if let Some(account) = self.accounts.get(&account_key).filter(|_| self.is_running) {
            if account.is_restored() {
                self.to_rebuild.insert(account_key.clone());
            }
            match account.is_fully_booked() {
                true => _ = self.active.remove(&account_key),
                false => _ = self.active.insert(account_key.clone()),
            }
            self.release_workloads(&account_key);
            self.release_reservations();
            self.schedule_after_change(&account_key);
        }
        self.changed_accounts.insert(account_key);
    }

    /// A failed write is made again in the next round, or after a backoff if something waits for it.
    pub fn complete_write(&mut self, target: &Revision, outcome: Outcome) {
        let account_key = self.names.get(&target.key).cloned();
        let write_target =
            match account_key.as_ref().and_then(|account_key| Some((account_key, self.accounts.get_mut(account_key)?)))
            {
                Some((account_key, account)) if target.key == account_key.archive_name() => {
                    &mut account.record.archive.write_target
                }
                Some((_, account)) => &mut account.record.write_target,
                None if &*target.key.name == SUMMARY_RECORD => &mut self.summary.write_target,
                None => return,
            };
        if write_target.revision.as_ref().map_or(target.uid.is_empty(), |revision| revision == target) {
            write_target.pending_write.complete(outcome, to_timestamp(self.now));
        }
        account_key.iter().for_each(|account_key| self.schedule_early_write(account_key));
    }
}
