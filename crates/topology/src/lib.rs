//! Room on nodes, and the placement of pods in a Topology. It knows no queues and no quota, and does no I/O.
//!
//! A *domain* is the nodes that share their label values from the top level of a Topology down to some level. Those
//! values are its *path*. A *leaf* is a domain of the lowest level. [`NodeCapacity`] is the way in.

#![forbid(unsafe_code)]

mod amounts;
mod bound_pod;
mod capacity;
mod ceiling;
mod changes;
mod failure;
mod flavor;
mod free_room;
mod inventory;
mod node;
mod placement;
mod site;
mod survey;
mod tree;
mod usage;

pub use amounts::Amounts;
pub use bound_pod::BoundPod;
pub use capacity::{NodeCapacity, Plan};
pub use ceiling::RoomCeiling;
pub use changes::RoomChanges;
pub use flavor::TopologyFlavor;
pub use free_room::Room;
pub use node::{Exclusion, NodeRecord};
pub use placement::misfit::{Misfit, MisfitCause, Shortfall, SliceCount};
pub use placement::request::PodSetToPlace;
pub use survey::{DomainRoom, Occupant, Occupier, UnbindablePods};
