//! TokenReviews and SubjectAccessReviews, by which berth's servers ask the API server who calls them and what that user
//! may do.

use std::time::Duration;

use berth_api::review::UserInfo;
use http::{HeaderMap, Method, header};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::{ApiError, Call, call, decode};
use crate::transport::Transport;

const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
/// The timeout of each review. Two of them fit into Prometheus' default scrape timeout.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);

/// What a user asks to do.
pub(crate) enum Access<'a> {
    /// The `resourceAttributes` of a request for an object.
    Resource(Value),
    /// To get a path that names no object.
    Path(&'a str),
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

/// The user whose token this is, or `None` if the API server does not accept it.
pub(crate) async fn user_of(transport: &Transport, token: &str) -> Result<Option<UserInfo>, ApiError> {
    let status = ask(transport, TOKEN_REVIEWS, json!({"token": token})).await?;
    let user = (status["authenticated"] == true).then(|| UserInfo::deserialize(&status["user"]));
    user.transpose().map_err(ApiError::unreadable)
}

pub(crate) async fn is_allowed(transport: &Transport, user: &UserInfo, access: Access<'_>) -> Result<bool, ApiError> {
    let mut spec = json!({"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra});
    match access {
        Access::Resource(attributes) => spec["resourceAttributes"] = attributes,
        Access::Path(path) => spec["nonResourceAttributes"] = json!({"verb": "get", "path": path}),
    }
    Ok(ask(transport, ACCESS_REVIEWS, spec).await?["allowed"] == true)
}

/// Why a review has failed, in words for the caller. They have no details, since the caller may be anyone.
pub(crate) fn cause(error: &ApiError) -> String {
    match error {
        _ if error.is_forbidden() => "this controller may not create tokenreviews or subjectaccessreviews".into(),
        ApiError::Status { code, .. } => format!("the API server answered {code}"),
        ApiError::NoAnswer(_) | ApiError::NotSent(_) => "the API server did not answer".into(),
    }
}

/// Creates a review with this spec, and returns its status.
async fn ask(transport: &Transport, path: &str, spec: Value) -> Result<Value, ApiError> {
    let request = Call::json(Method::POST, path.into(), &json!({"spec": spec}));
    let review: Value = decode(&call(transport, &request, REVIEW_TIMEOUT).await?)?;
    Ok(review["status"].clone())
}
