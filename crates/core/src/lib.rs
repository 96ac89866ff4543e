//! The logic that all controllers share: how objects are read, and the types in which decisions ask for writes. It does
//! no I/O.

#![forbid(unsafe_code)]

pub mod action;
pub mod conditions;
pub mod container_flags;
pub mod delay_queue;
pub mod duration;
pub mod json;
pub mod lifecycle;
pub mod ownership;
pub mod pending_write;
pub mod quantity;
pub mod requests;
pub mod selector;
pub mod taints;
pub mod tls;
pub mod view;
pub mod work_queue;
pub mod write;

use jiff::{SignedDuration, Timestamp};

/// The longest that berth-ttl keeps a finished object while the ledger has not booked its usage.
pub const LEDGER_WAIT_LIMIT: SignedDuration = SignedDuration::from_hours(1);

/// `time + delay`, saturating instead of overflowing, since both may come from an object.
pub fn after(time: Timestamp, delay: SignedDuration) -> Timestamp {
    time.saturating_add(delay).unwrap_or(Timestamp::MAX)
}

/// The longest prefix of `text` that has at most `bytes` bytes.
pub fn truncated(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Frees the spare capacity of a map that has lost most of its entries. Call it after each removal.
pub fn shrink_if_sparse<K: Eq + std::hash::Hash, V, S: std::hash::BuildHasher>(
    map: &mut std::collections::HashMap<K, V, S>,
) {
    if map.capacity() > 4 * map.len() + 1024 {
        map.shrink_to(2 * map.len());
    }
}
