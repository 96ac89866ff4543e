//! Carries out one action of the quota engine, for berth-quota and berth-job alike.

#![forbid(unsafe_code)]

use berth_api::kueue::WORKLOAD;
use berth_api::meta::ObjectReference;
use berth_core::write::{Notice, Outcome};
use berth_quota_rules::{Ending, News, Prepared, Receipt, Request, Tally, Task};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

/// Tells the news if the write was stored, and then returns its tallies too.
pub async fn carry_out(api: &Api, request: Request, receipt: &Receipt, news: News) -> (Ending, Vec<Tally>) {
    let result = match request {
        Request::Write(write) => api.write(write).await,
        Request::Create(kind, object) => api.create(kind, "", &object).await.map(|()| Outcome::Stored),
        Request::Prepare(task) => match prepare(api, *task).await {
            // A failed read has changed nothing.
            Err(_) => return (Ending::Wrote(Outcome::Refused), Vec::new()),
            Ok(Prepared::Nothing(ending)) => return (ending, Vec::new()),
            Ok(Prepared::Write(write)) => api.write(write).await,
            Ok(Prepared::CreateWorkload { namespace, object }) => {
                api.create(WORKLOAD, &namespace, &object).await.map(|()| Outcome::Stored)
            }
        },
    };
    let outcome = result.unwrap_or_else(|error| {
        if matches!(error, ApiError::Status { .. }) && error.outcome() == Outcome::Refused {
            let about = ObjectReference::to(receipt.kind, &receipt.target);
            api.announce_once(Notice::warning(
                about,
                "WriteRefused",
                format!("The API server refused a write: {error}"),
            ));
        }
        error.outcome()
    });
    if outcome != Outcome::Stored {
        return (Ending::Wrote(outcome), Vec::new());
    }
    for decision in news.decisions {
        tracing::info!(kind = receipt.kind.name, object = %receipt.target.key, decision, "decided");
        api.count(decision, receipt.kind);
    }
    news.notices.into_iter().for_each(|notice| api.announce(notice));
    (Ending::Wrote(outcome), news.tallies)
}

async fn prepare(api: &Api, task: Task) -> Result<Prepared, ApiError> {
    let (kind, key) = task.job();
    let job: Option<Value> = api.get(kind, key).await?;
    let workload: Option<Value> = match task.workload() {
        Some(key) => api.get(WORKLOAD, key).await?,
        None => None,
    };
    Ok(task.prepare(job.as_ref(), workload.as_ref()))
}
