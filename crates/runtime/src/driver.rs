//! The main loop, which feeds watch events to a controller, lets it act while it leads, and shuts it down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use berth_api::meta::Key;
use berth_core::view::View;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinError, JoinSet};

use crate::aggregation::PlannedApi;
use crate::api::Connection;
use crate::client::Connector;
use crate::clock::ServerClock;
use crate::direct::Client;
use crate::events::EventQueue;
use crate::flags::{BindAddress, CommonFlags};
use crate::lease::{Election, Leadership, Timing, sleep_until};
use crate::metrics::Metrics;
use crate::metrics_server::{self, Protection};
use crate::rate_limiter::RateLimiter;
use crate::role::Role;
use crate::server::Readiness;
use crate::setup::{Inbound, Plan, Setup};
use crate::transport::Transport;
use crate::watch::{Epoch, Signal};
use crate::webhook::PlannedWebhook;
use crate::writer::Writer;
use crate::{Controller, server};

/// How many watch events may be buffered, and how many are handled before the controller acts.
const INBOX: usize = 1024;
/// The longest sleep between two steps. Timers are set in wall time but run on the monotonic clock, so this bounds how
/// late one fires after the wall clock jumps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// The time that a controller gets for its last writes at shutdown.
const WIND_UP: Duration = Duration::from_secs(5);
/// How long shutdown waits for writes in flight.
const SHUTDOWN_WRITES: Duration = Duration::from_secs(10);
/// How long shutdown waits for Events alone.
const SHUTDOWN_EVENTS: Duration = Duration::from_millis(300);

/// Connects, builds the controller, runs it until a signal arrives, and shuts it down.
pub(crate) async fn drive<C: Controller>(
    program: &'static str,
    flags: &CommonFlags,
    background: Handle,
    build: impl FnOnce(&mut Setup<C::Message>) -> anyhow::Result<C>,
) -> anyhow::Result<()> {
    let timing = Timing::from_flags(flags)?;
    flags.metrics.validate()?;
    let metrics = Metrics::register(program)?;
    let clock = ServerClock::default();
    let (transport, inner, protection) = if flags.describe_metrics {
        (Transport::unconnected()?, Transport::unconnected()?, None)
    } else {
        let connector = Connector::new(&flags.cluster, Some((metrics.api_requests.clone(), clock.clone())))?;
        let protection = Protection::new(program, &flags.metrics, &flags.tls, &connector, &metrics, &background)?;
        (connector.connect().await?, connector.client_on(&background)?, protection)
    };
    let background_client = Client { program, inner };

    let (signals, inbox) = mpsc::channel(INBOX);
    let (epochs, _) = watch::channel(Epoch::default());
    let context = crate::watch::Context::new(transport, metrics);
    let mut setup =
        Setup { context, background_client, clock, signals, epochs, tls: flags.tls.clone(), plan: Plan::default() };
    let controller = build(&mut setup)?;
    if flags.describe_metrics {
        println!("{}", crate::registry::descriptions());
        return Ok(());
    }
    let Setup { context, background_client, epochs, mut plan, .. } = setup;
    let crate::watch::Context { transport, metrics, watch_liveness, .. } = context;

    let ready = Arc::new(Readiness::default());
    let serves_webhook = plan.webhook.is_some();
    let address = flags.metrics.metrics_bind_address.clone();
    let tasks =
        background.spawn(serve(address, protection, plan.webhook.take(), plan.api.take(), ready.clone())).await??;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let restored = Arc::new(Notify::new());
    // A dry run never takes the Lease, which would keep the real replicas from working.
    let (election, leadership) = if flags.leader_elect && !plan.dry_run {
        let namespace = flags.leader_elect_resource_namespace.as_deref().unwrap_or(transport.default_namespace());
        let key = Key::new(namespace, flags.leader_elect_resource_name.as_deref().unwrap_or(program));
        let (election, leadership) =
            background.spawn(Election::enter(background_client.inner, key, timing, restored.clone())).await?;
        (Some(election), leadership)
    } else {
        (None, Leadership::Unconditional)
    };

    let rate_limiter = RateLimiter::new(flags.kube_api_qps, flags.kube_api_burst);
    let events = EventQueue::new(metrics.events_dropped.clone());
    let connection =
        Arc::new(Connection { program, transport, leadership, rate_limiter, metrics, events, watch_liveness });
    let mut driver = Driver {
        controller,
        connection,
        plan,
        inbox,
        epochs,
        restored,
        ready,
        serves_webhook,
        writer: None,
        tasks,
        standing_down: false,
    };
    tokio::select! {
        failed = driver.run() => failed?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::info!("stopping");
    tokio::time::timeout(WIND_UP, driver.wind_up()).await.unwrap_or(Ok(()))?;
    driver.tasks.abort_all();
    if !driver.finish_writes().await? {
        tracing::warn!("writes are still in flight, so the lease is left to expire");
    } else if let Some(election) = election {
        election.release().await;
    }
    Ok(())
}

/// Starts serving the metrics, the webhook and the aggregated API. Returns the tasks of the last two.
async fn serve(
    address: BindAddress,
    protection: Option<Protection>,
    webhook: Option<PlannedWebhook>,
    api: Option<PlannedApi>,
    ready: Arc<Readiness>,
) -> anyhow::Result<JoinSet<()>> {
    let listener = (server::bind(&address).await)
        .with_context(|| format!("cannot serve metrics on {}:{}", address.host, address.port))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %listener.local_addr()?, "serving metrics");
    let mut tasks = JoinSet::new();
    match webhook {
        Some(webhook) => tasks.extend(webhook.start(ready.clone()).await?),
        None => ready.set_certified(),
    }
    if let Some(api) = api {
        tasks.extend(api.start().await?);
    }
    tokio::spawn(metrics_server::serve(listener, ready, protection));
    Ok(tasks)
}

