//! How a message speaks of another Workload.

use std::fmt;

use berth_api::Name;
use berth_api::meta::Key;

/// A Workload in a message. Whoever may read one namespace must not learn the names in others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mention {
    Named(Key),
    OfAnotherNamespace,
}

impl Mention {
    /// The same Workload, for a reader who may see only this namespace.
    #[must_use]
    pub fn seen_from(self, namespace: &str) -> Self {
        match self {
            Self::Named(key) if key.namespace == namespace => Self::Named(key),
            _ => Self::OfAnotherNamespace,
        }
    }
}

impl fmt::Display for Mention {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(key) => write!(formatter, "Workload {key}"),
            Self::OfAnotherNamespace => formatter.write_str("a Workload of another namespace"),
        }
    }
}

/// The other side of a preemption, for a message that is stored in `namespace`. The UID is always there, as in Kueue, so
/// that an administrator can find the Workload. Its ClusterQueue often has its team's name, and goes with its own.
pub fn party_to_preemption(workload: &Key, uid: &str, cluster_queue: &str, namespace: &str) -> String {
    match Mention::Named(workload.clone()).seen_from(namespace) {
        named @ Mention::Named(_) => format!("{named} (UID {uid}) of ClusterQueue {cluster_queue}"),
        unnamed @ Mention::OfAnotherNamespace => format!("{unnamed} (UID {uid})"),
    }
}

/// A stored message with the name of the other side of its preemption put back, for an administrator. `find` gives the
/// Workload of a UID, and its ClusterQueue if that is known.
pub fn with_party_named(message: &str, find: impl FnOnce(&str) -> Option<(Key, Option<Name>)>) -> String {
    let named = || {
        let (before, uid, after) = split_at_unnamed_party(message)?;
        let (workload, cluster_queue) = find(uid)?;
        let of_queue = cluster_queue.map(|queue| format!(" of ClusterQueue {queue}")).unwrap_or_default();
        Some(format!("{before}{} (UID {uid}){of_queue}{after}", Mention::Named(workload)))
    };
    named().unwrap_or_else(|| message.into())
}

/// Whether a stored message leaves the other side of its preemption unnamed.
pub fn has_unnamed_party(message: &str) -> bool {
    split_at_unnamed_party(message).is_some()
}

/// What comes before the unnamed Workload, its UID, and what comes after that.
fn split_at_unnamed_party(message: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = message.split_once(&format!("{} (UID ", Mention::OfAnotherNamespace))?;
    rest.split_once(')').map(|(uid, after)| (before, uid, after))
}
