//! Answers AdmissionReviews and ConversionReviews.

mod default_queues;
mod warnings;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::kueue::conversion;
use berth_api::meta::{Key, Kind, KindInfo};
use berth_api::review::{AdmissionRequest, ConversionRequest, Review, UserInfo};
use berth_integrations::{JobSettings, Question, WebhookContext, WebhookDecision, WebhookRequest};
use berth_runtime::registry;
use berth_runtime::{ApiError, Client, Mailbox, Setup, StandDownState, Webhook};
use bytes::Bytes;
use futures::future::BoxFuture;
use prometheus::IntCounterVec;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::closed_namespaces::{self, ClosedNamespaces};
use crate::message::Message;

/// The limit on the total size of the objects that one ConversionReview returns.
const MOST_CONVERTED_BYTES: usize = 32 << 20;

const ACCESS_REVIEW: Kind =
    &KindInfo::cluster_scoped("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");

/// The function that decides on a request: that of the mutating webhook, or that of the validating ones.
type Rule = fn(&WebhookRequest, &WebhookContext) -> Result<WebhookDecision, Question>;

/// The handler of the mutating, validating and conversion webhooks.
pub(crate) struct WebhookHandler {
    settings: JobSettings,
    client: Client,
    mailbox: Mailbox<Message>,
    stand_down_state: StandDownState,
    /// The user that this process authenticates as, which is asked of the API server at the first review.
    own_user: OnceCell<String>,
    reviews: IntCounterVec,
    closed_namespaces: ClosedNamespaces,
}

impl Webhook for WebhookHandler {
    fn answer(&self, path: &str, body: Bytes) -> Option<BoxFuture<'_, Result<String, String>>> {
        match path {
            "/admit" => Some(Box::pin(self.review(body, |webhook_request, context| webhook_request.decide(context)))),
            "/validate" => {
                Some(Box::pin(self.review(body, |webhook_request, context| webhook_request.validate(context))))
            }
            // It is for a kind of which the webhook denies nothing, and so gives only the warnings.
            "/warn" => Some(Box::pin(self.review(body, |_, _| Ok(WebhookDecision::ALLOW)))),
            closed_namespaces::PATH => Some(Box::pin(async move {
                let request = request(&body)?;
                Ok(self.closed_namespaces.review(&request, &self.reviews).await)
            })),
            conversion::PATH => Some(Box::pin(async move { Ok(self.convert(request(&body)?)) })),
            _ => None,
        }
    }

    fn maintain<'a>(&'a self, client: &'a Client, configuration: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(default_queues::follow(client, configuration))
    }
}

fn request<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let review: Review<T> = serde_json::from_slice(body).map_err(|error| format!("this is not a review: {error}"))?;
    Ok(review.request)
}

impl WebhookHandler {
    pub(crate) fn new(setup: &Setup<Message>, settings: JobSettings) -> prometheus::Result<Self> {
        Ok(Self {
            closed_namespaces: ClosedNamespaces::new(setup.client(), settings.resources.clone()),
            settings,
            client: setup.client(),
            mailbox: setup.mailbox(),
            stand_down_state: setup.stand_down_state(),
            own_user: OnceCell::new(),
            reviews: registry::counters(
                "berth_webhook_reviews_total",
                "Calls that the webhook answered, by result.",
                &["result"],
            )?,
        })
    }

    /// Answers an AdmissionReview.
    async fn review(&self, body: Bytes, rule: Rule) -> Result<String, String> {
        let request: AdmissionRequest = request(&body)?;
        let denial =
            |code: u16, message: String| json!({"allowed": false, "status": {"code": code, "message": message}});
        let (result, mut response) = match self.decide(&request, rule).await {
            Ok(WebhookDecision::Allow { patch, warnings }) if patch.is_empty() => {
                ("allowed", json!({"allowed": true, "warnings": warnings}))
            }
            Ok(WebhookDecision::Allow { patch, warnings }) => {
                let patch = STANDARD.encode(json!(patch).to_string());
                ("suspended", json!({"allowed": true, "patchType": "JSONPatch", "patch": patch, "warnings": warnings}))
            }
            Ok(WebhookDecision::Deny(why)) => ("denied", denial(403, why)),
            Err(error) => ("failed", denial(500, format!("berth cannot tell whether it is queued: {error}"))),
        };
        self.reviews.with_label_values(&[result]).inc();
        response["uid"] = json!(request.uid);
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string())
    }

    /// Decides on a request. Its questions go to the API server, because an owner may be newer than any watch shows.
    async fn decide(&self, request: &AdmissionRequest, rule: Rule) -> Result<WebhookDecision, ApiError> {
        let webhook_request = match WebhookRequest::read(request, &self.settings) {
            Ok(webhook_request) => webhook_request,
            Err(why) => return Ok(WebhookDecision::Deny(why)),
        };
        let mut context = WebhookContext {
            is_from_berth: *self.own_user.get_or_try_init(|| self.client.user()).await? == request.user_info.username,
            is_standing_down: self.stand_down_state.is_standing_down(),
            ..WebhookContext::default()
        };
        loop {
            match rule(&webhook_request, &context) {
                Ok(WebhookDecision::Allow { patch, mut warnings }) => {
                    if let Some(submission) = webhook_request.submission(&context) {
                        warnings.extend(warnings::about(submission, &self.mailbox, &self.client).await);
                    }
                    return Ok(WebhookDecision::Allow { patch, warnings });
                }
                Ok(denial) => return Ok(denial),
                Err(Question::Object(kind, key)) => {
                    let object = self.client.get(kind, &key).await?;
                    context.objects.insert((kind, key), object);
                }
                Err(Question::MayWriteStatus(kind, key)) => {
                    let may = self.may_write_status(&request.user_info, kind, &key).await?;
                    context.status_writers.insert((kind, key), may);
                }
            }
        }
    }

    async fn may_write_status(&self, user: &UserInfo, kind: Kind, key: &Key) -> Result<bool, ApiError> {
        for verb in ["update", "patch"] {
            let asked = json!({
                "verb": verb, "group": kind.group(), "resource": kind.plural, "subresource": "status",
                "namespace": key.namespace, "name": key.name,
            });
            let review = json!({"spec": {
                "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
                "resourceAttributes": asked,
            }});
            if self.client.dry_run_create(ACCESS_REVIEW, "", &review).await?["status"]["allowed"] == true {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Answers a ConversionReview. Only one object at a time is held parsed, to bound the memory.
    fn convert(&self, ConversionRequest { uid, desired_api_version, objects }: ConversionRequest) -> String {
        let mut room = MOST_CONVERTED_BYTES;
        let converted = objects.into_iter().map(|object| {
            let object = serde_json::from_str(object.text()).map_err(|error| error.to_string())?;
            let text = conversion::convert(object, &desired_api_version)?.to_string();
            room = room.checked_sub(text.len()).ok_or("the converted objects are larger than 32 MiB")?;
            Ok(text)
        });
        let (result, outcome, objects) = match converted.collect::<Result<Vec<_>, String>>() {
            Ok(objects) => ("converted", json!({"status": "Success"}), objects.join(",")),
            Err(why) => ("failed", json!({"status": "Failure", "message": why}), String::new()),
        };
        self.reviews.with_label_values(&[result]).inc();
        let response = format!(r#"{{"uid":{},"result":{outcome},"convertedObjects":[{objects}]}}"#, json!(uid));
        format!(r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{response}}}"#)
    }
}
