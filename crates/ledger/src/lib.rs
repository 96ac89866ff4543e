//! The ledger: the history of usage, and the budgets that draw on it. `docs/ledger.md` describes both for users.
//!
//! A [`Meter`] is told what each Workload holds, and gives the writes of UsageRecords. [`Budgets`] reads the meter, and
//! says which Workloads must wait. Time is in whole seconds since the epoch, which is how objects store it. Usage is in
//! thousandths of a resource-second.
//!
//! | Word | Meaning |
//! |---|---|
//! | account | The usage of one LocalQueue in one ClusterQueue: its record, its archive, and what is not booked yet |
//! | to book | To store usage in a UsageRecord, by the write that also advances its `bookedThrough` |
//! | summary record | The UsageRecord named `ledger`, whose `bookedThrough` all other records have reached |
//! | run | One reservation of one Workload, from its start to its end |
//! | span | A part of a run in which the amounts and the label stay the same |
//! | round | One write of each record that has something to book, followed by one of the summary record |
//! | early write | A write of one record between rounds, because something waits for it |
//! | cutoff | The first second that no write has booked, not even one that is still in flight |
//! | correction | A change to a time before the cutoff |
//! | estimated | Said of an interval in which usage may be wrong, because timestamps do not tell what happened |
//! | unprotected | Said of a Workload that can be deleted before its usage is booked, since no finalizer waits for that |
//! | term | The time for which this replica is the leader |

#![forbid(unsafe_code)]

mod account;
mod account_key;
mod accounts;
mod archive;
mod budget_rule;
mod budget_status;
mod budgets;
mod early_writes;
mod estimated_intervals;
mod line_totals;
mod meter;
mod record;
mod record_names;
mod record_writer;
mod rounds;
mod runs;
mod settings;
mod summary_record;
mod units;
mod usage_lines;
mod waits;
mod watch_gaps;
mod write_target;

pub use account_key::AccountKey;
pub use archive::join_archives;
pub use budget_rule::Balance;
pub use budget_status::MissingTarget;
pub use budgets::{BudgetOverview, BudgetReview, Budgets, HeldQuota};
pub use line_totals::UsageLabel;
pub use meter::Meter;
pub use runs::WorkloadUsage;
pub use settings::LedgerSettings;
pub use units::to_timestamp;
