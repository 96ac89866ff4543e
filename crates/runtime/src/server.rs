//! What the servers of the metrics, the webhook and the aggregated API share: readiness, listening, and the limits on connections.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::flags::BindAddress;

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
pub(crate) const JSON: &str = "application/json";
const MAX_HEADER_BYTES: usize = 16 * 1024;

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

    pub(crate) fn not_ready_reason(&self) -> Option<&'static str> {
        let awaited = [
            (&self.is_certified, "the webhook has no certificate yet"),
            (&self.has_listed, "the first lists have not ended yet"),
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

/// The HTTP settings of every server. `header_timeout` is how long to wait for the headers of each request.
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
