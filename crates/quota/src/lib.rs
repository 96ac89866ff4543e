//! The engines of berth-quota, which wire job integrations, admission and the ledger together.
//!
//! An [`Admitter`] admits work. An [`Observer`] keeps the ledger beside a Kueue that admits, and audits it. [`Engine`]
//! says how either is driven. A [`Simulation`] runs an admitter on objects in memory, for the plugin.

#![forbid(unsafe_code)]

mod admitter;
mod audit;
mod budget_targets;
mod cluster;
mod cluster_copy;
mod config;
mod engine;
mod hand_back;
mod input;
mod intake;
mod lookahead;
mod metering;
mod metrics_filter;
mod observer;
pub mod outside;
mod replay;
mod settings;
mod simulation;
mod submission_warnings;
pub mod tenant;
mod unsupported_use;
mod visibility;

pub use admitter::Admitter;
pub use audit::Drift;
pub use berth_admission::EFFORT_BETWEEN_PAUSES;
pub use cluster_copy::{ClusterCopy, Coverage};
pub use config::{ConfigError, Configuration, FeatureGates, TenantConfiguration, VisibilityServer};
pub use engine::{Engine, Observations};
pub use hand_back::{hand_back_warning, hold_warning, owner_at_risk};
pub use input::Input;
pub use lookahead::Lookahead;
pub use observer::Observer;
pub use replay::report::{Grouping, QuotaUse, ReplayReport, Waits};
pub use replay::run::{LeftOver, LoggedJob, Replay};
pub use settings::Settings;
pub use simulation::{Forecast, Overview, Simulation};
pub use submission_warnings::SubmissionWarning;
pub use unsupported_use::{UnsupportedUse, unsupported_gated_use};
pub use visibility::{NoQueue, PendingQuery};
