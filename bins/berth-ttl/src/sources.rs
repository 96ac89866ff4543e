//! Keeps one watch running for each thing that the engine wants to see.

use std::collections::HashMap;

use berth_api::Name;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{NAMESPACE, Served};
use berth_api::frameworks::POD;
use berth_api::ledger::{HEAD, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Kind, Labels, MetadataOnly, Object, Undecodable};
use berth_core::view::View;
use berth_runtime::{Discovery, Running, ScopeFlags, Setup, Source, Update, Watches};
use berth_ttl_rules::{Engine, Policy, Record, Watched};
use jiff::Timestamp;

use crate::cleaner::Message;

/// Tells a watch's news from that of an earlier one of the same kind, which may have read objects differently.
pub(crate) type WatchId = u64;

pub(crate) enum News {
    Policy(Update<Box<Policy>>),
    Namespace(Update<(Name, Labels)>),
    Object(Update<Record>),
    /// How far usage is booked.
    Ledger(Update<Timestamp>),
    View(View),
}

struct Active {
    kind: Kind,
    namespace: Name,
    /// `None` for policies, namespaces and the ledger.
    watched: Option<Watched>,
    _running: Running,
}

pub(crate) struct Sources {
    watches: Watches<Message>,
    discovery: Discovery,
    scope: ScopeFlags,
    active: HashMap<WatchId, Active>,
    last_id: WatchId,
    booked_through: Option<Timestamp>,
}

impl Sources {
    pub(crate) fn new(setup: &mut Setup<Message>, scope: &ScopeFlags, engine: &mut Engine) -> Self {
        let watches = setup.watches(scope);
        let discovery = watches.discover(Message::Served);
        let mut sources =
            Self { watches, discovery, scope: scope.clone(), active: HashMap::new(), last_id: 0, booked_through: None };
        let slim = |policy| Some(Box::new(Policy::read(policy)));
        sources.start(engine, Source::all(CLEANUP_POLICY), None, slim, News::Policy);
        let head = Source { field_selector: Some(format!("metadata.name={HEAD}")), ..Source::all(USAGE_RECORD) };
        let slim = |head: Result<UsageRecord, _>| {
            Some(head.ok().and_then(|it| it.spec.clears_clean_up_through()).unwrap_or_default())
        };
        sources.start(engine, head, None, slim, News::Ledger);
        engine.set_ledger(Some(Timestamp::UNIX_EPOCH));
        sources.follow(engine);
        sources
    }

    pub(crate) fn set_served(&mut self, served: Served, engine: &mut Engine) {
        engine.set_served(served);
        self.follow(engine);
    }

    pub(crate) fn take_in(&mut self, id: WatchId, news: News, engine: &mut Engine) {
        let Some(Active { kind, namespace, .. }) = self.active.get(&id) else { return };
        match news {
            News::Policy(update) => {
                match update {
                    Update::Stored(policy) => engine.store_policy(*policy),
                    Update::Removed(key, _) => engine.remove_policy(&key.name),
                }
                self.follow(engine);
            }
            News::Namespace(Update::Stored((name, labels))) => engine.set_namespace(name, Some(labels)),
            News::Namespace(Update::Removed(key, _)) => engine.set_namespace((*key.name).into(), None),
            News::Object(Update::Stored(record)) => {
                record.error().inspect(|error| self.watches.note_undecodable(kind, &record.revision().key, error));
                engine.store(kind, record);
            }
            News::Object(Update::Removed(key, _)) => engine.remove(kind, &key),
            News::Ledger(update) => {
                self.booked_through = if let Update::Stored(time) = update { Some(time) } else { None };
                engine.set_ledger(self.booked_through);
            }
            News::View(view) => {
                engine.set_view(kind, namespace.clone(), view);
                if *kind == USAGE_RECORD {
                    let unknown = matches!(view, View::Listing | View::Failing).then_some(Timestamp::UNIX_EPOCH);
                    engine.set_ledger(unknown.or(self.booked_through));
                }
            }
        }
    }

    fn follow(&mut self, engine: &mut Engine) {
        self.discovery.ask_about(engine.groups_to_discover());
        let wanted: Vec<Watched> = engine.watched().cloned().collect();
        self.active.retain(|_, active| match &active.watched {
            Some(watched) => wanted.contains(watched),
            None => active.kind != NAMESPACE || engine.needs_namespaces(),
        });
        if engine.needs_namespaces() && !self.is_watching(NAMESPACE) {
            let slim =
                |found: Result<MetadataOnly, _>| found.ok().map(|it| ((*it.metadata.name).into(), it.metadata.labels));
            self.start(engine, Source::all(NAMESPACE), None, slim, News::Namespace);
        }
        for watched in wanted {
            let kind = watched.kind;
            if self.is_watching(kind) {
                continue;
            }
            tracing::info!(kind = kind.name, api = kind.api_version, "watching");
            for namespace in self.scope.namespaces.to_watch() {
                let field_selector = (kind == POD).then(|| "status.phase!=Pending,status.phase!=Running".into());
                let reader = watched.reader.clone();
                let slim = move |object| Record::read(kind, &reader, object);
                self.start(
                    engine,
                    Source { namespace, field_selector, ..Source::all(kind) },
                    Some(watched.clone()),
                    slim,
                    News::Object,
                );
            }
        }
    }

    fn is_watching(&self, kind: Kind) -> bool {
        self.active.values().any(|active| active.kind == kind)
    }

    fn start<W: Object, R: Send + 'static>(
        &mut self,
        engine: &mut Engine,
        source: Source,
        watched: Option<Watched>,
        slim: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        wrap: fn(Update<R>) -> News,
    ) {
        self.last_id += 1;
        let (id, kind, namespace) = (self.last_id, source.kind, source.namespace.clone());
        engine.set_view(kind, namespace.clone(), View::Listing);
        let updated = move |update| Message::News(id, wrap(update));
        let running = self.watches.start(source, slim, updated, move |view| Message::News(id, News::View(view)));
        self.active.insert(id, Active { kind, namespace, watched, _running: running });
    }
}
