//! The task that lists and watches one source and reports its state, like client-go's reflector.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_api::meta::{Object, Undecodable};
use berth_core::delay_queue::backoff;
use berth_core::view::View;
use http::StatusCode;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::changes::{Change, Changes, OPENING_TIMEOUT, WatchEnd, usual_length};
use super::failure::{Failure, Failures, Reason};
use super::liveness::Liveness;
use super::pager::{Pager, current_version};
use super::sender::{KnownVersions, UpdateSender, VersionRegressed};
use super::{Context, Epoch, Removal, Signal, Source, Update};
use crate::request::ApiError;
use crate::version::is_older;

/// How long a new watch connection is given to deliver the changes that were missed. The server sends those at once,
/// but does not mark their end.
const CATCH_UP_TIME: Duration = Duration::from_millis(200);
/// The timeout of a watch that is opened to get a sign of life, which may soon be needed again. Such a short watch
/// brings a bookmark after about a second.
const SHORT_LENGTH: Duration = Duration::from_secs(3);
/// How many attempts may fail before the controller is told that the watch is failing.
const TRIES_UNREPORTED: u32 = 2;

/// The configuration of one watch task.
pub(crate) struct Watcher<M> {
    /// Makes the message that reports a new state, from the epoch's number and the state.
    pub on_view: Box<dyn Fn(u64, View) -> Signal<M> + Send + Sync>,
    pub source: Source,
    pub context: Context,
    pub signals: mpsc::Sender<Signal<M>>,
    /// The present epoch. Each change makes the watch list again.
    pub epochs: watch::Receiver<Epoch>,
}

impl<M> Watcher<M> {
    pub(crate) async fn run<W: Object, R>(
        self,
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        wrap: impl Fn(Update<R>) -> M + Send + Sync + 'static,
    ) {
        let Self { on_view, source, context, signals, mut epochs } = self;
        let sender = UpdateSender {
            kind: source.kind,
            to_record: Box::new(to_record),
            wrap: Box::new(wrap),
            signals: signals.clone(),
            metrics: context.metrics.clone(),
            known: KnownVersions::default(),
        };
        let (liveness, epoch) = (context.watch_liveness.add(&source), *epochs.borrow());
        let mut reflector =
            Reflector { on_view, context, sender, liveness, epoch, view: View::Listing, failures: Failures::default() };
        loop {
            let epoch = *epochs.borrow_and_update();
            tokio::select! {
                biased;
                () = signals.closed() => return,
                Ok(()) = epochs.changed() => {}
                () = reflector.list_and_watch(&source, epoch) => {}
            }
        }
    }
}

/// The state of one running watch task.
struct Reflector<W, R, M> {
    on_view: Box<dyn Fn(u64, View) -> Signal<M> + Send + Sync>,
    context: Context,
    sender: UpdateSender<W, R, M>,
    liveness: Arc<Liveness>,
    epoch: Epoch,
    /// The state that was last reported to the controller.
    view: View,
    failures: Failures,
}

/// The reason for the next watch request, which decides how it is made.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Resumption {
    Routine,
    ForSignOfLife,
    /// The API server may have restarted, so first check that its resourceVersion has not gone backwards.
    AfterInterruption,
}

