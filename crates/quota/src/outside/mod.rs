//! Work outside quota: pods that request what some ClusterQueue covers, and that no admitted Workload has room for.
//!
//! One rule decides which pods those are. An [`OutsideTracker`] applies it to a watch for berth-quota's metrics,
//! [`survey`] to a list for the plugin, and a [`PodReview`] to one new pod in a closed namespace.

mod closing;
mod occupants;
mod pod;
mod pod_store;
mod report;
mod rule;
mod scope;
mod slices;
mod tracker;

pub use closing::{CLOSED_LABEL, CLOSED_RESOURCES_ANNOTATION, Closure, PodReview};
pub use occupants::{Entry, Occupants};
pub use pod::{PodUse, RequestingPod, has_handed_over};
pub use report::{Excess, OutsidePod, Totals, survey, totals};
pub use rule::OutsideReason;
pub use scope::{CountedResources, Coverage};
pub use slices::CurrentSlices;
pub use tracker::OutsideTracker;
