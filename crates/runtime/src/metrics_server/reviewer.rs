//! The check of a request for `/metrics`: a TokenReview says whose token it carries, and a SubjectAccessReview whether
//! that user may read the metrics.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use http::{HeaderMap, StatusCode};
use prometheus::IntCounterVec;

use super::verdicts::{Lookup, TokenDigest, Verdict, Verdicts};
use crate::request::ApiError;
use crate::reviews::{self, Access, bearer_token};
use crate::transport::Transport;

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
        let Some(user) = reviews::user_of(&self.transport, token).await? else { return Ok(Verdict::Unauthenticated) };
        Ok(match reviews::is_allowed(&self.transport, &user, Access::Path("/metrics")).await? {
            true => Verdict::Allowed,
            false => Verdict::Forbidden { user: user.username },
        })
    }

    fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Logs a failed review, and returns the line for the caller.
fn report(error: &ApiError) -> String {
    tracing::warn!(%error, "cannot review a token for /metrics");
    format!("cannot review the token: {}", reviews::cause(error))
}
