//! What the watches and the writer tell a controller.

use berth_core::action::{ActionResult, WriteHandle};
use berth_quota_rules::Input;
use berth_workload::action::Sample;

pub(crate) enum Message {
    Seen(Input),
    /// An action has ended. It has samples only if its write was stored.
    Completed(WriteHandle, ActionResult, Vec<Sample>),
}
