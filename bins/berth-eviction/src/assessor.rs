use berth_api::karmada::{BINDING_KINDS, Binding};
use berth_api::meta::{Kind, Revision, Undecodable};
use berth_core::write::Outcome;
use berth_eviction_rules::{Docket, Evictions, Record, Settings, Settled};
use berth_runtime::{Controller, Rank, Removal, Repeat, ScopeFlags, Setup, Update, Writer};
use jiff::Timestamp;

use crate::metrics::{Counters, Held};
use crate::patch::Patch;

pub(crate) enum Message {
    Seen(Kind, Update<(Revision, Box<Record>)>),
    Patched(Settled),
}

pub(crate) struct Assessor {
    docket: Docket,
    settings: Settings,
    counters: Counters,
    held: Held,
    dry_run: bool,
    leads: bool,
}

impl Assessor {
    pub(crate) fn new(setup: &mut Setup<Message>, scope: &ScopeFlags, settings: Settings) -> prometheus::Result<Self> {
        let slim = move |decoded: Result<Binding, Undecodable>| match decoded {
            Ok(binding) => Some((binding.metadata.revision(), Box::new(Ok(Evictions::of(binding, &settings)?)))),
            Err(Undecodable { metadata, error, .. }) => Some((metadata.revision(), Box::new(Err(error)))),
        };
        for kind in BINDING_KINDS {
            setup.watch_each(kind, scope, slim, move |update| Message::Seen(kind, update));
        }
        let (counters, held) = (Counters::register()?, Held::register()?);
        Ok(Self { docket: Docket::default(), settings, counters, held, dry_run: scope.dry_run, leads: false })
    }

    fn patch(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        while let Some((kind, target, evictions)) =
            self.docket.next_patch(now, |namespace| writer.has_room(Rank::Decision, namespace))
        {
            if self.dry_run {
                for (task, verdict) in evictions.assess(now).verdicts() {
                    tracing::info!(kind = kind.name, object = %target.key, cluster = task.from_cluster, ?verdict, "dry run");
                }
                let (id, outcome) = ((target.key, kind), Outcome::Unchanged);
                self.docket.settle(Settled { id, outcome, released: Vec::new(), answer: String::new() }, now);
                continue;
            }
            let namespace = target.key.namespace.clone();
            let patch = Patch { kind, target, evictions, settings: self.settings, counters: self.counters.clone() };
            writer.submit_for(Rank::Decision, &namespace, |api| async move { Message::Patched(patch.send(api).await) });
        }
        self.docket.next_time()
    }

    /// Verdicts wait here for their turn, so that of several changes only the last is told.
    fn explain(&mut self, writer: &Writer<Message>, now: Timestamp) {
        while let Some((events, has_changed)) =
            self.docket.next_explanations(now, |namespace| writer.has_room_for_events_in(namespace))
        {
            for event in events {
                if self.dry_run {
                    tracing::info!(namespace = %event.about.namespace, name = %event.about.name, "{}", event.message);
                } else {
                    writer.announce(event, if has_changed { Repeat::Renewed } else { Repeat::PerMessage });
                }
            }
        }
    }
}

impl Controller for Assessor {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        let (kind, foreign) = match message {
            Message::Seen(kind, Update::Stored((revision, record))) => {
                (kind, self.docket.update((revision.key.clone(), kind), Some((revision, *record))))
            }
            Message::Seen(kind, Update::Removed(key, Removal::OfNoInterest)) => {
                (kind, self.docket.update((key, kind), None))
            }
            Message::Seen(kind, Update::Removed(key, Removal::Deleted)) => return self.docket.remove(&(key, kind)),
            Message::Patched(settled) => (settled.id.1, self.docket.settle(settled, now)),
        };
        // To a standby, the leader is someone else.
        if self.leads && foreign > 0 {
            self.counters.count_foreign(kind, foreign);
        }
    }

    fn begin_term(&mut self) {
        self.leads = true;
        self.docket.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let next = self.patch(writer, now);
        self.explain(writer, now);
        self.held.publish(Some(&self.docket));
        next
    }

    fn end_term(&mut self) {
        self.leads = false;
        self.held.publish(None);
    }
}
