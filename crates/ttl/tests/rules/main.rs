//! The engine, on objects in memory. Unless a test says otherwise, work finishes at second 0.

#![cfg(test)]

mod hazards;
mod kinds;
mod own_ttl;
mod pace;
mod policies;
mod settling;
mod simulation;
mod world;
