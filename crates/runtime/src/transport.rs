//! The connections to the API server, which are given up together when one goes silent.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::client::Body;
use tokio::sync::watch;

use crate::logging::one_line;

type MakeClient = dyn Fn() -> anyhow::Result<kube::Client> + Send + Sync;

/// A server that is only overloaded lets requests time out too, and reconnecting everything for each would add to that.
const LEAST_BETWEEN_ALARMS: Duration = Duration::from_secs(30);

/// When a [`Transport`] last told those of all threads that it has met a silent connection.
pub(crate) type Alarms = watch::Sender<Option<Instant>>;

/// A pool of connections. When a host dies behind a load balancer, all of its connections stay open and never answer,
/// so finding each by its own timeout would take minutes.
#[derive(Clone)]
pub(crate) struct Transport {
    make_client: Arc<MakeClient>,
    state: Arc<Mutex<State>>,
    alarms: Alarms,
    default_namespace: Arc<str>,
}

struct State {
    pool: Pool,
    has_gone_silent: bool,
}

#[derive(Clone)]
pub(crate) struct Pool {
    pub client: kube::Client,
    pub generation: Generation,
}

/// Tells one pool from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation {
    number: u64,
    /// The last before it was made.
    alarm: Option<Instant>,
}

impl Transport {
    pub(crate) fn new(
        alarms: Alarms,
        make_client: impl Fn() -> anyhow::Result<kube::Client> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let generation = Generation { number: 0, alarm: *alarms.borrow() };
        let client = make_client()?;
        Ok(Self {
            default_namespace: client.default_namespace().into(),
            state: Arc::new(Mutex::new(State { pool: Pool { client, generation }, has_gone_silent: false })),
            make_client: Arc::new(make_client),
            alarms,
        })
    }

    /// Sends nothing, and never answers.
    pub(crate) fn unconnected() -> anyhow::Result<Self> {
        let never = |_| std::future::pending::<Result<http::Response<Body>, kube::Error>>();
        Self::new(Alarms::default(), move || Ok(kube::Client::new(tower::service_fn(never), "default")))
    }

    pub(crate) fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// One with no connection from before the last silence.
    pub(crate) fn pool(&self) -> Pool {
        let mut state = self.state();
        let alarm = *self.alarms.borrow();
        if std::mem::take(&mut state.has_gone_silent) || state.pool.generation.alarm != alarm {
            state.pool.generation = Generation { number: state.pool.generation.number + 1, alarm };
            match (self.make_client)() {
                Ok(client) => state.pool.client = client,
                Err(error) => tracing::warn!(error = one_line(error.as_ref()), "cannot connect anew"),
            }
        }
        state.pool.clone()
    }

    /// A connection of that generation has not answered in time.
    pub(crate) fn note_silence(&self, generation: Generation) {
        let mut state = self.state();
        state.has_gone_silent |= state.pool.generation == generation;
        self.alarms.send_if_modified(|alarm| {
            let is_due = *alarm == generation.alarm && alarm.is_none_or(|last| last.elapsed() >= LEAST_BETWEEN_ALARMS);
            if is_due {
                *alarm = Some(Instant::now());
            }
            is_due
        });
    }

    /// Waits for an alarm that is later than that generation.
    pub(crate) async fn await_alarm(&self, generation: Generation) {
        drop(self.alarms().wait_for(|alarm| *alarm != generation.alarm).await);
    }

    /// Changes at each alarm from now on.
    pub(crate) fn alarms(&self) -> watch::Receiver<Option<Instant>> {
        self.alarms.subscribe()
    }

    fn state(&self) -> MutexGuard<'_, State> {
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
        let other = Transport::new(own.alarms.clone(), move || make_client())?;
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
