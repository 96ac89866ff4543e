//! Leader election on a Lease.

mod competing;
mod rules;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth_api::cluster::{LEASE, LeaseSpec};
use berth_api::meta::Key;
use http::{Method, StatusCode};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::JoinHandle;

pub(crate) use self::competing::CompetingLease;
use self::rules::{LeaseObserver, Term};
use crate::flags::CommonFlags;
use crate::request::{ApiError, Call, call, decode};
use crate::transport::Transport;
use crate::version::is_older;

/// This replica's leadership, which says whether it may write.
#[derive(Clone)]
pub(crate) enum Leadership {
    /// Leader election is off, so this replica always leads.
    Unconditional,
    Elected(watch::Receiver<Option<Term>>),
}

impl Leadership {
    /// The number of the present term, or `None` if this replica does not lead. It checks the deadline against the
    /// clock, so it is right even if the election task has been delayed.
    pub(crate) fn term(&self) -> Option<u64> {
        match self {
            Self::Unconditional => Some(1),
            Self::Elected(terms) => terms.borrow().filter(|term| Instant::now() < term.until).map(|term| term.number),
        }
    }

    /// Waits until the election task reports a change or, if `leading`, until the term's deadline.
    pub(crate) async fn changed(&mut self, leading: bool) {
        let Self::Elected(terms) = self else { return std::future::pending().await };
        let until = terms.borrow().map(|term| term.until).filter(|_| leading);
        tokio::select! {
            Ok(()) = terms.changed() => {}
            () = sleep_until(until) => {}
        }
    }
}

