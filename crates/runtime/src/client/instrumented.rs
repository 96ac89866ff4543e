//! The layer that counts requests, and reads the API server's time from their responses.

use http::{Method, Request};
use kube::client::Body;
use prometheus::IntCounterVec;
use tower::Service;

use crate::clock::ServerClock;

pub(super) struct Instrumented<S> {
    pub inner: S,
    pub requests: IntCounterVec,
    pub clock: ServerClock,
}

impl<S, B> Service<Request<Body>> for Instrumented<S>
where
    S: Service<Request<Body>, Response = http::Response<B>>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = futures::future::BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut count = RequestCount { requests: self.requests.clone(), verb: verb(&request), code: None };
        let clock = self.clock.clone();
        let response = self.inner.call(request);
        Box::pin(async move {
            let response = response.await?;
            count.answered(response.status());
            clock.observe(response.headers());
            Ok(response)
        })
    }
}

/// A guard that counts one request when it is dropped, so that a request that times out is counted too.
struct RequestCount {
    requests: IntCounterVec,
    verb: &'static str,
    code: Option<http::StatusCode>,
}

impl RequestCount {
    fn answered(&mut self, code: http::StatusCode) {
        self.code = Some(code);
    }
}

impl Drop for RequestCount {
    fn drop(&mut self) {
        self.requests.with_label_values(&[self.verb, self.code.as_ref().map_or("none", |code| code.as_str())]).inc();
    }
}

/// The request's verb, as RBAC names it.
fn verb(request: &Request<Body>) -> &'static str {
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if query.contains("watch=true") => "watch",
        _ if query.contains("limit=") => "list",
        _ => "get",
    }
}
