//! The ledger: the history of usage, and the budgets that draw on it.
//!
//! A [`Meter`] is told what each Workload holds, and gives the writes of UsageRecords. [`Budgets`] reads the meter, and
//! says which Workloads must wait. Time is in whole seconds since the epoch, as objects tell it. Usage is in thousandths
//! of a resource-second.

#![forbid(unsafe_code)]

mod account;
mod archive;
mod budget_rule;
mod budgets;
mod estimated_intervals;
mod meter;
mod record;
mod settings;
mod summary_record;
mod units;
mod usage_lines;

pub use archive::join_archives;
pub use budget_rule::Balance;
pub use budgets::{BudgetOverview, BudgetReview, Budgets, HeldQuota, MissingTarget};
pub use meter::{Meter, WorkloadUsage};
pub use settings::LedgerSettings;
pub use units::{AccountKey, to_timestamp};
