//! What every berth controller needs round its decisions: flags, client, watches, lease, writes, Events and metrics.

#![forbid(unsafe_code)]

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
mod rate_limiter;
pub mod registry;
mod request;
mod server;
mod setup;
mod threads;
mod transport;
mod version;
mod watch;
mod webhook;
mod writer;

use std::process::ExitCode;

use jiff::Timestamp;

pub use api::Api;
pub use clock::ServerClock;
pub use direct::{Client, WatchEvent};
pub use events::Repeat;
pub use files::read_text;
pub use flags::{ClusterFlags, CommonFlags, NamespaceFlags, ScopeFlags, parse_duration, parse_flags, parse_name};
pub use logging::one_line;
pub use request::ApiError;
pub use setup::{Rivalry, Setup};
pub use watch::{Discovery, Removal, Source, Update, Watch, WatchHandle, Watches};
pub use webhook::{Webhook, WebhookFlags};
pub use writer::{Rank, Writer};

/// The shell round one decision crate. It runs on one thread, and never waits.
pub trait Controller {
    /// What its watches and its finished writes tell it.
    type Message: Send + 'static;

    /// Called on leaders and standbys alike.
    fn receive(&mut self, message: Self::Message, now: Timestamp);

    /// This replica may now write. Writes of an earlier term will never report back, so look at everything afresh.
    /// A restore of etcd ends a term and begins another, in which every object is delivered again.
    fn begin_term(&mut self);

    /// Called during a term, whenever something has happened. Returns when to be called if nothing does.
    fn act(&mut self, writer: &mut Writer<Self::Message>, now: Timestamp) -> Option<Timestamp>;

    fn end_term(&mut self) {}

    /// Takes the place of `act` for a few seconds before the program ends. Returns whether to be called again.
    fn wind_up(&mut self, _writer: &mut Writer<Self::Message>, _now: Timestamp) -> bool {
        false
    }

    /// Whether what it watches through [`Watches`] has loaded.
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

/// Says in one line why the program ends.
pub fn fail(program: &str, error: &anyhow::Error) -> ExitCode {
    eprintln!("{program}: {}", one_line(error.as_ref()));
    ExitCode::FAILURE
}
