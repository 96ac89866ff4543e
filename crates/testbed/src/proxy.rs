//! Stands between one replica and the real API server, and makes the way there go wrong.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::client::Client;

/// The fields that are strings apply to the requests whose path holds that string.
#[derive(Clone, Default)]
pub struct Faults {
    /// Added to the `Date` of each answer.
    pub date_shift: SignedDuration,
    /// Every request is dropped.
    pub cut_off: bool,
    /// Watch events wait, so that the replica's view grows stale.
    pub hold_watches: Option<&'static str>,
    /// Watches end, losing what was held, and the next ones ask for a version so old that the server answers 410.
    pub expire_watches: Option<&'static str>,
    /// Writes wait, and go on even if the replica has died.
    pub hold_writes: Option<&'static str>,
    /// Writes land, and their answers are lost.
    pub lose_answers: Option<&'static str>,
    /// Only this many writes are passed on, Events and dry runs apart. The rest are dropped.
    pub most_writes: Option<usize>,
}

pub struct Proxy {
    pub(crate) url: String,
    faults: watch::Sender<Faults>,
    held_writes: watch::Sender<usize>,
    writes: Arc<Writes>,
}

#[derive(Default)]
struct Writes {
    begun: AtomicUsize,
    answered: AtomicUsize,
}

type Body = UnsyncBoxBody<bytes::Bytes, kube::Error>;

impl Proxy {
    /// Requests are passed on with the rights of `upstream`.
    pub(crate) fn start(upstream: Client, faults: Faults) -> Result<Self> {
        let runtime = crate::runtime()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = format!("http://{}", listener.local_addr()?);
        let proxy = Self {
            url,
            faults: watch::Sender::new(faults),
            held_writes: watch::Sender::default(),
            writes: Arc::default(),
        };
        let relay = Relay {
            upstream,
            faults: proxy.faults.subscribe(),
            held_writes: proxy.held_writes.clone(),
            writes: proxy.writes.clone(),
        };
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let relay = relay.clone();
                let service = service_fn(move |request| {
                    let answer = tokio::spawn(relay.clone().pass_on(request));
                    async { answer.await? }
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(proxy)
    }

    pub fn set(&self, faults: Faults) {
        self.faults.send_replace(faults);
    }

    /// Of those that [`Faults::most_writes`] counts.
    pub fn answered_writes(&self) -> usize {
        self.writes.answered.load(Ordering::SeqCst)
    }

    /// How many writes have been held so far.
    pub fn held_writes(&self) -> usize {
        *self.held_writes.borrow()
    }
}

#[derive(Clone)]
struct Relay {
    upstream: Client,
    faults: watch::Receiver<Faults>,
    held_writes: watch::Sender<usize>,
    writes: Arc<Writes>,
}

impl Relay {
    async fn pass_on(mut self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let (path, faults) = (head.uri.path().to_owned(), self.faults.borrow().clone());
        let hits = move |fault: Option<&str>| fault.is_some_and(|part| path.contains(part));
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_write = head.method != Method::GET;
        ensure!(!faults.cut_off, "cut off");
        let is_counted = is_write && !head.uri.path().contains("/events") && head.uri.query() != Some("dryRun=All");
        let earlier = self.writes.begun.fetch_add(is_counted.into(), Ordering::SeqCst);
        ensure!(!is_counted || faults.most_writes.is_none_or(|most| earlier < most), "no more writes");
        if is_write && hits(faults.hold_writes) {
            self.held_writes.send_modify(|count| *count += 1);
            self.faults.wait_for(|faults| !hits(faults.hold_writes)).await?;
        }
        let expires = is_watch && hits(faults.expire_watches);
        if expires {
            head.uri = format!("{}?watch=true&resourceVersion=1", head.uri.path()).parse()?;
        }
        head.headers.remove(header::HOST);
        head.headers.remove(header::AUTHORIZATION);

        let (mut head, body) = self.upstream.0.send(Request::from_parts(head, body.into())).await?.into_parts();
        self.writes.answered.fetch_add(is_counted.into(), Ordering::SeqCst);
        if is_write && hits(faults.lose_answers) {
            bail!("the answer is lost");
        }
        let date =
            DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now().checked_add(faults.date_shift)?)?;
        head.headers.insert(header::DATE, date.parse()?);
        if !is_watch || expires {
            return Ok(Response::from_parts(head, body.boxed_unsync()));
        }
        let (flowing, mut ending, hits_too) = (self.faults.clone(), self.faults, hits.clone());
        let frames = BodyStream::new(body).then(move |frame| {
            let (mut faults, hits) = (flowing.clone(), hits.clone());
            async move {
                let _ = faults.wait_for(|faults| !hits(faults.hold_watches)).await;
                frame
            }
        });
        let end =
            async move { drop(ending.wait_for(|faults| faults.cut_off || hits_too(faults.expire_watches)).await) };
        Ok(Response::from_parts(head, StreamBody::new(frames.take_until(end)).boxed_unsync()))
    }
}
