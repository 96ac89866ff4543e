//! Accounts for quota and decides what is admitted, on Kueue's API.
//!
//! [`Engine`] is told what the watches see and how writes ended, and says what to write next.

#![forbid(unsafe_code)]

mod action;
mod books;
mod config;
mod engine;
mod features;
mod gate;
mod interner;
mod jobs;
mod lacks;
mod line;
mod placement;
mod pods;
mod preemption;
mod priority;
mod queues;
mod resources;
mod scheduler;
mod settings;
mod tree;
mod usage;
mod wait;
mod workload;

pub use action::{Action, ActionResult, Basis, Effects, Milestone, Request, Sample, WriteHandle};
pub use config::{ConfigError, Configuration};
pub use engine::{
    ALWAYS_ROOM, BudgetOverview, Drift, Engine, Forecast, Grant, HasRoom, Input, Integrator, Observations, Overview,
    PendingExplanation, QueuePosition, QuotaHolder, QuotaNodeOverview, ResourceOverview, Shortfall, Simulation,
};
pub use gate::{Circumstances, Petition, Suspendable, Verdict};
pub use jobs::{GrantedJob, GrantedPodSet, Intent, JobKind, JobRecord, PodSetInfo, PodsStatus, Prepared, Task};
pub use lacks::UnsupportedUse;
pub use pods::PodRecord;
pub use queues::{Figures, QueueFigures, QueueState, ResourceFigures};
pub use settings::Settings;
pub use usage::{Balance, Payer, join_archives};
pub use wait::kind_of_wait;
pub use workload::WorkloadRecord;
