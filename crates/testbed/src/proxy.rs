//! A proxy between one client and the real API server, which injects faults.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::client::{Client, text};
use crate::lock;

/// How long a silenced connection stays open, which is longer than a controller takes to notice.
const SILENT_FOR: Duration = Duration::from_secs(300);

/// The faults that a proxy injects. A field that is a string applies to the requests whose path contains it.
#[derive(Clone, Default)]
pub struct Faults {
    /// An offset that is added to the `Date` header of each response.
    pub date_shift: SignedDuration,
    /// Every request is dropped, and watches are cut.
    pub cut_off: bool,
    /// Watch events are held back, so that the replica's cache grows stale. The connections stay alive, and end at
    /// their timeout.
    pub hold_watches: Option<&'static str>,
    /// Watches are cut as soon as they have begun.
    pub cut_watches: bool,
    /// Watches end and lose the events that were held back, and the next ones get 410.
    pub expire_watches: Option<&'static str>,
    /// Gets and lists are held back.
    pub hold_reads: Option<&'static str>,
    /// Writes are held back, and passed on afterwards even if the replica has died.
    pub hold_writes: Option<&'static str>,
    /// Writes are stored, but their responses are lost.
    pub lose_answers: Option<&'static str>,
    /// One request in two gets this status, and is not passed on. 409 is only for writes, and 410 for reads.
    pub refuse_with: Option<u16>,
    /// Each get, and each page of a list, gets 429 once before it is passed on.
    pub throttle_reads: Option<&'static str>,
    /// Only this many writes are passed on, not counting Events and dry runs. The rest are dropped.
    pub most_writes: Option<usize>,
    /// Writes lose their preconditions, as if the controller had left them out. Writes of the Lease keep theirs.
    pub strip_preconditions: bool,
    /// Lists of the paths in [`Self::hold_watches`] are answered at this resourceVersion, as if the controller had not
    /// listed again.
    pub list_as_of: Option<u64>,
}

/// The connections that [`Proxy::silence`] affects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Silence {
    All,
    /// Only those of watches, as when only they led to a host that died.
    Watches,
}

#[derive(Clone)]
pub struct Proxy {
    pub(crate) url: String,
    faults: watch::Sender<Faults>,
    silences: watch::Sender<Silence>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    /// How many of the writes that [`Faults::most_writes`] counts have begun. `answered` counts those that have ended.
    begun: usize,
    answered: usize,
    /// The number of all writes except those of the Lease.
    writes: usize,
    held: Vec<String>,
    reads: Vec<Read>,
    attempts: Vec<Attempt>,
    /// The replica's holder identity in its Lease.
    identity: String,
}

/// A get, or a request for one page of a list.
#[derive(Clone, Debug)]
pub struct Read {
    pub uri: String,
    pub at: Timestamp,
    pub was_throttled: bool,
}

/// A write that is about to be passed on.
#[derive(Clone)]
pub(crate) struct Attempt {
    /// The resourceVersion that the write is conditional on, or the `namespace/name` that it creates.
    pub target: String,
    pub writer: String,
    pub was_held: bool,
}

type Body = UnsyncBoxBody<Bytes, kube::Error>;

