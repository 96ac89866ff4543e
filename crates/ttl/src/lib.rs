//! Decides when finished work is deleted.

#![forbid(unsafe_code)]

mod candidate;
mod verdict;

pub use candidate::Candidate;
pub use verdict::{Clock, Hold, MOST_SKEW, Verdict};

#[cfg(test)]
mod tests;
