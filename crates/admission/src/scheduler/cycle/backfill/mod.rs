//! Backfill: a ClusterQueue keeps quota and room for its first Workload, and lets others by that cannot delay it.
//!
//! What is kept is an [`earmark::Earmark`]. Earmarks are worked out from the reservations and their maximum execution times whenever
//! a cycle needs them, and never stored. So a new leader has the same ones. No timer is needed either: as time passes, a
//! Workload only becomes less able to end before an earmark is due.

mod departures;
mod earmark;
mod earmarks;
pub(super) mod first;
pub(super) mod state;