impl Proxy {
    /// Starts a proxy that passes requests on with the permissions of `upstream`.
    pub(crate) fn start(upstream: Client, faults: Faults) -> Result<Self> {
        let runtime = crate::runtime()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = format!("http://{}", listener.local_addr()?);
        let silences = watch::Sender::new(Silence::All);
        let proxy = Self { url, faults: watch::Sender::new(faults), silences, log: Arc::default() };
        let relay = Relay { upstream, faults: proxy.faults.subscribe(), log: proxy.log.clone() };
        let Self { faults, silences, .. } = proxy.clone();
        runtime.spawn(async move {
            // Keep the sender alive, so that the faults stay as they are when the test drops its proxy.
            let _kept = faults;
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(relay.clone().serve(stream, silences.subscribe()));
            }
        });
        Ok(proxy)
    }

    pub fn set(&self, faults: Faults) {
        self.faults.send_replace(faults);
    }

    /// Makes the open connections carry no more data while staying open, as when a host dies behind a load balancer.
    /// New connections work.
    pub fn silence(&self, connections: Silence) {
        self.silences.send_replace(connections);
    }

    pub fn reads(&self) -> Vec<Read> {
        lock(&self.log).reads.clone()
    }

    /// How many of the writes that [`Faults::most_writes`] counts have been answered.
    pub fn answered_writes(&self) -> usize {
        lock(&self.log).answered
    }

    /// How many writes have arrived, other than those of the Lease.
    pub fn writes(&self) -> usize {
        lock(&self.log).writes
    }

    /// The path of each write that has been held so far.
    pub fn held_writes(&self) -> Vec<String> {
        lock(&self.log).held.clone()
    }

    /// Takes the writes that have been passed on since the last call.
    pub(crate) fn take_attempts(&self) -> Vec<Attempt> {
        std::mem::take(&mut lock(&self.log).attempts)
    }
}

#[derive(Clone)]
struct Relay {
    upstream: Client,
    faults: watch::Receiver<Faults>,
    log: Arc<Mutex<Log>>,
}

fn asks_to_watch<B>(request: &Request<B>) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

fn hits(path: &str, fault: Option<&str>) -> bool {
    fault.is_some_and(|part| path.contains(part))
}

impl Relay {
    async fn serve(self, stream: TcpStream, mut silences: watch::Receiver<Silence>) {
        let is_watching = AtomicBool::new(false);
        let service = service_fn(|request| {
            is_watching.store(asks_to_watch(&request), Relaxed);
            let answer = tokio::spawn(self.clone().pass_on(request));
            async { answer.await? }
        });
        let mut connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        loop {
            tokio::select! {
                biased;
                Ok(()) = silences.changed() => {}
                _ = &mut connection => return,
            }
            if *silences.borrow() == Silence::All || is_watching.load(Relaxed) {
                return tokio::time::sleep(SILENT_FOR).await;
            }
        }
    }

