//! The controller of berth-eviction, which connects the watches and the writer to the eviction engine.

use berth_api::karmada::{BINDING_KINDS, Binding};
use berth_api::meta::{Kind, Revision, Undecodable};
use berth_core::write::Outcome;
use berth_eviction_rules::{Engine, Evictions, PatchResult, Record, Settings};
use berth_runtime::{Controller, Rank, Removal, Repeat, ScopeFlags, Setup, Update, Writer};
use jiff::Timestamp;

use crate::metrics::{Counters, HeldTaskGauges};
use crate::patch::Patch;

pub(crate) enum Message {
    Watched(Kind, Update<(Revision, Box<Record>)>),
    Patched(PatchResult),
}

pub(crate) struct Assessor {
    engine: Engine,
    settings: Settings,
    counters: Counters,
    held: HeldTaskGauges,
    dry_run: bool,
    is_leader: bool,
}

impl Assessor {
    pub(crate) fn new(setup: &mut Setup<Message>, scope: &ScopeFlags, settings: Settings) -> prometheus::Result<Self> {
        let to_record = move |decoded: Result<Binding, Undecodable>| match decoded {
            Ok(binding) => Some((binding.metadata.revision(), Box::new(Ok(Evictions::of(binding, &settings)?)))),
            Err(Undecodable { metadata, error, .. }) => Some((metadata.revision(), Box::new(Err(error)))),
        };
        for kind in BINDING_KINDS {
            setup.watch_each(kind, scope, to_record, move |update| Message::Watched(kind, update));
        }
        let (counters, held) = (Counters::register()?, HeldTaskGauges::register()?);
        Ok(Self { engine: Engine::default(), settings, counters, held, dry_run: scope.dry_run, is_leader: false })
    }

    fn patch(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        while let Some((kind, target, evictions)) =
            self.engine.next_patch(now, |namespace| writer.has_room(Rank::Decision, namespace))
        {
            if self.dry_run {
                for (task, decision) in evictions.assess(now).decisions() {
                    tracing::info!(kind = kind.name, object = %target.key, cluster = task.from_cluster, verdict = ?decision, "dry run");
                }
                let (id, outcome) = ((target.key, kind), Outcome::Unchanged);
                self.engine.complete_patch(
                    PatchResult { id, outcome, released: Vec::new(), server_message: String::new() },
                    now,
                );
                continue;
            }
            let namespace = target.key.namespace.clone();
            let patch = Patch { kind, target, evictions, settings: self.settings, counters: self.counters.clone() };
            writer.submit_for(Rank::Decision, &namespace, |api| async move { Message::Patched(patch.send(api).await) });
        }
        self.engine.next_time()
    }

    /// Emits Events that say why tasks are kept. They are made only when the Event queue has room, so that of several
    /// quick changes only the last is reported.
    fn explain(&mut self, writer: &Writer<Message>, now: Timestamp) {
        while let Some((events, has_changed)) =
            self.engine.next_explanations(now, |namespace| writer.has_room_for_events_in(namespace))
        {
            for event in events {
                if self.dry_run {
                    tracing::info!(namespace = %event.about.namespace, name = %event.about.name, "{}", event.message);
                } else {
                    writer.emit_event(event, if has_changed { Repeat::Renewed } else { Repeat::PerMessage });
                }
            }
        }
    }
}

impl Controller for Assessor {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        let (kind, foreign) = match message {
            Message::Watched(kind, Update::Stored((revision, record))) => {
                (kind, self.engine.update((revision.key.clone(), kind), Some((revision, *record))))
            }
            Message::Watched(kind, Update::Removed(key, Removal::OfNoInterest)) => {
                (kind, self.engine.update((key, kind), None))
            }
            Message::Watched(kind, Update::Removed(key, Removal::Deleted)) => return self.engine.remove(&(key, kind)),
            Message::Patched(result) => (result.id.1, self.engine.complete_patch(result, now)),
        };
        // Only the leader counts foreign removals: a standby would count the leader's own.
        if self.is_leader && foreign > 0 {
            self.counters.count_foreign(kind, foreign);
        }
    }

    fn begin_term(&mut self) {
        self.is_leader = true;
        self.engine.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let next = self.patch(writer, now);
        self.explain(writer, now);
        self.held.publish(Some(&self.engine));
        next
    }

    fn end_term(&mut self) {
        self.is_leader = false;
        self.held.publish(None);
    }
}
