//! The failure of a request, as the `Status` object that Kubernetes' clients expect.

use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};

use crate::server::{JSON, response};

/// A failed request, like apimachinery's `StatusError`.
#[derive(Debug)]
pub struct StatusError {
    code: StatusCode,
    message: String,
    details: Option<Value>,
}

impl StatusError {
    pub(super) fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: None }
    }

    pub fn bad_request(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(group: &str, kind: &str, name: &str, message: String) -> Self {
        let details = Some(json!({"name": name, "group": group, "kind": kind}));
        Self { details, ..Self::new(StatusCode::NOT_FOUND, message) }
    }

    /// A failure that is likely to pass. Clients try again after a second.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// A refusal to take on more work. Clients try again after a second.
    pub fn too_many(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub(super) fn into_response(self) -> Response<String> {
        let Self { code, message, details } = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message, "reason": reason, "code": code.as_u16(),
        });
        if let Some(details) = details {
            status["details"] = details;
        }
        let mut response = response(code, JSON, status.to_string());
        if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&code) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
