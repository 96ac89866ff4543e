//! Tests of the engine on objects in memory. Unless a test says otherwise, work finishes at second 0.

#![cfg(test)]

mod hazards;
mod kinds;
mod own_ttl;
mod policies;
mod policy_changes;
mod rate_limit;
mod reports;
mod simulation;
mod world;
