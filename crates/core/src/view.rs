//! The state of a watch, which says whether the cached objects of its kind can be trusted.

/// The state of one watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// A list is in progress, so objects may be missing or stale.
    Listing,
    /// The last list or watch failed or stopped answering, and is being retried.
    Failing,
    /// The list has ended, and changes arrive as they happen.
    Following,
    /// The kind is not served, as when its CRD is missing. There are no objects.
    Absent,
    /// RBAC denies the list or the watch.
    Forbidden,
}

impl View {
    /// Whether the controller has every object.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Following | Self::Absent)
    }

    /// Whether a list or a reconnect is in progress.
    pub fn is_listing(self) -> bool {
        matches!(self, Self::Listing | Self::Failing)
    }
}
