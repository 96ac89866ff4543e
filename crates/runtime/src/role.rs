//! The part that this replica plays, for the tasks that run beside the main loop.

/// Whether this replica leads, and whether it is free to act.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// It does not lead, or does not know yet whether a competing system runs.
    #[default]
    Standby,
    /// It holds the Lease, and stands down for a competing system.
    StandingDown,
    Leader,
}
