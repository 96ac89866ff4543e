//! Flavor assignment: the choice of a flavor for each resource of each pod set, and of fewer pods where partial
//! admission allows that. Kueue's counterpart is `pkg/scheduler/flavorassigner`.

pub(super) mod assigner;
pub(crate) mod assignment;
mod chooser;
mod eligibility;
mod mode;
pub(crate) mod node_constraints;
pub(super) mod oracle;
