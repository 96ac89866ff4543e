//! The watches of berth-ttl, which are started and stopped to match the kinds that the engine needs.

use std::collections::HashMap;

use berth_api::Name;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{NAMESPACE, Served};
use berth_api::frameworks::POD;
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Kind, Labels, MetadataOnly, Object, Undecodable};
use berth_core::view::View;
use berth_runtime::{Discovery, ScopeFlags, Setup, Source, Update, WatchHandle, Watches};
use berth_ttl_rules::{Engine, Policy, Record, Watched};
use jiff::Timestamp;

use crate::cleaner::Message;

/// The identity of one started watch. It keeps out late events from an earlier watch of the same kind, which may have
/// read objects differently.
pub(crate) type WatchId = u64;

pub(crate) enum WatchEvent {
    Policy(Update<Box<Policy>>),
    Namespace(Update<(Name, Labels)>),
    Object(Update<Record>),
    /// The time through which the ledger has booked usage.
    Ledger(Update<Timestamp>),
    View(View),
}

struct ActiveWatch {
    kind: Kind,
    namespace: Name,
    /// The kind of work that is watched. `None` for the watches of policies, namespaces and the ledger.
    watched: Option<Watched>,
    _handle: WatchHandle,
}

pub(crate) struct Sources {
    watches: Watches<Message>,
    discovery: Discovery,
    scope: ScopeFlags,
    active: HashMap<WatchId, ActiveWatch>,
    last_id: WatchId,
    booked_through: Option<Timestamp>,
}

impl Sources {
    pub(crate) fn new(setup: &mut Setup<Message>, scope: &ScopeFlags, engine: &mut Engine) -> Self {
        let watches = setup.watches(scope);
        let discovery = watches.discover(Message::Served);
        let mut sources =
            Self { watches, discovery, scope: scope.clone(), active: HashMap::new(), last_id: 0, booked_through: None };
        let to_record = |policy| Some(Box::new(Policy::read(policy)));
        sources.start(engine, Source::all(CLEANUP_POLICY), None, to_record, WatchEvent::Policy);
        let summary =
            Source { field_selector: Some(format!("metadata.name={SUMMARY_RECORD}")), ..Source::all(USAGE_RECORD) };
        let to_record = |summary: Result<UsageRecord, _>| {
            Some(summary.ok().and_then(|it| it.spec.clears_clean_up_through()).unwrap_or_default())
        };
        sources.start(engine, summary, None, to_record, WatchEvent::Ledger);
        engine.set_ledger(Some(Timestamp::UNIX_EPOCH));
        sources.sync_watches(engine);
        sources
    }

    pub(crate) fn set_served(&mut self, served: Served, engine: &mut Engine) {
        engine.set_served(served);
        self.sync_watches(engine);
    }

    pub(crate) fn handle_event(&mut self, id: WatchId, event: WatchEvent, engine: &mut Engine) {
        let Some(ActiveWatch { kind, namespace, .. }) = self.active.get(&id) else { return };
        match event {
            WatchEvent::Policy(update) => {
                match update {
                    Update::Stored(policy) => engine.store_policy(*policy),
                    Update::Removed(key, _) => engine.remove_policy(&key.name),
                }
                self.sync_watches(engine);
            }
            WatchEvent::Namespace(Update::Stored((name, labels))) => engine.set_namespace(name, Some(labels)),
            WatchEvent::Namespace(Update::Removed(key, _)) => engine.set_namespace((*key.name).into(), None),
            WatchEvent::Object(Update::Stored(record)) => {
                if let Some(error) = record.error() {
                    self.watches.note_undecodable(kind, &record.revision().key, error);
                }
                engine.store(kind, record);
            }
            WatchEvent::Object(Update::Removed(key, _)) => engine.remove(kind, &key),
            WatchEvent::Ledger(update) => {
                self.booked_through = if let Update::Stored(time) = update { Some(time) } else { None };
                engine.set_ledger(self.booked_through);
            }
            WatchEvent::View(view) => {
                engine.set_view(kind, namespace.clone(), view);
                if *kind == USAGE_RECORD {
                    let unknown = matches!(view, View::Listing | View::Failing).then_some(Timestamp::UNIX_EPOCH);
                    engine.set_ledger(unknown.or(self.booked_through));
                }
            }
        }
    }

    /// Starts and stops watches until they match what the engine needs.
    fn sync_watches(&mut self, engine: &mut Engine) {
        self.discovery.ask_about(engine.groups_to_discover());
        let wanted: Vec<Watched> = engine.watched().cloned().collect();
        self.active.retain(|_, active| match &active.watched {
            Some(watched) => wanted.contains(watched),
            None => active.kind != NAMESPACE || engine.needs_namespaces(),
        });
        if engine.needs_namespaces() && !self.is_watching(NAMESPACE) {
            let to_record =
                |found: Result<MetadataOnly, _>| found.ok().map(|it| ((*it.metadata.name).into(), it.metadata.labels));
            self.start(engine, Source::all(NAMESPACE), None, to_record, WatchEvent::Namespace);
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
                let to_record = move |object| Record::read(kind, &reader, object);
                self.start(
                    engine,
                    Source { namespace, field_selector, ..Source::all(kind) },
                    Some(watched.clone()),
                    to_record,
                    WatchEvent::Object,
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
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        wrap: fn(Update<R>) -> WatchEvent,
    ) {
        self.last_id += 1;
        let (id, kind, namespace) = (self.last_id, source.kind, source.namespace.clone());
        engine.set_view(kind, namespace.clone(), View::Listing);
        let updated = move |update| Message::Watched(id, wrap(update));
        let handle =
            self.watches.start(source, to_record, updated, move |view| Message::Watched(id, WatchEvent::View(view)));
        self.active.insert(id, ActiveWatch { kind, namespace, watched, _handle: handle });
    }
}
