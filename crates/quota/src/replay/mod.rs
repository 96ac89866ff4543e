//! The replay of a log of jobs, and its figures.

pub(crate) mod report;
pub(crate) mod run;
