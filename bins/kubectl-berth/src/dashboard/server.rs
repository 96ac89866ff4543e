//! The dashboard's HTTP server. It answers from memory, and never waits for the API server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;

use super::answers::Answers;
use super::files;
use super::guard::{Guard, Refusal};
use super::topics::{Answer, Cluster, JobName, Json, Topic};
use super::work::WorkQuery;
use crate::screen;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const MAX_HEADER_BYTES: usize = 64 * 1024;

/// The headers of every response. The page may load only its own files, and may turn no text into markup or code.
const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(super) struct Server {
    pub guard: Guard,
    /// The name under which the API server knows the caller.
    pub user: String,
    pub cluster: Arc<Cluster>,
    pub answers: Arc<Answers>,
}

impl Server {
    pub(super) async fn serve(self, listener: TcpListener) -> Result<()> {
        let (server, mut http) = (Arc::new(self), http1::Builder::new());
        http.timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES);
        loop {
            let server = server.clone();
            let service = service_fn(move |request: Request<_>| {
                let (server, (request, _)) = (server.clone(), request.into_parts());
                async move { Ok::<_, Infallible>(server.respond(&request).await) }
            });
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(http.serve_connection(TokioIo::new(stream), service))),
                Err(error) => {
                    screen::eprint_line(&format!("warning: cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn respond(&self, request: &Parts) -> Response<String> {
        let refused = |(status, reason): Refusal| response(status, PLAIN_TEXT, reason.into());
        self.route(request).await.unwrap_or_else(refused)
    }

    async fn route(&self, request: &Parts) -> Result<Response<String>, Refusal> {
        self.guard.check_request(&request.method, &request.headers)?;
        let Some(name) = request.uri.path().strip_prefix("/api/") else {
            let file = files::find(request.uri.path());
            let (media_type, text) = file.ok_or((StatusCode::NOT_FOUND, "there is no such file"))?;
            return Ok(response(StatusCode::OK, media_type, text.into()));
        };
        self.guard.check_token(&request.headers)?;
        let Json { text, tag } = match self.answer(name, request.uri.query().unwrap_or_default()).await {
            Ok(json) => json,
            Err(error) => return Ok(response(StatusCode::BAD_REQUEST, PLAIN_TEXT, format!("{error:#}"))),
        };
        let tag = HeaderValue::try_from(format!("\"{tag:x}\""))
            .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "no ETag"))?;
        let mut found = match request.headers.get(header::IF_NONE_MATCH) == Some(&tag) {
            true => response(StatusCode::NOT_MODIFIED, "application/json", String::new()),
            false => response(StatusCode::OK, "application/json", text.to_string()),
        };
        found.headers_mut().insert(header::ETAG, tag);
        Ok(found)
    }

    /// The answer to `/api/NAME?QUERY`. It fails only if the request makes no sense.
    async fn answer(&self, name: &str, query: &str) -> Result<Json> {
        let parameters: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let parameter = |name: &str| parameters.get(name).map_or("", |value| value.as_ref());
        let topic = match name {
            "status" => {
                let Cluster { namespace, mirror, .. } = &*self.cluster;
                let status = json!({"user": self.user, "namespace": namespace, "outage": mirror.outage()});
                return Json::of_data(&status, &[]);
            }
            "work" => Topic::Work,
            "quota" => Topic::Quota,
            "topology" => Topic::Topology,
            "usage" => Topic::Usage,
            "why" => Topic::Why(JobName::parse(parameter("job"))?),
            "tree" => Topic::Tree(JobName::parse(parameter("job"))?),
            _ => bail!("there is no topic {name:?}"),
        };
        match self.answers.latest(topic).await.as_deref() {
            None => Ok(Json::pending()),
            Some(Answer::Whole(json)) => Ok(json.clone()),
            Some(Answer::Work { rows, warnings }) => Json::of_data(&WorkQuery::parse(parameter)?.page(rows), warnings),
        }
    }
}

fn response(status: StatusCode, media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in PROTECTIONS.into_iter().chain([("content-type", media_type), ("allow", "GET")]) {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}
