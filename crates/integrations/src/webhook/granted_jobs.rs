//! The rule for a job that its own controller queues, as berth-job does a Volcano Job.
//!
//! That controller sees neither the job's owners nor which kinds are external, and goes by the queue label alone. So a job
//! that an ancestor is charged for must not have the label.

use berth_api::frameworks::APP_WRAPPER;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_core::json::object;

use super::ancestors::{Ancestor, Ancestors};
use super::context::{Halt, WebhookContext};
use super::request::WebhookRequest;
use crate::review::{Edits, Version};

/// Takes the queue label off a job that gains it, if the Workload of a started ancestor covers the job.
pub(super) fn review(request: &WebhookRequest, context: &WebhookContext, edits: &mut Edits) -> Result<(), Halt> {
    if request.new.queue().is_none() || request.old.as_ref().and_then(Version::queue).is_some() {
        return Ok(());
    }
    let ancestors = Ancestors::of(request, context)?;
    let makes_any_kind = |it: Ancestor| it.kind == APP_WRAPPER || request.settings.external_kinds.contains(&it.kind);
    let covering = ancestors.covering.filter(|it| !it.is_suspended() && ancestors.parent.is_some_and(makes_any_kind));
    if let Some(covering) = covering {
        ancestors.require_controller(request.kind, context)?;
        object(&mut edits.object, &["metadata", "labels"]).remove(QUEUE_NAME_LABEL);
        edits.warnings.push(format!("The label {QUEUE_NAME_LABEL} was removed, because {covering} is charged for it"));
    }
    Ok(())
}
