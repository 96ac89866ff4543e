//! The identity of an account, and the names of its UsageRecords.

use berth_api::Name;
use berth_api::ledger::ARCHIVE_SUFFIX;
use berth_api::meta::Key;
use sha1::{Digest, Sha1};

/// The LocalQueue and ClusterQueue whose usage one UsageRecord holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    pub cluster_queue: Name,
    pub local_queue: Key,
}

impl AccountKey {
    pub(crate) fn record_name(&self) -> Key {
        let Self { cluster_queue, local_queue } = self;
        let namespace = berth_core::truncated(&local_queue.namespace, 63);
        Key::new("", &format!("{namespace}-{:016x}", digest(&format!("{cluster_queue}/{local_queue}"))))
    }

    pub(crate) fn archive_name(&self) -> Key {
        Key::new("", &format!("{}{ARCHIVE_SUFFIX}", self.record_name().name))
    }
}

/// The first 64 bits of a text's SHA-1. It must never change, because stored names and checksums are made with it.
pub(crate) fn digest(text: &str) -> u64 {
    Sha1::digest(text).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
