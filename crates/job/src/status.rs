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

/// Whether the phase is one that a Job never leaves. Aborted is not, since the Job can be resumed.
pub(crate) fn is_final(status: &JobStatus) -> bool {
    ["Completed", "Failed", "Terminated"].contains(&status.state.phase.as_str())
}

/// Whether the status shows that the Job has stopped, and that it has no pods or plugin objects left to delete.
pub(crate) fn is_cleaned_up(status: &JobStatus) -> bool {
    (is_final(status) || status.state.phase == "Aborted")
        && [status.pending, status.running, status.unknown, status.terminating] == [0; 4]
        && !lists_plugins(status)
}

/// Whether `controlledResources` names a plugin, whose objects may then exist.
pub(crate) fn lists_plugins(status: &JobStatus) -> bool {
    status.controlled_resources.keys().any(|key| key.starts_with(PLUGIN_PREFIX))
}

/// Whether `controlledResources` names the `ssh` plugin, which it does only once the Job's Secret has been created.
pub(crate) fn lists_ssh_plugin(status: &JobStatus) -> bool {
    status.controlled_resources.contains_key("plugin-ssh")
}
