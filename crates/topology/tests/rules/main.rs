//! The rules of room and placement.

#![forbid(unsafe_code)]
#![cfg(test)]

mod changes;
mod cluster;
mod conformance;
mod failure;
mod placement;
mod random;
mod survey;
mod usage;
