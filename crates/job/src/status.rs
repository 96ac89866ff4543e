//! Questions about the status that a Job has.

use berth_api::volcano::JobStatus;

pub(crate) const PHASES: [&str; 10] = [
    "Pending",
    "Running",
    "Restarting",
    "Aborting",
    "Aborted",
    "Terminating",
    "Terminated",
    "Completing",
    "Completed",
    "Failed",
];
/// The start of the keys in `status.controlledResources` that name a plugin.
pub(crate) const PLUGIN_PREFIX: &str = "plugin-";

pub(crate) fn is_final(status: &JobStatus) -> bool {
    ["Completed", "Failed", "Terminated"].contains(&status.state.phase.as_str())
}

/// It shows that the Job has stopped, and that nothing is left to remove.
pub(crate) fn is_cleaned_up(status: &JobStatus) -> bool {
    (is_final(status) || status.state.phase == "Aborted")
        && [status.pending, status.running, status.unknown, status.terminating] == [0; 4]
        && !lists_plugins(status)
}

pub(crate) fn lists_plugins(status: &JobStatus) -> bool {
    status.controlled_resources.keys().any(|key| key.starts_with(PLUGIN_PREFIX))
}
