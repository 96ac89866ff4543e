//! The rule for a kind that this program does not queue.

use berth_api::kueue::QUEUE_NAME_LABEL;

use super::request::WebhookRequest;
use crate::registry::{GATED_KINDS, JOB_KINDS};
use crate::review::Version;

/// Denies the queue label to an object that no ancestor covers. One that had it before may have been started by Kueue.
pub(super) fn review(WebhookRequest { request, settings, kind, new, old }: &WebhookRequest) -> Result<(), String> {
    let asked = &request.kind;
    let is_external = settings.external_kinds.iter().any(|it| (it.group(), it.name) == (&asked.group, &asked.kind));
    if is_external || new.queue().is_none() || old.as_ref().and_then(Version::queue).is_some() {
        return Ok(());
    }
    let gated = GATED_KINDS.iter().map(|it| (it.kind, it.framework));
    let mut frameworks = JOB_KINDS.iter().map(|it| (it.kind, it.framework)).chain(gated);
    Err(match frameworks.find(|(known, _)| Some(*known) == *kind && !settings.queues(known)) {
        Some((_, framework)) => format!(
            "it has the label {QUEUE_NAME_LABEL}, but would run outside quota: integrations.frameworks in \
             berth-quota's configuration does not list {framework}"
        ),
        None => format!(
            "it has the label {QUEUE_NAME_LABEL}, but berth does not queue the kind {} of {}, so it would run outside \
             quota. Remove the label if that is what you want",
            asked.kind,
            format!("{}/{}", asked.group, asked.version).trim_start_matches('/'),
        ),
    })
}
