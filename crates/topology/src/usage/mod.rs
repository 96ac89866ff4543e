//! What placements and bound pods take of the nodes.
//!
//! A placement counts in full at its site, whether or not its pods exist. A bound pod counts on its node only as far as
//! no placement of its Workload covers it. So a Workload takes the larger of the two.

pub(crate) mod accounts;
pub(crate) mod holding;
pub(crate) mod holdings;