/// The state of the main loop.
struct Driver<C: Controller> {
    controller: C,
    connection: Arc<Connection>,
    plan: Plan,
    inbox: mpsc::Receiver<Signal<Inbound<C::Message>>>,
    epochs: watch::Sender<Epoch>,
    /// Notified when the Lease's resourceVersion goes backwards, which means that etcd was restored.
    restored: Arc<Notify>,
    ready: Arc<Readiness>,
    serves_webhook: bool,
    /// The writer, which exists only while this replica leads.
    writer: Option<Writer<C::Message>>,
    standing_down: bool,
    /// The tasks of the watches and the webhook.
    tasks: JoinSet<()>,
}

impl<C: Controller> Driver<C> {
    async fn run(&mut self) -> anyhow::Result<()> {
        let mut leadership = self.connection.leadership.clone();
        let mut wake_at = self.step();
        self.tasks.extend(self.plan.tasks.drain(..));
        loop {
            let leading = self.writer.is_some();
            tokio::select! {
                Some(signal) = self.inbox.recv() => self.handle_signal(signal)?,
                finished = finished(&mut self.writer) => self.complete_write(finished)?,
                () = leadership.changed(leading) => {}
                () = self.restored.notified() => self.start_over(),
                () = sleep_until(wake_at) => {}
                Some(ended) = self.tasks.join_next() => bail!("a watch or the webhook ended unexpectedly: {ended:?}"),
            }
            for _ in 0..INBOX {
                let Ok(signal) = self.inbox.try_recv() else { break };
                self.handle_signal(signal)?;
            }
            self.note_readiness();
            wake_at = self.step();
        }
    }

    fn handle_signal(&mut self, signal: Signal<Inbound<C::Message>>) -> anyhow::Result<()> {
        match signal {
            Signal::Message(Inbound::Controller(message)) => self.controller.receive(message, Timestamp::now()),
            Signal::Message(Inbound::CompetingLease(update)) => {
                if let Some(competing_lease) = &mut self.plan.competing_lease {
                    competing_lease.update(update, Instant::now());
                }
            }
            Signal::View { watch, epoch, view } => {
                if epoch == self.epochs.borrow().number {
                    self.plan.watches[watch].0.set(view);
                }
            }
            Signal::Restored { known } => {
                if known == self.epochs.borrow().restores {
                    self.start_over();
                }
            }
            Signal::Broken(why) => bail!("a watch ended unexpectedly: {why}"),
        }
        Ok(())
    }

    /// Ends the term and lists everything again after a restore of etcd. No cached state can be trusted then, just as
    /// when another replica has led.
    fn start_over(&mut self) {
        tracing::warn!("resourceVersions have gone backwards, as after a restore of etcd; listing everything again");
        if self.writer.take().is_some() && !self.standing_down {
            self.controller.end_term();
        }
        self.connection.metrics.leader.set(0);
        self.epochs.send_modify(|epoch| epoch.restores += 1);
        self.list_again();
    }

    fn list_again(&self) {
        self.epochs.send_modify(|epoch| epoch.number += 1);
        self.plan.watches.iter().for_each(|watch| watch.0.set(View::Listing));
    }

    /// Marks the replica ready once the first lists have ended. A missing or forbidden kind does not count, so that the
    /// others are still served. With a webhook, nor does a failing list: it may be failing for lack of this very
    /// webhook, which a Service reaches only once it is ready.
    fn note_readiness(&self) {
        let is_awaited = |view| view == View::Listing || (view == View::Failing && !self.serves_webhook);
        if !self.plan.watches.iter().any(|watch| is_awaited(watch.0.get())) && self.controller.is_ready() {
            self.ready.set_listed();
        }
    }

