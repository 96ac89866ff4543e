//! Accounts for quota and decides what is admitted, on Kueue's API.
//!
//! [`Engine`] is told what the watches see and how writes ended, and says what to write next.

#![forbid(unsafe_code)]

mod action;
mod config;
mod engine;
mod features;
mod flavor_assignment;
mod interner;
mod jobs;
mod ledger;
mod pending_queue;
mod pending_reason;
mod pods;
mod preemption;
mod priority;
mod queue_usage;
mod queues;
mod resources;
mod scheduler;
mod settings;
mod tree;
mod unsupported_use;
mod webhook;
mod workload;

pub use action::{Action, ActionResult, Basis, Effects, Milestone, Request, Sample, WriteHandle};
pub use config::{ConfigError, Configuration};
pub use engine::{
    ALWAYS_ROOM, BudgetOverview, Drift, Engine, Forecast, Grant, HasRoom, Input, Integrator, Observations, Overview,
    PendingExplanation, QueuePosition, QuotaHolder, QuotaNodeOverview, ResourceOverview, Shortfall, Simulation,
};
pub use jobs::{
    DeferredJobWrite, GrantedJob, GrantedPodSet, Intent, JobKind, JobRecord, PodSetInfo, PodsStatus, Prepared,
};
pub use ledger::{Balance, Payer, join_archives};
pub use pending_reason::kind_of_wait;
pub use pods::PodRecord;
pub use queues::{Figures, QueueActivity, QueueFigures, ResourceFigures};
pub use settings::Settings;
pub use unsupported_use::UnsupportedUse;
pub use webhook::{Suspendable, WebhookContext, WebhookDecision, WebhookRequest};
pub use workload::WorkloadRecord;
