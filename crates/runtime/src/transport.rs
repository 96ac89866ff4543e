//! The pool of connections to the API server, which is replaced as a whole when one connection stops answering.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::client::Body;
use tokio::sync::watch;

use crate::logging::one_line;

type MakeClient = dyn Fn() -> anyhow::Result<kube::Client> + Send + Sync;

/// The least time between two reconnects of all threads. Requests to a server that is merely overloaded time out too,
/// and reconnecting for each would add to its load.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(30);

/// A channel on which a [`Transport`] tells those of all threads to reconnect. It holds the time of the last such
/// signal.
pub(crate) type ReconnectSignal = watch::Sender<Option<Instant>>;

/// A pool of connections. When a host dies behind a load balancer, all of its connections stay open and never answer,
/// so finding each by its own timeout would take minutes.
#[derive(Clone)]
pub(crate) struct Transport {
    make_client: Arc<MakeClient>,
    state: Arc<Mutex<PoolState>>,
    reconnect_signal: ReconnectSignal,
    default_namespace: Arc<str>,
    /// The limit that `--request-timeout` sets in place of each request's own.
    pub request_timeout: Option<Duration>,
}

struct PoolState {
    pool: Pool,
    has_gone_silent: bool,
}

#[derive(Clone)]
pub(crate) struct Pool {
    pub client: kube::Client,
    pub generation: PoolGeneration,
}

/// The identity of one pool, so that a timeout on an old pool does not replace the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolGeneration {
    number: u64,
    /// The last reconnect signal before the pool was made.
    signalled_at: Option<Instant>,
}

impl Transport {
    pub(crate) fn new(
        reconnect_signal: ReconnectSignal,
        make_client: impl Fn() -> anyhow::Result<kube::Client> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let generation = PoolGeneration { number: 0, signalled_at: *reconnect_signal.borrow() };
        let client = make_client()?;
        Ok(Self {
            default_namespace: client.default_namespace().into(),
            state: Arc::new(Mutex::new(PoolState { pool: Pool { client, generation }, has_gone_silent: false })),
            make_client: Arc::new(make_client),
            reconnect_signal,
            request_timeout: None,
        })
    }

    /// A transport that sends nothing and never answers, for `--describe-metrics` and tests.
    pub(crate) fn unconnected() -> anyhow::Result<Self> {
        let never = |_| std::future::pending::<Result<http::Response<Body>, kube::Error>>();
        Self::new(ReconnectSignal::default(), move || Ok(kube::Client::new(tower::service_fn(never), "default")))
    }

    pub(crate) fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// The present pool. It is replaced first if a connection has stopped answering since it was made.
    pub(crate) fn pool(&self) -> Pool {
        let mut state = self.state();
        let signalled_at = *self.reconnect_signal.borrow();
        if std::mem::take(&mut state.has_gone_silent) || state.pool.generation.signalled_at != signalled_at {
            state.pool.generation = PoolGeneration { number: state.pool.generation.number + 1, signalled_at };
            match (self.make_client)() {
                Ok(client) => state.pool.client = client,
                Err(error) => tracing::warn!(error = one_line(error.as_ref()), "cannot reconnect to the API server"),
            }
        }
        state.pool.clone()
    }

    /// Records that a connection of this generation did not answer in time, and tells all threads to reconnect unless
    /// that was done recently.
    pub(crate) fn note_silence(&self, generation: PoolGeneration) {
        let mut state = self.state();
        state.has_gone_silent |= state.pool.generation == generation;
        self.reconnect_signal.send_if_modified(|signalled_at| {
            let is_due = *signalled_at == generation.signalled_at
                && signalled_at.is_none_or(|last| last.elapsed() >= MIN_RECONNECT_INTERVAL);
            if is_due {
                *signalled_at = Some(Instant::now());
            }
            is_due
        });
    }

    /// Waits for a reconnect signal that is newer than this generation.
    pub(crate) async fn await_reconnect_signal(&self, generation: PoolGeneration) {
        drop(self.reconnect_signal().wait_for(|signalled_at| *signalled_at != generation.signalled_at).await);
    }

    /// A receiver that changes at each future reconnect signal.
    pub(crate) fn reconnect_signal(&self) -> watch::Receiver<Option<Instant>> {
        self.reconnect_signal.subscribe()
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_silence_replaces_its_own_pool_and_only_the_first_of_a_run_every_pool() -> anyhow::Result<()> {
        let own = Transport::unconnected()?;
        let make_client = own.make_client.clone();
        let other = Transport::new(own.reconnect_signal.clone(), move || make_client())?;
        let numbers = || [&own, &other].map(|transport| transport.pool().generation.number);
        let first = own.pool().generation;
        own.note_silence(first);
        assert_eq!(numbers(), [1, 1]);
        own.note_silence(first);
        assert_eq!(numbers(), [1, 1]);
        own.note_silence(own.pool().generation);
        assert_eq!(numbers(), [2, 1]);
        Ok(())
    }
}
