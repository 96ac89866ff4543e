use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::Webhook;
use crate::server::{JSON, PLAIN_TEXT, accept, http, response};

const MAX_CONNECTIONS: usize = 512;
/// The largest request body. A review holds an object twice, and the API server accepts objects of up to 3 MiB.
const MAX_BODY_BYTES: u32 = 8 << 20;
const MAX_BYTES_AT_ONCE: usize = 32 << 20;
/// The largest body that does not count against [`MAX_BYTES_AT_ONCE`], so that a few slow, large requests cannot delay
/// ordinary ones.
const USUAL_BODY_BYTES: u32 = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an idle connection is kept. It is longer than the API server keeps one, because the API server does not
/// retry a call that meets a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);

pub(super) async fn serve(listener: TcpListener, acceptor: TlsAcceptor, webhook: Arc<dyn Webhook>) {
    let budget = Arc::new(Semaphore::new(MAX_BYTES_AT_ONCE));
    accept(listener, MAX_CONNECTIONS, move |stream| {
        let (acceptor, webhook, budget) = (acceptor.clone(), webhook.clone(), budget.clone());
        async move {
            stream.set_nodelay(true)?;
            let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
            let service = service_fn(|request| async {
                let late = Err((StatusCode::REQUEST_TIMEOUT, "the request took too long".into()));
                let answer = timeout(REQUEST_TIMEOUT, respond(request, &*webhook, &budget)).await.unwrap_or(late);
                Ok::<_, Infallible>(answer.unwrap_or_else(|(status, why)| response(status, PLAIN_TEXT, why + "\n")))
            });
            Ok(http(IDLE_TIMEOUT).serve_connection(TokioIo::new(stream), service).await?)
        }
    })
    .await;
}

async fn respond(
    request: Request<Incoming>,
    webhook: &dyn Webhook,
    budget: &Semaphore,
) -> Result<Response<String>, (StatusCode, String)> {
    let (head, body) = request.into_parts();
    if head.method != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "only POST".into()));
    }
    let length = body.size_hint().exact().ok_or((StatusCode::LENGTH_REQUIRED, "give a Content-Length".into()))?;
    let length = (u32::try_from(length).ok().filter(|length| *length <= MAX_BODY_BYTES))
        .ok_or((StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 8 MiB".into()))?;
    let _share = if length > USUAL_BODY_BYTES { budget.acquire_many(length).await.ok() } else { None };
    let body = body.collect().await.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?.to_bytes();
    let answer = webhook.answer(head.uri.path(), body).ok_or((StatusCode::NOT_FOUND, "no such path".into()))?;
    let answer = answer.await.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
    Ok(response(StatusCode::OK, JSON, answer))
}