    fn complete_write(&mut self, finished: Result<Option<C::Message>, JoinError>) -> anyhow::Result<()> {
        if let Some(message) = finished.context("a write ended abnormally")? {
            self.controller.receive(message, Timestamp::now());
        }
        Ok(())
    }

    /// Lets the controller act if this replica leads. Returns when to do so again.
    fn step(&mut self) -> Option<Instant> {
        let competing_lease = self.plan.competing_lease.as_ref();
        let active_holder = competing_lease
            .and_then(|competing_lease| competing_lease.active_holder(self.connection.program, Instant::now()));
        let term = self.connection.leadership.term();
        if (term, active_holder.is_some()) != (self.writer.as_ref().map(Writer::term), self.standing_down) {
            self.change_role(term, active_holder.as_ref().map(|(event, _)| event));
        }

        let role = self.role();
        self.plan.role.send_if_modified(|known| std::mem::replace(known, role) != role);

        let mut wake_at = active_holder.map(|(_, until)| until);
        if let Some(writer) = &mut self.writer {
            if role == Role::Leader {
                // Start waiting writes and free the slots of overdue ones first, so that the controller sees the real
                // room.
                writer.advance();
                let next = self.controller.act(writer, Timestamp::now());
                let delay =
                    next.map(|next| Duration::try_from(Timestamp::now().duration_until(next)).unwrap_or_default());
                wake_at = delay.map(|delay| Instant::now() + delay.min(LONGEST_SLEEP));
            }
            wake_at = wake_at.into_iter().chain(writer.dispatch()).min();
        }
        wake_at
    }

    fn role(&self) -> Role {
        let is_competitor_known = self.plan.competing_lease.as_ref().is_none_or(|lease| lease.is_known());
        match self.writer {
            Some(_) if self.standing_down => Role::StandingDown,
            Some(_) if is_competitor_known => Role::Leader,
            _ => Role::Standby,
        }
    }

    /// Ends the former term, if any, and starts the new one unless this replica is standing by or standing down.
    fn change_role(&mut self, term: Option<u64>, stand_down_event: Option<&berth_core::write::Event>) {
        let former_term = self.writer.take().map(|writer| writer.term());
        if former_term.is_some() && !self.standing_down {
            self.controller.end_term();
        }
        match (former_term, term) {
            (Some(_), None) => tracing::warn!("lost the lease; standing by"),
            (former, Some(_)) if former != term => tracing::info!("leading"),
            _ => {}
        }
        match stand_down_event {
            Some(event) if !self.standing_down => tracing::warn!("{}", event.message),
            None if self.standing_down => tracing::info!("no longer standing down"),
            _ => {}
        }
        self.standing_down = stand_down_event.is_some();
        self.connection.metrics.leader.set(term.is_some().into());
        self.connection.metrics.standing_down.set(self.standing_down.into());

        let Some(term) = term else { return };
        let writer = self.writer.insert(Writer::new(self.connection.clone(), term));
        if let Some(event) = stand_down_event {
            return writer.emit_event_once(event.clone());
        }
        if self.plan.lists_each_term {
            // Only a consistent list that begins now is sure to include all that the former leader stored.
            self.list_again();
        }
        self.controller.begin_term();
    }

    async fn wind_up(&mut self) -> anyhow::Result<()> {
        if let Some(writer) = &mut self.writer {
            writer.discard_waiting();
        }
        while let Some(writer) = self.writer.as_mut().filter(|_| !self.standing_down)
            && self.controller.wind_up(writer, Timestamp::now())
        {
            let overdue_at = writer.dispatch();
            tokio::select! {
                () = sleep_until(overdue_at) => {}
                Some(signal) = self.inbox.recv() => self.handle_signal(signal)?,
                finished = finished(&mut self.writer) => self.complete_write(finished)?,
            }
        }
        Ok(())
    }

    /// Waits for the writes in flight at shutdown, starting nothing new but Events. Returns whether all of them ended
    /// in time.
    async fn finish_writes(&mut self) -> anyhow::Result<bool> {
        let Some(mut writer) = self.writer.take() else { return Ok(true) };
        writer.discard_waiting();
        let started = Instant::now();
        loop {
            writer.dispatch();
            let limit = match (writer.has_writes_under_way(), writer.has_events_under_way()) {
                (true, _) => SHUTDOWN_WRITES,
                (false, true) => SHUTDOWN_EVENTS,
                (false, false) => return Ok(true),
            };
            match tokio::time::timeout_at((started + limit).into(), writer.finished()).await {
                Ok(finished) => self.complete_write(finished)?,
                Err(_) => return Ok(!writer.has_writes_under_way()),
            }
        }
    }
}

async fn finished<M: Send + 'static>(writer: &mut Option<Writer<M>>) -> Result<Option<M>, JoinError> {
    match writer {
        Some(writer) => writer.finished().await,
        None => std::future::pending().await,
    }
}
