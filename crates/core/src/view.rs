//! How far what a watch has delivered can be trusted.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Listing,
    /// The last list or watch failed or went silent, and is being tried again.
    Failing,
    Following,
    /// The kind is not served, as when its CRD is missing. There are no objects.
    Absent,
    Forbidden,
}
