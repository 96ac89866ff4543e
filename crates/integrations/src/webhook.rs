//! The decisions of the mutating and validating webhooks on a new or changed object.

use berth_api::Document;
use berth_api::cluster::NAMESPACE;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Key, Kind, Labels, Metadata};
use berth_api::review::{AdmissionRequest, Reviewed};
use berth_core::ownership::ControllerRef;
use berth_workload::pending_reason::PendingReason;
use serde_json::{Value, json};

use crate::description::JobKind;
use crate::record::{ActiveJob, JobRecord};
use crate::registry;
use crate::registry::JOB_KINDS;
use crate::settings::{JobSettings, NAMESPACE_NAME_LABEL};

/// An admission request, with its objects parsed.
pub struct WebhookRequest<'a> {
    request: &'a AdmissionRequest,
    settings: &'a JobSettings,
    /// The kind of the object, if this program queues it.
    job_kind: Option<&'static JobKind>,
    new: Version,
    old: Option<Version>,
}

/// The object before or after the change.
#[derive(Clone)]
struct Version {
    object: Document,
    is_suspended: bool,
    /// The object's record, if it is of a kind that this program queues.
    job: Option<JobRecord>,
}

/// What the decision needs besides the request.
#[derive(Default)]
pub struct WebhookContext {
    /// The objects of [`WebhookRequest::namespace_to_read`] and [`WebhookRequest::parent_to_read`], if they exist.
    pub namespace: Option<Metadata>,
    pub parent: Option<Document>,
    /// Whether the request was made by berth-quota's own user.
    pub is_from_berth: bool,
    /// Whether Kueue holds its Lease, and so admits in berth's place. Kueue starts kinds of job that berth does not
    /// know.
    pub is_standing_down: bool,
}

/// What a webhook answers to a request.
#[derive(Debug, PartialEq, Eq)]
pub enum WebhookDecision {
    Allow,
    /// Store it suspended. The warning is shown to whoever created it.
    Suspend {
        warning: Option<String>,
    },
    Deny(String),
}

impl<'a> WebhookRequest<'a> {
    /// Parses the objects of a request. The error is the message with which to deny it.
    pub fn read(request: &'a AdmissionRequest, settings: &'a JobSettings) -> Result<Self, String> {
        let job_kind = registered_kind(request).filter(|it| settings.queues(it.kind));
        let read = |reviewed: &Reviewed| {
            let object: Document = serde_json::from_str(reviewed.text()).map_err(|error| error.to_string())?;
            let Some(job_kind) = job_kind else { return Ok(Version { object, is_suspended: false, job: None }) };
            let (is_suspended, job) = (job_kind.suspend_field.is_set_in(&object)?, JobRecord::read(job_kind, &object)?);
            Ok(Version { object, is_suspended, job: Some(job) })
        };
        let unreadable = |error: String| format!("the object cannot be read: {error}");
        let new = read(request.object.as_ref().ok_or("the request has no object")?).map_err(unreadable)?;
        // If the old version is unreadable, it is taken to equal the new one, so that the update which repairs it is
        // allowed.
        let old = request.old_object.as_ref().map(|old| read(old).unwrap_or_else(|_| new.clone()));
        Ok(Self { request, settings, job_kind, new, old })
    }

    /// The JSON patch that carries out [`WebhookDecision::Suspend`].
    pub fn suspension_patch(&self) -> Value {
        self.job_kind.map_or(json!([]), |job_kind| job_kind.suspend_field.json_patch(&self.new.object))
    }

    /// The Namespace that the caller must read, if labels other than its name decide whether it is managed.
    pub fn namespace_to_read(&self) -> Option<(Kind, Key)> {
        let selector = self.settings.managed_namespaces.as_ref()?;
        let mut keys = selector.match_labels.keys().chain(selector.match_expressions.iter().map(|it| &it.key));
        keys.any(|key| key != NAMESPACE_NAME_LABEL).then(|| (NAMESPACE, Key::new("", &self.request.namespace)))
    }

    /// The parent job that the caller must read, because its Workload may cover this job.
    pub fn parent_to_read(&self) -> Option<(Kind, Key)> {
        let parent = self.new.job.as_ref()?.controller.as_deref()?;
        let kind = self.settings.enabled_kind(parent)?;
        Some((kind, Key { namespace: self.request.namespace.clone(), name: parent.key().name.clone() }))
    }

    /// The decision of the mutating webhook.
    pub fn decide(&self, context: &WebhookContext) -> WebhookDecision {
        let by_name = Labels::from([(NAMESPACE_NAME_LABEL.into(), self.request.namespace.to_string())]);
        let namespace = context.namespace.as_ref().map_or(&by_name, |namespace| &namespace.labels);
        let is_covered = self.parent_to_read().is_some()
            && context.parent.as_ref().is_none_or(|parent| self.is_queued(&parent.metadata));
        let is_queued =
            self.is_queued(&self.new.object.metadata) || self.old.iter().any(|it| self.is_queued(&it.object.metadata));
        if !self.settings.manages_namespace_with(namespace) || !is_queued {
            return WebhookDecision::Allow;
        }
        if is_covered {
            return self.decide_child(context);
        }
        let Some(job) = &self.new.job else {
            return if context.is_standing_down { WebhookDecision::Allow } else { self.decide_other_kind() };
        };
        match (job.active(), self.old.as_ref().map(|old| old.job.as_ref().and_then(JobRecord::active))) {
            (_, None) if context.is_standing_down => WebhookDecision::Suspend { warning: None },
            // A copy of a finished job is submitted with its status, which the API server drops only after the
            // webhooks.
            (None, None) => WebhookDecision::Suspend { warning: None },
            (Some(new), None) => decide_creation(new),
            (Some(new), Some(Some(old))) if !context.is_standing_down => decide_update(old, new, context),
            _ => WebhookDecision::Allow,
        }
    }

