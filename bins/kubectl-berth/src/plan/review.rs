//! Puts a new object through the rules of berth-quota's webhook.

use berth_api::Verbatim;
use berth_api::meta::{Key, Kind};
use berth_api::review::AdmissionRequest;
use berth_core::json::object;
use berth_integrations::{JobSettings, Question, WebhookContext, WebhookDecision, WebhookRequest};
use serde_json::{Value, json};

/// The object as the webhook would have it stored. `stored` looks up any other object. The error is why the webhook
/// would deny it.
pub(super) fn reviewed<'a>(
    kind: Kind,
    new: &Verbatim,
    settings: &JobSettings,
    stored: impl Fn(Kind, &Key) -> Option<&'a Verbatim>,
) -> Result<Verbatim, String> {
    let mut edited: Value = new.read().map_err(|bad| bad.error)?;
    let request = json!({
        "uid": "",
        "kind": {"group": kind.group(), "version": kind.version(), "kind": kind.name},
        "namespace": new.metadata.namespace,
        "userInfo": {},
        "object": edited,
    });
    let request: AdmissionRequest = serde_json::from_str(&request.to_string()).map_err(|error| error.to_string())?;
    let (request, mut context) = (WebhookRequest::read(&request, settings)?, WebhookContext::default());
    let patch = loop {
        match request.decide(&context) {
            Ok(WebhookDecision::Allow { patch, .. }) => break patch,
            Ok(WebhookDecision::Deny(why)) => return Err(why),
            Err(Question::Object(kind, key)) => {
                let found = stored(kind, &key).and_then(|it| it.read().ok());
                context.objects.insert((kind, key), found);
            }
            // An object that names a controller is taken to come from it.
            Err(Question::MayWriteStatus(kind, key)) => _ = context.status_writers.insert((kind, key), true),
        }
    };
    patch.into_iter().for_each(|operation| apply(&mut edited, operation));
    Verbatim::new(&edited.to_string()).map_err(|error| error.to_string())
}

/// Applies an operation of the webhook's JSON patch. Those only add and remove fields.
fn apply(edited: &mut Value, mut operation: Value) {
    let value = operation["value"].take();
    let Some((parent, field)) = operation["path"].as_str().and_then(|path| path.rsplit_once('/')) else { return };
    let Some(parent) = edited.pointer_mut(parent) else { return };
    let field = field.replace("~1", "/").replace("~0", "~");
    match operation["op"] == "remove" {
        true => object(parent, &[]).remove(&field),
        false => object(parent, &[]).insert(field, value),
    };
}
