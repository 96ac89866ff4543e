//! What the watches and the writer tell a controller.

use berth_core::action::{ActionResult, WriteHandle};
use berth_quota_rules::Input;
use berth_workload::action::Sample;

/// A message to the controller's loop.
pub(crate) enum Message {
    /// A watch has seen an object change or go.
    Seen(Input),
    /// An action has ended. It has samples only if its write was stored.
    Completed(WriteHandle, ActionResult, Vec<Sample>),
}
