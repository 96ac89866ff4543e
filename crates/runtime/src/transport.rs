//! The connections to the API server, which are given up together when one goes silent.

use std::sync::{Arc, Mutex, PoisonError};

use kube::client::Body;
use tokio::sync::watch;

use crate::logging::one_line;

type MakeClient = dyn Fn() -> anyhow::Result<kube::Client> + Send + Sync;

/// Counts the silences that any thread's [`Transport`] has met.
pub(crate) type Silences = watch::Sender<u64>;

/// A pool of connections. When a host dies behind a load balancer, all of its connections stay open and never answer,
/// so finding each by its own timeout would take minutes.
#[derive(Clone)]
pub(crate) struct Transport {
    make_client: Arc<MakeClient>,
    pool: Arc<Mutex<Pool>>,
    silences: Silences,
    default_namespace: Arc<str>,
}

#[derive(Clone)]
pub(crate) struct Pool {
    pub client: kube::Client,
    pub generation: Generation,
}

/// How many silences there had been when a pool was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(u64);

impl Transport {
    pub(crate) fn new(
        silences: Silences,
        make_client: impl Fn() -> anyhow::Result<kube::Client> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let generation = Generation(*silences.borrow());
        let client = make_client()?;
        Ok(Self {
            default_namespace: client.default_namespace().into(),
            pool: Arc::new(Mutex::new(Pool { client, generation })),
            make_client: Arc::new(make_client),
            silences,
        })
    }

    /// Sends nothing, and never answers.
    pub(crate) fn unconnected() -> anyhow::Result<Self> {
        let never = |_| std::future::pending::<Result<http::Response<Body>, kube::Error>>();
        Self::new(Silences::default(), move || Ok(kube::Client::new(tower::service_fn(never), "default")))
    }

    pub(crate) fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// One with no connection from before the last silence.
    pub(crate) fn pool(&self) -> Pool {
        let generation = Generation(*self.silences.borrow());
        let mut pool = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut pool.generation, generation) != generation {
            match (self.make_client)() {
                Ok(client) => pool.client = client,
                Err(error) => tracing::warn!(error = one_line(error.as_ref()), "cannot connect anew"),
            }
        }
        pool.clone()
    }

    /// A connection of that generation has not answered in time.
    pub(crate) fn note_silence(&self, Generation(generation): Generation) {
        self.silences.send_if_modified(|silences| {
            let is_news = *silences == generation;
            *silences += u64::from(is_news);
            is_news
        });
    }

    /// Changes at each silence from now on.
    pub(crate) fn silences(&self) -> watch::Receiver<u64> {
        self.silences.subscribe()
    }
}
