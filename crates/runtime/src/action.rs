//! Carries out one request of a decision crate, and reports on it.

use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Kind, ObjectReference};
use berth_core::action::{ActionResult, Basis, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::write::{Event, Outcome};
use serde_json::Value;

use crate::api::Api;
use crate::request::ApiError;

/// Sends a request. Once it is stored, `decisions` are logged and counted, and `events` are announced.
pub async fn carry_out(
    api: &Api,
    request: Request,
    handle: &WriteHandle,
    decisions: &[&'static str],
    events: Vec<Event>,
) -> ActionResult {
    // A conflict is routine, except when a Workload is created under a name that was just seen to be free.
    let has_read_workload =
        matches!(&request, Request::Deferred(deferred) if deferred.reads().iter().any(|(kind, _)| *kind == WORKLOAD));
    let is_conflict_routine = !(handle.is_creation && has_read_workload);
    let sent = match prepare(api, request).await {
        Err(_) => return ActionResult::Wrote(Outcome::Refused),
        Ok(Prepared::Nothing(result)) => return result,
        Ok(Prepared::Write(write)) => api.write(write).await,
        Ok(Prepared::Create(kind, object)) => create(api, kind, &object).await,
    };
    let outcome = sent.unwrap_or_else(|error| {
        let warning = match (&error, error.outcome()) {
            (ApiError::NotSent(_), _) => None,
            (_, Outcome::Superseded) if is_conflict_routine => None,
            (_, Outcome::Unknown) => Some(("WriteFailed", format!("A write failed, and is tried again: {error}"))),
            _ => Some(("WriteRefused", format!("The API server refused a write: {error}"))),
        };
        if let Some((reason, message)) = warning {
            api.emit_event_once(Event::warning(ObjectReference::to(handle.kind, &handle.target), reason, message));
        }
        error.outcome()
    });
    if outcome == Outcome::Stored {
        for decision in decisions.iter().copied() {
            tracing::info!(kind = handle.kind.name, object = %handle.target.key, decision, "decided");
            api.count(decision, handle.kind);
        }
        events.into_iter().for_each(|event| api.emit_event(event));
    }
    ActionResult::Wrote(outcome)
}

/// Does what must come before the write: confirming watches, or reading whole objects.
async fn prepare(api: &Api, request: Request) -> Result<Prepared, ApiError> {
    match request {
        Request::Write(write) => Ok(Prepared::Write(write)),
        Request::ConfirmedWrite(write, Basis::All) => api.confirm_view().await.map(|()| Prepared::Write(write)),
        Request::ConfirmedWrite(write, Basis::Only(kind)) => {
            api.confirm_view_of(&[kind]).await.map(|()| Prepared::Write(write))
        }
        Request::Create(kind, object) => Ok(Prepared::Create(kind, object)),
        Request::Deferred(deferred) => prepare_deferred(api, deferred).await,
    }
}

async fn prepare_deferred(api: &Api, deferred: Box<dyn DeferredWrite>) -> Result<Prepared, ApiError> {
    let mut objects: Vec<Option<Value>> = Vec::new();
    for (kind, key) in deferred.reads() {
        objects.push(api.get(kind, &key).await?);
    }
    Ok(deferred.prepare(&objects))
}

async fn create(api: &Api, kind: Kind, object: &Value) -> Result<Outcome, ApiError> {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    api.create(kind, namespace, object).await.map(|()| Outcome::Stored)
}