impl<W: Object, R, M> Reflector<W, R, M> {
    /// Runs one list and the watches that follow it. Returns when a new list is needed. It is safe to cancel at any
    /// await.
    async fn list_and_watch(&mut self, source: &Source, epoch: Epoch) {
        if self.epoch.restores != epoch.restores {
            self.sender.known.forget_versions();
        }
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.report(View::Listing).await;
        }
        let older = source.older();
        let mut listed = (source, self.list(source).await);
        if let ((_, Err(Failure { reason: Reason::Absent, .. })), Some(older)) = (&listed, &older) {
            listed = (older, self.list(older).await);
        }
        let failure = match listed {
            (served, Ok(resumption)) => self.follow(served, resumption).await,
            (_, Err(absent @ Failure { reason: Reason::Absent, .. })) => {
                return self.await_crd(source, &absent).await;
            }
            (_, Err(failure)) => failure,
        };
        self.report(if failure.reason == Reason::Forbidden { View::Forbidden } else { View::Failing }).await;
        let pause = self.failures.record(&failure, source, &self.context.metrics);
        if failure.reason == Reason::Restored {
            self.sender.send(Signal::Restored { known: epoch.restores }).await;
            self.sender.known.forget_versions();
        }
        sleep(pause).await;
    }

    async fn await_crd(&mut self, source: &Source, absent: &Failure) {
        // End an empty list, to remove every object. That cannot fail, since the empty version is older than no other.
        let _ = self.sender.end_list("").await;
        self.report(View::Absent).await;
        sleep(self.failures.record(absent, source, &self.context.metrics)).await;
        self.context.served_kinds.await_served(&self.context.transport, source).await;
    }

    async fn list(&mut self, source: &Source) -> Result<Resumption, Failure> {
        let (transport, begun_at) = (self.context.transport.clone(), Instant::now());
        let (mut pager, mut tries) = (Pager::new(&transport, source), 0);
        self.sender.known.begin_list();
        loop {
            let error = match pager.next().await {
                Ok(Some(object)) => {
                    tries = 0;
                    self.sender.store_listed(object).await?;
                    continue;
                }
                Ok(None) => break,
                Err(error) => error,
            };
            let Some(pause) = pager.pause_before_retry(&error) else { return Err(error.into()) };
            tries += 1;
            if tries > TRIES_UNREPORTED || matches!(error, ApiError::NoAnswer(_)) {
                self.report_failing(&error.into(), source).await;
            }
            sleep(pause).await;
        }
        self.sender.end_list(pager.version()).await?;
        self.report(View::Following).await;
        self.liveness.note_heard(begun_at);
        Ok(if pager.was_interrupted() { Resumption::AfterInterruption } else { Resumption::Routine })
    }

    /// Watches from the last delivered resourceVersion, reconnecting for as long as that is possible.
    async fn follow(&mut self, source: &Source, mut resumption: Resumption) -> Failure {
        let (mut tries, mut has_failed_to_open) = (0, false);
        loop {
            let (error, pause) = match self.open(source, resumption).await {
                Ok(Err(regressed)) => return regressed.into(),
                Ok(Ok(changes)) => {
                    has_failed_to_open = false;
                    let (end, has_caught_up) = self.read(changes).await;
                    tries = if has_caught_up { 0 } else { tries };
                    resumption = match end {
                        Ok(resumption) => resumption,
                        Err(WatchEnd::AsAsked) => Resumption::Routine,
                        Err(WatchEnd::Cut) => Resumption::AfterInterruption,
                        Err(WatchEnd::Silent) => {
                            self.report_failing(&Failure::silent(), source).await;
                            Resumption::AfterInterruption
                        }
                        Err(WatchEnd::Lost(error)) => return error.into(),
                    };
                    if has_caught_up {
                        continue;
                    }
                    (ApiError::NoAnswer("the watch ends as soon as it begins".into()), None)
                }
                Err(error) if error.is(StatusCode::TOO_MANY_REQUESTS) => {
                    let pause = error.throttled_for();
                    (error, pause)
                }
                // After two failures to connect, list again. The server may return on a restored etcd whose
                // resourceVersion has passed the position by then, which a watch would not notice.
                Err(error) if has_failed_to_open || !error.is_transient() => return error.into(),
                Err(error) => {
                    (has_failed_to_open, resumption) = (true, Resumption::AfterInterruption);
                    (error, None)
                }
            };
            tries += 1;
            if tries > TRIES_UNREPORTED || has_failed_to_open {
                self.report_failing(&error.into(), source).await;
            }
            sleep(pause.unwrap_or(backoff(tries.min(4)).unsigned_abs())).await;
        }
    }

    async fn open(
        &self,
        source: &Source,
        resumption: Resumption,
    ) -> Result<Result<Changes, VersionRegressed>, ApiError> {
        let (transport, position) = (&self.context.transport, &self.sender.known.position);
        // The server accepts a watch from a resourceVersion that it has not reached, and then sends nothing until it
        // has.
        if resumption == Resumption::AfterInterruption
            && is_older(&current_version(transport, source, OPENING_TIMEOUT).await?, position)
        {
            return Ok(Err(VersionRegressed));
        }
        let length = if resumption == Resumption::ForSignOfLife { SHORT_LENGTH } else { usual_length() };
        Changes::open(transport, source, position, length).await.map(Ok)
    }

    /// Applies changes until the request ends or must be replaced. Also returns whether it lasted long enough to catch
    /// up.
    async fn read(&mut self, mut changes: Changes) -> (Result<Resumption, WatchEnd>, bool) {
        let (mut reconnect_signal, liveness) = (self.context.transport.reconnect_signal(), self.liveness.clone());
        let (mut catching_up, mut has_caught_up) = (pin!(sleep(CATCH_UP_TIME)), false);
        let end = loop {
            tokio::select! {
                biased;
                change = changes.next() => match change {
                    Ok(change) => self.apply(change).await,
                    Err(end) => break Err(end),
                },
                () = &mut catching_up, if !has_caught_up => {
                    has_caught_up = true;
                    self.report(View::Following).await;
                }
                Ok(()) = reconnect_signal.changed(), if has_caught_up => match liveness.is_due(Instant::now()) {
                    true => break Ok(Resumption::AfterInterruption),
                    false => continue,
                },
                () = liveness.probe_requested(), if has_caught_up => match liveness.is_due(Instant::now()) {
                    true => break Ok(Resumption::ForSignOfLife),
                    false => continue,
                },
            }
            if has_caught_up {
                liveness.note_heard(Instant::now());
            }
        };
        (end, has_caught_up)
    }

    async fn apply(&mut self, change: Change<W>) {
        let (version, is_change) = (change.version(), !matches!(change, Change::Bookmark(_)));
        match change {
            Change::Stored(object) => self.sender.store(object).await,
            Change::Deleted(object) => self.sender.remove(object.metadata().key(), Removal::Deleted).await,
            Change::Bookmark(_) => {}
        }
        self.sender.known.position = version;
        if is_change {
            self.liveness.note_change(Instant::now());
        }
    }

    /// Logs a failure after which the same page or position is retried, and reports the watch as failing.
    async fn report_failing(&mut self, failure: &Failure, source: &Source) {
        self.failures.record(failure, source, &self.context.metrics);
        self.report(View::Failing).await;
    }

    async fn report(&mut self, view: View) {
        if view != self.view {
            self.sender.send((self.on_view)(self.epoch.number, view)).await;
            self.view = view;
        }
        if view != View::Following {
            self.liveness.note_lost(Instant::now());
        }
    }
}
