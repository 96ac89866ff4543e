//! How often the ledger is written, and how long others wait for it.

use berth_workload::record::Second;
use jiff::SignedDuration;

/// The default of [`LedgerSettings::max_finalizer_wait`].
pub(crate) const MAX_FINALIZER_WAIT: Second = 20 * 60;

/// The timing of the ledger. The two limits keep a ledger that cannot be written from stopping the cluster's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerSettings {
    /// The time between two rounds of writes.
    pub interval: SignedDuration,
    /// The longest that a Workload keeps its finalizer while its usage is not booked.
    pub max_finalizer_wait: Second,
    /// The longest that a reservation waits for a write of the ledger.
    pub max_reservation_wait: Second,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self { interval: SignedDuration::from_mins(1), max_finalizer_wait: MAX_FINALIZER_WAIT, max_reservation_wait: 2 }
    }
}