pub(crate) async fn sleep_until(instant: Option<Instant>) {
    match instant {
        Some(instant) => tokio::time::sleep_until(instant.into()).await,
        None => std::future::pending().await,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    lease_seconds: u32,
    renew_deadline: Duration,
    retry_period: Duration,
}

impl Timing {
    pub(crate) fn from_flags(flags: &CommonFlags) -> anyhow::Result<Self> {
        let (lease, renew_deadline, retry_period) =
            (flags.leader_elect_lease_duration, flags.leader_elect_renew_deadline, flags.leader_elect_retry_period);
        ensure!(lease <= Duration::from_secs(86_400), "--leader-elect-lease-duration must be at most 24h");
        ensure!(
            lease > renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        ensure!(!retry_period.is_zero(), "--leader-elect-retry-period must be above zero");
        ensure!(
            renew_deadline > retry_period * 6 / 5,
            "--leader-elect-renew-deadline must be longer than 1.2 times --leader-elect-retry-period"
        );
        // Round up: rounding down would let a standby take over before the leader's deadline.
        let lease_seconds = u32::try_from(lease.as_nanos().div_ceil(1_000_000_000))?;
        Ok(Self { lease_seconds, renew_deadline, retry_period })
    }
}

/// A handle to the task that takes and renews the Lease.
pub(crate) struct Election {
    release: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// Joins the election. It returns after the first attempt, so that a replica that wins at once lists only once.
    /// `restored` is notified when the Lease's resourceVersion goes backwards.
    pub(crate) async fn enter(
        transport: Transport,
        key: Key,
        timing: Timing,
        restored: Arc<Notify>,
    ) -> (Self, Leadership) {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        tracing::info!(lease = %key, identity, "joining the leader election");
        let (terms, receiver) = watch::channel(None);
        let mut candidate = Candidate {
            transport,
            key,
            identity,
            timing,
            terms,
            observer: LeaseObserver::default(),
            held: None,
            version: String::new(),
            restored,
        };
        let first_wait = candidate.attempt().await;
        let (release, released) = oneshot::channel();
        let task = tokio::spawn(async move {
            let campaign = async {
                sleep_until(Some(first_wait)).await;
                loop {
                    sleep_until(Some(candidate.attempt().await)).await;
                }
            };
            let asked = tokio::select! {
                asked = released => asked.is_ok(),
                () = campaign => false,
            };
            if asked && let Err(error) = candidate.release().await {
                tracing::warn!(%error, "cannot release the lease; it will expire");
            }
        });
        (Self { release, task }, Leadership::Elected(receiver))
    }

    /// Releases the Lease, so that a standby can take over at once. Call this only when no write is in flight.
    pub(crate) async fn release(self) {
        if self.release.send(()).is_ok() {
            let _ = self.task.await;
        }
    }
}

/// This replica's state in the election.
struct Candidate {
    transport: Transport,
    key: Key,
    identity: String,
    timing: Timing,
    terms: watch::Sender<Option<Term>>,
    observer: LeaseObserver,
    /// The Lease as this replica's last write left it, which saves a read on each renewal.
    held: Option<Value>,
    /// The last resourceVersion of the Lease that was seen.
    version: String,
    restored: Arc<Notify>,
}

impl Candidate {
    /// Tries once to take or renew the Lease, and returns when to try next.
    async fn attempt(&mut self) -> Instant {
        let next = Instant::now() + self.timing.retry_period;
        match self.take_or_renew().await {
            Ok(()) => {}
            Err(error) if error.is(StatusCode::CONFLICT) => tracing::debug!("another replica updated the lease first"),
            Err(error) => tracing::warn!(lease = %self.key, %error, "cannot take or renew the lease"),
        }
        self.observer.holder(Instant::now()).map_or(next, |(_, expiry)| expiry.min(next))
    }

    async fn take_or_renew(&mut self) -> Result<(), ApiError> {
        if let Some(held) = self.held.take() {
            match self.acquire(held).await {
                Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {}
                settled => return settled,
            }
        }
        let stored = self.read().await?;
        // Wait for the holder's time to run out even if the Lease was deleted, since the holder keeps writing until its
        // deadline.
        if self.observer.holder(Instant::now()).is_some_and(|(holder, _)| holder != self.identity) {
            self.end_term();
            return Ok(());
        }
        self.acquire(stored.unwrap_or_else(|| json!({"metadata": {"name": self.key.name}}))).await
    }

    async fn read(&mut self) -> Result<Option<Value>, ApiError> {
        match self.send(&Call::get(LEASE.object_path(&self.key))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn acquire(&mut self, mut lease: Value) -> Result<(), ApiError> {
        let now = format!("{:.6}", Timestamp::now());
        let exists = lease["metadata"]["resourceVersion"].is_string();
        let before = spec_of(&lease);
        let spec = &mut lease["spec"];
        if before.holder_identity != self.identity {
            spec["holderIdentity"] = json!(self.identity);
            spec["acquireTime"] = json!(now);
            spec["leaseTransitions"] = json!(before.lease_transitions.saturating_add(exists.into()));
        }
        spec["renewTime"] = json!(now);
        spec["leaseDurationSeconds"] = json!(self.timing.lease_seconds);
        let request = if exists {
            Call::json(Method::PUT, LEASE.object_path(&self.key), &lease)
        } else {
            Call::json(Method::POST, LEASE.collection_path(&self.key.namespace), &lease)
        };

        let sent = Instant::now();
        self.held = Some(self.send(&request).await?);
        self.terms.send_modify(|term| {
            *term = Some(Term::after_renewal(*term, sent, Instant::now(), self.timing.renew_deadline));
        });
        Ok(())
    }

    async fn release(&mut self) -> Result<(), ApiError> {
        self.end_term();
        let ours = self.read().await?.filter(|lease| spec_of(lease).holder_identity == self.identity);
        let Some(mut lease) = ours else { return Ok(()) };
        lease["spec"]["holderIdentity"] = json!("");
        lease["spec"]["leaseDurationSeconds"] = json!(1);
        self.send(&Call::json(Method::PUT, LEASE.object_path(&self.key), &lease)).await?;
        tracing::info!("released the lease");
        Ok(())
    }

    fn end_term(&self) {
        self.terms.send_modify(|term| {
            if let Some(term) = term {
                term.until = term.until.min(Instant::now());
            }
        });
    }

    async fn send(&mut self, request: &Call) -> Result<Value, ApiError> {
        // Time out at half the deadline, so that one hung request leaves time for another.
        let body = call(&self.transport, request, self.timing.renew_deadline / 2).await?;
        let StoredLease { metadata, spec, unknown } = decode(&body)?;
        let mut lease = Value::Object(unknown);
        lease["metadata"] = metadata.into();
        lease["spec"] = spec.into();
        let version = lease["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        if is_older(version, &std::mem::replace(&mut self.version, version.into())) {
            self.restored.notify_one();
        }
        self.observer.observe(&spec_of(&lease), Instant::now());
        Ok(lease)
    }
}

/// A Lease with all its fields. Decoding only checks that `metadata` and `spec` are objects, so that fields can be set
/// in them.
#[derive(Deserialize)]
struct StoredLease {
    metadata: berth_api::UnknownFields,
    #[serde(default)]
    spec: berth_api::UnknownFields,
    #[serde(flatten)]
    unknown: berth_api::UnknownFields,
}

fn spec_of(lease: &Value) -> LeaseSpec {
    LeaseSpec::deserialize(&lease["spec"]).unwrap_or_default()
}
