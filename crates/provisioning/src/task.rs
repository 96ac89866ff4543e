//! What the caller is asked to send, and what it reports afterwards.

use berth_api::kueue::Workload;
use berth_api::meta::{Key, Kind};
use berth_core::write::Outcome;
use berth_workload::action::{Action, Effects};
use serde_json::Value;

/// A request to the API server.
#[derive(Debug)]
pub enum Task {
    /// Reading a whole Workload, for its pod templates.
    Read(Key),
    /// Creating an object. It is not an [`Action`], because the server's words are needed if it refuses.
    Create(Kind, Value, Effects),
    Write(Box<Action>),
}

/// How a [`Task`] has ended.
#[derive(Debug)]
pub enum TaskResult {
    Read(Box<Workload>),
    /// The API server has refused a creation, with this message.
    CreationRefused(String),
    Ended(Outcome),
}
