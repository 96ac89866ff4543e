//! The decisions of the mutating and validating webhooks on a new or changed object.
//!
//! This file does what all kinds share, and then calls the rule of the object's family.

mod ancestors;
mod batch_jobs;
mod context;
mod decision;
mod default_queue;
mod elastic;
mod granted_jobs;
mod jobs;
mod metadata;
mod other_kinds;
mod pods;
mod request;
mod role_hash;
mod second_cluster;
mod submission;
mod train_jobs;
mod wrapped_jobs;

use berth_api::cluster::NAMESPACE;
use berth_api::frameworks::{POD, TRAIN_JOB};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Key, Labels};

use self::ancestors::Ancestors;
use self::context::Halt;
pub use self::context::{Question, WebhookContext};
pub use self::decision::WebhookDecision;
pub use self::default_queue::webhooks_for_default_queues;
pub use self::request::WebhookRequest;
pub use self::submission::Submission;
use crate::registry;
use crate::review::{Edits, Review};
use crate::serving_sets::webhook as serving_sets;
use crate::settings::NAMESPACE_NAME_LABEL;

impl WebhookRequest<'_> {
    /// The decision of the mutating webhooks, or what must be found out first.
    pub fn decide(&self, context: &WebhookContext) -> Result<WebhookDecision, Question> {
        self.answer(context, false)
    }

    /// The decision of the validating webhooks, on the object as it will be stored. It denies what [`Self::decide`]
    /// would still edit, because the API server skips berth's mutating webhook for an object without a queue label, and
    /// does not call it when a later webhook adds the label.
    pub fn validate(&self, context: &WebhookContext) -> Result<WebhookDecision, Question> {
        Ok(match self.answer(context, true)? {
            WebhookDecision::Allow { patch, .. } if !patch.is_empty() => {
                let paths: Vec<_> = patch.iter().filter_map(|operation| operation["path"].as_str()).collect();
                WebhookDecision::Deny(format!(
                    "berth's mutating webhook has not set {}, so it would run outside quota. If a webhook adds the \
                     label {QUEUE_NAME_LABEL}, it must be called before berth's",
                    paths.join(", ")
                ))
            }
            other => other,
        })
    }

    fn answer(&self, context: &WebhookContext, is_final: bool) -> Result<WebhookDecision, Question> {
        let mut edits = Edits { object: self.new.object.clone(), warnings: Vec::new() };
        match self.apply_rules(context, is_final, &mut edits) {
            Ok(()) => {
                let patch = decision::json_patch(&self.new.object, &edits.object);
                Ok(WebhookDecision::Allow { patch, warnings: edits.warnings })
            }
            Err(Halt::Deny(why)) => Ok(WebhookDecision::Deny(why)),
            Err(Halt::Ask(question)) => Err(question),
        }
    }

    fn apply_rules(&self, context: &WebhookContext, is_final: bool, edits: &mut Edits) -> Result<(), Halt> {
        let (settings, old, is_pod) = (self.settings, self.old.as_ref(), self.kind == Some(POD));
        let is_spared = is_pod && old.is_none() && default_queue::is_spared_pod(&self.new, context)?;
        if is_spared || !self.is_in_managed_namespace(context)? {
            return Ok(());
        }
        let WebhookContext { is_from_berth, is_standing_down, .. } = *context;
        let review = |kind, new| Review { kind, settings, new, old, is_from_berth, is_standing_down, is_final };

        if let Some(old) = old.filter(|_| is_pod && !is_from_berth && !is_standing_down) {
            elastic::check_pod(old, &self.new)?;
        }
        // The ancestors of a pod count only when it is created, and not if one of them has asked for it to be gated.
        if is_pod && settings.manages_pods() {
            if let Some(old) = old {
                default_queue::labelled(self, POD, Ancestors::default(), context)?;
                return pods::review_update(&review(POD, &self.new), old, context);
            }
            if pods::suspending_parent(&self.new).is_some() {
                return Ok(pods::review_creation(&review(POD, &self.new), edits)?);
            }
        }
        // The validating webhooks are called for such a job only where its controller is switched off.
        if self.is_of_granted_kind() && !is_final {
            return granted_jobs::review(self, context, edits);
        }
        let queued_kind = self.kind.filter(|kind| settings.queues(kind));
        // A job of a kind that is switched off can still be the child of a queued one.
        let job_kind = self.kind.and_then(registry::job_kind);
        if queued_kind.is_none() && ((self.new.queue().is_none() && job_kind.is_none()) || is_standing_down) {
            return Ok(());
        }

        let ancestors = Ancestors::of(self, context)?;
        if let Some(covering) = ancestors.covering {
            if self.has_new_controller() {
                ancestors.require_controller(self.kind, context)?;
            }
            return match (queued_kind, job_kind) {
                (_, Some(job_kind)) => {
                    let review = review(job_kind.kind, &self.new);
                    jobs::review_child(job_kind, &review, (ancestors, covering), context, edits)
                }
                (Some(POD), _) => Ok(pods::review_unqueued(&review(POD, &self.new), edits)?),
                _ => Ok(()),
            };
        }
        let Some(kind) = queued_kind else { return Ok(other_kinds::review(self)?) };

        // The mutating webhook may not have been called for an unlabelled object, if the default LocalQueue is new.
        let labelled = default_queue::labelled(self, kind, ancestors, context)?.filter(|_| !is_final);
        if let Some(labelled) = &labelled {
            edits.object = labelled.object.clone();
        }
        let review = Review { new: labelled.as_ref().unwrap_or(&self.new), ..review(kind, &self.new) };
        if kind == TRAIN_JOB {
            train_jobs::check(&review, context)?;
        }
        Ok(match job_kind {
            Some(job_kind) => jobs::review(job_kind, &review, edits),
            None if is_pod => pods::review_creation(&review, edits),
            None => self.review_set(&review, edits),
        }?)
    }

    /// The rule for a Deployment, StatefulSet or LeaderWorkerSet that no ancestor covers.
    fn review_set(&self, review: &Review, edits: &mut Edits) -> Result<(), String> {
        let is_foreign = serving_sets::other_framework(review).is_some_and(|framework| framework != pods::BERTH_JOB);
        let mut review = *review;
        // The default LocalQueue's label would restart ready pods. Without it, each new pod is queued by itself.
        if is_foreign || review.old.is_some_and(|old| !serving_sets::can_gain_queue(old, &self.new)) {
            (review.new, edits.object) = (&self.new, self.new.object.clone());
        }
        if is_foreign || !review.is_queued() || self.new.metadata().is_deleting() {
            return Ok(());
        }
        if !review.is_standing_down {
            metadata::check(&review)?;
        }
        serving_sets::review(&review, edits)
    }

    fn is_in_managed_namespace(&self, context: &WebhookContext) -> Result<bool, Halt> {
        let Some(selector) = &self.settings.managed_namespaces else { return Ok(true) };
        let mut keys = selector.match_labels.keys().chain(selector.match_expressions.iter().map(|it| &it.key));
        let name = &self.request.namespace;
        // The Namespace is read only if labels other than its name decide.
        let needs_labels = keys.any(|key| key != NAMESPACE_NAME_LABEL);
        let stored = if needs_labels { context.object(NAMESPACE, &Key::new("", name))? } else { None };
        let by_name = Labels::from([(NAMESPACE_NAME_LABEL.into(), name.to_string())]);
        Ok(self.settings.manages_namespace_with(stored.map_or(&by_name, |namespace| &namespace.metadata.labels)))
    }
}
