//! The server for `/metrics`, `/healthz` and `/readyz`, and the connection limits that it shares with the webhook.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::TextEncoder;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::flags::BindAddress;

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Readiness {
    has_listed: AtomicBool,
    is_certified: AtomicBool,
}

impl Readiness {
    pub(crate) fn set_listed(&self) {
        self.has_listed.store(true, Ordering::Relaxed);
    }

    /// Records that the webhook has a certificate that the API server trusts, or that there is no webhook.
    pub(crate) fn set_certified(&self) {
        self.is_certified.store(true, Ordering::Relaxed);
    }

    fn not_ready_reason(&self) -> Option<&'static str> {
        let awaited = [
            (&self.is_certified, "the webhook has no certificate yet\n"),
            (&self.has_listed, "the first lists have not ended yet\n"),
        ];
        awaited.into_iter().find(|(has_come, _)| !has_come.load(Ordering::Relaxed)).map(|(_, why)| why)
    }
}

pub(crate) async fn bind(address: &BindAddress) -> io::Result<TcpListener> {
    if address.host.is_empty() {
        let every: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, address.port).into(), (Ipv4Addr::UNSPECIFIED, address.port).into()];
        return TcpListener::bind(every.as_slice()).await;
    }
    TcpListener::bind((address.host.as_str(), address.port)).await
}

/// Accepts connections and runs `serve` on each. Beyond `most` connections the oldest is closed, so that idle ones
/// cannot lock out a probe.
pub(crate) async fn accept<F>(listener: TcpListener, most: usize, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let connection = match listener.accept().await {
            Ok((stream, _)) => serve(stream),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open.retain(|task| !task.is_finished());
        open.drain(..(open.len() + 1).saturating_sub(most)).for_each(|oldest| oldest.abort());
        open.push_back(tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection failed");
            }
        }));
    }
}

/// The HTTP settings of both servers. `header_timeout` is how long to wait for the headers of each request.
pub(crate) fn http(header_timeout: Duration) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(MAX_HEADER_BYTES);
    builder
}

pub(crate) fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) async fn serve(listener: TcpListener, readiness: Arc<Readiness>) {
    accept(listener, MAX_CONNECTIONS, move |stream| {
        let readiness = readiness.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(&request, &readiness))));
        let connection = http(HEADER_TIMEOUT).keep_alive(false).serve_connection(TokioIo::new(stream), service);
        async { Ok(tokio::time::timeout(CONNECTION_TIMEOUT, connection).await??) }
    })
    .await;
}

fn respond<B>(request: &Request<B>, readiness: &Readiness) -> Response<String> {
    let mut content_type = PLAIN_TEXT;
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n".into())
        }
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" => match readiness.not_ready_reason() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why.into()),
            None => (StatusCode::OK, "ok\n".into()),
        },
        "/metrics" => {
            content_type = prometheus::TEXT_FORMAT;
            match TextEncoder::new().encode_to_string(&prometheus::gather()) {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            }
        }
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    response(status, content_type, body)
}
