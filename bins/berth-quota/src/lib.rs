//! Carries out one action of the quota engine, for berth-quota and berth-job alike.

#![forbid(unsafe_code)]

use berth_api::kueue::WORKLOAD;
use berth_api::meta::ObjectReference;
use berth_core::write::{Event, Outcome};
use berth_quota_rules::{ActionResult, Basis, DeferredJobWrite, Effects, Prepared, Request, Sample, WriteHandle};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

/// Tells the news if the write was stored, and then returns its tallies too.
pub async fn carry_out(
    api: &Api,
    request: Request,
    handle: &WriteHandle,
    effects: Effects,
) -> (ActionResult, Vec<Sample>) {
    let not_sent = (ActionResult::Wrote(Outcome::Refused), Vec::new());
    // A conflict is routine, except for a creation under a name that was just seen to be free.
    let mut is_conflict_routine = true;
    let result = match request {
        Request::Write(write) => api.write(write).await,
        Request::ConfirmedWrite(write, basis) => match confirm(api, basis).await {
            Ok(()) => api.write(write).await,
            Err(_) => return not_sent,
        },
        Request::Create(kind, object) => api.create(kind, "", &object).await.map(|()| Outcome::Stored),
        Request::Prepare(task) => {
            let reads_workload = task.workload().is_some();
            match prepare(api, *task).await {
                Err(_) => return not_sent,
                Ok(Prepared::Nothing(result)) => return (result, Vec::new()),
                Ok(Prepared::Write(write)) => api.write(write).await,
                Ok(Prepared::CreateWorkload { namespace, object }) => {
                    is_conflict_routine = !reads_workload;
                    api.create(WORKLOAD, &namespace, &object).await.map(|()| Outcome::Stored)
                }
            }
        }
    };
    let outcome = result.unwrap_or_else(|error| {
        let warning = match (&error, error.outcome()) {
            (ApiError::NotSent(_), _) => None,
            (_, Outcome::Superseded) if is_conflict_routine => None,
            (_, Outcome::Unknown) => Some(("WriteFailed", format!("A write failed, and is tried again: {error}"))),
            _ => Some(("WriteRefused", format!("The API server refused a write: {error}"))),
        };
        if let Some((reason, message)) = warning {
            api.announce_once(Event::warning(ObjectReference::to(handle.kind, &handle.target), reason, message));
        }
        error.outcome()
    });
    if outcome != Outcome::Stored {
        return (ActionResult::Wrote(outcome), Vec::new());
    }
    for decision in effects.decisions {
        tracing::info!(kind = handle.kind.name, object = %handle.target.key, decision, "decided");
        api.count(decision, handle.kind);
    }
    effects.events.into_iter().for_each(|event| api.announce(event));
    (ActionResult::Wrote(outcome), effects.samples)
}

async fn confirm(api: &Api, basis: Basis) -> Result<(), ApiError> {
    match basis {
        Basis::All => api.confirm_view().await,
        Basis::Only(kind) => api.confirm_view_of(&[kind]).await,
    }
}

async fn prepare(api: &Api, task: DeferredJobWrite) -> Result<Prepared, ApiError> {
    let (kind, key) = task.job();
    let job: Option<Value> = api.get(kind, key).await?;
    let workload: Option<Value> = match task.workload() {
        Some(key) => api.get(WORKLOAD, &key).await?,
        None => None,
    };
    Ok(task.prepare(job.as_ref(), workload.as_ref()))
}
