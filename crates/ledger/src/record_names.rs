//! The names of UsageRecords: which account each belongs to, and which must not be written.

use std::collections::{BTreeSet, HashMap};

use berth_api::ledger::SUMMARY_RECORD;
use berth_api::meta::Key;

use crate::account_key::AccountKey;

/// An index of UsageRecords by name. Deletions and the outcomes of writes carry only a name, which is a hash.
#[derive(Clone, Default)]
pub(crate) struct RecordNames {
    accounts: HashMap<Key, AccountKey>,
    /// The records that cannot be decoded, or whose name does not match their queues. They are never overwritten.
    unreadable: BTreeSet<Key>,
}

impl RecordNames {
    pub(crate) fn account_of(&self, name: &Key) -> Option<&AccountKey> {
        self.accounts.get(name)
    }

    pub(crate) fn insert(&mut self, name: Key, account_key: AccountKey) {
        self.accounts.insert(name, account_key);
    }

    /// Forgets a deleted record. Returns the account that it belonged to.
    pub(crate) fn remove(&mut self, name: &Key) -> Option<AccountKey> {
        self.unreadable.remove(name);
        self.accounts.remove(name)
    }

    pub(crate) fn mark_unreadable(&mut self, name: Key) {
        self.unreadable.insert(name);
    }

    pub(crate) fn mark_readable(&mut self, name: &Key) {
        self.unreadable.remove(name);
    }

    /// Whether neither an account's record nor its archive is unreadable. The lines of each depend on the other's.
    pub(crate) fn is_account_readable(&self, key: &AccountKey) -> bool {
        self.unreadable.is_empty()
            || !(self.unreadable.contains(&key.record_name()) || self.unreadable.contains(&key.archive_name()))
    }

    pub(crate) fn is_summary_readable(&self) -> bool {
        !self.unreadable.contains(&Key::new("", SUMMARY_RECORD))
    }
}
