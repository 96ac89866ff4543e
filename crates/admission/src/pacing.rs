//! When the scheduler pauses, so that watches, writes and other cohort trees are not held up by one long pass.

/// The effort after which a controller's scheduler pauses. It is about 20 ms of work, and is counted and not timed, so
/// that a decision does not depend on the machine.
pub const EFFORT_BETWEEN_PAUSES: u64 = 200_000;

/// How much effort the scheduler may spend before its next pause.
pub(crate) struct Pacing {
    pub effort_between_pauses: u64,
    pause_at: u64,
}

impl Pacing {
    pub(crate) const UNLIMITED: Self = Self { effort_between_pauses: u64::MAX, pause_at: u64::MAX };

    /// `spent` is the scheduler's effort so far.
    pub(crate) fn new(effort_between_pauses: u64, spent: u64) -> Self {
        Self { effort_between_pauses, pause_at: spent.saturating_add(effort_between_pauses) }
    }

    pub(crate) fn is_pause_due(&self, spent: u64) -> bool {
        spent > self.pause_at
    }
}
