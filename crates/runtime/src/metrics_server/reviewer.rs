//! The check of a request for `/metrics`: a TokenReview says whose token it carries, and a SubjectAccessReview whether
//! that user may read the metrics.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, StatusCode, header};
use prometheus::IntCounterVec;
use serde_json::{Value, json};

use super::verdicts::{Lookup, TokenDigest, Verdict, Verdicts};
use crate::request::{ApiError, Call, call, decode};
use crate::transport::Transport;

const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
/// The timeout of each of the two reviews. Together they fit into Prometheus' default scrape timeout.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Reviewer {
    transport: Transport,
    verdicts: Mutex<Verdicts>,
    reviews: IntCounterVec,
}

impl Reviewer {
    pub(super) fn new(transport: Transport, reviews: IntCounterVec) -> Self {
        Self { transport, verdicts: Mutex::default(), reviews }
    }

    /// Succeeds if the request may read the metrics. The error is the status and the line to answer with.
    pub(super) async fn authorize(&self, headers: &HeaderMap, peer: IpAddr) -> Result<(), (StatusCode, String)> {
        let token = bearer_token(headers).ok_or((StatusCode::UNAUTHORIZED, "/metrics needs a bearer token".into()))?;
        match self.verdict(token, peer).await.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))? {
            Verdict::Allowed => Ok(()),
            Verdict::Unauthenticated => Err((
                StatusCode::UNAUTHORIZED,
                "the API server does not accept the token: it is wrong, expired or from another cluster".into(),
            )),
            Verdict::Forbidden { user } => {
                Err((StatusCode::FORBIDDEN, format!("user {user:?} may not get the non-resource URL /metrics")))
            }
        }
    }

    async fn verdict(&self, token: &str, peer: IpAddr) -> Result<Verdict, String> {
        let digest = TokenDigest::of(token);
        let lookup = self.verdicts().look_up(digest, peer, Instant::now());
        let (result, verdict) = match lookup {
            Lookup::Cached(verdict) => return Ok(verdict),
            Lookup::OverLimit => ("throttled", Err("too many tokens to review; try again later".into())),
            Lookup::Review => match self.review(token).await {
                Ok(verdict) => {
                    self.verdicts().record(digest, peer, verdict.clone(), Instant::now());
                    (verdict.label(), Ok(verdict))
                }
                Err(error) => ("failed", Err(report(&error))),
            },
        };
        self.reviews.with_label_values(&[result]).inc();
        verdict
    }

    async fn review(&self, token: &str) -> Result<Verdict, ApiError> {
        let identity = self.ask(TOKEN_REVIEWS, json!({"token": token})).await?;
        if identity["authenticated"] != true {
            return Ok(Verdict::Unauthenticated);
        }
        let user = &identity["user"];
        let question = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        });
        Ok(match self.ask(ACCESS_REVIEWS, question).await?["allowed"] == true {
            true => Verdict::Allowed,
            false => Verdict::Forbidden { user: user["username"].as_str().unwrap_or_default().into() },
        })
    }

    /// Creates a review with this spec, and returns its status.
    async fn ask(&self, path: &str, spec: Value) -> Result<Value, ApiError> {
        let request = Call::json(Method::POST, path.into(), &json!({"spec": spec}));
        let review: Value = decode(&call(&self.transport, &request, REVIEW_TIMEOUT).await?)?;
        Ok(review["status"].clone())
    }

    fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Logs a failed review, and returns the line for the caller. That line has no details, since the caller may be anyone.
fn report(error: &ApiError) -> String {
    tracing::warn!(%error, "cannot review a token for /metrics");
    let cause = match error {
        _ if error.is_forbidden() => "this controller may not create tokenreviews or subjectaccessreviews".into(),
        ApiError::Status { code, .. } => format!("the API server answered {code}"),
        ApiError::NoAnswer(_) | ApiError::NotSent(_) => "the API server did not answer".into(),
    };
    format!("cannot review the token: {cause}")
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}
