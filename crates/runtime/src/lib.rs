//! The runtime that all berth controllers share: flags, client, watches, leader election, writes, Events and metrics.

#![forbid(unsafe_code)]

mod action;
mod aggregation;
mod api;
mod client;
mod clock;
mod direct;
mod driver;
mod events;
mod files;
mod flags;
mod lease;
mod logging;
mod memory;
mod metrics;
mod metrics_server;
mod rate_limiter;
pub mod registry;
mod request;
mod reviews;
mod role;
mod server;
mod setup;
mod threads;
mod tls;
mod transport;
mod version;
mod watch;
mod webhook;
mod writer;

use std::process::ExitCode;

use jiff::Timestamp;

pub use action::carry_out;
pub use aggregation::{AggregatedApi, ApiGroup, Endpoint, ResourceRequest, StatusError, Verb};
pub use api::Api;
pub use berth_core::write::Rank;
pub use clock::ServerClock;
pub use direct::{Client, WatchEvent};
pub use events::Repeat;
pub use files::read_text;
pub use flags::{
    BindAddress, ClientFlags, CommonFlags, NamespaceFlags, ScopeFlags, parse_address, parse_duration, parse_flags,
    parse_label_key, parse_name,
};
pub use logging::one_line;
pub use request::ApiError;
pub use setup::{Mailbox, Setup, StandDownState};
pub use watch::{Discovery, Removal, Source, Update, Watch, WatchHandle, Watches};
pub use webhook::{Webhook, WebhookFlags};
pub use writer::Writer;

/// The adapter between the runtime and one decision crate. It runs on one thread, and must never block.
pub trait Controller {
    /// The messages that its watches and its finished writes send to it.
    type Message: Send + 'static;

    /// Handles one message. It is called on leaders and standbys alike.
    fn receive(&mut self, message: Self::Message, now: Timestamp);

    /// Called when this replica starts to lead. The results of an earlier term's writes never arrive, so reconcile
    /// everything again. A restore of etcd ends a term and begins another, in which every object is delivered again.
    fn begin_term(&mut self);

    /// Makes decisions and submits their writes. It is called while leading, whenever something has happened, and
    /// returns when to be called again if nothing does.
    fn act(&mut self, writer: &mut Writer<Self::Message>, now: Timestamp) -> Option<Timestamp>;

    fn end_term(&mut self) {}

    /// Called instead of `act` for a few seconds at shutdown, for any last writes. Returns whether to be called again.
    fn wind_up(&mut self, _writer: &mut Writer<Self::Message>, _now: Timestamp) -> bool {
        false
    }

    /// Whether the watches that it started through [`Watches`] have loaded, for `/readyz`.
    fn is_ready(&self) -> bool {
        true
    }
}

/// Runs the controller that `build` makes until SIGTERM or SIGINT.
pub fn run<C: Controller>(
    program: &'static str,
    flags: &CommonFlags,
    build: impl FnOnce(&mut Setup<C::Message>) -> anyhow::Result<C>,
) -> ExitCode {
    logging::start(flags);
    let result = threads::run(|background| driver::drive(program, flags, background, build));
    result.map_or_else(|error| fail(program, &error), |()| ExitCode::SUCCESS)
}

/// Prints a fatal error on one line, and returns the exit code for it.
pub fn fail(program: &str, error: &anyhow::Error) -> ExitCode {
    eprintln!("{program}: {}", one_line(error.as_ref()));
    ExitCode::FAILURE
}
