//! The server for `/metrics`, `/healthz` and `/readyz`, which runs on every replica.

mod certificate;
mod reviewer;
mod verdicts;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_core::tls::TlsOptions;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::reviewer::Reviewer;
use crate::client::Connector;
use crate::flags::MetricsFlags;
use crate::metrics::Metrics;
use crate::server::{PLAIN_TEXT, Readiness, accept, http, response};

const MAX_CONNECTIONS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// What `--metrics-secure` adds to the server: TLS on the whole port, and a review of each token that asks for
/// `/metrics`.
pub(crate) struct Protection {
    acceptor: TlsAcceptor,
    reviewer: Reviewer,
}

impl Protection {
    /// Prepares the protection that `flags` ask for, if any, for a server on the `background` thread.
    pub(crate) fn new(
        program: &str,
        flags: &MetricsFlags,
        tls: &TlsOptions,
        connector: &Connector,
        metrics: &Metrics,
        background: &Handle,
    ) -> anyhow::Result<Option<Self>> {
        if !flags.metrics_secure {
            return Ok(None);
        }
        let connector = match flags.metrics_review_in_cluster {
            true => Connector::in_cluster().context("--metrics-review-in-cluster needs a pod")?,
            false => connector.separate(),
        };
        let reviewer = Reviewer::new(connector.client_on(background)?, metrics.token_reviews.clone());
        let resolver = match &flags.metrics_cert_dir {
            Some(directory) => certificate::mounted(directory.clone(), background)?,
            None => certificate::self_signed(program)?,
        };
        Ok(Some(Self { acceptor: resolver.acceptor(tls)?, reviewer }))
    }
}

struct MetricsServer {
    readiness: Arc<Readiness>,
    protection: Option<Protection>,
}

pub(crate) async fn serve(listener: TcpListener, readiness: Arc<Readiness>, protection: Option<Protection>) {
    let server = Arc::new(MetricsServer { readiness, protection });
    accept(listener, MAX_CONNECTIONS, move |stream| {
        let server = server.clone();
        async move { timeout(CONNECTION_TIMEOUT, server.serve_connection(stream)).await? }
    })
    .await;
}

impl MetricsServer {
    async fn serve_connection(&self, stream: TcpStream) -> anyhow::Result<()> {
        let peer = stream.peer_addr()?.ip();
        match &self.protection {
            Some(Protection { acceptor, .. }) => {
                self.serve_http(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??, peer).await
            }
            None => self.serve_http(stream, peer).await,
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: IpAddr) -> anyhow::Result<()> {
        let service = service_fn(|request| async move { Ok::<_, Infallible>(self.respond(request, peer).await) });
        Ok(http(HEADER_TIMEOUT).keep_alive(false).serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn respond<B>(&self, request: Request<B>, peer: IpAddr) -> Response<String> {
        let (head, _) = request.into_parts();
        let (status, line) = match head.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => {
                (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD".into())
            }
            "/healthz" => (StatusCode::OK, "ok".into()),
            "/readyz" => match self.readiness.not_ready_reason() {
                Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why.into()),
                None => (StatusCode::OK, "ok".into()),
            },
            "/metrics" => match self.metrics(&head.headers, peer).await {
                Ok(text) => return response(StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(refusal) => refusal,
            },
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz".into()),
        };
        let mut response = response(status, PLAIN_TEXT, line + "\n");
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    async fn metrics(&self, headers: &http::HeaderMap, peer: IpAddr) -> Result<String, (StatusCode, String)> {
        if let Some(Protection { reviewer, .. }) = &self.protection {
            reviewer.authorize(headers, peer).await?;
        }
        (prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()))
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}
