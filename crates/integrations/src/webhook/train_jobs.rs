//! The check of a TrainJob's topology annotations, which can come from the job or from its runtime.

use serde_json::Value;

use super::context::{Halt, WebhookContext};
use crate::kinds::train_job;
use crate::review::{Review, Version};

/// Denies a TrainJob whose pod sets would have invalid annotations, unless the stored one has that fault already.
pub(super) fn check(review: &Review, context: &WebhookContext) -> Result<(), Halt> {
    if !review.is_queued() || review.is_standing_down || review.is_from_berth {
        return Ok(());
    }
    let Some(why) = fault(review.new, context)? else { return Ok(()) };
    let stored_fault = review.old.map(|old| fault(old, context)).transpose()?.flatten();
    if stored_fault.as_ref() == Some(&why) { Ok(()) } else { Err(why.into()) }
}

/// What is wrong with the annotations. A runtime that is missing or unreadable is the reconciler's to report.
fn fault(job: &Version, context: &WebhookContext) -> Result<Option<String>, Halt> {
    let Some(used) = (train_job::JOB_KIND.describe)(&job.document).ok().and_then(|(_, job)| job.runtime) else {
        return Ok(None);
    };
    let runtime = context.object(used.kind, &used.key)?.and_then(|runtime| train_job::slim_runtime(runtime).ok());
    let runtime = runtime.and_then(|text| serde_json::from_str::<Value>(&text).ok());
    Ok(runtime.and_then(|runtime| train_job::describe_with(&job.object, &runtime).ok()?.topology_error()))
}