    /// The decision of the validating webhook, on the object as it will be stored. It is needed because the API server
    /// skips berth's mutating webhook for a job without a queue label, and does not call it when a later webhook adds
    /// the label.
    pub fn validate(&self, context: &WebhookContext) -> WebhookDecision {
        match self.decide(context) {
            WebhookDecision::Suspend { .. } if !self.new.is_suspended => WebhookDecision::Deny(format!(
                "it is queued, but not suspended, so it would run outside quota. If a webhook adds the label \
                 {QUEUE_NAME_LABEL}, that webhook must also set {} to true",
                self.job_kind.map(|it| it.suspend_field.to_string()).unwrap_or_default()
            )),
            WebhookDecision::Suspend { .. } => WebhookDecision::Allow,
            other => other,
        }
    }

    /// The decision on a job that its parent's Workload covers. It may run only while the parent does.
    fn decide_child(&self, context: &WebhookContext) -> WebhookDecision {
        let parent_kind = self.parent_to_read().and_then(|(kind, _)| registry::job_kind(kind));
        let parent = parent_kind.zip(context.parent.as_ref());
        let is_parent_suspended = parent.is_some_and(|(kind, parent)| kind.suspend_field.is_set_in(parent) == Ok(true));
        if self.new.is_suspended || !is_parent_suspended {
            return WebhookDecision::Allow;
        }
        match &self.old {
            None => WebhookDecision::Suspend { warning: None },
            Some(old) if old.is_suspended && !context.is_standing_down => {
                WebhookDecision::Deny("its parent is queued, and has not been started".into())
            }
            Some(_) => WebhookDecision::Allow,
        }
    }

    fn is_queued(&self, metadata: &Metadata) -> bool {
        is_labelled(metadata) || (self.settings.manages_unlabelled_jobs && self.new.job.is_some())
    }

    /// The decision on an object that has a queue label, and is of a kind that this program does not queue.
    fn decide_other_kind(&self) -> WebhookDecision {
        // An object with a controller is part of something else. One that had the label before may have been started by
        // Kueue.
        if ControllerRef::of(&self.new.object.metadata).is_some()
            || self.old.iter().any(|old| is_labelled(&old.object.metadata))
        {
            return WebhookDecision::Allow;
        }
        if let Some(why) = registered_kind(self.request).and_then(|it| self.settings.why_switched_off(it)) {
            return WebhookDecision::Deny(format!(
                "it has the label {QUEUE_NAME_LABEL}, but would run outside quota: {why}"
            ));
        }
        let queued = JOB_KINDS.iter().filter(|it| self.settings.queues(it.kind)).map(|it| it.kind.name);
        WebhookDecision::Deny(format!(
            "this {kind} has the label {QUEUE_NAME_LABEL}, but berth does not queue that kind (it queues: {}), \
             so it would run outside quota. Remove the label if that is what you want",
            queued.collect::<Vec<_>>().join(", "),
            kind = format!("{}.{}", self.request.kind.kind, self.request.kind.group).trim_end_matches('.'),
        ))
    }
}

/// The registry's entry for the kind of a request's object, whether or not this program queues that kind.
fn registered_kind(request: &AdmissionRequest) -> Option<&'static JobKind> {
    JOB_KINDS.iter().find(|it| (it.kind.group(), it.kind.name) == (&request.kind.group, &request.kind.kind))
}

fn is_labelled(metadata: &Metadata) -> bool {
    metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty())
}

/// The decision on a new queued job: it is suspended, or denied if it is invalid.
fn decide_creation(job: &ActiveJob) -> WebhookDecision {
    // A label's value may hold underscores and capitals, and an object's name may not.
    let cannot_exist = |queue: &&berth_api::Name| queue.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    if let Some(queue) = job.queue.as_ref().filter(cannot_exist) {
        return WebhookDecision::Deny(format!("{QUEUE_NAME_LABEL} is {queue:?}, which no LocalQueue can be named"));
    }
    let in_pods =
        || job.pod_sets.iter().find_map(|set| set.shape.as_ref().ok()?.unsupported).map(PendingReason::Unsupported);
    match job.inadmissible_reason.as_deref().cloned().or_else(in_pods) {
        Some(PendingReason::Invalid(spec_error)) => WebhookDecision::Deny(spec_error),
        Some(unsupported @ PendingReason::Unsupported(_)) => {
            WebhookDecision::Suspend { warning: Some(format!("It will not start. {unsupported}")) }
        }
        _ => WebhookDecision::Suspend { warning: None },
    }
}

/// The decision on a change to a queued job. Only berth may unsuspend it, and its queueing labels are fixed while it
/// runs.
fn decide_update(old: &ActiveJob, new: &ActiveJob, context: &WebhookContext) -> WebhookDecision {
    if new.is_suspended || (context.is_from_berth && new.has_additions) {
        return WebhookDecision::Allow;
    }
    if old.is_suspended {
        return WebhookDecision::Deny(
            "it is queued, and berth unsuspends it once it is admitted. Its Workload says why it waits".into(),
        );
    }
    let changed = [
        (QUEUE_NAME_LABEL, old.queue != new.queue),
        ("kueue.x-k8s.io/max-exec-time-seconds", old.max_seconds != new.max_seconds),
        ("kueue.x-k8s.io/prebuilt-workload-name", old.prebuilt != new.prebuilt),
    ];
    match changed.into_iter().find(|(_, has_changed)| *has_changed) {
        Some((key, _)) => WebhookDecision::Deny(format!("{key} cannot be added, changed or removed while it runs")),
        None => WebhookDecision::Allow,
    }
}
