//! What a controller declares before it starts: its watches, its webhook and the system that it yields to.

use std::cell::Cell;
use std::rc::Rc;

use berth_api::cluster::{LEASE, Lease};
use berth_api::meta::{Kind, Object, Scope, Undecodable};
use berth_core::tls::TlsOptions;
use berth_core::view::View;
use futures::future::BoxFuture;
use prometheus::IntGauge;
use tokio::sync::{mpsc, watch};

use crate::aggregation::{AggregatedApi, PlannedApi};
use crate::clock::ServerClock;
use crate::direct::Client;
use crate::flags::{BindAddress, ScopeFlags};
use crate::lease::CompetingLease;
use crate::role::Role;
use crate::watch::{Context, Epoch, LivenessRegistry, Signal, Source, Update, Watch, Watcher, Watches};
use crate::webhook::{PlannedWebhook, Webhook, WebhookFlags};

/// A message for the main loop: for the controller, or about the Lease of a competing system.
pub(crate) enum Inbound<M> {
    Controller(M),
    CompetingLease(Update<Box<Lease>>),
}

/// The builder through which a controller declares its watches and its webhook, before anything starts.
pub struct Setup<M> {
    pub(crate) context: Context,
    /// The client of the background thread, which serves the webhook.
    pub(crate) background_client: Client,
    pub(crate) clock: ServerClock,
    pub(crate) signals: mpsc::Sender<Signal<Inbound<M>>>,
    pub(crate) epochs: watch::Sender<Epoch>,
    pub(crate) tls: TlsOptions,
    pub(crate) plan: Plan,
}

/// All that a controller has declared through [`Setup`].
#[derive(Default)]
pub(crate) struct Plan {
    pub watches: Vec<Watch>,
    pub tasks: Vec<BoxFuture<'static, ()>>,
    pub competing_lease: Option<CompetingLease>,
    pub webhook: Option<PlannedWebhook>,
    pub api: Option<PlannedApi>,
    pub role: watch::Sender<Role>,
    pub dry_run: bool,
    pub lists_each_term: bool,
}

/// A handle that tells whether berth is standing down, because a system named in [`Setup::yield_to`] holds its Lease.
pub struct StandDownState(IntGauge);

impl StandDownState {
    pub fn is_standing_down(&self) -> bool {
        self.0.get() != 0
    }
}

/// A handle by which a task on another thread sends messages to the controller.
pub struct Mailbox<M>(mpsc::Sender<Signal<Inbound<M>>>);

impl<M> Mailbox<M> {
    /// Sends a message, which is dropped if the main loop has ended.
    pub async fn send(&self, message: M) {
        let _ = self.0.send(Signal::Message(Inbound::Controller(message))).await;
    }
}

impl<M: Send + 'static> Setup<M> {
    pub fn mailbox(&self) -> Mailbox<M> {
        Mailbox(self.signals.clone())
    }

    /// A client for a webhook to use. It needs no leadership.
    pub fn client(&self) -> Client {
        self.background_client.clone()
    }

    pub fn stand_down_state(&self) -> StandDownState {
        StandDownState(self.context.metrics.standing_down.clone())
    }

    pub fn server_clock(&self) -> ServerClock {
        self.clock.clone()
    }

    /// Watches a source for decisions that weigh objects against each other, so every term begins with a fresh list.
    /// `to_record` makes the record to keep, or `None` for an object of no interest.
    pub fn watch_all<W: Object, R: Send + 'static>(
        &mut self,
        source: Source,
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        wrap: impl Fn(Update<R>) -> M + Send + Sync + 'static,
    ) -> Watch {
        self.plan.lists_each_term = true;
        self.add(source, to_record, move |update| Inbound::Controller(wrap(update)))
    }

    /// Watches a kind for decisions on single objects, where the write's preconditions make a stale cache harmless. A
    /// cluster-scoped kind is not watched if `scope` names namespaces.
    pub fn watch_each<W: Object, R: Send + 'static>(
        &mut self,
        kind: Kind,
        scope: &ScopeFlags,
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Clone + Send + Sync + 'static,
        wrap: impl Fn(Update<R>) -> M + Clone + Send + Sync + 'static,
    ) {
        self.plan.dry_run |= scope.dry_run;
        if kind.scope == Scope::Cluster && !scope.namespaces.names.is_empty() {
            return tracing::info!(kind = kind.name, "not watched, because --namespace is given");
        }
        for namespace in scope.namespaces.to_watch() {
            let wrap = wrap.clone();
            let source = Source { namespace, ..Source::all(kind) };
            self.add(source, to_record.clone(), move |update| Inbound::Controller(wrap(update)));
        }
    }

    /// A handle for starting watches later, for a controller that learns only at run time what to watch.
    pub fn watches(&mut self, scope: &ScopeFlags) -> Watches<M> {
        self.plan.dry_run |= scope.dry_run;
        self.cluster_watches()
    }

    /// The same for a controller that has no [`ScopeFlags`]. Writes that confirm the view wait for these watches too.
    pub fn cluster_watches(&self) -> Watches<M> {
        Watches { context: self.context.clone(), signals: self.signals.clone(), epochs: self.epochs.subscribe() }
    }

    /// A handle for starting watches that no decision rests on. Neither readiness nor any write waits for them.
    pub fn advisory_watches(&self) -> Watches<M> {
        let mut context = self.context.clone();
        context.watch_liveness = LivenessRegistry::default();
        Watches { context, signals: self.signals.clone(), epochs: self.epochs.subscribe() }
    }

    /// Makes the controller stand down for as long as a Lease of this name is held in any namespace.
    pub fn yield_to(&mut self, system: &'static str, lease: &str) {
        self.plan.lists_each_term = true;
        let field_selector = Some(format!("metadata.name={lease}"));
        let source = Source { field_selector, ..Source::all(LEASE) };
        let watch = self.add(source, |lease: Result<Lease, _>| lease.ok().map(Box::new), Inbound::CompetingLease);
        self.plan.competing_lease = Some(CompetingLease::new(system, watch));
    }

    /// Serves a webhook, if `flags` give it an address. The CRDs of the `converted` kinds get its `caBundle`, if they
    /// call it for conversion.
    pub fn serve_webhook(
        &mut self,
        flags: &WebhookFlags,
        converted: &[Kind],
        webhook: impl Webhook,
    ) -> anyhow::Result<()> {
        self.plan.webhook = PlannedWebhook::new(self, flags, converted, webhook)?;
        Ok(())
    }

    /// Serves aggregated APIs on one port. Call it after [`Self::serve_webhook`], whose certificate and Service it shares.
    pub fn serve_apis(&mut self, address: BindAddress, apis: Vec<Box<dyn AggregatedApi>>) -> anyhow::Result<()> {
        self.plan.api = Some(PlannedApi::new(self, address, apis)?);
        Ok(())
    }

    fn add<W: Object, R: Send + 'static>(
        &mut self,
        source: Source,
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        wrap: impl Fn(Update<R>) -> Inbound<M> + Send + Sync + 'static,
    ) -> Watch {
        let index = self.plan.watches.len();
        let watcher = Watcher {
            on_view: Box::new(move |epoch, view| Signal::View { watch: index, epoch, view }),
            source,
            context: self.context.clone(),
            signals: self.signals.clone(),
            epochs: self.epochs.subscribe(),
        };
        self.plan.tasks.push(Box::pin(watcher.run(to_record, wrap)));
        let watch = Watch(Rc::new(Cell::new(View::Listing)));
        self.plan.watches.push(watch.clone());
        watch
    }
}
