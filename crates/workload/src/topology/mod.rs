//! What a pod set asks of a Topology, and where it has been placed.

mod encoding;
mod placement;
mod request;

pub use placement::{PlacedPodSet, Placement, Placements};
pub use request::{Slice, TopologyMode, TopologyRequest};