    async fn pass_on(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        head.headers.remove(header::AUTHORIZATION);
        head.headers.remove(header::CONTENT_LENGTH);
        let (request, faults) =
            (Request::from_parts(head, body.collect().await?.to_bytes()), self.faults.borrow().clone());
        let is_write = request.method() != Method::GET;
        lock(&self.log).writes += usize::from(is_write && !request.uri().path().contains("/leases"));
        ensure!(!faults.cut_off, "cut off");
        let refusal = faults.refuse_with.filter(|code| *code != if is_write { 410 } else { 409 } && fastrand::bool());
        let mut response = match refusal {
            Some(code) => refuse(code)?,
            None if is_write => self.write(request, &faults).await?,
            None => self.read(request, &faults).await?,
        };
        let date =
            DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now().checked_add(faults.date_shift)?)?;
        response.headers_mut().insert(header::DATE, date.parse()?);
        Ok(response)
    }

    async fn write(mut self, mut request: Request<Bytes>, faults: &Faults) -> Result<Response<Body>> {
        let path = request.uri().path().to_owned();
        let is_counted = !path.contains("/events") && request.uri().query() != Some("dryRun=All");
        if is_counted {
            let mut log = lock(&self.log);
            log.begun += 1;
            ensure!(faults.most_writes.is_none_or(|most| log.begun <= most), "no more writes");
        }
        let mut sent: Value = serde_json::from_slice(request.body())?;
        let attempt = {
            let (mut log, metadata) = (lock(&self.log), &sent["metadata"]);
            if let Some(identity) = sent["spec"]["holderIdentity"].as_str() {
                log.identity = identity.into();
            }
            let name = || format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
            let target = metadata["resourceVersion"].as_str().map_or_else(name, String::from);
            Attempt { target, writer: log.identity.clone(), was_held: hits(&path, faults.hold_writes) }
        };
        if attempt.was_held {
            lock(&self.log).held.push(path.clone());
            self.faults.wait_for(|faults| !hits(&path, faults.hold_writes)).await?;
        }
        lock(&self.log).attempts.push(attempt);
        if faults.strip_preconditions && !path.contains("/leases") {
            let nothing = json!({"preconditions": null, "metadata": {"resourceVersion": null, "uid": null}});
            sent = berth_core::write::merged(sent, &nothing);
            *request.body_mut() = sent.to_string().into();
        }
        let (head, body) = self.upstream.0.send(request.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;
        lock(&self.log).answered += usize::from(is_counted);
        if hits(&path, faults.lose_answers) {
            bail!("the answer is lost");
        }
        Ok(Response::from_parts(head, whole(body)))
    }

    async fn read(mut self, mut request: Request<Bytes>, faults: &Faults) -> Result<Response<Body>> {
        let path: Arc<str> = request.uri().path().into();
        let is_watch = asks_to_watch(&request);
        let expires = is_watch && hits(&path, faults.expire_watches);
        // A watch from version 1 gets a real 410 only for a custom resource. For a built-in kind the server would
        // replay all history, so the 410 is made up here.
        if expires && is_built_in(&path) {
            let event = json!({"type": "ERROR", "object": failure(410)});
            return Ok(Response::new(whole(format!("{event}\n").into())));
        }
        if expires {
            *request.uri_mut() = format!("{path}?watch=true&resourceVersion=1").parse()?;
        }
        let is_list = !is_watch && request.uri().query().is_some_and(|query| query.contains("limit="));
        if !is_watch {
            let (reads, uri) = (&mut lock(&self.log).reads, request.uri().to_string());
            let was_throttled = hits(&path, faults.throttle_reads)
                && !reads.iter().rfind(|read| read.uri == uri).is_some_and(|read| read.was_throttled);
            reads.push(Read { uri, at: Timestamp::now(), was_throttled });
            if was_throttled {
                return refuse(429);
            }
        }
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let seconds = parameters.find_map(|parameter| parameter.strip_prefix("timeoutSeconds=")?.parse().ok());
        if let Some(version) = faults.list_as_of.filter(|_| is_list && hits(&path, faults.hold_watches)) {
            *request.uri_mut() =
                format!("{}&resourceVersion={version}&resourceVersionMatch=Exact", request.uri()).parse()?;
        }
        if !is_watch && hits(&path, faults.hold_reads) {
            self.faults.wait_for(|faults| !hits(&path, faults.hold_reads)).await?;
        }
        let (head, body) = self.upstream.0.send(request.map(Into::into)).await?.into_parts();
        if !is_watch || expires {
            return Ok(Response::from_parts(head, body.boxed_unsync()));
        }
        let (flowing, mut ending, own_path) = (self.faults.clone(), self.faults, path.clone());
        let frames = BodyStream::new(body).then(move |frame| {
            let (mut faults, path) = (flowing.clone(), path.clone());
            async move {
                let _ = faults.wait_for(|faults| !hits(&path, faults.hold_watches)).await;
                frame
            }
        });
        let (mut holding, held_path) = (ending.clone(), own_path.clone());
        let times_out = async move {
            tokio::time::sleep(seconds.map_or(Duration::MAX, Duration::from_secs)).await;
            drop(holding.wait_for(|faults| hits(&held_path, faults.hold_watches)).await);
        };
        let ends =
            move |faults: &Faults| faults.cut_off || faults.cut_watches || hits(&own_path, faults.expire_watches);
        let end = async move { drop(ending.wait_for(ends).await) };
        Ok(Response::from_parts(head, StreamBody::new(frames.take_until(end).take_until(times_out)).boxed_unsync()))
    }
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn is_built_in(path: &str) -> bool {
    path.split('/').nth(2).is_some_and(|group| !group.contains('.') || group.ends_with(".k8s.io"))
}

fn failure(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "refused by the proxy"})
}

fn refuse(code: u16) -> Result<Response<Body>> {
    let response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    Ok(response.header(header::RETRY_AFTER, 1).body(whole(failure(code).to_string().into()))?)
}
