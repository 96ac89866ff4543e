//! How often the ledger is written, and how long others wait for it.

use berth_workload::record::Second;
use jiff::SignedDuration;

/// The default of [`LedgerSettings::finalizer_patience`].
pub(crate) const FINALIZER_PATIENCE: Second = 20 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerSettings {
    /// The time between two rounds of writes.
    pub interval: SignedDuration,
    /// How long a Workload keeps its finalizer for a ledger that cannot be written.
    pub finalizer_patience: Second,
    /// How long a reservation is put off for such a ledger.
    pub reservation_patience: Second,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self { interval: SignedDuration::from_mins(1), finalizer_patience: FINALIZER_PATIENCE, reservation_patience: 2 }
    }
}
