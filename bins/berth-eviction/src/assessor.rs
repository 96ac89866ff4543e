use berth_api::karmada::{Binding, CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING};
use berth_api::meta::{Kind, ObjectReference, Revision, Undecodable};
use berth_core::write::{Notice, Outcome, Write};
use berth_eviction_rules::{Assessment, Evictions, Verdict};
use berth_runtime::{Controller, Rank, ScopeFlags, Settled, Setup, Tracker, Update, Writer};
use jiff::{SignedDuration, Timestamp};

/// The error is why the binding cannot be read.
type Record = Result<Evictions, String>;

pub(crate) enum Message {
    Seen(Kind, Update<(Revision, Record)>),
    Patched(Settled),
}

pub(crate) struct Assessor {
    tracker: Tracker<Record>,
    timeout: SignedDuration,
    dry_run: bool,
}

impl Assessor {
    pub(crate) fn new(setup: &mut Setup<Message>, scope: &ScopeFlags, timeout: SignedDuration) -> Self {
        for kind in [RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING] {
            setup.watch_each(kind, scope, slim, move |update| Message::Seen(kind, update));
        }
        Self { tracker: Tracker::default(), timeout, dry_run: scope.dry_run }
    }
}

fn slim(decoded: Result<Binding, Undecodable>) -> Option<(Revision, Record)> {
    match decoded {
        Ok(binding) => Some((binding.metadata.revision(), Ok(Evictions::of(binding)?))),
        Err(Undecodable { metadata, error }) => Some((metadata.revision(), Err(error))),
    }
}

impl Controller for Assessor {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        match message {
            Message::Seen(kind, update) => self.tracker.update(kind, update),
            Message::Patched(settled) => self.tracker.settle(settled, now),
        }
    }

    fn begin_term(&mut self) {
        self.tracker.revisit_all();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        while writer.room(Rank::Decision) > 0 {
            let Some((kind, target, record)) = self.tracker.pop_due(now) else { return self.tracker.next_time() };
            let assessment = match record {
                Ok(evictions) => evictions.assess(self.timeout, now),
                Err(_) if self.dry_run => continue,
                Err(error) => {
                    writer.announce_once(Notice::undecodable(ObjectReference::to(kind, &target), error));
                    continue;
                }
            };
            if self.dry_run {
                for (cluster, verdict) in assessment.verdicts() {
                    tracing::info!(kind = kind.name, object = %target.key, cluster, ?verdict, "dry run");
                }
            } else {
                carry_out(&assessment, writer, kind, target.clone());
            }
            if let Some(time) = assessment.wake_at() {
                self.tracker.revisit(kind, target.key, time);
            }
        }
        None
    }
}

fn carry_out(assessment: &Assessment, writer: &mut Writer<Message>, kind: Kind, target: Revision) {
    if let Some(notice) = assessment.untimed_notice(kind, &target) {
        writer.announce_once(notice);
    }
    let Some(change) = assessment.change() else { return };
    let notices = assessment.release_notices(kind, &target);
    let verdicts: Vec<_> = assessment.verdicts().map(|(cluster, verdict)| (cluster.to_owned(), verdict)).collect();
    writer.submit(Rank::Decision, |api| async move {
        let write = Write { kind, target: target.clone(), change };
        let outcome = api.write(write).await.unwrap_or_else(|error| error.outcome());
        if outcome == Outcome::Stored {
            notices.into_iter().for_each(|notice| api.announce(notice));
            for (cluster, verdict) in verdicts {
                let decision = match verdict {
                    Verdict::Stamp => "stamp",
                    Verdict::Release(_) => "release",
                    _ => continue,
                };
                tracing::info!(kind = kind.name, object = %target.key, cluster, ?verdict, "assessed a task");
                api.count(decision, kind);
            }
        }
        Message::Patched(Settled { kind, target, outcome })
    });
}
