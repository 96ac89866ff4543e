//! The LocalQueue named `default`, which takes the unlabelled work of its namespace.

use berth_api::frameworks::{DAEMON_SET, POD};
use berth_api::kueue::{DEFAULT_QUEUE, LOCAL_QUEUE, QUEUE_NAME_LABEL};
use berth_api::meta::{Key, Kind};
use berth_core::json::{items, object};
use berth_core::ownership::ControllerRef;
use serde_json::{Value, json};

use super::ancestors::Ancestors;
use super::context::{Halt, WebhookContext};
use super::request::WebhookRequest;
use crate::registry;
use crate::review::Version;
use crate::settings::NAMESPACE_NAME_LABEL;

/// The annotation of the pod that stands for a static pod in the API server.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// The chart's webhook for unlabelled objects. It selects no namespace.
const TEMPLATE_WEBHOOK: &str = "default-queue-template.quota.berth.dev";
/// berth-quota's copy of that webhook, which selects the namespaces that have a default LocalQueue. The chart does not
/// know it, so an upgrade leaves it alone.
const OWN_WEBHOOK: &str = "default-queue.quota.berth.dev";

/// Whether a pod belongs to its node, and so is left alone: a static pod, or a DaemonSet's that names no queue. Anybody
/// can make a pod say so, and it counts only if the pod comes from a kubelet or from the DaemonSet's controller.
pub(super) fn is_spared_pod(pod: &Version, context: &WebhookContext) -> Result<bool, Halt> {
    let metadata = pod.metadata();
    if metadata.annotations.contains_key(MIRROR_ANNOTATION) {
        return context.is_from_controller_of(POD, &metadata.key());
    }
    match ControllerRef::of(metadata).filter(|it| it.is_a(DAEMON_SET) && pod.queue().is_none()) {
        Some(daemon_set) => context.is_from_controller_of(DAEMON_SET, daemon_set.key()),
        None => Ok(false),
    }
}

/// The object with the default LocalQueue's label, if it is to get that. An update that removes the queue label where
/// there is such a queue is denied.
pub(super) fn labelled(
    request: &WebhookRequest,
    kind: Kind,
    ancestors: Ancestors,
    context: &WebhookContext,
) -> Result<Option<Version>, Halt> {
    let WebhookRequest { new, old, settings, .. } = request;
    if new.queue().is_some() || new.metadata().is_deleting() {
        return Ok(None);
    }
    let exists =
        || Ok::<_, Halt>(context.object(LOCAL_QUEUE, &Key::new(&request.request.namespace, DEFAULT_QUEUE))?.is_some());
    if old.as_ref().and_then(Version::queue).is_some() {
        if !context.is_standing_down && exists()? {
            return Err(
                format!("{QUEUE_NAME_LABEL} cannot be removed where a LocalQueue is named {DEFAULT_QUEUE}").into()
            );
        }
        return Ok(None);
    }
    // A job or pod that runs already could only be stopped. A set is queued from its next change on.
    let is_set = kind != POD && registry::job_kind(kind).is_none();
    let is_part = kind != POD
        && ancestors.parent.is_some_and(|it| it.kind == POD || settings.queues(it.kind) || settings.can_cover(it.kind));
    if (old.is_some() && !is_set) || is_part || !exists()? {
        return Ok(None);
    }
    let mut edited = new.object.clone();
    object(&mut edited, &["metadata", "labels"]).insert(QUEUE_NAME_LABEL.into(), json!(DEFAULT_QUEUE));
    Ok(Some(new.with_metadata_of(edited)?))
}

/// The webhooks that berth-quota's MutatingWebhookConfiguration must have for the API server to send it the unlabelled
/// objects of these namespaces, and of no other. `None` if it has them.
pub fn webhooks_for_default_queues<'a>(
    webhooks: &[Value],
    namespaces: impl IntoIterator<Item = &'a str>,
) -> Option<Vec<Value>> {
    let mut namespaces: Vec<_> = namespaces.into_iter().collect();
    namespaces.sort_unstable();
    let template = webhooks.iter().find(|it| it["name"] == TEMPLATE_WEBHOOK).filter(|_| !namespaces.is_empty());
    let wanted = template.map(|template| {
        let selects_none = json!({"key": NAMESPACE_NAME_LABEL, "operator": "DoesNotExist"});
        let listed = json!({"key": NAMESPACE_NAME_LABEL, "operator": "In", "values": namespaces});
        let others = items(&template["namespaceSelector"]["matchExpressions"]).iter().filter(|it| **it != selects_none);
        let mut own = template.clone();
        object(&mut own, &[]).insert("name".into(), json!(OWN_WEBHOOK));
        object(&mut own, &["namespaceSelector"])
            .insert("matchExpressions".into(), others.cloned().chain([listed]).collect());
        own
    });
    let others = webhooks.iter().filter(|it| it["name"] != OWN_WEBHOOK).cloned();
    (webhooks.iter().find(|it| it["name"] == OWN_WEBHOOK) != wanted.as_ref()).then(|| others.chain(wanted).collect())
}
