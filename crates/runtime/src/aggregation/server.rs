//! The HTTPS server of an aggregated API.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::review::{Review, UserInfo};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::api::{AggregatedApi, ApiGroup, ResourceRequest, Verb};
use super::delegation::Delegation;
use super::discovery;
use super::status::StatusError;
use crate::reviews::Access;
use crate::server::{JSON, accept, http, response};

/// The path of the validating webhook by which the API server shows that it can reach this port.
const REACHABILITY_PATH: &str = "/reachable";
const MAX_REVIEW_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_CONNECTIONS: usize = 256;
/// The limits on headers. They are high, because each of a user's groups is one.
const MAX_HEADERS: usize = 2048;
const MAX_HEADER_BYTES: usize = 128 << 10;
/// How many requests for one group may be under way. Discovery does not count, so a flood does not make it fail.
const MAX_REQUESTS: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an idle connection is kept, which is longer than the API server keeps one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);

pub(super) struct Server {
    /// Each API, with its slots for requests.
    apis: Vec<(Box<dyn AggregatedApi>, Semaphore)>,
    pub delegation: Delegation,
}

impl Server {
    pub(super) fn new(apis: Vec<Box<dyn AggregatedApi>>, delegation: Delegation) -> Self {
        Self { apis: apis.into_iter().map(|api| (api, Semaphore::new(MAX_REQUESTS))).collect(), delegation }
    }

    pub(super) fn groups(&self) -> Vec<&'static ApiGroup> {
        self.apis.iter().map(|(api, _)| api.group()).collect()
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener, acceptor: TlsAcceptor) {
        accept(listener, MAX_CONNECTIONS, move |stream| {
            let (server, acceptor) = (self.clone(), acceptor.clone());
            async move {
                stream.set_nodelay(true)?;
                let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
                let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
                let service = service_fn(|request| async {
                    let answer = timeout(REQUEST_TIMEOUT, server.answer(request, &chain)).await;
                    Ok::<Response<String>, Infallible>(match answer {
                        Ok(Ok(body)) => response(StatusCode::OK, JSON, body),
                        Ok(Err(error)) => error.into_response(),
                        Err(_) => StatusError::unavailable("the request took too long").into_response(),
                    })
                });
                let mut settings = http(IDLE_TIMEOUT);
                settings.max_headers(MAX_HEADERS).max_buf_size(MAX_HEADER_BYTES);
                Ok(settings.serve_connection(TokioIo::new(stream), service).await?)
            }
        })
        .await;
    }

    async fn answer(&self, request: Request<Incoming>, chain: &[CertificateDer<'_>]) -> Result<String, StatusError> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        if head.method == Method::POST && path == REACHABILITY_PATH {
            return self.review_registration(body).await;
        }
        let user = self.delegation.authenticate(chain, &head.headers).await?;
        let found = self.apis.iter().find_map(|it| Some((it, it.0.group().resource_request(&head.uri)?)));
        let verb = found.as_ref().map_or(Verb::Get, |(_, request)| request.endpoint.verb);
        if head.method != verb.method() {
            let message = format!("only {} is allowed for this path", verb.method());
            return Err(StatusError::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        if let Some(((api, slots), mut request)) = found {
            let _slot = slots.try_acquire().map_err(|_| StatusError::too_many("too many requests are under way"))?;
            self.authorize(&user, api.group(), &request).await?;
            let unread = |error| StatusError::bad_request(format!("cannot read a body of up to 1 MiB: {error}"));
            request.body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(unread)?.to_bytes();
            return api.answer(request).await;
        }
        let document = discovery::document(&self.groups(), path).ok_or_else(|| {
            StatusError::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
        })?;
        self.delegation.authorize(&user, Access::Path(path), &format!("get path {path:?}")).await?;
        Ok(document.to_string())
    }

    async fn authorize(
        &self,
        user: &UserInfo,
        group: &ApiGroup,
        ResourceRequest { version, endpoint, key, .. }: &ResourceRequest,
    ) -> Result<(), StatusError> {
        let verb = endpoint.verb.name();
        let attributes = json!({
            "verb": verb, "group": group.name, "version": version, "resource": endpoint.resource.plural,
            "subresource": endpoint.subresource.unwrap_or_default(), "namespace": key.namespace, "name": key.name,
        });
        let what = format!("{verb} {} of {key} in API group {}", endpoint.name(), group.name);
        self.delegation.authorize(user, Access::Resource(attributes), &what).await
    }

    /// Answers the AdmissionReview of a new APIService. That the call has arrived shows that the API server reaches
    /// this port and trusts its certificate, so all that is left to check is that its requests can be authenticated.
    async fn review_registration(&self, body: Incoming) -> Result<String, StatusError> {
        let not_a_review = |error: String| StatusError::bad_request(format!("this is not a review: {error}"));
        let body = Limited::new(body, MAX_REVIEW_BYTES).collect().await.map_err(|it| not_a_review(it.to_string()))?;
        let Review::<Value> { request } =
            serde_json::from_slice(&body.to_bytes()).map_err(|it| not_a_review(it.to_string()))?;
        let response = match self.delegation.front_proxy() {
            Ok(_) => json!({"uid": request["uid"], "allowed": true}),
            Err(why) => json!({"uid": request["uid"], "allowed": false, "status": {"code": 403, "message": why}}),
        };
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string())
    }
}
